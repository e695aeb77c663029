// Layer or RMS normalisation of the halves that `contraction_wgmma.cu` multiplies as its left factor. As each stage passes,
// a warp also takes the moments of the rows whose sums it holds. The sums are then scaled. The weights' columns add up
// to about zero, so a row's mean needs no subtracting.

// Where the square of a mean is this many times the variance, too few digits are left of the variance, and then of the
// products too. They are computed again, with the mean taken off first.
constexpr float CANCELS_VARIANCE = 64, CANCELS_PRODUCTS = 1024;
// Each tile of a row writes this many runs of the normalised row, if that is wanted.
constexpr int KEPT_RUNS = ceil_div(K / RUN, 4 * ceil_div(N, TILE_N)) * 4;

struct RowNorm {
    // With one band, two sets of totals keep its products from waiting for each other.
    static constexpr int ROWS = 2 * BANDS, SETS = BANDS == 1 ? 2 : 1;

    const Buffers& buffers;
    // The warp's first row, and the tile's first column.
    const int first_row, first_column;
    float totals[SETS][ROWS][4] = {}, means[ROWS], scales[ROWS];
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

    // Adds a block of k, whose first row for this warp is at `rows` in shared memory. Eight rows and eight of ones are
    // multiplied by those rows transposed, so the two diagonals of the result have the sums of squares and the sums.
    DEVICE void take(u32 rows) {
        constexpr u32 ONES = 0x3c003c00;
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < STEPS * BANDS; i++) {
            const int step = i / BANDS, band = i % BANDS;
            u32 a[4];
            load_matrices(a, rows + (band * 64 + lane % 16) * 128 + (step * 2 + lane / 16 ^ lane % 8) * 16);
#pragma unroll
            for (int lower = 0; lower < 2; lower++)
                mma(In(), totals[step % SETS][2 * band + lower], {a[lower], ONES, a[lower + 2], ONES}, a[lower], a[lower + 2]);
        }
    }

    // The mean of this lane's row `r`: of its squares on diagonal 0, and of its elements on diagonal 1.
    DEVICE float mean_of(int r, int diagonal) const {
        const int of_eight = threadIdx.x % 32 / 4;
        float total = 0;
#pragma unroll
        for (int set = 0; set < SETS; set++)
            total += of_eight % 2 ? totals[set][r][2 * diagonal + 1] : totals[set][r][2 * diagonal];
        return from_lane(total, of_eight * 4 + of_eight / 2) * (1.f / K);
    }

    DEVICE void scale(float (&sums)[BANDS][TILE_N / 2]) {
        float variances[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            means[r] = CENTER ? mean_of(r, 1) : 0;
            variances[r] = mean_of(r, 0) - means[r] * means[r] + EPSILON;
        }
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            bool recomputes = false;
#pragma unroll
            for (int r = 2 * band; r < 2 * band + 2; r++) {
                if (CENTER && means[r] * means[r] > CANCELS_VARIANCE * variances[r]) {
                    variances[r] = recomputed_variance(r) + EPSILON;
                    recomputes |= means[r] * means[r] > CANCELS_PRODUCTS * variances[r];
                }
                scales[r] = rsqrtf(variances[r]);
            }
#pragma unroll
            for (int j = 0; j < TILE_N / 2; j++) sums[band][j] *= recomputes ? INFINITE : scales[2 * band + j / 2 % 2];
            if (recomputes) recompute_non_finite(sums[band], [&](int j) { return recomputed_sum(band, j); });
        }
    }

    // It also corrects the mean, so that a constant row becomes exactly zero.
    DEVICE float recomputed_variance(int r) {
        float total = 0, squares = 0;
#pragma unroll 1
        for (int k = 0; k < K; k += RUN) {
            const Vec<In, RUN> run = load<RUN>(start(r) + k);
#pragma unroll
            for (int i = 0; i < RUN; i++) total += run[i] - means[r], squares += (run[i] - means[r]) * (run[i] - means[r]);
        }
        const float correction = total * (1.f / K);
        means[r] += correction;
        return fmaxf(squares * (1.f / K) - correction * correction, 0);
    }

    DEVICE float recomputed_sum(int band, int j) const {
        const int lower = j / 2 % 2, column = first_column + place_of(j / 4 * 8 + threadIdx.x % 4 * 2 + j % 2);
        const float mean = lower ? means[2 * band + 1] : means[2 * band];
        float sum = 0;
#pragma unroll 1
        for (int k = 0; k < K && column < N; k += RUN) {
            const Vec<In, RUN> a = load<RUN>(start(2 * band + lower) + k), b = load<RUN>(buffers.b + packed_offset(0, k, column));
#pragma unroll
            for (int i = 0; i < RUN; i++) sum += (a[i] - mean) * b[i];
        }
        return sum * (lower ? scales[2 * band + 1] : scales[2 * band]);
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
