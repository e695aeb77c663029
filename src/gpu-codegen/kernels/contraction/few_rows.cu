// Products of at most ROWS rows, whose time is that of reading the weights. A block takes tiles of 16 columns, one after
// another, and its WARPS groups of 32 threads share k. In each step a thread takes two pieces of 16 bytes from each of
// two columns. The weights are the tensor cores' left factor, so eight rows cost no more than one.
//
// With QUEUED, each thread copies its pieces into a queue of its own in shared memory, STAGES steps ahead. The
// first of those copies start while the kernel before is still running, so the memory never falls idle.

constexpr int PIECE = FOUR_BIT ? 32 : RUN, STEP = 8 * PIECE, LEFT_RUNS = PIECE / RUN;
constexpr int OWN_STEPS = ceil_div(K, STEP * WARPS), TILES = ceil_div(N, 16);
// A thread reads one row of each band.
constexpr int BANDS = TENSOR_CORES ? ceil_div(ROWS, 8) : ROWS;
typedef Vec<u8, 16> Piece;

DEVICE int k_of(int step, int piece) {
    return (step * WARPS + threadIdx.x / 32) * STEP + (piece * 4 + threadIdx.x % 4) * PIECE;
}
DEVICE bool has_k(int k) { return K % (STEP * WARPS) == 0 || k < K; }
// Columns past the last repeat it.
DEVICE int column_of(int tile, int half) { return min(tile * 16 + half * 8 + (int)threadIdx.x % 32 / 4, N - 1); }

// Piece i of a step is for product i / 4, half i / 2 % 2 of the columns, and piece i % 2 of k.
DEVICE const u8* piece_at(const Buffers& buffers, int tile, int step, int i) {
    const int k = k_of(step, i % 2);
    return weights_at(buffers, i / 4, has_k(k) ? k : 0, column_of(tile, i / 2 % 2));
}

// A thread's part of the left factor for one step. Rows past the last repeat it.
struct LeftPart {
    Vec<In, RUN> runs[BANDS][2][LEFT_RUNS];

    DEVICE void read(const Buffers& buffers, const In* staged, int step) {
#pragma unroll
        for (int i = 0; i < BANDS * 2 * LEFT_RUNS; i++) {
            const int band = i / 2 / LEFT_RUNS, k = k_of(step, i / LEFT_RUNS % 2) + i % LEFT_RUNS * RUN;
            const int row = min(TENSOR_CORES ? band * 8 + (int)threadIdx.x % 32 / 4 : band, M - 1);
            const In* const from = STAGED ? staged : (const In*)buffers.a + row * A_ROW_STRIDE;
            runs[band][i / LEFT_RUNS % 2][i % LEFT_RUNS] = has_k(k) ? load<RUN>(from + k) : Vec<In, RUN>{};
        }
    }
};

// The scale and the zero of a piece of 4-bit codes.
struct Scaling {
    Vec<In, 1> scale;
    u8 zero;
};

#if TENSOR_CORES
#if FOUR_BIT
DEVICE u32 multiply_add(f16, u32 a, u32 b, u32 c) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}
DEVICE u32 multiply_add(bf16, u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Weights j and j + 4 of the eight codes in `word`, for each j. A code in the last bits of BASE gives BASE + code.
DEVICE void dequantize(u32 word, Scaling scaling, u32 (&pairs)[4]) {
    constexpr float BASE = SAME<In, f16> ? 1024 : 128;
    constexpr u32 BASES = SAME<In, f16> ? 0x64006400 : 0x43004300, ONES = SAME<In, f16> ? 0x3c003c00 : 0x3f803f80;
    const u32 offsets = narrow(In(), -BASE - scaling.zero, -BASE - scaling.zero), scales = scaling.scale.word[0] * 0x10001;
#pragma unroll
    for (int j = 0; j < 4; j++) {
        u32 codes;
        asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(codes) : "r"(word >> 4 * j), "r"(BASES));
        pairs[j] = multiply_add(In(), multiply_add(In(), codes, ONES, offsets), scales, 0);
    }
}
#endif

