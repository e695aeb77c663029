//! Concatenation in place: the kernels that compute a concat's inputs write them straight into its result.
//!
//! Such an input is stored with the strides of the result, and its other readers read it there. The input of a large pad is
//! placed in the same way, so that only the borders are left to write.

use std::collections::HashMap;

use migraphx_gpu_codegen::ALIGNMENT;
use migraphx_ir::op::{NormalizedDot, reshaped_view, resolve_axis};
use migraphx_ir::{Class, InsId, Module, Op, Shape, fixed_dims};
use migraphx_runtime::Part;

/// Writing less than this at a time wastes more bandwidth than a copy takes.
const SECTOR_BYTES: usize = 32;
/// A smaller input of a pad is copied in less time than the kernels for the borders take to start.
const LEAST_PADDED_BYTES: usize = 2 << 20;

/// Where a value lies in the result of a concat.
#[derive(Clone)]
struct Placed {
    whole: InsId,
    /// In bytes.
    offset: usize,
    shape: Shape,
}

/// The values of one segment that lie in a concat's result.
#[derive(Default)]
pub struct Concats {
    placed: HashMap<InsId, Placed>,
}

fn holds_inputs(op: &Op) -> bool {
    matches!(op, Op::Concat(_) | Op::Pad(_))
}

/// Whether the kernels of `op` write a result of any strides.
fn writes_any_strides(op: &Op) -> bool {
    matches!(
        op,
        Op::Pointwise(_)
            | Op::FusedReduce(_)
            | Op::FusedDot(_)
            | Op::FusedConvolution(_)
            | Op::NormalizedDot(NormalizedDot { keeps_normalized: false, .. })
            | Op::PointwiseDepthwise(_)
            | Op::UpsampledConvolution(_)
            | Op::Pooling(_)
            | Op::Gather(_)
            | Op::WeightedGather(_)
            | Op::Concat(_)
    )
}

/// Whether kernels move a value of `shape` at `offset` in whole, aligned runs.
fn has_wide_runs(shape: &Shape, offset: usize) -> bool {
    let (Ok(layout), size) = (shape.layout(), shape.dtype().size()) else { return false };
    let (mut run, mut are_aligned) = (1, offset.is_multiple_of(ALIGNMENT));
    for axis in shape.order().into_iter().rev().filter(|&axis| layout.lens[axis] > 1) {
        if layout.strides[axis] == run {
            run *= layout.lens[axis];
        } else {
            are_aligned &= (layout.strides[axis] * size).is_multiple_of(ALIGNMENT);
        }
    }
    are_aligned && run * size >= SECTOR_BYTES
}

fn nests_alike(a: &Shape, b: &Shape) -> bool {
    let order =
        |shape: &Shape| Vec::from_iter(shape.order().into_iter().filter(|&axis| !shape.dims()[axis].is(1)));
    order(a) == order(b)
}

/// Whether all that reads `id` could do so if it were stored as `shape`.
fn readers_accept(module: &Module, id: InsId, shape: &Shape) -> bool {
    module[id].users.iter().all(|user| match &module[user].op {
        op if op.class() == Class::View => {
            op.infer(std::slice::from_ref(shape)).is_ok_and(|view| readers_accept(module, user, &view))
        }
        op => op.class() != Class::Builtin && op.updated_inputs().is_empty() && module[user].shape.is_fixed(),
    })
}

/// How many elements into the result of `id` each of its inputs starts, if that has `strides` and holds them whole.
fn starts(module: &Module, id: InsId, strides: &[usize]) -> Option<Vec<usize>> {
    let inputs = &module[id].inputs;
    match &module[id].op {
        Op::Concat(op) => {
            let (axis, mut end) = (resolve_axis(op.axis, strides.len()).ok()?, 0);
            let start = |&input: &InsId| {
                let start = end;
                end += module[input].shape.dims()[axis].as_usize()? * strides[axis];
                Some(start)
            };
            inputs.iter().map(start).collect()
        }
        Op::Pad(op) if module[inputs[0]].shape.bytes().ok()? >= LEAST_PADDED_BYTES => Some(vec![
            fixed_dims(&op.pads)?.iter().zip(strides).map(|(amount, stride)| amount * stride).sum(),
        ]),
        _ => None,
    }
}

