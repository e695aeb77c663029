// What the attention kernels share.

// Weights are multiplied by this until they are normalised, so that a sum of huge values does not overflow on the way.
constexpr float HEADROOM = SAME<In, f16> ? 1.f : 0x1p-16f;

// How many of a head's keys and values may be read.
DEVICE int valid_keys(const Buffers& buffers, int head) {
#if LIMITED
    return max(0, min(buffers.lengths[lengths_offset(head)], KEYS));
#else
    return KEYS;
#endif
}

// A scaled score after the mask and the bias.
template <class T>
DEVICE T adjusted(const Buffers& buffers, T score, int head, int query, int key) {
#if MASKED
    if (!load<1>(buffers.mask + mask_offset(head) + query * MASK_ROW_STRIDE + key * MASK_KEY_STRIDE)[0]) score = FILL;
#endif
#if BIASED
    score += load<1>(buffers.bias + bias_offset(head) + query * BIAS_ROW_STRIDE + key * BIAS_KEY_STRIDE)[0];
#endif
    return score;
}

// Column d of a result whose weights are all 0. That is 0, unless a value is NaN or infinite.
DEVICE Value<In> weightless(const Buffers& buffers, int head, int d) {
    const In* const column = buffers.v + v_offset(head) + d * V_DEPTH_STRIDE;
    Value<In> sum = 0;
#pragma unroll 1
    for (int key = valid_keys(buffers, head) - 1; key >= 0; key--) sum += 0 * load<1>(column + key * V_ROW_STRIDE)[0];
    return sum;
}

// Column d of a result, from its sum of weighted values and the total of its weights.
template <class T>
DEVICE T normalised(const Buffers& buffers, T sum, T total, int head, int d) {
    if (NAN_ROWS_ARE_ZERO && total != total) return weightless(buffers, head, d);
    return MASKED_ROWS_ARE_ZERO && total == 0 ? sum : sum / total;
}