// A thread has two rows of each of its two columns.
struct Sums {
    Sum sums[BANDS][4];

    // Both factors take k in the same changed order.
    DEVICE void add(const Piece (&columns)[2], const Scaling (&scalings)[2], const LeftPart& left, int piece) {
#pragma unroll
        for (int run = 0; run < LEFT_RUNS; run++) {
            u32 w[2][4];
#pragma unroll
            for (int half = 0; half < 2; half++) {
#if FOUR_BIT
                dequantize(columns[half].word[run], scalings[half], w[half]);
#else
#pragma unroll
                for (int j = 0; j < 4; j++) w[half][j] = columns[half].word[j];
#endif
            }
#pragma unroll
            for (int i = 0; i < BANDS * 2; i++) {
                const int band = i / 2, j = i % 2 * 2;
                const u32* const x = left.runs[band][piece][run].word;
                const u32 weights[4] = {w[0][j], w[1][j], w[0][j + 1], w[1][j + 1]};
                mma(Right(), In(), sums[band], weights, FOUR_BIT ? __byte_perm(x[j / 2], x[j / 2 + 2], 0x5410) : x[j],
                    FOUR_BIT ? __byte_perm(x[j / 2], x[j / 2 + 2], 0x7632) : x[j + 1]);
            }
        }
    }

    DEVICE void write(Sum (&to)[ROWS][16]) {
#pragma unroll
        for (int i = 0; i < BANDS * 4; i++) {
            const int row = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
            if (row < ROWS) to[row][i / 2 % 2 * 8 + threadIdx.x % 32 / 4] = sums[i / 4][i % 4];
        }
    }
};
#else
// A thread has all rows of its two columns, for its own pieces of k.
struct Sums {
    Sum sums[ROWS][2];

    DEVICE void add(const Piece (&columns)[2], const Scaling (&scalings)[2], const LeftPart& left, int piece) {
#pragma unroll
        for (int i = 0; i < 2 * PIECE; i++) {
            const int half = i / PIECE, k = i % PIECE;
#if FOUR_BIT
            const int level = (int)(columns[half].word[k / 8] >> k % 8 * 4 & 15) - scalings[half].zero;
            const Sum weight = level * scalings[half].scale[0];
#else
            const Sum weight = same_bits<Vec<Right, RUN>>(columns[half])[k];
#endif
#pragma unroll
            for (int row = 0; row < ROWS; row++) sums[row][half] += weight * left.runs[row][piece][k / RUN][k % RUN];
        }
    }

    DEVICE void write(Sum (&to)[ROWS][16]) {
#pragma unroll
        for (int i = 0; i < ROWS * 2; i++) {
            Sum sum = sums[i / 2][i % 2];
            sum += exchange(sum, 1);
            sum += exchange(sum, 2);
            if (threadIdx.x % 4 == 0) to[i / 2][i % 2 * 8 + threadIdx.x % 32 / 4] = sum;
        }
    }
};
#endif

#if QUEUED
struct Queue {
    u8* own;
    // The step that is copied next, and the stage that it goes to, which is the one that is read next.
    int tile = blockIdx.x, step = 0, stage = 0;

    DEVICE u8* place(int i) const { return own + (stage * PRODUCTS * 4 + i) * THREADS * 16; }

    // A hint to evict these first would help a little, but CUDA 13.0 can encode it as an illegal instruction.
    DEVICE void request(const Buffers& buffers) {
        if (tile < TILES) {
#pragma unroll
            for (int i = 0; i < PRODUCTS * 4; i++)
                copy_async(shared_address(place(i)), piece_at(buffers, tile, step, i), has_k(k_of(step, i % 2)));
            if (++step == OWN_STEPS) step = 0, tile += gridDim.x;
            // From here on, the next kernel's copies keep the memory busy.
            if (tile >= TILES) release_successor();
        }
        commit_copies();
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }

