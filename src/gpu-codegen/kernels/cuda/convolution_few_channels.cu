// Convolution on tensor cores for groups of few channels, such as an image's three. Rows of 16 bytes would be mostly
// padding there. So a block holds the pixels under its TILE_Y by TILE_X outputs in shared memory, for BLOCK_GROUPS
// groups, and each lane picks the elements of its windows from those. A warp has BANDS bands of 16 outputs.

constexpr int THREADS = WARPS * 32, WORD = RUN / 4, ALL_STEPS = ceil_div(K, 2 * RUN);
constexpr int SPAN_X = (TILE_X - 1) * STEP_X + (TAPS_X - 1) * DILATION_X + 1;
constexpr int SPAN_Y = (TILE_Y - 1) * STEP_Y + (TAPS_Y - 1) * DILATION_Y + 1, PLANE = SPAN_Y * SPAN_X;
// The block takes BLOCK_FILTERS of each of its groups, in products of eight.
constexpr int PRODUCTS = ceil_div(BLOCK_FILTERS, 8), COLUMNS = BLOCK_GROUPS * BLOCK_FILTERS;
constexpr int COLUMN_BLOCKS = ceil_div(N, COLUMNS), BLOCK_CHANNELS = BLOCK_GROUPS * CHANNELS;
constexpr int WEIGHT_ROWS = BLOCK_GROUPS * PRODUCTS * 8, WEIGHT_BYTES = K_BLOCKS * WEIGHT_ROWS * 128;
constexpr int SUMS_PITCH = ceil_div(COLUMNS, 16) * 16 + 8;
#define TILES_X ceil_div(OUT_X, TILE_X)
#define TILES_Y ceil_div(OUT_Y, TILE_Y)

struct Tile {
    int column, group, x, y, plane;
    DEVICE Tile(u32 index) {
        column = index % COLUMN_BLOCKS * COLUMNS, group = column / FILTERS, index /= COLUMN_BLOCKS;
        x = index % TILES_X * TILE_X, y = index / TILES_X % TILES_Y * TILE_Y, plane = index / (TILES_X * TILES_Y);
    }
    // The row of the result for one of its outputs, or M.
    DEVICE int row(u32 output) const {
        const int own_x = x + output % TILE_X, own_y = y + output / TILE_X;
        return output < TILE_Y * TILE_X && own_x < OUT_X && own_y < OUT_Y ? (plane * OUT_Y + own_y) * OUT_X + own_x : M;
    }
};

// As they are packed, but in the order of the filters: [block of k][group][filter][128 swizzled bytes].
DEVICE void load_weights(const Buffers& buffers, const Tile& tile, u32 to) {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < WEIGHT_BYTES / 16; i += THREADS) {
        const int row = i / 8 % WEIGHT_ROWS, k = i / 8 / WEIGHT_ROWS * BLOCK_K + (i % 8 ^ row % 8) * RUN;
        const int group = tile.group + row / (PRODUCTS * 8), filter = tile.column % FILTERS + row % (PRODUCTS * 8);
        const bool valid = filter < FILTERS;
        if (k < ALL_STEPS * 2 * RUN)
            copy_async(to + i * 16, buffers.b + (valid ? packed_offset(group, k, filter) : 0), valid);
    }
}

// As [tap along z][y][x][PITCH channels], with zeros for the padding.
DEVICE void load_pixels(const Buffers& buffers, const Tile& tile, In* to) {
    constexpr int RUNS = COPIES_RUNS ? BLOCK_CHANNELS / RUN : 1;
    const In* const image = buffers.a + (tile.plane / OUT_Z * IMAGE_STRIDE + tile.group * CHANNELS * CHANNEL_STRIDE);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < PLANE * RUNS; i += THREADS) {
        const int pixel = i / RUNS, channel = i % RUNS * RUN;
        const int x = tile.x * STEP_X - PAD_X + pixel % SPAN_X, y = tile.y * STEP_Y - PAD_Y + pixel / SPAN_X;
#pragma unroll
        for (int tap = 0; tap < TAPS_Z; tap++) {
            const int z = tile.plane % OUT_Z * STEP_Z - PAD_Z + tap * DILATION_Z;
            const bool inside = ((u32)z < IN_Z) & ((u32)y < IN_Y) & ((u32)x < IN_X);
            const In* const from = image + (inside ? z * STRIDE_Z + y * STRIDE_Y + x * STRIDE_X + channel : 0);
            In* const place = to + (tap * PLANE + pixel) * PITCH + channel;
            if (COPIES_RUNS) copy_async(shared_address(place), from, inside);
#pragma unroll 8
            for (int c = 0; c < (COPIES_RUNS ? 0 : BLOCK_CHANNELS); c++)
                *(BitsOf<In>*)(place + c) = inside ? *(const BitsOf<In>*)(from + c * CHANNEL_STRIDE) : 0;
        }
    }
}

