//! Products and convolutions that take the statistics for a norm.

use migraphx_gpu_codegen::{Moments, Solution, solutions};
use migraphx_ir::op::{Convolution, Dot, Gather, LayerNorm, channels_last};
use migraphx_ir::{Binary, Builder, DType, Dim, Module, Shape, Tensor};
use migraphx_runtime::{Backend, Device};

use crate::GpuBackend;
use crate::compile::kernels::Kernels;
use crate::compile::lowering::{Lowered, Lowering};
use crate::plan::GpuPlan;
use crate::settings::Settings;
use crate::tests::mock::Mock;
use crate::tests::programs::{backend_on, function};
use crate::tests::{backend, lower, mismatch, random, random_with, reference, run_plan};

const CHANNELS: usize = 32;

/// A convolution to an image of `lens`, and a norm over groups of `group` channels. The image is a second result if it
/// `is_returned`, and then has no room for moments.
fn network(lens: [usize; 4], group: usize, upsamples: bool, is_returned: bool) -> Module {
    let [images, filters, height, width] = lens;
    let factor = 1 + usize::from(upsamples);
    let dims = [images, CHANNELS, height / factor, width / factor].map(Dim::from);
    let mut module =
        function("main", Shape::packed(DType::F16, dims.into(), &channels_last(4)), |module, mut x| {
            for axis in (2..4).filter(|_| upsamples) {
                let places = Vec::from_iter((0..lens[axis] as i64).map(|at| at / 2));
                let places = module.literal(Tensor::from_slice(&[lens[axis]], &places)?)?;
                x = module.add(Gather { axis: axis as i64 }, &[x, places])?;
            }
            let weights = module.literal(random(&Shape::of(DType::F16, &[filters, CHANNELS, 3, 3]), 2))?;
            let y =
                module.add(Convolution { padding: vec![1, 1], ..Convolution::default() }, &[x, weights])?;
            // The mean is large beside the spread.
            let bias = module
                .literal(random_with(&Shape::of(DType::F16, &[filters, 1, 1]), 3, |x| 900.0 + 5.0 * x))?;
            let bias = module.broadcast(bias, &module.dims_of(y))?;
            let y = module.add(Binary::Add, &[y, bias])?;
            let groups =
                module.reshape(y, &[images, filters / group, group, height, width].map(Dim::from))?;
            let normed = module.add(LayerNorm { axes: vec![2, 3, 4], ..LayerNorm::default() }, &[groups])?;
            let normed = module.reshape(normed, &lens.map(Dim::from))?;
            module.transpose(normed, &channels_last(4))
        });
    if is_returned {
        let sum = module.iter().find(|(_, each)| each.op == Binary::Add.into()).unwrap().0;
        let normed = module.outputs()[0];
        module.remove_return();
        let image = module.transpose(sum, &channels_last(4)).unwrap();
        module.add_return(&[normed, image]).unwrap();
    }
    module
}

fn lowered(backend: &GpuBackend, mut module: Module) -> (Lowering, Lowered) {
    backend.optimize(&mut module).unwrap();
    lower(backend, module).unwrap()
}

fn moments(lowered: &Lowered) -> [Option<Moments>; 2] {
    let [convolution, norm] = [0, 1].map(|at| lowered.nodes[at].value.problem.as_ref().unwrap());
    [convolution.output.moments, norm.inputs[0].moments]
}

#[test]
fn only_a_large_image_of_whole_bands_with_memory_to_itself_gets_moments() {
    let backend = backend_on(Mock::new().gpu(), Settings::default());
    for (lens, group, is_returned, expected) in [
        ([2, 64, 256, 256], 16, false, Some(Moments::OfBands(8))),
        ([2, 48, 256, 512], 12, false, Some(Moments::OfBands(4))),
        ([2, 64, 256, 256], 2, false, None),
        ([2, 64, 256, 240], 16, false, None),
        ([2, 64, 256, 264], 16, false, None),
        ([2, 64, 256, 256], 16, true, None),
    ] {
        let (_, lowered) = lowered(&backend, network(lens, group, false, is_returned));
        assert_eq!(moments(&lowered), [expected; 2], "{lens:?} in groups of {group}");
    }
}

/// The solutions of node `at`.
fn solutions_of(backend: &GpuBackend, lowered: &Lowered, at: usize) -> Vec<Solution> {
    solutions(
        lowered.nodes[at].value.problem.as_ref().unwrap(),
        backend.program.gpu.architecture(),
        usize::MAX,
    )
}

