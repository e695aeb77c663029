//! Decides whether a convolution takes the statistics for the group norm that reads its result.

use migraphx_ir::op::channels_last;
use migraphx_ir::{Binary, DType, Expr, Node, Op};

use crate::reduce::GroupNorm;
use crate::{Architecture, Dialect, Problem};

/// A smaller image is still in L2 when the norm reads it, and a pass over it costs no more than the longer epilogue.
const LEAST_ELEMENTS: usize = 1 << 23;

/// Whether a sum that is not finite stays so.
fn only_adds(epilogue: &Expr) -> bool {
    epilogue.nodes().iter().all(|(node, _)| matches!(node, Node::Input(_) | Node::Binary(Binary::Add, ..)))
}

/// The [`Operand::moments`](crate::Operand::moments) that the result of `producer` should have, where `norm` reads all of it
/// as its first input.
pub fn moments_between(producer: &Problem, norm: &Problem, architecture: &Architecture) -> Option<usize> {
    let (image, Op::FusedReduce(op)) = (&producer.output, &norm.op) else { return None };
    let &[images, channels, height, width] = &image.layout.lens[..] else { return None };
    let is_convolution = match &producer.op {
        Op::FusedConvolution(op) => op.convolution.group == 1,
        // Its repair changes results that are not finite, after their moments have been taken.
        Op::UpsampledConvolution(op) => only_adds(&op.epilogue),
        _ => false,
    };
    let suits = is_convolution
        && architecture.dialect == Dialect::Cuda
        && [producer.inputs[0].dtype, image.dtype] == [DType::F16; 2]
        && image.layout.elements() >= LEAST_ELEMENTS
        && image.shape().is_packed_in(&channels_last(4))
        && channels.is_multiple_of(8)
        // Then the tiles of every kernel, and of every phase, hold whole bands of 16 pixels of one image.
        && [height, width].iter().all(|len| len.is_multiple_of(16));
    let norm = GroupNorm::of(norm, op, architecture).filter(|_| suits)?;
    let group = norm.channels_in_group([images, height * width, channels])?;
    [8, 4].into_iter().find(|&count| group.is_multiple_of(count))
}
