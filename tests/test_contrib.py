"""Contributed, retired and vendor operators: against ONNX Runtime where it has them, else NumPy."""

import math

import numpy as np
import pytest

from onnx_text import assert_matches, check, feeds_for, integers, model, normal, parse, peer_outputs, run

HIDDEN = "float[2,5,16]"
ANGLES = {"cos": np.cos(normal(12, 4)), "sin": np.sin(normal(12, 4))}
NORM = {"g": normal(16), "b": normal(16, seed=1)}
PADDING = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)


def one_node(inputs, call, outputs="y", **weights):
    return model(f"({inputs}) => ({outputs}) {{ {outputs} = {call} }}", **weights)


def bytes_of(*lengths):
    return integers(0, 256, *lengths, dtype=np.uint8)


IMAGE, FILTERS = "float[2,3,6,7] x", {"w": normal(4, 3, 3, 3), "b": normal(4)}
EMBEDDINGS = {
    "words": normal(9, 16),
    "places": normal(7, 16),
    "segments": normal(2, 16),
    "m": PADDING,
    **NORM,
}
EMBEDDINGS |= {name: integers(0, top, 2, 5, dtype=np.int32) for name, top in [("i", 9), ("s", 2), ("p", 7)]}

PEER_CASES = {
    **{
        f"fused_conv_{name}": one_node(
            IMAGE, f'com.microsoft.FusedConv<activation="{name}"{more}>(x, w, b)', **FILTERS
        )
        for name, more in {
            "Clip": ", activation_params=[-1.0, 2.0]",
            "HardSigmoid": ", activation_params=[0.1, 0.4]",
            "LeakyRelu": ", activation_params=[0.3]",
            "Sigmoid": ", pads=[1,0,1,2], strides=[2,1]",
        }.items()
    },
    "fused_conv_with_residual": one_node(
        f"{IMAGE}, float[2,4,4,5] z", 'com.microsoft.FusedConv<activation="Relu">(x, w, b, z)', **FILTERS
    ),
    **{
        f"fused_gemm_{name}": one_node(
            "float[3,5] x, float[16,5] w",
            f'com.microsoft.FusedGemm<transB=1, alpha=0.5, activation="{name}"{more}>(x, w, b)',
            **NORM,
        )
        for name, more in {
            "Elu": ", activation_alpha=0.7",
            "HardSigmoid": ", activation_alpha=0.1, activation_beta=0.4",
            "ScaledTanh": ", activation_alpha=1.5, activation_beta=0.4",
            "Softplus": "",
            "Softsign": "",
            "Tanh": "",
            "ThresholdedRelu": ", activation_alpha=0.3",
        }.items()
    },
    **{
        f"fused_matmul_{options}": one_node(
            f"float[{a}] a, float[{b}] b", f"com.microsoft.FusedMatMul<{options}>(a, b)"
        )
        for options, a, b in [
            ("alpha=0.25, transB=1", "2,3,4,5", "3,6,5"),
            ("transA=1", "5", "2,5,6"),
            ("transBatchA=1", "4,2,3,5", "2,3,5,6"),
            ("transA=1, transBatchA=1, transBatchB=1", "5,2,3,4", "5,2,3,6"),
            ("transB=1, transBatchB=1", "2,4,5", "6,2,5"),
        ]
    },
    "embeddings": one_node(
        "",
        "com.microsoft.EmbedLayerNormalization(i, s, words, places, segments, g, b, m)",
        "y, lengths",
        **EMBEDDINGS,
    ),
    "embeddings_at_positions": one_node(
        "",
        'com.microsoft.EmbedLayerNormalization<epsilon=0.5>(i, "", words, places, "", g, b, "", p)',
        "y, lengths, sum",
        **EMBEDDINGS,
    ),
    "bias_gelu": one_node(f"{HIDDEN} x", "com.microsoft.BiasGelu(x, b)", **NORM),
    "fast_gelu": one_node(f"{HIDDEN} x", "com.microsoft.FastGelu(x, b)", **NORM),
    "gelu": one_node(f"{HIDDEN} x", "com.microsoft.Gelu(x)"),
    "quick_gelu": one_node(f"{HIDDEN} x", "com.microsoft.QuickGelu(x)"),
    "simplified_norm": one_node(f"{HIDDEN} x", "SimplifiedLayerNormalization(x, g)", **NORM),
    "skip_norm": model(
        f"({HIDDEN} x, {HIDDEN} s) => (y, t) "
        '{ y, "", "", t = com.microsoft.SkipLayerNormalization(x, s, g, b, g) }',
        **NORM,
    ),
    "skip_simplified_norm": one_node(
        f"{HIDDEN} x, float[5,16] s", "com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, b)", **NORM
    ),
    "attention": one_node(
        f"{HIDDEN} x",
        "com.microsoft.Attention<num_heads=2>(x, w, b, m)",
        w=normal(16, 48) / 4,
        b=normal(48),
        m=PADDING,
    ),
    "attention_with_lengths_and_sizes": one_node(
        f"{HIDDEN} x, float[1,2,5,5] e",
        'com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[8,8,12]>(x, w, b, m, "", e)',
        w=normal(16, 28) / 4,
        b=normal(28),
        m=np.array([5, 2], np.int32),
    ),
    "attention_with_past": one_node(
        f"{HIDDEN} x, float[2,2,2,3,8] past",
        'com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)',
        "y, present",
        w=normal(16, 48) / 4,
        b=normal(48),
    ),
    "multi_head": one_node(
        f"float[2,3,16] q, {HIDDEN} k, {HIDDEN} v, float[2,2,3,5] e",
        "com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b, m, e)",
        b=normal(48),
        m=PADDING,
    ),
    "multi_head_with_past": one_node(
        f"{HIDDEN} q, {HIDDEN} k, {HIDDEN} v, float[2,2,3,8] pk, float[2,2,3,8] pv",
        "com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1, scale=0.2>"
        '(q, k, v, "", "", "", pk, pv)',
        "y, nk, nv",
    ),
    "rotary": one_node(
        f"{HIDDEN} x", "com.microsoft.RotaryEmbedding(x, p, cos, sin)", p=integers(0, 12, 2, 5), **ANGLES
    ),
    "rotary_interleaved_from_offset": one_node(
        "float[2,3,5,16] x",
        "com.microsoft.RotaryEmbedding<interleaved=1, rotary_embedding_dim=8, num_heads=3>(x, p, cos, sin)",
        p=[2],
        **ANGLES,
    ),
    "grouped_query_prompt": one_node(
        "float[2,5,128] qkv",
        "com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=3>"
        '(qkv, "", "", "", "", last, total, cos, sin)',
        "y, nk, nv",
        last=np.array([4, 4], np.int32),
        total=np.int32(5),
        cos=np.cos(normal(12, 8)),
        sin=np.sin(normal(12, 8)),
    ),
    "grouped_query_step": one_node(
        "float[2,1,32] q, float[2,1,16] k, float[2,1,16] v, float[2,2,6,8] pk, float[2,2,6,8] pv",
        "com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, softcap=2.0>"
        "(q, k, v, pk, pv, last, total)",
        "y, nk, nv",
        last=np.array([6, 6], np.int32),
        total=np.int32(7),
    ),
    "four_bits": one_node(
        "float[3,40] a",
        'com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(a, w, s, z, "", b)',
        w=bytes_of(6, 3, 8),
        s=normal(18),
        z=bytes_of(12),
        b=normal(6),
    ),
    "eight_bits": one_node(
        "float[2,3,32] a",
        "com.microsoft.MatMulNBits<K=32, N=4, bits=8, block_size=16>(a, w, s)",
        w=bytes_of(4, 2, 16),
        s=normal(8),
    ),
    **{
        f"bnb4_{kind}": one_node(
            "float[3,24] a",
            f"com.microsoft.MatMulBnb4<K=24, N=5, block_size=16, quant_type={kind}>(a, w, s)",
            w=bytes_of(60),
            s=normal(8),
        )
        for kind in (0, 1)
    },
    "dynamic_matmul": one_node(
        "float[2,3,9] a",
        "com.microsoft.DynamicQuantizeMatMul(a, w, sw, zw, b)",
        w=bytes_of(9, 4) // 2,
        sw=normal(4),
        zw=bytes_of(4) // 2,
        b=normal(4),
    ),
    "quantized_embeddings": one_node(
        "",
        "com.microsoft.QEmbedLayerNormalization(i, s, words, places, segments, g, b, m, "
        "a, c, a, c, a, y0, z0, y0, z0, y0)",
        "y, lengths",
        **EMBEDDINGS
        | {name: bytes_of(*EMBEDDINGS[name].shape) for name in ["words", "places", "segments", "g", "b"]},
        a=np.float32(0.01),
        c=np.float32(0.03),
        y0=np.uint8(120),
        z0=np.uint8(90),
    ),
    "nhwc_max_pool": one_node(
        "uint8[2,6,7,3] x", "com.microsoft.NhwcMaxPool<kernel_shape=[2,3], strides=[2,1]>(x)"
    ),
    "beams_in_one_buffer": one_node(
        "float[4,1,16] q, float[4,1,16] k, float[4,1,16] v, float[4,2,6,8] pk, float[4,2,6,8] pv",
        'com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, "", "", "", pk, pv, used, beams)',
        "y, nk, nv",
        used=np.int32([3]),
        beams=integers(0, 2, 2, 2, 6, dtype=np.int32),
    ),
    "integer_to_float": one_node(
        "uint8[3,9] a, uint8[9,4] w",
        "com.microsoft.MatMulIntegerToFloat(a, w, sa, sw, za, zw, b)",
        sa=np.float32(0.1),
        sw=normal(4),
        za=np.uint8(120),
        zw=bytes_of(4),
        b=normal(4),
    ),
}


