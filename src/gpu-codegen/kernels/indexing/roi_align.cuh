// One bin of RoiAlign. Positions are rounded step by step in the regions' own type, with no fused operations, because
// a last bit can decide the number of samples.

typedef Value<In1> Position;
typedef Value<In0> Sum;

DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// The samples of one bin along one axis.
struct Samples {
    Position origin, size, count;
    // The range of those that may touch the image.
    double first;
    int visited, len;

    DEVICE Samples(Position low, Position high, int bins, int bin, int len) : len(len) {
        const Position shift = HALF_PIXEL ? 0.5f : 0.f, start = rounded_product(low, (Position)SCALE) - shift;
        const Position extent = rounded_product(high, (Position)SCALE) - shift - start;
        size = (HALF_PIXEL ? extent : fmax(extent, (Position)1)) / bins;
        count = RATIO > 0 ? (Position)RATIO : fmax(ceil(size), (Position)0);
        origin = start + rounded_product((Position)bin, size);
        // A huge bin has a sample for each pixel of its size, so only those near the image are visited.
        const bool is_huge = RATIO == 0 && count > 2.f * len + 10;
        first = is_huge ? fmax(floor((-2.0 - origin) * count / size - 1), 0.0) : 0;
        visited = RATIO > 0 ? RATIO : is_huge ? (int)fmax(fmin(count - first, 2.0 * len + 10), 0.0) : (int)count;
    }

    // Whether the visited sample `i` touches the image, and if so the two pixels around it and the second's weight.
    DEVICE bool locate(int i, int& low, int& high, Sum& weight) const {
        const Position offset = RATIO > 0 || first == 0 ? (Position)(i + 0.5f) * size : (Position)((first + i + 0.5) * size);
        const Position position = origin + offset / count;
        if (!(position >= -1 && position <= len)) return false;
        const Position inside = fmin(fmax(position, (Position)0), (Position)(len - 1));
        low = min((int)inside, len - 1), high = min(low + 1, len - 1), weight = inside - low;
        return true;
    }
};

DEVICE Sum pool_bin(const In0* plane, const In1* region, int row, int column) {
    auto edge = [&](int which) { return load<1>(region + which * EDGE_STEP)[0]; };
    const Samples down(edge(1), edge(3), BINS_DOWN, row, HEIGHT), across(edge(0), edge(2), BINS_ACROSS, column, WIDTH);
    Sum result = TAKES_MAX ? lowest<Sum>() : (Sum)0;
    i64 inside = 0;
    for (int i = 0; i < down.visited; i++) {
        int y[2], x[2];
        Sum lower, right;
        if (!down.locate(i, y[0], y[1], lower)) continue;
        for (int j = 0; j < across.visited; j++) {
            if (!across.locate(j, x[0], x[1], right)) continue;
            inside++;
#pragma unroll
            for (int corner = 0; corner < 4; corner++) {
                const Sum pixel = load<1>(plane + y[corner / 2] * ROW_STEP + x[corner % 2] * COLUMN_STEP)[0];
                const Sum term = pixel * (corner / 2 ? lower : 1 - lower) * (corner % 2 ? right : 1 - right);
                result = TAKES_MAX ? op_max(result, term) : result + term;
            }
        }
    }
    const Sum count = (Sum)down.count * (Sum)across.count;
    // A sample outside the image counts as 0.
    if (TAKES_MAX) return count > 0 && inside == count ? result : op_max(result, (Sum)0);
    return result / fmax(count, (Sum)1);
}
