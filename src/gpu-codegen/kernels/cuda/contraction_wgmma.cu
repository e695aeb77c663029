// Matrix product or convolution of floats, 16-bit floats or 8-bit values on Hopper. One thread feeds a ring of stages
// through TMA; CONSUMERS warpgroups multiply. A block stays for tile after tile, so the next tile loads during an
// epilogue.
//
// ALTERNATE: the warpgroups take turns on tiles of their own, so that one's epilogue hides behind the other's products.
// PAIR 2: two blocks work on neighbouring rows, and each fetches half of B for both.
// SPLIT > 1: the blocks of a cluster divide k of one tile, and add their sums up through shared memory in a fixed
// order.
// NORMALIZES: the rows of A count as normalised, which `RowNorm` sees to.

constexpr int CLUSTER = PAIR * SPLIT;
constexpr int TILE_WARPS = ALTERNATE ? 4 : 4 * CONSUMERS, TILE_M = TILE_WARPS * BANDS * 16, GROUPS = TILE_N / 32;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + PARTS * TILE_N * 128;
constexpr int TILES_N = ceil_div(N, TILE_N);
#define TILES_M ceil_div(M, TILE_M* PAIR)
#define TILES (BATCH * TILES_M * TILES_N)
constexpr int SPLIT_BLOCKS = ceil_div(K_BLOCKS, SPLIT);
// A piece is 8 rows by 32 columns of sums: one run for each lane of a warp.
constexpr int WARP_PIECES = BANDS * 2 * GROUPS, PIECES = TILE_WARPS * WARP_PIECES, SLOTS = ceil_div(PIECES, SPLIT);
constexpr int INBOX_BYTES = SPLIT > 1 ? SLOTS * SPLIT * 1024 : 0;

struct Shared {
    u32 base;
    DEVICE u32 a(int stage) const { return base + stage * STAGE_BYTES; }
    DEVICE u32 b(int stage, int part = 0) const { return a(stage) + A_BYTES + part * TILE_N * 128; }
    DEVICE u32 inbox(int slot, int sender) const { return a(STAGES) + (slot * SPLIT + sender) * 1024; }
    DEVICE u32 full(int stage) const { return a(STAGES) + INBOX_BYTES + stage * 8; }
    DEVICE u32 empty(int stage) const { return full(STAGES + stage); }
    DEVICE u32 turn(int consumer) const { return full(2 * STAGES + consumer); }
    DEVICE u32 delivered() const { return turn(2); }
};

DEVICE int rank() { return blockIdx.x % CLUSTER; }
DEVICE int first_block() { return SPLIT > 1 ? rank() * SPLIT_BLOCKS : 0; }
DEVICE int own_blocks() { return K_BLOCKS % SPLIT ? min(SPLIT_BLOCKS, K_BLOCKS - first_block()) : SPLIT_BLOCKS; }

// Tiles are numbered down the columns of strips of STRIP rows of tiles, which bounds what must stay in L2.
struct Tile {
    int batch, row, column;
    DEVICE Tile(const Buffers& buffers, u32 position) {
        u32 index = buffers.hints.piece(position, TILES);
        batch = BATCH > 1 ? index / (TILES_M * TILES_N) : 0;
        if (BATCH > 1) index %= TILES_M * TILES_N;
        const u32 top = index / (STRIP * TILES_N) * STRIP, within = index % (STRIP * TILES_N);
        const u32 height = TILES_M % STRIP ? min(STRIP, TILES_M - top) : STRIP;
        row = ((top + within % height) * PAIR + (PAIR > 1 ? rank() : 0)) * TILE_M;
        column = within / height * TILE_N;
    }
    DEVICE u32 b_bytes() const { return (PACKED_N % TILE_N ? min(TILE_N, PACKED_N - column) : TILE_N) * 128; }
    DEVICE const u8* b(const Buffers& buffers, int block, int part = 0) const {
        return (const u8*)buffers.b + ((((i64)b_batch(batch) * K_BLOCKS + block) * PARTS + part) * PACKED_N + column) * 128;
    }
};

DEVICE void load_a(const TensorMap& map, const Tile& tile, u32 block, u32 to, u32 barrier) {
#if WINDOWS
    constexpr int TAP_BLOCKS = ceil_div(TAP_DEPTH, BLOCK_K);
    const u32 row = tile.row, tap = block / TAP_BLOCKS;
    const int channel = first_channel(tile.batch) + block % TAP_BLOCKS * BLOCK_K;
    const int x = (int)(row % OUT_X) * STEP_X - PAD_X, y = (int)(row / OUT_X % OUT_Y) * STEP_Y - PAD_Y;
    const u32 plane = row / (OUT_X * OUT_Y), dx = tap % TAPS_X * DILATION_X + shift_x(tile.batch), line = tap / TAPS_X;
    if constexpr (PLANAR)
        copy_windows(to, map, channel, x, y, plane, dx, line * DILATION_Y + shift_y(tile.batch), barrier);
    else
        copy_windows(to, map, channel, x, y, (int)(plane % OUT_Z) * STEP_Z - PAD_Z, plane / OUT_Z, dx,
                     line % TAPS_Y * DILATION_Y, line / TAPS_Y * DILATION_Z, barrier);
#else
    copy_tile(to, map, block * BLOCK_K, tile.row, tile.batch, barrier);
#endif
}

