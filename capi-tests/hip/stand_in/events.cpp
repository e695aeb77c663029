// Events. As in AMD's runtime, each keeps a pointer to the stream of its last record, which it does not own.
#include <chrono>

#include "stream.h"

namespace stand_in {
namespace {

constexpr unsigned WITHOUT_TIMING = 2;
using Clock = std::chrono::steady_clock;

struct Event {
    int device;
    bool is_timed;
    Mark mark{};
    std::shared_ptr<Clock::time_point> time{};
    int queries = 0;

    // hipEventQuery and hipEventSynchronize look at that stream. hipEventElapsedTime does not.
    Status check_stream() const {
        if (!mark.stream) return SUCCESS;
        if (mark.stream->is_destroyed) fail("use after free: an event was asked about a stream that has been destroyed");
        return check_not_capturing(*mark.stream);
    }
};

}  // namespace

extern "C" {

Status hipEventCreateWithFlags(Event** event, unsigned flags) {
    return *event = new Event{current_device(), !(flags & WITHOUT_TIMING)}, SUCCESS;
}

Status hipEventDestroy(Event* event) {
    const auto held = lock();
    return delete event, SUCCESS;
}

Status hipEventRecord(Event* event, Stream* handle) {
    const auto held = lock();
    if (const Status status = check_stream_device(handle, event->device)) return status;
    if (find(handle)->capture) fail("events within a capture are not modelled");
    const auto time = event->time = std::make_shared<Clock::time_point>();
    const Status status = enqueue(handle, [time] { *time = Clock::now(); });
    return status ? status : (event->mark = end_of(find(handle)), SUCCESS);
}

Status hipStreamWaitEvent(Stream* handle, Event* event, unsigned) {
    const auto held = lock();
    const auto waiter = find(handle), source = event->mark.stream;
    if (!waiter) return refuse(INVALID_HANDLE);
    if (!source || source->is_destroyed) return SUCCESS;
    // AMD's runtime refuses the first. The second it leaves out of the graph, where CUDA refuses it.
    if (source->capture || waiter->capture) return refuse(CAPTURE_ISOLATION);
    return enqueue(handle, [mark = event->mark] { mark.reach(); });
}

Status hipEventQuery(Event* event) {
    const auto held = lock();
    const Status status = event->check_stream();
    return status ? status : event->mark.poll(event->queries);
}

Status hipEventSynchronize(Event* event) {
    const auto held = lock();
    const Status status = event->check_stream();
    return status ? status : (event->mark.reach(), SUCCESS);
}

Status hipEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    const auto held = lock();
    if (!start->is_timed || !end->is_timed || !start->time || !end->time) return refuse(INVALID_HANDLE);
    if (end->mark.poll(end->queries) || start->mark.poll(start->queries)) return NOT_READY;
    return *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count(), SUCCESS;
}
}

}  // namespace stand_in
