//! Operators that stand for several in a row, so that a GPU can make one kernel of them.
//!
//! [`Op::parts`] says what each of them means.

use std::ops::Range;

use super::{
    BlockDot, Convolution, FusedBlockDot, FusedConvolution, FusedDot, FusedReduce, LayerNorm, Multibroadcast,
    Reshape, Rule, Unsqueeze,
};
use crate::{DType, Dim, Expr, Op, Result, Shape, bail, ensure};

/// One of the operators that a chain stands for.
pub struct ChainPart {
    /// The operator.
    pub op: Op,
    /// Positions in a list of the chain's inputs, followed by the results of its parts.
    pub inputs: Vec<usize>,
    /// Whether its result follows that of the last part in a tuple.
    pub is_kept: bool,
}

impl ChainPart {
    /// One that is not kept.
    pub fn new(op: impl Into<Op>, inputs: impl IntoIterator<Item = usize>) -> Self {
        Self { op: op.into(), inputs: inputs.into_iter().collect(), is_kept: false }
    }

    /// The result of the last of `parts`, and then those that are kept, where `apply` carries an operator out.
    pub fn results<T: Clone>(
        parts: &[Self],
        inputs: &[T],
        mut apply: impl FnMut(&Op, &[T]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut values, mut results) = (inputs.to_vec(), Vec::new());
        for part in parts {
            let value = apply(&part.op, &Vec::from_iter(part.inputs.iter().map(|&at| values[at].clone())))?;
            if part.is_kept {
                results.push(value.clone());
            }
            values.push(value);
        }
        results.splice(..0, values.pop());
        Ok(results)
    }
}

impl Op {
    /// For a chain, the plainer operators that compute the same, in order. It must accept `inputs`.
    pub fn parts(&self, inputs: &[Shape]) -> Option<Vec<ChainPart>> {
        match self {
            Op::Projection(op) => Some(op.parts(inputs)),
            Op::NormalizedDot(op) => Some(op.parts(inputs)),
            Op::PointwiseDepthwise(op) => Some(op.parts(inputs)),
            Op::UpsampledConvolution(op) => Some(op.parts(inputs)),
            _ => None,
        }
    }
}

fn check_operands(inputs: &[Shape], least: usize, rank: usize) -> Result<()> {
    ensure!(inputs.len() >= least, "takes {least} inputs or more, not {}", inputs.len());
    ensure!(inputs.iter().all(|input| input.rank() == rank), "needs inputs of rank {rank}");
    Ok(())
}

fn shape_after(parts: &[ChainPart], inputs: &[Shape]) -> Result<Shape> {
    let mut results = ChainPart::results(parts, inputs, Op::infer)?;
    Ok(if results.len() == 1 { results.remove(0) } else { Shape::tuple(results) })
}

/// `body`, with its reductions along the rows of a matrix.
fn along_rows(body: Expr) -> FusedReduce {
    FusedReduce { axes: vec![1], body, collapse: false, order: vec![0, 1] }
}

operator! {
    /// (a [M, K], weights…, the prologue's further inputs…, extras…): epilogue(prologue(a) × weights), row-major.
    ///
    /// With few rows the launches of a layer's small kernels take as long as its products, so a GPU makes them one.
    struct Projection = "projection", Contraction {
        /// A body that reduces the last axis, as that of a [`FusedReduce`] does. Its input 0 is a.
        prologue: Expr = Expr::identity(DType::F32),
        /// How many inputs that body has, or 0 if it does not apply.
        prologue_inputs: usize = 0,
        /// 0 for plain weights. Otherwise they are the codes, scales and zeros of a [`BlockDot`] with this block.
        block: usize = 0,
        /// Whether there is a second set of weights, for a gate.
        gated: bool = false,
        /// Its inputs are the product, the gate's product if there is one, and the extras.
        epilogue: Expr = Expr::identity(DType::F32),
    }
}

impl Projection {
    /// How many products there are.
    pub fn products(&self) -> usize {
        1 + usize::from(self.gated)
    }

