// Follows a convolution whose merged weights stand for those of an upsampled image. An infinity times two weights may add
// up to NaN, where times their sum it stays infinite, and a huge value may overflow in only one of the two ways. So a block
// looks through PIXELS pixels for such values, and computes the outputs that they reach again, with the model's weights.

constexpr int RUNS = ceil_div(CHANNELS, RUN), COLUMN_RUNS = ceil_div(N, 8);
// Weights are within the range of half, so no sum of smaller values than this overflows.
constexpr float HUGE_VALUE = 0x1p64f;

// Eight channels from `column` on, at (y, x) of the result.
DEVICE void recompute(const Buffers& buffers, int image, int y, int x, int column) {
    float sums[8] = {};
    bool has_number = true;
#pragma unroll 1
    for (int k = 0; k < 9 * CHANNELS && has_number; k++) {
        const int channel = k / 9, dy = k / 3 % 3, dx = k % 3;
        const u32 from_y = y + dy - 1, from_x = x + dx - 1;
        if (from_y >= 2 * IN_Y || from_x >= 2 * IN_X) continue;
        const float value = load<1>(buffers.a + (image * IMAGE_STRIDE + channel * CHANNEL_STRIDE +
                                                 (int)from_y / 2 * STRIDE_Y + (int)from_x / 2 * STRIDE_X))[0];
        const Right* const weights =
            buffers.b + (column * B_FILTER_STRIDE + channel * B_CHANNEL_STRIDE + dy * B_STRIDE_Y + dx * B_STRIDE_X);
        const Vec<Right, 8> filters = load_each<8>(weights, B_FILTER_STRIDE, N - column);
        has_number = false;
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i] += value * filters[i], has_number |= sums[i] == sums[i];
    }
    const int phase = y % 2 * 2 + x % 2, row = (image * IN_Y + y / 2) * IN_X + x / 2;
    store_run(buffers, phase, row, column, finish(fetch_clamped(buffers, phase, row, column), sums));
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    // The last says whether any pixel has one.
    __shared__ bool has_huge[PIXELS + 1];
    if (threadIdx.x <= PIXELS) has_huge[threadIdx.x] = false;
    __syncthreads();
    await_inputs();
    const int first = buffers.hints.block() * PIXELS;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < PIXELS * RUNS; i += THREADS) {
        // The last phase's window starts at its own pixel.
        const Vec<In, RUN> run = gather_run(Row(buffers.a, BATCH - 1, first + i / RUNS), i % RUNS * RUN);
        float greatest = 0;
#pragma unroll
        for (int j = 0; j < RUN; j++) greatest = fmaxf(greatest, fabsf(run[j]));
        if (greatest > HUGE_VALUE) has_huge[i / RUNS] = has_huge[PIXELS] = true;
    }
    __syncthreads();
    if (!has_huge[PIXELS]) return;
#pragma unroll 1
    for (int i = threadIdx.x; i < PIXELS * 16 * COLUMN_RUNS; i += THREADS) {
        // A pixel reaches four by four outputs.
        const int own = i / (16 * COLUMN_RUNS), pixel = first + own, output = i / COLUMN_RUNS % 16;
        const int y = pixel / IN_X % IN_Y * 2 - 1 + output / 4, x = pixel % IN_X * 2 - 1 + output % 4;
        if (has_huge[own] && (u32)y < 2 * IN_Y && (u32)x < 2 * IN_X)
            recompute(buffers, pixel / (IN_X * IN_Y), y, x, i % COLUMN_RUNS * 8);
    }
}
