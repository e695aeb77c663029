//! Recognises scaled dot-product attention.

use migraphx_ir::op::{Attention, Dot, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Result, Rewriter, Unary, ensure};

use crate::driver::{Rule, rules};
use crate::matching::{operand_orders, scaled, uniform};

pub(crate) const RULES: &[Rule] = rules![attention: Contraction];

/// How many steps may lie between the product of q and k and the softmax.
const DEPTH: usize = 10;

/// One step from the product of q and k towards the softmax.
enum Step {
    Scale(f64),
    Add(InsId),
    /// The keys are broadcast against a mask whose length has another name.
    Broadcast,
    /// The matrices are grouped otherwise, as for a mask of each window or each batch.
    Regroup(Vec<Dim>),
    /// The scores are replaced by `fill` where `condition` is `when`.
    Mask {
        condition: InsId,
        when: bool,
        fill: f64,
    },
}

/// The product behind `id`, and the steps from it to `id`.
fn scores(rw: &Rewriter, id: InsId, depth: usize) -> Option<(InsId, Vec<Step>)> {
    if !rw.has_one_user(id) {
        return None;
    }
    let through = |inner: InsId, step: Option<Step>| {
        let (product, mut steps) = scores(rw, inner, depth.checked_sub(1)?)?;
        steps.extend(step);
        Some((product, steps))
    };
    if rw[id].op == Dot.into() {
        return Some((id, Vec::new()));
    }
    if let Some(narrow) = widened_from(rw, id) {
        return through(narrow, None);
    }
    if let (Op::Multibroadcast(_), &[inner]) = (&rw[id].op, rw[id].inputs.as_slice()) {
        let [before, after] = [inner, id].map(|x| rw[x].shape.dims().split_last().map(|(_, rows)| rows));
        return if before == after { through(inner, Some(Step::Broadcast)) } else { None };
    }
    if let (Op::Reshape(_), &[inner]) = (&rw[id].op, rw[id].inputs.as_slice()) {
        let [before, after] = [inner, id].map(|x| rw[x].shape.dims().last_chunk::<2>());
        return if before == after { through(inner, Some(Step::Regroup(rw.dims_of(id)))) } else { None };
    }
    if let Some((inner, scale)) = scaled(rw, id).filter(|&(_, scale)| scale > 0.0) {
        return through(inner, Some(Step::Scale(scale)));
    }
    if let Some([condition, a, b]) = rw.args_of(id, Where) {
        return [(a, b, false), (b, a, true)].into_iter().find_map(|(inner, fill, when)| {
            let fill = uniform(rw, fill).filter(|fill| !fill.is_nan())?;
            through(inner, Some(Step::Mask { condition, when, fill }))
        });
    }
    operand_orders(rw, id, Binary::Add).find_map(|[inner, bias]| through(inner, Some(Step::Add(bias))))
}

/// What `id` is a float copy of. Half models widen their scores for the softmax, as the fused operator does.
fn widened_from(rw: &Rewriter, id: InsId) -> Option<InsId> {
    let narrow = *rw[id].inputs.first().filter(|_| matches!(rw[id].op, Op::Cast(_) | Op::Convert(_)))?;
    (rw.dtype_of(id) == DType::F32 && matches!(rw.dtype_of(narrow), DType::F16 | DType::BF16))
        .then_some(narrow)
}

/// The softmax behind `id`, and whether NaNs in it are replaced by 0, as PyTorch's exporter has it.
fn probabilities(rw: &Rewriter, mut id: InsId) -> Option<(InsId, bool)> {
    if matches!(rw[id].op, Op::Cast(_) | Op::Convert(_)) && rw.has_one_user(id) {
        id = rw[id].inputs[0];
    }
    if !rw.has_one_user(id) {
        return None;
    }
    let Some([is_nan, zero, softmax]) = rw.args_of(id, Where) else { return Some((id, false)) };
    let guards = rw.args_of(is_nan, Unary::IsNan) == Some([softmax]) && uniform(rw, zero) == Some(0.0);
    (guards && rw.has_one_user(is_nan) && rw[softmax].users.len() == 2).then_some((softmax, true))
}

/// The steps from the product to the softmax, gathered into `where(keep, scale · product, fill) + bias`.
struct Adjustment {
    scale: f64,
    keep: Option<InsId>,
    fill: f64,
    bias: Option<InsId>,
}