// Where element k of a window lies among those pixels, from the window's corner.
DEVICE int place_in_window(u32 k) {
    return (k / (CHANNELS * TAPS_X * TAPS_Y) * PLANE + Row::dy(k) * SPAN_X + Row::dx(k)) * PITCH + k % CHANNELS;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    extern __shared__ __align__(128) u8 memory[];
    __shared__ __align__(16) u16 places[ALL_STEPS * 2 * RUN];
    In* const pixels = (In*)(memory + WEIGHT_BYTES);
    const u32 lane = threadIdx.x % 32;
    const int line = lane / 4, quad = lane % 4, first_output = threadIdx.x / 32 * BANDS * 16;
    const Tile tile(buffers.hints.block());

    if (!B_CONSTANT) await_inputs();
    load_weights(buffers, tile, shared_address(memory));
    for (int k = threadIdx.x; k < ALL_STEPS * 2 * RUN; k += THREADS) places[k] = k < K ? place_in_window(k) : 0;
    if (threadIdx.x == 0) buffers.hints.prefetch_share(gridDim.x);
    if (B_CONSTANT) await_inputs();
    load_pixels(buffers, tile, pixels);
    commit_copies();
    await_copies<0>();
    __syncthreads();

    const In* corners[BANDS * 2];
#pragma unroll
    for (int r = 0; r < BANDS * 2; r++) {
        const int output = min(first_output + r * 8 + line, TILE_Y * TILE_X - 1);
        corners[r] = pixels + (output / TILE_X * STEP_Y * SPAN_X + output % TILE_X * STEP_X) * PITCH;
    }
    Sum sums[BANDS][BLOCK_GROUPS][PRODUCTS][4] = {};
    auto multiply = [&](int step, bool is_last) {
        const int k = step * 2 * RUN + quad * WORD;
        const Vec<u16, WORD> own[2] = {load<WORD>(places + k), load<WORD>(places + k + RUN)};
        // Elements past the last are zero, as their weights are, since a pixel there may be a NaN.
        auto word = [&](const In* corner, int half) -> u32 {
            if constexpr (CHANNELS % WORD == 0) {
                return is_last && k + half * RUN >= K ? 0 : *(const u32*)(corner + own[half][0]);
            } else {
                Vec<In, WORD> elements = {};
#pragma unroll
                for (int i = 0; i < WORD; i++)
                    elements.set_bits(
                        i, is_last && k + half * RUN + i >= K ? 0 : *(const BitsOf<In>*)(corner + own[half][i]));
                return elements.word[0];
            }
        };
        const u8* const weights = memory + (step / 4 * WEIGHT_ROWS + line) * 128 + quad * 4;
#pragma unroll
        for (int group = 0; group < BLOCK_GROUPS; group++) {
            u32 a[BANDS][4];
#pragma unroll
            for (int i = 0; i < BANDS * 4; i++)
                a[i / 4][i % 4] = word(corners[i / 4 * 2 + i % 2] + group * CHANNELS, i % 4 / 2);
#pragma unroll
            for (int n = 0; n < PRODUCTS; n++) {
                auto b = [&](int half) {
                    return *(const u32*)(weights + (group * PRODUCTS + n) * 1024 + (step % 4 * 2 + half ^ line) * 16);
                };
                const u32 b0 = b(0), b1 = b(1);
#pragma unroll
                for (int band = 0; band < BANDS; band++) mma(In(), Right(), sums[band][group][n], a[band], b0, b1);
            }
        }
    };
#pragma unroll 1
    for (int step = 0; step < K / (2 * RUN); step++) multiply(step, false);
    if (K % (2 * RUN)) multiply(ALL_STEPS - 1, true);

    // The sums pass through shared memory, a band at a time, to become runs of eight columns across the groups.
    __syncthreads();
    Sum* const staged = (Sum*)memory + threadIdx.x / 32 * 16 * SUMS_PITCH;
    constexpr int RUNS = ceil_div(COLUMNS, 8), OWN_RUNS = ceil_div(16 * RUNS, 32);
    auto row = [&](int band, int i) {
        return i * 32 + lane < 16 * RUNS ? tile.row(first_output + band * 16 + (i * 32 + lane) / RUNS) : M;
    };
    auto column = [&](int i) { return tile.column + (i * 32 + lane) % RUNS * 8; };
    Operands operands[BANDS][OWN_RUNS];
    auto fetch_band = [&](int band) {
#pragma unroll
        for (int i = 0; i < OWN_RUNS; i++) operands[band][i] = fetch_clamped(buffers, 0, row(band, i), column(i));
    };
    fetch_band(0);
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        if (band + 1 < BANDS) fetch_band(band + 1);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < BLOCK_GROUPS * PRODUCTS * 2; i++) {
            const int group = i / 2 / PRODUCTS, filter = i / 2 % PRODUCTS * 8 + quad * 2;
            const Sum* const two = sums[band][group][i / 2 % PRODUCTS] + i % 2 * 2;
            Sum* const to = staged + (i % 2 * 8 + line) * SUMS_PITCH + group * BLOCK_FILTERS + filter;
            if (BLOCK_FILTERS % 2) store_each(to, 1, pack<Sum, 2>({two[0], two[1]}), 0, BLOCK_FILTERS - filter);
            else if (filter < BLOCK_FILTERS) store(to, pack<Sum, 2>({two[0], two[1]}));
        }
        __syncwarp();
#pragma unroll
        for (int i = 0; i < OWN_RUNS; i++) {
            const Vec<Sum, 8> loaded =
                load<8>(staged + (i * 32 + lane) / RUNS % 16 * SUMS_PITCH + (i * 32 + lane) % RUNS * 8);
            Sum run[8];
#pragma unroll
            for (int j = 0; j < 8; j++) run[j] = loaded[j];
            store_run(buffers, 0, row(band, i), column(i), finish(operands[band][i], run));
        }
    }
}
