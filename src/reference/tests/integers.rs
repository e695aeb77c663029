//! Integer arithmetic at the ends of each type's range. These tests run with overflow checks, which the released library
//! lacks.

use migraphx_ir::op::{Dot, PrefixScanSum, Reduce};
use migraphx_ir::{Binary, DType, Op, Reduction, Scalar, Shape, Tensor, Unary};
use migraphx_reference::evaluate;

const MIN: i128 = i64::MIN as i128;
const MAX: i128 = i64::MAX as i128;

fn tensor(dtype: DType, lens: &[usize], values: &[i128]) -> Tensor {
    Tensor::from_scalars(Shape::of(dtype, lens), values.iter().map(|&value| Scalar::Int(value))).unwrap()
}

fn values_of(op: impl Into<Op>, inputs: &[Tensor]) -> Vec<i128> {
    evaluate(&op.into(), inputs).unwrap().scalars().unwrap().map(Scalar::to_i128).collect()
}

#[test]
fn every_function_gives_a_value_for_every_pair_of_extremes() {
    let extremes = [MIN, i32::MIN.into(), -1, 0, 1, 64, i32::MAX.into(), MAX];
    let firsts = Vec::from_iter(extremes.iter().flat_map(|&value| [value; 8]));
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_integer()) {
        let operands = [tensor(dtype, &[64], &firsts), tensor(dtype, &[64], &extremes.repeat(8))];
        for &op in Binary::ALL {
            assert_eq!(values_of(op, &operands).len(), 64, "{op:?} of {dtype}");
        }
        for &op in Unary::ALL {
            assert_eq!(values_of(op, &operands[..1]).len(), 64, "{op:?} of {dtype}");
        }
        for &kind in Reduction::ALL {
            assert_eq!(
                values_of(Reduce { kind, axes: vec![0] }, &operands[..1]).len(),
                1,
                "{kind:?} of {dtype}"
            );
        }
    }
}

#[test]
fn arithmetic_wraps_and_never_traps() {
    for (op, a, b, result) in [
        (Binary::Add, MAX, 1, MIN),
        (Binary::Sub, MIN, 1, MAX),
        (Binary::Mul, MAX, MAX, 1),
        (Binary::Div, MIN, -1, MIN),
        (Binary::Mod, MIN, -1, 0),
        (Binary::Mod, -7, 3, 2),
        (Binary::Mod, 7, 0, 0),
        (Binary::Pow, 2, 64, 0),
        (Binary::Pow, -1, MAX, -1),
        (Binary::ShiftRight, MIN, 64, -1),
    ] {
        let operands = [a, b].map(|value| tensor(DType::I64, &[1], &[value]));
        assert_eq!(values_of(op, &operands), [result], "{op:?} of {a} and {b}");
    }
}

#[test]
fn sums_wrap() {
    let row = tensor(DType::I64, &[1, 2], &[MAX, 1]);
    let column = tensor(DType::I64, &[2, 1], &[MAX, MAX]);
    assert_eq!(values_of(Dot, &[row.clone(), column]), [MIN]);
    assert_eq!(values_of(PrefixScanSum { axis: 1, ..PrefixScanSum::default() }, &[row]), [MAX, MIN]);
}
