//! What the C interface and the driver need beyond the public API: MIGraphX's way of building, walking and
//! showing programs. It is hidden, and may change in any release.

mod building;
mod custom;
mod device;
mod dimensions;
mod forms;
mod marks;
mod surgery;
mod walking;

use std::sync::atomic::{AtomicU64, Ordering};

use migraphx_compat::{self as compat, files};

pub use building::{Addition, Step};
pub use custom::{CustomOperator, Queue, register_custom_operator};
pub use device::Device;
pub use dimensions::DynamicDimension;
pub use forms::{Form, write_file};
pub use migraphx_compat::is_macro;
pub use migraphx_formats::strict_json;
pub use surgery::pass_names;
pub use walking::Inspected;

use crate::Result;

/// Sets one state of a program apart from all others. A clone is another.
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
    instruction: usize,
}

impl Instruction {
    /// A number that no other instruction of its program has.
    pub fn id(self) -> usize {
        self.instruction
    }
}

/// An operator with all its attributes.
#[derive(Clone, Debug)]
pub struct Operation(compat::Operation);

impl Operation {
    /// The operator `name`, with the `attributes` of a relaxed JSON object in place of its defaults.
    pub fn new(name: &str, attributes: &str) -> Result<Self> {
        let Self(given) = Self::unchecked(name, attributes)?;
        compat::operation(name, &given.attributes).map(Self)
    }

    /// A name and the `attributes` of a relaxed JSON object, which are checked only when they are added as a macro.
    pub fn unchecked(name: &str, attributes: &str) -> Result<Self> {
        let attributes = files::parse_attributes(attributes)
            .map_err(|error| error.context(format_args!("attributes of {name}")))?;
        Ok(Self(compat::Operation { name: name.to_owned(), attributes }))
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The attributes as a JSON object.
    pub fn attributes(&self, indented: bool) -> Result<String> {
        files::attributes_as_json(&self.0.attributes, indented)
    }
}

/// The built-in operators that can be made by name, sorted.
pub fn operator_names() -> Vec<&'static str> {
    compat::operator_names()
}
