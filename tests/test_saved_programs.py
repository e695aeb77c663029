"""Programs that MIGraphX saved give its results, and every stored version of our own still loads."""

import json
from pathlib import Path

import ml_dtypes
import msgpack
import numpy as np
import onnx
import pytest

import migraphx
from building import arrays
from onnx_text import assert_matches, model, normal, peer_outputs

FIXTURES = Path(__file__).parent / "fixtures"
PROGRAMS = sorted((FIXTURES / "mxr").glob("*.mxr"))


def check(program, path):
    data = np.load(path.with_suffix(".npz"))
    results = program.run({name: data[name] for name in program.get_parameter_names()})
    expected = [data[name] for name in sorted(data) if name.startswith("out")]
    if path.stem not in ("half_mlp", "bf16_dot"):
        return assert_matches(arrays(results), expected)
    # These compute in 16 bits, though their results are float. The error is the one that `verify` reports.
    for got, want in zip(arrays(results), expected, strict=True):
        assert got.shape == want.shape and np.sqrt(np.mean((got - want) ** 2)) <= 1e-2 * abs(want).max()


def test_bf16_rounds_to_nearest_where_migraphx_truncates():
    path = FIXTURES / "mxr" / "bf16_dot.mxr"
    data = np.load(path.with_suffix(".npz"))
    np.testing.assert_array_equal(data["out1"].view(np.uint32), data["x"].view(np.uint32) & 0xFFFF0000)
    ours = np.array(migraphx.load(path).run(data)[1])
    np.testing.assert_array_equal(ours, data["x"].astype(ml_dtypes.bfloat16).astype(np.float32))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
@pytest.mark.parametrize(("suffix", "format"), [(".mxr", "msgpack"), (".json", "json")])
def test_results(target, path, suffix, format):
    program = migraphx.load(path.with_suffix(suffix), format)
    assert program.is_compiled() == path.stem.startswith("ref_")
    if not program.is_compiled():
        program.compile(migraphx.get_target(target))
    check(program, path)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_saving_gives_the_same_json(path, tmp_path):
    migraphx.save(migraphx.load(path), tmp_path / "saved.json", "json")
    assert json.loads((tmp_path / "saved.json").read_text()) == json.loads(
        path.with_suffix(".json").read_text()
    )


def as_version_7(value):
    if isinstance(value, list):
        return [as_version_7(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "range" in value:
        return {**value["range"], "optimals": value["optimals"]}
    dropped = {"dyn_strides", "debug_symbols", "out_dyn_dims"}
    return {key: as_version_7(item) for key, item in value.items() if key not in dropped}


@pytest.mark.parametrize("name", ["dynamic_batch", "views_broadcast", "ref_conv_pool"])
def test_version_7(name):
    path = FIXTURES / "mxr" / f"{name}.mxr"
    tree = as_version_7(msgpack.unpackb(path.read_bytes())) | {"version": 7, "migraphx_version": "2.15.0"}
    check(migraphx.load_buffer(msgpack.packb(tree)), path)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("dynamic_batch.v7", 7),
        ("loop_onnx.v1001", 1001),
        ("conv_pool.v1001", 1001),
        ("dynamic_batch.v1001", 1001),
    ],
)
def test_stored_versions(name, version):
    saved = (FIXTURES / "versions" / f"{name}.mxr").read_bytes()
    assert msgpack.unpackb(saved)["version"] == version
    check(migraphx.load_buffer(saved), FIXTURES / "mxr" / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved(tmp_path, encoding):
    def reordered(pairs):
        return dict(reversed(pairs))

    path = FIXTURES / "mxr" / "if_then.json"
    text = json.dumps(json.loads(path.read_text(), object_pairs_hook=reordered), indent="\t")
    (tmp_path / "edited.json").write_text(text + "\n", encoding, newline="\r\n")
    check(migraphx.load(tmp_path / "edited.json", "json"), path)


def test_a_saved_argument_keeps_its_layout(tmp_path):
    path = FIXTURES / "mxr" / "argument.msgpack"
    loaded = migraphx.argument.load(path)
    assert (loaded.get_shape().strides(), loaded.tolist()) == ([1, 3], [-1, 0.5, -0.5, 1, 0, 1.5])
    migraphx.argument.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_compiled_file_holds_each_weight_once_and_any_size(target):
    w = normal(256, 256)
    proto = model("(float[n, 256] x) => (y) { a = MatMul(x, w)\n b = Tanh(a)\n y = MatMul(b, w) }", w=w)
    program = migraphx.parse_onnx_buffer(
        proto.SerializeToString(), default_dyn_dim_value=migraphx.shape.dynamic_dimension(1, 9)
    )
    program.compile(migraphx.get_target(target))
    saved = migraphx.save_buffer(program)
    tree = msgpack.unpackb(saved)
    assert len(saved) - len(b"".join(tree.get("target_state", []))) < 1.05 * w.nbytes
    loaded = migraphx.load_buffer(saved)
    for x in (normal(1, 256) / 16, normal(9, 256) / 16):
        assert_matches(arrays(loaded.run({"x": x})), [np.tanh(x @ w) @ w])


def test_weights_that_are_also_broadcast_over_an_empty_batch_are_saved(target):
    w, x = normal(512, 512), normal(2, 0, 512, 512)
    proto = model("(float[2,0,512,512] x) => (y, z) { y = MatMul(x, w)\n z = Mul(y, w) }", w=w)
    program = migraphx.parse_onnx_buffer(proto.SerializeToString(), map_input_dims={"x": x.shape})
    program.compile(migraphx.get_target(target))
    assert_matches(arrays(migraphx.load_buffer(migraphx.save_buffer(program)).run({"x": x})), [x, x])


@pytest.mark.parametrize(("to", "version"), [("FLOAT", 8), ("BOOL", 8), ("INT8", 1002)])
def test_a_cast_is_saved_as_convert_only_where_that_is_the_same(to, version):
    proto = model(f"(int64[3] x) => (y) {{ y = Cast<to={getattr(onnx.TensorProto, to)}>(x) }}")
    saved, feeds = (
        migraphx.save_buffer(migraphx.parse_onnx_buffer(proto.SerializeToString())),
        {"x": np.array([0, 256, -300])},
    )
    assert msgpack.unpackb(saved)["version"] == version
    assert_matches(arrays(migraphx.load_buffer(saved).run(feeds)), peer_outputs(proto, feeds))


def test_an_imported_model_saves_as_version_8_with_its_parameter_order():
    proto = model("(float[2] b, float[2] a, float[2] c) => (y) { s = Sub(b, a)\n y = Mul(s, c) }")
    saved = migraphx.save_buffer(migraphx.parse_onnx_buffer(proto.SerializeToString()))
    assert msgpack.unpackb(saved)["version"] == 8
    assert migraphx.load_buffer(saved).get_parameter_names() == ["b", "a", "c"]
