//! Rules at the edge of where they hold.

use migraphx_ir::op::{
    Attention, CachedAttention, Concat, Convolution, DimensionValues, Dot, Gather, GatherNd, GetTupleElem,
    Iota, LayerNorm, QuantDot,
};
use migraphx_ir::{Binary, Bindings, Builder, DType, Dim, Module, Op, Shape, Symbol, Unary};
use migraphx_passes::{
    Context, apply_named, fuse_projections, optimize, optimize_for_gpu, pass_names, simplify_for_quantizing,
};

use crate::support::{
    ALL_CHAINS, assert_same, constant, function, has, result, simplified, tensor, types_of,
};

#[test]
fn a_sum_of_bytes_is_split_where_it_could_wrap() {
    for (dtype, extreme, most_terms) in [(DType::U8, 255.0, 33_025), (DType::I8, -128.0, 131_071)] {
        for terms in [most_terms, most_terms + 1] {
            let x = tensor(dtype, &[1, terms], &[extreme]);
            let module = function(x.shape().clone(), |module, x| {
                let weights = constant(module, dtype, &[terms, 1], &[extreme]);
                let factors = [module.cast(x, DType::F32)?, module.cast(weights, DType::F32)?];
                module.add(Dot, &factors)
            });
            let module = simplified(&module);
            assert_eq!(types_of(&module, "quant_dot").len(), terms.div_ceil(most_terms));
            assert_same(&result(&module, &x), &[extreme * extreme * terms as f64], 1e-7);
        }
    }
}

#[test]
fn unsigned_weights_become_signed() {
    let x = tensor(DType::U8, &[2, 3], &[255.0, 0.0, 7.0, 128.0]);
    let module = function(x.shape().clone(), |module, x| {
        let weights = constant(module, DType::U8, &[3, 2], &[255.0, 1.0, 128.0, 0.0]);
        module.add(QuantDot, &[x, weights])
    });
    let signed = simplified(&module);
    let (_, product) = signed.iter().find(|(_, each)| each.op.name() == "quant_dot").unwrap();
    assert_eq!(signed.dtype_of(product.inputs[1]), DType::I8);
    assert_eq!(result(&signed, &x), result(&module, &x));
}

#[test]
fn a_scale_moves_into_weights_only_for_quantizing_and_within_range() {
    for (scale, is_folded) in [(0.5, true), (1e6, false), (1e-8, false)] {
        let x = tensor(DType::F32, &[2, 2], &[1.0, 2.0, 3.0]);
        let module = function(x.shape().clone(), |module, x| {
            let weights = constant(module, DType::F32, &[2, 2], &[1.0, 2.0, 3.0]);
            let (product, scales) =
                (module.add(Dot, &[x, weights])?, constant(module, DType::F32, &[2], &[scale, -scale]));
            module.elementwise(Binary::Mul, &[product, scales])
        });
        assert!(has(&simplified(&module), "mul"));
        let mut prepared = module.clone();
        simplify_for_quantizing(&mut prepared, &Context::default()).unwrap();
        assert_eq!(has(&prepared, "mul"), !is_folded);
        assert_same(&result(&prepared, &x), &result(&module, &x), 1e-6);
    }
}

fn padded_convolution(first_weight: f64) -> Module {
    function(Shape::of(DType::F32, &[1, 1, 3, 3]), |module, x| {
        let weights = constant(module, DType::F32, &[1, 1, 2, 2], &[first_weight, 2.0, 3.0, 4.0]);
        module.add(Convolution { padding: vec![1, 0, 0, 1], ..Convolution::default() }, &[x, weights])
    })
}

#[test]
fn padding_is_written_out_for_weights_that_are_not_finite_or_on_request() {
    let x = tensor(DType::F32, &[1, 1, 3, 3], &[1.0, -2.0]);
    for weight in [1.0, f64::INFINITY] {
        let module = padded_convolution(weight);
        let (mut optimized, mut requested) = (module.clone(), module.clone());
        optimize(&mut optimized, &Context::default()).unwrap();
        apply_named(&mut requested, "insert_pad", &Context::default()).unwrap();
        assert_eq!((has(&optimized, "pad"), has(&requested, "pad")), (weight.is_infinite(), true));
        for changed in [optimized, requested] {
            assert_same(&result(&changed, &x), &result(&module, &x), 0.0);
        }
    }
}

