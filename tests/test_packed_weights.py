"""ONNX Runtime's operators on weights of a few bits, and its mixtures of experts."""

import numpy as np
import pytest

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
