// Follows a tiled kernel. That multiplies a hidden value by a weight of 0, which gives NaN if the value is not finite,
// so each result that is NaN is computed again from the visible keys alone.

typedef Value<In> Real;

DEVICE Real recomputed(const Buffers& buffers, int head, int query, int d) {
    const In *const q = buffers.q + (q_offset(head) + query * Q_ROW_STRIDE), *const k = buffers.k + k_offset(head);
    const int position = start_of(buffers, head) + query, end = min(valid_keys(buffers, head), position + 1);
    Real top = sink_of(buffers, head), total = SINKS ? HEADROOM : 0, sum = 0;
#pragma unroll 1
    for (int key = first_visible(position); key < end && total == total; key++) {
        Real score = 0;
#pragma unroll 4
        for (int i = 0; i < DEPTH; i++)
            score += load<1>(q + i * Q_DEPTH_STRIDE)[0] * QUERY_SCALE * load<1>(k + key * K_ROW_STRIDE + i * K_DEPTH_STRIDE)[0];
        score = adjusted(buffers, score * SCALE, head, query, key);
        const Real highest = fmax(top, score), base = highest == -INFINITE ? 0 : highest;
        const Real decay = exp(top - base), weight = exp(score - base) * HEADROOM;
        const Real value = load<1>(buffers.v + (v_offset(head) + key * V_ROW_STRIDE + d * V_DEPTH_STRIDE))[0];
        top = highest, total = total * decay + weight, sum = sum * decay + weight * value;
    }
    return normalised(buffers, sum, total, head, d);
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    constexpr int RUNS = VALUE_DEPTH / WIDTH;
    const Count i = (Count)blockIdx.x * THREADS + threadIdx.x;
    await_inputs();
    if (i >= (Count)HEADS * QUERIES * RUNS) return;
    const int first = i % RUNS * WIDTH, query = i / RUNS % QUERIES, head = i / RUNS / QUERIES;
    In* const at = buffers.out + (out_offset(head) + query * OUT_ROW_STRIDE + first);
    const Vec<In, WIDTH> run = load<WIDTH>(at);
    const bool is_valid = has_room(buffers, head);
    u32 spoilt = is_valid ? 0 : ~0u;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) spoilt |= (CAUSAL && run[j] != run[j]) << j;
#pragma unroll 1
    for (int j = 0; j < WIDTH; j++)
        if (spoilt >> j & 1)
            store(at + j, pack<In, 1>({is_valid ? recomputed(buffers, head, query, first + j) : (Real)(INFINITE - INFINITE)}));
}
