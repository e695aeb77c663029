//! Scatters, sorting, selection and sampling, which all have kernels.

use migraphx_ir::op::{
    ArgMax, ArgMin, BitCast, Dft, Dot, GetTupleElem, NonMaxSuppression, NonZero, Pooling, PoolingIndices,
    PoolingMode, PrefixScan, PrefixScanSum, RandomUniform, RoiAlign, ScanKind, ScatterElements, ScatterNd,
    TopK, Transpose, Unique, WeightedGather,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Shape, Tensor};
use migraphx_runtime::Kernel;

use crate::support::{Case, assert_each_within, edited, noise, run};

const TYPES: [DType; 7] =
    [DType::Bool, DType::I8, DType::U64, DType::I32, DType::F16, DType::F32, DType::F64];

/// Few distinct values, with NaNs, infinities and both zeros among floats.
fn with_ties(case: &mut Case, dtype: DType, lens: &[usize]) -> InsId {
    let special = [f64::NAN, -0.0, f64::INFINITY, 0.0, f64::NEG_INFINITY];
    let values = edited(&noise(Shape::of(DType::F64, lens), 3), |at, x| match special.get(at % 37) {
        Some(&value) if dtype.is_float() => value,
        _ => (x * 3.0).round(),
    });
    case.argument(Tensor::from_scalars(Shape::of(dtype, lens), values.scalars().unwrap()).unwrap())
}

/// Indices of both signs into an axis of `len` elements.
fn indices(case: &mut Case, lens: &[usize], len: usize) -> InsId {
    let tensor =
        edited(&noise(Shape::of(DType::I64, lens), 0), |at, _| (at * 7 % (2 * len)) as f64 - len as f64);
    case.argument(tensor)
}

fn members(case: &mut Case, op: impl Into<Op>, inputs: &[InsId]) -> Vec<InsId> {
    let tuple = case.add(op, inputs);
    let count = case.module[tuple].shape.members().len();
    (0..count).map(|index| case.add(GetTupleElem { index }, &[tuple])).collect()
}

fn check(case: Case, results: &[InsId], tolerance: f64) {
    let case = case.returning(results);
    assert!(!case.compare(assert_each_within(tolerance)).contains(&Kernel::Fallback), "{:?}", case.module);
}

#[test]
fn scatters_apply_repeated_indices_in_order() {
    for dtype in TYPES {
        let (mut case, mut results) = (Case::new(), Vec::new());
        let stored = with_ties(&mut case, dtype, &[6, 5, 4]);
        let data = case.add(Transpose { permutation: vec![2, 1, 0] }, &[stored]);
        for combine in [None, Some(Binary::Add), Some(Binary::Mul), Some(Binary::Min), Some(Binary::Max)] {
            for (lens, index_lens, len) in
                [([3, 9, 6], [3, 9, 6], 5), ([4, 9, 6], [1, 9, 1], 8), ([4, 0, 6], [4, 0, 6], 5)]
            {
                let updates = with_ties(&mut case, dtype, &lens);
                let places = indices(&mut case, &index_lens, len);
                let places = case.module.broadcast(places, &lens.map(Dim::from)).unwrap();
                let scatter = ScatterElements { combine, axis: 1, skip_out_of_bounds: len > 5 };
                results.push(case.add(scatter, &[data, places, updates]));
            }
            for depth in 1..=3 {
                let updates = with_ties(&mut case, dtype, &[&[11], &[4, 5, 6][depth..]].concat());
                let places = indices(&mut case, &[11, depth], 4);
                results.push(case.add(ScatterNd { combine }, &[data, places, updates]));
            }
        }
        check(case, &results, 0.0);
    }
}

#[test]
fn an_index_out_of_range_is_an_error() {
    let scatter = |case: &mut Case, bad: InsId| {
        let [data, updates] = [[3], [1]].map(|lens| case.input(DType::F32, &lens));
        case.add(ScatterElements { combine: None, axis: 0, skip_out_of_bounds: false }, &[data, bad, updates])
    };
    let pool = |case: &mut Case, bad: InsId| {
        let (images, regions) = (case.input(DType::F32, &[3, 1, 2, 2]), case.input(DType::F32, &[1, 4]));
        case.add(RoiAlign::default(), &[images, regions, bad])
    };
    for build in [scatter, pool] {
        let mut case = Case::new();
        let bad = case.argument(Tensor::from_slice(&[1], &[3i64]).unwrap());
        let result = build(&mut case, bad);
        let case = case.returning(&[result]);
        let (_, plan) = case.compile(migraphx_cpu::Isa::available()[0]);
        let error = run(&*plan, &case.arguments, None).unwrap_err();
        assert!(error.to_string().contains("index 3 is out of range"), "{error}");
    }
}

