//! Decides whether a product or a convolution takes the statistics for the norm that reads its result.

use migraphx_ir::op::{FusedReduce, channels_last};
use migraphx_ir::{Binary, DType, Expr, Node, Op};

use crate::reduce::GroupNorm;
use crate::source::NARROW_INDEX_LIMIT;
use crate::{Architecture, Dialect, Moments, Problem};

/// A smaller image is still in L2 when the norm reads it, and a pass over it costs no more than the longer epilogue.
const LEAST_ELEMENTS: usize = 1 << 23;
/// A product of fewer rows may take a kernel that leaves no moments. With more, writing and reading them lengthens the
/// epilogues by as much as it saves.
const ROWS: std::ops::RangeInclusive<usize> = 33..=1024;

/// Whether a sum that is not finite stays so.
fn only_adds(epilogue: &Expr) -> bool {
    epilogue.nodes().iter().all(|(node, _)| matches!(node, Node::Input(_) | Node::Binary(Binary::Add, ..)))
}

/// What the result of `producer` should be followed by, where `reader` has all of it as its first input.
pub fn moments_between(producer: &Problem, reader: &Problem, architecture: &Architecture) -> Option<Moments> {
    let suits = architecture.dialect == Dialect::Cuda
        && [producer.inputs.first()?.dtype, producer.output.dtype] == [DType::F16; 2]
        && producer.output.layout.elements() < NARROW_INDEX_LIMIT;
    match &reader.op {
        Op::NormalizedDot(_) if suits && architecture.is_hopper() => of_rows(producer, reader),
        Op::FusedReduce(op) if suits => of_bands(producer, reader, op, architecture),
        _ => None,
    }
}

fn of_rows(producer: &Problem, reader: &Problem) -> Option<Moments> {
    let (matrix, left) = (&producer.output.layout, &reader.inputs[0].layout);
    let &[rows, columns] = &matrix.lens[..] else { return None };
    let suits = matches!(producer.op, Op::FusedDot(_))
        && ROWS.contains(&rows)
        && columns.is_multiple_of(32)
        && producer.inputs[0].layout.elements() > 0
        && matrix.is_standard()
        && left == matrix;
    suits.then_some(Moments::OfRows)
}

fn of_bands(
    producer: &Problem,
    norm: &Problem,
    op: &FusedReduce,
    architecture: &Architecture,
) -> Option<Moments> {
    let image = &producer.output;
    let &[images, channels, height, width] = &image.layout.lens[..] else { return None };
    let is_convolution = match &producer.op {
        Op::FusedConvolution(op) => op.convolution.group == 1,
        // Its repair changes results that are not finite, after their moments have been taken.
        Op::UpsampledConvolution(op) => only_adds(&op.epilogue),
        _ => false,
    };
    let suits = is_convolution
        && producer.inputs[0].layout.elements() > 0
        && image.layout.elements() >= LEAST_ELEMENTS
        && image.shape().is_packed_in(&channels_last(4))
        && channels.is_multiple_of(8)
        // Then the tiles of every kernel, and of every phase, hold whole bands of 16 pixels of one image.
        && [height, width].iter().all(|len| len.is_multiple_of(16));
    let norm = GroupNorm::of(norm, op, architecture).filter(|_| suits)?;
    let group = norm.channels_in_group([images, height * width, channels])?;
    [8, 4].into_iter().find(|&count| group.is_multiple_of(count)).map(Moments::OfBands)
}
