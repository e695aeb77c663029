// Attention on Hopper for fixed lengths, after FlashAttention-3. One thread feeds rings of keys and values through TMA,
// and each of CONSUMERS warpgroups takes 64 queries through them. A warpgroup computes one block's softmax while the
// tensor cores multiply the block before with its values, and the warpgroups take turns to start their products.
//
// A block of threads stays for tile after tile. With SKIPS it has one tile, and visits only the keys that can matter.

#if !SKIPS
constexpr int HEAD_TILES = ceil_div(QUERIES, TILE_QUERIES), KEY_BLOCKS = ceil_div(KEYS, BLOCK_KEYS);
#endif
constexpr int TILES = HEADS * HEAD_TILES, DEPTH_STEPS = ceil_div(DEPTH, 16), KEY_STEPS = BLOCK_KEYS / 16;
constexpr bool TAKES_TURNS = CONSUMERS > 1 && KEY_BLOCKS > 1;
// TMA fetches panels of 64 columns. The queries' memory also takes the results on their way out.
constexpr int KEY_PANELS = ceil_div(DEPTH, 64), VALUE_PANELS = ceil_div(VALUE_DEPTH, 64);
constexpr int QUERY_PANELS = KEY_PANELS > VALUE_PANELS ? KEY_PANELS : VALUE_PANELS,
              BIAS_PANELS = BIASED * ceil_div(BLOCK_KEYS, 64);
constexpr int QUERY_PANEL = TILE_QUERIES * 128, KEY_PANEL = BLOCK_KEYS * 128,
              BIAS_PANEL = ceil_div(BIAS_ROWS, 8) * 1024;
constexpr int STAGE_BYTES = (KEY_PANELS + VALUE_PANELS) * KEY_PANEL + BIAS_PANELS * BIAS_PANEL;

struct Maps {
    TensorMap q, k, v;
#if BIASED
    TensorMap bias;
#endif
};

struct Barriers {
    u32 base;
    DEVICE u32 full(int stage) const { return base + stage * 16; }
    DEVICE u32 empty(int stage) const { return full(stage) + 8; }
    // Waits until the stage is empty, and gives the barrier on which `bytes` are then expected.
    template <int LENGTH>
    DEVICE u32 acquire(Ring<LENGTH> ring, u32 bytes) const {
        barrier_wait(empty(ring.stage), ring.phase ^ 1);
        barrier_expect(full(ring.stage), bytes);
        return full(ring.stage);
    }
};

// The blocks of keys that a tile visits.
struct Visits {
    static constexpr u16 NEUTRAL = 0x8000;
    int count;
    u16 blocks[KEY_BLOCKS];
};

struct Shared {
    u8* memory;
    DEVICE u32 keys(int stage) const { return shared_address(memory) + stage * STAGE_BYTES; }
    DEVICE u32 values(int stage) const { return keys(stage) + KEY_PANELS * KEY_PANEL; }
    DEVICE u32 bias(int stage) const { return values(stage) + VALUE_PANELS * KEY_PANEL; }
    DEVICE u32 queries(int stage) const { return keys(STAGES) + stage * QUERY_PANELS * QUERY_PANEL; }
    // The bias comes and goes with the keys.
    DEVICE Barriers of_keys() const { return {queries(QUERY_STAGES)}; }
    DEVICE Barriers of_values() const { return {of_keys().full(STAGES)}; }
    DEVICE Barriers of_queries() const { return {of_values().full(STAGES)}; }
    DEVICE u8* at(u32 address) const { return memory + (address - keys(0)); }
    DEVICE Visits& visits() const { return *(Visits*)at(of_queries().full(QUERY_STAGES)); }

    DEVICE int visit_count() const { return SKIPS ? visits().count : KEY_BLOCKS; }
    DEVICE int first_key(int visit) const {
        return (SKIPS ? visits().blocks[visit] & ~Visits::NEUTRAL : visit) * BLOCK_KEYS;
    }
    DEVICE bool is_adjusted(int visit) const {
        return ADJUSTED && !(SKIPS && visits().blocks[visit] & Visits::NEUTRAL);
    }
};

