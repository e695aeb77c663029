//! Gives every value a place, sharing scratch memory between values that are never alive together.

use migraphx_ir::{Class, InsId, Module, Op, Result, bail};

use crate::arena::{Claim, assign};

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

/// The location of every value of a module. A result never overlaps an input of its instruction.
#[derive(Clone, Debug)]
pub struct MemoryPlan {
    locations: Vec<Location>,
    workspaces: Vec<usize>,
    arena_bytes: usize,
}

impl MemoryPlan {
    /// Plans `module`, whose sizes are known and whose results each fill a buffer of their own, as they do
    /// after optimisation. `workspace(id)` is how many scratch bytes `id` needs only while it runs.
    pub fn new(module: &Module, workspace: impl Fn(InsId) -> usize) -> Result<Self> {
        Self::lingering(module, workspace, 0)
    }

    /// As [`new`](Self::new), but memory is shared only between values that `linger` working instructions lie between,
    /// so that neighbours which do not read each other can run at once.
    pub fn lingering(module: &Module, workspace: impl Fn(InsId) -> usize, linger: usize) -> Result<Self> {
        // Each value as (the instruction that owns its memory, a byte offset).
        let mut owners: Vec<Option<(InsId, usize)>> = vec![None; module.id_limit()];
        let mut claims = vec![Claim { first: 0, last: 0, bytes: 0 }; 2 * module.id_limit()];
        let owner = |owners: &[Option<(InsId, usize)>], id: InsId| owners[id.index()].unwrap_or((id, 0));
        for (position, (id, instruction)) in module.iter().enumerate() {
            for &input in &instruction.inputs {
                claims[owner(&owners, input).0.index()].last = position;
            }
            let here = |bytes| Claim { first: position, last: position, bytes };
            match instruction.op.class() {
                Class::Builtin => {}
                Class::View => {
                    let input = instruction.inputs[0];
                    let (root, offset) = owner(&owners, input);
                    owners[id.index()] =
                        Some((root, offset + instruction.op.view_offset(&module[input].shape)?));
                }
                _ => {
                    claims[id.index()] = here(instruction.shape.bytes()?);
                    claims[module.id_limit() + id.index()] = here(workspace(id));
                }
            }
        }

        let mut places = vec![Place::Arena; module.id_limit()];
        for (id, _) in module.iter().filter(|(_, instruction)| matches!(instruction.op, Op::Literal(_))) {
            places[id.index()] = Place::Literal(id);
        }
        module
            .parameters()
            .enumerate()
            .for_each(|(position, (id, _))| places[id.index()] = Place::Input(position));
        for (position, &output) in module.outputs().iter().enumerate() {
            let ((root, offset), shape) = (owner(&owners, output), &module[output].shape);
            let whole = offset == 0 && shape.is_standard() && shape.bytes()? == module[root].shape.bytes()?;
            if !whole || places[root.index()] != Place::Arena {
                bail!(Internal, "result {position} does not fill a buffer of its own");
            }
            places[root.index()] = Place::Output(position);
            claims[root.index()].bytes = 0;
        }

        if linger > 0 {
            let works =
                |(_, id): &(usize, InsId)| !matches!(module[*id].op.class(), Class::Builtin | Class::View);
            let working: Vec<usize> =
                module.ids().enumerate().filter(works).map(|(position, _)| position).collect();
            for claim in &mut claims {
                let later = &working[working.partition_point(|&position| position <= claim.last)..];
                claim.last = later.iter().take(linger).copied().fold(claim.last, usize::max);
            }
        }
        let (offsets, arena_bytes) = assign(&claims)?;
        let mut locations = vec![Location { place: Place::Arena, offset: 0 }; module.id_limit()];
        for id in module.ids() {
            let (root, offset) = owner(&owners, id);
            locations[id.index()] =
                Location { place: places[root.index()], offset: offsets[root.index()] + offset };
        }
        Ok(Self { locations, workspaces: offsets[module.id_limit()..].to_vec(), arena_bytes })
    }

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
