//! Operators that change how elements are arranged, and those that stand for memory or for nothing.

use migraphx_ir::op::{
    BitCast, Broadcast, Multibroadcast, Reshape, ScatterElements, Slice, broadcast_dims, reshaped_view,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Shape, bail, ensure, error};

use super::catalog::Kind::{self, Int, Ints, OptionalInt, OptionalShape, Text};
use super::catalog::Strides::{AsBuilt, By, Standard};
use super::catalog::{Row, row, shared};
use super::site::{Held, Outcome, Site, one};
use crate::builder::{Frontend, SIZE_LIMIT, Shorthand};
use crate::composite;

/// Whichever of starts, ends and axes is empty comes as an input.
fn slice(site: &mut Site) -> Outcome {
    let (x, mut next, mut lists) = (site.input(0)?, 1..site.arity(), Vec::new());
    if site.arity() == 1 {
        return site.direct();
    }
    for key in ["starts", "ends", "axes"] {
        let list = match site.ints(key)? {
            given if given.is_empty() => {
                site.input(next.next().ok_or_else(|| error!(Invalid, "{key} is missing"))?)?
            }
            given => site.literal(migraphx_ir::Tensor::from_slice(&[given.len()], &given)?)?,
        };
        lists.push(site.cast(list, DType::I64)?);
    }
    ensure!(next.is_empty(), "an input repeats an attribute");
    let mut axes = site.ints("axes")?;
    if axes.is_empty() {
        // With bounds for every axis, which of them are cut need not be known.
        axes.extend(0..site.rank_of(x) as i64);
        for (index, whole) in [0.0, SIZE_LIMIT as f64].into_iter().enumerate() {
            let all = site.full(DType::I64, &[axes.len().into()], whole)?;
            let op = ScatterElements { combine: None, axis: 0, skip_out_of_bounds: false };
            lists[index] = site.add(op, &[all, lists[2], lists[index]])?;
        }
    }
    let op = Slice { axes, starts: site.sizes(lists[0])?, ends: site.sizes(lists[1])? };
    one(site.add(op, &[x]))
}

fn broadcast(site: &mut Site) -> Outcome {
    site.takes(1..=2)?;
    let (Some(like), Op::Broadcast(op)) = (site.optional_input(1)?, site.op()?) else { return site.direct() };
    let (x, out_lens) = (site.input(0)?, site.dims_of(like));
    one(site.add(Broadcast { axis: op.axis, out_lens, out_dyn_dims: Vec::new() }, &[x]))
}

fn multibroadcast(site: &mut Site) -> Outcome {
    let (x, inputs) = (site.input(0)?, site.all_inputs()?);
    let dims = match site.op()? {
        Op::Multibroadcast(op) if inputs.len() == 1 => op.out_lens,
        _ => {
            inputs.iter().try_fold(Vec::new(), |dims, &input| broadcast_dims(&dims, &site.dims_of(input)))?
        }
    };
    one(site.add(Multibroadcast::to(&dims), &[x]))
}

fn broadcast_for_dot(site: &mut Site) -> Outcome {
    let [a, b] = site.inputs()?;
    let (own, other) = (site.dims_of(a), site.dims_of(b));
    let (Some((batch, matrix)), Some((other, _))) =
        (own.split_last_chunk::<2>(), other.split_last_chunk::<2>())
    else {
        bail!(Invalid, "needs inputs of rank 2 or more");
    };
    one(site.broadcast(a, &[&broadcast_dims(batch, other)?[..], matrix].concat()))
}

fn broadcast_with_dims(site: &mut Site) -> Outcome {
    let [x, dims] = site.inputs()?;
    let dims = site.sizes(dims)?;
    one(composite::expand(site.graph(), x, &dims))
}

fn scalar(site: &mut Site) -> Outcome {
    let ([x], dims) = (site.inputs()?, site.ints("scalar_bcst_dims")?);
    one(site
        .reshape(x, &[])
        .and_then(|x| site.broadcast(x, &Vec::from_iter(dims.into_iter().map(Dim::from)))))
}

fn unsqueeze(site: &mut Site) -> Outcome {
    if site.listed(0)?.is_listed_scalar() { site.inputs().map(|[x]| Held::Tensor(x)) } else { site.direct() }
}

