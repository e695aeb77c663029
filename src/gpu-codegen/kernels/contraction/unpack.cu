// Writes a packed right operand out as a vendor's library reads it: each column's taps and channels in a row.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    constexpr int DEPTH = K / TAP_DEPTH * CHANNELS;
    const Index at = ((Index)blockIdx.x * THREADS + threadIdx.x) * WIDTH;
    await_inputs();
    if (at >= (Index)B_BATCHES * N * DEPTH) return;
    const int batch = at / DEPTH / N, column = at / DEPTH % N, k = at % DEPTH / CHANNELS * TAP_DEPTH + at % CHANNELS;
    store(buffers.out + at, load<WIDTH>(buffers.b + packed_offset(batch, k, column)));
}
