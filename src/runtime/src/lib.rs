//! Devices, the target contract, control flow and memory planning.
//!
//! [`Executable`] partitions a module at its control operators into *segments*: modules with none. A [`Backend`]
//! optimises each segment once, whatever its sizes, and its [`Planner`] makes an immutable [`Plan`] for the sizes of a
//! run. Values pass between segments in the target's own memory, and cross to the host only at the program's edge.
//!
//! This crate may depend on `ir` alone.

mod cache_lock;
mod executable;
mod gemm;
mod graph;
mod memory;
mod sample_sizes;
mod signature;
mod target;

pub use cache_lock::CacheLock;
pub use executable::{Executable, Lookup, RunOptions};
pub use gemm::{Gemm, Matrices};
pub use memory::{ARENA_ALIGNMENT, Footprint, Location, MemoryPlan, MemoryPlanner, Part, Place, Pool};
pub use sample_sizes::{optimal_bindings, sample_bindings};
pub use signature::{Signature, output_parameter_name};
pub use target::{
    Backend, Cancellation, CompileOptions, Device, Event, HostContext, HostMemory, Interrupt, Kernel,
    KernelChoices, ObservedModule, Observer, Plan, PlanShapes, Planner, Poll, Run, RunContext, Stream,
};
