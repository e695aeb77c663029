//! Builds branches and loops from closures that build their bodies.

use std::collections::BTreeSet;

use migraphx_ir::op::{Body, GetTupleElem, If, While};
use migraphx_ir::{Builder, DType, Dim, Error, InsId, Result, Shape, Symbol, bail, ensure};

use super::aggregate::Kind;
use super::frontend::Frontend;
use super::growing::stack_appended;
use super::shorthand::Shorthand;
use super::{GraphBuilder, Scoped};

/// A loop of at most this many iterations is written out, which lets a target plan it whole.
const UNROLLED_ITERATIONS: usize = 32;

/// Values as the tensors that they are made of.
fn take_apart(graph: &mut GraphBuilder, values: &[InsId], kinds: &[Kind]) -> Result<Vec<InsId>> {
    let mut tensors = Vec::new();
    values.iter().zip(kinds).try_for_each(|(&value, kind)| graph.take_apart(value, kind, &mut tensors))?;
    Ok(tensors)
}

/// The kinds that both `values` and `kinds` fit.
fn joined_kinds(graph: &GraphBuilder, values: &[InsId], kinds: &[Kind]) -> Result<Vec<Kind>> {
    ensure!(values.len() == kinds.len(), "expected {} values, not {}", kinds.len(), values.len());
    values.iter().zip(kinds).map(|(&value, kind)| kind.unified(&graph.kind_of(value))).collect()
}

/// The members of tuple `id`: first values of `kinds`, then plain tensors.
fn members(graph: &mut GraphBuilder, id: InsId, kinds: &[Kind]) -> Result<Vec<InsId>> {
    let count = graph.shape_of(id).members().len();
    let mut tensors = (0..count)
        .map(|index| graph.add(GetTupleElem { index }, &[id]))
        .collect::<Result<Vec<_>>>()?
        .into_iter();
    let values =
        kinds.iter().map(|kind| graph.put_together(kind, &mut tensors)).collect::<Result<Vec<_>>>()?;
    Ok(values.into_iter().chain(tensors).collect())
}

/// The symbols that have values only inside `bodies`.
fn local_symbols(bodies: &[Body]) -> BTreeSet<Symbol> {
    let instructions = bodies.iter().flat_map(|body| body.iter());
    instructions.flat_map(|(_, instruction)| instruction.op.bound_symbols().iter().cloned()).collect()
}

fn depends_on(size: &Dim, symbols: &BTreeSet<Symbol>) -> bool {
    let mut own = BTreeSet::new();
    size.collect_symbols(&mut own);
    !own.is_disjoint(symbols)
}

/// A new symbol, noted in `binds`, for a size that may be any of `sizes`.
fn any_of(graph: &mut GraphBuilder, sizes: &[&Dim], binds: &mut Vec<Symbol>) -> Dim {
    let (min, max) = sizes
        .iter()
        .fold((i64::MAX, 0), |(min, max), size| (min.min(size.bounds().0), max.max(size.bounds().1)));
    let symbol = graph.fresh_symbol(min.max(0), max);
    binds.push(symbol.clone());
    symbol.into()
}

fn ensure_alike(a: &Shape, b: &Shape) -> Result<()> {
    ensure!(a.dtype() == b.dtype(), "a value is {} on one path and {} on another", a.dtype(), b.dtype());
    if a.rank() != b.rank() {
        bail!(
            Unsupported,
            "a value's rank must not depend on the run, but it has sizes {:?} or {:?}",
            a.dims(),
            b.dims()
        );
    }
    Ok(())
}

/// Builds the branch for a true or a false condition, and gives its results.
pub type Branch<'b, F> = &'b mut dyn FnMut(&mut F, bool) -> Result<Vec<InsId>>;

/// Why two branches do not make an `if`.
pub(crate) enum Mismatch {
    /// The branch for this value of the condition cannot be built.
    Fails(bool, Error),
    /// The results of the branches have these ranks, which differ.
    Ranks([Vec<usize>; 2]),
}

/// The results of the branch that the one element of `condition` selects. A constant condition builds only its own
/// branch, in place.
pub fn branch<F: Frontend>(frontend: &mut F, condition: InsId, build: Branch<F>) -> Result<Vec<InsId>> {
    match try_branch(frontend, condition, build)? {
        Ok(results) => Ok(results),
        Err(Mismatch::Fails(_, error)) => Err(error),
        Err(Mismatch::Ranks([first, second])) => {
            bail!(
                Unsupported,
                "a value's rank must not depend on the run, but the ranks are {first:?} or {second:?}"
            )
        }
    }
}

