//! What a product or convolution does to its sums before they leave the cache.
//!
//! A leading bias, scale, shift, residual and clamp (the [`PostOps`]) are applied in registers. That covers batch
//! normalisation. The rest of the program then runs on each task's part of the output while it is still in the cache.

use crate::Pointwise;
use crate::element::{Element, Operand};
use crate::program::{BinaryOp, Evaluation, LineLayout, Number, Opcode, Program, ProgramBuilder, Value};
use crate::sequence::{Place, Sequence};
use crate::simd::Simd;
use crate::walk::{Origins, Region, Walk};

/// The most elements that the rest of a program runs on at once.
const BLOCK: usize = 1024;

/// The part of an epilogue that is applied in registers, placed at some element of the output.
#[derive(Clone, Copy)]
pub(crate) struct PostOps {
    /// One float for each column, or null.
    pub bias: *const f32,
    /// A factor and then a term for each column. Both are null, or neither.
    pub scale: *const f32,
    pub shift: *const f32,
    /// A matrix with contiguous rows, or null.
    pub residual: *const f32,
    pub residual_stride: usize,
    pub clamp: Option<[f32; 2]>,
}

impl PostOps {
    pub(crate) const NONE: PostOps = PostOps {
        bias: std::ptr::null(),
        scale: std::ptr::null(),
        shift: std::ptr::null(),
        residual: std::ptr::null(),
        residual_stride: 0,
        clamp: None,
    };

    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> PostOps {
        let advanced =
            |start: *const f32, by: usize| if start.is_null() { start } else { start.wrapping_add(by) };
        PostOps {
            bias: advanced(self.bias, column),
            scale: advanced(self.scale, column),
            shift: advanced(self.shift, column),
            residual: advanced(self.residual, row * self.residual_stride + column),
            ..self
        }
    }

    /// The value that sums start from.
    ///
    /// # Safety
    /// `count` columns from `column` exist.
    #[inline(always)]
    pub(crate) unsafe fn start<S: Simd>(&self, s: S, column: usize, count: usize) -> S::Vector {
        // SAFETY: the bias has a value for each column.
        if self.bias.is_null() { s.zero() } else { unsafe { s.load_first(self.bias.add(column), count) } }
    }

    /// Applies the scale and the shift to finished sums.
    ///
    /// # Safety
    /// There is a scale, and `count` columns from `column` exist.
    #[inline(always)]
    pub(crate) unsafe fn rescale<S: Simd>(
        &self,
        s: S,
        sum: S::Vector,
        column: usize,
        count: usize,
    ) -> S::Vector {
        // SAFETY: both have a value for each column.
        unsafe {
            s.add(
                s.mul(sum, s.load_first(self.scale.add(column), count)),
                s.load_first(self.shift.add(column), count),
            )
        }
    }

    /// Applies all but the bias to finished sums.
    ///
    /// # Safety
    /// `row`, and `count` columns from `column`, exist.
    #[inline(always)]
    pub(crate) unsafe fn finish<S: Simd>(
        &self,
        s: S,
        mut sum: S::Vector,
        row: usize,
        column: usize,
        count: usize,
    ) -> S::Vector {
        if !self.scale.is_null() {
            // SAFETY: as the caller promises.
            sum = unsafe { self.rescale(s, sum, column, count) };
        }
        if !self.residual.is_null() {
            // SAFETY: the residual has the output's sizes.
            sum = s.add(sum, unsafe {
                s.load_first(self.residual.add(row * self.residual_stride + column), count)
            });
        }
        match self.clamp {
            Some([low, high]) => s.min(s.splat(high), s.max(s.splat(low), sum)),
            None => sum,
        }
    }
}

/// A float for each column.
#[derive(Clone)]
enum Row {
    /// This operand of the walk.
    Operand(usize),
    Constant(Vec<f32>),
}

impl Row {
    #[inline(always)]
    fn start(&self, origins: &Origins) -> *const f32 {
        match self {
            Row::Operand(operand) => origins[*operand].cast(),
            Row::Constant(values) => values.as_ptr(),
        }
    }
}

