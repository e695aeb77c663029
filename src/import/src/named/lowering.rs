//! Turns a listing into a module, and infers an instruction's shape by doing that to it alone.

use std::collections::{HashMap, HashSet};

use migraphx_ir::listing::{Action, Base, Entry, Listing};
use migraphx_ir::op::{GetTupleElem, custom_operator};
use migraphx_ir::{
    Builder, DType, Dim, InsId, Module, Provenance, Result, Shape, Symbol, bail, ensure, error,
};

use super::catalog::{self, Strides};
use super::control;
use super::site::{Held, Outcome, Site};
use crate::builder::{GraphBuilder, MAX_DEPTH, Scoped};

pub(super) struct Lowerer<'l> {
    pub graph: GraphBuilder,
    pub listing: &'l Listing,
    /// Whether only a shape is wanted, so that an operator which cannot be evaluated still gives one.
    pub infers: bool,
    /// The last states of each recurrent instruction, by its address.
    pub last_states: HashMap<*const Entry, Vec<Scoped>>,
    /// The values in scope, by entry.
    values: HashMap<usize, Held<Scoped>>,
    /// The entries that no other entry with the same debug symbols reads.
    layer_results: HashSet<usize>,
    depth: usize,
}

/// `shape` with a symbol of its own on each dynamic axis: MIGraphX's ranges say nothing about which are equal.
fn with_own_symbols(shape: &Shape, owner: &str) -> Shape {
    if shape.is_fixed() {
        return shape.clone();
    }
    if shape.is_tuple() {
        return Shape::tuple(shape.members().iter().map(|member| with_own_symbols(member, owner)).collect());
    }
    let size = |(axis, dim): (usize, &Dim)| match dim.bounds() {
        (min, max) if min == max => Dim::from(min),
        (min, max) => {
            let optimals = dim.as_symbol().map_or([].into(), |symbol| symbol.optimals.clone());
            Symbol { name: format!("{owner}[{axis}]").into(), min: min.max(0), max, optimals }.into()
        }
    };
    Shape::new(shape.dtype(), shape.dims().iter().enumerate().map(size))
}

impl<'l> Lowerer<'l> {
    fn new(listing: &'l Listing, infers: bool) -> Self {
        let (values, last_states) = (HashMap::new(), HashMap::new());
        Self {
            graph: GraphBuilder::default(),
            listing,
            infers,
            last_states,
            values,
            layer_results: HashSet::new(),
            depth: 0,
        }
    }

    pub fn value(&mut self, entry: usize) -> Outcome {
        let Some(value) = self.values.get(&entry) else {
            bail!(
                Invalid,
                "{} is not an earlier instruction of this or an enclosing module",
                self.listing.labels()[entry]
            );
        };
        value.try_map(&mut |scoped| self.graph.reach(scoped))
    }

    /// Gives `entry` its value, in which rank 0 becomes length 1.
    fn define(&mut self, entry: usize, value: &Held) -> Result<()> {
        let graph = &mut self.graph;
        let value = value.try_map(&mut |id| {
            let id = if graph.rank_of(id) == 0 { graph.reshape(id, &[Dim::ONE])? } else { id };
            Ok(graph.scoped(id))
        })?;
        self.values.insert(entry, value);
        Ok(())
    }

    /// Parameters that stand for a value of `shape`.
    fn stand_in(&mut self, name: &str, shape: &Shape) -> Outcome {
        if shape.is_tuple() {
            let members = shape.members().iter().enumerate();
            let members = members.map(|(index, member)| self.stand_in(&format!("{name}.{index}"), member));
            return members.collect::<Result<_>>().map(Held::Tuple);
        }
        if shape.rank() == 0 {
            return Ok(Held::Omitted);
        }
        self.graph.module_mut().add_parameter(name, with_own_symbols(shape, name)).map(Held::Tensor)
    }

    /// The entries of `module` that its results need, in order.
    fn needed(&self, module: usize) -> Vec<usize> {
        let mut wanted: HashSet<usize> = self.listing.outputs(module).into_iter().collect();
        let mut needed = Vec::new();
        for &index in self.listing.modules[module].order.iter().rev() {
            if wanted.contains(&index) {
                let Entry { inputs, modules, .. } = &self.listing.entries[index];
                wanted.extend(inputs.iter().copied().chain(self.listing.captured_by(modules)));
                needed.push(index);
            }
        }
        needed.reverse();
        needed
    }

