//! One node as its importer sees it: inputs, attributes, and a builder.

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{Builder, Dim, InsId, Module, Op, Result, Tensor, bail, ensure, error};

use super::importer::Importer;
use super::proto::{AttributeProto, GraphProto, NodeProto};
use super::tensor;
use crate::builder::{Frontend, GraphBuilder};

/// The codes of `AttributeProto.type`, with their names.
const FLOAT: (i32, &str) = (1, "a float");
const INT: (i32, &str) = (2, "an integer");
const STRING: (i32, &str) = (3, "a string");
const FLOATS: (i32, &str) = (6, "a list of floats");
const INTS: (i32, &str) = (7, "a list of integers");

const STRINGS: (i32, &str) = (8, "a list of strings");

pub(super) struct Node<'a, 'm> {
    pub importer: &'a mut Importer<'m>,
    pub proto: &'a NodeProto,
    pub inputs: Vec<Option<InsId>>,
    /// The version of the node's operator set.
    pub opset: i64,
}

impl Builder for Node<'_, '_> {
    fn module(&self) -> &Module {
        self.importer.graph.module()
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        self.graph().add_op(op, inputs)
    }
}

impl Frontend for Node<'_, '_> {
    fn graph(&mut self) -> &mut GraphBuilder {
        &mut self.importer.graph
    }
}

impl<'a, 'm> Node<'a, 'm> {
    pub fn new(
        importer: &'a mut Importer<'m>,
        proto: &'a NodeProto,
        inputs: Vec<Option<InsId>>,
        opset: i64,
    ) -> Self {
        Self { importer, proto, inputs, opset }
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn optional_input(&self, index: usize) -> Option<InsId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<InsId> {
        self.optional_input(index).ok_or_else(|| error!(Invalid, "input {index} is missing"))
    }

    /// The inputs of an operator that takes one or more.
    pub fn all_inputs(&self) -> Result<Vec<InsId>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    pub fn wants_output(&self, index: usize) -> bool {
        self.proto.output.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn attribute(&self, name: &str) -> Option<&'a AttributeProto> {
        self.proto.attribute.iter().find(|attribute| attribute.name() == name)
    }

    fn typed(&self, name: &str, (code, kind): (i32, &str)) -> Result<Option<&'a AttributeProto>> {
        let attribute = self.attribute(name);
        // The oldest files leave the type out.
        ensure!(
            attribute.is_none_or(|found| [0, code].contains(&found.r#type())),
            "attribute {name} must be {kind}"
        );
        Ok(attribute)
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.typed(name, INT)?.map(AttributeProto::i))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| error!(Invalid, "attribute {name} is missing"))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// The attribute `axis` as an index into the axes of `x`.
    pub fn axis(&self, x: InsId, default: i64) -> Result<usize> {
        resolve_axis(self.int("axis", default)?, self.rank_of(x))
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.typed(name, FLOAT)?.map(AttributeProto::f))
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default).into())
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        let text =
            self.typed(name, STRING)?.map_or(Ok(default), |attribute| std::str::from_utf8(attribute.s()));
        text.map_err(|_| error!(Invalid, "attribute {name} is not UTF-8"))
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.typed(name, INTS)?.map(|attribute| attribute.ints.as_slice()))
    }

    /// A list attribute whose members cannot be negative.
    pub fn counts(&self, name: &str) -> Result<Option<Vec<usize>>> {
        let Some(values) = self.ints(name)? else { return Ok(None) };
        let counts = values.iter().map(|&value| usize::try_from(value)).collect::<Result<_, _>>();
        counts.map(Some).map_err(|_| error!(Invalid, "attribute {name} = {values:?} must not be negative"))
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.typed(name, FLOATS)?.map(|attribute| attribute.floats.as_slice()))
    }

    /// A dense or sparse tensor attribute.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        match self.attribute(name) {
            None => Ok(None),
            Some(AttributeProto { t: Some(dense), .. }) => {
                tensor::read(dense, self.importer.storage).map(Some)
            }
            Some(AttributeProto { sparse_tensor: Some(sparse), .. }) => {
                tensor::read_sparse(sparse, self.importer.storage).map(Some)
            }
            Some(_) => bail!(Invalid, "attribute {name} must be a tensor"),
        }
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let lossy = |text: &prost::bytes::Bytes| String::from_utf8_lossy(text).into_owned();
        Ok(self.typed(name, STRINGS)?.map(|attribute| attribute.strings.iter().map(lossy).collect()))
    }

    pub fn subgraph(&self, name: &str) -> Result<&'a GraphProto> {
        let graph = self.attribute(name).and_then(|attribute| attribute.g.as_ref());
        graph.ok_or_else(|| error!(Invalid, "attribute {name} must be a graph"))
    }

    /// A count that must be given and be positive.
    pub fn positive(&self, name: &str) -> Result<usize> {
        let value = self.required_int(name)?;
        usize::try_from(value)
            .ok()
            .filter(|&count| count > 0)
            .ok_or_else(|| error!(Invalid, "{name} = {value} is not positive"))
    }

    /// The member of `known` that the string attribute `name` selects; the first if it is absent.
    pub fn choice<T: Copy>(&self, name: &str, known: &[(&'static str, T)]) -> Result<T> {
        crate::composite::choose(name, self.text(name, known[0].0)?, known)
    }

    /// As [`choice`](Self::choice), with `default` if the attribute is absent.
    pub fn choice_or<T: Copy>(&self, name: &str, known: &[(&'static str, T)], default: T) -> Result<T> {
        if self.attribute(name).is_some() { self.choice(name, known) } else { Ok(default) }
    }

    /// Input `index`, which newer opsets have in place of the attribute `name`. A node cannot have both.
    pub fn input_instead_of(&self, name: &str, index: usize) -> Result<Option<InsId>> {
        let input = self.optional_input(index);
        ensure!(
            input.is_none() || self.attribute(name).is_none(),
            "{name} is given both as an attribute and as input {index}"
        );
        Ok(input)
    }

    /// A list of sizes that older opsets give as attribute `name`, and newer ones as input `index`.
    pub fn sizes_from(&mut self, name: &str, index: usize) -> Result<Option<Vec<Dim>>> {
        match self.input_instead_of(name, index)? {
            Some(input) => self.sizes(input).map(Some),
            None => Ok(self.ints(name)?.map(|values| values.iter().map(|&value| value.into()).collect())),
        }
    }

    /// [`sizes_from`](Self::sizes_from) for a list that must be there.
    pub fn required_sizes(&mut self, name: &str, index: usize) -> Result<Vec<Dim>> {
        self.sizes_from(name, index)?.ok_or_else(|| error!(Invalid, "{name} is missing"))
    }
}
