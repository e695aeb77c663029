"""Each of the 30 macros against NumPy."""

import math

import numpy as np
import pytest

import migraphx
from building import TYPES, add, build, check, convolve, shape_of
from onnx_text import assert_matches, integers, normal

F = np.float32
X, ROW, A, B = normal(2, 3, 4), normal(4), normal(3, 4), normal(4, 5)
IMAGE, FILTERS, BIAS = normal(2, 2, 5, 6), normal(3, 2, 2, 3), normal(3)
BYTES, UNSIGNED = integers(-128, 128, 2, 3, 4, dtype=np.int8), integers(0, 256, 1, 2, 4, 4, dtype=np.uint8)
SIGNED, ZEROS = integers(-128, 128, 3, 2, 2, 2, dtype=np.int8), np.int8([1, -2, 3])
STATISTICS = [normal(3, seed=seed) ** 2 for seed in range(4)]
SCALE, SHIFT, MEAN, VARIANCE = (each[:, None] for each in STATISTICS)
HEADS, ANGLES = normal(2, 2, 3, 4), normal(9, 2)
BLOCK_SCALES = normal(3, 2) ** 2 + 0.1


def gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf, [F])(x / F(math.sqrt(2))))


def rotated(positions, interleaved):
    first, second = (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(2), slice(2, None))
    turned = (HEADS[..., first] + 1j * HEADS[..., second]) * np.exp(1j * ANGLES[positions])[:, None]
    result = np.empty_like(HEADS)
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


def rotary(positions, expanded, interleaved):
    inputs = [HEADS, np.array(positions), np.cos(ANGLES), np.sin(ANGLES)]
    return "rotary_embedding", {"interleaved": interleaved}, inputs, rotated(np.array(expanded), interleaved)


def einsum(equation, *operands):
    return "einsum", {"equation": equation}, operands, np.einsum(equation, *operands)


