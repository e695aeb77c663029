//! One instruction as its expansion sees it: inputs, attributes, and a builder.

use std::collections::{HashMap, HashSet};

use migraphx_import::builder::{Frontend, GraphBuilder, Scoped};
use migraphx_import::composite::choose;
use migraphx_ir::op::{Convolution, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Module, Op, Result, Shape, bail, ensure, error};

use crate::source::{SourceInstruction, SourceProgram};
use crate::value::{Operation, Value, ir_operator};

/// The value of an instruction. Tuples are kept apart, since targets take only tensors.
#[derive(Clone)]
pub(super) enum Lowered<T = InsId> {
    Tensor(T),
    Tuple(Vec<Lowered<T>>),
    Omitted,
}

impl<T: Copy> Lowered<T> {
    pub fn try_map<U>(&self, change: &mut dyn FnMut(T) -> Result<U>) -> Result<Lowered<U>> {
        Ok(match self {
            Self::Tensor(tensor) => Lowered::Tensor(change(*tensor)?),
            Self::Tuple(members) => {
                Lowered::Tuple(members.iter().map(|member| member.try_map(change)).collect::<Result<_>>()?)
            }
            Self::Omitted => Lowered::Omitted,
        })
    }

    pub fn tensor(&self) -> Result<T> {
        match self {
            Self::Tensor(tensor) => Ok(*tensor),
            Self::Tuple(_) => bail!(Invalid, "needs a tensor, not a tuple"),
            Self::Omitted => bail!(Invalid, "needs a tensor, not an undefined value"),
        }
    }

    pub fn tuple(tensors: Vec<T>) -> Self {
        Self::Tuple(tensors.into_iter().map(Self::Tensor).collect())
    }
}

pub(super) type Outcome = Result<Lowered>;

pub(super) fn one(result: Result<InsId>) -> Outcome {
    result.map(Lowered::Tensor)
}

/// The IR that a source program has become so far.
pub(super) struct Lowerer<'l> {
    pub graph: GraphBuilder,
    pub source: &'l SourceProgram,
    /// Whether only a shape is wanted, so that an operator which cannot be evaluated still gives one.
    pub infers: bool,
    /// The last states of each recurrent instruction, by its address.
    pub last_states: HashMap<*const SourceInstruction, Vec<Scoped>>,
    /// The values in scope, by instruction.
    pub values: HashMap<usize, Lowered<Scoped>>,
    /// The last instruction of each layer, where debug symbols are all that says what a value is.
    pub layer_results: HashSet<usize>,
    /// How many modules are being inlined, one inside the other.
    pub depth: usize,
}

impl<'l> Lowerer<'l> {
    pub fn new(source: &'l SourceProgram, infers: bool) -> Self {
        let (values, last_states) = (HashMap::new(), HashMap::new());
        Self {
            graph: GraphBuilder::default(),
            source,
            infers,
            last_states,
            values,
            layer_results: HashSet::new(),
            depth: 0,
        }
    }

    pub fn value(&mut self, instruction: usize) -> Outcome {
        let Some(value) = self.values.get(&instruction) else {
            bail!(
                Invalid,
                "{} is not an earlier instruction of this or an enclosing module",
                self.source.labels()[instruction]
            );
        };
        value.try_map(&mut |scoped| self.graph.reach(scoped))
    }

    /// Gives `instruction` its value, in which rank 0 becomes length 1.
    pub fn define(&mut self, instruction: usize, value: &Lowered) -> Result<()> {
        let graph = &mut self.graph;
        let value = value.try_map(&mut |id| {
            let id = if graph.rank_of(id) == 0 { graph.reshape(id, &[Dim::ONE])? } else { id };
            Ok(graph.scoped(id))
        })?;
        self.values.insert(instruction, value);
        Ok(())
    }
}

/// The instruction that is being expanded.
pub(super) struct Node<'a, 'l> {
    pub lowerer: &'a mut Lowerer<'l>,
    pub instruction: &'a SourceInstruction,
    pub operation: &'a Operation,
}

impl Builder for Node<'_, '_> {
    fn module(&self) -> &Module {
        self.lowerer.graph.module()
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        self.graph().add_op(op, inputs)
    }
}

impl Frontend for Node<'_, '_> {
    fn graph(&mut self) -> &mut GraphBuilder {
        &mut self.lowerer.graph
    }
}

impl<'a, 'l> Node<'a, 'l> {
    pub fn arity(&self) -> usize {
        self.instruction.inputs.len()
    }