fn reshape(site: &mut Site) -> Outcome {
    site.takes(1..=2)?;
    let (x, dims) = match site.optional_input(1)? {
        Some(buffer) => (site.input(0)?, site.dims_of(buffer)),
        None => (site.input(0)?, site.ints("dims")?.into_iter().map(Dim::from).collect()),
    };
    one(site.add(Reshape { dims }, &[x]))
}

/// The input's order of axes is kept where the new sizes only merge or split them.
fn reshaped_strides(site: &Site, built: Shape) -> Result<Shape> {
    let x = site.listed(0)?;
    Ok(reshaped_view(&x.like(x.dims().to_vec()), built.dims()).unwrap_or(built))
}

fn flatten(site: &mut Site) -> Outcome {
    let [x] = site.inputs()?;
    let (dims, rank) = (site.dims_of(x), site.rank_of(x));
    let (outer, inner) = dims.split_at(if site.int("axis")? == rank as i64 { rank } else { site.axis(x)? });
    one(site.reshape(x, &[Dim::product(outer), Dim::product(inner)]))
}

fn fixed_shape<'a>(site: &Site<'a, '_>) -> Result<&'a Shape> {
    let shape = site.shape("shape").filter(|shape| shape.layout().is_ok() && shape.rank() > 0);
    shape.ok_or_else(|| error!(Invalid, "shape must be that of a tensor of fixed sizes"))
}

/// The vector `x` with its bytes read as `dtype`, from byte `offset` on.
fn reinterpreted(site: &mut Site, x: InsId, dtype: DType, offset: usize) -> Result<InsId> {
    let (from, to) = (site.dtype_of(x).size(), dtype.size());
    let unsigned = |size: usize| [DType::U8, DType::U16, DType::U32, DType::U64][size.ilog2() as usize];
    let shifts =
        |site: &mut Site, size: usize| site.vector(unsigned(size), (0..size).map(|byte| 8.0 * byte as f64));
    if site.dtype_of(x) == dtype && offset.is_multiple_of(to) {
        return site.slice(x, 0, offset / to, SIZE_LIMIT);
    }
    let words = site
        .add(BitCast { target_type: unsigned(from) }, &[x])
        .and_then(|words| site.unsqueeze_trailing(words, 1))?;
    let places = shifts(site, from)?;
    let bytes = site
        .elementwise(Binary::ShiftRight, &[words, places])
        .and_then(|bytes| site.cast(bytes, DType::U8))?;
    let count = (site.shape_of(bytes).elements() - offset).greater(&Dim::ZERO).div_floor(&to.into());
    let bytes = site.flatten(bytes).and_then(|bytes| site.slice(bytes, 0, offset, &count * to + offset))?;
    let bytes = site.reshape(bytes, &[count, to.into()]).and_then(|bytes| site.cast(bytes, unsigned(to)))?;
    let places = shifts(site, to)?;
    let words = site
        .elementwise(Binary::ShiftLeft, &[bytes, places])
        .and_then(|parts| site.reduce_squeezed(Reduction::Sum, parts, &[1]))?;
    site.add(BitCast { target_type: dtype }, &[words])
}

/// `as_shape` and `load`: the input's memory under another shape.
fn view_memory(site: &mut Site) -> Outcome {
    let ([x], shape) = (site.inputs()?, fixed_shape(site)?);
    let offset = usize::try_from(site.optional_int("offset").unwrap_or(0)).unwrap_or(usize::MAX);
    ensure!(site.listed(0)?.is_standard(), "needs a dense row-major input");
    let available = site.listed(0)?.bytes()?;
    ensure!(
        offset.saturating_add(shape.bytes()?) <= available,
        "{{{shape}}} at {offset} overruns {available} bytes"
    );
    let memory = site.flatten(x).and_then(|memory| reinterpreted(site, memory, shape.dtype(), offset))?;
    if shape.is_standard() {
        return one(site
            .slice(memory, 0, 0, shape.elements())
            .and_then(|used| site.reshape(used, shape.dims())));
    }
    let mut places = site.scalar(DType::I64, 0)?;
    for (axis, (len, stride)) in shape.dims().iter().zip(shape.strides()).enumerate() {
        places = site
            .iota(DType::I64, len, shape.rank() - 1 - axis)
            .and_then(|at| site.affine(at, stride, places))?;
    }
    one(site.gather(memory, 0, places))
}

fn declared_strides(site: &Site, built: Shape) -> Result<Shape> {
    Ok(site.shape("shape").cloned().unwrap_or(built))
}

