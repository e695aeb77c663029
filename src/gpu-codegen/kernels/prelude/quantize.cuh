// The last step of quantizing: floats to the nearest values of an 8-bit type, saturating.

template <class T, int N>
DEVICE Vec<T, N> quantized(const float (&values)[N]) {
#ifdef QUANTIZES_FOUR
    if constexpr (N % 4 == 0 && (!MINIFLOAT<T> || SAME<T, e4m3> && QUANTIZES_FOUR > 1)) {
        Vec<T, N> v;
#pragma unroll
        for (int i = 0; i < N / 4; i++) v.word[i] = quantize_four<MINIFLOAT<T>, SAME<T, u8>>(values + 4 * i);
        return v;
    }
#endif
    Value<T> quantized[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        if constexpr (MINIFLOAT<T>) quantized[i] = op_min(op_max(values[i], -448.f), 448.f);
        else quantized[i] = convert<T>(rintf(values[i]));
    }
    return pack<T>(quantized);
}
