use std::collections::BTreeMap;

use migraphx_cpu_kernels::{
    BinaryOp, Element, Kernel, Number, Operand, Pointwise, Program, ProgramBuilder, ReduceOp, UnaryOp, Value,
    reducing_copies, reducing_in_passes,
};

use crate::support::{Random, Tensor, all_cpus, indices};

fn random_lens(random: &mut Random, ranks: &[usize]) -> Vec<usize> {
    loop {
        let lens: Vec<usize> =
            (0..random.pick(ranks)).map(|_| random.pick(&[1, 2, 3, 8, 16, 21, 64, 131, 2500])).collect();
        if lens.iter().product::<usize>() < 30_000 {
            return lens;
        }
    }
}

#[test]
fn copies_and_arithmetic_with_any_strides() {
    let mut random = Random(9);
    for _ in 0..200 {
        let (lens, element) = (random_lens(&mut random, &[0, 1, 2, 2, 3, 4]), random.float_type());
        let (a, b) = (random.strided(element, &lens), random.strided(Element::F32, &lens));
        let (output, narrow) =
            (random.layout(Element::F32, &lens, false), random.layout(element, &lens, false));
        let mut builder = ProgramBuilder::default();
        let (x, y) = (builder.input(0, element), builder.input(1, Element::F32));
        let (less, product) =
            (builder.binary(BinaryOp::Less, x, y).unwrap(), builder.binary(BinaryOp::Mul, y, x).unwrap());
        let negated = builder.unary(UnaryOp::Neg, y).unwrap();
        let result = builder.select(less, product, negated);
        let program = builder.finish(result);
        let [xs, ys] =
            [&a, &b].map(|tensor| indices(&lens).map(|index| tensor.at(&index)).collect::<Vec<f64>>());
        let expected: Vec<f64> = xs.iter().zip(&ys).map(|(x, y)| if x < y { x * y } else { -y }).collect();
        for cpus in all_cpus() {
            let case = &(cpus, &lens, &a.operand, &b.operand, &output, &narrow);
            let kernel = Pointwise::new(
                cpus,
                program.clone(),
                &lens,
                &[a.operand.clone(), b.operand.clone()],
                &output,
            );
            Tensor::new(&lens, output.clone())
                .compute(&kernel, &[a.ptr(), b.ptr()])
                .assert_matches(&expected, case);
            for (from, to, values) in [(&a, &output, &xs), (&b, &narrow, &ys)] {
                let copy = Pointwise::copy(cpus, &lens, &from.operand, to);
                Tensor::new(&lens, to.clone()).compute(&copy, &[from.ptr()]).assert_matches(values, case);
            }
        }
    }
}

/// A program of up to 40 random steps on three inputs, and its result at every element.
fn random_program(random: &mut Random, inputs: &[Vec<f32>; 3], result: Element) -> (Program, Vec<f32>) {
    let mut builder = ProgramBuilder::default();
    let mut values = Vec::from_iter((0..3).map(|i| (builder.input(i, Element::F32), inputs[i].clone())));
    for constant in [0.5, -3.0, 200.0] {
        values.push((
            builder.constant(Number::Float(constant.into()), Element::F32),
            vec![constant; inputs[0].len()],
        ));
    }
    let truth = |holds: bool| f32::from(u8::from(holds));
    let cast = |to: Element, x: f32| match to {
        Element::Bool => truth(x != 0.0),
        Element::U8 => f32::from(x as u8),
        Element::I8 => f32::from(x as i8),
        Element::F16 => half::f16::from_f32(x).to_f32(),
        _ => x,
    };
    for _ in 0..random.pick(&[1, 2, 5, 40]) {
        let recent = values.len() - 1;
        let [(a, xs), (b, ys), (c, zs)] =
            [(); 3].map(|()| &values[if random.below(3) == 0 { recent } else { random.below(recent) }]);
        let narrow = random.pick(&[Element::Bool, Element::U8, Element::I8, Element::F16]);
        let mut binary = |op| builder.binary(op, *a, *b).unwrap();
        let (value, compute): (Value, &dyn Fn(f32, f32, f32) -> f32) = match random.below(14) {
            0 => (binary(BinaryOp::Add), &|x, y, _| x + y),
            1 => (binary(BinaryOp::Sub), &|x, y, _| x - y),
            2 => (binary(BinaryOp::Mul), &|x, y, _| x * y),
            3 => (binary(BinaryOp::Less), &|x, y, _| truth(x < y)),
            4 => (binary(BinaryOp::Equal), &|x, y, _| truth(x == y)),
            5 => (binary(BinaryOp::Max), &|x, y, _| if x.is_nan() || x > y { x } else { y }),
            6 => (binary(BinaryOp::Min), &|x, y, _| if x.is_nan() || x < y { x } else { y }),
            7 => {
                // Max and Min may give either zero, and a quotient must not show which.
                let size = builder.unary(UnaryOp::Abs, *b).unwrap();
                (builder.binary(BinaryOp::Div, *a, size).unwrap(), &|x, y, _| x / y.abs())
            }
            8 => (builder.unary(UnaryOp::Neg, *a).unwrap(), &|x, _, _| -x),
            9 => (builder.unary(UnaryOp::Round, *a).unwrap(), &|x, _, _| x.round_ties_even()),
            10 => (builder.unary(UnaryOp::Sqrt, *a).unwrap(), &|x, _, _| x.sqrt()),
            11 => (builder.select(*a, *b, *c), &|x, y, z| if x == 0.0 { z } else { y }),
            _ => {
                let narrowed = builder.cast(*a, narrow).unwrap();
                (builder.cast(narrowed, Element::F32).unwrap(), &|x, _, _| cast(narrow, x))
            }
        };
        let computed = (0..xs.len()).map(|i| compute(xs[i], ys[i], zs[i])).collect();
        values.push((value, computed));
    }
    let (last, expected) = values.pop().unwrap();
    let last = builder.cast(last, result).unwrap();
    (builder.finish(last), expected.into_iter().map(|x| cast(result, x)).collect())
}

