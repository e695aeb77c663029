"""Files as users have them, and the errors for those that are wrong."""

import numpy as np
import onnx
import pytest

import migraphx
from onnx_text import assert_matches, compiled, model, normal, outputs, parse

X, W = normal(2, 300), normal(300, 5)


def linear():
    return model("(float[2,300] x) => (y) { p = MatMul(x, w)  y = Relu(p) }", w=W)


def save_with_external_data(folder, location="weights.bin"):
    onnx.save(linear(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    proto = onnx.load(folder / "model.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    proto.graph.initializer[0].external_data.reverse()
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def assert_runs(program):
    assert_matches(outputs(compiled(program, "cpu"), {"x": X}), [np.maximum(X @ W, 0)])


def test_program_owns_its_external_weights(tmp_path):
    program = parse(save_with_external_data(tmp_path))
    (tmp_path / "weights.bin").write_bytes(b"\xff" * W.nbytes)
    (tmp_path / "model.onnx").write_bytes(b"")
    assert_runs(program)


def test_external_data_through_a_link_and_for_a_buffer(tmp_path):
    path = save_with_external_data(tmp_path, "link.bin")
    (tmp_path / "link.bin").symlink_to(tmp_path / "weights.bin")
    assert_runs(parse(path.read_bytes(), external_data_path=tmp_path))


@pytest.mark.parametrize("location", ["link.bin", "linked/weights.bin"])
def test_external_data_cannot_leave_the_folder_through_a_link(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    path = save_with_external_data(folder, location)
    (folder / "weights.bin").rename(tmp_path / "weights.bin")
    (folder / "link.bin").symlink_to("../weights.bin")
    (folder / "linked").symlink_to("..")
    with pytest.raises(RuntimeError, match=f'"{location}" is a link out of the model'):
        migraphx.parse_onnx(path)


def test_external_data_in_the_layout_of_a_model_cache(tmp_path, monkeypatch):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    save_with_external_data(blobs, "model.onnx_data")
    (snapshot / "model.onnx").symlink_to("../blobs/model.onnx")
    (snapshot / "model.onnx_data").symlink_to("../blobs/weights.bin")
    monkeypatch.chdir(snapshot)
    assert_runs(migraphx.parse_onnx("model.onnx"))


def test_a_buffer_does_not_read_the_working_folder(tmp_path, monkeypatch):
    contents = save_with_external_data(tmp_path).read_bytes()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match=r"weights\.bin.*set external_data_path"):
        migraphx.parse_onnx_buffer(contents)
    assert_runs(migraphx.parse_onnx_buffer(contents, external_data_path="."))


def test_a_leftover_external_entry_is_not_read(tmp_path):
    proto = linear()
    proto.graph.initializer[0].external_data.add(key="location", value="old.bin")
    (tmp_path / "old.bin").write_bytes(bytes(W.nbytes))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    assert_runs(migraphx.parse_onnx(tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../weights.bin", "inside the model's folder"),
        ("/weights.bin", "inside the model's folder"),
        ("gone.bin", "gone.bin"),
    ],
)
def test_bad_external_location_is_named(tmp_path, location, message):
    with pytest.raises(RuntimeError, match=message):
        parse(save_with_external_data(tmp_path, location))


def test_truncated_external_data_is_named(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "weights.bin").write_bytes(b"0" * 100)
    with pytest.raises(RuntimeError, match=r'initializer "w".*truncated'):
        parse(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf<!DOCTYPE html><html></html>", "web page"),
        (linear().SerializeToString()[:900], "truncated"),
    ],
    ids=["empty", "lfs", "html", "cut"],
)
def test_what_is_not_a_model_is_named(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(RuntimeError, match=message):
        parse(tmp_path / "model.onnx")


def test_unsorted_nodes_are_sorted():
    proto = linear()
    proto.graph.node.reverse()
    assert_runs(parse(proto))


def test_one_error_lists_every_unknown_operator():
    graph = """(bool c, float[2] x) => (y) { [first] a = Wobble(x)  [second] b = local.Relu(a)
        y = If(c) <then_branch = t () => (float[2] p) { [inner] p = Wibble(b) },
                   else_branch = e () => (float[2] q) { q = Neg(b) }> }"""
    with pytest.raises(RuntimeError) as caught:
        parse(model(graph))
    for part in ['Relu of domain local (node "second")', 'Wibble (node "inner")', 'Wobble (node "first")']:
        assert f"Unknown operator: {part}" in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[sum] y = Add(x, w)", r'Add node "sum".*\[2, 300\] and \[300, 5\]'),
        ("y = Neg(ghost)", 'nothing produces "ghost"'),
        ("y = Neg(z)  z = Neg(y)", "cycle"),
        ('y = Softmax<axis="last">(x)', "attribute axis must be an integer"),
        ("y = local.Forever(x)", "nest more than 32 deep"),
    ],
)
def test_faulty_graph_is_explained(nodes, message):
    forever = '<domain: "local", opset_import: ["local" : 1]> Forever (a) => (b) { b = local.Forever(a) }'
    with pytest.raises(RuntimeError, match=message):
        parse(model(f"(float[2,300] x) => (y) {{ {nodes} }}", functions=forever, w=W))


def test_sizes_are_checked_against_ranges_and_each_other(target):
    proto = model("(float[n,2] a, float[n,2] b) => (y) { y = Add(a, b) }")
    program = compiled(parse(proto, default_dyn_dim_value=(1, 4)), target)
    with pytest.raises(RuntimeError, match=r"dimension 0 of parameter a is 5, outside its range 1\.\.4"):
        outputs(program, {"a": normal(5, 2), "b": normal(5, 2)})
    with pytest.raises(RuntimeError, match="dimension 0 of parameter b is 3, but n is 2"):
        outputs(program, {"a": normal(2, 2), "b": normal(3, 2)})
    assert_matches(outputs(program, {"a": normal(3, 2), "b": normal(3, 2)}), [2 * normal(3, 2)])
