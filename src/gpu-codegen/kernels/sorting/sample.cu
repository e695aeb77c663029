// Chooses the next token of one sequence in each block. Nothing is sorted: top-k finds its threshold by bisection, and
// top-p draws, tests the token that it drew, and if that fails draws again from the larger logits alone. The noise of a
// token stays the same, so the last draw is the one that the whole nucleus would have given.

// Floats that are not NaN, as integers in the same order.
DEVICE u32 ordered(float x) {
    const u32 bits = __float_as_uint(x + 0.f);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}
DEVICE float unordered(u32 key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

// The largest of these is the largest value, and among equals the first token.
DEVICE u64 ranked(float value, int token) { return (u64)ordered(value) << 32 | (u32)~token; }

// SplitMix64, `count` steps after `state`.
DEVICE u64 stepped(u64 state, u64 count) {
    u64 x = state + count * 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull, x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

template <class T>
DEVICE T block_sum(T value) {
    T values[1] = {value};
    __syncthreads();
    across_lanes(values, [](T a, T b) { return a + b; });
    return values[0];
}
template <class T>
DEVICE T block_max(T value) {
    T values[1] = {value};
    __syncthreads();
    across_lanes(values, [](T a, T b) { return a > b ? a : b; });
    return values[0];
}

struct Logits {
    const In0* row;
    const bool* seen;
    float penalty;
    // The largest of this thread's share.
    u32 own_top = ~0u;

    DEVICE float given(int token) const { return load<1>(row + token * LOGIT_STRIDE)[0]; }
    DEVICE bool is_seen(int token) const { return load<1>(seen + token * SEEN_STRIDE)[0]; }
    DEVICE float penalised(float logit) const { return logit > 0 ? logit / penalty : logit * penalty; }
    DEVICE float at(int token) const { return penalty != 1 && is_seen(token) ? penalised(given(token)) : given(token); }

    // Shows `visit` this thread's share, unless all of it is below `floor`.
    template <class Visit>
    DEVICE void each(u32 floor, Visit visit) const {
        if (own_top < floor) return;
        // The loads of a batch come before any branch, so that they are in flight together.
        constexpr int BATCH = 16;
#pragma unroll 1
        for (int first = threadIdx.x; first < VOCABULARY; first += BATCH * THREADS) {
            float logits[BATCH];
            u32 marks = 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++) logits[i] = given(min(first + i * THREADS, VOCABULARY - 1));
            if (penalty != 1)
#pragma unroll
                for (int i = 0; i < BATCH; i++) marks |= is_seen(min(first + i * THREADS, VOCABULARY - 1)) << i;
            if (marks != 0)
#pragma unroll
                for (int i = 0; i < BATCH; i++) logits[i] = marks >> i & 1 ? penalised(logits[i]) : logits[i];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i * THREADS < VOCABULARY) visit(logits[i], first + i * THREADS);
        }
    }

    // The k-th largest, if `top` is the largest.
    DEVICE u32 threshold(int k, u32 top) const {
        // At least k logits reach the k-th largest of the threads' own, so most threads sit out what follows.
        u32 low = 0, high = top;
#pragma unroll 1
        for (u32 bit = 1u << 31; bit >= 1u << 16; bit /= 2)
            if (block_sum<int>(own_top >= (low | bit)) >= k) low |= bit;
        while (low < high) {
            const u32 middle = high - (high - low) / 2;
            int count = 0;
            u32 least_above = ~0u, most_below = own_top < middle ? own_top : 0;
            each(middle, [&](float logit, int) {
                const u32 key = ordered(logit);
                if (key >= middle) count++, least_above = min(least_above, key);
                else most_below = max(most_below, key);
            });
            count = block_sum(count);
            if (count == k) return middle;
            if (count > k) low = ~block_max(~least_above);
            else high = block_max(most_below);
        }
        return low;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Index row = blockIdx.x;
    await_inputs();
    const float* const settings = buffers.x2 + row * SETTINGS_ROW_STRIDE;
    const float temperature = settings[0], top_k = settings[SETTING_STRIDE], top_p = settings[2 * SETTING_STRIDE];
    Logits logits = {buffers.x0 + row * LOGITS_ROW_STRIDE, buffers.x1 + row * SEEN_ROW_STRIDE, settings[3 * SETTING_STRIDE]};
    bool* const marks = buffers.out1 + row * VOCABULARY;
    if (buffers.x1 != buffers.out1)
        for (int token = threadIdx.x; token < VOCABULARY; token += THREADS)
            store(marks + token, load<1>(logits.seen + token * SEEN_STRIDE));

    u64 best = 0;
    logits.each(0, [&](float logit, int token) {
        const u64 rank = ranked(logit == logit ? logit : INFINITE, token);
        best = rank > best ? rank : best;
    });
    logits.own_top = best >> 32;
    best = block_max(best);
    const u32 top = best >> 32;
    const float largest = unordered(top);
    const bool is_finite = largest - largest == 0;

    if (is_finite && temperature > 0) {
        auto mass = [&](u32 floor) {
            float sum = 0;
            logits.each(floor, [&](float logit, int) { sum += ordered(logit) >= floor ? exp((logit - largest) / temperature) : 0; });
            return block_sum(sum);
        };
        u32 floor = top_k >= 1 && top_k < VOCABULARY ? logits.threshold(top_k, top) : 0;
        const float limit = top_p < 1 ? top_p * mass(floor) : 0;
        const i64* const keys = buffers.x3 + row * KEYS_ROW_STRIDE;
        const u64 state = stepped(stepped(keys[0], 1), keys[KEY_STRIDE]);
        do {
            best = 0;
            logits.each(floor, [&](float logit, int token) {
                if (ordered(logit) < floor) return;
                const float uniform = ((u32)(stepped(state, token) >> 41) + 0.5f) * 0x1p-23f;
                const u64 rank = ranked((logit - largest) / temperature - log(-log(uniform)), token);
                best = rank > best ? rank : best;
            });
            best = block_max(best);
            floor = ordered(logits.at(~(u32)best)) + 1;
        } while (top_p < 1 && floor <= top && mass(floor) >= limit);
    }
    __syncthreads();
    if (threadIdx.x != 0) return;
    buffers.out[row] = is_finite ? (i64)(int)~(u32)best : -1;
    if (is_finite) marks[~(u32)best] = true;
}
