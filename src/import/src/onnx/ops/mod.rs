//! The importer of each operator. Each file ends with its table.

mod activation;
mod attention;
mod classical;
mod contrib;
mod control;
mod elementwise;
mod four_bit;
mod indexing;
mod linear;
mod normalization;
mod quantization;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod signal;
mod source;
mod tf_idf;
mod training;
mod window;
mod window_scatter;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use migraphx_ir::{InsId, Result};

use super::node::Node;
use super::schema::{DEFAULT_DOMAIN, full_domain};

/// The node's results, in order. Optional ones that nothing asks for may be left off.
type Outputs = Result<Vec<InsId>>;
/// Adds the instructions for one node.
type Import = fn(&mut Node) -> Outputs;
type Table = &'static [(&'static str, Import)];

const STANDARD: &[Table] = &[
    activation::TABLE,
    attention::TABLE,
    contrib::retired::TABLE,
    control::TABLE,
    elementwise::TABLE,
    tf_idf::TABLE,
    indexing::TABLE,
    linear::TABLE,
    contrib::microscaling::TABLE,
    normalization::TABLE,
    quantization::TABLE,
    random::TABLE,
    recurrent::TABLE,
    reduce::TABLE,
    resize::TABLE,
    sampling::TABLE,
    selection::TABLE,
    sequence::TABLE,
    shape::TABLE,
    signal::TABLE,
    source::TABLE,
    window_scatter::TABLE,
    training::TABLE,
    window::TABLE,
];

const DOMAINS: &[(&str, &[Table])] = &[
    (DEFAULT_DOMAIN, STANDARD),
    (
        "ai.onnx.ml",
        &[
            classical::features::TABLE,
            classical::linear::TABLE,
            classical::support_vectors::TABLE,
            classical::trees::TABLE,
        ],
    ),
    ("com.amd.quark", &[contrib::microscaling::TABLE]),
    (
        "com.microsoft",
        &[
            contrib::attention::TABLE,
            contrib::experts::TABLE,
            contrib::fused::TABLE,
            contrib::grouped_query::TABLE,
            contrib::packed::TABLE,
            contrib::quantized::TABLE,
        ],
    ),
    ("org.pytorch.aten", &[&[("ATen", contrib::retired::aten)]]),
    ("ai.onnx.preview", &[&[("FlexAttention", attention::flex_attention)]]),
    ("ai.onnx.preview.training", &[training::OPTIMIZERS]),
];

/// By domain, then by name.
static IMPORTS: LazyLock<BTreeMap<&str, BTreeMap<&str, Import>>> = LazyLock::new(|| {
    DOMAINS
        .iter()
        .map(|&(domain, tables)| (domain, tables.iter().copied().flatten().copied().collect()))
        .collect()
});

fn one(result: Result<InsId>) -> Outputs {
    Ok(vec![result?])
}

/// Whether the operator's inputs may be sequences or optionals.
pub(super) fn takes_aggregates(op_type: &str) -> bool {
    op_type == "Identity"
        || [control::TABLE, sequence::TABLE].into_iter().flatten().any(|(name, _)| *name == op_type)
}

pub(super) fn find(domain: &str, op_type: &str) -> Option<Import> {
    IMPORTS.get(full_domain(domain))?.get(op_type).copied()
}

/// Each operator as (domain, name), sorted.
pub(super) fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    IMPORTS.iter().flat_map(|(&domain, imports)| imports.keys().map(move |&name| (domain, name)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_operator_has_a_schema() {
        let missing: Vec<_> =
            super::all().filter(|(domain, name)| !crate::onnx::schema::is_declared(domain, name)).collect();
        assert_eq!(missing, []);
    }
}
