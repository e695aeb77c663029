// Sorts each TILE items of each line with a bitonic network, and keeps the first KEPT as a run.

extern "C" __global__ void __launch_bounds__(MOST_THREADS) KERNEL(const Buffers buffers) {
    __shared__ Item items[2 * MOST_THREADS];
    const Index line = blockIdx.x / TILES, first = (Index)(blockIdx.x % TILES) * TILE;
    await_inputs();
    for (int i = threadIdx.x; i < TILE; i += blockDim.x)
        items[i] = first + i < LENGTH ? Item{key_of(buffers, line, first + i), (u32)(first + i)} : Item{~(Key)0, PADDING};
    __syncthreads();
    for (int span = 2; span <= TILE; span *= 2)
        for (int distance = span / 2; distance > 0; distance /= 2) {
            const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1)), high = low + distance;
            if (high < TILE) {
                const Item a = items[low], b = items[high];
                if (precedes(buffers, b, a) == ((low & span) == 0)) items[low] = b, items[high] = a;
            }
            __syncthreads();
        }
    for (int i = threadIdx.x; i < KEPT; i += blockDim.x) buffers.runs[(i64)blockIdx.x * KEPT + i] = items[i];
}
