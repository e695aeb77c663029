//! How much an instruction computes and moves, and how much the machine could.

use migraphx_ir::{Instruction, Module, Op, Shape};

use crate::{Result, Target};

/// An amount of work, or of work in a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Work {
    /// The multiplications and additions of products, convolutions and attention. Other arithmetic is not counted.
    pub operations: f64,
    /// The bytes of the operands and the result, each counted once.
    pub bytes: f64,
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.bytes += other.bytes;
    }
}

fn elements(shape: &Shape) -> f64 {
    shape.layout().map_or(0, |layout| layout.elements()) as f64
}

/// A broadcast is read once, and the gaps of a slice not at all.
fn bytes(shape: &Shape) -> f64 {
    match shape.layout() {
        Ok(layout) => (layout.elements().min(layout.span()) * shape.dtype().size()) as f64,
        Err(_) => shape.members().iter().map(bytes).sum(),
    }
}

impl Work {
    /// That of `instruction` in `module`, whose sizes are known.
    pub(super) fn of(module: &Module, instruction: &Instruction) -> Self {
        let Instruction { op, inputs, shape: result, .. } = instruction;
        let input = |position: usize| &module[inputs[position]].shape;
        let len = |position: usize, axis: usize| input(position).dims()[axis].as_usize().unwrap_or(0) as f64;
        let multiplications = match op {
            Op::Dot(_) | Op::QuantDot(_) | Op::FusedDot(_) | Op::BlockDot(_) | Op::FusedBlockDot(_) => {
                elements(result) * len(0, input(0).rank() - 1)
            }
            Op::Convolution(_) | Op::QuantConvolution(_) | Op::FusedConvolution(_) => {
                elements(result) * elements(input(1)) / len(1, 0).max(1.0)
            }
            Op::Attention(_) => (elements(input(0)) + elements(result)) * len(1, 2),
            Op::CachedAttention(op) => 2.0 * elements(input(0)) * op.capacity.as_usize().unwrap_or(0) as f64,
            Op::Projection(op) => elements(result) * len(0, 1) * op.products() as f64,
            Op::NormalizedDot(_) => elements(input(0)) * len(1, 1),
            Op::PointwiseDepthwise(op) => {
                let taps = len(op.pointwise_inputs, 2) * len(op.pointwise_inputs, 3);
                elements(input(0)) * len(1, 0) + elements(result) * taps
            }
            Op::UpsampledConvolution(_) => elements(result) * len(0, 1) * 4.0,
            _ => 0.0,
        };
        let read = match op {
            Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) => bytes(result),
            _ => inputs.iter().map(|&input| bytes(&module[input].shape)).sum(),
        };
        Self { operations: 2.0 * multiplications, bytes: read + bytes(result) }
    }
}

impl Target {
    /// The float operations and the bytes that this machine manages in a second, measured now. Only `cpu` has them.
    pub fn peak(self) -> Result<Option<Work>> {
        if self != Self::Cpu {
            return Ok(None);
        }
        let cpus =
            migraphx_cpu::Cpus::from_environment().map_err(|why| migraphx_ir::error!(Invalid, "{why}"))?;
        Ok(Some(Work {
            operations: migraphx_cpu::peak_operations(cpus),
            bytes: migraphx_cpu::peak_bytes(cpus),
        }))
    }
}