#[test]
fn only_large_attention_is_padded_or_expanded_for_tensor_cores() {
    // Whether the result has a pad, and whether it has attention.
    for (dtype, rows, depth, expected) in [
        (DType::F16, 640, 42, (true, true)),
        (DType::F16, 620, 42, (false, true)),
        (DType::F16, 620, 44, (false, true)),
        (DType::F32, 620, 44, (true, true)),
        (DType::F32, 360, 136, (false, false)),
        (DType::F16, 256, 256, (false, true)),
        (DType::F16, 256, 264, (false, false)),
    ] {
        let x = tensor(dtype, &[1, 1, rows, depth], &[1.0, 2.0, 0.5, 1.5, 0.25, 3.0, 1.0]);
        let mut module = function(x.shape().clone(), |module, x| {
            module.add(Attention { query_scale: 0.25, scale: 0.1, ..Attention::default() }, &[x, x, x])
        });
        let before = result(&module, &x);
        optimize_for_gpu(&mut module, &Context::default(), ALL_CHAINS).unwrap();
        assert_eq!((has(&module, "pad"), has(&module, "attention")), expected, "{dtype} {rows} by {depth}");
        assert_same(&result(&module, &x), &before, 2e-3);
    }
}

#[test]
fn layers_share_one_copy_of_a_bias_whose_keys_lie_apart() {
    let x = tensor(DType::F32, &[2, 3, 5, 5], &[1.0, 2.0, 0.5, 1.5, 0.25, 3.0, 1.0]);
    for is_constant in [true, false] {
        let mut module = function(x.shape().clone(), |module, x| {
            let table = constant(module, DType::F32, &[1, 5, 5, 3], &[1.0, -2.0, 0.5, 4.0]);
            let bias = if is_constant {
                module.transpose(table, &[0, 3, 1, 2])?
            } else {
                module.transpose(x, &[0, 1, 3, 2])?
            };
            let bias = module.broadcast(bias, &module.dims_of(x))?;
            let first = module.add(Attention::default(), &[x, x, x, bias])?;
            module.add(Attention::default(), &[first, x, x, bias])
        });
        let before = result(&module, &x);
        optimize(&mut module, &Context::default()).unwrap();
        let layers = module.iter().filter(|(_, instruction)| instruction.op.name() == "attention");
        let biases = Vec::from_iter(layers.map(|(_, instruction)| instruction.inputs[3]));
        assert_eq!(biases, [biases[0]; 2]);
        assert_eq!(
            module[biases[0]].shape.layout().unwrap().strides,
            [if is_constant { 0 } else { 75 }, 25, 5, 1]
        );
        assert_same(&result(&module, &x), &before, 1e-6);
    }
}

#[test]
fn every_named_pass_keeps_the_result() {
    let (module, x) = (padded_convolution(1.0), tensor(DType::F32, &[1, 1, 3, 3], &[1.0, -2.0]));
    for name in pass_names() {
        let mut changed = module.clone();
        apply_named(&mut changed, name, &Context::default()).unwrap();
        assert_eq!(result(&changed, &x), result(&module, &x), "{name}");
    }
    let error = apply_named(&mut module.clone(), "absent", &Context::default()).unwrap_err();
    assert!(error.to_string().contains("Unknown pass: absent"));
}

