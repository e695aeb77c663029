//! Literals on the device: as they are, packed for the tensor cores, or both where both are read.

use std::sync::Arc;

use migraphx_gpu_codegen::{Architecture, Packing, is_depthwise};
use migraphx_ir::op::channels_last;
use migraphx_ir::{
    Builder, Class, DType, InsId, Literal, Module, Op, Result, Shape, StoredLiteral, Tensor, bail,
};

use crate::device::{Address, Gpu, Owned};
use crate::lowering::Weights;
use crate::{GpuBackend, parallel, transfer};

/// A literal that has moved to the device.
pub struct Weight {
    device: Gpu,
    stream: Arc<Owned>,
    shape: Shape,
    /// Many weights share one allocation, since the driver rounds each up to as much as 2 MiB.
    _block: Arc<Owned>,
    pub plain: Option<Address>,
    packed: Vec<(Factor, Address)>,
}

/// A part of a literal that is some contraction's right factor.
#[derive(Clone, PartialEq)]
pub struct Factor {
    /// Bytes from the start of the literal.
    pub offset: usize,
    pub packing: Packing,
}

/// How a literal is read.
#[derive(Default)]
struct Uses {
    plain: bool,
    factors: Vec<Factor>,
}

impl Uses {
    fn of(module: &Module, literal: InsId, architecture: &Architecture) -> Self {
        let (mut uses, mut views) = (Self::default(), vec![(literal, 0)]);
        while let Some((view, offset)) = views.pop() {
            let shape = &module[view].shape;
            for (id, user) in module[view].users.iter().map(|id| (id, &module[id])) {
                let is_factor = user
                    .inputs
                    .iter()
                    .enumerate()
                    .all(|(position, &input)| (input == view) == (position == 1));
                if let (Class::View, Ok(further)) = (user.op.class(), user.op.view_offset(shape)) {
                    views.push((id, offset + further));
                } else if let Some(packing) = architecture.packing(&user.op, shape).filter(|_| is_factor) {
                    let factor = Factor { offset, packing };
                    if !uses.factors.contains(&factor) {
                        uses.factors.push(factor);
                    }
                } else {
                    uses.plain = true;
                }
            }
        }
        // The module keeps no copy, so one form must be able to give every value back.
        uses.plain |= !uses.factors.iter().any(|factor| factor.packing.covers(&module[literal].shape));
        uses
    }
}

/// Each form of a weight starts at a multiple of this.
const FORM_ALIGNMENT: usize = 256;
/// Forms up to this size are gathered on the host, and sent as one.
const GATHERED_BYTES: usize = 64 << 10;

/// One form of one literal, and its place in the block.
struct Form<'a> {
    literal: &'a Literal,
    factor: Option<Factor>,
    id: InsId,
    offset: usize,
    bytes: usize,
}

impl Form<'_> {
    fn contents(&self) -> Result<Tensor> {
        let tensor = self.literal.fetch()?;
        let Some(Factor { offset, packing }) = &self.factor else { return Ok(tensor) };
        let mut packed = Tensor::zeros(Shape::of(DType::U8, &[self.bytes]))?;
        packing.pack(&tensor.bytes()?[*offset..], packed.bytes_mut()?);
        Ok(packed)
    }
}

