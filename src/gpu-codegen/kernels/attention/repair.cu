// Follows a tiled kernel. That multiplies a hidden value by a weight of 0, which gives NaN if the value is not finite,
// so each result that is NaN is computed again from the visible keys alone.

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
