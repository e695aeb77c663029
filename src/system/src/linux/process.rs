//! The process's processors, its memory, and its forks and exit.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use crate::PageSize;

/// The cores that the process may run on, with the hardware threads of each counted once.
pub fn physical_cores() -> Option<usize> {
    // SAFETY: an all-zero `cpu_set_t` is the empty set, and the call is given its true size.
    let allowed = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set) == 0).then_some(set)?
    };
    let cores: Option<BTreeSet<String>> = (0..libc::CPU_SETSIZE as usize)
        // SAFETY: `cpu` is within the set.
        .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &allowed) })
        .map(|cpu| {
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).ok()
        })
        .collect();
    Some(cores?.len())
}

/// The size of one core's second-level cache, if the C library knows it.
pub fn second_level_cache_bytes() -> Option<usize> {
    #[cfg(target_env = "gnu")]
    // SAFETY: `sysconf` has no preconditions.
    if let Ok(bytes @ 1..) = usize::try_from(unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) }) {
        return Some(bytes);
    }
    None
}

/// Asks for pages of `size` behind the `bytes` from `start`, which begins a page. The system is free to refuse.
pub fn advise_pages(start: *const u8, bytes: usize, size: PageSize) {
    let advice = match size {
        PageSize::Small => libc::MADV_NOHUGEPAGE,
        PageSize::Huge => libc::MADV_HUGEPAGE,
    };
    // SAFETY: this advice changes the contents of no memory, whatever the range.
    unsafe { libc::madvise(start.cast_mut().cast(), bytes, advice) };
}

/// Frees the pages behind the `bytes` from `start`, which begins a page. If the system refuses, they are only freed later.
///
/// # Safety
/// They map a file read-only, or nothing reads or writes them again.
pub unsafe fn discard_pages(start: *const u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start.cast_mut().cast(), bytes, libc::MADV_DONTNEED) };
}

/// Asks for the use of AMX's tiles. The kernel refuses if some thread's signal stack has no room for them.
#[cfg(target_arch = "x86_64")]
pub fn allow_tiles() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: this request takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

/// Has each forked child call `handler`.
///
/// # Safety
/// `handler` does only what a signal handler may.
pub unsafe fn after_fork(handler: unsafe extern "C" fn()) {
    // SAFETY: the caller's promise.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

static STOP: OnceLock<extern "C" fn()> = OnceLock::new();

/// Calls `STOP` when dropped. It is a thread-local of the main thread, and `exit` destroys the exiting thread's
/// thread-locals before it calls any `atexit` handler.
struct StopFirst;

impl Drop for StopFirst {
    fn drop(&mut self) {
        if let Some(stop) = STOP.get() {
            stop();
        }
    }
}

/// The main thread may never call this library, but it is usually the one that loads it.
extern "C" fn on_load() {
    thread_local!(static STOP_FIRST: StopFirst = const { StopFirst });
    // SAFETY: the calls take no pointers.
    if unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) } {
        STOP_FIRST.with(|_| {});
    }
}

// SAFETY: the loader calls each function in this section once, and `on_load` ignores the arguments that it passes.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// Calls `stop` at exit, perhaps twice, while other threads still run and before any library's globals are destroyed.
///
/// `atexit` alone would not do: handlers run newest first, and NVRTC adds its own in the middle of a compile. So
/// `StopFirst` calls `stop` earlier. If a thread other than the main one loads this library or calls `exit`, only the
/// handler runs, and NVRTC's may precede it.
pub fn stop_threads_at_exit(stop: extern "C" fn()) {
    STOP.get_or_init(|| stop);
    // SAFETY: `stop` takes nothing and cannot unwind. It is run before this library is unloaded.
    unsafe { libc::atexit(stop) };
}
