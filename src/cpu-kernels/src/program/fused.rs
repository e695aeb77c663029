//! Runs several steps on floats in one pass, as an accumulator machine.
//!
//! The accumulator is eight vectors that stay in registers. Each instruction combines it with a value from memory, so
//! a step costs a load at most, and decoding is spread over the eight. Only a value that is read again is stored.
//!
//! Memory is addressed in groups of [`MAX_LANES`] lanes, since a value that repeats has only one such group.

use std::mem::MaybeUninit;

use super::block::{Lanes, VARIES, joined};
use crate::element::Element;
use crate::simd::{MAX_LANES, Simd, SimdOp, prefetch_near};

const VECTORS: usize = 8;
/// The most steps of a program that one fused step stands for.
pub(super) const MOST_STEPS: usize = 14;
/// A step reads three values at most.
const MOST_SLOTS: usize = 3 * MOST_STEPS;

/// What an instruction makes of the accumulator `a`, and of the values `b` and `c` in its slots.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Load,
    Store,
    /// For a cast that changes no lane.
    Keep,
    Abs,
    Neg,
    Floor,
    Round,
    Sqrt,
    Add,
    Sub,
    /// `b - a`
    ReversedSub,
    Mul,
    Div,
    /// `b / a`
    ReversedDiv,
    Max,
    Min,
    /// As `Max` and `Min`, where `b` is no NaN.
    AtLeast,
    AtMost,
    /// Two operations, with `b` and then `c`, for the cost of decoding one. Each rounds as it would alone.
    Clamp,
    MulAdd,
    SubMul,
    Equal,
    NotEqual,
    Less,
    Greater,
    GreaterOrEqual,
    /// `a` where it is above 0, and otherwise `a * b`.
    LeakyRelu,
    /// `b` where `a` is not zero, and otherwise `c`.
    Select,
    CastToBool,
    CastToU8,
    CastToI8,
}

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub operation: Operation,
    /// Slots number the step's operands, and then its temporaries.
    pub slots: [u8; 2],
}

/// The code of a fused step. It starts with a load, and leaves the result in the accumulator.
#[derive(Clone)]
pub(crate) struct Fused {
    pub(super) instructions: Vec<Instruction>,
    pub(super) temporaries: usize,
    /// What the first load reads: floats, or booleans or bytes that no other instruction reads.
    pub(super) first_element: Element,
    /// That of the steps that it stands for.
    pub(super) cost: usize,
}

/// Room for the accumulator at any level.
#[repr(align(64))]
struct Buffer(#[expect(dead_code, reason = "it is reached through pointers")] [f32; VECTORS * MAX_LANES]);

/// A sequence of groups in memory.
#[derive(Clone, Copy)]
struct Groups {
    start: *mut u8,
    /// The distance between neighbours.
    stride: usize,
    /// As `stride`, but 0 for a [`Buffer`], which holds only the groups that are being computed.
    advance: usize,
    /// Whether all its groups are the same.
    repeats: bool,
}

impl Groups {
    /// The address of a vector of floats, counted from the start of group `first`.
    #[inline(always)]
    fn at<S: Simd, const IS_DENSE: bool>(self, first: usize, vector: usize) -> *mut f32 {
        let groups = if IS_DENSE { Self { stride: MAX_LANES, ..self } } else { self };
        self.start.cast::<f32>().wrapping_add(groups.offset::<S>(first, vector))
    }

    /// The same for groups of bytes.
    #[inline(always)]
    fn bytes_at<S: Simd>(self, first: usize, vector: usize) -> *const u8 {
        self.start.wrapping_add(self.offset::<S>(first, vector))
    }

    #[inline(always)]
    fn offset<S: Simd>(self, first: usize, vector: usize) -> usize {
        let lane = vector * S::LANES;
        first * self.advance + lane / MAX_LANES * self.stride + lane % MAX_LANES
    }

    #[inline(always)]
    fn of_buffer(buffer: &mut MaybeUninit<Buffer>) -> Self {
        Self { start: buffer.as_mut_ptr().cast(), stride: MAX_LANES, advance: 0, repeats: false }
    }
}

/// A fused step on `lines` lines of `len` lanes. The operands and `to` are valid up to the next multiple of
/// [`MAX_LANES`].
pub(super) struct FusedStep<'a> {
    pub fused: &'a Fused,
    /// The values of the program's earlier steps, and which of them this one reads.
    pub table: &'a [Lanes],
    pub operands: &'a [usize],
    pub to: Lanes,
    /// What `to` holds: floats, booleans or bytes.
    pub element: Element,
    pub lines: usize,
    pub len: usize,
    /// Memory that is fetched meanwhile, and how many bytes of it for each lane.
    pub upcoming: (*const u8, usize),
}

