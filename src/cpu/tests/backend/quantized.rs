use migraphx_ir::op::{BlockDot, Convolution, Pooling, PoolingMode, QuantConvolution, QuantDot};
use migraphx_ir::{Binary, Builder, DType, InsId, Scalar, Shape, Tensor, Unary};
use migraphx_runtime::Kernel;

use crate::support::{Case, assert_matches, edited, noise};

/// Values of the whole range of `dtype`, divided by `shrink`. A third are at one of its ends.
fn quantized_values(dtype: DType, lens: &[usize], shrink: i128, seed: usize) -> Tensor {
    let low = if dtype == DType::I8 { -128 } else { 0 };
    let values = noise(Shape::of(DType::F32, lens), seed).to_f64().unwrap().into_iter();
    let value = |x: f64| Scalar::Int((low + ((x * 192.0 + 128.0) as i128).clamp(0, 255)) / shrink);
    Tensor::from_scalars(Shape::of(dtype, lens), values.map(value)).unwrap()
}

/// Constant with no headroom, with headroom, with headroom but for a few, of seven bits, and given in each run.
const WEIGHTS: [(i128, bool); 5] = [(1, true), (4, true), (MOSTLY_SMALL, true), (2, true), (1, false)];
const MOSTLY_SMALL: i128 = 8;

fn weights(case: &mut Case, lens: &[usize], (shrink, is_constant): (i128, bool)) -> InsId {
    let tensor = edited(&quantized_values(DType::I8, lens, shrink, 2), |at, x| match at % 2503 {
        0 | 1 | 4 | 5 if shrink == MOSTLY_SMALL => [127.0, -128.0][at / 2503 % 2],
        _ => x,
    });
    if is_constant { case.module.literal(tensor).unwrap() } else { case.argument(tensor) }
}

fn native(name: &str) -> Kernel {
    Kernel::Native(format!("cpu::{name}"))
}

#[test]
fn integer_products_are_exact() {
    for (a, b) in [
        (&[1, 8][..], &[8, 1][..]),
        (&[7, 13], &[13, 19]),
        (&[131, 264], &[264, 150]),
        (&[96, 128], &[128, 48]),
        (&[2, 3, 5, 24], &[2, 3, 24, 33]),
    ] {
        for (dtype, kind) in
            [DType::U8, DType::I8].into_iter().flat_map(|dtype| WEIGHTS.map(|kind| (dtype, kind)))
        {
            let mut case = Case::new();
            let factors = [case.argument(quantized_values(dtype, a, 1, 1)), weights(&mut case, b, kind)];
            let sums = case.add(QuantDot, &factors);
            assert_eq!(case.returning(&[sums]).check(), [native("integer_gemm")]);
        }
    }
}

#[test]
fn weights_at_the_limit_of_16_bit_sums_are_exact() {
    for column in [[127, 1, -128, 0, 0, 0, 0, 0], [127, 1, 0, 0, 0, 1, 0, 0], [0, 0, -64, 0, 0, 0, -64, -1]] {
        let mut case = Case::new();
        let a = case.argument(Tensor::from_slice(&[1, 8], &[255u8; 8]).unwrap());
        let b = case.module.literal(Tensor::from_slice::<i8>(&[8, 1], &column).unwrap()).unwrap();
        let sums = case.add(QuantDot, &[a, b]);
        case.returning(&[sums]).check();
    }
}

#[test]
fn one_weight_past_seven_bits_is_enough_to_keep_sums_of_pairs_out_of_16_bits() {
    for (rest, last) in [(64, 64), (64, 65), (-64, -64), (-64, -65)] {
        let (mut case, mut columns) = (Case::new(), [rest; 64 * 40]);
        columns[64 * 40 - 1] = last;
        let a = case.argument(Tensor::from_slice(&[1, 64], &[255u8; 64]).unwrap());
        let b = case.module.literal(Tensor::from_slice::<i8>(&[64, 40], &columns).unwrap()).unwrap();
        let sums = case.add(QuantDot, &[a, b]);
        case.returning(&[sums]).check();
    }
}

