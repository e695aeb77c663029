// Writes a contraction's left operand out as a plain matrix with aligned rows.

constexpr int RUNS = ceil_div(K, RUN);

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Index run = (Index)buffers.hints.block() * THREADS + threadIdx.x;
    await_inputs();
    if (run >= (Index)BATCH * M * RUNS) return;
    const Row row(buffers.a, run / RUNS / M, run / RUNS % M);
    store(buffers.out + run * RUN, gather_run(row, run % RUNS * RUN));
}
