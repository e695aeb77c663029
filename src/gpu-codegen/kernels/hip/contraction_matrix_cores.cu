// Matrix product or convolution of 16-bit floats or 8-bit values on AMD's matrix or dot instructions. A may have any
// strides; B is packed.

constexpr int THREADS = WAVES_M * WAVES_N * WARP, STEP_K = STEP_RUNS * RUN;
constexpr int BANDS = TILE_M / WAVES_M / 16, PRODUCTS = TILE_N / WAVES_N / 16;
#define TILES_M ceil_div(M, TILE_M)
constexpr int TILES_N = ceil_div(N, TILE_N);

// Eight threads take each line of a block, a run each.
DEVICE int loaded_line(int i) { return (i * THREADS + threadIdx.x) / 8; }
DEVICE int loaded_run() { return threadIdx.x % 8; }

// The place of a run in a line of shared memory. The swizzle spreads the same run of eight lines over the banks.
DEVICE int swizzled(u32 line, u32 run) { return (run ^ line % 8) * RUN; }

template <class T>
DEVICE Vec<T, RUN> less_offset(Vec<T, RUN> run) {
#pragma unroll
    for (int w = 0; w < 4; w++) run.word[w] ^= BYTE_OFFSET<T> * 0x01010101u;
    return run;
}

// The sums of the lines of a factor of bytes, which undo the other factor's offset. Integers wrap, so that is exact.
template <class T, int LINES, int OTHER_OFFSET>
struct LineSums {
    static constexpr int LOADS = LINES * 8 / THREADS;
    u32 own[LOADS] = {};

    DEVICE void add(int load, const Vec<T, RUN>& run) {
#if RDNA < 3
#pragma unroll
        for (int w = 0; w < (OTHER_OFFSET ? 4 : 0); w++)
            own[load] = SAME<T, u8> ? __builtin_amdgcn_udot4(run.word[w], 0x01010101, own[load], false)
                                    : __builtin_amdgcn_sdot4(run.word[w], 0x01010101, own[load], false);
#endif
    }

    // Writes what the results of each line lack.
    DEVICE void write_corrections(u32* corrections) const {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            u32 sum = own[i];
#pragma unroll
            for (int mask = 1; mask < (OTHER_OFFSET ? 8 : 0); mask *= 2) sum += exchange(sum, mask);
            if (loaded_run() == 0) corrections[loaded_line(i)] = sum * OTHER_OFFSET;
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    __shared__ __align__(16) In a[TILE_M][BLOCK_K];
    __shared__ __align__(16) Right b[TILE_N][BLOCK_K];
    const int tile = buffers.hints.block(), batch = tile / (TILES_M * TILES_N), wave = threadIdx.x / WARP;
    const int tile_row = tile / TILES_N % TILES_M * TILE_M, tile_column = tile % TILES_N * TILE_N;
    const int wave_row = wave / WAVES_N * BANDS * 16, wave_column = wave % WAVES_N * PRODUCTS * 16;

    LineSums<In, TILE_M, BYTE_OFFSET<Right>> row_sums;
    LineSums<Right, TILE_N, BYTE_OFFSET<In>> column_sums;
    constexpr int A_LOADS = TILE_M * 8 / THREADS, B_LOADS = TILE_N * 8 / THREADS;
    Row rows[A_LOADS];
#pragma unroll
    for (int i = 0; i < A_LOADS; i++) rows[i] = Row(buffers.a, batch, tile_row + loaded_line(i));

    // The next block waits in registers while this one is multiplied. A second buffer in shared memory would halve the
    // blocks that a compute unit holds.
    Vec<In, RUN> next_a[A_LOADS];
    Vec<Right, RUN> next_b[B_LOADS];
    auto load_next = [&](int first) {
        const int k = first + loaded_run() * RUN;
#pragma unroll
        for (int i = 0; i < (A_ALIGNED ? A_LOADS : 0); i++) next_a[i] = gather_run(rows[i], k);
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) {
            const int column = min(tile_column + loaded_line(i), PACKED_N - 1);
            next_b[i] = load<RUN>(buffers.b + packed_offset(b_batch(batch), k, column));
        }
    };

    load_next(0);
    Sums sums[PRODUCTS][BANDS] = {};
#pragma unroll 1
    for (int first = 0; first < K; first += BLOCK_K) {
        if constexpr (A_ALIGNED) {
#pragma unroll
            for (int i = 0; i < A_LOADS; i++) {
                const int line = loaded_line(i);
                row_sums.add(i, next_a[i]);
                store(&a[line][swizzled(line, loaded_run())], less_offset(next_a[i]));
            }
        } else {
            // Each element has an address of its own, and those of several runs would not fit the registers.
#pragma unroll 1
            for (int i = 0; i < A_LOADS; i++) {
                const int line = loaded_line(i);
                const auto run = gather_run(Row(buffers.a, batch, tile_row + line), first + loaded_run() * RUN);
#pragma unroll
                for (int own = 0; own < A_LOADS; own++)
                    if (own == i) row_sums.add(own, run);
                store(&a[line][swizzled(line, loaded_run())], less_offset(run));
            }
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) {
            const int line = line_of_column(loaded_line(i));
            column_sums.add(i, next_b[i]);
            store(&b[line][swizzled(line, loaded_run())], less_offset(next_b[i]));
        }
        __syncthreads();
        if (first + BLOCK_K < K) load_next(first + BLOCK_K);
#pragma unroll
        for (int step = 0; step < BLOCK_K / STEP_K; step++) {
            if (K % BLOCK_K != 0 && first + step * STEP_K >= K) break;
            Fragment left[BANDS];
#pragma unroll
            for (int band = 0; band < BANDS; band++) {
                const In* const line = a[wave_row + band * 16 + own_line()];
                left[band] = load_fragment([&](int run) { return load<RUN>(line + swizzled(own_line(), run)); }, step);
            }
#pragma unroll
            for (int p = 0; p < PRODUCTS; p++) {
                auto right = [&](int line, int run) { return load<RUN>(&b[wave_column + p * 16 + line][swizzled(line, run)]); };
                multiply_add<Right, In>(right, step, left, sums[p]);
            }
        }
        __syncthreads();
    }

    // With offsets x and y, a b = (a - x)(b - y) + y a + x b - x y, for each k that was multiplied.
    constexpr bool HAS_OFFSET = BYTE_OFFSET<In> || BYTE_OFFSET<Right>;
    constexpr u32 OFFSETS_PRODUCT = (u32)BYTE_OFFSET<In> * BYTE_OFFSET<Right> * ceil_div(K, STEP_K) * STEP_K;
    u32 *const row_corrections = (u32*)a, *const column_corrections = (u32*)b;
    if constexpr (HAS_OFFSET) {
        row_sums.write_corrections(row_corrections);
        column_sums.write_corrections(column_corrections);
        __syncthreads();
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++)
#pragma unroll
        for (int run = 0; run < PRODUCTS / 2 * RUNS; run++) {
            const int own_row = wave_row + band * 16 + own_line();
            const int own_column = wave_column + run / RUNS * 32 + column_of_run(run % RUNS);
            Sum values[8];
            read_run(sums[run / RUNS * 2][band], sums[run / RUNS * 2 + 1][band], run % RUNS, values);
#pragma unroll
            for (int i = 0; i < (HAS_OFFSET ? 8 : 0); i++)
                values[i] += row_corrections[own_row] + column_corrections[own_column + i] - OFFSETS_PRODUCT;
            const int row = tile_row + own_row, column = tile_column + own_column;
            store_run(buffers, batch, row, column, finish(fetch_clamped(buffers, batch, row, column), values));
        }
}
