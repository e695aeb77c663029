"""ONNX Runtime's operators on weights of a few bits, and its mixtures of experts."""

import numpy as np
import onnx
import pytest

from benches.programs import compiled, parse
from onnx_text import assert_matches, check, feeds_for, integers, model, normal, peer_outputs, run


def bytes_of(*lengths, seed=0):
    return integers(0, 256, *lengths, dtype=np.uint8, seed=seed)


def scales(*lengths, seed=0):
    return np.abs(normal(*lengths, seed=seed)) / 20 + 0.01


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["", ", z"])
def test_gather_block_quantized(target, bits, zeros):
    weights = {"t": bytes_of(7, 48 * bits // 8), "s": scales(7, 3), "z": bytes_of(7, -(-3 * bits // 8))}
    call = f"com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(t, i, s{zeros})"
    check(target, model(f"(int64[2,2] i) => (y) {{ y = {call} }}", **weights), i=[[6, 0], [-2, 3]])


def test_blocks_that_are_out_of_order_keep_their_zero_points(target):
    def product(zeros):
        call = "com.microsoft.MatMulNBits<K=32, N=5, block_size=16>(x, w, s, z, g)"
        groups = np.random.default_rng(0).permutation(np.arange(32, dtype=np.int32) // 16)
        weights = {"w": bytes_of(5, 2, 8), "s": scales(5, 2), "z": zeros, "g": groups}
        return model(f"(float[3,32] x) => (y) {{ y = {call} }}", **weights)

    # ONNX Runtime reads zero points beside `g_idx` only if they are floats.
    packed = bytes_of(5, 1)
    floats = product(np.hstack([packed & 15, packed >> 4]).astype(np.float32))
    feeds = feeds_for(floats, {})
    for proto in [floats, product(packed)]:
        assert_matches(run(target, proto, feeds), peer_outputs(floats, feeds))


TOKENS = "float[2,3,32] x, float[6,4] r"
SWIGLU = 'activation_type="swiglu", swiglu_fusion=1'


@pytest.mark.parametrize(
    "attributes",
    [
        'activation_type="relu", k=1',
        'activation_type="silu", k=2, normalize_routing_weights=1',
        'activation_type="gelu", k=4',
        f"{SWIGLU}, k=2, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=0.7",
    ],
)
def test_mixture_of_experts(target, attributes):
    first = 32 if "swiglu" in attributes else 16
    weights = {
        "u": normal(4, first, 32) / 5,
        "a": normal(4, first),
        "d": normal(4, 32, 16),
        "b": normal(4, 32),
    }
    check(
        target,
        model(f"({TOKENS}) => (y) {{ y = com.microsoft.MoE<{attributes}>(x, r, u, a, d, b) }}", **weights),
    )


# With 8 bits in blocks, ONNX Runtime rounds the activations too, so its results are not the formula's.
@pytest.mark.parametrize(("bits", "blocks"), [(4, ()), (8, ()), (4, (2,))])
def test_quantized_mixture_of_experts(target, bits, blocks):
    weights = {
        "u": bytes_of(4, 64, 4 * bits),
        "us": scales(4, 64, *blocks) / 2 ** (bits - 4),
        "a": normal(4, 64),
        "d": bytes_of(4, 32, 4 * bits),
        "ds": scales(4, 32, *blocks),
    }
    attributes = f"{SWIGLU}, k=2, normalize_routing_weights=1, expert_weight_bits={bits}"
    attributes += ", block_size=16" if blocks else ""
    call = f"com.microsoft.QMoE<{attributes}>(x, r, u, us, a, d, ds)"
    check(target, model(f"({TOKENS}) => (y) {{ y = {call} }}", **weights))


@pytest.mark.parametrize("kind", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4])
@pytest.mark.parametrize(
    ("product", "sizes", "attributes", "blocks", "is_packed"),
    [
        ("MatMul(x, w)", (80, 7), "axis=0, block_size=32", (3, 7), True),
        ("MatMul(x, w)", (80, 7), "axis=1", (7,), True),
        ("Gemm<transB=1>(x, w, bias)", (7, 80), "axis=1, block_size=16", (7, 5), True),
        ("MatMul(x, w)", (80, 7), "axis=1, block_size=2", (80, 4), False),
        ("MatMul(x, w)", (80, 7), "axis=0", (80,), False),
    ],
)
@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_dequantized_four_bit_weights_stay_packed(
    target, kind, product, sizes, attributes, blocks, is_packed, zeros
):
    graph = (
        f"(float[3,80] x) => (y) {{ w = DequantizeLinear<{attributes}>(codes, scales{zeros}) y = {product} }}"
    )
    proto, low = model(graph, scales=scales(*blocks), bias=normal(7)), -8 * (kind == onnx.TensorProto.INT4)
    for name, lengths in (("codes", sizes), ("zeros", blocks)):
        values = integers(low, low + 16, *lengths).astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    check(target, proto)
    assert ("block_dot" in str(compiled(parse(proto), target))) == is_packed


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_an_embedding_shares_its_codes_with_a_product(target, accuracy_level):
    graph = f"""(int64[2,3] ids) => (rows, y) {{ table = Reshape(codes, flat)
        rows = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(table, ids, scales)
        y = com.microsoft.MatMulNBits<K=96, N=70, bits=4, block_size=32, accuracy_level={accuracy_level}>
            (x, codes, scales) }}"""
    # Rounding to bytes leaves these as they are.
    x = np.sign(normal(2, 96))
    proto = model(graph, codes=bytes_of(70, 3, 16), scales=scales(70, 3), flat=np.array([70, 48]))
    proto.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape))
    check(target, proto, ids=integers(0, 70, 2, 3), x=x)
