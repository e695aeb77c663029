//! The process's processors, its memory, and its forks and exit.

use crate::PageSize;

/// The machine's cores, with the hardware threads of each counted once.
pub fn physical_cores() -> Option<usize> {
    Some(num_cpus::get_physical())
}

/// The size of one core's second-level cache, if the C library knows it. Microsoft's does not.
pub fn second_level_cache_bytes() -> Option<usize> {
    None
}

/// Does nothing: large pages need a privilege that users seldom have.
pub fn advise_pages(_start: *const u8, _bytes: usize, _size: PageSize) {}

/// Does nothing: a view of a mapping cannot be freed in part.
///
/// # Safety
/// As on Linux, those bytes map a file read-only, or nothing reads or writes them again.
pub unsafe fn discard_pages(_start: *const u8, _bytes: usize) {}

/// AMX is not used on Windows.
#[cfg(target_arch = "x86_64")]
pub fn allow_tiles() -> bool {
    false
}

/// Does nothing: there is no fork.
///
/// # Safety
/// As on Linux, `handler` does only what a signal handler may.
pub unsafe fn after_fork(_handler: unsafe extern "C" fn()) {}

/// Does nothing: Windows ends all other threads before it destroys a library's globals, so a `stop` that waited for
/// one would never return.
pub fn stop_threads_at_exit(_stop: extern "C" fn()) {}