#[test]
fn fused_steps_give_exactly_what_single_steps_would() {
    let mut random = Random(21);
    for _ in 0..600 {
        let lens = [random.pick(&[1, 3, 19, 70]), random.pick(&[5, 16, 32, 48, 131, 400])];
        let inputs = [(); 3].map(|()| random.strided(Element::F32, &lens));
        inputs[0].write(0, random.pick(&[f32::NAN, f32::INFINITY, -3e9]));
        let values = inputs.each_ref().map(|x| indices(&lens).map(|index| x.at(&index) as f32).collect());
        let element = random.pick(&[Element::F32, Element::F32, Element::Bool, Element::U8, Element::I8]);
        let (program, expected) = random_program(&mut random, &values, element);
        let (operands, pointers): (Vec<_>, Vec<_>) =
            inputs.iter().map(|x| (x.operand.clone(), x.ptr())).unzip();
        let output = random.layout(element, &lens, false);
        for cpus in all_cpus() {
            let kernel = Pointwise::new(cpus, program.clone(), &lens, &operands, &output);
            let found = Tensor::new(&lens, output.clone()).compute(&kernel, &pointers);
            for (index, &want) in indices(&lens).zip(&expected) {
                let got = found.at(&index) as f32;
                let is_same = got == want || (got.is_nan() && want.is_nan());
                assert!(is_same, "{got}, not {want}, at {index:?} in {:?}", (cpus, lens, &operands, &output));
            }
        }
    }
}

