//! Turns each instruction of a segment, at the sizes of a run, into a problem for the kernel generator.
//!
//! A run with new sizes must not pay for the whole segment again. So instructions are lowered through a cache, whose
//! key is all that the result depends on: the layers of a network share an entry, and so do runs.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use lru::LruCache;
use migraphx_gpu_codegen::{ALIGNMENT, Operand, Packing, Problem, right_factors};
use migraphx_ir::op::{Parameter, Pointwise};
use migraphx_ir::{Bindings, Class, Dim, Expr, InsId, Module, Op, Result, Shape, Symbol, Tensor, error};
use migraphx_runtime::{Footprint, MemoryPlanner, Place};

use super::concats::Concats;
use super::kernels::Ready;
use super::moments::Pairs;
use super::weights::{self, Factor, Weights};
use crate::driver::Address;
use crate::lock;
use crate::run::Program;

const CACHED_VALUES: usize = 1 << 15;

/// An instruction at known sizes. Any instructions that are alike may share one.
pub struct SizedValue {
    /// With its symbols bound.
    pub op: Op,
    pub shape: Shape,
    /// Equal numbers mean equal shapes.
    shape_number: u64,
    /// Without a workspace, which depends on the solution.
    pub footprint: Footprint,
    /// `None` if it does no work, or reads a tuple.
    pub problem: Option<Problem>,
    /// The solution that needs no tuning for these sizes, once a plan has asked. `None` inside is a fallback.
    pub generic: OnceLock<Option<Arc<Ready>>>,
}

/// An instruction that does work.
pub struct Node {
    pub id: InsId,
    pub value: Arc<SizedValue>,
    /// Where each input is, if it is a literal.
    pub constants: Vec<Option<Address>>,
    /// The number under which its kernels report a fault.
    pub number: u32,
}

impl Node {
    /// The address and size of the packed weights that it reads.
    pub fn packed_weights(&self) -> Option<(Address, usize)> {
        let problem = self.value.problem.as_ref()?;
        let factor = problem.inputs.get(1).filter(|factor| factor.packed)?;
        Some((self.constants[1]?, factor.bytes_in(&problem.op)))
    }
}

/// A segment at known sizes.
pub struct Lowered {
    /// By instruction index.
    values: Vec<Option<Arc<SizedValue>>>,
    pub nodes: Vec<Node>,
}

impl Lowered {
    pub fn value(&self, id: InsId) -> Result<&SizedValue> {
        self.values[id.index()].as_deref().ok_or_else(|| error!(Internal, "a value has not been lowered"))
    }
}

/// What is known of an instruction whatever the sizes.
struct SymbolicValue {
    id: InsId,
    /// Instructions of one kind have the same operator and symbolic shapes, but for the names of the symbols.
    kind: u64,
    /// The symbols in its operator's attributes.
    symbols: Vec<Arc<str>>,
    /// How its inputs from the second on would be packed.
    packings: Vec<Option<Packing>>,
    /// As [`Node::number`].
    number: u32,
}

/// What a kernel may assume about the memory of an input.
#[derive(Clone, Copy)]
struct Placement {
    alignment: usize,
    constant: Option<Address>,
    is_packed: bool,
}

struct Cache {
    values: LruCache<Vec<u64>, Arc<SizedValue>>,
    shape_numbers: LruCache<Shape, u64>,
    shapes_seen: u64,
}

/// Lowers one segment, for any sizes.
pub struct Lowering {
    pub module: Arc<Module>,
    pub weights: Weights,
    /// Has made no plan, so each clone starts afresh.
    pub memory: MemoryPlanner,
    concats: Concats,
    moments: Pairs,
    fast_math: bool,
    symbolic: Vec<SymbolicValue>,
    cache: Mutex<Cache>,
}

/// The operator of `id`. Parameters and literals differ only by their shapes here.
fn essential_op(module: &Module, id: InsId) -> Op {
    match &module[id].op {
        Op::Parameter(_) | Op::Literal(_) => {
            Op::Parameter(Parameter { name: String::new(), shape: module[id].shape.clone() })
        }
        op => op.clone(),
    }
}

