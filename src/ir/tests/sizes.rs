//! Symbolic sizes agree with plain arithmetic.

use migraphx_ir::{Bindings, Dim, Symbol};

const RANGES: [(&str, i64, i64); 2] = [("a", 1, 6), ("b", 0, 5)];

fn symbol(index: usize) -> Dim {
    let (name, min, max) = RANGES[index];
    Symbol { name: name.into(), min, max, optimals: [].into() }.into()
}

fn points() -> impl Iterator<Item = [i64; 2]> {
    (RANGES[0].1..=RANGES[0].2).flat_map(|a| (RANGES[1].1..=RANGES[1].2).map(move |b| [a, b]))
}

/// A random expression, with its value at each of the [`points`].
fn expression(state: &mut u64, depth: usize) -> (Dim, Vec<i64>) {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    let choice = (*state >> 33) as usize;
    if depth == 0 {
        return match choice % 9 {
            leaf @ 0..4 => (symbol(leaf % 2), points().map(|point| point[leaf % 2]).collect()),
            leaf => ((leaf as i64 - 5).into(), points().map(|_| leaf as i64 - 5).collect()),
        };
    }
    let ((a, a_values), (b, b_values)) = (expression(state, depth - 1), expression(state, depth - 1));
    let (size, arithmetic): (Dim, fn(i64, i64) -> i64) = match choice % 8 {
        0 => (&a + &b, |a, b| a + b),
        1 => (&a - &b, |a, b| a - b),
        2 => (&a * &b, |a, b| a * b),
        3 => (a.lesser(&b), i64::min),
        4 => (a.greater(&b), i64::max),
        5 => (a.is_equal(&b), |a, b| (a == b).into()),
        6 => (a.div_floor(&b.greater(&Dim::ONE)), |a, b| a.div_euclid(b.max(1))),
        _ => (a.div_ceil(&b.greater(&Dim::ONE)), |a, b| -(-a).div_euclid(b.max(1))),
    };
    (size, a_values.into_iter().zip(b_values).map(|(a, b)| arithmetic(a, b)).collect())
}

#[test]
fn random_expressions_have_their_values_and_stay_in_their_bounds() {
    for seed in 0..1500 {
        let (size, values) = expression(&mut { seed }, 3);
        let (least, greatest) = size.bounds();
        for (point, value) in points().zip(values) {
            let bindings = Bindings::from_iter(RANGES.iter().map(|range| range.0.into()).zip(point));
            assert_eq!(size.bind(&bindings).as_const(), Some(value), "{size:?} at {point:?}");
            assert!((least..=greatest).contains(&value), "{size:?} is {value}, outside {least}..{greatest}");
        }
    }
}

#[test]
fn comparisons_claim_only_what_holds_everywhere() {
    for mut seed in 0..1500 {
        let ((a, a_values), (b, b_values)) = (expression(&mut seed, 2), expression(&mut seed, 2));
        let pairs = || a_values.iter().zip(&b_values);
        assert!(!a.never_exceeds(&b) || pairs().all(|(a, b)| a <= b), "{a:?} exceeds {b:?}");
        assert!(a.may_equal(&b) || pairs().all(|(a, b)| a != b), "{a:?} equals {b:?}");
    }
}

#[test]
fn a_reshape_of_symbols_cancels() {
    let (a, b) = (symbol(0), symbol(1));
    assert_eq!((&(&a * &b) * 12usize).div_floor(&(&a * 4usize)), &b * 3usize);
    // The pixels of an image that has been halved are a sum of products.
    let (height, width) = (a.div_floor(&2.into()) + 1, b.div_floor(&2.into()) + 1);
    let pixels = &height * &width;
    assert_eq!((&pixels * &a * 64).div_floor(&(&pixels * 16)), &a * 4);
    assert_eq!(pixels.div_floor(&height), width);
}