impl Adjustment {
    /// `dims` are those of the product, grouped as they are after the step.
    fn append(&mut self, rw: &mut Rewriter, step: Step, dtype: DType, dims: &[Dim]) -> Result<()> {
        match step {
            Step::Broadcast => {}
            Step::Regroup(_) => {
                for term in [&mut self.bias, &mut self.keep].into_iter().flatten() {
                    *term = rw.reshape(*term, dims)?;
                }
            }
            Step::Scale(factor) => {
                self.scale *= factor;
                self.fill *= factor;
                self.bias = self.bias.map(|bias| rw.with_constant(Binary::Mul, bias, factor)).transpose()?;
            }
            Step::Add(term) if uniform(rw, term) == Some(0.0) => {}
            Step::Add(term) => {
                let term = rw.broadcast(term, dims)?;
                self.add(rw, term)?;
            }
            Step::Mask { condition, when, fill } => {
                let condition = rw.broadcast(condition, dims)?;
                let condition = rw.cast(condition, DType::Bool)?;
                let keep = if when { rw.add(Unary::Not, &[condition])? } else { condition };
                self.mask(rw, keep, fill, dtype)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, rw: &mut Rewriter, term: InsId) -> Result<()> {
        self.bias = Some(self.bias.map_or(Ok(term), |bias| rw.add(Binary::Add, &[bias, term]))?);
        Ok(())
    }

    fn mask(&mut self, rw: &mut Rewriter, keep: InsId, fill: f64, dtype: DType) -> Result<()> {
        let mut hidden_bias = 0.0;
        match self.keep {
            // The operator has one fill, so two different ones both move into the bias.
            Some(earlier) if self.fill != fill => {
                let is_held = |fill: f64| fill.is_infinite() || fill.abs() <= dtype.max_finite();
                ensure!(is_held(fill) && is_held(self.fill), "a bias of {dtype} cannot hold the fills");
                let choices = [earlier, rw.scalar(dtype, 0.0)?, rw.scalar(dtype, self.fill)?];
                let term = rw.elementwise(Where, &choices)?;
                self.add(rw, term)?;
                self.fill = 0.0;
                hidden_bias = fill;
            }
            _ => self.fill = fill,
        }
        if let Some(bias) = self.bias {
            let hidden = rw.filled_like(bias, hidden_bias)?;
            self.bias = Some(rw.add(Where, &[keep, bias, hidden])?);
        }
        self.keep = Some(self.keep.map_or(Ok(keep), |earlier| rw.add(Binary::LogicalAnd, &[earlier, keep]))?);
        Ok(())
    }
}

/// softmax(masks, scales and biases of q·kᵀ) · v => attention(q, k, v, bias, mask)
///
/// Scores are then kept in float. A mask goes on selecting, so nothing that it hides can reach the result.
fn attention(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let [weights, v] = rw.args_of(root, Dot)?;
    let (dtype, rank) = (rw.dtype_of(root), rw.rank_of(root));
    if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) || rank > 4 {
        return None;
    }
    let (softmax, zero_nan_rows) = probabilities(rw, weights)?;
    if !matches!(rw[softmax].op, Op::Softmax(_)) || rw[softmax].op.reduced_axes(rank)? != [rank - 1] {
        return None;
    }
    let (product, steps) = scores(rw, rw[softmax].inputs[0], DEPTH)?;
    // A factor above 1 stays where it is: on the other operand it could overflow.
    let unscaled = |x: InsId| scaled(rw, x).filter(|(_, scale)| scale.abs() <= 1.0).unwrap_or((x, 1.0));
    let [(q, q_scale), (keys, k_scale)] = rw.args_of(product, Dot)?.map(unscaled);

    // The product with v needs as many weights as values, so with as many keys a broadcast can repeat no score.
    let dims = rw.dims_of(product);
    if dims != rw.dims_of(softmax) && dims[rank - 1] != rw.dims_of(v)[rank - 2] {
        return None;
    }
    let mut adjustment = Adjustment { scale: 1.0, keep: None, fill: 0.0, bias: None };
    let mut grouped = dims.clone();
    for step in steps {
        if let Step::Regroup(after) = &step {
            grouped.clone_from(after);
        }
        adjustment.append(rw, step, dtype, &grouped).ok()?;
    }
    if grouped != dims {
        return None;
    }
    let op = Attention {
        query_scale: (q_scale * k_scale) as f32,
        scale: adjustment.scale as f32,
        fill: adjustment.fill as f32,
        zero_nan_rows,
        ..Attention::default()
    };
    if ![op.query_scale, op.scale, op.query_scale * op.scale].iter().all(|scale| scale.is_normal()) {
        return None;
    }
    let k = rw.transpose_matrices(keys).ok()?;
    let operands = [q, k, v].into_iter().chain(adjustment.bias).chain(adjustment.keep);
    let operands = operands.map(|x| with_heads(rw, x)).collect::<Option<Vec<_>>>()?;
    let result = rw.add(op, &operands).ok()?;
    rw.reshape(result, &rw.dims_of(root)).ok()
}

/// `x` with axes of length 1 put in front of its matrices until it has four.
fn with_heads(rw: &mut Rewriter, x: InsId) -> Option<InsId> {
    let mut dims = rw.dims_of(x);
    while dims.len() < 4 {
        dims.insert(dims.len() - 2, Dim::ONE);
    }
    rw.reshape(x, &dims).ok()
}
