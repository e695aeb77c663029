// Searches and running totals along one axis. LANES threads share a line: a warp, or just one.

typedef Value<In> Element;

#if SEARCH
// NaN counts as the most extreme value.
DEVICE bool beats(Element a, Element b) { return b == b && (a != a || (GREATEST ? a > b : a < b)); }

// A long line takes two kernels. With IS_PART, each of PARTS warps leaves the best position of its own part, and with
// IS_FINAL one warp chooses among those, of which there are then LENGTH.
DEVICE void walk(const Buffers& buffers, Count line, int part, int lane, bool live) {
    const In* const in = buffers.x0 + in_offset(line);
    auto position = [&](int i) { return IS_FINAL ? buffers.found[(i64)line * LENGTH + i] : i; };
    const int first = part * LANES + lane, step = IS_PART ? PARTS * LANES : LANES;
    int best_at = position(min(first, LENGTH - 1));
    Element best = load<1>(in + best_at * IN_STEP)[0];
    auto consider = [&](Element value, int at) {
        if (beats(value, best) || !beats(best, value) && (LAST_WINS ? at > best_at : at < best_at))
            best = value, best_at = at;
    };
#pragma unroll 4
    for (int i = first + step; i < LENGTH; i += step) consider(load<1>(in + position(i) * IN_STEP)[0], position(i));
    for (int mask = 1; mask < LANES; mask *= 2) consider(exchange(best, mask), exchange(best_at, mask));
    if (!live || lane != 0) return;
    if (IS_PART) buffers.found[(i64)line * PARTS + part] = best_at;
    else buffers.out[out_offset(line)] = best_at;
}
#else
// The lanes multiply in another order than the line's, and in float a partial product could overflow where no total does.
template <bool WIDE>
struct TotalOf {
    typedef Element type;
};
template <>
struct TotalOf<true> {
    typedef double type;
};
typedef TotalOf<PRODUCT && REAL<Element>>::type Total;

DEVICE Total combined(Total a, Total b) { return PRODUCT ? op_mul(a, b) : op_add(a, b); }

DEVICE void walk(const Buffers& buffers, Count line, int, int lane, bool live) {
    const In* const in = buffers.x0 + in_offset(line);
    Out* const out = buffers.out + out_offset(line);
    Total carried = PRODUCT;
    for (int step = lane; step < ceil_div(LENGTH, LANES) * LANES; step += LANES) {
        // An exclusive total is the inclusive total of the line moved up by one.
        auto place = [](int step) { return REVERSE ? LENGTH - 1 - step : step; };
        Total total = step < LENGTH && step >= EXCLUSIVE ? load<1>(in + place(step - EXCLUSIVE) * IN_STEP)[0]
                                                         : (Element)PRODUCT;
        for (int distance = 1; distance < LANES; distance *= 2) {
            const Total before = from_lane(total, lane - distance);
            if (lane >= distance) total = combined(total, before);
        }
        total = combined(carried, total);
        carried = LANES > 1 ? from_lane(total, LANES - 1) : total;
        if (live && step < LENGTH) store(out + place(step) * OUT_STEP, pack<Out, 1>({(Element)total}));
    }
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    const Count task = (Count)blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, wanted = IS_PART ? task / PARTS : task;
    await_inputs();
    walk(buffers, min(wanted, (Count)(LINES - 1)), IS_PART ? task % PARTS : 0, threadIdx.x % LANES, wanted < LINES);
}
