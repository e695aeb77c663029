//! Several vectors treated as one. A long chain of dependent operations, such as a polynomial, then
//! runs at the processor's throughput and not at its latency.

use super::Arithmetic;

#[derive(Clone, Copy)]
pub(crate) struct Interleaved<S, const N: usize>(pub S);

macro_rules! each_part {
    ($($name:ident($($operand:ident: $type:ident),+) -> $result:ident;)+) => {$(
        #[inline(always)]
        fn $name(self, $($operand: Self::$type),+) -> Self::$result {
            let mut parts = [self.0.$name($($operand[0]),+); N];
            for i in 1..N {
                parts[i] = self.0.$name($($operand[i]),+);
            }
            parts
        }
    )+};
}

impl<S: Arithmetic, const N: usize> Arithmetic for Interleaved<S, N> {
    type Vector = [S::Vector; N];
    type Mask = [S::Mask; N];
    const LANES: usize = N * S::LANES;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        [self.0.splat(value); N]
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::Vector {
        let mut parts = self.zero();
        for (i, part) in parts.iter_mut().enumerate() {
            // SAFETY: the caller vouches for all the lanes.
            *part = unsafe { self.0.load(from.add(i * S::LANES)) };
        }
        parts
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: Self::Vector) {
        for (i, &part) in value.iter().enumerate() {
            // SAFETY: the caller vouches for all the lanes.
            unsafe { self.0.store(to.add(i * S::LANES), part) };
        }
    }

    #[inline(always)]
    fn all(self, mask: Self::Mask) -> bool {
        let mut is_true = true;
        for part in mask {
            is_true &= self.0.all(part);
        }
        is_true
    }

    each_part! {
        add(a: Vector, b: Vector) -> Vector;
        sub(a: Vector, b: Vector) -> Vector;
        mul(a: Vector, b: Vector) -> Vector;
        div(a: Vector, b: Vector) -> Vector;
        mul_add(a: Vector, b: Vector, c: Vector) -> Vector;
        max(a: Vector, b: Vector) -> Vector;
        min(a: Vector, b: Vector) -> Vector;
        and(a: Vector, b: Vector) -> Vector;
        xor(a: Vector, b: Vector) -> Vector;
        sqrt(a: Vector) -> Vector;
        floor(a: Vector) -> Vector;
        round(a: Vector) -> Vector;
        power_of_two(biased: Vector) -> Vector;
        scale(a: Vector, n: Vector) -> Vector;
        scale_far(a: Vector, n: Vector) -> Vector;
        exponent(a: Vector) -> Vector;
        less(a: Vector, b: Vector) -> Mask;
        equal(a: Vector, b: Vector) -> Mask;
        select(mask: Mask, yes: Vector, no: Vector) -> Vector;
    }
}
