//! Where a segment's values are while it runs.

mod arena;
mod plan;
mod pool;

pub use arena::ARENA_ALIGNMENT;
pub use plan::{Footprint, Location, MemoryPlan, MemoryPlanner, Part, Place};
pub use pool::Pool;