struct Tile {
    int head, first_query;
    DEVICE Tile(const Buffers& buffers, u32 position) {
        const u32 index = buffers.hints.piece(position, TILES);
        // Under a causal mask the last queries see the most keys, so they start first.
        head = SKIPS ? position % HEADS : index / HEAD_TILES;
        first_query = (SKIPS ? HEAD_TILES - 1 - position / HEADS : index % HEAD_TILES) * TILE_QUERIES;
    }
};

#if SKIPS
// By one warp. A block is left out if all its weights are 0 and no NaN or infinity could come of them.
DEVICE void list_visits(const Buffers& buffers, const Tile& tile, Visits& visits) {
    const Terms* const terms = terms_of(buffers, tile.head, tile.first_query / TILE_QUERIES);
    float q = 0, k = 0, v = 0, floor = -INFINITE;
    for (int block = threadIdx.x; block < ROW_BLOCKS; block += 32) {
        const Magnitudes found = magnitudes_of(buffers, tile.head)[block];
        q = fmaxf(q, found.q), k = fmaxf(k, found.k), v = fmaxf(v, found.v);
        floor = fmaxf(floor, terms[min(block, KEY_BLOCKS - 1)].floor);
    }
    // No score is further from 0 than the bound, so every query has one of at least `floor - bound`.
    const float bound = warp_max(q) * warp_max(k) * (DEPTH * fabsf(WHOLE_SCALE)) + 0 * warp_max(v);
    const float hidden_below = warp_max(floor) - 2 * bound - 256;
    int count = 0;
    for (int block = threadIdx.x; block < ceil_div(KEY_BLOCKS, 32) * 32; block += 32) {
        const Terms own = terms[min(block, KEY_BLOCKS - 1)];
        const bool is_due = block < KEY_BLOCKS && !(own.highest < hidden_below);
        const u32 due = __ballot_sync(~0u, is_due);
        if (is_due)
            visits.blocks[count + __popc(due & (1u << threadIdx.x) - 1)] =
                block | (own.are_neutral ? Visits::NEUTRAL : 0);
        count += __popc(due);
    }
    if (threadIdx.x == 0) visits.count = count;
}
#endif

DEVICE void produce(const Buffers& buffers, const Maps& maps, Shared shared) {
    Ring<STAGES> ring(0);
    Ring<QUERY_STAGES> query_ring(0);
#pragma unroll 1
    for (int position = blockIdx.x; position < TILES; position += BLOCKS, query_ring.advance()) {
        const Tile tile(buffers, position);
        auto fetch = [](const TensorMap& map, int2 head, int row, int column, u32 to, int panels, int panel_bytes,
                        u32 barrier) {
#pragma unroll
            for (int panel = 0; panel < panels; panel++)
                copy_tile(to + panel * panel_bytes, map, column + panel * 64, row, head.x, head.y, barrier);
        };
        fetch(maps.q, q_place(tile.head), tile.first_query, 0, shared.queries(query_ring.stage), KEY_PANELS,
              QUERY_PANEL, shared.of_queries().acquire(query_ring, KEY_PANELS * QUERY_PANEL));
        auto fetch_keys = [&](int visit, Ring<STAGES> ring) {
            const bool has_bias = BIASED && shared.is_adjusted(visit);
            const u32 barrier =
                shared.of_keys().acquire(ring, KEY_PANELS * KEY_PANEL + has_bias * BIAS_PANELS * BIAS_ROWS * 128);
            fetch(maps.k, k_place(tile.head), shared.first_key(visit), 0, shared.keys(ring.stage), KEY_PANELS,
                  KEY_PANEL, barrier);
#if BIASED
            if (has_bias)
                fetch(maps.bias, bias_place(tile.head), BIAS_ROWS > 1 ? tile.first_query : 0, shared.first_key(visit),
                      shared.bias(ring.stage), BIAS_PANELS, BIAS_PANEL, barrier);
#endif
        };
        // In the order of their use, in which the keys are one block ahead of the values.
        fetch_keys(0, ring);
#pragma unroll 1
        for (int visit = 0; visit < shared.visit_count(); visit++) {
            const Ring<STAGES> own = ring;
            ring.advance();
            if (visit + 1 < shared.visit_count()) fetch_keys(visit + 1, ring);
            fetch(maps.v, v_place(tile.head), shared.first_key(visit), 0, shared.values(own.stage), VALUE_PANELS,
                  KEY_PANEL, shared.of_values().acquire(own, VALUE_PANELS * KEY_PANEL));
        }
    }
}

