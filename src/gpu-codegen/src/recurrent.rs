//! Recurrent layers, each as one persistent kernel.
//!
//! A step is too little work for a launch of its own, and its time is that of reading the weights and of handing the
//! state on. So the weights are spread over the registers of as many blocks as they need, and stay there.

use migraphx_ir::op::{CellInput, Recurrent};
use migraphx_ir::{DType, Expr};

use crate::source::expression::{Statements, computed_type};
use crate::source::{NARROW_INDEX_LIMIT, Sequence, Size, Source, emit, template};
use crate::{Architecture, Dialect, Launch, Operand, Problem, Solution};

/// The most shared memory that a kernel may declare.
const STATIC_SHARED_BYTES: usize = 48 << 10;
/// Besides weights and sums, a thread needs about this many registers.
const OTHER_REGISTERS: usize = 56;
/// Layers whose batch varies are divided as for this many sequences, unless there is one, so that two kernels serve all.
const TYPICAL_BATCH: usize = 16;

/// What the division of a layer depends on.
struct Layer {
    batch: usize,
    directions: usize,
    gates: usize,
    width: usize,
    /// How often a step hands a state on: twice with a reset.
    phases: usize,
    real_bytes: usize,
}

/// How a layer is divided, in the terms of `recurrent.cu`.
#[derive(Clone, Copy)]
struct Division {
    tile: usize,
    units: usize,
    lanes: usize,
    threads: usize,
    blocks: usize,
    rounds: usize,
    is_resident: bool,
}

impl Layer {
    /// The widest run that pads the state no more than single elements would.
    fn run(&self, lanes: usize) -> usize {
        let fits =
            |run: &usize| run * self.real_bytes <= 16 && self.width.div_ceil(lanes).is_multiple_of(*run);
        [4, 2].into_iter().find(fits).unwrap_or(1)
    }

    /// How many teams work at once. Blocks that wait for each other must all be resident.
    fn teams(&self, division: Division, batch: usize, architecture: &Architecture) -> usize {
        let jobs = self.directions * batch.div_ceil(division.tile);
        if division.blocks == 1 { jobs } else { jobs.min(architecture.multiprocessors / division.blocks) }
    }

    /// About how many cycles a step takes, or `None` if the division does not fit the device.
    fn cycles(&self, division: Division, architecture: &Architecture) -> Option<usize> {
        let Division { tile, units, lanes, threads, blocks, rounds, is_resident } = division;
        let (warps, depth) = (threads / 32, self.width.div_ceil(lanes));
        let (weights, sums) = (self.gates * units * depth, self.gates * units * tile);
        let held = if is_resident { weights } else { 0 } + sums + tile * self.run(lanes);
        let registers = held * self.real_bytes / 4 + OTHER_REGISTERS;
        let shared =
            ((1 + self.phases) * depth * lanes + threads / lanes * units * rounds) * tile * self.real_bytes;
        let teams = self.teams(division, self.batch, architecture);
        let polls = (tile * self.width).div_ceil(4 * threads);
        if registers > (65536 / threads).min(255) || shared > STATIC_SHARED_BYTES || teams == 0 || polls > 32
        {
            return None;
        }
        // A multiprocessor multiplies for four warps in a cycle, and reads shared memory or shuffles for one.
        // Reads that several lanes share go twice as fast.
        let products = (weights * tile * warps.max(4) / 4).max(depth * tile * warps * lanes.max(16) / 32);
        let streaming = if is_resident { 0 } else { weights * warps * 4 + depth * 100 };
        let round =
            products.max(streaming) + (sums + lanes.ilog2() as usize * self.gates) * warps.max(4) + 500;
        let handing_on = if blocks == 1 { 50 } else { 1500 + 8 * blocks + tile * self.width / 8 };
        let at_once = teams.min(architecture.multiprocessors);
        let passes = (self.directions * self.batch.div_ceil(tile)).div_ceil(at_once);
        Some(passes * (rounds * round + self.phases * handing_on))
    }

