//! Decides which input dimensions of one name are one symbol.
//!
//! One symbol lets the compiler see that two sizes are equal, but then a run must give them equal values. Real
//! exports reuse a name for sizes that differ, so the name alone is not enough: an operator must compare the two.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use migraphx_ir::{Bindings, Class, Dim, InsId, Module, Op, Symbol};

/// From this many on, inputs whose names differ only in a number are taken for the layers of one cache. No operator
/// compares them, but a symbol for each layer would multiply the plans.
const LAYERS_OF_A_CACHE: usize = 5;

/// Disjoint sets.
struct Partition<T> {
    parents: HashMap<T, T>,
}

impl<T: Clone + Eq + Hash + Ord> Partition<T> {
    fn new() -> Self {
        Self { parents: HashMap::new() }
    }

    /// The least member of the set of `member`.
    fn find(&self, member: &T) -> T {
        let mut root = member;
        while let Some(parent) = self.parents.get(root) {
            root = parent;
        }
        root.clone()
    }

    /// Merges two sets. False if they were one.
    fn merge(&mut self, a: &T, b: &T) -> bool {
        let (a, b) = (self.find(a), self.find(b));
        let are_apart = a != b;
        if are_apart {
            self.parents.insert(a.clone().max(b.clone()), a.min(b));
        }
        are_apart
    }
}

/// The open dimensions of a model's inputs that have a name, in groups that are known to be equal.
pub(super) struct SharedDims {
    /// The name that each dimension has in the model, with the name of its input and its axis.
    dims: Vec<(String, String, usize)>,
    groups: Partition<usize>,
    /// The position in `dims` of each dimension, by its input and axis.
    positions: HashMap<(String, usize), usize>,
    /// The first position of each name.
    first_uses: HashMap<String, usize>,
}

impl SharedDims {
    /// `dims` are (name, input, axis). Those with different ranges must have different names.
    pub fn new(dims: Vec<(String, String, usize)>) -> Self {
        let mut shared =
            Self { dims, groups: Partition::new(), positions: HashMap::new(), first_uses: HashMap::new() };
        let mut layers: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, (name, input, axis)) in shared.dims.iter().enumerate() {
            shared.positions.insert((input.clone(), *axis), position);
            shared.first_uses.entry(name.clone()).or_insert(position);
            layers
                .entry((name, input.replace(|letter: char| letter.is_ascii_digit(), ""), axis))
                .or_default()
                .push(position);
        }
        for positions in layers.values().filter(|positions| positions.len() >= LAYERS_OF_A_CACHE) {
            for position in positions {
                shared.groups.merge(&positions[0], position);
            }
        }
        shared
    }

    /// Whether all dimensions of one name are one symbol already.
    pub fn is_complete(&self) -> bool {
        self.dims
            .iter()
            .enumerate()
            .all(|(position, (name, ..))| self.groups.find(&position) == self.first_uses[name])
    }

    pub fn merge_all(&mut self) {
        for (position, (name, ..)) in self.dims.iter().enumerate() {
            self.groups.merge(&position, &self.first_uses[name]);
        }
    }

    fn symbol_at(&self, position: usize) -> String {
        let first = self.groups.find(&position);
        let (name, input, axis) = &self.dims[first];
        if self.first_uses[name] == first { name.clone() } else { format!("{input}:{axis}") }
    }

    /// The name of the symbol for `axis` of `input`, if that is one of the dimensions.
    pub fn symbol_of(&self, input: &str, axis: usize) -> Option<String> {
        self.positions.get(&(input.to_owned(), axis)).map(|&position| self.symbol_at(position))
    }

    /// Merges the dimensions that an operator of `module`, which was imported with the present symbols, compares with
    /// each other or with one same size. False if there were none.
    pub fn merge_compared(&mut self, module: &Module) -> bool {
        let (mut compared, mut sizes) = (Partition::new(), BTreeSet::new());
        for body in module.with_bodies() {
            for (a, b) in body.ids().flat_map(|id| compared_sizes(body, id)) {
                if a != b && a.as_const().is_none() && b.as_const().is_none() {
                    compared.merge(&a, &b);
                    sizes.extend([a, b]);
                }
            }
        }
        // To see whether two sizes differ only in symbols of one name, give each name an arbitrary value and compare.
        let positions: HashMap<String, usize> =
            (0..self.dims.len()).map(|position| (self.symbol_at(position), position)).collect();
        let value_of =
            |name: &str| (BuildHasherDefault::<DefaultHasher>::default().hash_one(name) % 8191) as i64 + 2;
        let by_name: Bindings = positions
            .iter()
            .map(|(symbol, &position)| (symbol.as_str().into(), value_of(&self.dims[position].0)))
            .collect();
        let mut first_alike: HashMap<(Dim, Dim), BTreeSet<Symbol>> = HashMap::new();
        let mut has_merged = false;
        for size in sizes {
            let mut own = BTreeSet::new();
            size.collect_symbols(&mut own);
            let other =
                first_alike.entry((compared.find(&size), size.bind(&by_name))).or_insert_with(|| own.clone());
            let position = |symbol: &Symbol| positions.get(&*symbol.name).copied();
            for (one, another) in [(&own, &*other), (other, &own)] {
                for a in one.difference(another).filter_map(position) {
                    for b in another.iter().filter_map(position) {
                        has_merged |= self.dims[a].0 == self.dims[b].0 && self.groups.merge(&a, &b);
                    }
                }
            }
        }
        has_merged
    }
}

/// The pairs of sizes that instruction `id` needs to be equal, or to broadcast.
fn compared_sizes(module: &Module, id: InsId) -> Vec<(Dim, Dim)> {
    let (op, result, inputs) = (&module[id].op, &module[id].shape, module.input_shapes(id));
    let aligned = |a: &[Dim], b: &[Dim]| Vec::from_iter(a.iter().rev().cloned().zip(b.iter().rev().cloned()));
    match op {
        Op::Reshape(_) => {
            // With a -1 the counts agree whatever the batch is, but a batch of the same name is meant to be kept.
            let batches = inputs[0].dims().first().cloned().zip(result.dims().first().cloned());
            batches.into_iter().chain([(inputs[0].elements(), result.elements())]).collect()
        }
        Op::Dot(_) => {
            let (a, b, batch) = (inputs[0].dims(), inputs[1].dims(), result.rank() - 2);
            [aligned(&a[..batch], &b[..batch]), aligned(a, &b[..=batch])[..1].to_vec()].concat()
        }
        Op::Attention(_) => {
            let [q, k, v] = [0, 1, 2].map(|index| inputs[index].dims());
            [aligned(&q[..1], &k[..1]), aligned(&k[..3], &v[..3])].concat()
        }
        Op::Concat(concat) => {
            let concat_axis = concat.axis.rem_euclid(result.rank() as i64) as usize;
            let pairs = inputs.iter().flat_map(|input| {
                input.dims().iter().cloned().zip(result.dims().iter().cloned()).enumerate()
            });
            pairs.filter(|(axis, _)| *axis != concat_axis).map(|(_, pair)| pair).collect()
        }
        _ if op.class() == Class::Pointwise || matches!(op, Op::Multibroadcast(_)) => {
            inputs.iter().flat_map(|input| aligned(input.dims(), result.dims())).collect()
        }
        _ => Vec::new(),
    }
}
