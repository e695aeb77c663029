//! Joins the steps on floats into [`Fused`] steps, and writes their instructions.

use super::accumulator::Operation;
use super::functions::Compound;
use super::fused::{Fused, Instruction, MOST_STEPS};
use super::{BinaryOp, Number, Opcode, Step, UnaryOp};
use crate::element::Element;

/// Makes each last step of a group on floats compute the whole group. Nothing then reads the group's other steps.
pub(super) fn fuse(steps: &mut [Step]) {
    // What depends only on reductions is computed once for a line, so it must not join what varies along the line.
    let mut is_uniform: Vec<bool> = Vec::new();
    let mut readers = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        is_uniform.push(match step.opcode {
            Opcode::Reduce(_) => true,
            Opcode::Input(_) | Opcode::Normalize { .. } | Opcode::Softmax { .. } => false,
            _ => step.operands.iter().all(|&operand| is_uniform[operand]),
        });
        for &operand in &step.operands {
            readers[operand].push(index);
        }
    }
    // For each step the last of its group, and for each such step its group, from the end.
    let mut lasts: Vec<Option<usize>> = vec![None; steps.len()];
    let mut groups = vec![Vec::new(); steps.len()];
    for index in (0..steps.len()).rev().filter(|&index| operation(&steps[index]).is_some()) {
        let can_join = |&last: &usize| {
            readers[index].iter().all(|&reader| lasts[reader] == Some(last))
                && is_uniform[last] == is_uniform[index]
                && groups[last].len() < MOST_STEPS
        };
        let last = readers[index].first().and_then(|&reader| lasts[reader]).filter(can_join).unwrap_or(index);
        lasts[index] = Some(last);
        groups[last].push(index);
    }
    for (last, mut group) in groups.into_iter().enumerate().filter(|(_, group)| !group.is_empty()) {
        group.reverse();
        let (mut fused, operands) = compile(steps, &group);
        // Bytes that are only loaded first need no pass of their own to become floats.
        let first = operands[usize::from(fused.instructions[0].slots[0])];
        if matches!(steps[first].opcode, Opcode::Input(_))
            && steps[first].element.size() == 1
            && readers[first].len() == 1
        {
            (fused.first_element, steps[first].is_as_stored) = (steps[first].element, true);
        }
        (steps[last].opcode, steps[last].operands) = (Opcode::Fused(fused), operands);
    }
}

/// Each operation with the steps whose values it reads from memory, or for a store, writes there.
type Code = Vec<(Operation, Vec<usize>)>;

/// Gives the steps whose values are read.
fn drop_unread_stores(code: &mut Code) -> Vec<usize> {
    let reads = code.iter().filter(|(operation, _)| *operation != Operation::Store);
    let mut read: Vec<usize> = reads.flat_map(|(_, values)| values.clone()).collect();
    read.sort_unstable();
    read.dedup();
    code.retain(|(operation, values)| *operation != Operation::Store || read.contains(&values[0]));
    read
}

/// Rewrites `store t; load b; mul c; add t` as `store t; add b * c`, after which the store is usually dead.
fn add_products_in_place(code: &mut Code) {
    use Operation::*;
    for at in 0..code.len() {
        if let Some([(Store, stored), (Load, b), (Mul, c), (Add, term)]) = code.get(at..at + 4)
            && stored == term
        {
            let factors = vec![b[0], c[0]];
            code.splice(at + 1..at + 4, [(AddProduct, factors)]);
        }
    }
}

