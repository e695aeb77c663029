//! Plain evaluation of every operator: the oracle that the fast targets answer to.
//!
//! Floats accumulate in double and integers are exact. No kernel here is shared with a fast target.
//!
//! This crate may depend on `ir` alone.

mod contraction;
mod cost;
mod decoder;
mod determinant;
mod functions;
mod indexing;
mod random;
mod recurrent;
mod sampling;
mod scalar_program;
mod scan;
mod scatter;
mod search;
mod window;

use migraphx_ir::op::ChainPart;
use migraphx_ir::{Class, InsId, Module, Op, Result, Scalar, Shape, Tensor, bail, error};

pub use cost::work;

/// Applies `op` to host tensors. The result has exactly the shape, strides included, that the rule gives.
///
/// A view shares its input's memory; anything else is newly allocated.
pub fn evaluate(op: &Op, inputs: &[Tensor]) -> Result<Tensor> {
    let shapes: Vec<Shape> = inputs.iter().map(|input| input.shape().clone()).collect();
    let shape = op.infer(&shapes)?;
    let result = match op {
        Op::Literal(literal) => literal.fetch(),
        Op::Identity(_) => Ok(inputs[0].clone()),
        Op::GetTupleElem(element) => Ok(inputs[0].members()[element.index].clone()),
        _ if op.class() == Class::View => inputs[0].view(shape.clone(), op.view_offset(&shapes[0])?),
        _ if matches!(op.class(), Class::Builtin | Class::Control) => {
            bail!(Internal, "{} has no value of its own", op.name())
        }
        _ if shape.elements().is(0) => Tensor::zeros(shape.clone()),
        _ => compute(op, inputs, &shapes, &shape),
    };
    result?.with_layout_of(&shape)
}

