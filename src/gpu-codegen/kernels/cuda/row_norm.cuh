// Layer or RMS normalisation of the halves that `contraction_wgmma.cu` multiplies as its left factor. While the tensor
// cores work on a stage, each quad adds up the rows whose sums it holds. The sums are then scaled. The weights' columns
// add up to about zero, so a row's mean needs no subtracting.

// Where the square of a mean is more than this many times the variance, too few digits are left of the variance and of
// the products. Such a row is computed again, with its mean taken off first.
constexpr float MOST_CANCELLED = 1024;
// Each tile of a row writes this many runs of the normalised row, if that is wanted.
constexpr int KEPT_RUNS = ceil_div(K / RUN, 4 * ceil_div(N, TILE_N)) * 4;

struct RowNorm {
    static constexpr int ROWS = 2 * BANDS;

    const Buffers& buffers;
    // The warp's first row, and the tile's first column.
    const int first_row, first_column;
    float totals[ROWS] = {}, squares[ROWS] = {}, means[ROWS], scales[ROWS];
    Vec<In, RUN> kept[ROWS];

    static DEVICE int offset(int r) { return r / 2 * 64 + r % 2 * 8 + threadIdx.x % 32 / 4; }
    DEVICE const In* start(int r) const { return buffers.a + a_offset(0, min(first_row + offset(r), M - 1)); }
    DEVICE int kept_k(int turn) const { return (first_column / TILE_N * KEPT_RUNS + turn * 4 + threadIdx.x % 4) * RUN; }

    DEVICE RowNorm(const Buffers& buffers, int first_row, int first_column)
        : buffers(buffers), first_row(first_row), first_column(first_column) {
        if (KEEPS_NORMALIZED) fetch_kept(0);
    }

    DEVICE void fetch_kept(int turn) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) kept[r] = load<RUN>(start(r) + min(kept_k(turn), K - RUN));
    }

    // Adds a block of k, whose first row for this warp is at `rows` in shared memory. The order within a row does not
    // matter, so neighbouring rows start in different banks.
    DEVICE void take(u32 rows) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2 * ROWS; i++) {
            const u32 at = rows + offset(i % ROWS) * 128 + ((lane / 4 + i / ROWS) % 2 * 4 + lane % 4) * 16;
            const Vec<In, RUN> run = load<RUN>((const In*)__cvta_shared_to_generic(at));
#pragma unroll
            for (int j = 0; j < RUN; j++) totals[i % ROWS] += run[j], squares[i % ROWS] += run[j] * run[j];
        }
    }

    DEVICE void scale(float (&sums)[BANDS][TILE_N / 2]) {
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            bool is_cancelled[2];
#pragma unroll
            for (int lower = 0; lower < 2; lower++) {
                const int r = 2 * band + lower;
                means[r] = CENTER ? quad_sum(totals[r]) / K : 0;
                const float variance = quad_sum(squares[r]) * (1.f / K) - means[r] * means[r] + EPSILON;
                is_cancelled[lower] = CENTER && means[r] * means[r] > MOST_CANCELLED * variance;
                scales[r] = rsqrtf(variance);
            }
            const bool recomputes = is_cancelled[0] | is_cancelled[1];
            const float not_a_number = INFINITE * 0;
#pragma unroll
            for (int j = 0; j < TILE_N / 2; j++) sums[band][j] *= recomputes ? not_a_number : scales[2 * band + j / 2 % 2];
            if (recomputes) recompute(sums[band], 2 * band);
        }
    }

    // For rows `r` and the next.
    DEVICE void recompute(float (&sums)[TILE_N / 2], int r) {
        float centred[2] = {};
#pragma unroll 1
        for (int k = 0; k < K; k++) {
#pragma unroll
            for (int lower = 0; lower < 2; lower++) {
                const float difference = load<1>(start(r + lower) + k)[0] - means[r + lower];
                centred[lower] += difference * difference;
            }
        }
        scales[r] = rsqrtf(centred[0] / K + EPSILON), scales[r + 1] = rsqrtf(centred[1] / K + EPSILON);
        recompute_non_finite(sums, [&](int j) {
            const int lower = j / 2 % 2, column = first_column + place_of(j / 4 * 8 + threadIdx.x % 4 * 2 + j % 2);
            const float mean = lower ? means[r + 1] : means[r];
            float sum = 0;
#pragma unroll 1
            for (int k = 0; k < K && column < N; k += RUN) {
                const Vec<In, RUN> a = load<RUN>(start(r + lower) + k), b = load<RUN>(buffers.b + packed_offset(0, k, column));
#pragma unroll
                for (int i = 0; i < RUN; i++) sum += (a[i] - mean) * b[i];
            }
            return sum * (lower ? scales[r + 1] : scales[r]);
        });
    }

    DEVICE void write_normalized() {
#if KEEPS_NORMALIZED
#pragma unroll 1
        for (int turn = 0; turn < KEPT_RUNS / 4 && kept_k(turn) < K; turn++) {
            if (turn > 0) fetch_kept(turn);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                float values[RUN];
#pragma unroll
                for (int i = 0; i < RUN; i++) values[i] = (kept[r][i] - means[r]) * scales[r];
                const int row = first_row + offset(r);
                if (row < M) store(buffers.normalized + ((Index)row * K + kept_k(turn)), pack<In>(values));
            }
        }
#endif
    }
};
