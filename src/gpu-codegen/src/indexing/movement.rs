//! Kernels that only move elements: gathers, concatenation, padding and reversal.

use std::ops::Range;

use migraphx_ir::op::{Gather, Pad, PadMode, resolve_axes, resolve_axis};
use migraphx_ir::{DType, Layout, Op, Scalar, coalesce};

use super::{invalid_bits, status_pointer};
use crate::source::access::Access;
use crate::source::{Pointer, Size, Source, axes, numbered, opaque_type, stored_type, stride, template};
use crate::{Architecture, Launch, Operand, Problem, Slot, Solution};

/// How many inputs of a concatenation share a kernel.
const PARTS_PER_KERNEL: usize = 16;

/// Writes the part of the result that has `lens`, in runs of `width` along its innermost axis.
struct Walk<'a> {
    problem: &'a Problem,
    order: Vec<usize>,
    lens: Vec<usize>,
    width: usize,
    /// An axis, and coordinates along it that are passed over.
    gap: Option<(usize, Range<usize>)>,
}

/// The sum of each coordinate times its stride.
fn strided(coordinates: impl IntoIterator<Item = String>, strides: &[usize]) -> String {
    sum_of_products(coordinates, strides.iter().copied().map(stride))
}

fn sum_of_products(
    coordinates: impl IntoIterator<Item = String>,
    steps: impl Iterator<Item = String>,
) -> String {
    coordinates.into_iter().zip(steps).fold("0".into(), |sum, (at, step)| format!("{sum} + ({at}) * {step}"))
}

fn coordinates(axes: impl IntoIterator<Item = usize>) -> impl Iterator<Item = String> {
    axes.into_iter().map(|axis| format!("c{axis}"))
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem) -> Self {
        let output = &problem.output;
        Self { problem, order: output.shape().order(), lens: output.layout.lens.clone(), width: 1, gap: None }
    }

    /// Whether this is a concat of many parts of varying sizes, such as a detector's boxes for each class. Its source must
    /// not depend on which parts have 0 or 1 elements, since each combination would need a compile. Two parts have few.
    fn joins_varying_parts(&self) -> bool {
        matches!(self.problem.op, Op::Concat(_)) && self.problem.inputs.len() > 2 && self.problem.varies()
    }

    /// The text of a length or a stride. It is a kernel argument even for 0 and 1 in such a concat.
    fn number(&self, value: usize) -> String {
        if self.joins_varying_parts() { Size(value).to_string() } else { stride(value) }
    }

    fn inner(&self) -> Option<usize> {
        self.order.iter().copied().rfind(|&axis| self.problem.output.layout.lens[axis] > 1)
    }

    /// The access to `operand`, whose `axis` runs along the result's innermost.
    fn access(&self, operand: &Operand, axis: Option<usize>) -> Access {
        let others =
            axes(&operand.layout, (0..operand.layout.lens.len()).filter(|&other| Some(other) != axis));
        Access::new(
            operand,
            self.width,
            axis.map_or(1, |axis| operand.layout.strides[axis].max(1)),
            &[&others],
        )
    }

    /// An expression for the run of `input` at `offset`.
    fn load(&self, input: usize, axis: Option<usize>, offset: &str) -> String {
        let (operand, pointer) = (&self.problem.inputs[input], format!("buffers.x{input} + ({offset})"));
        match axis.filter(|&axis| operand.layout.strides[axis] == 0) {
            Some(_) => format!("load_each<{}>({pointer}, 0)", self.width),
            None => self.access(operand, axis).load(&pointer),
        }
    }

    /// The kernel that stores the expression `run` at coordinates `c0`, `c1`…, `shift` elements further on.
    fn launch(
        &self,
        buffers: &[(String, DType, Slot)],
        run: &str,
        shift: usize,
        architecture: &Architecture,
    ) -> Option<Launch> {
        let output = &self.problem.output;
        let mut source = Source::new("movement", architecture, self.problem.operands());
        let has_indices = matches!(self.problem.op, Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_));
        let mut pointers = vec![Pointer::new("out", "Out", Slot::Output)];
        for (name, dtype, slot) in buffers {
            pointers.push(Pointer::new(name, &format!("const {}", stored_type(*dtype)?), *slot));
        }
        if has_indices {
            source.line(template!("status.cuh"));
            pointers.push(status_pointer());
        }
        source.alias("Out", opaque_type(output.dtype))?;
        source.pointers(&pointers);
        let (mut text, mut count) = (String::new(), 1);
        for &axis in self.order.iter().rev() {
            let width = if Some(axis) == self.inner() { self.width } else { 1 };
            let runs = self.lens[axis] / width;
            let limit = self.number(runs);
            text +=
                &format!("Index c{axis} = index / (Count){} % (Count){limit} * {width};\n", stride(count));
            count *= runs;
        }
        if let Some((axis, gap)) = &self.gap {
            text += &format!("if (c{axis} >= {}) c{axis} += {};\n", gap.start, gap.len());
        }
        text += &format!("bool is_valid = true;\nauto run = {run};\n");
        if has_indices {
            text += &format!(
                "if (!is_valid) run = repeated<Out, {}>({}ull);\n",
                self.width,
                invalid_bits(output.dtype)
            );
        }
        let offset = strided(coordinates(0..self.lens.len()), &output.layout.strides);
        text += &self
            .access(output, self.inner())
            .store(&format!("buffers.out + ({} + {offset})", self.number(shift)), "run");
        source.launch_each(count, &text)
    }
}

