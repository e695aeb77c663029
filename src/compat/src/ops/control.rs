//! Operators that run modules, or the application's code.

use std::collections::BTreeSet;

use migraphx_import::builder::control::{Iteration, branch, repeat};
use migraphx_import::builder::{Frontend, Shorthand};
use migraphx_ir::op::{Broadcast, Custom, Registered};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Shape, bail, ensure, error};

use super::Kind::{self, Int, Ints, Text};
use super::Strides::{AsBuilt, By, LikeInput};
use super::node::{Lowered, Node, Outcome, one};
use super::{Row, row};
use crate::shapes::ScalarShapes;
use crate::source::SourceProgram;

fn modules<const N: usize>(node: &Node) -> Result<[usize; N]> {
    let given = &node.instruction.modules;
    given.as_slice().try_into().map_err(|_| error!(Invalid, "takes {N} modules, not {}", given.len()))
}

/// The parameters of `module` in the order of their names, without those for result buffers.
fn by_name(source: &SourceProgram, module: usize) -> Vec<usize> {
    let mut parameters =
        Vec::from_iter(source.parameters(module).filter(|(_, name)| !name.contains("#output_")));
    parameters.sort_by_key(|&(_, name)| name);
    parameters.into_iter().map(|(instruction, _)| instruction).collect()
}

/// The results of `module` for `inputs`, matched by name. With `per_element`, its scalars stand for whole tensors.
fn call(node: &mut Node, module: usize, inputs: &[InsId], per_element: bool) -> Result<Vec<InsId>> {
    let parameters = by_name(node.lowerer.source, module);
    ensure!(
        parameters.len() == inputs.len(),
        "its module takes {} inputs, not {}",
        parameters.len(),
        inputs.len()
    );
    let mut spread = None;
    if per_element {
        ensure!(!inputs.is_empty(), "needs an input");
        node.same_sizes(inputs)?;
        spread = Some(node.dims_of(inputs[0]));
    }
    node.lowerer.inline(
        module,
        &Vec::from_iter(parameters.into_iter().zip(inputs.iter().copied())),
        spread.as_deref(),
    )
}

fn call_only_module(node: &mut Node) -> Outcome {
    let ([module], inputs, name) = (modules(node)?, node.all_inputs()?, &node.operation.name);
    match call(node, module, &inputs, name == "pointwise")? {
        results if results.len() == 1 && name != "run_on_target" => Ok(Lowered::Tensor(results[0])),
        results => Ok(Lowered::tuple(results)),
    }
}

fn fused_concat(node: &mut Node) -> Outcome {
    let Some((&last, pieces)) = node.instruction.modules.split_last() else {
        bail!(Invalid, "needs modules")
    };
    let (mut inputs, mut results) = (node.all_inputs()?.into_iter(), Vec::new());
    for &piece in pieces {
        let own = Vec::from_iter(inputs.by_ref().take(by_name(node.lowerer.source, piece).len()));
        results.extend(call(node, piece, &own, true)?);
    }
    let whole = node.add_op(node.op_named("concat")?, &results)?;
    let results = call(node, last, &Vec::from_iter([whole].into_iter().chain(inputs)), true)?;
    one(results.first().copied().ok_or_else(|| error!(Invalid, "its last module has no result")))
}

fn choose(node: &mut Node) -> Outcome {
    let (branches, source, condition) = (modules::<2>(node)?, node.lowerer.source, node.input(0)?);
    let names: BTreeSet<&str> =
        branches.iter().flat_map(|&module| source.parameters(module)).map(|(_, name)| name).collect();
    ensure!(node.arity() == 1 + names.len(), "takes {} inputs, not {}", 1 + names.len(), node.arity());
    let results = branch(node, condition, &mut |node, is_true| {
        let module = branches[usize::from(!is_true)];
        let argument = |(instruction, name): (usize, &str)| {
            Ok((instruction, node.input(1 + names.range(..name).count())?))
        };
        let arguments = source.parameters(module).map(argument).collect::<Result<Vec<_>>>()?;
        node.lowerer.inline(module, &arguments, None)
    });
    results.map(Lowered::tuple)
}