@pytest.mark.parametrize("name", PEER_CASES)
def test_matches_onnx_runtime(target, name):
    check(target, PEER_CASES[name])


def test_an_unknown_fused_activation_is_named():
    proto = one_node(IMAGE, 'com.microsoft.FusedConv<activation="Wiggle">(x, w)', **FILTERS)
    with pytest.raises(RuntimeError, match='activation "Wiggle" is not supported'):
        parse(proto)


QUANTIZED_CALLS = [
    "QLinearAdd(x, s, z, w, t, z, u, z)",
    "QLinearMul(x, s, z, w, t, z, u, z)",
    "QLinearLeakyRelu<alpha=0.3>(x, s, z, t, z)",
    "QLinearSigmoid(x, s, z, fine, z)",
    "QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x, s, z, t, z)",
    "QLinearAveragePool<kernel_shape=[2,3], channels_last=1>(x, s, z, t, z)",
    "QLinearGlobalAveragePool(x, s, z, t, z)",
    "QLinearGlobalAveragePool<channels_last=1>(x, s, z, t, z)",
    "QLinearConcat<axis=1>(u, z, x, s, z, w, t, z)",
    "QLinearSoftmax<axis=1, opset=13>(x, s, z, share, nought)",
    "QLinearSoftmax<axis=2, opset=11>(x, s, z, share, nought)",
    "QLinearWhere(some, x, s, z, w, t, z, u, z)",
    "QGemm<transB=1, alpha=0.1>(rows, s, z, rows, t, z, bias, u, z)",
    "QGemm<transA=1>(rows, s, z, rows, t, z)",
]


