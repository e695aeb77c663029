//! Tests of the whole back end. Those that need NVRTC or a GPU are ignored unless asked for, and then fail without one.

mod amd;
mod buckets;
mod cases;
mod control;
mod execution;
mod groups;
mod kernels;
pub mod mock;
mod nvidia;
mod processes;
pub mod programs;
pub mod sizes;
mod tuning;

use std::sync::Arc;

use migraphx_ir::{Bindings, DType, Module, Result, Scalar, Shape, Tensor};
use migraphx_runtime::{Backend, CompileOptions, Interrupt, Plan, Run};

use crate::GpuBackend;
use crate::compile::lowering::{Lowered, Lowering};
use crate::driver::{Gpu, vendor};
use crate::settings::Settings;

fn gpu() -> Gpu {
    vendor::open(None).unwrap()
}

fn backend(offload_copy: bool) -> GpuBackend {
    let options = CompileOptions { offload_copy, ..CompileOptions::default() };
    GpuBackend::on(gpu(), &options, Settings::default()).unwrap()
}

/// `segment`, which is optimised and has no symbols, with its weights stored.
fn lower(backend: &GpuBackend, mut segment: Module) -> Result<(Lowering, Lowered)> {
    backend.store_weights(&mut [&mut segment])?;
    let lowering = Lowering::new(&backend.program, &Arc::new(segment))?;
    let lowered = lowering.lower(&Bindings::new())?;
    Ok((lowering, lowered))
}

/// Runs `plan` on device tensors, and waits.
fn run_plan(backend: &GpuBackend, plan: &dyn Plan, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let mut context = backend.begin_run(None)?;
    let mut run = Run { context: &mut *context, observer: None, interrupt: &Interrupt::default() };
    // SAFETY: the tests pass separate tensors of the plan's shapes.
    unsafe { plan.run(&mut run, inputs, outputs) }.and_then(|()| context.synchronize()).and(context.end())
}

fn reference(module: &Module, inputs: &[Tensor]) -> Vec<Tensor> {
    migraphx_reference::run(module, inputs, &mut |_, _| Ok(())).unwrap()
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