    fn best_division(&self, architecture: &Architecture) -> Option<Division> {
        // Only CUDA's binding can promise that a kernel's blocks are all resident.
        let cooperates = architecture.dialect == Dialect::Cuda && self.real_bytes == 4;
        let mut divisions = Vec::new();
        for (tile, units) in [1, 2, 4, 8].into_iter().flat_map(|tile| [1, 2, 4, 8].map(|units| (tile, units)))
        {
            for threads in [128, 256, 512].into_iter().filter(|_| tile * units <= 32) {
                let shares = self.width.div_ceil(threads / 32 * units);
                let most_blocks = if cooperates { architecture.multiprocessors } else { 1 };
                for limit in [1, most_blocks.div_ceil(self.directions), most_blocks] {
                    let rounds = shares.div_ceil(limit);
                    let streamed = Division {
                        tile,
                        units,
                        lanes: 32,
                        threads,
                        blocks: shares.div_ceil(rounds),
                        rounds,
                        is_resident: false,
                    };
                    divisions.push(streamed);
                    divisions.extend((rounds == 1).then_some(Division { is_resident: true, ..streamed }));
                }
            }
        }
        // A narrow layer fits the registers of one block if few lanes share each sum, and then hands nothing on.
        for (lanes, units) in [(2, 1), (4, 1), (4, 2), (8, 1), (8, 2), (16, 1)] {
            let threads = (self.width.div_ceil(units) * lanes).next_multiple_of(128);
            let whole = Division { tile: 1, units, lanes, threads, blocks: 1, rounds: 1, is_resident: true };
            divisions.extend((1..=512).contains(&threads).then_some(whole));
        }
        let costs = divisions
            .into_iter()
            .filter_map(|division| Some((self.cycles(division, architecture)?, division)));
        costs.min_by_key(|&(cycles, _)| cycles).map(|(_, division)| division)
    }
}

/// Declares the function `name`, which gives the offset in `operand` of the element with its arguments as coordinates.
fn declare_offset(source: &mut Source, name: &str, operand: &Operand) {
    let strides = operand.layout.strides.iter().enumerate();
    let parameters = Vec::from_iter(strides.clone().map(|(axis, _)| format!("Index c{axis}")));
    let terms = Vec::from_iter(strides.map(|(axis, &step)| format!("c{axis} * {}", Size(step))));
    emit!(source, "DEVICE Index {name}({}) {{ return {}; }}", parameters.join(", "), terms.join(" + "));
}

/// Declares the function `name` of a direction and its `Inputs`, which computes that one of `exprs`.
fn declare_function(source: &mut Source, name: &str, exprs: &[Expr]) -> Option<()> {
    let input = |index: usize| match CellInput::ALL[index] {
        CellInput::Projected(gate) => format!("in.projected[{gate}]"),
        CellInput::Recalled(gate) => format!("in.recalled[{gate}]"),
        CellInput::Hidden => "in.hidden".into(),
        CellInput::Cell => "in.cell".into(),
        CellInput::Further(which) => format!("in.further[{which}]"),
    };
    emit!(source, "DEVICE Real {name}(int direction, const Inputs& in) {{");
    for (direction, expr) in exprs.iter().enumerate() {
        let statements = Statements::new(expr, false);
        let is_like_the_rest = exprs[direction..].iter().all(|other| other == expr);
        let condition = if is_like_the_rest { "true".into() } else { format!("direction == {direction}") };
        let body = statements.compute(statements.result(), &input)?;
        emit!(source, "if ({condition}) {{\n{body}return t{};\n}}", statements.result());
        if is_like_the_rest {
            break;
        }
    }
    source.line("return 0;\n}");
    Some(())
}