/// As [`branch`], but after a [`Mismatch`] the builder can go on.
pub(crate) fn try_branch<F: Frontend>(
    frontend: &mut F,
    condition: InsId,
    build: Branch<F>,
) -> Result<Result<Vec<InsId>, Mismatch>> {
    if let Some(value) = frontend.constant_scalar(condition)? {
        return build(frontend, value.to_f64() != 0.0).map(Ok);
    }
    let depth = frontend.graph().depth();
    let mut kinds: Option<Vec<Kind>> = None;
    let (mut inputs, mut branches) = (vec![condition], Vec::new());
    while branches.len() < 2 {
        let is_first = branches.is_empty();
        frontend.graph().begin_body(if is_first { "then" } else { "else" })?;
        let values = match build(frontend, is_first) {
            Ok(values) => values,
            Err(error) => {
                frontend.graph().abandon_bodies(depth);
                return Ok(Err(Mismatch::Fails(is_first, error)));
            }
        };
        let graph = frontend.graph();
        let before = kinds.unwrap_or_else(|| values.iter().map(|&value| graph.kind_of(value)).collect());
        let after = joined_kinds(graph, &values, &before)?;
        let tensors = take_apart(graph, &values, &after)?;
        let (body, captured) = graph.end_body(&tensors)?;
        inputs.extend(captured);
        branches.push(body);
        // The second branch made a value optional, so the first must give it in that form too.
        if branches[0].outputs().len() != tensors.len() {
            inputs.truncate(1);
            branches.clear();
        }
        kinds = Some(after);
    }
    let ranks = [0, 1].map(|index| Vec::from_iter(branches[index].result_shapes().iter().map(Shape::rank)));
    if ranks[0] != ranks[1] {
        return Ok(Err(Mismatch::Ranks(ranks)));
    }
    let (graph, local) = (frontend.graph(), local_symbols(&branches));
    let (mut results, mut binds) = (Vec::new(), Vec::new());
    for (a, b) in branches[0].result_shapes().iter().zip(branches[1].result_shapes()) {
        ensure_alike(a, &b)?;
        let size = |(a, b): (&Dim, &Dim)| {
            if a == b && !depends_on(a, &local) { a.clone() } else { any_of(graph, &[a, b], &mut binds) }
        };
        results.push(Shape::new(a.dtype(), a.dims().iter().zip(b.dims()).map(size)));
    }
    let tuple =
        graph.add(If { branches: [branches[0].clone(), branches[1].clone()], results, binds }, &inputs)?;
    members(graph, tuple, &kinds.unwrap_or_default()).map(Ok)
}

/// What one iteration gives.
pub struct Iteration {
    /// Whether to go on; `None` if only the trip count decides.
    pub condition: Option<InsId>,
    pub carried: Vec<InsId>,
    /// The tensors that are stacked over all iterations.
    pub scanned: Vec<InsId>,
}

/// Builds one iteration from its number, the condition that let it run, and the carried values.
pub type Step<'s, F> = &'s mut dyn FnMut(&mut F, InsId, InsId, &[InsId]) -> Result<Iteration>;

/// Repeats `step` while the scalars `trips` and `condition` allow. Gives the last carried values, then the stacks.
///
/// `known_trips` is the number of iterations, unless an iteration ends the loop early.
pub fn repeat<F: Frontend>(
    frontend: &mut F,
    [trips, condition]: [InsId; 2],
    known_trips: Option<Dim>,
    initial: &[InsId],
    step: Step<F>,
) -> Result<Vec<InsId>> {
    let mut kinds: Vec<Kind> = initial.iter().map(|&value| frontend.graph().kind_of(value)).collect();
    // The axes of the carried tensors that turned out to change, by the tensor's position.
    let mut changing = BTreeSet::new();
    loop {
        let graph = frontend.graph();
        let starts = take_apart(graph, initial, &kinds)?;
        let (mut binds, mut shapes) = (Vec::new(), Vec::new());
        for (position, &start) in starts.iter().enumerate() {
            let (shape, unbounded) = (graph.shape_of(start), [&Dim::ZERO, &i64::MAX.into()]);
            let size = |(axis, size): (usize, &Dim)| {
                if changing.contains(&(position, axis)) {
                    any_of(graph, &unbounded, &mut binds)
                } else {
                    size.clone()
                }
            };
            shapes.push(Shape::new(shape.dtype(), shape.dims().iter().enumerate().map(size)));
        }
        graph.begin_body("loop")?;
        let (number, going) =
            (graph.parameter(Shape::scalar(DType::I64))?, graph.parameter(Shape::scalar(DType::Bool))?);
        let mut parameters = shapes
            .iter()
            .map(|shape| graph.parameter(shape.clone()))
            .collect::<Result<Vec<_>>>()?
            .into_iter();
        let carried =
            kinds.iter().map(|kind| graph.put_together(kind, &mut parameters)).collect::<Result<Vec<_>>>()?;

        let next = step(frontend, number, going, &carried)?;
        let graph = frontend.graph();
        let next_kinds = joined_kinds(graph, &next.carried, &kinds)?;
        let going = graph.reshape(next.condition.unwrap_or(going), &[])?;
        let given = [vec![going], take_apart(graph, &next.carried, &next_kinds)?, next.scanned].concat();
        let (mut body, captured) = graph.end_body(&given)?;
        if next_kinds != kinds {
            (kinds, changing) = (next_kinds, BTreeSet::new());
            continue;
        }
        let (given, known_changes) = (body.result_shapes(), changing.len());
        for (position, (before, after)) in shapes.iter().zip(&given[1..]).enumerate() {
            ensure_alike(before, after)?;
            changing.extend(
                (0..before.rank())
                    .filter(|&axis| before.dims()[axis] != after.dims()[axis])
                    .map(|axis| (position, axis)),
            );
        }
        if changing.len() > known_changes {
            continue;
        }

        let mut local = local_symbols(std::slice::from_ref(&body));
        local.extend(binds.iter().cloned());
        let is_plain = initial == starts;
        let growing = if is_plain { stack_appended(&mut body, starts.len(), &local)? } else { Vec::new() };
        let given = body.result_shapes();
        let rows = match known_trips.filter(|_| next.condition.is_none()) {
            Some(trips) => trips,
            None if given.len() > 1 + shapes.len() => {
                let limit = graph.known_sizes(trips)?.map_or(i64::MAX.into(), |limit| limit[0].clone());
                any_of(graph, &[&Dim::ZERO, &limit], &mut binds)
            }
            None => Dim::ZERO,
        };
        for row in &given[1 + starts.len()..] {
            let size = |size: &Dim| {
                if depends_on(size, &local) {
                    any_of(graph, &[&Dim::ZERO, size], &mut binds)
                } else {
                    size.clone()
                }
            };
            shapes
                .push(Shape::new(row.dtype(), [rows.clone()].into_iter().chain(row.dims().iter().map(size))));
        }
        let op = While { body, carried: starts.len(), results: shapes, binds };
        let tuple = graph.add(op, &[&[trips, condition], &starts[..], &captured].concat())?;
        let mut results = members(graph, tuple, &kinds)?;
        let stacks = results.split_off(results.len() - growing.len());
        for (value, stack) in growing.iter().zip(stacks) {
            results[value.position] = value.joined(graph, starts[value.position], stack)?;
        }
        return Ok(results);
    }
}

