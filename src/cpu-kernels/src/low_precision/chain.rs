//! The start of a low-precision product's epilogue, applied to a block of sums in the first-level cache: zero-point
//! terms, scales, bias, residual, clamp and requantizing. Each link rounds as its step of the program does.

use super::multiply::GROUP;
use crate::element::Element::{self, BF16, F32, I8, I32, U8};
use crate::program::{BinaryOp, Number, Opcode, Program, ProgramBuilder, Step, UnaryOp, Value};
use crate::simd::{MAX_LANES, Simd, SimdOp};
use crate::tile::{CopyTile, Tile, widen_bf16};
use crate::walk::{Origins, Region, Walk};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    AddIntegers,
    SubIntegers,
    Add,
    Mul,
    Div,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    ToFloat,
    /// `ToFloat`, times one operand of the walk, plus another. Both are the same in every row.
    ScaleAndBias {
        scale: usize,
        bias: usize,
    },
    Round,
    NanToZero,
    Max(f32),
    Min(f32),
    WithConstant(Operator, f32),
    /// With an operand of the walk that has contiguous rows, or one value for each row.
    With(Operator, usize),
    /// Adds an operand of the walk that has contiguous rows of bf16.
    AddBf16(usize),
    /// Adds `(byte - zero) · scale` of an operand of the walk.
    AddDequantized {
        operand: usize,
        zero: f32,
        scale: f32,
    },
}

/// The leading steps of an epilogue that have a [`Link`], each applied in one pass over a block of sums.
pub(super) struct Chain {
    links: Vec<Link>,
    /// The type of the chain's result. Bytes are rounded and saturated as they are stored.
    pub element: Element,
    /// A lower bound and then a factor, which are applied to bytes as they are stored.
    low_and_factor: [f32; 2],
    /// What follows, with that result as its input 0. Without it, the chain writes the output.
    pub rest: Option<Program>,
}

/// The type that `step` is computed in. Only a cast or the final store rounds to bf16.
fn computed(step: &Step) -> Element {
    if step.element == BF16 { F32 } else { step.element }
}

fn float_constant(step: &Step) -> Option<f32> {
    let Opcode::Constant(Number::Float(value), _) = step.opcode else { return None };
    (computed(step) == F32 && !value.is_nan()).then_some(value as f32)
}

/// The operand of the walk that `step` reads, if it is `stored` so and its column stride is one of `strides`.
fn operand(step: &Step, walk: &Walk, stored: Element, strides: &[usize]) -> Option<usize> {
    let Opcode::Input(input @ 1..) = step.opcode else { return None };
    let operand = input + 1;
    let fits = walk.columns.len == 1 || strides.contains(&walk.columns.strides[operand]);
    (fits && walk.elements[operand] == stored).then_some(operand)
}

/// The link that adds step `index`, if that is dequantized bytes.
fn dequantized(steps: &[Step], mut index: usize, walk: &Walk) -> Option<Link> {
    // Steps back over `op` with a constant, if that is what comes next, and gives the constant.
    let mut constant_of = |op: BinaryOp| {
        let Step { opcode: Opcode::Binary(found), operands, .. } = &steps[index] else { return None };
        let constant = float_constant(&steps[operands[1]]).filter(|_| *found == op)?;
        index = operands[0];
        Some(constant)
    };
    let scale = constant_of(BinaryOp::Mul).unwrap_or(1.0);
    let zero = constant_of(BinaryOp::Sub).unwrap_or(0.0);
    let (Opcode::Cast, F32) = (&steps[index].opcode, steps[index].element) else { return None };
    let bytes = Some(&steps[steps[index].operands[0]]).filter(|bytes| bytes.element.is_byte())?;
    Some(Link::AddDequantized { operand: operand(bytes, walk, bytes.element, &[1])?, zero, scale })
}

