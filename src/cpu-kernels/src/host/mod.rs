//! The machine that kernels run on: its instruction sets, cores, memory and threads.

pub(crate) mod cpus;
pub(crate) mod isa;
pub(crate) mod memory;
pub(crate) mod thread_pool;
