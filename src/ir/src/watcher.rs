//! Tells whoever started a compile how far it is, and lets them cancel it.

use std::sync::{Arc, Weak};

use crate::{Result, bail};

/// Is given a stage's name and how many of its steps are done, of how many. False cancels.
pub type ProgressCallback = dyn Fn(&str, usize, usize) -> bool + Send + Sync;

/// Where a compile reports its progress. The default reports to nobody.
///
/// It does not keep its callback alive, so plans that are made after the compile has returned never call it.
#[derive(Clone, Default)]
pub struct Watcher(Option<Weak<ProgressCallback>>);

impl Watcher {
    /// Reports to `callback` until the caller drops that.
    pub fn new(callback: &Arc<ProgressCallback>) -> Self {
        Self(Some(Arc::downgrade(callback)))
    }

    /// Reports that `done` of the `total` steps of `stage` are done. Fails if the compile is cancelled.
    pub fn report(&self, stage: &str, done: usize, total: usize) -> Result<()> {
        let callback = self.0.as_ref().and_then(Weak::upgrade);
        if callback.is_some_and(|callback| !callback(stage, done, total)) {
            bail!(Cancelled, "the compile was cancelled during {stage}");
        }
        Ok(())
    }
}
