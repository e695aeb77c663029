// Writes the caches and rotates the queries, for an attention kernel that follows.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_inputs();
    const Count step = (Count)gridDim.x * THREADS;
    for (Count i = (Count)blockIdx.x * THREADS + threadIdx.x; i < (Count)HEADS * QUERIES * CACHE_RUNS; i += step) {
        const int d = i % CACHE_RUNS * WIDTH, query = i / CACHE_RUNS % QUERIES, head = i / CACHE_RUNS / QUERIES;
        if (ROTARY && d < DEPTH)
            store(buffers.rotated_q + ((Index)(i / CACHE_RUNS) * DEPTH + d), rotated_query(buffers, head, query, d));
        if (head % GROUP != 0 || !has_room(buffers, head)) continue;
        const int key = start_of(buffers, head) + query;
        if (d < DEPTH) store_key(buffers, head, key, d, new_key(buffers, head, query, d));
        if (d < VALUE_DEPTH) store_value(buffers, head, key, d, new_value(buffers, head, query, d));
    }
    complete_caches(buffers);
}
