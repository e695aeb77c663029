//! References to instructions, and lists of them.

use migraphx::Program;
use migraphx::graph::Instruction;

use crate::pointers::{array, assign, borrow, destroy, give};
use crate::status::{Result, bad_parameter, guard, migraphx_status};

/// Names an instruction of one program, until that is compiled, quantized, assigned to or destroyed. After
/// that, using it gives `migraphx_status_bad_param`. Destroying it leaves the program alone.
#[derive(Clone)]
pub struct migraphx_instruction(pub(crate) Instruction);
pub type migraphx_instruction_t = *mut migraphx_instruction;
pub type const_migraphx_instruction_t = *const migraphx_instruction;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_instruction_destroy(
    instruction: migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_instruction_destroy", || unsafe { destroy(instruction) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_instruction_assign_to(
    output: migraphx_instruction_t,
    input: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_instruction_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_instruction {
    /// The instruction, which the parameter `name` gave, if `program` has it.
    pub(crate) fn within(&self, program: &Program, name: &'static str) -> Result<Instruction> {
        let foreign = || bad_parameter(name, "The instruction is not in this program, or no longer is");
        program.holds(self.0).then_some(self.0).ok_or_else(foreign)
    }
}

/// A list of instructions.
#[derive(Clone)]
pub struct migraphx_instructions(pub(crate) Vec<migraphx_instruction>);
pub type migraphx_instructions_t = *mut migraphx_instructions;
pub type const_migraphx_instructions_t = *const migraphx_instructions;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_instructions_destroy(
    instructions: migraphx_instructions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_instructions_destroy", || unsafe { destroy(instructions) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_instructions_assign_to(
    output: migraphx_instructions_t,
    input: const_migraphx_instructions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_instructions_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_instructions {
    pub(crate) fn within(&self, program: &Program) -> Result<Vec<Instruction>> {
        self.0.iter().map(|instruction| instruction.within(program, "args")).collect()
    }
}

impl From<Vec<Instruction>> for migraphx_instructions {
    fn from(instructions: Vec<Instruction>) -> Self {
        Self(instructions.into_iter().map(migraphx_instruction).collect())
    }
}

/// Copies the references.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_instructions_create(
    instructions: *mut migraphx_instructions_t,
    ptr: *const const_migraphx_instruction_t,
    size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_instructions_create", || unsafe {
        let copies = array(ptr, size, "ptr")?.iter().map(|&handle| borrow(handle, "ptr").cloned());
        give(instructions, migraphx_instructions(copies.collect::<Result<_>>()?))
    })
}
