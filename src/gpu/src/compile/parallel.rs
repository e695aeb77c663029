//! Spreads independent jobs over the host's cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use migraphx_ir::Result;

/// Compilers recurse deeply.
pub const STACK_BYTES: usize = 16 << 20;

/// `work` of each item, in order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    // Only the watcher can fail.
    watched_map(items, 0, work, |_| Ok(())).unwrap_or_default()
}

/// As [`map`], on at most `threads` threads, or with 0 one for each core. The caller's thread tells `watch` how many
/// items are done; once that fails, no more are started.
pub fn watched_map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
    mut watch: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<R>> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let (next, mut done) = (AtomicUsize::new(0), Vec::new());
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        Some((index, work(items.get(index)?)))
    };
    let threads =
        NonZero::new(threads).or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for sender in vec![sender; threads.min(items.len())] {
            let drain = move || std::iter::from_fn(take).all(|result| sender.send(result).is_ok());
            // If no thread can be started, this one does the work.
            let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drain);
        }
        receiver.into_iter().chain(std::iter::from_fn(take)).try_for_each(|result| {
            done.push(result);
            watch(done.len())
        })
    })?;
    done.sort_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
