// The left operand of a convolution: a row is one window, and k counts channels within taps. A batch is a group,
// or with PHASES one of the four places that an output has among those of a doubled pixel. The windows of a later phase
// lie one pixel further on.

DEVICE int first_channel(int batch) { return PHASES ? 0 : batch * CHANNELS; }
DEVICE int shift_y(int batch) { return PHASES ? batch / 2 : 0; }
DEVICE int shift_x(int batch) { return PHASES ? batch % 2 : 0; }

struct Row {
    const In* corner;
    int z, y, x;
    bool valid;

    DEVICE Row() {}
    DEVICE Row(const In* a, int batch, u32 row) : valid(row < M) {
        x = (int)(row % OUT_X) * STEP_X - PAD_X + shift_x(batch);
        y = (int)(row / OUT_X % OUT_Y) * STEP_Y - PAD_Y + shift_y(batch);
        z = (int)(row / (OUT_X * OUT_Y) % OUT_Z) * STEP_Z - PAD_Z;
        const int image = row / (OUT_X * OUT_Y * OUT_Z);
        corner = a + (image * IMAGE_STRIDE + first_channel(batch) * CHANNEL_STRIDE + z * STRIDE_Z + y * STRIDE_Y +
                      x * STRIDE_X);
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
