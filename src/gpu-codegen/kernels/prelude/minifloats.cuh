// The four 8-bit floats. As with the 16-bit ones, arithmetic on them happens in float.

// LARGEST is the code of the greatest finite value. With all 127 in use, the code of negative zero is NaN.
template <int FRACTION_BITS, int BIAS, u32 LARGEST>
struct Minifloat {
    u8 bits;
    static constexpr bool HAS_INFINITY = LARGEST == 0x7b, HAS_NEGATIVE_ZERO = LARGEST < 0x7f;
    static constexpr int DROPPED_BITS = 23 - FRACTION_BITS;

    static DEVICE float power_of_two(int exponent) { return __uint_as_float((127u + exponent) << 23); }

    static DEVICE float decode(u32 code) {
        const u32 magnitude = code & 0x7f, sign = (code & 0x80) << 24;
        if (HAS_INFINITY && magnitude == LARGEST + 1) return __uint_as_float(sign | 0x7f800000);
        if (HAS_NEGATIVE_ZERO ? magnitude > LARGEST : code == 0x80) return __uint_as_float(0x7fc00000);
        return __uint_as_float(sign | magnitude << DROPPED_BITS) * power_of_two(127 - BIAS);
    }

    // Rounds to nearest even. Overflow gives infinity, or NaN where there is none.
    static DEVICE u32 encode(float x) {
        const u32 sign = __float_as_uint(x) >> 24 & 0x80, bits = __float_as_uint(x) & 0x7fffffff;
        const u32 nan = HAS_NEGATIVE_ZERO ? sign | 0x7f : 0x80;
        const u32 rounded = (bits + (1 << (DROPPED_BITS - 1)) - 1 + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS;
        const u32 code = fabsf(x) < power_of_two(1 - BIAS)
                             ? (u32)rintf(fabsf(x) * power_of_two(BIAS - 1 + FRACTION_BITS))
                             : rounded - ((127 - BIAS) << FRACTION_BITS);
        if (code > LARGEST) return HAS_INFINITY && x == x ? sign | (LARGEST + 1) : nan;
        return code == 0 && !HAS_NEGATIVE_ZERO ? 0 : sign | code;
    }
};
typedef Minifloat<3, 7, 0x7e> e4m3;
typedef Minifloat<3, 8, 0x7f> e4m3_fnuz;
typedef Minifloat<2, 15, 0x7b> e5m2;
typedef Minifloat<2, 16, 0x7f> e5m2_fnuz;

template <class T>
constexpr bool MINIFLOAT = false;
template <int FRACTION_BITS, int BIAS, u32 LARGEST>
constexpr bool MINIFLOAT<Minifloat<FRACTION_BITS, BIAS, LARGEST>> = true;
