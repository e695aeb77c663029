//! Scalar programs, interpreted a block of elements at a time so that each step is a vector loop.

mod accumulator;
mod across_lines;
mod block;
mod bytes;
mod evaluate;
mod functions;
mod fused;
mod fusion;
mod loops;
mod normalize;
mod peephole;
mod reduce;
mod softmax;

use std::sync::Arc;

pub(crate) use block::LineLayout;
pub(crate) use evaluate::Evaluation;

use crate::element::Element;
use crate::host::memory::CACHE_LINE;
use crate::simd::MAX_LANES;

/// Functions of one value that have a vector form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Abs,
    Neg,
    Floor,
    /// Ties go to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Tanh,
    Sigmoid,
    Gelu,
    GeluTanh,
}

/// Functions of two values of one type that have a vector form. Comparisons give 1 or 0 in that type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers are truncated, and give 0 when divided by 0. So do both remainders.
    Div,
    /// The remainder with the dividend's sign.
    Rem,
    /// The remainder of integers with the divisor's sign.
    Mod,
    Pow,
    /// A count that is negative or too large shifts every bit out.
    ShiftLeft,
    ShiftRight,
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    Equal,
    /// Of values in float lanes.
    NotEqual,
    Less,
    BitAnd,
    BitOr,
    BitXor,
}

/// Ways to reduce many values to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReduceOp {
    Sum,
    Mean,
    Product,
    /// NaN if any value is.
    Max,
    /// NaN if any value is.
    Min,
}

/// One value of any type. Booleans are the floats 0 and 1; a `U64` is an `Int` with the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Float(f64),
    Int(i64),
}

impl Number {
    /// Its value, which is rounded if it is a large integer.
    pub fn float(self) -> f64 {
        match self {
            Number::Float(value) => value,
            Number::Int(value) => value as f64,
        }
    }

    fn int(self) -> i64 {
        match self {
            Number::Float(value) => value as i64,
            Number::Int(value) => value,
        }
    }
}

/// The result of one step of a program under construction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub(crate) usize);

/// A constant, repeated to fill the widest vector of its lane type.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct Repeated([u64; MAX_LANES]);

impl Repeated {
    fn new(number: Number, lane: Element) -> Repeated {
        let bits = match lane {
            Element::F32 => (number.float() as f32).to_bits().into(),
            Element::F64 => number.float().to_bits(),
            _ => number.int() as u64,
        };
        let ones = u64::MAX >> (64 - 8 * lane.size());
        // The quotient has a 1 in the lowest bit of each lane.
        Repeated([(bits & ones) * (u64::MAX / ones); MAX_LANES])
    }
}

type Function = dyn Fn(Number, Number) -> Number + Send + Sync;

#[derive(Clone)]
pub(crate) enum Opcode {
    Input(usize),
    Constant(Number, Box<Repeated>),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compound(functions::Compound),
    Fused(fused::Fused),
    Select,
    Cast,
    Reduce(ReduceOp),
    Normalize { epsilon: f32, centers: bool },
    Softmax { takes_logarithm: bool },
    Call(Arc<Function>),
}

#[derive(Clone)]
pub(crate) struct Step {
    pub opcode: Opcode,
    /// Earlier steps.
    pub operands: Vec<usize>,
    pub element: Element,
    register: usize,
    /// Whether it is a vector operation whose operands and result are all in float lanes.
    is_on_floats: bool,
    /// Whether it is held as its own type, and not in that type's [lanes](Element::lane).
    is_as_stored: bool,
}

impl Step {
    #[inline(always)]
    fn lane(&self) -> Element {
        if self.is_as_stored { self.element } else { self.element.lane() }
    }

    /// Roughly the vector operations for one element.
    fn cost(&self) -> usize {
        match &self.opcode {
            Opcode::Constant(..) => 0,
            Opcode::Input(_) => 3,
            Opcode::Unary(UnaryOp::Abs | UnaryOp::Neg | UnaryOp::Floor | UnaryOp::Round) => 1,
            Opcode::Unary(_) | Opcode::Compound(_) | Opcode::Normalize { .. } => 8,
            Opcode::Softmax { .. } => 12,
            Opcode::Binary(BinaryOp::Pow | BinaryOp::Rem | BinaryOp::Mod) => 60,
            Opcode::Call(_) => 500,
            Opcode::Fused(fused) => fused.cost,
            _ => 1,
        }
    }
}

/// Builds a [`Program`]. A method that returns `None` has no vector form for those types: use
/// [`call`](Self::call) instead.
///
/// Half and bf16 values are computed in `f32` and rounded only by a cast or the final store. Integers wrap.
#[derive(Clone, Default)]
pub struct ProgramBuilder {
    pub(crate) steps: Vec<Step>,
}