/// `built`, a tuple, with a scalar wherever the first module gives one among its results from `skipped` on.
fn keep_scalars(node: &Node, built: Shape, skipped: usize) -> Result<Shape> {
    let source = node.lowerer.source;
    let given = source
        .outputs(node.instruction.modules[0])
        .into_iter()
        .skip(skipped)
        .map(|output| &source.instructions[output].shape);
    let member = |(built, given): (&Shape, &Shape)| {
        if given.is_migraphx_scalar() && built.dims() == given.dims() {
            given.clone()
        } else {
            built.standard()
        }
    };
    Ok(Shape::tuple(built.members().iter().zip(given).map(member).collect()))
}

/// The body's parameters as (iteration, condition, carried…). A saved file may have them last to first.
fn loop_parameters(node: &Node, body: usize) -> Result<Vec<usize>> {
    let source = node.lowerer.source;
    let fits = |parameters: &Vec<usize>| {
        let agrees = |(index, &parameter): (usize, &usize)| {
            let (own, Ok(given)) = (&source.instructions[parameter].shape, node.input_shape(index)) else {
                return false;
            };
            own.dtype() == given.dtype() && own.may_have_dims(given.dims())
        };
        parameters.len() == node.arity() && parameters.iter().enumerate().all(agrees)
    };
    let declared = &source.modules[body].parameters;
    let found = [declared.clone(), declared.iter().rev().copied().collect()].into_iter().find(fits);
    found.ok_or_else(|| {
        error!(Invalid, "the body's parameters do not match the trip count, condition and carried values")
    })
}

fn run_loop(node: &mut Node) -> Outcome {
    let ([body], inputs) = (modules(node)?, node.all_inputs()?);
    let [trips, condition, initial @ ..] = inputs.as_slice() else {
        bail!(Invalid, "needs a trip count and a condition")
    };
    let (parameters, limits) =
        (loop_parameters(node, body)?, [node.reshape(*trips, &[])?, node.reshape(*condition, &[])?]);
    let mut results = repeat(node, limits, None, initial, &mut |node, number, going, carried| {
        let values = [number, going].into_iter().chain(carried.iter().copied());
        let mut results =
            node.lowerer.inline(body, &Vec::from_iter(parameters.iter().copied().zip(values)), None)?;
        ensure!(
            results.len() > carried.len(),
            "the body must give a condition and {} carried values",
            carried.len()
        );
        let scanned = results.split_off(1 + carried.len());
        Ok(Iteration { condition: Some(results[0]), carried: results.split_off(1), scanned })
    })?;
    let (rows, directions) = (Dim::from(node.int("max_iterations")?), node.ints("scan_output_directions")?);
    for (index, stack) in results[initial.len()..].iter_mut().enumerate() {
        // Rows that no iteration reached are read from one more row, of zeros.
        let (reached, mut source) = (node.dims_of(*stack)[0].clone(), node.iota(DType::I64, &rows, 0)?);
        if directions.get(index) == Some(&1) {
            source = node.sub(limits[0], source).and_then(|after| node.sub(after, 1.0))?;
        }
        let (is_before, within) = (node.less(source, 0.0)?, node.minimum(source, &reached)?);
        let (source, padded) = (
            node.where_(is_before, &reached, within)?,
            node.pad_axis(*stack, 0, [Dim::ZERO, Dim::ONE], 0.0)?,
        );
        *stack = node.gather(padded, 0, source)?;
    }
    Ok(Lowered::tuple(results))
}

