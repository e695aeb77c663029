//! Operators that change how elements are arranged, and those that stand for memory or for nothing.

use migraphx_import::builder::{Frontend, SIZE_LIMIT, Shorthand};
use migraphx_import::composite;
use migraphx_ir::op::{
    BitCast, Broadcast, Multibroadcast, Reshape, ScatterElements, Slice, broadcast_dims, reshaped_view,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Shape, bail, ensure, error};

use super::Kind::{self, Int, Ints, OptionalInt, OptionalShape, Text};
use super::Strides::{AsBuilt, By, Standard};
use super::node::{Lowered, Node, Outcome, one};
use super::{Row, row, shared};
use crate::shapes::ScalarShapes;

/// Whichever of starts, ends and axes is empty comes as an input.
fn slice(node: &mut Node) -> Outcome {
    let (x, mut next, mut lists) = (node.input(0)?, 1..node.arity(), Vec::new());
    if node.arity() == 1 {
        return node.direct();
    }
    for key in ["starts", "ends", "axes"] {
        let list = match node.ints(key)? {
            given if given.is_empty() => {
                node.input(next.next().ok_or_else(|| error!(Invalid, "{key} is missing"))?)?
            }
            given => node.literal(migraphx_ir::Tensor::from_slice(&[given.len()], &given)?)?,
        };
        lists.push(node.cast(list, DType::I64)?);
    }
    ensure!(next.is_empty(), "an input repeats an attribute");
    let mut axes = node.ints("axes")?;
    if axes.is_empty() {
        // With bounds for every axis, which of them are sliced need not be known.
        axes.extend(0..node.rank_of(x) as i64);
        for (index, whole) in [0.0, SIZE_LIMIT as f64].into_iter().enumerate() {
            let all = node.full(DType::I64, &[axes.len().into()], whole)?;
            let op = ScatterElements { combine: None, axis: 0, skip_out_of_bounds: false };
            lists[index] = node.add(op, &[all, lists[2], lists[index]])?;
        }
    }
    let op = Slice { axes, starts: node.sizes(lists[0])?, ends: node.sizes(lists[1])? };
    one(node.add(op, &[x]))
}

/// A slice whose inputs give the bounds. Its attributes say what they will be, which fixes a length if both are numbers.
fn dyn_slice(node: &mut Node) -> Outcome {
    let ([mut x, starts, ends], axes) = (node.inputs()?, node.ints("axes")?);
    let (starts, ends) = (node.sizes(starts)?, node.sizes(ends)?);
    let counts = [starts.len(), ends.len(), node.list("starts").len(), node.list("ends").len()];
    ensure!(!axes.is_empty() && counts == [axes.len(); 4], "needs axes, and a start and an end for each");
    for (index, axis) in axes.into_iter().enumerate() {
        let axis = migraphx_ir::op::resolve_axis(axis, node.rank_of(x))?;
        let len = node.dims_of(x)[axis].clone();
        let clipped = |bound: &Dim| {
            (bound + 1).is_positive().choose(bound.lesser(&len), (bound + &len).greater(&Dim::ZERO))
        };
        let (start, end) = (clipped(&starts[index]), clipped(&ends[index]));
        node.require(
            &end - &start + 1,
            "an end must not be before its start",
            &[start.clone(), end.clone()],
        )?;
        x = node.slice(x, axis, &start, &end)?;
        if let [Ok(first), Ok(last)] = ["starts", "ends"].map(|key| node.list(key)[index].integer()) {
            let mut dims = node.dims_of(x);
            dims[axis] = Dim::from((last - first).clamp(0, SIZE_LIMIT as i128) as i64);
            let message = "the bounds must give the length that the attributes declare";
            node.require((&end - &start).is_equal(&dims[axis]), message, &[start, end])?;
            x = node.reshape(x, &dims)?;
        }
    }
    one(Ok(x))
}

/// The two flags are hints that the ends lie within the axes. Bounds are clipped regardless.
const DYN_SLICE: &[(&str, Kind)] = &[
    ("axes", Kind::Ints(&[])),
    ("starts", Kind::Sizes),
    ("ends", Kind::Sizes),
    ("ends_in_bounds", Kind::Flag(false)),
    ("always_leq", Kind::Flag(false)),
];

fn broadcast(node: &mut Node) -> Outcome {
    node.takes(1..=2)?;
    let (Some(like), Op::Broadcast(op)) = (node.optional_input(1)?, node.op()?) else { return node.direct() };
    let (x, out_lens) = (node.input(0)?, node.dims_of(like));
    one(node.add(Broadcast { axis: op.axis, out_lens, out_dyn_dims: Vec::new() }, &[x]))
}

fn multibroadcast(node: &mut Node) -> Outcome {
    let (x, inputs) = (node.input(0)?, node.all_inputs()?);
    let dims = match node.op()? {
        Op::Multibroadcast(op) if inputs.len() == 1 => op.out_lens,
        _ => {
            inputs.iter().try_fold(Vec::new(), |dims, &input| broadcast_dims(&dims, &node.dims_of(input)))?
        }
    };
    one(node.add(Multibroadcast::to(&dims), &[x]))
}

