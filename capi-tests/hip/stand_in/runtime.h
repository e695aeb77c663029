// The parts of the stand-in for libamdhip64. docs/amd.md says what it models.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "machine.h"

namespace stand_in {

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_CONFIGURATION = 9,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    NOT_READY = 600,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
};

enum CaptureMode { GLOBAL, THREAD_LOCAL, RELAXED };

// device.cpp

// Ends the process: the caller has done what would corrupt memory or hang on a real device.
[[noreturn]] void fail(const std::string& why);
// Notes a failure for hipGetLastError, and gives it.
Status refuse(Status status);
// Every call holds this, and so does all work on a stream.
std::unique_lock<std::mutex> lock();
int current_device();
// Whether other processes have taken all of its memory.
bool is_full(int device);
std::string architecture();
unsigned wave_width();
constexpr unsigned SHARED_BYTES = 64 << 10;

// memory.cpp

// The word that a kernel gets for `word` among its arguments.
uintptr_t as_kernel_argument(uintptr_t word);
// Counts memory that the runtime takes on a device for itself, or with a negative number gives back.
void reserve(int device, ptrdiff_t bytes);

// streams.cpp

struct Stream;
using Work = std::function<void()>;

// Queues `work`. It runs only once something waits for it.
Status enqueue(Stream* stream, Work work);
Status finish(Stream* stream);
void finish_device(int device);
Status check_stream_device(Stream* stream, int device);

// captures.cpp

// For a call that only the relaxed mode allows while a capture is open. A refusal invalidates the capture.
Status check_capture_mode();

// graphs.cpp

struct Graph;
Graph* new_graph();
void destroy(Graph* graph);
// Adds a node that follows the last one.
void append(Graph& graph, Work work);

// modules.cpp

struct Function;
// Checks a launch and copies its arguments, or gives the reason not to. It may compile, so it takes no lock.
Status prepare_launch(Function* function, Index3 grid, Index3 threads, unsigned shared_bytes, void** parameters,
                      Work& work);

// blocks.cpp

// Runs every block of a launch. Each finds rubbish in the `shared_bytes` at `shared`.
void run_grid(const Entry& entry, Machine& machine, void* shared, size_t shared_bytes);

}  // namespace stand_in
