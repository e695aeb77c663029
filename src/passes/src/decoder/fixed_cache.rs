//! Rebuilds a decoder around caches of a fixed capacity, with each sequence's length as data.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use migraphx_ir::op::{
    CachedAttention, Concat, DimensionValues, Gather, GetTupleElem, Iota, Parameter, Slice,
};
use migraphx_ir::{
    Binary, Builder, DType, Dim, InsId, Module, Op, Reduction, Result, Scalar, Shape, Symbol, Tensor, bail,
    ensure, error,
};

use super::inputs::{InputRole, Interface};
use super::probing::{CausalMask, Probe, causal_mask};
use super::{Scored, advanced, parameters, side_by_side};

/// What the names of the sizes start with that only the inputs of a sequence decide.
const GIVEN: &str = "given.";

pub(super) struct Rebuilt {
    pub module: Module,
    pub scored: Scored,
    pub takes_batches: bool,
}

fn symbol(name: &str, min: i64, max: i64) -> Symbol {
    Symbol { name: name.into(), min, max: max.max(min), optimals: Arc::default() }
}

/// `id` without the conversions that it comes from.
pub(super) fn unconverted(model: &Module, mut id: InsId) -> InsId {
    while matches!(model[id].op, Op::Cast(_) | Op::Convert(_)) {
        id = model[id].inputs[0];
    }
    id
}

struct Rebuilder<'m> {
    model: &'m Module,
    roles: HashMap<InsId, InputRole>,
    probes: Vec<Probe<'m>>,
    /// The step's window and bias, by the positions, the bias and the mask of an attention, and its own window.
    masks: HashMap<(Vec<InsId>, usize), (usize, Option<InsId>)>,
    /// The model's symbols, as expressions over the step's and `past`.
    sizes: HashMap<Arc<str>, Dim>,
    /// The length of the cache, which must be gone from every size in the step.
    past: Symbol,
    capacity: Dim,
    module: Module,
    tokens: InsId,
    starts: InsId,
    ends: InsId,
    copies: HashMap<InsId, InsId>,
    takes_batches: bool,
}

