//! Random draws. Their sequence is our own, so it differs from other runtimes' even with a seed.

use migraphx_ir::op::{PrefixScanSum, RandomUniform, Softmax};
use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Unary, error};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::onnx::tensor::element_type;

/// Doubles between 0 and 1.
fn draw(node: &mut Node, dims: &[Dim]) -> Result<InsId> {
    // Dropout's seed is an integer, the others' a float.
    let seed = node.attribute("seed").map(|seed| seed.i() ^ i64::from(seed.f().to_bits()));
    node.add(RandomUniform { dims: dims.to_vec(), seed }, &[])
}

/// The result's sizes and type: from the input if there is one, unless the attributes say.
fn requested(node: &Node) -> Result<(Vec<Dim>, DType)> {
    let like = node.optional_input(0).map(|like| node.shape_of(like));
    let stated = node.counts("shape")?.map(|lens| Vec::from_iter(lens.into_iter().map(Dim::from)));
    let dims = like
        .as_ref()
        .map(|like| like.dims().to_vec())
        .or(stated)
        .ok_or_else(|| error!(Invalid, "attribute shape is missing"))?;
    Ok((
        dims,
        node.optional_int("dtype")?.map_or(Ok(like.map_or(DType::F32, |like| like.dtype())), element_type)?,
    ))
}

fn uniform(node: &mut Node) -> Outputs {
    let ((dims, dtype), low) = (requested(node)?, node.float("low", 0.0)?);
    let y = draw(node, &dims).and_then(|unit| node.affine(unit, node.float("high", 1.0)? - low, low))?;
    one(node.cast(y, dtype))
}

/// By the Box–Muller transform.
fn normal(node: &mut Node) -> Outputs {
    let (dims, dtype) = requested(node)?;
    let draws = draw(node, &[vec![Dim::from(2)], dims].concat())
        .and_then(|draws| node.cast(draws, dtype.arithmetic()))?;
    let (first, second) = (node.select(draws, 0, 0)?, node.select(draws, 0, 1)?);
    let radius = node
        .add(Unary::Log, &[first])
        .and_then(|log| node.mul(log, -2.0))
        .and_then(|square| node.add(Unary::Sqrt, &[square]))?;
    let wave = node.mul(second, std::f64::consts::TAU).and_then(|angle| node.add(Unary::Cos, &[angle]))?;
    let y = node
        .mul(radius, wave)
        .and_then(|unit| node.affine(unit, node.float("scale", 1.0)?, node.float("mean", 0.0)?))?;
    one(node.cast(y, dtype))
}

fn bernoulli(node: &mut Node) -> Outputs {
    let ((dims, dtype), chance) = (requested(node)?, node.cast(node.input(0)?, DType::F64)?);
    let hit = draw(node, &dims).and_then(|unit| node.less(unit, chance))?;
    one(node.cast(hit, dtype))
}

fn multinomial(node: &mut Node) -> Outputs {
    let logits = node.cast(node.input(0)?, DType::F64)?;
    let [batch, classes] = node.dims(logits, "the input")?;
    let chances = node.add(Softmax { axis: 1 }, &[logits])?;
    let bounds = node
        .add(PrefixScanSum { axis: 1, ..Default::default() }, &[chances])
        .and_then(|bounds| node.unsqueeze(bounds, 1))?;
    let passed = draw(node, &[batch, node.int("sample_size", 1)?.into(), Dim::ONE])
        .and_then(|unit| node.greater(unit, bounds))?;
    let class = node
        .cast(passed, DType::I64)
        .and_then(|passed| node.reduce_squeezed(Reduction::Sum, passed, &[2]))?;
    one(node
        .minimum(class, classes - 1)
        .and_then(|class| node.cast(class, element_type(node.int("dtype", 6)?)?)))
}

fn dropout(node: &mut Node) -> Outputs {
    let (x, mut training) = (node.input(0)?, node.optional_input(2));
    let (dims, mask_type) = (node.dims_of(x), if node.opset < 10 { node.dtype_of(x) } else { DType::Bool });
    if training
        .map(|flag| node.constant_scalar(flag))
        .transpose()?
        .flatten()
        .is_some_and(|flag| flag.to_f64() == 0.0)
    {
        training = None;
    }
    if !node.flag("is_test", true)? {
        training = Some(node.scalar(DType::Bool, 1)?);
    }
    let Some(training) = training else {
        let mask = node.wants_output(1).then(|| node.full(mask_type, &dims, 1.0));
        return [Ok(x)].into_iter().chain(mask).collect();
    };
    let ratio = match node.input_instead_of("ratio", 1)? {
        Some(ratio) => node.cast(ratio, DType::F64)?,
        None => node.scalar(DType::F64, node.float("ratio", 0.5)?)?,
    };
    let ratio = node.where_(training, ratio, 0.0)?;
    let (kept, share) =
        (draw(node, &dims).and_then(|unit| node.greater(unit, ratio))?, node.sub(1.0, ratio)?);
    let scaled = node.cast(share, node.dtype_of(x)).and_then(|share| node.div(x, share))?;
    Ok(vec![node.where_(kept, scaled, 0.0)?, node.cast(kept, mask_type)?])
}

pub(super) const TABLE: Table = &[
    ("Bernoulli", bernoulli),
    ("Dropout", dropout),
    ("Multinomial", multinomial),
    ("RandomNormal", normal),
    ("RandomNormalLike", normal),
    ("RandomUniform", uniform),
    ("RandomUniformLike", uniform),
];
