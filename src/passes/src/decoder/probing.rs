//! Finds out what a model's masks mean by computing them.
//!
//! Exporters spell a causal mask in many ways, but it depends on the sizes alone. So each mask is evaluated for short
//! and long sequences, and must hide exactly what a causal window does at all of them. What it adds to the
//! other scores, as T5 does, may depend only on the head and on how far a key is behind its query.

use std::collections::HashMap;

use migraphx_ir::op::{CachedAttention, CachedAttentionInputs, Slice};
use migraphx_ir::{Bindings, Builder, InsId, Module, Op, Result, Tensor, bail, ensure, error};

use super::inputs::{InputRole, Interface};

/// A mask that lowers a score by this much hides its key.
const HIDING: f64 = -1e4;
/// No operator of a mask may take more steps.
const MOST_WORK: u64 = 1 << 27;

/// The model's values for one sequence with `count` new tokens after `past` others.
pub(super) struct Probe<'m> {
    model: &'m Module,
    past: usize,
    count: usize,
    bindings: Bindings,
    values: HashMap<InsId, Tensor>,
}

impl<'m> Probe<'m> {
    /// Probes at the start, in the middle and at the end of the `longest` sequence.
    pub fn several(
        model: &'m Module,
        interface: &Interface,
        longest: usize,
        most_new_tokens: usize,
    ) -> Result<Vec<Self>> {
        let count = most_new_tokens.min(3);
        let sizes = [(0, 1), (0, count), (5, 1), (4, count), (longest / 2 + 1, count), (longest - 1, 1)];
        let fitting = sizes.into_iter().filter(|(past, count)| past + count <= longest);
        fitting.map(|(past, count)| Self::new(model, interface, past, count)).collect()
    }

    fn new(model: &'m Module, interface: &Interface, past: usize, count: usize) -> Result<Self> {
        let mut probe = Self { model, past, count, bindings: Bindings::new(), values: HashMap::new() };
        let is_written_in_place = interface.roles.iter().any(|&(.., role)| role == InputRole::Start);
        for &(id, _, role) in interface.roles.iter().filter(|(.., role)| *role != InputRole::Given) {
            let value = role.value(&model[id].shape, past, count).transpose()?;
            let lens = match (&value, role) {
                (Some(value), _) => value.lens().to_vec(),
                (_, InputRole::Tokens) => vec![1, count],
                _ => vec![1, 1, if is_written_in_place { past + count } else { past }],
            };
            for (dim, len) in model[id].shape.dims().iter().zip(lens) {
                probe.bindings.extend(dim.as_symbol().map(|symbol| (symbol.name.clone(), len as i64)));
            }
            probe.values.extend(value.map(|value| (id, value)));
        }
        Ok(probe)
    }

    fn value(&mut self, wanted: InsId) -> Result<Tensor> {
        let mut pending = vec![wanted];
        while let Some(&id) = pending.last() {
            let instruction = &self.model[id];
            if self.values.contains_key(&id) {
                pending.pop();
            } else if let Some(&missing) =
                instruction.inputs.iter().find(|input| !self.values.contains_key(input))
            {
                pending.push(missing);
            } else {
                ensure!(instruction.op.is_pure(), "a mask depends on {}", self.model.describe(id));
                let op = instruction.op.bind(&self.bindings);
                let inputs: Vec<Tensor> =
                    instruction.inputs.iter().map(|input| self.values[input].clone()).collect();
                let shapes = Vec::from_iter(inputs.iter().map(|input| input.shape().clone()));
                ensure!(
                    migraphx_reference::work(&op, &shapes, &op.infer(&shapes)?) <= MOST_WORK,
                    "a mask is too large"
                );
                self.values.insert(id, migraphx_reference::evaluate(&op, &inputs)?);
            }
        }
        Ok(self.values[&wanted].clone())
    }

    /// The values of `id`, a bias or a mask, head by head. Only one head is given if all are the same.
    fn by_head(&mut self, id: Option<InsId>) -> Result<Vec<Vec<f64>>> {
        let Some(id) = id else { return Ok(Vec::new()) };
        let value = self.value(id)?;
        let heads = if value.shape().repeats_along(1) { 1 } else { value.lens()[1] };
        let of_head = |head: usize| {
            let slice = Slice::of_axis(1, head, head + 1).into();
            migraphx_reference::evaluate(&slice, std::slice::from_ref(&value))?.to_f64()
        };
        (0..heads).map(of_head).collect()
    }

