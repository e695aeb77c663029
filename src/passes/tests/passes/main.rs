//! The passes against the reference evaluator, with overflow checks and validation after each pass.

mod folding;
mod gpu_chains;
mod gpu_rules;
mod padding;
mod properties;
mod quantizing;
mod rules;
mod support;
