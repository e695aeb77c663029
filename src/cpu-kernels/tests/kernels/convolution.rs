use std::collections::BTreeSet;
use std::sync::Arc;

use migraphx_cpu_kernels::{
    Convolution, FilterShape, Filters, Kernel, Operand, PackedFilters, Pooling, PoolingMode, TransformBudget,
    WeightHeap, WindowAxis,
};

use crate::support::{Epilogue, Random, Tensor, all_cpus, indices};

fn axis(
    input: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    [pad_begin, pad_end]: [usize; 2],
) -> WindowAxis {
    let extent = (kernel - 1) * dilation + 1;
    let input = input.max(extent.saturating_sub(pad_begin + pad_end));
    let output = (input + pad_begin + pad_end - extent) / stride + 1;
    WindowAxis { input, output, kernel, stride, dilation, pad_begin, pad_end }
}

fn random_window(random: &mut Random) -> Vec<WindowAxis> {
    let rank = random.pick(&[1, 2, 2, 3]);
    let mut along = |last: bool| {
        let (input, kernel) = if last {
            (1 + random.below(37), random.pick(&[1, 2, 3, 3, 5, 7]))
        } else {
            (1 + random.below(4), 1 + random.below(3))
        };
        axis(
            input,
            kernel,
            random.pick(&[1, 1, 2, 2, 3]),
            random.pick(&[1, 1, 1, 2]),
            [(); 2].map(|()| random.pick(&[0, 0, 1, 3])),
        )
    };
    (1..=rank).map(|position| along(position == rank)).collect()
}

fn image(batch: usize, window: &[WindowAxis], len: fn(&WindowAxis) -> usize, channels: usize) -> Vec<usize> {
    [vec![batch], window.iter().map(len).collect(), vec![channels]].concat()
}

/// The taps of the output pixel at `index` that fall on the input, each with the pixel that it reads.
fn taps(window: &[WindowAxis], index: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
    let kernel: Vec<usize> = window.iter().map(|axis| axis.kernel).collect();
    let read = |tap: Vec<usize>| {
        let along = |(i, axis): (usize, &WindowAxis)| {
            (index[i + 1] * axis.stride + tap[i] * axis.dilation)
                .checked_sub(axis.pad_begin)
                .filter(|&at| at < axis.input)
        };
        let pixel = [Some(index[0])]
            .into_iter()
            .chain(window.iter().enumerate().map(along))
            .collect::<Option<_>>()?;
        Some((tap, pixel))
    };
    indices(&kernel).filter_map(read).collect()
}

/// Gives the name of the kernel that was chosen.
fn check(
    random: &mut Random,
    batch: usize,
    window: &[WindowAxis],
    [groups, channels, outputs]: [usize; 3],
    budget: Option<usize>,
) -> &'static str {
    let element = random.float_type();
    let shape = FilterShape {
        groups,
        filters: groups * outputs,
        channels,
        kernel: window.iter().map(|axis| axis.kernel).collect(),
    };
    let lens = image(batch, window, |axis| axis.output, shape.filters);
    let x = random.strided(element, &image(batch, window, |axis| axis.input, groups * channels));
    let w = random.strided(element, &[&[shape.filters, channels], &shape.kernel[..]].concat());
    let (epilogue, output) = (Epilogue::new(random, element, &lens), random.layout(element, &lens, false));
    let (mut expected, last) = (Vec::new(), lens.len() - 1);
    for pixel in indices(&lens[..last]) {
        let offsets = |(tap, pixel): (Vec<usize>, Vec<usize>)| {
            (w.offset(&[vec![0, 0], tap].concat()), x.offset(&pixel))
        };
        let taps: Vec<(usize, usize)> = taps(window, &pixel).into_iter().map(offsets).collect();
        for filter in 0..shape.filters {
            let mut sum = 0.0;
            for channel in 0..channels {
                let (weight, value) = (
                    w.offset(&[filter, channel]),
                    (filter / outputs * channels + channel) * x.operand.strides[last],
                );
                sum +=
                    taps.iter().map(|(tap, pixel)| w.read(tap + weight) * x.read(pixel + value)).sum::<f64>();
            }
            expected.push(epilogue.apply(sum, &[&pixel[..], &[filter]].concat()));
        }
    }
    let mut name = "";
    for cpus in all_cpus() {
        let pack = |bytes| {
            // SAFETY: w has those sizes and strides.
            unsafe {
                PackedFilters::new(
                    cpus,
                    &mut WeightHeap::default(),
                    (bytes > 0).then(|| TransformBudget::new(bytes)),
                    shape.clone(),
                    w.ptr(),
                    &w.operand,
                )
            }
        };
        let (filters, pointer) = match budget.map(|bytes| Arc::new(pack(bytes).unwrap())) {
            Some(packed) => (Filters::Packed(packed.clone()), packed.as_ptr()),
            None => (Filters::Strided(shape.clone(), w.operand.clone()), w.ptr()),
        };
        let convolution = Convolution {
            batch,
            window: window.to_vec(),
            input: x.operand.clone(),
            filters,
            epilogue: epilogue.program.clone(),
            extras: epilogue.operands(),
            output: output.clone(),
        };
        let kernel = convolution.plan(cpus);
        name = kernel.name();
        let result =
            Tensor::new(&lens, output.clone()).compute(&kernel, &epilogue.inputs([x.ptr(), pointer]));
        result.assert_matches(&expected, &(cpus, name, batch, window, &shape, &x.operand, &output));
    }
    name
}

