// Hands a recurrent layer's state from block to block through global memory, with no barrier: every step has memory of
// its own, which starts as ABSENT, and a reader simply waits for each element to become something else.

constexpr u32 ABSENT = ~0u;

// Where the row of `sequence` starts.
DEVICE i64 exchanged_at(int step, int phase, int direction, int sequence) {
    return ((((i64)step * (1 + HAS_RESET) + phase) * DIRECTIONS + direction) * BATCH + sequence) * EXCHANGED_PITCH;
}

DEVICE void publish_element(float* at, float value) {
    // ABSENT is a NaN, so another NaN stands in for it.
    const u32 bits = __float_as_uint(value);
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(at), "r"(bits == ABSENT ? 0x7fffffffu : bits) : "memory");
}

DEVICE uint4 poll(const float* at) {
    uint4 q;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w)
                 : "l"(at)
                 : "memory");
    return q;
}

// Copies `rows` rows of WIDTH elements, EXCHANGED_PITCH apart, into `state` as they arrive.
template <int PITCH>
DEVICE void gather_rows(float (&state)[TILE][PITCH], const float* from, int rows) {
    constexpr int QUADS = EXCHANGED_PITCH / 4, EACH = ceil_div(TILE * QUADS, THREADS);
    uint4 quads[EACH];
    // All of a thread's loads are in flight at once, and it asks again only for those that were too early.
    for (u32 missing = ~0u; missing != 0;) {
#pragma unroll
        for (int i = 0; i < EACH; i++)
            if (missing >> i & 1 && threadIdx.x + i * THREADS < rows * QUADS) quads[i] = poll(from + 4 * (threadIdx.x + i * THREADS));
        missing = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int at = threadIdx.x + i * THREADS, k = at % QUADS * 4;
            if (at >= rows * QUADS) continue;
            uint4& q = quads[i];
            if (WIDTH % 4 != 0) q.y = k + 1 < WIDTH ? q.y : 0, q.z = k + 2 < WIDTH ? q.z : 0, q.w = k + 3 < WIDTH ? q.w : 0;
            missing |= (u32)(q.x == ABSENT || q.y == ABSENT || q.z == ABSENT || q.w == ABSENT) << i;
        }
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const int at = threadIdx.x + i * THREADS;
        if (at < rows * QUADS) *(uint4*)&state[at / QUADS][at % QUADS * 4] = quads[i];
    }
}