#[test]
fn reductions_along_any_axes() {
    let (mut random, mut unmerged, mut in_passes) = (Random(10), 0, 0);
    for case in 0..300 {
        // Only many axes that are longer than 1 fail to merge into two.
        let lens = match case % 4 {
            0 => Vec::from_iter((0..6).map(|_| random.pick(&[2, 3, 5]))),
            _ => random_lens(&mut random, &[1, 2, 2, 3, 4, 5]),
        };
        let element = random.float_type();
        let axes: Vec<usize> = (0..lens.len()).filter(|_| random.below(2) == 0).collect();
        let (op, collapses) = (
            random.pick(&[ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min]),
            random.below(2) == 0,
        );
        let x = random.strided(element, &lens);
        let kept = |index: &[usize], other: usize| -> Vec<usize> {
            (0..lens.len()).map(|axis| if axes.contains(&axis) { other } else { index[axis] }).collect()
        };
        let mut groups: BTreeMap<Vec<usize>, Vec<f64>> = BTreeMap::new();
        indices(&lens).for_each(|index| groups.entry(kept(&index, 0)).or_default().push(x.at(&index)));
        let reduce = |values: Vec<f64>| match op {
            ReduceOp::Sum => values.iter().sum(),
            ReduceOp::Mean => values.iter().sum::<f64>() / values.len() as f64,
            ReduceOp::Max => values.into_iter().fold(f64::MIN, f64::max),
            _ => values.into_iter().fold(f64::MAX, f64::min),
        };
        let totals: BTreeMap<Vec<usize>, f64> =
            groups.into_iter().map(|(key, values)| (key, reduce(values))).collect();

        let mut builder = ProgramBuilder::default();
        let input = builder.input(0, element);
        let total = builder.reduce(op, input).unwrap();
        let result = if collapses { total } else { builder.binary(BinaryOp::Sub, input, total).unwrap() };
        let program = builder.finish(result);
        let output_lens = if collapses { kept(&lens, 1) } else { lens.clone() };
        let mut output = random.layout(Element::F32, &output_lens, false);
        axes.iter().filter(|_| collapses).for_each(|&axis| output.strides[axis] = 0);
        let value = |index: Vec<usize>| {
            if collapses { totals[&index] } else { x.at(&index) - totals[&kept(&index, 0)] }
        };
        let expected: Vec<f64> = indices(&output_lens).map(value).collect();
        for cpus in all_cpus() {
            let inputs = std::slice::from_ref(&x.operand);
            let kernel: Box<dyn Kernel> =
                match Pointwise::reducing(cpus, program.clone(), &lens, &axes, inputs, &output) {
                    Some(kernel) => Box::new(kernel),
                    None => {
                        assert!(axes.len() > 2);
                        unmerged += 1;
                        Box::new(
                            reducing_copies(cpus, program.clone(), &lens, &axes, inputs, &output).unwrap(),
                        )
                    }
                };
            let case = (cpus, op, &lens, &axes, &x.operand, &output);
            Tensor::new(&output_lens, output.clone())
                .compute(&*kernel, &[x.ptr()])
                .assert_matches(&expected, &case);
            if let Some(passes) = reducing_in_passes(cpus, &program, &lens, &axes, inputs, &output) {
                in_passes += 1;
                Tensor::new(&output_lens, output.clone())
                    .compute(&passes, &[x.ptr()])
                    .assert_matches(&expected, &case);
            }
        }
    }
    assert!(unmerged > 4 * all_cpus().len() && in_passes > 200 * all_cpus().len());
}

#[test]
fn a_long_sum_keeps_its_precision() {
    let lens = [3_000_001];
    let x = Tensor::new(&lens, Operand::dense(Element::F32, &lens));
    (0..lens[0]).for_each(|offset| x.write(offset, 0.1));
    let mut builder = ProgramBuilder::default();
    let input = builder.input(0, Element::F32);
    let sum = builder.reduce(ReduceOp::Sum, input).unwrap();
    let (program, output) = (builder.finish(sum), Operand { element: Element::F32, strides: vec![0] });
    for cpus in all_cpus() {
        let kernel = Pointwise::reducing(
            cpus,
            program.clone(),
            &lens,
            &[0],
            std::slice::from_ref(&x.operand),
            &output,
        )
        .unwrap();
        Tensor::new(&[1], output.clone()).compute(&kernel, &[x.ptr()]).assert_matches(&[300_000.1], &cpus);
    }
}

/// Checks softmax of `x` along `axis`, or its logarithm, at every level.
fn check_softmax(x: &Tensor, lens: &[usize], axis: usize, takes_logarithm: bool, output: &Operand) {
    let mut builder = ProgramBuilder::default();
    let input = builder.input(0, x.operand.element);
    let result = builder.softmax(input, takes_logarithm).unwrap();
    let program = builder.finish(result);
    let statistics = |kept: usize| {
        let line = || (0..lens[axis]).map(|i| x.at(&if axis == 0 { [i, kept] } else { [kept, i] }));
        let largest = line().fold(f64::NEG_INFINITY, f64::max);
        (largest, line().map(|x| (x - largest).exp()).sum::<f64>().ln())
    };
    let statistics: Vec<(f64, f64)> = (0..lens[1 - axis]).map(statistics).collect();
    let value = |index: Vec<usize>| {
        let (largest, log_total) = statistics[index[1 - axis]];
        let logarithm = x.at(&index) - largest - log_total;
        if takes_logarithm { logarithm } else { logarithm.exp() }
    };
    let expected: Vec<f64> = indices(lens).map(value).collect();
    for cpus in all_cpus() {
        let inputs = std::slice::from_ref(&x.operand);
        let kernel = Pointwise::reducing(cpus, program.clone(), lens, &[axis], inputs, output).unwrap();
        let results = Tensor::new(lens, output.clone()).compute(&kernel, &[x.ptr()]);
        for (index, &want) in indices(lens).zip(&expected) {
            let got = results.at(&index);
            let is_same = got == f64::from(want as f32) || (got.is_nan() && want.is_nan());
            let is_close = want.is_finite() && (got - want).abs() <= 2e-5 * want.abs() + 2e-45;
            assert!(
                is_same || is_close,
                "{got} is not {want} at {index:?} of {:?}",
                (cpus, lens, axis, inputs)
            );
        }
    }
}

