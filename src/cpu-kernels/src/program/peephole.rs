//! Rewrites a program into fewer steps, each of which is a pass over a block.

use super::{BinaryOp, Opcode, Program, ProgramBuilder, Repeated, Step, UnaryOp, Value};
use crate::element::Element;
use crate::simd::MAX_LANES;

/// Several operations in one step, on the operands (a, b, c). Each still rounds its result.
#[derive(Clone, Copy)]
pub(crate) enum Fused {
    /// `a * b + c`
    MulAdd,
    /// `(a - b) * c`
    SubMul,
    /// `min(max(a, b), c)`
    Clamp,
    /// `exp(a - b)`
    SubExp,
    /// `max(a < b, a == b)`
    LessOrEqual,
    /// `round(a / b) + c`, cast to a byte.
    Quantize,
}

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
    if !(matches!(step.opcode, Opcode::Cast) && step.is_on_floats) {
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

/// A program's steps, with how many read each.
struct Graph<'a> {
    steps: &'a [Step],
    readers: &'a [usize],
}

impl Graph<'_> {
    /// The operands of step `index`, if it is `op` and has only one reader.
    fn binary(&self, index: usize, op: BinaryOp) -> Option<[usize; 2]> {
        let step = &self.steps[index];
        let fits = matches!(step.opcode, Opcode::Binary(found) if found == op) && self.readers[index] == 1;
        step.operands[..].try_into().ok().filter(|_| fits && step.is_on_floats)
    }

    /// The operands of `round(a / b)`, if that is step `index` and nothing else reads its parts.
    fn rounded_quotient(&self, index: usize) -> Option<[usize; 2]> {
        let step = &self.steps[index];
        let rounds = matches!(step.opcode, Opcode::Unary(UnaryOp::Round)) && self.readers[index] == 1;
        self.binary(*step.operands.first().filter(|_| rounds)?, BinaryOp::Div)
    }

    /// `step` together with operands that nothing else reads.
    fn fused(&self, step: &Step) -> Option<(Fused, Vec<usize>)> {
        let after = |first: BinaryOp, fused: Fused| {
            let with_side = |side: usize| {
                let [a, b] = self.binary(step.operands[side], first)?;
                Some((fused, vec![a, b, step.operands[1 - side]]))
            };
            with_side(0).or_else(|| with_side(1))
        };
        match step.opcode {
            _ if !step.is_on_floats => None,
            Opcode::Binary(BinaryOp::Add) => after(BinaryOp::Mul, Fused::MulAdd),
            Opcode::Binary(BinaryOp::Mul) => after(BinaryOp::Sub, Fused::SubMul),
            Opcode::Binary(BinaryOp::Min) => after(BinaryOp::Max, Fused::Clamp),
            Opcode::Binary(BinaryOp::Max) => {
                let [a, b] = self.binary(step.operands[0], BinaryOp::Less)?;
                let equal = self.binary(step.operands[1], BinaryOp::Equal)?;
                (equal == [a, b] || equal == [b, a]).then(|| (Fused::LessOrEqual, vec![a, b]))
            }
            Opcode::Unary(UnaryOp::Exp) => {
                Some((Fused::SubExp, self.binary(step.operands[0], BinaryOp::Sub)?.into()))
            }
            Opcode::Cast if step.element.is_byte() => {
                let [rounded, zero] = self.binary(step.operands[0], BinaryOp::Add)?;
                let [value, scale] = self.rounded_quotient(rounded)?;
                Some((Fused::Quantize, vec![value, scale, zero]))
            }
            _ => None,
        }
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
        let mut steps = ProgramBuilder { steps }.finish(Value(sources[last])).steps;
        let mut readers = vec![0; steps.len()];
        steps.iter().flat_map(|step| &step.operands).for_each(|&operand| readers[operand] += 1);
        for index in 0..steps.len() {
            if let Some((fused, operands)) = (Graph { steps: &steps, readers: &readers }).fused(&steps[index])
            {
                (steps[index].opcode, steps[index].operands) = (Opcode::Fused(fused), operands);
            }
        }
        let result = Value(steps.len() - 1);
        ProgramBuilder { steps }.finish(result).in_stored_lanes(stored)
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
