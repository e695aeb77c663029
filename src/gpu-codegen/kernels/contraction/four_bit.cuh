// A right factor of 4-bit codes, two rows to a byte, with a scale and a zero for each column of each block of rows.

DEVICE const u8* b_codes(const Buffers& buffers, u32 k, int column) {
    return buffers.b + ((int)(k / 2) * CODE_ROW_STRIDE + column * CODE_COLUMN_STRIDE);
}
DEVICE const In* b_scale(const Buffers& buffers, u32 k, int column) {
    return buffers.scales + ((int)(k / CODE_BLOCK) * SCALE_ROW_STRIDE + column * SCALE_COLUMN_STRIDE);
}
DEVICE const u8* b_zero(const Buffers& buffers, u32 k, int column) {
    return buffers.zeros + ((int)(k / CODE_BLOCK) * ZERO_ROW_STRIDE + column * ZERO_COLUMN_STRIDE);
}

DEVICE bool b_has(u32 k) { return k < K; }
DEVICE Vec<In, 1> b_element(const Buffers& buffers, int, u32 k, int column) {
    const int level = (*b_codes(buffers, k, column) >> k % 2 * 4 & 15) - *b_zero(buffers, k, column);
    return pack<In, 1>({level * load<1>(b_scale(buffers, k, column))[0]});
}