impl ProgramBuilder {
    pub(crate) fn push(&mut self, opcode: Opcode, operands: &[Value], element: Element) -> Value {
        let mut elements = operands.iter().map(|&value| self.element(value)).chain([element]);
        let is_on_floats =
            elements.all(|element| element.lane() == Element::F32) && !matches!(opcode, Opcode::Call(_));
        let operands = operands.iter().map(|value| value.0).collect();
        self.steps.push(Step { opcode, operands, element, register: 0, is_on_floats, is_as_stored: false });
        Value(self.steps.len() - 1)
    }

    /// The type of `value`.
    pub fn element(&self, value: Value) -> Element {
        self.steps[value.0].element
    }

    /// The element of the input with this index.
    pub fn input(&mut self, index: usize, element: Element) -> Value {
        self.push(Opcode::Input(index), &[], element)
    }

    /// A constant that `element` can hold.
    pub fn constant(&mut self, number: Number, element: Element) -> Value {
        self.push(Opcode::Constant(number, Box::new(Repeated::new(number, element.lane()))), &[], element)
    }

    /// `op(a)`.
    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Option<Value> {
        let element = self.element(a);
        let supported = element.widens_to_f32()
            || (element == Element::F64
                && matches!(
                    op,
                    UnaryOp::Abs | UnaryOp::Neg | UnaryOp::Sqrt | UnaryOp::Floor | UnaryOp::Round
                ))
            || (element.is_integer() && matches!(op, UnaryOp::Abs | UnaryOp::Neg));
        supported.then(|| self.push(Opcode::Unary(op), &[a], element))
    }

    /// `op(a, b)`, for values of one type.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::*;
        let element = self.element(a);
        let supported = match element {
            _ if op == NotEqual => element == Element::Bool || element.widens_to_f32(),
            Element::Bool => matches!(op, Mul | Max | Min | Equal | Less),
            _ if element.is_integer() => op != Pow,
            Element::F64 => matches!(op, Add | Sub | Mul | Div | Max | Min | Equal | Less),
            _ => !matches!(op, Mod | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight),
        };
        let other = self.element(b);
        (supported && (other == element || (other.widens_to_f32() && element.widens_to_f32())))
            .then(|| self.push(Opcode::Binary(op), &[a, b], element))
    }

    /// `yes` where `condition` is not zero, else `no`, which has the same type.
    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Value {
        assert_eq!(self.element(yes).lane(), self.element(no).lane());
        let in_float_lanes = self.element(condition).lane() == Element::F32;
        let condition =
            if in_float_lanes { condition } else { self.push(Opcode::Cast, &[condition], Element::Bool) };
        self.push(Opcode::Select, &[condition, yes, no], self.element(yes))
    }

    /// Floats round to nearest even; integers wrap; floats become integers by truncating and
    /// saturating, NaN giving 0; anything but zero is true.
    pub fn cast(&mut self, a: Value, to: Element) -> Option<Value> {
        use Element::*;
        let from = self.element(a);
        let supported = match (from, to) {
            _ if from == to && from != F16 && from != BF16 => return Some(a),
            // The first step rounds to odd in float lanes, so that the second rounds as if it had the double.
            (F64, F16 | BF16) => {
                let odd = self.push(Opcode::Cast, &[a], to);
                return Some(self.push(Opcode::Cast, &[odd], to));
            }
            // Rounding twice could miss the nearest value.
            (_, BF16) => from.lane() == F32,
            _ => true,
        };
        supported.then(|| self.push(Opcode::Cast, &[a], to))
    }

    /// Reduces `a` over the kernel's axes, and repeats the result along them.
    pub fn reduce(&mut self, op: ReduceOp, a: Value) -> Option<Value> {
        let element = self.element(a);
        let supported = element != Element::Bool || !matches!(op, ReduceOp::Sum | ReduceOp::Mean);
        supported.then(|| self.push(Opcode::Reduce(op), &[a], element))
    }

    /// `d / sqrt(mean(d²) + epsilon) * scale + bias` over the kernel's axes, where `d` is `x - mean(x)` if
    /// `centers` and otherwise `x`.
    pub fn normalize(&mut self, [x, scale, bias]: [Value; 3], epsilon: f32, centers: bool) -> Option<Value> {
        let supported = [x, scale, bias].iter().all(|&value| self.element(value).widens_to_f32());
        supported
            .then(|| self.push(Opcode::Normalize { epsilon, centers }, &[x, scale, bias], self.element(x)))
    }

    /// Softmax over the kernel's axes, or its logarithm.
    pub fn softmax(&mut self, x: Value, takes_logarithm: bool) -> Option<Value> {
        let element = self.element(x);
        element.widens_to_f32().then(|| self.push(Opcode::Softmax { takes_logarithm }, &[x], element))
    }

    /// `function(a, b)`, called for one element at a time. It must give a value that `element` can hold.
    pub fn call(
        &mut self,
        [a, b]: [Value; 2],
        element: Element,
        function: impl Fn(Number, Number) -> Number + Send + Sync + 'static,
    ) -> Value {
        self.push(Opcode::Call(Arc::new(function)), &[a, b], element)
    }

    /// The program that computes `result`.
    pub fn finish(mut self, result: Value) -> Program {
        self.steps.truncate(result.0 + 1);
        let mut last_use: Vec<Option<usize>> = vec![None; self.steps.len()];
        last_use[result.0] = Some(usize::MAX);
        for (index, step) in self.steps.iter().enumerate().rev() {
            for &operand in &step.operands {
                last_use[operand] = last_use[operand].or(last_use[index].map(|_| index));
            }
        }

        let (mut steps, mut renumbered): (Vec<Step>, Vec<usize>) = (Vec::new(), Vec::new());
        let (mut free, mut registers): (Vec<usize>, usize) = (Vec::new(), 0);
        for (index, mut step) in self.steps.into_iter().enumerate() {
            renumbered.push(steps.len());
            if last_use[index].is_none() {
                continue;
            }
            // Operands are released afterwards: a result may be wider than the value it would overwrite.
            if !matches!(step.opcode, Opcode::Constant(..)) {
                step.register = free.pop().unwrap_or(registers);
                registers = registers.max(step.register + 1);
            }
            for operand in &mut step.operands {
                let source = &steps[renumbered[*operand]];
                let dies =
                    last_use[*operand] == Some(index) && !matches!(source.opcode, Opcode::Constant(..));
                if dies && !free.contains(&source.register) {
                    free.push(source.register);
                }
                *operand = renumbered[*operand];
            }
            steps.push(step);
        }
        let lane_bytes = steps.iter().map(|step| step.lane().size()).max().unwrap_or(4);
        Program { steps, registers, lane_bytes }
    }
}