#[test]
fn top_k_non_zero_and_unique_order_ties_and_nans() {
    for dtype in TYPES {
        let (mut case, mut results) = (Case::new(), Vec::new());
        let stored = with_ties(&mut case, dtype, &[3, 700, 5]);
        let x = case.add(Transpose { permutation: vec![1, 0, 2] }, &[stored]);
        for (axis, k) in [(0, 0), (0, 1), (0, 150), (0, 700), (1, 2), (2, 5)] {
            for largest in [false, true] {
                results.extend(members(&mut case, TopK { k: Dim::from(k as usize), axis, largest }, &[x]));
            }
        }
        results.push(case.add(NonZero, &[x]));
        for lens in [[300, 1], [300, 2], [1, 1], [0, 2], [3, 0]] {
            let rows = with_ties(&mut case, dtype, &lens);
            for sorted in [false, true] {
                results.extend(members(&mut case, Unique { sorted }, &[rows]));
            }
        }
        check(case, &results, 0.0);
    }
}

#[test]
fn suppression_picks_the_same_boxes() {
    for dtype in [DType::F32, DType::F16] {
        let (mut case, mut results) = (Case::new(), Vec::new());
        for count in [0, 1, 400] {
            let (boxes, scores) =
                (case.input(dtype, &[2, count, 4]), with_ties(&mut case, dtype, &[2, 3, count]));
            let [overlap, score] = [0.3, 0.5].map(|value| case.module.scalar(DType::F32, value).unwrap());
            for (limit, center_point_box, inputs) in
                [(0, false, 4), (5, true, 4), (1000, false, 3), (1000, true, 4)]
            {
                let op = NonMaxSuppression { center_point_box, limit: Dim::from(limit as usize) };
                results.extend(members(&mut case, op, &[boxes, scores, overlap, score][..inputs]));
            }
        }
        check(case, &results, 0.0);
    }
}

#[test]
fn regions_are_pooled_inside_and_outside_the_image() {
    let regions: [[f32; 4]; 7] = [
        [1.3, 2.1, 17.9, 12.4],
        [-9.0, -7.0, 8.0, 40.0],
        [5.0, 5.0, 5.0, 5.0],
        [12.0, 9.0, 3.0, 2.0],
        [90.0, 90.0, 99.0, 99.0],
        [-3e9, 0.0, 3e9, 1e30],
        [f32::NAN, 1.0, 4.0, f32::INFINITY],
    ];
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-3)] {
        let (mut case, mut results) = (Case::new(), Vec::new());
        let images =
            edited(&noise(Shape::of(dtype, &[2, 19, 9, 11]), 1), |at, x| if at == 0 { f64::NAN } else { x });
        let inputs = [
            images,
            Tensor::from_slice(&[7, 4], regions.as_flattened()).unwrap(),
            Tensor::from_slice(&[7], &[1i64, 0, 1, 0, 0, 1, 0]).unwrap(),
        ];
        let inputs = inputs.map(|tensor| case.argument(tensor));
        for sampling_ratio in [0, 2, 3] {
            for (half_pixel, takes_max) in [(false, false), (true, false), (true, true)] {
                let op = RoiAlign {
                    height: 3,
                    width: 4,
                    sampling_ratio,
                    spatial_scale: 0.5,
                    half_pixel,
                    takes_max,
                };
                results.push(case.add(op, &inputs));
            }
        }
        check(case, &results, tolerance);
    }
}

#[test]
fn running_products_bit_casts_and_seeded_draws() {
    let (mut case, mut results) = (Case::new(), Vec::new());
    for (dtype, kind) in
        [(DType::I32, ScanKind::Product), (DType::F32, ScanKind::Product), (DType::F64, ScanKind::LogSumExp)]
    {
        let x = with_ties(&mut case, dtype, &[30, 7]);
        for (axis, exclusive, reverse) in [(0, false, false), (1, true, false), (1, false, true)] {
            results
                .push(case.add(PrefixScan { scan: PrefixScanSum { axis, exclusive, reverse }, kind }, &[x]));
        }
    }
    let stored = case.input(DType::F16, &[4, 9]);
    let halves = case.add(Transpose { permutation: vec![1, 0] }, &[stored]);
    results.push(case.add(BitCast { target_type: DType::I16 }, &[halves]));
    results.push(case.add(RandomUniform { dims: vec![Dim::from(20_000)], seed: Some(-7) }, &[]));
    check(case, &results, 1e-12);
}

