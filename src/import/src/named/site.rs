//! One instruction as its expansion sees it: inputs, attributes, and a builder.

use migraphx_ir::listing::{Entry, Operation};
use migraphx_ir::op::{Convolution, resolve_axis};
use migraphx_ir::{Builder, DType, InsId, Module, Op, Result, Shape, Value, bail, ensure, error};

use super::lowering::Lowerer;
use crate::builder::{Frontend, GraphBuilder};
use crate::composite::choose;

/// The value of an instruction. Tuples are kept apart, since targets take only tensors.
#[derive(Clone)]
pub(super) enum Held<T = InsId> {
    Tensor(T),
    Tuple(Vec<Held<T>>),
    Omitted,
}

impl<T: Copy> Held<T> {
    pub fn try_map<U>(&self, change: &mut dyn FnMut(T) -> Result<U>) -> Result<Held<U>> {
        Ok(match self {
            Self::Tensor(tensor) => Held::Tensor(change(*tensor)?),
            Self::Tuple(members) => {
                Held::Tuple(members.iter().map(|member| member.try_map(change)).collect::<Result<_>>()?)
            }
            Self::Omitted => Held::Omitted,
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

pub(super) type Outcome = Result<Held>;

pub(super) fn one(result: Result<InsId>) -> Outcome {
    result.map(Held::Tensor)
}

pub(super) struct Site<'a, 'l> {
    pub lowerer: &'a mut Lowerer<'l>,
    pub entry: &'a Entry,
    pub operation: &'a Operation,
}

impl Builder for Site<'_, '_> {
    fn module(&self) -> &Module {
        self.lowerer.graph.module()
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        self.graph().add_op(op, inputs)
    }
}

impl Frontend for Site<'_, '_> {
    fn graph(&mut self) -> &mut GraphBuilder {
        &mut self.lowerer.graph
    }
}

impl<'a, 'l> Site<'a, 'l> {
    pub fn arity(&self) -> usize {
        self.entry.inputs.len()
    }

    /// The entry that gives input `index`.
    pub fn producer(&self, index: usize) -> Result<&'l Entry> {
        let input =
            self.entry.inputs.get(index).ok_or_else(|| error!(Invalid, "input {index} is missing"))?;
        Ok(&self.lowerer.listing.entries[*input])
    }

    /// The shape that input `index` is listed with.
    pub fn listed(&self, index: usize) -> Result<&'l Shape> {
        Ok(&self.producer(index)?.shape)
    }

    pub fn held(&mut self, index: usize) -> Outcome {
        self.producer(index)?;
        self.lowerer.value(self.entry.inputs[index])
    }

    pub fn input(&mut self, index: usize) -> Result<InsId> {
        self.held(index)?.tensor()
    }

    pub fn optional_input(&mut self, index: usize) -> Result<Option<InsId>> {
        match index < self.arity() && !matches!(self.held(index)?, Held::Omitted) {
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

    /// The attribute `key`, which the catalog declares for this operator.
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
        Op::by_name(name, &self.operation.attributes)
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
