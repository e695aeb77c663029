//! Kernels that make a tensor from no input: a list of sizes, or random numbers.

use migraphx_ir::op::{DimensionValues, RandomUniform};

use super::status_pointer;
use crate::source::{Sequence, Size, emit, template};
use crate::{Architecture, Problem, Solution};

/// Each value takes a word of the kernel's parameters, which are limited.
const VALUES_PER_KERNEL: usize = 128;

pub(crate) fn sizes(
    problem: &Problem,
    op: &DimensionValues,
    architecture: &Architecture,
) -> Option<Solution> {
    let mut sequence = Sequence::new(problem, architecture);
    for (chunk, values) in op.values.chunks(VALUES_PER_KERNEL).enumerate() {
        let mut body = String::new();
        for (position, value) in values.iter().enumerate() {
            let (value, at) = (value.as_const()?, chunk * VALUES_PER_KERNEL + position);
            let (high, low) = (Size((value >> 32) as i32), Size(value as i32));
            body += &format!("buffers.out[{at}] = (u64)(u32)({high}) << 32 | (u32)({low});\n");
        }
        sequence.launches.push(sequence.kernel("sizes", "", &[])?.launch_each(1, &body)?);
    }
    Some(sequence.finish())
}

/// The same numbers as the reference draws, from the SplitMix64 generator.
pub(crate) fn random(problem: &Problem, op: &RandomUniform, architecture: &Architecture) -> Option<Solution> {
    const MIX: &str = "DEVICE u64 mixed(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull, x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}
constexpr u64 INCREMENT = 0x9e3779b97f4a7c15ull;";
    let mut sequence = Sequence::new(problem, architecture);
    let fresh_seed = sequence.reserve("seed", "u64", 1, size_of::<u64>())?;
    if op.seed.is_none() {
        // The seed advances on the device, so that each launch of a graph draws afresh.
        let mut source =
            sequence.kernel("next_seed", template!("status.cuh"), &[&fresh_seed, &status_pointer()])?;
        source.line(MIX);
        let body =
            "*buffers.seed = mixed(mixed(buffers.status->seed += INCREMENT) + buffers.hints.instruction);";
        sequence.launches.push(source.launch_each(1, body)?);
    }
    let mut source = sequence.kernel("random", MIX, &[&fresh_seed])?;
    emit!(
        source,
        "#define SEED {}",
        op.seed.map_or("*buffers.seed".into(), |seed| format!("{}ull", seed as u64))
    );
    let body =
        "buffers.out[index] = ((mixed(SEED + (index + 1ull) * INCREMENT) >> 12) + 0.5) / (1ull << 52);";
    sequence.launches.push(source.launch_each(problem.output.layout.elements(), body)?);
    Some(sequence.finish())
}
