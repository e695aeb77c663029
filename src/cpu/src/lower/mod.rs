//! Chooses and plans a kernel for each instruction. `None` anywhere means that there is none.

mod contraction;
mod decoder;
mod movement;
mod search;
mod window;

use std::sync::Arc;

use migraphx_cpu_kernels::{
    self as kernels, Accumulation, Cpus, Element, Extreme, Kernel, MAX_INPUTS, Operand, Place, Pointwise,
    Program, ScalarPoolingMode, ScanOp, Sequence, reducing_copies, reducing_in_passes,
};
use migraphx_ir::op::{self, ScanKind, WindowAxis};
use migraphx_ir::{Class, DType, Expr, InsId, Layout, Module, Op, Shape};

use crate::expression::translate;
use crate::weights::{PackedLiteral, literal_behind};
use crate::widening::{Widening, rounded};

/// A planned kernel, whose inputs are the instruction's.
#[derive(Clone)]
pub(crate) struct Lowered {
    pub kernel: Arc<dyn Kernel>,
    /// The input, if any, that the kernel takes in packed form.
    pub packed: Option<(usize, Arc<PackedLiteral>)>,
    /// What the kernel was planned from, if it is a convolution.
    pub convolution: Option<Arc<kernels::Convolution>>,
}

impl<K: Kernel + 'static> From<K> for Lowered {
    fn from(kernel: K) -> Self {
        Self { kernel: Arc::new(kernel), packed: None, convolution: None }
    }
}

/// An instruction whose sizes are known and whose result is not empty.
struct Site<'a> {
    cpus: Cpus,
    module: &'a Module,
    id: InsId,
    shapes: Vec<Shape>,
    inputs: Vec<Operand>,
    lens: &'a [usize],
    output: Operand,
    /// Whether the result is held as floats, and so must be rounded to its own type first.
    is_widened: bool,
}

/// The kernel for `id`, whose result is not empty.
pub(crate) fn lower(cpus: Cpus, module: &Module, widening: &Widening, id: InsId) -> Option<Lowered> {
    let (instruction, shapes) = (&module[id], module.input_shapes(id));
    let operand = |id: InsId| {
        Some(Operand {
            element: widening.element(module, id)?,
            strides: module[id].shape.layout().ok()?.strides.clone(),
        })
    };
    let inputs = instruction.inputs.iter().map(|&input| operand(input)).collect::<Option<_>>()?;
    // A kernel with several results finds their places itself, in what it sees as a block of bytes.
    let (lens, output) = if instruction.shape.is_tuple() {
        (&[][..], Operand::dense(Element::U8, &[]))
    } else {
        (&instruction.shape.layout().ok()?.lens[..], operand(id)?)
    };
    let site = Site { cpus, module, id, shapes, inputs, lens, output, is_widened: widening.contains(id) };
    match &instruction.op {
        Op::FusedDot(fused) => site.product(&fused.epilogue),
        Op::FusedConvolution(fused) => site.convolution(fused),
        Op::FusedBlockDot(op) => site.four_bit_product(op),
        Op::CachedAttention(op) => site.cached_attention(op),
        Op::Sample(_) => site.sample(),
        Op::UpdateSlice(op) => {
            let count = site.layout(2)?.lens[op.axis];
            Some(kernels::UpdateSlice::new(cpus, lens, op.axis, count, &site.inputs, &site.output).into())
        }
        Op::Attention(attention) => site.attention(attention),
        Op::Recurrent(layer) => site.recurrent(layer),
        Op::Pooling(pooling) => site.pooling(pooling),
        Op::PoolingIndices(op) => {
            site.scalar_pooling(&op.pooling, ScalarPoolingMode::Position { column_major: op.column_major })
        }
        Op::WeightedGather(op) => site.weighted_gather(op),
        Op::Dft(op) => site.fourier_transform(op),
        Op::Gather(gather) => site.gather(gather),
        Op::GatherElements(gather) => site.gather_elements(gather),
        Op::GatherNd(gather) => site.gather_nd(gather),
        Op::Concat(concat) => site.concat(concat),
        Op::Pad(pad) => site.pad(pad),
        Op::Reverse(reverse) => site.reverse(reverse),
        Op::Iota(_) => Some(kernels::Iota(lens[0]).into()),
        Op::ScatterElements(scatter) => site.scatter_elements(scatter),
        Op::ScatterNd(scatter) => site.scatter_nd(scatter),
        Op::RoiAlign(op) => site.roi_align(op),
        Op::RandomUniform(op) => Some(
            kernels::RandomUniform::new(cpus, lens.iter().product(), op.seed.map(i64::cast_unsigned)).into(),
        ),
        Op::TopK(op) => site.top_k(op),
        Op::TreeEnsemble(op) => site.tree_ensemble(op),
        Op::NonZero(_) => site.non_zero(),
        Op::Unique(op) => site.unique(op),
        Op::NonMaxSuppression(op) => site.non_max_suppression(op),
        Op::PrefixScanSum(scan) => site.running_total(Accumulation::Sum, scan),
        Op::PrefixScan(op) => match op.kind {
            ScanKind::Product => site.running_total(Accumulation::Product, &op.scan),
            ScanKind::LogSumExp => site.running_total(Accumulation::LogSumExp, &op.scan),
        },
        Op::ArgMax(arg) => {
            site.scan(ScanOp::Extreme(Extreme { greatest: true, last_wins: arg.select_last_index }), arg.axis)
        }
        Op::ArgMin(arg) => site
            .scan(ScanOp::Extreme(Extreme { greatest: false, last_wins: arg.select_last_index }), arg.axis),
        Op::Reshape(_) | Op::BitCast(_) => site.row_major_copy(),
        op if op.class() == Class::Pointwise => site.pointwise(op),
        op if op.class() == Class::Reduce => site.reduce(op),
        _ => None,
    }
}