/// The link for step `user`, which reads step `value`.
fn link(steps: &[Step], value: usize, user: usize, walk: &Walk) -> Option<Link> {
    let (Step { opcode, operands, .. }, element) = (&steps[user], computed(&steps[user]));
    let (op, is_first) = match (opcode, steps[value].element, steps[user].element) {
        (Opcode::Cast, I32, F32) => return Some(Link::ToFloat),
        (Opcode::Unary(UnaryOp::Round), F32, F32) => return Some(Link::Round),
        (&Opcode::Binary(op), ..) => (op, operands[0] == value),
        _ => return None,
    };
    let other_index = operands[usize::from(is_first)];
    let (other, constant) = (&steps[other_index], float_constant(&steps[other_index]));
    let operator = match (op, element) {
        (BinaryOp::Add, I32) => Operator::AddIntegers,
        (BinaryOp::Sub, I32) if is_first => Operator::SubIntegers,
        (BinaryOp::Add, F32) => Operator::Add,
        (BinaryOp::Mul, F32) => Operator::Mul,
        (BinaryOp::Div, F32) if is_first => Operator::Div,
        (BinaryOp::Sub, F32) if is_first => return Some(Link::WithConstant(Operator::Add, -constant?)),
        (BinaryOp::Max, F32) => return constant.map(Link::Max),
        (BinaryOp::Min, F32) => return constant.map(Link::Min),
        _ => return None,
    };
    (constant.map(|constant| Link::WithConstant(operator, constant)))
        .or_else(|| operand(other, walk, element, &[0, 1]).map(|operand| Link::With(operator, operand)))
        .or_else(|| operand(other, walk, BF16, &[1]).map(Link::AddBf16).filter(|_| operator == Operator::Add))
        .or_else(|| dequantized(steps, other_index, walk).filter(|_| operator == Operator::Add))
}

/// Whether these links leave whole numbers, for which rounding and truncating agree.
fn is_whole(links: &[Link]) -> bool {
    match links.split_last() {
        Some((Link::Round | Link::ToFloat, _)) => true,
        Some((Link::NanToZero, earlier)) => is_whole(earlier),
        Some((Link::WithConstant(Operator::Add, x) | Link::Max(x) | Link::Min(x), earlier)) => {
            x.fract() == 0.0 && is_whole(earlier)
        }
        _ => false,
    }
}

impl Chain {
    /// `walk` has the two factors, the program's inputs from 1 on, and the output.
    pub(super) fn new(program: &Program, walk: &Walk, sums: Element) -> Chain {
        let (steps, mut links) = (&program.steps, Vec::new());
        let only = |matches: &dyn Fn(&Step) -> bool| {
            let mut found = (0..steps.len()).filter(|&index| matches(&steps[index]));
            found.next().filter(|_| found.next().is_none())
        };
        let output = walk.output();
        let Some(mut value) = only(&|step| matches!(step.opcode, Opcode::Input(0))) else {
            return Chain::of(links, sums, Some(program.clone().optimized(walk.elements[output])), walk);
        };
        let mut element = sums;
        let has_plain_rows = walk.columns.len == 1 || walk.columns.strides[output] == 1;
        while let Some(user) = only(&|step| step.operands.contains(&value)) {
            let (step, is_last) = (&steps[user], user + 1 == steps.len());
            if matches!(step.opcode, Opcode::Cast) && step.element.is_byte() && is_whole(&links) {
                if is_last && has_plain_rows {
                    links.pop_if(|link| *link == Link::Round);
                    return Chain::of(links, step.element, None, walk);
                }
                // The model quantizes here only to dequantize at once, so the bytes need never be made.
                let dequantizes =
                    |&next: &usize| matches!(steps[next].opcode, Opcode::Cast) && steps[next].element == F32;
                let Some(next) = only(&|step| step.operands.contains(&user)).filter(dequantizes) else {
                    break;
                };
                let low = if step.element == U8 { 0.0 } else { -128.0 };
                links.extend([Link::NanToZero, Link::Max(low), Link::Min(low + 255.0)]);
                value = next;
                continue;
            }
            let Some(link) = link(steps, value, user, walk) else { break };
            links.push(link);
            (value, element) = (user, computed(step));
        }
        let can_store = walk.elements[output] == element || (element, walk.elements[output]) == (F32, BF16);
        if value + 1 == steps.len() && has_plain_rows && can_store {
            return Chain::of(links, element, None, walk);
        }
        let mut rest = ProgramBuilder { steps: steps.clone() };
        (rest.steps[value].opcode, rest.steps[value].operands) = (Opcode::Input(0), Vec::new());
        let rest = rest.finish(Value(steps.len() - 1)).optimized(walk.elements[output]);
        Chain::of(links, element, Some(rest), walk)
    }

