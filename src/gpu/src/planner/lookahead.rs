//! Plans the sizes that are likely to come next, in the background.
//!
//! Planning takes longer than a small model's run. Lengths tend to lie close together, and a decoder's rise one by one.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use migraphx_ir::{Bindings, Result, Symbol, Watcher};

use super::generic::GenericPlanner;
use super::specialisation::DynamicPlan;
use crate::compile::background::{self, Job};
use crate::lock;

/// Sizes are neighbours if they are at most this far apart.
const REACH: i64 = 32;
const WAITING_PLANS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// A value for each symbol.
type Sizes = Vec<i64>;

/// A planner, with the plans that it has made before a run asked for them.
pub struct Lookahead {
    pub planner: GenericPlanner,
    symbols: Vec<Symbol>,
    is_enabled: bool,
    last_asked: Mutex<Sizes>,
    waiting: Mutex<LruCache<Sizes, DynamicPlan>>,
}

/// The sizes around `now` that may follow it, likeliest first, if it is a neighbour of `before`: the symbols that have
/// changed have all done so by one small amount.
fn neighbours(symbols: &[Symbol], before: &[i64], now: &[i64]) -> Vec<Sizes> {
    let changes = Vec::from_iter(now.iter().zip(before).map(|(now, before)| now - before));
    let Some(&change) = changes.iter().find(|&&change| change != 0) else { return Vec::new() };
    if change.abs() > REACH || changes.iter().any(|&other| other != 0 && other != change) {
        return Vec::new();
    }
    let moved = |offset: i64| {
        let each = now.iter().zip(&changes).zip(symbols).map(|((&size, &change), symbol)| {
            let size = size.checked_add(if change == 0 { 0 } else { offset })?;
            (symbol.min..=symbol.max).contains(&size).then_some(size)
        });
        each.collect::<Option<Sizes>>()
    };
    let smaller = (-REACH..0).rev().filter(|_| change != 1);
    (1..=REACH).chain(smaller).filter_map(moved).collect()
}

impl Lookahead {
    pub fn new(planner: GenericPlanner, symbols: &[Symbol], is_enabled: bool) -> Self {
        let (last_asked, waiting) = (Mutex::default(), Mutex::new(LruCache::new(WAITING_PLANS)));
        Self { planner, symbols: symbols.to_vec(), is_enabled, last_asked, waiting }
    }

    pub fn plan(self: &Arc<Self>, bindings: &Bindings) -> Result<DynamicPlan> {
        let sizes =
            Vec::from_iter(self.symbols.iter().filter_map(|symbol| bindings.get(&symbol.name).copied()));
        let waiting = lock(&self.waiting).pop(&sizes);
        let plan = waiting.map_or_else(|| self.planner.plan(bindings), Ok)?;
        let before = std::mem::replace(&mut *lock(&self.last_asked), sizes.clone());
        let likely = neighbours(&self.symbols, &before, &sizes);
        // Starting a thread costs too, so that waits until the plans are about to run out.
        if self.is_enabled && likely.iter().take(4).any(|next| !lock(&self.waiting).contains(next)) {
            self.start(likely);
        }
        Ok(plan)
    }

    fn start(self: &Arc<Self>, likely: Vec<Sizes>) {
        let (watched, weak) = (Arc::downgrade(self), Arc::downgrade(self));
        let job = move |watcher: &Watcher| {
            let count = likely.len();
            for (done, sizes) in likely.into_iter().enumerate() {
                match (watcher.report("plan", done, count), weak.upgrade()) {
                    (Ok(()), Some(lookahead)) => lookahead.add(sizes),
                    _ => return,
                }
            }
        };
        background::start(Job::Planning, move || watched.strong_count() > 0, job);
    }

    fn add(&self, sizes: Sizes) {
        if lock(&self.waiting).contains(&sizes) {
            return;
        }
        let names = self.symbols.iter().map(|symbol| symbol.name.clone());
        // A run that has sizes which the model does not accept finds that out for itself.
        if let Ok(plan) = self.planner.plan_ahead(&names.zip(sizes.iter().copied()).collect()) {
            lock(&self.waiting).put(sizes, plan);
        }
    }

    pub fn forget_bounds(&self) {
        self.planner.forget_bounds();
        lock(&self.waiting).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile::lowering::Lowering;
    use crate::settings::Settings;
    use crate::tests::mock::Mock;
    use crate::tests::programs::{backend_on, block, symbol};
    use crate::tests::sizes::repeat_until;
    use migraphx_runtime::Backend;

    #[test]
    fn sizes_that_rise_find_their_plans_waiting_even_during_tuning_and_the_arena_as_it_was() {
        let (backend, mut module) =
            (backend_on(Mock::new().gpu(), Settings::default()), block(symbol(1000, &[])));
        backend.optimize(&mut module).unwrap();
        backend.store_weights(&mut [&mut module]).unwrap();
        let (program, symbols) = (&backend.program, Vec::from_iter(module.symbols()));
        let lowering = Arc::new(Lowering::new(program, &Arc::new(module)).unwrap());
        let planner = GenericPlanner::new(program, &lowering, &Watcher::default()).unwrap();
        let lookahead = Arc::new(Lookahead::new(planner, &symbols, true));
        let arena =
            |rows| lookahead.plan(&[("rows".into(), rows)].into()).unwrap().current().memory.arena_bytes();
        let before = [2, 3].map(arena)[1];
        // Other tests may have either thread at first.
        let (_ends_tuning, tuning) = std::sync::mpsc::channel::<()>();
        let tuning = Arc::new(Mutex::new(tuning));
        repeat_until(|| {
            let tuning = tuning.clone();
            background::start(Job::Tuning, || true, move |_| _ = lock(&tuning).recv())
        });
        repeat_until(|| {
            [2, 3].map(arena)[1] == before && lock(&lookahead.waiting).contains(&vec![3 + REACH])
        });
        assert_eq!(arena(3), before);
        assert!(arena(3 + REACH) > before && !lock(&lookahead.waiting).contains(&vec![3 + REACH]));
    }

    #[test]
    fn neighbours_lie_along_the_symbols_that_have_changed_together() {
        let symbol = |name: &str| Symbol { name: name.into(), min: 1, max: 12, optimals: [].into() };
        let around = |before: &[i64], now| neighbours(&["batch", "past", "total"].map(symbol), before, now);
        assert_eq!(around(&[2, 8, 9], &[2, 9, 10]), [[2, 10, 11], [2, 11, 12]]);
        assert_eq!(
            Vec::from_iter(around(&[2, 8, 9], &[2, 10, 9]).iter().map(|sizes| sizes[1]))[..4],
            [11, 12, 9, 8]
        );
        assert!(around(&[1, 8, 9], &[2, 10, 9]).is_empty() && around(&[], &[2, 10, 9]).is_empty());
    }
}