/// `[N, C, spatial..]` as `[N, spatial.., C]`.
fn channels_last(image: &Operand) -> Operand {
    let strides =
        op::channels_last(image.strides.len()).into_iter().map(|axis| image.strides[axis]).collect();
    Operand { element: image.element, strides }
}

fn kernel_window(window: Vec<WindowAxis>) -> Option<Vec<kernels::WindowAxis>> {
    let convert = |WindowAxis { input, output, kernel, stride, dilation, pad_begin, pad_end }| {
        kernels::WindowAxis { input, output, kernel, stride, dilation, pad_begin, pad_end }
    };
    (window.len() <= 3).then(|| window.into_iter().map(convert).collect())
}

impl Site<'_> {
    fn layout(&self, input: usize) -> Option<&Layout> {
        self.shapes[input].layout().ok()
    }

    /// Whether the first `count` inputs are not empty and hold floats, halves or bf16.
    fn takes_floats(&self, count: usize) -> bool {
        (0..count)
            .all(|input| self.inputs[input].element.widens_to_f32() && !self.shapes[input].elements().is(0))
    }

    /// Whether the first `count` inputs are not empty and hold 8-bit integers.
    fn takes_bytes(&self, count: usize) -> bool {
        self.shapes[..count]
            .iter()
            .all(|shape| matches!(shape.dtype(), DType::U8 | DType::I8) && !shape.elements().is(0))
    }

    fn translate(&self, expr: &Expr) -> Option<Program> {
        if self.is_widened { translate(&rounded(expr)) } else { translate(expr) }
    }

    /// `kernel`, which has no program of its own, and then the rounding that a widened result needs.
    fn rounding(&self, kernel: impl Kernel + 'static) -> Option<Sequence> {
        let mut sequence = Sequence::new(kernel.name(), self.cpus);
        sequence.push(
            kernel,
            (0..self.inputs.len()).map(|index| Place::Input(index, 0)).collect(),
            Place::Output(0),
        );
        if self.is_widened {
            let program = self.translate(&Expr::identity(self.module[self.id].shape.dtype()))?;
            let rounding = Pointwise::new(
                self.cpus,
                program,
                self.lens,
                std::slice::from_ref(&self.output),
                &self.output,
            );
            sequence.push(rounding, vec![Place::Output(0)], Place::Output(0));
        }
        Some(sequence)
    }

    fn packed_literal(&self, input: usize) -> Option<Arc<PackedLiteral>> {
        self.module.as_literal(literal_behind(self.module, self.module[self.id].inputs[input])?)?.stored()
    }

    fn pointwise(&self, op: &Op) -> Option<Lowered> {
        let expr = op.expr(&self.shapes).filter(|_| self.inputs.len() <= MAX_INPUTS)?;
        if let Some(rotation) = self.rotation(&expr) {
            return Some(rotation);
        }
        // What a copy moves is rounded already.
        let program = if expr.is_identity() { translate(&expr) } else { self.translate(&expr) }?;
        Some(Pointwise::new(self.cpus, program, self.lens, &self.inputs, &self.output).into())
    }

    fn reduce(&self, op: &Op) -> Option<Lowered> {
        let lens = &self.layout(0).filter(|layout| layout.elements() > 0)?.lens;
        let program = self.translate(&op.expr(&self.shapes)?).filter(|_| self.inputs.len() <= MAX_INPUTS)?;
        let (axes, mut output) = (op.reduced_axes(lens.len())?, self.output.clone());
        for &axis in axes.iter().filter(|&&axis| self.lens[axis] == 1) {
            output.strides[axis] = 0;
        }
        match Pointwise::reducing(self.cpus, program.clone(), lens, &axes, &self.inputs, &output) {
            Some(kernel) if kernel.has_long_lines() => {
                let passes = reducing_in_passes(self.cpus, &program, lens, &axes, &self.inputs, &output);
                Some(passes.map_or_else(|| kernel.into(), Lowered::from))
            }
            Some(kernel) => Some(kernel.into()),
            None => Some(reducing_copies(self.cpus, program, lens, &axes, &self.inputs, &output)?.into()),
        }
    }
}