    /// The inputs that are the weights of `product`.
    pub fn weights(&self, product: usize) -> Range<usize> {
        let each = if self.block > 0 { 3 } else { 1 };
        1 + product * each..1 + (product + 1) * each
    }

    /// The prologue's inputs after a. The extras follow them.
    pub fn further_inputs(&self) -> Range<usize> {
        let first = self.weights(self.products()).start;
        first..first.saturating_add(self.prologue_inputs.saturating_sub(1))
    }

    fn parts(&self, inputs: &[Shape]) -> Vec<ChainPart> {
        let mut parts = Vec::new();
        let mut push = |op: Op, operands: Vec<usize>| {
            parts.push(ChainPart::new(op, operands));
            inputs.len() + parts.len() - 1
        };
        let mut left = 0;
        if self.prologue_inputs > 0 {
            let operands = [0].into_iter().chain(self.further_inputs()).collect();
            left = push(along_rows(self.prologue.clone()).into(), operands);
        }
        let factors = |product: usize| Vec::from_iter([left].into_iter().chain(self.weights(product)));
        let product = |epilogue: Expr| match self.block {
            0 => Op::from(FusedDot { epilogue }),
            block => FusedBlockDot { product: BlockDot { block, rounds_left: false }, epilogue }.into(),
        };
        let factor_type = if self.prologue_inputs > 0 { self.prologue.dtype() } else { inputs[0].dtype() };
        let gate = self.gated.then(|| push(product(Expr::identity(factor_type)), factors(1)));
        let extras = gate.into_iter().chain(self.further_inputs().end..inputs.len());
        push(product(self.epilogue.clone()), factors(0).into_iter().chain(extras).collect());
        parts
    }
}

impl Rule for Projection {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        check_operands(inputs, self.further_inputs().end, 2)?;
        shape_after(&self.parts(inputs), inputs)
    }
}

operator! {
    /// (a [M, K], w [K, N], extras…): a [`FusedDot`] of a's normalised rows.
    ///
    /// If it centres them, each column of w must add up to about 0. A row's mean then adds nothing to its products, so a
    /// kernel may multiply a as it is, and scale the sums.
    struct NormalizedDot = "normalized_dot", Contraction {
        /// As [`LayerNorm::epsilon`].
        epsilon: f32 = 1e-5,
        /// As [`LayerNorm::center`].
        center: bool = true,
        /// Whether the result is a tuple, whose second member is the normalised rows.
        keeps_normalized: bool = false,
        /// As [`FusedDot::epilogue`].
        epilogue: Expr = Expr::identity(DType::F32),
    }
}

impl NormalizedDot {
    fn parts(&self, inputs: &[Shape]) -> Vec<ChainPart> {
        let norm = LayerNorm { axes: vec![1], epsilon: self.epsilon, center: self.center };
        let norm = along_rows(norm.expr(&inputs[..1]).unwrap_or_default());
        let product = FusedDot { epilogue: self.epilogue.clone() };
        vec![
            ChainPart { is_kept: self.keeps_normalized, ..ChainPart::new(norm, [0]) },
            ChainPart::new(product, [inputs.len()].into_iter().chain(1..inputs.len())),
        ]
    }
}

impl Rule for NormalizedDot {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        check_operands(inputs, 2, 2)?;
        ensure!(inputs[0].dtype().is_float(), "needs floats, not {}", inputs[0].dtype());
        shape_after(&self.parts(inputs), inputs)
    }
}

operator! {
    /// (x, w, extras…, depthwise weights, extras…): two [`FusedConvolution`]s of images. The first has one tap, and the
    /// second one filter for each channel, as in an inverted residual block.
    struct PointwiseDepthwise = "pointwise_depthwise", Contraction {
        /// The first one's epilogue.
        pointwise_epilogue: Expr = Expr::identity(DType::F32),
        /// How many of the inputs are the first one's.
        pointwise_inputs: usize = 2,
        /// As [`Convolution::padding`], for the second.
        padding: Vec<usize> = vec![0, 0],
        /// As [`Convolution::stride`], for the second.
        stride: Vec<usize> = vec![1, 1],
        /// As [`Convolution::dilation`], for the second.
        dilation: Vec<usize> = vec![1, 1],
        /// The second one's epilogue.
        epilogue: Expr = Expr::identity(DType::F32),
    }
}

