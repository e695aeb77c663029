// The edges of a contraction's output, which is handled in runs of eight columns.

// A run outside the output reads some run inside it, which costs less than a branch around the loads.
DEVICE Operands fetch_clamped(const Buffers& buffers, int batch, int row, int column) {
    return fetch(buffers, batch, min(row, M - 1), min(column, (N - 1) / 8 * 8));
}

DEVICE void store_run(const Buffers& buffers, int batch, int row, int column, const Vec<Out, 8>& run) {
    if (row >= M || column >= N) return;
    Out* const at = buffers.out + out_offset(batch, row, column);
    if constexpr (OUT_ALIGNED) store(at, run);
    else store_each(at, OUT_COLUMN_STRIDE, run, 0, N - column);
}
