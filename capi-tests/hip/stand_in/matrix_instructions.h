// AMD's matrix and dot instructions, with the lane layouts of its matrix instruction calculator. Each exists only on the
// processors that have it.
#pragma once

namespace stand_in {

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::type;

// The formats of a factor's elements.

struct Half {
    _Float16 value;
    operator float() const { return value; }
};

struct Bfloat {
    unsigned short bits;
    operator float() const { return bits_as<float>((unsigned)bits << 16); }
};

template <int EXPONENT_BITS, bool FNUZ>
struct Float8 {
    unsigned char bits;

    operator float() const {
        constexpr int FRACTION_BITS = 7 - EXPONENT_BITS, BIAS = (1 << (EXPONENT_BITS - 1)) - !FNUZ;
        const int exponent = (bits & 127) >> FRACTION_BITS, fraction = bits % (1 << FRACTION_BITS);
        const float sign = bits & 128 ? -1 : 1;
        if (FNUZ ? bits == 128 : EXPONENT_BITS == 4 && (bits & 127) == 127) return __builtin_nanf("");
        if (!FNUZ && exponent == 31) return fraction ? __builtin_nanf("") : sign * __builtin_inff();
        const int significand = exponent ? fraction + (1 << FRACTION_BITS) : fraction;
        return sign * __builtin_ldexpf(significand, (exponent ? exponent : 1) - BIAS - FRACTION_BITS);
    }
};

// Where an instruction of 16 x 16 x K keeps its operands. Row i of A and column i of B are in lanes i, i + 16 and so on:
// `source` says in which of those, and in which element, a k is. Column j of D is in lanes j, j + 16 and so on: `row`
// says which row an element is for.
struct Source {
    int lane, element;
};

struct Cdna {
    static constexpr bool IS_REPLICATED = false;
    static Source source(int k, int per_lane, int) { return {k / per_lane * 16, k % per_lane}; }
    static int row(int lane, int element) { return lane / 16 * 4 + element; }
};

struct Rdna3 {
    static constexpr bool IS_REPLICATED = true;
    static Source source(int k, int, int) { return {0, k}; }
    static int row(int lane, int element) { return element * 2 + lane / 16; }
};

// The halves of the wave take turns, 64 bits at a time.
struct Rdna4 {
    static constexpr bool IS_REPLICATED = false;
    static Source source(int k, int, int element_bytes) {
        const int turn = 8 / element_bytes;
        return {k / turn % 2 * 16, k / turn / 2 * turn + k % turn};
    }
    static int row(int lane, int element) { return lane / 16 * 8 + element; }
};

template <class Layout, class A, class B, int K, class Registers, class Sums>
inline Sums multiply(const Registers& a, const Registers& b, Sums d) {
    constexpr int PER_LANE = sizeof a / sizeof(A);
    static_assert(PER_LANE * (Layout::IS_REPLICATED ? 1 : STAND_IN_WAVE / 16) == K);
    typedef decltype(+d[0]) Sum;
    struct Factors {
        Sum a[PER_LANE], b[PER_LANE];
    } own;
    for (int i = 0; i < PER_LANE; i++) own.a[i] = ((const A*)&a)[i], own.b[i] = ((const B*)&b)[i];
    const Lanes<Factors> lanes(own);
    if (Layout::IS_REPLICATED && __builtin_memcmp(&lanes[lane()], &lanes[lane() ^ 16], sizeof own) != 0)
        machine->fail("the two halves of a wave give WMMA different factors");
    for (int element = 0; element < 256 / STAND_IN_WAVE; element++)
        for (int i = Layout::row(lane(), element), j = lane() % 16, k = 0; k < K; k++) {
            const Source from = Layout::source(k, PER_LANE, sizeof(A));
            d[element] += lanes[from.lane + i].a[from.element] * lanes[from.lane + j].b[from.element];
        }
    return d;
}

template <class Layout, class Registers>
inline Vector<int, 8> multiply_bytes(bool a_signed, Registers a, bool b_signed, Registers b, Vector<int, 8> d, bool clamps) {
    if (clamps) machine->fail("clamping is not modelled");
    typedef signed char S;
    typedef unsigned char U;
    if (a_signed) return b_signed ? multiply<Layout, S, S, 16>(a, b, d) : multiply<Layout, S, U, 16>(a, b, d);
    return b_signed ? multiply<Layout, U, S, 16>(a, b, d) : multiply<Layout, U, U, 16>(a, b, d);
}

template <class T, class Register, class Sum>
inline Sum dot(Register a, Register b, Sum sum, bool clamps) {
    if (clamps) machine->fail("clamping is not modelled");
    for (unsigned i = 0; i < 4 / sizeof(T); i++) sum += (Sum)((const T*)&a)[i] * (Sum)((const T*)&b)[i];
    return sum;
}

typedef Vector<_Float16, 2> Half2;
typedef Vector<_Float16, 4> Half4;
typedef Vector<_Float16, 8> Half8;
typedef Vector<_Float16, 16> Half16;
typedef Vector<short, 2> Short2;
typedef Vector<short, 4> Short4;
typedef Vector<short, 8> Short8;
typedef Vector<short, 16> Short16;
typedef Vector<int, 2> Int2;
typedef Vector<int, 4> Int4;

// CDNA 3 has the 8-bit floats without a negative zero, and the later ones have OCP's.
#ifdef __gfx942__
typedef Float8<4, true> Fp8;
typedef Float8<5, true> Bf8;
#else
typedef Float8<4, false> Fp8;
typedef Float8<5, false> Bf8;
#endif

namespace builtins {

#define STAND_IN_MFMA(name, Registers, A, B, K, Sum)                                                                 \
    inline auto __builtin_amdgcn_mfma_##name(Registers a, Registers b, Vector<Sum, 4> c, int cbsz, int abid, int blgp) { \
        if (cbsz | abid | blgp) machine->fail("the broadcast modifiers of MFMA are not modelled");                   \
        return multiply<Cdna, A, B, K>(a, b, c);                                                                     \
    }
#define STAND_IN_WMMA(name, Layout, Registers, A, B)                                          \
    inline auto __builtin_amdgcn_wmma_f32_16x16x16_##name(Registers a, Registers b, Vector<float, 8> c) { \
        return multiply<Layout, A, B, 16>(a, b, c);                                           \
    }
