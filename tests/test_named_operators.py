"""MIGraphX's own operators, made by name, against NumPy or ONNX Runtime."""

import functools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import migraphx
from building import TYPES, add, arrays, build, check, convolve, shape_of, windows
from onnx_text import integers, model, normal, peer_outputs

DEFAULTS = Path(__file__).parent / "fixtures" / "operator_defaults.json"
F, I64 = np.float32, np.int64
A, B, CUBE, IMAGE = normal(2, 3), normal(2, 3, seed=1), normal(2, 3, 4), normal(1, 2, 5, 5)
UNIT, FILTERS = np.abs(np.tanh(A)), normal(3, 2, 2, 2)
MASK, OTHER_MASK = (A > 0).astype(F), (B > 0).astype(F)
BYTES = integers(-100, 100, 2, 4, dtype=np.int8)
PLACES, UPDATES, SQUARE = np.array([[1, 0, 1]]), normal(1, 3), normal(2, 2, seed=3)
STEPS, LENGTHS = normal(3, 2, 2, 1), np.array([3, 2], np.int32)


def ints(*values):
    return np.array(values, I64)


def floats(*values):
    return np.array(values, F)


def scattered(combine, index):
    result = A.copy()
    result[index] = combine(result[index], UPDATES.ravel())
    return result


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def onnx(node, *inputs, outputs="y"):
    """ONNX Runtime's results for `node`, which reads x0, x1 and so on."""
    kinds = {"float32": "float", "int64": "int64", "int32": "int32"}
    declared = ", ".join(f"{kinds[x.dtype.name]}{list(x.shape)} x{index}" for index, x in enumerate(inputs))
    proto = model(f"({declared}) => ({outputs}) {{ {outputs} = {node} }}")
    return peer_outputs(proto, {f"x{index}": x for index, x in enumerate(inputs)})