/// The values of `op`, with any strides. `shape` is not empty.
fn compute(op: &Op, inputs: &[Tensor], shapes: &[Shape], shape: &Shape) -> Result<Tensor> {
    if let Some(parts) = op.parts(shapes) {
        let mut results = ChainPart::results(&parts, inputs, evaluate)?;
        return Ok(if shape.is_tuple() { Tensor::tuple(results) } else { results.remove(0) });
    }
    match op {
        Op::Contiguous(_) | Op::ToLayout(_) => inputs[0].copy_as(shape),
        Op::Reshape(_) => inputs[0].copy_as(&shapes[0].standard())?.view(shape.clone(), 0),
        Op::Concat(concat) => indexing::concat(concat, inputs, shape),
        Op::Pad(pad) => indexing::pad(pad, &inputs[0], shape),
        Op::Reverse(reverse) => indexing::reverse(reverse, &inputs[0]),
        Op::Gather(gather) => indexing::gather(gather, &inputs[0], &inputs[1], shape),
        Op::GatherElements(gather) => indexing::gather_elements(gather, &inputs[0], &inputs[1], shape),
        Op::GatherNd(gather) => indexing::gather_nd(gather, &inputs[0], &inputs[1], shape),
        Op::DimensionValues(values) => values.to_tensor(),
        Op::Iota(_) => {
            Tensor::from_scalars(shape.clone(), (0..shape.layout()?.elements() as i128).map(Scalar::Int))
        }
        Op::ArgMax(arg) => scan::arg_extreme(&inputs[0], arg.axis, true, arg.select_last_index, shape),
        Op::ArgMin(arg) => scan::arg_extreme(&inputs[0], arg.axis, false, arg.select_last_index, shape),
        Op::PrefixScanSum(sum) => scan::prefix_scan(sum, None, &inputs[0]),
        Op::PrefixScan(op) => scan::prefix_scan(&op.scan, Some(op.kind), &inputs[0]),
        Op::ScatterElements(op) => scatter::scatter_elements(op, inputs),
        Op::ScatterNd(op) => scatter::scatter_nd(op, inputs),
        Op::UpdateSlice(op) => scatter::update_slice(op, inputs),
        Op::CachedAttention(op) => decoder::cached_attention(op, inputs, shape),
        Op::Sample(_) => decoder::sample(inputs, shape),
        Op::BitCast(_) => inputs[0].copy_as(&shapes[0].standard())?.view(shape.clone(), 0),
        Op::RandomUniform(op) => random::uniform(op.seed, shape),
        Op::Recurrent(op) => recurrent::recurrent(op, inputs, shape),
        Op::TopK(op) => search::top_k(op, &inputs[0], shape),
        Op::TreeEnsemble(op) => search::tree_ensemble(op, inputs, shape),
        Op::NonZero(_) => search::non_zero(&inputs[0], shape),
        Op::Unique(op) => search::unique(op, &inputs[0], shape),
        Op::NonMaxSuppression(op) => search::suppress(op, inputs, shape),
        Op::Determinant(_) => determinant::determinants(&inputs[0], shape),
        Op::BlockDot(op) => contraction::block_dot(op, inputs, None, shape),
        Op::FusedBlockDot(op) => contraction::block_dot(&op.product, inputs, Some(&op.epilogue), shape),
        Op::QuantConvolution(op) => contraction::convolve(&op.convolution, inputs, None, shape),
        Op::Dot(_) | Op::QuantDot(_) => contraction::dot(inputs, None, shape),
        Op::FusedDot(fused) => contraction::dot(inputs, Some(&fused.epilogue), shape),
        Op::Convolution(convolution) => contraction::convolve(convolution, inputs, None, shape),
        Op::FusedConvolution(fused) => {
            contraction::convolve(&fused.convolution, inputs, Some(&fused.epilogue), shape)
        }
        Op::Attention(attention) => contraction::attend(attention, inputs, shape),
        Op::Pooling(pooling) => window::pool(pooling, &inputs[0], shape),
        Op::RoiAlign(op) => sampling::roi_align(op, inputs, shape),
        Op::WeightedGather(op) => sampling::weighted_gather(op, inputs, shape),
        Op::Dft(op) => scan::dft(op, &inputs[0], shape),
        Op::PoolingIndices(indices) => window::pool_indices(indices, &inputs[0], shape),
        _ => {
            let body =
                op.expr(shapes).ok_or_else(|| error!(Unsupported, "{} cannot be evaluated", op.name()))?;
            scalar_program::run(&body, inputs, op.reduced_axes(shapes[0].rank()).as_deref(), shape)
        }
    }
}

/// Runs `module`, whose sizes are known, on `inputs` in the order of its parameters.
///
/// `on_result` sees each value other than a parameter or a literal as soon as it is made.
pub fn run(
    module: &Module,
    inputs: &[Tensor],
    on_result: &mut dyn FnMut(InsId, &Tensor) -> Result<()>,
) -> Result<Vec<Tensor>> {
    let mut values: Vec<Option<Tensor>> = vec![None; module.id_limit()];
    for ((id, _), input) in module.parameters().zip(inputs) {
        values[id.index()] = Some(input.clone());
    }
    let read = |values: &[Option<Tensor>], ids: &[InsId]| -> Result<Vec<Tensor>> {
        let value =
            |&id: &InsId| values[id.index()].clone().ok_or_else(|| error!(Internal, "a value is missing"));
        ids.iter().map(value).collect()
    };
    let mut unread: Vec<usize> = vec![0; module.id_limit()];
    for (id, instruction) in module.iter() {
        unread[id.index()] = instruction.users.len();
        if matches!(instruction.op, Op::Parameter(_) | Op::Return) {
            continue;
        }
        let operands = read(&values, &instruction.inputs)?;
        let result =
            evaluate(&instruction.op, &operands).map_err(|error| error.context(module.describe(id)))?;
        if instruction.op.class() != Class::Builtin {
            on_result(id, &result)?;
        }
        values[id.index()] = Some(result);
        for input in &instruction.inputs {
            unread[input.index()] -= 1;
            if unread[input.index()] == 0 {
                values[input.index()] = None;
            }
        }
    }
    read(&values, module.outputs())
}
