//! What quantization leaves in float.

use migraphx_ir::op::{Dot, Softmax};
use migraphx_ir::{Binary, Builder, DType, InsId, Module, Result, Shape, Tensor, Unary};
use migraphx_passes::{Calibration, Context, EightBits, Selection, quantize_float, quantize_products};

use crate::support::{assert_same, constant, function, has, result, tensor, types_of};

fn in_half(module: &Module) -> Module {
    let mut module = module.clone();
    quantize_float(&mut module, DType::F16, Selection::default(), &Context::default()).unwrap();
    module
}

fn in_int8(mut module: Module, kept_layers: &[String]) -> Module {
    let selection = Selection { kept_layers, ..Selection::default() };
    quantize_products(&mut module, EightBits::Int8, selection, &Calibration::default(), &Context::default())
        .unwrap();
    module
}

#[test]
fn constants_that_half_cannot_hold_stay_in_float_with_their_readers() {
    let x = tensor(DType::F32, &[4], &[1000.0, 20_000.0, 0.0, 0.5]);
    let cases: [(Binary, &[f64]); 7] = [
        (Binary::Div, &[1e6]),
        (Binary::Mul, &[1e-8]),
        (Binary::Mul, &[1e6]),
        (Binary::Div, &[1e-8]),
        (Binary::Add, &[1e-12]),
        (Binary::Max, &[1e-12]),
        (Binary::Add, &[1.0, 1e9]),
    ];
    for (op, values) in cases {
        let module = function(x.shape().clone(), |module, x| {
            let operand = constant(module, DType::F32, &[4], values);
            let combined = module.add(op, &[x, operand])?;
            let root = module.add(Unary::Sqrt, &[combined])?;
            module.add(Unary::Neg, &[root])
        });
        assert_same(&result(&in_half(&module), &x), &result(&module, &x), 1e-6);
    }
}

#[test]
fn one_tiny_factor_among_others_is_kept() {
    let x = tensor(DType::F32, &[2], &[3.0]);
    let module = function(x.shape().clone(), |module, x| {
        let factors = constant(module, DType::F32, &[2], &[2.0, 1e-9]);
        module.add(Binary::Mul, &[x, factors])
    });
    assert_same(&result(&in_half(&module), &x), &[6.0, 3e-9], 1e-6);
}

#[test]
fn a_layers_tiny_bias_is_narrowed_and_an_epsilon_is_not() {
    for (added, dtype) in [(&[1e-8, -3e-9][..], DType::F16), (&[1e-8], DType::F32)] {
        let module = function(Shape::of(DType::F32, &[2, 2]), |module, x| {
            let weights = constant(module, DType::F32, &[2, 2], &[1.0, 2.0, 3.0]);
            let (product, added) =
                (module.add(Dot, &[x, weights])?, constant(module, DType::F32, &[2], added));
            module.elementwise(Binary::Add, &[product, added])
        });
        assert_eq!(types_of(&in_half(&module), "add"), [dtype]);
    }
}

#[test]
fn a_mask_or_an_epsilon_leaves_the_products_around_it_in_half() {
    for is_mask in [true, false] {
        let module = function(Shape::of(DType::F32, &[2, 2]), |module, x| {
            let scores = module.add(Dot, &[x, x])?;
            let weights = if is_mask {
                let mask = constant(module, DType::F32, &[2, 2], &[0.0, -3e38]);
                let masked = module.add(Binary::Add, &[scores, mask])?;
                module.add(Softmax { axis: 0 }, &[masked])?
            } else {
                let floor = module.with_constant(Binary::Max, scores, 1e-12)?;
                module.add(Binary::Div, &[x, floor])?
            };
            module.add(Dot, &[weights, x])
        });
        assert_eq!(types_of(&in_half(&module), "dot"), [DType::F16; 2]);
    }
}

fn with_weights(module: &mut Module, x: InsId, size: f64) -> Result<InsId> {
    let weights = constant(module, DType::F32, &[2, 2], &[size, -size / 2.0, size * size / 4.0]);
    module.add(Dot, &[x, weights])
}

/// In int8 with calibrated scales, and then in half.
fn calibrated_in_half(mut module: Module, x: &Tensor) -> Module {
    let (mut calibration, probe) = Calibration::new(&module, Selection::default()).unwrap();
    let measured = migraphx_reference::run(&probe.unwrap(), std::slice::from_ref(x), &mut |_, _| Ok(()));
    calibration.record(&measured.unwrap()).unwrap();
    quantize_products(&mut module, EightBits::Int8, Selection::default(), &calibration, &Context::default())
        .unwrap();
    in_half(&module)
}

#[test]
fn the_tiny_scale_of_quantized_sums_keeps_their_readers_in_float_only_if_they_are_tiny_too() {
    let x = tensor(DType::F32, &[2, 2], &[1.0, -0.5, 0.25]);
    for (size, dtype) in [(1e-2, DType::F16), (1e-7, DType::F32)] {
        let module = function(x.shape().clone(), |module, x| {
            let product = with_weights(module, x, size)?;
            module.add(Binary::Div, &[product, x])
        });
        assert_eq!(types_of(&calibrated_in_half(module, &x), "div"), [dtype]);
    }
}

#[test]
fn a_sum_of_two_quantized_products_is_in_half() {
    let x = tensor(DType::F32, &[2, 2], &[1.0, -0.5, 0.25]);
    let module = function(x.shape().clone(), |module, x| {
        let products = [with_weights(module, x, 1.0)?, with_weights(module, x, 3.0)?];
        module.add(Binary::Max, &products)
    });
    assert_eq!(types_of(&calibrated_in_half(module, &x), "max").last(), Some(&DType::F16));
}

#[test]
fn a_sum_too_long_for_32_bits_stays_in_float() {
    for (terms, is_quantized) in [(65_536, true), (200_000, false)] {
        let x = tensor(DType::F32, &[1, terms], &[1.0]);
        let module = function(x.shape().clone(), |module, x| {
            let weights = constant(module, DType::F32, &[terms, 1], &[1.0]);
            module.add(Dot, &[x, weights])
        });
        let module = in_int8(module, &[]);
        assert_eq!(has(&module, "quant_dot"), is_quantized);
        assert_same(&result(&module, &x), &[terms as f64], 1e-2);
    }
}

#[test]
fn keeping_an_activation_keeps_the_product_that_it_is_fused_with() {
    let module = function(Shape::of(DType::F32, &[2, 2]), |module, mut x| {
        for name in ["first", "second"] {
            let weights = constant(module, DType::F32, &[2, 2], &[1.0, 2.0, 3.0]);
            let product = module.add(Dot, &[x, weights])?;
            let gate = module.add(Unary::Sigmoid, &[product])?;
            x = module.add(Binary::Mul, &[product, gate])?;
            module.add_debug_symbol(x, name.into());
        }
        Ok(x)
    });
    let module = in_int8(module, &["second".into()]);
    let products = module.iter().map(|(_, each)| each.op.name()).filter(|name| name.ends_with("dot"));
    assert_eq!(Vec::from_iter(products), ["quant_dot", "dot"]);
}
