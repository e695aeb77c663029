// Attention of 16-bit floats with aligned heads on AMD's matrix cores. A wave takes 16 queries through the keys, a block
// of them at a time. Scores and results are made transposed, so that all of a lane's are for one query.

constexpr int THREADS = WARPS * WARP, TILE_QUERIES = WARPS * 16, BLOCK_KEYS = 32;
constexpr int STEPS = ceil_div(DEPTH, 16), PRODUCTS = ceil_div(VALUE_DEPTH, 32) * 2;
#define TILES ceil_div(QUERIES, TILE_QUERIES)

template <class Combine>
DEVICE float across_groups(float value, Combine combine) {
#pragma unroll
    for (int mask = 16; mask < WARP; mask *= 2) value = combine(value, exchange(value, mask));
    return value;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    // The padding spreads a column over the banks.
    __shared__ __align__(16) In keys[BLOCK_KEYS][STEPS * 16 + 8];
    __shared__ __align__(16) In values[PRODUCTS * 16][BLOCK_KEYS + 4];
    const int head = blockIdx.x / TILES, wanted = blockIdx.x % TILES * TILE_QUERIES + threadIdx.x / WARP * 16 + own_line();
    const int query = min(wanted, QUERIES - 1), position = start_of(buffers, head) + query;
    const int first_position = start_of(buffers, head) + blockIdx.x % TILES * TILE_QUERIES;
    const int length = min(valid_keys(buffers, head), CAUSAL ? first_position + TILE_QUERIES : KEYS);
    const In *const k = buffers.k + k_offset(head), *const v = buffers.v + v_offset(head);

    Fragment q[STEPS];
#pragma unroll
    for (int step = 0; step < STEPS; step++)
        q[step] = load_fragment(buffers.q + q_offset(head) + query * Q_ROW_STRIDE + step * 16, DEPTH - step * 16);

    Sums sums[PRODUCTS] = {};
    float top = sink_of(buffers, head), total = SINKS ? HEADROOM / (WARP / 16) : 0;
#pragma unroll 1
    for (int first = first_visible(first_position); first < length; first += BLOCK_KEYS) {
        __syncthreads();
        for (int i = threadIdx.x; i < BLOCK_KEYS * STEPS * 2; i += THREADS) {
            const int key = i / (STEPS * 2), d = i % (STEPS * 2) * 8;
            const bool exists = first + key < length && d < DEPTH;
            store(&keys[key][d], exists ? load<8>(k + (first + key) * K_ROW_STRIDE + d) : Vec<In, 8>{});
        }
        for (int i = threadIdx.x; i < BLOCK_KEYS * PRODUCTS * 2; i += THREADS) {
            const int key = i % BLOCK_KEYS, d = i / BLOCK_KEYS * 8;
            const bool exists = first + key < length && d < VALUE_DEPTH;
            store_each(&values[d][key], BLOCK_KEYS + 4, exists ? load<8>(v + (first + key) * V_ROW_STRIDE + d) : Vec<In, 8>{});
        }
        __syncthreads();

        Sums scores[BLOCK_KEYS / 16] = {};
        float highest = top;
#pragma unroll
        for (int part = 0; part < BLOCK_KEYS / 16; part++) {
#pragma unroll
            for (int step = 0; step < STEPS; step++)
                scores[part] = multiply_add(load_fragment(&keys[part * 16 + own_line()][step * 16]), q[step], scores[part]);
#pragma unroll
            for (int e = 0; e < SUMS; e++) {
                const int key = first + part * 16 + line_of_sum(e);
                const float score = scores[part][e] * (QUERY_SCALE * SCALE);
                scores[part][e] = key < length && sees(position, key) ? adjusted(buffers, score, head, query, key) : -INFINITE;
                highest = fmaxf(highest, scores[part][e]);
            }
        }
        highest = across_groups(highest, [](float a, float b) { return fmaxf(a, b); });
        const float base = highest == -INFINITE ? 0 : highest, decay = quick_exp(top - base);
        top = highest, total *= decay;
#pragma unroll
        for (int p = 0; p < PRODUCTS; p++) sums[p] *= decay;
#pragma unroll
        for (int part = 0; part < BLOCK_KEYS / 16; part++) {
#pragma unroll
            for (int e = 0; e < SUMS; e++) total += scores[part][e] = quick_exp(scores[part][e] - base) * HEADROOM;
            const Fragment shares = as_fragment(scores[part]);
#pragma unroll
            for (int p = 0; p < PRODUCTS; p++)
                sums[p] = multiply_add(load_fragment(&values[p / 2 * 32 + column_to_give(p % 2)][part * 16]), shares, sums[p]);
        }
    }
    total = across_groups(total, [](float a, float b) { return a + b; });
#pragma unroll
    for (int run = 0; run < PRODUCTS / 2 * RUNS; run++) {
        const int d = run / RUNS * 32 + column_of_run(run % RUNS);
        float results[8];
        read_run(sums + run / RUNS * 2, run % RUNS, results);
        if (wanted >= QUERIES || d >= VALUE_DEPTH) continue;
#pragma unroll
        for (int i = 0; i < 8; i++) results[i] = normalised(buffers, results[i], total, head, d + i);
        store(buffers.out + out_offset(head) + query * OUT_ROW_STRIDE + d, pack<In>(results));
    }
}
