//! What a target implements, and what the runtime hands it.

mod backend;
mod context;
mod device;
mod host;
mod interrupt;
mod observer;
mod plan;

pub use backend::{Backend, CompileOptions};
pub use context::RunContext;
pub use device::{Device, Event, Stream};
pub use host::{HostContext, HostMemory};
pub use interrupt::{Cancellation, Interrupt, Poll};
pub use observer::{Kernel, KernelChoices, ObservedModule, Observer};
pub use plan::{Plan, PlanShapes, Planner, Run};
