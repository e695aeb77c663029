//! Adds the instructions of an IR module to a source program, one by one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use migraphx_ir::op::{BindSizes, Body, Multibroadcast, Reshape, While, broadcast_dims};
use migraphx_ir::{
    Atom, Class, DType, Dim, InsId, Instruction, Module, Op, Result, Shape, Tensor, bail, error,
};

use super::has_same_meaning;
use crate::editing;
use crate::ops::{self, extension};
use crate::shapes::ScalarShapes;
use crate::source::{Operator, SourceInstruction, SourceModule, SourceProgram};
use crate::value::{Operation, Value};

/// Where the value of a symbol can be read. An attribute of MIGraphX's cannot hold one.
#[derive(Clone, Copy)]
enum SymbolSource {
    Length {
        tensor: usize,
        axis: usize,
    },
    /// An int64 tensor of one element.
    Value(usize),
}

pub(super) struct Raiser<'a> {
    source: &'a mut SourceProgram,
    module: usize,
    before: Option<usize>,
    /// The debug symbols of all that is added.
    pub symbols: BTreeSet<Arc<str>>,
    symbol_sources: HashMap<Arc<str>, SymbolSource>,
    /// One tensor in scope for each list of symbolic sizes, for other tensors to be broadcast like.
    dynamic_tensors: Vec<(Vec<Dim>, usize)>,
}

impl<'a> Raiser<'a> {
    /// Adds to `module`, in front of `before` or else at its end.
    pub fn new(source: &'a mut SourceProgram, module: usize, before: Option<usize>) -> Self {
        Self {
            source,
            module,
            before,
            symbols: BTreeSet::new(),
            symbol_sources: HashMap::new(),
            dynamic_tensors: Vec::new(),
        }
    }

    fn push(&mut self, mut instruction: SourceInstruction) -> Result<usize> {
        instruction.provenance.symbols = self.symbols.clone();
        editing::add(self.source, self.module, self.before, instruction)
    }

    pub fn add(&mut self, operator: Operator, inputs: &[usize], modules: Vec<usize>) -> Result<usize> {
        self.push(SourceInstruction {
            modules,
            ..SourceInstruction::new(operator, inputs.to_vec(), Shape::tuple(Vec::new()))
        })
    }

    fn apply<const N: usize>(
        &mut self,
        name: &str,
        attributes: [(&str, Value); N],
        inputs: &[usize],
    ) -> Result<usize> {
        self.add(Operator::Apply(Operation::new(name, attributes)), inputs, Vec::new())
    }

    fn literal(&mut self, tensor: &Tensor) -> Result<usize> {
        let shape = tensor.shape().to_migraphx();
        self.push(SourceInstruction::new(
            Operator::Literal(tensor.view(shape.clone(), 0)?.into()),
            Vec::new(),
            shape,
        ))
    }

    fn parameter(&mut self, name: &str, shape: &Shape) -> Result<usize> {
        self.push(SourceInstruction::new(
            Operator::Parameter(name.to_owned()),
            Vec::new(),
            shape.to_migraphx(),
        ))
    }

    /// Adds the parameters of `module`.
    pub fn parameters(&mut self, module: &Module) -> Result<Vec<usize>> {
        module.parameters().map(|(_, parameter)| self.parameter(&parameter.name, &parameter.shape)).collect()
    }

    /// Adds the instructions of `module`, with `arguments` for its parameters. Gives its results.
    pub fn inline(&mut self, module: &Module, arguments: &[usize]) -> Result<Vec<usize>> {
        let mut values: HashMap<InsId, usize> = HashMap::new();
        for ((id, parameter), &argument) in module.parameters().zip(arguments) {
            values.insert(id, argument);
            self.note_sizes(&parameter.shape, argument);
        }
        let shared_symbols = self.symbols.clone();
        for (id, instruction) in module.iter() {
            if matches!(instruction.op, Op::Parameter(_) | Op::Return | Op::Assert(_)) {
                continue;
            }
            self.symbols = &shared_symbols | &instruction.provenance.symbols;
            let inputs: Vec<usize> = instruction.inputs.iter().map(|input| values[input]).collect();
            if let Op::BindSizes(op) = &instruction.op {
                self.bind_sizes(op, &inputs)?;
                continue;
            }
            let mut value = self.instruction(instruction, &module.input_shapes(id), &inputs)?;
            // Operators that drop or add an axis treat a scalar differently here.
            let shape = instruction.shape.to_migraphx();
            if self.source.instructions[value].shape.rank() != shape.rank() {
                value = self.reshape(value, shape.dims())?;
            }
            self.note_sizes(&shape, value);
            values.insert(id, value);
        }
        self.symbols = shared_symbols;
        Ok(module.outputs().iter().map(|output| values[output]).collect())
    }

