// `mma` for 8-bit factors. A step is 32 k, and its fragments hold the same bytes as those of 16-bit factors.

#if __CUDA_ARCH__ >= 800
#define DEFINE_BYTE_MMA(Left, Right, Sum, constraint, types)                                           \
    DEVICE void mma(Left, Right, Sum* d, const u32(&a)[4], u32 b0, u32 b1) {                           \
        asm("mma.sync.aligned.m16n8k32.row.col." types                                                 \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
            : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])                   \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                           \
    }
#else
// Turing takes 8 rows and 16 of k at a time. a[i] has the rows of half i % 2, and the k of half i / 2.
#define DEFINE_BYTE_MMA(Left, Right, Sum, constraint, types)                                           \
    DEVICE void mma(Left, Right, Sum* d, const u32(&a)[4], u32 b0, u32 b1) {                           \
        _Pragma("unroll") for (int i = 0; i < 4; i++)                                                  \
            asm("mma.sync.aligned.m8n8k16.row.col." types " {%0, %1}, {%2}, {%3}, {%0, %1};"           \
                : constraint(d[i % 2 * 2]), constraint(d[i % 2 * 2 + 1])                               \
                : "r"(a[i]), "r"(i / 2 ? b1 : b0));                                                    \
    }
#endif
DEFINE_BYTE_MMA(u8, u8, int, "+r", "s32.u8.u8.s32")
DEFINE_BYTE_MMA(u8, signed char, int, "+r", "s32.u8.s8.s32")
DEFINE_BYTE_MMA(signed char, u8, int, "+r", "s32.s8.u8.s32")
DEFINE_BYTE_MMA(signed char, signed char, int, "+r", "s32.s8.s8.s32")
#if FP8_MMA && __CUDA_ARCH__ >= 890 && NVRTC_VERSION >= 1204
DEFINE_BYTE_MMA(e4m3, e4m3, float, "+f", "f32.e4m3.e4m3.f32")
#endif

// Bytes `first` and the next of `word`, as halves, which hold every 8-bit float.
template <class T>
DEVICE u32 as_halves(u32 word, int first) {
    return narrow(f16(), T::decode(word >> 8 * first & 255), T::decode(word >> (8 * first + 8) & 255));
}

// Any other factors. Both sides take k in the same changed order.
template <class L, class R>
DEVICE void mma(L, R, float* d, const u32 (&a)[4], u32 b0, u32 b1) {
    if constexpr (NARROW<L>) mma(L(), d, a, b0, b1);
    else {
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            const u32 halves[4] = {as_halves<L>(a[i], 0), as_halves<L>(a[i + 1], 0), as_halves<L>(a[i], 2),
                                   as_halves<L>(a[i + 1], 2)};
            mma(f16(), d, halves, as_halves<R>(i ? b1 : b0, 0), as_halves<R>(i ? b1 : b0, 2));
        }
    }
}