#[test]
fn general_and_depthwise_convolutions() {
    let (mut random, mut names) = (Random(4), BTreeSet::new());
    for _ in 0..300 {
        let sizes = random.pick(&[
            [1, 1, 1],
            [1, 3, 20],
            [1, 5, 67],
            [2, 3, 5],
            [4, 1, 2],
            [3, 1, 1],
            [16, 1, 1],
            [37, 1, 1],
            [48, 1, 1],
        ]);
        let (window, batch, budget) =
            (random_window(&mut random), random.pick(&[1, 2]), random.pick(&[None, Some(0), Some(0)]));
        names.insert(check(&mut random, batch, &window, sizes, budget));
    }
    assert_eq!(names, BTreeSet::from(["convolution", "depthwise_convolution", "planar_convolution"]));
}

#[test]
fn few_filters_take_pixels_in_lanes_unless_there_is_a_stride() {
    let mut random = Random(15);
    for (window, expected) in [
        (vec![axis(128, 7, 1, 1, [3, 3])], true),
        (vec![axis(1500, 3, 1, 9, [0, 4])], true),
        (vec![axis(21, 5, 1, 1, [2, 1]), axis(37, 3, 1, 2, [0, 3])], true),
        (vec![axis(30, 11, 1, 1, [0, 0]), axis(19, 1, 1, 1, [0, 0])], true),
        (vec![axis(9, 2, 1, 1, [1, 0]), axis(8, 3, 1, 1, [1, 1]), axis(11, 2, 1, 1, [0, 0])], true),
        (vec![axis(127, 7, 1, 1, [3, 3])], false),
        (vec![axis(41, 3, 2, 1, [1, 1]), axis(37, 3, 1, 1, [1, 1])], false),
    ] {
        for sizes in [[1, 1, 1], [1, 5, 2], [1, 9, 3], [4, 1, 1], [5, 1, 2], [3, 2, 3]] {
            let (batch, budget) = (random.pick(&[1, 2]), random.pick(&[None, Some(0)]));
            assert_eq!(check(&mut random, batch, &window, sizes, budget) == "planar_convolution", expected);
        }
    }
}

#[test]
fn taps_that_fall_in_the_padding_are_skipped() {
    let mut random = Random(12);
    for (batch, dilation, pads, stride) in [
        (1, 12, [12, 12], 1),
        (2, 8, [8, 8], 1),
        (2, 24, [24, 24], 1),
        (1, 15, [9, 30], 2),
        (2, 30, [45, 2], 1),
    ] {
        let window = [20, 19].map(|input| axis(input, 3, stride, dilation, pads));
        for (sizes, budget) in [([1, 5, 20], Some(0)), ([2, 3, 5], None)] {
            assert_eq!(check(&mut random, batch, &window, sizes, budget), "convolution");
        }
    }
}

