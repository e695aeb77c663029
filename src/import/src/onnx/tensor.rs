//! Turns `TensorProto`s into tensors that own their data.

use migraphx_ir::{DType, Result, Scalar, Shape, Tensor, bail, ensure};

use super::external_data::ExternalData;
use super::proto::{SparseTensorProto, TensorProto};
use crate::protobuf::InlineData;

/// The value of `TensorProto.data_location` for data in another file.
const EXTERNAL: i32 = 1;

/// Where the elements of a model's tensors are.
pub(super) struct Storage {
    pub inline: InlineData,
    pub external: ExternalData,
}

/// ONNX's element types in order of their codes, with ours where there is one.
const ELEMENT_TYPES: [(&str, Option<DType>); 27] = [
    ("UNDEFINED", None),
    ("FLOAT", Some(DType::F32)),
    ("UINT8", Some(DType::U8)),
    ("INT8", Some(DType::I8)),
    ("UINT16", Some(DType::U16)),
    ("INT16", Some(DType::I16)),
    ("INT32", Some(DType::I32)),
    ("INT64", Some(DType::I64)),
    ("STRING", None),
    ("BOOL", Some(DType::Bool)),
    ("FLOAT16", Some(DType::F16)),
    ("DOUBLE", Some(DType::F64)),
    ("UINT32", Some(DType::U32)),
    ("UINT64", Some(DType::U64)),
    ("COMPLEX64", None),
    ("COMPLEX128", None),
    ("BFLOAT16", Some(DType::BF16)),
    ("FLOAT8E4M3FN", Some(DType::F8E4M3Fn)),
    ("FLOAT8E4M3FNUZ", Some(DType::F8E4M3Fnuz)),
    ("FLOAT8E5M2", Some(DType::F8E5M2)),
    ("FLOAT8E5M2FNUZ", Some(DType::F8E5M2Fnuz)),
    ("UINT4", None),
    ("INT4", None),
    ("FLOAT4E2M1", None),
    ("FLOAT8E8M0", None),
    ("UINT2", None),
    ("INT2", None),
];

pub(super) fn element_type(code: i64) -> Result<DType> {
    match usize::try_from(code).ok().and_then(|code| ELEMENT_TYPES.get(code)) {
        Some((_, Some(dtype))) => Ok(*dtype),
        Some((name, None)) => bail!(Unsupported, "the element type {name} is not supported"),
        None => bail!(Unsupported, "the element type {code} is not known"),
    }
}

/// The code of the element type called `name`.
pub(super) fn element_code(name: &str) -> Result<i64> {
    match ELEMENT_TYPES.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some(code) => Ok(code as i64),
        None => bail!(Unsupported, "the element type \"{name}\" is not known"),
    }
}

/// A 4-bit type. Inside a graph its values are held in a byte each; it cannot be an input or an output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nibble {
    Unsigned,
    Signed,
    Float,
}

impl Nibble {
    /// The magnitudes of FLOAT4E2M1, in order of their codes.
    pub const FLOAT_VALUES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

    pub fn of(code: i64) -> Option<Self> {
        [Self::Unsigned, Self::Signed, Self::Float].get(usize::try_from(code.checked_sub(21)?).ok()?).copied()
    }

    /// The type that holds its values.
    pub fn holder(self) -> DType {
        match self {
            Self::Unsigned => DType::U8,
            Self::Signed => DType::I8,
            Self::Float => DType::F8E4M3Fn,
        }
    }

    fn decode(self, code: u8) -> u8 {
        let value = match self {
            Self::Unsigned => Scalar::Int(code.into()),
            Self::Signed => Scalar::Int(((code << 4) as i8 >> 4).into()),
            Self::Float => {
                Scalar::Float(Self::FLOAT_VALUES[usize::from(code & 7)] * if code < 8 { 1.0 } else { -1.0 })
            }
        };
        value.to_bits(self.holder()) as u8
    }

