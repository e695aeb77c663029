// A run of consecutive k of one row, zero where the row has none.
DEVICE Vec<In, RUN> gather_run(const Row& row, int k) {
    Vec<In, RUN> run = {};
    if constexpr (A_ALIGNED) {
        if (row.has(k)) run = load<RUN>(row.at(k));
    } else {
#pragma unroll
        for (int i = 0; i < RUN; i++) run.set_bits(i, row.has(k + i) ? *(const BitsOf<In>*)row.at(k + i) : 0);
    }
    return run;
}
