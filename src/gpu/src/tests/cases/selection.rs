//! Single operators that scatter, sort, select, sample or recur, on sizes at and around the edges of their kernels' tiles.

use migraphx_ir::DType::*;
use migraphx_ir::op::*;
use migraphx_ir::{DType, Dim, Expr, Shape};

use super::{Case, image, ordered, strided};

pub fn scatters() -> Vec<Case> {
    let mut cases = Vec::new();
    let combinations = [None, Some(Binary::Add), Some(Binary::Mul), Some(Binary::Min), Some(Binary::Max)];
    for (combine, dtype) in combinations.into_iter().zip([F16, F32, I8, BF16, I64]) {
        // Many indices name the same element, and some count from the end.
        let op = ScatterElements { combine, axis: 1, skip_out_of_bounds: false };
        let shapes =
            [Shape::of(dtype, &[3, 5, 4]), Shape::of(I64, &[2, 19, 4]), Shape::of(dtype, &[2, 19, 4])];
        cases.push(Case::new(op, &shapes).values(1, |x| x * 4.4));
        let shapes =
            [Shape::of(dtype, &[5, 6, 7]), Shape::of(I32, &[2, 30, 2]), Shape::of(dtype, &[2, 30, 7])];
        cases.push(Case::new(ScatterNd { combine }, &shapes).values(1, |x| x * 4.4));
    }
    for combine in [None, Some(Binary::Add)] {
        let op = |skip_out_of_bounds| ScatterElements { combine, axis: 0, skip_out_of_bounds };
        let rows = [
            image(F32, &[5, 3, 2, 2]),
            strided(I64, &[9, 3, 2, 2], &[1, 0, 0, 0]),
            Shape::of(F32, &[9, 3, 2, 2]),
        ];
        cases.push(Case::new(op(false), &rows).values(1, |x| x * 4.4));
        let long = [strided(F64, &[40], &[0]), Shape::of(I16, &[5000]), Shape::of(F64, &[5000])];
        cases.push(Case::new(op(true), &long).values(1, |x| x * 60.0).literal(0));
        cases.push(Case::new(op(false), &[Shape::of(U8, &[37]), Shape::of(I64, &[0]), Shape::of(U8, &[0])]));
    }
    cases
}

pub fn sorts() -> Vec<Case> {
    let with_ties = |x: f64| if x > 0.99 { f64::NAN } else { (x * 50.0).round() };
    let mut cases = Vec::new();
    for (dtype, lens, axis, k) in [
        (F32, [3, 70], 1, 5),
        (F16, [9, 4], 0, 9),
        (I64, [1, 2049], 1, 2049),
        (F32, [2, 17_000], 1, 300),
        (F64, [1, 4200], 1, 3000),
        (I8, [5, 1], 1, 1),
    ] {
        let top = TopK { k: Dim::from(k), axis, largest: k != 9 && k != 3000 };
        cases.push(Case::new(top, &[Shape::of(dtype, &lens)]).values(0, with_ties));
    }
    for shape in [Shape::of(Bool, &[1]), ordered(F32, &[7, 3, 5], &[2, 0, 1]), Shape::of(Bool, &[3, 4099])] {
        cases.push(Case::new(NonZero, &[shape]).values(0, f64::round));
    }
    for sorted in [true, false] {
        cases.push(Case::new(Unique { sorted }, &[Shape::of(F32, &[4500, 1])]).values(0, with_ties));
        cases.push(Case::new(Unique { sorted }, &[ordered(I64, &[70, 3], &[1, 0])]).values(0, |x| x * 1.4));
    }
    cases.extend([[0, 2], [3, 0]].map(|lens| Case::new(Unique { sorted: true }, &[Shape::of(I32, &lens)])));
    cases
}

pub fn suppressions() -> Vec<Case> {
    let case =
        |[batches, classes, boxes]: [usize; 3], limit: i64, center_point_box: bool, thresholds: &[f64]| {
            let mut shapes =
                vec![Shape::of(F32, &[batches, boxes, 4]), Shape::of(F32, &[batches, classes, boxes])];
            shapes.extend(thresholds.iter().map(|_| Shape::of(F32, &[1])));
            let op = NonMaxSuppression { center_point_box, limit: limit.into() };
            // Corners on a coarse grid make overlaps that meet the threshold exactly, and scores tie.
            let case = Case::new(op, &shapes)
                .values(0, |x| (x * 8.0).round() + 9.0)
                .values(1, |x| (x * 200.0).round());
            (2..).zip(thresholds).fold(case, |case, (input, &threshold)| case.values(input, |_| threshold))
        };
    vec![
        case([2, 3, 70], 9, false, &[0.5, -20.0]),
        case([1, 2, 1100], i64::MAX, true, &[0.75]),
        case([1, 1, 2300], 400, false, &[0.5, -150.0]),
        case([1, 2, 5], 3, false, &[0.5, 500.0]),
        case([1, 2, 0], 3, false, &[0.5]),
        case([1, 2, 5], 0, false, &[0.5]),
    ]
}

