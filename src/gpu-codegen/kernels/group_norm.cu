// Group and instance normalisation of an image whose channels are innermost. A group has too few channels to fill a
// cache line, so a block reads whole pixels, LINES at a time, and a thread keeps to one run of channels.
//
// STAGE 0 takes the moments of each group in each of PARTS parts of an image, 1 merges those, and 2 computes the
// result. With MOMENT_CHANNELS, the kernel that made the image has left finer moments behind it, and stage 0 reads those.

constexpr int RUNS = CHANNELS / KEPT, LINES = THREADS / RUNS, GROUP_CHANNELS = CHANNELS / GROUPS, AT_ONCE = 4;

struct Moments {
    // The last is the sum of squared differences from the mean.
    float count, mean, squares;
};

// Those of `count` values whose differences from `origin` have this sum and this sum of squares. With an origin that is
// near the values, little is lost when the square of the mean is taken off.
DEVICE Moments moments_around(float origin, float count, float sum, float squares) {
    const float shift = quick_div(sum, fmaxf(count, 1));
    return {count, origin + shift, squares == INFINITE ? INFINITE : maximum(squares - sum * shift, 0.f)};
}

// The moments of `entries` together. TEAM neighbouring lanes share the work, and each gets the result.
template <int TEAM, class Entry>
DEVICE Moments merged(int entries, Entry entry) {
    const float origin = entry(0).mean;
    float count = 0, sum = 0, squares = 0;
#pragma unroll 8
    for (int i = threadIdx.x % TEAM; i < entries; i += TEAM) {
        const Moments own = entry(i);
        const float difference = own.mean - origin;
        count += own.count, sum += own.count * difference, squares += own.squares + own.count * difference * difference;
    }
#pragma unroll
    for (int mask = 1; mask < TEAM; mask *= 2)
        count += exchange(count, mask), sum += exchange(sum, mask), squares += exchange(squares, mask);
    return moments_around(origin, count, sum, squares);
}

// Calls `visit(pixel, its inputs)` for this thread's pixels from `first` up to `end`, with several loads in flight.
template <class Visit>
DEVICE void for_each_pixel(const Buffers& buffers, int image, int first, int end, Visit visit) {
    if (threadIdx.x >= LINES * RUNS) return;
#pragma unroll 1
    for (int pixel = first + threadIdx.x / RUNS; pixel < end; pixel += AT_ONCE * LINES) {
        OfPixel inputs[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            inputs[i] = of_pixel(buffers, image, min(pixel + i * LINES, end - 1), threadIdx.x % RUNS * KEPT);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (pixel + i * LINES < end) visit(pixel + i * LINES, inputs[i]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    Moments *const of_groups = (Moments*)buffers.moments, *const of_parts = of_groups + IMAGES * GROUPS;
    await_inputs();
#if STAGE == 1
    const int group = min((int)(blockIdx.x * THREADS + threadIdx.x) / WARP, IMAGES * GROUPS - 1);
    const Moments all = merged<WARP>(PARTS, [&](int part) { return of_parts[group * PARTS + part]; });
    if (threadIdx.x % WARP == 0 && (blockIdx.x * THREADS + threadIdx.x) / WARP == group) of_groups[group] = all;
#elif STAGE == 0 && MOMENT_CHANNELS
    constexpr int TEAM = 4, IN_GROUP = GROUP_CHANNELS / MOMENT_CHANNELS, IN_BAND = GROUPS * IN_GROUP;
    const int wanted = (blockIdx.x * THREADS + threadIdx.x) / TEAM, team = min(wanted, IMAGES * PARTS * GROUPS - 1);
    const int group = team % GROUPS, part = team / GROUPS % PARTS, image = team / GROUPS / PARTS;
    const int first = part * PART_PIXELS, bands = min(PART_PIXELS, PIXELS - first) / 16;
    const float* const given = (const float*)(buffers.x0 + IMAGES * PIXELS * CHANNELS) +
                               2 * ((image * PIXELS + first) / 16 * IN_BAND + group * IN_GROUP);
    const Moments all = merged<TEAM>(bands * IN_GROUP, [&](u32 i) {
        const Vec<float, 2> pair = load<2>(given + 2 * (i / IN_GROUP * IN_BAND + i % IN_GROUP));
        return Moments{16 * MOMENT_CHANNELS, pair[0], pair[1]};
    });
    if (wanted == team && threadIdx.x % TEAM == 0) of_parts[(image * GROUPS + group) * PARTS + part] = all;
#else
    // The last stage starts where the first ended, whose pixels may still be in L2.
    const u32 block = STAGE == 0 ? buffers.hints.block() : gridDim.x - 1 - buffers.hints.block();
    const int image = block / PARTS, part = block % PARTS, channel = threadIdx.x % RUNS * KEPT;
    const int first = part * PART_PIXELS, end = min(first + PART_PIXELS, PIXELS);
    const OfChannel fixed = of_channel(buffers, image, channel);
#if STAGE == 0
    float origins[KEPT], sums[KEPT] = {}, squares[KEPT] = {}, count = 0;
    normalised_values(origins, fixed, of_pixel(buffers, image, min(first + (int)threadIdx.x / RUNS, end - 1), channel));
    for_each_pixel(buffers, image, first, end, [&](int, const OfPixel& inputs) {
        float values[KEPT];
        normalised_values(values, fixed, inputs);
        count += 1;
#pragma unroll
        for (int i = 0; i < KEPT; i++)
            values[i] -= origins[i], sums[i] += values[i], squares[i] += values[i] * values[i];
    });
    __shared__ float counts[THREADS], own[2][THREADS * KEPT];
    counts[threadIdx.x] = count;
#pragma unroll
    for (int i = 0; i < KEPT; i++) {
        const Moments found = moments_around(origins[i], count, sums[i], squares[i]);
        own[0][threadIdx.x * KEPT + i] = found.mean, own[1][threadIdx.x * KEPT + i] = found.squares;
    }
    __syncthreads();
    constexpr int ENTRIES = LINES * GROUP_CHANNELS, TEAM = THREADS >= 32 * GROUPS  ? 32
                                                           : THREADS >= 8 * GROUPS ? 8
                                                           : THREADS >= 4 * GROUPS ? 4
                                                                                   : 1;
#pragma unroll 1
    for (int first_group = 0; first_group < GROUPS; first_group += THREADS / TEAM) {
        const int wanted = first_group + threadIdx.x / TEAM, group = min(wanted, GROUPS - 1);
        const Moments all = merged<TEAM>(ENTRIES, [&](u32 i) {
            const int at = i / GROUP_CHANNELS * CHANNELS + group * GROUP_CHANNELS + i % GROUP_CHANNELS;
            return Moments{counts[at / KEPT], own[0][at], own[1][at]};
        });
        if (wanted < GROUPS && threadIdx.x % TEAM == 0) of_parts[(image * GROUPS + group) * PARTS + part] = all;
    }
#else
    float means[KEPT], variances[KEPT];
#pragma unroll
    for (int i = 0; i < KEPT; i++) {
        const Moments all = of_groups[image * GROUPS + (channel + i) / GROUP_CHANNELS];
        means[i] = all.mean, variances[i] = quick_div(all.squares, all.count);
    }
    for_each_pixel(buffers, image, first, end, [&](int pixel, const OfPixel& inputs) {
        store_result(buffers, image, pixel, channel, fixed, inputs, means, variances);
    });
#endif
#endif
}
