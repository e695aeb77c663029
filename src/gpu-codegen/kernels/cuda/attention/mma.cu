// Attention on tensor cores, with an online softmax so that no score reaches memory.
// A warp takes BANDS bands of 16 queries through all keys, 64 at a time. A block stays for tile after tile of queries,
// and its copies run LEAD blocks of keys ahead, on into the next tile. With WARPGROUPS, four warps multiply as one,
// reading keys and values straight from shared memory. With a LEAD of 0, copies and products take turns on one stage.

constexpr int THREADS = WARPS * 32, TILE_QUERIES = WARPS * BANDS * 16;
#define HEAD_TILES ceil_div(QUERIES, TILE_QUERIES)
#define TILES (HEADS * HEAD_TILES)
#define KEY_BLOCKS ceil_div(KEYS, 64)
constexpr int DEPTH_STEPS = ceil_div(DEPTH, 16), VALUE_STEPS = ceil_div(VALUE_DEPTH, 16);
// The extra 16 bytes put eight consecutive rows into different banks.
constexpr int PITCH = (DEPTH_STEPS > VALUE_STEPS ? DEPTH_STEPS : VALUE_STEPS) * 32 + 16;

// With a bias or a mask, keys are permuted within each 32 so that a lane's eight scores are neighbours: one load of each.
DEVICE u32 place_of(u32 key) { return ADJUSTED ? key / 32 * 32 + key % 8 / 2 * 8 + key % 32 / 8 * 2 + key % 2 : key; }
// The key of this lane's score number j in a row.
DEVICE int key_of(int j) {
    return ADJUSTED ? j / 8 * 32 + threadIdx.x % 4 * 8 + j % 8 : j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2;
}

// Where a run of eight elements of a key or value lies. Warpgroups read swizzled panels of 64 columns.
DEVICE u32 key_run_at(u32 place, u32 run) {
    return WARPGROUPS ? run / 8 * 8192 + place * 128 + (run ^ place) % 8 * 16 : place * PITCH + run * 16;
}

// Copies ROWS rows in runs of WIDTH, with zeros beyond `count` rows and COLUMNS columns.
template <int ROWS, int COLUMNS, bool ARE_KEYS>
DEVICE void copy_rows(u32 to, const In* from, Index stride, int count) {
    constexpr int RUNS = ceil_div(COLUMNS, 16) * 16 / WIDTH, AT_ONCE = THREADS / RUNS;
    const int own_row = threadIdx.x / RUNS, column = threadIdx.x % RUNS * WIDTH;
    if (THREADS % RUNS && own_row >= AT_ONCE) return;
    from += own_row * stride + column;
#pragma unroll
    for (int first = 0; first < ROWS; first += AT_ONCE) {
        const int row = first + own_row;
        const u32 place = ARE_KEYS ? key_run_at(place_of(row), column / 8) + column % 8 * 2 : row * PITCH + column * 2;
        if (first + AT_ONCE <= ROWS || row < ROWS)
            copy_async<WIDTH * 2>(to + place, from + first * stride, row < count && column < COLUMNS);
    }
}

// A block is skipped only if its keys and values are below this in magnitude. That bounds the scores, and leaves NaNs and
// infinities to reach the result.
constexpr float MODERATE = 1024.f;

// Whether this thread's share of a block of keys or values is below MODERATE.
template <int COLUMNS>
DEVICE bool are_moderate(const u8* block) {
    // Magnitudes are ordered as their bits are, so adding this carries into the sign of each one that is too large.
    const u32 carry = 0x80008000u - narrow(In(), MODERATE, MODERATE);
    constexpr int RUNS = ceil_div(COLUMNS, 8);
    u32 signs = 0;
#pragma unroll 2
    for (int i = threadIdx.x; i < 64 * RUNS; i += THREADS) {
        const Vec<In, 8> run = load<8>((const In*)(block + key_run_at(i / RUNS, i % RUNS)));
#pragma unroll
        for (int word = 0; word < 4; word++) signs |= (run.word[word] & 0x7fff7fffu) + carry;
    }
    return (signs & 0x80008000u) == 0;
}

// Eight neighbours in a row of the bias or the mask, from `key` on.
template <bool ALIGNED, bool LEFT_OVER, class T>
DEVICE Vec<T, 8> load_run(const T* row, Index stride, int key) {
    if (LEFT_OVER) key = min(key, (KEYS - 1) / 8 * 8);
    return ALIGNED ? load<8>(row + key * stride) : load_each<8>(row + key * stride, stride, LEFT_OVER ? KEYS - key : 8);
}

