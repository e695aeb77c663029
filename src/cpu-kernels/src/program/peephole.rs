//! Rewrites a program into fewer steps, each of which is a pass over a block.

use super::functions::Compound;
use super::fusion::fuse;
use super::{BinaryOp, Number, Opcode, Program, ProgramBuilder, Repeated, Step, UnaryOp, Value};
use crate::element::Element;
use crate::simd::MAX_LANES;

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
    if !matches!(step.opcode, Opcode::Cast) {
        return false;
    }
    let source = &steps[step.operands[0]];
    if !step.is_on_floats {
        // Storing 64 bits as fewer wraps them.
        return source.element == Element::I64
            && step.element.lane() == Element::I64
            && stored == Some(step.element);
    }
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

impl Program {
    /// The same function, for a kernel that stores its result as `stored`.
    pub(crate) fn optimized(self, stored: Element) -> Program {
        let (last, mut steps) = (self.steps.len() - 1, self.steps);
        let mut sources = Vec::from_iter(0..steps.len());
        for index in 0..steps.len() {
            steps[index].operands.iter_mut().for_each(|operand| *operand = sources[*operand]);
            if is_needless_cast(&steps, &steps[index], (index == last).then_some(stored)) {
                sources[index] = steps[index].operands[0];
            }
        }
        let program = ProgramBuilder { steps }.finish(Value(sources[last])).in_stored_lanes(stored);
        if program.has_stored_lanes {
            return program;
        }
        let mut steps = program.steps;
        let mut readers = vec![0; steps.len()];
        for &operand in steps.iter().flat_map(|step| &step.operands) {
            readers[operand] += 1;
        }
        for index in 0..steps.len() {
            if let Some((compound, operands)) = compound(&steps, &readers, &steps[index]) {
                (steps[index].opcode, steps[index].operands) = (Opcode::Compound(compound), operands);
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

    /// Computes in `stored` itself if that is the only type here, and its lanes would be wider.
    fn in_stored_lanes(mut self, stored: Element) -> Program {
        let is_simple = |step: &Step| {
            step.element == stored
                && matches!(step.opcode, Opcode::Input(_) | Opcode::Constant(..) | Opcode::Binary(_))
        };
        self.has_stored_lanes =
            matches!(stored, Element::Bool | Element::I32 | Element::U32) && self.steps.iter().all(is_simple);
        for step in self.steps.iter_mut().filter(|_| self.has_stored_lanes) {
            step.is_as_stored = true;
            if let Opcode::Constant(number, repeated) = &mut step.opcode {
                let bits = match stored {
                    Element::Bool => u64::from(number.int() != 0) * 0x0101_0101_0101_0101,
                    _ => u64::from(number.int() as u32) * 0x1_0000_0001,
                };
                **repeated = Repeated([bits; MAX_LANES]);
            }
        }
        self
    }
}
