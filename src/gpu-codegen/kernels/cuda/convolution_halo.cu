// Convolution of stride 1 on Hopper, for few filters. `contraction_wgmma.cu` fetches each pixel once for every tap, and
// with few filters that takes longer than the products. Here a band of 64 outputs, PATCH_Y by PATCH_X, is fetched once
// with its halo, and each tap is a product that starts a little further into it.
//
// Each of CONSUMERS warpgroups fetches BANDS such patches for itself, one block of channels of one plane at a time. One
// more thread feeds a ring with the weights, a line of taps to a stage. If all of them fit, they are loaded once.

constexpr int PATCH_Y = 64 / PATCH_X, GROUPS = TILE_N / 32, TAP_BLOCKS = TAP_DEPTH / BLOCK_K;
constexpr int SPAN_X = PATCH_X + (TAPS_X - 1) * DILATION_X, SPAN_Y = PATCH_Y + (TAPS_Y - 1) * DILATION_Y;
constexpr int PATCH_BYTES = ceil_div(SPAN_Y * SPAN_X, 8) * 1024, LINE_BYTES = TAPS_X * TILE_N * 128;
constexpr int PATCHES_X = ceil_div(OUT_X, PATCH_X), PATCHES_Y = ceil_div(OUT_Y, PATCH_Y);
constexpr int PATCHES = M / (OUT_Y * OUT_X) * PATCHES_Y * PATCHES_X, TILES_N = ceil_div(N, TILE_N);
constexpr int TILES = BATCH * ceil_div(PATCHES, CONSUMERS* BANDS) * TILES_N;
// A slice is one block of channels of one plane.
constexpr int SLICES = TAP_BLOCKS * TAPS_Z, LINES = SLICES * TAPS_Y;
constexpr int LAST_STEPS = ceil_div(CHANNELS - (TAP_BLOCKS - 1) * BLOCK_K, 2 * RUN);
constexpr bool KEEPS_WEIGHTS = STAGES == LINES && TILES_N == 1;

struct Shared {
    u32 base;
    DEVICE u32 weights(int stage) const { return base + stage * LINE_BYTES; }
    DEVICE u32 patch(int consumer, int stage, int band) const {
        return weights(STAGES) + ((consumer * PATCH_STAGES + stage) * BANDS + band) * PATCH_BYTES;
    }
    DEVICE u32 full(int stage) const { return patch(CONSUMERS, 0, 0) + stage * 8; }
    DEVICE u32 empty(int stage) const { return full(STAGES + stage); }
    DEVICE u32 turn(int consumer) const { return full(2 * STAGES + consumer); }
    DEVICE u32 fetched(int consumer, int stage) const { return turn(CONSUMERS + consumer * PATCH_STAGES + stage); }
};

// One past the last lies outside the images, where TMA gives zeros.
struct Patch {
    int x, y, plane;
    DEVICE Patch(u32 index)
        : x(index % PATCHES_X * PATCH_X),
          y(index / PATCHES_X % PATCHES_Y * PATCH_Y),
          plane(index / (PATCHES_X * PATCHES_Y)) {}
};

// What this block takes in some round.
struct Tile {
    bool exists;
    int phase, first_patch, column;
    DEVICE Tile(const Buffers& buffers, int round) : exists(blockIdx.x + round * BLOCKS < TILES) {
        const u32 index = buffers.hints.piece(blockIdx.x + round * BLOCKS, TILES);
        phase = index % BATCH;
        first_patch = index / BATCH / TILES_N * CONSUMERS * BANDS, column = index / BATCH % TILES_N * TILE_N;
    }
};

// The rows of the result that a warp has, for `TileWriter`.
struct PatchRows {
    int first_patch, first_output;
    DEVICE int operator()(int band, int of_sixteen) const {
        const Patch patch(first_patch + band);
        const int x = patch.x + (first_output + of_sixteen) % PATCH_X,
                  y = patch.y + (first_output + of_sixteen) / PATCH_X;
        return x < OUT_X && y < OUT_Y ? (patch.plane * OUT_Y + y) * OUT_X + x : M;
    }
    DEVICE int number(int band) const { return (first_patch + band) * 4 + first_output / 16; }
};

DEVICE void produce(const Buffers& buffers, Shared shared) {
    if (!B_CONSTANT) await_inputs();
    Ring<STAGES> ring(0);
    for (int round = 0; round == 0 || !KEEPS_WEIGHTS; round++) {
        const Tile tile(buffers, round);
        if (!tile.exists) break;
        const u32 bytes = (PACKED_N % TILE_N ? min(TILE_N, PACKED_N - tile.column) : TILE_N) * 128;
#pragma unroll 1
        for (int line = 0; line < LINES; line++, ring.advance()) {
            barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
            barrier_expect(shared.full(ring.stage), TAPS_X * bytes);
#pragma unroll
            for (int dx = 0; dx < TAPS_X; dx++) {
                const int block = (line % (TAPS_Z * TAPS_Y) * TAPS_X + dx) * TAP_BLOCKS + line / (TAPS_Z * TAPS_Y);
                copy_bulk(shared.weights(ring.stage) + dx * TILE_N * 128,
                          (const u8*)buffers.b + ((i64)(tile.phase * K_BLOCKS + block) * PACKED_N + tile.column) * 128,
                          bytes, shared.full(ring.stage));
            }
            if (round == 0 && line == smaller(STAGES, LINES) - 1) buffers.hints.prefetch_share(BLOCKS), await_inputs();
        }
    }
}

