//! Matrix products and convolutions. Both are a batch of products in which a convolution's rows are its windows.

mod choice;
mod delegated;
mod few_channels;
mod few_rows;
mod halo;
mod left;
mod matrix_cores;
mod mma;
mod plain;
mod right;
mod upsampled;
mod vector;
mod wgmma;

use migraphx_ir::op::{NormalizedDot, sum_type};
use migraphx_ir::{DType, Layout, Op};

pub(crate) use self::choice::{solve, solve_normalizing};
pub use self::delegated::{delegated, library_for};
pub(crate) use self::few_rows::FewRows;
pub use self::few_rows::{FEW_ROWS_LABEL, few_rows_sizes};
use self::left::Left;
use crate::source::epilogue::{Epilogue, Matrices};

use crate::source::{NARROW_INDEX_LIMIT, Source, axes, emit, offset, template};
use crate::window::Geometry;
use crate::{Architecture, Launch, Moments, Packing, Problem, Slot};

const HELPER_THREADS: usize = 128;
/// 3xTF32 splits its right factor in each run, into scratch memory of twice the size.
const MOST_SPLIT_ELEMENTS: usize = 1 << 26;

struct Contraction<'a> {
    problem: &'a Problem,
    architecture: &'a Architecture,
    left: Left,
    right: Packing,
    /// Gives the number of the distinct right factor that a batch uses.
    right_numbers: Layout,
    epilogue: Epilogue<'a>,
    batches: usize,
    m: usize,
    n: usize,
    k: usize,
    /// Whether floats are split into parts for the tensor cores.
    in_tf32: bool,
    /// The normalisation that the left factor's rows are to count as having had.
    norm: Option<&'a NormalizedDot>,
}

/// The time that activities take together when they mostly, but not wholly, hide each other.
///
/// The costs built on this only order solutions. Their constants are fitted to an H100.
fn overlapped(cycles: &[f64]) -> f64 {
    cycles.iter().map(|cycles| cycles.powi(3)).sum::<f64>().cbrt()
}

impl<'a> Contraction<'a> {
    fn new(problem: &'a Problem, architecture: &'a Architecture) -> Option<Self> {
        Self::with_packing(problem, architecture, right::packing(problem)?)
    }

    fn with_packing(problem: &'a Problem, architecture: &'a Architecture, right: Packing) -> Option<Self> {
        let (a, b) = (&problem.inputs[0], &problem.inputs[1]);
        let (left, epilogue, right_numbers) = match &problem.op {
            Op::FusedDot(op) => {
                // Where one right factor serves all batches, they are just more rows.
                let batch_axes = if right.batches() == 1 { 0 } else { a.layout.lens.len() - 2 };
                let view = |layout: &Layout| Matrices::of_product(layout, batch_axes);
                let mut numbers = axes(&b.layout, 0..batch_axes);
                let mut distinct = 1;
                for (len, stride) in
                    numbers.lens.iter().zip(&mut numbers.strides).rev().filter(|(_, stride)| **stride != 0)
                {
                    (*stride, distinct) = (distinct, distinct * len);
                }
                (Left::matrix(a, view(&a.layout)), Epilogue::new(problem, &op.epilogue, view), numbers)
            }
            Op::FusedBlockDot(op) => {
                let view = |layout: &Layout| Matrices::of_product(layout, 0);
                (
                    Left::matrix(a, view(&a.layout)),
                    Epilogue::new(problem, &op.epilogue, view),
                    Layout::default(),
                )
            }
            Op::FusedConvolution(op) => {
                let groups = op.convolution.group;
                let geometry =
                    Geometry::new(&op.convolution.window(&a.shape(), &b.shape()).ok()?, &a.layout)?;
                let epilogue =
                    Epilogue::new(problem, &op.epilogue, |layout| Matrices::of_image(layout, groups));
                (Left::windows(a, geometry, groups, right.tap_depth), epilogue, Layout::row_major(&[groups]))
            }
            Op::UpsampledConvolution(op) => {
                let (left, epilogue) = upsampled::left_and_epilogue(problem, op, &right)?;
                (left, epilogue, Layout::row_major(&[right.batches()]))
            }
            _ => return None,
        };
        let Matrices { batch, rows, columns: n, .. } = &epilogue.output;
        let (batches, m, n, k) = (batch.elements(), rows.elements(), *n, right.depth());
        let fits = [batches * m, n, k].iter().all(|&size| size < NARROW_INDEX_LIMIT);
        fits.then_some(Self {
            problem,
            architecture,
            left,
            right,
            right_numbers,
            epilogue,
            batches,
            m,
            n,
            k,
            in_tf32: false,
            norm: None,
        })
    }

    /// This contraction of floats as 3xTF32, if Hopper's tensor cores may take it.
    fn in_tf32(&self) -> Option<Self> {
        let Self { problem, architecture, .. } = self;
        let is_allowed = self.right_type() == DType::F32 && problem.fast_math && architecture.is_hopper();
        let right = self.right.clone().with_padded_taps();
        if !is_allowed
            || self.right_varies()
            || right.is_mostly_padding()
            || right.len() > MOST_SPLIT_ELEMENTS
        {
            return None;
        }
        Some(Self { in_tf32: true, ..Self::with_packing(problem, architecture, right)? })
    }

    /// The elements of a factor in 16 bytes.
    fn run(&self) -> usize {
        16 / self.problem.inputs[0].dtype.size()
    }

