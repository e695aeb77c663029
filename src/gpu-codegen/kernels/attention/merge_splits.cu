// Merges the partial results of `split_keys.cu`, a column to a thread.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Count i = (Count)blockIdx.x * THREADS + threadIdx.x;
    release_successor();
    await_predecessor();
    if (i >= (Count)HEADS * QUERIES * VALUE_DEPTH) return;
    const int d = i % VALUE_DEPTH, query = i / VALUE_DEPTH % QUERIES, head = i / VALUE_DEPTH / QUERIES;
    const int used = Division(buffers, head).used;
    if (used > 1) Partial(partials_of(buffers, head, query), used, d).finish(buffers, head, query, d);
}