/// `op` and `shapes` with their symbols renamed to numbers, so that instructions which differ only in those names compare
/// equal. A detector's steps for each class are such. `own` are the symbols of `op`.
fn with_numbered_symbols(op: &Op, own: &BTreeSet<Symbol>, shapes: &[Shape]) -> (Op, Vec<Shape>) {
    let all = BTreeSet::from_iter(shapes.iter().flat_map(Shape::symbols).chain(own.iter().cloned()));
    let all = Vec::from_iter(all);
    let numbered = |symbol: &Symbol| {
        // A symbol that occurs only in strides keeps its name, and the prefix keeps the numbers apart from that.
        let name = format!("\0{}", all.binary_search(symbol).ok()?).into();
        Some(Dim::from(Symbol { name, ..symbol.clone() }))
    };
    let change = |dim: &Dim| dim.replace(&numbered);
    (op.map_sizes(&change), shapes.iter().map(|shape| shape.map_sizes(&change)).collect())
}

/// `shape`, which is `symbolic` with sizes; `None` for a tuple.
fn operand(symbolic: &Shape, shape: &Shape) -> Option<Operand> {
    if shape.is_tuple() {
        return None;
    }
    let axes =
        symbolic.dims().iter().rev().fold(0, |axes, dim| axes << 1 | u32::from(dim.as_const().is_none()));
    let varying = (!symbolic.is_fixed()).then_some(axes);
    Some(Operand { varying, ..Operand::new(shape.dtype(), shape.layout().ok()?.clone()) })
}

/// `problem` as a fill, if its inputs are all empty and its result is not. A sum over nothing is such a one.
fn as_fill(problem: &Problem) -> Option<Problem> {
    let is_uniform = matches!(problem.op.class(), Class::Reduce | Class::Contraction | Class::Window)
        || matches!(problem.op, Op::Pad(_));
    let is_empty = |operand: &Operand| operand.layout.elements() == 0;
    if !is_uniform || is_empty(&problem.output) || !problem.inputs.iter().all(is_empty) {
        return None;
    }
    // One element gives the value, and the whole result may be huge.
    let (mut op, mut inputs) = (problem.op.clone(), Vec::new());
    for input in &problem.inputs {
        let mut lens = input.layout.lens.clone();
        if matches!(op, Op::Pad(_) | Op::FusedDot(_) | Op::FusedReduce(_)) {
            lens.iter_mut().for_each(|len| *len = (*len).min(1));
        }
        if let Op::Pad(pad) = &mut op {
            pad.pads =
                lens.iter().map(|len| (1 - len).into()).chain(lens.iter().map(|_| Dim::ZERO)).collect();
        }
        inputs.push(Tensor::zeros(Shape::of(input.dtype, &lens)).ok()?);
    }
    let result = migraphx_reference::evaluate(&op, &inputs).ok()?;
    let value = result.scalars().ok()?.next()?;
    let body = Expr::build(|body| body.constant(value, result.dtype()));
    let mut output = problem.output.clone();
    if problem.varies() {
        output.varying.get_or_insert(0);
    }
    let op = Pointwise { body, order: output.shape().order() }.into();
    Some(Problem::new(op, Vec::new(), output, problem.fast_math))
}

