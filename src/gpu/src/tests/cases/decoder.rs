//! The operators of a language model's step.

use migraphx_ir::DType::{self, *};
use migraphx_ir::op::*;
use migraphx_ir::{Expr, Shape};

use super::{Case, along, ordered, strided};

/// Two sequences with 6 heads in 2 groups, whose `count` new tokens follow `starts` of the `past` keys.
fn cached(op: CachedAttention, dtype: DType, [count, past, depth]: [usize; 3], starts: [usize; 2]) -> Case {
    let width = 10 * depth;
    let new = |heads| strided(dtype, &[2, heads, count, depth], &[count * width, depth, width, 1]);
    let cache = Shape::of(dtype, &[2, 2, past, depth]);
    let mut shapes = vec![new(6), new(2), new(2), cache.clone(), cache, Shape::of(I64, &[2, 2])];
    let pairs = if op.interleaved { depth / 4 } else { depth / 2 };
    let angles = strided(dtype, &[2, count, 2, pairs], &[count * pairs, pairs, 0, 1]);
    shapes.extend(std::iter::repeat_n(angles, 2 * usize::from(op.rotary)));
    shapes.extend(op.sinks.then(|| Shape::of(dtype, &[6])));
    let capacity = past.max(starts[0].max(starts[1]) + count);
    if !op.causal {
        shapes.push(strided(dtype, &[2, 6, count, capacity], &[0, 0, capacity, 1]));
        shapes.push(strided(Bool, &[2, 6, count, capacity], &[capacity, 0, 0, 1]));
    }
    let op = CachedAttention { capacity: capacity.into(), scale: 0.5, ..op };
    // What lies past a sequence's length must not be read.
    let stale = move |at: usize, x: f64| {
        if at / depth % past >= starts[at / (2 * past * depth)] + count { f64::NAN } else { x }
    };
    let case = Case::new(op, &shapes).edited(5, |at, _| (starts[at / 2] + at % 2 * count) as f64);
    if past == 0 { case } else { case.edited(3, stale).edited(4, stale) }
}

pub fn caches() -> Vec<Case> {
    let masked = CachedAttention { fill: f32::NEG_INFINITY, ..CachedAttention::default() };
    let causal = CachedAttention { causal: true, rotary: true, ..CachedAttention::default() };
    let unusual =
        CachedAttention { window: 70, softcap: 1.5, sinks: true, interleaved: true, ..causal.clone() };
    vec![
        cached(causal.clone(), F16, [1, 1500, 64], [1400, 3]),
        cached(causal.clone(), F32, [1, 40, 16], [40, 40]),
        cached(causal.clone(), F16, [150, 400, 128], [200, 0]),
        cached(causal.clone(), F32, [20, 0, 32], [0, 0]),
        cached(causal, F16, [1, 9, 20], [4, 8]),
        cached(unusual.clone(), BF16, [3, 600, 96], [590, 20]),
        cached(unusual.clone(), F16, [100, 260, 64], [150, 7]),
        cached(unusual, F32, [9, 100, 32], [80, 0]),
        cached(masked.clone(), F16, [1, 300, 64], [300, 300]),
        cached(masked, F16, [40, 24, 64], [24, 24]),
    ]
}

