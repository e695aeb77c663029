// Runs of elements held in registers, and their loads and stores.

template <class A, class B>
constexpr bool SAME = false;
template <class A>
constexpr bool SAME<A, A> = true;
template <class T>
constexpr bool NARROW = SAME<T, f16> || SAME<T, bf16>;

template <class T>
struct Computed {
    typedef T type;
};
template <>
struct Computed<f16> {
    typedef float type;
};
template <>
struct Computed<bf16> {
    typedef float type;
};
template <int FRACTION_BITS, int BIAS, u32 LARGEST>
struct Computed<Minifloat<FRACTION_BITS, BIAS, LARGEST>> {
    typedef float type;
};
// The type in which arithmetic on a stored type is done.
template <class T>
using Value = typename Computed<T>::type;

template <int BYTES>
struct Bits;
template <>
struct Bits<1> {
    typedef u8 type;
};
template <>
struct Bits<2> {
    typedef u16 type;
};
template <>
struct Bits<4> {
    typedef u32 type;
};
template <>
struct Bits<8> {
    typedef u64 type;
};
template <class T>
using BitsOf = typename Bits<sizeof(T)>::type;

template <class To, class From>
DEVICE To same_bits(From from) {
    union {
        From from;
        To to;
    } both = {from};
    return both.to;
}

// Elements stay packed in words until they are used, so that nothing waits on a load too early.
template <class T, int N>
struct Vec {
    static constexpr int BYTES = sizeof(T) * N, WORDS = (BYTES + 3) / 4;
    u32 word[WORDS];

    DEVICE BitsOf<T> bits(int i) const {
        if constexpr (sizeof(T) == 8) return word[2 * i] | (u64)word[2 * i + 1] << 32;
        else return word[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8);
    }
    // The element must still be zero.
    DEVICE void set_bits(int i, BitsOf<T> bits) {
        if constexpr (sizeof(T) == 8) word[2 * i] = bits, word[2 * i + 1] = bits >> 32;
        else word[i * sizeof(T) / 4] |= (u32)bits << (i * sizeof(T) % 4 * 8);
    }
    DEVICE Value<T> operator[](int i) const {
        if constexpr (NARROW<T>) return widen(T(), word[i / 2], i % 2);
        else if constexpr (MINIFLOAT<T>) return T::decode(bits(i));
        else if constexpr (SAME<T, bool>) return bits(i) != 0;
        else return same_bits<T>(bits(i));
    }
};

template <class T, int N>
DEVICE Vec<T, N> pack(const Value<T> (&values)[N]) {
    Vec<T, N> v = {};
#pragma unroll
    for (int i = 0; i < N; i += NARROW<T> ? 2 : 1) {
        if constexpr (NARROW<T>) v.word[i / 2] = narrow(T(), values[i], i + 1 < N ? values[i + 1] : 0.f);
        else if constexpr (MINIFLOAT<T>) v.set_bits(i, T::encode(values[i]));
        else v.set_bits(i, same_bits<BitsOf<T>>(values[i]));
    }
    return v;
}

// A run whose elements all have these bits.
template <class T, int N>
DEVICE Vec<T, N> repeated(u64 bits) {
    Vec<T, N> run = {};
#pragma unroll
    for (int i = 0; i < N; i++) run.set_bits(i, (BitsOf<T>)bits);
    return run;
}

// `at` is aligned to the whole run, or to 16 bytes if that is less.
template <int N, class T>
DEVICE Vec<T, N> load(const T* at) {
    Vec<T, N> v;
    if constexpr (v.BYTES >= 16) {
#pragma unroll
        for (int i = 0; i < v.WORDS; i += 4) {
            const uint4 q = ((const uint4*)at)[i / 4];
            v.word[i] = q.x, v.word[i + 1] = q.y, v.word[i + 2] = q.z, v.word[i + 3] = q.w;
        }
    } else if constexpr (v.BYTES == 8) {
        const uint2 q = *(const uint2*)at;
        v.word[0] = q.x, v.word[1] = q.y;
    } else {
        v.word[0] = *(const typename Bits<Vec<T, N>::BYTES>::type*)at;
    }
    return v;
}

template <class T, int N>
DEVICE void store(T* at, const Vec<T, N>& v) {
    if constexpr (Vec<T, N>::BYTES >= 16) {
#pragma unroll
        for (int i = 0; i < Vec<T, N>::WORDS; i += 4)
            ((uint4*)at)[i / 4] = make_uint4(v.word[i], v.word[i + 1], v.word[i + 2], v.word[i + 3]);
    } else if constexpr (Vec<T, N>::BYTES == 8) {
        *(uint2*)at = make_uint2(v.word[0], v.word[1]);
    } else {
        *(typename Bits<Vec<T, N>::BYTES>::type*)at = v.word[0];
    }
}

// Any alignment and stride. Elements from `count` on are zero.
template <int N, class T>
DEVICE Vec<T, N> load_each(const T* at, i64 stride, int count = N) {
    Vec<T, N> v = {};
#pragma unroll
    for (int i = 0; i < N; i++) v.set_bits(i, i < count ? *(const BitsOf<T>*)(at + i * stride) : 0);
    return v;
}

// Stores elements `first` up to `end`, at any alignment and stride.
template <class T, int N>
DEVICE void store_each(T* at, i64 stride, const Vec<T, N>& v, int first = 0, int end = N) {
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i >= first && i < end) *(BitsOf<T>*)(at + i * stride) = v.bits(i);
}

__host__ __device__ constexpr int ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int smaller(i64 a, i64 b) { return a < b ? a : b; }

#define INFINITE __int_as_float(0x7f800000)
constexpr float LOG2_E = 1.44269504f;
