// Makes the records of `survey.cuh`, one to a block.

constexpr int TERM_RECORDS = HEADS / BATCH_HEADS * HEAD_TILES * KEY_BLOCKS, ROW_RUNS = BLOCK_KEYS / 8;

// Gives every thread the greatest of each of three values.
DEVICE void block_max(float (&values)[3]) {
    __shared__ float partial[THREADS / WARP][3];
#pragma unroll
    for (int i = 0; i < 3; i++) {
        values[i] = warp_max(values[i] == values[i] ? values[i] : INFINITE);
        if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP][i] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 3 * THREADS / WARP; i++) values[i % 3] = fmaxf(values[i % 3], partial[i / 3][i % 3]);
}

DEVICE void survey_terms(const Buffers& buffers, int head, int tile, int block) {
    // Past the end, a thread repeats the last row or the last run.
    const int key = min(block * BLOCK_KEYS + (int)threadIdx.x % ROW_RUNS * 8, KEYS - 8);
    float highest = -INFINITE, floor = INFINITE, change = 0;
#pragma unroll
    for (int first = 0; first < TILE_QUERIES; first += THREADS / ROW_RUNS) {
        const int query = min(tile * TILE_QUERIES + first + (int)threadIdx.x / ROW_RUNS, QUERIES - 1);
        float row_highest = -INFINITE;
#if BIASED
        const Vec<In, 8> bias = load<8>(buffers.bias + (bias_offset(head) + query * BIAS_ROW_STRIDE + key));
#endif
#if MASKED
        const Vec<bool, 8> mask = load<8>(buffers.mask + (mask_offset(head) + query * MASK_ROW_STRIDE + key));
#endif
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float term = 0;
#if MASKED
            if (!mask[i]) term = FILL, change = 1;
#endif
#if BIASED
            term += bias[i], change = maximum(change, fabsf(bias[i]));
#endif
            row_highest = maximum(row_highest, term);
        }
#pragma unroll
        for (int mask = 1; mask < ROW_RUNS; mask *= 2) row_highest = maximum(row_highest, exchange(row_highest, mask));
        highest = maximum(highest, row_highest), floor = minimum(floor, row_highest);
    }
    float values[3] = {highest, -floor, change};
    block_max(values);
    if (threadIdx.x == 0) terms_of(buffers, head, tile)[block] = {values[0], -values[1], values[2] == 0};
}

template <int WIDTH>
DEVICE float largest_magnitude(const In* rows, Index stride, int count, int block) {
    constexpr int RUNS = WIDTH / 8;
    // Magnitudes are ordered as their bits are, with NaNs last.
    u32 largest = 0;
#pragma unroll
    for (int first = 0; first < BLOCK_KEYS * RUNS; first += THREADS) {
        const int i = first + threadIdx.x, row = min(block * BLOCK_KEYS + i / RUNS, count - 1);
        const Vec<In, 8> run = load<8>(rows + (row * stride + i % RUNS * 8));
#pragma unroll
        for (int word = 0; word < 4; word++) largest = __vmaxu2(largest, run.word[word] & 0x7fff7fffu);
    }
    return widen(In(), max(largest >> 16, largest & 0xffff), 0);
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_inputs();
    if (blockIdx.x < TERM_RECORDS) {
        const int tile = blockIdx.x / KEY_BLOCKS;
        return survey_terms(buffers, tile / HEAD_TILES * BATCH_HEADS, tile % HEAD_TILES, blockIdx.x % KEY_BLOCKS);
    }
    const int head = (blockIdx.x - TERM_RECORDS) / ROW_BLOCKS, block = (blockIdx.x - TERM_RECORDS) % ROW_BLOCKS;
    float values[3] = {largest_magnitude<DEPTH>(buffers.q + q_offset(head), Q_ROW_STRIDE, QUERIES, block),
                       largest_magnitude<DEPTH>(buffers.k + k_offset(head), K_ROW_STRIDE, KEYS, block),
                       largest_magnitude<VALUE_DEPTH>(buffers.v + v_offset(head), V_ROW_STRIDE, KEYS, block)};
    block_max(values);
    if (threadIdx.x == 0) magnitudes_of(buffers, head)[block] = {values[0], values[1], values[2]};
}
