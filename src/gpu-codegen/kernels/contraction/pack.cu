// Lays a contraction's right operand out for the tensor cores, as `packing.rs` describes.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Index run = (Index)blockIdx.x * THREADS + threadIdx.x;
    await_inputs();
    if (run >= (Index)B_BATCHES * K_BLOCKS * PACKED_N * 8) return;
    const int place = run / 8 % PACKED_N, column = place_of(place), batch = run / 8 / PACKED_N / K_BLOCKS;
    const int first = run / 8 / PACKED_N % K_BLOCKS * BLOCK_K + (run % 8 ^ place % 8) * RUN;
    Vec<Right, RUN> values = {};
#pragma unroll
    for (int i = 0; i < RUN; i++)
        if (column < N && b_has(first + i)) values.set_bits(i, b_element(buffers, batch, first + i, column).bits(0));
#if TF32
    Vec<Right, RUN> high, low;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        split_float(values.word[i], high.word[i], low.word[i]);
        // Such a weight has its results computed again, and is kept whole for that.
        if (!(fabsf(low[i]) < INFINITE)) high.word[i] = __float_as_uint(INFINITE), low.word[i] = values.word[i];
    }
    Out* const to = buffers.out + packed_offset(batch, first, column);
    store(to, high), store(to + PACKED_N * BLOCK_K, low);
#else
    store(buffers.out + run * RUN, values);
#endif
}
