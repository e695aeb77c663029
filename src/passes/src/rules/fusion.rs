//! Fuses lowered operators with the one that reads them. No value moves in memory.

use migraphx_ir::op::{
    FusedBlockDot, FusedConvolution, FusedDot, FusedReduce, Pointwise, ReshapeLazy, Transpose,
    UpsampledConvolution,
};
use migraphx_ir::{Binary, Builder, Class, DType, Expr, InsId, Node, NodeId, Op, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::{inverse, same_placement};

pub(crate) const RULES: &[Rule] = rules![
    extend_producer: Pointwise,
    recompute_indices: Pointwise,
    absorb_pointwise: Reduce,
    absorb_statistic: Pointwise | Reduce,
    cancel_reshapes: View,
];

/// Larger bodies run out of registers, and take long to compile.
const MAX_NODES: usize = 64;
const MAX_INPUTS: usize = 8;
/// How often a reader may compute each element of an operand again.
const MAX_REPEATS: i64 = 4;
/// How far back the origin of such an operand is looked for.
const MAX_STEPS: usize = 6;

/// An expression with the instructions that its inputs stand for.
pub(crate) struct Body {
    pub expr: Expr,
    pub inputs: Vec<InsId>,
}

/// A [`Body`] being built.
pub(crate) struct BodyBuilder<'e> {
    pub expr: &'e mut Expr,
    inputs: &'e mut Vec<InsId>,
}

impl Body {
    /// The body whose result `build` gives. Its first inputs are `inputs`.
    pub fn build(mut inputs: Vec<InsId>, build: impl FnOnce(&mut BodyBuilder) -> NodeId) -> Self {
        let expr = Expr::build(|expr| build(&mut BodyBuilder { expr, inputs: &mut inputs }));
        Self { expr, inputs }
    }

    /// The body of `id`. A contraction stands for its own sum, as input 0.
    pub fn of(rw: &Rewriter, id: InsId) -> Option<Self> {
        let inputs = &rw[id].inputs;
        let (expr, inputs) = match &rw[id].op {
            Op::Pointwise(Pointwise { body, .. }) | Op::FusedReduce(FusedReduce { body, .. }) => {
                (body, inputs.clone())
            }
            op => {
                let (epilogue, factors) = op.epilogue().filter(|_| !matches!(op, Op::Projection(_)))?;
                (epilogue, [&[id], &inputs[factors..]].concat())
            }
        };
        Some(Self { expr: expr.clone(), inputs })
    }

    /// This body with `producer` computed in place of its input `value`. The producer's inputs come first.
    pub fn fed_by(&self, value: InsId, producer: &Body) -> Option<Self> {
        let fused = Self::build(producer.inputs.clone(), |builder| {
            let produced =
                builder.inline(&producer.expr, &mut |builder, index, dtype| builder.expr.input(index, dtype));
            builder.inline(&self.expr, &mut |builder, index, dtype| match self.inputs[index] {
                input if input == value => produced,
                input => builder.operand(input, dtype),
            })
        });
        (fused.expr.nodes().len() <= MAX_NODES && fused.inputs.len() <= MAX_INPUTS).then_some(fused)
    }
}

impl BodyBuilder<'_> {
    /// The node that reads instruction `id`.
    pub fn operand(&mut self, id: InsId, dtype: DType) -> NodeId {
        let index = self.inputs.iter().position(|&input| input == id).unwrap_or_else(|| {
            self.inputs.push(id);
            self.inputs.len() - 1
        });
        self.expr.input(index, dtype)
    }

    /// Adds `other`, with `input(self, index, dtype)` for each of its inputs.
    pub fn inline(
        &mut self,
        other: &Expr,
        input: &mut dyn FnMut(&mut BodyBuilder, usize, DType) -> NodeId,
    ) -> NodeId {
        let inputs = &mut *self.inputs;
        self.expr.inline(other, |expr, index, dtype| input(&mut BodyBuilder { expr, inputs }, index, dtype))
    }
}

/// An instruction whose result nothing sees but one reader, through views that lose no element.
pub(crate) struct Source {
    pub producer: InsId,
    /// From the reader's operand back to the producer.
    views: Vec<InsId>,
}

impl Source {
    pub fn of(rw: &Rewriter, operand: InsId) -> Option<Self> {
        let (mut producer, mut views) = (operand, Vec::new());
        while rw.has_one_user(producer) {
            if !matches!(rw[producer].op, Op::Transpose(_) | Op::ReshapeLazy(_)) {
                return Some(Self { producer, views });
            }
            views.push(producer);
            producer = rw[producer].inputs[0];
        }
        None
    }

