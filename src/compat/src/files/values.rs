//! Shapes, tensors and attributes in MIGraphX's form.

use std::path::Path;

use migraphx_formats::{self as formats, Tree, json, map, msgpack};
use migraphx_ir::{
    DType, Dim, Layout, Literal, Provenance, Result, Shape, Symbol, Tensor, bail, ensure, error,
};

use crate::shapes::ScalarShapes;
use crate::value::{Operation, Value};

pub(crate) fn read_type(tree: &Tree) -> Result<DType> {
    let name = tree.text()?;
    DType::ALL
        .iter()
        .copied()
        .find(|dtype| dtype.name() == name)
        .ok_or_else(|| tree.is_not("an element type"))
}

/// A dynamic dimension as a symbol that is named as it prints. Version 7 has no "range" around its bounds.
fn read_range(tree: &Tree) -> Result<Symbol> {
    if *tree.get("sym") != Tree::Null {
        bail!(Unsupported, "MIGraphX's symbolic dimensions cannot be read; save the program with ranges");
    }
    let range = if *tree.get("range") == Tree::Null { tree } else { tree.get("range") };
    let bound = |key| {
        Ok::<_, migraphx_ir::Error>(range.field(key, Tree::integer::<u64>)?.try_into().unwrap_or(i64::MAX))
    };
    let (min, max) = (bound("min")?, bound("max")?);
    ensure!(min <= max, "a dimension's min {min} is above its max {max}");
    let name = if min == max { min.to_string() } else { format!("[{min}..{max}]") };
    Ok(Symbol { name: name.into(), min, max, optimals: tree.each("optimals", Tree::integer)?.into() })
}

fn write_range(dim: &Dim) -> Tree {
    let bound = |bound: i64| if bound == i64::MAX { u64::MAX } else { bound.max(0) as u64 };
    let optimals = dim.as_symbol().map_or(Vec::new(), |symbol| symbol.optimals.to_vec());
    map! {
        "range": map! {"min": bound(dim.bounds().0), "max": bound(dim.bounds().1)},
        "optimals": Tree::list(optimals),
        "sym": Tree::Null,
    }
}

/// A shape as a source program holds it.
pub(crate) fn read_shape(tree: &Tree) -> Result<Shape> {
    let (dtype, ranges) = (tree.field("type", read_type)?, tree.each("dynamic_dimensions", read_range)?);
    let (lens, mut strides) = (tree.each("lens", Tree::integer)?, tree.each("strides", Tree::integer)?);
    let shape = if dtype == DType::Tuple {
        Shape::tuple(tree.each("sub_shapes", read_shape)?)
    } else if ranges.is_empty() {
        if strides.is_empty() {
            strides = Layout::row_major(&lens).strides;
        }
        ensure!(lens.len() == strides.len(), "{} strides do not match {} lengths", strides.len(), lens.len());
        Shape::with_layout(dtype, &Layout { lens, strides })
    } else {
        let size = |range: Symbol| if range.min == range.max { Dim::from(range.min) } else { range.into() };
        Shape::new(dtype, ranges.into_iter().map(size))
    };
    shape.check()?;
    Ok(shape)
}

pub(crate) fn write_shape(shape: &Shape) -> Tree {
    let Layout { lens, strides } = shape.layout().cloned().unwrap_or_default();
    map! {
        "type": shape.dtype().name(),
        "sub_shapes": Tree::list(shape.members().iter().map(write_shape)),
        "lens": Tree::list(lens),
        "strides": Tree::list(strides),
        "dynamic_dimensions": Tree::list(shape.dims().iter().filter(|_| !shape.is_fixed()).map(write_range)),
        "dyn_strides": Tree::List(Vec::new()),
    }
}

/// A literal or a saved argument, with a source program's shape. One with no axes has no elements.
pub(crate) fn read_tensor(tree: &Tree) -> Result<Tensor> {
    match tree.field("shape", read_shape)? {
        shape if shape.is_tuple() => Ok(Tensor::tuple(tree.each("sub", read_tensor)?)),
        shape if shape.rank() == 0 => Tensor::zeros(Shape::of(shape.dtype(), &[0])),
        shape => {
            let data = tree.get("data").tensor()?;
            let (needed, given) = (shape.bytes()?, data.bytes()?.len());
            ensure!(given == needed, "{{{shape}}} needs {needed} bytes of data, not {given}");
            data.view(shape, 0)
        }
    }
}

pub(crate) fn write_literal(literal: &Literal) -> Tree {
    map! {"shape": write_shape(&literal.shape().to_migraphx()), "data": Tree::Bytes(literal.clone())}
}

fn write_argument(tensor: &Tensor) -> Tree {
    match tensor.shape().is_tuple() {
        true => map! {
            "shape": write_shape(&tensor.shape().to_migraphx()),
            "sub": Tree::list(tensor.members().iter().map(write_argument)),
        },
        false => write_literal(&tensor.clone().into()),
    }
}

