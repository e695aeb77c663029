//! Tree ensembles: the one operator of opset 5, and the regressor and the classifier from before it.

use std::collections::{HashMap, HashSet};

use migraphx_ir::{Binary, Builder, InsId, Result, bail, ensure, error};

use super::forest::{Branch, Child, Forest, Test};
use super::{best_label, both_classes, labels, numbers, post_transform, samples, transform};
use crate::builder::Shorthand;
use crate::onnx::ops::{Node, Outputs, Table, one};

/// In the order of their codes.
const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];
const TRANSFORMS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

fn name_of(code: i64, names: &[&'static str], what: &str) -> Result<&'static str> {
    names.get(code as usize).copied().ok_or_else(|| error!(Invalid, "{what} has no code {code}"))
}

fn test(mode: &str, value: f64) -> Result<Test> {
    Ok(match mode {
        "BRANCH_LEQ" => Test::AtMost(value),
        "BRANCH_LT" => Test::Below(value),
        "BRANCH_GTE" => Test::AtLeast(value),
        "BRANCH_GT" => Test::Above(value),
        "BRANCH_EQ" => Test::OneOf(vec![value]),
        "BRANCH_NEQ" => Test::Differs(value),
        _ => bail!(Invalid, "{mode} is not a mode of a node"),
    })
}

/// The attributes `prefix` + each of `names`, which must have `len` integers each.
fn lists<'a, const N: usize>(
    node: &Node<'a, '_>,
    prefix: &str,
    names: [&str; N],
    len: usize,
) -> Result<[&'a [i64]; N]> {
    let mut lists = [&[][..]; N];
    for (list, name) in lists.iter_mut().zip(names) {
        *list = node.ints(&format!("{prefix}_{name}"))?.unwrap_or_default();
        ensure!(list.len() == len, "{prefix}_{name} has {} values, not {len}", list.len());
    }
    Ok(lists)
}

fn passes_nan(node: &Node, index: usize) -> Result<bool> {
    Ok(node
        .ints("nodes_missing_value_tracks_true")?
        .and_then(|flags| flags.get(index))
        .is_some_and(|&flag| flag != 0))
}

fn aggregated(node: &mut Node, forest: &Forest, function: &str) -> Result<InsId> {
    let x = samples(node)?;
    match function {
        "SUM" => forest.apply(node, x, Binary::Add),
        "AVERAGE" => {
            forest.apply(node, x, Binary::Add).and_then(|sum| node.div(sum, forest.roots.len() as f64))
        }
        "MIN" => forest.apply(node, x, Binary::Min),
        "MAX" => forest.apply(node, x, Binary::Max),
        _ => bail!(Invalid, "aggregate_function must be one of {AGGREGATES:?}, not {function}"),
    }
}

/// Trees as opsets before 5 list them: each node under the id of its tree and its own, the root first. The names of
/// the leaves' attributes start with `prefix`.
fn forest_by_ids(node: &Node, prefix: &str, columns: usize) -> Result<Forest> {
    let (modes, values) = (node.texts("nodes_modes")?.unwrap_or_default(), numbers(node, "nodes_values")?);
    ensure!(values.len() == modes.len(), "nodes_values has {} values, not {}", values.len(), modes.len());
    let names = ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"];
    let [trees, ids, features, passed, failed] = lists(node, "nodes", names, modes.len())?;

    let mut forest =
        Forest { branches: Vec::new(), roots: Vec::new(), leaves: 0, columns, weights: Vec::new() };
    let (mut by_id, mut seen_trees) = (HashMap::new(), HashSet::new());
    for (index, mode) in modes.iter().enumerate() {
        let child =
            if mode == "LEAF" { Child::Leaf(forest.leaves) } else { Child::Branch(index - forest.leaves) };
        forest.leaves += usize::from(mode == "LEAF");
        by_id.insert((trees[index], ids[index]), child);
        forest.roots.extend(seen_trees.insert(trees[index]).then_some(child));
    }
    let find = |tree: i64, id: i64| {
        by_id.get(&(tree, id)).copied().ok_or_else(|| error!(Invalid, "tree {tree} has no node {id}"))
    };
    for (index, mode) in modes.iter().enumerate().filter(|(_, mode)| *mode != "LEAF") {
        forest.branches.push(Branch {
            feature: features[index],
            test: test(mode, values[index])?,
            passes_nan: passes_nan(node, index)?,
            children: [find(trees[index], passed[index])?, find(trees[index], failed[index])?],
        });
    }
    let weights = numbers(node, &format!("{prefix}_weights"))?;
    let [trees, ids, targets] = lists(node, prefix, ["treeids", "nodeids", "ids"], weights.len())?;
    for (index, weight) in weights.into_iter().enumerate() {
        // Old converters wrote weights for branches too, which no sample ends at.
        if let Child::Leaf(leaf) = find(trees[index], ids[index])? {
            forest.weights.push((leaf, targets[index] as usize, weight));
        }
    }
    Ok(forest)
}

fn plus_base(node: &mut Node, scores: InsId, base: &[f64]) -> Result<InsId> {
    if base.is_empty() {
        return Ok(scores);
    }
    let base = node.vector(node.dtype_of(scores), base.iter().copied())?;
    node.plus(scores, base)
}

fn regress(node: &mut Node) -> Outputs {
    let forest = forest_by_ids(node, "target", node.positive("n_targets")?)?;
    let scores = aggregated(node, &forest, node.text("aggregate_function", "SUM")?)?;
    let scores = plus_base(node, scores, &numbers(node, "base_values")?)?;
    one(post_transform(node, scores))
}

fn classify(node: &mut Node) -> Outputs {
    let (labels, base) = (labels(node, "classlabels_int64s")?, numbers(node, "base_values")?);
    let mut forest = forest_by_ids(node, "class", labels.len())?;
    let scored: HashSet<usize> = forest.weights.iter().map(|&(_, class, _)| class).collect();
    let scores = if labels.len() == 2 && scored.len() == 1 {
        // The weights are for the second class, whichever they name: its probability, or a margin around 0.
        let is_probability = node.text("post_transform", "NONE")? == "NONE"
            && forest.weights.iter().all(|&(.., weight)| weight >= 0.0);
        forest.columns = 1;
        for (_, class, _) in &mut forest.weights {
            *class = 0;
        }
        let sum = aggregated(node, &forest, "SUM")?;
        let second = plus_base(node, sum, &base[..base.len().min(1)])?;
        both_classes(node, second, f64::from(is_probability))?
    } else {
        aggregated(node, &forest, "SUM").and_then(|sums| plus_base(node, sums, &base))?
    };
    Ok(vec![best_label(node, labels, scores)?, post_transform(node, scores)?])
}

fn ensemble(node: &mut Node) -> Outputs {
    let values = |name: &str| node.tensor(name)?.map_or(Ok(Vec::new()), |tensor| tensor.to_f64());
    let (modes, bounds, weights) = (values("nodes_modes")?, values("nodes_splits")?, values("leaf_weights")?);
    ensure!(bounds.len() == modes.len(), "nodes_splits has {} values, not {}", bounds.len(), modes.len());
    let names = ["featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"];
    let [features, passed, passed_is_leaf, failed, failed_is_leaf] =
        lists(node, "nodes", names, modes.len())?;
    let [targets] = lists(node, "leaf", ["targetids"], weights.len())?;
    let child = |id: i64, is_leaf: i64| {
        if is_leaf == 0 { Child::Branch(id as usize) } else { Child::Leaf(id as usize) }
    };

    // The set of each BRANCH_MEMBER node in turn ends with a NaN.
    let members = values("membership_values")?;
    let mut sets = members.split(|value| value.is_nan());
    let mut branches = Vec::new();
    for (index, &mode) in modes.iter().enumerate() {
        let test = match name_of(mode as i64, &MODES, "nodes_modes")? {
            "BRANCH_MEMBER" => Test::OneOf(sets.next().unwrap_or_default().to_vec()),
            mode => test(mode, bounds[index])?,
        };
        let children =
            [child(passed[index], passed_is_leaf[index]), child(failed[index], failed_is_leaf[index])];
        branches.push(Branch {
            feature: features[index],
            test,
            passes_nan: passes_nan(node, index)?,
            children,
        });
    }
    let forest = Forest {
        branches,
        roots: node.counts("tree_roots")?.unwrap_or_default().into_iter().map(Child::Branch).collect(),
        leaves: weights.len(),
        columns: node.positive("n_targets")?,
        weights: (0..weights.len()).map(|leaf| (leaf, targets[leaf] as usize, weights[leaf])).collect(),
    };
    let function = name_of(node.int("aggregate_function", 1)?, &AGGREGATES, "aggregate_function")?;
    let scores = aggregated(node, &forest, function)?;
    let scores =
        transform(node, scores, name_of(node.int("post_transform", 0)?, &TRANSFORMS, "post_transform")?)?;
    one(node.cast(scores, node.dtype_of(node.input(0)?)))
}

pub(in crate::onnx::ops) const TABLE: Table =
    &[("TreeEnsemble", ensemble), ("TreeEnsembleClassifier", classify), ("TreeEnsembleRegressor", regress)];