/// The step that gives `logits` and the caches `presents` of `model`. The error says why there can be none.
pub(super) fn rebuild(
    model: &Module,
    interface: &Interface,
    logits: InsId,
    presents: &[InsId],
    longest: usize,
    most_new_tokens: usize,
) -> Result<Rebuilt> {
    ensure!(model.with_bodies().len() == 1, "the model has branches or loops");
    let longest_size = i64::try_from(longest).unwrap_or(i64::MAX);
    let (given, others): (Vec<_>, Vec<_>) =
        interface.roles.iter().partition(|(.., role)| *role == InputRole::Given);
    // Each sequence has inputs of its own, whose sizes may differ.
    let most_rows = if given.is_empty() { model.dims_of(interface.tokens)[0].bounds().1 as usize } else { 1 };
    let [batch, count] = [("batch", most_rows), ("tokens", most_new_tokens)].map(|(name, most)| match most {
        1 => Dim::ONE,
        _ => symbol(name, 1, most.min(longest).min(1 << 16) as i64).into(),
    });
    let past = symbol("past", 0, longest_size);
    let mut sizes = HashMap::new();
    for (id, name, role) in others {
        let (dims, total) = (model[*id].shape.dims(), Dim::from(past.clone()) + &count);
        let meanings = match (role, dims.len()) {
            (InputRole::EncoderCache, _) => {
                bail!(Unsupported, "the model has the input {name}")
            }
            (InputRole::Cache, 4) => vec![batch.clone(), dims[1].clone(), past.clone().into()],
            (InputRole::Mask, 2) => vec![batch.clone(), total],
            (InputRole::Positions, 1) => vec![count.clone()],
            _ => vec![batch.clone(), count.clone()],
        };
        for (dim, meaning) in dims.iter().zip(meanings) {
            sizes.extend(dim.as_symbol().map(|symbol| (symbol.name.clone(), meaning)));
        }
    }
    for dim in given.iter().flat_map(|(id, ..)| model[*id].shape.dims()) {
        if let Some(open) = dim.as_symbol() {
            let renamed = || symbol(&format!("{GIVEN}{}", open.name), open.min, open.max).into();
            sizes.entry(open.name.clone()).or_insert_with(renamed);
        }
    }
    let mut module = Module::new("main");
    let tokens =
        module.add_parameter(parameters::TOKENS, Shape::new(DType::I64, [batch.clone(), count.clone()]))?;
    let starts = module.add_parameter(parameters::STARTS, Shape::new(DType::I64, [batch]))?;
    let mut rebuilder = Rebuilder {
        model,
        roles: interface.roles.iter().map(|&(id, _, role)| (id, role)).collect(),
        probes: Probe::several(model, interface, longest, most_new_tokens)?,
        masks: HashMap::new(),
        sizes,
        past,
        capacity: symbol("capacity", 1, longest_size).into(),
        ends: advanced(&mut module, starts, &count)?,
        module,
        tokens,
        starts,
        copies: HashMap::new(),
        takes_batches: most_rows > 1,
    };
    let logits = rebuilder.copy(logits)?;
    let mut caches = Vec::new();
    for (cache, &present) in interface.caches.iter().zip(presents) {
        let updated = rebuilder.copy(unconverted(model, present))?;
        let module = &rebuilder.module;
        let source = match (&module[updated].op, module[updated].inputs.first()) {
            (&Op::GetTupleElem(GetTupleElem { index: index @ 1.. }), Some(&attention)) => {
                module[attention].inputs.get(CachedAttention::PAST + index - 1).copied()
            }
            _ => None,
        };
        let is_its_own = source.is_some() && source == rebuilder.copies.get(&cache.parameter).copied();
        ensure!(is_its_own, "{} is not the cache of an attention", cache.name);
        caches.push(updated);
    }
    let Rebuilder { module, ends, takes_batches, .. } = rebuilder;
    Ok(Rebuilt { module, scored: Scored { logits, ends, caches }, takes_batches })
}