def quantized_model(call):
    # Scales with no simple ratio keep every value away from a rounding tie.
    scales = {"s": 0.0313731, "t": 0.0471119, "u": 0.0937717, "fine": 0.0071333}
    weights = {name: np.float32(scale) for name, scale in scales.items()}
    weights |= {"share": np.float32(1 / 256), "nought": np.uint8(0), "some": np.arange(5) % 2 == 0}
    weights |= {
        "rows": integers(0, 256, 3, 4, dtype=np.uint8),
        "bias": integers(-999, 999, 3, dtype=np.int32),
    }
    return one_node("uint8[1,3,4,5] x, uint8[1,3,4,5] w", f"com.microsoft.{call}", z=np.uint8(100), **weights)


@pytest.mark.parametrize("call", QUANTIZED_CALLS)
def test_quantized_operator_matches_onnx_runtime(target, call):
    check(target, quantized_model(call))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def group_norm_with_swish(x):
    groups = x.reshape(2, 9, 4, 4)
    y = (
        (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    ).reshape(x.shape)
    y = y * NORM["g"] + NORM["b"]
    return y / (1 + np.exp(-y))


def block_scales(x):
    return 2.0 ** (np.floor(np.log2(np.abs(x).reshape(3, 2, 32).max(2))) - 2)


def through_mxfp4(x):
    scales, values = np.repeat(block_scales(x), 32, 1), np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    return np.sign(x) * values[np.abs(np.abs(x / scales)[..., None] - values).argmin(-1)] * scales


BAGS = {"i": [4, 0, 2, 2, 1], "o": [0, 2, 2]}
NUMPY_CASES = {
    "bias_add": (
        one_node(f"{HIDDEN} x, {HIDDEN} s", "com.microsoft.BiasAdd(x, b, s)", **NORM),
        lambda x, s: x + NORM["b"] + s,
    ),
    "bias_split_gelu": (
        one_node(f"{HIDDEN} x", "com.microsoft.BiasSplitGelu(x, b)", **NORM),
        lambda x: (x + NORM["b"])[..., :8] * gelu((x + NORM["b"])[..., 8:]),
    ),
    "group_norm": (
        one_node("float[2,3,3,16] x", "com.microsoft.GroupNorm<groups=4, activation=1>(x, g, b)", **NORM),
        group_norm_with_swish,
    ),
    "skip_group_norm": (
        one_node(
            "float[2,3,3,16] x, float[2,16] s",
            "com.microsoft.SkipGroupNorm<groups=4, activation=1>(x, g, b, s, g)",
            **NORM,
        ),
        lambda x, s: group_norm_with_swish(x + s[:, None, None] + NORM["g"]),
    ),
    "scale": (one_node("float[3] x", "Scale<scale=3.0>(x)"), lambda x: 3 * x),
    "scaled_tanh": (
        one_node("float[3] x", "ScaledTanh<alpha=2.0, beta=0.5>(x)"),
        lambda x: 2 * np.tanh(x / 2),
    ),
    "parametric_softplus": (
        one_node("float[3] x", "ParametricSoftplus<alpha=2.0, beta=0.5>(x)"),
        lambda x: 2 * np.log1p(np.exp(x / 2)),
    ),
    "crop": (one_node(IMAGE, "Crop<border=[2,1,0,0], scale=[3,4]>(x)"), lambda x: x[..., 1:4, 2:6]),
    "image_scaler": (
        one_node("float[1,2,3,3] x", "ImageScaler<scale=0.5, bias=[1.0, -2.0]>(x)"),
        lambda x: x * 0.5 + np.array([1, -2])[:, None, None],
    ),
    "constant_fill": (
        one_node("float[2,3] x", "ConstantFill<value=1.5, extra_shape=[2]>(x)"),
        lambda x: np.full((2, 3, 2), 1.5),
    ),
    **{
        f"embedding_bag_{mode}": (
            one_node("float[5,3] w", f'ATen<operator="embedding_bag", mode={mode}>(w, i, o)', **BAGS),
            lambda w, pool=pool: np.stack([pool(w[[4, 0]], 0), np.zeros(3), pool(w[[2, 2, 1]], 0)]),
        )
        for mode, pool in enumerate([np.sum, np.mean, np.max])
    },
    "dynamic_scale": (one_node("float[3,64] x", "DynamicScale<group_dim=1, group_size=32>(x)"), block_scales),
    "mx_fix_neuron": (one_node("float[3,64] x", "MXFixNeuron<axis=1, block_size=32>(x)"), through_mxfp4),
    "mx_quantize_dequantize": (one_node("float[3,64] x", "MXQuantizeDequantize<axis=-1>(x)"), through_mxfp4),
}


@pytest.mark.parametrize("name", NUMPY_CASES)
def test_matches_numpy(target, name):
    proto, expected = NUMPY_CASES[name]
    feeds = feeds_for(proto, {})
    assert_matches(run(target, proto, feeds), [expected(**feeds).astype(np.float32)])


def test_nhwc_conv_is_conv_on_transposed_data(target):
    x, w, b = normal(2, 3, 6, 7), normal(4, 3, 3, 2), normal(4)
    call = "Conv<pads=[1,0,1,1], strides=[2,1]>(x, w, b)"
    (want,) = peer_outputs(one_node("float[2,3,6,7] x", call, w=w, b=b), {"x": x})
    ours = one_node("float[2,6,7,3] x", f"com.microsoft.Nhwc{call}", w=w.transpose(0, 2, 3, 1), b=b)
    assert_matches(run(target, ours, {"x": x.transpose(0, 2, 3, 1)}), [want.transpose(0, 2, 3, 1)])
