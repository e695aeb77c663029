//! Programs, and what can be asked of one.

pub(crate) mod building;
pub(crate) mod context;
pub(crate) mod instruction;
pub(crate) mod module;
pub(crate) mod operation;

use std::io::Write;

use migraphx::{Program, Shape};
use once_cell::sync::OnceCell;

use crate::pointers::{borrow, borrow_mut, destroy, give, put};
use crate::program::context::migraphx_context;
use crate::program::module::LentModules;
use crate::status::{Failure, Result, guard, migraphx_status};
use crate::values::parameters::{migraphx_program_parameter_shapes, migraphx_program_parameter_shapes_t};
use crate::values::shape::{migraphx_shape, migraphx_shapes, migraphx_shapes_t};

/// A model, compiled or not. Any number of threads may run one at once, while none changes it.
pub struct migraphx_program {
    pub(crate) program: Program,
    /// Made when it is first asked for, and kept so that it can be lent.
    pub(crate) context: OnceCell<migraphx_context>,
    pub(crate) modules: LentModules,
}
pub type migraphx_program_t = *mut migraphx_program;
pub type const_migraphx_program_t = *const migraphx_program;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_destroy(program: migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_destroy", || unsafe { destroy(program) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_assign_to(
    output: migraphx_program_t,
    input: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_assign_to", || unsafe {
        let copy = borrow(input, "input")?.program.clone();
        // The lent modules stay, and now name those of the copy.
        let output = borrow_mut(output, "output")?;
        (output.program, output.context) = (copy, OnceCell::new());
        Ok(())
    })
}

impl From<Program> for migraphx_program {
    fn from(program: Program) -> Self {
        Self { program, context: OnceCell::new(), modules: LentModules::default() }
    }
}

/// A program with no instructions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_create(program: *mut migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_create", || unsafe { give(program, Program::default().into()) })
}

/// The caller owns the result, which does not follow later changes to the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_get_parameter_shapes(
    out: *mut migraphx_program_parameter_shapes_t,
    program: migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_get_parameter_shapes", || unsafe {
        give(out, migraphx_program_parameter_shapes::new(borrow(program, "program")?.program.parameters())?)
    })
}

/// The caller owns the result, which does not follow later changes to the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_get_output_shapes(
    out: *mut migraphx_shapes_t,
    program: migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_get_output_shapes", || unsafe {
        let program = &borrow(program, "program")?.program;
        let shapes = program.output_shapes();
        let by_data = !shapes.iter().all(Shape::is_fixed)
            && program.parameters().iter().all(|(_, shape)| shape.is_fixed());
        let shapes = shapes.into_iter().map(migraphx_shape::from);
        give(
            out,
            migraphx_shapes(
                shapes.map(|shape| if by_data { shape.with_largest_lengths() } else { shape }).collect(),
            ),
        )
    })
}

/// Prints `text` and a newline to standard output.
pub(crate) fn print(text: &str) -> Result {
    // What the caller has printed comes first, though C buffers it separately.
    // SAFETY: null stands for all open streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let written = writeln!(std::io::stdout(), "{text}");
    written.map_err(|cause| Failure::Refused(format!("cannot write to standard output: {cause}")))
}

/// Prints to standard output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_print(program: const_migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_print", || unsafe { print(&borrow(program, "program")?.program.to_string()) })
}

/// Compares the printed text, so the values of literals with more than ten elements do not count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_equal(
    out: *mut bool,
    program: const_migraphx_program_t,
    x: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_equal", || unsafe {
        put(out, borrow(program, "program")?.program.prints_like(&borrow(x, "x")?.program))
    })
}

/// Puts every module in depth-first order from its results, inputs left to right.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_sort(program: migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_sort", || unsafe { Ok(borrow_mut(program, "program")?.program.sort()?) })
}
