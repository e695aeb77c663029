// The edges of a contraction's output, which is handled in runs of eight columns.

// A run outside the output reads some run inside it, which costs less than a branch around the loads.
DEVICE Operands fetch_clamped(const Buffers& buffers, int batch, int row, int column) {
    return fetch(buffers, batch, min(row, M - 1), min(column, (N - 1) / 8 * 8));
}

#if ROW_MOMENTS
// For the norm that reads the result. The whole warp calls this, and each quad has 32 neighbouring columns of one row.
DEVICE void store_row_moments(const Buffers& buffers, int row, int column, const Vec<Out, 8>& run) {
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) sum += run[i], squares += run[i] * run[i];
    // Even lanes go on with the sums, and odd ones with the squares.
    const int quad = threadIdx.x % 4;
    float total = (quad % 2 ? squares : sum) + exchange(quad % 2 ? sum : squares, 1);
    total += exchange(total, 2);
    if (row < M && column < N && quad < 2) ((float*)(buffers.out + M * N))[(row * (N / 32) + column / 32) * 2 + quad] = total;
}
#endif

DEVICE void store_run(const Buffers& buffers, int batch, int row, int column, const Vec<Out, 8>& run) {
#if ROW_MOMENTS
    store_row_moments(buffers, row, column, run);
#endif
    if (row >= M || column >= N) return;
    Out* const at = buffers.out + out_offset(batch, row, column);
    if constexpr (OUT_ALIGNED) store(at, run);
    else store_each(at, OUT_COLUMN_STRIDE, run, 0, N - column);
}
