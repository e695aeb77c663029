use migraphx_ir::{Builder, DType, InsId, Module, Result, Scalar, Shape, Tensor};
use migraphx_passes::{Chains, Context, simplify};

pub const ALL_CHAINS: Chains =
    Chains { upsampled_convolution: true, normalized_dot: true, pointwise_depthwise: true };

/// A module that returns what `build` makes of a parameter of `shape`.
pub fn function(shape: Shape, build: impl FnOnce(&mut Module, InsId) -> Result<InsId>) -> Module {
    let mut module = Module::new("main");
    let x = module.add_parameter("x", shape).unwrap();
    let y = build(&mut module, x).unwrap();
    module.add_return(&[y]).unwrap();
    module
}

/// A tensor of `values`, repeated as often as it takes.
pub fn tensor(dtype: DType, lens: &[usize], values: &[f64]) -> Tensor {
    let values = values.iter().cycle().take(lens.iter().product()).map(|&value| Scalar::Float(value));
    Tensor::from_scalars(Shape::of(dtype, lens), values).unwrap()
}

pub fn constant(module: &mut Module, dtype: DType, lens: &[usize], values: &[f64]) -> InsId {
    module.literal(tensor(dtype, lens, values)).unwrap()
}

pub fn simplified(module: &Module) -> Module {
    let mut module = module.clone();
    simplify(&mut module, &Context::default()).unwrap();
    module
}

pub fn result(module: &Module, x: &Tensor) -> Vec<f64> {
    migraphx_reference::run(module, std::slice::from_ref(x), &mut |_, _| Ok(())).unwrap()[0].to_f64().unwrap()
}

/// The types of the results of the instructions that apply the operator `name`.
pub fn types_of(module: &Module, name: &str) -> Vec<DType> {
    module.iter().filter(|(_, each)| each.op.name() == name).map(|(_, each)| each.shape.dtype()).collect()
}

pub fn has(module: &Module, name: &str) -> bool {
    !types_of(module, name).is_empty()
}

/// NaNs and infinities are in the same places, and the other elements agree to `tolerance` of their size.
#[track_caller]
pub fn assert_same(got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        let is_near = want.is_finite() && (got - want).abs() <= tolerance * want.abs();
        assert!(is_near || got == want || (got.is_nan() && want.is_nan()), "{got} for {want}");
    }
}