impl Lowering {
    /// Also brings the literals of `module` that are still on the host to the device.
    pub fn new(program: &Program, module: &Arc<Module>) -> Result<Self> {
        // By operator name and shapes, the distinct operators that have been seen, each with its kind.
        let mut kinds: HashMap<_, Vec<(Op, u64)>> = HashMap::new();
        let (mut symbolic, concats) = (Vec::new(), Concats::of(module));
        let memory = MemoryPlanner::with_parts(module, &concats.parts())?;
        let has_room = |id: InsId| memory.place(id) == Place::Arena && concats.shape_of(id).is_none();
        let moments = Pairs::of(module, program.gpu.architecture(), has_room);
        for (id, instruction) in module.iter().filter(|&(id, _)| Some(id) != module.return_id()) {
            let mut op = essential_op(module, id);
            let mut symbols = BTreeSet::new();
            match &mut op {
                Op::Parameter(parameter) => symbols = parameter.shape.symbols(),
                op => op.visit_dims(&mut |dim| dim.collect_symbols(&mut symbols)),
            }
            let mut shapes = module.input_shapes(id);
            let packings =
                right_factors(&op).map(|position| Packing::of(&op, shapes.get(position)?)).collect();
            shapes.push(concats.shape_of(id).unwrap_or(&instruction.shape).clone());
            let (op, shapes) = with_numbered_symbols(&op, &symbols, &shapes);
            let alike = kinds
                .entry((op.name(), shapes, concats.inputs_in_place(module, id), moments.at(id)))
                .or_default();
            let kind =
                alike.iter().find(|(other, _)| *other == op).map(|&(_, kind)| kind).unwrap_or_else(|| {
                    alike.push((op, id.index() as u64));
                    id.index() as u64
                });
            let may_fault =
                instruction.op.class() == Class::Gather || matches!(instruction.op, Op::CachedAttention(_));
            symbolic.push(SymbolicValue {
                id,
                kind,
                symbols: symbols.into_iter().map(|symbol| symbol.name).collect(),
                packings,
                number: if may_fault { program.number_instruction(module.describe(id)) } else { 0 },
            });
        }
        let cache =
            Cache { values: LruCache::unbounded(), shape_numbers: LruCache::unbounded(), shapes_seen: 0 };
        Ok(Self {
            module: module.clone(),
            weights: weights::of_segment(&program.device, module)?,
            memory,
            concats,
            moments,
            fast_math: program.options.fast_math,
            symbolic,
            cache: Mutex::new(cache),
        })
    }

    /// The segment at the sizes that `bindings` give. Fails if they break a shape rule.
    pub fn lower(&self, bindings: &Bindings) -> Result<Lowered> {
        let module = &self.module;
        let mut lowered = Lowered { values: vec![None; module.id_limit()], nodes: Vec::new() };
        // By instruction, how many bytes into its buffer the value starts.
        let mut offsets = vec![0; module.id_limit()];
        let (mut key, mut placements) = (Vec::new(), Vec::new());
        let mut cache = lock(&self.cache);
        for symbolic in &self.symbolic {
            let (id, instruction) = (symbolic.id, &module[symbolic.id]);
            let is_view = instruction.op.class() == Class::View;
            key.clear();
            placements.clear();
            key.push(symbolic.kind);
            for name in &symbolic.symbols {
                key.push(
                    *bindings.get(name).ok_or_else(|| error!(Internal, "nothing gives {name} a value"))?
                        as u64,
                );
            }
            for (position, &input) in instruction.inputs.iter().enumerate() {
                key.push(lowered.value(input)?.shape_number);
                if !is_view {
                    let placement = self.placement(symbolic, position, offsets[input.index()])?;
                    let form = u64::from(placement.constant.is_some()) + u64::from(placement.is_packed);
                    key.push((placement.alignment as u64) << 2 | form);
                    placements.push(placement);
                }
            }
            let value = match cache.values.get(key.as_slice()) {
                Some(value) => value.clone(),
                None => {
                    let value = self.lower_one(id, bindings, &lowered, &placements, &mut cache);
                    let value = Arc::new(value?);
                    cache.values.push(key.clone(), value.clone());
                    value
                }
            };
            if is_view {
                let offset = offsets[instruction.inputs[0].index()] + value.footprint.view_offset;
                offsets[id.index()] = if module.is_updated_member(id) { 0 } else { offset };
            } else if instruction.op.class() != Class::Builtin {
                let constants = placements.iter().map(|placement| placement.constant).collect();
                lowered.nodes.push(Node { id, value: value.clone(), constants, number: symbolic.number });
            }
            lowered.values[id.index()] = Some(value);
        }
        while cache.values.len() > CACHED_VALUES {
            cache.values.pop_lru();
        }
        while cache.shape_numbers.len() > CACHED_VALUES {
            cache.shape_numbers.pop_lru();
        }
        Ok(lowered)
    }

