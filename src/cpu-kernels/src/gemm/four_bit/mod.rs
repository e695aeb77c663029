//! Products of floats with 4-bit weights, which are unpacked as they are used.

mod bytes;

use self::bytes::ByteProduct;
pub use self::bytes::ROUNDED_TERMS;
use super::{Packing, Right, Strip};
use crate::element::{Element, Operand};
use crate::epilogue::PostOps;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::left_rows::Segment;
use crate::program::Program;
use crate::sequence::{Place, Sequence};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile, clear_padding};
use crate::walk::share;
use crate::{Cpus, Pointwise, parallel_for};

/// With up to this many rows, each row unpacks the weights in registers. With more, the rows share one unpacked copy.
const FEW_ROWS: usize = 2;
/// The weights of a panel that are held as floats at once.
const COPIED_FLOATS: usize = 6 << 10;

/// `output = a × weights`, where a weight is `(code - zero) · scale` with the zero and scale of its block of
/// rows. The kernel's inputs are a, the codes, the scales and the zeros.
#[derive(Clone)]
pub struct FourBitProduct {
    pub m: usize,
    pub n: usize,
    /// Even.
    pub k: usize,
    /// Even.
    pub block: usize,
    pub a: Operand,
    /// `[k / 2, n]` bytes, each with the earlier row in its low half. If they are packed as `U32`, four rows of
    /// bytes to a word, then `a` is rounded to bytes. The block must then be a multiple of [`ROUNDED_TERMS`](crate::ROUNDED_TERMS).
    pub codes: Right,
    /// `[blocks, n]` floats, halves or bf16.
    pub scales: Operand,
    /// `[blocks, n]` bytes.
    pub zeros: Operand,
    /// Takes the sum as its input 0, and then `extras`, which follow the zeros among the kernel's inputs.
    pub epilogue: Program,
    pub extras: Vec<Operand>,
    pub output: Operand,
}

impl FourBitProduct {
    /// Plans the product.
    pub fn plan(&self, cpus: Cpus) -> Sequence {
        let (mut sequence, &FourBitProduct { m, n, k, .. }) = (Sequence::new("four_bit_gemm", cpus), self);
        let a = sequence.dense_floats(&[m, k], Place::Input(0, 0), &self.a);
        let (sums, cpus) =
            (Operand::dense(Element::F32, &[m, n]), cpus.for_work(((m + 4) * n).saturating_mul(k) / 4));
        let is_direct = self.epilogue.is_identity() && self.output.lies_as(&sums, &[m, n]);
        let output = if is_direct { Place::Output(0) } else { sequence.temporary(m * n) };
        let mut inputs = vec![a, Place::Input(1, 0), Place::Input(2, 0), Place::Input(3, 0)];
        match &self.codes {
            Right::Packed(Packing { element: Element::U32, width, .. }) => {
                sequence.push(ByteProduct { problem: self.clone(), cpus, width: *width }, inputs, output);
            }
            codes => {
                let packing = Packing::of_matrix(cpus.isa, Element::U8, k / 2, n);
                if let Right::Strided(codes) = codes {
                    let plain =
                        Operand { element: Element::U8, strides: [&[0], &codes.strides[..]].concat() };
                    inputs[1] = packing.push_packing(&mut sequence, inputs[1], &plain);
                }
                let rows = (0..m).map(|row| row * k).collect();
                sequence.push(
                    Planned { cpus, problem: self.clone(), width: packing.width, rows },
                    inputs,
                    output,
                );
            }
        }
        if !is_direct {
            let operands = [&[sums], &self.extras[..]].concat();
            let epilogue =
                Pointwise::new(sequence.cpus(), self.epilogue.clone(), &[m, n], &operands, &self.output);
            let extras = (0..self.extras.len()).map(|extra| Place::Input(4 + extra, 0));
            sequence.push(epilogue, [output].into_iter().chain(extras).collect(), Place::Output(0));
        }
        sequence
    }
}

struct Planned {
    problem: FourBitProduct,
    cpus: Cpus,
    width: usize,
    rows: Vec<usize>,
}

impl Planned {
    /// The floats that a panel's scales take, as do its zeros.
    fn parameter_floats(&self) -> usize {
        (self.problem.k.div_ceil(self.problem.block) * self.width).next_multiple_of(MAX_LANES)
    }

    fn thread_floats(&self) -> usize {
        2 * self.parameter_floats() + COPIED_FLOATS
    }
}

/// All rows of one panel of columns.
struct Panel<'a> {
    planned: &'a Planned,
    inputs: &'a [*const u8],
    output: *mut f32,
    column: usize,
    scratch: *mut f32,
}