fn broadcast_for_dot(node: &mut Node) -> Outcome {
    let [a, b] = node.inputs()?;
    Ok(Lowered::Tensor(node.broadcast_batches(a, b)?[0]))
}

fn broadcast_with_dims(node: &mut Node) -> Outcome {
    let [x, dims] = node.inputs()?;
    let dims = node.sizes(dims)?;
    one(composite::expand(node.graph(), x, &dims))
}

fn scalar(node: &mut Node) -> Outcome {
    let ([x], dims) = (node.inputs()?, node.ints("scalar_bcst_dims")?);
    one(node
        .reshape(x, &[])
        .and_then(|x| node.broadcast(x, &Vec::from_iter(dims.into_iter().map(Dim::from)))))
}

fn unsqueeze(node: &mut Node) -> Outcome {
    if node.input_shape(0)?.is_migraphx_scalar() {
        node.inputs().map(|[x]| Lowered::Tensor(x))
    } else {
        node.direct()
    }
}

fn reshape(node: &mut Node) -> Outcome {
    node.takes(1..=2)?;
    let (x, dims) = match node.optional_input(1)? {
        Some(buffer) => (node.input(0)?, node.dims_of(buffer)),
        None => (node.input(0)?, node.ints("dims")?.into_iter().map(Dim::from).collect()),
    };
    one(node.add(Reshape { dims }, &[x]))
}

/// The input's order of axes is kept where the new sizes only merge or split them.
fn reshaped_strides(node: &Node, built: Shape) -> Result<Shape> {
    let x = node.input_shape(0)?;
    Ok(reshaped_view(&x.like(x.dims().to_vec()), built.dims()).unwrap_or(built))
}

fn flatten(node: &mut Node) -> Outcome {
    let [x] = node.inputs()?;
    let (dims, rank) = (node.dims_of(x), node.rank_of(x));
    let (outer, inner) = dims.split_at(if node.int("axis")? == rank as i64 { rank } else { node.axis(x)? });
    one(node.reshape(x, &[Dim::product(outer), Dim::product(inner)]))
}

fn fixed_shape<'a>(node: &Node<'a, '_>) -> Result<&'a Shape> {
    let shape = node.shape("shape").filter(|shape| shape.layout().is_ok() && shape.rank() > 0);
    shape.ok_or_else(|| error!(Invalid, "shape must be that of a tensor of fixed sizes"))
}

/// The vector `x` with its bytes read as `dtype`, from byte `offset` on.
fn reinterpreted(node: &mut Node, x: InsId, dtype: DType, offset: usize) -> Result<InsId> {
    let (from, to) = (node.dtype_of(x).size(), dtype.size());
    let unsigned = |size: usize| [DType::U8, DType::U16, DType::U32, DType::U64][size.ilog2() as usize];
    let shifts =
        |node: &mut Node, size: usize| node.vector(unsigned(size), (0..size).map(|byte| 8.0 * byte as f64));
    if node.dtype_of(x) == dtype && offset.is_multiple_of(to) {
        return node.slice(x, 0, offset / to, SIZE_LIMIT);
    }
    let words = node
        .add(BitCast { target_type: unsigned(from) }, &[x])
        .and_then(|words| node.unsqueeze_trailing(words, 1))?;
    let places = shifts(node, from)?;
    let bytes = node
        .elementwise(Binary::ShiftRight, &[words, places])
        .and_then(|bytes| node.cast(bytes, DType::U8))?;
    let count = (node.shape_of(bytes).elements() - offset).greater(&Dim::ZERO).div_floor(&to.into());
    let bytes = node.flatten(bytes).and_then(|bytes| node.slice(bytes, 0, offset, &count * to + offset))?;
    let bytes = node.reshape(bytes, &[count, to.into()]).and_then(|bytes| node.cast(bytes, unsigned(to)))?;
    let places = shifts(node, to)?;
    let words = node
        .elementwise(Binary::ShiftLeft, &[bytes, places])
        .and_then(|parts| node.reduce_squeezed(Reduction::Sum, parts, &[1]))?;
    node.add(BitCast { target_type: dtype }, &[words])
}

/// `as_shape` and `load`: the input's memory under another shape.
fn view_memory(node: &mut Node) -> Outcome {
    let ([x], shape) = (node.inputs()?, fixed_shape(node)?);
    let offset = usize::try_from(node.optional_int("offset").unwrap_or(0)).unwrap_or(usize::MAX);
    ensure!(node.input_shape(0)?.is_standard(), "needs a dense row-major input");
    let available = node.input_shape(0)?.bytes()?;
    ensure!(
        offset.saturating_add(shape.bytes()?) <= available,
        "{{{shape}}} at {offset} overruns {available} bytes"
    );
    let memory = node.flatten(x).and_then(|memory| reinterpreted(node, memory, shape.dtype(), offset))?;
    if shape.is_standard() {
        return one(node
            .slice(memory, 0, 0, shape.elements())
            .and_then(|used| node.reshape(used, shape.dims())));
    }
    let mut places = node.scalar(DType::I64, 0)?;
    for (axis, (len, stride)) in shape.dims().iter().zip(shape.strides()).enumerate() {
        places = node
            .iota(DType::I64, len, shape.rank() - 1 - axis)
            .and_then(|at| node.affine(at, stride, places))?;
    }
    one(node.gather(memory, 0, places))
}

