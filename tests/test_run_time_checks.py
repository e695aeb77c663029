"""What cannot be proved when a model is read is checked when it runs."""

import numpy as np
import onnx
import pytest

import migraphx
from onnx_text import assert_matches, compiled, model, normal, outputs, parse, peer_outputs


def ranged(target, proto):
    return compiled(parse(proto, default_dyn_dim_value=(1, 8)), target)


def agrees(program, proto, **feeds):
    assert_matches(outputs(program, feeds), peer_outputs(proto, feeds))


SQUEEZE_IF_ONE = """
    n = Shape<start=0, end=1>(x) is_one = Equal(n, one)
    s = If<then_branch = t () => (a) { a = Squeeze(x, zero) },
           else_branch = e () => (b) { b = Identity(x) }>(is_one)"""
AXES = {"zero": np.array([0]), "one": np.array([1])}


@pytest.mark.parametrize("squeeze", [SQUEEZE_IF_ONE, "s = Squeeze(x)"], ids=["if", "no_axes"])
@pytest.mark.parametrize(("order", "fits", "fails"), [("1,0", 1, 2), ("2,1,0", 2, 1)])
def test_the_rest_of_the_model_decides_a_rank(target, squeeze, order, fits, fails):
    proto = model(f"(float[n,3,2] x) => (y) {{ {squeeze} y = Transpose<perm=[{order}]>(s) }}", **AXES)
    program = ranged(target, proto)
    agrees(program, proto, x=normal(fits, 3, 2))
    with pytest.raises(RuntimeError, match="rank"):
        outputs(program, {"x": normal(fails, 3, 2)})


def test_a_branch_that_does_not_fit_fails_only_when_taken(target):
    graph = """(bool c, float[1,1,2] x) => (y) {
        y = If<then_branch = t () => (a) { a = MatMul(x, w) }, else_branch = e () => (b) { b = Neg(x) }>(c)
    }"""
    proto = model(graph, w=normal(5, 2))
    program, x = compiled(parse(proto), target), normal(1, 1, 2)
    assert_matches(outputs(program, {"c": np.array(False), "x": x}), [-x])
    with pytest.raises(RuntimeError, match=r"does not fit the sizes.*MatMul"):
        outputs(program, {"c": np.array(True), "x": x})


def test_dimensions_of_one_name_are_equal_only_where_compared(target):
    graph = "(float[n,2] a, float[n,2] b, float[n,2] c) => (y) { s = Add(a, b) y = Concat<axis=0>(s, c) }"
    proto = model(graph)
    program = ranged(target, proto)
    agrees(program, proto, a=normal(3, 2), b=normal(3, 2, seed=1), c=normal(5, 2))
    with pytest.raises(RuntimeError, match="parameter b is 4"):
        outputs(program, {"a": normal(3, 2), "b": normal(4, 2), "c": normal(3, 2)})


