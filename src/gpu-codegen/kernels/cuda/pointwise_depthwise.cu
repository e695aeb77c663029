// A pointwise convolution of 16-bit floats, and the depthwise one after it. A block makes 32 channels of TILE_Y by TILE_X
// outputs. First its warps compute those channels for the REGION_Y by REGION_X pixels under the tile, on tensor cores,
// into shared memory. Then its threads take patches of the tile.

constexpr int THREADS = WARPS * 32, K_BLOCKS = ceil_div(K, 64), CHUNKS = ceil_div(K, 32);
constexpr int PIXELS = REGION_Y * REGION_X, BANDS = ceil_div(PIXELS, 16);
constexpr int SLICES = PACKED_N / 32, TILES_Y = ceil_div(OUT_Y, TILE_Y), TILES_X = ceil_div(OUT_X, TILE_X);
constexpr int RUNS = 32 / WIDTH, PATCHES_X = TILE_X / PATCH_X, PATCHES = TILE_Y / PATCH_Y * PATCHES_X;

// Computes AT_ONCE bands of 16 pixels, WARPS apart from `first_band` on. The region starts at pixel `corner`.
//
// The order of k is free if both factors have the same, so a lane loads eight neighbours, for two products.
DEVICE void compute_bands(const Buffers& buffers, const In* filters, In* region, int corner, int slice, int first_band) {
    const int lane = threadIdx.x % 32, quad = lane % 4;
    auto pixel = [&](int band, int lower) { return (first_band + band * WARPS) * 16 + lower * 8 + lane / 4; };
    Vec<In, 8> inputs[AT_ONCE][2][CHUNKS];
    pointwise::Operands operands[AT_ONCE][2];
#pragma unroll
    for (int i = 0; i < 2 * AT_ONCE; i++) {
        const u32 own = min(pixel(i / 2, i % 2), PIXELS - 1);
        const int row = corner + own / REGION_X * IN_X + own % REGION_X;
        const In* const from = buffers.a + a_offset(0, row) + quad * 8;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++)
            inputs[i / 2][i % 2][chunk] = chunk * 32 + quad * 8 < K ? load<8>(from + chunk * 32) : Vec<In, 8>{};
        operands[i / 2][i % 2] = pointwise::fetch(buffers, 0, row, min(slice * 32 + quad * 8, CHANNELS - 8));
    }
#pragma unroll
    for (int band = 0; band < AT_ONCE; band++) {
        if (first_band + band * WARPS >= BANDS) break;
        float sums[16] = {};
#pragma unroll
        for (int i = 0; i < 4 * CHUNKS; i++) {
            const int chunk = i / 4, place = i % 4 * 8 + lane / 4;
            const Vec<In, 8> b = load<8>(filters + (chunk / 2 * 32 + place) * 64 + (chunk % 2 * 4 + quad ^ lane / 4) * 8);
            const u32 *const upper = inputs[band][0][chunk].word, *const lower = inputs[band][1][chunk].word;
#pragma unroll
            for (int at = 0; at < 4; at += 2)
                mma(In(), sums + i % 4 * 4, {upper[at], lower[at], upper[at + 1], lower[at + 1]}, b.word[at], b.word[at + 1]);
        }
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            float run[8];
            take_run(run, sums, 0, lower);
            store(region + pixel(band, lower) * 32 + quad * 8, pointwise::finish(operands[band][lower], run));
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    extern __shared__ __align__(128) u8 memory[];
    In *const filters = (In*)memory, *const region = filters + K_BLOCKS * 32 * 64;
    const u32 block = buffers.hints.block(), tile = block / SLICES;
    const int slice = block % SLICES, image = tile / (TILES_X * TILES_Y);
    const int tile_y = tile / TILES_X % TILES_Y * TILE_Y, tile_x = tile % TILES_X * TILE_X;
    // At an edge the region moves inside the image.
    const int top = max(0, min(tile_y * STEP_Y - PAD_Y, IN_Y - REGION_Y));
    const int left = max(0, min(tile_x * STEP_X - PAD_X, IN_X - REGION_X));

#pragma unroll
    for (int first = 0; first < K_BLOCKS * 256; first += THREADS) {
        const int run = first + threadIdx.x;
        copy_async(shared_address(filters + run * 8),
                   buffers.filters + ((run / 256 * PACKED_N + slice * 32) * 8 + run % 256) * 8, true);
    }
    commit_copies();
    const int own = threadIdx.x % RUNS * WIDTH, channel = slice * 32 + own;
    const Weights weights(buffers, min(channel, CHANNELS - WIDTH));
    if (threadIdx.x == 0) buffers.hints.prefetch_share(gridDim.x);
    await_copies<0>();
    __syncthreads();
    await_inputs();

#pragma unroll 1
    for (int band = threadIdx.x / 32; band < BANDS; band += WARPS * AT_ONCE)
        compute_bands(buffers, filters, region, (image * IN_Y + top) * IN_X + left, slice, band);
    __syncthreads();

    if (CHANNELS % 32 && channel >= CHANNELS) return;
#pragma unroll 1
    for (u32 patch = threadIdx.x / RUNS; patch < PATCHES; patch += THREADS / RUNS) {
        const int out_y = tile_y + patch / PATCHES_X * PATCH_Y, out_x = tile_x + patch % PATCHES_X * PATCH_X;
        if (OUT_Y % TILE_Y && out_y >= OUT_Y || OUT_X % TILE_X && out_x >= OUT_X) continue;
        const int corner = ((out_y * STEP_Y - PAD_Y - top) * REGION_X + out_x * STEP_X - PAD_X - left) * 32 + own;
        compute_patch(buffers, weights, image, out_y, out_x, channel,
                      [&](int, int dy, int dx) { return load<WIDTH>(region + (corner + (dy * REGION_X + dx) * 32)); });
    }
}
