// Streams. Work runs as late as HIP allows, so a missing wait gives a wrong result every time.
#include "stream.h"

namespace stand_in {
namespace {

constexpr unsigned NON_BLOCKING = 1;

std::shared_ptr<Stream> default_stream(int device) {
    static auto& defaults = *new std::map<int, std::shared_ptr<Stream>>;
    auto& stream = defaults[device];
    return stream ? stream : stream = std::make_shared<Stream>(Stream{device, false});
}

}  // namespace

std::map<Stream*, std::shared_ptr<Stream>>& created_streams() {
    static auto& streams = *new std::map<Stream*, std::shared_ptr<Stream>>;
    return streams;
}

std::shared_ptr<Stream> find(Stream* handle) {
    if (!handle) return default_stream(current_device());
    const auto found = created_streams().find(handle);
    return found == created_streams().end() ? nullptr : found->second;
}

Status check_stream_device(Stream* handle, int device) {
    const auto stream = find(handle);
    return stream && stream->device == device ? SUCCESS : refuse(INVALID_HANDLE);
}

Status enqueue(Stream* handle, Work work) {
    const auto stream = find(handle);
    if (!stream) return refuse(INVALID_HANDLE);
    if (!handle && invalidate_captures()) return refuse(CAPTURE_IMPLICIT);
    if (stream->capture) {
        if (stream->capture->is_invalidated) return refuse(CAPTURE_INVALIDATED);
        return append(*stream->capture->graph, std::move(work)), SUCCESS;
    }
    std::vector<Mark> earlier;
    if (stream->is_blocking) earlier.push_back(end_of(default_stream(stream->device)));
    for (const auto& [_, other] : created_streams())
        if (!handle && other->is_blocking && other->device == stream->device) earlier.push_back(end_of(other));
    stream->waiting.push_back([earlier = std::move(earlier), work = std::move(work)] {
        for (const Mark& mark : earlier) mark.reach();
        work();
    });
    return SUCCESS;
}

Status finish(Stream* handle) {
    const auto stream = find(handle);
    if (!stream) return refuse(INVALID_HANDLE);
    if (const Status status = handle ? check_not_capturing(*stream) : enqueue(handle, [] {})) return status;
    return end_of(stream).reach(), SUCCESS;
}

void finish_device(int device) {
    end_of(default_stream(device)).reach();
    for (const auto& [_, stream] : created_streams())
        if (stream->device == device) end_of(stream).reach();
}

extern "C" {

Status hipDeviceSynchronize() {
    const auto held = lock();
    return invalidate_captures() ? refuse(CAPTURE_UNSUPPORTED) : (finish_device(current_device()), SUCCESS);
}

Status hipStreamCreateWithFlags(Stream** handle, unsigned flags) {
    const auto held = lock();
    if (is_full(current_device())) return refuse(OUT_OF_MEMORY);
    const auto stream = std::make_shared<Stream>(Stream{current_device(), !(flags & NON_BLOCKING)});
    created_streams()[*handle = stream.get()] = stream;
    return SUCCESS;
}

Status hipStreamDestroy(Stream* handle) {
    const auto held = lock();
    const auto stream = handle ? find(handle) : nullptr;
    if (!stream) return refuse(INVALID_HANDLE);
    end_of(stream).reach();
    stream->is_destroyed = true;
    return created_streams().erase(handle), SUCCESS;
}

Status hipStreamSynchronize(Stream* handle) {
    const auto held = lock();
    return finish(handle);
}

Status hipStreamQuery(Stream* handle) {
    static int queries;
    const auto held = lock();
    const auto stream = find(handle);
    const Status status = stream ? check_not_capturing(*stream) : refuse(INVALID_HANDLE);
    return status ? status : end_of(stream).poll(queries);
}

Status hipLaunchHostFunc(Stream* handle, void (*function)(void*), void* data) {
    const auto held = lock();
    return enqueue(handle, [=] { function(data); });
}
}

}  // namespace stand_in
