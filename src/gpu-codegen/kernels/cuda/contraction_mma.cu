// Matrix product or convolution of 16-bit floats or 8-bit values on tensor cores. A may have any strides; B is packed.

constexpr int THREADS = WARPS_M * WARPS_N * 32;
constexpr int BANDS = TILE_M / WARPS_M / 16, GROUPS = TILE_N / WARPS_N / 32;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;
#define TILES_M ceil_div(M, TILE_M)
#define TILES_N ceil_div(N, TILE_N)
// Aligned rows are copied by eight threads each. Otherwise neighbouring threads take neighbouring rows, which in an
// image or a transposed matrix are neighbours in memory.
constexpr int ROW_THREADS = A_ALIGNED ? 8 : THREADS / TILE_M, OWN_ROWS = TILE_M * ROW_THREADS / THREADS;
// With every block of k in shared memory at once the loop unrolls, and window offsets become constants.
constexpr bool RESIDENT = STAGES >= K_BLOCKS;
constexpr int LEAD = RESIDENT ? K_BLOCKS : STAGES - 1;

DEVICE u32 swizzled(u32 row, u32 run) { return row * 128 + (run ^ row % 8) * 16; }
DEVICE int own_row(int i) { return A_ALIGNED ? threadIdx.x / 8 + i * (THREADS / 8) : threadIdx.x % TILE_M; }

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    extern __shared__ __align__(128) u8 memory[];
    const u32 stages = shared_address(memory);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const u32 tile = buffers.hints.block();
    const int batch = tile / (TILES_M * TILES_N);
    const int tile_row = tile / TILES_N % TILES_M * TILE_M, tile_column = tile % TILES_N * TILE_N;
    const int warp_row = warp / WARPS_N * BANDS * 16, warp_column = warp % WARPS_N * GROUPS * 32;

    Row rows[OWN_ROWS];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) rows[i] = Row(buffers.a, batch, tile_row + own_row(i));

    auto load_a = [&](int block) {
        const u32 stage = block % STAGES * STAGE_BYTES;
        if constexpr (A_ALIGNED) {
            const int k = block * BLOCK_K + threadIdx.x % 8 * RUN;
#pragma unroll
            for (int i = 0; i < OWN_ROWS; i++) {
                const bool valid = rows[i].has(k);
                copy_async(stages + stage + swizzled(own_row(i), threadIdx.x % 8), valid ? rows[i].at(k) : buffers.a,
                           valid);
            }
        } else {
#pragma unroll
            for (int i = 0; i < 8; i += ROW_THREADS) {
                const int run = i + (ROW_THREADS > 1 ? threadIdx.x / TILE_M : 0), k = block * BLOCK_K + run * RUN;
                if (k < ceil_div(K, 2 * RUN) * 2 * RUN)
                    store((In*)(memory + stage + swizzled(own_row(0), run)), gather_run(rows[0], k));
            }
        }
    };
    auto load_b = [&](int block) {
        const Right* const from =
            buffers.b + (((i64)b_batch(batch) * K_BLOCKS + block) * PACKED_N + tile_column) * BLOCK_K;
#pragma unroll
        for (int i = 0; i < TILE_N * 8; i += THREADS) {
            const int run = i + threadIdx.x;
            const bool valid = PACKED_N % TILE_N == 0 || tile_column + run / 8 < PACKED_N;
            copy_async(stages + block % STAGES * STAGE_BYTES + A_BYTES + run * 16, valid ? from + run * RUN : from,
                       valid);
        }
    };

    if (!B_CONSTANT) await_inputs();
#pragma unroll
    for (int block = 0; block < LEAD; block++) load_b(block);
    if (threadIdx.x == 0) buffers.hints.prefetch_share(BATCH * TILES_M * TILES_N);
    if (B_CONSTANT) await_inputs();
#pragma unroll
    for (int block = 0; block < LEAD; block++) {
        load_a(block);
        commit_copies();
    }
    TileWriter<THREADS / 32, BANDS, GROUPS, 1, SpacedBands<16>> writer(buffers, batch, {tile_row + warp_row},
                                                                       tile_column + warp_column);

    Sum sums[BANDS][GROUPS * 16] = {};
#pragma unroll(RESIDENT ? K_BLOCKS : 1)
    for (int block = 0; block < K_BLOCKS; block++) {
        if (!RESIDENT || block == 0) {
            await_copies<RESIDENT ? 0 : STAGES - 2>();
            __syncthreads();
        }
        if constexpr (!RESIDENT) {
            if (block + LEAD < K_BLOCKS) load_b(block + LEAD), load_a(block + LEAD);
            commit_copies();
        }
        const u32 stage = stages + block % STAGES * STAGE_BYTES;
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            if (K % BLOCK_K != 0 && block * BLOCK_K + step * 2 * RUN >= K) break;
            u32 a[BANDS][4];
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                load_matrices(a[band], stage + swizzled(warp_row + band * 16 + lane % 16, step * 2 + lane / 16));
#pragma unroll
            for (int pair = 0; pair < GROUPS * 2; pair++) {
                u32 b[4];
                const int place = warp_column + pair * 16 + lane / 16 * 8 + lane % 8;
                load_matrices(b, stage + A_BYTES + swizzled(place, step * 2 + lane / 8 % 2));
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    mma(In(), Right(), sums[band] + pair * 8, a[band], b[0], b[1]);
                    mma(In(), Right(), sums[band] + pair * 8 + 4, a[band], b[2], b[3]);
                }
            }
        }
    }
    writer.write(sums);
}
