//! Waiting for work without invalidating a capture, or touching a stream that may be gone.
//!
//! HIP's own calls for this are unsafe in a library. `hipEventQuery` and `hipEventSynchronize` look at the stream on
//! which the event was last recorded: they invalidate its capture, and read freed memory if its owner has destroyed it.
//! `hipDeviceSynchronize` invalidates every capture in the process. The relaxed capture mode exempts none of them.

use std::time::{Duration, Instant};

use migraphx_ir::Result;

use super::runtime::Status;
use super::sys::hipError_t;
use super::{Hip, created, pointer};
use crate::driver::Handle;

/// A wait spins for this long, as HIP's own do. After that, oversleeping adds little to it.
const SPINNING: Duration = Duration::from_millis(10);
const SLEEP: Duration = Duration::from_micros(100);

impl Hip {
    /// Whether the work before the last record of `event`, which is timed, is done.
    pub(super) fn is_done(&self, event: Handle) -> Result<bool> {
        let _entered = self.enter()?;
        // This is documented to be "not ready" just when a query would be, and it looks at the event alone.
        // SAFETY: the event is live, and the pointer is to a live float.
        let status = unsafe { (self.runtime.hipEventElapsedTime)(&mut 0.0, pointer(event), pointer(event)) };
        let checked = self.runtime.check("hipEventElapsedTime", status);
        if status == hipError_t::hipErrorNotReady as Status {
            return Ok(false);
        }
        let was_never_recorded = status == hipError_t::hipErrorInvalidHandle as Status;
        if was_never_recorded { Ok(true) } else { checked.map(|()| true) }
    }

    pub(super) fn wait_for_event(&self, event: Handle) -> Result<()> {
        let start = Instant::now();
        while !self.is_done(event)? {
            if start.elapsed() < SPINNING {
                std::thread::yield_now();
            } else {
                std::thread::sleep(SLEEP);
            }
        }
        Ok(())
    }

    /// Freeing memory is documented to wait for all of the device's streams, and the relaxed mode does exempt it.
    pub(super) fn wait_for_device(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: `created` gives a pointer to a live handle, and the memory is freed once.
        unsafe {
            let memory = created(|memory| call!(self.runtime, hipMalloc(memory, 1)))?;
            call!(self.runtime, hipFree(pointer(memory)))
        }
    }
}