/// The step that computes `group`, and its operands.
fn compile(steps: &[Step], group: &[usize]) -> (Fused, Vec<usize>) {
    let mut code = Code::new();
    let mut accumulated = None;
    for &index in group {
        let (operation, operands) =
            (operation(&steps[index]).expect("it joined a group"), &steps[index].operands);
        let is_number = |&step: &usize| match steps[step].opcode {
            Opcode::Constant(Number::Float(value), _) => !value.is_nan(),
            _ => false,
        };
        let operation = match operation {
            Operation::Max if is_number(&operands[1]) => Operation::AtLeast,
            Operation::Min if is_number(&operands[1]) => Operation::AtMost,
            other => other,
        };
        match (reversed(operation), &operands[..]) {
            (Some(operation), &[a, b]) if accumulated == Some(b) => code.push((operation, vec![a])),
            _ => {
                if accumulated != Some(operands[0]) {
                    code.push((Operation::Load, vec![operands[0]]));
                }
                code.push((operation, operands[1..].to_vec()));
            }
        }
        code.push((Operation::Store, vec![index]));
        accumulated = Some(index);
    }
    drop_unread_stores(&mut code);
    add_products_in_place(&mut code);
    let read = drop_unread_stores(&mut code);
    code.dedup_by(|(second, more), (first, values)| {
        let Some(both) = in_one(*first, *second) else { return false };
        *first = both;
        values.append(more);
        true
    });

    let (temporaries, operands): (Vec<usize>, Vec<usize>) =
        read.iter().partition(|step| group.contains(step));
    let slots = [&operands[..], &temporaries].concat();
    let instruction = |(operation, values): (Operation, Vec<usize>)| {
        let slot = |position: usize| slots.iter().position(|step| values.get(position) == Some(step));
        Instruction { operation, slots: [0, 1].map(|position| slot(position).unwrap_or(0) as u8) }
    };
    let fused = Fused {
        instructions: code.into_iter().map(instruction).collect(),
        temporaries: temporaries.len(),
        first_element: Element::F32,
        cost: group.iter().map(|&index| steps[index].cost()).sum(),
    };
    (fused, operands)
}

/// What computes `step` if the accumulator holds its first operand, unless the step is not one to fuse.
fn operation(step: &Step) -> Option<Operation> {
    Some(match (&step.opcode, step.element) {
        _ if !step.is_on_floats => return None,
        (Opcode::Unary(UnaryOp::Abs), _) => Operation::Abs,
        (Opcode::Unary(UnaryOp::Neg), _) => Operation::Neg,
        (Opcode::Unary(UnaryOp::Floor), _) => Operation::Floor,
        (Opcode::Unary(UnaryOp::Round), _) => Operation::Round,
        (Opcode::Unary(UnaryOp::Sqrt), _) => Operation::Sqrt,
        (Opcode::Binary(BinaryOp::Add), _) => Operation::Add,
        (Opcode::Binary(BinaryOp::Sub), _) => Operation::Sub,
        (Opcode::Binary(BinaryOp::Mul), _) => Operation::Mul,
        (Opcode::Binary(BinaryOp::Div), _) => Operation::Div,
        (Opcode::Binary(BinaryOp::Max), _) => Operation::Max,
        (Opcode::Binary(BinaryOp::Min), _) => Operation::Min,
        (Opcode::Binary(BinaryOp::Equal), _) => Operation::Equal,
        (Opcode::Binary(BinaryOp::NotEqual), _) => Operation::NotEqual,
        (Opcode::Binary(BinaryOp::Less), _) => Operation::Less,
        (Opcode::Compound(Compound::GreaterOrEqual), _) => Operation::GreaterOrEqual,
        (Opcode::Compound(Compound::LeakyRelu), _) => Operation::LeakyRelu,
        (Opcode::Select, _) => Operation::Select,
        (Opcode::Cast, Element::F32) => Operation::Keep,
        (Opcode::Cast, Element::Bool) => Operation::CastToBool,
        (Opcode::Cast, Element::U8) => Operation::CastToU8,
        (Opcode::Cast, Element::I8) => Operation::CastToI8,
        _ => return None,
    })
}

/// The operation that does `first` and then `second`, if there is one.
fn in_one(first: Operation, second: Operation) -> Option<Operation> {
    use Operation::*;
    match (first, second) {
        (AtLeast, AtMost) => Some(Clamp),
        (Mul, Add) => Some(MulAdd),
        (Sub, Mul) => Some(SubMul),
        _ => None,
    }
}

/// The same function of two operands, for an accumulator that holds the second.
fn reversed(operation: Operation) -> Option<Operation> {
    use Operation::*;
    match operation {
        Add | Mul | Max | Min | Equal | NotEqual => Some(operation),
        Sub => Some(ReversedSub),
        Div => Some(ReversedDiv),
        Less => Some(Greater),
        _ => None,
    }
}