/// An epilogue for a [`Walk`] whose operands are the two factors, the program's inputs from 1 on, and a
/// float output with contiguous rows.
#[derive(Clone, Default)]
pub(crate) struct Epilogue {
    bias: Option<Row>,
    scale: Option<Row>,
    shift: Option<Row>,
    residual: Option<usize>,
    clamp: Option<[f32; 2]>,
    rest: Option<Program>,
}

impl Epilogue {
    pub(crate) fn new(program: &Program, walk: &Walk) -> Epilogue {
        let mut epilogue = Epilogue::default();
        let steps = &program.steps;
        let mut sums = (0..steps.len()).filter(|&step| matches!(steps[step].opcode, Opcode::Input(0)));
        let (Some(mut sum), None) = (sums.next(), sums.next()) else {
            return Epilogue { rest: Some(program.clone().optimized(Element::F32)), ..epilogue };
        };
        loop {
            let mut users = (0..steps.len()).filter(|&step| steps[step].operands.contains(&sum));
            let (Some(user), None) = (users.next(), users.next()) else { break };
            let (Opcode::Binary(op), &[a, b]) = (&steps[user].opcode, &steps[user].operands[..]) else {
                break;
            };
            if !epilogue.absorb(*op, &steps[if a == sum { b } else { a }].opcode, walk) {
                break;
            }
            sum = user;
        }
        if epilogue.scale.is_some() {
            // Adding -0 changes no value.
            epilogue.shift.get_or_insert_with(|| Row::Constant(vec![-0.0; walk.columns.len]));
        }
        if sum + 1 < steps.len() {
            let mut rest = ProgramBuilder { steps: steps.clone() };
            (rest.steps[sum].opcode, rest.steps[sum].operands) = (Opcode::Input(0), Vec::new());
            epilogue.rest = Some(rest.finish(Value(steps.len() - 1)).optimized(Element::F32));
        }
        epilogue
    }

    /// Adds `op` with `other` to what is applied in registers, if it fits there.
    fn absorb(&mut self, op: BinaryOp, other: &Opcode, walk: &Walk) -> bool {
        let (matrix, row) = match *other {
            Opcode::Input(input @ 1..) => {
                let operand = input + 1;
                let is_contiguous = walk.columns.len == 1 || walk.columns.strides[operand] == 1;
                let matrix =
                    Some(operand).filter(|_| is_contiguous && walk.elements[operand] == Element::F32);
                let is_row = walk.rows.len == 1 || walk.rows.strides[operand] == 0;
                (matrix, matrix.filter(|_| is_row).map(Row::Operand))
            }
            Opcode::Constant(Number::Float(value), _) => {
                (None, Some(Row::Constant(vec![value as f32; walk.columns.len])))
            }
            _ => (None, None),
        };
        // Each part comes after those before it in `PostOps`, so that no two are reordered.
        let takes_rows = row.is_some() && self.residual.is_none() && self.shift.is_none();
        match (op, other, self.clamp) {
            (BinaryOp::Add, _, None) if takes_rows && self.scale.is_some() => self.shift = row,
            (BinaryOp::Add, _, None) if takes_rows && self.bias.is_none() => self.bias = row,
            (BinaryOp::Mul, _, None) if takes_rows && self.scale.is_none() => self.scale = row,
            (BinaryOp::Add, _, None) if matrix.is_some() && self.residual.is_none() => self.residual = matrix,
            (BinaryOp::Max, &Opcode::Constant(Number::Float(low), _), None) if !low.is_nan() => {
                self.clamp = Some([low as f32, f32::INFINITY]);
            }
            (BinaryOp::Min, &Opcode::Constant(Number::Float(high), _), clamp) if !high.is_nan() => {
                let [low, former] = clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
                self.clamp = Some([low, former.min(high as f32)]);
            }
            _ => return false,
        }
        true
    }

    pub(crate) fn has_residual(&self) -> bool {
        self.residual.is_some()
    }

    /// What is applied in registers, placed at the first element of the current matrix.
    #[inline(always)]
    pub(crate) fn post_ops(&self, walk: &Walk, origins: &Origins) -> PostOps {
        let start = |row: &Option<Row>| row.as_ref().map_or(std::ptr::null(), |row| row.start(origins));
        PostOps {
            bias: start(&self.bias),
            scale: start(&self.scale),
            shift: start(&self.shift),
            residual: self.residual.map_or(std::ptr::null(), |operand| origins[operand].cast_const().cast()),
            residual_stride: self.residual.map_or(0, |operand| walk.rows.strides[operand]),
            clamp: self.clamp,
        }
    }