    /// The views that take a value of the reader's sizes to the producer's.
    pub fn undoing(&self, rw: &Rewriter) -> Vec<Op> {
        let undo = |&view: &InsId| match &rw[view].op {
            Op::Transpose(transpose) => Transpose { permutation: inverse(&transpose.permutation) }.into(),
            _ => ReshapeLazy { dims: rw.dims_of(rw[view].inputs[0]) }.into(),
        };
        self.views.iter().map(undo).collect()
    }

    /// The same views of `replacement` as of the producer.
    pub fn redo(&self, rw: &mut Rewriter, replacement: InsId) -> Option<InsId> {
        self.views.iter().rev().try_fold(replacement, |x, &view| rw.add(rw[view].op.clone(), &[x]).ok())
    }
}

/// pointwise(views(f(…)), y) => views(f'(…, views⁻¹(y))), where f is any fused operator
///
/// This is epilogue fusion where f is a contraction. Values between the two are no longer rounded to half.
fn extend_producer(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let reader = Body::of(rw, root)?;
    let mut sources: Vec<(InsId, Source)> =
        reader.inputs.iter().filter_map(|&x| Some((x, Source::of(rw, x)?))).collect();
    // The producer that runs last has the others' results at hand.
    sources.sort_by_key(|(_, source)| -rw.sequence(source.producer));
    sources.iter().find_map(|(operand, source)| extend(rw, root, &reader, *operand, source))
}

fn extend(rw: &mut Rewriter, root: InsId, reader: &Body, operand: InsId, source: &Source) -> Option<InsId> {
    let (producer, undoing) = (source.producer, source.undoing(rw));
    let body = Body::of(rw, producer)?;
    let result = undoing.iter().try_fold(rw.shape_of(root), |shape, view| view.infer(&[shape]).ok())?;
    let order = result.order();
    let whole_dims = matches!(rw[producer].op, Op::FusedReduce(FusedReduce { collapse: true, .. }))
        .then(|| rw.dims_of(body.inputs[0]));
    // Operands cannot be broadcast over an empty reduction and still be read.
    if whole_dims.iter().flatten().any(|dim| dim.bounds().0 <= 0) {
        return None;
    }
    let mut bring = |x: InsId| {
        if x == operand {
            return Some(producer);
        }
        let x = undoing.iter().try_fold(x, |x, view| rw.add(view.clone(), &[x]).ok())?;
        whole_dims.as_ref().map_or(Some(x), |dims| rw.broadcast(x, dims).ok())
    };
    let inputs = reader.inputs.iter().map(|&x| bring(x)).collect::<Option<_>>()?;
    let Body { expr, mut inputs } = Body { expr: reader.expr.clone(), inputs }.fed_by(producer, &body)?;
    let op: Op = match rw[producer].op.clone() {
        Op::FusedReduce(fused) => FusedReduce { body: expr, order, ..fused }.into(),
        Op::FusedDot(_) => FusedDot { epilogue: expr }.into(),
        Op::FusedBlockDot(fused) => FusedBlockDot { epilogue: expr, ..fused }.into(),
        Op::FusedConvolution(fused) => FusedConvolution { epilogue: expr, ..fused }.into(),
        Op::UpsampledConvolution(_) => UpsampledConvolution { epilogue: expr }.into(),
        _ => Pointwise { body: expr, order }.into(),
    };
    if let Some((_, factors)) = op.epilogue() {
        inputs.splice(..1, rw[producer].inputs[..factors].iter().copied());
    }
    let fused = rw.add(op, &inputs).ok()?;
    if !same_placement(&rw[fused].shape, &result) {
        return None;
    }
    source.redo(rw, fused)
}

/// Whether `body` gives the same bits in whichever kernel computes it. A product of floats may be fused with a sum there,
/// and a half may stay a float.
fn is_exact(body: &Expr) -> bool {
    body.nodes().iter().all(|(node, dtype)| match (node, dtype) {
        (Node::Input(_) | Node::Const(_), _) => true,
        (Node::Unary(Unary::Floor | Unary::Ceil, _), DType::F32 | DType::F64) => true,
        (Node::Binary(Binary::Add | Binary::Sub, ..), DType::F32 | DType::F64) => true,
        _ => !dtype.is_float(),
    })
}

/// Whether `id` is computed from nothing but sizes and constants, in at most `steps` steps.
fn follows_from_sizes(rw: &Rewriter, id: InsId, steps: usize) -> bool {
    let follows = |&input: &InsId| follows_from_sizes(rw, input, steps - 1);
    matches!(rw[id].op, Op::Iota(_) | Op::DimensionValues(_) | Op::Literal(_))
        || (steps > 0
            && matches!(rw[id].op.class(), Class::View | Class::Pointwise)
            && rw[id].inputs.iter().all(follows))
}

