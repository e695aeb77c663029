//! Programs with reductions that one [`Pointwise`] kernel cannot run, or would run on too few threads.

use std::cmp::Reverse;

use crate::Cpus;
use crate::element::{Element, Operand};
use crate::kernel::MAX_INPUTS;
use crate::pointwise::{Pointwise, main_input};
use crate::program::{BinaryOp, Number, Opcode, Program, ProgramBuilder, ReduceOp, UnaryOp, Value};
use crate::sequence::{Place, Sequence};

/// A partial result stands for about this many values, and at least for [`FEWEST_IN_PART`].
const MOST_IN_PART: usize = 1024;
const FEWEST_IN_PART: usize = 16;

/// As [`Pointwise::reducing`] for a few long lines. Each reduction is a pass of its own, in which threads take parts of
/// the lines, and a last pass computes the result.
///
/// Gives `None` for softmax, and for reductions of other types than floats.
pub fn reducing_in_passes(
    cpus: Cpus,
    program: &Program,
    lens: &[usize],
    reduced: &[usize],
    inputs: &[Operand],
    output: &Operand,
) -> Option<Sequence> {
    let mut operands = [inputs, std::slice::from_ref(output)].concat();
    let axes = split_into_parts(lens, reduced, main_input(lens, inputs)?, &mut operands);
    let output = operands.pop()?;
    let mut passes = Passes {
        sequence: Sequence::new("reduce", cpus),
        builder: ProgramBuilder::default(),
        places: Vec::from_iter((0..inputs.len()).map(|index| Place::Input(index, 0))),
        axes,
        operands,
    };
    let mut values: Vec<Value> = Vec::new();
    for step in &program.steps {
        let operands = Vec::from_iter(step.operands.iter().map(|&operand| values[operand]));
        values.push(match step.opcode {
            Opcode::Reduce(op) => passes.reduce(op, operands[0], |_, total| Some(total))?,
            Opcode::Normalize { epsilon, centers } => passes.normalize(&operands, epsilon, centers)?,
            Opcode::Softmax { .. } => return None,
            _ => passes.builder.push(step.opcode.clone(), &operands, step.element),
        });
    }
    let Passes { mut sequence, builder, axes, operands, places } = passes;
    // An output that collapses an axis has one element along it.
    let lens = axes.iter().zip(&output.strides).map(|(&(len, _), &stride)| if stride == 0 { 1 } else { len });
    let last = Pointwise::new(cpus, builder.finish(values.pop()?), &Vec::from_iter(lens), &operands, &output);
    sequence.push(last, places, Place::Output(0));
    Some(sequence)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Kept,
    /// A reduced axis that numbers the parts.
    AcrossParts,
    InPart,
}

/// The axes, from the outermost in the memory of operand `main` to the innermost, with one reduced axis split in two where
/// a part ends. The strides of `operands` are changed to match.
fn split_into_parts(
    lens: &[usize],
    reduced: &[usize],
    main: usize,
    operands: &mut [Operand],
) -> Vec<(usize, Role)> {
    let mut order = Vec::from_iter(0..lens.len());
    order.sort_by_key(|&axis| Reverse(operands[main].strides[axis]));
    // From the innermost on: the old axis, how many of its elements a step passes, the length and the role.
    let (mut axes, mut in_part, mut is_complete) = (Vec::new(), 1, false);
    for &axis in order.iter().rev() {
        let len = lens[axis];
        if !reduced.contains(&axis) || is_complete {
            axes.push((axis, 1, len, if reduced.contains(&axis) { Role::AcrossParts } else { Role::Kept }));
            continue;
        }
        let divisor =
            (1..=len.min(MOST_IN_PART / in_part)).rev().find(|&divisor| len.is_multiple_of(divisor));
        let inner = divisor.filter(|divisor| divisor * in_part >= FEWEST_IN_PART).unwrap_or(len);
        axes.extend([(axis, 1, inner, Role::InPart), (axis, inner, len / inner, Role::AcrossParts)]);
        in_part *= inner;
        is_complete = inner < len || in_part >= MOST_IN_PART;
    }
    axes.reverse();
    for Operand { strides, .. } in operands {
        *strides = axes.iter().map(|&(axis, step, ..)| strides[axis] * step).collect();
    }
    axes.into_iter().map(|(_, _, len, role)| (len, role)).collect()
}

/// The passes so far. The result of each is a further input of the program that is being built.
struct Passes {
    sequence: Sequence,
    builder: ProgramBuilder,
    axes: Vec<(usize, Role)>,
    operands: Vec<Operand>,
    places: Vec<Place>,
}

impl Passes {
    fn lens_without(&self, roles: &[Role]) -> Vec<usize> {
        self.axes.iter().map(|(len, role)| if roles.contains(role) { 1 } else { *len }).collect()
    }

    fn axes_of(&self, role: Role) -> Vec<usize> {
        (0..self.axes.len()).filter(|&axis| self.axes[axis].1 == role).collect()
    }