UNARY = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "exp", "floor", "sign", "isnan", "isinf")},
    **{name: getattr(np, name) for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asinh", "atan")},
    "neg": np.negative,
    "relu": lambda x: x.clip(0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, [F]),
    "nearbyint": np.rint,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
    **dict.fromkeys(["contiguous", "identity", "capture", "fixed_pad"], np.copy),
}
OF_FRACTIONS = {
    **{name: getattr(np, name) for name in ("log", "log2", "sqrt")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("acos", "asin", "atanh")},
    "recip": np.reciprocal,
    "rsqrt": lambda x: x**-0.5,
}
BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{
        "max": np.maximum,
        "min": np.minimum,
        "mod": np.mod,
        "fmod": np.fmod,
        "greater": np.greater,
        "less": np.less,
    },
    "sqdiff": lambda a, b: (a - b) ** 2,
    "prelu": lambda a, b: np.where(a >= 0, a, a * b),
}
COMBINE = {"none": lambda _, b: b, "add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
BOXES, SCORES = floats([[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]), floats([[0.5, 0.9, 0.25]])
ROIS = floats([0.5, 0.5, 3, 4])
ANGLES = normal(4, 1)
QKV = normal(1, 3, 1, 2)
TURNED = QKV[:, :2] @ floats(
    [np.cos(ANGLES[2, 0]), np.sin(ANGLES[2, 0])], [-np.sin(ANGLES[2, 0]), np.cos(ANGLES[2, 0])]
)

# (name, attributes, inputs, results…)
CASES = [
    *((name, {}, [A], function(A)) for name, function in UNARY.items()),
    *((name, {}, [UNIT], function(UNIT)) for name, function in OF_FRACTIONS.items()),
    *((name, {}, [A, B], function(A, B).astype(F)) for name, function in BINARY.items()),
    *(
        (name, {}, [MASK, OTHER_MASK], getattr(np, name)(MASK, OTHER_MASK).astype(F))
        for name in ("equal", "logical_and", "logical_or", "logical_xor")
    ),
    *(
        (f"reduce_{name}", {"axes": [-1, 0]}, [CUBE], getattr(np, name)(CUBE, (0, 2), keepdims=True))
        for name in ("sum", "mean", "prod", "max", "min")
    ),
    *(
        (f"reduce_{name}", {"axes": [0]}, [MASK], getattr(np, name)(MASK, 0, keepdims=True).astype(F))
        for name in ("all", "any")
    ),
    *(
        (name, {"axis": 1}, [CUBE], getattr(np, name)(CUBE, 1, keepdims=True))
        for name in ("argmax", "argmin")
    ),
    *(
        (f"scatter_{name}", {}, [A, PLACES, UPDATES], scattered(combine, (PLACES[0], range(3))))
        for name, combine in COMBINE.items()
    ),
    *(
        (f"scatternd_{name}", {}, [A, ints([1]), UPDATES], scattered(combine, 1))
        for name, combine in COMBINE.items()
    ),
    ("slice", {"axes": [0], "starts": [2], "ends": [1]}, [A], A[:0]),
    ("scatternd_none", {}, [A, ints([-1]), UPDATES], np.vstack([A[:1], UPDATES])),
    ("logsoftmax", {}, [floats([0, 1000])], floats([-1000, 0])),
    ("equal", {}, [floats(np.inf, 1), floats(np.inf, 1 + 2**-23)], floats(1, 0)),
    ("convert", {"target_type": TYPES.bool_type}, [floats(0.5, -1, 0)], np.array([True, True, False])),
    ("convert", {"target_type": TYPES.uint64_type}, [ints(2**62 + 1)], np.uint64([2**62 + 1])),
    ("acosh", {}, [UNIT + 1], np.arccosh(UNIT + 1)),
    ("not", {}, [MASK], 1 - MASK),
    ("pow", {}, [UNIT, B], UNIT**B),
    ("bitwise_and", {}, [BYTES, BYTES[::-1].copy()], BYTES & BYTES[::-1]),
    ("convert", {"target_type": TYPES.int8_type}, [floats(300, -1.9, np.nan)], np.int8([127, -1, 0])),
    ("bit_cast", {"target_type": TYPES.int32_type}, [A], A.view(np.int32)),
    ("layout", {"permutation": [0, 2, 1]}, [CUBE], CUBE),
    ("clip", {}, [A, B - 1, B], A.clip(B - 1, B)),
    ("where", {}, [MASK, A, B], np.where(MASK, A, B)),
    ("where", {}, [floats(0), A, B], B),
    ("transpose", {"permutation": [2, 0, 1]}, [CUBE], CUBE.transpose(2, 0, 1)),
    ("slice", {"axes": [2], "starts": [-3], "ends": [99]}, [CUBE], CUBE[..., 1:]),
    ("slice", {"axes": [1], "ends": [3]}, [CUBE, ints(1)], CUBE[:, 1:3]),
    ("slice", {}, [CUBE, ints(1), ints(-1), ints(-1)], CUBE[..., 1:-1]),
    ("step", {"axes": [2], "steps": [3]}, [CUBE], CUBE[..., ::3]),
    ("broadcast", {"axis": 1, "out_lens": [2, 3, 4]}, [A[0]], np.broadcast_to(A[0][:, None], (2, 3, 4))),
    ("broadcast", {"axis": 0}, [A[0, :2], A], np.broadcast_to(A[0, :2, None], (2, 3))),
    ("multibroadcast", {"out_lens": [4, 2, 3]}, [A], np.broadcast_to(A, (4, 2, 3))),
    ("multibroadcast", {}, [A[0], A], np.broadcast_to(A[0], (2, 3))),
    ("broadcast_for_dot", {}, [A, CUBE], np.stack([A, A])),
    ("broadcast_with_dims", {}, [A, ints(2, 1, 1)], np.stack([A, A])),
    ("scalar", {"scalar_bcst_dims": [2, 2]}, [floats(7)], np.full((2, 2), 7, F)),
    ("squeeze", {}, [IMAGE], IMAGE[0]),
    ("unsqueeze", {"axes": [2], "steps": [2]}, [CUBE], CUBE.reshape(2, 3, 2, 2)),
    ("reshape_lazy", {"dims": [0, -1]}, [CUBE], CUBE.reshape(2, 12)),
    ("reshape", {"dims": [-1]}, [A.T], A.T.ravel()),
    ("reshape", {}, [A, A.T.copy()], A.reshape(3, 2)),
    ("flatten", {"axis": -1}, [CUBE], CUBE.reshape(6, 4)),
    ("as_shape", {"shape": shape_of(A.T)}, [A], A.T),
    (
        "load",
        {"shape": shape_of(np.zeros(2, np.int16)), "offset": 2},
        [BYTES],
        BYTES.ravel()[2:6].view(np.int16),
    ),
    ("dyn_slice", {"axes": [2], "starts": [1], "ends": [3]}, [CUBE, ints(2), ints(4)], CUBE[:, :, 2:]),
    ("scan_slice", {"axis": 1, "direction": 1}, [CUBE, ints(0)], CUBE[:, 2:]),
    ("concat", {"axis": -1}, [A, B], np.hstack([A, B])),
    (
        "pad",
        {"pads": [1, 0, 0, -1], "value": -np.inf},
        [A],
        np.pad(A[:, :2], [(1, 0), (0, 0)], constant_values=-np.inf),
    ),
    ("pad", {"pads": [0, 2, 0, 1], "mode": 1}, [A], np.pad(A, [(0, 0), (2, 1)], "reflect")),
    ("reverse", {"axes": [0, -1]}, [CUBE], CUBE[::-1, :, ::-1]),
    ("gather", {"axis": 1}, [CUBE, ints(-1, 0)], CUBE[:, [2, 0]]),
    ("gather", {}, [CUBE, I64(1)], CUBE[1]),
    ("gathernd", {}, [CUBE, ints([1, 2])], CUBE[1, 2][None]),
    ("onehot", {"depth": 3}, [ints(-1, 5), floats(2, 9)], floats([2, 2, 9], [2, 2, 2])),
    ("nonzero", {}, [floats([0, 1], [1, 0])], ints([0, 1, 0, 0], [1, 0, 0, 0])),
    ("unique", {}, [floats(2, 1, 2)], floats(1, 2), ints(1, 0), ints(1, 0, 1), ints(1, 2)),
    ("topk", {"k": 2, "axis": 1}, [A], -np.sort(-A)[:, :2], np.argsort(-A)[:, :2]),
    ("dimensions_of", {"start": 1, "end": 3}, [CUBE], ints(3, 4)),
    ("dynamic_range", {"max_output": 3}, [ints(1), ints(20), ints(4)], ints(1, 5, 9)),
    ("fill", {}, [floats(4), A], np.full((2, 3), 4, F)),
    ("reduce_sum", {}, [CUBE, ints(-2)], CUBE.sum(1, keepdims=True)),
    ("prefix_scan_sum", {"axis": 1, "reverse": True}, [A], A[:, ::-1].cumsum(1)[:, ::-1]),
    ("softmax", {}, [CUBE], softmax(CUBE, 1)),
    ("logsoftmax", {"axis": -1}, [CUBE], np.log(softmax(CUBE, 2))),
    ("dot", {}, [A, B.T], A @ B.T),
    ("quant_dot", {}, [BYTES, BYTES.T], BYTES.astype(np.int32) @ BYTES.T),
    (
        "convolution",
        {"padding": [1, 0], "stride": [2, 1]},
        [IMAGE, FILTERS],
        convolve(IMAGE, FILTERS, stride=(2, 1), pads=(1, 0, 1, 0)),
    ),
    (
        "quant_convolution",
        {},
        [BYTES[None, None], BYTES[None, None, :, :2].copy()],
        convolve(BYTES[None, None].astype(np.int32), BYTES[None, None, :, :2]),
    ),
    (
        "convolution_backwards",
        {"stride": [2, 2], "padding": [1, 0]},
        [IMAGE, normal(2, 3, 2, 2)],
        *onnx("ConvTranspose<strides=[2,2], pads=[1,0,1,0]>(x0, x1)", IMAGE, normal(2, 3, 2, 2)),
    ),
    (
        "pooling",
        {"mode": migraphx.op.pooling_mode.max, "lengths": [2, 3]},
        [IMAGE],
        windows(IMAGE, (2, 3)).max((4, 5)),
    ),
    ("lrn", {"size": 3, "alpha": 0.5}, [IMAGE], *onnx("LRN<size=3, alpha=0.5>(x0)", IMAGE)),
    ("im2col", {}, [IMAGE, FILTERS], windows(IMAGE, (2, 2)).transpose(0, 2, 3, 1, 4, 5).reshape(16, 8)),
    ("resize", {"scales": [1, 2], "coordinate_transformation_mode": "asymmetric"}, [A], A.repeat(2, 1)),
    (
        "roialign",
        {"output_height": 2, "output_width": 2},
        [IMAGE, ROIS, ints(0)],
        *onnx("RoiAlign<output_height=2, output_width=2>(x0, x1, x2)", IMAGE, ROIS, ints(0)),
    ),
    (
        "nonmaxsuppression",
        {},
        [BOXES, SCORES, ints(3), floats(0.5), floats(0.25)],
        ints([0, 0, 1], [0, 0, 2], [0, 0, 0]),
    ),
    ("multinomial", {}, [floats([1, 1, 4]), floats([0.1, 0.25, 0.9])], np.int32([[0, 2, 2]])),
    (
        "quantizelinear",
        {},
        [floats(2.5, 3.5, 999), floats(1, 1, 1), np.int8([1, 1, 1])],
        np.int8([3, 5, 127]),
    ),
    ("dequantizelinear", {}, [np.int8([-128, 5]), floats(2, 0.5), np.int8([127, 1])], floats(-510, 2)),
    ("pack_int4", {}, [np.uint8([1, 2, 99, 0])], np.uint8([0x21, 0x0F])),
    ("unpack_int4", {}, [np.int8([0x2F])], np.int8([-1, 2])),
    (
        "rnn_var_sl_last_output",
        {"direction": 2},
        [STEPS, LENGTHS],
        np.stack([STEPS[[2, 1], 0, [0, 1]], STEPS[0, 1]]),
    ),
    (
        "rnn_var_sl_shift_sequence",
        {},
        [floats([[1], [4]], [[2], [5]], [[3], [6]]), LENGTHS],
        floats([[1], [0]], [[2], [4]], [[3], [5]]),
    ),
    (
        "rnn_var_sl_shift_output",
        {"direction": 1},
        [floats([[[1], [4]]], [[[2], [5]]], [[[3], [6]]]), LENGTHS],
        floats([[[1], [5]]], [[[2], [6]]], [[[3], [0]]]),
    ),
    (
        "gqa_rotary_embedding",
        {},
        [QKV, np.int32([2]), np.cos(ANGLES), np.sin(ANGLES)],
        np.concatenate([TURNED, QKV[:, 2:]], 1),
    ),
    (
        "concat_past_present",
        {"kv_num_heads": 1},
        [floats([[[9]]]), np.int32([1]), floats([[[1], [2], [3]]])],
        floats([[[1], [9], [3]]]),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_values(target, case):
    name, attributes, inputs, *expected = case
    check(target, lambda main, *xs: add(main, name, *xs, **attributes), inputs, *expected)


@pytest.mark.parametrize(
    ("name", "gates", "outputs"), [("rnn", 1, "y, h"), ("gru", 3, "y, h"), ("lstm", 4, "y, h, c")]
)
def test_recurrent_operators_and_their_last_states(target, name, gates, outputs):
    def describe(main, x, w, r, lengths):
        attributes = {"hidden_size": 2, "direction": migraphx.op.rnn_direction.reverse}
        y = add(main, name, x, w, r, add(main, "undefined"), lengths, **attributes)
        states = ["rnn_last_hs_output", "rnn_last_cell_output"][: outputs.count(",")]
        return [y, *(add(main, state, y) for state in states)]

    inputs = [normal(3, 2, 4), normal(1, 2 * gates, 4), normal(1, 2 * gates, 2), LENGTHS]
    node = f'{name.upper()}<hidden_size=2, direction="reverse">(x0, x1, x2, "", x3)'
    check(target, describe, inputs, *onnx(node, *inputs, outputs=outputs))


def test_a_long_chain_of_trigonometry(target):
    def describe(main, x):
        return functools.reduce(lambda value, name: add(main, name, value), names, x)

    names = ["sin", "cos", "tan"] * 3
    check(target, describe, [A], functools.reduce(lambda value, name: getattr(np, name)(value), names, A))


def test_fp4_rounds_to_even_codes(target):
    def describe(main, x):
        return add(
            main, "convert", add(main, "unpack_fp4", add(main, "pack_fp4", x)), target_type=TYPES.float_type
        )

    check(target, describe, [floats(0.25, -1.25, 2.6, 99)], floats(0, -1, 3, 6))


@pytest.mark.parametrize("name", ["allocate", "outline"])
def test_buffers_have_their_shape(target, name):
    check(
        target,
        lambda main, x: add(main, "fill", x, add(main, name, shape=shape_of(A))),
        [floats(2)],
        A * 0 + 2,
    )


def test_draws_follow_the_seed(target):
    def describe(main, seed, buffer):
        return [add(main, "random_uniform", each, buffer) for each in (seed, add(main, "random_seed"))]

    program, feeds = build(describe, np.uint64([7]), np.zeros(4000, F))
    program.compile(migraphx.get_target(target))
    (seeded, fresh), (again, other) = (arrays(program.run(feeds)) for _ in range(2))
    assert (seeded == again).all() and (fresh != other).any()
    assert seeded.min() >= 0 and seeded.max() < 1 and abs(seeded.mean() - 0.5) < 0.02


def test_a_placeholder_has_a_shape_but_no_value():
    program, feeds = build(lambda main, x: add(main, "unknown:", x, op="Mystery"), A)
    assert program.get_output_shapes() == [shape_of(A)]
    with pytest.raises(RuntimeError, match="Mystery"):
        program.run(feeds)


def body(program, name, operator, *shapes, **attributes):
    module = program.create_module(name)
    parameters = [module.add_parameter(f"x{index}", shape) for index, shape in enumerate(shapes)]
    module.add_return([add(module, operator, *parameters, **attributes)])
    return module


SCALAR, MATRIX = shape_of(F(0)), shape_of(A)
# (name, attributes, each module's operator, shapes and attributes, inputs, result)
WITH_MODULES = [
    ("pointwise", {}, [("sub", [SCALAR] * 2, {})], [A, B], A - B),
    ("group", {"tag": "t"}, [("sub", [MATRIX] * 2, {})], [A, B], A - B),
    ("run_on_target", {}, [("neg", [MATRIX], {})], [A], -A),
    *(
        (name, {"axes": [1]}, [("reduce_sum", [MATRIX], {"axes": [1]})], [A], A.sum(1, keepdims=True))
        for name in ("fused_reduce", "split_fused_reduce")
    ),
    (
        "fused_concat",
        {},
        [(each, [SCALAR], {}) for each in ("neg", "abs", "exp")],
        [A, B],
        np.exp(np.vstack([-A, abs(B)])),
    ),
    ("if", {}, [("neg", [MATRIX], {}), ("abs", [MATRIX], {})], [np.array([False]), A], abs(A)),
    ("select_module", {}, [("neg", [shape_of(SQUARE)], {}), ("abs", [MATRIX], {})], [A], abs(A)),
]


@pytest.mark.parametrize("case", WITH_MODULES, ids=[case[0] for case in WITH_MODULES])
def test_operators_that_run_modules(target, case):
    name, attributes, bodies, inputs, expected = case
    program = migraphx.program()
    main, feeds = program.get_main_module(), {f"in{index}": x for index, x in enumerate(inputs)}
    modules = [
        body(program, f"m{index}", each, *shapes, **own) for index, (each, shapes, own) in enumerate(bodies)
    ]
    add(
        main,
        name,
        *(main.add_parameter(key, shape_of(x)) for key, x in feeds.items()),
        modules=modules,
        **attributes,
    )
    program.compile(migraphx.get_target(target))
    np.testing.assert_allclose(arrays(program.run(feeds))[0], expected, rtol=1e-5)


def test_a_loop_carries_and_stacks(target):
    program, feeds = migraphx.program(), {"trips": ints(2), "go": np.array([True]), "x": floats(3)}
    main, step = program.get_main_module(), program.create_module("step")
    _, go, x = (step.add_parameter(name, shape_of(value)) for name, value in feeds.items())
    step.add_return([go, add(step, "mul", x, x), x])
    inputs = [main.add_parameter(name, shape_of(value)) for name, value in feeds.items()]
    both = add(main, "loop", *inputs, modules=[step], max_iterations=3)
    main.add_return([add(main, "get_tuple_elem", both, index=index) for index in (0, 1)])
    program.compile(migraphx.get_target(target))
    assert [result.tolist() for result in program.run(feeds)] == [[81], [3, 9, 0]]


def test_the_main_module_cannot_read_from_another():
    program = migraphx.program()
    main, inner = program.get_main_module(), program.create_module("inner")
    hidden, x = inner.add_parameter("hidden", MATRIX), main.add_parameter("x", MATRIX)
    for attempt in (lambda: add(main, "add", x, hidden), lambda: main.add_return([hidden])):
        with pytest.raises(RuntimeError, match="cannot read an instruction of module inner"):
            attempt()
    main.add_return([add(main, "neg", x)])
    with pytest.raises(RuntimeError, match="cannot read an instruction of module inner"):
        main.replace_return([hidden])
    np.testing.assert_array_equal(arrays(program.run({"x": A}))[0], -A)


def test_every_operator_has_its_attributes_and_a_test(driver):
    defaults = json.loads(DEFAULTS.read_text(), parse_float=lambda text: float(F(text)))
    names = driver("op", "--list").stdout.split()
    assert len(names) == 154 and defaults.keys() <= set(names)
    tested = {case[0] for case in CASES + WITH_MODULES}
    for name in names:
        assert migraphx.op(name).values() == defaults.get(name, {}), name
        assert name in tested or f'"{name}"' in Path(__file__).read_text(), name


@pytest.mark.parametrize(
    ("name", "attributes", "inputs", "strides"),
    [
        ("exp", {}, [A.T], [1, 3]),
        ("convert", {}, [np.broadcast_to(A[0], (2, 3))], [0, 1]),
        ("add", {}, [np.broadcast_to(A[:, 0], (3, 2)), A.T], [1, 3]),
        ("layout", {"permutation": [0, 2, 3, 1]}, [IMAGE], [50, 1, 10, 2]),
        ("slice", {"axes": [2], "starts": [1], "ends": [2]}, [CUBE], [12, 4, 1]),
        ("step", {"axes": [2], "steps": [2]}, [CUBE], [12, 4, 2]),
        ("squeeze", {}, [floats([1])], [0]),
        ("gather", {}, [A[0], I64(1)], [0]),
        ("reduce_sum", {"axes": [0]}, [CUBE.T], [6, 2, 1]),
    ],
)
def test_strides(name, attributes, inputs, strides):
    program, _ = build(lambda main, *xs: add(main, name, *xs, **attributes), *inputs)
    assert list(program.get_main_module())[-2].shape().strides() == strides


@pytest.mark.parametrize(
    ("name", "attributes", "inputs"),
    [
        ("add", {}, [A, A[0]]),
        ("add", {}, [A, A.astype(np.float64)]),
        ("dot", {}, [A, A]),
        ("transpose", {}, [A]),
        ("broadcast", {"out_lens": [2, 3]}, [floats(1)]),
        ("reshape_lazy", {"dims": [6]}, [A.T]),
        ("reduce_sum", {}, [A]),
        ("pooling", {"lengths": [9, 9]}, [IMAGE]),
        ("load", {"shape": shape_of(A), "offset": 4}, [A]),
    ],
)
def test_operands_are_checked_at_once(name, attributes, inputs):
    with pytest.raises(RuntimeError, match=name):
        build(lambda main, *xs: add(main, name, *xs, **attributes), *inputs)
