//! The sizes at which a target tries a segment with symbols while it compiles.

use std::collections::BTreeSet;

use migraphx_ir::{Bindings, Symbol};

const MOST_SAMPLES: usize = 100;
const MOST_OPTIMALS: usize = 16;

/// Values for `symbols` that between them need every form of a kernel. The segment need not accept them all.
pub fn sample_bindings(symbols: &[Symbol]) -> Vec<Bindings> {
    combinations(symbols, sample_sizes, MOST_SAMPLES)
}

/// Values for `symbols` that the user has named as worth optimising for.
pub fn optimal_bindings(symbols: &[Symbol]) -> Vec<Bindings> {
    combinations(symbols, optimal_sizes, MOST_OPTIMALS)
}

/// Up to `most` ways to give each of `symbols` one of its `values`. If there are more, then for each position in the
/// lists of values: all symbols have it, or just one has it and the others their first.
fn combinations(symbols: &[Symbol], values: impl Fn(&Symbol) -> Vec<i64>, most: usize) -> Vec<Bindings> {
    let lists: Vec<Vec<i64>> = symbols.iter().map(values).collect();
    let count = lists.iter().fold(1usize, |count, list| count.saturating_mul(list.len()));
    let bind = |position: &mut dyn FnMut(usize) -> usize| -> Bindings {
        let value = |(at, list): (usize, &Vec<i64>)| {
            (symbols[at].name.clone(), list[position(at).min(list.len() - 1)])
        };
        lists.iter().enumerate().map(value).collect()
    };
    if count <= most {
        let digit = |number: usize, at: usize| {
            number / lists[..at].iter().map(Vec::len).product::<usize>() % lists[at].len()
        };
        return (0..count).map(|number| bind(&mut |at| digit(number, at))).collect();
    }
    let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
    let together = (0..longest).map(|position| bind(&mut |_| position));
    let alone =
        (0..lists.len() * longest).map(|n| bind(&mut |at| if at == n / longest { n % longest } else { 0 }));
    let mut seen = BTreeSet::new();
    together.chain(alone).filter(|bindings| seen.insert(bindings.clone())).take(most).collect()
}

/// Sizes that between them need every form of a kernel: a round one, an odd one, one whose successor is round, as
/// after a concatenation, and the least, which may be one and none.
fn sample_sizes(symbol: &Symbol) -> Vec<i64> {
    let (min, max) = (symbol.min.max(1).min(symbol.max), symbol.max);
    let top = max.min(min.max(256));
    let round = [64, 8, 1].map(|unit| top / unit * unit).into_iter().find(|&size| size >= min).unwrap_or(min);
    let mut seen = BTreeSet::new();
    let near = |offset: i64| {
        if round - offset >= min { round - offset } else { round.saturating_add(8 - offset).min(max) }
    };
    [round, near(3), near(1), min, symbol.min].into_iter().filter(|&size| seen.insert(size)).collect()
}

fn optimal_sizes(symbol: &Symbol) -> Vec<i64> {
    let optimals = symbol
        .optimals
        .iter()
        .map(|&size| size as i64)
        .filter(|size| (symbol.min..=symbol.max).contains(size));
    if symbol.min == symbol.max { vec![symbol.min] } else { optimals.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbol(name: &str, min: i64, max: i64) -> Symbol {
        Symbol { name: name.into(), min, max, optimals: [].into() }
    }

    #[test]
    fn sample_sizes_stay_in_range() {
        let sizes = |min, max| sample_sizes(&symbol("n", min, max));
        assert_eq!(sizes(1, 512), [256, 253, 255, 1]);
        assert_eq!(sizes(1, 8), [8, 5, 7, 1]);
        assert_eq!(sizes(0, 2), [2, 1, 0]);
        assert_eq!(sizes(512, 2048), [512, 517, 519]);
        assert_eq!(sizes(0, 0), [0]);
    }

    #[test]
    fn combinations_are_all_of_them_or_a_spread() {
        let symbols = [symbol("a", 1, 9), symbol("b", 1, 9)];
        let sizes = |most| -> Vec<Vec<i64>> {
            combinations(&symbols, |_| vec![4, 5, 6], most)
                .into_iter()
                .map(|sizes| sizes.into_values().collect())
                .collect()
        };
        assert_eq!(BTreeSet::from_iter(sizes(9)).len(), 9);
        assert_eq!(sizes(6), [[4, 4], [5, 5], [6, 6], [5, 4], [6, 4], [4, 5]]);
        assert!(combinations(&symbols, optimal_sizes, 9).is_empty());
    }
}
