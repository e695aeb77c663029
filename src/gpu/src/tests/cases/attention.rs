//! Attention without a cache, on odd, tiny and unaligned sizes.

use migraphx_ir::DType::{self, *};
use migraphx_ir::op::Attention;
use migraphx_ir::{Scalar, Shape, Tensor};

use super::{Case, along, outlier, strided};

pub fn attentions() -> Vec<Case> {
    let heads = |dtype,
                 [queries, keys, depth, value_depth]: [usize; 4],
                 bias: Option<[usize; 4]>,
                 zero_masked_rows| {
        let slice =
            |rows, width| strided(dtype, &[2, 3, rows, width], &[rows * 9 * width, width, 9 * width, 1]);
        let mut shapes = vec![slice(queries, depth), slice(keys, depth), slice(keys, value_depth)];
        shapes.extend(bias.map(|strides| strided(dtype, &[2, 3, queries, keys], &strides)));
        Case::new(
            Attention { scale: 0.6, zero_masked_rows, order: vec![0, 2, 1, 3], ..Attention::default() },
            &shapes,
        )
    };
    let mut cases = Vec::new();
    for dtype in [F16, BF16, F32] {
        let masked = move |x: f64| {
            if x < -0.3 {
                f64::NEG_INFINITY
            } else if x < 0.0 {
                -dtype.max_finite()
            } else {
                x
            }
        };
        cases.push(heads(dtype, [197, 197, 64, 64], None, false));
        cases.push(heads(dtype, [70, 128, 64, 64], Some([128 * 70, 0, 128, 1]), false).values(3, masked));
        cases.push(heads(dtype, [33, 333, 40, 24], Some([333, 0, 0, 1]), true).values(3, masked));
    }
    for zero_masked_rows in [false, true] {
        let rows = heads(F16, [20, 70, 32, 32], Some([20, 0, 1, 0]), zero_masked_rows);
        cases.push(rows.values(3, |x| if x < 0.0 { f64::NEG_INFINITY } else { x }));
    }
    cases.extend(
        [[1, 1, 8, 8], [5, 600, 128, 128], [17, 66, 256, 256], [70, 130, 192, 192], [9, 35, 13, 70]]
            .map(|sizes| heads(F16, sizes, None, false)),
    );
    cases.extend(
        [[250, 250, 44, 44], [200, 500, 72, 72], [260, 77, 40, 40]]
            .map(|sizes| heads(F16, sizes, None, false)),
    );
    cases.push(heads(F16, [70, 136, 64, 64], Some([136, 0, 0, 1]), false).values(3, |x| x * 9.0 - 4000.0));
    cases.push(heads(F32, [70, 130, 128, 72], None, false));
    cases.extend([0, 1, 2].map(|input| heads(F32, [20, 40, 16, 16], None, false).edited(input, outlier)));
    for scales in [[1e-38, 1e38, 1.0], [1e38, 1e-38, 1.0], [1.0, 1.0, 1e-37]] {
        let case = heads(F32, [20, 40, 16, 16], None, false);
        cases.push((0..3).fold(case, |case, input| case.values(input, |x| x * scales[input])));
    }
    cases.push(heads(F16, [300, 40, 16, 16], Some([0, 12000, 40, 1]), false));
    // A causal mask, in which one row sees no key and one only the last.
    let mut causal = heads(F16, [520, 528, 64, 64], Some([0, 0, 528, 1]), false);
    let is_seen = |row: usize, key: usize| row != 70 && if row == 200 { key == 511 } else { key <= row };
    let hiding = |row: usize| if row == 70 { f64::NEG_INFINITY } else { -F16.max_finite() };
    let mask = (0..520 * 528)
        .map(|at| Scalar::Float(if is_seen(at / 528, at % 528) { 0.0 } else { hiding(at / 528) }));
    let mask = Tensor::from_scalars(Shape::of(F16, &[520, 528]), mask).unwrap();
    causal.inputs[3].0 = mask.view(causal.inputs[3].0.shape().clone(), 0).unwrap();
    cases.push(causal);
    cases.push(heads(F64, [5, 40, 70, 3], None, false));
    // Key 7 has a weight that only a subnormal number holds, and a value so large that it still counts.
    for (dtype, penalty, outlier) in
        [(F32, -98.0, f64::INFINITY), (F32, -88.0, -3e38), (BF16, -86.0, f64::INFINITY)]
    {
        for queries in [1, 30] {
            let case = heads(dtype, [queries, 40, 8, 8], Some([0, 0, 0, 1]), false).values(0, |x| x / 10.0);
            let case = case.edited(3, |key, _| if key == 7 { penalty } else { 0.0 });
            cases.push(case.edited(2, |at, x| if at == 7 * 72 { outlier } else { x }));
        }
    }
    cases.extend(masked_attentions());
    cases
}

