//! Matrix products and convolutions. Both are a batch of products in which a convolution's rows are its windows.

mod delegated;
mod few_channels;
mod few_rows;
mod halo;
mod left;
mod matrix_cores;
mod mma;
mod plain;
mod right;
mod vector;
mod wgmma;

use migraphx_ir::op::sum_type;
use migraphx_ir::{DType, Layout, Op};

pub use self::delegated::{delegated, library_for};
pub(crate) use self::few_rows::FewRows;
pub use self::few_rows::{FEW_ROWS_LABEL, few_rows_sizes};
use self::left::Left;
use crate::amd::Family;
use crate::source::epilogue::{Epilogue, Matrices};

use crate::source::{NARROW_INDEX_LIMIT, Source, axes, emit, offset, template};
use crate::window::Geometry;
use crate::{Architecture, Launch, Packing, Problem, Slot, Solution, Wanted};

const HELPER_THREADS: usize = 128;
/// 3xTF32 splits its right factor in each run, into scratch memory of twice the size.
const MOST_SPLIT_ELEMENTS: usize = 1 << 26;

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Plain(plain::Tiling),
    Mma(mma::Tiling),
    Wgmma(wgmma::Tiling),
    Halo(halo::Tiling),
    FewChannels(few_channels::Tiling),
    Vector(vector::Tiling),
    FewRows,
    MatrixCores(matrix_cores::Tiling),
}

/// A kernel, and whether the left factor is first written out as a plain matrix.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    kernel: Kernel,
    unfold: bool,
}

impl Choice {
    fn label(&self) -> String {
        let kernel: &dyn std::fmt::Display = match &self.kernel {
            Kernel::Plain(tiling) => tiling,
            Kernel::Mma(tiling) => tiling,
            Kernel::Wgmma(tiling) => tiling,
            Kernel::Halo(tiling) => tiling,
            Kernel::FewChannels(tiling) => tiling,
            Kernel::Vector(tiling) => tiling,
            Kernel::FewRows => &FEW_ROWS_LABEL,
            Kernel::MatrixCores(tiling) => tiling,
        };
        format!("{kernel}{}", if self.unfold { " unfolded" } else { "" })
    }
}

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
}

/// The time that activities take together when they mostly, but not wholly, hide each other.
///
/// The costs built on this only order solutions. Their constants are fitted to an H100.
fn overlapped(cycles: &[f64]) -> f64 {
    cycles.iter().map(|cycles| cycles.powi(3)).sum::<f64>().cbrt()
}

