//! Gives every value a place, sharing scratch memory between values that are never alive together.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use migraphx_ir::{Class, InsId, Instruction, Module, Op, Result, Shape, bail};

use super::arena::{Claim, assign};

/// A block of memory that a run can address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The argument of the parameter at this position in [`Module::parameters`].
    Input(usize),
    /// The buffer of the result at this position in [`Module::outputs`].
    Output(usize),
    /// The data of this literal, laid out as its shape says.
    Literal(InsId),
    /// The run's scratch memory.
    Arena,
}

/// Where a value's first element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The block.
    pub place: Place,
    /// Bytes from the start of the block.
    pub offset: usize,
}

/// Says that a value lies in the result of a later instruction, as an input of a concat may.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// That instruction, which is not itself a part.
    pub whole: InsId,
    /// Bytes from the start of its result.
    pub offset: usize,
}

/// The memory that one instruction needs at some sizes.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The size of its result, without the members in `updated_bytes`.
    pub bytes: usize,
    /// The size of each member of a tuple that [has memory of its own](Module::is_updated_member).
    pub updated_bytes: Vec<usize>,
    /// The scratch bytes that it needs only while it runs.
    pub workspace: usize,
    /// For a view, how many bytes into its input it starts.
    pub view_offset: usize,
}

impl Footprint {
    /// That of `op` with a result of `shape`, whose sizes are known. `viewed` is the shape of its first input.
    pub fn new(op: &Op, viewed: Option<&Shape>, shape: &Shape) -> Result<Self> {
        Ok(match (op.class(), viewed, shape.members()) {
            (Class::View, Some(viewed), _) => {
                Self { view_offset: op.view_offset(viewed)?, ..Self::default() }
            }
            (Class::Builtin | Class::View, ..) => Self::default(),
            (.., [first, updated @ ..]) if !op.updated_inputs().is_empty() => Self {
                bytes: first.bytes()?,
                updated_bytes: updated.iter().map(Shape::bytes).collect::<Result<_>>()?,
                ..Self::default()
            },
            _ => Self { bytes: shape.bytes()?, ..Self::default() },
        })
    }

    /// That of `id` in `module`, whose sizes are known.
    pub fn of(module: &Module, id: InsId, workspace: usize) -> Result<Self> {
        let Instruction { op, inputs, shape, .. } = &module[id];
        Ok(Self { workspace, ..Self::new(op, inputs.first().map(|&input| &module[input].shape), shape)? })
    }
}

/// The location of every value of a segment at some sizes. A result overlaps no input of its instruction, except that
/// it may be the very input that the operator [updates](Op::updated_inputs), and that it holds its [`Part`]s.
#[derive(Clone, Debug)]
pub struct MemoryPlan {
    /// By value, as [`Values`] numbers them.
    locations: Vec<Location>,
    values: Arc<Values>,
    workspaces: Vec<usize>,
    arena_bytes: usize,
}

impl MemoryPlan {
    /// Where the value of `id` starts. Views are resolved.
    pub fn location(&self, id: InsId) -> Location {
        self.locations[id.index()]
    }

    /// Where the members of the tuple `id` are that [have memory of their own](Module::is_updated_member).
    pub fn updated_members(&self, id: InsId) -> &[Location] {
        &self.locations[self.values.members_of(id)]
    }

    /// Where in the arena the workspace of `id` starts.
    pub fn workspace(&self, id: InsId) -> usize {
        self.workspaces[id.index()]
    }

    /// The size of the arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }
}

/// Numbers what needs a place: each instruction's result by its index, and after those the members of tuples that have
/// memory of their own.
#[derive(Debug)]
struct Values {
    count: usize,
    members: HashMap<InsId, Range<usize>>,
}

impl Values {
    fn of(module: &Module) -> Self {
        let mut values = Self { count: module.id_limit(), members: HashMap::new() };
        for (id, instruction) in module.iter().filter(|(_, instruction)| instruction.shape.is_tuple()) {
            let members = values.count..values.count + instruction.op.updated_inputs().len();
            values.count = members.end;
            values.members.insert(id, members);
        }
        values
    }

    fn members_of(&self, id: InsId) -> Range<usize> {
        self.members.get(&id).cloned().unwrap_or_default()
    }

    /// The value that the view `id` shows.
    fn viewed_by(&self, module: &Module, id: InsId) -> usize {
        let input = module[id].inputs[0];
        match &module[id].op {
            Op::GetTupleElem(member) if module.is_updated_member(id) => {
                self.members_of(input).start + member.index - 1
            }
            _ => input.index(),
        }
    }
}

/// One value of a segment.
#[derive(Clone, Copy)]
struct Value {
    number: usize,
    /// The instruction that gives it.
    id: InsId,
    /// The value whose memory it is in, if it has none of its own.
    holder: Option<usize>,
    /// Whether it starts at its instruction's view offset in that one.
    is_offset: bool,
    part: Option<Part>,
}

