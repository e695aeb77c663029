//! Swaps the weights of products and convolutions for their packed forms, so that each is held once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use migraphx_cpu_kernels::{
    Cpus, Element, FilterShape, Operand, OutOfMemory, PackedFilters, PackedLowPrecision, PackedWeights,
    Packing, PlainLayout, ROUNDED_TERMS, TransformBudget, WeightHeap,
};
use migraphx_ir::{
    Class, DType, Error, InsId, Layout, Module, Op, Result, Shape, StoredLiteral, Tensor, error,
};
use once_cell::race::OnceBox;

use crate::expression::stored_element;

/// Winograd-transformed filters that are kept may take this much, plus an eighth of the weights.
const TRANSFORM_BYTES: usize = 32 << 20;
/// From this size on, a matrix is freed piece by piece as it is packed.
const RELEASED_FROM: usize = 32 << 20;

pub(crate) fn out_of_memory(refusal: OutOfMemory) -> Error {
    error!(OutOfMemory, "{refusal}")
}

/// How one use reads a literal's memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// As the right factor of a product, the same in the whole batch.
    Matrix(Layout),
    /// As 4-bit codes that meet bytes. Their columns are contiguous, and are packed as 32-bit words.
    Words(Layout),
    /// As the weights of a recurrent layer: `[matrices, rows, columns]`.
    Matrices(Layout),
    /// As the filters of a convolution with this many groups.
    Filters(Layout, usize),
}

impl Role {
    /// The role of `shape` as the second input of `op`, if it can be packed.
    pub(crate) fn of(op: &Op, shape: &Shape) -> Option<Role> {
        let has_codes = matches!(op, Op::FusedBlockDot(_));
        if !(has_codes || matches!(shape.dtype(), DType::F32 | DType::F16 | DType::BF16 | DType::I8)) {
            return None;
        }
        let role = match op {
            Op::FusedDot(_) | Op::FusedBlockDot(_) => {
                let batch = shape.rank() - 2;
                let fixed = |dims: &[migraphx_ir::Dim]| migraphx_ir::fixed_dims(&dims[batch..]);
                let layout = Layout { lens: fixed(shape.dims())?, strides: fixed(shape.strides())? };
                let is_shared =
                    (0..batch).all(|axis| shape.dims()[axis].is(1) || shape.strides()[axis].is(0));
                let meets_bytes = matches!(op, Op::FusedBlockDot(fused) if fused.product.rounds_left
                    && [fused.product.block, 2 * layout.lens[0]].iter().all(|terms| terms.is_multiple_of(ROUNDED_TERMS)));
                let has_words = meets_bytes && layout.strides[0] == 1 && layout.strides[1].is_multiple_of(4);
                is_shared.then_some(if has_words { Role::Words(layout) } else { Role::Matrix(layout) })?
            }
            Op::Recurrent(_) => {
                let Layout { lens, strides } = shape.layout().ok()?;
                let &[directions, gates, units, _] = lens.as_slice() else { return None };
                if directions > 1 && strides[0] != gates * strides[1] {
                    return None;
                }
                Role::Matrices(Layout {
                    lens: vec![directions * gates, units, units],
                    strides: vec![strides[1], strides[3], strides[2]],
                })
            }
            Op::FusedConvolution(fused) => {
                Role::Filters(shape.layout().ok()?.clone(), fused.convolution.group)
            }
            _ => return None,
        };
        let layout = role.layout();
        let has_own_elements =
            (0..layout.lens.len()).all(|axis| layout.lens[axis] == 1 || layout.strides[axis] > 0);
        (has_own_elements && layout.elements() > 0).then_some(role)
    }

    pub(crate) fn layout(&self) -> &Layout {
        let (Role::Matrix(layout) | Role::Words(layout) | Role::Matrices(layout) | Role::Filters(layout, _)) =
            self;
        layout
    }
}

