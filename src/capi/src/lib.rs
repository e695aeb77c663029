//! `libmigraphx_c`: MIGraphX's C interface over the `migraphx` crate, its only dependency in the workspace.
//!
//! There is a module for each kind of handle. Invariants:
//! - Every export is written out, since cbindgen does not see what a macro generates. Doc comments on exports
//!   and handles become the header's; `tests/headers.rs` keeps it current.
//! - Every body runs inside `status::guard`, takes its pointers through `pointers`, and only converts and
//!   delegates. Results are written last, so a failure leaves them untouched.
//! - A container holds its elements as handles, so it can lend their addresses.

#![allow(non_camel_case_types, clippy::enum_variant_names, reason = "the names are those that C knows")]

mod compile;
mod custom_op;
/// cbindgen:ignore
mod ext;
mod files;
mod onnx;
mod pointers;
mod program;
mod quantize;
mod run;
mod status;
mod tensorflow;
mod trace;
mod values;
/// cbindgen:ignore
mod variadic;