    /// Adds entry `index`. A literal is broadcast to `spread`, if that is given.
    fn add_entry(&mut self, index: usize, spread: Option<&[Dim]>) -> Result<()> {
        let (entry, limit) = (&self.listing.entries[index], self.graph.module().id_limit());
        let value = match &entry.action {
            Action::Literal(literal) => {
                let id = self.graph.literal(literal.fetch()?.view(entry.shape.clone(), 0)?)?;
                Held::Tensor(spread.map_or(Ok(id), |dims| self.graph.broadcast(id, dims))?)
            }
            Action::Apply(operation) => {
                let expanded = expand(&mut Site { lowerer: self, entry, operation });
                expanded.map_err(|error| {
                    error.context(format_args!("{} ({})", self.listing.labels()[index], operation.name))
                })?
            }
            Action::Parameter(_) | Action::Return => return Ok(()),
        };
        self.define(index, &value)?;
        self.label(entry, limit);
        if let Held::Tensor(id) = value {
            // A file of MIGraphX's has symbols only. They then name the value of a layer's last entry.
            let Provenance { symbols, equals } = &entry.provenance;
            let names =
                if equals.is_empty() && self.layer_results.contains(&index) { symbols } else { equals };
            names.iter().for_each(|name| self.graph.module_mut().add_source_value(id, name.clone()));
        }
        Ok(())
    }

    /// Gives the debug symbols of `entry` to what was added since the module had `limit` ids.
    fn label(&mut self, entry: &Entry, limit: usize) {
        for id in self.graph.module().added_since(limit).collect::<Vec<_>>() {
            entry
                .provenance
                .symbols
                .iter()
                .for_each(|symbol| self.graph.module_mut().add_debug_symbol(id, symbol.clone()));
        }
    }

    /// Adds the instructions of `module` to the open one, with these values for its parameters. Gives its results.
    pub fn inline(
        &mut self,
        module: usize,
        arguments: &[(usize, InsId)],
        spread: Option<&[Dim]>,
    ) -> Result<Vec<InsId>> {
        ensure!(self.depth < MAX_DEPTH, "modules nest more than {MAX_DEPTH} deep");
        self.depth += 1;
        for &(parameter, id) in arguments {
            let (wanted, given) = (&self.listing.entries[parameter].shape, self.graph.shape_of(id));
            let fits = spread.is_some() || given.listed().may_have_dims(with_own_symbols(wanted, "").dims());
            ensure!(fits && wanted.dtype() == given.dtype(), "a module takes {{{wanted}}}, not {{{given}}}");
            self.define(parameter, &Held::Tensor(id))?;
        }
        self.needed(module).into_iter().try_for_each(|index| self.add_entry(index, spread))?;
        let results =
            self.listing.outputs(module).into_iter().map(|output| self.value(output)?.tensor()).collect();
        self.listing.modules[module].order.iter().for_each(|entry| drop(self.values.remove(entry)));
        self.depth -= 1;
        results
    }

    /// Adds the tensors of `value`, which is listed with `shape`, to `results`.
    fn flatten(&mut self, value: &Held, shape: &Shape, results: &mut Vec<InsId>) -> Result<()> {
        if let Held::Tuple(members) = value {
            return members
                .iter()
                .zip(shape.members())
                .try_for_each(|(member, shape)| self.flatten(member, shape, results));
        }
        let id = value.tensor().map_err(|error| error.context("a result"))?;
        results.push(if shape.is_listed_scalar() { self.graph.reshape(id, &[])? } else { id });
        Ok(())
    }

    fn shape_of(&self, value: &Held) -> Shape {
        match value {
            Held::Tensor(id) => self.graph.shape_of(*id).listed(),
            Held::Tuple(members) => {
                Shape::tuple(members.iter().map(|member| self.shape_of(member)).collect())
            }
            Held::Omitted => Shape::scalar(DType::F32),
        }
    }
}

fn expand(site: &mut Site) -> Outcome {
    match custom_operator(&site.operation.name) {
        Some(registered) => control::custom(site, registered),
        None => {
            let row = catalog::find(&site.operation.name)?;
            let runs_modules = control::ROWS.iter().any(|other| other.names == row.names);
            ensure!(runs_modules || site.entry.modules.is_empty(), "takes no modules");
            (row.expand)(site)
        }
    }
}

/// The shape of `entry`, which applies an operator to entries of `listing`.
pub(super) fn infer(listing: &Listing, entry: &Entry) -> Result<Shape> {
    let Action::Apply(operation) = &entry.action else { return Ok(entry.shape.clone()) };
    if let Some(registered) = custom_operator(&operation.name) {
        ensure!(entry.modules.is_empty(), "takes no modules");
        let shapes =
            Vec::from_iter(entry.inputs.iter().map(|&input| listing.entries[input].shape.unlisted()));
        return Ok(registered.operator.shape(&shapes)?.listed());
    }
    let (mut lowerer, mut read) = (Lowerer::new(listing, true), listing.captured_by(&entry.modules));
    read.extend(&entry.inputs);
    for input in read {
        let value = lowerer.stand_in(&format!("x{input}"), &listing.entries[input].shape)?;
        lowerer.define(input, &value)?;
    }
    let mut site = Site { lowerer: &mut lowerer, entry, operation };
    let value = expand(&mut site)?;
    let built = with_own_symbols(&site.lowerer.shape_of(&value), "");
    match catalog::find(&operation.name)?.strides {
        _ if !built.is_fixed() && !built.is_tuple() => Ok(built),
        Strides::AsBuilt => Ok(built),
        Strides::Standard => Ok(built.standard()),
        Strides::LikeInput => Ok(Shape::packed(
            built.dtype(),
            built.dims().to_vec(),
            &Shape::common_order(built.rank(), [site.listed(0)?]),
        )),
        Strides::By(rule) => rule(&site, built),
    }
}

