"""Nothing takes the host down: limits, exhausted memory, small stacks, bad indices and being killed."""

import signal
import subprocess
import time

import numpy as np
import onnx
import pytest

import migraphx
from building import add, arrays, build, shape_of
from onnx_text import model, normal, parse

Dimension = migraphx.shape.dynamic_dimension


def nested_ifs(depth):
    """Built by name, since protobuf limits its own nesting."""
    program = migraphx.program()
    main = program.get_main_module()
    flag, x = main.add_parameter("c", shape_of(np.array([True]))), main.add_parameter("x", migraphx.shape())
    inner, plain = program.create_module("inner"), program.create_module("plain")
    inner.add_return([add(inner, "neg", x)])
    plain.add_return([x])
    for level in range(depth):
        outer = main if level == depth - 1 else program.create_module(f"level{level}")
        outer.add_return([add(outer, "get_tuple_elem", add(outer, "if", flag, modules=[inner, plain]))])
        inner = outer
    return program


def test_rank():
    assert (
        build(lambda main, x: add(main, "neg", x), np.ones([1] * 32))[0].get_output_shapes()[0].ndim() == 32
    )
    with pytest.raises(RuntimeError, match="32"):
        build(lambda main, x: add(main, "unsqueeze", x, axes=[0]), np.ones([1] * 32))
    with pytest.raises(RuntimeError, match="32"):
        parse(model(f"(float{[1] * 33} x) => (y) {{ y = Neg(x) }}"))


def test_nesting():
    with pytest.raises(RuntimeError, match="nest more than 32 deep"):
        nested_ifs(34)


HUGE_SUM = "c = ConstantOfShape<value = int64[1] {1}>(n)  s = ReduceSum(c)"
BRANCH = "b () => (z) { z = Identity(s) }"


@pytest.mark.parametrize(
    "graph",
    [
        f"(float[1] x) => (y) {{ {HUGE_SUM}  y = Expand(x, s) }}",
        f"(bool c0) => (y) {{ {HUGE_SUM}  y = If(c0) <then_branch = {BRANCH}, else_branch = {BRANCH}> }}",
        f"(float{[1] * 32} x, int64[32] i) => (y) {{ y = Reshape(x, i) }}",
        f"(float{[1] * 32} x, int64[64] i) => (y) {{ y = Pad(x, i) }}",
        f"(float{[1] * 16} x, int64[16] i) => (y) {{ y = Unsqueeze(x, i) }}",
    ],
    ids=["size", "captured", "reshape", "pad", "unsqueeze"],
)
def test_parsing_leaves_costly_values_to_the_run(graph):
    """Folding either constant takes 10¹² steps, and the sizes' products have more terms than that."""
    assert parse(model(graph, n=[10**12])).get_output_shapes()[0].ndim() >= 1


def test_constants_that_a_function_repeats():
    function = (
        '<domain: "local", opset_import: ["": 21]> F () => (c) { c = Constant<value = double[1] {0}>() }'
    )
    calls = " ".join(f"y{index} = local.F()" for index in range(2100))
    proto = model(f"() => (y0) {{ {calls} }}", functions=function)
    value = proto.functions[0].node[0].attribute[0].t
    value.CopyFrom(onnx.helper.make_tensor("", onnx.TensorProto.DOUBLE, [1 << 16], np.zeros(1 << 16)))
    with pytest.raises(RuntimeError, match="constants expand"):
        parse(proto)


def test_the_number_of_nodes():
    proto = model("(float[1] x) => (y) { y = Neg(x) }")
    # Protobuf merges a repeated message, so these empty nodes join the graph.
    nodes = onnx.ModelProto(
        graph=onnx.GraphProto(node=[onnx.NodeProto(op_type="Neg")] * 1000)
    ).SerializeToString()
    with pytest.raises(RuntimeError, match="more than 1000000 nodes"):
        migraphx.parse_onnx_buffer(proto.SerializeToString() + nodes * 1000)


