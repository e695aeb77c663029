// Barriers, bulk copies, clusters and warpgroup matrix instructions of sm_90a. Addresses of type u32 are shared memory.

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// True in one lane. Unlike a test of the lane's number, it tells the compiler so, which makes bulk copies cheaper.
DEVICE bool elected() {
    u32 chosen;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
    return chosen;
}

DEVICE void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(
            barrier),
        "r"(parity)
        : "memory");
}

// A position in a ring of stages, and the parity of the barriers' phase there.
template <int LENGTH>
struct Ring {
    u32 stage, phase;
    DEVICE Ring(u32 position) : stage(position % LENGTH), phase(position / LENGTH % 2) {}
    DEVICE void advance() {
        if (++stage == LENGTH) stage = 0, phase ^= 1;
    }
};

// For some of a block's threads. Number 0 is that of __syncthreads.
DEVICE void named_barrier_sync(int number, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory"); }
DEVICE void named_barrier_arrive(int number, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// The same place in the shared memory of another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}
DEVICE void barrier_arrive_remote(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// Orders nothing but published barriers, and so need not wait for this thread's stores.
DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }
template <class T>
DEVICE void send_sums(u32 to, const T* v, u32 barrier) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
        "r"(same_bits<u32>(v[0])), "r"(same_bits<u32>(v[1])), "r"(same_bits<u32>(v[2])), "r"(same_bits<u32>(v[3])),
        "r"(barrier)
        : "memory");
}

DEVICE void copy_bulk(u32 to, const void* from, u32 bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}
DEVICE void copy_bulk_to_pair(u32 to, const void* from, u32 bytes, u32 barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], %2, [%3], %4;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier), "h"((u16)3)
        : "memory");
}
DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
DEVICE void copy_tile(u32 to, const TensorMap& map, int x, int y, int z, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier)
        : "memory");
}
DEVICE void copy_tile(u32 to, const TensorMap& map, int x, int y, int z, int w, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
        "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier)
        : "memory");
}
DEVICE void copy_tile(u32 to, const TensorMap& map, int channel, int x, int y, int z, int image, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
        "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier)
        : "memory");
}
// Copies one tap (dx, dy) of consecutive windows, the first of which has its corner at (x, y) of `image`.
DEVICE void copy_windows(u32 to, const TensorMap& map, int channel, int x, int y, int image, u16 dx, u16 dy,
                         u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(dx), "h"(dy)
        : "memory");
}
DEVICE void copy_windows(u32 to, const TensorMap& map, int channel, int x, int y, int z, int image, u16 dx, u16 dy,
                         u16 dz, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(barrier), "h"(dx), "h"(dy), "h"(dz)
        : "memory");
}

// Describes rows of 128 bytes with the 128-byte swizzle, in groups of eight rows. A transposed factor that is wider than one
// such row continues `panel_bytes` further on.
DEVICE u64 matrix_descriptor(u32 address, u32 group_bytes = 1024, u32 panel_bytes = 16) {
    return (address & 0x3ffff) >> 4 | (u64)(panel_bytes >> 4) << 16 | (u64)(group_bytes >> 4) << 32 | 1ull << 62;
}
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// Keeps the compiler from moving uses of the accumulators across the asynchronous products.
DEVICE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
DEVICE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
DEVICE void pin(u32& factor) { asm volatile("" : "+r"(factor)::"memory"); }
template <class T, int ROWS, int COUNT>
DEVICE void pin(T (&sums)[ROWS][COUNT]) {
#pragma unroll
    for (int i = 0; i < ROWS * COUNT; i++) pin(sums[i / COUNT][i % COUNT]);
}
// Makes this thread's writes to shared memory visible to products that follow a barrier.
DEVICE void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