/// A gather with the axes after the indexed one merged, so that its runs can be wide where the last axis is odd.
fn with_merged_tail(problem: &Problem) -> Option<Problem> {
    let (Op::Gather(op), false) = (&problem.op, problem.varies()) else { return None };
    let (mut merged, data) = (problem.clone(), &problem.inputs[0].layout);
    let axis = resolve_axis(op.axis, data.lens.len()).ok()?;
    let starts = [axis + 1, axis + problem.inputs[1].layout.lens.len()];
    let tail = &data.lens[starts[0]..];
    let (lens, strides) =
        coalesce(tail, &[&data.strides[starts[0]..], &problem.output.layout.strides[starts[1]..]]);
    for ((operand, start), strides) in
        [&mut merged.inputs[0], &mut merged.output].into_iter().zip(starts).zip(strides)
    {
        operand.layout.lens.splice(start.., lens.iter().copied());
        operand.layout.strides.splice(start.., strides);
    }
    Some(Problem { op: Gather { axis: axis as i64 }.into(), ..merged })
}

pub(crate) fn solve(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    let merged = with_merged_tail(problem);
    let problem = merged.as_ref().unwrap_or(problem);
    let mut buffers = numbered(&problem.inputs);
    let moved = if matches!(problem.op, Op::Concat(_)) { buffers.len() } else { 1 };
    buffers.iter_mut().take(moved).for_each(|(_, dtype, _)| *dtype = opaque_type(*dtype));
    let (mut walk, data) = (Walk::new(problem), &problem.inputs.first()?.layout);
    let (rank, out_rank) = (data.lens.len(), walk.lens.len());
    let index = |at: String, axis: usize| {
        format!(
            "checked(buffers.status, buffers.hints, buffers.x1[{at}], {}, is_valid)",
            Size(data.lens[axis])
        )
    };
    let mut along = None;
    let from: Vec<String> = match &problem.op {
        Op::Concat(op) => return concat(walk, &buffers, resolve_axis(op.axis, rank).ok()?, architecture),
        Op::Gather(op) => {
            let (axis, indices) = (resolve_axis(op.axis, rank).ok()?, &problem.inputs[1].layout);
            let after = axis + indices.lens.len();
            if let Some(inner) = walk.inner().filter(|&inner| inner >= after) {
                walk.width = problem.run_width(walk.lens[inner], problem.output.dtype.size());
                along = Some(inner + rank - out_rank);
            }
            let picked = index(strided(coordinates(axis..after), &indices.strides), axis);
            coordinates(0..axis).chain([picked]).chain(coordinates(after..out_rank)).collect()
        }
        Op::GatherElements(op) => {
            let (axis, mut from) =
                (resolve_axis(op.axis, rank).ok()?, coordinates(0..rank).collect::<Vec<_>>());
            from[axis] = index(strided(coordinates(0..rank), &problem.inputs[1].layout.strides), axis);
            from
        }
        Op::GatherNd(op) => {
            let Layout { lens, strides } = &problem.inputs[1].layout;
            let outer = lens.len() - 1;
            let tuple = strided(coordinates(0..outer), strides);
            let picked = (0..lens[outer])
                .map(|i| index(format!("{tuple} + {}", stride(i * strides[outer])), op.batch_dims + i));
            coordinates(0..op.batch_dims).chain(picked).chain(coordinates(outer..out_rank)).collect()
        }
        Op::Reverse(op) => {
            let mut from: Vec<String> = coordinates(0..rank).collect();
            for axis in resolve_axes(&op.axes, rank).ok()? {
                from[axis] = format!("{} - c{axis}", Size(data.lens[axis] - 1));
            }
            from
        }
        Op::Pad(op) => return pad(walk, &buffers, op, architecture),
        _ => return None,
    };
    let run = walk.load(0, along, &strided(from, &data.strides));
    Some(Solution::single(problem.op.name(), walk.launch(&buffers, &run, 0, architecture)?))
}