// A lane's part of its warp's queries. It has two rows in each band, which are numbered from 0 to BANDS * 2.
struct Queries {
    u32 q[BANDS][DEPTH_STEPS][4];
    float sums[BANDS][VALUE_STEPS * 8];
    Softmax softmax[BANDS];
    // No scaled score of these rows with a moderate key is larger.
    float score_bound;
#if BIASED
    const In* bias_rows[BANDS * 2];
    Vec<In, 8> bias[BANDS * 2][2];
#endif
#if MASKED
    const bool* mask_rows[BANDS * 2];
    Vec<bool, 8> mask[BANDS * 2][2];
#endif

    template <int COUNT, bool LEFT_OVER>
    DEVICE void fetch_adjustments(int first_key) {
#pragma unroll
        for (int row = 0; row < BANDS * 2; row++)
#pragma unroll
            for (int n = 0; n < ceil_div(COUNT, 32); n++) {
#if BIASED
                bias[row][n] = load_run<BIAS_ALIGNED, LEFT_OVER>(bias_rows[row], BIAS_KEY_STRIDE, first_key + key_of(n * 8));
#endif
#if MASKED
                mask[row][n] = load_run<MASK_ALIGNED, LEFT_OVER>(mask_rows[row], MASK_KEY_STRIDE, first_key + key_of(n * 8));
#endif
            }
    }

    // This lane's scaled score number j in a row, after the fetched mask and bias.
    DEVICE float adjust(float score, int row, int j) const {
#if MASKED
        if (!mask[row][j / 8][j % 8]) score = FILL;
#endif
#if BIASED
        score += bias[row][j / 8][j % 8];
#endif
        return score;
    }

    DEVICE void bound_scores() {
#pragma unroll
        for (int row = 0; row < BANDS * 2; row++) {
            float norm = 0;
#pragma unroll
            for (int i = 0; i < DEPTH_STEPS * 4; i++)
                norm += fabsf(widen(In(), q[row / 2][i / 4][i / 2 % 2 * 2 + row % 2], i % 2));
            score_bound = maximum(score_bound, quad_sum(norm) * MODERATE * fabsf(WHOLE_SCALE));
        }
    }

    // Whether the fetched mask and bias put every moderate key so far below an earlier one that its weight is 0.
    DEVICE bool is_hidden() const {
        bool hidden = true;
#pragma unroll
        for (int row = 0; row < BANDS * 2; row++)
#pragma unroll
            for (int j = 0; j < 16; j++) hidden &= adjust(score_bound, row, j) < softmax[row / 2].top[row % 2] - 128.f;
        return hidden;
    }

#if WARPGROUPS
    template <int PAIRS>
    DEVICE void score(float (&scores)[BANDS][32], u32 keys) const {
        begin_products();
#pragma unroll
        for (int step = 0; step < DEPTH_STEPS; step++)
            multiply_keys(scores[0], q[0][step], matrix_descriptor(keys) + step / 4 * 512 + step % 4 * 2, step);
        commit_products();
        await_products<0>();
        pin(scores);
    }

    template <int PAIRS>
    DEVICE void mix(const u32 (&weights)[PAIRS][BANDS][4], u32 values) {
        pin(sums);
        begin_products();
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            multiply_values(sums[0], weights[pair][0], matrix_descriptor(values, 1024, 8192) + pair * 128, 1);
        commit_products();
        await_products<0>();
        pin(sums);
    }
#else
    template <int PAIRS>
    DEVICE void score(float (&scores)[BANDS][32], u32 keys) const {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < BANDS * 32; i++) scores[i / 32][i % 32] = 0;
#pragma unroll
        for (int step = 0; step < DEPTH_STEPS; step++)
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++) {
                u32 k[4];
                load_matrices(k, keys + key_run_at(pair * 16 + lane / 16 * 8 + lane % 8, step * 2 + lane / 8 % 2));
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    mma(In(), scores[band] + pair * 8, q[band][step], k[0], k[1]);
                    mma(In(), scores[band] + pair * 8 + 4, q[band][step], k[2], k[3]);
                }
            }
    }

    template <int PAIRS>
    DEVICE void mix(const u32 (&weights)[PAIRS][BANDS][4], u32 values) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
#pragma unroll
            for (int step = 0; step < VALUE_STEPS; step++) {
                u32 v[4];
                load_matrices_transposed(v, values + key_run_at(pair * 16 + lane % 16, step * 2 + lane / 16));
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    mma(In(), sums[band] + step * 8, weights[pair][band], v[0], v[1]);
                    mma(In(), sums[band] + step * 8 + 4, weights[pair][band], v[2], v[3]);
                }
            }
    }
