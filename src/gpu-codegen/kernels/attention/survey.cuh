// A causal or sliding mask hides most blocks of keys from a tile of queries. To skip those, a kernel first surveys the
// terms that the mask and the bias add to the scores, and the sizes of the queries, keys and values.

constexpr int HEAD_TILES = ceil_div(QUERIES, TILE_QUERIES), KEY_BLOCKS = ceil_div(KEYS, BLOCK_KEYS);

// Of the terms of one tile of queries and one block of keys.
struct Terms {
    // Infinite if one is NaN.
    float highest;
    // Every query has a term that is at least this.
    float floor;
    // Whether they leave every score as it is.
    u32 are_neutral;
};

// The largest magnitudes in the rows of one block of a head. Infinite if one is NaN.
struct Magnitudes {
    float q, k, v;
};
constexpr int ROW_BLOCKS = ceil_div(QUERIES > KEYS ? QUERIES : KEYS, BLOCK_KEYS);

// The terms are the same for all heads of a batch, and BATCH_HEADS heads share them.
DEVICE Terms* terms_of(const Buffers& buffers, int head, int tile) {
    return (Terms*)buffers.terms + (head / BATCH_HEADS * HEAD_TILES + tile) * KEY_BLOCKS;
}
DEVICE Magnitudes* magnitudes_of(const Buffers& buffers, int head) {
    return (Magnitudes*)buffers.magnitudes + head * ROW_BLOCKS;
}

DEVICE float warp_max(float x) {
#pragma unroll
    for (int mask = 1; mask < WARP; mask *= 2) x = fmaxf(x, exchange(x, mask));
    return x;
}