impl SimdOp for &FusedStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &FusedStep { fused, table, operands, to, element, .. } = self;
        let (lines, len) = joined(operands.iter().map(|&step| &table[step]), &to, self.lines, self.len);
        let in_line = len / MAX_LANES;
        // Short lines would not fill the accumulator, so it then takes one group from each of several lines.
        let goes_down = lines > in_line;
        let (sequences, count) = if goes_down { (in_line, lines) } else { (lines, in_line) };
        let groups_of = |lanes: &Lanes, size: usize, sequence: usize| {
            let (along, down) = (MAX_LANES & lanes.mask, lanes.line_stride);
            let (stride, spacing) = if goes_down { (down, along) } else { (along, down) };
            Groups {
                start: lanes.start.wrapping_add(sequence * spacing * size),
                stride,
                advance: stride,
                repeats: stride == 0,
            }
        };

        let mut buffers = [const { MaybeUninit::<Buffer>::uninit() }; MOST_SLOTS];
        let mut slots = [MaybeUninit::<Groups>::uninit(); MOST_SLOTS];
        for slot in operands.len()..operands.len() + fused.temporaries {
            slots[slot].write(Groups::of_buffer(&mut buffers[slot]));
        }
        let (mut upcoming, group_bytes) = (self.upcoming.0, self.upcoming.1 * MAX_LANES);
        let at_once = VECTORS * S::LANES / MAX_LANES;
        let is_dense = !goes_down && count >= at_once;
        let machine = Machine::new(fused, slots.as_mut_ptr().cast(), element);
        for sequence in 0..sequences {
            // SAFETY: every slot that the instructions name is set before they run, and all have `count` groups.
            unsafe {
                for (slot, &step) in operands.iter().enumerate() {
                    let holds_bytes = slot == machine.first_slot && fused.first_element != Element::F32;
                    let mut groups =
                        groups_of(&table[step], if holds_bytes { 1 } else { size_of::<f32>() }, sequence);
                    // A value that repeats is spread over a buffer, so that all slots have one stride.
                    if is_dense && table[step].mask != VARIES && !holds_bytes {
                        let spread = Groups::of_buffer(&mut buffers[slot]);
                        for v in 0..VECTORS {
                            s.store(spread.at::<S, true>(0, v), s.load(groups.at::<S, false>(0, v)));
                        }
                        groups = Groups { repeats: true, ..spread };
                    }
                    *machine.slots.add(slot) = groups;
                }
                let (to, mut first) = (groups_of(&to, element.size(), sequence), 0);
                macro_rules! fill_accumulator {
                    ($is_dense:literal) => {
                        while first + at_once <= count {
                            for _ in 0..at_once {
                                prefetch_near(upcoming);
                                upcoming = upcoming.wrapping_add(group_bytes);
                            }
                            machine.execute::<S, true, $is_dense>(s, to, first);
                            first += at_once;
                        }
                    };
                }
                if is_dense {
                    fill_accumulator!(true)
                } else {
                    fill_accumulator!(false)
                }
                for first in first..count {
                    machine.execute::<S, false, false>(s, to, first);
                }
            }
        }
    }
}

/// `a` truncated and held within a byte's range, with 0 for NaN.
#[inline(always)]
fn cast_to_byte<S: Simd>(s: S, a: S::Vector, lowest: f32) -> S::Vector {
    let held = s.min(s.splat(lowest + 255.0), s.max(s.splat(lowest), a));
    // The sum turns -0 into 0.
    s.add(s.select(s.equal(a, a), s.truncate(held), s.zero()), s.zero())
}