/// The literals `ids` of the second of `modules`: as they already are on the device, or in the forms that their users
/// in the first need.
pub fn on_device(backend: &GpuBackend, [symbolic, module]: [&Module; 2], ids: &[InsId]) -> Result<Weights> {
    let (device, stream) = (backend.device, &backend.stream);
    let (mut weights, mut forms) = (Weights::new(), Vec::new());
    for (id, literal) in ids.iter().filter_map(|&id| Some((id, module.as_literal(id)?))) {
        if let Some(weight) = literal.stored() {
            weights.insert(id, weight);
            continue;
        }
        let (uses, shape) = (Uses::of(symbolic, id, device.architecture()), literal.shape());
        for factor in uses.factors.into_iter().map(Some).chain(uses.plain.then_some(None)) {
            let bytes = factor
                .as_ref()
                .map_or_else(|| shape.bytes(), |factor| Ok(factor.packing.len() * shape.dtype().size()))?;
            forms.push(Form { literal, factor, id, offset: 0, bytes });
        }
    }
    if forms.is_empty() {
        return Ok(weights);
    }
    forms.sort_by_key(|form| form.bytes);
    let mut total = 0;
    for form in &mut forms {
        (form.offset, total) = (total, total + form.bytes.next_multiple_of(FORM_ALIGNMENT));
    }
    let block = Arc::new(Owned::memory(device, total)?);
    let send = |tensor: &Tensor, offset: usize| {
        transfer::send(device, tensor, block.address() + offset as Address, stream.handle)
    };
    let (small, large) = forms.split_at(forms.partition_point(|form| form.bytes <= GATHERED_BYTES));
    let mut gathered =
        Tensor::zeros(Shape::of(DType::U8, &[large.first().map_or(total, |form| form.offset)]))?;
    for form in small {
        gathered.bytes_mut()?[form.offset..][..form.bytes].copy_from_slice(form.contents()?.bytes()?);
    }
    send(&gathered, 0)?;
    // The largest start first.
    let sent =
        parallel::map(&Vec::from_iter(large.iter().rev()), |form| send(&form.contents()?, form.offset));
    device.finish(stream.handle).and(sent.into_iter().collect::<Result<()>>())?;

    forms.sort_by_key(|form| form.id);
    for forms in forms.chunk_by(|a, b| a.id == b.id) {
        let address = |form: &Form| block.address() + form.offset as Address;
        let weight = Weight {
            device,
            stream: stream.clone(),
            shape: forms[0].literal.shape().clone(),
            _block: block.clone(),
            plain: forms.iter().find(|form| form.factor.is_none()).map(address),
            packed: forms.iter().filter_map(|form| Some((form.factor.clone()?, address(form)))).collect(),
        };
        weights.insert(forms[0].id, Arc::new(weight));
    }
    Ok(weights)
}

impl Weight {
    pub fn packed(&self, wanted: &Factor) -> Option<Address> {
        self.packed.iter().find(|(factor, _)| factor == wanted).map(|(_, address)| *address)
    }
}

impl StoredLiteral for Weight {
    fn fetch(&self) -> Result<Tensor> {
        let download =
            |shape: &Shape, from: &Address| transfer::download(self.device, shape, *from, self.stream.handle);
        if let Some(plain) = &self.plain {
            return download(&self.shape, plain);
        }
        let Some((Factor { packing, .. }, memory)) =
            self.packed.iter().find(|(factor, _)| factor.packing.covers(&self.shape))
        else {
            bail!(Internal, "no form of a weight holds all its values");
        };
        let packed = download(&Shape::of(self.shape.dtype(), &[packing.len()]), memory)?;
        let mut tensor = Tensor::zeros(self.shape.clone())?;
        packing.unpack(packed.bytes()?, tensor.bytes_mut()?);
        Ok(tensor)
    }
}

/// The order of axes in which `op` reads `weights` fastest, if it reads them unpacked.
fn preferred_order(op: &Op, weights: &Shape, architecture: &Architecture) -> Option<Vec<usize>> {
    match op {
        Op::FusedConvolution(convolution) if is_depthwise(convolution, weights) => {
            Some((1..weights.rank()).chain([0]).collect())
        }
        Op::BlockDot(_) => Some(vec![1, 0]),
        Op::FusedConvolution(_) if architecture.packing(op, weights).is_none() => {
            Some(channels_last(weights.rank()))
        }
        _ => None,
    }
}

fn reorder_filters(module: &mut Module, id: InsId, architecture: &Architecture) -> Result<()> {
    let (shape, users) = (&module[id].shape, &module[id].users);
    let order_for = |user: InsId| {
        (module[user].inputs.get(1) == Some(&id))
            .then(|| preferred_order(&module[user].op, shape, architecture))?
    };
    let orders: Option<Vec<_>> = users.iter().map(order_for).collect();
    if let (Some([order, ..]), Some(literal)) = (orders.as_deref(), module.as_literal(id))
        && !shape.is_packed_in(order)
    {
        let reordered =
            literal.fetch()?.with_layout_of(&Shape::packed(shape.dtype(), shape.dims().to_vec(), order))?;
        module.rewrite(id, |rewriter| rewriter.literal(reordered).map(Some))?;
    }
    Ok(())
}

pub fn literals(module: &Module) -> Vec<InsId> {
    module.ids().filter(|&id| module.as_literal(id).is_some()).collect()
}

/// Moves every literal of `module` to the device.
pub fn store_all(backend: &GpuBackend, module: &mut Module) -> Result<()> {
    literals(module)
        .into_iter()
        .try_for_each(|id| reorder_filters(module, id, backend.device.architecture()))?;
    // Small literals also stay on the host, where binding sizes may need their values.
    let mut large = literals(module);
    large.retain(|&id| module.as_literal(id).is_some_and(|literal| literal.compared_bytes().is_none()));
    on_device(backend, [module; 2], &large)?
        .into_iter()
        .try_for_each(|(id, weight)| module.store_literal(id, weight))
}