DEVICE void produce(const Buffers& buffers, const TensorMap& map, Shared shared) {
    auto load_b = [&](const Tile& tile, int block, int stage) {
        barrier_expect(shared.full(stage), A_BYTES + PARTS * tile.b_bytes());
        const u32 bytes = tile.b_bytes() / PAIR, skip = PAIR > 1 ? rank() * bytes : 0;
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            const u8* const from = tile.b(buffers, block, part) + skip;
            if (PAIR > 1) copy_bulk_to_pair(shared.b(stage, part) + skip, from, bytes, shared.full(stage));
            else copy_bulk(shared.b(stage, part), from, bytes, shared.full(stage));
        }
    };

    // Weights do not depend on the previous kernel: fill the ring with them, and share out the rest for L2.
    const Tile first(buffers, blockIdx.x / CLUSTER);
    const int early = B_CONSTANT ? min(STAGES, own_blocks()) : 0;
    prefetch_map(map);
#pragma unroll 1
    for (int i = 0; i < early; i++) load_b(first, first_block() + i, i);
#pragma unroll 1
    for (int i = early + first.row / TILE_M; B_CONSTANT && i < own_blocks(); i += TILES_M * PAIR)
        prefetch(first.b(buffers, first_block() + i), first.b_bytes());
    buffers.hints.prefetch_share(BLOCKS);
    await_inputs();
    for (int i = 0; i < early; i++) load_a(map, first, first_block() + i, shared.a(i), shared.full(i));

    Ring<STAGES> ring(early);
    for (int index = blockIdx.x / CLUSTER, done = early; index < TILES; index += BLOCKS / CLUSTER, done = 0) {
        const Tile tile(buffers, index);
#pragma unroll 1
        for (int i = done; i < own_blocks(); i++, ring.advance()) {
            barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
            load_b(tile, first_block() + i, ring.stage);
            load_a(map, tile, first_block() + i, shared.a(ring.stage), shared.full(ring.stage));
        }
    }
    // The other block's last signals must land before this one leaves, and a cluster barrier can overtake them.
#pragma unroll 1
    for (int i = 0; PAIR > 1 && i < STAGES; i++, ring.advance()) barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
}

DEVICE void release(Shared shared, int stage) {
    const int lane = threadIdx.x % 32;
    if (PAIR > 1 && lane < PAIR) barrier_arrive_remote(in_block(shared.empty(stage), lane));
    if (PAIR == 1 && lane == 0) barrier_arrive(shared.empty(stage));
}

DEVICE int warp_row(int warp) { return warp / 4 * BANDS * 64 + warp % 4 * 16; }

#if TF32
// This block's share of one sum, in plain float.
DEVICE float recomputed(const Buffers& buffers, int batch, int row, int column) {
    if (row >= M || column >= N) return 0;
    const Row left(buffers.a, batch, row);
    float sum = 0;
#pragma unroll 1
    for (int k = first_block() * BLOCK_K; k < (first_block() + own_blocks()) * BLOCK_K && sum == sum; k++) {
        const float* const parts = buffers.b + packed_offset(b_batch(batch), k, column);
        const float high = parts[0], low = parts[PACKED_N * BLOCK_K];
        sum = fmaf(left.has(k) ? *left.at(k) : 0, high == INFINITE ? low : (high + low) / LIFT, sum);
    }
    return sum;
}

// Multiplies this block's `tile` number `round`. The left factor is split in registers, and the products of each stage
// are added to `sums` in float.
DEVICE void multiply(Sum (&sums)[BANDS][TILE_N / 2], const Buffers& buffers, const Tile& tile, Shared shared, int warp,
                     int round) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < BANDS * TILE_N / 2; i++) sums[i % BANDS][i / BANDS] = 0;
    Ring<STAGES> ring(round * K_BLOCKS);
