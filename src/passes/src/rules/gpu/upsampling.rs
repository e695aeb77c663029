//! Lets a convolution read an image from before its upsampling.

use migraphx_ir::op::{PaddingMode, UpsampledConvolution, resolve_axis};
use migraphx_ir::{Builder, DType, Expr, InsId, Op, Result, Rewriter, Scalar, Shape, Tensor};

use crate::constants::{Magnitudes, copyable_literal, floats_of, rounded_to};
use crate::driver::{Rule, rules};
use crate::matching::host_literal;

pub(crate) const RULES: &[Rule] = rules![convolve_before_upsampling: Contraction];

/// Fewer channels have a kernel of their own, which has no such form.
const LEAST_CHANNELS: usize = 32;

/// What `id` is, with each element along `axis` there twice.
fn doubled_along(rw: &Rewriter, id: InsId, axis: usize) -> Option<InsId> {
    let (Op::Gather(gather), &[x, indices]) = (&rw[id].op, rw[id].inputs.as_slice()) else { return None };
    let (indices, len) = (host_literal(rw, indices)?, rw.dims_of(x).get(axis)?.as_usize()?);
    let is_doubling = resolve_axis(gather.axis, rw.rank_of(x)).ok()? == axis
        && indices.lens() == [2 * len]
        && indices.scalars().ok()?.map(Scalar::to_i128).eq((0..2 * len as i128).map(|at| at / 2));
    (is_doubling && rw.has_one_user(id)).then_some(x)
}

/// convolution(upsample(x), w) => upsampled_convolution(x, w merged, w), for 3 by 3 taps and a factor of 2
///
/// It changes rounding.
fn convolve_before_upsampling(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Convolution(op), &[upsampled, w]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let weights = copyable_literal(rw, w)?;
    let is_plain = op.padding_mode == PaddingMode::Explicit
        && [&op.padding, &op.stride, &op.dilation].into_iter().flatten().all(|&value| value == 1)
        && op.group == 1;
    let (&[_, (LEAST_CHANNELS..), 3, 3], dtype) = (weights.lens(), weights.dtype()) else { return None };
    if !(is_plain && matches!(dtype, DType::F16 | DType::BF16 | DType::F32)) {
        return None;
    }
    let x = [[2, 3], [3, 2]]
        .into_iter()
        .find_map(|[a, b]| doubled_along(rw, doubled_along(rw, upsampled, a)?, b))?;
    let sizes = Magnitudes::of(weights)?;
    if !(rw[x].shape.is_fixed() && sizes.are_finite && 4.0 * sizes.greatest <= DType::F16.max_finite()) {
        return None;
    }
    let merged = merged_weights(weights).and_then(|merged| rw.literal(merged)).ok()?;
    rw.add(UpsampledConvolution { epilogue: Expr::identity(dtype) }, &[x, merged, w]).ok()
}

/// As [`UpsampledConvolution`] wants them.
fn merged_weights(weights: &Tensor) -> Result<Tensor> {
    let merge = |phase: usize, [a, b, c]: [f32; 3]| if phase == 0 { [a, b + c] } else { [a + b, c] };
    let (values, mut merged) = (floats_of(weights)?, Vec::new());
    for phase in 0..UpsampledConvolution::PHASES {
        merged.extend(values.as_chunks().0.as_chunks().0.iter().flat_map(|lines: &[[f32; 3]; 3]| {
            let lines = lines.map(|line| merge(phase % 2, line));
            let [left, right] = [0, 1].map(|x| merge(phase / 2, lines.map(|line| line[x])));
            [left[0], right[0], left[1], right[1]]
        }));
    }
    let lens = [UpsampledConvolution::PHASES * weights.lens()[0], weights.lens()[1], 2, 2];
    rounded_to(Shape::of(weights.dtype(), &lens), &merged)
}

#[cfg(test)]
mod tests {
    use migraphx_ir::op::{Convolution, Slice};
    use migraphx_reference::evaluate;

    use super::*;

    #[test]
    fn each_phase_gives_its_share_of_what_convolving_the_upsampled_image_does() {
        // Small integers make every sum exact.
        let tensor = |lens: &[usize]| {
            let values =
                (0..lens.iter().product::<usize>()).map(|at| Scalar::Float((at * at % 7) as f64 - 3.0));
            Tensor::from_scalars(Shape::of(DType::F16, lens), values).unwrap()
        };
        let (image, weights) = (tensor(&[1, 3, 4, 5]), tensor(&[2, 3, 3, 3]));
        let merged = merged_weights(&weights).unwrap();
        let op = UpsampledConvolution { epilogue: Expr::identity(DType::F16) }.into();
        let whole = evaluate(&op, &[image.clone(), merged.clone(), weights]).unwrap().to_f64().unwrap();
        for (y, x) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let first: usize = 2 * (2 * y + x);
            let own = evaluate(&Slice::of_axis(0, first, first + 2).into(), std::slice::from_ref(&merged));
            let op = Convolution { padding: vec![1 - y, 1 - x, y, x], ..Convolution::default() };
            let found = evaluate(&op.into(), &[image.clone(), own.unwrap()]).unwrap().to_f64().unwrap();
            let lines = whole.chunks(10).skip(y).step_by(2);
            assert_eq!(found, Vec::from_iter(lines.flat_map(|line| line[x..].iter().copied().step_by(2))));
        }
    }
}
