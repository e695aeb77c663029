// The operators of scalar expressions that C++ does not spell the same way, for every computed type.

template <class T>
constexpr bool REAL = SAME<T, float> || SAME<T, double>;
template <class T>
constexpr bool SIGNED = (T)-1 < (T)0;
template <bool WIDE>
struct WrappingOf {
    typedef u32 type;
};
template <>
struct WrappingOf<true> {
    typedef u64 type;
};
// Signed overflow is undefined, so integers are added and multiplied unsigned.
template <class T>
using Wrapping = typename WrappingOf<sizeof(T) == 8>::type;

template <class T>
DEVICE T highest() {
    if constexpr (REAL<T>) return INFINITE;
    else return (T)(~0ull >> (64 - 8 * sizeof(T) + SIGNED<T>));
}
template <class T>
DEVICE T lowest() {
    if constexpr (REAL<T>) return -INFINITE;
    else return SIGNED<T> ? (T)(-(i64)highest<T>() - 1) : (T)0;
}

// Converts to the stored type To, and gives the result in its computed type.
template <class To, class From>
DEVICE Value<To> convert(From x) {
    if constexpr ((NARROW<To> || MINIFLOAT<To>) && !SAME<From, float> && sizeof(From) > 2) {
        // Rounding to odd keeps the second rounding from going the wrong way.
        const float nearest = (double)x, cut = __uint_as_float(__float_as_uint(nearest) - (fabs((double)nearest) > fabs((double)x)));
        return convert<To>(cut == (double)x || x != x ? cut : __uint_as_float(__float_as_uint(cut) | 1));
    } else if constexpr (NARROW<To> && SAME<From, u8>) {
        return convert<float>(x);
    } else if constexpr (NARROW<To>) {
        return widen(To(), narrow(To(), x, 0.f), 0);
    } else if constexpr (MINIFLOAT<To>) {
        return To::decode(To::encode(x));
    } else if constexpr (SAME<From, u8> && SAME<To, float>) {
        // A byte in the last bits of 2^23 spares the slow conversion unit.
        return __uint_as_float(0x4b000000u | x) - 8388608.f;
    } else if constexpr (REAL<From> && !REAL<To> && !SAME<To, bool>) {
        return x != x ? 0 : x <= (From)lowest<To>() ? lowest<To>() : x >= (From)highest<To>() ? highest<To>() : (To)x;
    } else {
        return (To)x;
    }
}

#define WRAPPING_OPERATOR(name, symbol)                        \
    template <class T>                                         \
    DEVICE T name(T a, T b) {                                  \
        if constexpr (REAL<T>) return a symbol b;              \
        else return (T)((Wrapping<T>)a symbol(Wrapping<T>) b); \
    }
WRAPPING_OPERATOR(op_add, +)
WRAPPING_OPERATOR(op_sub, -)
WRAPPING_OPERATOR(op_mul, *)

template <class T>
DEVICE T op_neg(T x) {
    return REAL<T> ? -x : op_sub((T)0, x);
}
template <class T>
DEVICE T op_max(T a, T b) {
    return a > b || a != a ? a : b;
}
template <class T>
DEVICE T op_min(T a, T b) {
    return a < b || a != a ? a : b;
}
DEVICE float op_max(float a, float b) { return maximum(a, b); }
DEVICE float op_min(float a, float b) { return minimum(a, b); }
template <class T>
DEVICE T op_relu(T x) {
    return op_max(x, (T)0);
}
template <class T>
DEVICE T op_sign(T x) {
    return x > 0 ? (T)1 : x < 0 ? (T)-1 : x;
}
template <class T>
DEVICE T op_not(T x) {
    return x == 0;
}
template <class T>
DEVICE bool op_isnan(T x) {
    return x != x;
}
template <class T>
DEVICE bool op_isinf(T x) {
    if constexpr (REAL<T>) return fabs(x) == highest<T>();
    else return false;
}
#define CALLED(name)                                            \
    template <class T>                                          \
    __device__ __attribute__((noinline)) T called_##name(T x) { \
        return name(x);                                         \
    }