/// pointwise(views(f(x)), y) => pointwise'(views(x), y), though others read f(x) too, where f gives a scalar or follows from sizes
///
/// Such arithmetic is mostly on indices and bounds, and costs less than the launch of a kernel.
fn recompute_indices(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Pointwise(Pointwise { order, .. }), reader) = (rw[root].op.clone(), Body::of(rw, root)?) else {
        return None;
    };
    let (expr, inputs) = reader.inputs.iter().find_map(|&operand| {
        let (mut producer, mut views) = (operand, Vec::new());
        while matches!(rw[producer].op, Op::Multibroadcast(_) | Op::ReshapeLazy(_)) {
            views.push(rw[producer].op.clone());
            producer = rw[producer].inputs[0];
        }
        let Op::Pointwise(Pointwise { body, .. }) = rw[producer].op.clone() else { return None };
        let (read, made) = (rw[root].shape.elements(), rw[producer].shape.elements());
        let is_cheap = (1..=MAX_REPEATS).any(|repeats| read == &made * repeats)
            && (made.is(1) || follows_from_sizes(rw, producer, MAX_STEPS));
        if !is_cheap || body.is_identity() || !is_exact(&body) {
            return None;
        }
        let inputs = rw[producer].inputs.clone();
        let view = |x: InsId| views.iter().rev().try_fold(x, |x, view| rw.add(view.clone(), &[x]).ok());
        let inputs = inputs.into_iter().map(view).collect::<Option<_>>()?;
        reader.fed_by(operand, &Body { expr: body, inputs }).map(|fused| (fused.expr, fused.inputs))
    })?;
    rw.add(Pointwise { body: expr, order }, &inputs).ok()
}

/// fused_reduce(pointwise(x)) => fused_reduce(x)
fn absorb_pointwise(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::FusedReduce(fused), reader) = (rw[root].op.clone(), Body::of(rw, root)?) else { return None };
    // A copy into another layout is there so that the reduction reads along memory.
    let absorbable = |x: &&InsId| {
        let same_order = |&input: &InsId| {
            rw[input].shape.is_broadcast() || rw[input].shape.order() == rw[**x].shape.order()
        };
        matches!(rw[**x].op, Op::Pointwise(_))
            && rw.has_one_user(**x)
            && rw[**x].inputs.iter().all(same_order)
    };
    // What a collapsing body reads outside its reductions is a broadcast, so it is never a pointwise result.
    let Body { expr, inputs } =
        reader.inputs.iter().filter(absorbable).find_map(|&x| reader.fed_by(x, &Body::of(rw, x)?))?;
    rw.add(FusedReduce { body: expr, ..fused }, &inputs).ok()
}

/// f(broadcast(fused_reduce(x)), y) => fused_reduce(x, y), where f is pointwise or reduces the same axes
fn absorb_statistic(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let reader = Body::of(rw, root)?;
    let (op, inputs) = reader.inputs.iter().find_map(|&x| {
        let statistic = *rw[x].inputs.first().filter(|_| matches!(rw[x].op, Op::Multibroadcast(_)))?;
        let Op::FusedReduce(FusedReduce { axes, collapse: true, .. }) = &rw[statistic].op else {
            return None;
        };
        let same_rows = rw[rw[statistic].inputs[0]].shape.dims() == rw[x].shape.dims();
        if !(same_rows && rw.has_one_user(x) && rw.has_one_user(statistic)) {
            return None;
        }
        let Body { expr: body, inputs } = reader.fed_by(x, &Body::of(rw, statistic)?)?;
        let (collapse, order) = match &rw[root].op {
            Op::Pointwise(pointwise) => (false, &pointwise.order),
            Op::FusedReduce(fused) if fused.axes == *axes => (fused.collapse, &fused.order),
            _ => return None,
        };
        Some((FusedReduce { axes: axes.clone(), body, collapse, order: order.clone() }, inputs))
    })?;
    rw.add(op, &inputs).ok()
}

/// reshape_lazy(reshape_lazy(x)) => reshape_lazy(x), or x
fn cancel_reshapes(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let source = |id: InsId| matches!(rw[id].op, Op::ReshapeLazy(_)).then(|| rw[id].inputs[0]);
    let x = source(source(root)?)?;
    if rw[x].shape.dims() == rw[root].shape.dims() { Some(x) } else { rw.add(rw[root].op.clone(), &[x]).ok() }
}
