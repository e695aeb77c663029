//! What runs need besides their plans: a stream, scratch memory, and transfers to and from the host.

mod batch;
mod context;
mod heap;
mod program;
mod scratch;
mod status;
mod transfer;

pub use self::context::GpuContext;
pub use self::program::Program;
pub use self::scratch::Holdings;
pub use self::status::STATUS_BYTES;