/// Makes the memory plans of one segment. Lifetimes do not depend on sizes, so they are found once. The arena is laid
/// out for an upper bound on each value, and again only when a value outgrows its bound.
#[derive(Clone)]
pub struct MemoryPlanner {
    values: Arc<Values>,
    /// In the order of their instructions, with a tuple's members after it.
    order: Vec<Value>,
    places: Vec<Place>,
    /// By value, the claim of its memory; then by instruction, that of its workspace.
    claims: Vec<Claim>,
    /// The offset of each claim and the size of the arena, once there has been a plan.
    layout: Option<(Vec<usize>, usize)>,
    updated_inputs: Vec<Option<usize>>,
}

fn does_work(op: &Op) -> bool {
    !matches!(op.class(), Class::Builtin | Class::View)
}

/// The instruction whose whole result `id` shows, through any views that keep every element.
fn whole_source(module: &Module, mut id: InsId) -> InsId {
    while matches!(module[id].op, Op::Transpose(_) | Op::ReshapeLazy(_) | Op::Squeeze(_) | Op::Unsqueeze(_)) {
        id = module[id].inputs[0];
    }
    id
}

/// The bound for a value that has outgrown its last. Small values get more room, since it costs little.
fn upper_bound(bytes: usize) -> usize {
    let power = bytes.checked_next_power_of_two().unwrap_or(bytes);
    if bytes <= 1 << 20 { power } else { bytes.checked_next_multiple_of(power / 8).unwrap_or(bytes) }
}

impl MemoryPlanner {
    /// For `module`, whose results each fill a buffer of their own, as they do after optimisation.
    pub fn new(module: &Module) -> Result<Self> {
        Self::with_groups(module, &[])
    }

    /// Gives `parts` no memory of their own. None of them may be a result, or be updated.
    pub fn with_parts(module: &Module, parts: &HashMap<InsId, Part>) -> Result<Self> {
        Self::build(module, &[], parts)
    }

    /// Each group is instructions that follow one another, and may run as one in the place of the last. What any of
    /// them reads is kept until then.
    pub fn with_groups(module: &Module, groups: &[Vec<InsId>]) -> Result<Self> {
        Self::build(module, groups, &HashMap::new())
    }

    fn build(module: &Module, groups: &[Vec<InsId>], parts: &HashMap<InsId, Part>) -> Result<Self> {
        let (values, positions) = (Values::of(module), module.positions());
        let count = values.count;
        // By value: the one that is not a view behind it, and the position of the last reader through any view.
        let mut sources: Vec<usize> = (0..count).collect();
        let mut last_reads = vec![0; count];
        for (id, instruction) in module.iter() {
            if instruction.op.class() == Class::View {
                sources[id.index()] = sources[values.viewed_by(module, id)];
            } else if let Some(part) = parts.get(&id) {
                sources[id.index()] = part.whole.index();
            }
            let touched = instruction.inputs.iter().chain([&id]).map(|value| value.index());
            for value in touched.chain(values.members_of(id)) {
                last_reads[sources[value]] = positions[id.index()];
            }
        }

        for group in groups {
            let end = group.last().map_or(0, |last| positions[last.index()]);
            for input in group.iter().flat_map(|&id| &module[id].inputs) {
                let last_read = &mut last_reads[sources[input.index()]];
                *last_read = end.max(*last_read);
            }
        }

        // The value that `id` updates as its input `position`, if nothing else reads it during or after the update.
        let overwritable = |id: InsId, position: usize, result: &Shape| {
            let (inputs, input) = (&module[id].inputs, module[id].inputs[position]);
            let (old, whole) = (sources[input.index()], whole_source(module, input));
            let readers = inputs.iter().filter(|other| sources[other.index()] == old).count();
            let is_whole = module[whole].op.class() != Class::View || module.is_updated_member(whole);
            let is_alike =
                module[input].shape == *result || (module[input].shape.is_standard() && result.is_standard());
            (is_whole && is_alike && readers == 1 && last_reads[old] == positions[id.index()]).then_some(old)
        };

        let mut places = vec![Place::Arena; count];
        for (position, (id, _)) in module.parameters().enumerate() {
            places[id.index()] = Place::Input(position);
        }
        let mut claims = vec![Claim { first: 0, last: 0, bytes: 0 }; count + module.id_limit()];
        // By value: the one that allocates its memory, and the argument that it updates.
        let mut owners: Vec<usize> = (0..count).collect();
        let mut updated_arguments = vec![None; count];
        let mut order = Vec::new();
        for (id, Instruction { op, inputs, shape, .. }) in module.iter() {
            let position = positions[id.index()];
            let holder = (op.class() == Class::View).then(|| values.viewed_by(module, id));
            let is_offset = holder.is_some() && !module.is_updated_member(id);
            let first = order.len();
            order.push(Value { number: id.index(), id, holder, is_offset, part: parts.get(&id).copied() });
            order.extend(values.members_of(id).map(|number| Value {
                number,
                id,
                holder: None,
                is_offset: false,
                part: None,
            }));
            let results = if shape.is_tuple() { shape.members() } else { std::slice::from_ref(shape) };
            let updates = order[first..].iter_mut().zip(results).skip(shape.is_tuple().into());
            for ((value, result), &input) in updates.zip(op.updated_inputs()) {
                match overwritable(id, input, result).map(|old| (old, places[old])) {
                    Some((old, Place::Arena)) if module[inputs[input]].shape == *result => {
                        value.holder = Some(old)
                    }
                    // Whether the two have one size too, only a run can tell.
                    Some((_, Place::Input(argument))) => updated_arguments[value.number] = Some(argument),
                    _ => {}
                }
            }
            if matches!(op, Op::Literal(_)) {
                places[id.index()] = Place::Literal(id);
            }
            for &Value { number, holder, part, .. } in &order[first..] {
                let own = part.map_or(number, |part| part.whole.index());
                owners[number] = holder.map_or(own, |holder| owners[holder]);
                claims[number].first = position;
                claims[owners[number]].last = claims[owners[number]].last.max(last_reads[number]);
            }
            claims[count + id.index()] = Claim { first: position, last: position, bytes: 0 };
        }
        for (id, part) in parts {
            let first = &mut claims[part.whole.index()].first;
            *first = positions[id.index()].min(*first);
        }

        let mut updated_inputs = Vec::new();
        for (position, &output) in module.outputs().iter().enumerate() {
            let (owner, whole) = (owners[output.index()], whole_source(module, output));
            if !(does_work(&module[whole].op) || module.is_updated_member(whole))
                || places[owner] != Place::Arena
            {
                bail!(Internal, "result {position} does not fill a buffer of its own");
            }
            places[owner] = Place::Output(position);
            updated_inputs.push(updated_arguments[owner]);
        }
        for &Value { number, .. } in &order {
            places[number] = places[owners[number]];
        }
        Ok(Self { values: values.into(), order, places, claims, layout: None, updated_inputs })
    }