#[test]
fn a_decoders_products_take_in_a_norm_and_a_gate_that_nothing_else_reads() {
    // What else the attention reads, and (has a norm, has a gate) for each projection.
    for (dtype, also_read, expected) in [
        (DType::F16, "x", vec![(true, true)]),
        (DType::F16, "norm", vec![(false, true)]),
        (DType::F16, "gate", vec![(false, false); 2]),
        (DType::F32, "x", vec![]),
    ] {
        let x = tensor(dtype, &[1, 8], &[1.0, -2.0, 0.5]);
        let mut module = function(x.shape().clone(), |module, x| {
            let norm = module.add(LayerNorm { axes: vec![1], ..LayerNorm::default() }, &[x])?;
            let weights = [0.5, -0.25].map(|first| constant(module, dtype, &[8, 8], &[first, 0.125, 1.0]));
            let gate = module.add(Dot, &[norm, weights[0]])?;
            let gate = module.add(Unary::Sigmoid, &[gate])?;
            let up = module.add(Dot, &[norm, weights[1]])?;
            let gated = module.add(Binary::Mul, &[gate, up])?;
            let other = [("norm", norm), ("gate", gate)].into_iter().find(|(name, _)| *name == also_read);
            let heads = [1, 1, 1, 8].map(Into::into);
            let (q, k) =
                (module.reshape(gated, &heads)?, module.reshape(other.map_or(x, |(_, id)| id), &heads)?);
            let past = constant(module, dtype, &[1, 1, 1, 8], &[0.5, 1.0]);
            let positions = module.literal(migraphx_ir::Tensor::from_slice(&[1, 2], &[1i64, 2])?)?;
            let attention = CachedAttention { capacity: 2.into(), ..CachedAttention::default() };
            let results = module.add(attention, &[q, k, k, past, past, positions])?;
            module.add(GetTupleElem { index: 0 }, &[results])
        });
        let before = result(&module, &x);
        optimize(&mut module, &Context::default()).unwrap();
        fuse_projections(&mut module, &Context::default()).unwrap();
        let projections = module.iter().filter_map(|(_, each)| match &each.op {
            Op::Projection(op) => Some((op.prologue_inputs > 0, op.gated)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(projections), expected, "{dtype} with {also_read}");
        assert_same(&result(&module, &x), &before, 1e-2);
    }
}

/// `mask[rows, columns]` of a mask with symbolic sizes, as each of PyTorch's exporters writes it.
fn indexed_mask(batch: &Dim, is_flat: bool, is_reversed: bool) -> Module {
    let length = Dim::from(Symbol { name: "n".into(), min: 1, max: 9, optimals: [].into() });
    function(Shape::new(DType::F32, [batch.clone(), length.clone()]), |module, mask| {
        let [rows, mut columns] =
            [batch, &length].map(|len| module.add(Iota { len: len.clone() }, &[]).unwrap());
        if is_reversed {
            columns = module.with_constant(Binary::Mul, columns, -1)?;
        }
        let rows = module.reshape(rows, &[batch.clone(), Dim::ONE, Dim::ONE])?;
        if is_flat {
            let width = module.add(DimensionValues { values: vec![length.clone()], lens: vec![1] }, &[])?;
            let starts = module.elementwise(Binary::Mul, &[rows, width])?;
            let indices = module.elementwise(Binary::Add, &[starts, columns])?;
            let flat = module.reshape(mask, &[batch * &length])?;
            return module.add(Gather { axis: 0 }, &[flat, indices]);
        }
        let columns = module.reshape(columns, &[length.clone(), Dim::ONE])?;
        let both =
            [rows, columns].map(|x| module.broadcast(x, &[batch.clone(), length.clone(), Dim::ONE]).unwrap());
        let indices = module.add(Concat { axis: -1 }, &both)?;
        module.add(GatherNd { batch_dims: 0 }, &[mask, indices])
    })
}

#[test]
fn indices_that_select_every_element_in_order_need_no_gather() {
    let open = Dim::from(Symbol { name: "b".into(), min: 1, max: 4, optimals: [].into() });
    for (batch, rows) in [(open, 2), (Dim::ONE, 1), (Dim::from(3), 3)] {
        for (is_flat, is_reversed) in [(true, false), (true, true), (false, false), (false, true)] {
            let module = indexed_mask(&batch, is_flat, is_reversed);
            let simple = simplified(&module);
            assert_eq!(has(&simple, "gather") || has(&simple, "gathernd"), is_reversed, "{simple}");
            let sizes = Bindings::from([("b".into(), rows as i64), ("n".into(), 5)]);
            let x = tensor(DType::F32, &[rows, 5], &Vec::from_iter((0..15).map(f64::from)));
            let [before, after] =
                [module, simple].map(|module| result(&module.specialize(&sizes).unwrap(), &x));
            assert_eq!(after, before);
        }
    }
}