// Scales a warp's scores of one visit, and applies the mask and the bias. Keys past the last get no weight.
DEVICE void adjust(float (&scores)[BLOCK_KEYS / 2], const Buffers& buffers, Shared shared, const Tile& tile, int warp,
                   int visit, int stage) {
    const int lane = threadIdx.x % 32, first_key = shared.first_key(visit);
    auto key_of = [&](int j) { return j / 2 * 8 + lane % 4 * 2 + j % 2; };
    if (shared.is_adjusted(visit)) {
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            u32 bias[4];
            const u32 row = BIAS_ROWS > 1 ? warp * 16 + lane % 16 : 0, run = step % 4 * 2 + lane / 16;
            if (BIASED)
                load_matrices(bias, shared.bias(stage) + step / 4 * BIAS_PANEL + row * 128 + (run ^ row % 8) * 16);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                float& score = scores[step * 8 + i];
                score *= WHOLE_SCALE;
#if MASKED
                const int query = min(tile.first_query + warp * 16 + i / 2 % 2 * 8 + lane / 4, QUERIES - 1);
                const int key = first_key + key_of(step * 4 + i / 4 * 2),
                          pair = KEYS % BLOCK_KEYS ? min(key, KEYS - 2) : key;
                if (!load<2>(buffers.mask + (mask_offset(tile.head) + query * MASK_ROW_STRIDE + pair))[i % 2])
                    score = FILL;
#endif
                if (BIASED) score += widen(In(), bias[i / 2], i % 2);
            }
        }
    } else if (!FOLD) {
#pragma unroll
        for (int i = 0; i < BLOCK_KEYS / 2; i++) scores[i] *= WHOLE_SCALE;
    }
    if (KEYS % BLOCK_KEYS && first_key + BLOCK_KEYS > KEYS) {
#pragma unroll
        for (int j = KEYS % BLOCK_KEYS / 8 * 2; j < BLOCK_KEYS / 4; j++)
            if (key_of(j) >= KEYS % BLOCK_KEYS) scores[in_row(0, j)] = scores[in_row(1, j)] = -INFINITE;
    }
}

