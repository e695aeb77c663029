//! Turns errors and panics into statuses.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};

use std::panic::{AssertUnwindSafe, catch_unwind};

/// What every function returns.
#[repr(C)]
pub enum migraphx_status {
    migraphx_status_success = 0,
    /// A pointer is NULL, or a value is not one that the parameter can have.
    migraphx_status_bad_param = 1,
    /// Reserved: an unknown target name gives `migraphx_status_unknown_error`.
    migraphx_status_unknown_target = 3,
    /// Any other failure.
    migraphx_status_unknown_error = 4,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("Bad parameter {name}: {problem}")]
    BadParameter { name: &'static str, problem: String },
    #[error("{0}")]
    Refused(String),
    #[error("the callback returned status {0}")]
    Callback(c_int),
    #[error(transparent)]
    Engine(#[from] migraphx::Error),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) fn bad_parameter(name: &'static str, problem: impl Into<String>) -> Failure {
    Failure::BadParameter { name, problem: problem.into() }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// This thread's latest message, valid until its next failure.
pub(crate) fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of the exported `function`, and reports its failure or panic.
pub(crate) fn guard(function: &str, body: impl FnOnce() -> Result) -> migraphx_status {
    migraphx::log::install();
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => migraphx_status::migraphx_status_success,
        Ok(Err(failure)) => report(function, &failure),
        Err(panic) => report(function, &describe_panic(&*panic)),
    }
}

fn describe_panic(panic: &dyn Any) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    Failure::Refused(format!("internal error: {}", text.unwrap_or("no message")))
}

#[cold]
fn report(function: &str, failure: &Failure) -> migraphx_status {
    let message = format!("{function}: Error: {failure}").replace('\0', "\\0");
    // The slot is gone while its thread is exiting.
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message.as_str()).unwrap_or_default()));
    // Some clients show nothing but standard error, where the log goes by default.
    migraphx::log::write(migraphx::log::Level::Error, message);
    match failure {
        Failure::BadParameter { .. } | Failure::Callback(1) => migraphx_status::migraphx_status_bad_param,
        Failure::Callback(3) => migraphx_status::migraphx_status_unknown_target,
        Failure::Callback(_) | Failure::Refused(_) | Failure::Engine(_) => {
            migraphx_status::migraphx_status_unknown_error
        }
    }
}
