//! A small model cannot make constant folding take long or hold much.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use migraphx_ir::op::{Concat, Dot};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Reduction, Result, Shape, Unary};
use migraphx_passes::{Context, optimize, simplify};

use crate::support::{constant, function, has, simplified};

fn plus_constant(build: impl FnOnce(&mut Module) -> Result<InsId>) -> Module {
    function(Shape::scalar(DType::F32), |module, x| {
        let constant = build(module)?;
        module.elementwise(Binary::Add, &[x, constant])
    })
}

fn broadcast(module: &mut Module, lens: &[usize]) -> Result<InsId> {
    let one = module.scalar(DType::F32, 1.0)?;
    module.broadcast(one, &Vec::from_iter(lens.iter().map(|&len| Dim::from(len))))
}

#[test]
fn a_sum_of_a_broadcast_is_folded_only_if_it_is_small() {
    for (len, is_folded) in [(1000, true), (1 << 40, false)] {
        let module = plus_constant(|module| {
            let ones = broadcast(module, &[len])?;
            module.reduce(Reduction::Sum, ones, &[0])
        });
        assert_eq!(has(&simplified(&module), "reduce_sum"), !is_folded);
    }
}

#[test]
fn a_product_with_a_small_result_and_much_work_is_left() {
    let module = plus_constant(|module| {
        let square = broadcast(module, &[2000, 2000])?;
        module.add(Dot, &[square, square])
    });
    assert!(has(&simplified(&module), "dot"));
}

#[test]
fn doubling_again_and_again_stops() {
    let module = function(Shape::scalar(DType::U8), |module, x| {
        let mut doubled = constant(module, DType::U8, &[1, 2], &[1.0, 2.0]);
        for round in 0..36 {
            // Alternating axes keeps the concatenations from merging into one.
            doubled = module.add(Concat { axis: round % 2 }, &[doubled, doubled])?;
        }
        module.elementwise(Binary::Add, &[x, doubled])
    });
    let module = simplified(&module);
    let largest = module.ids().filter_map(|id| module.as_literal(id)?.shape().bytes().ok()).max().unwrap();
    assert!((1 << 20..=1 << 27).contains(&largest), "{largest}");
}

#[test]
fn huge_broadcast_weights_are_not_copied() {
    // Only weights of one value can be joined without being written out.
    for (second, expected_products) in [(1.0, 1), (2.0, 2)] {
        let mut module = function(Shape::of(DType::F32, &[1, 1]), |module, x| {
            let mut products = Vec::new();
            for (value, len) in [(1.0, 1usize << 38), (second, 1 << 39)] {
                let value = module.scalar(DType::F32, value)?;
                let weights = module.broadcast(value, &[Dim::ONE, len.into()])?;
                products.push(module.add(Dot, &[x, weights])?);
            }
            module.add(Concat { axis: 1 }, &products)
        });
        optimize(&mut module, &Context::default()).unwrap();
        assert_eq!(
            module.iter().filter(|(_, each)| each.op.name() == "fused_dot").count(),
            expected_products
        );
    }
}

#[test]
fn only_large_constants_go_to_the_fast_evaluator() {
    for (len, expected_calls) in [(10, 0), (100_000, 1)] {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let context = Context::default().with_evaluator(Arc::new(move |_, _| {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(None)
        }));
        let mut module = plus_constant(|module| {
            let weights = constant(module, DType::F32, &[len], &[1.0, 2.0]);
            module.add(Unary::Neg, &[weights])
        });
        simplify(&mut module, &context).unwrap();
        assert_eq!((calls.load(Ordering::Relaxed), has(&module, "neg")), (expected_calls, false));
    }
}
