//! Lets a convolution write its result where the pixel shuffle after it would put it.

use migraphx_ir::op::{Concat, Gather};
use migraphx_ir::{Builder, Dim, InsId, Op, Rewriter, Tensor, fixed_dims};

use crate::driver::{Rule, rules};
use crate::matching::{first_along, host_literal};

pub(crate) const RULES: &[Rule] = rules![convolve_shuffled_rows: Gather];

/// A smaller image is copied in less time than the further convolutions take to start.
const LEAST_ELEMENTS: usize = 1 << 20;
/// How many pointwise operators may stand between the convolution and the shuffle.
const MOST_STEPS: usize = 4;

/// shuffle(f(convolution(x, w))) => views(concat(f(convolution(x, w₀)), f(convolution(x, w₁)), …)), where f is pointwise
///
/// wᵢ are the filters that give row i of each square of pixels, ordered by column and then by channel. With channels last,
/// each convolution then gives whole rows of the image, which it writes in place.
fn convolve_shuffled_rows(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let reshaped = |id: InsId| {
        matches!(rw[id].op, Op::Reshape(_)).then(|| rw[id].inputs[0]).filter(|&x| rw.has_one_user(x))
    };
    let transposed = reshaped(root)?;
    let (Op::Transpose(transpose), &[split]) = (&rw[transposed].op, rw[transposed].inputs.as_slice()) else {
        return None;
    };
    let source = reshaped(split).filter(|_| rw.has_one_user(split))?;
    let [images, channels, height, side, width, _] = fixed_dims(rw[transposed].shape.dims())?[..] else {
        return None;
    };
    // How far apart the filters of neighbouring channels, and of neighbouring pixels, are.
    let (channel_step, pixel_step) = match transpose.permutation[..] {
        [0, 1, 4, 2, 5, 3] => (side * side, 1),
        [0, 3, 4, 1, 5, 2] => (1, channels),
        _ => return None,
    };
    let is_shuffle = fixed_dims(rw[source].shape.dims())? == [images, channels * side * side, height, width]
        && fixed_dims(rw[root].shape.dims())? == [images, channels, height * side, width * side];
    let is_large = rw[root].shape.elements().as_usize()? >= LEAST_ELEMENTS
        && channels >= 16
        && channels.is_multiple_of(8);
    if !(is_shuffle && is_large && (2..=4).contains(&side)) {
        return None;
    }
    let mut rows = Vec::new();
    for row in 0..side {
        let filter =
            |at: usize| (at % channels * channel_step + (row * side + at / channels) * pixel_step) as i64;
        let filters = Vec::from_iter((0..side * channels).map(filter));
        let filters =
            Tensor::from_slice(&[filters.len()], &filters).and_then(|filters| rw.literal(filters)).ok()?;
        let part = with_filters(rw, source, filters, MOST_STEPS)?;
        let part = rw.transpose(part, &[0, 2, 3, 1]).ok()?;
        rows.push(rw.reshape(part, &[images, height, width * side, channels].map(Dim::from)).ok()?);
    }
    let joined = rw.add(Concat { axis: 2 }, &rows).ok()?;
    let image = rw.reshape(joined, &[images, height * side, width * side, channels].map(Dim::from)).ok()?;
    rw.transpose(image, &[0, 3, 1, 2]).ok()
}

/// Those `filters` of `id`, which is a constant, or a convolution and at most `steps` pointwise operators that nothing else reads.
fn with_filters(rw: &mut Rewriter, id: InsId, filters: InsId, steps: usize) -> Option<InsId> {
    let (op, inputs) = (rw[id].op.clone(), rw[id].inputs.clone());
    let inputs = match &op {
        Op::Literal(_) => {
            let mut dims = rw.dims_of(id);
            dims[1] = rw.dims_of(filters).remove(0);
            let repeating =
                Vec::from_iter([0, 2, 3].into_iter().filter(|&axis| rw[id].shape.repeats_along(axis)));
            let distinct = first_along(rw, id, &repeating)?;
            return rw
                .add(Gather { axis: 1 }, &[distinct, filters])
                .and_then(|picked| rw.broadcast(picked, &dims))
                .ok();
        }
        _ if !rw.has_one_user(id) => return None,
        Op::Convolution(convolution) if convolution.group == 1 && host_literal(rw, inputs[1]).is_some() => {
            vec![inputs[0], rw.add(Gather { axis: 0 }, &[inputs[1], filters]).ok()?]
        }
        Op::Unary(_) | Op::Binary(_) if steps > 0 => {
            inputs.iter().map(|&input| with_filters(rw, input, filters, steps - 1)).collect::<Option<_>>()?
        }
        _ => return None,
    };
    rw.add(op, &inputs).ok()
}
