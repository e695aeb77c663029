//! Chooses ranks that depend on a run.
//!
//! The IR gives each value one rank. A Squeeze with no axes on an open size has two possible ones, and so has an If
//! whose branches differ, which is how PyTorch exports `squeeze(dim)`. Such a node takes one and checks it in the run.
//! Which one the rest of the model accepts is found by importing it with each choice in turn.

use std::collections::BTreeSet;

use super::proto::NodeProto;

/// Each attempt imports the whole model, so their number is limited.
const MAX_ATTEMPTS: usize = 64;

/// A node's first output, and which of its choices this is.
type Choice = (String, usize);

/// The choices of one attempt, and how well they served.
#[derive(Clone, Default)]
pub(super) struct RankChoices {
    /// The choices that differ from the default.
    flipped: BTreeSet<Choice>,
    /// The choices that came up, in order.
    met: Vec<Choice>,
    /// The nodes that were never reached because one before them failed, in the model or in a branch of it.
    pub nodes_lost: usize,
    /// The model's outputs whose rank is not the declared one.
    pub wrong_ranks: usize,
}

impl RankChoices {
    /// Whether `node` takes its default: an If its first branch, and a Squeeze keeping axis `index`.
    pub fn choose(&mut self, node: &NodeProto, index: usize) -> bool {
        let choice = (node.output.first().cloned().unwrap_or_default(), index);
        let is_default = !self.flipped.contains(&choice);
        if !self.met.contains(&choice) && self.met.len() < MAX_ATTEMPTS {
            self.met.push(choice);
        }
        is_default
    }

    /// These choices for another attempt.
    fn again(&self) -> Self {
        Self { flipped: self.flipped.clone(), ..Self::default() }
    }
}

/// The outcome of `attempt` under the choices that serve best.
pub(super) fn search<T, E>(mut attempt: impl FnMut(&mut RankChoices) -> Result<T, E>) -> Result<T, E> {
    let mut run = |mut choices: RankChoices| (attempt(&mut choices), choices);
    let cost = |(outcome, choices): &(Result<T, E>, RankChoices)| {
        (outcome.is_err(), choices.nodes_lost, choices.wrong_ranks)
    };
    let mut best = run(RankChoices::default());
    // The last choice before a failure is the likeliest cause, so the list is taken from its end.
    let mut untried = best.1.met.clone();
    for _ in 0..MAX_ATTEMPTS {
        let Some(choice) = untried.pop().filter(|_| cost(&best) != (false, 0, 0)) else { break };
        let mut choices = best.1.again();
        if !choices.flipped.remove(&choice) {
            choices.flipped.insert(choice.clone());
        }
        let other = run(choices);
        if cost(&other) < cost(&best) {
            best = other;
            untried = best.1.met.iter().filter(|&met| *met != choice).cloned().collect();
        }
    }
    best.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str) -> NodeProto {
        NodeProto { output: vec![name.into()], ..NodeProto::default() }
    }

    #[test]
    fn choices_are_flipped_until_the_import_gets_through() {
        let wanted = [("a", false), ("b", true), ("c", false)];
        let outcome = search(|choices| {
            for (position, (name, wanted)) in wanted.into_iter().enumerate() {
                if choices.choose(&node(name), 0) != wanted {
                    choices.nodes_lost = 3 - position;
                    return Err(name);
                }
            }
            Ok(())
        });
        assert_eq!(outcome, Ok(()));
    }

    #[test]
    fn an_import_that_succeeds_is_not_repeated() {
        let mut attempts = 0;
        let outcome = search(|choices| {
            attempts += 1;
            Ok::<_, ()>(choices.choose(&node("a"), 0))
        });
        assert_eq!((outcome, attempts), (Ok(true), 1));
    }
}
