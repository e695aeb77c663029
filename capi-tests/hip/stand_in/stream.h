// A stream, as the stand-in's streams, events and captures share it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <thread>

#include "runtime.h"

namespace stand_in {

struct Capture {
    Graph* graph;
    CaptureMode mode;
    std::thread::id thread;
    bool is_invalidated = false;
};

struct Stream {
    int device;
    // Whether it and the default stream wait for each other.
    bool is_blocking;
    std::deque<Work> waiting{};
    size_t finished = 0;
    std::optional<Capture> capture{};
    bool is_destroyed = false;

    void run_until(size_t count) {
        for (; finished < count; finished++) {
            const Work work = std::move(waiting.front());
            work();
            waiting.pop_front();
        }
    }
};

// All that was queued on a stream at some moment.
struct Mark {
    std::shared_ptr<Stream> stream;
    size_t count = 0;

    bool is_reached() const { return !stream || stream->finished >= count; }
    void reach() const {
        if (stream) stream->run_until(count);
    }
    // A poll finds work unfinished at first, and then lets it finish.
    Status poll(int& queries) const {
        if (is_reached()) return SUCCESS;
        if (++queries % 3 == 0) reach();
        return refuse(NOT_READY);
    }
};

inline Mark end_of(const std::shared_ptr<Stream>& stream) { return {stream, stream->finished + stream->waiting.size()}; }

// Null if the handle is not a stream's.
std::shared_ptr<Stream> find(Stream* handle);
// All but the default streams.
std::map<Stream*, std::shared_ptr<Stream>>& created_streams();

// captures.cpp

// Invalidates every capture in the process, whatever its mode. Gives whether there was one.
bool invalidate_captures();
// For a call that waits for `stream` or polls it.
Status check_not_capturing(Stream& stream);

}  // namespace stand_in
