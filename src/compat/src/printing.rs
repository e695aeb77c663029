//! The printed form of a source program.

use migraphx_ir::Op;
use migraphx_ir::print::{self, joined};

use crate::shapes::PrintedShape;
use crate::source::{Operator, SourceInstruction, SourceProgram};

impl SourceProgram {
    /// By instruction, how other instructions refer to it.
    pub fn labels(&self) -> Vec<String> {
        let mut labels = vec![String::new(); self.instructions.len()];
        for (index, module) in self.modules.iter().enumerate() {
            let scope = if index == 0 { String::new() } else { format!("{}:", module.name) };
            for (position, &instruction) in module.order.iter().enumerate() {
                labels[instruction] = match &self.instructions[instruction].operator {
                    Operator::Parameter(name) => format!("{scope}{name}"),
                    _ => format!("{scope}@{position}"),
                };
            }
        }
        labels
    }

    /// Whether `instruction` carries the `ref::` prefix in a program compiled for `ref`.
    pub fn takes_prefix(&self, instruction: usize) -> bool {
        let SourceInstruction { operator, modules, .. } = &self.instructions[instruction];
        modules.is_empty()
            && !operator.name().starts_with('@')
            && migraphx_ir::op::custom_operator(operator.name()).is_none()
    }

    /// The operator of `instruction` with its attributes, after `prefix`.
    pub fn operator(&self, instruction: usize, prefix: &str) -> String {
        match &self.instructions[instruction].operator {
            Operator::Parameter(name) => format!("@param:{name}"),
            Operator::Literal(literal) => Op::Literal(literal.clone()).to_string(),
            Operator::Return => "@return".into(),
            Operator::Apply(operation) => {
                format!("{}{operation}", if self.takes_prefix(instruction) { prefix } else { "" })
            }
        }
    }

    /// The instructions of `module`, one to a line, given the [`labels`](Self::labels).
    pub fn lines(&self, module: usize, labels: &[String], prefix: &str) -> String {
        let mut text = String::new();
        for &index in &self.modules[module].order {
            let SourceInstruction { operator, inputs, modules, shape, provenance, .. } =
                &self.instructions[index];
            text += &print::line(
                [&labels[index], &self.operator(index, prefix)],
                &joined(inputs.iter().map(|&input| &labels[input]), ","),
                &joined(modules.iter().map(|&module| &self.modules[module].name), ", "),
                (*operator != Operator::Return).then_some(&PrintedShape(shape)),
                &provenance.symbols,
            );
            text.push('\n');
        }
        text
    }

    /// The printed program, with `prefix` before the names of operators.
    pub fn text(&self, prefix: &str) -> String {
        let labels = self.labels();
        let module = |index: usize| {
            format!(
                "module: \"{}\"\n{}\n",
                migraphx_ir::printable(&self.modules[index].name),
                self.lines(index, &labels, prefix)
            )
        };
        self.printed_order().into_iter().map(module).collect()
    }
}