    fn sum_type(&self) -> Option<DType> {
        let dtype = self.problem.inputs[0].dtype;
        sum_type(dtype).or(match dtype {
            DType::Bool => None,
            _ if dtype.is_float() => Some(dtype.arithmetic()),
            // Unsigned sums wrap as the narrower or signed type does.
            _ => Some([DType::U32, DType::U64][dtype.size() / 8]),
        })
    }

    fn unfolded(&self) -> Left {
        Left::unfolded(
            self.problem.inputs[0].dtype,
            [self.batches, self.m, self.k.next_multiple_of(self.run())],
        )
    }

    /// The source that all kernels of this contraction start with.
    fn source(&self, name: &'static str) -> Option<Source> {
        let mut source = Source::new(name, self.architecture, self.problem.operands());
        source.varying(&[("BATCH", self.batches), ("M", self.m)]);
        if self.right_varies() {
            source.varying(&[("N", self.n), ("K", self.k)]);
        } else {
            source.sizes(&[("N", self.n), ("K", self.k)]);
            source.sizes(&[("K_BLOCKS", self.right.blocks()), ("PACKED_N", self.right.padded_columns())]);
            source.sizes(&[("STEPS", self.right.steps())]);
            source.line("#define HAS_BLOCKS");
        }
        emit!(source, "DEVICE int b_batch(int batch) {{ return {}; }}", offset("batch", &self.right_numbers));
        source.alias("In", self.problem.inputs[0].dtype)?;
        source.alias("Right", self.right_type())?;
        source.alias("Sum", self.sum_type()?)?;
        if self.in_tf32 {
            emit!(source, "#define TF32 1\n{}", template!("cuda/tf32.cuh"));
        }
        source.line(template!("contraction/packed.cuh"));
        Some(source)
    }

    /// The source up to the template of a kernel that reads `left`, and the right factor from `right`.
    fn product_source(&self, name: &'static str, left: &Left, right: Slot) -> Option<Source> {
        let (mut source, mut factors) =
            (self.source(name)?, vec![("a".into(), self.problem.inputs[0].dtype, left.slot)]);
        factors.extend(if right == Slot::Input(1) {
            self.right_buffers()
        } else {
            vec![("b".into(), self.right_type(), right)]
        });
        if let [normalized] = &self.problem.further_outputs[..] {
            factors.push(("normalized".into(), normalized.dtype, Slot::FurtherOutput(0)));
        }
        self.epilogue.write(&mut source, &factors, 8)?;
        source.flags(&[("B_CONSTANT", self.problem.inputs[1].packed), ("RAGGED", self.is_ragged())]);
        emit!(source, "#define MOMENT_CHANNELS {}", self.problem.output.moment_channels());
        emit!(
            source,
            "#define ROW_MOMENTS {}",
            u8::from(self.problem.output.moments == Some(Moments::OfRows))
        );
        source.line(template!("contraction/epilogue.cuh"));
        left.write(&mut source);
        Some(source)
    }

    /// The source of a kernel that rearranges `inputs` into elements of `dtype` in the workspace at `to`.
    fn helper_source(
        &self,
        name: &'static str,
        inputs: &[(String, DType, Slot)],
        dtype: DType,
        to: usize,
    ) -> Option<Source> {
        let mut source = self.source(name)?;
        source.buffers(inputs, (dtype, Slot::Workspace(to)))?;
        source.sizes(&[("THREADS", HELPER_THREADS)]);
        Some(source)
    }

    fn unfold(&self) -> Option<Launch> {
        let dtype = self.problem.inputs[0].dtype;
        let mut source = self.helper_source("unfold", &[("a".into(), dtype, Slot::Input(0))], dtype, 0)?;
        self.left.write(&mut source);
        source.line(template!("contraction/gather_run.cuh"));
        source.line(template!("contraction/unfold.cu"));
        source.launch(
            (self.batches * self.m * self.k.div_ceil(self.run())).div_ceil(HELPER_THREADS),
            HELPER_THREADS,
            0,
        )
    }

    /// Whether the result has contiguous but misaligned rows, which pass through shared memory.
    fn is_ragged(&self) -> bool {
        let (output, matrices) = (&self.problem.output, &self.epilogue.output);
        // That pays only for rows of several sectors, and rows of 32-bit elements leave one at a time.
        let is_staged =
            (output.dtype.size() == 2 && self.n >= 16) || (output.dtype.size() == 4 && self.n >= 64);
        is_staged && matrices.column_stride == 1 && !matrices.access(output, 8).whole
    }

    /// The static shared memory that `warps` with `columns` each need for a ragged result.
    fn staging_bytes(&self, warps: usize, columns: usize) -> usize {
        if self.is_ragged() { (warps * 16 * (columns + 8)).next_multiple_of(1024) } else { 0 }
    }

    /// A guess at the cycles that finishing and storing an average tile takes.
    fn epilogue_cycles(&self, rows: usize, columns: usize) -> f64 {
        let elements = (rows.min(self.m) * self.n) as f64 / self.n.div_ceil(columns) as f64;
        elements
            * (0.1
                + 0.0065 * self.epilogue.effort() as f64
                + 0.01 * self.epilogue.words(1).saturating_sub(4) as f64)
    }

    fn tiles(&self, rows: usize, columns: usize) -> usize {
        self.batches * self.m.div_ceil(rows) * self.n.div_ceil(columns)
    }
}
