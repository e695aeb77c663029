//! Shapes, tensors, operators, modules and the rewriter.
//!
//! Invariants:
//! - A [`Module`] lists every instruction after its inputs, and each instruction's shape is what its
//!   operator's rule gives for those inputs.
//! - Once built, a module changes only through [`Module::rewrite`], which carries [`Provenance`] over.
//! - Sizes may be symbolic ([`Dim`]). Shape rules accept sizes that *may* agree; [`Module::specialize`]
//!   runs them again on the real ones.
//!
//! This crate may depend on `system` alone.

#[macro_use]
mod name_table;

mod attribute;
mod buffer;
mod dim;
mod dtype;
mod error;
mod expr;
mod layout;
mod literal;
mod minifloat;
mod module;
mod scalar;
mod shape;
mod tensor;
mod text;
mod watcher;

pub use attribute::Value;
pub use buffer::{Buffer, Memory};
pub use dim::{Atom, Bindings, Dim, Symbol, fixed_dims};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use expr::{Binary, Expr, Node, NodeId, Reduction, Unary};
pub use layout::{Layout, Offsets, coalesce};
pub use literal::{Literal, StoredLiteral};
pub use module::op::{Class, Op};
pub use module::print::Printer;
pub use module::{Builder, InsId, Instruction, Module, Provenance, Rewriter, Users, op, print};
pub use scalar::Scalar;
pub use shape::{MAX_RANK, Shape};
pub use tensor::Tensor;
pub use text::{format_g, printable};
pub use watcher::{ProgressCallback, Watcher};