#[test]
fn softmax_along_either_axis() {
    let mut random = Random(13);
    for _ in 0..200 {
        let (lens, element) = (random_lens(&mut random, &[2]), random.float_type());
        let (x, output) = (random.strided(element, &lens), random.layout(Element::F32, &lens, false));
        check_softmax(&x, &lens, random.below(2), random.below(2) == 0, &output);
    }
}

#[test]
fn softmax_keeps_outliers_to_their_own_lines() {
    let mut random = Random(14);
    for outlier in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MIN, -95.0, -1e4] {
        for (lens, axis) in [([7, 3], 1), ([5, 77], 1), ([77, 21], 0), ([3, 128], 1)] {
            let dense = Operand::dense(Element::F32, &lens);
            let x = random.tensor(&lens, dense.clone());
            for _ in 0..3 {
                x.write(random.below(lens[0] * lens[1]), outlier);
            }
            check_softmax(&x, &lens, axis, false, &dense);
            check_softmax(&x, &lens, axis, true, &dense);
        }
    }
}

#[test]
fn softmax_keeps_the_digits_of_long_lines_and_of_sure_classes() {
    for (len, others) in [(2_000_001, -0.1), (100, -18.0)] {
        let (lens, dense) = ([1, len], Operand::dense(Element::F32, &[1, len]));
        let x = Tensor::new(&lens, dense.clone());
        (0..len).for_each(|offset| x.write(offset, if offset == 5 { 0.0 } else { others }));
        check_softmax(&x, &lens, 1, len == 100, &dense);
    }
}

#[test]
fn normalization_along_either_axis() {
    let mut random = Random(12);
    for _ in 0..150 {
        let (lens, element) = (random_lens(&mut random, &[2]), random.float_type());
        let (axis, centers) = (random.below(2), random.below(2) == 0);
        let inputs = [(); 3].map(|()| random.strided(element, &lens));
        let mut builder = ProgramBuilder::default();
        let values = [0, 1, 2].map(|index| builder.input(index, element));
        let result = builder.normalize(values, 0.01, centers).unwrap();
        let (program, output) = (builder.finish(result), random.layout(element, &lens, false));
        let statistics = |kept: usize| {
            let line =
                || (0..lens[axis]).map(|i| inputs[0].at(&if axis == 0 { [i, kept] } else { [kept, i] }));
            let mean = if centers { line().sum::<f64>() / lens[axis] as f64 } else { 0.0 };
            (mean, (line().map(|x| (x - mean).powi(2)).sum::<f64>() / lens[axis] as f64 + 0.01).sqrt())
        };
        let statistics: Vec<(f64, f64)> = (0..lens[1 - axis]).map(statistics).collect();
        let value = |index: Vec<usize>| {
            let (mean, deviation) = statistics[index[1 - axis]];
            (inputs[0].at(&index) - mean) / deviation * inputs[1].at(&index) + inputs[2].at(&index)
        };
        let expected: Vec<f64> = indices(&lens).map(value).collect();
        let (operands, pointers): (Vec<_>, Vec<_>) =
            inputs.iter().map(|x| (x.operand.clone(), x.ptr())).unzip();
        for cpus in all_cpus() {
            let kernel =
                Pointwise::reducing(cpus, program.clone(), &lens, &[axis], &operands, &output).unwrap();
            let case = (cpus, &lens, axis, &operands, &output);
            let passes = reducing_in_passes(cpus, &program, &lens, &[axis], &operands, &output).unwrap();
            Tensor::new(&lens, output.clone()).compute(&passes, &pointers).assert_matches(&expected, &case);
            Tensor::new(&lens, output.clone()).compute(&kernel, &pointers).assert_matches(&expected, &case);
        }
    }
}