/// The sizes of filters laid out as `layout`.
pub(crate) fn filter_shape(layout: &Layout, groups: usize) -> FilterShape {
    FilterShape {
        groups,
        filters: layout.lens[0],
        channels: layout.lens[1],
        kernel: layout.lens[2..].to_vec(),
    }
}

/// Which memory a layout reaches, as (stride, length) pairs that do not depend on how its axes are arranged.
fn footprint(layout: &Layout) -> (Vec<usize>, Vec<Vec<usize>>) {
    let mut order: Vec<usize> = (0..layout.lens.len()).filter(|&axis| layout.strides[axis] > 0).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
    let sorted = layout.permuted(&order);
    migraphx_ir::coalesce(&sorted.lens, &[&sorted.strides])
}

#[derive(Clone)]
pub(crate) enum Packed {
    Matrix(Arc<PackedWeights>),
    Filters(Arc<PackedFilters>),
    LowPrecision(Arc<PackedLowPrecision>),
}

/// A literal that exists only in packed form.
pub(crate) struct PackedLiteral {
    pub role: Role,
    pub packed: Packed,
    cpus: Cpus,
    shape: Shape,
    /// The cell takes no lock, which a forked child could find held by a thread that it lacks.
    plain: OnceBox<Tensor>,
}

impl PackedLiteral {
    pub(crate) fn as_ptr(&self) -> *const u8 {
        match &self.packed {
            Packed::Matrix(matrix) => matrix.as_ptr(),
            Packed::Filters(filters) => filters.as_ptr(),
            Packed::LowPrecision(weights) => weights.as_ptr(),
        }
    }

    /// The literal as it was, kept from now on for the uses that cannot read the packed form.
    pub(crate) fn plain(&self) -> Result<&Tensor> {
        self.plain.get_or_try_init(|| self.fetch().map(Box::new))
    }
}

impl StoredLiteral for PackedLiteral {
    fn fetch(&self) -> Result<Tensor> {
        let (tensor, strides) = (Tensor::zeros(self.shape.clone())?, &self.role.layout().strides);
        // SAFETY: the role's layout reaches exactly the memory that the literal's shape does, and the tensor is new.
        unsafe {
            match &self.packed {
                Packed::Matrix(words) if matches!(self.role, Role::Words(_)) => {
                    words.unpack(self.cpus, tensor.as_ptr(), &[0, 1, strides[1] / 4])
                }
                Packed::Matrix(matrices) if strides.len() == 3 => {
                    matrices.unpack(self.cpus, tensor.as_ptr(), strides)
                }
                Packed::Matrix(matrix) => {
                    matrix.unpack(self.cpus, tensor.as_ptr(), &[0, strides[0], strides[1]])
                }
                Packed::Filters(filters) => filters.unpack(self.cpus, tensor.as_ptr(), strides),
                Packed::LowPrecision(weights) => weights.unpack(tensor.as_ptr()),
            }
        }
        Ok(tensor)
    }
}

/// The literal that `id` is a view of, if both start at the same address.
pub(crate) fn literal_behind(module: &Module, mut id: InsId) -> Option<InsId> {
    while module[id].op.class() == Class::View {
        let input = module[id].inputs[0];
        module[id].op.view_offset(&module[input].shape).ok().filter(|&offset| offset == 0)?;
        id = input;
    }
    module.as_literal(id).map(|_| id)
}

