//! The GPUs of this machine, and what programs would run on them.

use migraphx_gpu_codegen::{Architecture, Dialect, Library, Operand, Problem, solutions};
use migraphx_ir::op::{Attention, FusedDot, sum_type};
use migraphx_ir::{DType, Expr, Layout, Op, Result};

use crate::driver::vendor::VENDORS;
use crate::driver::{Gpu, Installation};

/// What is installed for the GPUs of one vendor.
#[derive(Debug)]
#[non_exhaustive]
pub struct VendorReport {
    /// The version of its runtime.
    pub runtime: String,
    /// The version of its run-time compiler, or why there is none.
    pub compiler: Result<String>,
    /// The model of each GPU, in the order of their numbers, with its abilities or why it cannot be used.
    pub gpus: Vec<(String, Result<GpuReport>)>,
}

/// What one GPU can do.
#[derive(Debug)]
#[non_exhaustive]
pub struct GpuReport {
    /// Such as `sm_86` or `gfx1100`.
    pub architecture: String,
    /// Multiprocessors, or compute units.
    pub multiprocessors: usize,
    /// For each type of factor, the kernel that a large product or convolution gets before tuning.
    pub products: Vec<(DType, String)>,
    /// The same for attention.
    pub attention: Vec<(DType, String)>,
    /// The vendor's libraries that tuning would try, and whether each is installed.
    pub libraries: Vec<(&'static str, bool)>,
}

/// Each vendor's name, with what is installed or why its GPUs cannot be reached. It opens every GPU.
pub fn survey_gpus() -> Vec<(&'static str, Result<VendorReport>)> {
    let reports = VENDORS.iter().map(|vendor| {
        let report = (vendor.installation)().map(|Installation { runtime, compiler, models }| {
            let opened = (0..).map_while(|number| (vendor.open)(Some(number)));
            let gpus = models.into_iter().zip(opened.map(|gpu| gpu.map(describe))).collect();
            VendorReport { runtime, compiler, gpus }
        });
        (vendor.name, report)
    });
    reports.collect()
}

fn describe(gpu: Gpu) -> GpuReport {
    let architecture = gpu.architecture();
    let floats = [DType::F32, DType::F16, DType::BF16];
    let products = floats.into_iter().chain([DType::I8, DType::F8E4M3Fn]).filter_map(|dtype| {
        let result = sum_type(dtype).unwrap_or(dtype);
        let op = FusedDot { epilogue: Expr::identity(result) };
        Some((dtype, first_kernel(architecture, op.into(), &[dtype; 2], result, &[2048, 2048])?))
    });
    let attention = floats.into_iter().filter_map(|dtype| {
        let op = Attention { order: vec![0, 1, 2, 3], ..Attention::default() };
        Some((dtype, first_kernel(architecture, op.into(), &[dtype; 3], dtype, &[8, 16, 1024, 64])?))
    });
    let libraries = match architecture.dialect {
        Dialect::Cuda => &[("cuBLASLt", Library::Products), ("cuDNN", Library::Convolutions)][..],
        Dialect::Hip { .. } => &[],
    };
    GpuReport {
        architecture: architecture.name(),
        multiprocessors: architecture.multiprocessors,
        products: products.collect(),
        attention: attention.collect(),
        libraries: libraries.iter().map(|&(name, library)| (name, gpu.has_library(library))).collect(),
    }
}

/// The name in `perf` of the first choice for `op`, whose operands all have `lens`.
fn first_kernel(
    architecture: &Architecture,
    op: Op,
    inputs: &[DType],
    result: DType,
    lens: &[usize],
) -> Option<String> {
    let operand = |&dtype: &DType| Operand::new(dtype, Layout::row_major(lens));
    let problem = Problem::new(op, inputs.iter().map(operand).collect(), operand(&result), true);
    solutions(&problem, architecture, 1).first()?.label.split(' ').next().map(str::to_owned)
}
