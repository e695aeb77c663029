//! Tests that need NVRTC or a GPU. Without one they say so on standard error, and pass.

mod cases;
mod clusters;
mod execution;
mod groups;
mod kernels;
mod mock;
mod processes;
mod programs;
mod sizes;
mod tuning;

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use migraphx_ir::{DType, Result, Scalar, Shape, Tensor};
use migraphx_runtime::CompileOptions;

use crate::settings::Settings;
use crate::{GpuBackend, vendor};

/// A new folder that is removed when dropped.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("migraphx-gpu-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let path = std::env::temp_dir().join(name);
        std::fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).unwrap();
    }
}

/// What `needed` gives, or `None` after a line that the test harness does not capture.
fn or_skip<T>(needed: Result<T>) -> Option<T> {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    needed.inspect_err(|why| writeln!(std::io::stderr(), "SKIPPED {test}: {why}").unwrap()).ok()
}

fn backend(offload_copy: bool) -> Option<GpuBackend> {
    let options = CompileOptions { offload_copy, ..CompileOptions::default() };
    or_skip(vendor::open(None).and_then(|device| GpuBackend::on(device, &options, Settings::default())))
}

/// A tensor whose whole storage, gaps included, is `value` of numbers between -1 and 1.
fn random_with(shape: &Shape, seed: u64, value: impl Fn(f64) -> f64) -> Tensor {
    let span = shape.layout().unwrap().span();
    let values = (0..span as u64).map(|index| {
        let mixed = (index + (seed << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = value((mixed >> 32) as i32 as f64 / 2f64.powi(31));
        if shape.dtype().is_float() { Scalar::Float(value) } else { Scalar::Int(value.round() as i128) }
    });
    Tensor::from_scalars(Shape::of(shape.dtype(), &[span]), values).unwrap().view(shape.clone(), 0).unwrap()
}

fn random(shape: &Shape, seed: u64) -> Tensor {
    let scale = if shape.dtype().is_float() || shape.dtype() == DType::Bool { 1.0 } else { 9.0 };
    random_with(shape, seed, |x| x * scale)
}

/// Why `actual` is not `expected`, to within about two roundings of its largest value.
fn mismatch(actual: &Tensor, expected: &Tensor) -> Option<String> {
    assert_eq!((actual.dtype(), actual.lens()), (expected.dtype(), expected.lens()));
    let tolerance = match expected.dtype() {
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        DType::F32 => 1e-5,
        DType::F64 => 1e-12,
        _ => 0.0,
    };
    let largest = expected
        .to_f64()
        .unwrap()
        .into_iter()
        .filter(|x| x.is_finite())
        .fold(0.0, |a: f64, x| a.max(x.abs()));
    let agree = |a: Scalar, e: Scalar| match (a, e) {
        (Scalar::Float(a), Scalar::Float(e)) => {
            a == e || (a.is_nan() && e.is_nan()) || (a - e).abs() <= tolerance * largest
        }
        _ => a == e,
    };
    let pairs = actual.scalars().unwrap().zip(expected.scalars().unwrap()).enumerate();
    let wrong: Vec<_> = pairs.filter(|&(_, (a, e))| !agree(a, e)).collect();
    let (index, (a, e)) = wrong.first()?;
    Some(format!("{} of {:?} are wrong; element {index} is {a}, not {e}", wrong.len(), expected.lens()))
}
