//! Contractions through a vendor's library. Kernels of ours unpack the weights before it and apply the epilogue
//! after it, so that its time is that of the whole problem.

use migraphx_ir::op::{FusedConvolution, channels_last};
use migraphx_ir::{Binary, DType, Layout, Node, Op};

use super::{Contraction, HELPER_THREADS};
use crate::source::epilogue::Matrices;
use crate::source::{axes, merged, template};
use crate::{
    ALIGNMENT, Architecture, LIBRARY_WORKSPACE, Launch, Library, LibraryCall, LibraryConvolution,
    LibraryMatrix, LibraryProduct, LibraryWork, Operand, Problem, Slot, Solution, pointwise,
};

/// The library that could take `problem`, with the name that starts the labels of its solutions.
pub fn library_for(problem: &Problem) -> Option<(Library, &'static str)> {
    match problem.op {
        Op::FusedDot(_) => Some((Library::Products, "cublaslt")),
        Op::FusedConvolution(_) => Some((Library::Convolutions, "cudnn")),
        _ => None,
    }
}

/// The solution of `problem` by a library's `method`, if the library can read its operands.
pub fn delegated(problem: &Problem, architecture: &Architecture, method: usize) -> Option<Solution> {
    let (name, dtype) = (library_for(problem)?.1, problem.inputs[0].dtype);
    let is_usual = matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
        && !problem.varies()
        && problem.output.moments.is_none()
        && problem.operands().all(|operand| operand.alignment >= ALIGNMENT && operand.layout.elements() > 0);
    is_usual.then_some(())?;
    Contraction::new(problem, architecture)?.delegate(format!("{name} method={method}"), method)
}

/// The stride of `layout`, if it is as one axis.
fn single_stride(layout: &Layout) -> Option<usize> {
    match *merged(layout).strides {
        [] => Some(0),
        [stride] => Some(stride),
        _ => None,
    }
}

fn library_matrix(matrices: &Matrices) -> Option<LibraryMatrix> {
    let (rows, columns, batch_stride) =
        (matrices.rows.elements(), matrices.columns, single_stride(&matrices.batch)?);
    let row_stride = if rows == 1 { columns } else { single_stride(&matrices.rows)? };
    match (row_stride, matrices.column_stride) {
        (pitch, 1) if pitch >= columns => Some(LibraryMatrix { transposed: false, pitch, batch_stride }),
        (1, pitch) if pitch >= rows => Some(LibraryMatrix { transposed: true, pitch, batch_stride }),
        _ => None,
    }
}

