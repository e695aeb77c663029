// A recurrent layer as one persistent kernel, which loops over the steps.
//
// A team of BLOCKS blocks takes TILE sequences of one direction at a time. Each LANES threads own UNITS units, with all
// their gates, for each of ROUNDS rounds, and split the sum over the hidden state among themselves. With one round
// and RESIDENT, their weights stay in registers. Every block has the whole state in shared memory; where there are
// several, they hand each other their parts through `exchanged`.

constexpr int GROUPS = THREADS / LANES, PAIRS = TILE * UNITS, BLOCK_UNITS = GROUPS * UNITS * ROUNDS;
// A thread reads the state in RUNS runs of RUN elements. In shared memory it is padded with zeros to PITCH.
constexpr int RUNS = ceil_div(WIDTH, LANES * RUN), PITCH = ceil_div(RUNS * RUN * LANES, 4) * 4;

typedef Real State[TILE][PITCH];

struct Weights {
    Real values[GATES][UNITS][RUNS][RUN];
};

DEVICE Real weight(const In1* weights, int gate, int unit, int k) {
    return unit < WIDTH && k < WIDTH ? load<1>(weights + gate * GATE_STEP + unit * UNIT_STEP + k * K_STEP)[0] : (Real)0;
}

// Sets `sums` of the gates from FIRST up to END, for this thread's pair of a sequence and a unit.
template <int FIRST, int END>
DEVICE void recall(const State& state, const Weights& resident, const In1* weights, int first_unit, Real (&sums)[GATES]) {
    const int lane = threadIdx.x % LANES;
    Real partial[END - FIRST][PAIRS] = {};
#pragma unroll(RESIDENT ? RUNS : 2)
    for (int run = 0; run < RUNS; run++) {
        const int k = (run * LANES + lane) * RUN;
        Vec<Real, RUN> values[TILE];
#pragma unroll
        for (int row = 0; row < TILE; row++) values[row] = load<RUN>(&state[row][k]);
#pragma unroll
        for (int gate = FIRST; gate < END; gate++)
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++)
#pragma unroll
                for (int i = 0; i < RUN; i++) {
                    const Real factor = RESIDENT ? resident.values[gate][unit][run][i] : weight(weights, gate, first_unit + unit, k + i);
#pragma unroll
                    for (int row = 0; row < TILE; row++) partial[gate - FIRST][row * UNITS + unit] += factor * values[row][i];
                }
    }
    // At each step a thread hands half of its pairs to another and takes over that one's share of the rest, so that
    // the sums of all pairs cost little more than a shuffle each.
