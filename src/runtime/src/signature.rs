//! Checks arguments against parameters, and reads the symbols' values from them.

use migraphx_ir::op::Parameter;
use migraphx_ir::{Bindings, Layout, Module, Result, Shape, Tensor, bail, ensure, error};

/// The parameter through which a caller passes the device buffer of result `index`.
pub fn output_parameter_name(index: usize) -> String {
    OutputName(index).to_string()
}

/// Prints as the parameter of a result, so that the text is made only if an error needs it.
pub(crate) struct OutputName(pub usize);

impl std::fmt::Display for OutputName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "main:#output_{}", self.0)
    }
}

/// The parameters of a module, in declared order.
#[derive(Clone, Debug)]
pub struct Signature(Vec<Parameter>);

impl Signature {
    /// The parameters of `module`.
    pub fn of(module: &Module) -> Self {
        Self(module.parameters().map(|(_, parameter)| parameter.clone()).collect())
    }

    /// The parameters.
    pub fn parameters(&self) -> &[Parameter] {
        &self.0
    }

    /// Finds and checks the argument of each parameter. Gives them in order, with the symbols' values.
    pub fn bind<'a>(&self, lookup: &dyn Fn(&str) -> Option<&'a Tensor>) -> Result<(Vec<Tensor>, Bindings)> {
        let mut bindings = Bindings::new();
        let mut inputs = Vec::with_capacity(self.0.len());
        for Parameter { name, shape } in &self.0 {
            let argument = lookup(name).ok_or_else(|| error!(Invalid, "Parameter not found: {name}"))?;
            if !shape.is_fixed() && argument.shape().rank() == shape.rank() {
                read_symbols(name, shape, argument.lens(), &mut bindings)?;
            }
            inputs.push(fit(name, &shape.bind(&bindings), argument)?);
        }
        Ok((inputs, bindings))
    }
}

fn read_symbols(name: &str, shape: &Shape, lens: &[usize], bindings: &mut Bindings) -> Result<()> {
    for (axis, (dim, &len)) in shape.dims().iter().zip(lens).enumerate() {
        let Some(symbol) = dim.as_symbol() else { continue };
        let (min, max) = (symbol.min, symbol.max);
        ensure!(
            (min..=max).contains(&(len as i64)),
            "dimension {axis} of parameter {name} is {len}, outside its range {min}..{max}"
        );
        let known = *bindings.entry(symbol.name.clone()).or_insert(len as i64);
        ensure!(
            known == len as i64,
            "dimension {axis} of parameter {name} is {len}, but {} is {known} elsewhere in the inputs",
            symbol.name
        );
    }
    Ok(())
}

/// Whether two layouts put the same elements in the same places.
fn same_placement(a: &Layout, b: &Layout) -> bool {
    let single = |layout: &Layout| matches!(layout.lens.as_slice(), [] | [1]);
    let strides_agree =
        || (0..a.lens.len()).all(|axis| a.lens[axis] == 1 || a.strides[axis] == b.strides[axis]);
    (single(a) && single(b)) || (a.lens == b.lens && (a.elements() == 0 || strides_agree()))
}

/// `argument` as a tensor of exactly `shape`, which parameter `name` has.
pub(crate) fn fit(name: impl std::fmt::Display, shape: &Shape, argument: &Tensor) -> Result<Tensor> {
    let given = argument.shape();
    let fitted = match (given.layout(), shape.layout()) {
        _ if given == shape => argument.clone(),
        (Ok(a), Ok(b)) if given.dtype() == shape.dtype() && same_placement(a, b) => {
            argument.view(shape.clone(), 0)?
        }
        _ => bail!(Invalid, "Incorrect shape {{{given}}} for parameter: {name} should be: {shape}"),
    };
    if !shape.is_tuple() && fitted.layout().span() > 0 {
        let (address, size) = (fitted.as_ptr().addr(), shape.dtype().size());
        ensure!(address != 0, "the buffer of parameter {name} is NULL");
        ensure!(
            address % size == 0,
            "the buffer of parameter {name} is not aligned to its {size}-byte elements"
        );
    }
    Ok(fitted)
}
