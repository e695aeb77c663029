// What a plan tells a kernel about its place there, mostly to keep L2 useful. No result depends on it.
struct Hints {
    const u8* next_weights;
    u64 next_weight_bytes;
    // The second is the number under which the kernel reports a bad index.
    u32 backwards, instruction;

    // Which of `count` pieces of work comes at `position`.
    DEVICE u32 piece(u32 position, u32 count) const { return backwards ? count - 1 - position : position; }
    DEVICE u32 block() const { return piece(blockIdx.x, gridDim.x); }

    // One thread in each of `blocks` blocks calls this.
    DEVICE void prefetch_share(u32 blocks) const {
        const u32 bytes = next_weight_bytes, share = (bytes / 512 + blocks) / blocks * 512, start = blockIdx.x * share;
        if (start < bytes) prefetch(next_weights + start, min(share, bytes - start));
    }
};
