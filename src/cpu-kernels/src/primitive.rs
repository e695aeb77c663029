//! The Rust type of each [`Element`](crate::Element), for kernels that work on one value at a time.

use std::hint::select_unpredictable;

use half::{bf16, f16};

/// A stored value.
pub(crate) trait Primitive: Copy + Default + PartialOrd {
    /// A number that orders values of this type. NaN comes after all numbers, and -0 equals 0.
    fn sort_key(self) -> u64;
    /// The sum, which wraps for integers.
    fn plus(self, other: Self) -> Self;
    /// The product, which wraps for integers.
    fn times(self, other: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Primitive for $integer {
            #[inline(always)]
            fn sort_key(self) -> u64 {
                (i128::from(self) - i128::from(<$integer>::MIN)) as u64
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )+};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($float:ty),+) => {$(
        impl Primitive for $float {
            #[inline(always)]
            fn sort_key(self) -> u64 {
                // Magnitudes are ordered as their bits are, so keys count up and down from the middle of the range.
                let middle = 1u64 << (8 * size_of::<Self>() - 1);
                let magnitude = u64::from(self.to_bits()) & (middle - 1);
                let key = select_unpredictable(self.is_sign_negative(), middle - magnitude, middle + magnitude);
                if self.is_nan() { middle | (middle - 1) } else { key }
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }
    )+};
}
floats!(f16, bf16, f32, f64);

/// Calls `$method`, which is generic over a [`Primitive`], with the type of `$element`. Booleans are bytes.
macro_rules! with_primitive {
    ($element:expr, $receiver:ident.$method:ident($($argument:expr),*)) => {
        match $element {
            $crate::element::Element::Bool | $crate::element::Element::U8 => $receiver.$method::<u8>($($argument),*),
            $crate::element::Element::I8 => $receiver.$method::<i8>($($argument),*),
            $crate::element::Element::U16 => $receiver.$method::<u16>($($argument),*),
            $crate::element::Element::I16 => $receiver.$method::<i16>($($argument),*),
            $crate::element::Element::U32 => $receiver.$method::<u32>($($argument),*),
            $crate::element::Element::I32 => $receiver.$method::<i32>($($argument),*),
            $crate::element::Element::U64 => $receiver.$method::<u64>($($argument),*),
            $crate::element::Element::I64 => $receiver.$method::<i64>($($argument),*),
            $crate::element::Element::F16 => $receiver.$method::<half::f16>($($argument),*),
            $crate::element::Element::BF16 => $receiver.$method::<half::bf16>($($argument),*),
            $crate::element::Element::F32 => $receiver.$method::<f32>($($argument),*),
            $crate::element::Element::F64 => $receiver.$method::<f64>($($argument),*),
        }
    };
}
pub(crate) use with_primitive;
