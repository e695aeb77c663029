// Attention of 16-bit floats with aligned heads on AMD's matrix or dot instructions. A wave takes 16 queries through the
// keys, a block of them at a time. Scores and results are made transposed, so that all of a lane's are for one query.

constexpr int THREADS = WARPS * WARP, TILE_QUERIES = WARPS * 16, BLOCK_KEYS = 32;
constexpr int STEPS = ceil_div(DEPTH, STEP_RUNS * 8), PRODUCTS = ceil_div(VALUE_DEPTH, 32) * 2;
constexpr int KEY_RUNS = STEPS * STEP_RUNS, VALUE_RUNS = PRODUCTS * 2;
constexpr int KEY_LOADS = ceil_div(BLOCK_KEYS * KEY_RUNS, THREADS), VALUE_LOADS = ceil_div(BLOCK_KEYS * VALUE_RUNS, THREADS);
#define TILES ceil_div(QUERIES, TILE_QUERIES)

// A lane has 256 registers. What the sums leave goes first to its query, and then to the next block of keys and values.
constexpr int SUM_WORDS = PRODUCTS * SUMS, QUERY_WORDS = STEPS * FRAGMENT_RUNS * 4, SPARE_WORDS = 160;
constexpr bool HOLDS_QUERY = SUM_WORDS + QUERY_WORDS <= SPARE_WORDS;
// A load takes four words, and two for its address.
constexpr bool PREFETCHES = SUM_WORDS + QUERY_WORDS + 6 * (KEY_LOADS + VALUE_LOADS) <= SPARE_WORDS;

// The compiler would load many fragments ahead of their products, and spill where few registers are left for them.
DEVICE void stop_loading_ahead() {
    if constexpr (SUM_WORDS + QUERY_WORDS >= 96) __builtin_amdgcn_sched_barrier(0);
}

// Features d to d + 7 of a row of COUNT, with zeros past its end.
template <int COUNT>
DEVICE Vec<In, 8> features(const In* row, int d) {
    if (WIDTH == 8) return d < COUNT ? load<8>(row + d) : Vec<In, 8>{};
    const Vec<In, 4> low = d < COUNT ? load<4>(row + d) : Vec<In, 4>{}, high = d + 4 < COUNT ? load<4>(row + d + 4) : Vec<In, 4>{};
    return {{low.word[0], low.word[1], high.word[0], high.word[1]}};
}

