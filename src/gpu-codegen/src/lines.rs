//! Searches and running totals along one axis.

use migraphx_ir::op::{PrefixScan, ScanKind, resolve_axis};
use migraphx_ir::{DType, Op};

use crate::source::{NARROW_INDEX_LIMIT, Pointer, Source, axes, emit, offset, template};
use crate::{Architecture, Problem, Slot, Solution};

const THREADS: usize = 128;
/// A search of a line this long is split among warps, each with at least [`LEAST_PART`] elements.
const LONG_LINE: usize = 8192;
const LEAST_PART: usize = 256;

pub(crate) fn solve(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    let (input, output) = (problem.inputs.first()?, &problem.output);
    let (axis, flags) = match &problem.op {
        Op::ArgMax(op) => (op.axis, [("GREATEST", true), ("LAST_WINS", op.select_last_index)]),
        Op::ArgMin(op) => (op.axis, [("GREATEST", false), ("LAST_WINS", op.select_last_index)]),
        Op::PrefixScanSum(op) if input.dtype != DType::Bool => {
            (op.axis, [("EXCLUSIVE", op.exclusive), ("REVERSE", op.reverse)])
        }
        Op::PrefixScan(PrefixScan { scan, kind: ScanKind::Product }) if input.dtype != DType::Bool => {
            (scan.axis, [("EXCLUSIVE", scan.exclusive), ("REVERSE", scan.reverse)])
        }
        _ => return None,
    };
    let axis = resolve_axis(axis, input.layout.lens.len()).ok()?;
    let len = Some(input.layout.lens[axis]).filter(|&len| len < NARROW_INDEX_LIMIT)?;
    let (lines, step) = (input.layout.elements() / len, input.layout.strides[axis]);
    let is_search = matches!(problem.op, Op::ArgMax(_) | Op::ArgMin(_));
    let is_split =
        is_search && len >= LONG_LINE && (problem.varies() || lines < 32 * architecture.multiprocessors);
    let is_shared = if problem.varies() {
        step == 1
    } else {
        len > 16 && (step == 1 || lines < 32 * architecture.multiprocessors)
    };
    let lanes = if is_shared || is_split { architecture.wave() } else { 1 };
    let others: Vec<usize> = input.shape().order().into_iter().filter(|&other| other != axis).collect();

    // `parts` warps share each line, and with `finalists` one looks only at the positions that they have found.
    let launch = |parts: usize, finalists: Option<usize>| {
        let mut source = Source::new("lines", architecture, problem.operands());
        source.alias("In", input.dtype)?;
        source.alias("Out", output.dtype)?;
        source.pointers(&[
            Pointer::new("x0", "const In", Slot::Input(0)),
            Pointer::new("out", "Out", Slot::Output),
            Pointer::new("found", "int", if is_split { Slot::Workspace(0) } else { Slot::Output }),
        ]);
        source.flags(&flags);
        source.flags(&[("IS_PART", is_split && finalists.is_none()), ("IS_FINAL", finalists.is_some())]);
        source.flags(&[("PRODUCT", matches!(problem.op, Op::PrefixScan(_)))]);
        source.sizes(&[("THREADS", THREADS), ("LANES", lanes)]);
        source.varying(&[("LENGTH", finalists.unwrap_or(len))]);
        source.extents(&[("PARTS", parts)]);
        source.strides(&[("LINES", lines), ("IN_STEP", step), ("OUT_STEP", output.layout.strides[axis])]);
        for (name, operand) in [("in", input), ("out", output)] {
            let offset = offset("line", &axes(&operand.layout, others.iter().copied()));
            emit!(source, "DEVICE Index {name}_offset(Count line) {{ return {offset}; }}");
        }
        emit!(source, "#define SEARCH {}", u8::from(is_search));
        source.line(template!("lines.cu"));
        source.launch((lines * parts).div_ceil(THREADS / lanes), THREADS, 0)
    };
    if !is_split {
        return Some(Solution::single(problem.op.name(), launch(1, None)?));
    }
    let parts = (32 * architecture.multiprocessors / lines).clamp(1, len / LEAST_PART);
    Some(Solution {
        label: problem.op.name().into(),
        launches: vec![launch(parts, None)?, launch(1, Some(parts))?],
        workspace: lines * parts * size_of::<i32>(),
        ..Solution::default()
    })
}
