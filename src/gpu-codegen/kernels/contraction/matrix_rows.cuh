// The left operand of a matrix product.

struct Row {
    const In* start;
    bool valid;

    DEVICE Row() {}
    DEVICE Row(const In* a, int batch, int row) : start(a + a_offset(batch, row)), valid(row < M) {}
    DEVICE bool has(int k) const { return valid && k < K; }
    DEVICE const In* at(int k) const { return start + k * A_DEPTH_STRIDE; }
};