/// Where the input already lies in the result, a kernel for each padded axis writes only the borders along it.
fn pad(
    mut walk: Walk,
    buffers: &[(String, DType, Slot)],
    op: &Pad,
    architecture: &Architecture,
) -> Option<Solution> {
    let (input, rank) = (&walk.problem.inputs[0], walk.lens.len());
    let pads = op.pads.iter().map(|pad| pad.as_const()).collect::<Option<Vec<i64>>>()?;
    let is_padded = |axis: &usize| pads[*axis] != 0 || pads[rank + axis] != 0;
    // Amounts that vary may be 0 in one run and not in the next, which must not need another kernel.
    let along = walk.inner().filter(|inner| !is_padded(inner) && !walk.problem.output.varies_along([*inner]));
    if let Some(inner) = along {
        walk.width = walk.problem.run_width(walk.lens[inner], input.dtype.size());
    }
    let (run, mut launches) = (padded(&walk, op, &pads, along)?, Vec::new());
    if input.in_place {
        for axis in (0..rank).filter(is_padded) {
            let (start, len) = (usize::try_from(pads[axis]).ok()?, input.layout.lens[axis]);
            walk.gap = Some((axis, start..start + len));
            walk.lens[axis] -= len;
            launches.push(walk.launch(buffers, &run, 0, architecture)?);
            walk.lens[axis] += len;
        }
    } else {
        launches.push(walk.launch(buffers, &run, 0, architecture)?);
    }
    Some(Solution { label: "pad".into(), launches, ..Solution::default() })
}

/// The expression for one run of a padded tensor, `along` an axis that is not padded.
fn padded(walk: &Walk, op: &Pad, pads: &[i64], along: Option<usize>) -> Option<String> {
    let Operand { dtype, layout, .. } = &walk.problem.inputs[0];
    let (mut from, mut inside) = (Vec::new(), String::from("true"));
    for (axis, &len) in layout.lens.iter().enumerate() {
        // Cropping comes first, so that reflection and wrapping see only what is kept.
        let (before, after) = (pads[axis], pads[layout.lens.len() + axis]);
        let kept = (len as i64 + before.min(0) + after.min(0)).max(0);
        let at = format!("(c{axis} - (Index){})", Size(before.max(0)));
        let (len, last) = (Size(kept), Size(kept - 1));
        let within = match op.mode {
            PadMode::Constant => at.clone(),
            PadMode::Edge => format!("max((Index)0, min({at}, (Index){last}))"),
            PadMode::Wrap => format!("op_mod({at}, (Index){len})"),
            PadMode::Reflect => format!("{last} - op_abs(op_mod({at}, (Index)2 * {last}) - {last})"),
        };
        from.push(format!("{} + {within}", Size(-before.min(0))));
        inside += &match op.mode {
            PadMode::Constant => format!(" && (Count){at} < (Count){len}"),
            _ => format!(" && {len} > 0"),
        };
    }
    let (value, limit) = (f64::from(op.value), dtype.max_finite());
    let bits =
        Scalar::Float(if value.is_finite() { value.clamp(-limit, limit) } else { value }).to_bits(*dtype);
    let load = walk.load(0, along, &strided(from, &layout.strides));
    Some(format!("{inside} ? {load} : repeated<Out, {}>({bits}ull)", walk.width))
}

fn concat(
    mut walk: Walk,
    buffers: &[(String, DType, Slot)],
    axis: usize,
    architecture: &Architecture,
) -> Option<Solution> {
    let (problem, inner) = (walk.problem, walk.inner());
    let len = |input: usize, axis: usize| problem.inputs[input].layout.lens[axis];
    let keeps_empty = walk.joins_varying_parts();
    let parts =
        Vec::from_iter((0..problem.inputs.len()).filter(|&input| keeps_empty || len(input, axis) > 0));
    let widths = parts.iter().map(|&part| {
        inner.map_or(1, |inner| problem.run_width(len(part, inner), problem.output.dtype.size()))
    });
    walk.width = widths.min()?;

    let (mut launches, mut done) = (Vec::new(), 0);
    let is_copied = |part: &usize| !problem.inputs[*part].in_place;
    for parts in
        parts.chunk_by(|a, b| is_copied(a) && is_copied(b)).flat_map(|parts| parts.chunks(PARTS_PER_KERNEL))
    {
        if parts.iter().all(|&part| len(part, axis) == 0) {
            continue;
        }
        if !is_copied(&parts[0]) {
            done += len(parts[0], axis);
            continue;
        }
        let (mut run, mut start) = (String::new(), 0);
        for &part in parts {
            let mut from: Vec<String> = coordinates(0..walk.lens.len()).collect();
            from[axis] = format!("c{axis} - {}", Size(start));
            start += len(part, axis);
            let steps = problem.inputs[part].layout.strides.iter().map(|&step| walk.number(step));
            let load = walk.load(part, inner, &sum_of_products(from, steps));
            run += &if Some(&part) == parts.last() {
                load
            } else {
                format!("c{axis} < {} ? {load} : ", Size(start))
            };
        }
        walk.lens[axis] = start;
        let used: Vec<_> = parts.iter().map(|&part| buffers[part].clone()).collect();
        launches.push(walk.launch(&used, &run, done * problem.output.layout.strides[axis], architecture)?);
        done += start;
    }
    Some(Solution { label: "concat".into(), launches, ..Solution::default() })
}
