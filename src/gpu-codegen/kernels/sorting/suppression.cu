// Non-maximum suppression of ROWS rows of BOXES candidates each, which have been sorted by score.
//
// The greedy choice is serial, so it goes CHUNK candidates at a time. For each chunk the whole device compares the
// candidates with the boxes kept so far and with each other, and then one block for each row resolves the chunk.

constexpr int WORDS = CHUNK / 32;

// A candidate that the score threshold drops has the greatest key.
DEVICE bool is_candidate(const Buffers& buffers, Index row, Index at) {
    return at < BOXES && buffers.sorted[(i64)row * SORTED_PITCH + at].key != ~(Key)0;
}

DEVICE float area_of(float top, float bottom, float left, float right) {
    return __fmul_rn(bottom - top > 0 ? bottom - top : 0, right - left > 0 ? right - left : 0);
}

// Whether the intersection over union is above `most`. Each step is rounded, so that it meets a threshold exactly.
DEVICE bool overlaps(Box a, Box b, float most) {
    const float common = area_of(a.top > b.top ? a.top : b.top, a.bottom < b.bottom ? a.bottom : b.bottom,
                                 a.left > b.left ? a.left : b.left, a.right < b.right ? a.right : b.right);
    if (!(common > 0)) return !(0 <= most);
    const float both = area_of(a.top, a.bottom, a.left, a.right) + area_of(b.top, b.bottom, b.left, b.right);
    return !(common / (both - common) <= most);
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_inputs();
#if STEP == GATHER
    // Puts the boxes in sorted order, as their edges.
    const Index index = (Index)blockIdx.x * THREADS + threadIdx.x, row = index / BOXES;
    if (row >= ROWS) return;
    const u32 position = buffers.sorted[(i64)row * SORTED_PITCH + index % BOXES].position;
    const In0* const given = buffers.x0 + row / CLASSES * BATCH_STEP + position * BOX_STEP;
    float edges[2][2];
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        const float a = load<1>(given + axis * EDGE_STEP)[0], b = load<1>(given + (axis + 2) * EDGE_STEP)[0];
        edges[axis][0] = CENTERED ? a - b / 2 : fmin(a, b), edges[axis][1] = CENTERED ? a + b / 2 : fmax(a, b);
    }
    buffers.boxes[index] = {edges[0][0], edges[0][1], edges[1][0], edges[1][1]};
    if (index % BOXES == 0) buffers.kept_counts[row] = 0;

#elif STEP == COMPARE
    // Each 32 threads take one candidate. They leave the earlier candidates of the chunk that it overlaps, and set its
    // own bit if a box that has been kept suppresses it.
    const Index task = (Index)blockIdx.x * (THREADS / 32) + threadIdx.x / 32, row = task / SLOTS;
    const int own = task % SLOTS, lane = threadIdx.x % 32;
    const bool is_live = row < ROWS && is_candidate(buffers, row, FIRST + own) && buffers.kept_counts[row] < LIMIT;
    u32 word = 0, is_suppressed = 0;
    if (is_live) {
        const float most = load<1>(buffers.x2)[0];
        const Box* const chunk = buffers.boxes + (i64)row * BOXES + FIRST;
        const Box box = chunk[own];
        const u32 kept = buffers.kept_counts[row];
#pragma unroll 4
        for (u32 i = lane; i < kept; i += 32) is_suppressed |= overlaps(buffers.kept[(i64)row * LIMIT + i], box, most);
        // Candidate 32 b + w is bit b of word w, so that neighbouring threads read neighbouring boxes.
#pragma unroll 4
        for (int i = lane; i < own; i += 32) word |= (u32)overlaps(chunk[i], box, most) << i / 32;
    }
    for (int mask = 1; mask < 32; mask *= 2) is_suppressed |= exchange(is_suppressed, mask);
    if (lane == own % 32) word |= is_suppressed << own / 32;
    if (is_live) buffers.overlapped[((i64)row * WORDS + lane) * SLOTS + own] = word;

#elif STEP == RESOLVE
    // A candidate is dropped once an earlier one that it overlaps is kept, and kept once all of those are dropped.
    __shared__ u32 kept[WORDS], dropped[WORDS], last_open_round;
    const Index row = blockIdx.x;
    const int own = threadIdx.x;
    const u32 kept_before = buffers.kept_counts[row], bit = 1u << own / 32;
    if (!is_candidate(buffers, row, FIRST) || kept_before >= LIMIT) return;
    if (own < WORDS) kept[own] = dropped[own] = last_open_round = 0;
    bool is_open = is_candidate(buffers, row, FIRST + own), is_kept = false, is_dropped = false;
    u32 earlier[WORDS];
#pragma unroll
    for (int w = 0; w < WORDS; w++) {
        earlier[w] = is_open ? buffers.overlapped[((i64)row * WORDS + w) * SLOTS + own] : 0;
        is_dropped |= w == own % 32 && (earlier[w] & bit);
    }
    __syncthreads();
    for (u32 round = 1; last_open_round == round - 1; round++) {
        u32 undecided = 0;
        if (is_open)
#pragma unroll
            for (int w = 0; w < WORDS; w++) is_dropped |= (earlier[w] & kept[w]) != 0, undecided |= earlier[w] & ~dropped[w];
        __syncthreads();
        if (is_open && (is_dropped || !undecided)) {
            is_open = false, is_kept = !is_dropped;
            atomicOr(is_kept ? &kept[own % 32] : &dropped[own % 32], bit);
        }
        if (is_open) last_open_round = round;
        __syncthreads();
    }
    u32 total;
    const u32 place = kept_before + sum_before(is_kept, total);
    if (is_kept && place < LIMIT) {
        buffers.kept[(i64)row * LIMIT + place] = buffers.boxes[(i64)row * BOXES + FIRST + own];
        buffers.picks[(i64)row * LIMIT + place] = buffers.sorted[(i64)row * SORTED_PITCH + FIRST + own].position;
    }
    if (own == 0) buffers.kept_counts[row] = min(kept_before + total, (u32)LIMIT);

#elif STEP == WRITE
    // The rows' picks follow each other, and each unused place puts a row of zeros at the end.
    const int parts = ceil_div(LIMIT, THREADS);
    const Index row = blockIdx.x / parts, place = (Index)(blockIdx.x % parts) * THREADS + threadIdx.x;
    const u32 before = sum_of_first(buffers.kept_counts, row), count = buffers.kept_counts[row];
    if (place >= LIMIT) return;
    const bool is_pick = place < count;
    i64* const out = buffers.out + 3 * (is_pick ? (i64)before + place : (i64)(ROWS - row) * LIMIT - 1 + before + count - place);
    out[0] = is_pick ? row / CLASSES : 0, out[1] = is_pick ? row % CLASSES : 0;
    out[2] = is_pick ? buffers.picks[(i64)row * LIMIT + place] : 0;
    if (row == ROWS - 1 && place == 0) *buffers.out1 = before + count;
#endif
}