fn scan_slice(site: &mut Site) -> Outcome {
    let [x, index] = site.inputs()?;
    let (axis, mut index) =
        (site.axis(x)?, site.reshape(index, &[Dim::ONE]).and_then(|index| site.cast(index, DType::I64))?);
    if site.int("direction")? == 1 {
        index = site.sub(&site.dims_of(x)[axis] - 1, index)?;
    }
    one(site.gather(x, axis, index))
}

fn input_strides(site: &Site, built: Shape) -> Result<Shape> {
    let x = site.listed(0)?;
    Ok(if x.is_fixed() {
        Shape::strided(built.dtype(), built.dims().to_vec(), x.strides().to_vec())
    } else {
        built
    })
}

fn member(site: &mut Site) -> Outcome {
    site.takes(1..=1)?;
    let (Held::Tuple(members), index) = (site.held(0)?, site.int("index")?) else {
        bail!(Invalid, "needs a tuple")
    };
    members.get(index as usize).cloned().ok_or_else(|| error!(Invalid, "the tuple has no member {index}"))
}

fn allocate(site: &mut Site) -> Outcome {
    site.takes(0..=1)?;
    let (dtype, dims) = match (site.shape("shape"), site.optional_int("buf_type"), site.optional_input(0)?) {
        (Some(_), None, None) => fixed_shape(site).map(|shape| (shape.dtype(), shape.dims().to_vec()))?,
        (Some(shape), None, Some(dims)) if !shape.is_tuple() => (shape.dtype(), site.lengths(dims)?),
        (None, Some(_), Some(dims)) => (site.dtype("buf_type")?, site.lengths(dims)?),
        _ => bail!(Invalid, "needs either a shape, or a buf_type and an input of sizes"),
    };
    one(site.full(dtype, &dims, 0.0))
}

fn fill(site: &mut Site) -> Outcome {
    let [value, buffer] = site.inputs()?;
    ensure!(site.dtype_of(value) == site.dtype_of(buffer), "the value and the buffer differ in type");
    one(site.reshape(value, &[]).and_then(|value| site.broadcast(value, &site.dims_of(buffer))))
}

fn unknown(site: &mut Site) -> Outcome {
    if !site.lowerer.infers {
        bail!(Unsupported, "the operator {} is not known, and cannot be evaluated", site.value("op"));
    }
    if site.arity() == 0 { Ok(Held::Omitted) } else { site.held(0) }
}

pub(super) const ROWS: &[Row] = &[
    shared("slice", slice, AsBuilt),
    shared("broadcast", broadcast, AsBuilt),
    shared("multibroadcast", multibroadcast, AsBuilt),
    row("broadcast_for_dot", &[], broadcast_for_dot, AsBuilt),
    row("broadcast_with_dims", &[], broadcast_with_dims, AsBuilt),
    row("scalar", &[("scalar_bcst_dims", Ints(&[]))], scalar, AsBuilt),
    shared(
        "unsqueeze",
        unsqueeze,
        By(|site, built| Ok(if site.listed(0)?.is_listed_scalar() { built.standard() } else { built })),
    ),
    shared("reshape", reshape, By(reshaped_strides)),
    shared(
        "reshape_lazy",
        reshape,
        By(|site, _| Ok(site.op()?.infer(std::slice::from_ref(site.listed(0)?))?.listed())),
    ),
    row("flatten", &[("axis", Int(1))], flatten, Standard),
    row("as_shape", &[("shape", Kind::Shape)], view_memory, By(declared_strides)),
    row("load", &[("shape", Kind::Shape), ("offset", Int(0))], view_memory, By(declared_strides)),
    row("scan_slice", &[("axis", Int(0)), ("direction", Int(0))], scan_slice, By(input_strides)),
    shared("identity", |site| site.held(0), AsBuilt),
    row("capture", &[("ins_index", Int(0))], |site| site.held(0), AsBuilt),
    shared("get_tuple_elem", member, AsBuilt),
    row("allocate", &[("shape", OptionalShape), ("buf_type", OptionalInt)], allocate, By(declared_strides)),
    row("outline", &[("shape", Kind::Shape)], allocate, By(declared_strides)),
    row("fill", &[], fill, By(|site, _| site.listed(1).cloned())),
    row("undefined", &[], |_| Ok(Held::Omitted), AsBuilt),
    row("@comment", &[("text", Text(""))], |_| Ok(Held::Omitted), AsBuilt),
    row("unknown:", &[("op", Text(""))], unknown, AsBuilt),
];