// Starts fetching the warpgroup's slice number `position`, counted over all rounds.
DEVICE void fetch_slice(const Buffers& buffers, const TensorMap& map, Shared shared, int consumer, u32 position) {
    const Tile tile(buffers, position / SLICES);
    if (!tile.exists || threadIdx.x % 128 >= 32 || !elected()) return;
    const u32 stage = position % PATCH_STAGES, slice = position % SLICES, barrier = shared.fetched(consumer, stage);
    barrier_expect(barrier, BANDS * SPAN_Y * SPAN_X * 128);
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        const Patch patch(tile.first_patch + consumer * BANDS + band);
        copy_tile(shared.patch(consumer, stage, band), map, slice / TAPS_Z * BLOCK_K,
                  patch.x - PAD_X + shift_x(tile.phase), patch.y - PAD_Y + shift_y(tile.phase),
                  patch.plane % OUT_Z * STEP_Z - PAD_Z + (int)(slice % TAPS_Z) * DILATION_Z, patch.plane / OUT_Z,
                  barrier);
    }
}

template <int OWN_STEPS>
DEVICE void multiply_slice(Sum (&sums)[BANDS][TILE_N / 2], const Buffers& buffers, const TensorMap& map, Shared shared,
                           int consumer, Ring<STAGES>& ring, int round, int slice) {
    const Ring<PATCH_STAGES> own(round * SLICES + slice);
    const u32 patches = shared.patch(consumer, own.stage, 0);
    barrier_wait(shared.fetched(consumer, own.stage), own.phase);
    auto release = [&](int stage) {
        if (!KEEPS_WEIGHTS && threadIdx.x % 32 == 0) barrier_arrive(shared.empty(stage));
    };
    int previous = 0;
#pragma unroll 1
    for (int dy = 0; dy < TAPS_Y; dy++, ring.advance()) {
        // The swizzle goes by the address, so a product may start at any pixel.
        const u64 a = matrix_descriptor(patches + dy * DILATION_Y * SPAN_X * 128, (PATCH_Y > 1 ? SPAN_X : 8) * 128);
        const u64 b = matrix_descriptor(shared.weights(ring.stage));
        barrier_wait(shared.full(ring.stage), KEEPS_WEIGHTS ? 0 : ring.phase);
        begin_products();
#pragma unroll
        for (int i = 0; i < TAPS_X * OWN_STEPS; i++) {
            const int dx = i / OWN_STEPS, step = i % OWN_STEPS;
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                wgmma(sums[band], a + band * PATCH_BYTES / 16 + dx * DILATION_X * 8 + step * 2,
                      b + dx * TILE_N * 8 + step * 2, slice + dy + i);
        }
        commit_products();
        await_products<1>();
        if (dy > 0) release(previous);
        previous = ring.stage;
    }
    await_products<0>();
    pin(sums);
    release(previous);
    named_barrier_sync(1 + consumer, 128);
    fetch_slice(buffers, map, shared, consumer, round * SLICES + slice + PATCH_STAGES);
}

DEVICE void consume(const Buffers& buffers, const TensorMap& map, Shared shared, int warp) {
    const int consumer = warp / 4;
    await_inputs();
#pragma unroll 1
    for (int position = 0; position < PATCH_STAGES; position++) fetch_slice(buffers, map, shared, consumer, position);
    Ring<STAGES> ring(0);
#pragma unroll 1
    for (int round = 0;; round++) {
        const Tile tile(buffers, round);
        if (!tile.exists) break;
        TileWriter<4 * CONSUMERS, BANDS, GROUPS, 1, PatchRows> writer(
            buffers, tile.phase, {tile.first_patch + consumer * BANDS, warp % 4 * 16}, tile.column);
        // The warpgroups start one after another and stay apart, so that some multiply during the others' epilogues.
        const bool staggers = KEEPS_WEIGHTS && TILES > BLOCKS && round == 0;
        if (staggers && consumer > 0) barrier_wait(shared.turn(consumer - 1), 0);
        Sum sums[BANDS][TILE_N / 2];
        constexpr int WHOLE_SLICES = LAST_STEPS == 4 ? SLICES : SLICES - TAPS_Z;
#pragma unroll 1
        for (int slice = 0; slice < WHOLE_SLICES; slice++)
            multiply_slice<4>(sums, buffers, map, shared, consumer, ring, round, slice);
#pragma unroll 1
        for (int slice = WHOLE_SLICES; slice < SLICES; slice++)
            multiply_slice<LAST_STEPS>(sums, buffers, map, shared, consumer, ring, round, slice);
        if (staggers && threadIdx.x % 128 == 0) barrier_arrive(shared.turn(consumer));
        writer.write(sums);
    }
}

extern "C" __global__ void __launch_bounds__(CONSUMERS * 128 + 32, 1)
    KERNEL(const Buffers buffers, const __grid_constant__ TensorMap map) {
    extern __shared__ __align__(1024) u8 memory[];
    const Shared shared = {shared_address(memory)};
    // The shuffle tells the compiler that the whole warp takes one branch.
    const int warp = from_lane(threadIdx.x / 32, 0);

    if (threadIdx.x < STAGES)
        barrier_init(shared.full(threadIdx.x), 1), barrier_init(shared.empty(threadIdx.x), 4 * CONSUMERS);
    if (threadIdx.x < CONSUMERS * (1 + PATCH_STAGES)) barrier_init(shared.turn(threadIdx.x), 1);
    publish_barriers();
    __syncthreads();
    if (warp < 4 * CONSUMERS) consume(buffers, map, shared, warp);
    else if (elected()) prefetch_map(map), produce(buffers, shared);
}
