// Copies BYTES bytes of storage, unless an update is in place and they are there already. Few blocks loop over them, so
// that finding nothing to do takes no time.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_inputs();
    if (buffers.from == buffers.to) return;
    const u64 first = blockIdx.x * THREADS + threadIdx.x, step = gridDim.x * THREADS;
    const u64 runs = ((u64)buffers.from | (u64)buffers.to) % 16 == 0 ? BYTES / 16 : 0;
#pragma unroll 4
    for (u64 i = first; i < runs; i += step) ((uint4*)buffers.to)[i] = ((const uint4*)buffers.from)[i];
    for (u64 i = runs * 16 + first; i < BYTES; i += step) buffers.to[i] = buffers.from[i];
}