impl Panel<'_> {
    #[inline(always)]
    fn codes(&self) -> *const u8 {
        self.inputs[1].wrapping_add(self.column * (self.planned.problem.k / 2))
    }

    /// `VECTORS` vectors of the columns from `first` on, of one row.
    #[inline(always)]
    unsafe fn multiply_row<S: Simd, const VECTORS: usize>(
        &self,
        s: S,
        row: usize,
        first: usize,
        columns: usize,
    ) {
        let (&FourBitProduct { n, k, block, .. }, width) = (&self.planned.problem, self.planned.width);
        let (scales, zeros) = (self.scratch, self.scratch.wrapping_add(self.planned.parameter_floats()));
        let mut totals = [s.zero(); VECTORS];
        // SAFETY: codes, scales and zeros have whole vectors, and only columns that exist are written.
        unsafe {
            let (a, mut codes) = (self.inputs[0].cast::<f32>().add(row * k), self.codes().add(first));
            for (index, start) in (0..k).step_by(block).enumerate() {
                let (mut sums, mut zero) = ([[s.zero(); 2]; VECTORS], [s.zero(); VECTORS]);
                for (v, zero) in zero.iter_mut().enumerate() {
                    *zero = s.load(zeros.add(index * width + first + v * S::LANES));
                }
                for term in (start..k.min(start + block)).step_by(2) {
                    let factors = [s.splat(*a.add(term)), s.splat(*a.add(term + 1))];
                    for v in 0..VECTORS {
                        let steps = s.load_nibbles(codes.add(v * S::LANES), zero[v]);
                        sums[v] = [
                            s.mul_add(factors[0], steps[0], sums[v][0]),
                            s.mul_add(factors[1], steps[1], sums[v][1]),
                        ];
                    }
                    codes = codes.add(width);
                }
                for (v, total) in totals.iter_mut().enumerate() {
                    let scale = s.load(scales.add(index * width + first + v * S::LANES));
                    *total = s.mul_add(s.add(sums[v][0], sums[v][1]), scale, *total);
                }
            }
            for (v, &total) in totals.iter().enumerate() {
                let column = first + v * S::LANES;
                s.store_first(self.output.add(row * n + self.column + column), total, columns - column);
            }
        }
    }

    /// Writes these rows of the weights as floats.
    #[inline(always)]
    unsafe fn unpack<S: Simd>(&self, s: S, terms: std::ops::Range<usize>, columns: usize, to: *mut f32) {
        let (block, width) = (self.planned.problem.block, self.planned.width);
        for index in terms.start / block..terms.end.div_ceil(block) {
            for column in (0..columns).step_by(S::LANES) {
                // SAFETY: codes, scales, zeros and the copy all have whole vectors.
                unsafe {
                    let scale = self.scratch.add(index * width + column);
                    let (scale, zero) = (s.load(scale), s.load(scale.add(self.planned.parameter_floats())));
                    for term in
                        (terms.start.max(index * block)..terms.end.min((index + 1) * block)).step_by(2)
                    {
                        let steps = s.load_nibbles(self.codes().add(term / 2 * width + column), zero);
                        let to = to.add((term - terms.start) * width + column);
                        s.store(to, s.mul(steps[0], scale));
                        s.store(to.add(width), s.mul(steps[1], scale));
                    }
                }
            }
        }
    }
}

impl SimdOp for Panel<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Planned { problem: problem @ FourBitProduct { m, n, k, block, .. }, width, rows, .. } =
            self.planned;
        let (columns, parameters) = ((n - self.column).min(*width), self.planned.parameter_floats());
        // SAFETY: the scratch holds a panel's scales, its zeros and a copy, and the columns are this task's.
        unsafe {
            for (index, Operand { element, strides }) in
                [&problem.scales, &problem.zeros].into_iter().enumerate()
            {
                let start = self.inputs[2 + index].cast_mut();
                let from =
                    Tile { start, element: *element, row_stride: strides[0], column_stride: strides[1] };
                let (to, blocks) =
                    (Tile::of_floats(self.scratch.add(index * parameters), *width), k.div_ceil(*block));
                s.call(CopyTile { from: from.at(0, self.column), to, rows: blocks, columns });
                clear_padding(s, to, blocks, columns);
            }
            if *m <= FEW_ROWS {
                for row in 0..*m {
                    for first in (0..columns).step_by(2 * S::LANES) {
                        if columns - first > S::LANES {
                            self.multiply_row::<S, 2>(s, row, first, columns)
                        } else {
                            self.multiply_row::<S, 1>(s, row, first, columns)
                        }
                    }
                }
                return;
            }
            let (copy, longest) = (self.scratch.add(2 * parameters), COPIED_FLOATS / width / 2 * 2);
            for start in (0..*k).step_by(longest) {
                let len = longest.min(k - start);
                self.unpack(s, start..start + len, columns, copy);
                let strip = Strip {
                    left: self.inputs[0].cast(),
                    rows,
                    segments: &[Segment { offset: start, len }],
                    columns,
                    right: copy,
                    right_stride: *width,
                    output: self.output.add(self.column),
                    output_stride: *n,
                    resumes: start > 0,
                    post_ops: PostOps::NONE,
                    upcoming: self.codes().wrapping_add((start + len) / 2 * width),
                    upcoming_bytes: width / 2,
                };
                strip.compute(s);
            }
        }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "four_bit_gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_floats() * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let panels = self.problem.n.div_ceil(self.width);
        let (tasks, shared) =
            (self.cpus.tasks_for(panels), Shared((inputs, output.cast::<f32>(), scratch.cast::<f32>())));
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            for panel in share(panels, tasks, task) {
                let (column, scratch) =
                    (panel * self.width, scratch.wrapping_add(thread * self.thread_floats()));
                // SAFETY: tasks write disjoint columns, and threads have disjoint scratch.
                unsafe { dispatch(self.cpus.isa, Panel { planned: self, inputs, output, column, scratch }) };
            }
        });
        Ok(())
    }
}
