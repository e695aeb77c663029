typedef Value<In> Real;

// One element of the result, by one thread and from the keys that the query sees.
DEVICE Real recomputed(const Buffers& buffers, int head, int query, int d) {
    const In *const q = buffers.q + (q_offset(head) + query * Q_ROW_STRIDE), *const k = buffers.k + k_offset(head);
    const int position = start_of(buffers, head) + query;
    const int end = min(valid_keys(buffers, head), CAUSAL ? position + 1 : KEYS);
    Real top = sink_of(buffers, head), total = SINKS, mean = 0;
#pragma unroll 1
    for (int key = first_visible(position); key < end && mean == mean; key++) {
        Real score = 0;
#pragma unroll 4
        for (int i = 0; i < DEPTH; i++)
            score += load<1>(q + i * Q_DEPTH_STRIDE)[0] * QUERY_SCALE *
                     load<1>(k + key * K_ROW_STRIDE + i * K_DEPTH_STRIDE)[0];
        score = adjusted(buffers, score * SCALE, head, query, key);
        const Real highest = fmax(top, score), base = highest == -INFINITE ? 0 : highest;
        const Real kept = total * exp(top - base), weight = exp(score - base);
        const Real value = load<1>(buffers.v + (v_offset(head) + key * V_ROW_STRIDE + d * V_DEPTH_STRIDE))[0];
        top = highest, total = kept + weight;
        mean = mean * (kept * inverse_total(total)) + weight * inverse_total(total) * value;
    }
    return result_of(buffers, mean, total, head, d);
}
