//! Gives each graph input its shape.

use std::collections::{HashMap, HashSet};

use migraphx_ir::{Dim, InsId, Module, Result, Shape, Symbol, bail, ensure};

use super::proto::{GraphProto, ValueInfoProto};
use super::{Options, Range, tensor};

/// The inputs that become parameters, and those that are constants: they have an initializer, and no shape in
/// `options`.
pub(super) fn split_inputs<'g>(
    graph: &'g GraphProto,
    options: &Options,
) -> (Vec<&'g ValueInfoProto>, Vec<&'g ValueInfoProto>) {
    let sparse = graph.sparse_initializer.iter().filter_map(|tensor| tensor.values.as_ref());
    let initialized: HashSet<&str> =
        graph.initializer.iter().chain(sparse).map(|tensor| tensor.name()).collect();
    graph.input.iter().partition(|input| {
        !initialized.contains(input.name()) || options.input_dims.contains_key(input.name())
    })
}

/// A module with the parameters that `graph` would have, and nothing else.
pub(super) fn parameters_of(graph: &GraphProto, options: &Options) -> Result<Module> {
    let (mut module, mut shapes) = (Module::new("main"), InputShapes::new(options));
    for input in split_inputs(graph, options).0 {
        shapes.add_parameter(&mut module, input)?;
    }
    Ok(module)
}

/// Makes input shapes, so that dimensions of one name and range are one symbol.
pub(super) struct InputShapes<'a> {
    options: &'a Options,
    symbols: HashMap<String, Range>,
}

impl<'a> InputShapes<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, symbols: HashMap::new() }
    }

    pub fn add_parameter(&mut self, module: &mut Module, input: &ValueInfoProto) -> Result<InsId> {
        let parameter = self.shape_of(input).and_then(|shape| module.add_parameter(input.name(), shape));
        parameter.map_err(|error| error.context(format_args!("input \"{}\"", input.name())))
    }

    fn shape_of(&mut self, input: &ValueInfoProto) -> Result<Shape> {
        let Some(declared) = input.r#type.as_ref().and_then(|r#type| r#type.tensor_type.as_ref()) else {
            bail!(Unsupported, "only tensors can be inputs, not sequences, maps or optionals");
        };
        let dims = declared.shape.as_ref().map_or(&[][..], |shape| &shape.dim);
        let fixed = |size: usize| Range { min: size, max: size, optimals: Vec::new() };
        let ranges = self.options.input_dims.get(input.name()).cloned().unwrap_or_else(|| {
            let range = |dim: &super::proto::tensor_shape_proto::Dimension| {
                let stated = dim.dim_value.and_then(|size| usize::try_from(size).ok()).map(fixed);
                let chosen =
                    || self.options.named_dims.get(dim.dim_param()).or(self.options.default_dim.as_ref());
                stated.or_else(|| chosen().cloned()).unwrap_or(fixed(1))
            };
            dims.iter().map(range).collect()
        });
        let mut sizes = Vec::new();
        for (axis, range) in ranges.iter().enumerate() {
            ensure!(
                range.min <= range.max,
                "dimension {axis} has the empty range {}..{}",
                range.min,
                range.max
            );
            let name =
                dims.get(axis).filter(|_| dims.len() == ranges.len()).map_or("", |dim| dim.dim_param());
            sizes.push(self.dim(name, format!("{}:{axis}", input.name()), range));
        }
        Ok(Shape::new(tensor::element_type(declared.elem_type().into())?, sizes))
    }

    fn dim(&mut self, shared_name: &str, own_name: String, range: &Range) -> Dim {
        if range.min == range.max {
            return range.min.into();
        }
        let is_shared = !super::description::NO_NAMES.contains(&shared_name)
            && self.symbols.entry(shared_name.to_owned()).or_insert_with(|| range.clone()) == range;
        let bound = |size: usize| i64::try_from(size).unwrap_or(i64::MAX);
        Dim::from(Symbol {
            name: if is_shared { shared_name.into() } else { own_name.into() },
            min: bound(range.min),
            max: bound(range.max),
            optimals: range.optimals.as_slice().into(),
        })
    }
}