    /// A planner that shares memory only between values with `distance` working instructions of `module` between
    /// them, so that neighbours which do not read each other can run at once.
    #[must_use]
    pub fn with_reuse_distance(&self, module: &Module, distance: usize) -> Self {
        let working = module.iter().enumerate().filter(|(_, (_, instruction))| does_work(&instruction.op));
        let working: Vec<usize> = working.map(|(position, _)| position).collect();
        let mut planner = Self { layout: None, ..self.clone() };
        for claim in &mut planner.claims {
            let later = &working[working.partition_point(|&position| position <= claim.last)..];
            claim.last = later.iter().take(distance).copied().fold(claim.last, usize::max);
            claim.bytes = 0;
        }
        planner
    }

    /// Makes the next plan as if it were the first.
    pub fn forget_bounds(&mut self) {
        self.claims.iter_mut().for_each(|claim| claim.bytes = 0);
        self.layout = None;
    }

    /// The block that the value of `id` is in.
    pub fn place(&self, id: InsId) -> Place {
        self.places[id.index()]
    }

    /// As [`PlanShapes::updated_inputs`](crate::PlanShapes::updated_inputs).
    pub fn updated_inputs(&self) -> &[Option<usize>] {
        &self.updated_inputs
    }

    /// The plan for the sizes at which each instruction has this `footprint`. A planner's first plan has no slack.
    pub fn plan(&mut self, footprint: impl Fn(InsId) -> Result<Footprint>) -> Result<MemoryPlan> {
        let count = self.places.len();
        let mut view_offsets = vec![0; count];
        let mut claims = None;
        let mut claim = |at: usize, bytes: usize| {
            if bytes > self.claims[at].bytes {
                claims.get_or_insert_with(|| self.claims.clone())[at].bytes =
                    if self.layout.is_some() { upper_bound(bytes) } else { bytes };
            }
        };
        for results in self.order.chunk_by(|a, b| a.id == b.id) {
            let id = results[0].id;
            let Footprint { bytes, updated_bytes, workspace, view_offset } = footprint(id)?;
            view_offsets[id.index()] = if results[0].is_offset { view_offset } else { 0 };
            claim(count + id.index(), workspace);
            for (value, bytes) in results.iter().zip([bytes].into_iter().chain(updated_bytes)) {
                if value.holder.is_none() && value.part.is_none() && self.places[value.number] == Place::Arena
                {
                    claim(value.number, bytes);
                }
            }
        }
        // The bounds change only once they have a layout, so sizes that are refused leave no trace.
        if let Some(claims) = claims {
            self.layout = Some(assign(&claims)?);
            self.claims = claims;
        }
        let (offsets, arena_bytes) = self.layout.get_or_insert_with(|| (vec![0; self.claims.len()], 0));

        let mut locations = vec![Location { place: Place::Arena, offset: 0 }; count];
        for &Value { number, holder, part, .. } in &self.order {
            let own = part.map_or(offsets[number], |part| offsets[part.whole.index()] + part.offset);
            let start = holder.map_or(own, |holder| locations[holder].offset);
            locations[number] = Location { place: self.places[number], offset: start + view_offsets[number] };
        }
        let (values, workspaces) = (self.values.clone(), offsets[count..].to_vec());
        Ok(MemoryPlan { locations, values, workspaces, arena_bytes: *arena_bytes })
    }
}
