use migraphx_ir::op::{Cast, LayerNorm, Multibroadcast, Reduce, Slice, Softmax, Transpose, Where};
use migraphx_ir::{
    Binary, Builder, DType, Dim, InsId, Module, Op, Reduction, Result, Scalar, Shape, Tensor, Unary,
};
use migraphx_runtime::Kernel;

use crate::support::{Case, assert_each_within, assert_matches, edited, noise};

fn dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| !matches!(dtype, DType::Tuple | DType::Fp4x2))
}

/// Awkward values of `dtype`, twice, arranged so that every pair meets.
fn awkward(dtype: DType) -> [Tensor; 2] {
    let values: Vec<Scalar> = if dtype.is_float() {
        let sizes = [0.0, 1e-9, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 7.0, 300.7, 7e4, 3e9, 1e19, f64::INFINITY];
        sizes.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN]).map(Scalar::Float).collect()
    } else {
        let (low, high) = dtype.integer_range();
        [0, 1, -1, 2, -2, 3, -7, 8, 31, 64, 100, (1 << 53) + 1, low, low + 1, high - 1, high]
            .map(Scalar::Int)
            .to_vec()
    };
    let count = values.len();
    [1, count].map(|run| {
        Tensor::from_scalars(
            Shape::of(dtype, &[count * count]),
            (0..count * count).map(|i| values[i / run % count]),
        )
        .unwrap()
    })
}