    /// For each new token, the first key that it sees. Fails unless it sees all from there to its own, and no other,
    /// and their biases are those in `found`, which it extends.
    fn first_visible(
        &mut self,
        op: &CachedAttention,
        inputs: &[InsId],
        found: &mut CausalMask,
    ) -> Result<Vec<usize>> {
        let (past, count) = (self.past, self.count);
        let positions = self.value(inputs[CachedAttention::POSITIONS])?.to_f64()?;
        let length = positions[1] as usize;
        ensure!(
            positions[0] == past as f64 && length >= past + count,
            "new keys do not follow the past ones"
        );
        let CachedAttentionInputs { bias, mask, .. } =
            op.optional_inputs(inputs.iter().map(|&x| self.model.dtype_of(x)));
        let (bias, mask) =
            (self.by_head(bias.map(|at| inputs[at]))?, self.by_head(mask.map(|at| inputs[at]))?);
        ensure!(mask.windows(2).all(|pair| pair[0] == pair[1]), "each head has a mask of its own");
        found.heads = bias.len().max(1);
        let capacity = op.capacity.bind(&self.bindings).as_usize();
        let capacity = capacity.ok_or_else(|| error!(Unsupported, "the data decides the size of a cache"))?;
        let mut firsts = Vec::new();
        for query in 0..count {
            let mut visible = Vec::new();
            let end = length.min(if op.causal { past + query + 1 } else { capacity });
            let first = if op.window > 0 { (past + query + 1).saturating_sub(op.window) } else { 0 };
            let added = |key: usize| {
                let of_head = move |head: &Vec<f64>| head[query * capacity + key];
                bias.iter().map(of_head).chain(bias.is_empty().then_some(0.0))
            };
            for key in first..end.min(capacity) {
                let is_kept = mask.first().is_none_or(|mask| mask[query * capacity + key] != 0.0);
                let fill = if is_kept { 0.0 } else { f64::from(op.fill) };
                if !added(key).all(|added| added + fill <= HIDING) {
                    ensure!(is_kept, "a mask does not hide its keys");
                    visible.push(key);
                }
            }
            match visible.as_slice() {
                [first, ..] if visible.iter().copied().eq(*first..=past + query) => firsts.push(*first),
                _ => bail!(Unsupported, "a mask is not causal"),
            }
            let biases = Vec::from_iter(visible.into_iter().rev().flat_map(added));
            let agree = biases.iter().zip(&found.biases).all(|(new, known)| new == known);
            ensure!(agree, "a bias depends on more than the distance between positions");
            if biases.len() > found.biases.len() {
                found.biases = biases;
            }
        }
        Ok(firsts)
    }
}

/// What the mask and the bias of a causal attention come to.
#[derive(Default)]
pub(super) struct CausalMask {
    /// How many keys a query sees at most, or 0 for all.
    pub window: usize,
    /// How many heads have a bias of their own, or 1 if they share it.
    pub heads: usize,
    /// [distances, heads]: what is added to the score of a key that is so far behind its query.
    pub biases: Vec<f64>,
}

/// That of the attention `id`. Fails unless it is causal, and appends to its cache.
pub(super) fn causal_mask(probes: &mut [Probe], id: InsId) -> Result<CausalMask> {
    let mut found = CausalMask::default();
    // How many keys each query sees, and whether that is all of them.
    let mut reaches = Vec::new();
    for probe in probes {
        let instruction = &probe.model[id];
        let Op::CachedAttention(op) = &instruction.op else { bail!(Internal, "only attention has a window") };
        let firsts = probe.first_visible(op, &instruction.inputs, &mut found)?;
        reaches
            .extend((probe.past..).zip(firsts).map(|(position, first)| (position + 1 - first, first == 0)));
    }
    let Some(&(window, _)) = reaches.iter().find(|(_, sees_all)| !sees_all) else { return Ok(found) };
    let fits = |&(reach, sees_all): &(usize, bool)| reach == window || (sees_all && reach < window);
    ensure!(reaches.iter().all(fits), "a mask is not a sliding window");
    Ok(CausalMask { window, ..found })
}
