//! A lock for what a program keeps between runs, which a forked child never waits on in vain.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use once_cell::race::OnceBox;

/// A mutex over a cache or a pool. A child process has no thread of its parent but the one that forked, so a lock that
/// another one held would stay held for ever. There the child starts again with empty contents.
pub struct CacheLock<T> {
    process: u32,
    /// Is `None` only while it is dropped.
    contents: Option<Mutex<T>>,
    /// What a child uses in its place.
    successor: OnceBox<Self>,
}

impl<T: Default> Default for CacheLock<T> {
    fn default() -> Self {
        Self { process: std::process::id(), contents: Some(Mutex::default()), successor: OnceBox::new() }
    }
}

impl<T: Default> CacheLock<T> {
    /// Waits for the contents. A cache is as good after a panic as before, so poisoning is ignored.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        if let (Some(contents), None) = (&self.contents, self.successor.get()) {
            match contents.try_lock() {
                Ok(guard) => return guard,
                Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
                Err(TryLockError::WouldBlock) if self.process == std::process::id() => {
                    return contents.lock().unwrap_or_else(PoisonError::into_inner);
                }
                Err(TryLockError::WouldBlock) => {}
            }
        }
        self.successor.get_or_init(Box::default).lock()
    }
}

impl<T> Drop for CacheLock<T> {
    fn drop(&mut self) {
        // Contents that are still locked were left in the middle of a change, and are not safe to drop.
        let is_abandoned =
            |contents: &mut Mutex<T>| matches!(contents.try_lock(), Err(TryLockError::WouldBlock));
        std::mem::forget(self.contents.take_if(is_abandoned));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_another_process_left_held_gives_empty_contents() {
        let mut lock = CacheLock::<Vec<u8>>::default();
        lock.lock().push(1);
        lock.process += 1;
        assert_eq!(*lock.lock(), [1]);
        std::mem::forget(lock.lock());
        lock.lock().push(2);
        assert_eq!(*lock.lock(), [2]);
    }
}