/// For each input of `concat`, which lies at `place`: the instruction that computes it, and where that would lie.
fn sources(module: &Module, concat: InsId, place: &Placed) -> Vec<Option<(InsId, Placed)>> {
    let starts = place.shape.layout().ok().and_then(|layout| starts(module, concat, &layout.strides));
    let source = |(&input, start): (&InsId, usize)| {
        let (mut id, dtype) = (input, place.shape.dtype());
        let offset = place.offset + start * dtype.size();
        let mut shape =
            Shape::strided(dtype, module[id].shape.dims().to_vec(), place.shape.strides().to_vec());
        while let (op @ (Op::Transpose(_) | Op::ReshapeLazy(_)), &[viewed]) =
            (&module[id].op, &module[id].inputs[..])
        {
            let dims = module[viewed].shape.dims();
            shape = match op {
                Op::Transpose(transpose) => {
                    let mut strides = shape.strides().to_vec();
                    for (stride, &axis) in shape.strides().iter().zip(&transpose.permutation) {
                        strides[axis] = stride.clone();
                    }
                    Shape::strided(dtype, dims.to_vec(), strides)
                }
                _ => reshaped_view(&shape, dims)?,
            };
            id = viewed;
        }
        Some((id, Placed { whole: place.whole, offset, shape }))
    };
    module[concat].inputs.iter().zip(starts.unwrap_or_default()).map(source).collect()
}

fn same_strides(a: &Shape, b: &Shape) -> bool {
    a.dims().iter().zip(a.strides().iter().zip(b.strides())).all(|(dim, (a, b))| dim.is(1) || a == b)
}

impl Concats {
    /// Places what can be. Later concats come first, since those of a dense block each hold the one before.
    pub fn of(module: &Module) -> Self {
        let mut concats = Self::default();
        let may_hold = |id: &InsId| holds_inputs(&module[*id].op) && module[*id].shape.is_fixed();
        for concat in Vec::from_iter(module.ids().filter(may_hold)).into_iter().rev() {
            if let (Op::Concat(_), Some(place)) = (&module[concat].op, concats.assembled(module, concat)) {
                concats.placed.entry(concat).or_insert(place);
            }
            for (id, place) in
                sources(module, concat, &concats.place_of(module, concat)).into_iter().flatten()
            {
                let fits = writes_any_strides(&module[id].op)
                    && module[id].inputs.iter().all(|&input| module[input].shape.is_fixed())
                    && nests_alike(&module[id].shape, &place.shape)
                    && has_wide_runs(&place.shape, place.offset);
                if fits && readers_accept(module, id, &place.shape) {
                    concats.placed.entry(id).or_insert(place);
                }
            }
        }
        concats
    }

    fn place_of(&self, module: &Module, concat: InsId) -> Placed {
        let own = || Placed { whole: concat, offset: 0, shape: module[concat].shape.clone() };
        self.placed.get(&concat).cloned().unwrap_or_else(own)
    }

    /// Which inputs of `concat` are where they belong, if it lies at `place`.
    fn inputs_at(&self, module: &Module, concat: InsId, place: &Placed) -> Vec<bool> {
        let is_there = |(id, due): (InsId, Placed)| {
            self.placed.get(&id).is_some_and(|found| {
                (found.whole, found.offset) == (due.whole, due.offset)
                    && same_strides(&found.shape, &due.shape)
            })
        };
        sources(module, concat, place).into_iter().map(|source| source.is_some_and(is_there)).collect()
    }

    /// Where the inputs of `concat` already lie side by side in a later one's result.
    fn assembled(&self, module: &Module, concat: InsId) -> Option<Placed> {
        let (first, own) = (self.placed.get(&module[concat].inputs[0])?, &module[concat].shape);
        let shape = Shape::strided(own.dtype(), own.dims().to_vec(), first.shape.strides().to_vec());
        let place = Placed { shape, ..first.clone() };
        let is_whole = self.inputs_at(module, concat, &place).into_iter().all(|is_there| is_there);
        (is_whole && readers_accept(module, concat, &place.shape)).then_some(place)
    }

    /// The shape in which `id` is stored, if it lies in a concat's result.
    pub fn shape_of(&self, id: InsId) -> Option<&Shape> {
        self.placed.get(&id).map(|place| &place.shape)
    }

    /// For each input of `id`, whether it needs no copy. Empty unless `id` is a concat or a pad of fixed sizes.
    pub fn inputs_in_place(&self, module: &Module, id: InsId) -> Vec<bool> {
        if !holds_inputs(&module[id].op) {
            return Vec::new();
        }
        self.inputs_at(module, id, &self.place_of(module, id))
    }

    pub fn parts(&self) -> HashMap<InsId, Part> {
        self.placed.iter().map(|(&id, &Placed { whole, offset, .. })| (id, Part { whole, offset })).collect()
    }
}
