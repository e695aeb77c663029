//! A program's main module as an ONNX file for viewers such as Netron. It has no weights, and cannot be run.

use std::collections::HashMap;

use migraphx_import::onnx::proto::tensor_shape_proto::Dimension;
use migraphx_import::onnx::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TensorShapeProto,
    TypeProto, ValueInfoProto, type_proto,
};
use migraphx_ir::{DType, Dim, Shape};
use prost::Message;

use crate::source::{Operator, SourceProgram};

/// The first of ONNX's releases that has FLOAT4E2M1.
const IR_VERSION: i64 = 11;
const OPSET: i64 = 23;

/// ONNX's code of each type, in the order of [`DType::ALL`].
fn element_type(dtype: DType) -> Option<i32> {
    [9, 10, 1, 11, 2, 3, 4, 5, 6, 7, 12, 13, 18, 17, 19, 16, 20, 0, 23].get(dtype.code() as usize).copied()
}

fn value_info(name: &str, shape: &Shape) -> ValueInfoProto {
    let dimension = |dim: &Dim| match dim.as_const() {
        Some(size) => Dimension { dim_value: Some(size), dim_param: None },
        None => Dimension { dim_value: None, dim_param: Some(dim.to_string()) },
    };
    let tensor = type_proto::Tensor {
        elem_type: element_type(shape.dtype()),
        shape: Some(TensorShapeProto { dim: shape.dims().iter().map(dimension).collect() }),
    };
    let r#type = TypeProto { tensor_type: Some(tensor), ..TypeProto::default() };
    ValueInfoProto { name: Some(name.into()), r#type: Some(r#type) }
}

fn text_attribute(name: &str, text: String) -> AttributeProto {
    const STRING: i32 = 3;
    AttributeProto {
        name: Some(name.into()),
        s: Some(text.into()),
        r#type: Some(STRING),
        ..Default::default()
    }
}

/// The file's bytes.
pub fn netron(source: &SourceProgram) -> Vec<u8> {
    let main = &source.modules[0];
    let mut uids = HashMap::new();
    let mut users = HashMap::<usize, Vec<usize>>::new();
    for (position, &index) in main.order.iter().enumerate() {
        let instruction = &source.instructions[index];
        let name = if let Operator::Parameter(name) = &instruction.operator {
            format!("@param:{name}")
        } else {
            instruction.operator.name().into()
        };
        uids.insert(index, format!("{}:{name}:@{position}", main.name));
        for &input in &instruction.inputs {
            let users = users.entry(input).or_default();
            if users.last() != Some(&index) {
                users.push(index);
            }
        }
    }
    let edge = |from: usize, to: usize| match (
        &source.instructions[from].operator,
        &source.instructions[to].operator,
    ) {
        (Operator::Parameter(_) | Operator::Literal(_), _) => uids[&from].clone(),
        (_, Operator::Return) => uids[&to].clone(),
        _ => format!("{}->{}", uids[&from], uids[&to]),
    };

    let mut graph = GraphProto { name: Some(main.name.clone().into()), ..GraphProto::default() };
    for &index in &main.order {
        let (instruction, uid) = (&source.instructions[index], &uids[&index]);
        match &instruction.operator {
            Operator::Parameter(_) => graph.input.push(value_info(uid, &instruction.shape)),
            Operator::Return => graph.output.push(value_info(uid, &instruction.shape)),
            Operator::Literal(_) => graph.initializer.push(TensorProto {
                dims: instruction.shape.dims().iter().map(|dim| dim.bounds().0).collect(),
                data_type: element_type(instruction.shape.dtype()),
                name: Some(uid.clone()),
                ..TensorProto::default()
            }),
            Operator::Apply(operation) => {
                let mut node = NodeProto {
                    name: Some(uid.clone().into()),
                    op_type: Some(operation.name.clone()),
                    input: instruction.inputs.iter().map(|&input| edge(input, index)).collect(),
                    ..NodeProto::default()
                };
                for &user in users.get(&index).into_iter().flatten() {
                    node.output.push(edge(index, user));
                    if source.instructions[user].operator != Operator::Return {
                        graph.value_info.push(value_info(&edge(index, user), &instruction.shape));
                    }
                }
                for (key, value) in &operation.attributes {
                    node.attribute.push(text_attribute(key, value.to_string()));
                }
                let symbols = Vec::from_iter(instruction.provenance.symbols.iter().map(|symbol| &**symbol));
                if !symbols.is_empty() {
                    node.attribute.push(text_attribute("debug symbols", symbols.join(", ")));
                }
                graph.node.push(node);
            }
        }
    }
    let model = ModelProto {
        ir_version: Some(IR_VERSION),
        producer_name: Some("AMDMIGraphX".into()),
        producer_version: Some("2.16.0".into()),
        graph: Some(graph),
        opset_import: vec![OperatorSetIdProto { domain: Some(String::new()), version: Some(OPSET) }],
        ..ModelProto::default()
    };
    model.encode_to_vec()
}
