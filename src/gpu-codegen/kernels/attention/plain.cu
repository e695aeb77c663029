// Attention of any float type, strides and head size, without tensor cores. A warp takes ROWS queries through the
// keys, a warp's width at a time: a lane holds one key while scoring, and some columns while mixing values.

constexpr int THREADS = WARPS * WARP, TILE_QUERIES = WARPS * ROWS;
#define TILES ceil_div(QUERIES, TILE_QUERIES)
constexpr int COLUMNS = ceil_div(VALUE_DEPTH, WARP);
// Heads are staged in slices, so that shared memory does not limit their size.
constexpr int SLICE = 64;
typedef Value<In> Real;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    __shared__ Real queries[TILE_QUERIES][SLICE], keys[WARP][SLICE + 1];
    const int lane = threadIdx.x % WARP, warp_row = threadIdx.x / WARP * ROWS;
    const int head = blockIdx.x / TILES, tile_query = blockIdx.x % TILES * TILE_QUERIES;
    const In *const q = buffers.q + q_offset(head), *const k = buffers.k + k_offset(head),
                    *const v = buffers.v + v_offset(head);

    Real means[ROWS][COLUMNS] = {}, total[ROWS], top[ROWS];

    await_inputs();
#pragma unroll
    for (int r = 0; r < ROWS; r++) top[r] = sink_of(buffers, head), total[r] = SINKS;
    const int start = start_of(buffers, head);
    const int length = min(valid_keys(buffers, head), CAUSAL ? start + tile_query + TILE_QUERIES : KEYS);
    const int begin = first_visible(start + tile_query);
    for (int first_key = begin; first_key < length; first_key += WARP) {
        Real scores[ROWS] = {};
        for (int first = 0; first < DEPTH; first += SLICE) {
            __syncthreads();
            for (int i = threadIdx.x; i < WARP * SLICE; i += THREADS) {
                const int key = first_key + i / SLICE, d = first + i % SLICE;
                keys[i / SLICE][i % SLICE] =
                    key < length && d < DEPTH ? load<1>(k + key * K_ROW_STRIDE + d * K_DEPTH_STRIDE)[0] : 0;
            }
            if (first_key == begin || DEPTH > SLICE)
                for (int i = threadIdx.x; i < TILE_QUERIES * SLICE; i += THREADS) {
                    const int query = min(tile_query + i / SLICE, QUERIES - 1), d = first + i % SLICE;
                    queries[i / SLICE][i % SLICE] =
                        d < DEPTH ? load<1>(q + query * Q_ROW_STRIDE + d * Q_DEPTH_STRIDE)[0] * QUERY_SCALE : 0;
                }
            __syncthreads();
#pragma unroll 8
            for (int d = 0; d < smaller(SLICE, DEPTH); d++)
#pragma unroll
                for (int r = 0; r < ROWS; r++) scores[r] += queries[warp_row + r][d] * keys[lane][d];
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int query = min(tile_query + warp_row + r, QUERIES - 1), key = first_key + lane;
            const bool is_visible = key < length && sees(start + query, key);
            const Real score = is_visible ? adjusted(buffers, scores[r] * SCALE, head, query, key) : -INFINITE;
            Real highest = fmax(top[r], score);
            for (int mask = 1; mask < WARP; mask *= 2) highest = fmax(highest, exchange(highest, mask));
            const Real base = highest == -INFINITE ? 0 : highest, kept = total[r] * exp(top[r] - base);
            const Real weight = exp(score - base);
            Real added = weight;
            for (int mask = 1; mask < WARP; mask *= 2) added += exchange(added, mask);
            top[r] = highest, total[r] = kept + added;
            const Real inverse = inverse_total(total[r]);
            scores[r] = weight * inverse;
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) means[r][c] *= kept * inverse;
        }
#pragma unroll 8
        for (int i = 0; i < min(WARP, length - first_key); i++)
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) {
                const int d = min(c * WARP + lane, VALUE_DEPTH - 1);
                const Real value = load<1>(v + (first_key + i) * V_ROW_STRIDE + d * V_DEPTH_STRIDE)[0];
#pragma unroll
                for (int r = 0; r < ROWS; r++) means[r][c] += from_lane(scores[r], i) * value;
            }
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const int query = tile_query + warp_row + r;
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            const int d = c * WARP + lane;
            if (query >= QUERIES || d >= VALUE_DEPTH) continue;
            const Real result[1] = {result_of(buffers, means[r][c], total[r], head, d)};
            store(buffers.out + out_offset(head) + query * OUT_ROW_STRIDE + d * OUT_DEPTH_STRIDE, pack<In>(result));
        }
    }
}
