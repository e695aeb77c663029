// A wave's products of two factors of 16 lines each, in the same form on every architecture.
//
// Lane 16 g + i is in group g. It gives line i of each factor, and holds SUMS results for line i of the second. A run is
// 16 bytes of a line, and a step is the runs that are multiplied at once.

constexpr int GROUPS = WARP / 16, SUMS = 16 / GROUPS, STEP_RUNS = CDNA ? 4 : 2;

DEVICE int own_line() { return threadIdx.x % 16; }
DEVICE int own_group() { return threadIdx.x % WARP / 16; }

// This lane's part of a step of the line whose runs `read(run)` gives.
template <class Read>
DEVICE Fragment load_fragment(Read read, int step) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < FRAGMENT_RUNS; i++) {
        const auto run = read(step * STEP_RUNS + (FRAGMENT_RUNS == 1 ? own_group() : i));
#pragma unroll
        for (int w = 0; w < 4; w++) fragment.word[4 * i + w] = run.word[w];
    }
    return fragment;
}

// Multiplies a step of the first factor, whose runs `read(line, run)` gives, by each of several second factors.
template <class First, class Second, int COUNT, class Read>
DEVICE void multiply_add(Read read, int step, const Fragment (&seconds)[COUNT], Sums (&sums)[COUNT]) {
#if RDNA == 2
#pragma unroll
    for (int e = 0; e < SUMS; e++) {
        const Fragment first = load_fragment([&](int run) { return read(own_group() * SUMS + e, run); }, step);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            Sum sum = accumulate<First, Second, Sum>(first, seconds[i], sums[i][e]);
#ifdef __AMDGCN__
            // The compiler would put off the products until their sum is read, and spill the factors meanwhile.
            asm volatile("" : "+v"(sum));
#endif
            sums[i][e] = sum;
        }
    }
#else
    const Fragment first = load_fragment([&](int run) { return read(own_line(), run); }, step);
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] = accumulate<First, Second>(first, seconds[i], sums[i]);
#endif
}

// Sum e of group g is for line 4 g + e of the first factor on CDNA, 2 e + g on RDNA 3, and 8 g + e otherwise. With the
// columns of a result given as these lines, two products leave each lane RUNS runs of eight neighbouring columns out of
// 32, which it stores with no help from shared memory.
constexpr int RUNS = 4 / GROUPS;
DEVICE int line_of_column(u32 column) {
    if (CDNA) return column / 32 * 32 + column % 8 / 4 * 16 + column % 32 / 8 * 4 + column % 4;
    return RDNA == 3 ? column / 16 * 16 + column % 8 * 2 + column % 16 / 8 : column;
}
DEVICE int column_of_run(int run) { return (run * GROUPS + own_group()) * 8; }
DEVICE void read_run(const Sums& first, const Sums& second, int run, Sum (&values)[8]) {
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = run * 8 + i < SUMS ? first[i % SUMS] : second[i % SUMS];
}

// Such a run of 16-bit floats as this lane's part of a second factor, whose k are those columns.
DEVICE Fragment as_fragment(const u32 (&run)[4]) {
    Fragment fragment;
#pragma unroll
    for (int w = 0; w < 4; w++) {
        const u32 own = run[w], other = FRAGMENT_RUNS == 2 ? exchange(own, 16) : own;
#pragma unroll
        for (int i = 0; i < FRAGMENT_RUNS; i++) fragment.word[4 * i + w] = own_group() == i ? own : other;
    }
    return fragment;
}