#[test]
fn integer_convolutions_are_exact() {
    for (image, filters, group, stride, pad) in [
        ([1, 3, 17, 15], [20, 3, 7, 7], 1, 2, 3),
        ([2, 16, 5, 9], [70, 16, 3, 3], 1, 1, 1),
        ([1, 32, 8, 8], [24, 32, 1, 1], 1, 2, 0),
        ([1, 16, 6, 7], [6, 8, 3, 2], 2, 1, 1),
        ([1, 5, 6, 6], [5, 1, 3, 3], 5, 1, 0),
    ] {
        for (dtype, kind) in
            [DType::U8, DType::I8].into_iter().flat_map(|dtype| WEIGHTS.map(|kind| (dtype, kind)))
        {
            let mut case = Case::new();
            let factors =
                [case.argument(quantized_values(dtype, &image, 1, 1)), weights(&mut case, &filters, kind)];
            let convolution =
                Convolution { padding: vec![pad; 2], stride: vec![stride; 2], group, ..Default::default() };
            let sums = case.add(QuantConvolution { convolution }, &factors);
            assert!(case.returning(&[sums]).check().contains(&native("integer_convolution")));
        }
    }
}

#[test]
fn integer_winograd_convolutions_are_exact() {
    // The largest sums of the last two are just inside and just outside what the method can recover.
    for (image, filters, pad, extreme, applies) in [
        ([2, 16, 13, 35], 70, 1, None, true),
        ([1, 48, 22, 17], 9, 0, None, true),
        ([1, 112, 16, 16], 3, 1, Some(-128), true),
        ([1, 128, 16, 16], 3, 1, Some(127), false),
    ] {
        for dtype in [DType::U8, DType::I8] {
            let (mut case, lens) = (Case::new(), [filters, image[1], 3, 3]);
            let filled = |dtype: DType, lens: &[usize], value: i128| {
                Tensor::from_scalars(Shape::of(dtype, lens), vec![Scalar::Int(value); lens.iter().product()])
                    .unwrap()
            };
            let (x, w) = match extreme {
                None => (quantized_values(dtype, &image, 1, 1), quantized_values(DType::I8, &lens, 1, 2)),
                Some(weight) => (
                    filled(dtype, &image, if dtype == DType::U8 { 255 } else { -128 }),
                    filled(DType::I8, &lens, weight),
                ),
            };
            let factors = [case.argument(x), case.module.literal(w).unwrap()];
            let convolution = Convolution { padding: vec![pad; 2], ..Default::default() };
            let sums = case.add(QuantConvolution { convolution }, &factors);
            let case = case.returning(&[sums]);
            case.check();
            if let Ok(avx2) = migraphx_cpu::Isa::select(Some("avx2")) {
                let (module, plan) = case.compile(avx2);
                let is_winograd = |id| plan.kernel(id) == Some(native("integer_winograd_convolution"));
                assert_eq!(module.ids().any(is_winograd), applies);
            }
        }
    }
}

/// `x`, a float, quantized to `dtype`. The scale is a power of two, so that every target rounds alike.
fn requantized(case: &mut Case, x: InsId, zero: f64, dtype: DType) -> InsId {
    let ratio = case.module.with_constant(Binary::Div, x, 2.0).unwrap();
    let whole = case.add(Unary::Nearbyint, &[ratio]);
    case.module
        .with_constant(Binary::Add, whole, zero)
        .and_then(|value| case.module.cast(value, dtype))
        .unwrap()
}

#[test]
fn requantizing_is_an_epilogue() {
    for (n, dtype, zero, last) in [
        (64, DType::U8, 0.0, Unary::Relu),
        (101, DType::I8, -3.0, Unary::Relu),
        (40, DType::U8, 128.0, Unary::Abs),
    ] {
        let mut case = Case::new();
        let factors = [
            case.argument(quantized_values(DType::U8, &[21, 16], 1, 1)),
            weights(&mut case, &[16, n], WEIGHTS[1]),
        ];
        let residual = case.argument(quantized_values(dtype, &[21, n], 1, 3));
        let per_row = case.argument(Tensor::from_slice(&[21, 1], &[0.5f32, 1.0, 2.0].repeat(7)).unwrap());
        let (sums, excess) = (case.add(QuantDot, &factors), case.weights(DType::I32, &[n]));
        let m = &mut case.module;
        let y = m.elementwise(Binary::Sub, &[sums, excess]).and_then(|y| m.cast(y, DType::F32)).unwrap();
        let y = m
            .with_constant(Binary::Mul, y, 1.0 / 64.0)
            .and_then(|y| m.elementwise(Binary::Mul, &[y, per_row]));
        let y = requantized(&mut case, y.unwrap(), zero, dtype);
        let m = &mut case.module;
        let [y, residual] = [y, residual].map(|x| {
            let steps = m.cast(x, DType::F32).and_then(|x| m.with_constant(Binary::Sub, x, zero)).unwrap();
            m.with_constant(Binary::Mul, steps, 1.5).unwrap()
        });
        let y = m.add(Binary::Add, &[y, residual]).and_then(|y| m.add(last, &[y])).unwrap();
        let y = requantized(&mut case, y, zero, dtype);
        assert_eq!(case.returning(&[y]).check().last(), Some(&native("integer_gemm")));
    }
}

