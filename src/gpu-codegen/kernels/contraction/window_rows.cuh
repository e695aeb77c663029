// The left operand of a convolution: a row is one window, and k counts channels within taps. A batch is a group.

struct Row {
    const In* corner;
    int z, y, x;
    bool valid;

    DEVICE Row() {}
    DEVICE Row(const In* a, int group, u32 row) : valid(row < M) {
        x = (int)(row % OUT_X) * STEP_X - PAD_X;
        y = (int)(row / OUT_X % OUT_Y) * STEP_Y - PAD_Y;
        z = (int)(row / (OUT_X * OUT_Y) % OUT_Z) * STEP_Z - PAD_Z;
        const int image = row / (OUT_X * OUT_Y * OUT_Z);
        corner =
            a + (image * IMAGE_STRIDE + group * CHANNELS * CHANNEL_STRIDE + z * STRIDE_Z + y * STRIDE_Y + x * STRIDE_X);
    }
    static DEVICE int dx(u32 k) { return k / TAP_DEPTH % TAPS_X * DILATION_X; }
    static DEVICE int dy(u32 k) { return k / (TAP_DEPTH * TAPS_X) % TAPS_Y * DILATION_Y; }
    static DEVICE int dz(u32 k) { return k / (TAP_DEPTH * TAPS_X * TAPS_Y) % TAPS_Z * DILATION_Z; }
    DEVICE bool has(u32 k) const {
        return valid & (k < K) & (k % TAP_DEPTH < CHANNELS) & ((u32)(z + dz(k)) < IN_Z) & ((u32)(y + dy(k)) < IN_Y) &
               ((u32)(x + dx(k)) < IN_X);
    }
    DEVICE const In* at(u32 k) const {
        return corner +
               ((int)(k % TAP_DEPTH) * CHANNEL_STRIDE + dz(k) * STRIDE_Z + dy(k) * STRIDE_Y + dx(k) * STRIDE_X);
    }
};