    /// The instruction that gives input `index`.
    pub fn producer(&self, index: usize) -> Result<&'l SourceInstruction> {
        let input =
            self.instruction.inputs.get(index).ok_or_else(|| error!(Invalid, "input {index} is missing"))?;
        Ok(&self.lowerer.source.instructions[*input])
    }

    /// The shape that input `index` has in the source program.
    pub fn input_shape(&self, index: usize) -> Result<&'l Shape> {
        Ok(&self.producer(index)?.shape)
    }

    pub fn value_of(&mut self, index: usize) -> Outcome {
        self.producer(index)?;
        self.lowerer.value(self.instruction.inputs[index])
    }

    pub fn input(&mut self, index: usize) -> Result<InsId> {
        self.value_of(index)?.tensor()
    }

    pub fn optional_input(&mut self, index: usize) -> Result<Option<InsId>> {
        match index < self.arity() && !matches!(self.value_of(index)?, Lowered::Omitted) {
            true => self.input(index).map(Some),
            false => Ok(None),
        }
    }

    pub fn all_inputs(&mut self) -> Result<Vec<InsId>> {
        (0..self.arity()).map(|index| self.input(index)).collect()
    }

    /// The inputs, which must number `N`.
    pub fn inputs<const N: usize>(&mut self) -> Result<[InsId; N]> {
        self.all_inputs()?.try_into().map_err(|_| error!(Invalid, "takes {N} inputs, not {}", self.arity()))
    }

    pub fn takes(&self, counts: std::ops::RangeInclusive<usize>) -> Result<()> {
        let (least, most, count) = (counts.start(), counts.end(), self.arity());
        ensure!(counts.contains(&count), "takes {least} to {most} inputs, not {count}");
        Ok(())
    }

    /// Refuses inputs of different sizes, which no operator broadcasts by itself.
    pub fn same_sizes(&self, inputs: &[InsId]) -> Result<()> {
        let differing =
            inputs.iter().find(|&&input| !self.shape_of(input).may_have_dims(&self.dims_of(inputs[0])));
        differing.map_or(Ok(()), |&input| {
            bail!(Invalid, "input sizes differ: {:?} and {:?}", self.dims_of(inputs[0]), self.dims_of(input))
        })
    }

    /// The attribute `key`, which this operator's row declares.
    pub fn value(&self, key: &str) -> &'a Value {
        self.operation.get(key).unwrap_or(&Value::Null)
    }

    pub fn int(&self, key: &str) -> Result<i64> {
        Ok(self.value(key).integer()? as i64)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.int(key).is_ok_and(|value| value != 0)
    }

    /// An integer attribute that cannot be negative.
    pub fn usize(&self, key: &str) -> Result<usize> {
        usize::try_from(self.int(key)?).map_err(|_| error!(Invalid, "{key} must not be negative"))
    }

    pub fn float(&self, key: &str) -> f64 {
        if let Value::Float(value) = self.value(key) { *value } else { 0.0 }
    }

    /// The member of `known` that the text or enumerator `key` names.
    pub fn choice<T: Copy>(&self, key: &str, known: &[(&str, T)]) -> Result<T> {
        choose(key, &self.value(key).to_string(), known)
    }

    pub fn optional_int(&self, key: &str) -> Option<i64> {
        self.int(key).ok()
    }

    pub fn list(&self, key: &str) -> &'a [Value] {
        if let Value::List(values) = self.value(key) { values } else { &[] }
    }

    pub fn ints(&self, key: &str) -> Result<Vec<i64>> {
        self.list(key).iter().map(|value| Ok(value.integer()? as i64)).collect()
    }

    pub fn shape(&self, key: &str) -> Option<&'a Shape> {
        if let Value::Shape(shape) = self.value(key) { Some(shape) } else { None }
    }

    pub fn dtype(&self, key: &str) -> Result<DType> {
        let dtype = DType::from_code(self.int(key)?).filter(|&dtype| dtype != DType::Tuple);
        dtype.ok_or_else(|| self.value(key).is_not("the code of an element type"))
    }

    /// The attribute `axis` as an index into the axes of `x`.
    pub fn axis(&self, x: InsId) -> Result<usize> {
        resolve_axis(self.int("axis")?, self.rank_of(x))
    }

    /// The IR's operator `name`, with this one's attributes.
    pub fn op_named(&self, name: &str) -> Result<Op> {
        ir_operator(name, &self.operation.attributes)
    }

    /// The IR's convolution with this operator's attributes.
    pub fn convolution(&self) -> Result<Convolution> {
        let Op::Convolution(op) = self.op_named("convolution")? else {
            bail!(Internal, "convolution is not a convolution")
        };
        Ok(op)
    }

    /// The IR's operator of this name and these attributes.
    pub fn op(&self) -> Result<Op> {
        self.op_named(&self.operation.name)
    }

    /// The expansion of an operator that the IR has.
    pub fn direct(&mut self) -> Outcome {
        let inputs = self.all_inputs()?;
        one(self.add_op(self.op()?, &inputs))
    }
}