#pragma unroll 1
    for (int i = 0; i < own_blocks(); i++, ring.advance()) {
        const u64 b_high = matrix_descriptor(shared.b(ring.stage, 0)), b_low = matrix_descriptor(shared.b(ring.stage, 1));
        barrier_wait(shared.full(ring.stage), ring.phase);
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const u32 row = shared.a(ring.stage) + (warp_row(warp) + band * 64 + lane % 16) * 128;
            u32 high[STEPS][4], low[STEPS][4];
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                load_matrices(high[step], row + (step * 2 + lane / 16 ^ lane % 8) * 16);
#pragma unroll
                for (int j = 0; j < 4; j++) split_float(high[step][j], high[step][j], low[step][j]);
            }
            // The second warpgroup starts late and stays so, and one multiplies while the other splits and adds.
            const bool staggers = CONSUMERS == 2 && round + i + band == 0;
            if (staggers && warp >= 4) barrier_wait(shared.turn(0), 0);
            float part[1][TILE_N / 2];
            pin(high), pin(low);
            begin_products();
            // The small terms come first, while the sum that is rounded is small too.
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                wgmma(part[0], low[step], b_high + step * 2, step);
                wgmma(part[0], high[step], b_low + step * 2, 1);
            }
#pragma unroll
            for (int step = 0; step < STEPS; step++) wgmma(part[0], high[step], b_high + step * 2, 1);
            commit_products();
            if (staggers && warp < 4 && lane == 0) barrier_arrive(shared.turn(0));
            await_products<0>();
            pin(part);
            if (band == BANDS - 1) release(shared, ring.stage);
#pragma unroll
            for (int j = 0; j < TILE_N / 2; j++) sums[band][j] += part[0][j];
        }
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        // Past the packed columns, a stage holds whatever was there before.
#pragma unroll
        for (int j = 0; j < TILE_N / 2; j++)
            sums[band][j] =
                PACKED_N % TILE_N && tile.column + j / 16 * 32 >= PACKED_N ? 0 : sum_of_products(sums[band][j], STEPS);
        recompute_non_finite(sums[band], [&](int j) {
            return recomputed(buffers, tile.batch, tile.row + warp_row(warp) + band * 64 + j / 2 % 2 * 8 + lane / 4,
                              tile.column + place_of(j / 4 * 8 + lane % 4 * 2 + j % 2));
        });
    }
}
#else
// Multiplies this block's tile number `round`.
DEVICE void multiply(Sum (&sums)[BANDS][TILE_N / 2], const Buffers& buffers, const Tile& tile, Shared shared, int warp,
                     int round) {
    const int consumer = warp / 4;
#if NORMALIZES
    RowNorm norm(buffers, tile.row + warp_row(warp % TILE_WARPS), tile.column);
    // Given moments are read while the first stage is on its way or the other warpgroup multiplies, or else during the
    // last products.
    constexpr bool EARLY = GIVEN_MOMENTS && (ALTERNATE || TILES <= BLOCKS);
    u32 cancelled = 0;
    if (EARLY) norm.take_given(), cancelled = norm.find_scales(), norm.write_normalized();
#endif
    if (ALTERNATE && round > 0) barrier_wait(shared.turn(consumer), (round - 1) / 2 % 2);
    Ring<STAGES> ring(round * K_BLOCKS);
    int previous = 0;
#pragma unroll 1
    for (int i = 0; i < own_blocks(); i++, ring.advance()) {
        const u64 a = matrix_descriptor(shared.a(ring.stage) + (ALTERNATE ? 0 : consumer * BANDS * 8192));
        const u64 b = matrix_descriptor(shared.b(ring.stage));
        barrier_wait(shared.full(ring.stage), ring.phase);
        begin_products();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                wgmma(sums[band], a + band * 512 + step * 2, b + step * 2, i + step);
        commit_products();
        await_products<1>();
        if (i > 0) release(shared, previous);
        previous = ring.stage;
#if NORMALIZES
        if (!GIVEN_MOMENTS) norm.take_stage(shared.a(ring.stage) + warp_row(warp % TILE_WARPS) * 128);
#endif
    }
    if (ALTERNATE && threadIdx.x % 32 == 0) barrier_arrive(shared.turn(1 - consumer));
#if NORMALIZES
    if (GIVEN_MOMENTS && !EARLY) norm.take_given();
#endif
    await_products<0>();
    pin(sums);
    release(shared, previous);
#if NORMALIZES
    if (!EARLY) cancelled = norm.find_scales(), norm.write_normalized();
    norm.scale(sums, cancelled);
#endif
}
#endif

DEVICE void consume_tiles(const Buffers& buffers, Shared shared, int warp) {
    const int consumer = warp / 4;
    await_inputs();
    for (int round = ALTERNATE ? consumer : 0;; round += ALTERNATE ? 2 : 1) {
        const int index = blockIdx.x / CLUSTER + round * (BLOCKS / CLUSTER);
        if (index >= TILES) break;
        const Tile tile(buffers, index);
        TileWriter<4 * CONSUMERS, BANDS, GROUPS, AHEAD, SpacedBands<64>> writer(
            buffers, tile.batch, {tile.row + warp_row(warp % TILE_WARPS)}, tile.column);
        Sum sums[BANDS][TILE_N / 2];
        multiply(sums, buffers, tile, shared, warp, round);
        writer.write(sums);
    }
}

