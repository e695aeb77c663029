//! The names and operator sets that are in scope while a model is read.

use std::collections::HashMap;

use migraphx_ir::{InsId, Result, ensure, error};

use super::Options;
use super::functions::Functions;
use super::proto::{FunctionProto, OperatorSetIdProto};
use super::ranks::RankChoices;
use super::schema::{self, is_default_domain};
use super::tensor::{Nibble, Storage};
use crate::builder::{GraphBuilder, MAX_DEPTH, Scoped};

/// Counted after functions are expanded.
pub(super) const MAX_NODES: usize = 1_000_000;
/// The opset of a model that names none.
const DEFAULT_OPSET: i64 = 13;

/// A matrix that a DequantizeLinear makes from 4-bit integers.
#[derive(Clone)]
pub(super) struct FourBitMatrix {
    pub values: Scoped,
    pub scales: Scoped,
    pub zeros: Option<Scoped>,
    /// Along this axis, `block` neighbours share a scale.
    pub axis: usize,
    pub block: usize,
}

/// The names that one graph or function body defines.
#[derive(Default)]
pub(super) struct Scope {
    pub values: HashMap<String, Scoped>,
    /// The names whose values stand for 4-bit types.
    pub nibbles: HashMap<String, Nibble>,
    pub four_bit_matrices: HashMap<String, FourBitMatrix>,
    /// A function sees nothing around its call.
    pub is_function: bool,
}

/// What reading one model keeps from node to node.
pub(super) struct Importer<'m> {
    pub graph: GraphBuilder,
    pub storage: &'m Storage,
    pub options: &'m Options,
    pub functions: Functions<'m>,
    pub scopes: Vec<Scope>,
    /// The operator sets of the model, and then of each function being expanded.
    pub opsets: Vec<&'m [OperatorSetIdProto]>,
    pub nodes_left: usize,
    pub ranks: RankChoices,
    /// How many values of each name there have been: scopes may repeat a name.
    pub name_uses: HashMap<String, usize>,
}

impl<'m> Importer<'m> {
    pub fn new(
        functions: &'m [FunctionProto],
        opsets: &'m [OperatorSetIdProto],
        storage: &'m Storage,
        options: &'m Options,
    ) -> Self {
        let (functions, scopes, opsets) = (Functions::new(functions), vec![Scope::default()], vec![opsets]);
        Self {
            graph: GraphBuilder::default(),
            storage,
            options,
            functions,
            scopes,
            opsets,
            nodes_left: MAX_NODES,
            ranks: RankChoices::default(),
            name_uses: HashMap::new(),
        }
    }

    pub fn in_scope<T>(&mut self, scope: Scope, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.scopes.len() <= MAX_DEPTH, "subgraphs and functions nest more than {MAX_DEPTH} deep");
        self.scopes.push(scope);
        let outcome = action(self);
        self.scopes.pop();
        outcome
    }

    /// Gives `name` its value in the innermost scope. False if it had one there.
    pub fn define(&mut self, name: &str, id: InsId) -> bool {
        let value = self.graph.scoped(id);
        self.scopes.last_mut().is_some_and(|scope| scope.values.insert(name.to_owned(), value).is_none())
    }

    fn scope_of(&self, name: &str) -> Option<&Scope> {
        self.scopes.iter().rev().find(|scope| scope.is_function || scope.values.contains_key(name))
    }

    pub fn value(&mut self, name: &str) -> Result<InsId> {
        let value = self.scope_of(name).and_then(|scope| scope.values.get(name).copied());
        self.graph.reach(value.ok_or_else(|| error!(Invalid, "nothing produces \"{name}\""))?)
    }

    /// The 4-bit type that the value of `name` stands for, if it does.
    pub fn nibble(&self, name: &str) -> Option<Nibble> {
        self.scope_of(name)?.nibbles.get(name).copied()
    }

    pub fn four_bit_matrix(&self, name: &str) -> Option<&FourBitMatrix> {
        self.scope_of(name)?.four_bit_matrices.get(name)
    }

    pub fn set_nibble(&mut self, name: &str, nibble: Option<Nibble>) {
        if let Some((scope, nibble)) = self.scopes.last_mut().zip(nibble) {
            scope.nibbles.insert(name.to_owned(), nibble);
        }
    }

    pub fn opset(&self, domain: &str) -> Result<i64> {
        let is_same =
            |other: &str| other == domain || (is_default_domain(other) && is_default_domain(domain));
        let import = self.opsets.iter().rev().copied().flatten().find(|import| is_same(import.domain()));
        let version = import
            .map_or(if is_default_domain(domain) { DEFAULT_OPSET } else { 1 }, |import| import.version());
        schema::check_opset(domain, version)?;
        Ok(version)
    }
}
