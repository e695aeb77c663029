//! Work that runs beside the caller's, one job of each kind at a time in the process.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use migraphx_ir::{ProgressCallback, Watcher};

use super::parallel::STACK_BYTES;

/// Each has a thread of its own, since planning takes milliseconds and cannot wait for the seconds of tuning.
#[derive(Clone, Copy)]
pub enum Job {
    Tuning,
    Planning,
}

/// For each kind of job, the process that is running one, or 0. A forked child has its parent's number here, but not its
/// thread.
static BUSY: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
static EXITING: AtomicBool = AtomicBool::new(false);

struct BusyGuard(Job);

impl Drop for BusyGuard {
    fn drop(&mut self) {
        BUSY[self.0 as usize].store(0, Ordering::SeqCst);
    }
}

/// The compiler's globals are destroyed at exit, and must not be in use then.
extern "C" fn stop() {
    EXITING.store(true, Ordering::SeqCst);
    while BUSY.iter().any(|process| process.load(Ordering::SeqCst) == std::process::id()) {
        thread::sleep(Duration::from_millis(2));
    }
}

/// Starts `job` unless another of its `kind` is running. Its reports of progress fail once it is no longer `wanted`.
pub fn start(
    kind: Job,
    wanted: impl Fn() -> bool + Send + Sync + 'static,
    job: impl FnOnce(&Watcher) + Send + 'static,
) -> bool {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        migraphx_system::libraries::keep_loaded();
        migraphx_system::process::stop_threads_at_exit(stop);
    });
    if BUSY[kind as usize].swap(std::process::id(), Ordering::SeqCst) == std::process::id() {
        return false;
    }
    let guard = BusyGuard(kind);
    let goes_on: Arc<ProgressCallback> =
        Arc::new(move |_: &str, _: usize, _: usize| wanted() && !EXITING.load(Ordering::SeqCst));
    let watched = move || {
        job(&Watcher::new(&goes_on));
        drop(guard);
    };
    !EXITING.load(Ordering::SeqCst) && thread::Builder::new().stack_size(STACK_BYTES).spawn(watched).is_ok()
}