    fn note_sizes(&mut self, shape: &Shape, tensor: usize) {
        for (axis, dim) in shape.dims().iter().enumerate() {
            if let Some(symbol) = dim.as_symbol() {
                self.symbol_sources
                    .entry(symbol.name.clone())
                    .or_insert(SymbolSource::Length { tensor, axis });
            }
        }
        let is_new = self.dynamic_tensors.iter().all(|(dims, _)| dims != shape.dims());
        if is_new && !shape.is_fixed() && !shape.is_tuple() {
            self.dynamic_tensors.push((shape.dims().to_vec(), tensor));
        }
    }

    fn instruction(
        &mut self,
        instruction: &Instruction,
        shapes: &[Shape],
        inputs: &[usize],
    ) -> Result<usize> {
        let Instruction { op, shape, .. } = instruction;
        match op {
            Op::Literal(literal) => self.literal(&literal.fetch()?),
            Op::Reshape(_) | Op::ReshapeLazy(_) => self.reshape(inputs[0], shape.to_migraphx().dims()),
            Op::Squeeze(_) | Op::Unsqueeze(_) if shape.rank().min(shapes[0].rank()) == 0 => {
                self.reshape(inputs[0], shape.to_migraphx().dims())
            }
            Op::Multibroadcast(_) if op.has_symbols() => {
                self.broadcast(inputs[0], shapes[0].dims(), shape.dims())
            }
            Op::Broadcast(broadcast) if op.has_symbols() => {
                let trailing = shape.rank() - broadcast.axis - shapes[0].rank();
                let dims = [shapes[0].dims(), &vec![Dim::ONE; trailing]].concat();
                let aligned = self.reshape(inputs[0], &dims)?;
                self.broadcast(aligned, &dims, shape.dims())
            }
            Op::If(op) => {
                let (first, second) = inputs[1..].split_at(op.branches[0].parameters().count());
                let modules =
                    vec![self.body(&op.branches[0], 0, first)?, self.body(&op.branches[1], 0, second)?];
                self.add(Operator::Apply(Operation::new("if", [])), &inputs[..1], modules)
            }
            Op::While(op) => self.repeat(op, inputs),
            _ if op.class() == Class::Control => bail!(Unsupported, "{op} cannot be made by name"),
            _ if has_same_meaning(op) && ops::is_shared(op.name()) => {
                self.add(Operator::Apply(op.into()), inputs, Vec::new())
            }
            _ => self.extension(op.clone(), inputs),
        }
    }

    /// `op` under its name in the IR, with its symbolic sizes as one more input.
    fn extension(&mut self, mut op: Op, inputs: &[usize]) -> Result<usize> {
        let (mut open, mut sizes, mut position) = (Vec::new(), Vec::new(), 0);
        op.visit_dims(&mut |dim| {
            if dim.as_const().is_none() {
                open.push(position);
                sizes.push(std::mem::replace(dim, Dim::ZERO));
            }
            position += 1;
        });
        let (mut operation, mut inputs) = (extension::spelt(&op)?, inputs.to_vec());
        if !open.is_empty() {
            operation.attributes.push((extension::OPEN_SIZES.into(), Value::ints(open)));
            let sizes = sizes.iter().map(|size| self.size(size)).collect::<Result<Vec<_>>>()?;
            inputs.push(self.apply("concat", [], &sizes)?);
        }
        self.add(Operator::Apply(operation), &inputs, Vec::new())
    }

    fn reshape(&mut self, x: usize, dims: &[Dim]) -> Result<usize> {
        let has_one_open_size = dims.iter().filter(|dim| dim.as_const().is_none()).count() == 1;
        let fixed: Option<Vec<i64>> =
            dims.iter().map(|dim| dim.as_const().or(has_one_open_size.then_some(-1))).collect();
        match fixed {
            Some(fixed) => self.apply("reshape", [("dims", Value::ints(fixed))], &[x]),
            None => self.extension(Reshape { dims: dims.to_vec() }.into(), &[x]),
        }
    }

    /// `x`, which has sizes `from`, broadcast to the symbolic sizes `to`.
    fn broadcast(&mut self, x: usize, from: &[Dim], to: &[Dim]) -> Result<usize> {
        let gives = |own: &[Dim], other: &[Dim], wanted: &[Dim]| {
            [broadcast_dims(own, other), broadcast_dims(other, own)]
                .into_iter()
                .flatten()
                .any(|dims| dims == wanted)
        };
        let batch = |dims: &[Dim]| dims[..dims.len().saturating_sub(2)].to_vec();
        let keeps_matrices = from.len() >= 2 && to.ends_with(&from[from.len() - 2..]);
        let mut others = self.dynamic_tensors.iter();
        if let Some(&(_, other)) = others.clone().find(|(dims, _)| gives(from, dims, to)) {
            return self.apply("multibroadcast", [], &[x, other]);
        }
        match others.find(|(dims, _)| {
            keeps_matrices && dims.len() >= 2 && gives(&batch(from), &batch(dims), &batch(to))
        }) {
            Some(&(_, other)) => self.apply("broadcast_for_dot", [], &[x, other]),
            None => self.extension(Multibroadcast::to(to).into(), &[x]),
        }
    }

