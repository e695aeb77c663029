//! The queue that a program runs on.

use std::ffi::c_void;

use migraphx::Program;
use migraphx::graph::Queue;

use super::const_migraphx_program_t;
use crate::pointers::{borrow, put};
use crate::status::{Failure, guard, migraphx_status};

/// The queue that a compiled program, or a custom operator in it, works on.
pub struct migraphx_context(Source);
pub type migraphx_context_t = *mut migraphx_context;
pub type const_migraphx_context_t = *const migraphx_context;

enum Source {
    Program(Box<Program>),
    CustomOperator(*const dyn Queue),
}

impl migraphx_context {
    /// # Safety
    /// The context is not used after `queue` has ended.
    pub(crate) unsafe fn of_queue(queue: &dyn Queue) -> Self {
        // SAFETY: only the lifetime changes, for which the caller answers.
        Self(Source::CustomOperator(unsafe { std::mem::transmute::<&dyn Queue, *const dyn Queue>(queue) }))
    }

    fn queue(&self) -> &dyn Queue {
        match &self.0 {
            Source::Program(program) => &**program,
            // SAFETY: the promise given to `of_queue`.
            Source::CustomOperator(queue) => unsafe { &**queue },
        }
    }
}

/// The result is borrowed from the program, which must be compiled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_experimental_get_context(
    out: *mut migraphx_context_t,
    program: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_experimental_get_context", || unsafe {
        let handle = borrow(program, "program")?;
        if handle.program.target().is_none() {
            return Err(Failure::Refused("the program has no context until it is compiled".into()));
        }
        let context =
            handle.context.get_or_init(|| migraphx_context(Source::Program(handle.program.clone().into())));
        put(out, std::ptr::from_ref(context).cast_mut())
    })
}

/// Waits for the work on the context's queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_context_finish(context: const_migraphx_context_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_context_finish", || unsafe { Ok(borrow(context, "context")?.queue().finish()?) })
}

/// The vendor's stream, which stays the program's; NULL on a host target.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_context_get_queue(
    out: *mut *mut c_void,
    context: migraphx_context_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_context_get_queue", || unsafe { put(out, borrow(context, "context")?.queue().stream()?) })
}
