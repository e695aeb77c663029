//! Shapes, tensors, operators, modules and the rewriter.
//!
//! Invariants:
//! - A [`Module`] lists every instruction after its inputs, and each instruction's shape is what its
//!   operator's rule gives for those inputs.
//! - Once built, a module changes only through [`Module::rewrite`], which carries [`Provenance`] over.
//! - Sizes may be symbolic ([`Dim`]). Shape rules accept sizes that *may* agree; [`Module::specialize`]
//!   runs them again on the real ones.
//!
//! This crate depends on no other crate of the workspace.

mod attribute;
mod buffer;
mod builder;
mod dim;
mod dtype;
mod error;
mod expr;
mod layout;
pub mod listing;
mod literal;
mod minifloat;
mod module;
pub mod op;
mod print;
mod printable;
pub mod progress;
mod provenance;
mod rewriter;
mod scalar;
mod shape;
mod tensor;
mod users;

pub use attribute::Value;
pub use buffer::{Buffer, Memory};
pub use builder::Builder;
pub use dim::{Atom, Bindings, Dim, Symbol, fixed_dims};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use expr::{Expr, Node, NodeId};
pub use layout::{Layout, Offsets, coalesce};
pub use literal::{Literal, StoredLiteral};
pub use module::{InsId, Instruction, Module};
pub use op::{Binary, Class, Op, Reduction, Unary};
pub use print::{Printer, format_g};
pub use printable::printable;
pub use provenance::Provenance;
pub use rewriter::Rewriter;
pub use scalar::Scalar;
pub use shape::{MAX_RANK, Shape};
pub use tensor::Tensor;
pub use users::Users;
