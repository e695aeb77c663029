use migraphx_ir::op::{
    ArgMax, ArgMin, Concat, Gather, GatherElements, GatherNd, Pad, PadMode, PrefixScanSum, Reshape, Reverse,
    Transpose,
};
use migraphx_ir::{DType, Dim, Op, Scalar, Shape, Tensor, Unary};
use migraphx_runtime::Kernel;

use crate::support::{Case, assert_each_within, run};

fn indices(dtype: DType, lens: &[usize], values: &[i128]) -> Tensor {
    let count = lens.iter().product();
    Tensor::from_scalars(
        Shape::of(dtype, lens),
        values.iter().cycle().take(count).map(|&value| Scalar::Int(value)),
    )
    .unwrap()
}

#[test]
fn moves_of_every_element_size() {
    for dtype in [DType::Bool, DType::F8E4M3Fn, DType::F16, DType::F32, DType::I64] {
        let mut case = Case::new();
        let [stored, other, nothing] =
            [[19, 4, 6], [6, 3, 19], [6, 0, 19]].map(|lens| case.input(dtype, &lens));
        let x = case.add(Transpose { permutation: vec![2, 1, 0] }, &[stored]);
        let [matrix, scalar, block, pairs] = [
            (DType::I32, &[2, 3][..]),
            (DType::I64, &[]),
            (DType::I64, &[5, 7, 19]),
            (DType::I8, &[6, 5, 2]),
        ]
        .map(|(dtype, lens)| case.argument(indices(dtype, lens, &[-1, 0, 3, -4, 2, 1, 1])));
        let mut results = vec![
            case.add(GatherElements { axis: 1 }, &[x, block]),
            case.add(GatherNd { batch_dims: 0 }, &[x, pairs]),
            case.add(GatherNd { batch_dims: 1 }, &[x, pairs]),
            case.add(Concat { axis: 1 }, &[x, nothing, other, x]),
            case.add(Reshape { dims: vec![Dim::from(12), Dim::from(38)] }, &[x]),
            case.add(
                Pad { mode: PadMode::Constant, pads: [1, 0, 2, 0, 3, 1].map(Dim::from).to_vec(), value: 1.0 },
                &[x],
            ),
        ];
        for &mode in PadMode::ALL {
            for (pads, value) in [([0, 9, -3, -1, 2, 25], -f32::MAX), ([2, -3, 0, 0, 4, -1], 7e4)] {
                results.push(case.add(Pad { mode, pads: pads.map(Dim::from).to_vec(), value }, &[x]));
            }
        }
        results.extend([vec![0], vec![1, -1]].map(|axes| case.add(Reverse { axes }, &[x])));
        for axis in 0..3 {
            results.extend(
                [[x, matrix], [stored, matrix], [x, scalar]].map(|inputs| case.add(Gather { axis }, &inputs)),
            );
        }
        let kernels = case.returning(&results).compare(|got, want, context| {
            assert!(got.scalars().unwrap().eq(want.scalars().unwrap()), "{context}");
        });
        assert!(!kernels.contains(&Kernel::Fallback));
    }
}

#[test]
fn squares_short_rows_and_whole_rows_are_moved_exactly() {
    for dtype in [DType::U8, DType::F16, DType::F32, DType::I64] {
        let (mut case, mut results) = (Case::new(), Vec::new());
        for lens in [[2, 43, 70], [70, 40, 2], [3, 50, 3], [50, 2, 4]] {
            let values = (0..lens.iter().product()).map(|at: usize| Scalar::Int(at as i128 % 251));
            let x = case.argument(Tensor::from_scalars(Shape::of(dtype, &lens), values).unwrap());
            for permutation in [vec![0, 2, 1], vec![2, 1, 0], vec![1, 0, 2]] {
                results.push(case.add(Transpose { permutation }, &[x]));
            }
            results.push(case.add(Concat { axis: 2 }, &[x, x]));
            for &mode in PadMode::ALL {
                let pads = [1, 2, 0, 0, -1, 0].map(Dim::from).to_vec();
                results.push(case.add(Pad { mode, pads, value: 3.0 }, &[x]));
            }
            results.extend(
                [false, true].map(|select_last_index| case.add(ArgMax { axis: 2, select_last_index }, &[x])),
            );
        }
        case.returning(&results).compare(|got, want, context| {
            assert!(got.scalars().unwrap().eq(want.scalars().unwrap()), "{context}");
        });
    }
}

#[test]
fn short_axes_inside_the_rows_are_moved_exactly() {
    for (lens, permutation) in
        [([700, 2, 19, 2], [1, 3, 0, 2]), ([3, 2, 700, 19], [2, 0, 3, 1]), ([5000, 3, 40, 4], [3, 1, 0, 2])]
    {
        let mut case = Case::new();
        let x = case.input(DType::F32, &lens);
        let moved = case.add(Transpose { permutation: permutation.to_vec() }, &[x]);
        let negated = case.add(Unary::Neg, &[moved]);
        case.returning(&[moved, negated]).compare(assert_each_within(0.0));
    }
}

#[test]
fn an_index_out_of_range_is_an_error() {
    let ops: [Op; 3] =
        [Gather { axis: 0 }.into(), GatherElements { axis: 0 }.into(), GatherNd { batch_dims: 0 }.into()];
    for op in ops {
        for (dtype, index) in
            [(DType::I64, 5), (DType::I32, -6), (DType::I64, i64::MIN.into()), (DType::U64, u64::MAX.into())]
        {
            let mut case = Case::new();
            let inputs =
                [case.input(DType::F32, &[5, 8]), case.argument(indices(dtype, &[3, 1], &[0, index, 4]))];
            let result = case.add(op.clone(), &inputs);
            let case = case.returning(&[result]);
            for isa in migraphx_cpu::Isa::available() {
                let error = run(&*case.compile(isa).1, &case.arguments, None).unwrap_err();
                assert!(error.to_string().contains(&format!("index {index} is out of range")), "{error}");
            }
        }
    }
}

#[test]
fn running_sums_and_extremes() {
    for dtype in [DType::F16, DType::F32, DType::F64, DType::I8, DType::I64] {
        let mut case = Case::new();
        let x = case.input(dtype, &[3, 70, 90]);
        let nan = Scalar::Float(f64::NAN);
        let awkward = [
            Scalar::Int(1),
            nan,
            Scalar::Int(3),
            nan,
            Scalar::Int(3),
            Scalar::Int(-2),
            Scalar::Int(-2),
            Scalar::Int(0),
        ];
        let awkward = case.argument(Tensor::from_scalars(Shape::of(dtype, &[1, 2, 4]), awkward).unwrap());
        let mut results = Vec::new();
        for (axis, flag) in (0..3).flat_map(|axis| [(axis, false), (axis, true)]) {
            results.push(case.add(PrefixScanSum { axis, exclusive: flag, reverse: axis == 1 }, &[x]));
            for input in [x, awkward] {
                results.push(case.add(ArgMax { axis, select_last_index: flag }, &[input]));
                results.push(case.add(ArgMin { axis, select_last_index: flag }, &[input]));
            }
        }
        case.returning(&results).check();
    }
}

#[test]
fn iota() {
    let mut case = Case::new();
    let result = case.add(migraphx_ir::op::Iota { len: Dim::from(100_000) }, &[]);
    case.returning(&[result]).check();
}
