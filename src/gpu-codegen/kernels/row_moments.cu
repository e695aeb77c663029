// Writes the moments that a product would have left behind a matrix, for tuning.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_inputs();
    const u64 count = buffers.count[0];
    for (u64 i = blockIdx.x * THREADS + threadIdx.x; i < count / 32; i += gridDim.x * THREADS) {
        const Vec<Out, 32> run = load<32>(buffers.out + 32 * i);
        float moments[2] = {};
#pragma unroll
        for (int j = 0; j < 32; j++) moments[0] += run[j], moments[1] += run[j] * run[j];
        store((float*)(buffers.out + count) + 2 * i, pack<float>(moments));
    }
}
