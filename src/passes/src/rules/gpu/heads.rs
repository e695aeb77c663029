//! Brings attention to the head sizes that the kernels on tensor cores take.

use migraphx_ir::op::{Attention, AttentionInputs, Concat, Dot, FusedDot, Pad, Slice, Softmax, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, Expr, InsId, Op, Reduction, Result, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::most_elements;

pub(crate) const RULES: &[Rule] = rules![pad_heads: Attention, expand_wide_heads: Attention];

/// Those kernels copy runs of this many features.
const RUN: usize = 8;
/// With fewer multiplications than this, further kernels cost more than they save.
const LEAST_WORK: u128 = 1 << 24;
/// The scores that exist at once where they are written out.
const MOST_SCORES: u128 = 1 << 26;

/// How much of a head of `dtype` those kernels can hold in registers.
fn widest(dtype: DType) -> usize {
    if dtype == DType::F32 { 128 } else { 256 }
}

/// The attention at `root` with the sizes of its heads of keys and of values, if it is large enough to gain.
fn large_attention(rw: &Rewriter, root: InsId) -> Option<(Attention, [usize; 2])> {
    let Op::Attention(op) = &rw[root].op else { return None };
    let [q, k, v] = [0, 1, 2].map(|input| rw.dims_of(rw[root].inputs[input]));
    let is_large = most_elements(&q).saturating_mul(most_elements(&k[2..3])) >= LEAST_WORK;
    is_large.then_some((op.clone(), [k[3].as_usize()?, v[3].as_usize()?]))
}

/// attention(q, k, v) => slice(attention(pad(q), pad(k), pad(v))), with zeros up to whole runs
fn pad_heads(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (op, [depth, value_depth]) = large_attention(rw, root)?;
    let dtype = rw.dtype_of(root);
    // Those for 16-bit floats can copy half a run.
    let least_run = if dtype.size() == 2 { RUN / 2 } else { RUN };
    if dtype == DType::F64
        || (depth | value_depth).is_multiple_of(least_run)
        || depth.max(value_depth) > widest(dtype)
    {
        return None;
    }
    // All three are copied, since one that is a slice of a joint projection starts wherever the one before ends.
    let mut inputs = rw[root].inputs.clone();
    for (x, len) in inputs.iter_mut().zip([depth, depth, value_depth]) {
        let mut pads = vec![Dim::ZERO; 8];
        pads[7] = (len.next_multiple_of(RUN) - len).into();
        *x = rw.add(Pad { pads, ..Pad::default() }, &[*x]).ok()?;
    }
    let padded = rw.add(op, &inputs).ok()?;
    rw.add(Slice::of_axis(3, 0, value_depth), &[padded]).ok()
}

/// attention(q, k, v) => concat(softmax(q[part] · kᵀ) · v, …), for heads that are too wide for one kernel
///
/// The products of such heads far outweigh the cost of writing their scores to memory.
fn expand_wide_heads(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (op, [depth, value_depth]) = large_attention(rw, root)?;
    let inputs = rw[root].inputs.clone();
    let optional = AttentionInputs::of(inputs.iter().map(|&input| rw.dtype_of(input)));
    let [q, k] = [0, 1].map(|input| rw.dims_of(inputs[input]));
    if depth.max(value_depth) <= widest(rw.dtype_of(root)) || optional.lengths.is_some() || q[..2] != k[..2] {
        return None;
    }
    let scores = most_elements(&q[..3]).saturating_mul(most_elements(&k[2..3]));
    if scores <= MOST_SCORES {
        return written_out(rw, &op, &inputs).ok();
    }
    // Sizes that are open cannot be cut into parts of a known size.
    let queries = q[2].as_usize().filter(|_| k[..3].iter().all(|dim| dim.as_usize().is_some()))?;
    let step = ((MOST_SCORES * queries as u128 / scores) as usize).max(1);
    in_parts(rw, &op, &inputs, queries, step).ok()
}

/// `op`, which has no lengths, written out for `step` of its queries at a time.
fn in_parts(
    rw: &mut Rewriter,
    op: &Attention,
    inputs: &[InsId],
    queries: usize,
    step: usize,
) -> Result<InsId> {
    let mut parts = Vec::new();
    for start in (0..queries).step_by(step) {
        let mut part = inputs.to_vec();
        // All but the keys and the values have a row for each query.
        for at in [0].into_iter().chain(3..inputs.len()) {
            part[at] = rw.add(Slice::of_axis(2, start, queries.min(start + step)), &[part[at]])?;
        }
        parts.push(written_out(rw, op, &part)?);
    }
    rw.add(Concat { axis: 2 }, &parts)
}

/// `op` as two products and a softmax. Its scores stay in float at least.
fn written_out(rw: &mut Rewriter, op: &Attention, inputs: &[InsId]) -> Result<InsId> {
    let AttentionInputs { bias, mask, .. } =
        AttentionInputs::of(inputs.iter().map(|&input| rw.dtype_of(input)));
    let (mut q, mut scale, dtype) = (inputs[0], f64::from(op.scale), rw.dtype_of(inputs[0]));
    let wide = dtype.arithmetic();
    // Sums of halves cannot overflow a float, and scaled halves could vanish.
    if dtype == DType::F16 {
        scale *= f64::from(op.query_scale);
    } else {
        q = rw.with_constant(Binary::Mul, q, f64::from(op.query_scale))?;
    }
    let epilogue = Expr::build(|expr| {
        let sums = expr.input(0, dtype);
        expr.cast(sums, wide)
    });
    let keys = rw.transpose_matrices(inputs[1])?;
    let products = rw.add(FusedDot { epilogue }, &[q, keys])?;
    let mut scores = rw.with_constant(Binary::Mul, products, scale)?;
    if let Some(mask) = mask {
        let fill = rw.filled_like(scores, f64::from(op.fill))?;
        scores = rw.add(Where, &[inputs[mask], scores, fill])?;
    }
    if let Some(bias) = bias {
        let bias = rw.cast(inputs[bias], wide)?;
        scores = rw.add(Binary::Add, &[scores, bias])?;
    }
    let mut weights = rw.add(Softmax { axis: 3 }, &[scores])?;
    if op.zero_nan_rows || op.zero_masked_rows {
        let is_zeroed = if op.zero_nan_rows {
            rw.add(Unary::IsNan, &[weights])?
        } else {
            let largest = rw.reduce(Reduction::Max, scores, &[3])?;
            rw.with_constant(Binary::Equal, largest, f64::NEG_INFINITY)?
        };
        let (is_zeroed, zeros) = (rw.cast(is_zeroed, DType::Bool)?, rw.filled_like(weights, 0.0)?);
        weights = rw.elementwise(Where, &[is_zeroed, zeros, weights])?;
    }
    let weights = rw.cast(weights, dtype)?;
    rw.add(Dot, &[weights, inputs[2]])
}

#[cfg(test)]
mod tests {
    use migraphx_ir::{Module, Scalar, Shape, Tensor};

    use super::*;

    #[test]
    fn parts_of_the_queries_give_what_the_whole_does_with_a_bias_a_mask_and_a_nan() {
        let tensor = |dtype, [rows, columns]: [usize; 2], value: &dyn Fn(usize) -> f64| {
            let values = (0..2 * rows * columns).map(|at| Scalar::Float(value(at)));
            Tensor::from_scalars(Shape::of(dtype, &[1, 2, rows, columns]), values).unwrap()
        };
        let wave = |at: usize| (at as f64 * 0.7).sin();
        let arguments = [
            tensor(DType::F32, [7, 3], &|at| if at == 30 { f64::NAN } else { wave(at) }),
            tensor(DType::F32, [5, 3], &wave),
            tensor(DType::F32, [5, 4], &wave),
            tensor(DType::F32, [7, 5], &wave),
            // It hides every key from the first query.
            tensor(DType::Bool, [7, 5], &|at| f64::from(at >= 5 && at % 3 > 0)),
        ];
        for (zero_masked_rows, zero_nan_rows) in [(false, false), (true, false), (false, true)] {
            let fill = f32::NEG_INFINITY;
            let op = Attention {
                query_scale: 0.5,
                scale: 3.0,
                fill,
                zero_masked_rows,
                zero_nan_rows,
                ..Attention::default()
            };
            let mut module = Module::new("main");
            let parameters = arguments
                .iter()
                .enumerate()
                .map(|(at, x)| module.add_parameter(format!("x{at}"), x.shape().clone()).unwrap());
            let inputs = Vec::from_iter(parameters);
            let root = module.add(op.clone(), &inputs).unwrap();
            module.add_return(&[root]).unwrap();
            let result = |module: &Module| {
                migraphx_reference::run(module, &arguments, &mut |_, _| Ok(())).unwrap()[0].to_f64().unwrap()
            };
            let whole = result(&module);
            module.rewrite(root, |rw| in_parts(rw, &op, &inputs, 7, 3).map(Some)).unwrap();
            for (got, want) in result(&module).into_iter().zip(whole) {
                assert!(
                    (got - want).abs() < 1e-5 || (got.is_nan() && want.is_nan()),
                    "{got} for {want} by {op:?}"
                );
            }
        }
    }
}