// Piece p is finished by block p % SPLIT, in its slot p / SPLIT.
DEVICE void consume_split(const Buffers& buffers, Shared shared, int warp) {
    constexpr int WARP_SLOTS = ceil_div(SLOTS, TILE_WARPS);
    const int lane = threadIdx.x % 32;
    const Tile tile(buffers, blockIdx.x / CLUSTER);
    auto piece = [&](int i) -> u32 { return (warp + i * TILE_WARPS) * SPLIT + rank(); };
    auto row = [&](u32 p) -> int {
        return tile.row + warp_row(p / WARP_PIECES) + p % WARP_PIECES / GROUPS / 2 * 64 + p / GROUPS % 2 * 8 + lane / 4;
    };
    auto column = [&](u32 p) -> int { return tile.column + p % GROUPS * 32 + lane % 4 * 8; };

    // Sums may land first: the barrier's phase cannot end before this, its one arrival.
    if (threadIdx.x == 0) barrier_expect(shared.delivered(), ceil_div(PIECES - rank(), SPLIT) * SPLIT * 1024);
    await_inputs();
    Operands operands[WARP_SLOTS];
#pragma unroll
    for (int i = 0; i < WARP_SLOTS; i++)
        operands[i] = fetch_clamped(buffers, tile.batch, row(piece(i)), column(piece(i)));
    Sum sums[BANDS][TILE_N / 2];
    multiply(sums, buffers, tile, shared, warp, 0);

#pragma unroll
    for (int i = 0; i < WARP_PIECES; i++) {
        Sum run[8];
        take_run(run, sums[i / GROUPS / 2], i % GROUPS, i / GROUPS % 2);
        const u32 p = warp * WARP_PIECES + i, to = in_block(shared.inbox(p / SPLIT, rank()) + lane * 16, p % SPLIT);
        send_sums(to, run, in_block(shared.delivered(), p % SPLIT));
        send_sums(to + 512, run + 4, in_block(shared.delivered(), p % SPLIT));
    }
    barrier_wait(shared.delivered(), 0);
#pragma unroll
    for (int i = 0; i < WARP_SLOTS; i++) {
        if (piece(i) >= PIECES) break;
        Sum run[8] = {};
#pragma unroll
        for (int sender = 0; sender < SPLIT; sender++) {
            const Sum* const part =
                (const Sum*)__cvta_shared_to_generic(shared.inbox(warp + i * TILE_WARPS, sender)) + lane * 4;
            const Vec<Sum, 4> low = load<4>(part), high = load<4>(part + 128);
#pragma unroll
            for (int j = 0; j < 4; j++) run[j] = op_add(run[j], low[j]), run[j + 4] = op_add(run[j + 4], high[j]);
        }
        store_run(buffers, tile.batch, row(piece(i)), column(piece(i)), finish(operands[i], run));
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) CLUSTER_ATTRIBUTE
    KERNEL(const Buffers buffers, const __grid_constant__ TensorMap map) {
    extern __shared__ __align__(1024) u8 memory[];
    const Shared shared = {shared_address(memory)};
    // The shuffle tells the compiler that the whole warp takes one branch.
    const int warp = from_lane(threadIdx.x / 32, 0);

    if (threadIdx.x < STAGES) {
        barrier_init(shared.full(threadIdx.x), 1);
        barrier_init(shared.empty(threadIdx.x), TILE_WARPS * PAIR);
        if ((ALTERNATE || TF32) && threadIdx.x < 2) barrier_init(shared.turn(threadIdx.x), 4);
        if (SPLIT > 1 && threadIdx.x == 0) barrier_init(shared.delivered(), 1);
        publish_barriers();
    }
    if (CLUSTER > 1) cluster_sync();
    else __syncthreads();

    // A whole warpgroup is launched for the producer when the consumers need the registers that it can give up.
    constexpr bool LEND_REGISTERS = THREADS % 128 == 0;
    if (warp >= 4 * CONSUMERS) {
        if constexpr (LEND_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
        if (warp == 4 * CONSUMERS && elected()) produce(buffers, map, shared);
        // A block stays until its copies to the other have landed too.
        if (PAIR > 1) cluster_sync();
    } else {
        if constexpr (LEND_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
        if constexpr (SPLIT > 1) consume_split(buffers, shared, warp);
        else consume_tiles(buffers, shared, warp);
        if (PAIR > 1) cluster_sync();
    }
}
