// Copies to shared memory, and warp-wide matrix instructions.

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Copies 16 or 8 bytes, or writes zeros without reading when `valid` is false.
#if __CUDA_ARCH__ >= 800
template <int BYTES = 16>
DEVICE void copy_async(u32 to, const void* from, bool valid) {
    if (BYTES == 8) asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from), "r"(valid ? 8 : 0) : "memory");
    else asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#else
// Turing copies through registers. No kernel writes what it copies, and saying so lets several loads be in flight.
template <int BYTES = 16>
DEVICE void copy_async(u32 to, const void* from, bool valid) {
    if (BYTES == 8) *(uint2*)__cvta_shared_to_generic(to) = valid ? __ldg((const uint2*)from) : make_uint2(0, 0);
    else *(uint4*)__cvta_shared_to_generic(to) = valid ? __ldg((const uint4*)from) : make_uint4(0, 0, 0, 0);
}
DEVICE void commit_copies() {}
template <int PENDING>
DEVICE void await_copies() {}
#endif

// Loads four 8x8 matrices; lanes 8i to 8i+7 give the row addresses of matrix i.
DEVICE void load_matrices(u32 (&r)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}
DEVICE void load_matrices_transposed(u32 (&r)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}

// Over the four lanes that hold one row of a product.
DEVICE float quad_max(float x) {
    x = fmaxf(x, exchange(x, 1));
    return fmaxf(x, exchange(x, 2));
}
DEVICE float quad_sum(float x) {
    x += exchange(x, 1);
    return x + exchange(x, 2);
}

// Packing permutes B's columns within each 32, so that the eight accumulators that a lane holds of one row of
// those 32 are neighbours in the output: one 16-byte store.
template <class Sum>
DEVICE void take_run(Sum (&run)[8], const Sum* sums, int group, int lower) {
#pragma unroll
    for (int i = 0; i < 8; i++) run[i] = sums[(4 * group + i / 2) * 4 + 2 * lower + i % 2];
}

// Replaces each of `values` that is not finite with `recompute(its index)`. Registers cannot be indexed in a loop, so
// the values take turns at the front.
template <int COUNT, class Recompute>
DEVICE void recompute_non_finite(float (&values)[COUNT], Recompute recompute) {
    float zero = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++) zero = fmaf(values[i], 0.f, zero);
    if (zero == 0) return;
#pragma unroll 1
    for (int i = 0; i < COUNT; i++) {
        const float first = fabsf(values[0]) < INFINITE ? values[0] : recompute(i);
#pragma unroll
        for (int j = 1; j < COUNT; j++) values[j - 1] = values[j];
        values[COUNT - 1] = first;
    }
}

// d[16x8] += a[16x16] b[16x8]. A lane holds columns 2 (lane % 4) and the next, of rows lane / 4 and 8 below.
#if __CUDA_ARCH__ >= 800
#define DEFINE_MMA(Type, name)                                                \
    DEVICE void mma(Type, float* d, const u32(&a)[4], u32 b0, u32 b1) {       \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." name "." name            \
            ".f32 "                                                           \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));  \
    }
DEFINE_MMA(f16, "f16")
DEFINE_MMA(bf16, "bf16")
#else
// Turing takes 8 of k at a time, and no bf16.
DEVICE void mma(f16, float* d, const u32 (&a)[4], u32 b0, u32 b1) {
#pragma unroll
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
}
#endif
