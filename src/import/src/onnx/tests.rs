//! Models with extreme integers give a module or an error. These tests run with overflow checks, which the released
//! library lacks.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use prost::Message;

use super::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto,
};
use super::{Options, Range, ops, parse, schema};
use crate::Source;

const EXTREMES: [i64; 6] = [i64::MIN, -1, 0, 1 << 31, 1 << 62, i64::MAX];
const FLOAT: i32 = 1;
const INT64: i32 = 7;

/// Whether `model` can be read. `None` if reading it panics.
fn is_read(model: &ModelProto) -> Option<bool> {
    let options =
        Options { default_dim: Some(Range { min: 1, max: 64, optimals: Vec::new() }), ..Options::default() };
    catch_unwind(AssertUnwindSafe(|| parse(Source::Buffer(&model.encode_to_vec()), &options).is_ok())).ok()
}

/// Shows `visit` each integer among the attributes of `graph` and its short int64 constants.
fn visit_integers(graph: &mut GraphProto, visit: &mut dyn FnMut(&mut i64)) {
    let mut tensors = Vec::from_iter(&mut graph.initializer);
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        for integer in attribute.i.iter_mut().chain(attribute.ints.iter_mut().take(4)) {
            visit(integer);
        }
        if let Some(inner) = &mut attribute.g {
            visit_integers(inner, visit);
        }
        tensors.extend(&mut attribute.t);
    }
    for tensor in tensors.into_iter().filter(|tensor| tensor.data_type() == INT64) {
        if let Some(bytes) = tensor.raw_data.take() {
            tensor.int64_data = bytes.as_chunks().0.iter().map(|&value| i64::from_le_bytes(value)).collect();
        }
        for integer in tensor.int64_data.iter_mut().take(4) {
            visit(integer);
        }
    }
}

#[test]
fn the_stored_cases_are_read_and_survive_any_integer() {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cases").read_dir().unwrap();
    let (mut read, mut panics) = (0, BTreeSet::new());
    for path in folders.map(|folder| folder.unwrap().path().join("model.onnx")).filter(|path| path.exists()) {
        let mut original = ModelProto::decode(std::fs::read(&path).unwrap().as_slice()).unwrap();
        read += usize::from(is_read(&original).unwrap());
        let mut count = 0;
        visit_integers(original.graph.as_mut().unwrap(), &mut |_| count += 1);
        for (position, extreme) in (0..count).flat_map(|position| EXTREMES.map(|extreme| (position, extreme)))
        {
            let (mut model, mut seen) = (original.clone(), 0..);
            visit_integers(model.graph.as_mut().unwrap(), &mut |integer| {
                if seen.next() == Some(position) {
                    *integer = extreme;
                }
            });
            if is_read(&model).is_none() {
                panics.insert(format!("{}: integer {position} as {extreme}", path.display()));
            }
        }
    }
    assert!(read >= 30 && panics.is_empty(), "{read} were read; these panic: {panics:#?}");
}

fn constant(name: usize, dtype: i32, dims: &[i64], value: i64) -> TensorProto {
    let mut tensor = TensorProto {
        name: Some(name.to_string()),
        data_type: Some(dtype),
        dims: dims.into(),
        ..TensorProto::default()
    };
    let count = dims.iter().product::<i64>() as usize;
    match dtype {
        FLOAT => tensor.float_data = vec![value as f32; count],
        _ => tensor.int64_data = vec![value; count],
    }
    tensor
}

fn one_node(
    domain: &str,
    op_type: &str,
    inputs: Vec<TensorProto>,
    attribute: Vec<AttributeProto>,
) -> ModelProto {
    let node = NodeProto {
        domain: Some(domain.into()),
        op_type: Some(op_type.into()),
        input: inputs.iter().map(|input| input.name().into()).collect(),
        output: vec!["y".into()],
        attribute,
        ..NodeProto::default()
    };
    let output = vec![ValueInfoProto { name: Some("y".into()), r#type: None }];
    let version = Some(if domain == schema::DEFAULT_DOMAIN { 23 } else { 1 });
    ModelProto {
        ir_version: Some(10),
        opset_import: vec![OperatorSetIdProto { domain: Some(domain.into()), version }],
        graph: Some(GraphProto { node: vec![node], initializer: inputs, output, ..GraphProto::default() }),
        ..ModelProto::default()
    }
}

/// The attribute `name` as one integer, and as lists of two and of four.
fn integer_forms(name: &str, value: i64) -> [AttributeProto; 3] {
    let named = AttributeProto { name: Some(name.into()), ..AttributeProto::default() };
    let list = |len: usize| AttributeProto { ints: vec![value; len], r#type: Some(7), ..named.clone() };
    [list(2), list(4), AttributeProto { i: Some(value), r#type: Some(2), ..named }]
}

#[test]
fn every_operator_survives_extreme_attributes_and_inputs() {
    let (mut read, mut panics) = (BTreeSet::new(), BTreeSet::new());
    for (domain, op_type) in ops::all() {
        let (most_inputs, names) = schema::signature(domain, op_type);
        let mut attempt = |inputs: Vec<TensorProto>, attributes: Vec<AttributeProto>, what: String| {
            match is_read(&one_node(domain, op_type, inputs, attributes)) {
                Some(true) => read.insert(op_type),
                Some(false) => false,
                None => panics.insert(format!("{op_type}: {what}")),
            };
        };
        // Most operators with windows need this one before they look at any other.
        let kernel = names.contains(&"kernel_shape").then(|| integer_forms("kernel_shape", 2)[0].clone());
        for (count, extreme) in
            (1..=most_inputs.min(3)).flat_map(|count| EXTREMES.map(|extreme| (count, extreme)))
        {
            let images = Vec::from_iter((0..count).map(|name| constant(name, FLOAT, &[2; 4], 1)));
            for attribute in names.iter().flat_map(|name| integer_forms(name, extreme)) {
                let what = format!("{} = {extreme}", attribute.name());
                let others = kernel.clone().filter(|kernel| kernel.name != attribute.name);
                attempt(images.clone(), others.into_iter().chain([attribute]).collect(), what);
            }
            for (first, dims) in [(0, &[][..]), (0, &[1]), (1, &[]), (1, &[1]), (1, &[4]), (1, &[8])] {
                let integers = (first..count).map(|name| constant(name, INT64, dims, extreme));
                let inputs = images[..first].iter().cloned().chain(integers).collect();
                attempt(inputs, Vec::from_iter(kernel.clone()), format!("inputs {dims:?} of {extreme}"));
            }
        }
    }
    assert!(
        read.len() >= 150 && panics.is_empty(),
        "{} operators were read; these panic: {panics:#?}",
        read.len()
    );
}
