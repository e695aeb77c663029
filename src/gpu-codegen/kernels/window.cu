// Pooling and depthwise convolution, with a patch of outputs for each thread.

constexpr int RUNS = CHANNELS / WIDTH;
#define PATCHES_X ceil_div(OUT_X, PATCH_X)
#define PATCHES_Y ceil_div(OUT_Y, PATCH_Y)
#define PATCHES ((Index)IMAGES * OUT_Z * PATCHES_Y * PATCHES_X)

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Count thread = (Count)buffers.hints.block() * THREADS + threadIdx.x;
    const Count run = CHANNELS_INNERMOST ? thread % RUNS : thread / PATCHES % RUNS;
    const Count patch = CHANNELS_INNERMOST ? thread / RUNS : thread % PATCHES;
    const int channel = run * WIDTH, out_x = patch % PATCHES_X * PATCH_X,
              out_y = patch / PATCHES_X % PATCHES_Y * PATCH_Y;
    const int plane = patch / (PATCHES_X * PATCHES_Y);
    const int x = out_x * STEP_X - PAD_X, y = out_y * STEP_Y - PAD_Y, z = plane % OUT_Z * STEP_Z - PAD_Z;
    const In* const corner = buffers.a + (plane / OUT_Z * IMAGE_STRIDE + channel * CHANNEL_STRIDE + z * STRIDE_Z +
                                          y * STRIDE_Y + x * STRIDE_X);

    if (!EARLY_WEIGHTS) await_inputs();
    const Weights weights(buffers, channel);
    if (EARLY_WEIGHTS) await_inputs();
    if (thread >= PATCHES * RUNS) return;
    compute_patch(buffers, weights, plane, out_y, out_x, channel, [&](int dz, int dy, int dx) {
        return load<WIDTH>(corner + (dz * STRIDE_Z + dy * STRIDE_Y + dx * STRIDE_X));
    });
}
