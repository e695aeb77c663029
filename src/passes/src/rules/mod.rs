//! Rewrite rules, by topic. Each is a named function with its identity written above it.

pub(crate) mod affine_indices;
pub(crate) mod algebra;
pub(crate) mod attention;
pub(crate) mod cache;
pub(crate) mod concats;
pub(crate) mod folding;
pub(crate) mod fusion;
pub(crate) mod gelu;
pub(crate) mod gpu;
pub(crate) mod group_norm;
pub(crate) mod horizontal;
pub(crate) mod layer_norm;
pub(crate) mod linear;
pub(crate) mod qdq;
pub(crate) mod views;
