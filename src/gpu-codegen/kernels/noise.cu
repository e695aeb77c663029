// Fills a buffer with floats between -1 and 1, for tuning: zeros would run faster than real data.
//
// With the third word set, they come in pairs of opposite signs. The columns of packed weights then add up to zero, as
// a normalised product needs.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    await_inputs();
    const u64 count = buffers.count[0];
    for (u64 i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS) {
        const bool is_second = buffers.count[2] && i % 2;
        u64 mixed = (i - is_second + (buffers.count[1] << 40)) * 0x9e3779b97f4a7c15ull;
        mixed = (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9ull;
        // Integers stay small, so that few quantized results saturate.
        const Value<Out> value[1] = {REAL<Value<Out>> ? (Value<Out>)((int)(mixed >> 32) / (is_second ? -0x1p31f : 0x1p31f))
                                                      : (Value<Out>)((int)(mixed >> 60) - (SIGNED<Value<Out>> ? 8 : 0))};
        store(buffers.out + i, pack<Out>(value));
    }
}