#[test]
fn square_depthwise_convolutions() {
    let mut random = Random(11);
    for _ in 0..120 {
        let (kernel, stride) = (random.pick(&[3, 3, 3, 5, 7]), random.pick(&[1, 2]));
        let window = [(); 2]
            .map(|()| axis(1 + random.below(20), kernel, stride, 1, [random.below(4), random.below(3)]));
        let (batch, groups) = (random.pick(&[1, 2]), random.pick(&[8, 16, 21, 64]));
        assert_eq!(check(&mut random, batch, &window, [groups, 1, 1], Some(0)), "depthwise_convolution");
    }
}

#[test]
fn winograd_convolutions_of_both_tile_sizes() {
    let mut random = Random(5);
    for (batch, height, width, sizes, pads) in [
        (1, 7, 7, [1, 150, 200], [1, 1]),
        (1, 14, 15, [1, 48, 195], [1, 1]),
        (1, 17, 19, [1, 64, 70], [1, 1]),
        (2, 29, 30, [1, 19, 37], [0, 2]),
        (1, 40, 22, [1, 32, 32], [0, 0]),
    ] {
        let window = [height, width].map(|input| axis(input, 3, 1, 1, pads));
        for _ in 0..2 {
            assert_eq!(check(&mut random, batch, &window, sizes, Some(1 << 30)), "winograd_convolution");
        }
    }
}

#[test]
fn filters_beyond_the_budget_are_transformed_in_each_run_where_that_pays() {
    let mut random = Random(6);
    for (batch, side, sizes, name) in [
        (1, 12, [1, 96, 48], "convolution"),
        (1, 41, [1, 35, 50], "winograd_convolution"),
        (120, 2, [1, 90, 70], "winograd_convolution"),
    ] {
        assert_eq!(check(&mut random, batch, &[axis(side, 3, 1, 1, [1, 1]); 2], sizes, Some(1000)), name);
    }
}

#[test]
fn max_and_average_pooling() {
    let mut random = Random(7);
    for _ in 0..400 {
        let (window, element, channels) =
            (random_window(&mut random), random.float_type(), random.pick(&[1, 5, 16, 70]));
        let averages = [true, false].map(|counts_padding| PoolingMode::Average { counts_padding });
        let mode = random.pick(&[PoolingMode::Max, averages[0], averages[1]]);
        let lens = image(2, &window, |axis| axis.output, channels);
        let input_lens = image(2, &window, |axis| axis.input, channels);
        let mut layout = random.layout(element, &input_lens, true);
        if random.below(2) == 0 {
            // Each channel is a plane of its own.
            layout = Operand::dense(element, &[&[2, channels], &input_lens[1..=window.len()]].concat());
            layout.strides[1..].rotate_left(1);
        }
        let x = random.tensor(&input_lens, layout);
        x.write(0, f32::NAN);
        let pooled = |index: Vec<usize>| {
            let values: Vec<f64> = taps(&window, &index)
                .into_iter()
                .map(|(_, pixel)| x.at(&[&pixel[..], &index[pixel.len()..]].concat()))
                .collect();
            let count = if mode == averages[0] {
                window.iter().map(|axis| axis.kernel).product()
            } else {
                values.len().max(1)
            };
            match mode {
                PoolingMode::Max if values.iter().all(|x| !x.is_nan()) => {
                    values.into_iter().fold(f64::NEG_INFINITY, f64::max)
                }
                _ => values.iter().sum::<f64>() / count as f64,
            }
        };
        let expected: Vec<f64> = indices(&lens).map(pooled).collect();
        let pooling = Pooling {
            mode,
            batch: 2,
            channels,
            window,
            input: x.operand.clone(),
            output: random.layout(element, &lens, false),
        };
        for cpus in all_cpus() {
            Tensor::new(&lens, pooling.output.clone())
                .compute(&pooling.plan(cpus), &[x.ptr()])
                .assert_matches(&expected, &(cpus, &pooling));
        }
    }
}