pub(crate) fn solve(problem: &Problem, op: &Recurrent, architecture: &Architecture) -> Option<Solution> {
    let [projected, weights, further, initial, lengths] = problem.inputs.as_slice() else { return None };
    let &[steps, batch, directions, gates, width] = projected.layout.lens.as_slice() else { return None };
    let real = projected.dtype.arithmetic();
    let layer = Layer {
        batch: if projected.varies_along([1]) && batch > 1 { TYPICAL_BATCH } else { batch },
        directions,
        gates,
        width,
        phases: 1 + usize::from(!op.reset.is_empty()),
        real_bytes: real.size(),
    };
    if steps.max(batch) >= NARROW_INDEX_LIMIT || lengths.dtype == DType::U64 {
        return None;
    }
    let division = layer.best_division(architecture)?;
    let mut sequence = Sequence::new(problem, architecture);

    let pitch = width.next_multiple_of(4);
    let exchanged_len =
        if division.blocks > 1 { steps * layer.phases * directions * batch * pitch } else { 0 };
    let exchanged = sequence.reserve("exchanged", "float", exchanged_len, size_of::<f32>())?;
    if exchanged_len > 0 {
        let body = "((uint4*)buffers.exchanged)[index] = make_uint4(~0u, ~0u, ~0u, ~0u);";
        sequence
            .launches
            .push(sequence.kernel("mark_absent", "", &[&exchanged])?.launch_each(exchanged_len / 4, body)?);
    }

    let mut source = sequence.kernel("recurrent", "", &[&exchanged])?;
    emit!(source, "typedef {} Real;", computed_type(real)?);
    emit!(source, "#define BLOCKS {}\n#define HAS_RESET {}", division.blocks, layer.phases - 1);
    source.flags(&[("RESIDENT", division.is_resident), ("HAS_CELL", !op.cell.is_empty())]);
    source.sizes(&[
        ("DIRECTIONS", directions),
        ("GATES", gates),
        ("WIDTH", width),
        ("EXCHANGED_PITCH", pitch),
    ]);
    source.sizes(&[("TILE", division.tile), ("UNITS", division.units), ("ROUNDS", division.rounds)]);
    source.sizes(&[
        ("THREADS", division.threads),
        ("LANES", division.lanes),
        ("RUN", layer.run(division.lanes)),
    ]);
    source.varying(&[("STEPS", steps), ("BATCH", batch)]);
    source.extents(&[
        ("LENGTH_STEP", lengths.layout.strides[0]),
        ("DIRECTION_STEP", weights.layout.strides[0]),
    ]);
    for (name, axis) in [("GATE_STEP", 1), ("UNIT_STEP", 2), ("K_STEP", 3)] {
        emit!(source, "constexpr Index {name} = {};", weights.layout.strides[axis]);
    }
    for (name, operand) in [("projected_at", projected), ("further_at", further), ("initial_at", initial)] {
        declare_offset(&mut source, name, operand);
    }
    let reversed = op.reverse.iter().enumerate().filter(|(_, reverse)| **reverse);
    let reversed =
        reversed.fold("false".into(), |test: String, (at, _)| format!("{test} || direction == {at}"));
    emit!(source, "DEVICE bool is_reversed(int direction) {{ return {reversed}; }}");
    source.line("struct Inputs {\n    Real projected[GATES], recalled[GATES], hidden, cell, further[3];\n};");
    for (name, exprs) in [("hidden_of", &op.hidden), ("cell_of", &op.cell), ("reset_of", &op.reset)] {
        declare_function(&mut source, name, exprs)?;
    }
    if division.blocks > 1 {
        source.line(template!("cuda/state_exchange.cuh"));
    }
    source.line(template!("recurrent.cu"));
    let blocks = layer.teams(division, batch, architecture) * division.blocks;
    let launch = source.launch(blocks, division.threads, 0)?;
    sequence.launches.push(Launch { cooperative: division.blocks > 1, ..launch });
    Some(sequence.finish())
}
