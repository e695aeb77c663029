// The softmax of a band of 16 queries whose scores are in tensor-core accumulators, a block of keys at a time.

constexpr bool ADJUSTED = BIASED || MASKED;
constexpr float WHOLE_SCALE = QUERY_SCALE * SCALE;
// Where scores are only scaled, by a positive number, that folds into the exponent. Others stay in natural units until
// the maximum is off, because a mask's lowest value would overflow.
constexpr bool FOLD = !ADJUSTED && WHOLE_SCALE > 0 && SOFTCAP <= 0;

// Where number j of a lane's accumulators in the upper (0) or lower (1) of its two rows is.
DEVICE constexpr int in_row(int row, int j) { return j / 2 * 4 + row * 2 + j % 2; }

struct Softmax {
    // With KEEPS_SUMS, each of the four lanes of a row has a part of its total.
    float top[2], total[2];
    // What the last block of keys multiplies the earlier ones' results by.
    float decay[2];

    DEVICE void begin(const Buffers& buffers, int head) {
        top[0] = top[1] = SINKS ? sink_of(buffers, head) / (FOLD ? WHOLE_SCALE : 1) : -INFINITE;
        total[0] = total[1] = !SINKS ? 0 : KEEPS_SUMS ? 0.25f : 1;
    }

    // Turns the scores of KEY_COUNT keys into weights.
    template <int KEY_COUNT>
    DEVICE void weigh(float* scores) {
        constexpr int COUNT = KEY_COUNT / 4;
        constexpr float RATE = FOLD ? WHOLE_SCALE : 1;
        float base[2], offset[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float highest[2] = {top[row], top[row]};
#pragma unroll
            for (int j = 0; j < COUNT; j++) highest[j % 2] = fmaxf(highest[j % 2], scores[in_row(row, j)]);
            const float new_top = quad_max(fmaxf(highest[0], highest[1]));
            base[row] = new_top == -INFINITE ? 0.f : new_top, offset[row] = base[row] * (RATE * LOG2_E);
            decay[row] = weight_of(top[row] - base[row], RATE), top[row] = new_top;
        }
        // One multiply-add scales a score and takes the maximum off, but the rounding of a huge maximum would show.
        if (KEEPS_SUMS && __any_sync(~0u, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > 1024)) {
#pragma unroll
            for (int i = 0; i < 2 * COUNT; i++) scores[i] -= base[i / 2 % 2];
            offset[0] = offset[1] = 0;
        }
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float added = 0;
#pragma unroll
            for (int j = 0; j < COUNT; j++) {
                float& score = scores[in_row(row, j)];
                added += score = KEEPS_SUMS ? quick_exp2(fmaf(score, RATE * LOG2_E, -offset[row]))
                                            : weight_of(score - base[row], RATE);
            }
            const float kept = total[row] * decay[row];
            total[row] = kept + (KEEPS_SUMS ? added : quad_sum(added));
            if (KEEPS_SUMS) continue;
            const float inverse = inverse_total(total[row]);
            decay[row] = kept * inverse;
#pragma unroll
            for (int j = 0; j < COUNT; j++) scores[in_row(row, j)] *= inverse;
        }
    }

    template <int COUNT>
    DEVICE void rescale(float (&sums)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) sums[i] *= decay[i / 2 % 2];
    }

    // Writes the first `count` rows of the band's result. They pass through shared memory, at `staged(row, column)`, to
    // leave in runs of WIDTH.
    template <int COUNT, class Place>
    DEVICE void write(const Buffers& buffers, int head, const float (&sums)[COUNT], Place staged, In* out,
                      int count) const {
        const u32 lane = threadIdx.x % 32;
        // Other lanes may still be reading that memory.
        __syncwarp();
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const float sum = KEEPS_SUMS ? quad_sum(total[row]) : total[row];
            const float factor = MASKED_ROWS_ARE_ZERO && sum == 0.f ? 0.f
                                 : KEEPS_SUMS || sum == 0.f         ? quick_reciprocal(sum)
                                                                    : 1;
#pragma unroll
            for (int n = 0; n < COUNT / 4; n++)
                *(u32*)staged(row * 8 + lane / 4, n * 8 + lane % 4 * 2) =
                    narrow(In(), sums[in_row(row, 2 * n)] * factor, sums[in_row(row, 2 * n + 1)] * factor);
            if (NAN_ROWS_ARE_ZERO && sum != sum) {
#pragma unroll 1
                for (int d = lane % 4 * 2; d < VALUE_DEPTH; d += 8)
                    *(u32*)staged(row * 8 + lane / 4, d) =
                        narrow(In(), weightless(buffers, head, d), weightless(buffers, head, d + 1));
            }
        }
        __syncwarp();
        constexpr int RUNS = VALUE_DEPTH / WIDTH;
#pragma unroll
        for (int i = 0; i < 16 * RUNS; i += 32) {
            const int row = (i + lane) / RUNS, d = (i + lane) % RUNS * WIDTH;
            if (row < min(count, 16)) store(out + row * OUT_ROW_STRIDE + d, load<WIDTH>(staged(row, d)));
        }
    }
};

// Sixteen keys' weights, as the left factor of a product.
DEVICE void as_factor(u32 (&factor)[4], const float* weights) {
#pragma unroll
    for (int i = 0; i < 4; i++) factor[i] = narrow(In(), weights[2 * i], weights[2 * i + 1]);
}
