// Products of floats on tensor cores at float's accuracy, known as 3xTF32. Each factor is the sum of a high and a low
// part, and a product is high·low + low·high + high·high. The tensor cores read the first 19 bits of each part.

// An infinity or a NaN has a low part that is NaN, as has a float so large that it rounds to infinity. So the kernels
// compute each result that is not finite again, in plain float.
DEVICE void split_float(u32 bits, u32& high, u32& low) {
    high = (bits + 0x1000) & 0xffffe000u;
    low = __float_as_uint(__uint_as_float(bits) - __uint_as_float(high));
}

// Tensor cores round each sum towards zero. Sums are kept short and added up in float, but they still come out too
// small by a part in ten million on average, and in a deep network that would add up where rounding errors cancel. This
// makes up for it, in a total of sums that each took `steps` products of high parts. One that ends in zeros is taken
// to be exact, as sums of small integers are.
DEVICE float unbiased(float total, int steps) {
    constexpr float LOSS = 3.7e-8f;
    return __float_as_uint(total) % 32 ? fmaf(total, LOSS * (steps + 1) / 2, total) : total;
}

// Replaces each of `values` that is not finite with `recompute(its index)`. Registers cannot be indexed in a loop, so
// the values take turns at the front.
template <int COUNT, class Recompute>
DEVICE void recompute_non_finite(float (&values)[COUNT], Recompute recompute) {
    float zero = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++) zero = fmaf(values[i], 0.f, zero);
    if (zero == 0) return;
#pragma unroll 1
    for (int i = 0; i < COUNT; i++) {
        const float first = fabsf(values[0]) < INFINITE ? values[0] : recompute(i);
#pragma unroll
        for (int j = 1; j < COUNT; j++) values[j - 1] = values[j];
        values[COUNT - 1] = first;
    }
}
