// Attention for few queries divides the keys among SPLITS blocks, as in FlashDecoding. Each gives a partial result for
// each query: the weighted means of the values, the largest score, and the total of the weights.

constexpr int PARTIAL_FLOATS = VALUE_DEPTH + 2;

// How the keys of a head are divided. Only the first `used` blocks get any, so that a short cache needs no merging.
struct Division {
    int start, length, begin, end, each, used;

    DEVICE Division(const Buffers& buffers, int head) : start(start_of(buffers, head)), length(valid_keys(buffers, head)) {
        // New keys past the length are still to be written.
        begin = first_visible(start), end = CACHED ? min(max(CAUSAL ? 0 : length, start + QUERIES), KEYS) : length;
        // A 64-bit division would be a call.
        const u32 count = max(end - begin, 1), teams = SPLITS * TEAMS;
        each = max((count + teams - 1) / teams * TEAMS, (u32)AT_ONCE), used = (count + each - 1) / each;
    }
};

// One column of a partial result.
struct Partial {
    float top = -INFINITE, total = 0, mean = 0;

    DEVICE void add(float other_top, float other_total, float other_mean) {
        const float highest = fmaxf(top, other_top), base = highest == -INFINITE ? 0 : highest;
        const float own = total * weight_of(top - base), other = other_total * weight_of(other_top - base);
        top = highest, total = own + other;
        const float inverse = inverse_total(total);
        mean = mean * (own * inverse) + other_mean * (other * inverse);
    }

    // Column d of `count` partial results that lie one after another.
    DEVICE Partial(const float* partials, int count, int d) {
#pragma unroll 8
        for (int i = 0; i < count; i++, partials += PARTIAL_FLOATS) add(partials[VALUE_DEPTH], partials[VALUE_DEPTH + 1], partials[d]);
    }

    DEVICE void finish(const Buffers& buffers, int head, int query, int d) {
        if (SINKS) add(sink_of(buffers, head), 1, 0);
        const float result = has_room(buffers, head) ? result_of(buffers, mean, total, head, d) : INFINITE - INFINITE;
        store(buffers.out + (out_offset(head) + query * OUT_ROW_STRIDE + d * OUT_DEPTH_STRIDE), pack<In, 1>({result}));
    }
};

DEVICE float* partials_of(const Buffers& buffers, int head, int query) {
    return buffers.partials + ((Index)head * QUERIES + query) * SPLITS * PARTIAL_FLOATS;
}
