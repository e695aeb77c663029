// The layout of `packing.rs`. A run is 16 bytes of k, and a block eight runs.

constexpr int RUN = 16 / sizeof(In), BLOCK_K = 8 * RUN;

#ifdef HAS_BLOCKS
// The permutation of columns is its own inverse.
DEVICE int place_of(int column) { return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2; }

// For 3xTF32 each block is there twice: its high parts, and then its low parts.
#ifndef TF32
#define TF32 0
#endif
constexpr int PARTS = 1 + TF32;

DEVICE i64 packed_offset(int batch, int k, int column) {
    const int place = place_of(column);
    return (((i64)batch * K_BLOCKS + k / BLOCK_K) * PARTS * PACKED_N + place) * BLOCK_K + (k % BLOCK_K ^ place % 8 * RUN);
}
#endif
