//! Operators from outside the ONNX standard: ONNX Runtime's, retired ones, and vendors'.

pub(super) mod attention;
pub(super) mod experts;
pub(super) mod fused;
pub(super) mod grouped_query;
pub(super) mod microscaling;
pub(super) mod packed;
pub(super) mod quantized;
pub(super) mod retired;

use migraphx_ir::{Result, bail};

use super::Node;

/// Refuses a node that uses one of these unsupported inputs, or sets one of these attributes to other than 0.
fn refuse(node: &Node, inputs: &[(usize, &str)], attributes: &[&str]) -> Result<()> {
    let given =
        inputs.iter().filter(|(index, _)| node.optional_input(*index).is_some()).map(|(_, name)| name);
    let set =
        attributes.iter().filter(|name| node.attribute(name).is_some_and(|attribute| attribute.i() != 0));
    match given.chain(set).next() {
        Some(name) => bail!(Unsupported, "{name} is not supported"),
        None => Ok(()),
    }
}