#define STAND_IN_BYTE_WMMA(name, Layout, Registers)                                                             \
    inline auto __builtin_amdgcn_wmma_i32_16x16x16_##name(bool a_signed, Registers a, bool b_signed, Registers b, \
                                                          Vector<int, 8> c, bool clamps) {                      \
        return multiply_bytes<Layout>(a_signed, a, b_signed, b, c, clamps);                                     \
    }

#if __gfx908__ || __gfx90a__ || __gfx942__ || __gfx950__
STAND_IN_MFMA(f32_16x16x16f16, Half4, Half, Half, 16, float)
#endif
#if __gfx908__ || __gfx90a__
STAND_IN_MFMA(f32_16x16x8bf16, Short2, Bfloat, Bfloat, 8, float)
STAND_IN_MFMA(i32_16x16x16i8, int, signed char, signed char, 16, int)
#endif
#if __gfx90a__ || __gfx942__ || __gfx950__
STAND_IN_MFMA(f32_16x16x16bf16_1k, Short4, Bfloat, Bfloat, 16, float)
#endif
#if __gfx942__ || __gfx950__
STAND_IN_MFMA(i32_16x16x32_i8, long long, signed char, signed char, 32, int)
STAND_IN_MFMA(f32_16x16x32_fp8_fp8, long long, Fp8, Fp8, 32, float)
STAND_IN_MFMA(f32_16x16x32_fp8_bf8, long long, Fp8, Bf8, 32, float)
STAND_IN_MFMA(f32_16x16x32_bf8_fp8, long long, Bf8, Fp8, 32, float)
STAND_IN_MFMA(f32_16x16x32_bf8_bf8, long long, Bf8, Bf8, 32, float)
#endif
#if __gfx950__
// Not every host compiler has this type, and kernels only pass its bits.
#define __bf16 short
STAND_IN_MFMA(f32_16x16x32_f16, Half8, Half, Half, 32, float)
STAND_IN_MFMA(f32_16x16x32_bf16, Short8, Bfloat, Bfloat, 32, float)
STAND_IN_MFMA(i32_16x16x64_i8, Int4, signed char, signed char, 64, int)
#endif

#if __gfx1100__ || __gfx1101__ || __gfx1102__ || __gfx1103__ || __gfx1150__ || __gfx1151__ || __gfx1152__ || __gfx1153__
STAND_IN_WMMA(f16_w32, Rdna3, Half16, Half, Half)
STAND_IN_WMMA(bf16_w32, Rdna3, Short16, Bfloat, Bfloat)
STAND_IN_BYTE_WMMA(iu8_w32, Rdna3, Int4)
#endif
#if __gfx1200__ || __gfx1201__
STAND_IN_WMMA(f16_w32_gfx12, Rdna4, Half8, Half, Half)
STAND_IN_WMMA(bf16_w32_gfx12, Rdna4, Short8, Bfloat, Bfloat)
STAND_IN_WMMA(fp8_fp8_w32_gfx12, Rdna4, Int2, Fp8, Fp8)
STAND_IN_WMMA(fp8_bf8_w32_gfx12, Rdna4, Int2, Fp8, Bf8)
STAND_IN_WMMA(bf8_fp8_w32_gfx12, Rdna4, Int2, Bf8, Fp8)
STAND_IN_WMMA(bf8_bf8_w32_gfx12, Rdna4, Int2, Bf8, Bf8)
STAND_IN_BYTE_WMMA(iu8_w32_gfx12, Rdna4, Int2)
#endif

#if __gfx1030__
inline float __builtin_amdgcn_fdot2(Half2 a, Half2 b, float c, bool clamps) { return dot<Half>(a, b, c, clamps); }
#endif
#if __gfx1030__ || __gfx908__ || __gfx90a__ || __gfx942__ || __gfx950__
inline unsigned __builtin_amdgcn_udot4(unsigned a, unsigned b, unsigned c, bool clamps) { return dot<unsigned char>(a, b, c, clamps); }
inline int __builtin_amdgcn_sdot4(int a, int b, int c, bool clamps) { return dot<signed char>(a, b, c, clamps); }
#endif

}  // namespace builtins
}  // namespace stand_in
using namespace stand_in::builtins;
