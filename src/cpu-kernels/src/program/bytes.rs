//! Chooses the lanes of a program's booleans and bytes.
//!
//! Beside floats they are held as floats, which keeps masks and quantized values in the same registers as the floats
//! that they come from. A program with no floats holds them as they are stored.

use super::{BinaryOp, Number, Opcode, Program, ProgramBuilder, ReduceOp, Repeated, Step, UnaryOp, Value};
use crate::element::Element;

impl Program {
    /// Whether it can run with each value in its own type, for a kernel that stores the result as `stored`.
    pub(super) fn can_have_stored_lanes(&self, stored: Element) -> bool {
        let is_fit = |step: &Step| match step.opcode {
            Opcode::Call(_) => false,
            Opcode::Reduce(_) if step.element.size() == 1 => false,
            _ => step.element == Element::Bool || step.element.is_integer(),
        };
        self.steps.iter().all(is_fit) && self.steps[self.steps.len() - 1].element == stored
    }

    pub(super) fn with_stored_lanes(mut self) -> Program {
        for index in 0..self.steps.len() {
            let (earlier, [step, ..]) = self.steps.split_at_mut(index) else {
                unreachable!("it is a step's index")
            };
            (step.is_as_stored, step.is_on_floats) = (true, false);
            match (&mut step.opcode, step.element) {
                (Opcode::Constant(number, repeated), element) => **repeated = Repeated::new(*number, element),
                // A comparison can give booleans itself.
                (Opcode::Cast, Element::Bool) => {
                    let source = &earlier[step.operands[0]];
                    if matches!(source.opcode, Opcode::Binary(BinaryOp::Equal | BinaryOp::Less)) {
                        (step.opcode, step.operands) = (source.opcode.clone(), source.operands.clone());
                    }
                }
                _ => {}
            }
        }
        let result = Value(self.steps.len() - 1);
        ProgramBuilder { steps: self.steps }.finish(result)
    }

    /// The same function, with the further steps that make bytes wrap although they are held as floats.
    pub(super) fn with_float_lanes(self) -> Program {
        let (mut builder, mut values) = (ProgramBuilder::default(), Vec::<Value>::new());
        for Step { opcode, operands, element, .. } in self.steps {
            let operands = Vec::from_iter(operands.iter().map(|&operand| values[operand]));
            values.push(builder.push_in_float_lanes(opcode, &operands, element));
        }
        builder.finish(values[values.len() - 1])
    }
}

impl ProgramBuilder {
    fn push_in_float_lanes(&mut self, opcode: Opcode, operands: &[Value], element: Element) -> Value {
        use BinaryOp::*;
        let reads_bytes = operands.first().is_some_and(|&first| self.element(first).is_byte());
        match opcode {
            Opcode::Call(_) => self.push_wrapping(opcode, operands, element),
            _ if !reads_bytes => self.push(opcode, operands, element),
            Opcode::Binary(Add | Sub | Mul) | Opcode::Unary(_) => {
                let exact = self.push(opcode, operands, Element::F32);
                self.wrapped(exact, element)
            }
            // These cannot overflow.
            Opcode::Binary(Max | Min | Equal | Less) | Opcode::Reduce(ReduceOp::Max | ReduceOp::Min) => {
                self.push(opcode, operands, element)
            }
            Opcode::Binary(_) | Opcode::Reduce(_) => self.push_wrapping(opcode, operands, element),
            // A cast of floats saturates, where one of bytes has to wrap.
            Opcode::Cast if element.is_byte() || (element.is_integer() && !element.is_signed_integer()) => {
                let integer = self.push(Opcode::Cast, operands, Element::I32);
                self.push(Opcode::Cast, &[integer], element)
            }
            _ => self.push(opcode, operands, element),
        }
    }

    /// The step `opcode`, with bytes moved to integer lanes and back.
    fn push_wrapping(&mut self, opcode: Opcode, operands: &[Value], element: Element) -> Value {
        let mut in_integer_lanes = |&value: &Value| {
            if self.element(value).is_byte() {
                self.push(Opcode::Cast, &[value], Element::I32)
            } else {
                value
            }
        };
        let operands = Vec::from_iter(operands.iter().map(&mut in_integer_lanes));
        let wide = self.push(opcode, &operands, if element.is_byte() { Element::I32 } else { element });
        if element.is_byte() { self.push(Opcode::Cast, &[wide], element) } else { wide }
    }

    /// `whole`, a float below 2¹⁷ in size, wrapped to the byte type `element` without leaving float lanes.
    fn wrapped(&mut self, whole: Value, element: Element) -> Value {
        let mut with = |op: BinaryOp, a: Value, b: f64| {
            let b = self.constant(Number::Float(b), Element::F32);
            self.push(Opcode::Binary(op), &[a, b], Element::F32)
        };
        let ratio = with(BinaryOp::Mul, whole, 1.0 / 256.0);
        let ratio = with(BinaryOp::Add, ratio, if element == Element::I8 { 0.5 } else { 0.0 });
        let turns = self.push(Opcode::Unary(UnaryOp::Floor), &[ratio], Element::F32);
        let period = self.constant(Number::Float(256.0), Element::F32);
        let excess = self.push(Opcode::Binary(BinaryOp::Mul), &[turns, period], Element::F32);
        let rest = self.push(Opcode::Binary(BinaryOp::Sub), &[whole, excess], Element::F32);
        self.push(Opcode::Cast, &[rest], element)
    }
}
