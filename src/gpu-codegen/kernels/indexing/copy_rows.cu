// Copies matrices of bytes into others whose rows are longer or shorter. Longer rows end in zeros.

// `RowCopy` of `row_copies.rs`.
struct RowCopy {
    const u8* from;
    u8* to;
    u32 rows, pattern, from_bytes, to_bytes;
};

struct Copies {
    RowCopy each[MOST_COPIES];
    u64 count;
};

template <class Unit>
DEVICE void copy_units(const RowCopy& copy, u32 first, u32 stride) {
    const u32 from_units = copy.from_bytes / sizeof(Unit), to_units = copy.to_bytes / sizeof(Unit);
    for (u32 i = first; i < copy.rows * to_units; i += stride) {
        const u32 row = i / to_units, column = i % to_units;
        ((Unit*)copy.to)[i] = column < from_units ? ((const Unit*)copy.from)[row * from_units + column] : Unit{};
    }
}

// The blocks take the copies in turn.
extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Copies copies) {
    await_inputs();
    const u32 count = copies.count;
    const u32 first = blockIdx.x / count * THREADS + threadIdx.x, stride = gridDim.x / count * THREADS;
    // Indexing the parameter by a variable would copy it to local memory.
    RowCopy copy = copies.each[0];
#pragma unroll
    for (u32 i = 1; i < MOST_COPIES; i++) {
        if (i == blockIdx.x % count) copy = copies.each[i];
    }
    const u32 bits = (u64)copy.from | (u64)copy.to | copy.from_bytes | copy.to_bytes;
    if (!copy.from) {
        for (u32 i = first; i < copy.to_bytes; i += stride) copy.to[i] = i < copy.from_bytes ? copy.pattern >> i % 4 * 8 : 0;
    } else if (bits % 16 == 0) {
        copy_units<uint4>(copy, first, stride);
    } else if (bits % 4 == 0) {
        copy_units<u32>(copy, first, stride);
    } else {
        copy_units<u8>(copy, first, stride);
    }
}
