//! Gives every value a place, sharing scratch memory between values that are never alive together.

use migraphx_ir::{Class, InsId, Module, Op, Result, bail};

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

/// The memory that one instruction needs at some sizes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// The size of its result.
    pub bytes: usize,
    /// The scratch bytes that it needs only while it runs.
    pub workspace: usize,
    /// For a view, how many bytes into its input it starts.
    pub view_offset: usize,
}

impl Footprint {
    /// That of `id` in `module`, whose sizes are known.
    pub fn of(module: &Module, id: InsId, workspace: usize) -> Result<Self> {
        let instruction = &module[id];
        Ok(match instruction.op.class() {
            Class::Builtin => Self::default(),
            Class::View => {
                let view_offset = instruction.op.view_offset(&module[instruction.inputs[0]].shape)?;
                Self { view_offset, ..Self::default() }
            }
            _ => Self { bytes: instruction.shape.bytes()?, workspace, view_offset: 0 },
        })
    }
}

/// The location of every value of a segment at some sizes. A result overlaps no input of its instruction, except that
/// it may be the very input that the operator [updates](Op::updated_input).
#[derive(Clone, Debug)]
pub struct MemoryPlan {
    locations: Vec<Location>,
    workspaces: Vec<usize>,
    arena_bytes: usize,
}

impl MemoryPlan {
    /// Where the value of `id` starts. Views are resolved.
    pub fn location(&self, id: InsId) -> Location {
        self.locations[id.index()]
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

/// Makes the memory plans of one segment. Lifetimes do not depend on sizes, so they are found once. The arena is laid
/// out for an upper bound on each value, and again only when a value outgrows its bound.
#[derive(Clone)]
pub struct MemoryPlanner {
    /// The instructions in order, each with the input whose memory it is in, if it has none of its own.
    order: Vec<(InsId, Option<InsId>)>,
    places: Vec<Place>,
    /// By instruction, the claim of its result; then by instruction, that of its workspace.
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
        let count = module.id_limit();
        let positions = module.positions();
        // By instruction: the one that is not a view behind it, and the position of the last reader through any view.
        let mut sources: Vec<Option<InsId>> = vec![None; count];
        let mut last_reads = positions.clone();
        let source = |sources: &[Option<InsId>], id: InsId| sources[id.index()].unwrap_or(id);
        for (id, instruction) in module.iter() {
            for &input in &instruction.inputs {
                last_reads[source(&sources, input).index()] = positions[id.index()];
            }
            if instruction.op.class() == Class::View {
                sources[id.index()] = Some(source(&sources, instruction.inputs[0]));
            }
        }

        // The value that `id` updates, if nothing else reads it during or after the update.
        let overwritable = |id: InsId| {
            let instruction = &module[id];
            let input = instruction.inputs[instruction.op.updated_input()?];
            let old = source(&sources, input);
            let readers = instruction.inputs.iter().filter(|&&other| source(&sources, other) == old).count();
            let is_whole = whole_source(module, input) == old && module[input].shape == instruction.shape;
            (is_whole && readers == 1 && last_reads[old.index()] == positions[id.index()]).then_some(old)
        };

        let mut places = vec![Place::Arena; count];
        for (position, (id, _)) in module.parameters().enumerate() {
            places[id.index()] = Place::Input(position);
        }
        let mut claims = vec![Claim { first: 0, last: 0, bytes: 0 }; 2 * count];
        // By instruction: the one that allocates its memory, and the argument that it updates.
        let mut owners: Vec<Option<InsId>> = vec![None; count];
        let mut updated_arguments = vec![None; count];
        let mut order = Vec::new();
        for (id, instruction) in module.iter() {
            let position = positions[id.index()];
            let mut holder = (instruction.op.class() == Class::View).then(|| instruction.inputs[0]);
            match overwritable(id).map(|old| (old, places[old.index()])) {
                Some((old, Place::Arena)) => holder = Some(old),
                Some((_, Place::Input(argument))) => updated_arguments[id.index()] = Some(argument),
                _ => {}
            }
            if matches!(instruction.op, Op::Literal(_)) {
                places[id.index()] = Place::Literal(id);
            }
            owners[id.index()] = holder.map(|holder| source(&owners, holder));
            claims[id.index()].first = position;
            let claim = &mut claims[source(&owners, id).index()];
            claim.last = claim.last.max(last_reads[id.index()]);
            claims[count + id.index()] = Claim { first: position, last: position, bytes: 0 };
            order.push((id, holder));
        }

        let mut updated_inputs = Vec::new();
        for (position, &output) in module.outputs().iter().enumerate() {
            let owner = source(&owners, output);
            let is_whole = does_work(&module[whole_source(module, output)].op);
            if !is_whole || places[owner.index()] != Place::Arena {
                bail!(Internal, "result {position} does not fill a buffer of its own");
            }
            places[owner.index()] = Place::Output(position);
            updated_inputs.push(updated_arguments[owner.index()]);
        }
        for &(id, _) in &order {
            places[id.index()] = places[source(&owners, id).index()];
        }
        Ok(Self { order, places, claims, layout: None, updated_inputs })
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
        for &(id, holder) in &self.order {
            let Footprint { bytes, workspace, view_offset } = footprint(id)?;
            view_offsets[id.index()] = view_offset;
            let is_allocated = holder.is_none() && self.places[id.index()] == Place::Arena;
            for (at, bytes) in
                [(id.index(), if is_allocated { bytes } else { 0 }), (count + id.index(), workspace)]
            {
                if bytes > self.claims[at].bytes {
                    claims.get_or_insert_with(|| self.claims.clone())[at].bytes =
                        if self.layout.is_some() { upper_bound(bytes) } else { bytes };
                }
            }
        }
        // The bounds change only once they have a layout, so sizes that are refused leave no trace.
        if let Some(claims) = claims {
            self.layout = Some(assign(&claims)?);
            self.claims = claims;
        }
        let (offsets, arena_bytes) = self.layout.get_or_insert_with(|| (vec![0; 2 * count], 0));

        let mut locations = vec![Location { place: Place::Arena, offset: 0 }; count];
        for &(id, holder) in &self.order {
            let start = holder.map_or(offsets[id.index()], |holder| locations[holder.index()].offset);
            locations[id.index()] =
                Location { place: self.places[id.index()], offset: start + view_offsets[id.index()] };
        }
        Ok(MemoryPlan { locations, workspaces: offsets[count..].to_vec(), arena_bytes: *arena_bytes })
    }
}
