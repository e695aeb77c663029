// Takes tensor-core accumulators through the epilogue to memory, with no trip through shared memory.

// The eight elements from `first` on, of the sixteen in `low` and `high`.
template <class T>
DEVICE Vec<T, 8> run_from(const Vec<T, 8>& low, const Vec<T, 8>& high, int first) {
    u32 w[8];
#pragma unroll
    for (int i = 0; i < 4; i++) w[i] = low.word[i], w[i + 4] = high.word[i];
#pragma unroll
    for (int i = 0; i < 6; i++) w[i] = first & 4 ? w[i + 2] : w[i];
#pragma unroll
    for (int i = 0; i < 5; i++) w[i] = first & 2 ? w[i + 1] : w[i];
    Vec<T, 8> v;
#pragma unroll
    for (int i = 0; i < 4; i++) v.word[i] = __funnelshift_r(w[i], w[i + 1], first % 2 * 16);
    return v;
}

// Bands of 16 neighbouring rows that start STEP apart.
template <int STEP>
struct SpacedBands {
    int first;
    DEVICE int operator()(int band, int of_sixteen) const { return first + band * STEP + of_sixteen; }
    // Its place among all bands.
    DEVICE int number(int band) const { return (first + band * STEP) / 16; }
};

// One of WARPS warps' share of a tile: BANDS bands of 16 rows, which `Rows` numbers, by GROUPS groups of 32 columns.
// The epilogue's operands are fetched AHEAD groups before they are needed.
template <int WARPS, int BANDS, int GROUPS, int AHEAD, class Rows>
struct TileWriter {
    static constexpr int ROWS = 2 * BANDS, COLUMNS = GROUPS * 32;

    const Buffers& buffers;
    const int batch;
    const Rows rows;
    const int first_column;
    Operands operands[AHEAD][ROWS];

    DEVICE TileWriter(const Buffers& buffers, int batch, Rows rows, int first_column)
        : buffers(buffers), batch(batch), rows(rows), first_column(first_column) {
#pragma unroll
        for (int group = 0; group < AHEAD; group++) fetch_group(group);
    }

    DEVICE int row(int r, int of_eight) const { return rows(r / 2, r % 2 * 8 + of_eight); }
    DEVICE int row(int r) const { return row(r, threadIdx.x % 32 / 4); }
    DEVICE int column(int group) const { return first_column + group * 32 + threadIdx.x % 4 * 8; }

    DEVICE void fetch_group(int group) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            operands[group % AHEAD][r] = fetch_clamped(buffers, batch, row(r), column(group));
    }

    DEVICE void write(const Sum (&sums)[BANDS][GROUPS * 16]) {
        if constexpr (RAGGED && sizeof(Out) == 2) return write_ragged_halves(sums);
        if constexpr (RAGGED && sizeof(Out) == 4) return write_ragged_words(sums);
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            Vec<Out, 8> results[ROWS];
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                Sum run[8];
                take_run(run, sums[r / 2], group, r % 2);
                results[r] = finish(operands[group % AHEAD][r], run);
            }
            if (group + AHEAD < GROUPS) fetch_group(group + AHEAD);
#pragma unroll
            for (int r = 0; r < ROWS; r++) store_run(buffers, batch, row(r), column(group), results[r]);
#if MOMENT_CHANNELS
            write_moments(results, group);
#endif
        }
    }

#if MOMENT_CHANNELS
    // Writes those of each band behind the result, for the group norm that reads it. Differences from the band's first value
    // are added up, so that little is lost when the square of their mean is taken off.
    DEVICE void write_moments(const Vec<Out, 8> (&results)[ROWS], int group) const {
        constexpr int IN_RUN = 8 / MOMENT_CHANNELS;
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            float moments[2 * IN_RUN];
#pragma unroll
            for (int i = 0; i < IN_RUN; i++) {
                const float origin = from_lane(results[2 * band][i * MOMENT_CHANNELS], threadIdx.x % 4);
                float sum = 0, squares = 0;
#pragma unroll
                for (int j = 0; j < 2 * MOMENT_CHANNELS; j++) {
                    const float difference = results[2 * band + j % 2][i * MOMENT_CHANNELS + j / 2] - origin;
                    sum += difference, squares += difference * difference;
                }
#pragma unroll
                for (int mask = 4; mask < 32; mask *= 2) sum += exchange(sum, mask), squares += exchange(squares, mask);
                const float shift = sum / (16 * MOMENT_CHANNELS);
                moments[2 * i] = origin + shift, moments[2 * i + 1] = squares - sum * shift;
            }
            const int entry = ((rows.number(band) * BATCH + batch) * N + column(group)) / MOMENT_CHANNELS;
            if (threadIdx.x % 32 < 4 && row(2 * band) < M && column(group) < N)
                store((float*)(buffers.out + BATCH * M * N) + 2 * entry, pack<float>(moments));
        }
    }
