//! Gives each graph input its shape.

use std::collections::{HashMap, HashSet};

use migraphx_ir::{DType, Dim, InsId, Module, Result, Shape, Symbol, bail, ensure};

use super::description::NO_NAMES;
use super::proto::{GraphProto, ValueInfoProto, tensor_shape_proto};
use super::shared_dims::SharedDims;
use super::{Options, Range, tensor};

/// What a dimension that is written as 0 means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zero {
    Open,
    Empty,
}

/// An input that becomes a parameter.
#[derive(PartialEq)]
pub(super) struct Input<'g> {
    pub name: &'g str,
    dtype: DType,
    /// The range of each axis, with the name that the model gives it. `None` if nothing says what the rank is.
    dims: Option<Vec<(Range, &'g str)>>,
}

/// The inputs of a graph.
pub(super) struct Inputs<'g> {
    pub parameters: Vec<Input<'g>>,
    /// Those that have an initializer, and no shape in the options.
    pub constants: Vec<String>,
}

impl<'g> Input<'g> {
    fn new(input: &'g ValueInfoProto, options: &Options, zero: Zero) -> Result<Self> {
        let Some(declared) = input.r#type.as_ref().and_then(|r#type| r#type.tensor_type.as_ref()) else {
            bail!(Unsupported, "only tensors can be inputs, not sequences, maps or optionals");
        };
        let stated = declared.shape.as_ref().map(|shape| shape.dim.as_slice());
        let fixed = |size: usize| Range { min: size, max: size, optimals: Vec::new() };
        let range = |dim: &tensor_shape_proto::Dimension| {
            // Exporters write 0 or -1 for a dimension that they leave open.
            let size = dim.dim_value.filter(|&size| size > 0).map(|size| fixed(size as usize));
            let chosen = options.named_dims.get(dim.dim_param()).or(options.default_dim.as_ref());
            let is_empty = zero == Zero::Empty && dim.dim_value == Some(0);
            size.or(is_empty.then(|| fixed(0))).or(chosen.cloned()).unwrap_or(fixed(1))
        };
        let given = options.input_dims.get(input.name()).cloned();
        let dims = given.or_else(|| stated.map(|dims| dims.iter().map(range).collect())).map(|ranges| {
            let names = stated.filter(|dims| dims.len() == ranges.len());
            let name = |axis: usize| names.map_or("", |dims| dims[axis].dim_param());
            Vec::from_iter(ranges.into_iter().enumerate().map(|(axis, range)| (range, name(axis))))
        });
        for (axis, (Range { min, max, .. }, _)) in dims.iter().flatten().enumerate() {
            ensure!(min <= max, "dimension {axis} has the empty range {min}..{max}");
        }
        Ok(Self { name: input.name(), dtype: tensor::element_type(declared.elem_type().into())?, dims })
    }

    /// Adds the parameter to `module`. One of unknown rank is a scalar.
    pub fn add_to(&self, module: &mut Module, shared: &SharedDims) -> Result<InsId> {
        let size = |(axis, (range, _)): (usize, &(Range, &str))| {
            if range.min == range.max {
                return range.min.into();
            }
            let name = shared.symbol_of(self.name, axis).unwrap_or_else(|| format!("{}:{axis}", self.name));
            let [min, max] = [range.min, range.max].map(|size| i64::try_from(size).unwrap_or(i64::MAX));
            Dim::from(Symbol { name: name.into(), min, max, optimals: range.optimals.as_slice().into() })
        };
        let shape = Shape::new(self.dtype, self.dims.iter().flatten().enumerate().map(size));
        module
            .add_parameter(self.name, shape)
            .map_err(|error| error.context(format_args!("input \"{}\"", self.name)))
    }
}

impl<'g> Inputs<'g> {
    pub fn new(graph: &'g GraphProto, options: &Options, zero: Zero) -> Result<Self> {
        let sparse = graph.sparse_initializer.iter().filter_map(|tensor| tensor.values.as_ref());
        let initialized: HashSet<&str> =
            graph.initializer.iter().chain(sparse).map(|tensor| tensor.name()).collect();
        let mut inputs = Self { parameters: Vec::new(), constants: Vec::new() };
        for input in &graph.input {
            let name = input.name();
            if initialized.contains(name) && !options.input_dims.contains_key(name) {
                inputs.constants.push(name.to_owned());
            } else {
                inputs.parameters.push(
                    Input::new(input, options, zero)
                        .map_err(|error| error.context(format_args!("input \"{name}\"")))?,
                );
            }
        }
        Ok(inputs)
    }

    /// Refuses an input whose rank nothing gives.
    pub fn check_ranks(&self) -> Result<()> {
        match self.parameters.iter().find(|input| input.dims.is_none()) {
            Some(Input { name, .. }) => bail!(
                Invalid,
                "input \"{name}\" has no shape in the model; give its sizes in the parse options, which is the driver's --input-dim"
            ),
            None => Ok(()),
        }
    }

    /// The open dimensions that have a name and the range of the first one of that name.
    pub fn shared_dims(&self) -> SharedDims {
        let (mut ranges, mut dims) = (HashMap::new(), Vec::new());
        for input in &self.parameters {
            for (axis, (range, name)) in input.dims.iter().flatten().enumerate() {
                let is_named = range.min != range.max && !NO_NAMES.contains(name);
                if is_named && *ranges.entry(name).or_insert(range) == range {
                    dims.push((name.to_string(), input.name.to_owned(), axis));
                }
            }
        }
        SharedDims::new(dims)
    }
}
