//! TfIdfVectorizer, on integer tokens.

use migraphx_ir::op::ScatterElements;
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Reduction, Result, Tensor, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::Shorthand;

/// How often each n-gram of `pool` [G, n] occurs in each row of `tokens`, with `stride` between its tokens.
fn occurrences(node: &mut Node, tokens: InsId, pool: InsId, stride: usize) -> Result<InsId> {
    let ([_, length], [_, n]) = (node.dims(tokens, "the input")?, node.dims(pool, "the pool")?);
    let starts = (length - (&n - 1) * stride).greater(&Dim::ZERO);
    let (start, step) = (node.iota(DType::I64, &starts, 2)?, node.iota(DType::I64, &n, 0)?);
    let windows = node.affine(step, stride as f64, start).and_then(|index| node.gather(tokens, 1, index))?;
    let same = node.equal(windows, pool).and_then(|same| node.reduce_squeezed(Reduction::Min, same, &[3]))?;
    node.cast(same, DType::F32).and_then(|same| node.reduce_squeezed(Reduction::Sum, same, &[1]))
}

fn tf_idf(node: &mut Node) -> Outputs {
    const MOST_SKIPS: usize = 1 << 10;
    let input = node.input(0)?;
    let Some(pool) = node.ints("pool_int64s")? else {
        bail!(Unsupported, "pools of strings are not supported")
    };
    let (starts, columns) =
        (node.counts("ngram_counts")?.unwrap_or_default(), node.counts("ngram_indexes")?.unwrap_or_default());
    let (lengths, skips) = (
        node.positive("min_gram_length")?..=node.positive("max_gram_length")?,
        node.int("max_skip_count", 0)? as usize,
    );
    ensure!(
        starts.is_sorted() && starts.iter().all(|&start| start <= pool.len()) && skips <= MOST_SKIPS,
        "ngram_counts or max_skip_count is out of range"
    );
    let tokens = node
        .cast(input, DType::I64)
        .and_then(|tokens| if node.rank_of(tokens) == 1 { node.unsqueeze(tokens, 0) } else { Ok(tokens) })?;
    let ([rows, _], mut blocks) = (node.dims(tokens, "the input")?, Vec::new());
    for (index, &start) in starts.iter().enumerate() {
        let (n, grams) = (index + 1, &pool[start..starts.get(index + 1).copied().unwrap_or(pool.len())]);
        let (mut counts, grams) = (
            node.full(DType::F32, &[rows.clone(), (grams.len() / n).into()], 0.0)?,
            Tensor::from_slice(&[grams.len() / n, n], grams)?,
        );
        let grams = node.literal(grams)?;
        for stride in (1..=if n == 1 { 1 } else { skips + 1 }).filter(|_| lengths.contains(&n)) {
            counts = occurrences(node, tokens, grams, stride).and_then(|more| node.plus(counts, more))?;
        }
        blocks.push(counts);
    }
    let (counts, width) =
        (node.concat(&blocks, 1)?, Dim::from(columns.iter().max().map_or(0, |last| last + 1)));
    let places = node
        .vector(DType::I64, columns.iter().map(|&column| column as f64))
        .and_then(|places| node.broadcast(places, &node.dims_of(counts)))?;
    let blank = node.full(DType::F32, &[rows, width.clone()], 0.0)?;
    let mut y = node.add(
        ScatterElements { combine: Some(Binary::Add), axis: 1, skip_out_of_bounds: false },
        &[blank, places, counts],
    )?;
    let (capped, weighted) =
        node.choice("mode", &[("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))])?;
    if capped {
        y = node.minimum(y, 1.0)?;
    }
    if let Some(weights) = node.floats("weights")?.filter(|weights| weighted && !weights.is_empty()) {
        y = node
            .vector(DType::F32, weights.iter().map(|&weight| weight.into()))
            .and_then(|weights| node.mul(y, weights))?;
    }
    one(if node.rank_of(input) == 1 { node.reshape(y, &[width]) } else { Ok(y) })
}

pub(super) const TABLE: Table = &[("TfIdfVectorizer", tf_idf)];
