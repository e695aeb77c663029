//! One node as its importer sees it: inputs, attributes, and a builder.

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{
    Builder, DType, Dim, InsId, Module, Op, Result, Scalar, Shape, Tensor, bail, ensure, error,
};

use super::proto::{AttrValue, NodeDef};
use crate::builder::{Frontend, GraphBuilder};
use crate::protobuf::InlineData;

pub(super) struct Node<'a> {
    pub graph: &'a mut GraphBuilder,
    pub proto: &'a NodeDef,
    pub data: &'a InlineData,
    pub inputs: Vec<InsId>,
    /// Whether a node that names no `data_format` is NHWC.
    pub nhwc: bool,
}

impl Builder for Node<'_> {
    fn module(&self) -> &Module {
        self.graph.module()
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        self.graph.add_op(op, inputs)
    }
}

impl Frontend for Node<'_> {
    fn graph(&mut self) -> &mut GraphBuilder {
        self.graph
    }
}

fn element_type(code: i32) -> Result<DType> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::F64,
        3 => DType::I32,
        4 => DType::U8,
        5 => DType::I16,
        6 => DType::I8,
        9 => DType::I64,
        10 => DType::Bool,
        14 => DType::BF16,
        17 => DType::U16,
        19 => DType::F16,
        22 => DType::U32,
        23 => DType::U64,
        _ => bail!(Unsupported, "the element type {code} is not supported"),
    })
}

impl<'a> Node<'a> {
    pub fn input(&self, index: usize) -> Result<InsId> {
        self.inputs.get(index).copied().ok_or_else(|| error!(Invalid, "input {index} is missing"))
    }

    pub fn attribute(&self, name: &str) -> Option<&'a AttrValue> {
        self.proto.attr.iter().find(|entry| entry.key() == name)?.value.as_ref()
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, AttrValue::i)
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).map_or(default, AttrValue::f).into()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.attribute(name).is_some_and(|value| value.b() || value.i() != 0)
    }

    pub fn text(&self, name: &str) -> Option<&'a [u8]> {
        self.attribute(name).map(AttrValue::s)
    }

    pub fn ints(&self, name: &str) -> &'a [i64] {
        self.attribute(name).and_then(|value| value.list.as_ref()).map_or(&[], |list| &list.i)
    }

    pub fn dtype(&self, name: &str) -> Result<DType> {
        element_type(
            self.attribute(name).ok_or_else(|| error!(Invalid, "attribute {name} is missing"))?.r#type(),
        )
    }

    pub fn dtype_or(&self, name: &str, default: DType) -> Result<DType> {
        if self.attribute(name).is_some() { self.dtype(name) } else { Ok(default) }
    }

    pub fn is_channels_last(&self) -> bool {
        self.text("data_format").map_or(self.nhwc, |format| format.ends_with(b"C"))
    }

    /// The elements of input `index`, which must be a constant, as axes below `rank`.
    pub fn axes(&mut self, index: usize, rank: usize) -> Result<Vec<usize>> {
        let constant =
            |axis: &Dim| axis.as_const().ok_or_else(|| error!(Unsupported, "axes must be constants"));
        self.sizes(self.input(index)?)?.iter().map(|axis| resolve_axis(constant(axis)?, rank)).collect()
    }

    pub fn axis(&mut self, index: usize, rank: usize) -> Result<usize> {
        match self.axes(index, rank)?.as_slice() {
            [axis] => Ok(*axis),
            axes => bail!(Invalid, "expected one axis, not {axes:?}"),
        }
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let Some(proto) = self.attribute(name).and_then(|value| value.tensor.as_ref()) else {
            bail!(Invalid, "attribute {name} must be a tensor")
        };
        let dtype = element_type(proto.dtype())?;
        let shape =
            Shape::new(dtype, proto.tensor_shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size()));
        shape.check()?;
        if !proto.tensor_content().is_empty() {
            return self.data.tensor(shape, proto.tensor_content());
        }
        let bits: Vec<u64> = match dtype {
            DType::F32 => proto.float_val.iter().map(|value| value.to_bits().into()).collect(),
            DType::F64 => proto.double_val.iter().map(|value| value.to_bits()).collect(),
            DType::F16 | DType::BF16 => proto.half_val.iter().map(|&bits| bits as u64).collect(),
            DType::I64 => proto.int64_val.iter().map(|&value| value as u64).collect(),
            DType::U32 => proto.uint32_val.iter().map(|&value| value.into()).collect(),
            DType::U64 => proto.uint64_val.clone(),
            DType::Bool => proto.bool_val.iter().map(|&value| value.into()).collect(),
            _ => proto.int_val.iter().map(|&value| value as u64).collect(),
        };
        ensure!(
            bits.len() <= shape.layout()?.elements().max(1),
            "{} values do not fit {{{shape}}}",
            bits.len()
        );
        // TensorFlow leaves repeats of the last value out. A single value is stored once, however large the tensor.
        if bits.len() <= 1 {
            let value = Tensor::scalar(dtype, Scalar::from_bits(dtype, bits.first().copied().unwrap_or(0)))?;
            return value
                .view(Shape::strided(dtype, shape.dims().to_vec(), vec![Dim::ZERO; shape.rank()]), 0);
        }
        let all = bits.iter().chain(bits.last().into_iter().cycle());
        let mut tensor = self.data.allocate(shape)?;
        for (slot, bits) in tensor.bytes_mut()?.chunks_exact_mut(dtype.size()).zip(all) {
            slot.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        Ok(tensor)
    }
}
