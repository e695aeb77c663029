// A product with so few rows that reading the right factor is all its time. A block makes ROWS by eight results, and
// its threads share k: each takes patches of DEPTH k by the eight columns.

#define TILES_M ceil_div(M, ROWS)
constexpr int TILES_N = ceil_div(N, 8);

// Columns past the last repeat it, and k past the last is zero.
struct Patch {
#if FORM == FOUR_BIT_COLUMNS
    Vec<u8, DEPTH / 2> codes[8];
    Vec<In, 1> scales[8];
    u8 zeros[8];
    DEVICE void read(const Buffers& buffers, int, int k, int first) {
#pragma unroll
        for (int c = 0; c < 8; c++) {
            const int column = min(first + c, N - 1);
            codes[c] = load<DEPTH / 2>(b_codes(buffers, k, column));
            scales[c] = load<1>(b_scale(buffers, k, column)), zeros[c] = *b_zero(buffers, k, column);
        }
    }
    // A small integer in the last bits of 2^23 is the cheapest way to a float.
    DEVICE Sum at(int i, int c) const {
        const u32 code = codes[c].word[i / 8] >> i % 8 * 4 & 15;
        return (Sum)(__uint_as_float(0x4b000000 | code) - __uint_as_float(0x4b000000 | zeros[c])) * scales[c][0];
    }
#elif FORM == ALIGNED_ROWS
    Vec<Right, 8> rows[DEPTH];
    DEVICE void read(const Buffers& buffers, int batch, int k, int first) {
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            rows[i] = b_has(k + i) ? load<8>(buffers.b + b_offset(batch, k + i, first)) : Vec<Right, 8>{};
    }
    DEVICE Sum at(int i, int c) const { return rows[i][c]; }
#else
    Vec<Right, DEPTH> columns[8];
    DEVICE void read(const Buffers& buffers, int batch, int k, int first) {
#pragma unroll
        for (int c = 0; c < 8; c++) {
            const int column = min(first + c, N - 1);
#if FORM == PACKED
            columns[c] = load<DEPTH>(buffers.b + packed_offset(batch, k, column));
#elif FORM == ALIGNED_COLUMNS
            columns[c] = load<DEPTH>(buffers.b + b_offset(batch, k, column));
#else
            columns[c] = {};
#pragma unroll
            for (int i = 0; i < DEPTH; i++)
                if (b_has(k + i)) columns[c].set_bits(i, b_element(buffers, batch, k + i, column).bits(0));
#endif
        }
    }
    DEVICE Sum at(int i, int c) const { return columns[c][i]; }
#endif
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const int first_row = blockIdx.x % TILES_M * ROWS, column = blockIdx.x / TILES_M % TILES_N * 8;
    const int batch = blockIdx.x / TILES_M / TILES_N, first_k = threadIdx.x * DEPTH;
    Patch patch;
    if (!B_EARLY) await_inputs();
    if (first_k < K) patch.read(buffers, b_batch(batch), first_k, column);
    if (threadIdx.x == 0) buffers.hints.prefetch_share(gridDim.x);
    if (B_EARLY) await_inputs();
    const int own_row = first_row + threadIdx.x % ROWS;
    const Operands operands = fetch_clamped(buffers, batch, own_row, column);

    Sum sums[ROWS * 8] = {};
#pragma unroll 1
    for (int k = first_k; k < K; k += THREADS * DEPTH) {
        if (k > first_k) patch.read(buffers, b_batch(batch), k, column);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const Row row(buffers.a, batch, first_row + r);
#pragma unroll
            for (int done = 0; done < DEPTH; done += RUN) {
                const Vec<In, RUN> left = gather_run(row, k + done);
#pragma unroll
                for (int i = 0; i < RUN * 8; i++) sums[r * 8 + i % 8] += (Sum)left[i / 8] * patch.at(done + i / 8, i % 8);
            }
        }
    }
    across_lanes(sums, [](Sum a, Sum b) { return a + b; });
    Sum own[8];
#pragma unroll
    for (int i = 0; i < ROWS * 8; i++)
        if (i < 8 || i / 8 == threadIdx.x) own[i % 8] = sums[i];
    if (threadIdx.x < ROWS) store_run(buffers, batch, own_row, column, finish(operands, own));
}