def test_the_size_of_a_protobuf(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as sparse:
        sparse.truncate(2**31 + 1)
    with pytest.raises(RuntimeError, match="2 GiB"):
        migraphx.parse_onnx(tmp_path / "huge.onnx")


@pytest.mark.parametrize(
    "node", ["y = Exp(wide)", "e = Exp(wide)\n m = MatMul(e, e)\n y = ReduceSum(m)", "y = CumSum(wide, zero)"]
)
def test_a_tensor_larger_than_memory_is_refused_and_the_program_lives(target, node):
    proto = model(
        f"(float[n] x) => (y) {{ column = Unsqueeze(x, one)\n wide = Add(column, x)\n {node} }}",
        one=[1],
        zero=0,
    )
    program = parse(proto, default_dyn_dim_value=Dimension(1, 2**20))
    program.compile(migraphx.get_target(target))
    with pytest.raises(RuntimeError, match=r"memory|too large"):
        program.run({"x": np.zeros(2**20, np.float32)})
    assert np.isfinite(arrays(program.run({"x": normal(3)}))[0]).all()


@pytest.mark.parametrize(
    ("name", "attributes"), [("pad", {"pads": [0, 2**42]}), ("pad", {"pads": [2**42, 0], "mode": 2})]
)
def test_padding_to_a_huge_axis_is_refused(target, name, attributes):
    program, feeds = build(lambda main, x: add(main, name, x, **attributes), normal(3))
    with pytest.raises(RuntimeError, match=r"memory|too large"):
        program.compile(migraphx.get_target(target))
        program.run(feeds)


@pytest.mark.parametrize("host", ["ref", "cpu"])
@pytest.mark.parametrize("spare", [2, 24, 40, 72])
def test_an_allocation_that_fails_is_an_error(child, host, spare):
    """The weights take 16 MiB, so each amount to spare runs out at another step."""
    script = f"""
        import resource
        x, w = normal(512, 2048), normal(2048, 2048)
        graph = "(float[512, 2048] x) => (y) {{ p = MatMul(x, w)\\n y = Softmax(p) }}"
        saved = model(graph, w=w).SerializeToString()

        def work():
            program = migraphx.parse_onnx_buffer(saved)
            migraphx.quantize_fp16(program)
            program = migraphx.load_buffer(migraphx.save_buffer(program))
            program.compile(migraphx.get_target("{host}"))
            return program.run({{"x": x}})[0] if "{host}" == "cpu" else None

        used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + ({spare} << 20), -1))
        try:
            work()
            assert {spare} > 2
        except (RuntimeError, MemoryError) as error:
            assert "memory" in repr(error).lower(), error
    """
    assert child(script).wait() == 0


@pytest.mark.parametrize("graph", ["chain", "views", "sizes", "ifs"])
def test_deep_graphs_fit_a_stack_of_one_megabyte(child, graph):
    script = f"""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from test_limits import nested_ifs

        step = {{"chain": "v{{1}} = Neg(v{{0}})", "views": "v{{1}} = Transpose(v{{0}})"}}
        step["sizes"] = "s{{1}} = Pad(v{{0}}, pads)\\n v{{1}} = MaxPool<kernel_shape=[2],strides=[2]>(s{{1}})"

        def work():
            feeds = {{"v0": np.ones((1, 1, 1), np.float32), "x": np.float32([-1]), "c": np.array([True])}}
            if "{graph}" == "ifs":
                source = nested_ifs(31)
            else:
                count = 40 if "{graph}" == "sizes" else 4000
                nodes = "\\n".join(step["{graph}"].format(index, index + 1) for index in range(count))
                text = f"(float[1, 1, n] v0) => (v{{count}}) {{{{ {{nodes}} }}}}"
                proto = model(text, pads=[0, 0, 0, 0, 0, 1])
                sizes = migraphx.shape.dynamic_dimension(1, 2**40)
                source = migraphx.parse_onnx_buffer(proto.SerializeToString(), default_dyn_dim_value=sizes)
            for target in ("ref", "cpu"):
                program = migraphx.load_buffer(migraphx.save_buffer(source.sort()))
                program.compile(migraphx.get_target(target))
                program = migraphx.load_buffer(migraphx.save_buffer(program))
                assert repr(program) and program.run(feeds)[0].tolist() == [1]

        threading.stack_size(1 << 20)
        ThreadPoolExecutor(1).submit(work).result()
    """
    assert child(script).wait() == 0


INDEXED = {
    "Gather": ("float[3, 4] x, int64[1, 1] i", "Gather(x, i)"),
    "GatherElements": ("float[3, 4] x, int64[1, 1] i", "GatherElements(x, i)"),
    "GatherND": ("float[3, 4] x, int64[1, 1] i", "GatherND(x, i)"),
    "ScatterElements": ("float[3, 4] x, int64[1, 1] i, float[1, 1] u", "ScatterElements(x, i, u)"),
    "ScatterND": ("float[3, 4] x, int64[1, 1] i, float[1, 4] u", "ScatterND(x, i, u)"),
    "ReverseSequence": ("float[3, 1] x, int64[1] i", "ReverseSequence(x, i)"),
    "LSTM": (
        "float[3, 1, 2] x, float[1, 4, 2] w, float[1, 4, 1] r, int32[1] i",
        'LSTM<hidden_size=1>(x, w, r, "", i)',
    ),
    "RoiAlign": ("float[2, 1, 4, 4] x, float[1, 4] r, int64[1] i", "RoiAlign(x, r, i)"),
    "MaxUnpool": ("float[1, 1, 1] x, int64[1, 1, 1] i", "MaxUnpool<kernel_shape=[2]>(x, i)"),
    "OneHot": ("int64[1] i, float[2] x", "OneHot(i, three, x)"),
    "Slice": ("float[3, 4] x, int64[1] i", "Slice(x, i, i)"),
}


@pytest.mark.parametrize("name", INDEXED)
def test_indices_from_data_stay_inside_their_buffer(target, name):
    """An index this far out would fault if it were followed. A refusal leaves the program as good as new."""
    inputs, node = INDEXED[name]
    proto = model(f"({inputs}) => (y) {{ y = {node} }}", three=3)
    program = parse(proto)
    program.compile(migraphx.get_target(target))
    good = {
        key: np.array(migraphx.fill_argument(shape, 1))
        for key, shape in program.get_parameter_shapes().items()
    }
    [expected], limits = arrays(program.run(good)), np.iinfo(good["i"].dtype)
    for index in (limits.max, limits.min, 2**30, -(2**30)):
        try:
            assert np.isfinite(arrays(program.run(good | {"i": np.full_like(good["i"], index)}))[0]).all()
        except RuntimeError as error:
            assert "internal" not in str(error)
        np.testing.assert_array_equal(arrays(program.run(good))[0], expected)


def test_a_save_that_is_killed_leaves_a_whole_file(child, tmp_path):
    script = """
        program = migraphx.program()
        program.get_main_module().add_literal(np.arange(1 << 22, dtype=np.int32))
        while True:
            migraphx.save(program, "program.mxr")
    """
    for _ in range(3):
        writers = [child(script) for _ in range(2)]
        while not ((tmp_path / "program.mxr").exists() and list(tmp_path.glob(".*.partial"))):
            assert all(writer.poll() is None for writer in writers)
            time.sleep(0.001)
        for writer in writers:
            writer.send_signal(signal.SIGKILL)
            writer.wait()
        assert (arrays(migraphx.load(tmp_path / "program.mxr").run({}))[0] == np.arange(1 << 22)).all()
        for partial in tmp_path.glob(".*.partial"):
            partial.unlink()


def test_a_full_disk_leaves_the_old_file_and_nothing_else(child, tmp_path):
    script = """
        import resource
        program = migraphx.program()
        program.get_main_module().add_literal(np.zeros(9999))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
        try:
            migraphx.save(program, "program.mxr")
        except RuntimeError as error:
            print(error)
    """
    (tmp_path / "program.mxr").write_text("old")
    assert "cannot write program.mxr" in child(script, stdout=subprocess.PIPE).communicate()[0]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_child_forked_while_other_threads_run(child):
    forking = child("""
        import os, signal, threading
        proto, feeds = model("(float[2] x) => (y) { y = Relu(x) }"), {"x": np.float32([-1, 2])}
        shared, source = compiled(parse(proto), "cpu"), parse(proto)
        def serve():
            while True:
                shared.run(feeds), source.run(feeds), compiled(parse(proto), "cpu")
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        for _ in range(60):
            if (forked := os.fork()) == 0:
                signal.alarm(20)
                # The threads that were running `source` are gone, so it may change.
                programs = shared, compiled(source, "cpu"), compiled(parse(proto), "cpu")
                os._exit(any(each.run(feeds)[0].tolist() != [0, 2] for each in programs))
            assert os.waitpid(forked, 0)[1] == 0
        os._exit(0)
    """)
    assert forking.wait() == 0
