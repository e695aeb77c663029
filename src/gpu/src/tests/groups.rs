//! Convolutions with narrow groups.

use migraphx_ir::op::{Convolution, QuantConvolution, channels_last};
use migraphx_ir::{Builder, DType, Dim, Module, Op, Scalar, Shape, Tensor};
use migraphx_runtime::{Backend, CompileOptions, Executable, RunOptions};

use super::mock::Mock;
use super::programs::function;
use super::{gpu, mismatch, random};
use crate::GpuBackend;
use crate::driver::Gpu;
use crate::settings::Settings;

const PIXELS: usize = 9 * 7;

fn image(dtype: DType, channels: usize) -> Shape {
    Shape::packed(dtype, [1, channels, 9, 7].map(Dim::from).into(), &channels_last(4))
}

/// `groups` of `channels` and `filters` each.
fn grouped(dtype: DType, [groups, channels, filters]: [usize; 3]) -> Module {
    function("main", image(dtype, groups * channels), |module, x| {
        let weights = module.literal(random(&Shape::of(dtype, &[groups * filters, channels, 3, 2]), 2))?;
        let convolution = Convolution { group: groups, ..Convolution::default() };
        let op =
            if dtype.is_float() { Op::from(convolution) } else { QuantConvolution { convolution }.into() };
        module.add(op, &[x, weights])
    })
}

fn backend_with(device: Gpu) -> GpuBackend {
    let options = CompileOptions { offload_copy: true, ..CompileOptions::default() };
    GpuBackend::on(device, &options, Settings::default()).unwrap()
}

fn mismatch_on(backend: GpuBackend, mut module: Module, x: Tensor) -> Option<String> {
    let expected = migraphx_reference::run(&module, std::slice::from_ref(&x), &mut |_, _| Ok(())).unwrap();
    let program = Executable::new(Box::new(backend), &mut module).unwrap();
    mismatch(&program.run(&|_| Some(&x), &mut RunOptions::default()).unwrap()[0], &expected[0])
}

#[test]
fn narrow_groups_are_joined_once_where_tensor_cores_gain() {
    let groups_left = |dtype: DType, sizes: [usize; 3]| {
        let (backend, mut module) = (backend_with(Mock::new().gpu()), grouped(dtype, sizes));
        // Loading a compiled program optimises it again.
        (0..2).for_each(|_| backend.optimize(&mut module).unwrap());
        module.iter().find_map(|(_, instruction)| match &instruction.op {
            Op::FusedConvolution(op) => Some(op.convolution.group),
            _ => None,
        })
    };
    for (sizes, left) in [
        ([32, 8, 4], 2),
        ([30, 8, 4], 3),
        ([5, 48, 24], 5),
        ([8, 8, 64], 4),
        ([16, 1, 2], 1),
        ([16, 1, 1], 16),
    ] {
        assert_eq!(groups_left(DType::I8, sizes), Some(left), "{sizes:?}");
    }
    assert_eq!(groups_left(DType::F16, [32, 4, 4]), Some(32));
}

#[test]
#[ignore = "needs a GPU"]
fn joined_groups_agree_with_the_reference() {
    let device = gpu();
    for sizes in [[32, 4, 4], [6, 3, 5], [4, 24, 7], [16, 1, 2]] {
        let x = random(&image(DType::I8, sizes[0] * sizes[1]), 1);
        assert_eq!(mismatch_on(backend_with(device), grouped(DType::I8, sizes), x), None, "{sizes:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_infinity_stays_in_its_group() {
    let device = gpu();
    for channels in [4, 32, 40, 48, 72] {
        let finite = random(&image(DType::F16, 2 * channels), 1);
        let in_second_group = channels * PIXELS + PIXELS / 2;
        let spoil = |(at, value)| if at == in_second_group { Scalar::Float(f64::INFINITY) } else { value };
        let values = finite.scalars().unwrap().enumerate().map(spoil);
        let x = Tensor::from_scalars(finite.shape().standard(), values).unwrap();
        let (x, module) = (x.with_layout_of(finite.shape()).unwrap(), grouped(DType::F16, [2, channels, 32]));
        assert_eq!(mismatch_on(backend_with(device), module, x), None, "{channels}");
    }
}
