//! What a program's model said about itself, and the advice that this allows when a name or a size is wrong.

use std::collections::BTreeSet;

use migraphx_import::{DeclaredDim, Metadata};
use migraphx_ir::{self as ir, printable};

use crate::{Error, ErrorKind, Program};

/// The one of the `known` names that `name` is probably a misspelling of.
pub fn nearest_name<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let near =
        known.into_iter().map(|other| (likeness(other), other)).filter(|&(likeness, _)| likeness > 0.8);
    near.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// The end of a message about `name`, which is none of the `known` ones.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest_name(name, known).map_or(String::new(), |near| format!("; did you mean {}?", printable(near)))
}

impl Program {
    /// A program that cannot be evaluated has none.
    pub(crate) fn declared_inputs(&self) -> impl Iterator<Item = &ir::op::Parameter> {
        self.lowered().into_iter().flat_map(|module| module.parameters()).map(|(_, input)| input)
    }

    /// The notes of the ONNX model that the program was parsed from. Any other program has none.
    pub fn metadata(&self) -> &Metadata {
        &self.description.metadata
    }

    /// The name of each dimension of the input or output `name`, or an empty one. Open dimensions have the model's names,
    /// whatever size they were given. A loaded program has the names of the ranges of its inputs.
    pub fn dimension_names(&self, name: &str) -> Vec<String> {
        if let Some(dims) = self.description.dims.get(name) {
            let name_of = |dim: &DeclaredDim| {
                if let DeclaredDim::Open(name) = dim { name.clone() } else { String::new() }
            };
            return dims.iter().map(name_of).collect();
        }
        let Some(input) = self.declared_inputs().find(|input| input.name == name) else {
            return Vec::new();
        };
        // Symbols that the model did not name are called after their input and axis, or after their range.
        let is_named = |symbol: &&ir::Symbol| {
            !symbol.name.starts_with(&format!("{name}:")) && !symbol.name.contains("..")
        };
        let symbols = input.shape.dims().iter().map(|dim| dim.as_symbol().filter(is_named));
        symbols.map(|symbol| symbol.map_or(String::new(), |symbol| symbol.name.to_string())).collect()
    }

    /// Callers may give sizes for more names than one model has, so only a near miss is worth a warning.
    pub(super) fn warn_of_misspelt_names<'a>(
        &self,
        sized_dims: impl Iterator<Item = &'a String>,
        sized_inputs: impl Iterator<Item = &'a String>,
    ) {
        let inputs = Vec::from_iter(self.declared_inputs().map(|input| input.name.as_str()));
        let declared = inputs.iter().filter_map(|&name| self.description.dims.get(name)).flatten();
        let dims = declared
            .filter_map(|dim| if let DeclaredDim::Open(name) = dim { Some(name.as_str()) } else { None });
        for (kind, given, known) in [
            ("dimension", Vec::from_iter(sized_dims), dims.collect()),
            ("input", sized_inputs.collect(), inputs.clone()),
        ] {
            let known = BTreeSet::<&str>::from_iter(known);
            for name in given.iter().filter(|name| !known.contains(name.as_str())) {
                let unsized_names =
                    known.iter().copied().filter(|other| given.iter().all(|given| given != other));
                let advice = suggestion(name, unsized_names);
                if !advice.is_empty() {
                    log::warn!("The model has no {kind} named {}{advice}", printable(name));
                }
            }
        }
    }

    /// `error` of a run, with what to do about it if an argument's type or size is the cause.
    pub(crate) fn with_advice<'a>(
        &self,
        error: Error,
        argument: impl Fn(&str) -> Option<&'a ir::Tensor>,
    ) -> Error {
        if error.kind() != ErrorKind::Invalid {
            return error;
        }
        match self.declared_inputs().find_map(|input| self.advice(input, argument(&input.name)?)) {
            Some(advice) => Error::new(ErrorKind::Invalid, format!("{error}. {advice}")),
            None => error,
        }
    }

    fn advice(&self, input: &ir::op::Parameter, given: &ir::Tensor) -> Option<String> {
        let ir::op::Parameter { name, shape } = input;
        if given.dtype() != shape.dtype() {
            return Some(format!("The type of {name} must be {}, not {}", shape.dtype(), given.dtype()));
        }
        let declared = self.description.dims.get(name).filter(|dims| dims.len() == shape.rank())?;
        if given.lens().len() != shape.rank() {
            return None;
        }
        let mut faults = Vec::new();
        let mut are_named = true;
        for (axis, (dim, declared)) in shape.dims().iter().zip(declared).enumerate() {
            if let (Some(size), DeclaredDim::Open(called)) = (dim.as_usize(), declared)
                && size != given.lens()[axis]
            {
                are_named &= !called.is_empty();
                let called = if called.is_empty() { String::new() } else { format!(", \"{called}\",") };
                faults.push(format!("dimension {axis} of {name}{called} open, and it became {size}"));
            }
        }
        let options = match are_named {
            true => "dim_params in Python, --dim-param in the driver, onnx_options_set_dim_param in C",
            false => {
                "map_input_dims in Python, --input-dim in the driver, onnx_options_set_input_parameter_shape in C"
            }
        };
        (!faults.is_empty()).then(|| {
            format!(
                "The model left {}. Give a size or a range when parsing ({options}), or open the model as a session, \
                 which takes any size",
                faults.join("; and ")
            )
        })
    }
}
