//! MIGraphX's dialect: its operators by name, its macros, programs kept as the user gave them, and its files.
//!
//! MIGraphX's interfaces build, walk, print and save programs in operators that are not the IR's. A [`SourceProgram`] holds
//! such a program, [`lower`] turns it into the IR, and [`raise`] goes back. No other crate knows these operators.
//!
//! This crate may depend on `ir`, `reference`, `formats` and `import`.

mod editing;
pub mod export;
pub mod files;
mod ops;
mod printing;
mod raising;
mod shapes;
mod source;
pub mod symbolic;
mod value;

pub use editing::{add, check, replace_return};
pub use ops::lowering::lower;
pub use ops::macros::is_macro;
pub use ops::{operation, operator_names};
pub use raising::{add_macro, raise, raise_exactly};
pub use shapes::ScalarShapes;
pub use source::{Base, Operator, SourceInstruction, SourceModule, SourceProgram};
pub use value::{Operation, Value};