#pragma unroll
    for (int gate = 0; gate < END - FIRST; gate++) {
        Real(&own)[PAIRS] = partial[gate];
#pragma unroll
        for (int mask = LANES / 2; mask > 0; mask /= 2) {
            const int half = PAIRS * mask / LANES;
            if (half == 0) own[0] += exchange(own[0], mask);
#pragma unroll
            for (int i = 0; i < PAIRS / 2; i++)
                if (i < half) own[i] = (lane & mask ? own[i + half] : own[i]) + exchange(lane & mask ? own[i] : own[i + half], mask);
        }
        sums[FIRST + gate] = own[0];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL(const Buffers buffers) {
    // The hidden state of this step and of the next, and what a reset has left of it.
    __shared__ __align__(16) State hidden[2 + HAS_RESET];
    __shared__ Real cells[TILE][BLOCK_UNITS];
    const int lane = threadIdx.x % LANES, pair = lane / (LANES / PAIRS), row = pair / UNITS;
    const int tiles = ceil_div(BATCH, TILE), block_unit = blockIdx.x % BLOCKS * BLOCK_UNITS;
    auto first_unit = [&](int round) { return block_unit + (round * GROUPS + threadIdx.x / LANES) * UNITS; };
    await_inputs();

    for (int job = blockIdx.x / BLOCKS; job < DIRECTIONS * tiles; job += gridDim.x / BLOCKS) {
        const int direction = job / tiles, first_sequence = job % tiles * TILE, sequence = first_sequence + row;
        const int rows = min(TILE, BATCH - first_sequence);
        const In1* const weights = buffers.x1 + direction * DIRECTION_STEP;
        const bool has_pair = lane % (LANES / PAIRS) == 0 && row < rows;
        const int length = has_pair ? max(min((i64)buffers.x4[sequence * LENGTH_STEP], (i64)STEPS), 0ll) : 0;
        auto time_of = [&](int step) { return is_reversed(direction) ? STEPS - 1 - step : step; };
        auto project = [&](int step, int unit, Real(&projected)[GATES]) {
            if (step < STEPS && time_of(step) < length && unit < WIDTH)
#pragma unroll
                for (int gate = 0; gate < GATES; gate++)
                    projected[gate] = load<1>(buffers.x0 + projected_at(time_of(step), sequence, direction, gate, unit))[0];
        };
        // Makes `value` this thread's element of `state` in every block of the team, once they have called `gather`.
        auto publish = [&](State& state, int step, int phase, int unit, Real value) {
#if BLOCKS > 1
            publish_element(buffers.exchanged + exchanged_at(step, phase, direction, sequence) + unit, value);
#else
            state[row][unit] = value;
#endif
        };
        auto gather = [&](State& state, int step, int phase) {
#if BLOCKS > 1
            gather_rows(state, buffers.exchanged + exchanged_at(step, phase, direction, first_sequence), rows);
#endif
            __syncthreads();
        };

        Weights resident;
        if constexpr (RESIDENT)
#pragma unroll
            for (int at = 0; at < GATES * UNITS * RUNS * RUN; at++) {
                const int i = at % RUN, run = at / RUN % RUNS, unit = at / RUN / RUNS % UNITS, gate = at / RUN / RUNS / UNITS;
                resident.values[gate][unit][run][i] = weight(weights, gate, first_unit(0) + unit, (run * LANES + lane) * RUN + i);
            }
        // The last job may still be reading them.
        __syncthreads();
        for (int at = threadIdx.x; at < TILE * PITCH; at += THREADS) {
            const int r = at / PITCH, unit = at % PITCH;
            const bool exists = r < rows && unit < WIDTH;
            hidden[0][r][unit] = exists ? load<1>(buffers.x3 + initial_at(0, direction, first_sequence + r, unit))[0] : (Real)0;
            hidden[1][r][unit] = 0;
            if (HAS_RESET) hidden[HAS_RESET + 1][r][unit] = 0;
            if (HAS_CELL && exists && (u32)(unit - block_unit) < BLOCK_UNITS)
                cells[r][unit - block_unit] = load<1>(buffers.x3 + initial_at(1, direction, first_sequence + r, unit))[0];
        }
        __syncthreads();

        // With one round, what a step needs from global memory is loaded during the step before.
        Inputs in = {};
        Real upcoming[GATES] = {};
        auto load_further = [&](int unit) {
#pragma unroll
            for (int i = 0; i < 3; i++) in.further[i] = load<1>(buffers.x2 + further_at(direction, i, min(unit, WIDTH - 1)))[0];
        };
        if (ROUNDS == 1) project(0, first_unit(0) + pair % UNITS, upcoming), load_further(first_unit(0) + pair % UNITS);
        for (int step = 0; step < STEPS; step++) {
            const State& state = hidden[step % 2];
            if (ROUNDS == 1) {
#pragma unroll
                for (int gate = 0; gate < GATES; gate++) in.projected[gate] = upcoming[gate];
                project(step + 1, first_unit(0) + pair % UNITS, upcoming);
            }
            // Whether this thread has an element in `round`; if so, `in` has all but the sums for it.
            auto prepare = [&](int round, int& unit) {
                unit = first_unit(round) + pair % UNITS;
                if (!has_pair || unit >= WIDTH) return false;
                if (ROUNDS > 1) project(step, unit, in.projected), load_further(unit);
                in.hidden = state[row][unit], in.cell = HAS_CELL ? cells[row][unit - block_unit] : 0;
                return true;
            };
            int unit;
#if HAS_RESET
            for (int round = 0; round < ROUNDS; round++) {
                recall<0, GATES - 1>(state, resident, weights, first_unit(round), in.recalled);
                if (prepare(round, unit)) publish(hidden[2], step, 1, unit, reset_of(direction, in));
            }
            gather(hidden[2], step, 1);
#endif
            for (int round = 0; round < ROUNDS; round++) {
#if HAS_RESET
                if (ROUNDS > 1) recall<0, GATES - 1>(state, resident, weights, first_unit(round), in.recalled);
                recall<GATES - 1, GATES>(hidden[2], resident, weights, first_unit(round), in.recalled);
#else
                recall<0, GATES>(state, resident, weights, first_unit(round), in.recalled);
#endif
                if (!prepare(round, unit)) continue;
                const bool is_active = time_of(step) < length;
                if (HAS_CELL && is_active) cells[row][unit - block_unit] = in.cell = cell_of(direction, in);
                const Real next = is_active ? hidden_of(direction, in) : in.hidden;
                publish(hidden[1 - step % 2], step, 0, unit, next);
                store(buffers.out + (((Index)time_of(step) * BATCH + sequence) * DIRECTIONS + direction) * WIDTH + unit,
                      pack<Out, 1>({is_active ? next : (Real)0}));
            }
            gather(hidden[1 - step % 2], step, 0);
        }

        for (int at = threadIdx.x; at < rows * BLOCK_UNITS; at += THREADS) {
            const int r = at / BLOCK_UNITS, unit = block_unit + at % BLOCK_UNITS;
            if (unit >= WIDTH) continue;
            Out* const last = buffers.out1 + ((Index)direction * BATCH + first_sequence + r) * WIDTH + unit;
            store(last, pack<Out, 1>({hidden[STEPS % 2][r][unit]}));
            if (HAS_CELL) store(last + (Index)DIRECTIONS * BATCH * WIDTH, pack<Out, 1>({cells[r][unit - block_unit]}));
        }
    }
}