#[test]
fn long_lines_and_lines_that_lie_side_by_side() {
    for dtype in [DType::I32, DType::F16, DType::F32, DType::F64] {
        let (mut case, mut results) = (Case::new(), Vec::new());
        for x in [with_ties(&mut case, dtype, &[19, 300]), case.input(dtype, &[19, 300])] {
            for (axis, flag) in [(0, false), (0, true), (1, false), (1, true)] {
                results.push(case.add(ArgMax { axis, select_last_index: flag }, &[x]));
                results.push(case.add(ArgMin { axis, select_last_index: flag }, &[x]));
                results.push(case.add(PrefixScanSum { axis, exclusive: flag, reverse: flag }, &[x]));
                results.extend(members(&mut case, TopK { k: 5.into(), axis, largest: flag }, &[x]));
            }
        }
        check(case, &results, 1e-6);
    }
}

#[test]
fn weighted_gathers_leave_out_what_is_outside() {
    for (dtype, tolerance) in
        [(DType::I8, 0.0), (DType::I64, 0.0), (DType::F16, 1e-3), (DType::F32, 1e-6), (DType::F64, 1e-14)]
    {
        let (mut case, mut results) = (Case::new(), Vec::new());
        for (lens, axis) in [
            ([3, 5, 1030], 1),
            ([9, 2, 6], 2),
            ([6, 1, 3], 0),
            ([11, 6, 2], 1),
            ([1, 7, 1], 1),
            ([2, 3, 4], 1),
        ] {
            let inputs = [
                with_ties(&mut case, dtype, &lens),
                indices(&mut case, &[3, 13], 8),
                with_ties(&mut case, dtype, &[3, 13]),
            ];
            results.push(case.add(WeightedGather { axis }, &inputs));
        }
        check(case, &results, tolerance);
    }
}

#[test]
fn weighted_gathers_of_consecutive_places_stop_at_the_ends_of_the_data() {
    for (dtype, tolerance) in [(DType::F16, 1e-3), (DType::F32, 1e-6)] {
        let mut case = Case::new();
        // Spans that are cut short by either end, to 93, 64, 3 and 99 places.
        let places = Vec::from_iter([-7, 56, 117, -1].into_iter().flat_map(|first: i64| first..first + 100));
        let inputs = [
            with_ties(&mut case, dtype, &[2, 3, 120]),
            case.module.literal(Tensor::from_slice(&[4, 100], &places).unwrap()).unwrap(),
            with_ties(&mut case, dtype, &[4, 100]),
        ];
        let sums = case.add(WeightedGather { axis: 2 }, &inputs);
        check(case, &[sums], tolerance);
    }
}

#[test]
fn norms_and_positions_of_windows() {
    let (mut case, mut results) = (Case::new(), Vec::new());
    let window = |mode, lp_order| Pooling {
        mode,
        lp_order,
        lengths: vec![2, 3, 2],
        stride: vec![1, 2, 3],
        padding: vec![1, 0, 1],
        dilations: vec![1, 2, 1],
        ..Pooling::default()
    };
    for (dtype, column_major) in TYPES[1..].iter().zip([false, true].into_iter().cycle()) {
        let x = with_ties(&mut case, *dtype, &[2, 3, 4, 9, 7]);
        results.push(case.add(PoolingIndices { pooling: window(PoolingMode::Max, 2), column_major }, &[x]));
    }
    let huge = case.argument(edited(&noise(Shape::of(DType::F32, &[2, 3, 4, 9, 7]), 1), |_, x| x * 1e30));
    results.extend([1, 2, 3].map(|order| case.add(window(PoolingMode::LpNorm, order), &[huge])));
    check(case, &results, 1e-6);
}

#[test]
fn fourier_transforms_and_products_of_wide_types() {
    let (mut case, mut results) = (Case::new(), Vec::new());
    for dtype in [DType::F32, DType::F64] {
        for (length, parts) in [(1, 2), (20, 1), (37, 2), (64, 2), (101, 1)] {
            let x = case.input(dtype, &[3, 40, parts]);
            for (inverse, one_sided) in [(false, false), (false, true), (true, false), (true, true)] {
                results.push(case.add(Dft { length: length.into(), inverse, one_sided }, &[x]));
            }
        }
    }
    for dtype in [DType::F64, DType::I32, DType::U32, DType::I64, DType::U64] {
        for [m, k, n] in [[1, 1, 1], [7, 300, 19], [70, 5, 130]] {
            let factors = [case.input(dtype, &[2, m, k]), case.weights(dtype, &[2, k, n])];
            results.push(case.add(Dot, &factors));
        }
    }
    case.returning(&results).check();
}