#endif

    // Takes in the first COUNT keys and values of a block, or those LEFT_OVER. A pair is two groups of eight keys.
    // `position` is that of this lane's first row, counted from the block's first key.
    template <int COUNT, bool LEFT_OVER>
    DEVICE void attend(u32 keys, u32 values, int valid, int position = 0) {
        constexpr int PAIRS = ADJUSTED ? ceil_div(COUNT, 32) * 2 : ceil_div(COUNT, 16);
        float scores[BANDS][32];
        score<PAIRS>(scores, keys);
        u32 weights[PAIRS][BANDS][4];
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
#pragma unroll
            for (int i = 0; i < PAIRS * 8; i++) {
                const int row = band * 2 + i % 2, j = i / 2;
                float& score = scores[band][in_row(i % 2, j)];
                if (!FOLD) score = adjust(capped(score * WHOLE_SCALE), row, j);
                if ((LEFT_OVER || LIMITED) && (key_of(j) >= valid || !sees(position + row * 8, key_of(j)))) score = -INFINITE;
            }
            softmax[band].weigh<PAIRS * 16>(scores[band]);
            softmax[band].rescale(sums[band]);
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++) as_factor(weights[pair][band], scores[band] + pair * 8);
        }
        mix<PAIRS>(weights, values);
    }

    // The warp's own query rows are free by now, and take the results on their way out.
    DEVICE void write(const Buffers& buffers, int head, u8* rows, In* out, int count) const {
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            auto staged = [&](u32 row, u32 column) { return (In*)(rows + (band * 16 + row) * PITCH) + column; };
            softmax[band].write(buffers, head, sums[band], staged, out + band * 16 * OUT_ROW_STRIDE, count - band * 16);
        }
    }
};

// The tile that this block takes in some round. Over a cache there is one round, and only the keys that it sees.
struct Tile {
    bool exists;
    int head, first_query, length, position = 0, first_block = 0, blocks = KEY_BLOCKS;
    DEVICE Tile(const Buffers& buffers, int round) : exists(blockIdx.x + round * BLOCKS < TILES) {
        const u32 index = buffers.hints.piece(blockIdx.x + round * BLOCKS, TILES);
        head = index / HEAD_TILES, first_query = index % HEAD_TILES * TILE_QUERIES;
        // The last queries see the most keys, so they start first.
        if (CACHED) head = blockIdx.x % HEADS, first_query = (HEAD_TILES - 1 - blockIdx.x / HEADS) * TILE_QUERIES;
        length = exists ? valid_keys(buffers, head) : 0;
        if (CACHED) {
            position = start_of(buffers, head) + first_query, first_block = first_visible(position) / 64;
            blocks = max(ceil_div(CAUSAL ? min(length, position + TILE_QUERIES) : length, 64) - first_block, 1);
        }
    }
};

// Offsets in shared memory. A step is one block of keys of one round.
DEVICE u32 keys_at(u32 step) { return step % STAGES * 128 * PITCH; }
DEVICE u32 values_at(u32 step) { return keys_at(step) + 64 * PITCH; }
DEVICE u32 queries_at(u32 round) { return (STAGES * 128 + round % 2 * TILE_QUERIES) * PITCH; }

