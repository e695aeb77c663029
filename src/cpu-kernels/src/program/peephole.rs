//! Rewrites a program into fewer steps, each of which is a pass over a block.

use super::functions::Compound;
use super::fusion::fuse;
use super::{BinaryOp, Number, Opcode, Program, ProgramBuilder, ReduceOp, Step, UnaryOp, Value};
use crate::element::Element;

/// Whether the lanes of step `index` hold only 0 and 1.
fn is_truth_value(steps: &[Step], index: usize) -> bool {
    let is_comparison = |step: &Step| {
        step.element == Element::Bool
            || matches!(step.opcode, Opcode::Binary(BinaryOp::Equal | BinaryOp::NotEqual | BinaryOp::Less))
    };
    let step = &steps[index];
    let picks_one = matches!(step.opcode, Opcode::Binary(BinaryOp::Max | BinaryOp::Min));
    is_comparison(step) || (picks_one && step.operands.iter().all(|&operand| is_comparison(&steps[operand])))
}

/// Whether `step` is a cast that changes no lane, or that storing it as `stored` makes anyway.
fn is_needless_cast(steps: &[Step], step: &Step, stored: Option<Element>) -> bool {
    if !matches!(step.opcode, Opcode::Cast) || !step.is_on_floats {
        return false;
    }
    let source = &steps[step.operands[0]];
    // Without its last step the program would be a copy, which converts only to and from floats.
    let copies_narrow_types = matches!(source.opcode, Opcode::Input(_)) && source.element != Element::F32;
    match step.element {
        Element::F32 => stored.is_none_or(|stored| stored == Element::F32),
        Element::Bool if stored.is_none() => is_truth_value(steps, step.operands[0]),
        Element::Bool | Element::F16 | Element::BF16 => stored == Some(step.element) && !copies_narrow_types,
        _ => false,
    }
}

/// `step` together with operands that nothing else reads, if they make a compound.
fn compound(steps: &[Step], readers: &[usize], step: &Step) -> Option<(Compound, Vec<usize>)> {
    let own = |index: usize| Some(&steps[index]).filter(|step| step.is_on_floats && readers[index] == 1);
    let operands_of = |index: usize, op: BinaryOp| {
        let step = own(index).filter(|step| matches!(step.opcode, Opcode::Binary(found) if found == op))?;
        Some([step.operands[0], step.operands[1]])
    };
    match (&step.opcode, &step.operands[..]) {
        (Opcode::Select, &[condition, x, scaled]) if step.is_on_floats => {
            let ([zero, compared], [factor, slope]) =
                (operands_of(condition, BinaryOp::Less)?, operands_of(scaled, BinaryOp::Mul)?);
            let is_zero = matches!(steps[zero].opcode, Opcode::Constant(Number::Float(0.0), _));
            (is_zero && compared == x && factor == x).then(|| (Compound::LeakyRelu, vec![x, slope]))
        }
        (Opcode::Binary(BinaryOp::Max), &[less, equal]) => {
            let ([b, a], pair) = (operands_of(less, BinaryOp::Less)?, operands_of(equal, BinaryOp::Equal)?);
            (pair == [a, b] || pair == [b, a]).then(|| (Compound::GreaterOrEqual, vec![a, b]))
        }
        (Opcode::Unary(UnaryOp::Exp), &[a]) => {
            Some((Compound::SubExp, operands_of(a, BinaryOp::Sub)?.to_vec()))
        }
        (Opcode::Binary(BinaryOp::Mul), &[a, b]) => [[a, b], [b, a]].into_iter().find_map(|[x, gate]| {
            let is_sigmoid = |gate: &&Step| matches!(gate.opcode, Opcode::Unary(UnaryOp::Sigmoid));
            own(gate)
                .filter(is_sigmoid)
                .filter(|gate| gate.operands == [x])
                .map(|_| (Compound::Silu, vec![x]))
        }),
        _ => None,
    }
}

/// The truth values that `step` counts, if it sums them as integers.
fn counted(steps: &[Step], step: &Step) -> Option<usize> {
    let (Opcode::Reduce(ReduceOp::Sum), &[term]) = (&step.opcode, &step.operands[..]) else { return None };
    let (Opcode::Cast, &[flags]) = (&steps[term].opcode, &steps[term].operands[..]) else { return None };
    let can_count = matches!(steps[flags].lane(), Element::F32 | Element::Bool) && step.lane().is_integer();
    (can_count && is_truth_value(steps, flags)).then_some(flags)
}

impl Program {
    /// The same function, for a kernel that stores its result as `stored`.
    pub(crate) fn optimized(self, stored: Element) -> Program {
        let program = if self.can_have_stored_lanes(stored) {
            self.with_stored_lanes()
        } else {
            self.with_float_lanes()
        };
        let mut steps = program.steps;
        let last = steps.len() - 1;
        let mut sources = Vec::from_iter(0..steps.len());
        for index in 0..steps.len() {
            steps[index].operands.iter_mut().for_each(|operand| *operand = sources[*operand]);
            if is_needless_cast(&steps, &steps[index], (index == last).then_some(stored)) {
                sources[index] = steps[index].operands[0];
            }
        }
        let mut steps = ProgramBuilder { steps }.finish(Value(sources[last])).steps;
        let mut readers = vec![0; steps.len()];
        for &operand in steps.iter().flat_map(|step| &step.operands) {
            readers[operand] += 1;
        }
        for index in 0..steps.len() {
            if let Some((compound, operands)) = compound(&steps, &readers, &steps[index]) {
                (steps[index].opcode, steps[index].operands) = (Opcode::Compound(compound), operands);
            } else if let Some(flags) = counted(&steps, &steps[index]) {
                let cast = std::mem::replace(&mut steps[index].operands[0], flags);
                // Booleans that are only counted need not become floats.
                steps[flags].is_as_stored |= matches!(steps[flags].opcode, Opcode::Input(_))
                    && readers[flags] == 1
                    && readers[cast] == 1;
            }
        }
        let without_unread = |steps: Vec<Step>| {
            let result = Value(steps.len() - 1);
            ProgramBuilder { steps }.finish(result)
        };
        let mut steps = without_unread(steps).steps;
        fuse(&mut steps);
        without_unread(steps)
    }
}
