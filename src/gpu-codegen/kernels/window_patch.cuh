// One thread's share of a pooling or a depthwise convolution: WIDTH channels of a patch of PATCH_Y by PATCH_X outputs.
// It reads each input of the patch once. Windows too large to unroll are walked in a loop, for one output.

constexpr int SPAN_X = (PATCH_X - 1) * STEP_X + (TAPS_X - 1) * DILATION_X + 1;
constexpr int SPAN_Y = (PATCH_Y - 1) * STEP_Y + (TAPS_Y - 1) * DILATION_Y + 1;

enum Mode { CONVOLVE, MAXIMUM, AVERAGE, NORM };

template <class T>
DEVICE T take(T sum, T x, T weight, bool inside) {
    if constexpr (MODE == MAXIMUM) return inside ? op_max(sum, x) : sum;
    else if constexpr (MODE == NORM) return sum + (ORDER == 1 ? fabs(x) : ORDER == 2 ? x * x : pow(fabs(x), (T)ORDER));
    else return sum + x * weight;
}

template <class T>
DEVICE T root(T sum) {
    if constexpr (REAL<T> && ORDER > 1) return ORDER == 2 ? sqrt(sum) : pow(sum, 1 / (T)ORDER);
    else return sum;
}

// How many taps of the window at `corner` an average counts on one axis.
template <int TAPS, int DILATION>
DEVICE int counted(int corner, int length, int pad_end) {
    int count = 0;
    for (int tap = 0; tap < TAPS; tap++) {
        const int at = corner + tap * DILATION;
        count += COUNT_PADDING ? at < length + pad_end : at >= 0 && at < length;
    }
    return count;
}

// The tap through which output `o` of a patch reads input `i` of its span, or -1.
template <int TAPS, int STEP, int DILATION>
DEVICE constexpr int tap_of(int o, int i) {
    return i >= o * STEP && (i - o * STEP) % DILATION == 0 && (i - o * STEP) / DILATION < TAPS
               ? (i - o * STEP) / DILATION
               : -1;
}

// Those of an unrolled window stay in registers.
struct Weights {
    decltype(weights_at(Buffers(), 0, 0)) taps[UNROLLED ? TAPS_Y * TAPS_X : 1];

    DEVICE Weights(const Buffers& buffers, int channel) {
#pragma unroll
        for (int tap = 0; UNROLLED && tap < TAPS_Y * TAPS_X; tap++) taps[tap] = weights_at(buffers, tap, channel);
    }
};

// `read(dz, dy, dx)` gives the channels of a pixel inside the image, counted from the corner of the first window.
template <class Read>
DEVICE void compute_patch(const Buffers& buffers, const Weights& weights, int plane, int out_y, int out_x, int channel,
                          Read read) {
    const int x = out_x * STEP_X - PAD_X, y = out_y * STEP_Y - PAD_Y, z = plane % OUT_Z * STEP_Z - PAD_Z;
    auto inside = [&](int dz, int dy, int dx) {
        return ((u32)(z + dz) < IN_Z) & ((u32)(y + dy) < IN_Y) & ((u32)(x + dx) < IN_X);
    };
    auto input = [&](int dz, int dy, int dx) { return inside(dz, dy, dx) ? read(dz, dy, dx) : Vec<In, WIDTH>{}; };
    auto row = [&](int py, int px) {
        return (plane * OUT_Y + min(out_y + py, OUT_Y - 1)) * OUT_X + min(out_x + px, OUT_X - 1);
    };

    Operands operands[PATCH_Y][PATCH_X];
    Sum sums[PATCH_Y][PATCH_X][WIDTH];
#pragma unroll
    for (int i = 0; i < PATCH_Y * PATCH_X; i++) {
        operands[i / PATCH_X][i % PATCH_X] = fetch(buffers, 0, row(i / PATCH_X, i % PATCH_X), channel);
#pragma unroll
        for (int c = 0; c < WIDTH; c++) sums[i / PATCH_X][i % PATCH_X][c] = MODE == MAXIMUM ? lowest<Sum>() : 0;
    }

    if constexpr (UNROLLED) {
#pragma unroll
        for (int dy = 0; dy < SPAN_Y; dy++)
#pragma unroll
            for (int dx = 0; dx < SPAN_X; dx++) {
                const Vec<In, WIDTH> values = input(0, dy, dx);
#pragma unroll
                for (int i = 0; i < PATCH_Y * PATCH_X; i++) {
                    const int tap_y = tap_of<TAPS_Y, STEP_Y, DILATION_Y>(i / PATCH_X, dy);
                    const int tap_x = tap_of<TAPS_X, STEP_X, DILATION_X>(i % PATCH_X, dx);
                    if (tap_y < 0 || tap_x < 0) continue;
                    Sum(&sum)[WIDTH] = sums[i / PATCH_X][i % PATCH_X];
#pragma unroll
                    for (int c = 0; c < WIDTH; c++)
                        sum[c] = take<Sum>(sum[c], values[c], weights.taps[tap_y * TAPS_X + tap_x][c], inside(0, dy, dx));
                }
            }
    } else {
#pragma unroll 4
        for (int tap = 0; tap < TAPS_Z * TAPS_Y * TAPS_X; tap++) {
            const int dx = tap % TAPS_X * DILATION_X, dy = tap / TAPS_X % TAPS_Y * DILATION_Y,
                      dz = tap / (TAPS_X * TAPS_Y) * DILATION_Z;
            const Vec<In, WIDTH> values = input(dz, dy, dx);
            const auto weight = weights_at(buffers, tap, channel);
#pragma unroll
            for (int c = 0; c < WIDTH; c++)
                sums[0][0][c] = take<Sum>(sums[0][0][c], values[c], weight[c], inside(dz, dy, dx));
        }
    }

#pragma unroll
    for (int i = 0; i < PATCH_Y * PATCH_X; i++) {
        const int py = i / PATCH_X, px = i % PATCH_X;
        if (OUT_Y % PATCH_Y && out_y + py >= OUT_Y || OUT_X % PATCH_X && out_x + px >= OUT_X) continue;
        Sum(&sum)[WIDTH] = sums[py][px];
        if constexpr (MODE == AVERAGE) {
            const int count = counted<TAPS_Z, DILATION_Z>(z, IN_Z, PAD_END_Z) *
                              counted<TAPS_Y, DILATION_Y>(y + py * STEP_Y, IN_Y, PAD_END_Y) *
                              counted<TAPS_X, DILATION_X>(x + px * STEP_X, IN_X, PAD_END_X);
#pragma unroll
            for (int c = 0; c < WIDTH; c++) sum[c] /= max(count, 1);
        } else if constexpr (MODE == NORM) {
#pragma unroll
            for (int c = 0; c < WIDTH; c++) sum[c] = root(sum[c]);
        }
        store(buffers.out + out_offset(0, row(py, px), channel), finish(operands[py][px], sum));
    }
}