DEVICE void consume(const Buffers& buffers, Shared shared, int warp) {
    const int consumer = warp / 4;
    auto release = [](Barriers barriers, int stage) {
        __syncwarp();
        if (threadIdx.x % 32 == 0) barrier_arrive(barriers.empty(stage));
    };
    auto await_turn = [&] {
        if (TAKES_TURNS) named_barrier_sync(1 + consumer, 256);
    };
    auto pass_turn = [&] {
        if (TAKES_TURNS) named_barrier_arrive(1 + (consumer + 1) % CONSUMERS, 256);
    };
    if (consumer == CONSUMERS - 1) pass_turn();

    Ring<STAGES> key_ring(0), value_ring(0);
    Ring<QUERY_STAGES> query_ring(0);
#pragma unroll 1
    for (int position = blockIdx.x; position < TILES; position += BLOCKS, query_ring.advance()) {
        const Tile tile(buffers, position);
        const u32 queries = shared.queries(query_ring.stage);
        float scores[1][BLOCK_KEYS / 2], sums[1][VALUE_DEPTH / 2] = {};
        u32 weights[KEY_STEPS][4];
        Softmax softmax;
        softmax.begin(buffers, tile.head);

        auto start_scores = [&] {
            const u64 q = matrix_descriptor(queries + consumer * 8192),
                      k = matrix_descriptor(shared.keys(key_ring.stage));
            barrier_wait(shared.of_keys().full(key_ring.stage), key_ring.phase);
            begin_products();
#pragma unroll
            for (int step = 0; step < DEPTH_STEPS; step++)
                multiply_keys(scores[0], q + step / 4 * QUERY_PANEL / 16 + step % 4 * 2,
                              k + step / 4 * KEY_PANEL / 16 + step % 4 * 2, step);
            commit_products();
        };
        auto start_mixing = [&] {
            const u64 v = matrix_descriptor(shared.values(value_ring.stage), 1024, KEY_PANEL);
            barrier_wait(shared.of_values().full(value_ring.stage), value_ring.phase);
            pin(sums), pin(weights);
            begin_products();
#pragma unroll
            for (int step = 0; step < KEY_STEPS; step++) multiply_values(sums[0], weights[step], v + step * 128, 1);
            commit_products();
        };
        auto weigh = [&](int visit) {
            pin(scores);
            adjust(scores[0], buffers, shared, tile, warp, visit, key_ring.stage);
            release(shared.of_keys(), key_ring.stage), key_ring.advance();
            softmax.weigh<BLOCK_KEYS>(scores[0]);
        };
        auto finish_mixing = [&] {
            await_products<0>();
            pin(sums), pin(weights);
            release(shared.of_values(), value_ring.stage), value_ring.advance();
        };
        auto round_weights = [&] {
#pragma unroll
            for (int step = 0; step < KEY_STEPS; step++) as_factor(weights[step], scores[0] + step * 8);
        };

        barrier_wait(shared.of_queries().full(query_ring.stage), query_ring.phase);
        await_turn(), start_scores(), pass_turn();
        await_products<0>();
        weigh(0), round_weights();
#pragma unroll 1
        for (int visit = 1; visit < shared.visit_count(); visit++) {
            await_turn(), start_scores(), start_mixing(), pass_turn();
            await_products<1>();
            weigh(visit), finish_mixing();
            softmax.rescale(sums[0]), round_weights();
        }
        start_mixing(), finish_mixing();

        const int first_query = tile.first_query + warp * 16;
        auto staged = [&](u32 row, u32 column) {
            return (In*)shared.at(queries + column / 64 * QUERY_PANEL + (warp * 16 + row) * 128 +
                                  (column / 8 ^ row) % 8 * 16) +
                   column % 8;
        };
        softmax.write(buffers, tile.head, sums[0], staged,
                      buffers.out + (out_offset(tile.head) + first_query * OUT_ROW_STRIDE), QUERIES - first_query);
        publish_to_products();
        release(shared.of_queries(), query_ring.stage);
    }
    // The last turn that was passed on has yet to be taken.
    if (consumer == 0) await_turn();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    KERNEL(const Buffers buffers, const __grid_constant__ Maps maps) {
    extern __shared__ __align__(1024) u8 memory[];
    const Shared shared = {memory};
    // The shuffle tells the compiler that the whole warp takes one branch.
    const int warp = from_lane(threadIdx.x / 32, 0);

    if (threadIdx.x < 2 * STAGES + QUERY_STAGES) {
        barrier_init(shared.of_keys().full(threadIdx.x), 1);
        barrier_init(shared.of_keys().empty(threadIdx.x), 4 * CONSUMERS);
        publish_barriers();
    }
    if (threadIdx.x == 32) prefetch_map(maps.q), prefetch_map(maps.k), prefetch_map(maps.v);
    await_inputs();
#if SKIPS
    if (warp == 0) list_visits(buffers, Tile(buffers, blockIdx.x), shared.visits());
#endif
    __syncthreads();

    // A whole warpgroup is launched for the producer when the consumers need the registers that it can give up.
    constexpr bool LEND_REGISTERS = THREADS % 128 == 0;
    if (warp >= 4 * CONSUMERS) {
        if constexpr (LEND_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
        if (warp == 4 * CONSUMERS && elected()) produce(buffers, maps, shared);
    } else {
        if constexpr (LEND_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
        consume(buffers, shared, warp);
    }
}