/// The results of the first of `candidates` whose flag is 1, found by halving so that branches nest little.
fn run_selected(node: &mut Node, candidates: &[(usize, Dim)]) -> Result<Vec<InsId>> {
    let source = node.lowerer.source;
    if let [(module, _)] = candidates {
        let mut inputs = Vec::new();
        for (index, parameter) in by_name(source, *module).into_iter().enumerate() {
            // Only inputs of exactly these sizes pass, which refuses those that no module takes.
            let (x, wanted) = (node.input(index)?, &source.instructions[parameter].shape);
            let exact = Broadcast { axis: 0, out_lens: wanted.dims().to_vec(), out_dyn_dims: Vec::new() };
            inputs.push(if wanted.is_fixed() { node.add(exact, &[x])? } else { x });
        }
        return call(node, *module, &inputs, false);
    }
    let (early, late) = candidates.split_at(candidates.len() / 2);
    let is_early = node.size_value(early.iter().fold(Dim::ZERO, |sum, (_, fits)| sum + fits), DType::I64)?;
    branch(node, is_early, &mut |node, is_true| run_selected(node, if is_true { early } else { late }))
}

fn select_module(node: &mut Node) -> Outcome {
    let (source, mut candidates) = (node.lowerer.source, Vec::new());
    for &module in &node.instruction.modules {
        let mut fits = Dim::ONE;
        for (index, parameter) in by_name(source, module).into_iter().enumerate() {
            let (given, wanted) = (node.input(index)?, source.instructions[parameter].shape.dims());
            let pairs =
                node.dims_of(given).into_iter().zip(wanted).filter(|(_, wanted)| wanted.as_const().is_some());
            fits = pairs.fold(fits, |fits, (given, wanted)| fits * given.is_equal(wanted));
        }
        candidates.extend((fits.bounds().1 > 0).then_some((module, fits)));
    }
    ensure!(!candidates.is_empty(), "no module takes inputs of these sizes");
    run_selected(node, &candidates).map(Lowered::tuple)
}

pub(super) fn custom(node: &mut Node, registered: Registered) -> Outcome {
    let (mut inputs, mut buffers, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..node.arity() {
        let (producer, x) = (node.producer(index)?, node.input(index)?);
        let is_buffer = producer.operator.name() == "allocate" && producer.shape.is_fixed();
        let x = if producer.shape.is_migraphx_scalar() { node.reshape(x, &[])? } else { x };
        shapes.push(if is_buffer { producer.shape.to_ir() } else { node.shape_of(x).standard() });
        buffers.push(is_buffer.then(|| producer.shape.to_ir()));
        inputs.extend((!is_buffer).then_some(x));
    }
    let result = registered.operator.shape(&shapes)?.standard();
    if !result.is_fixed() || result.is_tuple() {
        bail!(Unsupported, "a custom operator must give one tensor of fixed sizes, not {{{result}}}");
    }
    Ok(Lowered::Tensor(node.members::<1>(Custom { registered, buffers, result }, &inputs)?[0]))
}

const AXES: (&str, Kind) = ("axes", Ints(&[]));

pub(super) const ROWS: &[Row] = &[
    row("if", &[], choose, By(|node, built| keep_scalars(node, built, 0))),
    row(
        "loop",
        &[("max_iterations", Int(10)), ("scan_output_directions", Ints(&[]))],
        run_loop,
        By(|node, built| keep_scalars(node, built, 1)),
    ),
    row("select_module", &[("output_dyn_shapes", Kind::Shape)], select_module, AsBuilt),
    row("pointwise", &[], call_only_module, AsBuilt),
    row("run_on_target", &[("target_id", Int(0))], call_only_module, AsBuilt),
    row("group", &[("tag", Text(""))], call_only_module, AsBuilt),
    row("fused_reduce", &[AXES], call_only_module, AsBuilt),
    row("split_fused_reduce", &[AXES, ("assign", Text("assign_none"))], call_only_module, AsBuilt),
    row("fused_concat", &[("axis", Int(0))], fused_concat, LikeInput),
];