impl PointwiseDepthwise {
    fn parts(&self, inputs: &[Shape]) -> Vec<ChainPart> {
        let Self { pointwise_epilogue, pointwise_inputs, padding, stride, dilation, epilogue } = self.clone();
        let group = inputs[1].dims()[0].as_usize().unwrap_or(1);
        let convolution = Convolution { padding, stride, dilation, group, ..Convolution::default() };
        let pointwise =
            FusedConvolution { convolution: Convolution::default(), epilogue: pointwise_epilogue };
        let own = [inputs.len()].into_iter().chain(pointwise_inputs..inputs.len());
        vec![
            ChainPart::new(pointwise, 0..pointwise_inputs),
            ChainPart::new(FusedConvolution { convolution, epilogue }, own),
        ]
    }
}

impl Rule for PointwiseDepthwise {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        check_operands(inputs, self.pointwise_inputs.max(2).saturating_add(1), 4)?;
        let (pointwise, depthwise) = (inputs[1].dims(), inputs[self.pointwise_inputs].dims());
        ensure!(pointwise[2..].iter().all(|taps| taps.is(1)), "the first filters must have one tap");
        ensure!(depthwise[0] == pointwise[0], "the second filters must be one for each channel");
        shape_after(&self.parts(inputs), inputs)
    }
}

operator! {
    /// (x, merged weights [4 F, C, 2, 2], w [F, C, 3, 3], extras…): a [`FusedConvolution`] with w and a padding of 1, of
    /// x with each pixel doubled along both axes.
    ///
    /// Of the three taps along an axis, two read copies of one pixel. The merged weights must have the sums of those
    /// taps, for each of the four phases that an output can be in: even or odd y, and within that even or odd x. A kernel
    /// may convolve x with them instead, which takes four products in place of nine.
    struct UpsampledConvolution = "upsampled_convolution", Contraction {
        /// As [`FusedDot::epilogue`], with the extras from the fourth input on.
        epilogue: Expr = Expr::identity(DType::F32),
    }
}

impl UpsampledConvolution {
    /// How many phases there are.
    pub const PHASES: usize = 4;

    fn parts(&self, inputs: &[Shape]) -> Vec<ChainPart> {
        let [images, channels, height, width] = [0, 1, 2, 3].map(|axis| inputs[0].dims()[axis].clone());
        let (two, first) = (Dim::from(2usize), inputs.len());
        let copies = [&images, &channels, &height, &two, &width, &two].map(Dim::clone).to_vec();
        let convolution = Convolution { padding: vec![1, 1], ..Convolution::default() };
        vec![
            ChainPart::new(Unsqueeze { axes: vec![3, 5], steps: Vec::new() }, [0]),
            ChainPart::new(Multibroadcast { out_lens: copies, out_dyn_dims: Vec::new() }, [first]),
            ChainPart::new(
                Reshape { dims: vec![images, channels, &height * &two, &width * &two] },
                [first + 1],
            ),
            ChainPart::new(
                FusedConvolution { convolution, epilogue: self.epilogue.clone() },
                [first + 2].into_iter().chain(2..first),
            ),
        ]
    }
}

impl Rule for UpsampledConvolution {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        check_operands(inputs, 3, 4)?;
        let (merged, original) = (&inputs[1], &inputs[2]);
        let &[filters, channels, 3, 3] = &original.layout()?.lens[..] else {
            bail!(Invalid, "needs weights of 3 by 3 taps, not {original}")
        };
        let fits = merged.layout()?.lens == [Self::PHASES * filters, channels, 2, 2];
        ensure!(fits && merged.dtype() == original.dtype(), "{merged} cannot be {original} merged");
        let is_narrow = matches!(original.dtype(), DType::F16 | DType::BF16 | DType::F32);
        ensure!(is_narrow, "needs floats of 16 or 32 bits, not {}", original.dtype());
        shape_after(&self.parts(inputs), inputs)
    }
}
