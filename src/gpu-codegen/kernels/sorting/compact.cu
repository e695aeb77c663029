// Tells `place` for each of COUNT elements how many before it are selected. Each block takes SHARE of them. Where there
// are several blocks, this runs twice: with COUNTING it only leaves each block's count for the second time.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Index start = (Index)blockIdx.x * SHARE, end = min(start + SHARE, COUNT);
    await_inputs();
    if (COUNTING) {
        u32 own = 0, total;
        for (Index i = start + threadIdx.x; i < end; i += THREADS) own += is_selected(buffers, i);
        sum_before(own, total);
        if (threadIdx.x == 0) buffers.block_counts[blockIdx.x] = total;
        return;
    }
    u32 done = sum_of_first(buffers.block_counts, blockIdx.x);
    for (Index round = start; round < end; round += THREADS * EACH) {
        const Index first = round + threadIdx.x * EACH;
        bool selected[EACH];
        u32 own = 0, total;
#pragma unroll
        for (int i = 0; i < EACH; i++) own += selected[i] = first + i < end && is_selected(buffers, first + i);
        u32 before = done + sum_before(own, total);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (first + i < end) place(buffers, first + i, before, selected[i]);
            before += selected[i];
        }
        done += total;
    }
}