#endif

    // This tile's part of one output row: `head` elements, then `body` in whole 32-byte sectors, then a tail.
    struct RowSegment {
        Out* start;
        int count, head, body;
    };
    DEVICE RowSegment row_segment(int row) const {
        Out* const start = buffers.out + out_offset(batch, min(row, M - 1), first_column);
        const int count = row < M ? max(0, min(COLUMNS, N - first_column)) : 0,
                  head = min(count, (int)(-(u64)start / 2 % 16));
        return {start, count, head, (count - head) & ~15};
    }

    // For rows of 16-bit elements that start anywhere. Writing part of a sector is several times dearer than writing
    // all of it, so eight rows at a time go through shared memory, and each leaves with only two such writes.
    DEVICE void write_ragged_halves(const Sum (&sums)[BANDS][GROUPS * 16]) const {
        __shared__ __align__(16) Out memory[WARPS][8][COLUMNS + 8];
        const auto staged = memory[threadIdx.x / 32];
        const u32 lane = threadIdx.x % 32;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            __syncwarp();
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                Sum run[8];
                take_run(run, sums[r / 2], group, r % 2);
                store(&staged[lane / 4][group * 32 + lane % 4 * 8],
                      finish(fetch_clamped(buffers, batch, row(r), column(group)), run));
            }
            __syncwarp();
#pragma unroll 2
            for (int i = 0; i < GROUPS; i++) {
                const u32 of_eight = (i * 32 + lane) / (COLUMNS / 8), at = (i * 32 + lane) % (COLUMNS / 8) * 8;
                const RowSegment s = row_segment(row(r, of_eight));
                if (at >= s.body) continue;
                const Out* const from = &staged[of_eight][at + (s.head & 8)];
                store(s.start + s.head + at, run_from(load<8>(from), load<8>(from + 8), s.head % 8));
            }
#pragma unroll 4
            for (int of_eight = 0; of_eight < 8; of_eight++) {
                const RowSegment s = row_segment(row(r, of_eight));
                const int at = lane < 16 ? lane : s.head + s.body + lane - 16;
                if (at < (lane < 16 ? s.head : s.count)) s.start[at] = staged[of_eight][at];
            }
        }
    }

    // As above, for 32-bit elements. Four rows fit the same memory, and a warp writes four whole sectors at a time.
    DEVICE void write_ragged_words(const Sum (&sums)[BANDS][GROUPS * 16]) const {
        __shared__ __align__(16) Out memory[WARPS][4][COLUMNS + 4];
        const auto staged = memory[threadIdx.x / 32];
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll 1
            for (int first = 0; first < 8; first += 4) {
                __syncwarp();
                if (lane / 16 == first / 4) {
#pragma unroll
                    for (int group = 0; group < GROUPS; group++) {
                        Sum run[8];
                        take_run(run, sums[r / 2], group, r % 2);
                        store(&staged[lane / 4 % 4][group * 32 + lane % 4 * 8],
                              finish(fetch_clamped(buffers, batch, row(r), column(group)), run));
                    }
                }
                __syncwarp();
#pragma unroll 1
                for (int of_four = 0; of_four < 4; of_four++) {
                    const RowSegment s = row_segment(row(r, first + of_four));
                    const int before = (u64)s.start / 4 % 8;
#pragma unroll
                    for (int i = 0; i <= GROUPS; i++) {
                        const int at = i * 32 + lane - before;
                        if (at >= 0 && at < s.count) s.start[at] = staged[of_four][at];
                    }
                }
            }
        }
    }
};