#[test]
fn bytes_are_max_pooled_as_they_are() {
    for dtype in [DType::U8, DType::I8] {
        let mut case = Case::new();
        let x = case.argument(quantized_values(dtype, &[2, 37, 9, 8], 1, 1));
        let (lengths, padding, stride) = (vec![3, 3], vec![1, 1], vec![2, 2]);
        let y = case
            .add(Pooling { mode: PoolingMode::Max, lengths, padding, stride, ..Default::default() }, &[x]);
        case.returning(&[y]).check();
    }
}

#[test]
fn fp8_products_have_a_kernel() {
    let mut case = Case::new();
    let factors = [case.input(DType::F8E4M3Fn, &[9, 20]), case.weights(DType::F8E4M3Fn, &[20, 17])];
    let sums = case.add(QuantDot, &factors);
    case.returning(&[sums]).check();
}

#[test]
fn four_bit_products_match() {
    for ([m, n, k], block, dtype, is_constant) in [
        ([1, 70, 96], 32, DType::F32, true),
        ([2, 9, 40], 16, DType::F32, false),
        ([13, 35, 1000], 128, DType::F32, true),
        ([5, 32, 64], 32, DType::F16, true),
    ] {
        let (mut case, blocks) = (Case::new(), [usize::div_ceil(k, block), n]);
        let (a, codes) = (case.input(dtype, &[m, k]), quantized_values(DType::U8, &[k / 2, n], 1, 1));
        let codes = if is_constant { case.module.literal(codes).unwrap() } else { case.argument(codes) };
        let (scales, zeros) =
            (case.weights(dtype, &blocks), case.module.literal(quantized_values(DType::U8, &blocks, 16, 2)));
        let y = case.add(BlockDot { block, rounds_left: false }, &[a, codes, scales, zeros.unwrap()]);
        assert_eq!(case.returning(&[y]).check(), [native("four_bit_gemm")]);
    }
}

#[test]
fn four_bit_products_on_bytes_match_where_rounding_loses_nothing() {
    for ([m, n, k], block) in [([1, 70, 96], 32), ([7, 9, 256], 128)] {
        let (mut case, blocks) = (Case::new(), [k / block, n]);
        let whole = |at: usize, x: f64| if at.is_multiple_of(32) { -127.0 } else { (127.0 * x).round() };
        let a = case.argument(edited(&noise(Shape::of(DType::F32, &[m, k]), 1), whole));
        let (scales, m) = (case.weights(DType::F32, &blocks), &mut case.module);
        let columns = m.literal(quantized_values(DType::U8, &[n, k / 2], 1, 1)).unwrap();
        let (codes, zeros) =
            (m.transpose(columns, &[1, 0]), m.literal(quantized_values(DType::U8, &blocks, 16, 2)));
        let y = case.add(BlockDot { block, rounds_left: true }, &[a, codes.unwrap(), scales, zeros.unwrap()]);
        assert_eq!(case.returning(&[y]).check(), [native("four_bit_gemm")]);
    }
}

#[test]
fn packed_int8_weights_can_be_read_back() {
    let mut case = Case::new();
    let factors = [
        case.argument(quantized_values(DType::U8, &[1, 5, 4, 4], 1, 1)),
        weights(&mut case, &[18, 5, 3, 2], WEIGHTS[0]),
    ];
    let sums = case.add(QuantConvolution::default(), &factors);
    let case = case.returning(&[sums]);
    let (mut module, _) = case.compile(migraphx_cpu::Isa::select(None).unwrap());
    module.restore_literals().unwrap();
    let results = migraphx_reference::run(&module, &case.arguments, &mut |_, _| Ok(())).unwrap();
    assert_matches(&results[0], &case.expected()[0], "after unpacking");
}
