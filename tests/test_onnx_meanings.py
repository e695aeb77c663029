"""Old opsets, and what the importer must refuse rather than ignore."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import migraphx
from onnx_text import assert_matches, model, normal, parse, peer_outputs


def run(program, target="ref", **feeds):
    if not program.is_compiled():
        program.compile(migraphx.get_target(target))
    return [np.array(result) for result in program.run(feeds)]


X = normal(2, 3, 4, 4)
SLOPE = np.float32([0.1, 0.5, 2])
CHANNELS = SLOPE.reshape(3, 1, 1)
MEAN, VARIANCE = X.mean((0, 2, 3), keepdims=True), X.var((0, 2, 3), keepdims=True)
POWERS = np.abs(X) ** np.float32(1.5)


@pytest.mark.parametrize(
    ("opset", "node", "want"),
    [
        (6, "PRelu(x, v)", np.where(X < 0, X * CHANNELS, X)),
        (6, "Add<broadcast = 1, axis = 1>(x, v)", X + CHANNELS),
        (5, 'Cast<to = "INT32">(x)', X.astype(np.int32)),
        (5, "Tile(x, two, three)", np.tile(X, (1, 1, 1, 2))),
        (1, "Upsample<height_scale = 2.0, width_scale = 3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
        (1, "Pad<paddings = [0, 0, 1, 0, 0, 0, 0, 2]>(x)", np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        (4, "Reshape<shape = [0, -1], consumed_inputs = [0]>(x)", X.reshape(2, -1)),
        (1, "GlobalLpPool<p = 1.5>(x)", POWERS.sum((2, 3), keepdims=True) ** np.float32(1 / 1.5)),
        (1, "LpPool<p = 1.5, kernel_shape = [1, 4]>(x)", POWERS.sum(3, keepdims=True) ** np.float32(1 / 1.5)),
        (
            6,
            "BatchNormalization<is_test = 1, epsilon = 0.0>(x, v, v, v, v)",
            (X - CHANNELS) * CHANNELS**0.5 + CHANNELS,
        ),
        (
            6,
            "BatchNormalization<is_test = 0, epsilon = 0.0>(x, v, v, v, v)",
            (X - MEAN) / VARIANCE**0.5 * CHANNELS + CHANNELS,
        ),
        (6, "Dropout<is_test = 1, ratio = 0.9>(x)", X),
    ],
)
def test_old_opsets(target, opset, node, want):
    proto = model(f"(float[2,3,4,4] x) => (y) {{ y = {node} }}", opset, v=SLOPE, two=2, three=3)
    assert_matches(run(parse(proto), target, x=X), [want])


def test_old_defaults():
    selu = model("(double[1] x) => (y) { y = Selu(x) }", 5)
    assert run(parse(selu), x=np.ones(1))[0] == np.float32(1.0507)
    clip = model("(float[1] x) => (y) { y = Clip<min = 0.0>(x) }", 6)
    assert run(parse(clip), x=np.float32([np.inf]))[0] == np.finfo(np.float32).max
    dropout = model("(float[4000] x) => (y) { y = Dropout<is_test = 0, ratio = 0.75>(x) }", 6)
    [y] = run(parse(dropout), x=np.ones(4000, np.float32))
    assert set(y) == {0, 4} and 800 < np.count_nonzero(y) < 1200


@pytest.mark.parametrize("trips", ["m", '""'])
def test_a_loop_obeys_its_body_without_a_condition_input(target, trips):
    body = "b (int64 i, bool c, float[1] v) => (bool[1] d, float[1] w) { w = Add(v, v)  d = Less(w, top) }"
    graph = f'(float[1] x) => (y) {{ y = Loop({trips}, "", x) <body = {body}> }}'
    assert run(parse(model(graph, m=10, top=np.float32([5]))), target, x=np.float32([1]))[0] == 8


@pytest.mark.parametrize(
    ("graph", "opset", "message"),
    [
        ("y = LeakyRelu<alhpa = 0.5>(x)", 21, "attribute alhpa is not known; the operator has alpha"),
        ("y = LeakyRelu<alpha = 0.5, alpha = 0.1>(x)", 21, "alpha is given twice"),
        ("y = Relu(x, x)", 21, 'input "x" is not known'),
        ("y = Relu(x)", 30, "opset 30 of ai.onnx is newer"),
        ("y = Clip<min = 0.0>(x, x)", 21, "min is given both"),
        ("y = ReduceSum<axes = [0]>(x, i)", 21, "axes is given both"),
        ("y = Resize(x, x, x)", 10, "needs scales"),
        ("y = local.Twice<gain = 2.0>(x)", 21, "attribute gain is not known"),
    ],
)
def test_nothing_is_ignored(graph, opset, message):
    function = '<domain: "local", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }'
    with pytest.raises(RuntimeError, match=message):
        parse(model(f"(float[1] x) => (y) {{ {graph} }}", opset, function, i=[0]))


def test_every_attribute_and_input_of_the_schemas_is_known():
    """Each operator is given all that its schemas declare. It may fail, but not for an unknown name."""
    contributed = [each for each in get_all_operator_schema() if each.domain == "com.microsoft"]
    checked = 0
    for schema in [*onnx.defs.get_all_schemas_with_history(), *contributed]:
        inputs = ["x"] * min(schema.max_input, 20)
        node = onnx.helper.make_node(schema.name, inputs, ["y"], domain=schema.domain)
        node.attribute.extend(onnx.helper.make_attribute(name, 1) for name in schema.attributes)
        proto = model("(float[1] x) => (y) { y = Neg(x) }")
        proto.graph.node[0].CopyFrom(node)
        try:
            parse(proto)
        except RuntimeError as error:
            if "Unknown operator" in str(error):
                continue
            assert "is not known; the operator" not in str(error)
        checked += 1
    assert checked > 600


def test_an_input_with_an_initializer():
    ones = np.ones(2, np.float32)
    proto = model("(float[2] x, float[2] gain) => (y) { y = Mul(x, gain) }", gain=3 * ones)
    constant = parse(proto)
    assert constant.get_parameter_names() == ["x"]
    assert run(constant, x=ones)[0].tolist() == [3, 3]
    for each in (constant, migraphx.load_buffer(migraphx.save_buffer(constant))):
        with pytest.raises(RuntimeError, match=r"input gain has an initializer.*parse options"):
            run(each, x=ones, gain=5 * ones)
    assert run(parse(proto, map_input_dims={"gain": [2]}), x=ones, gain=5 * ones)[0].tolist() == [5, 5]


SEQUENCE = "s = SplitToSequence(x)"


@pytest.mark.parametrize(
    ("nodes", "valid", "invalid"),
    [
        ("y = Expand(x, i)", [2, 1], [[4, 3], [-1, 3], [0, 3]]),
        ("y, z = Split<axis = 1>(x, i)", [1, 2], [[2, 2], [1, 1], [4, -1]]),
        ("y = ReduceSum(x, i)", [-1], [[2], [-3]]),
        ("y = ReduceMax<keepdims = 0>(x, i)", [1, 0], [[1, 1], [1, -1]]),
        ("y = CumSum(x, i)", 1, [5]),
        ("y = Slice(x, zero, two, zero, i)", [2], [[0]]),
        ("y = Slice(x, zero, two, i)", [1], [[2]]),
        ("y = ConstantOfShape(i)", [3, 0], [[-3, 2]]),
        ("y = Reshape(x, i)", [-1, 2], [[-2, 3], [-1, -1], [4, 2]]),
        ("y = Reshape<allowzero = 1>(x, i)", [3, 2], [[0, 3]]),
        ("y = Tile(x, i)", [2, 0], [[-1, 1]]),
        ("y = Unsqueeze(x, i)", [0, -1], [[0, 0], [0, 4]]),
        ("u = Unsqueeze(x, zero)  y = Squeeze(u, i)", [0], [[1], [3]]),
        ('y = Pad(x, pads, "", i)', [1], [[2]]),
        ("y, z = TopK(x, i)", [2], [[4], [-1]]),
        ("y = Range(start, stop, i)", 2, [0]),
        ("y = OneHot(zero, i, pads)", 3, [0, -1]),
        ('y = Resize(x, "", "", i)', [3, 3], [[-1, 3]]),
        ('f = Cast<to = 1>(i)  y = Resize(x, "", f)', [1, 2], [[1, 0], [1, -2]]),
        ("y = CenterCropPad(x, i)", [1, 5], [[-1, 3]]),
        ("y = HannWindow(i)", 4, [-4]),
        (f"{SEQUENCE}  y = SequenceAt(s, i)", -2, [2, -3]),
        (f"{SEQUENCE}  t = SequenceErase(s, i)  y = SequenceLength(t)", 1, [2]),
        (f"{SEQUENCE}  t = SequenceInsert(s, x, i)  y = SequenceLength(t)", 2, [3]),
        ("s = SplitToSequence<axis = 1>(x, i)  y = SequenceLength(s)", [1, 2], [[1, 1], [4, -1]]),
    ],
)
def test_invalid_sizes_that_arrive_as_data(target, nodes, valid, invalid):
    kind = f"int64[{len(valid)}]" if isinstance(valid, list) else "int64"
    graph = f"(float[2,3] x, {kind} i) => (y) {{ {nodes} }}"
    proto, x = model(graph, zero=[0], two=[2], pads=[1, 2], start=0, stop=5), normal(2, 3)
    program = parse(proto)
    program.compile(migraphx.get_target(target))
    for each in (program, migraphx.load_buffer(migraphx.save_buffer(program))):
        for values in invalid:
            with pytest.raises(RuntimeError):
                run(each, x=x, i=np.array(values))
        feeds = {"x": x, "i": np.array(valid)}
        [got], [want] = run(each, **feeds), peer_outputs(proto, feeds)
        assert_matches([got], [np.atleast_1d(want)])


def test_a_run_time_check_names_its_node_and_values():
    program = parse(model("(float[2,3] x, int64[2] i) => (y) { y, z = Split<axis = 1>(x, i) }"))
    with pytest.raises(RuntimeError, match=r'Split node producing "y": .* add up .*, not \[2, 2\]'):
        run(program, x=normal(2, 3), i=np.array([2, 2]))


@pytest.mark.parametrize(
    ("graph", "lengths", "result"),
    [
        ("(float[m] a, float[n] b) => (y) { s = Add(a, b)  y = Mul(s, a) }", {"a": [0], "b": [1]}, (0,)),
        ("(float[m] a, float[n] b) => (y) { s = Add(a, b)  y = Mul(s, a) }", {"a": [1], "b": [0]}, (0,)),
        (
            "(float[m,1] a, float[n] b) => (y) { column = Unsqueeze(b, one)  y = Mul(a, column) }",
            {"a": [0, 1], "b": [0]},
            (0, 1),
        ),
        (
            "(float[1,n,5] x) => (y) { t = Transpose<perm = [0,2,1]>(x)  u = Trilu(t)"
            "  p = MaxPool<kernel_shape = [3], pads = [1,2]>(u)  y = Transpose<perm = [0,2,1]>(p) }",
            {"x": [1, 1, 5]},
            (1, 2, 5),
        ),
        (
            "(float[n,4] x, float[3,1] c, float[m,1] e) => (y) { t = Concat<axis = 0>(c, e, e)"
            "  y = Concat<axis = 1>(x, t, t) }",
            {"x": [3, 4], "c": [3, 1], "e": [0, 1]},
            (3, 6),
        ),
    ],
)
@pytest.mark.parametrize("most", [1, 9])
def test_dynamic_sizes_of_zero_and_one(target, graph, lengths, result, most):
    proto, feeds = model(graph, one=[1]), {name: normal(*lens) for name, lens in lengths.items()}
    most = max(most, lengths.get("x", [1])[0])
    program = parse(proto, default_dyn_dim_value=(0, most))
    program.compile(migraphx.get_target(target))
    want = peer_outputs(proto, feeds)
    assert want[0].shape == result
    for each in (program, migraphx.load_buffer(migraphx.save_buffer(program))):
        assert_matches(run(each, **feeds), want)