template <class Combine>
DEVICE float across_groups(float value, Combine combine) {
#pragma unroll
    for (int mask = 16; mask < WARP; mask *= 2) value = combine(value, exchange(value, mask));
    return value;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    // The padding spreads a column over the banks.
    __shared__ __align__(16) In keys[BLOCK_KEYS][KEY_RUNS * 8 + 8];
    __shared__ __align__(16) In values[PRODUCTS * 16][BLOCK_KEYS + 8];
    const int head = blockIdx.x / TILES, wanted = blockIdx.x % TILES * TILE_QUERIES + threadIdx.x / WARP * 16 + own_line();
    const int query = min(wanted, QUERIES - 1), position = start_of(buffers, head) + query;
    const int first_position = start_of(buffers, head) + blockIdx.x % TILES * TILE_QUERIES;
    const int length = min(valid_keys(buffers, head), CAUSAL ? first_position + TILE_QUERIES : KEYS);
    const In *const k = buffers.k + k_offset(head), *const v = buffers.v + v_offset(head);
    const In* const q = buffers.q + q_offset(head) + query * Q_ROW_STRIDE;

    auto read_query = [&](int run) { return features<DEPTH>(q, run * 8); };
    Fragment held_query[STEPS];
#pragma unroll
    for (int step = 0; step < (HOLDS_QUERY ? STEPS : 0); step++) held_query[step] = load_fragment(read_query, step);

    // Run `i` of the block that starts at `first`. Neighbouring threads take a key's runs, but the same run of values,
    // which are transposed.
    auto load_key = [&](int first, u32 i) {
        const int key = first + i / KEY_RUNS, d = i % KEY_RUNS * 8;
        return key < length ? features<DEPTH>(k + key * K_ROW_STRIDE, d) : Vec<In, 8>{};
    };
    auto load_value = [&](int first, u32 i) {
        const int key = first + i % BLOCK_KEYS, d = i / BLOCK_KEYS * 8;
        return key < length ? features<VALUE_DEPTH>(v + key * V_ROW_STRIDE, d) : Vec<In, 8>{};
    };
    Vec<In, 8> next_keys[KEY_LOADS], next_values[VALUE_LOADS];
    auto prefetch_block = [&](int first) {
#pragma unroll
        for (int n = 0; n < KEY_LOADS; n++) next_keys[n] = load_key(first, n * THREADS + threadIdx.x);
#pragma unroll
        for (int n = 0; n < VALUE_LOADS; n++) next_values[n] = load_value(first, n * THREADS + threadIdx.x);
    };
    if constexpr (PREFETCHES) prefetch_block(first_visible(first_position));

    Sums sums[PRODUCTS][1] = {};
    float top = sink_of(buffers, head), total = SINKS;
#pragma unroll 1
    for (int first = first_visible(first_position); first < length; first += BLOCK_KEYS) {
        __syncthreads();
#pragma unroll(PREFETCHES ? KEY_LOADS : 2)
        for (int n = 0; n < KEY_LOADS; n++) {
            const u32 i = n * THREADS + threadIdx.x;
            if (BLOCK_KEYS * KEY_RUNS % THREADS != 0 && i >= BLOCK_KEYS * KEY_RUNS) break;
            store(&keys[line_of_column(i / KEY_RUNS)][i % KEY_RUNS * 8], PREFETCHES ? next_keys[n] : load_key(first, i));
        }
#pragma unroll(PREFETCHES ? VALUE_LOADS : 2)
        for (int n = 0; n < VALUE_LOADS; n++) {
            const u32 i = n * THREADS + threadIdx.x;
            if (BLOCK_KEYS * VALUE_RUNS % THREADS != 0 && i >= BLOCK_KEYS * VALUE_RUNS) break;
            const Vec<In, 8> run = PREFETCHES ? next_values[n] : load_value(first, i);
#pragma unroll
            for (int d = 0; d < 8; d++) values[line_of_column(i / BLOCK_KEYS * 8 + d)][i % BLOCK_KEYS].bits = run.bits(d);
        }
        __syncthreads();
        if constexpr (PREFETCHES) prefetch_block(first + BLOCK_KEYS);

        Sums products[2][1] = {};
#pragma unroll(HOLDS_QUERY ? STEPS : 1)
        for (int step = 0; step < STEPS; step++) {
            const Fragment own[1] = {HOLDS_QUERY ? held_query[step] : load_fragment(read_query, step)};
#pragma unroll
            for (int p = 0; p < 2; p++)
                multiply_add<In, In>([&](int line, int run) { return load<8>(&keys[p * 16 + line][run * 8]); }, step, own, products[p]);
            stop_loading_ahead();
        }
        float scores[RUNS][8], highest = top;
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            read_run(products[0][0], products[1][0], run, scores[run]);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const int key = first + column_of_run(run) + i;
                const float score = scores[run][i] * (QUERY_SCALE * SCALE);
                scores[run][i] = key < length && sees(position, key) ? adjusted(buffers, score, head, query, key) : -INFINITE;
                highest = fmaxf(highest, scores[run][i]);
            }
        }
        highest = across_groups(highest, [](float a, float b) { return fmaxf(a, b); });
        const float base = highest == -INFINITE ? 0 : highest, decay = weight_of(top - base), kept = total * decay;
        float added = 0;
#pragma unroll
        for (int i = 0; i < RUNS * 8; i++) added += scores[i / 8][i % 8] = weight_of(scores[i / 8][i % 8] - base);
        top = highest, total = kept + across_groups(added, [](float a, float b) { return a + b; });
        const float inverse = inverse_total(total);
#pragma unroll
        for (int p = 0; p < PRODUCTS; p++) sums[p][0] *= KEEPS_SUMS ? decay : kept * inverse;
#pragma unroll
        for (int step = 0; step < RUNS; step++) {
#pragma unroll
            for (int i = 0; i < 8 && !KEEPS_SUMS; i++) scores[step][i] *= inverse;
            const Fragment shares[1] = {as_fragment(pack<In>(scores[step]).word)};
#pragma unroll
            for (int p = 0; p < PRODUCTS; p++) {
                multiply_add<In, In>([&](int line, int run) { return load<8>(&values[p * 16 + line][run * 8]); }, step, shares, sums[p]);
                if (p % 2 == 1) stop_loading_ahead();
            }
        }
    }
    const float factor = KEEPS_SUMS ? inverse_total(total) : 1;
#pragma unroll
    for (int run = 0; run < PRODUCTS / 2 * RUNS; run++) {
        const int d = run / RUNS * 32 + column_of_run(run % RUNS);
        float results[8];
        read_run(sums[run / RUNS * 2][0], sums[run / RUNS * 2 + 1][0], run % RUNS, results);
        if (wanted >= QUERIES || d >= VALUE_DEPTH) continue;
#pragma unroll
        for (int i = 0; i < 8; i++) results[i] = result_of(buffers, results[i] * factor, total, head, min(d + i, VALUE_DEPTH - 1));
        In* const out = buffers.out + out_offset(head) + query * OUT_ROW_STRIDE + d;
        if (WIDTH == 8) store(out, pack<In>(results));
        else store_each(out, 1, pack<In>(results), 0, VALUE_DEPTH - d);
    }
}
