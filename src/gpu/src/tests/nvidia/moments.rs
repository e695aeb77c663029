//! Convolutions that take the statistics for a group norm.

use migraphx_gpu_codegen::solutions;
use migraphx_ir::op::{Convolution, Gather, LayerNorm, channels_last};
use migraphx_ir::{Binary, Builder, DType, Dim, Module, Shape, Tensor};
use migraphx_runtime::{Backend, Device};

use crate::GpuBackend;
use crate::compile::kernels::Kernels;
use crate::compile::lowering::{Lowered, Lowering};
use crate::plan::GpuPlan;
use crate::settings::Settings;
use crate::tests::mock::Mock;
use crate::tests::programs::{backend_on, function};
use crate::tests::{backend, lower, mismatch, random, random_with, run_plan};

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

fn moments(lowered: &Lowered) -> [Option<usize>; 2] {
    let [convolution, norm] = [0, 1].map(|at| lowered.nodes[at].value.problem.as_ref().unwrap());
    [convolution.output.moments, norm.inputs[0].moments]
}

#[test]
fn only_a_large_image_of_whole_bands_with_memory_to_itself_gets_moments() {
    let backend = backend_on(Mock::new().gpu(), Settings::default());
    for (lens, group, is_returned, expected) in [
        ([2, 64, 256, 256], 16, false, Some(8)),
        ([2, 48, 256, 512], 12, false, Some(4)),
        ([2, 64, 256, 256], 2, false, None),
        ([2, 64, 256, 240], 16, false, None),
        ([2, 64, 256, 264], 16, false, None),
        ([2, 64, 256, 256], 16, true, None),
    ] {
        let (_, lowered) = lowered(&backend, network(lens, group, false, is_returned));
        assert_eq!(moments(&lowered), [expected; 2], "{lens:?} in groups of {group}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_kind_of_convolution_gives_the_norm_what_it_would_have_found_itself() {
    let backend = backend(false);
    let program = &backend.program;
    for (lens, group, upsamples) in [([3, 72, 208, 208], 12, false), ([2, 128, 176, 208], 16, true)] {
        let [given, found] =
            [false, true].map(|is_returned| lowered(&backend, network(lens, group, upsamples, is_returned)));
        assert!(moments(&given.1)[0].is_some() && moments(&found.1)[0].is_none());
        let shape = &given.0.module.parameters().next().unwrap().1.shape;
        let x = [program.device.upload(&random(shape, 1)).unwrap()];
        let result = |(lowering, lowered): &(Lowering, Lowered), kind: &str| {
            let chosen = lowered.nodes.iter().zip([kind, "group_norm"]).map(|(node, kind)| {
                let mut all =
                    solutions(node.value.problem.as_ref().unwrap(), program.gpu.architecture(), usize::MAX)
                        .into_iter();
                all.find(|solution| solution.label.starts_with(kind))
            });
            let (chosen, mut kernels) = (chosen.collect::<Option<Vec<_>>>()?, Kernels::default());
            kernels.build(program, chosen.iter().flat_map(|solution| &solution.launches)).unwrap();
            let ready =
                chosen.iter().map(|solution| Some(kernels.ready(program, solution).unwrap())).collect();
            let plan = GpuPlan::specialised(lowering, lowered, &ready, lowering.memory.clone()).unwrap();
            let zeros =
                |shape: &Shape| program.device.upload(&Tensor::zeros(shape.clone()).unwrap()).unwrap();
            let outputs = Vec::from_iter(plan.arguments().skip(1).map(zeros));
            run_plan(&backend, &plan, &x, &outputs).unwrap();
            program.device.download(&outputs[0]).ok()
        };
        let kinds =
            if program.gpu.architecture().is_hopper() { &["mma", "wgmma", "halo"][..] } else { &["mma"] };
        for kind in kinds {
            assert_eq!(
                mismatch(&result(&given, kind).unwrap(), &result(&found, kind).unwrap()),
                None,
                "{kind} {lens:?}"
            );
        }
    }
}