impl Rebuilder<'_> {
    /// Whether `id` counts the ones in each row of the mask.
    fn counts_mask(&self, id: InsId) -> bool {
        let instruction = &self.model[id];
        matches!(&instruction.op, Op::Reduce(reduce) if reduce.kind == Reduction::Sum)
            && instruction.op.reduced_axes(2) == Some(vec![1])
            && self.roles.get(&unconverted(self.model, instruction.inputs[0])) == Some(&InputRole::Mask)
    }

    /// The inputs of `id` that its copy reads.
    fn needed_inputs(&self, id: InsId) -> Vec<InsId> {
        let inputs = &self.model[id].inputs;
        match &self.model[id].op {
            Op::CachedAttention(op) => {
                let learned = 2 * usize::from(op.rotary) + usize::from(op.sinks);
                [&inputs[..CachedAttention::PAST], &inputs[CachedAttention::POSITIONS + 1..][..learned]]
                    .concat()
            }
            _ if self.counts_mask(id) => Vec::new(),
            _ => inputs.clone(),
        }
    }

    /// The step's form of the model's value `wanted`.
    fn copy(&mut self, wanted: InsId) -> Result<InsId> {
        let (mut missing, mut pending) = (BTreeSet::new(), vec![wanted]);
        while let Some(id) = pending.pop() {
            if !self.copies.contains_key(&id) && missing.insert((self.model.sequence(id), id)) {
                pending.extend(self.needed_inputs(id));
            }
        }
        for (_, id) in missing {
            let copy = self.copy_one(id)?;
            self.module.add_provenance(copy, &self.model[id].provenance);
            self.copies.insert(id, copy);
        }
        Ok(self.copies[&wanted])
    }

    fn resized(&self, size: &Dim) -> Dim {
        size.replace(&|symbol| self.sizes.get(&symbol.name).cloned())
    }

    fn depends_on_past(&self, size: &Dim) -> bool {
        let mut symbols = BTreeSet::new();
        size.collect_symbols(&mut symbols);
        symbols
            .iter()
            .any(|symbol| !["batch", "tokens"].contains(&&*symbol.name) && !symbol.name.starts_with(GIVEN))
    }

    fn copy_one(&mut self, id: InsId) -> Result<InsId> {
        let (model, batch) = (self.model, self.module.dims_of(self.starts).remove(0));
        let inputs: Vec<InsId> = self.needed_inputs(id).iter().map(|input| self.copies[input]).collect();
        let mut op = model[id].op.clone();
        op.visit_dims(&mut |size| *size = self.resized(size));
        let value = match op {
            Op::Parameter(Parameter { name, shape }) if self.roles[&id] == InputRole::Given => {
                let dims = Vec::from_iter(model[id].shape.dims().iter().map(|size| self.resized(size)));
                let mut symbols = BTreeSet::new();
                dims.iter().for_each(|size| size.collect_symbols(&mut symbols));
                ensure!(
                    symbols.iter().all(|symbol| symbol.name.starts_with(GIVEN)),
                    "{name} changes with the tokens"
                );
                self.module.add_parameter(name, Shape::new(shape.dtype(), dims))?
            }
            Op::Parameter(parameter) => {
                self.input(self.roles[&id], &parameter.name, parameter.shape.rank())?
            }
            Op::CachedAttention(op) => return self.attention(id, op, inputs),
            Op::DimensionValues(op) => self.size_values(&op)?,
            _ if self.counts_mask(id) => self.module.reshape(self.ends, &[batch, Dim::ONE])?,
            mut op => {
                let mut is_stale = false;
                op.visit_dims(&mut |size| is_stale |= self.depends_on_past(size));
                ensure!(!is_stale, "the sizes of {} depend on the length of the cache", model.describe(id));
                return self.module.add(op, &inputs);
            }
        };
        self.module.cast(value, model.dtype_of(id))
    }

    /// The start of the only sequence, as a vector of one element.
    fn only_start(&mut self) -> Result<InsId> {
        self.takes_batches = false;
        self.module.add(Slice::of_axis(0, 0, 1), &[self.starts])
    }

    fn input(&mut self, role: InputRole, name: &str, rank: usize) -> Result<InsId> {
        let [batch, count] = [0, 1].map(|axis| self.module.dims_of(self.tokens)[axis].clone());
        match (role, rank) {
            (InputRole::Tokens, _) => Ok(self.tokens),
            (InputRole::Positions, 1 | 2) => {
                let first = if rank == 1 {
                    self.only_start()?
                } else {
                    self.module.reshape(self.starts, &[batch, Dim::ONE])?
                };
                let steps = self.module.add(Iota { len: count }, &[])?;
                self.module.elementwise(Binary::Add, &[first, steps])
            }
            (InputRole::Start, 1) => Ok(self.starts),
            (InputRole::Length, 1) => Ok(self.ends),
            (InputRole::Last, 1) => self.module.with_constant(Binary::Sub, self.ends, 1),
            _ => bail!(Unsupported, "more than attention reads {name}"),
        }
    }

    /// Sizes as a tensor. Those that count on from the length of the cache become data.
    fn size_values(&mut self, op: &DimensionValues) -> Result<InsId> {
        if !op.values.iter().any(|size| self.depends_on_past(size)) {
            return self.module.add(op.clone(), &[]);
        }
        let mut values = Vec::new();
        for size in &op.values {
            let offset = size - &Dim::from(self.past.clone());
            values.push(if self.depends_on_past(size) {
                ensure!(!self.depends_on_past(&offset), "the model computes with the size {size}");
                let start = self.only_start()?;
                advanced(&mut self.module, start, &offset)?
            } else {
                self.module.add(DimensionValues { values: vec![size.clone()], lens: vec![1] }, &[])?
            });
        }
        let joined = self.module.add(Concat { axis: 0 }, &values)?;
        self.module.reshape(joined, &Vec::from_iter(op.lens.iter().map(|&len| Dim::from(len))))
    }

    /// [B, H, S, capacity]: what `mask` adds to the scores of `queries`, if anything.
    fn bias(&mut self, mask: &CausalMask, queries: InsId) -> Result<Option<InsId>> {
        if mask.biases.iter().all(|&bias| bias == 0.0) {
            return Ok(None);
        }
        let positions = self.input(InputRole::Positions, "", 2)?;
        let (module, distances) = (&mut self.module, mask.biases.len() / mask.heads);
        let mut dims = module.dims_of(queries);
        dims[3] = self.capacity.clone();
        let positions = module.reshape(positions, &[dims[0].clone(), dims[2].clone(), Dim::ONE])?;
        let keys = module.add(Iota { len: self.capacity.clone() }, &[])?;
        let behind = module.elementwise(Binary::Sub, &[positions, keys])?;
        // Keys that are out of reach are hidden, whichever bias they get.
        let behind = module.with_constant(Binary::Max, behind, 0)?;
        let behind = module.with_constant(Binary::Min, behind, distances as i64 - 1)?;
        let biases = mask.biases.iter().map(|&bias| Scalar::Float(bias));
        let table =
            Tensor::from_scalars(Shape::of(module.dtype_of(queries), &[distances, mask.heads]), biases)?;
        let table = module.literal(table)?;
        let table = module.transpose(table, &[1, 0])?;
        let biases = module.add(Gather { axis: 1 }, &[table, behind])?;
        let biases = module.transpose(biases, &[1, 0, 2, 3])?;
        module.broadcast(biases, &dims).map(Some)
    }

    /// The attention `id` with no mask, over new caches. `inputs` are the copies of those that it keeps.
    fn attention(&mut self, id: InsId, op: CachedAttention, mut inputs: Vec<InsId>) -> Result<InsId> {
        let original = &self.model[id].inputs;
        let masks = &original[inputs.len() + 3..];
        let key = ([&[original[CachedAttention::POSITIONS]], masks].concat(), op.window);
        let (window, bias) = match self.masks.get(&key) {
            Some(&known) => known,
            None => {
                let mask = causal_mask(&mut self.probes, id)?;
                (mask.window, self.bias(&mask, inputs[0])?)
            }
        };
        self.masks.insert(key, (window, bias));
        inputs.extend(bias);

        let (batch, mut added) = (self.module.dims_of(self.starts).remove(0), Vec::new());
        for (&past, &new) in original[CachedAttention::PAST..].iter().zip(&inputs[1..3]) {
            let past = unconverted(self.model, past);
            let is_free =
                self.roles.get(&past) == Some(&InputRole::Cache) && !self.copies.contains_key(&past);
            let (Op::Parameter(parameter), true) = (&self.model[past].op, is_free) else {
                bail!(Unsupported, "an attention has no cache of its own");
            };
            let dims = self.module.dims_of(new);
            let lens = migraphx_ir::fixed_dims(&[dims[1].clone(), dims[3].clone()]);
            let lens =
                lens.ok_or_else(|| error!(Unsupported, "the heads of {} are not fixed", parameter.name))?;
            let dims = [batch.clone(), lens[0].into(), self.capacity.clone(), lens[1].into()];
            let cache =
                self.module.add_parameter(&parameter.name, Shape::new(self.module.dtype_of(new), dims))?;
            self.copies.insert(past, cache);
            added.push(cache);
        }
        added.push(side_by_side(&mut self.module, [self.starts, self.ends], &batch)?);
        inputs.splice(CachedAttention::PAST..CachedAttention::PAST, added);
        let capacity = self.capacity.clone();
        let op = CachedAttention { capacity, causal: true, window, zero_nan_rows: false, ..op };
        self.module.add(op, &inputs)
    }
}
