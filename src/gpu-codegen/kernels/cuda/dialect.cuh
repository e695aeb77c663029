// What the portable templates need from a vendor, for CUDA on sm_75 and later.

#define DEVICE __device__ __forceinline__
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int WARP = 32;
#define NVRTC_VERSION (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)

// The 16-bit floats are storage formats only; arithmetic on them happens in float.
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

// Widens the low (0) or high (1) half of a word.
DEVICE float widen(f16, u32 word, int half) {
    float value;
    if (half) asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(value) : "r"(word));
    else asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(value) : "r"(word));
    return value;
}
DEVICE float widen(bf16, u32 word, int half) { return __uint_as_float(half ? word & 0xffff0000u : word << 16); }

#if __CUDA_ARCH__ >= 800
DEVICE u32 narrow(f16, float low, float high) {
    u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
DEVICE u32 narrow(bf16, float low, float high) {
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// Unlike fmaxf and fminf, these pass a NaN on.
DEVICE float maximum(float a, float b) {
    float value;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(value) : "f"(a), "f"(b));
    return value;
}
DEVICE float minimum(float a, float b) {
    float value;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(value) : "f"(a), "f"(b));
    return value;
}
#else
// Turing converts one value at a time, and knows neither bf16 nor those forms of max and min.
DEVICE u32 narrow(f16, float low, float high) {
    u32 word;
    asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(word)
        : "f"(low), "f"(high));
    return word;
}
// The nearest bf16, with ties to even.
DEVICE u32 bf16_bits(float x) {
    const u32 bits = __float_as_uint(x);
    return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}
DEVICE u32 narrow(bf16, float low, float high) { return bf16_bits(low) | bf16_bits(high) << 16; }

DEVICE float maximum(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
DEVICE float minimum(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
#endif

// Both are within 2 ULP and flush subnormals.
DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
DEVICE float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
// Within 2 ULP over the whole range.
DEVICE float approximate_quotient(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Four floats as the nearest 8-bit integers, or where QUANTIZES_FOUR is 2 also e4m3 floats, saturating. It is optional.
#define QUANTIZES_FOUR (__CUDA_ARCH__ >= 900 || __CUDA_ARCH__ == 890 && NVRTC_VERSION >= 1201 ? 2 : 1)
template <bool FLOATS, bool UNSIGNED>
DEVICE u32 quantize_four(const float* x) {
    u32 word = 0;
    if constexpr (FLOATS) {
        asm("{.reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f32 l, %2, %1; cvt.rn.satfinite.e4m3x2.f32 h, %4, %3;"
            "mov.b32 %0, {l, h};}"
            : "=r"(word)
            : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
    } else {
#pragma unroll
        for (int i = 2; i >= 0; i -= 2) {
            const int low = __float2int_rn(x[i]), high = __float2int_rn(x[i + 1]);
            if (UNSIGNED) asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
            else asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
        }
    }
    return word;
}

template <class T>
DEVICE T exchange(T value, int lane_mask) {
    return __shfl_xor_sync(~0u, value, lane_mask);
}
template <class T>
DEVICE T from_lane(T value, int lane) {
    return __shfl_sync(~0u, value, lane);
}

#define QUOTED_TEXT(text) #text
#define QUOTED(name) QUOTED_TEXT(name)
// The word at this byte of the kernel's first parameter, from any function that is inlined into the kernel.
template <int OFFSET>
DEVICE u32 argument_word() {
    u32 word;
    asm("ld.param.u32 %0, [" QUOTED(KERNEL) "_param_0+%1];" : "=r"(word) : "n"(OFFSET));
    return word;
}

// On Hopper a kernel starts while its predecessor still runs. Before this call it may read only constants and may
// write no global memory. Every kernel must call it, so that a finished kernel implies finished predecessors.
DEVICE void await_predecessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
// Lets the next kernel start, once every thread has called this or ended.
DEVICE void release_successor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
DEVICE void await_inputs() {
    await_predecessor();
    release_successor();
}

// Starts bringing `bytes`, a multiple of 16, into L2.
DEVICE void prefetch(const void* from, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
#endif
}
