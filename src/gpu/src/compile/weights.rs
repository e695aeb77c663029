//! Literals on the device: as they are, packed for the tensor cores, or both where both are read.
//!
//! A program holds each form of a weight once, however many of its segments read it.

use std::collections::HashMap;
use std::sync::Arc;

use migraphx_gpu_codegen::{Architecture, Packing, is_depthwise, right_factors};
use migraphx_ir::op::{Projection, channels_last};
use migraphx_ir::{
    Builder, Class, DType, InsId, Literal, Module, Op, Result, Shape, StoredLiteral, Tensor, bail, error,
};

use super::parallel;
use crate::device::GpuDevice;
use crate::driver::{Address, Owned};

/// The weight of each literal of a segment.
pub type Weights = HashMap<InsId, Arc<Weight>>;

/// A literal that has moved to the device.
pub struct Weight {
    device: GpuDevice,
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
    /// Adds the ways in which `module` reads `literal`.
    fn add(&mut self, module: &Module, literal: InsId, architecture: &Architecture) {
        let mut views = vec![(literal, 0)];
        while let Some((view, offset)) = views.pop() {
            let shape = &module[view].shape;
            for (id, user) in module[view].users.iter().map(|id| (id, &module[id])) {
                let mut reads = (0..).zip(&user.inputs).filter(|&(_, &input)| input == view);
                let is_factor = reads.all(|(position, _)| right_factors(&user.op).contains(&position));
                if let (Class::View, Ok(further)) = (user.op.class(), user.op.view_offset(shape)) {
                    views.push((id, offset + further));
                } else if let Some(packing) = architecture.packing(&user.op, shape).filter(|_| is_factor) {
                    let factor = Factor { offset, packing };
                    if !self.factors.contains(&factor) {
                        self.factors.push(factor);
                    }
                } else {
                    self.plain = true;
                }
            }
        }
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
    /// Which of the weights it is a form of.
    weight: usize,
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

/// Sends each literal to the device, in the forms that its uses need.
fn upload(device: &GpuDevice, literals: &[(Literal, Uses)]) -> Result<Vec<Arc<Weight>>> {
    let mut forms = Vec::new();
    for (weight, (literal, uses)) in literals.iter().enumerate() {
        let shape = literal.shape();
        for factor in &uses.factors {
            let bytes = factor.packing.len() * shape.dtype().size();
            forms.push(Form { literal, factor: Some(factor.clone()), weight, offset: 0, bytes });
        }
        // The module keeps no copy, so one form must be able to give every value back.
        if uses.plain || !uses.factors.iter().any(|factor| factor.packing.covers(shape)) {
            forms.push(Form { literal, factor: None, weight, offset: 0, bytes: shape.bytes()? });
        }
    }
    if forms.is_empty() {
        return Ok(Vec::new());
    }
    forms.sort_by_key(|form| form.bytes);
    let mut total = 0;
    for form in &mut forms {
        (form.offset, total) = (total, total + form.bytes.next_multiple_of(FORM_ALIGNMENT));
    }
    let block = Arc::new(Owned::memory(device.gpu, total)?);
    let send = |tensor: &Tensor, offset: usize| {
        // SAFETY: the block is new, and each form has a range of its own there.
        unsafe { device.write(block.address() + offset as Address, tensor.bytes()?) }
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
    sent.into_iter().collect::<Result<()>>()?;

    forms.sort_by_key(|form| form.weight);
    let address = |form: &Form| block.address() + form.offset as Address;
    let weight = |forms: &[Form]| Weight {
        device: device.clone(),
        shape: forms[0].literal.shape().clone(),
        _block: block.clone(),
        plain: forms.iter().find(|form| form.factor.is_none()).map(address),
        packed: forms.iter().filter_map(|form| Some((form.factor.clone()?, address(form)))).collect(),
    };
    Ok(forms.chunk_by(|a, b| a.weight == b.weight).map(weight).map(Arc::new).collect())
}

/// The weights of `segment`, whose large literals have been stored. The small ones are sent now.
pub fn of_segment(device: &GpuDevice, segment: &Module) -> Result<Weights> {
    let (mut weights, mut ids, mut small) = (Weights::new(), Vec::new(), Vec::new());
    for (id, literal) in literals(segment) {
        if let Some(weight) = literal.stored() {
            weights.insert(id, weight);
        } else {
            let mut uses = Uses::default();
            uses.add(segment, id, device.gpu.architecture());
            ids.push(id);
            small.push((literal, uses));
        }
    }
    weights.extend(ids.into_iter().zip(upload(device, &small)?));
    Ok(weights)
}

impl Weight {
    pub fn packed(&self, wanted: &Factor) -> Option<Address> {
        self.packed.iter().find(|(factor, _)| factor == wanted).map(|(_, address)| *address)
    }
}

impl StoredLiteral for Weight {
    fn fetch(&self) -> Result<Tensor> {
        // SAFETY: each form's address holds a tensor of the shape that it is read as below.
        let download = |shape: &Shape, from: &Address| unsafe { self.device.read(shape, *from) };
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

/// The order of axes in which `op` reads `weights` fastest as its input at `position`, if it reads them unpacked.
fn preferred_order(
    op: &Op,
    position: usize,
    weights: &Shape,
    architecture: &Architecture,
) -> Option<Vec<usize>> {
    let filters_innermost = || Some((1..weights.rank()).chain([0]).collect());
    match (op, position) {
        (Op::FusedConvolution(convolution), 1) if is_depthwise(convolution, weights) => filters_innermost(),
        (Op::PointwiseDepthwise(op), _) if position == op.pointwise_inputs => filters_innermost(),
        (Op::FusedBlockDot(_), 1) => Some(vec![1, 0]),
        (Op::Projection(op @ Projection { block: 1.., .. }), _) => {
            (0..op.products()).any(|product| op.weights(product).start == position).then(|| vec![1, 0])
        }
        (Op::FusedConvolution(_) | Op::UpsampledConvolution(_), 1)
            if architecture.packing(op, weights).is_none() =>
        {
            Some(channels_last(weights.rank()))
        }
        _ => None,
    }
}

/// The order of axes that all the users of literal `id` prefer, if it does not have that order yet.
fn better_order(module: &Module, id: InsId, architecture: &Architecture) -> Option<Vec<usize>> {
    let shape = &module[id].shape;
    let order_for = |user: InsId| {
        let position = module[user].inputs.iter().position(|&input| input == id)?;
        preferred_order(&module[user].op, position, shape, architecture)
    };
    let orders: Vec<Vec<usize>> = module[id].users.iter().map(order_for).collect::<Option<_>>()?;
    orders.into_iter().next().filter(|order| !shape.is_packed_in(order))
}

pub fn literals(module: &Module) -> Vec<(InsId, Literal)> {
    module.ids().filter_map(|id| Some((id, module.as_literal(id)?.clone()))).collect()
}

/// What tells the data of one literal on the host from another's.
type Identity = (usize, Shape);

/// The literals of `segments` that are on the host and that `select` gives a value for, by their data and that value,
/// as the position of the segment and the id there. The order is that of their first use.
fn sharers<T: Clone + Eq + std::hash::Hash>(
    segments: &[&mut Module],
    select: impl Fn(&Module, InsId, &Literal) -> Option<T>,
) -> Vec<(T, Vec<(usize, InsId)>)> {
    let mut positions: HashMap<(Identity, T), usize> = HashMap::new();
    let mut groups: Vec<(T, Vec<(usize, InsId)>)> = Vec::new();
    for (at, segment) in segments.iter().enumerate() {
        for (id, literal) in literals(segment) {
            let Some((tensor, value)) = literal.host().zip(select(segment, id, &literal)) else { continue };
            let key = ((tensor.as_ptr().addr(), tensor.shape().clone()), value.clone());
            let position = *positions.entry(key).or_insert_with(|| {
                groups.push((value, Vec::new()));
                groups.len() - 1
            });
            groups[position].1.push((at, id));
        }
    }
    groups
}

fn literal_at(segments: &[&mut Module], (at, id): (usize, InsId)) -> Result<Literal> {
    segments[at].as_literal(id).cloned().ok_or_else(|| error!(Internal, "a literal is missing"))
}

/// Moves the large literals of all `segments` to the device.
pub fn store_all(device: &GpuDevice, segments: &mut [&mut Module]) -> Result<()> {
    let architecture = device.gpu.architecture();
    for (order, places) in sharers(segments, |segment, id, _| better_order(segment, id, architecture)) {
        let original = literal_at(segments, places[0])?.fetch()?;
        let shape = Shape::packed(original.dtype(), original.shape().dims().to_vec(), &order);
        let reordered = original.with_layout_of(&shape)?;
        for (at, id) in places {
            segments[at].rewrite(id, |rewriter| rewriter.literal(reordered.clone()).map(Some))?;
        }
    }

    // Small literals also stay on the host, where printing and comparing programs need their values.
    let groups = sharers(segments, |_, _, literal| literal.compared_bytes().is_none().then_some(()));
    let mut large = Vec::new();
    for ((), places) in &groups {
        let mut uses = Uses::default();
        for &(at, id) in places {
            uses.add(segments[at], id, architecture);
        }
        large.push((literal_at(segments, places[0])?, uses));
    }
    for (((), places), weight) in groups.into_iter().zip(upload(device, &large)?) {
        for (at, id) in places {
            segments[at].store_literal(id, weight.clone())?;
        }
    }
    Ok(())
}
