//! Keeps what a run needs, so that a repeat run allocates nothing.

use crate::CacheLock;

/// Idle items that runs borrow. It grows to the number of runs that have been in flight at once.
pub struct Pool<T>(CacheLock<Vec<T>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(CacheLock::default())
    }
}

impl<T> Pool<T> {
    /// The item that was put back last, if any is idle.
    pub fn take(&self) -> Option<T> {
        self.0.lock().pop()
    }

    /// Makes `item` available again.
    pub fn put(&self, item: T) {
        self.0.lock().push(item);
    }
}
