// Attention for few queries. A block takes ROWS heads that share their keys, one query, and a part of the keys. A team
// of LANES threads takes one key at a time, eight features to a thread, so every key is read once and in whole lines.

constexpr int WARPS = THREADS / WARP, UNROLL = AT_ONCE / TEAMS, HEAD_TILES = ceil_div(GROUP, ROWS);

#if !CACHED
DEVICE Vec<In, 8> rotated_query(const Buffers& buffers, int head, int query, int d) {
    return load<8>(buffers.q + (q_offset(head) + query * Q_ROW_STRIDE + d));
}
DEVICE Vec<In, 8> past_key(const Buffers& buffers, int head, int key, int d) {
    return load<8>(buffers.k + (k_offset(head) + key * K_ROW_STRIDE + d));
}
DEVICE Vec<In, 8> past_value(const Buffers& buffers, int head, int key, int d) {
    return load<8>(buffers.v + (v_offset(head) + key * V_ROW_STRIDE + d));
}
#endif

DEVICE void attend(const Buffers& buffers) {
    __shared__ float partials[ROWS][WARPS][PARTIAL_FLOATS];
    // The first splits come first, because the later ones may have nothing to do.
    const int tiles = HEADS / GROUP * HEAD_TILES * QUERIES, split = blockIdx.x / tiles, tile = blockIdx.x % tiles;
    const int query = tile / HEAD_TILES % QUERIES, in_group = tile % HEAD_TILES * ROWS;
    const int head = tile / HEAD_TILES / QUERIES * GROUP + in_group, rows = min(ROWS, GROUP - in_group);
    const int team = threadIdx.x / LANES, d = threadIdx.x % LANES * 8;

    Vec<In, 8> queries[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) queries[r] = d < DEPTH ? rotated_query(buffers, head + min(r, rows - 1), query, d) : Vec<In, 8>{};
#if CACHED
    const bool writes = query == 0 && in_group == 0 && has_room(buffers, head);
#endif
    const Division division(buffers, head);
    if (split >= division.used) return;
    const int from = division.begin + split * division.each, to = min(from + division.each, division.end);

    float means[ROWS][8] = {}, total[ROWS] = {}, top[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) top[r] = -INFINITE;

#pragma unroll 1
    for (int first = from; first < to; first += AT_ONCE) {
        Vec<In, 8> k[UNROLL] = {}, v[UNROLL] = {};
        bool is_visible[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const int key = first + u * TEAMS + team;
            is_visible[u] = key < min(to, division.length) && sees(division.start + query, key);
            if (!is_visible[u] || (CACHED && (u32)(key - division.start) < (u32)QUERIES)) continue;
            if (d < DEPTH) k[u] = past_key(buffers, head, key, d);
            if (d < VALUE_DEPTH) v[u] = past_value(buffers, head, key, d);
        }
#if CACHED
        // A team's keys are TEAMS apart, which is more than the new ones, so at most one of them is new.
        const int skipped = ceil_div(max(division.start - first - team, 0), TEAMS), fresh = first + skipped * TEAMS + team;
        if (skipped < UNROLL && fresh < min(to, division.start + QUERIES)) {
            const Vec<In, 8> key = new_key(buffers, head, fresh - division.start, min(d, DEPTH - 8));
            const Vec<In, 8> value = new_value(buffers, head, fresh - division.start, min(d, VALUE_DEPTH - 8));
            if (writes && d < DEPTH) store_key(buffers, head, fresh, d, key);
            if (writes && d < VALUE_DEPTH) store_value(buffers, head, fresh, d, value);
#pragma unroll
            for (int u = 0; u < UNROLL; u++)
                if (u == skipped && is_visible[u]) k[u] = d < DEPTH ? key : Vec<In, 8>{}, v[u] = value;
        }
#endif
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            float scores[UNROLL] = {}, highest = top[r];
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
#pragma unroll
                for (int i = 0; i < 8; i++) scores[u] += queries[r][i] * QUERY_SCALE * k[u][i];
#pragma unroll
                for (int mask = 1; mask < LANES; mask *= 2) scores[u] += exchange(scores[u], mask);
                const int key = first + u * TEAMS + team;
                scores[u] = is_visible[u] ? adjusted(buffers, scores[u] * SCALE, head + min(r, rows - 1), query, key) : -INFINITE;
                highest = fmaxf(highest, scores[u]);
            }
            const float base = highest == -INFINITE ? 0 : highest, kept = total[r] * weight_of(top[r] - base);
            top[r] = highest, total[r] = kept;
#pragma unroll
            for (int u = 0; u < UNROLL; u++) total[r] += scores[u] = weight_of(scores[u] - base);
            const float inverse = inverse_total(total[r]);
#pragma unroll
            for (int i = 0; i < 8; i++) means[r][i] *= kept * inverse;
#pragma unroll
            for (int u = 0; u < UNROLL; u++)
#pragma unroll
                for (int i = 0; i < 8; i++) means[r][i] += scores[u] * inverse * v[u][i];
        }
    }

#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        float highest = top[r];
#pragma unroll
        for (int mask = LANES; mask < WARP; mask *= 2) highest = fmaxf(highest, exchange(highest, mask));
        auto across_teams = [](float x) {
#pragma unroll
            for (int mask = LANES; mask < WARP; mask *= 2) x += exchange(x, mask);
            return x;
        };
        const float own = total[r] * weight_of(top[r] - (highest == -INFINITE ? 0 : highest)), all = across_teams(own);
        float* const partial = partials[r][threadIdx.x / WARP];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float mean = across_teams(means[r][i] * (own * inverse_total(all)));
            if (threadIdx.x % WARP < LANES && d < VALUE_DEPTH) partial[d + i] = mean;
        }
        if (threadIdx.x % WARP == 0) partial[VALUE_DEPTH] = highest, partial[VALUE_DEPTH + 1] = all;
    }
    // Released earlier, the next products would take the registers and the bandwidth that this kernel needs.
    release_successor();
    __syncthreads();
    for (int i = threadIdx.x; i < rows * VALUE_DEPTH; i += THREADS) {
        const int r = i / VALUE_DEPTH, column = i % VALUE_DEPTH;
        Partial block(partials[r][0], WARPS, column);
        if (division.used == 1) {
            block.finish(buffers, head + r, query, column);
            continue;
        }
        float* const own = partials_of(buffers, head + r, query) + split * PARTIAL_FLOATS;
        own[column] = block.mean;
        if (column == 0) own[VALUE_DEPTH] = block.top, own[VALUE_DEPTH + 1] = block.total;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_predecessor();
    attend(buffers);
#if CACHED
    complete_caches(buffers);
#endif
}
