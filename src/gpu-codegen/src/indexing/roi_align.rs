//! RoiAlign, with a thread for each bin of each channel.

use migraphx_ir::op::RoiAlign;
use migraphx_ir::{DType, Scalar};

use super::{invalid_bits, status_pointer};
use crate::source::expression::literal;
use crate::source::{Sequence, Size, axes, emit, offset, stride, template};
use crate::{Architecture, Problem, Solution};

pub(crate) fn solve(problem: &Problem, op: &RoiAlign, architecture: &Architecture) -> Option<Solution> {
    let [images, regions, indices] = problem.inputs.as_slice() else { return None };
    let (&[count, channels, height, width], steps) = (images.layout.lens.as_slice(), &images.layout.strides)
    else {
        return None;
    };
    let mut sequence = Sequence::new(problem, architecture);
    let mut source = sequence.kernel("roi_align", template!("status.cuh"), &[&status_pointer()])?;
    source.flags(&[("HALF_PIXEL", op.half_pixel), ("TAKES_MAX", op.takes_max)]);
    source.sizes(&[("RATIO", op.sampling_ratio), ("BINS_DOWN", op.height), ("BINS_ACROSS", op.width)]);
    source.varying(&[("HEIGHT", height), ("WIDTH", width)]);
    source.strides(&[
        ("ROW_STEP", steps[2]),
        ("COLUMN_STEP", steps[3]),
        ("EDGE_STEP", regions.layout.strides[1]),
    ]);
    emit!(source, "#define SCALE {}", literal(Scalar::Float(op.spatial_scale.into()), DType::F32)?);
    source.line(template!("indexing/roi_align.cuh"));

    // Neighbouring threads read neighbouring pixels, or where those lie side by side, neighbouring channels.
    let (bins, channels) = (op.height * op.width, Size(channels));
    let (order, bin, channel) = match steps[1] {
        1 => ([0, 2, 3, 1], format!("index / {channels} % {bins}"), format!("index % {channels}")),
        _ => ([0, 1, 2, 3], format!("index % {bins}"), format!("index / {bins} % {channels}")),
    };
    let body = format!(
        "const Index region = index / {bins} / {channels}, bin = {bin}, channel = {channel};
const i64 image = buffers.x2[region * {}];
Out* const out = buffers.out + ({});
if (image < 0 || image >= {count}) {{
    report_bad_index(buffers.status, buffers.hints, image, {count});
    return store(out, repeated<Out, 1>({}ull));
}}
const In0* const plane = buffers.x0 + (Index)image * {} + channel * {};
store(out, pack<Out, 1>({{pool_bin(plane, buffers.x1 + region * {}, bin / BINS_ACROSS, bin % BINS_ACROSS)}}));
",
        stride(indices.layout.strides[0]),
        offset("index", &axes(&problem.output.layout, order)),
        invalid_bits(images.dtype),
        stride(steps[0]),
        stride(steps[1]),
        stride(regions.layout.strides[0]),
        count = Size(count),
    );
    sequence.launches.push(source.launch_each(problem.output.layout.elements(), &body)?);
    Some(sequence.finish())
}
