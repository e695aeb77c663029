//! The eight vectors that a [fused step](super::fused) keeps in registers, and the operations on them.
//!
//! Memory is addressed in groups of [`MAX_LANES`] lanes, since a value that repeats has only one such group.

use std::mem::MaybeUninit;

use crate::element::Element;
use crate::simd::{MAX_LANES, Simd};

pub(super) const VECTORS: usize = 8;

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
    /// `a + b * c`, with the product rounded.
    AddProduct,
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

/// Room for the accumulator at any level.
#[repr(align(64))]
pub(super) struct Buffer(
    #[expect(dead_code, reason = "it is reached through pointers")] [f32; VECTORS * MAX_LANES],
);

/// A sequence of groups in memory.
#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub start: *mut u8,
    /// The distance between neighbours.
    pub stride: usize,
    /// As `stride`, but 0 for a [`Buffer`], which holds only the groups that are being computed.
    pub advance: usize,
    /// Whether all its groups are the same.
    pub repeats: bool,
}

impl Groups {
    /// The address of a vector of floats, counted from the start of group `first`.
    #[inline(always)]
    pub(super) fn at<S: Simd, const IS_DENSE: bool>(self, first: usize, vector: usize) -> *mut f32 {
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
    pub(super) fn of_buffer(buffer: &mut MaybeUninit<Buffer>) -> Self {
        Self { start: buffer.as_mut_ptr().cast(), stride: MAX_LANES, advance: 0, repeats: false }
    }
}

/// `a` truncated and held within a byte's range, with 0 for NaN.
#[inline(always)]
fn cast_to_byte<S: Simd>(s: S, a: S::Vector, lowest: f32) -> S::Vector {
    let held = s.min(s.splat(lowest + 255.0), s.max(s.splat(lowest), a));
    // The sum turns -0 into 0.
    s.add(s.select(s.equal(a, a), s.truncate(held), s.zero()), s.zero())
}

/// The values of the groups from `first` on: as many as fill all vectors if `IS_FULL`, and otherwise one. `IS_DENSE`
/// says that groups follow one another in all memory that it reads or writes.
pub(super) struct Accumulator<S: Simd, const IS_FULL: bool, const IS_DENSE: bool> {
    s: S,
    first: usize,
    values: [S::Vector; VECTORS],
}

#[expect(clippy::needless_range_loop, reason = "constant indices keep the accumulator in registers")]
impl<S: Simd, const IS_FULL: bool, const IS_DENSE: bool> Accumulator<S, IS_FULL, IS_DENSE> {
    const IN_USE: usize = if IS_FULL { VECTORS } else { MAX_LANES / S::LANES };

    /// # Safety
    /// The groups exist in `source`, which holds `element`: floats, booleans or bytes.
    #[inline(always)]
    pub(super) unsafe fn load(s: S, source: Groups, element: Element, first: usize) -> Self {
        let (vectors, one, mut accumulator) = (Self::IN_USE, s.splat(1.0), [s.zero(); VECTORS]);
        // SAFETY: the caller's guarantee.
        unsafe {
            macro_rules! load {
                (|$v:ident| $value:expr) => {
                    for $v in 0..vectors {
                        accumulator[$v] = $value;
                    }
                };
            }
            match element {
                Element::F32 => load!(|v| s.load(source.at::<S, IS_DENSE>(first, v))),
                Element::I8 => load!(|v| s.load_bytes::<true>(source.bytes_at::<S>(first, v))),
                Element::U8 => load!(|v| s.load_bytes::<false>(source.bytes_at::<S>(first, v))),
                _ => load!(|v| s.min(one, s.load_bytes::<false>(source.bytes_at::<S>(first, v)))),
            }
        }
        Self { s, first, values: accumulator }
    }

    /// # Safety
    /// The groups exist in each operand that `operation` reads. That of a store is a [`Buffer`].
    #[inline(always)]
    pub(super) unsafe fn apply(&mut self, operation: Operation, [b, third]: [Groups; 2]) {
        let (s, first, vectors, accumulator) = (self.s, self.first, Self::IN_USE, &mut self.values);
        let (zero, one) = (s.zero(), s.splat(1.0));
        // SAFETY: the caller's guarantees.
        unsafe {
            macro_rules! each {
                (|$a:pat_param, $b:ident| $value:expr) => {{
                    // Constants are loaded once, since loads are what limits this loop.
                    if IS_DENSE && b.repeats {
                        for v in 0..vectors {
                            let at = v * S::LANES % MAX_LANES;
                            let ($a, $b) = (accumulator[v], s.load(b.start.cast::<f32>().add(at)));
                            accumulator[v] = $value;
                        }
                        return;
                    }
                    for v in 0..vectors {
                        let ($a, $b) = (accumulator[v], s.load(b.at::<S, IS_DENSE>(first, v)));
                        accumulator[v] = $value;
                    }
                }};
                (|$a:ident, $b:ident, $c:ident| $value:expr) => {{
                    if IS_DENSE && b.repeats && third.repeats {
                        for v in 0..vectors {
                            let at = v * S::LANES % MAX_LANES;
                            let ($a, $b) = (accumulator[v], s.load(b.start.cast::<f32>().add(at)));
                            let $c = s.load(third.start.cast::<f32>().add(at));
                            accumulator[v] = $value;
                        }
                        return;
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
                Operation::AddProduct => each!(|a, b, c| s.add(a, s.mul(b, c))),
                Operation::Equal => each!(|a, b| s.select(s.equal(a, b), one, zero)),
                Operation::NotEqual => each!(|a, b| s.select(s.equal(a, b), zero, one)),
                Operation::Less => each!(|a, b| s.select(s.less(a, b), one, zero)),
                Operation::Greater => each!(|a, b| s.select(s.less(b, a), one, zero)),
                Operation::GreaterOrEqual => {
                    each!(|a, b| s.xor(s.select(s.less(b, a), one, zero), s.select(s.equal(a, b), one, zero)))
                }
                Operation::LeakyRelu => each!(|a, b| s.select(s.less(zero, a), a, s.mul(a, b))),
                Operation::Select => each!(|a, b, c| s.select(s.equal(a, zero), c, b)),
                Operation::CastToBool => each!(|a| s.select(s.equal(a, zero), zero, one)),
                Operation::CastToU8 => each!(|a| cast_to_byte(s, a, 0.0)),
                Operation::CastToI8 => each!(|a| cast_to_byte(s, a, -128.0)),
            }
        }
    }

    /// `is_comparison` says that the values are 0 or 1 already.
    ///
    /// # Safety
    /// The groups exist in `to`, which holds `element`: floats, booleans or bytes.
    #[inline(always)]
    pub(super) unsafe fn store(self, to: Groups, element: Element, is_comparison: bool) {
        let Self { s, first, values: mut accumulator } = self;
        let (vectors, zero, one) = (Self::IN_USE, s.zero(), s.splat(1.0));
        // SAFETY: the caller's guarantee.
        unsafe {
            if element == Element::F32 {
                for v in 0..vectors {
                    s.store(to.at::<S, IS_DENSE>(first, v), accumulator[v]);
                }
                return;
            }
            for v in 0..if is_comparison { 0 } else { vectors } {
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
