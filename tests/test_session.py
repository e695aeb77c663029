"""`InferenceSession` needs no options, and behaves as ONNX Runtime's class does."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import migraphx
from networks import named
from onnx_text import assert_matches, compiled, model, normal, parse, peer_outputs

ENCODER = named(
    model(
        """(int64[batch,tokens] ids, float[batch,?,4] extra, float gain)
        => (float[batch,tokens,4] y, float total, int64[batch,tokens] same) {
        e = Gather(table, ids) m = ReduceMean(extra, one) s = Add(e, m) y = Mul(s, gain)
        total = ReduceSum<keepdims=0>(y) same = Identity(ids) }""",
        table=normal(9, 4),
        one=[1],
    )
)
ENCODER.producer_name, ENCODER.domain, ENCODER.model_version = "tool", "com.example", 3
ENCODER.doc_string, ENCODER.graph.doc_string = "A model", "A graph"
onnx.helper.set_model_props(ENCODER, {"classes": "猫\n犬" * 9000, "empty": ""})


def feeds(batch=2, tokens=3):
    ids = np.arange(batch * tokens).reshape(batch, tokens) % 9
    return {"ids": ids, "extra": normal(batch, 5, 4), "gain": np.array(2, np.float32)}


@pytest.fixture(scope="module")
def session():
    return migraphx.InferenceSession(ENCODER.SerializeToString())


def test_open_dimensions_take_any_size(target, tmp_path):
    onnx.save(ENCODER, tmp_path / "model.onnx")
    session = migraphx.InferenceSession(tmp_path / "model.onnx", target=target)
    assert session.get_target() == target
    for sizes in [(1, 1), (2, 700), (33, 4), (2, 0)]:
        assert_matches(session.run(None, feeds(*sizes)), peer_outputs(ENCODER, feeds(*sizes)))


def test_it_describes_the_model_as_onnx_runtime_does(session):
    peer = onnxruntime.InferenceSession(ENCODER.SerializeToString())
    for ours, theirs in zip(
        session.get_inputs() + session.get_outputs(), peer.get_inputs() + peer.get_outputs(), strict=True
    ):
        assert ours == (theirs.name, theirs.type, theirs.shape)
    found = session.get_modelmeta()
    assert found == tuple(getattr(peer.get_modelmeta(), field) for field in found._fields)


def test_results_are_chosen_by_name_and_are_the_callers_own(session):
    given = feeds()
    same, total = session.run(["same", "total"], given)
    assert total.shape == () and np.array_equal(same, given["ids"])
    same[...] = 0
    assert np.array_equal(given["ids"], feeds()["ids"])
    with pytest.raises(RuntimeError, match="no tensor named z, only same, total, y"):
        session.run(["z"], given)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.tolist(),
        lambda x: x.T.copy().T,
        lambda x: np.flip(np.flip(x).copy()),
        lambda x: np.stack([x, x], -1)[..., 0],
    ],
    ids=["lists", "transposed", "reversed", "with gaps"],
)
def test_inputs_may_have_any_form(session, form):
    given = {name: form(x) for name, x in feeds().items()}
    assert_matches(session.run(None, given), peer_outputs(ENCODER, feeds()))


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"idss": [[1]]}, RuntimeError, "no input named idss, only extra, gain, ids; did you mean ids"),
        (
            {"ids": np.ones((2, 3), np.int32)},
            RuntimeError,
            "The type of ids must be int64_type, not int32_type",
        ),
        ({"ids": [[0.5] * 3] * 2}, TypeError, "do not fit the type int64_type"),
        ({"ids": [[1, 2, 9]] * 2}, RuntimeError, "e_node.*index 9"),
    ],
)
def test_a_bad_input_is_named(session, change, kind, message):
    with pytest.raises(kind, match=message):
        session.run(None, feeds() | change)


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("bf16", 2e-2), ("int8", 4e-2)])
def test_a_lower_precision_rounds_a_little(precision, bound):
    w, x = normal(32, 8), normal(5, 32)
    proto = model("(float[n,32] x) => (y) { y = MatMul(x, w) }", w=w)
    [y] = migraphx.InferenceSession(proto.SerializeToString(), precision=precision).run(None, {"x": x})
    assert y.dtype == np.float32 and 1e-5 < np.linalg.norm(y - x @ w) / np.linalg.norm(y) < bound


def test_onnx_runtimes_arguments_are_taken():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for providers in (["CPUExecutionProvider"], [("CPUExecutionProvider", {"arena_extend_strategy": "x"})]):
        session = migraphx.InferenceSession(ENCODER.SerializeToString(), options, providers=providers)
        assert session.get_providers() == ["CPUExecutionProvider"]


def test_a_saved_program_opens_with_its_names(session, tmp_path):
    migraphx.save(session.program, tmp_path / "saved.mxr")
    for source in (tmp_path / "saved.mxr", (tmp_path / "saved.mxr").read_bytes()):
        loaded = migraphx.InferenceSession(source)
        assert loaded.get_inputs() == session.get_inputs()
        assert_matches(loaded.run(None, feeds()), peer_outputs(ENCODER, feeds()))
    with pytest.raises(RuntimeError, match="no other target or precision"):
        migraphx.InferenceSession(tmp_path / "saved.mxr", target="ref")


def test_threads_share_a_session(session):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda tokens: session.run(None, feeds(2, tokens)), range(1, 20)))
    for tokens, found in enumerate(results, 1):
        assert_matches(found, peer_outputs(ENCODER, feeds(2, tokens)))


def test_the_library_is_silent_unless_something_is_wrong(child):
    script = """
        proto = model("(float[n,2,2] x) => (y) { y = Det(x) }")
        migraphx.InferenceSession(proto.SerializeToString()).run(None, {"x": normal(3, 2, 2)})
    """
    assert child(script, stderr=subprocess.PIPE).communicate() == (None, "")


def test_a_size_error_says_that_the_dimension_was_open():
    program = compiled(parse(ENCODER), "cpu")
    assert program.get_dimension_names("ids") == ["batch", "tokens"]
    with pytest.raises(
        RuntimeError, match=r'dimension 1 of ids, "tokens", open, and it became 1\. .*dim_params'
    ):
        program.run(feeds(1, 3))
    with pytest.raises(RuntimeError, match=r"dimension 1 of extra open, and it became 1\. .*map_input_dims"):
        program.run(feeds(1, 1))


def test_a_misspelt_name_in_the_options_gets_a_suggestion(driver, capfd):
    parse(ENCODER, dim_params={"token": 3, "unrelated": 2}, map_input_dims={"extras": [1, 5, 4]})
    assert capfd.readouterr().err.splitlines() == [
        "migraphx [WARN] The model has no dimension named token; did you mean tokens?",
        "migraphx [WARN] The model has no input named extras; did you mean extra?",
    ]
    done = driver("run", ENCODER, "--cpu", "--fill0", "idz", "--input-dim", "@Ids", 1, 2)
    assert done.stderr.count("did you mean ids?") == 2
    assert "The dimensions of ids are called batch, tokens\n" in driver("params", ENCODER).stderr