/// Packs the weights of all `segments` in the order of their first use, freeing each original as it goes.
pub(crate) fn pack(cpus: Cpus, fast_math: bool, segments: &mut [&mut Module]) -> Result<()> {
    // Tied weights, and those that several segments read, are several literals over one block of memory.
    let mut sharers: BTreeMap<usize, Vec<(usize, InsId)>> = BTreeMap::new();
    let (mut bytes, mut uses, mut tables) = (0, Vec::new(), BTreeSet::new());
    for (at, segment) in segments.iter().enumerate() {
        for (id, instruction) in segment.iter() {
            if let Some(tensor) = host_tensor(segment, id).filter(|tensor| !tensor.shape().is_tuple()) {
                let places = sharers.entry(tensor.as_ptr().addr()).or_default();
                bytes += if places.is_empty() { tensor.shape().bytes()? } else { 0 };
                places.push((at, id));
            }
            if let Op::Gather(_) = instruction.op {
                let table =
                    literal_behind(segment, instruction.inputs[0]).and_then(|id| host_tensor(segment, id));
                tables.extend(table.map(|table| table.as_ptr().addr()));
            }
            if let Some(&factor) = instruction.inputs.get(1)
                && let Some(literal) = literal_behind(segment, factor)
                && let Some(role) = Role::of(&instruction.op, &segment[factor].shape)
            {
                uses.push((at, literal, role));
            }
        }
    }
    // Winograd's method rounds more than a plain sum does, so without fast math no filters are transformed for it.
    let budget = fast_math.then(|| TransformBudget::new(TRANSFORM_BYTES + bytes / 8));
    let mut heap = WeightHeap::default();

    for (at, id, role) in uses {
        let Some(tensor) = host_tensor(segments[at], id).cloned() else { continue };
        let reach = footprint(role.layout());
        // A matrix that is broadcast over an empty batch has the strides of one, and no memory.
        let holds_the_same = |other: &Tensor| {
            other.dtype() == tensor.dtype()
                && other.layout().elements() > 0
                && footprint(other.layout()) == reach
        };
        let is_aligned = !matches!(role, Role::Words(_)) || tensor.as_ptr().cast::<u32>().is_aligned();
        if !holds_the_same(&tensor) || !is_aligned {
            continue;
        }
        let mut places = sharers[&tensor.as_ptr().addr()].clone();
        places.retain(|&(at, sharer)| host_tensor(segments[at], sharer).is_some_and(holds_the_same));
        let is_last_use = tensor.sharers() == places.len() + 1;
        // The instructions for bf16 take subnormal numbers as 0, and a gather cannot read their layout.
        let may_stay_bf16 =
            fast_math && !tables.contains(&tensor.as_ptr().addr()) && is_ordinary_bf16(&tensor);
        let packed = match low_precision_layout(cpus, tensor.dtype(), &role, may_stay_bf16) {
            Some(layout) => {
                // SAFETY: the layout lies inside the tensor, and has its element type.
                let packed = unsafe { PackedLowPrecision::new(cpus, &mut heap, layout, tensor.as_ptr()) };
                Packed::LowPrecision(Arc::new(packed.map_err(out_of_memory)?))
            }
            None => pack_one(cpus, &mut heap, budget.as_ref(), &tensor, &role, is_last_use)?,
        };
        for (at, sharer) in places {
            let (role, packed, shape) = (role.clone(), packed.clone(), segments[at][sharer].shape.clone());
            let literal = PackedLiteral { role, packed, cpus, shape, plain: OnceBox::new() };
            segments[at].store_literal(sharer, Arc::new(literal))?;
        }
    }
    Ok(())
}

fn host_tensor(module: &Module, id: InsId) -> Option<&Tensor> {
    module.as_literal(id)?.host()
}

/// Whether these are bf16 weights, none of them subnormal or so large that a subnormal input would matter beside it.
fn is_ordinary_bf16(weights: &Tensor) -> bool {
    // The bits of 2⁻¹²⁶ and of 2³².
    const SIZES: std::ops::Range<u16> = 0x0080..0x4f80;
    let is_ordinary = |&bits: &[u8; 2]| {
        let size = u16::from_ne_bytes(bits) & 0x7fff;
        (size == 0) | SIZES.contains(&size)
    };
    // A fold, unlike `all`, runs on vectors.
    weights.dtype() == DType::BF16
        && weights
            .bytes()
            .is_ok_and(|bytes| bytes.as_chunks().0.iter().fold(true, |all, x| all & is_ordinary(x)))
}

