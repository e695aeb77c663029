// Device memory. Its addresses are mapped with no access, so host code that touches one crashes. The bytes are at a
// fixed distance, with an unmapped page after each allocation.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>

#include "runtime.h"

// For tests: how many copies the client has asked for.
extern "C" {
size_t hip_stand_in_copies = 0;
}

namespace stand_in {
namespace {

constexpr size_t ADDRESSES = size_t{1} << 39, CAPACITY = size_t{4} << 30, ALIGNMENT = 256;
enum Direction { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, BY_ADDRESS };

enum MemoryType { UNREGISTERED, HOST, DEVICE };

struct Block {
    size_t bytes;
    int device;
};

using Blocks = std::map<uintptr_t, Block>;

struct Memory {
    const size_t page = sysconf(_SC_PAGESIZE);
    const uintptr_t start = (uintptr_t)mmap(nullptr, 2 * ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t reached = page;
    std::map<int, size_t> used;
    Blocks device, pinned;
};

// Never destroyed, because clients free memory while the process exits.
Memory& memory() {
    static Memory& memory = *new Memory;
    return memory;
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

bool is_device(const void* pointer) { return (uintptr_t)pointer - memory().start < ADDRESSES; }

// The block that holds `bytes` at `pointer`, or null.
const Block* lies_in(const Blocks& blocks, const void* pointer, size_t bytes) {
    auto block = blocks.upper_bound((uintptr_t)pointer);
    if (block == blocks.begin()) return nullptr;
    return --block, (uintptr_t)pointer + bytes <= block->first + block->second.bytes ? &block->second : nullptr;
}

size_t free_bytes(int device) { return is_full(device) ? 0 : CAPACITY - std::min(CAPACITY, memory().used[device]); }

char* reachable(const void* pointer) { return (char*)pointer + (is_device(pointer) ? ADDRESSES : 0); }

// Whether a copy may use `bytes` at `pointer`, which the caller says is on the device or not.
bool fits(const void* pointer, size_t bytes, bool on_device) {
    if (is_device(pointer)) return on_device && lies_in(memory().device, pointer, bytes);
    return pointer && (!on_device || lies_in(memory().pinned, pointer, bytes));
}

Status queue_copy(void* to, const void* from, size_t bytes, int direction, Stream* stream) {
    if (bytes == 0) return SUCCESS;
    hip_stand_in_copies++;
    const bool to_device = direction == BY_ADDRESS ? is_device(to) : direction & HOST_TO_DEVICE;
    const bool from_device = direction == BY_ADDRESS ? is_device(from) : direction & DEVICE_TO_HOST;
    if (!fits(to, bytes, to_device) || !fits(from, bytes, from_device)) return refuse(INVALID_VALUE);
    if (is_device(from) || lies_in(memory().pinned, from, bytes))
        return enqueue(stream, [=] { std::memmove(reachable(to), reachable(from), bytes); });
    // A source that is not pinned has been read when the call returns.
    return enqueue(stream, [to, staged = std::string((const char*)from, bytes)] { staged.copy(reachable(to), staged.size()); });
}

}  // namespace

struct PointerAttributes {
    int type, device;
    const void *on_device, *on_host;
    int is_managed;
    unsigned flags;
};

uintptr_t as_kernel_argument(uintptr_t word) {
    unsigned char resident;
    const Block* const block = lies_in(memory().device, (void*)word, 1);
    if (block && block->device != current_device()) fail("a kernel was given another device's memory");
    const bool is_unknown = word >> 40 && !is_device((void*)word) && !lies_in(memory().pinned, (void*)word, 0);
    if (is_unknown && mincore((void*)(word / memory().page * memory().page), 1, &resident) == 0)
        fail("a kernel was given host memory that is not pinned");
    return (uintptr_t)reachable((void*)word);
}

void reserve(int device, ptrdiff_t bytes) { memory().used[device] += bytes; }

extern "C" {

Status hipMemGetInfo(size_t* free, size_t* total) {
    const auto held = lock();
    return *free = free_bytes(current_device()), *total = CAPACITY, SUCCESS;
}

Status hipMalloc(void** pointer, size_t bytes) {
    const auto held = lock();
    Memory& all = memory();
    if (const Status status = check_capture_mode()) return status;
    if (bytes == 0) return *pointer = nullptr, SUCCESS;
    if (bytes > free_bytes(current_device()) || all.reached + bytes + 2 * all.page > ADDRESSES) return refuse(OUT_OF_MEMORY);
    const size_t mapped = round_up(bytes, all.page);
    char* const pages = reachable((void*)(all.start + all.reached));
    if (mprotect(pages, mapped, PROT_READ | PROT_WRITE) != 0) return refuse(OUT_OF_MEMORY);
    // All ones are a NaN in each float type, so reading what was never written shows.
    std::memset(pages, 0xff, mapped);
    const uintptr_t address = all.start + all.reached + mapped - round_up(bytes, ALIGNMENT);
    all.device[address] = {bytes, current_device()}, all.used[current_device()] += bytes, all.reached += mapped + all.page;
    return *pointer = (void*)address, SUCCESS;
}

Status hipFree(void* pointer) {
    const auto held = lock();
    Memory& all = memory();
    const auto block = all.device.find((uintptr_t)pointer);
    if (block == all.device.end()) return pointer ? refuse(INVALID_VALUE) : SUCCESS;
    if (const Status status = check_capture_mode()) return status;
    const auto [bytes, device] = block->second;
    finish_device(device);
    mmap(reachable((void*)(block->first / all.page * all.page)), round_up(bytes, all.page), PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    all.used[device] -= bytes, all.device.erase(block);
    return SUCCESS;
}

Status hipHostMalloc(void** pointer, size_t bytes, unsigned) {
    const auto held = lock();
    if (const Status status = check_capture_mode()) return status;
    *pointer = bytes <= CAPACITY ? aligned_alloc(ALIGNMENT, round_up(bytes + 1, ALIGNMENT)) : nullptr;
    return *pointer ? (memory().pinned[(uintptr_t)*pointer] = {bytes, current_device()}, SUCCESS) : refuse(OUT_OF_MEMORY);
}

Status hipHostFree(void* pointer) {
    const auto held = lock();
    if (const Status status = check_capture_mode()) return status;
    finish_device(current_device());
    return !pointer || memory().pinned.erase((uintptr_t)pointer) ? (free(pointer), SUCCESS) : refuse(INVALID_VALUE);
}

Status hipMemcpyAsync(void* to, const void* from, size_t bytes, int direction, Stream* stream) {
    const auto held = lock();
    return queue_copy(to, from, bytes, direction, stream);
}

Status hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes, size_t rows,
                        int direction, Stream* stream) {
    const auto held = lock();
    if (bytes > to_pitch || bytes > from_pitch) return refuse(INVALID_VALUE);
    Status status = SUCCESS;
    for (size_t row = 0; row < rows && !status; row++)
        status = queue_copy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, bytes, direction, stream);
    return status;
}

// As from ROCm 6, which calls memory that it does not know unregistered.
Status hipPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
    const auto held = lock();
    if (!attributes || !pointer) return refuse(INVALID_VALUE);
    const Block* const block = lies_in(is_device(pointer) ? memory().device : memory().pinned, pointer, 1);
    const MemoryType type = !block ? UNREGISTERED : is_device(pointer) ? DEVICE : HOST;
    *attributes = {type, block ? block->device : -2, block ? pointer : nullptr, type == HOST ? pointer : nullptr, 0, 0};
    return SUCCESS;
}

Status hipMemcpyDtoDAsync(void* to, const void* from, size_t bytes, Stream* stream) {
    return hipMemcpyAsync(to, from, bytes, DEVICE_TO_DEVICE, stream);
}

Status hipMemcpyWithStream(void* to, const void* from, size_t bytes, int direction, Stream* stream) {
    const auto held = lock();
    const Status status = queue_copy(to, from, bytes, direction, stream);
    return status ? status : finish(stream);
}

Status hipMemcpy(void* to, const void* from, size_t bytes, int direction) {
    return hipMemcpyWithStream(to, from, bytes, direction, nullptr);
}

Status hipMemsetAsync(void* to, int byte, size_t bytes, Stream* stream) {
    const auto held = lock();
    if (bytes == 0) return SUCCESS;
    if (!fits(to, bytes, true)) return refuse(INVALID_VALUE);
    return enqueue(stream, [=] { std::memset(reachable(to), byte, bytes); });
}
}

}  // namespace stand_in