@pytest.mark.parametrize("written", [0, -1])
def test_a_dimension_of_zero_or_less_is_open(target, written):
    proto = model("(float[1,2] x) => (y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = written
    x = normal(5, 2)
    assert_matches(outputs(ranged(target, proto), {"x": x}), [-x])


def test_a_dimension_of_zero_is_empty_where_the_model_needs_that():
    proto = model("(float[0,3] x) => (y) { y = Reshape<allowzero=1>(x, sizes) }", sizes=np.array([5, 0]))
    assert parse(proto).get_parameter_shapes()["x"].lens() == [0, 3]


def test_an_input_of_unknown_rank_asks_for_its_sizes():
    proto = model("(float[] x) => (y) { y = Neg(x) }")
    with pytest.raises(RuntimeError, match='input "x" has no shape'):
        parse(proto)
    assert parse(proto, map_input_dims={"x": [2, 3]}).get_output_shapes()[0].lens() == [2, 3]


def test_a_mask_of_lengths_may_name_its_batch_otherwise(target):
    call = "com.microsoft.Attention<num_heads=2>(x, w, b, m)"
    proto = model(f"(float[n,5,8] x, int32[k] m) => (y) {{ y = {call} }}", w=normal(8, 24), b=normal(24))
    program, x = ranged(target, proto), normal(2, 5, 8)
    for mask in [[5, 3], [5, 4, 1, 2]]:
        agrees(program, proto, x=x, m=np.int32(mask))
    with pytest.raises(RuntimeError, match="one or two values"):
        outputs(program, {"x": x, "m": np.int32([5, 5, 5])})


COUNTDOWN = """(float[2] x) => (last, rows) {
    last, rows = Loop<body = b (int64 i, bool go, float[2] s) => (again, next, row) {
        next = Sub(s, one) row = Identity(next)
        least = ReduceMin<keepdims=0>(next) again = Greater(least, one)
    }>(trips, true, x)
}"""


def test_the_rows_of_a_loop_are_bounded_by_its_trip_count_and_the_limit(target, tmp_path):
    proto = model(COUNTDOWN, trips=np.int64(7), true=np.array(True), one=np.float32(1))
    onnx.save(proto, tmp_path / "loop.onnx")
    for options, most in [({}, 7), ({"limit_max_iterations": 4}, 4)]:
        program = compiled(parse(tmp_path / "loop.onnx", **options), target)
        assert program.get_output_shapes()[1].dyn_dims()[0].max == most
        for start, rows in [(3, 2), (100, most)]:
            assert outputs(program, {"x": np.float32([start, 200])})[1].shape == (rows, 2)


def test_scatter_takes_what_torch_sends(target):
    program = migraphx.program()
    module = program.get_main_module()
    feeds = {"x": normal(3, 4), "i": np.float32([[2, 0], [1, 3]]), "u": normal(3, 3)}
    inputs = [module.add_parameter(name, migraphx.argument(x).get_shape()) for name, x in feeds.items()]
    module.add_return([module.add_instruction(migraphx.op("scatter_add", axis=1), inputs)])
    want = feeds["x"].copy()
    np.add.at(want, ([[0], [1]], feeds["i"].astype(int)), feeds["u"][:2, :2])
    assert_matches(outputs(compiled(program, target), feeds), [want])


def test_sizes_that_may_be_zero_stay_plain_in_a_reshape(target):
    graph = """(float[b,s,4] x) => (y) {
        flat = Flatten<axis=2>(x) h = MatMul(flat, w)
        leading = Shape<end=2>(x) sizes = Concat<axis=0>(leading, rest) y = Reshape(h, sizes)
    }"""
    proto = model(graph, w=normal(4, 6), rest=np.array([6]))
    program = parse(proto, default_dyn_dim_value=(0, 2**40))
    assert "reshape[dims={b, s, 6}]" in str(program)
    compiled(program, target)
    for batch in (2, 0):
        agrees(program, proto, x=normal(batch, 3, 4))
    # A sequence of 0 would copy the 6, which ONNX Runtime refuses too.
    with pytest.raises(RuntimeError, match="would copy another size"):
        outputs(program, {"x": normal(2, 0, 4)})


@pytest.mark.parametrize("least", [0, 1])
def test_a_reshape_by_another_inputs_batch_shares_its_symbol(least):
    graph = """(float[b,2] queries, float[b,s,6] keys) => (y) {
        batch = Shape<end=1>(queries) sizes = Concat<axis=0>(batch, rest) y = Reshape(keys, sizes)
    }"""
    program = parse(model(graph, rest=np.array([-1, 2, 3])), default_dyn_dim_value=(least, 2**40))
    assert "reshape[dims={b, -1, 2, 3}]" in str(program)


@pytest.mark.parametrize("node", ["Concat<axis=0>(s, s)", "Pad(s, pads)", "CumSum(s, rows)"])
def test_a_slice_with_both_bounds_as_data_keeps_its_layout(target, node):
    nodes = f"s = Slice(x, first, end, columns) y = {node}"
    graph = f"(float[2,5] x, int64[1] first, int64[1] end) => (y) {{ {nodes} }}"
    proto = model(graph, columns=[1], rows=0, pads=[1, 0, 1, 0])
    agrees(compiled(parse(proto), target), proto, x=normal(2, 5), first=np.array([1]), end=np.array([4]))


def test_a_reshape_to_sizes_that_are_data_is_no_broadcast(target):
    graph = """(float[8,2] x, int64[1] first, int64[1] end, int64[3] sizes) => (y) {
        s = Slice(x, first, end) r = Reshape<allowzero=1>(s, sizes) f = Flatten<axis=0>(r) y = Neg(f)
    }"""
    feeds = {"x": normal(8, 2), "first": np.array([1]), "end": np.array([4]), "sizes": np.array([3, 1, 2])}
    agrees(compiled(parse(proto := model(graph)), target), proto, **feeds)
