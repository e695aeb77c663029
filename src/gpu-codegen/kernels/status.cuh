// The record through which a run's kernels report a bad index. It lies in pinned host memory.
struct Status {
    // The number of the instruction that found the first fault, or 0. It is written last.
    u32 instruction;
    i64 index, len;
    // Advanced by each draw that has no seed of its own.
    u64 seed;
};

DEVICE void report_bad_index(Status* status, const Hints& hints, i64 index, i64 len) {
    volatile Status* const record = status;
    if (record->instruction != 0) return;
    record->index = index, record->len = len;
    __threadfence_system();
    record->instruction = hints.instruction;
}

// The position that `index` names on an axis of `len`, where a negative one counts from the end; -1 if there is none.
template <class T>
DEVICE Index position_of(T index, i64 len) {
    const u64 position = index < 0 ? (i64)index + len : (u64)index;
    return position < (u64)len ? (Index)position : -1;
}

// As `position_of`, but a bad index is reported, clears `is_valid` and gives 0.
template <class T>
DEVICE Index checked(Status* status, const Hints& hints, T index, i64 len, bool& is_valid) {
    const Index position = position_of(index, len);
    if (position >= 0) return position;
    report_bad_index(status, hints, index, len);
    is_valid = false;
    return 0;
}