# (name, options, inputs, results…)
CASES = [
    ("add", {}, [X, ROW], X + ROW),
    ("add", {}, [np.int32([1, 2, 3, 4]), X], X + F([1, 2, 3, 4])),
    ("sub", {"broadcasted_axis": 1}, [BIAS, X], BIAS[:, None] - X),
    ("mul", {"unheard_of": 1}, [ROW.astype(np.float16), X], ROW.astype(np.float16) * X),
    ("div", {"broadcasted_axis": 1}, [X, BIAS], X / BIAS[:, None]),
    ("pow", {}, [abs(X), ROW], abs(X) ** ROW),
    ("sqdiff", {}, [A[:, :1], ROW], (A[:, :1] - ROW) ** 2),
    ("prelu", {}, [X, ROW], np.where(X >= 0, X, X * ROW)),
    *(
        (name, {}, [X > 0, ROW > 0], getattr(np, name)(X > 0, ROW > 0))
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    ("bitwise_and", {}, [BYTES, BYTES[0, 0]], BYTES & BYTES[0, 0]),
    ("dot", {}, [X, B], X @ B),
    ("quant_dot", {}, [BYTES, BYTES[0].T], BYTES.astype(np.int32) @ BYTES[0].T),
    ("gemm", {}, [A, B], A @ B),
    (
        "gemm",
        {"alpha": 2, "beta": 0.5, "transA": True, "transB": True},
        [B, A, BIAS],
        2 * B.T @ A.T + BIAS / 2,
    ),
    einsum("bij,jk->kbi", X, B),
    einsum("ij,jk", A, B),
    einsum("...j,j", X, ROW),
    einsum("...ij,...jk->...ik", X[:1], normal(3, 2, 4, 2)),
    einsum("iij->j", IMAGE[..., 0].copy()),
    einsum("ii", B[:, :4].copy()),
    einsum("i,j->ij", ROW, BIAS),
    einsum("ij,jk,i->", A, B, BIAS),
    einsum(",ij->ji", F(3), A),
    einsum("ij->ij", A),
    (
        "convolution",
        {"paddings": [1, 0, 0, 2], "strides": [2, 1]},
        [IMAGE, FILTERS, BIAS],
        convolve(IMAGE, FILTERS, stride=(2, 1), pads=(1, 0, 0, 2)) + BIAS[:, None, None],
    ),
    (
        "convolution",
        {"auto_pad": "SAME_LOWER"},
        [IMAGE, FILTERS],
        convolve(IMAGE, FILTERS, pads=(1, 1, 0, 1)),
    ),
    (
        "convolution",
        {"auto_pad": "SAME_UPPER", "dilations": [3, 1]},
        [IMAGE, FILTERS],
        convolve(IMAGE, FILTERS, dilation=(3, 1), pads=(1, 1, 2, 1)),
    ),
    ("quant_convolution", {}, [UNSIGNED, SIGNED], convolve(UNSIGNED.astype(np.int32), SIGNED)),
    (
        "quant_convolution",
        {"paddings": [1, 1]},
        [UNSIGNED, SIGNED, np.uint8(200), ZEROS],
        convolve(
            UNSIGNED.astype(np.int32) - 200,
            SIGNED.astype(np.int32) - ZEROS[:, None, None, None],
            pads=(1, 1, 1, 1),
        ),
    ),
    ("batchnorm", {"epsilon": 0.25}, [X, *STATISTICS], (X - MEAN) / np.sqrt(VARIANCE + 0.25) * SCALE + SHIFT),
    (
        "mean_variance_normalization",
        {},
        [IMAGE],
        (IMAGE - IMAGE.mean((0, 2, 3), keepdims=True)) / IMAGE.std((0, 2, 3), keepdims=True),
    ),
    ("celu", {"alpha": 2}, [X], np.where(X > 0, X, 2 * np.expm1(X / 2))),
    ("clip", {}, [X, F(-0.5), abs(ROW)], X.clip(-0.5, abs(ROW))),
    ("clip", {}, [X, F(0)], X.clip(0)),
    ("gelu_erf", {}, [X], gelu(X)),
    *(
        (
            "gelu_tanh",
            {"fast": fast},
            [X],
            X / 2 * (1 + np.tanh(F(math.sqrt(2 / math.pi)) * (X + 0.044715 * X**3))),
        )
        for fast in (False, True)
    ),
    ("gelu_quick", {"alpha": 1.702}, [X], X / (1 + np.exp(-1.702 * X))),
    ("gelu_split", {}, [X], X[..., :2] * gelu(X[..., 2:])),
    (
        "quantizelinear",
        {},
        [X, STATISTICS[0], ZEROS],
        (np.rint(X / SCALE) + ZEROS[:, None]).clip(-128, 127).astype(np.int8),
    ),
    (
        "quantizelinear",
        {"block_size": 3, "output_type": TYPES.int8_type},
        [A, BLOCK_SCALES],
        np.rint(A / BLOCK_SCALES[:, [0, 0, 0, 1]]).astype(np.int8),
    ),
    ("dequantizelinear", {"axis": -1}, [BYTES, ROW], BYTES * ROW),
    ("dequantizelinear", {}, [UNSIGNED, F(0.5), np.uint8(7)], (UNSIGNED - F(7)) / 2),
    (
        "bias_uint8",
        {"has_bias": True},
        [np.uint8([100, 200]), np.uint8(130)],
        np.int8([-28, 72]),
        np.int8([-30, 70]),
    ),
    ("bias_uint8", {}, [np.uint8([100, 200]), np.uint8(130)], np.int8([-28, 72]), np.int8([-28, 72])),
    ("bias_uint8", {}, [np.int8([1, 2]), np.int8([3])], np.int8([1, 2]), np.int8([3])),
    rotary([[3, 1, 4], [1, 5, 0]], [[3, 1, 4], [1, 5, 0]], False),
    rotary([2], [[2, 3, 4]] * 2, True),
    rotary([[0], [5]], [[0, 1, 2], [5, 6, 7]], False),
    ("tile", {"repeats": [2, 1, 3]}, [X], np.tile(X, (2, 1, 3))),
]
IDS = [case[0] for case in CASES]


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_values(target, case):
    name, options, inputs, *expected = case
    check(target, lambda main, *xs: main.add_macro(migraphx.macro(name, **options), xs), inputs, *expected)


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_all_that_a_macro_adds_is_tagged_and_before_its_place(case):
    name, options, inputs, *_ = case
    program, _ = build(lambda main, *xs: add(main, "identity", *xs), *inputs)
    main = program.get_main_module()
    before = list(main)
    main.insert_macro(
        before[-2], migraphx.macro(name, **options), before[-2].inputs(), debug_symbols=["a", "b"]
    )
    assert list(main)[-2:] == before[-2:]
    assert all(each.get_debug_symbols() == (set() if each in before else {"a", "b"}) for each in main)


def test_all_thirty_are_tested():
    assert len(set(IDS)) == 30


def test_sizes_may_be_dynamic():
    program, rows = migraphx.program(), migraphx.shape.dynamic_dimension(1, 8)
    main = program.get_main_module()
    x = main.add_parameter("x", migraphx.shape(dyn_dims=[rows, migraphx.shape.dynamic_dimension(4, 4)]))
    y = main.add_macro(migraphx.macro("gemm"), [x, main.add_literal(B), main.add_literal(B[0])])
    main.add_return(main.add_macro(migraphx.macro("gelu_erf"), y))
    program.compile(migraphx.get_target("cpu"))
    for x in (A, A[:1]):
        assert_matches([np.array(program.run({"x": x})[0])], [gelu(x @ B + B[0])])


@pytest.mark.parametrize(
    "case", [case for case in CASES if np.ndim(case[2][0]) >= 3], ids=lambda case: case[0]
)
def test_the_first_size_may_be_dynamic(case):
    name, options, inputs, *expected = case
    first, ranges = inputs[0], migraphx.shape.dynamic_dimension
    program = migraphx.program()
    main = program.get_main_module()
    dims = [ranges(1, 8), *(ranges(length, length) for length in first.shape[1:])]
    x = main.add_parameter("x", migraphx.shape(type=shape_of(first).type_string(), dyn_dims=dims))
    others = [main.add_literal(np.asarray(each)) for each in inputs[1:]]
    main.add_return(main.add_macro(migraphx.macro(name, **options), [x, *others]))
    loaded = migraphx.load_buffer(migraphx.save_buffer(program))
    assert_matches([np.array(result) for result in loaded.run({"x": first})], expected)


def test_a_macro_that_fails_adds_nothing():
    program, _ = build(lambda main, *xs: add(main, "identity", *xs), X, B)
    main, before = program.get_main_module(), str(program)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        main.add_macro(migraphx.macro("dot"), list(main)[-2].inputs()[::-1])
    assert str(program) == before


def test_an_undefined_bound_is_skipped_and_other_names_are_operators():
    def describe(main, x, most):
        clipped = main.add_macro(migraphx.macro("clip"), [x, add(main, "undefined"), most])
        return main.add_macro(migraphx.macro("transpose", permutation=[1, 0]), clipped)

    check("ref", describe, [A, F(0)], A.clip(None, 0).T)


@pytest.mark.parametrize(
    ("name", "options", "inputs", "cause"),
    [
        ("add", {}, [X], "takes 2 inputs, not 1"),
        ("add", {}, [X, BIAS], "cannot be broadcast"),
        ("gemm", {}, [X, B], "rank 2"),
        ("celu", {"alpha": 0}, [X], "alpha"),
        ("einsum", {"equation": "ij->k"}, [A], "one that no input has"),
        ("gelu_split", {}, [B], "even"),
        ("softmin", {}, [X], "Operator not found"),
    ],
)
def test_mistakes_are_named_when_the_macro_is_added(name, options, inputs, cause):
    macro = migraphx.macro(name, **options)
    assert (macro.name(), macro.options()) == (name, options)
    with pytest.raises(RuntimeError, match=cause):
        build(lambda main, *xs: main.add_macro(macro, xs), *inputs)


def test_a_macro_takes_no_modules():
    with pytest.raises(RuntimeError, match="no modules"):
        build(lambda main, x: main.add_macro(migraphx.macro("gelu_erf"), [x], [main]), X)


def test_a_macro_is_known_by_its_name():
    assert migraphx.has_op_builder("gelu_erf") and not migraphx.has_op_builder("gelu_of_no_kind")
