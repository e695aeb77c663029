//! What programs take and give: element types, shapes, arguments, and maps of them by name.

pub(crate) mod argument;
pub(crate) mod datatype;
pub(crate) mod dimension;
pub(crate) mod parameters;
pub(crate) mod shape;