impl Contraction<'_> {
    fn delegate(&self, label: String, method: usize) -> Option<Solution> {
        let Problem { op, inputs, output, .. } = self.problem;
        if !output.shape().is_packed() {
            return None;
        }
        let (mut launches, mut workspace) = (Vec::new(), LIBRARY_WORKSPACE);
        let mut claim = |bytes: usize| {
            let start = workspace;
            workspace += bytes.next_multiple_of(256);
            start
        };
        let mut right = Slot::Input(1);
        if inputs[1].packed {
            let start = claim(self.right.len() * inputs[1].dtype.size());
            launches.push(self.unpack(start)?);
            right = Slot::Workspace(start);
        }
        let bias = matches!(op, Op::FusedDot(_)) && self.only_adds_a_bias();
        let is_finished = bias || self.epilogue.expr.is_identity();
        let dtype = inputs[0].dtype;
        let (work, sum_type) = match op {
            Op::FusedConvolution(op) => (LibraryWork::Convolution(self.library_convolution(op)?), dtype),
            _ => {
                let result = if is_finished { dtype } else { dtype.arithmetic() };
                (LibraryWork::Product(self.library_product(result, bias)?), result)
            }
        };
        let (position, mut result) = (launches.len(), Slot::Output);
        if !is_finished {
            result = Slot::Workspace(claim(output.layout.span() * sum_type.size()));
            launches.push(self.finishing_kernel(sum_type, result)?);
        }
        let mut buffers = vec![Slot::Input(0), right, result, Slot::Workspace(0)];
        buffers.extend(bias.then_some(Slot::Input(2)));
        Some(Solution {
            spare_launches: Vec::new(),
            label,
            launches,
            library: Some(LibraryCall { work, method, buffers, position }),
            workspace,
        })
    }

    fn only_adds_a_bias(&self) -> bool {
        let adds = matches!(
            self.epilogue.expr.nodes(),
            [(Node::Input(a), _), (Node::Input(b), _), (Node::Binary(Binary::Add, 0, 1), _)] if a + b == 1
        );
        let is_row = |bias: &Layout| bias.strides.last() == Some(&1) && bias.span() == self.n;
        adds && is_row(&self.problem.inputs[2].layout)
    }

    fn library_product(&self, result: DType, bias: bool) -> Option<LibraryProduct> {
        let [a, b] = [0, 1].map(|position| &self.problem.inputs[position]);
        let (rank, batch_axes) = (b.layout.lens.len(), self.epilogue.output.batch.lens.len());
        let right = match b.packed {
            true => {
                let batch_stride = single_stride(&self.right_numbers)? * self.n * self.k;
                LibraryMatrix { transposed: true, pitch: self.k, batch_stride }
            }
            false => {
                let layout = axes(&b.layout, (0..batch_axes).chain(rank - 2..rank));
                library_matrix(&Matrices::of_product(&layout, batch_axes))?
            }
        };
        let factors = [library_matrix(&Matrices::of_product(&a.layout, batch_axes))?, right];
        Some(LibraryProduct {
            dtype: a.dtype,
            result,
            sizes: [self.batches, self.m, self.n, self.k],
            factors,
            bias,
        })
    }

    fn library_convolution(&self, op: &FusedConvolution) -> Option<LibraryConvolution> {
        let [x, w] = [0, 1].map(|position| &self.problem.inputs[position]);
        let (window, rank) = (op.convolution.window(&x.shape(), &w.shape()).ok()?, x.layout.lens.len());
        // cuDNN joins narrow groups, which carries a NaN from one into the others.
        let fits = op.convolution.group == 1
            && matches!(rank, 4 | 5)
            && x.shape().is_packed()
            && (w.packed || w.shape().is_packed_in(&channels_last(rank)))
            && window.iter().all(|axis| axis.pad_begin == axis.pad_end);
        // Libraries tell a layout by its strides, even those of axes of length 1.
        let tidy = |operand: &Operand| {
            let (shape, order) = (operand.shape(), channels_last(rank));
            let tidied = migraphx_ir::Shape::packed(operand.dtype, shape.dims().to_vec(), &order);
            if shape.is_packed_in(&order) { tidied } else { shape }.layout().ok().cloned()
        };
        fits.then_some(LibraryConvolution {
            dtype: x.dtype,
            input: tidy(x)?,
            filters: w.layout.lens.clone(),
            output: tidy(&self.problem.output)?,
            window: window.iter().map(|axis| [axis.pad_begin, axis.stride, axis.dilation]).collect(),
        })
    }

    fn unpack(&self, to: usize) -> Option<Launch> {
        i32::try_from(self.right.len()).ok()?;
        let (mut source, channels) = (
            self.helper_source("unpack", &self.right_buffers(), self.right_type(), to)?,
            self.right.channels(),
        );
        let width = if channels.is_multiple_of(8) { 8 } else { 1 };
        source.sizes(&[("B_BATCHES", self.right.batches()), ("WIDTH", width)]);
        source.sizes(&[("CHANNELS", channels), ("TAP_DEPTH", self.right.tap_depth)]);
        source.line(template!("contraction/unpack.cu"));
        source.launch((self.right.len() / width).div_ceil(HELPER_THREADS), HELPER_THREADS, 0)
    }

    /// The epilogue as a kernel of its own, which reads sums of `dtype` from `sums`.
    fn finishing_kernel(&self, dtype: DType, sums: Slot) -> Option<Launch> {
        let mut problem = self.problem.clone();
        problem.inputs.splice(..2, [Operand::new(dtype, problem.output.layout.clone())]);
        let mut launch =
            pointwise::solve(&problem, &self.epilogue.expr, self.architecture)?.launches.pop()?;
        for slot in &mut launch.buffers {
            *slot = match *slot {
                Slot::Input(0) => sums,
                Slot::Input(position) => Slot::Input(position + 1),
                other => other,
            };
        }
        Some(launch)
    }
}
