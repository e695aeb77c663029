// Products of floats on tensor cores at float's accuracy, known as 3xTF32. Each factor is the sum of a high and a low
// part, and a product is high·low + low·high + high·high. The tensor cores read the first 19 bits of each part.

// Factors are scaled by this before they are split, so that both parts of even the least float are normal numbers and
// keep all their bits.
constexpr float LIFT = 0x1p24f;

// An infinity, a NaN or a float that overflows when it is scaled has a low part that is not finite. So the kernels
// compute each result that is not finite again, in plain float.
DEVICE void split_float(u32 bits, u32& high, u32& low) {
    const float lifted = __uint_as_float(bits) * LIFT;
    high = (__float_as_uint(lifted) + 0x1000) & 0xffffe000u;
    low = __float_as_uint(lifted - __uint_as_float(high));
}

// The sum of products that `total` stands for, which adds up sums that each took `steps` products of high parts.
//
// Tensor cores round each sum towards zero. Sums are kept short and added up in float, but they still come out too
// small by a part in ten million on average, and in a deep network that would add up where rounding errors cancel. This
// makes up for it, unless the total ends in zeros and so is taken to be exact, as sums of small integers are.
DEVICE float sum_of_products(float total, int steps) {
    constexpr float LOSS = 3.7e-8f;
    return (__float_as_uint(total) % 32 ? fmaf(total, LOSS * (steps + 1) / 2, total) : total) * (1 / (LIFT * LIFT));
}