    /// Room for floats that repeat along the axes of these `roles`.
    fn temporary(&mut self, roles: &[Role]) -> (Place, Operand) {
        let lens = self.lens_without(roles);
        let mut operand = Operand::dense(Element::F32, &lens);
        for axis in roles.iter().flat_map(|&role| self.axes_of(role)) {
            operand.strides[axis] = 0;
        }
        (self.sequence.temporary(lens.iter().product()), operand)
    }

    /// Adds the pass that reduces `x`. `finish` is applied once to each total.
    fn reduce(
        &mut self,
        op: ReduceOp,
        x: Value,
        finish: impl FnOnce(&mut ProgramBuilder, Value) -> Option<Value>,
    ) -> Option<Value> {
        if !self.builder.element(x).widens_to_f32() || self.operands.len() == MAX_INPUTS {
            return None;
        }
        let (cpus, mut builder) = (self.sequence.cpus(), self.builder.clone());
        let partial = builder.reduce(op, x)?;
        let program = builder.finish(partial);
        // The strides of an input that is not read would only keep axes from merging.
        let mut inputs = self.operands.clone();
        for (index, input) in inputs.iter_mut().enumerate() {
            if !program.steps.iter().any(|step| matches!(step.opcode, Opcode::Input(read) if read == index)) {
                input.strides.fill(0);
            }
        }
        let (parts_place, parts) = self.temporary(&[Role::InPart]);
        let kernel = Pointwise::reducing(
            cpus,
            program,
            &self.lens_without(&[]),
            &self.axes_of(Role::InPart),
            &inputs,
            &parts,
        )?;
        self.sequence.push(kernel, self.places.clone(), parts_place);

        // Parts have equal sizes, so the mean of their means is the mean of all.
        let mut builder = ProgramBuilder::default();
        let part = builder.input(0, Element::F32);
        let result = builder.reduce(op, part).and_then(|total| finish(&mut builder, total))?;
        let (place, totals) = self.temporary(&[Role::InPart, Role::AcrossParts]);
        let (lens, axes) = (self.lens_without(&[Role::InPart]), self.axes_of(Role::AcrossParts));
        let kernel = Pointwise::reducing(cpus, builder.finish(result), &lens, &axes, &[parts], &totals)?;
        self.sequence.push(kernel, vec![parts_place], place);

        self.places.push(place);
        self.operands.push(totals);
        Some(self.builder.input(self.operands.len() - 1, Element::F32))
    }

    /// As [`ProgramBuilder::normalize`].
    fn normalize(&mut self, operands: &[Value], epsilon: f32, centers: bool) -> Option<Value> {
        let &[mut deviation, scale, bias] = operands else { return None };
        if centers {
            let mean = self.reduce(ReduceOp::Mean, deviation, |_, mean| Some(mean))?;
            deviation = self.builder.binary(BinaryOp::Sub, deviation, mean)?;
        }
        let square = self.builder.binary(BinaryOp::Mul, deviation, deviation)?;
        let factor = self.reduce(ReduceOp::Mean, square, |builder, variance| {
            let [epsilon, one] =
                [epsilon, 1.0].map(|x| builder.constant(Number::Float(x.into()), Element::F32));
            let root = builder
                .binary(BinaryOp::Add, variance, epsilon)
                .and_then(|sum| builder.unary(UnaryOp::Sqrt, sum))?;
            builder.binary(BinaryOp::Div, one, root)
        })?;
        let normal = self.builder.binary(BinaryOp::Mul, deviation, factor)?;
        let scaled = self.builder.binary(BinaryOp::Mul, normal, scale)?;
        self.builder.binary(BinaryOp::Add, scaled, bias)
    }
}

/// As [`Pointwise::reducing`] for any strides, by way of copies in which the reduced axes come last.
pub fn reducing_copies(
    cpus: Cpus,
    program: Program,
    lens: &[usize],
    reduced: &[usize],
    inputs: &[Operand],
    output: &Operand,
) -> Option<Sequence> {
    let order: Vec<usize> =
        (0..lens.len()).filter(|axis| !reduced.contains(axis)).chain(reduced.iter().copied()).collect();
    let ordered = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
    let (lens, kept) = (ordered(lens), lens.len() - reduced.len());
    let mut sequence = Sequence::new("reduce", cpus);
    let (mut places, mut copies) = (Vec::new(), Vec::new());
    for (index, &Operand { element, ref strides }) in inputs.iter().enumerate() {
        let input = Operand { element, strides: ordered(strides) };
        places.push(sequence.dense(element, &lens, Place::Input(index, 0), &input));
        copies.push(Operand::dense(element, &lens));
    }
    let output = Operand { element: output.element, strides: ordered(&output.strides) };
    let reduced = Vec::from_iter(kept..lens.len());
    let plan =
        |output: &Operand| Pointwise::reducing(cpus, program.clone(), &lens, &reduced, &copies, output);
    match plan(&output) {
        Some(kernel) => sequence.push(kernel, places, Place::Output(0)),
        None => sequence.push_dense(
            plan(&Operand::dense(output.element, &lens))?,
            places,
            output.element,
            &lens,
            &output,
        ),
    }
    Some(sequence)
}