/// residual + (a × weights) · tanh(a × gate), after a norm of a if `is_normed`.
fn projection(dtype: DType, [m, k, n]: [usize; 3], block: usize, is_normed: bool, gated: bool) -> Case {
    let prologue = Expr::build(|e| {
        let [x, scale] = [0, 1].map(|index| e.input(index, dtype));
        let square = e.binary(Binary::Mul, x, x);
        let mean = e.reduce(Reduction::Mean, square);
        let factor = e.unary(Unary::Rsqrt, mean);
        let normal = e.binary(Binary::Mul, x, factor);
        e.binary(Binary::Mul, normal, scale)
    });
    let epilogue = Expr::build(|e| {
        let mut y = e.input(0, dtype);
        if gated {
            let gate = e.input(1, dtype);
            let gate = e.unary(Unary::Tanh, gate);
            y = e.binary(Binary::Mul, y, gate);
        }
        let residual = e.input(1 + usize::from(gated), dtype);
        e.binary(Binary::Add, y, residual)
    });
    let op = Projection { prologue, prologue_inputs: 2 * usize::from(is_normed), block, gated, epilogue };
    let mut shapes = vec![Shape::of(dtype, &[m, k])];
    for _ in 0..op.products() {
        shapes.extend(match k.checked_div(block) {
            None => vec![Shape::of(dtype, &[k, n])],
            Some(blocks) => [(U8, k / 2), (dtype, blocks), (U8, blocks)]
                .map(|(dtype, rows)| ordered(dtype, &[rows, n], &[1, 0]))
                .to_vec(),
        });
    }
    shapes.extend(is_normed.then(|| along(dtype, &[m, k], 1)));
    shapes.push(Shape::of(dtype, &[m, n]));
    let mut case = (1..op.further_inputs().end).fold(Case::new(op.clone(), &shapes), Case::literal);
    for first in (0..op.products()).map(|product| op.weights(product).start) {
        let small = 1.0 / (k as f64).sqrt();
        case = match block {
            0 => case.values(first, |x| x * small),
            _ => case
                .values(first, |x| x.abs() * 255.0)
                .values(first + 1, |x| x * small / 8.0)
                .values(first + 2, |x| x.abs() * 15.0),
        };
    }
    case
}

pub fn projections() -> Vec<Case> {
    vec![
        projection(F16, [1, 2048, 2200], 0, true, true),
        projection(F16, [1, 1096, 75], 0, true, false),
        projection(BF16, [7, 576, 4400], 0, true, true),
        projection(F16, [16, 4096, 96], 0, false, true),
        projection(F16, [29, 320, 130], 0, true, false),
        projection(F16, [70, 256, 72], 0, true, true),
        projection(F32, [2, 200, 40], 0, true, true),
        projection(F16, [1, 4096, 2200], 32, true, true),
        projection(BF16, [1, 576, 43], 64, true, false),
        projection(F16, [13, 1024, 72], 128, false, true),
        projection(F16, [50, 256, 72], 32, true, true),
        projection(F32, [3, 96, 20], 32, true, true),
    ]
}

pub fn draws() -> Vec<Case> {
    const SETTINGS: [[f64; 4]; 6] = [
        [0.0, 0.0, 1.0, 1.0],
        [0.0, 0.0, 1.0, 2.0],
        [0.8, 0.0, 1.0, 1.0],
        [1.3, 5.0, 1.0, 1.2],
        [0.6, 0.0, 0.5, 1.0],
        [1.0, 40.0, 0.9, 1.1],
    ];
    let sample = |dtype, vocabulary| {
        let rows = [(dtype, vocabulary), (Bool, vocabulary), (F32, 4), (I64, 2)];
        Case::new(Sample, &rows.map(|(dtype, len)| Shape::of(dtype, &[18, len])))
            .values(0, |x| x.powi(5) * 12.0)
            .edited(2, |at, _| SETTINGS[at / 4 % SETTINGS.len()][at % 4])
    };
    let update = |dtype, lens: [usize; 4], count| {
        let new = Shape::of(dtype, &[lens[0], lens[1], count, lens[3]]);
        Case::new(UpdateSlice { axis: 2 }, &[Shape::of(dtype, &lens), Shape::of(I64, &lens[..1]), new])
            .edited(1, |row, _| (row * (lens[2] - count) / (lens[0] - 1)) as f64)
    };
    vec![
        sample(F16, 50257),
        sample(F32, 80).edited(0, |at, x| if at == 200 { f64::NAN } else { x }),
        sample(BF16, 3),
        update(F16, [2, 3, 40, 64], 1),
        update(I64, [3, 1, 9, 5], 4),
    ]
}