pub(crate) fn solve(problem: &Problem, architecture: &Architecture, wanted: Wanted) -> Option<Vec<Solution>> {
    let contraction = Contraction::new(problem, architecture)?;
    let in_tf32 = contraction.in_tf32();
    let is_packable = match contraction.is_four_bit() {
        true => architecture.has_cores_for(contraction.right_type()),
        false => architecture.packing(&problem.op, &problem.inputs[1].shape()).is_some(),
    };
    let uses_tensor_cores = is_packable && !contraction.right_varies();
    let (mut ranked, simplest) = match (uses_tensor_cores, architecture.amd_family()) {
        (true, Some(family)) => (
            contraction.matrix_core_choices(family),
            Kernel::MatrixCores(matrix_cores::Tiling::simplest(&contraction, family)),
        ),
        (true, None) => (contraction.tensor_core_choices(), Kernel::Mma(mma::Tiling::simplest(&contraction))),
        (false, _) => (contraction.plain_choices(in_tf32.as_ref()), Kernel::Plain(plain::Tiling::SIMPLEST)),
    };
    if let Some(tiling) = vector::Tiling::of(&contraction) {
        let place = usize::from(!tiling.is_favourite(&contraction)).min(ranked.len());
        ranked.insert(place, Choice { kernel: Kernel::Vector(tiling), unfold: false });
    }
    // With little to read, that kernel's queue gains nothing.
    if FewRows::of(problem, architecture).is_some() && contraction.n * contraction.k >= 1 << 20 {
        ranked.insert(0, Choice { kernel: Kernel::FewRows, unfold: false });
    }
    let choices = wanted.shortlist(ranked, Choice { kernel: simplest, unfold: false }, Choice::label);
    let solution = |choice: Choice| match (&in_tf32, choice.kernel) {
        (Some(in_tf32), Kernel::Wgmma(_)) => in_tf32.solution(choice),
        _ => contraction.solution(choice),
    };
    choices.into_iter().map(solution).collect()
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

    /// Those without tensor cores, and those of `in_tf32`. The other kind's best is the third, so that tuning tries it.
    fn plain_choices(&self, in_tf32: Option<&Self>) -> Vec<Choice> {
        let tilings = plain::Tiling::ranked(self);
        let mut kinds = [
            Vec::from_iter(
                tilings.iter().map(|&tiling| Choice { kernel: Kernel::Plain(tiling), unfold: false }),
            ),
            in_tf32.map(Self::tensor_core_choices).unwrap_or_default(),
        ];
        // With fewer rows or less work, splitting the right factor takes longer than the tensor cores save.
        if self.m >= 32 && self.n > 8 && self.batches * self.m * self.n * self.k >= 1 << 26 {
            kinds.reverse();
        }
        let [mut favoured, mut others] = kinds;
        if !others.is_empty() {
            favoured.insert(favoured.len().min(2), others.remove(0));
        }
        [favoured, others].concat()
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

    fn tensor_core_choices(&self) -> Vec<Choice> {
        let mut costs: Vec<(f64, Choice)> = Vec::new();
        let mut consider = |left: &Left, unfold: bool, extra: f64| {
            let mut add = |cost: f64, kernel: Kernel| costs.push((cost + extra, Choice { kernel, unfold }));
            let has_wgmma =
                self.architecture.is_hopper() && left.tensor_map(64).is_some() && wgmma::takes_factors(self);
            if has_wgmma {
                wgmma::Tiling::all(self)
                    .into_iter()
                    .for_each(|tiling| add(tiling.cost(self), Kernel::Wgmma(tiling)));
            }
            if has_wgmma && !unfold {
                halo::Tiling::all(self)
                    .into_iter()
                    .for_each(|tiling| add(tiling.cost(self), Kernel::Halo(tiling)));
            }
            if !unfold {
                for tiling in few_channels::Tiling::all(self) {
                    add(tiling.cost(self), Kernel::FewChannels(tiling));
                }
            }
            if !(self.in_tf32 || has_wgmma && self.problem.varies()) {
                mma::Tiling::all(self, left)
                    .for_each(|tiling| add(tiling.cost(self, left), Kernel::Mma(tiling)));
            }
        };
        consider(&self.left, false, 0.0);
        let elements = self.batches * self.m * self.k;
        if !self.left.is_aligned() && !self.problem.varies() && elements < NARROW_INDEX_LIMIT / 8 {
            consider(
                &self.unfolded(),
                true,
                2500.0 + elements as f64 / self.architecture.multiprocessors as f64 / 3.0,
            );
        }
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut choices = Vec::from_iter(costs.into_iter().map(|(_, choice)| choice));
        // Costs compare the tilings of one kernel better than they do kernels, so tuning should see two kinds.
        let is_general = |choice: &Choice| matches!(choice.kernel, Kernel::Wgmma(_) | Kernel::Mma(_));
        if let Some(other) = choices.iter().position(|choice| is_general(choice) != is_general(&choices[0])) {
            choices[other.min(2)..=other].rotate_right(1);
        }
        choices
    }

    fn matrix_core_choices(&self, family: Family) -> Vec<Choice> {
        let mut tilings = matrix_cores::Tiling::all(self, family);
        tilings.sort_by_key(|tiling| tiling.cost(self));
        tilings
            .into_iter()
            .map(|tiling| Choice { kernel: Kernel::MatrixCores(tiling), unfold: false })
            .collect()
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
        self.epilogue.write(&mut source, &factors, 8)?;
        source.flags(&[("B_CONSTANT", self.problem.inputs[1].packed), ("RAGGED", self.is_ragged())]);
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

    fn solution(&self, choice @ Choice { kernel, unfold }: Choice) -> Option<Solution> {
        let (mut launches, mut workspace, mut right) = (Vec::new(), 0, Slot::Input(1));
        let left = if unfold { &self.unfolded() } else { &self.left };
        if unfold {
            launches.push(self.unfold()?);
            workspace =
                (self.batches * self.m * self.k.next_multiple_of(self.run()) * self.right_type().size())
                    .next_multiple_of(256);
        }
        if !matches!(kernel, Kernel::Plain(_) | Kernel::Vector(_) | Kernel::FewRows)
            && !self.problem.inputs[1].packed
        {
            launches.push(self.pack(workspace)?);
            right = Slot::Workspace(workspace);
            workspace += self.parts() * self.right.len() * self.right_type().size();
        }
        launches.push(match kernel {
            Kernel::Plain(tiling) => tiling.launch(self)?,
            Kernel::Vector(tiling) => tiling.launch(self)?,
            Kernel::FewRows => FewRows::of(self.problem, self.architecture)?.launch()?,
            Kernel::Mma(tiling) => tiling.launch(self, left, right)?,
            Kernel::Wgmma(tiling) => tiling.launch(self, left, right)?,
            Kernel::Halo(tiling) => tiling.launch(self, right)?,
            Kernel::FewChannels(tiling) => tiling.launch(self, right)?,
            Kernel::MatrixCores(tiling) => tiling.launch(self, left, right)?,
        });
        Some(Solution { label: choice.label(), launches, workspace, ..Solution::default() })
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
            * (0.09
                + 0.003 * self.epilogue.effort() as f64
                + 0.004 * self.epilogue.words(1).saturating_sub(4) as f64)
    }

    fn tiles(&self, rows: usize, columns: usize) -> usize {
        self.batches * self.m.div_ceil(rows) * self.n.div_ceil(columns)
    }
}
