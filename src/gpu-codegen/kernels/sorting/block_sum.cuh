// The sum of `value` over the threads before this one in a block of THREADS. `total` gets the sum over them all.
DEVICE u32 sum_before(u32 value, u32& total) {
    __shared__ u32 warp_sums[THREADS / WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    u32 sum = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const u32 earlier = from_lane(sum, lane - distance);
        if (lane >= distance) sum += earlier;
    }
    // An earlier call may still be reading them.
    __syncthreads();
    if (lane == WARP - 1) warp_sums[warp] = sum;
    __syncthreads();
    total = 0;
    for (int other = 0; other < THREADS / WARP; other++) {
        if (other == warp) sum += total;
        total += warp_sums[other];
    }
    return sum - value;
}

// The sum of the first `count` of `values`, for every thread of the block.
DEVICE u32 sum_of_first(const u32* values, Index count) {
    u32 own = 0, total;
    for (Index i = threadIdx.x; i < count; i += THREADS) own += values[i];
    sum_before(own, total);
    return total;
}