/// Masks that select, grouped heads and valid lengths, with NaNs where they must and must not reach the result.
fn masked_attentions() -> Vec<Case> {
    let grouped = |op: Attention, dtype, [queries, keys, depth]: [usize; 3], extras: &[DType]| {
        let mut shapes = vec![Shape::of(dtype, &[2, 4, queries, depth])];
        shapes.extend(vec![Shape::of(dtype, &[2, 2, keys, depth]); 2]);
        shapes.extend(extras.iter().map(|&extra| match extra {
            I32 => along(I32, &[2, 4, 1, 1], 0),
            _ => strided(extra, &[2, 4, queries, keys], &[0, 0, keys, 1]),
        }));
        Case::new(op, &shapes)
    };
    let filling = |fill: f32| Attention { query_scale: 0.5, fill, ..Attention::default() };
    let mut cases = Vec::new();
    for dtype in [F16, BF16, F32] {
        // Query 3 sees no key, and no query sees key 5.
        let is_seen = |at: usize| at / 72 != 3 && at % 72 != 5 && !at.is_multiple_of(7);
        let selecting =
            grouped(filling(-1e4), dtype, [20, 72, 64], &[Bool]).edited(3, |at, _| is_seen(at).into());
        cases.push(selecting.edited(1, |at, x| if at / 64 % 72 == 5 { f64::NAN } else { x }));

        let limited = Attention { zero_masked_rows: true, ..filling(f32::NEG_INFINITY) };
        let stale = |at: usize, x: f64| if at / 32 % 197 >= 70 { f64::NAN } else { x };
        let cached = grouped(limited, dtype, [3, 197, 32], &[dtype, Bool, I32]);
        cases.push(cached.edited(1, stale).edited(2, stale).edited(5, |batch, _| [70.0, 0.0][batch]));

        let guarded = grouped(Attention { zero_nan_rows: true, ..filling(0.0) }, dtype, [20, 70, 64], &[]);
        let poisoned = guarded.edited(0, |at, x| if at % 1000 == 0 { f64::NAN } else { x });
        cases.push(poisoned.edited(2, |at, x| if at == 9 { f64::NAN } else { x }));
    }
    // Blocks that a causal mask hides are skipped, but not one that holds a NaN.
    let causal = grouped(filling(f32::NEG_INFINITY), F16, [520, 528, 64], &[Bool]);
    let causal = causal.edited(3, |at, _| (at % 528 <= at / 528).into());
    cases.push(causal.edited(2, |at, x| if at == 500 * 64 + 3 { f64::NAN } else { x }));
    // These are long enough for a survey. Only the first head of values has a NaN, and query 300 sees no key.
    let is_seen = |at: usize| at / 1032 != 300 && (at % 1032..at % 1032 + 400).contains(&(at / 1032));
    for (dtype, term) in [(F16, F16), (BF16, Bool)] {
        let value = |at, _| {
            if term == Bool {
                is_seen(at).into()
            } else if is_seen(at) {
                0.0
            } else {
                -6e4
            }
        };
        let window = grouped(filling(f32::NEG_INFINITY), dtype, [1030, 1032, 8], &[term]).edited(3, value);
        cases.push(window.edited(2, |at, x| if at == 1000 * 8 + 3 { f64::NAN } else { x }));
    }
    cases.push(grouped(filling(0.0), BF16, [5, 130, 64], &[]).edited(2, |_, _| 3e38));
    cases
}
