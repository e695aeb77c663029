// Attention of floats on tensor cores, by 3xTF32. A warp takes 16 queries through the keys, 32 at a time.
//
// A product may take its k and its columns in any order, so both are permuted such that a lane reads four neighbouring
// features at a time, and has eight neighbouring results in each 32.

constexpr int THREADS = WARPS * 32, TILE_QUERIES = WARPS * 16, BLOCK_KEYS = 32;
constexpr int SLICES = ceil_div(DEPTH, 16), GROUPS = ceil_div(VALUE_DEPTH, 32);
// In floats. These put what eight lanes read together into different banks.
constexpr int KEY_PITCH = (SLICES | 1) * 16, VALUE_PITCH = GROUPS * 32 + 4;
constexpr int STAGE_FLOATS = BLOCK_KEYS * (KEY_PITCH + VALUE_PITCH);
#define TILES ceil_div(QUERIES, TILE_QUERIES)

struct LeftParts {
    u32 high[4], low[4];
    DEVICE LeftParts(float a, float b, float c, float d) {
        const float values[4] = {a, b, c, d};
#pragma unroll
        for (int i = 0; i < 4; i++) split_float(__float_as_uint(values[i]), high[i], low[i]);
    }
};

DEVICE void mma_tf32(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Adds a[16x8] b[8x8]. The small terms have sums of their own, which spares the large ones two roundings.
DEVICE void multiply_add(float* large, float* small, const LeftParts& a, u32 b0, u32 b1) {
    u32 high[2], low[2];
    split_float(b0, high[0], low[0]), split_float(b1, high[1], low[1]);
    mma_tf32(small, a.low, high[0], high[1]);
    mma_tf32(large, a.high, high[0], high[1]);
    mma_tf32(small, a.high, low[0], low[1]);
}

// Copies a block of rows, with zeros beyond `count` rows and COLUMNS columns.
template <int COLUMNS, int PADDED_COLUMNS, int PITCH>
DEVICE void copy_block(float* to, const float* from, Index stride, int count) {
    constexpr int RUNS = PADDED_COLUMNS / 4;
#pragma unroll
    for (int first = 0; first < BLOCK_KEYS * RUNS; first += THREADS) {
        const int row = (first + threadIdx.x) / RUNS, column = (first + threadIdx.x) % RUNS * 4;
        if (first + THREADS <= BLOCK_KEYS * RUNS || row < BLOCK_KEYS)
            copy_async(shared_address(to + row * PITCH + column), from + (row * stride + column),
                       row < count && column < COLUMNS);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    extern __shared__ __align__(16) float memory[];
    const int line = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
    const u32 tile = buffers.hints.block();
    const int head = tile / TILES, tile_query = tile % TILES * TILE_QUERIES;
    // This lane has a part of two rows, eight apart.
    auto wanted = [&](int row) -> int { return tile_query + threadIdx.x / 32 * 16 + row * 8 + line; };
    auto query = [&](int row) { return min(wanted(row), QUERIES - 1); };

    await_inputs();
    const int start = start_of(buffers, head), begin = first_visible(start + tile_query);
    const int length = min(valid_keys(buffers, head), CAUSAL ? start + tile_query + TILE_QUERIES : KEYS);
    auto load_block = [&](int first, float* to) {
        if (first < length) {
            copy_block<DEPTH, SLICES * 16, KEY_PITCH>(to, buffers.k + (k_offset(head) + first * K_ROW_STRIDE),
                                                      K_ROW_STRIDE, length - first);
            copy_block<VALUE_DEPTH, GROUPS * 32, VALUE_PITCH>(to + BLOCK_KEYS * KEY_PITCH,
                                                              buffers.v + (v_offset(head) + first * V_ROW_STRIDE),
                                                              V_ROW_STRIDE, length - first);
        }
        commit_copies();
    };
    load_block(begin, memory);

    Vec<float, 4> q[SLICES][2] = {};
#pragma unroll
    for (int i = 0; i < SLICES * 2; i++)
        if (i / 2 * 16 + quad * 4 < DEPTH)
            q[i / 2][i % 2] =
                load<4>(buffers.q + (q_offset(head) + query(i % 2) * Q_ROW_STRIDE + i / 2 * 16 + quad * 4));
    float sums[GROUPS * 16] = {}, top[2], total[2];
    top[0] = top[1] = sink_of(buffers, head), total[0] = total[1] = SINKS ? 0.25f : 0;

#pragma unroll 1
    for (int first = begin, stage = 0; first < length; first += BLOCK_KEYS, stage ^= 1) {
        await_copies<0>();
        __syncthreads();
        load_block(first + BLOCK_KEYS, memory + (stage ^ 1) * STAGE_FLOATS);
        const float *const keys = memory + stage * STAGE_FLOATS, *const values = keys + BLOCK_KEYS * KEY_PITCH;

        float scores[16] = {}, small[16] = {};
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            auto parts = [&](int i) {
                const Vec<float, 4>(&own)[2] = q[slice];
                return LeftParts(own[0][i] * QUERY_SCALE, own[1][i] * QUERY_SCALE, own[0][i + 1] * QUERY_SCALE,
                                 own[1][i + 1] * QUERY_SCALE);
            };
            const LeftParts left[2] = {parts(0), parts(2)};
#pragma unroll
            for (int n = 0; n < 4; n++) {
                const Vec<float, 4> k = load<4>(keys + (n * 8 + line) * KEY_PITCH + slice * 16 + quad * 4);
#pragma unroll
                for (int i = 0; i < 2; i++)
                    multiply_add(scores + n * 4, small + n * 4, left[i], k.word[2 * i], k.word[2 * i + 1]);
            }
        }

        float decay[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float highest = top[row];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                const int at = j / 2 * 4 + row * 2 + j % 2, key = first + j / 2 * 8 + quad * 2 + j % 2;
                const float score = sum_of_products(scores[at] + small[at], SLICES * 2) * SCALE;
                const bool is_visible = key < length && sees(start + query(row), key);
                // Terms that overflow may do so with the wrong sign, so an infinite score is made NaN.
                scores[at] = is_visible ? adjusted(buffers, fmaf(score, 0.f, score), head, query(row), key) : -INFINITE;
                highest = fmaxf(highest, scores[at]);
            }
            highest = quad_max(highest);
            const float base = highest == -INFINITE ? 0 : highest;
            decay[row] = exp(top[row] - base), top[row] = highest, total[row] *= decay[row];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                float& score = scores[j / 2 * 4 + row * 2 + j % 2];
                total[row] += score = exp(score - base);
            }
        }

#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            float large[16] = {}, small[16] = {};
#pragma unroll
            for (int step = 0; step < 4; step++) {
                const float* const weights = scores + step * 4;
                const LeftParts left(weights[0], weights[2], weights[1], weights[3]);
                const float* const at = values + (step * 8 + quad * 2) * VALUE_PITCH + group * 32 + line * 4;
                const Vec<float, 4> even = load<4>(at), odd = load<4>(at + VALUE_PITCH);
#pragma unroll
                for (int n = 0; n < 4; n++) multiply_add(large + n * 4, small + n * 4, left, even.word[n], odd.word[n]);
            }
#pragma unroll
            for (int i = 0; i < 16; i++)
                sums[group * 16 + i] = fmaf(sums[group * 16 + i], decay[i / 2 % 2], large[i] + small[i]);
        }
    }

    total[0] = quad_sum(total[0]), total[1] = quad_sum(total[1]);
#pragma unroll
    for (int i = 0; i < GROUPS * 16; i++)
        sums[i] = sum_of_products(sums[i], 4) * (MASKED_ROWS_ARE_ZERO && total[i / 2 % 2] == 0 ? 1 : 1 / total[i / 2 % 2]);
    recompute_non_finite(sums, [&](int i) {
        const int row = i / 2 % 2, d = i / 16 * 32 + quad * 8 + i % 2 * 4 + i / 4 % 4;
        return wanted(row) < QUERIES && d < VALUE_DEPTH ? recomputed(buffers, head, wanted(row), d) : 0;
    });
#pragma unroll
    for (int i = 0; i < GROUPS * 2; i++) {
        const int row = i % 2, d = i / 2 * 32 + quad * 8;
        float run[8];
#pragma unroll
        for (int j = 0; j < 8; j++) run[j] = sums[i / 2 * 16 + j % 4 * 4 + row * 2 + j / 4];
        if (wanted(row) < QUERIES && d < VALUE_DEPTH)
            store(buffers.out + (out_offset(head) + wanted(row) * OUT_ROW_STRIDE + d), pack<float>(run));
    }
}