DEVICE void load_step(const Buffers& buffers, u32 shared, u32 step, const Tile& current) {
    const int round = CACHED ? 0 : step / KEY_BLOCKS, block = CACHED ? step : step % KEY_BLOCKS;
    const Tile tile = CACHED ? current : Tile(buffers, round);
    if (CACHED ? block < tile.blocks : tile.exists) {
        const int key = (tile.first_block + block) * 64, keys = LIMITED || CACHED || KEYS % 64 ? tile.length - key : 64;
        if (block == 0)
            copy_rows<TILE_QUERIES, DEPTH, false>(shared + queries_at(round),
                                                  buffers.q + (q_offset(tile.head) + tile.first_query * Q_ROW_STRIDE),
                                                  Q_ROW_STRIDE, QUERIES - tile.first_query);
        copy_rows<64, DEPTH, true>(shared + keys_at(step), buffers.k + (k_offset(tile.head) + key * K_ROW_STRIDE),
                                   K_ROW_STRIDE, keys);
        copy_rows<64, VALUE_DEPTH, true>(shared + values_at(step),
                                         buffers.v + (v_offset(tile.head) + key * V_ROW_STRIDE), V_ROW_STRIDE, keys);
    }
    commit_copies();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) KERNEL(const Buffers buffers) {
    extern __shared__ __align__(1024) u8 memory[];
    const u32 shared = shared_address(memory);
    const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * BANDS * 16;

    await_inputs();
#pragma unroll
    for (int step = 0; step < LEAD; step++) load_step(buffers, shared, step, Tile(buffers, 0));
#pragma unroll 1
    for (int round = 0; round < (CACHED ? 1 : ceil_div(TILES, BLOCKS)); round++) {
        const Tile tile(buffers, round);
        if (!tile.exists) break;
        const int first_query = tile.first_query + warp_row, length = tile.length;
        const bool active = QUERIES % TILE_QUERIES == 0 || WARPGROUPS || first_query < QUERIES;
        const u32 own_queries = queries_at(round) + warp_row * PITCH;

        Queries own = {};
#pragma unroll
        for (int i = 0; i < BANDS * 2; i++) {
            own.softmax[i / 2].begin(buffers, tile.head);
#if BIASED || MASKED
            const int query = min(first_query + i * 8 + lane / 4, QUERIES - 1);
#endif
#if BIASED
            own.bias_rows[i] = buffers.bias + (bias_offset(tile.head) + query * BIAS_ROW_STRIDE);
#endif
#if MASKED
            own.mask_rows[i] = buffers.mask + (mask_offset(tile.head) + query * MASK_ROW_STRIDE);
#endif
        }
        // Gives the step, once its keys are here.
        auto await_block = [&](int block) {
            const u32 step = round * KEY_BLOCKS + block;
            if (LEAD == 0) __syncthreads(), load_step(buffers, shared, step, tile);
            await_copies<(LEAD > 0 ? LEAD - 1 : 0)>();
#if WARPGROUPS
            publish_to_products();
#endif
            __syncthreads();
            if (LEAD > 0 && (TILES > BLOCKS || LEAD < KEY_BLOCKS)) load_step(buffers, shared, step + LEAD, tile);
            else commit_copies();
#pragma unroll
            for (int i = 0; i < BANDS * DEPTH_STEPS && block == 0; i++)
                load_matrices(own.q[i / DEPTH_STEPS][i % DEPTH_STEPS], shared + own_queries +
                                                                           (i / DEPTH_STEPS * 16 + lane % 16) * PITCH +
                                                                           i % DEPTH_STEPS * 32 + lane / 16 * 16);
            if (SKIPS_HIDDEN && block == 0) own.bound_scores();
            return step;
        };
#if CACHED
#pragma unroll 1
        for (int block = 0; block < tile.blocks; block++) {
            const int key = (tile.first_block + block) * 64;
            own.fetch_adjustments<64, true>(key);
            const u32 step = await_block(block), keys = shared + keys_at(step), values = shared + values_at(step);
            if (!active) continue;
            if (key + 64 <= length && sees(tile.position, key + 63) && sees(tile.position + TILE_QUERIES - 1, key))
                own.attend<64, false>(keys, values, 64);
            else own.attend<64, true>(keys, values, length - key, tile.position + warp_row + lane / 4 - key);
        }
#else
#pragma unroll 1
        for (int block = 0; block < KEYS / 64; block++) {
            own.fetch_adjustments<64, false>(block * 64);
            const u32 step = await_block(block);
            if (LIMITED && block * 64 >= length) continue;
            if (SKIPS_HIDDEN && __syncthreads_and((!active || own.is_hidden()) && are_moderate<DEPTH>(memory + keys_at(step)) &&
                                                  are_moderate<VALUE_DEPTH>(memory + values_at(step))))
                continue;
            if (active) own.attend<64, false>(shared + keys_at(step), shared + values_at(step), length - block * 64);
        }
        if (MOST_LEFT_OVER > 0 && KEYS % 64 != 0) {
            constexpr int REST = MOST_LEFT_OVER > 0 ? MOST_LEFT_OVER : 64;
            own.fetch_adjustments<REST, true>(KEYS / 64 * 64);
            const u32 step = await_block(KEYS / 64);
            if (active) own.attend<REST, true>(shared + keys_at(step), shared + values_at(step), length - KEYS / 64 * 64);
        }
#endif
        own.write(buffers, tile.head, memory + own_queries,
                  buffers.out + (out_offset(tile.head) + first_query * OUT_ROW_STRIDE), QUERIES - first_query);
    }
}