pub fn samplings() -> Vec<Case> {
    let regions = |op: RoiAlign, images: Shape| {
        let shapes = [images, Shape::of(F32, &[6, 4]), Shape::of(I64, &[6])];
        Case::new(op, &shapes).values(1, |x| x * 14.0 + 8.0).values(2, f64::abs)
    };
    let op = RoiAlign { height: 3, width: 2, spatial_scale: 0.7, ..RoiAlign::default() };
    let pooling = Pooling {
        mode: PoolingMode::Max,
        lengths: vec![2, 3],
        stride: vec![2, 1],
        padding: vec![1, 1],
        ..Pooling::default()
    };
    let sums = |axis: i64, x: Shape| {
        let shapes = [x.clone(), Shape::of(I64, &[3, 7]), Shape::of(x.dtype(), &[3, 7])];
        Case::new(WeightedGather { axis }, &shapes).edited(1, |at, _| (at * 5 % 8) as f64 - 1.0)
    };
    let transform = |length: i64, inverse: bool, one_sided: bool, x: Shape| {
        Case::new(Dft { length: length.into(), inverse, one_sided }, &[x])
    };
    let values = [i64::MIN, -1, 0, 7, 1 << 40].map(Dim::from).to_vec();
    vec![
        regions(op.clone(), Shape::of(F32, &[2, 3, 9, 11])),
        regions(op.clone(), Shape::of(F32, &[2, 1, 9, 11]))
            .edited(1, |at, x| if at % 4 > 1 { x * 40.0 } else { x }),
        regions(RoiAlign { sampling_ratio: 2, half_pixel: false, ..op.clone() }, image(F16, &[2, 5, 9, 11])),
        regions(RoiAlign { takes_max: true, ..op }, Shape::of(F64, &[2, 2, 9, 11])),
        Case::new(
            PoolingIndices { pooling: pooling.clone(), column_major: false },
            &[image(F16, &[2, 3, 5, 4])],
        ),
        Case::new(PoolingIndices { pooling, column_major: true }, &[Shape::of(I8, &[1, 2, 5, 4])]),
        sums(2, image(F16, &[2, 3, 5, 4])),
        sums(0, Shape::of(I8, &[6, 3])),
        transform(1, false, false, Shape::of(F32, &[2, 3, 2])),
        transform(400, false, true, Shape::of(F32, &[3, 390, 1])),
        transform(26, true, true, Shape::of(F32, &[2, 15, 2])),
        transform(143, true, false, ordered(F64, &[2, 150, 2], &[2, 1, 0])),
        Case::new(RandomUniform { dims: vec![Dim::from(3), Dim::from(50)], seed: Some(-5) }, &[]),
        Case::new(BitCast { target_type: I16 }, &[ordered(F16, &[3, 8], &[1, 0])]),
        Case::new(DimensionValues { values, lens: vec![5] }, &[]),
    ]
}

/// tanh of the sum of the inputs at these positions of [`CellInput::ALL`], each with a factor of its own.
fn blend(dtype: DType, inputs: impl IntoIterator<Item = usize>) -> Expr {
    Expr::build(|e| {
        let mut sum = e.constant(0.1, dtype);
        for index in inputs {
            let input = e.input(index, dtype);
            let term = e.with_constant(Binary::Mul, input, 0.5 - index as f64 / 16.0);
            sum = e.binary(Binary::Add, sum, term);
        }
        e.unary(Unary::Tanh, sum)
    })
}

pub fn recurrences() -> Vec<Case> {
    let case = |dtype: DType,
                [steps, batch, gates, units]: [usize; 4],
                reverse: &[bool],
                has_cell: bool,
                has_reset: bool| {
        let directions = reverse.len();
        let exprs = |is_wanted: bool, recalled: usize| {
            let inputs = |direction| {
                (0..gates).chain(4..4 + recalled).chain([8, 10 + direction]).chain(has_cell.then_some(9))
            };
            Vec::from_iter(
                (0..directions)
                    .filter(|_| is_wanted)
                    .map(|direction| blend(dtype.arithmetic(), inputs(direction))),
            )
        };
        let (hidden, cell, reset) = (exprs(true, gates), exprs(has_cell, gates), exprs(has_reset, gates - 1));
        let shapes = [
            Shape::of(dtype, &[steps, batch, directions, gates, units]),
            Shape::of(dtype, &[directions, gates, units, units]),
            Shape::of(dtype, &[directions, 3, units]),
            Shape::of(dtype, &[1 + usize::from(has_cell), directions, batch, units]),
            Shape::of(I32, &[batch]),
        ];
        let layer = Case::new(Recurrent { reverse: reverse.to_vec(), hidden, cell, reset }, &shapes);
        // The first sequence is whole, and the others have any length, even none.
        let lengths = move |at: usize, _| if at == 0 { 1e9 } else { (at * 3 % (steps + 1)) as f64 };
        layer.values(1, |x| x / (units as f64).sqrt()).literal(1).edited(4, lengths)
    };
    vec![
        case(F32, [5, 3, 4, 37], &[false, true], true, false),
        case(F16, [4, 1, 3, 64], &[true], false, true),
        case(F32, [4, 2, 3, 128], &[false], false, false),
        case(F32, [3, 3, 3, 110], &[false, true], false, true),
        case(F16, [3, 2, 4, 96], &[true], true, false),
        case(F32, [3, 2, 4, 7], &[false], true, false),
        case(F32, [3, 9, 3, 258], &[false, true], false, true),
        case(F32, [3, 17, 4, 512], &[false], true, false),
        case(F32, [2, 2, 4, 1100], &[false, true], true, false),
        case(F64, [3, 2, 1, 70], &[false], false, false),
        case(F32, [0, 2, 4, 5], &[false], true, false),
    ]
}