    /// Each link is a pass over the block, so the usual neighbours are joined.
    fn of(mut links: Vec<Link>, element: Element, rest: Option<Program>, walk: &Walk) -> Chain {
        let is_row = |operand: usize| walk.rows.strides[operand] == 0 && walk.columns.strides[operand] == 1;
        if let Some(at) = links.iter().position(|&link| link == Link::ToFloat)
            && let [_, Link::With(Operator::Mul, scale), Link::With(Operator::Add, bias), ..] = links[at..]
            && is_row(scale)
            && is_row(bias)
        {
            links.splice(at..at + 3, [Link::ScaleAndBias { scale, bias }]);
        }
        let mut low_and_factor = [f32::NEG_INFINITY, 1.0];
        if let (true, Some(&Link::WithConstant(Operator::Mul, factor))) = (element.is_byte(), links.last()) {
            (low_and_factor[1], _) = (factor, links.pop());
        }
        if let (true, Some(&Link::Max(low))) = (element.is_byte(), links.last()) {
            (low_and_factor[0], _) = (low, links.pop());
        }
        Chain { links, element, low_and_factor, rest }
    }
}

/// Applies a chain to `region` of the current matrix, whose sums are rows of [`GROUP`].
pub(super) struct Application<'a> {
    pub chain: &'a Chain,
    pub walk: &'a Walk,
    pub origins: &'a Origins,
    pub region: Region,
    pub sums: *mut f32,
    /// Where the region's results go.
    pub to: Tile,
}

