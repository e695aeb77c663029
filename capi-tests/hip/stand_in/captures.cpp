// Stream capture, and the calls that invalidate one.
#include <utility>

#include "stream.h"

namespace stand_in {
namespace {

enum CaptureStatus { NOT_CAPTURING, ACTIVE, INVALIDATED };

thread_local CaptureMode thread_mode = GLOBAL;

template <class Predicate>
bool invalidate_where(Predicate is_chosen) {
    bool found = false;
    for (const auto& [_, stream] : created_streams())
        if (stream->capture && is_chosen(*stream->capture)) found = stream->capture->is_invalidated = true;
    return found;
}

}  // namespace

bool invalidate_captures() {
    return invalidate_where([](const Capture&) { return true; });
}

Status check_capture_mode() {
    const auto forbids = [](const Capture& capture) {
        if (thread_mode == RELAXED || capture.mode == RELAXED) return false;
        return capture.thread == std::this_thread::get_id() || (thread_mode == GLOBAL && capture.mode == GLOBAL);
    };
    return invalidate_where(forbids) ? refuse(CAPTURE_UNSUPPORTED) : SUCCESS;
}

Status check_not_capturing(Stream& stream) {
    if (!stream.capture) return check_capture_mode();
    return stream.capture->is_invalidated = true, refuse(CAPTURE_UNSUPPORTED);
}

extern "C" {

Status hipThreadExchangeStreamCaptureMode(CaptureMode* mode) { return std::swap(*mode, thread_mode), SUCCESS; }

Status hipStreamBeginCapture(Stream* handle, CaptureMode mode) {
    const auto held = lock();
    if (!handle || !find(handle) || handle->capture) return refuse(CAPTURE_UNSUPPORTED);
    return handle->capture = Capture{new_graph(), mode, std::this_thread::get_id()}, SUCCESS;
}

Status hipStreamGetCaptureInfo_v2(Stream* handle, CaptureStatus* status, unsigned long long* id, Graph** graph,
                                  void* dependencies, size_t*) {
    const auto held = lock();
    const auto stream = find(handle);
    if (!stream) return refuse(INVALID_HANDLE);
    if (id || dependencies) fail("a capture's id and dependencies are not modelled");
    *status = !stream->capture ? NOT_CAPTURING : stream->capture->is_invalidated ? INVALIDATED : ACTIVE;
    if (*status == ACTIVE && graph) *graph = stream->capture->graph;
    return SUCCESS;
}

Status hipStreamIsCapturing(Stream* handle, CaptureStatus* status) {
    return hipStreamGetCaptureInfo_v2(handle, status, nullptr, nullptr, nullptr, nullptr);
}

Status hipStreamEndCapture(Stream* handle, Graph** graph) {
    const auto held = lock();
    if (!handle || !find(handle) || !handle->capture) return refuse(INVALID_VALUE);
    const Capture capture = *std::exchange(handle->capture, std::nullopt);
    if (capture.is_invalidated) return destroy(capture.graph), *graph = nullptr, refuse(CAPTURE_INVALIDATED);
    return *graph = capture.graph, SUCCESS;
}
}

}  // namespace stand_in
