//! Moving between vectors of floats and the integers of quantized products.

use super::{Arithmetic, MAX_LANES};

#[inline(always)]
fn lanes<S: Arithmetic>(s: S, value: S::Vector) -> [f32; MAX_LANES] {
    let mut lanes = [0.0; MAX_LANES];
    // SAFETY: `lanes` holds a whole vector.
    unsafe { s.store(lanes.as_mut_ptr(), value) };
    lanes
}

#[inline(always)]
fn from_lanes<S: Arithmetic>(s: S, lane: impl Fn(usize) -> f32) -> S::Vector {
    let lanes: [f32; MAX_LANES] = std::array::from_fn(|i| if i < S::LANES { lane(i) } else { 0.0 });
    // SAFETY: `lanes` holds a whole vector.
    unsafe { s.load(lanes.as_ptr()) }
}

/// A vector of "integers" holds the bits of an `i32` in each lane. Pointers must be valid for a byte a lane.
pub(crate) trait Integers: Arithmetic {
    #[inline(always)]
    fn add_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let (a, b) = (lanes(self, a), lanes(self, b));
        from_lanes(self, |i| f32::from_bits(a[i].to_bits().wrapping_add(b[i].to_bits())))
    }

    #[inline(always)]
    fn sub_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let (a, b) = (lanes(self, a), lanes(self, b));
        from_lanes(self, |i| f32::from_bits(a[i].to_bits().wrapping_sub(b[i].to_bits())))
    }

    #[inline(always)]
    fn integers_to_floats(self, a: Self::Vector) -> Self::Vector {
        let a = lanes(self, a);
        from_lanes(self, |i| a[i].to_bits() as i32 as f32)
    }

    /// Bytes as floats.
    #[inline(always)]
    unsafe fn load_bytes<const SIGNED: bool>(self, from: *const u8) -> Self::Vector {
        // SAFETY: the caller vouches for a byte a lane.
        from_lanes(self, |i| unsafe {
            if SIGNED { (*from.add(i) as i8).into() } else { (*from.add(i)).into() }
        })
    }

    /// Four vectors of floats as bytes: rounded to even and saturated, NaN giving 0.
    #[inline(always)]
    unsafe fn store_bytes<const SIGNED: bool>(self, to: *mut u8, values: [Self::Vector; 4]) {
        for (index, &value) in values.iter().enumerate() {
            for (i, &lane) in lanes(self, self.round(value)).iter().enumerate().take(Self::LANES) {
                // SAFETY: the caller vouches for a byte a lane.
                unsafe {
                    *to.add(index * Self::LANES + i) = if SIGNED { lane as i8 as u8 } else { lane as u8 }
                };
            }
        }
    }

    /// The low and the high halves of each byte of the integers `words`, as bytes.
    #[inline(always)]
    fn split_nibbles(self, words: Self::Vector) -> [Self::Vector; 2] {
        let words = lanes(self, words);
        [0, 4].map(|shift| from_lanes(self, |i| f32::from_bits((words[i].to_bits() >> shift) & 0x0f0f_0f0f)))
    }

    /// `sums` plus, in each lane, the products of four `nibbles` with four signed `bytes`.
    ///
    /// The sums start as zero, take at most eight such steps, and mean something only to
    /// [`total_of_byte_products`](Self::total_of_byte_products).
    #[inline(always)]
    fn add_byte_products(
        self,
        sums: Self::Vector,
        nibbles: Self::Vector,
        bytes: Self::Vector,
    ) -> Self::Vector {
        let (nibbles, bytes) = (lanes(self, nibbles), lanes(self, bytes));
        let products = from_lanes(self, |i| {
            let pairs = nibbles[i].to_le_bytes().into_iter().zip(bytes[i].to_le_bytes());
            f32::from_bits(
                pairs.map(|(nibble, byte)| i32::from(nibble) * i32::from(byte as i8)).sum::<i32>() as u32
            )
        });
        self.add_integers(sums, products)
    }

    /// Those sums as floats.
    #[inline(always)]
    fn total_of_byte_products(self, sums: Self::Vector) -> Self::Vector {
        self.integers_to_floats(sums)
    }

    /// The low and the high halves of bytes as floats, less `zero`, which is a whole number up to 255.
    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const u8, zero: Self::Vector) -> [Self::Vector; 2] {
        // SAFETY: the caller vouches for a byte a lane.
        let byte = |i: usize| unsafe { *from.add(i) };
        let (low, high) =
            (from_lanes(self, |i| (byte(i) & 15).into()), from_lanes(self, |i| (byte(i) >> 4).into()));
        [self.sub(low, zero), self.sub(high, zero)]
    }
}

