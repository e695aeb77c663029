//! Operators that run modules, or the application's code.

use std::collections::BTreeSet;

use migraphx_ir::listing::Listing;
use migraphx_ir::op::{Broadcast, Custom, Registered};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Shape, bail, ensure, error};

use super::catalog::Kind::{self, Int, Ints, Text};
use super::catalog::Strides::{AsBuilt, By, LikeInput};
use super::catalog::{Row, row};
use super::site::{Held, Outcome, Site, one};
use crate::builder::control::{Iteration, branch, repeat};
use crate::builder::{Frontend, Shorthand};

fn modules<const N: usize>(site: &Site) -> Result<[usize; N]> {
    let given = &site.entry.modules;
    given.as_slice().try_into().map_err(|_| error!(Invalid, "takes {N} modules, not {}", given.len()))
}

/// The parameters of `module` in the order of their names, without those for result buffers.
fn by_name(listing: &Listing, module: usize) -> Vec<usize> {
    let mut parameters =
        Vec::from_iter(listing.parameters(module).filter(|(_, name)| !name.contains("#output_")));
    parameters.sort_by_key(|&(_, name)| name);
    parameters.into_iter().map(|(entry, _)| entry).collect()
}

/// The results of `module` for `inputs`, matched by name. With `per_element`, its scalars stand for whole tensors.
fn call(site: &mut Site, module: usize, inputs: &[InsId], per_element: bool) -> Result<Vec<InsId>> {
    let parameters = by_name(site.lowerer.listing, module);
    ensure!(
        parameters.len() == inputs.len(),
        "its module takes {} inputs, not {}",
        parameters.len(),
        inputs.len()
    );
    let mut spread = None;
    if per_element {
        ensure!(!inputs.is_empty(), "needs an input");
        site.same_sizes(inputs)?;
        spread = Some(site.dims_of(inputs[0]));
    }
    site.lowerer.inline(
        module,
        &Vec::from_iter(parameters.into_iter().zip(inputs.iter().copied())),
        spread.as_deref(),
    )
}

fn call_only_module(site: &mut Site) -> Outcome {
    let ([module], inputs, name) = (modules(site)?, site.all_inputs()?, &site.operation.name);
    match call(site, module, &inputs, name == "pointwise")? {
        results if results.len() == 1 && name != "run_on_target" => Ok(Held::Tensor(results[0])),
        results => Ok(Held::tuple(results)),
    }
}

fn fused_concat(site: &mut Site) -> Outcome {
    let Some((&last, pieces)) = site.entry.modules.split_last() else { bail!(Invalid, "needs modules") };
    let (mut inputs, mut joined) = (site.all_inputs()?.into_iter(), Vec::new());
    for &piece in pieces {
        let own = Vec::from_iter(inputs.by_ref().take(by_name(site.lowerer.listing, piece).len()));
        joined.extend(call(site, piece, &own, true)?);
    }
    let whole = site.add_op(site.op_named("concat")?, &joined)?;
    let results = call(site, last, &Vec::from_iter([whole].into_iter().chain(inputs)), true)?;
    one(results.first().copied().ok_or_else(|| error!(Invalid, "its last module has no result")))
}

fn choose(site: &mut Site) -> Outcome {
    let (branches, listing, condition) = (modules::<2>(site)?, site.lowerer.listing, site.input(0)?);
    let names: BTreeSet<&str> =
        branches.iter().flat_map(|&module| listing.parameters(module)).map(|(_, name)| name).collect();
    ensure!(site.arity() == 1 + names.len(), "takes {} inputs, not {}", 1 + names.len(), site.arity());
    let results = branch(site, condition, &mut |site, is_true| {
        let module = branches[usize::from(!is_true)];
        let argument =
            |(entry, name): (usize, &str)| Ok((entry, site.input(1 + names.range(..name).count())?));
        let arguments = listing.parameters(module).map(argument).collect::<Result<Vec<_>>>()?;
        site.lowerer.inline(module, &arguments, None)
    });
    results.map(Held::tuple)
}

/// `built`, a tuple, with a scalar wherever the first module gives one among its results from `skipped` on.
fn keep_scalars(site: &Site, built: Shape, skipped: usize) -> Result<Shape> {
    let listing = site.lowerer.listing;
    let given = listing
        .outputs(site.entry.modules[0])
        .into_iter()
        .skip(skipped)
        .map(|output| &listing.entries[output].shape);
    let member = |(built, given): (&Shape, &Shape)| {
        if given.is_listed_scalar() && built.dims() == given.dims() {
            given.clone()
        } else {
            built.standard()
        }
    };
    Ok(Shape::tuple(built.members().iter().zip(given).map(member).collect()))
}

/// The body's parameters as (iteration, condition, carried…). A saved file may have them last to first.
fn loop_parameters(site: &Site, body: usize) -> Result<Vec<usize>> {
    let listing = site.lowerer.listing;
    let fits = |parameters: &Vec<usize>| {
        let agrees = |(index, &parameter): (usize, &usize)| {
            let (own, Ok(given)) = (&listing.entries[parameter].shape, site.listed(index)) else {
                return false;
            };
            own.dtype() == given.dtype() && own.may_have_dims(given.dims())
        };
        parameters.len() == site.arity() && parameters.iter().enumerate().all(agrees)
    };
    let declared = &listing.modules[body].parameters;
    let found = [declared.clone(), declared.iter().rev().copied().collect()].into_iter().find(fits);
    found.ok_or_else(|| {
        error!(Invalid, "the body's parameters do not match the trip count, condition and carried values")
    })
}

