//! Einsum, as a chain of matrix products.

use migraphx_ir::op::{Dot, Step};
use migraphx_ir::{Builder, Dim, InsId, Reduction, Result, ensure};

use crate::builder::{GraphBuilder, Shorthand};

/// A letter's code, or for the axes that an ellipsis covers -1, -2, … from the last.
type Label = i32;

/// A tensor with a label on each axis.
struct Term {
    value: InsId,
    labels: Vec<Label>,
}

/// The labels that `text` spells, where `ellipsis(letters)` is how many axes its ellipsis covers.
fn labels(text: &str, ellipsis: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) =
        text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let tail = after.unwrap_or("");
    ensure!(
        before.chars().chain(tail.chars()).all(|letter| letter.is_ascii_alphabetic()),
        "\"{text}\" is not a term of an equation"
    );
    let covered = after.map_or(0, |_| ellipsis(before.len() + tail.len())) as Label;
    Ok(before.bytes().map(Label::from).chain(-covered..0).chain(tail.bytes().map(Label::from)).collect())
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn size(&self, graph: &GraphBuilder, label: Label) -> Dim {
        self.axis(label).map_or(Dim::ONE, |axis| graph.dims_of(self.value)[axis].clone())
    }

    /// The tensor with its axes in the order of `labels`, which are all its own.
    fn arranged(&self, graph: &mut GraphBuilder, labels: &[Label]) -> Result<InsId> {
        graph.transpose(self.value, &Vec::from_iter(labels.iter().filter_map(|&label| self.axis(label))))
    }

    /// Takes the diagonal wherever a label repeats, and sums over the labels that are not `needed`.
    fn reduced(mut self, graph: &mut GraphBuilder, needed: &[Label]) -> Result<Self> {
        while let Some(second) =
            (0..self.labels.len()).find(|&axis| self.axis(self.labels[axis]) != Some(axis))
        {
            let (label, first) = (self.labels[second], self.axis(self.labels[second]).unwrap_or(0));
            let order = Vec::from_iter(
                (0..self.labels.len()).filter(|axis| ![first, second].contains(axis)).chain([first, second]),
            );
            let moved = graph.transpose(self.value, &order)?;
            let mut dims = graph.dims_of(moved);
            let square = dims.split_off(dims.len() - 2);
            ensure!(square[0].may_equal(&square[1]), "a repeated label has sizes {square:?}");
            let flat = graph.reshape(moved, &[dims, vec![Dim::product(&square)]].concat())?;
            self.value = match square[0].as_const() {
                Some(len) => graph.add(Step { axes: vec![-1], steps: vec![len + 1] }, &[flat])?,
                None => {
                    let diagonal = graph
                        .iota(migraphx_ir::DType::I64, &square[0], 0)
                        .and_then(|at| graph.mul(at, &square[0] + 1))?;
                    graph.gather(flat, order.len() - 2, diagonal)?
                }
            };
            self.labels =
                order[..order.len() - 2].iter().map(|&axis| self.labels[axis]).chain([label]).collect();
        }
        let summed =
            Vec::from_iter((0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis])));
        self.labels.retain(|label| needed.contains(label));
        Ok(Self { value: graph.reduce_squeezed(Reduction::Sum, self.value, &summed)?, ..self })
    }

    /// The product with `other`, summed over the shared labels that are not `needed`.
    fn times(self, graph: &mut GraphBuilder, other: Self, needed: &[Label]) -> Result<Self> {
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|&&label| other.axis(label).is_some());
        let (batch, summed): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns = Vec::from_iter(other.labels.iter().copied().filter(|label| !shared.contains(label)));
        let sizes = |graph: &GraphBuilder, labels: &[Label]| {
            let of = |term: &Self| Vec::from_iter(labels.iter().map(|&label| term.size(graph, label)));
            migraphx_ir::op::broadcast_dims(&of(&self), &of(&other))
        };
        let mut matrices = |term: &Self, outer: &[Label], inner: &[Label]| {
            let order = [&batch, outer, inner].concat();
            let whole = term
                .arranged(graph, &order)
                .and_then(|arranged| graph.broadcast(arranged, &sizes(graph, &order)?))?;
            let matrix = [Dim::product(&sizes(graph, outer)?), Dim::product(&sizes(graph, inner)?)];
            graph.reshape(whole, &[&sizes(graph, &batch)?, &matrix[..]].concat())
        };
        let factors = [matrices(&self, &rows, &summed)?, matrices(&other, &summed, &columns)?];
        let (product, labels) = (graph.add(Dot, &factors)?, [batch, rows, columns].concat());
        Ok(Self { value: graph.reshape(product, &sizes(graph, &labels)?)?, labels })
    }
}

/// The sum of products of `inputs` that `equation` describes.
pub fn einsum(graph: &mut GraphBuilder, equation: &str, inputs: &[InsId]) -> Result<InsId> {
    let equation = equation.replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((equation.as_str(), None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == inputs.len(), "\"{equation}\" does not have {} terms", inputs.len());
    let mut terms = Vec::new();
    for (text, &value) in left.split(',').zip(inputs) {
        let labels = labels(text, |letters| graph.rank_of(value).saturating_sub(letters))?;
        ensure!(
            labels.len() == graph.rank_of(value),
            "\"{text}\" does not fit sizes {:?}",
            graph.dims_of(value)
        );
        terms.push(Term { value, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let output = match right {
        Some(text) => labels(text, |_| all.first().map_or(0, |&least| (-least).max(0) as usize))?,
        None => all
            .chunk_by(|a, b| a == b)
            .filter(|uses| uses.len() == 1 || uses[0] < 0)
            .map(|uses| uses[0])
            .collect(),
    };
    let is_sound = |(at, label): (usize, &Label)| all.contains(label) && !output[..at].contains(label);
    ensure!(
        output.iter().enumerate().all(is_sound),
        "the result of \"{equation}\" repeats a label, or has one that no input has"
    );

    let needed =
        |terms: &[Term]| Vec::from_iter(terms.iter().flat_map(|term| &term.labels).chain(&output).copied());
    let first = terms.remove(0);
    let mut result = first.reduced(graph, &needed(&terms))?;
    while !terms.is_empty() {
        let next = terms.remove(0).reduced(graph, &[needed(&terms), result.labels.clone()].concat())?;
        result = result.times(graph, next, &needed(&terms))?;
    }
    result.arranged(graph, &output)
}