impl Application<'_> {
    /// `IS_WHOLE` says that the region has a whole group of columns.
    #[inline(always)]
    unsafe fn apply<S: Simd, const IS_WHOLE: bool>(&self, s: S) {
        let Application { chain, walk, origins, region, sums, to } = *self;
        let columns = if IS_WHOLE { GROUP } else { region.columns };
        let tile = |operand: usize| walk.matrix(origins, operand).at(region.row, region.column);
        // SAFETY: the sums have whole vectors, and only the region's columns of anything else are touched.
        unsafe {
            macro_rules! each {
                (|$value:ident, $row:ident, $at:ident| $result:expr) => {
                    for $row in 0..region.rows {
                        for vector in 0..columns.div_ceil(S::LANES) {
                            let $at = vector * S::LANES;
                            let $value = s.load(sums.add($row * GROUP + $at));
                            s.store(sums.add($row * GROUP + $at), $result);
                        }
                    }
                };
            }
            macro_rules! operate {
                ($operator:expr, |$row:ident, $at:ident| $other:expr) => {
                    match $operator {
                        Operator::AddIntegers => each!(|x, $row, $at| s.add_integers(x, $other)),
                        Operator::SubIntegers => each!(|x, $row, $at| s.sub_integers(x, $other)),
                        Operator::Add => each!(|x, $row, $at| s.add(x, $other)),
                        Operator::Mul => each!(|x, $row, $at| s.mul(x, $other)),
                        Operator::Div => each!(|x, $row, $at| s.div(x, $other)),
                    }
                };
            }
            for &link in &chain.links {
                match link {
                    Link::ToFloat => each!(|x, _row, _at| s.integers_to_floats(x)),
                    Link::ScaleAndBias { scale, bias } => {
                        let (scale, bias) = (tile(scale).row::<f32>(0), tile(bias).row::<f32>(0));
                        each!(|x, _row, at| {
                            let scaled =
                                s.mul(s.integers_to_floats(x), s.load_first(scale.add(at), columns - at));
                            s.add(scaled, s.load_first(bias.add(at), columns - at))
                        });
                    }
                    Link::Round => each!(|x, _row, _at| s.round(x)),
                    Link::NanToZero => each!(|x, _row, _at| s.select(s.equal(x, x), x, s.zero())),
                    Link::Max(low) => each!(|x, _row, _at| s.max(s.splat(low), x)),
                    Link::Min(high) => each!(|x, _row, _at| s.min(s.splat(high), x)),
                    Link::WithConstant(operator, constant) => {
                        operate!(operator, |_row, _at| s.splat(constant))
                    }
                    Link::With(operator, operand) => match tile(operand) {
                        other if other.column_stride == 0 => {
                            operate!(operator, |row, _at| s.splat(*other.row(row)))
                        }
                        other => operate!(operator, |row, at| s
                            .load_first(other.row::<f32>(row).add(at), columns - at)),
                    },
                    Link::AddBf16(operand) => {
                        let other = tile(operand);
                        for row in 0..region.rows {
                            let sums = std::slice::from_raw_parts_mut(sums.add(row * GROUP), columns);
                            add_bf16(sums, std::slice::from_raw_parts(other.row(row), columns));
                        }
                    }
                    Link::AddDequantized { operand, zero, scale } => {
                        let (bytes, scale) = (tile(operand), s.splat(scale));
                        macro_rules! load {
                            ($signed:literal, $row:ident, $at:ident) => {
                                load_bytes::<S, $signed>(s, bytes.row::<u8>($row).add($at), columns - $at)
                            };
                        }
                        match (bytes.element, s.splat(zero)) {
                            (U8, _) if zero == 0.0 => {
                                each!(|x, row, at| s.add(x, s.mul(load!(false, row, at), scale)))
                            }
                            (U8, zero) => {
                                each!(|x, row, at| s.add(x, s.mul(s.sub(load!(false, row, at), zero), scale)))
                            }
                            (_, zero) => {
                                each!(|x, row, at| s.add(x, s.mul(s.sub(load!(true, row, at), zero), scale)))
                            }
                        }
                    }
                }
            }
            match chain.element {
                U8 => self.store_bytes::<S, false>(s, columns),
                I8 => self.store_bytes::<S, true>(s, columns),
                _ if to.start == sums.cast() => {}
                _ => {
                    // Integers are copied as the floats that have their bits.
                    let element = if to.element == BF16 { BF16 } else { F32 };
                    let (from, to) = (Tile::of_floats(sums, GROUP), Tile { element, column_stride: 1, ..to });
                    s.call(CopyTile { from, to, rows: region.rows, columns });
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store_bytes<S: Simd, const SIGNED: bool>(&self, s: S, columns: usize) {
        let ([low, factor], &Application { sums, to, .. }) = (self.chain.low_and_factor, self);
        let (low, factor, width) = (s.splat(low), s.splat(factor), 4 * S::LANES);
        for row in 0..self.region.rows {
            for part in 0..columns.div_ceil(width) {
                let (at, mut four) = (part * width, [low; 4]);
                // SAFETY: a row of sums has a whole group, and only the region's columns are written.
                unsafe {
                    for (v, value) in four.iter_mut().enumerate() {
                        *value = s.mul(s.max(low, s.load(sums.add(row * GROUP + at + v * S::LANES))), factor);
                    }
                    if at + width <= columns {
                        s.store_bytes::<SIGNED>(to.row::<u8>(row).add(at), four);
                    } else {
                        let mut padded = [0; 4 * MAX_LANES];
                        s.store_bytes::<SIGNED>(padded.as_mut_ptr(), four);
                        to.row::<u8>(row).add(at).copy_from_nonoverlapping(padded.as_ptr(), columns - at);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add_bf16(sums: &mut [f32], terms: &[u16]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += widen_bf16(term);
    }
}

/// `min(count, LANES)` bytes as floats.
#[inline(always)]
unsafe fn load_bytes<S: Simd, const SIGNED: bool>(s: S, from: *const u8, count: usize) -> S::Vector {
    let mut padded = [0; MAX_LANES];
    // SAFETY: `from` is valid for the bytes read, and `padded` holds a whole vector.
    unsafe {
        if count >= S::LANES {
            return s.load_bytes::<SIGNED>(from);
        }
        from.copy_to_nonoverlapping(padded.as_mut_ptr(), count);
        s.load_bytes::<SIGNED>(padded.as_ptr())
    }
}

impl SimdOp for &Application<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        // SAFETY: each arm matches the region.
        unsafe {
            if self.region.columns == GROUP { self.apply::<S, true>(s) } else { self.apply::<S, false>(s) }
        }
    }
}