fn declared_strides(node: &Node, built: Shape) -> Result<Shape> {
    Ok(node.shape("shape").cloned().unwrap_or(built))
}

fn scan_slice(node: &mut Node) -> Outcome {
    let [x, index] = node.inputs()?;
    let (axis, mut index) =
        (node.axis(x)?, node.reshape(index, &[Dim::ONE]).and_then(|index| node.cast(index, DType::I64))?);
    if node.int("direction")? == 1 {
        index = node.sub(&node.dims_of(x)[axis] - 1, index)?;
    }
    one(node.gather(x, axis, index))
}

fn input_strides(node: &Node, built: Shape) -> Result<Shape> {
    let x = node.input_shape(0)?;
    Ok(if x.is_fixed() {
        Shape::strided(built.dtype(), built.dims().to_vec(), x.strides().to_vec())
    } else {
        built
    })
}

fn member(node: &mut Node) -> Outcome {
    node.takes(1..=1)?;
    let (Lowered::Tuple(members), index) = (node.value_of(0)?, node.int("index")?) else {
        bail!(Invalid, "needs a tuple")
    };
    members.get(index as usize).cloned().ok_or_else(|| error!(Invalid, "the tuple has no member {index}"))
}

fn allocate(node: &mut Node) -> Outcome {
    node.takes(0..=1)?;
    let (dtype, dims) = match (node.shape("shape"), node.optional_int("buf_type"), node.optional_input(0)?) {
        (Some(_), None, None) => fixed_shape(node).map(|shape| (shape.dtype(), shape.dims().to_vec()))?,
        (Some(shape), None, Some(dims)) if !shape.is_tuple() => (shape.dtype(), node.lengths(dims)?),
        (None, Some(_), Some(dims)) => (node.dtype("buf_type")?, node.lengths(dims)?),
        _ => bail!(Invalid, "needs either a shape, or a buf_type and an input of sizes"),
    };
    one(node.full(dtype, &dims, 0.0))
}

fn fill(node: &mut Node) -> Outcome {
    let [value, buffer] = node.inputs()?;
    ensure!(node.dtype_of(value) == node.dtype_of(buffer), "the value and the buffer differ in type");
    one(node.reshape(value, &[]).and_then(|value| node.broadcast(value, &node.dims_of(buffer))))
}

fn unknown(node: &mut Node) -> Outcome {
    if !node.lowerer.infers {
        bail!(Unsupported, "the operator {} is not known, and cannot be evaluated", node.value("op"));
    }
    if node.arity() == 0 { Ok(Lowered::Omitted) } else { node.value_of(0) }
}

pub(super) const ROWS: &[Row] = &[
    shared("slice", slice, AsBuilt),
    row("dyn_slice", DYN_SLICE, dyn_slice, AsBuilt),
    shared("broadcast", broadcast, AsBuilt),
    shared("multibroadcast", multibroadcast, AsBuilt),
    row("broadcast_for_dot", &[], broadcast_for_dot, AsBuilt),
    row("broadcast_with_dims", &[], broadcast_with_dims, AsBuilt),
    row("scalar", &[("scalar_bcst_dims", Ints(&[]))], scalar, AsBuilt),
    shared(
        "unsqueeze",
        unsqueeze,
        By(|node, built| {
            Ok(if node.input_shape(0)?.is_migraphx_scalar() { built.standard() } else { built })
        }),
    ),
    shared("reshape", reshape, By(reshaped_strides)),
    shared(
        "reshape_lazy",
        reshape,
        By(|node, _| Ok(node.op()?.infer(std::slice::from_ref(node.input_shape(0)?))?.to_migraphx())),
    ),
    row("flatten", &[("axis", Int(1))], flatten, Standard),
    row("as_shape", &[("shape", Kind::Shape)], view_memory, By(declared_strides)),
    row("load", &[("shape", Kind::Shape), ("offset", Int(0))], view_memory, By(declared_strides)),
    row("scan_slice", &[("axis", Int(0)), ("direction", Int(0))], scan_slice, By(input_strides)),
    shared("identity", |node| node.value_of(0), AsBuilt),
    row("capture", &[("ins_index", Int(0))], |node| node.value_of(0), AsBuilt),
    shared("get_tuple_elem", member, AsBuilt),
    row("allocate", &[("shape", OptionalShape), ("buf_type", OptionalInt)], allocate, By(declared_strides)),
    row("outline", &[("shape", Kind::Shape)], allocate, By(declared_strides)),
    row("fill", &[], fill, By(|node, _| node.input_shape(1).cloned())),
    row("undefined", &[], |_| Ok(Lowered::Omitted), AsBuilt),
    row("@comment", &[("text", Text(""))], |_| Ok(Lowered::Omitted), AsBuilt),
    row("unknown:", &[("op", Text(""))], unknown, AsBuilt),
];
