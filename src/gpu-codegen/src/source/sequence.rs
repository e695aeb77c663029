//! Solutions of several kernels that share a workspace.

use super::{Source, stored_type};
use crate::{ALIGNMENT, Architecture, Launch, Problem, Slot, Solution};

/// A pointer that kernels find in their first parameter.
#[derive(Clone)]
pub(crate) struct Pointer {
    pub name: String,
    /// The type that it points to.
    pub target: String,
    pub slot: Slot,
}

impl Pointer {
    pub fn new(name: &str, target: &str, slot: Slot) -> Self {
        Self { name: name.into(), target: target.into(), slot }
    }
}

/// A solution while its kernels are written. They take their sizes as arguments even where those are fixed, since a
/// model often has many such instructions, and they would gain little from constants.
pub(crate) struct Sequence<'a> {
    pub problem: &'a Problem,
    pub architecture: &'a Architecture,
    pub launches: Vec<Launch>,
    /// As [`Solution::spare_launches`].
    pub spare_launches: Vec<Launch>,
    workspace: usize,
}

impl<'a> Sequence<'a> {
    pub fn new(problem: &'a Problem, architecture: &'a Architecture) -> Self {
        Self { problem, architecture, launches: Vec::new(), spare_launches: Vec::new(), workspace: 0 }
    }

    /// A new part of the workspace, for `count` elements of `size` bytes.
    pub fn reserve(&mut self, name: &str, target: &str, count: usize, size: usize) -> Option<Pointer> {
        let start = self.workspace;
        self.workspace = start.checked_add(count.checked_mul(size)?.checked_next_multiple_of(ALIGNMENT)?)?;
        Some(Pointer::new(name, target, Slot::Workspace(start)))
    }

    /// Starts a kernel that has the inputs as `x0`, `x1`… of the types `In0`, `In1`…, the results as `out`, `out1`…
    /// with the first of type `Out`, and `further` pointers, whose types are among `declarations`.
    pub fn kernel(&self, name: &'static str, declarations: &str, further: &[&Pointer]) -> Option<Source> {
        let problem = self.problem;
        let mut source = Source::new(name, self.architecture, problem.operands()).with_size_arguments();
        let mut pointers = Vec::new();
        for (position, input) in problem.inputs.iter().enumerate() {
            source.alias(&format!("In{position}"), input.dtype)?;
            pointers.push(Pointer::new(
                &format!("x{position}"),
                &format!("const In{position}"),
                Slot::Input(position),
            ));
        }
        source.alias("Out", problem.output.dtype)?;
        pointers.push(Pointer::new("out", "Out", Slot::Output));
        for (position, output) in problem.further_outputs.iter().enumerate() {
            let name = format!("out{}", position + 1);
            pointers.push(Pointer::new(&name, stored_type(output.dtype)?, Slot::FurtherOutput(position)));
        }
        pointers.extend(further.iter().copied().cloned());
        source.line(declarations);
        source.pointers(&pointers);
        Some(source)
    }

    pub fn finish(self) -> Solution {
        let label = self.problem.op.name().into();
        Solution {
            label,
            launches: self.launches,
            spare_launches: self.spare_launches,
            library: None,
            workspace: self.workspace,
        }
    }
}