    /// That of the input at `position` of `reader`, which starts `offset` bytes into its buffer.
    fn placement(&self, reader: &SymbolicValue, position: usize, offset: usize) -> Result<Placement> {
        // Every buffer starts aligned, so only the offset into it matters.
        let alignment = 1 << (offset | ALIGNMENT).trailing_zeros();
        let Place::Literal(literal) = self.memory.place(self.module[reader.id].inputs[position]) else {
            return Ok(Placement { alignment, constant: None, is_packed: false });
        };
        let weight = &self.weights[&literal];
        let packing = position.checked_sub(1).and_then(|factor| reader.packings.get(factor)?.as_ref());
        let packed = packing.and_then(|packing| weight.packed(&Factor { offset, packing: packing.clone() }));
        let Some(address) = packed.or(weight.plain.map(|plain| plain + offset as Address)) else {
            let reader = self.module.describe(reader.id);
            return Err(error!(Internal, "{reader} needs a weight in a form that was not kept"));
        };
        Ok(Placement { alignment, constant: Some(address), is_packed: packed.is_some() })
    }

    fn lower_one(
        &self,
        id: InsId,
        bindings: &Bindings,
        lowered: &Lowered,
        placements: &[Placement],
        cache: &mut Cache,
    ) -> Result<SizedValue> {
        let instruction = &self.module[id];
        let op = essential_op(&self.module, id).bind(bindings);
        let inputs = instruction.inputs.iter().map(|&input| Ok(lowered.value(input)?.shape.clone()));
        let inputs = inputs.collect::<Result<Vec<Shape>>>()?;
        let does_work = !matches!(op.class(), Class::Builtin | Class::View);
        let mut shape = self.module.infer_sized(id, &op, &inputs)?;
        // An input that lies in a concat has other strides than the module says, which must not change the result's.
        if does_work && instruction.shape.is_fixed() {
            shape = self.concats.shape_of(id).unwrap_or(&instruction.shape).clone();
        }
        let shapes_seen = &mut cache.shapes_seen;
        let shape_number = *cache.shape_numbers.get_or_insert(shape.clone(), || {
            *shapes_seen += 1;
            *shapes_seen
        });
        let problem = does_work.then(|| self.problem(id, &op, &inputs, placements, &shape)).flatten();
        let mut footprint = Footprint::new(&op, inputs.first(), &shape)?;
        if let Some(problem) = problem.as_ref().filter(|problem| problem.output.moments.is_some()) {
            footprint.bytes = problem.output.bytes_in(&op);
        }
        Ok(SizedValue { op, shape, shape_number, footprint, problem, generic: OnceLock::new() })
    }

    fn problem(
        &self,
        id: InsId,
        op: &Op,
        inputs: &[Shape],
        placements: &[Placement],
        shape: &Shape,
    ) -> Option<Problem> {
        let instruction = &self.module[id];
        let mut operands = Vec::new();
        for ((&input, shape), placement) in instruction.inputs.iter().zip(inputs).zip(placements) {
            operands.push(Operand {
                alignment: placement.alignment,
                constant: placement.constant.is_some(),
                packed: placement.is_packed,
                ..operand(&self.module[input].shape, shape)?
            });
        }
        for (operand, in_place) in operands.iter_mut().zip(self.concats.inputs_in_place(&self.module, id)) {
            operand.in_place = in_place;
        }
        let mut results: Vec<Operand> = if shape.is_tuple() {
            let members = instruction.shape.members().iter().zip(shape.members());
            members.map(|(symbolic, member)| operand(symbolic, member)).collect::<Option<_>>()?
        } else {
            vec![operand(&instruction.shape, shape)?]
        };
        if *op != instruction.op {
            results.first_mut()?.varying.get_or_insert(0);
        }
        if let (Some(input), Some(result)) = (operands.first_mut(), results.first_mut()) {
            [input.moments, result.moments] = self.moments.at(id);
        }
        let further_outputs = results.split_off(1.min(results.len()));
        let problem =
            Problem { further_outputs, ..Problem::new(op.clone(), operands, results.pop()?, self.fast_math) };
        Some(as_fill(&problem).unwrap_or(problem))
    }
}
