//! Products, convolutions and attention of bf16, which some hosts multiply without widening it.

use migraphx_ir::op::{Attention, Convolution, Dot};
use migraphx_ir::{Binary, Builder, DType, InsId, Shape, Tensor, Unary};

use crate::support::{Case, assert_each_within, edited, noise};

/// -1, 0 and 1, whose short sums bf16 holds exactly in any order.
fn signs(lens: &[usize], seed: usize) -> Tensor {
    edited(&noise(Shape::of(DType::BF16, lens), seed), |_, x| x.round())
}

/// `relu(2 · sums + bias + residual)`, with a bias of these lengths.
fn finished(case: &mut Case, sums: InsId, bias: &[usize]) -> InsId {
    let residual = case.argument(signs(&case.module[sums].shape.layout().unwrap().lens.clone(), 3));
    let m = &mut case.module;
    let (doubled, bias) =
        (m.with_constant(Binary::Mul, sums, 2.0).unwrap(), m.literal(signs(bias, 4)).unwrap());
    let biased = m.elementwise(Binary::Add, &[doubled, bias]).unwrap();
    m.add(Binary::Add, &[biased, residual]).and_then(|y| m.add(Unary::Relu, &[y])).unwrap()
}

/// With an infinity at the start of each row but the first, where reading past the end of a row would find it.
fn spoilt(tensor: &Tensor, row: usize) -> Tensor {
    edited(tensor, |at, x| if at > 0 && at % (3 * row) == row { f64::INFINITY } else { x })
}

#[test]
fn products_of_small_whole_numbers_are_exact() {
    for [m, k, n] in [[1, 64, 70], [1, 10, 2], [7, 9, 19], [17, 34, 33], [64, 96, 48], [131, 264, 150]] {
        for left in [signs(&[m, k], 1), spoilt(&signs(&[m, k], 1), k)] {
            let mut case = Case::new();
            let factors = [case.argument(left), case.module.literal(signs(&[k, n], 2)).unwrap()];
            let sums = case.add(Dot, &factors);
            let y = finished(&mut case, sums, &[n]);
            case.returning(&[y]).compare(assert_each_within(0.0));
        }
    }
}

#[test]
fn a_subnormal_factor_counts_beside_a_huge_one() {
    let filled = |lens: &[usize], power: i32| edited(&signs(lens, 1), |_, _| 2f64.powi(power));
    for [left, right] in [[127, -130], [-130, 127]] {
        let mut case = Case::new();
        let factors =
            [case.argument(filled(&[3, 16], left)), case.module.literal(filled(&[16, 4], right)).unwrap()];
        let y = case.add(Dot, &factors);
        let case = case.returning(&[y]);
        assert_eq!(case.expected()[0].to_f64().unwrap(), [2.0; 12]);
        case.compare(assert_each_within(0.0));
    }
}

#[test]
fn convolutions_of_small_whole_numbers_are_exact() {
    for (image, filters, group, stride, pad) in [
        ([1, 3, 17, 15], [20, 3, 7, 7], 1, 2, 3),
        ([2, 18, 5, 9], [70, 18, 3, 2], 1, 1, 1),
        ([1, 32, 8, 8], [24, 32, 1, 1], 1, 1, 0),
        ([1, 64, 8, 8], [24, 64, 1, 1], 1, 2, 0),
        ([1, 16, 6, 7], [6, 8, 3, 2], 2, 1, 1),
    ] {
        for x in [signs(&image, 1), spoilt(&signs(&image, 1), 301)] {
            let mut case = Case::new();
            let factors = [case.argument(x), case.module.literal(signs(&filters, 2)).unwrap()];
            let convolution =
                Convolution { padding: vec![pad; 2], stride: vec![stride; 2], group, ..Default::default() };
            let sums = case.add(convolution, &factors);
            let y = finished(&mut case, sums, &[filters[0], 1, 1]);
            case.returning(&[y]).compare(assert_each_within(0.0));
        }
    }
}

#[test]
fn values_pass_from_product_to_product_and_the_weights_can_be_read_back() {
    let mut case = Case::new();
    let mut x = case.input(DType::BF16, &[40, 48]);
    for (lens, function) in [([48, 80], Unary::Gelu), ([80, 34], Unary::Relu), ([34, 5], Unary::Tanh)] {
        let weights = case.weights(DType::BF16, &lens);
        let sums = case.add(Dot, &[x, weights]);
        let scaled = case.module.with_constant(Binary::Mul, sums, 0.125).unwrap();
        x = case.add(function, &[scaled]);
    }
    let y = case.module.cast(x, DType::F32).unwrap();
    let case = case.returning(&[y]);
    case.compare(assert_each_within(1e-2));
    let (mut module, _) = case.compile(migraphx_cpu::Isa::select(None).unwrap());
    module.restore_literals().unwrap();
    let restored = Case { module, arguments: case.arguments.clone() };
    assert_each_within(1e-2)(&restored.expected()[0], &case.expected()[0], "after unpacking");
}

#[test]
fn attention_of_any_size_keeps_outliers_where_they_belong() {
    for [queries, keys, depth, value_depth] in
        [[8, 1, 1, 1], [25, 33, 19, 70], [61, 130, 64, 32], [17, 97, 72, 130]]
    {
        // Which input has an outlier. The subnormal key meets a huge query.
        for (spoilt, outlier) in
            [(0, 0.5), (0, f64::NAN), (1, f64::INFINITY), (1, 2f64.powi(-126) / 2.0), (2, f64::NAN)]
        {
            let mut case = Case::new();
            let sizes = [[queries, depth], [keys, depth], [keys, value_depth], [queries, keys]];
            let inputs = sizes.iter().enumerate().map(|(input, &[rows, columns])| {
                let values = noise(Shape::of(DType::BF16, &[1, 2, rows, columns]), input);
                case.argument(edited(&values, |at, x| match input {
                    _ if input == spoilt && at == 0 => outlier,
                    0 if at == 0 && outlier < 1e-30 => 2f64.powi(127),
                    1 if at % depth == 0 && outlier < 1e-30 => 0.0,
                    3 if at % keys > 2 * (at / keys % queries) => f64::NEG_INFINITY,
                    _ => x,
                }))
            });
            let inputs = Vec::from_iter(inputs);
            let y = case.add(Attention { scale: 0.75, ..Default::default() }, &inputs);
            case.returning(&[y]).compare(assert_each_within(1e-2));
        }
    }
}