/// The layout of weights that are multiplied in their own type, and not as floats.
fn low_precision_layout(cpus: Cpus, dtype: DType, role: &Role, may_stay_bf16: bool) -> Option<PlainLayout> {
    let element = match dtype {
        DType::I8 => Element::I8,
        DType::BF16 if may_stay_bf16 => Element::BF16,
        _ => return None,
    };
    let layout = match role {
        Role::Matrix(layout) => PlainLayout::of_matrices(element, &layout.lens, &layout.strides),
        Role::Filters(layout, groups) => {
            PlainLayout::of_filters(element, &filter_shape(layout, *groups), &layout.strides)
        }
        Role::Words(_) | Role::Matrices(_) => return None,
    };
    (element == Element::I8 || layout.suits_bf16(cpus.isa)).then_some(layout)
}

/// Whether `id` is a product or a convolution whose weights are multiplied in their own type.
pub(crate) fn is_low_precision(module: &Module, id: InsId) -> bool {
    let literal =
        module[id].inputs.get(1).and_then(|&factor| module.as_literal(literal_behind(module, factor)?));
    let stored: Option<Arc<PackedLiteral>> = literal.and_then(|literal| literal.stored());
    module[id].op.class() == Class::Contraction
        && stored.is_some_and(|literal| matches!(literal.packed, Packed::LowPrecision(_)))
}

/// `role` must reach only memory of `tensor`. With `is_last_use`, nothing reads its buffer afterwards.
fn pack_one(
    cpus: Cpus,
    heap: &mut WeightHeap,
    budget: Option<&Arc<TransformBudget>>,
    tensor: &Tensor,
    role: &Role,
    is_last_use: bool,
) -> Result<Packed> {
    let element = stored_element(tensor.dtype())
        .ok_or_else(|| error!(Internal, "{} cannot be packed", tensor.dtype()))?;
    let (Layout { lens, strides }, source) = (role.layout(), tensor.as_ptr());
    let is_released = is_last_use && tensor.shape().is_packed() && tensor.shape().bytes()? >= RELEASED_FROM;
    // SAFETY: the layout lies inside the tensor, which has this element type. Only what has been packed is discarded.
    let packed = unsafe {
        match role {
            Role::Matrix(_) if is_released && !lens.contains(&1) => {
                let packing = Packing::of_matrix(cpus.isa, element, lens[0], lens[1]);
                PackedWeights::new_releasing(cpus, packing, source, [strides[0], strides[1]], |bytes| {
                    tensor.discard(bytes)
                })
                .map(Arc::new)
                .map(Packed::Matrix)
            }
            Role::Words(_) => {
                let packing = Packing::of_matrix(cpus.isa, Element::U32, lens[0] / 4, lens[1]);
                PackedWeights::new(cpus, heap, packing, source, &[0, 1, strides[1] / 4])
                    .map(Arc::new)
                    .map(Packed::Matrix)
            }
            Role::Matrices(_) => {
                let packing = Packing::of_matrices(cpus.isa, element, lens[0], lens[1], lens[2]);
                PackedWeights::new(cpus, heap, packing, source, strides).map(Arc::new).map(Packed::Matrix)
            }
            Role::Matrix(_) => {
                let packing = Packing::of_matrix(cpus.isa, element, lens[0], lens[1]);
                PackedWeights::new(cpus, heap, packing, source, &[0, strides[0], strides[1]])
                    .map(Arc::new)
                    .map(Packed::Matrix)
            }
            Role::Filters(layout, groups) => {
                let (shape, operand) =
                    (filter_shape(layout, *groups), Operand { element, strides: strides.clone() });
                PackedFilters::new(cpus, heap, budget.cloned(), shape, source, &operand)
                    .map(Arc::new)
                    .map(Packed::Filters)
            }
        }
    };
    packed.map_err(out_of_memory)
}