/// Builds one step of a scan from the carried values and one row of each sequence: (carried, scanned).
pub type ScanStep<'s, F> = &'s mut dyn FnMut(&mut F, &[InsId], &[InsId]) -> Result<(Vec<InsId>, Vec<InsId>)>;

/// Runs `step` on each row of `sequences`, of which there is at least one. Gives the last carried values, then
/// the stacks. `step` must [`reach`](GraphBuilder::reach) any other value that it uses.
pub(crate) fn scan<F: Frontend>(
    frontend: &mut F,
    initial: &[InsId],
    sequences: &[InsId],
    step: ScanStep<F>,
) -> Result<Vec<InsId>> {
    let lengths: Vec<Option<Dim>> =
        sequences.iter().map(|&sequence| frontend.dims_of(sequence).first().cloned()).collect();
    let Some(Some(trips)) = lengths.first().cloned() else { bail!(Invalid, "there is nothing to scan") };
    ensure!(
        lengths.iter().all(|length| length.as_ref().is_some_and(|length| length.may_equal(&trips))),
        "the scanned inputs differ in length"
    );
    let sequences: Vec<Scoped> =
        sequences.iter().map(|&sequence| frontend.graph().scoped(sequence)).collect();
    let may_unroll = frontend.graph().may_unroll();
    let mut iterate = |frontend: &mut F, number: InsId, carried: &[InsId]| {
        let row = |&sequence: &Scoped| {
            frontend.graph().reach(sequence).and_then(|sequence| frontend.gather(sequence, 0, number))
        };
        let rows = sequences.iter().map(row).collect::<Result<Vec<_>>>()?;
        step(frontend, carried, &rows)
    };
    if let Some(count) =
        trips.as_usize().filter(|count| (1..=UNROLLED_ITERATIONS).contains(count) && may_unroll)
    {
        let (mut carried, mut stacks) = (initial.to_vec(), Vec::<Vec<InsId>>::new());
        for number in 0..count {
            let number = frontend.size_value(number, DType::I64)?;
            let (next, scanned) = iterate(frontend, number, &carried)?;
            ensure!(
                next.len() == carried.len(),
                "expected {} carried values, not {}",
                carried.len(),
                next.len()
            );
            stacks.resize(scanned.len(), Vec::new());
            for (stack, row) in stacks.iter_mut().zip(scanned) {
                stack.push(row);
            }
            carried = next;
        }
        return carried
            .into_iter()
            .map(Ok)
            .chain(stacks.iter().map(|rows| frontend.stack(rows, 0)))
            .collect();
    }
    let limits = [frontend.size_value(&trips, DType::I64)?, frontend.scalar(DType::Bool, 1)?];
    repeat(frontend, limits, Some(trips), initial, &mut |frontend, number, _, carried| {
        let (carried, scanned) = iterate(frontend, number, carried)?;
        Ok(Iteration { condition: None, carried, scanned })
    })
}