/// The entries that no other entry with the same debug symbols reads, if no entry says which value it holds.
fn layer_results(listing: &Listing) -> HashSet<usize> {
    let entries = &listing.entries;
    if entries.iter().any(|entry| !entry.provenance.equals.is_empty()) {
        return HashSet::new();
    }
    let mut results: HashSet<usize> = (0..entries.len()).collect();
    for entry in entries {
        let inner = entry
            .inputs
            .iter()
            .filter(|&&input| entries[input].provenance.symbols == entry.provenance.symbols);
        inner.for_each(|input| _ = results.remove(input));
    }
    results
}

impl Lowerer<'_> {
    /// Starts from the module that the listing was made from, whose values the `needed` entries and results read.
    fn resume(&mut self, base: &Base, needed: &[usize]) -> Result<()> {
        let mut module = base.module.clone();
        module.remove_return();
        self.graph = GraphBuilder::resume(module);
        let listing = self.listing;
        let added = needed.iter().map(|&index| &listing.entries[index]);
        let reads =
            added.flat_map(|entry| entry.inputs.iter().copied().chain(listing.captured_by(&entry.modules)));
        let read: HashSet<usize> = reads.chain(listing.outputs(0)).collect();
        for (&entry, id) in
            base.entries.iter().zip(base.module.ids()).filter(|(entry, _)| read.contains(entry))
        {
            let shape = &base.module[id].shape;
            let members =
                (0..shape.members().len()).map(|index| self.graph.add(GetTupleElem { index }, &[id]));
            let value = if shape.is_tuple() {
                Held::tuple(members.collect::<Result<_>>()?)
            } else {
                Held::Tensor(id)
            };
            self.define(entry, &value)?;
        }
        Ok(())
    }
}

/// A module that computes what `listing` does. The tensors of a result that is a tuple are results of their own.
pub fn lower(listing: &Listing) -> Result<Module> {
    let mut lowerer = Lowerer { layer_results: layer_results(listing), ..Lowerer::new(listing, false) };
    let first_own = listing.base.as_ref().and_then(|base| base.entries.last()).map_or(0, |last| last + 1);
    let mut declared = listing.parameters(0).filter(|&(index, _)| index >= first_own);
    let mut needed = lowerer.needed(0);
    needed.retain(|&index| {
        index >= first_own && !matches!(listing.entries[index].action, Action::Parameter(_))
    });
    if let Some(base) = &listing.base {
        lowerer.resume(base, &needed)?;
    }
    // Sources go to the front, so adding them last to first keeps their positions.
    let (mut sources, others): (Vec<usize>, Vec<usize>) =
        needed.into_iter().partition(|&index| matches!(listing.entries[index].action, Action::Literal(_)));
    sources.extend(listing.modules[0].parameters.iter().filter(|&&index| index >= first_own));
    let positions: HashMap<usize, usize> = listing.modules[0].order.iter().copied().zip(0..).collect();
    sources.sort_unstable_by_key(|index| std::cmp::Reverse(positions.get(index)));
    for index in sources.into_iter().chain(others) {
        if !matches!(listing.entries[index].action, Action::Parameter(_)) {
            lowerer.add_entry(index, None)?;
        } else {
            let (index, name) =
                declared.next().ok_or_else(|| error!(Internal, "a parameter is not declared"))?;
            let (entry, limit) = (&listing.entries[index], lowerer.graph.module().id_limit());
            if entry.shape.is_tuple() || entry.shape.rank() == 0 {
                bail!(Unsupported, "parameter {name} must be a tensor");
            }
            let id = lowerer
                .graph
                .module_mut()
                .add_parameter(name, with_own_symbols(&entry.shape, name).unlisted())?;
            lowerer.define(index, &Held::Tensor(id))?;
            lowerer.label(entry, limit);
        }
    }
    let mut results = Vec::new();
    for output in listing.outputs(0) {
        let value = lowerer.value(output)?;
        lowerer.flatten(&value, &listing.entries[output].shape, &mut results)?;
    }
    if listing.return_of(0).is_some() || results != lowerer.graph.module().outputs() {
        let limit = lowerer.graph.module().id_limit();
        lowerer.graph.module_mut().add_return(&results)?;
        listing
            .return_of(0)
            .into_iter()
            .for_each(|returned| lowerer.label(&listing.entries[returned], limit));
    }
    Ok(lowerer.graph.into_module())
}
