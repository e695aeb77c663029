//! What an edit does to a module and to its provenance.

use migraphx_ir::op::Concat;
use migraphx_ir::{Binary, Builder, DType, InsId, Module, Shape, Unary, error};

/// x, then neg, exp and sin in a chain, each with its name as symbol and as source value.
fn chain() -> (Module, [InsId; 4]) {
    let mut module = Module::new("main");
    let mut ids = [module.add_parameter("x", Shape::of(DType::F32, &[2, 3])).unwrap(); 4];
    for (at, (name, op)) in
        [("neg", Unary::Neg), ("exp", Unary::Exp), ("sin", Unary::Sin)].into_iter().enumerate()
    {
        ids[at + 1] = module.add(op, &[ids[at]]).unwrap();
        module.add_debug_symbol(ids[at + 1], name.into());
        module.add_source_value(ids[at + 1], name.into());
    }
    module.add_return(&[ids[3]]).unwrap();
    (module, ids)
}

fn provenance(module: &Module, id: InsId) -> [String; 2] {
    let provenance = &module[id].provenance;
    [&provenance.symbols, &provenance.equals].map(|names| Vec::from_iter(names.iter().cloned()).join(" "))
}

#[test]
fn new_instructions_inherit_all_symbols_but_only_the_root_has_the_value() {
    let (mut module, [x, neg, exp, sin]) = chain();
    let new =
        module.rewrite(exp, |rw| rw.add(Unary::Exp, &[x]).and_then(|y| rw.add(Unary::Recip, &[y])).map(Some));
    let recip = new.unwrap().unwrap();
    module.validate().unwrap();
    assert!(!module.contains(neg) && !module.contains(exp));
    assert_eq!(provenance(&module, recip), ["exp neg", "exp"]);
    assert_eq!(provenance(&module, module[recip].inputs[0]), ["exp neg", ""]);
    assert_eq!(
        (provenance(&module, x), provenance(&module, sin)),
        (["", ""].map(String::from), ["sin"; 2].map(String::from))
    );
}

#[test]
fn an_existing_replacement_gains_the_symbols_and_a_new_constant_none() {
    let (mut module, [_, neg, exp, sin]) = chain();
    module.rewrite(exp, |_| Ok(Some(neg))).unwrap();
    assert_eq!(provenance(&module, neg), ["exp neg"; 2]);
    module.rewrite(sin, |rw| rw.with_constant(Binary::Mul, neg, 2.0).map(Some)).unwrap();
    let literal = module.ids().find(|&id| module.as_literal(id).is_some()).unwrap();
    assert_eq!(provenance(&module, literal), ["", ""]);
}

#[test]
fn an_edit_that_declines_or_fails_leaves_no_trace() {
    let (mut module, [x, _, exp, _]) = chain();
    let before = module.to_string();
    assert_eq!(module.rewrite(exp, |rw| rw.add(Unary::Abs, &[x]).map(|_| None)).unwrap(), None);
    assert!(module.rewrite(exp, |rw| rw.add(Unary::Abs, &[x]).and(Err(error!(Invalid, "no")))).is_err());
    assert!(module.rewrite(exp, |rw| rw.cast(x, DType::F16).map(Some)).is_err());
    assert!(module.rewrite(exp, |rw| rw.transpose(x, &[1, 0]).map(Some)).is_err());
    module.validate().unwrap();
    assert_eq!(module.to_string(), before);
}

#[test]
fn order_survives_many_insertions_at_one_place() {
    let (mut module, [_, neg, mut root, _]) = chain();
    for _ in 0..200 {
        let input = module[root].inputs[0];
        let twice = module.rewrite(root, |rw| {
            rw.add(Unary::Abs, &[input]).and_then(|y| rw.add(Unary::Exp, &[y])).map(Some)
        });
        root = twice.unwrap().unwrap();
    }
    module.validate().unwrap();
    assert_eq!(module.positions()[root.index()] - module.positions()[neg.index()], 201);
}

#[test]
fn a_wide_concat_and_the_return_follow_each_operands_layout() {
    let mut module = Module::new("main");
    let x = module.add_parameter("x", Shape::of(DType::F32, &[3, 3])).unwrap();
    let pieces = Vec::from_iter((0..3 * Concat::VOTERS).map(|_| module.add(Unary::Neg, &[x]).unwrap()));
    let joined = module.add(Concat { axis: 0 }, &pieces).unwrap();
    module.add_return(&[&[joined], &pieces[..]].concat()).unwrap();
    let earlier = module.clone();
    for &piece in pieces.iter().rev() {
        module.rewrite(piece, |rw| rw.transpose(x, &[1, 0]).map(Some)).unwrap();
        module.validate().unwrap();
    }
    let results = module[module.return_id().unwrap()].shape.members();
    assert!(results.iter().all(|shape| shape.order() == [1, 0]));
    earlier.validate().unwrap();
}
