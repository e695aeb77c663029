// What the portable templates need from a vendor, for HIP. The generator has defined WARP, the width of a wave.

// `argument_word` works only in the kernel's own body, so lambdas must be inlined too.
#ifdef __clang__
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

#define DEVICE __device__ __forceinline__
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// The 16-bit floats are storage formats only; arithmetic on them happens in float.
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

// Widens the low (0) or high (1) half of a word.
DEVICE float widen(f16, u32 word, int half) { return __builtin_bit_cast(_Float16, (u16)(word >> 16 * half)); }
DEVICE float widen(bf16, u32 word, int half) { return __uint_as_float(half ? word & 0xffff0000u : word << 16); }

DEVICE u32 rounded(f16, float x) { return __builtin_bit_cast(u16, (_Float16)x); }
DEVICE u32 rounded(bf16, float x) {
    const u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <class T>
DEVICE u32 narrow(T type, float low, float high) {
    return rounded(type, low) | rounded(type, high) << 16;
}

// Unlike fmaxf and fminf, these pass a NaN on.
DEVICE float maximum(float a, float b) { return a > b || a != a ? a : b; }
DEVICE float minimum(float a, float b) { return a < b || a != a ? a : b; }

// Both are within 1 ULP and flush subnormals.
DEVICE float quick_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float quick_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float approximate_quotient(float a, float b) { return a / b; }

template <class T>
DEVICE T exchange(T value, int lane_mask) {
    return __shfl_xor(value, lane_mask);
}
template <class T>
DEVICE T from_lane(T value, int lane) {
    return __shfl(value, lane & (WARP - 1));
}

// The word at this byte of the kernel's first parameter.
template <int OFFSET>
DEVICE u32 argument_word() {
    return ((const u32*)__builtin_amdgcn_kernarg_segment_ptr())[OFFSET / 4];
}

// A kernel starts only once its predecessor has finished, and there is no instruction that prefetches a range.
DEVICE void await_predecessor() {}
DEVICE void release_successor() {}
DEVICE void await_inputs() {}
DEVICE void prefetch(const void*, u32) {}
