//! One compile for one target.

use std::sync::Arc;

use migraphx_ir::{Module, Result};

use super::{Device, Planner, RunContext, Stream};

/// The caller's choices for one compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileOptions {
    /// Whether a device target takes and gives host memory. Host targets ignore it.
    pub offload_copy: bool,
    /// Whether functions may be approximated a little less closely for speed. It never allows TF32.
    pub fast_math: bool,
    /// Whether the tuner tries many candidates rather than a few.
    pub exhaustive_tune: bool,
    /// Whether nothing is tuned, and a kernel is built only once it is to run.
    pub eager: bool,
    /// The number of the device to use, in place of the one that is current on this thread.
    pub device: Option<usize>,
    /// Relaxed JSON objects of keys for the back end. A later value replaces an earlier one.
    pub backend_options: Vec<String>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            offload_copy: false,
            fast_math: true,
            exhaustive_tune: false,
            eager: false,
            device: None,
            backend_options: Vec::new(),
        }
    }
}

/// Compiles one program for one target, and then starts its runs. The methods are called in the order given here.
pub trait Backend: Send + Sync {
    /// The card that it compiles for; none for a host target.
    fn device(&self) -> Option<&dyn Device> {
        None
    }

    /// Whether the program's arguments and results are on the [`device`](Self::device), and not on the host.
    fn takes_device_memory(&self) -> bool {
        false
    }

    /// Simplifies a module that has control operators, before it is partitioned at them.
    fn simplify(&self, module: &mut Module) -> Result<()>;

    /// Optimises a segment, whose sizes may be symbolic. Parameters keep their shapes, and results become row-major.
    fn optimize(&self, segment: &mut Module) -> Result<()>;

    /// Takes over the weights of all the program's segments with [`Module::store_literal`], each weight once however
    /// many of them read it.
    fn store_weights(&self, segments: &mut [&mut Module]) -> Result<()>;

    /// What plans `segment`.
    fn planner(&self, segment: &Arc<Module>) -> Result<Box<dyn Planner>>;

    /// Called once every segment has its planner, and each one without symbols its plan.
    fn finish_compile(&self) -> Result<()> {
        Ok(())
    }

    /// Starts a run on `stream`, or without one on [`own_stream`](Self::own_stream). Fails if a kernel of an earlier
    /// run, which nobody waited for, has found a fault in its data.
    fn begin_run(&self, stream: Option<Stream>) -> Result<Box<dyn RunContext>>;

    /// The stream that runs use when the caller gives none; null on a host target.
    fn own_stream(&self) -> Stream {
        Stream(std::ptr::null_mut())
    }

    /// Waits for the work on [`own_stream`](Self::own_stream), and reports faults as [`begin_run`](Self::begin_run) does.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// What a saved program keeps of this compile, so that loading it need not tune or compile kernels.
    fn export_state(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}
