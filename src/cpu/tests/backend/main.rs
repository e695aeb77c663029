//! The `cpu` back end against the reference evaluator, at every instruction-set level that the host has.

mod bf16;
mod elementwise;
mod movement;
mod networks;
mod outliers;
mod quantized;
mod recurrent;
mod running;
mod selection;
mod support;
