// Layer or RMS normalisation of the halves that `contraction_wgmma.cu` multiplies as its left factor. The sums are scaled
// at the end. The weights' columns add up to about zero, so a row's mean needs no subtracting.
//
// A quad takes the moments of the rows whose sums it holds. With GIVEN_MOMENTS it adds up those that lie behind the
// factor, and otherwise it reads each stage while the tensor cores do.

// Where the square of a mean is this many times the variance, too few digits are left of the variance and of the
// products. They are computed again, with the mean taken off first.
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
    DEVICE int row(int r) const { return min(first_row + offset(r), M - 1); }
    DEVICE const In* start(int r) const { return buffers.a + a_offset(0, row(r)); }
    DEVICE int kept_k(int turn) const { return (first_column / TILE_N * KEPT_RUNS + turn * 4 + threadIdx.x % 4) * RUN; }

    DEVICE RowNorm(const Buffers& buffers, int first_row, int first_column)
        : buffers(buffers), first_row(first_row), first_column(first_column) {
        if (KEEPS_NORMALIZED) fetch_kept(0);
    }

    DEVICE void fetch_kept(int turn) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) kept[r] = load<RUN>(start(r) + min(kept_k(turn), K - RUN));
    }

    DEVICE void take_given() {
        constexpr int ENTRIES = K / 32;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const float* const given = (const float*)(buffers.a + M * K) + 2 * ENTRIES * row(r);
#pragma unroll 12
            for (int first = 0; first < ENTRIES; first += 4) {
                const int entry = first + threadIdx.x % 4;
                const Vec<float, 2> pair = entry < ENTRIES ? load<2>(given + 2 * entry) : Vec<float, 2>{};
                totals[r] += pair[0], squares[r] += pair[1];
            }
        }
    }

    // Adds a block of k, whose first row for this warp is at `rows` in shared memory. The order within a row does not
    // matter, so neighbouring rows start in different banks.
    DEVICE void take_stage(u32 rows) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2 * ROWS; i++) {
            const u32 at = rows + offset(i % ROWS) * 128 + ((lane / 4 + i / ROWS) % 2 * 4 + lane % 4) * 16;
            const Vec<In, RUN> run = load<RUN>((const In*)__cvta_shared_to_generic(at));
#pragma unroll
            for (int j = 0; j < RUN; j++) totals[i % ROWS] += run[j], squares[i % ROWS] += run[j] * run[j];
        }
    }

    // Leaves only the means and the scales in registers. Gives a bit for each band that must be computed again.
    DEVICE u32 find_scales() {
        float variances[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            means[r] = CENTER ? quad_sum(totals[r]) * (1.f / K) : 0;
            variances[r] = quad_sum(squares[r]) * (1.f / K) - means[r] * means[r] + EPSILON;
        }
        u32 cancelled = 0;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            if (CENTER && means[r] * means[r] > MOST_CANCELLED * variances[r])
                variances[r] = recomputed_variance(r) + EPSILON, cancelled |= 1 << r / 2;
            scales[r] = rsqrtf(variances[r]);
        }
        return cancelled;
    }

    DEVICE void scale(float (&sums)[BANDS][TILE_N / 2], u32 cancelled) const {
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const bool recomputes = cancelled >> band & 1;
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
                if (first_row + offset(r) < M)
                    store(buffers.normalized + ((Index)row(r) * K + kept_k(turn)), pack<In>(values));
            }
        }
#endif
    }
};
