// What the kernels that write a key/value cache share. They move runs of WIDTH features.

// Features d and on of one token's `row`, after the rotary embedding.
DEVICE Vec<In, WIDTH> rotated(const Buffers& buffers, const In* row, Index stride, int head, int query, int d) {
    const Vec<In, WIDTH> own = load<WIDTH>(row + d * stride);
#if ROTARY
    if (d >= 2 * PAIRS) return own;
    const In* const cosines = buffers.cosines + (cosines_offset(head) + query * COSINES_ROW_STRIDE);
    const In* const sines = buffers.sines + (sines_offset(head) + query * SINES_ROW_STRIDE);
    Value<In> turned[WIDTH];
    if constexpr (ANGLES_ALIGNED) {
        const int is_second = d >= PAIRS, pair = d - is_second * PAIRS;
        const Vec<In, WIDTH> partner = load<WIDTH>(row + (is_second ? pair : d + PAIRS) * stride);
        const Vec<In, WIDTH> cosine = load<WIDTH>(cosines + is_second * COSINES_HALF_STRIDE + pair);
        const Vec<In, WIDTH> sine = load<WIDTH>(sines + is_second * SINES_HALF_STRIDE + pair);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) turned[i] = own[i] * cosine[i] + (is_second ? partner[i] : -partner[i]) * sine[i];
    } else {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            const int at = min(d + i, 2 * PAIRS - 1), is_second = INTERLEAVED ? at % 2 : at >= PAIRS;
            const int pair = INTERLEAVED ? at / 2 : at - is_second * PAIRS;
            const Value<In> partner = load<1>(row + (INTERLEAVED ? at ^ 1 : is_second ? pair : at + PAIRS) * stride)[0];
            const Value<In> cosine = load<1>(cosines + is_second * COSINES_HALF_STRIDE + pair * COSINES_DEPTH_STRIDE)[0];
            const Value<In> sine = load<1>(sines + is_second * SINES_HALF_STRIDE + pair * SINES_DEPTH_STRIDE)[0];
            turned[i] = at == d + i ? own[i] * cosine + (is_second ? partner : -partner) * sine : own[i];
        }
    }
    return pack<In>(turned);
#else
    return own;
#endif
}

DEVICE Vec<In, WIDTH> rotated_query(const Buffers& buffers, int head, int query, int d) {
    return rotated(buffers, buffers.q + (q_offset(head) + query * Q_ROW_STRIDE), Q_DEPTH_STRIDE, head, query, d);
}
DEVICE Vec<In, WIDTH> new_key(const Buffers& buffers, int head, int query, int d) {
    const In* const row = buffers.new_k + (new_k_offset(head) + query * NEW_K_ROW_STRIDE);
    return rotated(buffers, row, NEW_K_DEPTH_STRIDE, head, query, d);
}
DEVICE Vec<In, WIDTH> new_value(const Buffers& buffers, int head, int query, int d) {
    return load<WIDTH>(buffers.new_v + (new_v_offset(head) + query * NEW_V_ROW_STRIDE + d * NEW_V_DEPTH_STRIDE));
}

// Positions from PAST on are padding.
DEVICE Vec<In, WIDTH> past_key(const Buffers& buffers, int head, int key, int d) {
    if (key >= PAST) return {};
    return load<WIDTH>(buffers.past_k + (past_k_offset(head) + key * PAST_K_ROW_STRIDE + d * PAST_K_DEPTH_STRIDE));
}
DEVICE Vec<In, WIDTH> past_value(const Buffers& buffers, int head, int key, int d) {
    if (key >= PAST) return {};
    return load<WIDTH>(buffers.past_v + (past_v_offset(head) + key * PAST_V_ROW_STRIDE + d * PAST_V_DEPTH_STRIDE));
}

DEVICE void store_key(const Buffers& buffers, int head, int key, int d, const Vec<In, WIDTH>& run) {
    store(buffers.k + (k_offset(head) + key * K_ROW_STRIDE + d), run);
}
DEVICE void store_value(const Buffers& buffers, int head, int key, int d, const Vec<In, WIDTH>& run) {
    store(buffers.v + (v_offset(head) + key * V_ROW_STRIDE + d), run);
}

constexpr int CACHE_RUNS = (DEPTH > VALUE_DEPTH ? DEPTH : VALUE_DEPTH) / WIDTH;

// Reports a start that leaves no room for the new keys, and copies the past ones unless they are in place. Every
// thread of the grid calls this, and last: a warp does not converge again after the report's branch, which makes each
// later shuffle many times slower.
DEVICE void complete_caches(const Buffers& buffers) {
    const Count first = (Count)blockIdx.x * THREADS + threadIdx.x, step = (Count)gridDim.x * THREADS;
    for (Count head = first * GROUP; head < (Count)HEADS; head += step * GROUP)
        if (!has_room(buffers, head)) {
            const i64 start = given_start(buffers, head);
            report_bad_index(buffers.status, buffers.hints, start < 0 || start >= KEYS ? start : start + QUERIES - 1, KEYS);
        }
    const bool copies_keys = PAST != KEYS || buffers.past_k != buffers.k;
    const bool copies_values = PAST != KEYS || buffers.past_v != buffers.v;
    if (!copies_keys && !copies_values) return;
#pragma unroll 1
    for (Count i = first; i < (Count)(HEADS / GROUP) * KEYS * CACHE_RUNS; i += step) {
        const int d = i % CACHE_RUNS * WIDTH, key = i / CACHE_RUNS % KEYS, head = i / CACHE_RUNS / KEYS * GROUP;
        if (has_room(buffers, head) && (u32)(key - start_of(buffers, head)) < (u32)QUERIES) continue;
        const Vec<In, WIDTH> k = past_key(buffers, head, key, min(d, DEPTH - WIDTH));
        const Vec<In, WIDTH> v = past_value(buffers, head, key, min(d, VALUE_DEPTH - WIDTH));
        if (copies_keys && d < DEPTH) store_key(buffers, head, key, d, k);
        if (copies_values && d < VALUE_DEPTH) store_value(buffers, head, key, d, v);
    }
}
