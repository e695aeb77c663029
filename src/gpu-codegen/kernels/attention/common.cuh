// What the attention kernels share.

// The kernels keep a mean of the values so far, and not their weighted sum. A sum of huge values could overflow, and
// scaling the weights down would lose the tiniest, behind which a huge value still counts. This divides by the total of
// the weights so far, which is 0 while every key is masked.
template <class T>
DEVICE T inverse_total(T total) {
    return total == 0 ? 0 : 1 / total;
}

// Kernels that round weights to half keep sums after all: those cannot overflow, and divided weights would be subnormal.
constexpr bool KEEPS_SUMS = SAME<In, f16>;

// A quick e^(x rate). It keeps subnormal results, where the values can be large enough for those to matter.
DEVICE float weight_of(float x, float rate = 1) {
    if (SAME<In, f16>) return quick_exp2(x * (rate * LOG2_E));
    const float root = quick_exp2(x * (rate * LOG2_E / 2));
    return root * root;
}

// How many of a head's keys and values may be read.
DEVICE int valid_keys(const Buffers& buffers, int head) {
#if CACHED
    const i64 length = buffers.positions[positions_offset(head) + POSITIONS_DEPTH_STRIDE];
    return length < 0 ? 0 : length > KEYS ? KEYS : length;
#elif LIMITED
    return max(0, min(buffers.lengths[lengths_offset(head)], KEYS));
#else
    return KEYS;
#endif
}

#if CACHED
DEVICE i64 given_start(const Buffers& buffers, int head) { return buffers.positions[positions_offset(head)]; }
#else
DEVICE i64 given_start(const Buffers&, int) { return 0; }
#endif
// Whether the new keys fit into the cache. Where they do not, nothing is written there, and the results are NaN.
DEVICE bool has_room(const Buffers& buffers, int head) {
    const i64 start = given_start(buffers, head);
    return !CACHED || QUERIES == 0 || (start >= 0 && start <= KEYS - QUERIES);
}
// The position of the first query.
DEVICE int start_of(const Buffers& buffers, int head) { return has_room(buffers, head) ? given_start(buffers, head) : 0; }

DEVICE int first_visible(int position) { return WINDOW > 0 ? max(position + 1 - WINDOW, 0) : 0; }
DEVICE bool sees(int position, int key) { return !CAUSAL || (key <= position && (WINDOW == 0 || key > position - WINDOW)); }

// A score that has no value, or -inf.
DEVICE Value<In> sink_of(const Buffers& buffers, int head) {
#if SINKS
    return load<1>(buffers.sinks + sinks_offset(head))[0];
#else
    return -INFINITE;
#endif
}

template <class T>
DEVICE T capped(T score) {
    if constexpr (SOFTCAP > 0) return SOFTCAP * tanh(score / SOFTCAP);
    else return score;
}

// A scaled score after the cap, the mask and the bias.
template <class T>
DEVICE T adjusted(const Buffers& buffers, T score, int head, int query, int key) {
    score = capped(score);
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
    Value<In> sum = 0;
#pragma unroll 1
    for (int key = valid_keys(buffers, head) - 1; key >= 0; key--) {
        const In* at = buffers.v + (v_offset(head) + key * V_ROW_STRIDE + d * V_DEPTH_STRIDE);
#ifdef PAST
        // This kernel is still writing the cache.
        const int query = key - start_of(buffers, head);
        if (query >= 0 && query < QUERIES) at = buffers.new_v + (new_v_offset(head) + query * NEW_V_ROW_STRIDE + d * NEW_V_DEPTH_STRIDE);
        else if (key < PAST) at = buffers.past_v + (past_v_offset(head) + key * PAST_V_ROW_STRIDE + d * PAST_V_DEPTH_STRIDE);
        else continue;
#endif
        sum += 0 * load<1>(at)[0];
    }
    return sum;
}

// Column d of a result, from its mean of the values and the total of its weights.
template <class T>
DEVICE T result_of(const Buffers& buffers, T mean, T total, int head, int d) {
    if (NAN_ROWS_ARE_ZERO && total != total) return weightless(buffers, head, d);
    return !MASKED_ROWS_ARE_ZERO && total == 0 ? INFINITE - INFINITE : mean;
}
