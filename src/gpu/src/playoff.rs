//! Decides between solutions by the time of the whole plan.
//!
//! Timed alone, a kernel finds its weights in L2 and overlaps only with itself. Among its real neighbours another one
//! may be quicker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use migraphx_ir::{ErrorKind, Result};

use crate::kernels::Ready;
use crate::meter::Meter;
use crate::plan::GpuPlan;
use crate::rehearsal::Stage;
use crate::trial::Turn;
use crate::{GpuBackend, lock};

/// A challenger must win this many rounds before it loses that many, which chance does once in a hundred times.
const WINS: usize = 9;
const LOSSES: usize = 2;
/// The time that one compile may spend, on all its modules.
const BUDGET: Duration = Duration::from_secs(10);

/// A solution for each task; `None` falls back.
pub type Lineup = Vec<Option<Arc<Ready>>>;
pub type Planning<'a> = &'a dyn Fn(&Lineup) -> Result<GpuPlan>;

/// The tasks that have one problem, and its solutions in the order of their times alone. The lineup has the first.
pub struct Field {
    pub tasks: Vec<usize>,
    pub finalists: Vec<Arc<Ready>>,
}

fn is_quicker(backend: &GpuBackend, challenger: &GpuPlan, holder: &GpuPlan) -> Result<bool> {
    let stage = Stage::new(backend, [challenger, holder])?;
    let sides = [stage.rehearse(challenger)?, stage.rehearse(holder)?];
    let (mut wins, mut losses) = (0, 0);
    while wins < WINS && losses < LOSSES {
        let (_turn, mut times) = (Turn::take(backend)?, [Duration::ZERO; 2]);
        // They take turns to go first, since the device's clock drifts.
        for side in [wins + losses, wins + losses + 1].map(|count| count % 2) {
            times[side] = sides[side].time(1)?;
        }
        *if times[0] < times[1] { &mut wins } else { &mut losses } += 1;
    }
    Ok(wins == WINS)
}

/// The position of each field's winner. Every second finalist challenges before any third, while the budget lasts.
pub fn winners(
    backend: &GpuBackend,
    plan: Planning,
    mut lineup: Lineup,
    fields: &[Field],
) -> Result<Vec<usize>> {
    let challenges_of = |(at, field): (usize, &Field)| (1..field.finalists.len()).map(move |rank| (rank, at));
    let mut challenges = Vec::from_iter(fields.iter().enumerate().flat_map(challenges_of));
    challenges.sort();
    let (spent, mut meter) = (&backend.state.playoff_time, Meter::new("playoff", challenges.len()));
    let (mut winners, mut holder) = (vec![0; fields.len()], plan(&lineup)?);
    for (done, &(rank, at)) in (1..).zip(&challenges).take_while(|_| *lock(spent) < BUDGET) {
        let (began, mut changed) = (Instant::now(), lineup.clone());
        fields[at].tasks.iter().for_each(|&task| changed[task] = Some(fields[at].finalists[rank].clone()));
        let challenger = plan(&changed)?;
        match is_quicker(backend, &challenger, &holder) {
            Ok(true) => (winners[at], holder, lineup) = (rank, challenger, changed),
            Err(why) if why.kind() != ErrorKind::OutOfMemory => return Err(why),
            _ => {}
        }
        *lock(spent) += began.elapsed();
        meter.reach(done)?;
    }
    Ok(winners)
}
