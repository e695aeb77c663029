//! What evaluating an operator costs, so that callers can decline to fold what would take too long.

use migraphx_ir::op::ChainPart;
use migraphx_ir::{Class, Op, Shape};

fn elements(shape: &Shape) -> u64 {
    if shape.is_tuple() {
        return shape.members().iter().map(elements).fold(0, u64::saturating_add);
    }
    shape.layout().map_or(u64::MAX, |layout| layout.elements() as u64)
}

/// About how many scalar steps [`evaluate`](crate::evaluate) takes, saturating. A symbolic size counts as endless.
///
/// It also bounds the elements that are held at once, as a broadcast input counts at its full size.
pub fn work(op: &Op, inputs: &[Shape], result: &Shape) -> u64 {
    if matches!(op.class(), Class::View | Class::Builtin) {
        return 0;
    }
    if let Some(parts) = op.parts(inputs) {
        let mut total = 0u64;
        let shapes = ChainPart::results(&parts, inputs, |op, inputs| {
            op.infer(inputs).inspect(|result| total = total.saturating_add(work(op, inputs, result)))
        });
        return shapes.map_or(u64::MAX, |_| total);
    }
    let len = |input: usize, from_end: usize| {
        let size = inputs[input].dims().iter().rev().nth(from_end);
        size.map_or(1, |size| size.as_usize().map_or(u64::MAX, |len| len as u64))
    };
    let taps = |lengths: &[usize]| lengths.iter().map(|&len| len as u64).fold(1, u64::saturating_mul);
    let (outputs, steps_each) = match op {
        Op::Dot(_) | Op::QuantDot(_) | Op::FusedDot(_) | Op::BlockDot(_) | Op::FusedBlockDot(_) => {
            (elements(result), len(0, 0))
        }
        Op::Convolution(_) | Op::QuantConvolution(_) | Op::FusedConvolution(_) => {
            (elements(result), elements(&inputs[1]) / len(1, inputs[1].rank() - 1).max(1))
        }
        Op::Attention(_) => (elements(result).saturating_add(elements(&inputs[0])), len(1, 1)),
        Op::CachedAttention(op) => (
            elements(&inputs[0]).saturating_mul(2),
            op.capacity.as_usize().map_or(u64::MAX, |keys| keys as u64),
        ),
        Op::Pooling(pooling) => (elements(result), taps(&pooling.lengths)),
        Op::PoolingIndices(indices) => (elements(result), taps(&indices.pooling.lengths)),
        Op::WeightedGather(_) => (elements(result), len(1, 1)),
        Op::Dft(_) => (elements(result), len(0, 1)),
        Op::Determinant(_) => (elements(&inputs[0]), len(0, 0)),
        Op::NonMaxSuppression(_) => (elements(&inputs[1]), len(1, 0)),
        Op::TreeEnsemble(_) => (len(0, 1).saturating_mul(len(3, 0)), len(2, 0).saturating_add(len(4, 0))),
        _ => (0, 0),
    };
    // A gather reads only the elements that it gives.
    let skipped = usize::from(matches!(op, Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_)));
    let touched = inputs[skipped..].iter().chain([result]).map(elements).fold(0, u64::saturating_add);
    outputs.saturating_mul(steps_each).saturating_add(touched)
}

#[cfg(test)]
mod tests {
    use migraphx_ir::op::{Dot, Multibroadcast, Reduce};
    use migraphx_ir::{DType, Reduction};

    use super::*;

    fn work_of(op: impl Into<Op>, inputs: &[Shape]) -> u64 {
        let op = op.into();
        work(&op, inputs, &op.infer(inputs).unwrap())
    }

    #[test]
    fn a_broadcast_is_free_until_something_reads_it() {
        let (spread, scalar) =
            (Op::from(Multibroadcast::to(&[(1i64 << 40).into()])), [Shape::scalar(DType::F32)]);
        let wide = spread.infer(&scalar).unwrap();
        assert_eq!(work_of(spread, &scalar), 0);
        assert_eq!(work_of(Reduce { kind: Reduction::Sum, axes: vec![0] }, &[wide]), (1 << 40) + 1);
    }

    #[test]
    fn a_product_counts_its_multiplications() {
        let factors = [Shape::of(DType::F32, &[2, 100]), Shape::of(DType::F32, &[100, 3])];
        assert_eq!(work_of(Dot, &factors), 600 + 200 + 300 + 6);
    }
}
