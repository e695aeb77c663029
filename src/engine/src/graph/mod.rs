//! What the C interface and the driver need beyond the public API: MIGraphX's way of building, walking and
//! showing programs. It is hidden, and may change in any release.

mod building;
mod custom;
mod device;
mod forms;
mod marks;
mod surgery;
mod walking;

use std::sync::atomic::{AtomicU64, Ordering};

use migraphx_formats as formats;
use migraphx_import::named;
use migraphx_ir::listing;

pub use building::{Addition, Step};
pub use custom::{CustomOperator, Queue, register_custom_operator};
pub use device::Device;
pub use forms::{Form, write_file};
pub use migraphx_formats::strict_json;
pub use surgery::pass_names;
pub use walking::Inspected;

use crate::Result;

/// Sets one listing of instructions apart from all others. A clone is another.
#[derive(Debug)]
pub(crate) struct Identity(u64);

impl Default for Identity {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Clone for Identity {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Names an instruction of one program, until a pass changes that program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    program: u64,
    entry: usize,
}

impl Instruction {
    /// A number that no other instruction of its program has.
    pub fn id(self) -> usize {
        self.entry
    }
}

/// An operator with all its attributes.
#[derive(Clone, Debug)]
pub struct Operation(listing::Operation);

impl Operation {
    /// The operator `name`, with the `attributes` of a relaxed JSON object in place of its defaults.
    pub fn new(name: &str, attributes: &str) -> Result<Self> {
        let given = formats::parse_attributes(attributes)
            .map_err(|error| error.context(format_args!("attributes of {name}")))?;
        named::operation(name, &given).map(Self)
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The attributes as a JSON object.
    pub fn attributes(&self, indented: bool) -> Result<String> {
        formats::attributes_as_json(&self.0.attributes, indented)
    }
}

/// The built-in operators that can be made by name, sorted.
pub fn operator_names() -> Vec<&'static str> {
    named::operator_names()
}
