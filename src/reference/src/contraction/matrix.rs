//! The plain matrix product that dots, convolutions and attention are written with.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use migraphx_ir::{DType, Result, Scalar, Shape, Tensor, error};

/// What sums are kept in: doubles, or 64-bit integers that wrap.
pub(crate) trait Accumulator:
    Copy + Default + Send + Sync + Add<Output = Self> + Mul<Output = Self>
{
    /// The elements of `tensor` in row-major order.
    fn load(tensor: &Tensor) -> Result<Vec<Self>>;
    /// A row-major tensor of sums of `dtype` values, not yet rounded to it.
    fn store(values: &[Self], dtype: DType, lens: &[usize]) -> Result<Tensor>;
}

impl Accumulator for f64 {
    fn load(tensor: &Tensor) -> Result<Vec<Self>> {
        tensor.to_f64()
    }

    fn store(values: &[Self], _: DType, lens: &[usize]) -> Result<Tensor> {
        Tensor::from_slice(lens, values)
    }
}

impl Accumulator for Wrapping<i64> {
    fn load(tensor: &Tensor) -> Result<Vec<Self>> {
        let mut values = zeroed(tensor.layout().elements())?;
        for (slot, value) in values.iter_mut().zip(tensor.scalars()?) {
            *slot = Wrapping(value.to_i128() as i64);
        }
        Ok(values)
    }

    fn store(values: &[Self], dtype: DType, lens: &[usize]) -> Result<Tensor> {
        Tensor::from_scalars(Shape::of(dtype, lens), values.iter().map(|value| Scalar::from(value.0)))
    }
}

/// `len` zeros, or an error if memory is short.
pub(crate) fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| error!(OutOfMemory, "cannot allocate {len} accumulators"))?;
    values.resize(len, T::default());
    Ok(values)
}

/// Fewer multiplications than this are not worth a thread.
const WORK_PER_THREAD: usize = 1 << 22;
/// The rows and columns of b that are worked on together, so that they stay in cache.
const TILE: usize = 128;

/// Adds a × b to `c`. All are row-major, with `k` columns in a and `n` in b and c.
pub(crate) fn multiply<T: Accumulator>(a: &[T], b: &[T], c: &mut [T], k: usize, n: usize) {
    if c.is_empty() || k == 0 {
        return;
    }
    let wanted = c.len() * k / WORK_PER_THREAD;
    if wanted < 2 {
        return multiply_rows(a, b, c, k, n);
    }
    let threads = wanted.min(std::thread::available_parallelism().map_or(1, usize::from));
    let rows = (c.len() / n).div_ceil(threads);
    let shares = std::sync::Mutex::new(a.chunks(rows * k).zip(c.chunks_mut(rows * n)));
    let next_share = || shares.lock().ok()?.next();
    let work = || {
        while let Some((a, c)) = next_share() {
            multiply_rows(a, b, c, k, n);
        }
    };
    std::thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        for _ in 1..threads {
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

fn multiply_rows<T: Accumulator>(a: &[T], b: &[T], c: &mut [T], k: usize, n: usize) {
    for first_column in (0..n).step_by(TILE) {
        let width = TILE.min(n - first_column);
        for first_term in (0..k).step_by(TILE) {
            for (a_row, c_row) in a.chunks(k).zip(c.chunks_mut(n)) {
                let sums = &mut c_row[first_column..][..width];
                for (term, &factor) in a_row.iter().enumerate().skip(first_term).take(TILE) {
                    let b_row = &b[term * n + first_column..][..width];
                    for (sum, &other) in sums.iter_mut().zip(b_row) {
                        *sum = *sum + factor * other;
                    }
                }
            }
        }
    }
}