/// Element by element: integers and special values exactly, floats within a few roundings plus
/// that element's `slack`.
fn assert_each_close(got: &Tensor, want: &Tensor, slack: &[f64], context: &str) {
    let (relative, absolute) = match want.dtype() {
        DType::F64 => (1e-12, 1e-15),
        DType::F32 => (5e-7, 1e-11),
        DType::F16 => (1e-3, 1e-7),
        DType::BF16 => (8e-3, 1e-11),
        _ => (0.0, 0.0),
    };
    for (index, pair) in got.scalars().unwrap().zip(want.scalars().unwrap()).enumerate() {
        let close = match pair {
            (Scalar::Float(a), Scalar::Float(b)) if b.is_finite() => {
                (a - b).abs() <= relative * b.abs() + absolute + slack[index]
            }
            (Scalar::Float(a), Scalar::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            (a, b) => a == b,
        };
        assert!(close, "element {index} is {:?}, not {:?}, {context}", pair.0, pair.1);
    }
}

fn check_on_awkward_values(op: Op, dtype: DType, operands: &[usize]) {
    let mut case = Case::new();
    let inputs = awkward(dtype).map(|tensor| case.argument(tensor));
    // GELU's stated error is relative to its argument, not to its result.
    let is_gelu = matches!(op, Op::Unary(Unary::Gelu | Unary::GeluTanh)) && dtype == DType::F32;
    let slack: Vec<f64> = case.arguments[0]
        .to_f64()
        .unwrap()
        .iter()
        .map(|x| if is_gelu { 3e-7 * x.abs() } else { 0.0 })
        .collect();
    let result = case.add(op, &operands.iter().map(|&i| inputs[i]).collect::<Vec<_>>());
    let kernels =
        case.returning(&[result]).compare(|got, want, context| assert_each_close(got, want, &slack, context));
    assert!(!kernels.contains(&Kernel::Fallback));
}

#[test]
fn every_unary_function_on_every_type() {
    for dtype in dtypes() {
        Unary::ALL.iter().for_each(|&op| check_on_awkward_values(op.into(), dtype, &[0]));
    }
}

#[test]
fn every_binary_function_on_every_type() {
    for dtype in dtypes() {
        let accepts = |op: &Op| op.infer(&[Shape::scalar(dtype), Shape::scalar(dtype)]).is_ok();
        Binary::ALL
            .iter()
            .map(|&op| Op::from(op))
            .filter(accepts)
            .for_each(|op| check_on_awkward_values(op, dtype, &[0, 1]));
        check_on_awkward_values(Where.into(), dtype, &[0, 1, 0]);
    }
}

#[test]
fn every_cast() {
    for from in dtypes() {
        dtypes().for_each(|target_type| check_on_awkward_values(Cast { target_type }.into(), from, &[0]));
    }
}

#[test]
fn doubles_beside_a_tie_are_rounded_once() {
    for (target_type, bits) in [(DType::F16, 11), (DType::BF16, 8)] {
        let ties = (0..8).map(|odd| 1.0 + f64::from(2 * odd + 1) * 0.5f64.powi(bits));
        let near = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
        let values = Vec::from_iter(near.flat_map(|x| [x, -x, x * 1e300, x * 1e-300]));
        let mut case = Case::new();
        let x = case.argument(Tensor::from_slice(&[values.len()], &values).unwrap());
        let narrow = case.add(Cast { target_type }, &[x]);
        case.returning(&[narrow]).compare(assert_each_within(0.0));
    }
}

#[test]
fn steps_that_the_kernel_joins_give_what_they_give_apart() {
    fn quantized(m: &mut Module, x: InsId, y: InsId, dtype: DType) -> Result<InsId> {
        let whole = m.add(Binary::Div, &[x, y]).and_then(|ratio| m.add(Unary::Nearbyint, &[ratio]))?;
        m.add(Binary::Add, &[whole, y]).and_then(|moved| m.cast(moved, dtype))
    }
    fn or_equal(m: &mut Module, x: InsId, y: InsId, op: Binary) -> Result<InsId> {
        let both = [m.add(op, &[x, y])?, m.add(Binary::Equal, &[x, y])?];
        m.add(Binary::Max, &both)
    }
    type Graph = fn(&mut Module, InsId, InsId) -> Result<InsId>;
    let graphs: [Graph; 8] = [
        |m, x, y| {
            let (is_positive, scaled) =
                (m.with_constant(Binary::Greater, x, 0.0)?, m.add(Binary::Mul, &[x, y])?);
            m.add(Where, &[is_positive, x, scaled])
        },
        |m, x, _| m.with_constant(Binary::Max, x, -1.0).and_then(|x| m.with_constant(Binary::Min, x, 2.0)),
        |m, x, _| m.with_constant(Binary::Max, x, f64::NAN),
        |m, x, y| quantized(m, x, y, DType::U8),
        |m, x, y| quantized(m, x, y, DType::I8),
        |m, x, y| or_equal(m, x, y, Binary::Less),
        |m, x, y| or_equal(m, x, y, Binary::Greater),
        |m, x, y| m.add(Binary::Sub, &[x, y]).and_then(|difference| m.add(Unary::Exp, &[difference])),
    ];
    for graph in graphs {
        let mut case = Case::new();
        let [x, y] = awkward(DType::F32).map(|tensor| case.argument(tensor));
        let result = graph(&mut case.module, x, y).unwrap();
        assert_eq!(case.returning(&[result]).compare(assert_each_within(1e-6)).len(), 1);
    }
}

#[test]
fn bytes_and_booleans_are_read_as_floats_in_any_layout() {
    for dtype in [DType::U8, DType::I8, DType::Bool] {
        for (lens, sizes) in [
            ([3, 640], [3, 640]),
            ([50, 32], [1, 32]),
            ([3, 640], [3, 1]),
            ([37, 9], [37, 9]),
            ([40, 48], [1, 1]),
        ] {
            let mut case = Case::new();
            let values =
                (0..sizes[0] * sizes[1]).map(|at| Scalar::Int((at as i128 * 37 + 200) % 256).cast(dtype));
            let bytes = case.argument(Tensor::from_scalars(Shape::of(dtype, &sizes), values).unwrap());
            let x = case.input(DType::F32, &lens);
            let bytes = case.module.broadcast(bytes, &case.module.dims_of(x)).unwrap();
            let floats = case.add(Cast { target_type: DType::F32 }, &[bytes]);
            let result = case.add(Binary::Sub, &[floats, x]);
            case.returning(&[result]).compare(assert_each_within(0.0));
        }
    }
}

#[test]
fn integers_give_the_same_beside_floats_as_alone() {
    for dtype in dtypes().filter(|dtype| dtype.is_integer()) {
        let accepts =
            |op: &&Binary| Op::from(**op).infer(&[Shape::scalar(dtype), Shape::scalar(dtype)]).is_ok();
        let binary = Binary::ALL.iter().filter(accepts).map(|&op| (Op::from(op), 2));
        let unary = [Unary::Abs, Unary::Neg, Unary::Sign, Unary::Not].map(|op| (op.into(), 1));
        let casts = dtypes().filter(|to| to.is_integer()).map(|target_type| (Cast { target_type }.into(), 1));
        for (op, count) in binary.chain(unary).chain(casts) {
            let mut case = Case::new();
            let inputs = awkward(dtype).map(|tensor| case.argument(tensor));
            let result = case.add(op, &inputs[..count]);
            let floats = case.add(Cast { target_type: DType::F32 }, &[result]);
            case.returning(&[floats]).compare(assert_each_within(0.0));
        }
    }
}

#[test]
fn a_mean_of_integers_is_exact_where_their_sum_overflows() {
    for dtype in dtypes().filter(|dtype| dtype.is_integer()) {
        let (mut case, (_, high)) = (Case::new(), dtype.integer_range());
        let values = (0..37).map(|at| Scalar::Int(high - at));
        let x = case.argument(Tensor::from_scalars(Shape::of(dtype, &[37]), values).unwrap());
        let mean = case.add(Reduce { kind: Reduction::Mean, axes: vec![0] }, &[x]);
        case.returning(&[mean]).compare(|got, _, context| {
            assert!(got.scalars().unwrap().eq([Scalar::Int(high - 18)]), "{context}");
        });
    }
}

#[test]
fn masks_are_counted_along_any_axes() {
    for target_type in [DType::U8, DType::I16, DType::I32, DType::I64] {
        for source in [DType::Bool, DType::I32, DType::F32] {
            for axes in [vec![0], vec![1], vec![2], vec![0, 2], vec![0, 1, 2]] {
                for lens in [[5, 3, 37], [300, 2, 32]] {
                    let mut case = Case::new();
                    let [x, y] = [0, 1].map(|_| case.input(source, &lens));
                    let mask = if source == DType::Bool { x } else { case.add(Binary::Less, &[x, y]) };
                    let mask = case.module.cast(mask, DType::Bool).unwrap();
                    let ones = case.add(Cast { target_type }, &[mask]);
                    let counts = case.add(Reduce { kind: Reduction::Sum, axes: axes.clone() }, &[ones]);
                    case.returning(&[counts]).compare(assert_each_within(0.0));
                }
            }
        }
    }
}

#[test]
fn wide_integers_that_doubles_hold_are_divided_exactly() {
    let sizes = [0, 1, 2, 3, 7, 1 << 31, (1 << 33) + 1, (1 << 49) - 1, (1 << 50) - 1];
    let values = Vec::from_iter(sizes.into_iter().flat_map(|size: i64| [size, -size]));
    for op in [Binary::Div, Binary::Mod, Binary::FMod] {
        let (mut case, count) = (Case::new(), values.len());
        let [x, y] =
            [[count, 1], [1, count]].map(|lens| case.argument(Tensor::from_slice(&lens, &values).unwrap()));
        let result = case.module.elementwise(op, &[x, y]).unwrap();
        case.returning(&[result]).check();
    }
}

#[test]
fn reductions_keep_nans_and_infinities_and_huge_means_stay_finite() {
    let special = |at: usize, x: f64| match (at / 40, at % 40) {
        (0, 21) => f64::NAN,
        (1, 3) => f64::NEG_INFINITY,
        (2, 39) => f64::INFINITY,
        (3, _) => 1e38,
        _ => x,
    };
    for kind in [Reduction::Max, Reduction::Min, Reduction::Mean] {
        let mut case = Case::new();
        let x = case.argument(edited(&noise(Shape::of(DType::F32, &[5, 40]), 1), special));
        let result = case.add(Reduce { kind, axes: vec![1] }, &[x]);
        case.returning(&[result]).compare(assert_each_within(1e-6));
    }
}

#[test]
fn reductions_across_rows_keep_outliers_to_their_own_columns() {
    for (rows, columns) in [(1, 16), (3, 2100), (64, 150), (65, 150), (1500, 37)] {
        let special = |at: usize, x: f64| match (at / columns, at % columns) {
            (0, 3) => f64::NAN,
            (row, 5) if row + 1 == rows => f64::NAN,
            (row, 15) if row == rows / 2 => f64::NEG_INFINITY,
            _ => x + 3.0,
        };
        for kind in [Reduction::Max, Reduction::Min, Reduction::Mean, Reduction::Sum] {
            let mut case = Case::new();
            let x = case.argument(edited(&noise(Shape::of(DType::F32, &[2, rows, columns]), 1), special));
            let (total, squares) =
                (case.add(Reduce { kind, axes: vec![1] }, &[x]), case.add(Binary::Mul, &[x, x]));
            let of_squares = case.add(Reduce { kind, axes: vec![1] }, &[squares]);
            let ratios = case.module.elementwise(Binary::Div, &[x, of_squares]).unwrap();
            case.returning(&[total, ratios]).compare(assert_each_within(1e-6));
        }
    }
}

#[test]
fn floats_inside_the_range_of_int32_are_truncated() {
    let mut case = Case::new();
    let values = [-2_147_483_520.0f32, 2_147_483_520.0, -0.9, 0.9, 16_777_216.0, -7.5, 2.5].repeat(9);
    let x = case.argument(Tensor::from_slice(&[values.len()], &values).unwrap());
    let whole = case.add(Cast { target_type: DType::I32 }, &[x]);
    case.returning(&[whole]).check();
}

#[test]
fn a_few_long_lines_are_reduced_in_parts() {
    // The last line's length is prime, so it has no equal parts.
    for (dtype, lens, axes) in [
        (DType::F32, vec![2, 300, 250], vec![1, 2]),
        (DType::F16, vec![9000, 19], vec![0]),
        (DType::F32, vec![1, 70_001], vec![1]),
    ] {
        let mut case = Case::new();
        let x = case.argument(edited(&noise(Shape::of(dtype, &lens), 1), |_, x| x + 3.0));
        let mut results = vec![case.add(LayerNorm { axes: axes.clone(), ..Default::default() }, &[x])];
        for kind in [Reduction::Sum, Reduction::Mean, Reduction::Min] {
            results.push(case.add(Reduce { kind, axes: axes.clone() }, &[x]));
        }
        case.returning(&results).check();
    }
    let mut case = Case::new();
    let with_nan = |at: usize, x: f64| if at == 77_777 { f64::NAN } else { x };
    let x = case.argument(edited(&noise(Shape::of(DType::F32, &[2, 70_000]), 1), with_nan));
    let largest = case.add(Reduce { kind: Reduction::Max, axes: vec![1] }, &[x]);
    case.returning(&[largest]).compare(assert_each_within(0.0));
}

#[test]
fn every_reduction_on_every_type() {
    for dtype in dtypes() {
        for &kind in Reduction::ALL {
            let mut case = Case::new();
            let x = case.input(dtype, &[5, 3, 37]);
            let results = [vec![0], vec![2], vec![0, 2]].map(|axes| case.add(Reduce { kind, axes }, &[x]));
            let kernels = case.returning(&results).compare(assert_matches);
            assert!(dtype == DType::Bool || !kernels.contains(&Kernel::Fallback), "{kind:?} on {dtype}");
        }
    }
}

#[test]
fn empty_scalar_and_transposed_tensors() {
    let mut case = Case::new();
    let [empty, scalar, x, y] =
        [&[3, 0][..], &[], &[33, 17], &[17, 33]].map(|lens| case.input(DType::F32, lens));
    let flipped = case.add(Transpose { permutation: vec![1, 0] }, &[y]);
    let sum = case.add(Binary::Add, &[x, flipped]);
    let results = [
        case.add(Unary::Exp, &[empty]),
        case.add(Unary::Tanh, &[scalar]),
        case.add(Softmax { axis: 0 }, &[sum]),
        flipped,
    ];
    case.returning(&results).check();
}

#[test]
fn layer_norm_with_and_without_scale_and_bias() {
    for dtype in [DType::F32, DType::F16, DType::F64] {
        for (axes, tail) in
            [(vec![2], &[][..]), (vec![1], &[Binary::Mul]), (vec![1, 2], &[Binary::Mul, Binary::Add])]
        {
            let mut case = Case::new();
            let x = case.input(dtype, &[3, 18, 77]);
            let mut result = case.add(LayerNorm { axes, ..Default::default() }, &[x]);
            for &op in tail {
                let row = case.weights(dtype, &[77]);
                let out_lens = [3, 18, 77].map(Dim::from).to_vec();
                let row = case.add(Multibroadcast { out_lens, ..Default::default() }, &[row]);
                result = case.add(op, &[row, result]);
            }
            assert_eq!(case.returning(&[result]).check().len(), 1);
        }
    }
}

#[test]
fn a_rotary_embedding_turns_both_results_of_a_pair_at_once() {
    for (tokens, pairs) in [(1, 3), (5, 32), (70, 37), (2, 2100)] {
        for (axis, inner) in [(2, [2, pairs]), (3, [pairs, 2])] {
            let mut case = Case::new();
            let x = case.input(DType::F32, &[3, tokens, inner[0], inner[1]]);
            let products = [0usize, 1].map(|half| {
                let (starts, ends) = (vec![half.into()], vec![(half + 1).into()]);
                let feature = case.add(Slice { axes: vec![axis], starts, ends }, &[x]);
                let column = case.input(DType::F32, &[1, tokens, inner[0], inner[1]]);
                case.module.elementwise(Binary::Mul, &[feature, column]).unwrap()
            });
            let sum = case.add(Binary::Add, &products);
            let kernels = case.returning(&[sum]).compare(assert_each_within(1e-6));
            assert_eq!(kernels, [Kernel::Native("cpu::rotation".into())], "{tokens} tokens of {inner:?}");
        }
    }
}
