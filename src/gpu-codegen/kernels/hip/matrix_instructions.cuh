// Each architecture's instructions for a product of 16 x 16 results. The generator has defined CDNA or RDNA as the
// generation, and the other as 0.
//
// A builtin of another architecture can abort the compiler, so the preprocessor leaves those out.

// What one lane gives of a factor: 16 bytes of k, or 32 on the architectures where each lane gives all of a step.
constexpr int FRAGMENT_RUNS = RDNA == 2 || RDNA == 3 ? 2 : 1;
struct Fragment {
    u32 word[4 * FRAGMENT_RUNS];
};

#define VECTOR(Name, T, N) typedef T Name __attribute__((vector_size(N * sizeof(T))))
VECTOR(Sums, Sum, 256 / WARP);
VECTOR(Half2, _Float16, 2);
VECTOR(Half4, _Float16, 4);
VECTOR(Half8, _Float16, 8);
VECTOR(Half16, _Float16, 16);
VECTOR(Short2, short, 2);
VECTOR(Short4, short, 4);
VECTOR(Short8, short, 8);
VECTOR(Short16, short, 16);
VECTOR(Int2, int, 2);
VECTOR(Int4, int, 4);

template <class Piece>
DEVICE Piece piece(const Fragment& fragment, int number) {
    Piece piece;
    __builtin_memcpy(&piece, fragment.word + number * (sizeof(Piece) / 4), sizeof(Piece));
    return piece;
}

// An instruction may take less than a fragment. Both factors are cut alike, so the order of k does not matter.
#define EACH_PIECE(Piece, call)                                              \
    _Pragma("unroll") for (int i = 0; i < sizeof(Fragment) / sizeof(Piece); i++) { \
        const Piece x = piece<Piece>(a, i), y = piece<Piece>(b, i);          \
        sums = call;                                                         \
    }
#define MFMA(name, Piece) EACH_PIECE(Piece, __builtin_amdgcn_mfma_##name(x, y, sums, 0, 0, 0))
#define WMMA(name, Piece) EACH_PIECE(Piece, __builtin_amdgcn_wmma_f32_16x16x16_##name(x, y, sums))
#define BYTE_WMMA(name, Piece) \
    EACH_PIECE(Piece, __builtin_amdgcn_wmma_i32_16x16x16_##name(!SAME<A, u8>, x, !SAME<B, u8>, y, sums, false))

// The 8-bit floats that the instructions take, under AMD's names.
template <class T>
constexpr bool FP8 = CDNA == 3 ? SAME<T, e4m3_fnuz> : (CDNA == 4 || RDNA == 4) && SAME<T, e4m3>;
template <class T>
constexpr bool BF8 = CDNA == 3 ? SAME<T, e5m2_fnuz> : (CDNA == 4 || RDNA == 4) && SAME<T, e5m2>;

// Only WMMA takes unsigned bytes. Elsewhere they must be given less 128.
template <class T>
constexpr int BYTE_OFFSET = SAME<T, u8> && RDNA < 3 ? 128 : 0;

// One half of a fragment of 8-bit floats as halves, which hold them all.
template <class T>
DEVICE Fragment as_halves(const Fragment& bytes, int half) {
    Fragment halves;
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENT_RUNS; i++) {
        const u32 pair = bytes.word[half * 2 * FRAGMENT_RUNS + i / 2] >> i % 2 * 16;
        halves.word[i] = narrow(f16(), T::decode(pair & 255), T::decode(pair >> 8 & 255));
    }
    return halves;
}

// Adds a · b: to the wave's matrix of sums, or on RDNA 2, which has only dot products, to one sum of this lane.
template <class A, class B, class S>
DEVICE S accumulate(const Fragment& a, const Fragment& b, S sums) {
    if constexpr (SAME<A, f16>) {
#if CDNA == 4
        MFMA(f32_16x16x32_f16, Half8)
#elif CDNA
        MFMA(f32_16x16x16f16, Half4)
#elif RDNA == 4
        WMMA(f16_w32_gfx12, Half8)
#elif RDNA == 3
        WMMA(f16_w32, Half16)
#else
        EACH_PIECE(Half2, __builtin_amdgcn_fdot2(x, y, sums, false))
#endif
    } else if constexpr (!NARROW<A> && !MINIFLOAT<A>) {
#if CDNA == 4
        MFMA(i32_16x16x64_i8, Int4)
#elif CDNA == 3
        MFMA(i32_16x16x32_i8, i64)
#elif CDNA
        MFMA(i32_16x16x16i8, int)
#elif RDNA == 4
        BYTE_WMMA(iu8_w32_gfx12, Int2)
#elif RDNA == 3
        BYTE_WMMA(iu8_w32, Int4)
#else
        EACH_PIECE(int, __builtin_amdgcn_sdot4(x, y, sums, false))
#endif
    } else if constexpr (SAME<A, bf16>) {
#if CDNA == 4
        VECTOR(Bfloat8, __bf16, 8);
        MFMA(f32_16x16x32_bf16, Bfloat8)
#elif CDNA == 1
        MFMA(f32_16x16x8bf16, Short2)
#elif CDNA
        MFMA(f32_16x16x16bf16_1k, Short4)
#elif RDNA == 4
        WMMA(bf16_w32_gfx12, Short8)
#elif RDNA == 3
        WMMA(bf16_w32, Short16)
#else
        static_assert(!SAME<A, bf16>, "RDNA 2 has no dot product of bf16");
#endif
    } else if constexpr ((FP8<A> || BF8<A>) && (FP8<B> || BF8<B>)) {
#if CDNA >= 3
#define FLOAT8(kinds) MFMA(f32_16x16x32_##kinds, i64)
#elif RDNA == 4
#define FLOAT8(kinds) WMMA(kinds##_w32_gfx12, Int2)
#endif
#ifdef FLOAT8
        if constexpr (FP8<A> && FP8<B>) { FLOAT8(fp8_fp8) }
        if constexpr (FP8<A> && BF8<B>) { FLOAT8(fp8_bf8) }
        if constexpr (BF8<A> && FP8<B>) { FLOAT8(bf8_fp8) }
        if constexpr (BF8<A> && BF8<B>) { FLOAT8(bf8_bf8) }
#endif
    } else {
#pragma unroll
        for (int half = 0; half < 2; half++) sums = accumulate<f16, f16>(as_halves<A>(a, half), as_halves<B>(b, half), sums);
    }
    return sums;
}