fn run_loop(site: &mut Site) -> Outcome {
    let ([body], inputs) = (modules(site)?, site.all_inputs()?);
    let [trips, condition, initial @ ..] = inputs.as_slice() else {
        bail!(Invalid, "needs a trip count and a condition")
    };
    let (parameters, limits) =
        (loop_parameters(site, body)?, [site.reshape(*trips, &[])?, site.reshape(*condition, &[])?]);
    let mut results = repeat(site, limits, None, initial, &mut |site, number, going, carried| {
        let values = [number, going].into_iter().chain(carried.iter().copied());
        let mut results =
            site.lowerer.inline(body, &Vec::from_iter(parameters.iter().copied().zip(values)), None)?;
        ensure!(
            results.len() > carried.len(),
            "the body must give a condition and {} carried values",
            carried.len()
        );
        let scanned = results.split_off(1 + carried.len());
        Ok(Iteration { condition: Some(results[0]), carried: results.split_off(1), scanned })
    })?;
    let (rows, directions) = (Dim::from(site.int("max_iterations")?), site.ints("scan_output_directions")?);
    for (index, stack) in results[initial.len()..].iter_mut().enumerate() {
        // Rows that no iteration reached are read from one more row, of zeros.
        let (reached, mut source) = (site.dims_of(*stack)[0].clone(), site.iota(DType::I64, &rows, 0)?);
        if directions.get(index) == Some(&1) {
            source = site.sub(limits[0], source).and_then(|after| site.sub(after, 1.0))?;
        }
        let (is_before, within) = (site.less(source, 0.0)?, site.minimum(source, &reached)?);
        let (source, padded) = (
            site.where_(is_before, &reached, within)?,
            site.pad_axis(*stack, 0, [Dim::ZERO, Dim::ONE], 0.0)?,
        );
        *stack = site.gather(padded, 0, source)?;
    }
    Ok(Held::tuple(results))
}

/// The results of the first of `candidates` whose flag is 1, found by halving so that branches nest little.
fn run_selected(site: &mut Site, candidates: &[(usize, Dim)]) -> Result<Vec<InsId>> {
    let listing = site.lowerer.listing;
    if let [(module, _)] = candidates {
        let mut inputs = Vec::new();
        for (index, parameter) in by_name(listing, *module).into_iter().enumerate() {
            // Only inputs of exactly these sizes pass, which refuses those that no module takes.
            let (x, wanted) = (site.input(index)?, &listing.entries[parameter].shape);
            let exact = Broadcast { axis: 0, out_lens: wanted.dims().to_vec(), out_dyn_dims: Vec::new() };
            inputs.push(if wanted.is_fixed() { site.add(exact, &[x])? } else { x });
        }
        return call(site, *module, &inputs, false);
    }
    let (early, late) = candidates.split_at(candidates.len() / 2);
    let is_early = site.size_value(early.iter().fold(Dim::ZERO, |sum, (_, fits)| sum + fits), DType::I64)?;
    branch(site, is_early, &mut |site, is_true| run_selected(site, if is_true { early } else { late }))
}

fn select_module(site: &mut Site) -> Outcome {
    let (listing, mut candidates) = (site.lowerer.listing, Vec::new());
    for &module in &site.entry.modules {
        let mut fits = Dim::ONE;
        for (index, parameter) in by_name(listing, module).into_iter().enumerate() {
            let (given, wanted) = (site.input(index)?, listing.entries[parameter].shape.dims());
            let pairs =
                site.dims_of(given).into_iter().zip(wanted).filter(|(_, wanted)| wanted.as_const().is_some());
            fits = pairs.fold(fits, |fits, (given, wanted)| fits * given.is_equal(wanted));
        }
        candidates.extend((fits.bounds().1 > 0).then_some((module, fits)));
    }
    ensure!(!candidates.is_empty(), "no module takes inputs of these sizes");
    run_selected(site, &candidates).map(Held::tuple)
}

pub(super) fn custom(site: &mut Site, registered: Registered) -> Outcome {
    let (mut inputs, mut buffers, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..site.arity() {
        let (producer, x) = (site.producer(index)?, site.input(index)?);
        let is_buffer = producer.action.name() == "allocate" && producer.shape.is_fixed();
        let x = if producer.shape.is_listed_scalar() { site.reshape(x, &[])? } else { x };
        shapes.push(if is_buffer { producer.shape.unlisted() } else { site.shape_of(x).standard() });
        buffers.push(is_buffer.then(|| producer.shape.unlisted()));
        inputs.extend((!is_buffer).then_some(x));
    }
    let result = registered.operator.shape(&shapes)?.standard();
    if !result.is_fixed() || result.is_tuple() {
        bail!(Unsupported, "a custom operator must give one tensor of fixed sizes, not {{{result}}}");
    }
    Ok(Held::Tensor(site.members::<1>(Custom { registered, buffers, result }, &inputs)?[0]))
}

const AXES: (&str, Kind) = ("axes", Ints(&[]));

pub(super) const ROWS: &[Row] = &[
    row("if", &[], choose, By(|site, built| keep_scalars(site, built, 0))),
    row(
        "loop",
        &[("max_iterations", Int(10)), ("scan_output_directions", Ints(&[]))],
        run_loop,
        By(|site, built| keep_scalars(site, built, 1)),
    ),
    row("select_module", &[("output_dyn_shapes", Kind::Shape)], select_module, AsBuilt),
    row("pointwise", &[], call_only_module, AsBuilt),
    row("run_on_target", &[("target_id", Int(0))], call_only_module, AsBuilt),
    row("group", &[("tag", Text(""))], call_only_module, AsBuilt),
    row("fused_reduce", &[AXES], call_only_module, AsBuilt),
    row("split_fused_reduce", &[AXES, ("assign", Text("assign_none"))], call_only_module, AsBuilt),
    row("fused_concat", &[("axis", Int(0))], fused_concat, LikeInput),
];