    /// An int64 tensor whose one element is `size`.
    fn size(&mut self, size: &Dim) -> Result<usize> {
        let mut sum = None;
        for (factors, coefficient) in size.terms() {
            let mut term = self.literal(&Tensor::from_slice(&[1], &[coefficient])?)?;
            for factor in &factors {
                let factor = self.factor(factor)?;
                term = self.apply("mul", [], &[term, factor])?;
            }
            sum = Some(sum.map_or(Ok(term), |sum| self.apply("add", [], &[sum, term]))?);
        }
        sum.map_or_else(|| self.literal(&Tensor::from_slice(&[1], &[0i64])?), Ok)
    }

    fn factor(&mut self, factor: &Atom) -> Result<usize> {
        let (name, a, b) = match factor {
            Atom::Symbol(symbol) => {
                return match self.symbol_sources.get(&symbol.name).copied() {
                    Some(SymbolSource::Value(value)) => Ok(value),
                    Some(SymbolSource::Length { tensor, axis }) => {
                        let range =
                            [("start", Value::Int(axis as i128)), ("end", Value::Int(axis as i128 + 1))];
                        self.apply("dimensions_of", range, &[tensor])
                    }
                    None => Err(error!(Unsupported, "no tensor has the size {}", symbol.name)),
                };
            }
            Atom::Quotient(a, b) => ("div", a, b),
            Atom::Min(a, b) => ("min", a, b),
            Atom::Max(a, b) => ("max", a, b),
        };
        let (mut first, second) = (self.size(a)?, self.size(b)?);
        if name == "div" && a.bounds().0 < 0 {
            // The quotient rounds down, and the operator towards zero.
            let remainder = self.apply("mod", [], &[first, second])?;
            first = self.apply("sub", [], &[first, remainder])?;
        }
        self.apply(name, [], &[first, second])
    }

    fn bind_sizes(&mut self, op: &BindSizes, inputs: &[usize]) -> Result<()> {
        let vector =
            inputs.first().map(|&sizes| self.reshape(sizes, &[op.binds.len().into()])).transpose()?;
        for (index, symbol) in op.binds.iter().enumerate() {
            let value = match vector {
                Some(vector) => {
                    let at = |offset: i64| Value::ints([index as i64 + offset]);
                    let element = self.apply(
                        "slice",
                        [("axes", Value::ints([0])), ("starts", at(0)), ("ends", at(1))],
                        &[vector],
                    )?;
                    let bounds = [self.size(&symbol.min.into())?, self.size(&symbol.max.into())?];
                    let element = self.apply(
                        "convert",
                        [("target_type", Value::Int(DType::I64.code().into()))],
                        &[element],
                    )?;
                    self.apply("clip", [], &[element, bounds[0], bounds[1]])?
                }
                None => self.size(&op.values[index])?,
            };
            self.symbol_sources.insert(symbol.name.clone(), SymbolSource::Value(value));
        }
        Ok(())
    }

    /// Adds a module for `body`. Its first `own` parameters stay, and it reads `captured` in place of the others.
    fn body(&mut self, body: &Body, own: usize, captured: &[usize]) -> Result<usize> {
        let module = self.source.modules.len();
        self.source
            .modules
            .push(SourceModule { name: format!("{}_{module}", body.name()), ..SourceModule::default() });
        let mut inner = Raiser {
            symbol_sources: self.symbol_sources.clone(),
            dynamic_tensors: self.dynamic_tensors.clone(),
            ..Raiser::new(self.source, module, None)
        };
        let mut arguments = Vec::new();
        for (_, parameter) in body.parameters().take(own) {
            arguments.push(inner.parameter(&parameter.name, &parameter.shape)?);
        }
        arguments.extend(captured);
        let results = inner.inline(body, &arguments)?;
        inner.add(Operator::Return, &results, Vec::new())?;
        Ok(module)
    }

    fn repeat(&mut self, op: &While, inputs: &[usize]) -> Result<usize> {
        let (own, captured) = inputs.split_at(2 + op.carried);
        // MIGraphX's operator pads each stack to a fixed number of rows.
        let Some(rows) = op.results.get(op.carried).map_or(Some(0), |stack| stack.dims()[0].as_const())
        else {
            bail!(Unsupported, "a loop that stacks results needs a constant number of iterations");
        };
        let body = self.body(&op.body, own.len(), captured)?;
        self.add(
            Operator::Apply(Operation::new("loop", [("max_iterations", Value::Int(rows.into()))])),
            own,
            vec![body],
        )
    }
}