/// Implements [`Integers`] with the intrinsics of one x86 vector width, given `load` (bytes into a register)
/// and `pack` (four vectors of integers to saturated bytes in memory).
#[cfg(target_arch = "x86_64")]
macro_rules! x86_integers {
    ($token:ty, $bits:ident, $floats:ident, $add:ident, $sub:ident, $convert:ident, $round:ident, $shift:ident,
     $load:ident, $signed:ident, $unsigned:ident, $pack:ident, $multiply_bytes:ident, $add_shorts:ident,
     $multiply_shorts:ident) => {
        impl super::Integers for $token {
            #[inline(always)]
            fn add_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                // SAFETY: the token proves that the host has the instructions.
                unsafe { $floats($add($bits(a), $bits(b))) }
            }

            #[inline(always)]
            fn sub_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                // SAFETY: the token proves that the host has the instructions.
                unsafe { $floats($sub($bits(a), $bits(b))) }
            }

            #[inline(always)]
            fn integers_to_floats(self, a: Self::Vector) -> Self::Vector {
                // SAFETY: the token proves that the host has the instructions.
                unsafe { $convert($bits(a)) }
            }

            #[inline(always)]
            unsafe fn load_bytes<const SIGNED: bool>(self, from: *const u8) -> Self::Vector {
                // SAFETY: the token proves the instructions, and the caller the memory.
                unsafe {
                    $convert(if SIGNED { $signed($load(from.cast())) } else { $unsigned($load(from.cast())) })
                }
            }

            #[inline(always)]
            unsafe fn store_bytes<const SIGNED: bool>(self, to: *mut u8, values: [Self::Vector; 4]) {
                // SAFETY: the token proves the instructions, and the caller the memory.
                unsafe {
                    let mut whole = [$bits(self.zero()); 4];
                    for (whole, mut x) in whole.iter_mut().zip(values) {
                        // What does not fit an `i32` becomes its lowest value, which is right only below the range.
                        if SIGNED {
                            x = self.select(self.equal(x, x), x, self.zero());
                        }
                        *whole = $round(self.min(self.splat(255.0), x));
                    }
                    $pack::<SIGNED>(to, whole);
                }
            }

            #[inline(always)]
            fn split_nibbles(self, words: Self::Vector) -> [Self::Vector; 2] {
                let mask = self.splat(f32::from_bits(0x0f0f_0f0f));
                // SAFETY: the token proves that the host has the instructions.
                [self.and(words, mask), self.and(unsafe { $floats($shift::<4>($bits(words))) }, mask)]
            }

            /// A lane holds two 16-bit sums, and eight steps add at most 8 · 2 · 15 · 128 to each.
            #[inline(always)]
            fn add_byte_products(
                self,
                sums: Self::Vector,
                nibbles: Self::Vector,
                bytes: Self::Vector,
            ) -> Self::Vector {
                // SAFETY: the token proves that the host has the instructions.
                unsafe { $floats($add_shorts($bits(sums), $multiply_bytes($bits(nibbles), $bits(bytes)))) }
            }

            #[inline(always)]
            fn total_of_byte_products(self, sums: Self::Vector) -> Self::Vector {
                // SAFETY: the token proves that the host has the instructions.
                unsafe {
                    $convert($multiply_shorts($bits(sums), $bits(self.splat(f32::from_bits(0x0001_0001)))))
                }
            }

            #[inline(always)]
            unsafe fn load_nibbles(self, from: *const u8, zero: Self::Vector) -> [Self::Vector; 2] {
                // SAFETY: the token proves the instructions, and the caller the memory.
                unsafe {
                    let bytes = $unsigned($load(from.cast()));
                    let low = $bits(self.and($floats(bytes), self.splat(f32::from_bits(15))));
                    [self.sub($convert(low), zero), self.sub($convert($shift::<4>(bytes)), zero)]
                }
            }
        }
    };
}
#[cfg(target_arch = "x86_64")]
pub(super) use x86_integers;