/// Saves a host tensor, or a tuple of them, with its strides.
pub fn save_argument(tensor: &Tensor, path: &Path) -> Result<()> {
    formats::write_file(path, |out| msgpack::encode(&write_argument(tensor), out))
}

/// Loads what [`save_argument`] or MIGraphX saved.
pub fn load_argument(path: &Path) -> Result<Tensor> {
    fn with_ir_shapes(tensor: &Tensor) -> Result<Tensor> {
        match tensor.shape().is_tuple() {
            true => tensor.members().iter().map(with_ir_shapes).collect::<Result<_>>().map(Tensor::tuple),
            false => tensor.view(tensor.shape().to_ir(), 0),
        }
    }
    formats::read_file(path, |input| {
        let opening = input.fill_buf().map_err(formats::unreadable)?;
        if formats::is_numpy(opening) {
            let mut arrays = formats::numeric_arrays(formats::read_numpy(input)?)?;
            ensure!(arrays.len() == 1, "an argument is one array, but the archive has {}", arrays.len());
            return Ok(arrays.remove(0).1);
        }
        ensure!(matches!(opening.first(), Some(0x81..=0x8f)), "this is not a saved argument");
        let tree = msgpack::decode(input)?;
        ensure!(*tree.get("shape") != Tree::Null, "this is not a saved argument: it has no shape");
        with_ir_shapes(&read_tensor(&tree)?)
    })
}

pub(crate) fn read_provenance(node: &Tree) -> Result<Provenance> {
    let names = |key: &str| node.each(key, |name| name.text().map(Into::into));
    let (symbols, equals) = (names("debug_symbols")?, names("equals")?);
    Ok(Provenance { symbols: symbols.into_iter().collect(), equals: equals.into_iter().collect() })
}

pub(crate) fn write_provenance(node: &mut Tree, provenance: &Provenance) {
    node.add_unless_empty("debug_symbols", Tree::list(&provenance.symbols));
    node.add_unless_empty("equals", Tree::list(&provenance.equals));
}

fn read_value(tree: &Tree) -> Result<Value> {
    Ok(match tree {
        Tree::Null => Value::Null,
        Tree::Bool(_) | Tree::Int(_) => Value::Int(tree.integer()?),
        Tree::Float(value) => Value::Float(*value),
        Tree::Text(text) => Value::Text(text.clone()),
        Tree::List(items) => Value::List(items.iter().map(read_value).collect::<Result<_>>()?),
        Tree::Map(entries) if entries.is_empty() => Value::Null,
        Tree::Map(_) => match [tree.get("type"), tree.get("name")] {
            [Tree::Text(_), _] => Value::Shape(read_shape(tree)?),
            [_, Tree::Text(_)] => Value::Operation(read_operation(tree)?),
            _ => Value::Dim(read_range(tree)?.into()),
        },
        Tree::Bytes(_) => return Err(tree.is_not("an attribute")),
    })
}

fn write_value(value: &Value) -> Tree {
    match value {
        Value::Null => Tree::Null,
        Value::Int(code) | Value::Word(code, _) => Tree::Int(*code),
        Value::Float(value) => Tree::Float(*value),
        Value::Text(text) => text.into(),
        Value::List(values) => Tree::list(values.iter().map(write_value)),
        Value::Shape(shape) => write_shape(shape),
        Value::Operation(operation) => write_operation(operation),
        Value::Dim(dim) => write_range(dim),
    }
}

/// An operator from the "name" and "operator" of `tree`.
pub(crate) fn read_operation(tree: &Tree) -> Result<Operation> {
    Ok(Operation {
        name: tree.field("name", Tree::string)?,
        attributes: read_attributes(tree.get("operator"))?,
    })
}

fn read_attributes(tree: &Tree) -> Result<Vec<(String, Value)>> {
    let attribute = |(key, value): &(String, Tree)| {
        let value = read_value(value).map_err(|error| error.context(format_args!("attribute {key}")))?;
        Ok((key.clone(), value))
    };
    tree.entries()?.iter().map(attribute).collect()
}

pub(crate) fn write_operation(operation: &Operation) -> Tree {
    map! {"name": &operation.name, "operator": write_attributes(&operation.attributes)}
}

pub(crate) fn write_attributes(attributes: &[(String, Value)]) -> Tree {
    Tree::Map(attributes.iter().map(|(key, value)| (key.clone(), write_value(value))).collect())
}

/// The attributes in `text`: a JSON object that may have bare words and comments, or nothing.
pub fn parse_attributes(text: &str) -> Result<Vec<(String, Value)>> {
    if text.trim().is_empty() { Ok(Vec::new()) } else { read_attributes(&json::decode(text)?) }
}

/// `attributes` as a JSON object, on one line or indented.
pub fn attributes_as_json(attributes: &[(String, Value)], indented: bool) -> Result<String> {
    let mut text = Vec::new();
    json::encode(&write_attributes(attributes), indented, &mut text)
        .map_err(|cause| error!(Invalid, "{cause}"))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