/// A fused step's code, with what is the same for all groups settled beforehand.
struct Machine<'a> {
    slots: *mut Groups,
    /// The slot that is loaded first.
    first_slot: usize,
    first_element: Element,
    instructions: &'a [Instruction],
    /// What the result is stored as.
    element: Element,
    ends_with_comparison: bool,
}

impl<'a> Machine<'a> {
    #[inline(always)]
    fn new(fused: &'a Fused, slots: *mut Groups, element: Element) -> Self {
        use Operation::*;
        let (all, last) =
            (&fused.instructions[..], fused.instructions[fused.instructions.len() - 1].operation);
        // Storing bytes casts them.
        let end = all.len() - usize::from(element.is_byte() && matches!(last, CastToU8 | CastToI8));
        let ends_with_comparison =
            matches!(last, Equal | NotEqual | Less | Greater | GreaterOrEqual | CastToBool);
        Self {
            slots,
            first_slot: all[0].slots[0].into(),
            first_element: fused.first_element,
            instructions: &all[1..end],
            element,
            ends_with_comparison,
        }
    }

    /// Computes the groups from `first` on: as many as fill the accumulator if `IS_FULL`, and otherwise one. `IS_DENSE`
    /// says that groups follow one another in every slot and in `to`.
    ///
    /// # Safety
    /// Those groups exist in `to` and in every slot that an instruction names.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the accumulator in registers")]
    unsafe fn execute<S: Simd, const IS_FULL: bool, const IS_DENSE: bool>(
        &self,
        s: S,
        to: Groups,
        first: usize,
    ) {
        let &Machine { slots, element, .. } = self;
        let vectors = if IS_FULL { VECTORS } else { MAX_LANES / S::LANES };
        let (zero, one) = (s.zero(), s.splat(1.0));
        let mut accumulator = [zero; VECTORS];
        // SAFETY: the caller's guarantee, and a store's slot is a temporary, which holds the accumulator.
        unsafe {
            let source = *slots.add(self.first_slot);
            macro_rules! load {
                (|$v:ident| $value:expr) => {
                    for $v in 0..vectors {
                        accumulator[$v] = $value;
                    }
                };
            }
            match self.first_element {
                Element::F32 => load!(|v| s.load(source.at::<S, IS_DENSE>(first, v))),
                Element::I8 => load!(|v| s.load_bytes::<true>(source.bytes_at::<S>(first, v))),
                Element::U8 => load!(|v| s.load_bytes::<false>(source.bytes_at::<S>(first, v))),
                _ => load!(|v| s.min(one, s.load_bytes::<false>(source.bytes_at::<S>(first, v)))),
            }
            for &Instruction { operation, slots: [b, c] } in self.instructions {
                let b = *slots.add(b.into());
                macro_rules! each {
                    (|$a:pat_param, $b:ident| $value:expr) => {
                        for v in 0..vectors {
                            let ($a, $b) = (accumulator[v], s.load(b.at::<S, IS_DENSE>(first, v)));
                            accumulator[v] = $value;
                        }
                    };
                    (|$a:ident, $b:ident, $c:ident| $value:expr) => {{
                        let third = *slots.add(c.into());
                        // Constants are loaded once, since loads are what limits this loop.
                        if IS_DENSE && b.repeats && third.repeats {
                            for v in 0..vectors {
                                let at = v * S::LANES % MAX_LANES;
                                let ($a, $b) = (accumulator[v], s.load(b.start.cast::<f32>().add(at)));
                                let $c = s.load(third.start.cast::<f32>().add(at));
                                accumulator[v] = $value;
                            }
                            continue;
                        }
                        for v in 0..vectors {
                            let ($a, $b) = (accumulator[v], s.load(b.at::<S, IS_DENSE>(first, v)));
                            let $c = s.load(third.at::<S, IS_DENSE>(first, v));
                            accumulator[v] = $value;
                        }
                    }};
                    (|$a:ident| $value:expr) => {
                        for v in 0..vectors {
                            let $a = accumulator[v];
                            accumulator[v] = $value;
                        }
                    };
                }
                match operation {
                    Operation::Load => each!(|_, b| b),
                    Operation::Store => {
                        for v in 0..vectors {
                            s.store(b.start.cast::<f32>().add(v * S::LANES), accumulator[v]);
                        }
                    }
                    Operation::Keep => {}
                    Operation::Abs => each!(|a| s.abs(a)),
                    Operation::Neg => each!(|a| s.neg(a)),
                    Operation::Floor => each!(|a| s.floor(a)),
                    Operation::Round => each!(|a| s.round(a)),
                    Operation::Sqrt => each!(|a| s.sqrt(a)),
                    Operation::Add => each!(|a, b| s.add(a, b)),
                    Operation::Sub => each!(|a, b| s.sub(a, b)),
                    Operation::ReversedSub => each!(|a, b| s.sub(b, a)),
                    Operation::Mul => each!(|a, b| s.mul(a, b)),
                    Operation::Div => each!(|a, b| s.div(a, b)),
                    Operation::ReversedDiv => each!(|a, b| s.div(b, a)),
                    Operation::Max => each!(|a, b| s.max_or_nan(a, b)),
                    Operation::Min => each!(|a, b| s.min_or_nan(a, b)),
                    Operation::AtLeast => each!(|a, b| s.max(b, a)),
                    Operation::AtMost => each!(|a, b| s.min(b, a)),
                    Operation::Clamp => each!(|a, b, c| s.min(c, s.max(b, a))),
                    Operation::MulAdd => each!(|a, b, c| s.add(s.mul(a, b), c)),
                    Operation::SubMul => each!(|a, b, c| s.mul(s.sub(a, b), c)),
                    Operation::Equal => each!(|a, b| s.select(s.equal(a, b), one, zero)),
                    Operation::NotEqual => each!(|a, b| s.select(s.equal(a, b), zero, one)),
                    Operation::Less => each!(|a, b| s.select(s.less(a, b), one, zero)),
                    Operation::Greater => each!(|a, b| s.select(s.less(b, a), one, zero)),
                    Operation::GreaterOrEqual => {
                        each!(|a, b| s
                            .xor(s.select(s.less(b, a), one, zero), s.select(s.equal(a, b), one, zero)))
                    }
                    Operation::LeakyRelu => each!(|a, b| s.select(s.less(zero, a), a, s.mul(a, b))),
                    Operation::Select => each!(|a, b, c| s.select(s.equal(a, zero), c, b)),
                    Operation::CastToBool => each!(|a| s.select(s.equal(a, zero), zero, one)),
                    Operation::CastToU8 => each!(|a| cast_to_byte(s, a, 0.0)),
                    Operation::CastToI8 => each!(|a| cast_to_byte(s, a, -128.0)),
                }
            }
            if element == Element::F32 {
                for v in 0..vectors {
                    s.store(to.at::<S, IS_DENSE>(first, v), accumulator[v]);
                }
                return;
            }
            for v in 0..if self.ends_with_comparison { 0 } else { vectors } {
                let a = accumulator[v];
                let is_bool = element == Element::Bool;
                accumulator[v] = if is_bool { s.select(s.equal(a, zero), zero, one) } else { s.truncate(a) };
            }
            let mut bytes = MaybeUninit::<[u8; VECTORS * MAX_LANES]>::uninit();
            let is_direct = IS_DENSE || (IS_FULL && to.stride == MAX_LANES);
            let start = if is_direct { to.start.add(first * MAX_LANES) } else { bytes.as_mut_ptr().cast() };
            for (index, &values) in accumulator.as_chunks().0.iter().enumerate().take(vectors.div_ceil(4)) {
                match (element, start.add(index * 4 * S::LANES)) {
                    (Element::I8, at) => s.store_bytes::<true>(at, values),
                    (_, at) => s.store_bytes::<false>(at, values),
                }
            }
            for group in 0..if is_direct { 0 } else { vectors * S::LANES / MAX_LANES } {
                let place = to.start.add((first + group) * to.stride);
                place.copy_from_nonoverlapping(start.add(group * MAX_LANES), MAX_LANES);
            }
        }
    }
}