/// The first result, with the solution `chosen` for node `at` and the first for the others.
fn result(
    backend: &GpuBackend,
    (lowering, lowered): &(Lowering, Lowered),
    x: &Tensor,
    at: usize,
    chosen: &Solution,
) -> Tensor {
    let (program, mut kernels) = (&backend.program, Kernels::default());
    let mut all =
        Vec::from_iter((0..lowered.nodes.len()).map(|at| solutions_of(backend, lowered, at).remove(0)));
    all[at] = chosen.clone();
    kernels.build(program, all.iter().flat_map(|solution| &solution.launches)).unwrap();
    let ready = all.iter().map(|solution| Some(kernels.ready(program, solution).unwrap())).collect();
    let plan = GpuPlan::specialised(lowering, lowered, &ready, lowering.memory.clone()).unwrap();
    let zeros = |shape: &Shape| program.device.upload(&Tensor::zeros(shape.clone()).unwrap()).unwrap();
    let outputs = Vec::from_iter(plan.arguments().skip(1).map(zeros));
    run_plan(backend, &plan, &[program.device.upload(x).unwrap()], &outputs).unwrap();
    program.device.download(&outputs[0]).unwrap()
}

/// Of the solutions of node `at`, the first that has each of `words` in its label.
fn with_words(backend: &GpuBackend, lowered: &Lowered, at: usize, words: &[&str]) -> Vec<Solution> {
    let all = solutions_of(backend, lowered, at);
    let has = |solution: &Solution, words: &str| {
        words.split(' ').all(|word| solution.label.split(' ').any(|own| own == word))
    };
    words.iter().filter_map(|words| all.iter().find(|solution| has(solution, words)).cloned()).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn each_kind_of_convolution_gives_the_norm_what_it_would_have_found_itself() {
    let backend = backend(false);
    for (lens, group, upsamples) in [([3, 72, 208, 208], 12, false), ([2, 128, 176, 208], 16, true)] {
        let [given, found] =
            [false, true].map(|is_returned| lowered(&backend, network(lens, group, upsamples, is_returned)));
        assert!(moments(&given.1)[0].is_some() && moments(&found.1)[0].is_none());
        let x = random(&given.0.module.parameters().next().unwrap().1.shape, 1);
        let kinds =
            [&given, &found].map(|(_, lowered)| with_words(&backend, lowered, 0, &["mma", "wgmma", "halo"]));
        assert_eq!(kinds[0].len(), if backend.program.gpu.architecture().is_hopper() { 3 } else { 1 });
        for (with, without) in kinds[0].iter().zip(&kinds[1]) {
            let [with_result, expected] = [(&given, with), (&found, without)]
                .map(|(plan, chosen)| result(&backend, plan, &x, 0, chosen));
            assert_eq!(mismatch(&with_result, &expected), None, "{} {lens:?}", with.label);
        }
    }
}

/// A product with a bias around `mean`, a layer norm, and two more products, to which the normalised rows are added.
fn layers(x: &Shape, width: usize, mean: f64) -> Module {
    function("main", x.clone(), |module, x| {
        let product = |module: &mut Module, x, columns: usize| {
            let depth = module.dims_of(x)[1].as_usize().unwrap();
            let weights =
                random_with(&Shape::of(DType::F16, &[depth, columns]), 2, |w| w / (depth as f64).sqrt());
            let weights = module.literal(weights)?;
            module.add(Dot, &[x, weights])
        };
        let y = product(module, x, width)?;
        let bias = module.literal(random_with(&Shape::of(DType::F16, &[width]), 3, |b| mean + b))?;
        let bias = module.broadcast(bias, &module.dims_of(y))?;
        let y = module.add(Binary::Add, &[y, bias])?;
        let normed = module.add(LayerNorm::default(), &[y])?;
        let wide = product(module, normed, 16 * width - 8)?;
        let narrow = product(module, wide, width)?;
        module.add(Binary::Add, &[narrow, normed])
    })
}

#[test]
#[ignore = "needs a GPU"]
fn each_kind_of_product_gives_a_normalised_one_its_moments() {
    let backend = backend(false);
    let is_hopper = backend.program.gpu.architecture().is_hopper();
    let writers = ["mma", "wgmma split=1", "wgmma split=2", "wgmma alternating", "wgmma pair=2"];
    let readers =
        ["wgmma_norm together=1", "wgmma_norm together=2", "wgmma_norm alternating", "wgmma_norm pair=2"];
    for (rows, width, mean) in [(70, 96, 1.0), (197, 288, 0.0), (1001, 256, 0.5)] {
        let x = random(&Shape::of(DType::F16, &[rows, 264]), 1);
        let expected = &reference(&layers(x.shape(), width, mean), std::slice::from_ref(&x))[0];
        let plan = lowered(&backend, layers(x.shape(), width, mean));
        assert_eq!(moments(&plan.1), [is_hopper.then_some(Moments::OfRows); 2]);
        for (at, words) in [&writers[..], &readers].into_iter().enumerate() {
            for chosen in with_words(&backend, &plan.1, at, words) {
                assert_eq!(
                    mismatch(&result(&backend, &plan, &x, at, &chosen), expected),
                    None,
                    "{} of {rows} rows",
                    chosen.label
                );
            }
        }
    }
}