CALLED(sin) CALLED(cos) CALLED(tan)
template <class T>
DEVICE T op_sqdiff(T a, T b) {
    return op_mul(op_sub(a, b), op_sub(a, b));
}
template <class T>
DEVICE T op_prelu(T a, T b) {
    return a >= 0 ? a : op_mul(a, b);
}
template <class T>
DEVICE T op_equal(T a, T b) {
    return a == b;
}
template <class T>
DEVICE T op_greater(T a, T b) {
    return a > b;
}
template <class T>
DEVICE T op_less(T a, T b) {
    return a < b;
}
template <class T>
DEVICE T op_logical_and(T a, T b) {
    return a != 0 && b != 0;
}
template <class T>
DEVICE T op_logical_or(T a, T b) {
    return a != 0 || b != 0;
}
template <class T>
DEVICE T op_logical_xor(T a, T b) {
    return (a != 0) != (b != 0);
}
template <class T>
DEVICE T op_bitwise_and(T a, T b) {
    return a & b;
}
template <class T>
DEVICE T op_bitwise_or(T a, T b) {
    return a | b;
}
template <class T>
DEVICE T op_bitwise_xor(T a, T b) {
    return a ^ b;
}
template <class T>
DEVICE T op_shift_left(T a, T b) {
    return (u64)b < 8 * sizeof(T) ? (T)((Wrapping<T>)a << b) : (T)0;
}
template <class T>
DEVICE T op_shift_right(T a, T b) {
    return (u64)b < 8 * sizeof(T) ? a >> b : a < 0 ? -1 : 0;
}

template <class T>
DEVICE T op_abs(T x) {
    if constexpr (REAL<T>) return fabs(x);
    else return x < 0 ? op_neg(x) : x;
}
template <class T>
DEVICE T op_div(T a, T b) {
    if constexpr (REAL<T>) return a / b;
    else return b == 0 ? 0 : SIGNED<T> && b == (T)-1 ? op_neg(a) : a / b;
}
template <class T>
DEVICE T op_fmod(T a, T b) {
    if constexpr (REAL<T>) return fmod(a, b);
    else return b == 0 || SIGNED<T> && b == (T)-1 ? 0 : a % b;
}
template <class T>
DEVICE T op_mod(T a, T b) {
    const T rest = op_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? op_add(rest, b) : rest;
}
template <class T>
DEVICE T op_pow(T a, T b) {
    if constexpr (REAL<T>) return pow(a, b);
    else {
        if (b < 0) return a == 1 ? 1 : a == (T)-1 ? (b & 1 ? -1 : 1) : 0;
        T power = 1;
        for (u64 rest = b; rest; rest /= 2, a = op_mul(a, a))
            if (rest & 1) power = op_mul(power, a);
        return power;
    }
}

template <class T>
DEVICE T recip(T x) {
    return 1 / x;
}
template <class T>
DEVICE T sigmoid(T x) {
    return 1 / (1 + exp(-x));
}
template <class T>
DEVICE T gelu(T x) {
    return x * (T)0.5 * erfc(x * (T)-0.7071067811865476);
}
template <class T>
DEVICE T gelu_tanh(T x) {
    return x * sigmoid(x * ((T)1.5957691216057308 + (T)0.07135481627260025 * x * x));
}

// Clamps a finite x. The product is too small to change a finite sum, and brings an infinity or a NaN back.
DEVICE float saturated(float x, float limit) { return fmaf(x, 1e-45f, copysignf(fminf(fabsf(x), limit), x)); }

// Cheaper forms for results that are rounded to 16 bits, whose own relative error is up to 5e-4.
DEVICE float quick_exp(float x) { return quick_exp2(x * LOG2_E); }
DEVICE float quick_div(float a, float b) { return approximate_quotient(a, b); }
DEVICE float quick_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(x * -LOG2_E)); }
DEVICE float quick_gelu_tanh(float x) {
    return x * quick_reciprocal(1 + quick_exp2(x * (-2.30220819f - 0.10294324f * x * x)));
}
// The polynomial is a fit of log2 of the normal distribution's tail. The result is within 1.5e-6 of GELU, and within
// a relative 6e-5 above -4.
DEVICE float quick_gelu(float x) {
    const float t = fminf(fabsf(x), 6.f);
    const float tail =
        -1.00001331f +
        t * (-1.15092306f +
             t * (-0.459518909f +
                  t * (-0.0526647846f + t * (0.0077506211f + t * (-0.000705464874f + t * 2.89084342e-05f)))));
    // The first term is max(x, 0), but NaN for minus infinity, as in the exact form.
    return fmaf(0.5f, x, 0.5f * fabsf(x)) - t * quick_exp2(tail);
}