    /// The tensor of `proto`, in which each byte holds two values, the first in its low half.
    fn read(self, proto: &TensorProto, storage: &Storage) -> Result<Tensor> {
        let shape = shape(self.holder(), &proto.dims)?;
        let pairs = TensorProto {
            dims: vec![shape.bytes()?.div_ceil(2) as i64],
            data_type: Some(2),
            ..proto.clone()
        };
        let (pairs, values) = (read(&pairs, storage)?, Vec::from_iter((0..16).map(|code| self.decode(code))));
        let mut tensor = Tensor::zeros(shape)?;
        let codes = pairs.bytes()?.iter().flat_map(|pair| [pair & 15, pair >> 4]);
        for (slot, code) in tensor.bytes_mut()?.iter_mut().zip(codes) {
            *slot = values[usize::from(code)];
        }
        Ok(tensor)
    }
}

fn shape(dtype: DType, dims: &[i64]) -> Result<Shape> {
    let shape = Shape::new(dtype, dims.iter().copied());
    shape.check()?;
    Ok(shape)
}

/// The tensor that `proto` holds, or that it names in a file.
pub(super) fn read(proto: &TensorProto, storage: &Storage) -> Result<Tensor> {
    if let Some(nibble) = Nibble::of(proto.data_type().into()) {
        return nibble.read(proto, storage);
    }
    let dtype = element_type(proto.data_type().into())?;
    let shape = shape(dtype, &proto.dims)?;
    if proto.data_location() == EXTERNAL {
        return storage.external.read(&proto.external_data, shape);
    }
    if let Some(raw) = proto.raw_data.as_ref().filter(|raw| !raw.is_empty()) {
        return storage.inline.tensor(shape, raw);
    }
    let bits: Box<dyn ExactSizeIterator<Item = u64>> = match dtype {
        DType::F32 => Box::new(proto.float_data.iter().map(|value| value.to_bits().into())),
        DType::F64 => Box::new(proto.double_data.iter().map(|value| value.to_bits())),
        DType::I64 => Box::new(proto.int64_data.iter().map(|&value| value as u64)),
        DType::U32 | DType::U64 => Box::new(proto.uint64_data.iter().copied()),
        // Narrow floats are stored here as their bits.
        _ => Box::new(proto.int32_data.iter().map(|&value| value as u64)),
    };
    let elements = shape.layout()?.elements();
    ensure!(bits.len() == elements, "sizes {:?} need {elements} values, not {}", proto.dims, bits.len());
    let mut tensor = storage.inline.allocate(shape)?;
    for (slot, bits) in tensor.bytes_mut()?.chunks_exact_mut(dtype.size()).zip(bits) {
        slot.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }
    Ok(tensor)
}

/// The dense form of `proto`.
pub(super) fn read_sparse(proto: &SparseTensorProto, storage: &Storage) -> Result<Tensor> {
    let (Some(values), Some(indices)) = (&proto.values, &proto.indices) else {
        bail!(Invalid, "a sparse tensor needs values and indices");
    };
    let (values, indices) = (read(values, storage)?, read(indices, storage)?);
    let mut dense = Tensor::zeros(shape(values.dtype(), &proto.dims)?)?;
    // Each value has either one index into the flattened tensor, or one for each axis.
    let lens =
        if indices.lens().len() == 2 { dense.lens().to_vec() } else { vec![dense.layout().elements()] };
    let (count, size) = (values.layout().elements(), values.dtype().size());
    let mut coordinates = indices.scalars()?.map(Scalar::to_i128);
    ensure!(
        coordinates.len() == count * lens.len(),
        "the sparse tensor's indices do not match its {count} values"
    );
    for value in values.bytes()?.chunks_exact(size) {
        let mut at = 0;
        for (&len, coordinate) in lens.iter().zip(&mut coordinates) {
            ensure!((0..len as i128).contains(&coordinate), "the sparse index {coordinate} is out of range");
            at = at * len + coordinate as usize;
        }
        dense.bytes_mut()?[at * size..][..size].copy_from_slice(value);
    }
    Ok(dense)
}