    /// The scratch that one thread needs for [`run_rest`](Self::run_rest).
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.rest.as_ref().map_or(0, |rest| rest.scratch_bytes(BLOCK))
    }

    /// Applies what follows the [`PostOps`] to `region` of the output.
    ///
    /// # Safety
    /// The region lies inside the operands, and `scratch` is this thread's.
    #[inline(always)]
    pub(crate) unsafe fn run_rest<S: Simd>(
        &self,
        s: S,
        walk: &Walk,
        origins: &Origins,
        region: Region,
        scratch: *mut u8,
    ) {
        let Some(program) = &self.rest else { return };
        let width = region.columns.min(BLOCK);
        let height = BLOCK / width;
        for row in (0..region.rows).step_by(height) {
            for column in (0..region.columns).step_by(width) {
                let (rows, columns) = (height.min(region.rows - row), width.min(region.columns - column));
                let region = Region { row: region.row + row, column: region.column + column, rows, columns };
                // SAFETY: the block is part of the region, and no larger than the scratch was sized for.
                unsafe {
                    s.call(&Evaluation {
                        program,
                        walk,
                        origins,
                        updates_output: true,
                        region,
                        layout: LineLayout::for_pointwise(columns),
                        scratch,
                    })
                };
            }
        }
    }
}

/// A program to apply to a tensor of sums. Its input 0 is the sum; input `i` is the kernel's input `i + 1`.
pub(crate) struct PendingEpilogue<'a> {
    pub program: &'a Program,
    pub lens: &'a [usize],
    pub extras: &'a [Operand],
    pub output: &'a Operand,
}

impl PendingEpilogue<'_> {
    /// Adds the kernels that compute the sums and apply the program.
    ///
    /// `push_sums` adds those for the sums. It is given an epilogue with a dense float output, the places of that
    /// epilogue's extras, and the place of its output. If `fusable` and this epilogue has such an output, it is this
    /// one. Otherwise it does nothing, and this one follows as a kernel of its own.
    pub(crate) fn plan(
        &self,
        sequence: &mut Sequence,
        fusable: bool,
        push_sums: impl FnOnce(&mut Sequence, &PendingEpilogue, Vec<Place>, Place),
    ) {
        let dense = &Operand::dense(Element::F32, self.lens);
        let fuses = fusable && self.output.lies_as(dense, self.lens);
        PendingEpilogue { output: if fuses { dense } else { self.output }, ..*self }.plan_on(
            Element::F32,
            sequence,
            fuses,
            push_sums,
        );
    }

    /// As [`plan`](Self::plan), for sums of any type and kernels that can write any output if `fuses`.
    pub(crate) fn plan_on(
        &self,
        element: Element,
        sequence: &mut Sequence,
        fuses: bool,
        push_sums: impl FnOnce(&mut Sequence, &PendingEpilogue, Vec<Place>, Place),
    ) {
        if fuses {
            return push_sums(sequence, self, self.extra_places().collect(), Place::Output(0));
        }
        let output = &Operand::dense(element, self.lens);
        let sums = sequence.temporary_of(element, self.lens.iter().product());
        let program = &Program::identity(element);
        push_sums(
            sequence,
            &PendingEpilogue { program, lens: self.lens, extras: &[], output },
            Vec::new(),
            sums,
        );
        self.push_after(sequence, sums, output);
    }

    fn extra_places(&self) -> impl Iterator<Item = Place> {
        (2..2 + self.extras.len()).map(|index| Place::Input(index, 0))
    }

    /// Adds the program as a kernel of its own, on the `sums` that earlier kernels have left at `place`.
    pub(crate) fn push_after(&self, sequence: &mut Sequence, place: Place, sums: &Operand) {
        let inputs = [std::slice::from_ref(sums), self.extras].concat();
        let call = Pointwise::new(sequence.cpus(), self.program.clone(), self.lens, &inputs, self.output);
        sequence.push(call, [place].into_iter().chain(self.extra_places()).collect(), Place::Output(0));
    }
}
