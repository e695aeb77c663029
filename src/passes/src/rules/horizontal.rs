//! Merges products that share their left factor, such as those for Q, K and V.

use migraphx_ir::op::{Concat, Slice};
use migraphx_ir::{Builder, Dim, InsId, Layout, Op, Rewriter, Shape, Tensor};

use crate::constants::ConstantFolder;
use crate::driver::{Rule, rules};
use crate::matching::{constant_row, host_literal};

pub(crate) const RULES: &[Rule] = rules![merge_products(folder): Contraction];

/// The weights of product `id` and the one row of each further operand, if all those are constants.
fn constant_columns(rw: &Rewriter, id: InsId) -> Option<Vec<Tensor>> {
    if !(matches!(rw[id].op, Op::FusedDot(_) | Op::FusedBlockDot(_)) && rw.rank_of(id) == 2) {
        return None;
    }
    let (factors, extras) = rw[id].inputs.split_at(rw[id].op.epilogue()?.1);
    let weights = factors[1..].iter().map(|&part| host_literal(rw, part).cloned());
    weights
        .chain(extras.iter().map(|&extra| constant_row(rw, extra)))
        .collect::<Option<_>>()
        .filter(|_| rw.has_one_user(factors[1]))
}

/// The matrices `pieces` joined along their columns. Broadcasts of one value stay a broadcast.
fn side_by_side(rw: &Rewriter, folder: &mut ConstantFolder, pieces: &[Tensor]) -> Option<Tensor> {
    let is_same_value =
        |piece: &Tensor| piece.layout().span() == 1 && piece.bytes().ok() == pieces[0].bytes().ok();
    if !pieces.iter().all(is_same_value) {
        return folder.fold(rw, &Concat { axis: 1 }.into(), pieces);
    }
    let lens = vec![pieces[0].lens()[0], pieces.iter().map(|piece| piece.lens()[1]).sum()];
    pieces[0].view(Shape::with_layout(pieces[0].dtype(), &Layout { lens, strides: vec![0, 0] }), 0).ok()
}

/// f(a·w₁, b₁), f(a·w₂, b₂) => slices of f(a·concat(w₁, w₂), concat(b₁, b₂))
fn merge_products(rw: &mut Rewriter, root: InsId, folder: &mut ConstantFolder) -> Option<InsId> {
    constant_columns(rw, root)?;
    let a = rw[root].inputs[0];
    let mut products: Vec<InsId> = rw[a].users.iter().collect();
    products.retain(|&id| {
        rw[id].op == rw[root].op && rw[id].inputs[0] == a && rw[id].inputs.len() == rw[root].inputs.len()
    });
    products.sort_by_key(|&id| rw.sequence(id));
    products.dedup();
    let (products, columns): (Vec<InsId>, Vec<Vec<Tensor>>) =
        products.into_iter().filter_map(|id| Some((id, constant_columns(rw, id)?))).unzip();
    if !(products.len() > 1 && products[0] == root) {
        return None;
    }

    let (mut operands, weights) = (vec![a], rw[root].op.epilogue()?.1 - 1);
    for position in 0..columns[0].len() {
        let pieces: Vec<Tensor> = columns.iter().map(|constants| constants[position].clone()).collect();
        let joined = side_by_side(rw, folder, &pieces)?;
        let joined = rw.literal(joined).ok()?;
        let rows = [rw.dims_of(a)[0].clone(), rw.dims_of(joined)[1].clone()];
        operands.push(if position < weights { joined } else { rw.broadcast(joined, &rows).ok()? });
    }
    let merged = rw.add(rw[root].op.clone(), &operands).ok()?;
    let (mut start, mut slices) = (Dim::ZERO, Vec::new());
    for &product in &products {
        let end = &start + &rw[product].shape.dims()[1];
        slices.push(rw.add(Slice::of_axis(1, start, &end), &[merged]).ok()?);
        start = end;
    }
    for (&product, &slice) in products.iter().zip(&slices).skip(1) {
        rw.also_replace(product, slice);
    }
    Some(slices[0])
}