/// A straight list of steps whose last one is the result. A kernel runs its [optimized](Self::optimized) form.
#[derive(Clone)]
pub struct Program {
    pub(crate) steps: Vec<Step>,
    registers: usize,
    lane_bytes: usize,
}

impl Program {
    /// The program that gives input 0.
    pub fn identity(element: Element) -> Program {
        let mut builder = ProgramBuilder::default();
        let input = builder.input(0, element);
        builder.finish(input)
    }

    /// The lane type in which the last step leaves a result that is to be stored as `element`.
    #[inline(always)]
    fn lane_of(&self, element: Element) -> Element {
        if self.steps[self.steps.len() - 1].is_as_stored { element } else { element.lane() }
    }

    /// Whether it passes over a block once at most, so that the block need not stay in the first-level cache.
    pub(crate) fn is_one_pass(&self) -> bool {
        let reads_in_place = |step: &Step| match step.opcode {
            Opcode::Constant(..) => true,
            Opcode::Input(_) => step.lane() == step.element,
            _ => false,
        };
        self.steps[..self.steps.len() - 1].iter().all(reads_in_place)
    }

    /// Whether it only reduces an input that it reads in place.
    pub(crate) fn is_one_reduction(&self) -> bool {
        self.is_one_pass() && matches!(self.steps[..], [_, Step { opcode: Opcode::Reduce(_), .. }])
    }

    /// Whether it can run in the layout [`LineLayout::AcrossRows`].
    pub(crate) fn can_reduce_across_rows(&self) -> bool {
        self.steps.iter().all(|step| match step.opcode {
            Opcode::Reduce(op) => op != ReduceOp::Product && step.is_on_floats,
            Opcode::Normalize { .. } | Opcode::Softmax { .. } => false,
            _ => true,
        })
    }

    /// The size of its widest lanes.
    pub(crate) fn lane_bytes(&self) -> usize {
        self.lane_bytes
    }

    pub(crate) fn is_identity(&self) -> bool {
        matches!(self.steps[..], [Step { opcode: Opcode::Input(0), .. }])
    }

    /// Roughly the vector operations for one element.
    pub(crate) fn cost(&self) -> usize {
        3 + self.steps.iter().map(Step::cost).sum::<usize>()
    }

    /// One spare line keeps registers from falling on the same cache sets.
    fn register_bytes(&self, elements: usize) -> usize {
        elements.next_multiple_of(MAX_LANES) * self.lane_bytes + CACHE_LINE
    }

    fn table_bytes(&self) -> usize {
        (self.steps.len() * size_of::<block::Lanes>()).next_multiple_of(CACHE_LINE)
    }

    /// The scratch memory for blocks of up to `elements` elements: a multiple of a cache line.
    pub(crate) fn scratch_bytes(&self, elements: usize) -> usize {
        self.table_bytes() + self.registers * self.register_bytes(elements)
    }
}