    DEVICE Queue(const Buffers& buffers, u8* memory) : own(memory + threadIdx.x * 16) {
#pragma unroll 1
        for (int i = 0; i < STAGES; i++) request(buffers);
    }

    DEVICE void await() const { await_copies<STAGES - 1>(); }
    DEVICE Piece take(const Buffers&, int, int, int i) const { return load<16>(place(i)); }
};
#else
// Many blocks are resident, and hide each other's loads.
struct Queue {
    DEVICE Queue(const Buffers&, u8*) {}
    DEVICE void request(const Buffers&) {}
    DEVICE void await() const {}
    DEVICE Piece take(const Buffers& buffers, int tile, int step, int i) const {
        return has_k(k_of(step, i % 2)) ? load<16>(piece_at(buffers, tile, step, i)) : Piece{};
    }
};
#endif

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) KERNEL(const Buffers buffers) {
    __shared__ __align__(16) In staged[STAGED ? K : RUN];
    __shared__ __align__(16) Sum partials[WARPS][PRODUCTS][ROWS][16];
#if QUEUED
    extern __shared__ __align__(16) u8 memory[];
#else
    u8* const memory = nullptr;
#endif
    prefetch_scales(buffers, blockIdx.x);
    Queue queue(buffers, memory);
#if STAGED
    stage_left(buffers, staged);
    __syncthreads();
#else
    await_predecessor();
#endif
    // Where the registers have room for a thread's whole part of the left factor, it is read once for all tiles.
    LeftPart left[HOLDS_LEFT ? OWN_STEPS : 1];
#pragma unroll
    for (int step = 0; step < OWN_STEPS && HOLDS_LEFT; step++) left[step].read(buffers, staged, step);

#pragma unroll 1
    for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
        const int row = threadIdx.x / 2, column = tile * 16 + threadIdx.x % 2 * 8;
        const bool finishes = row < M && column < N;
        Operands operands;
        if (finishes) operands = fetch(buffers, 0, row, column);
        prefetch_scales(buffers, tile + gridDim.x);

        Sums sums[PRODUCTS] = {};
#pragma unroll(HOLDS_LEFT ? OWN_STEPS : 1)
        for (int step = 0; step < OWN_STEPS; step++) {
            if (!HOLDS_LEFT) left[0].read(buffers, staged, step);
            Scaling scalings[PRODUCTS * 2][2] = {};
#if FOUR_BIT
#pragma unroll
            for (int i = 0; i < PRODUCTS * 4; i++) {
                const int k = k_of(step, i % 2), own = column_of(tile, i / 2 % 2);
                if (has_k(k))
                    scalings[i / 4 * 2 + i % 2][i / 2 % 2] = {load<1>(scale_at(buffers, i / 4, k / CODE_BLOCK, own)),
                                                              *zero_at(buffers, i / 4, k / CODE_BLOCK, own)};
            }
#endif
            queue.await();
#pragma unroll
            for (int i = 0; i < PRODUCTS * 2; i++) {
                const int product = i / 2, piece = i % 2, first = product * 4 + piece;
                const Piece columns[2] = {queue.take(buffers, tile, step, first), queue.take(buffers, tile, step, first + 2)};
                sums[product].add(columns, scalings[i], left[HOLDS_LEFT ? step : 0], piece);
            }
            queue.request(buffers);
        }

        __syncthreads();
#pragma unroll
        for (int product = 0; product < PRODUCTS; product++) sums[product].write(partials[threadIdx.x / 32][product]);
        __syncthreads();
        if (!finishes) continue;
        Sum totals[PRODUCTS * 8] = {};
#pragma unroll 4
        for (int warp = 0; warp < WARPS; warp++)
#pragma unroll
            for (int product = 0; product < PRODUCTS; product++) {
                const Vec<Sum, 8> run = load<8>(&partials[warp][product][row][threadIdx.x % 2 * 8]);
#pragma unroll
                for (int i = 0; i < 8; i++) totals[product * 8 + i] += run[i];
            }
        store_run(buffers, 0, row, column, finish(operands, totals));
    }
}
