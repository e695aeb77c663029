// HIP's kernel language for the host's compiler. STAND_IN_WAVE is the wave's width.
#pragma once

#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// All of a module's thread-local storage is its shared memory, which lets the stand-in measure and spoil it.
#define __shared__ thread_local

namespace stand_in {

static const Machine* machine;

template <class To, class From>
inline To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

inline int lane() { return machine->thread.x % STAND_IN_WAVE; }

template <class T>
struct Lanes {
    static_assert(sizeof(T) <= SLOT_BYTES);
    const unsigned char* slots;

    explicit Lanes(const T& own) : slots(machine->gather(&own, sizeof own)) {}
    const T& operator[](int lane) const { return *(const T*)(slots + lane % STAND_IN_WAVE * SLOT_BYTES); }
};

template <class Parameter>
constexpr unsigned argument_bytes(void (*)(Parameter)) {
    return sizeof(Parameter);
}

template <class Parameter>
inline void call(void (*kernel)(Parameter)) {
    kernel(*(const Parameter*)machine->arguments);
}

inline const void* attach(const Machine* given) {
    static thread_local char anchor;
    machine = given;
    return &anchor;
}

}  // namespace stand_in

#define STAND_IN_ENTRY(kernel)                                                                \
    extern "C" __attribute__((visibility("default"))) const stand_in::Entry stand_in_entry{   \
        stand_in::argument_bytes(kernel), [] { stand_in::call(kernel); }, stand_in::attach};

#define threadIdx (stand_in::machine->thread)
#define blockIdx (stand_in::machine->block)
#define blockDim (stand_in::machine->threads)
#define gridDim (stand_in::machine->grid)

inline void __syncthreads() { stand_in::machine->barrier(); }
inline const void* __builtin_amdgcn_kernarg_segment_ptr() { return stand_in::machine->arguments; }

// HIP has these for the same few types.
#define STAND_IN_SHUFFLES(T)                                                                 \
    inline T __shfl(T value, int lane) { return stand_in::Lanes<T>(value)[lane]; }           \
    inline T __shfl_xor(T value, int mask) { return __shfl(value, stand_in::lane() ^ mask); }
STAND_IN_SHUFFLES(int)
STAND_IN_SHUFFLES(unsigned)
STAND_IN_SHUFFLES(float)
STAND_IN_SHUFFLES(double)
STAND_IN_SHUFFLES(long long)
STAND_IN_SHUFFLES(unsigned long long)

// One thread runs at a time.
inline unsigned atomicMax(unsigned* at, unsigned value) {
    const unsigned old = *at;
    *at = old > value ? old : value;
    return old;
}

inline unsigned atomicOr(unsigned* at, unsigned value) {
    const unsigned old = *at;
    *at = old | value;
    return old;
}
inline void __threadfence_system() {}
inline void __builtin_amdgcn_sched_barrier(int) {}

// The volatile keeps the compiler from fusing the product with a sum.
inline float __fmul_rn(float a, float b) {
    const volatile float product = a * b;
    return product;
}
inline double __dmul_rn(double a, double b) {
    const volatile double product = a * b;
    return product;
}

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

inline float __int_as_float(int x) { return stand_in::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return stand_in::bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return stand_in::bits_as<unsigned>(x); }
inline double __longlong_as_double(long long x) { return stand_in::bits_as<double>(x); }

template <class T>
inline T min(T a, T b) {
    return a < b ? a : b;
}
template <class T>
inline T max(T a, T b) {
    return a > b ? a : b;
}

// The namespace keeps these from being taken for the C library's own.
namespace stand_in::math {

#define STAND_IN_UNARY(name)                                      \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline float name##f(float x) { return name(x); }             \
    inline double name(double x) { return __builtin_##name(x); }
#define STAND_IN_BINARY(name)                                                 \
    inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
    inline float name##f(float a, float b) { return name(a, b); }             \
    inline double name(double a, double b) { return __builtin_##name(a, b); }
// clang-format off
STAND_IN_UNARY(acos) STAND_IN_UNARY(acosh) STAND_IN_UNARY(asin) STAND_IN_UNARY(asinh) STAND_IN_UNARY(atan)
STAND_IN_UNARY(atanh) STAND_IN_UNARY(ceil) STAND_IN_UNARY(cos) STAND_IN_UNARY(cosh) STAND_IN_UNARY(erf)
STAND_IN_UNARY(erfc) STAND_IN_UNARY(exp) STAND_IN_UNARY(exp2) STAND_IN_UNARY(expm1) STAND_IN_UNARY(fabs)
STAND_IN_UNARY(floor) STAND_IN_UNARY(log) STAND_IN_UNARY(log1p) STAND_IN_UNARY(log2) STAND_IN_UNARY(nearbyint)
STAND_IN_UNARY(rint) STAND_IN_UNARY(round) STAND_IN_UNARY(sin) STAND_IN_UNARY(sinh) STAND_IN_UNARY(sqrt)
STAND_IN_UNARY(tan) STAND_IN_UNARY(tanh) STAND_IN_UNARY(trunc)
STAND_IN_BINARY(copysign) STAND_IN_BINARY(fmax) STAND_IN_BINARY(fmin) STAND_IN_BINARY(fmod) STAND_IN_BINARY(pow)
// clang-format on
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
template <class T>
inline bool isfinite(T x) {
    return __builtin_isfinite(x);
}
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// The hardware's approximations take and give no subnormals.
inline float flushed(float x) { return fabs(x) < __FLT_MIN__ ? copysign(0.f, x) : x; }
inline float __builtin_amdgcn_exp2f(float x) { return flushed(exp2(flushed(x))); }
inline float __builtin_amdgcn_rcpf(float x) { return flushed(1 / flushed(x)); }

}  // namespace stand_in::math
using namespace stand_in::math;

#include "matrix_instructions.h"
