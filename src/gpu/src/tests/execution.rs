//! Whole programs of one segment: offload copy, streams, threads, moving pointers, capture, fallbacks and faults.

use std::time::Duration;

use migraphx_gpu_codegen::{Dialect, Solution, solutions};
use migraphx_ir::op::{Dot, FusedDot, Gather, Pointwise, PrefixScan, ScanKind, Slice};
use migraphx_ir::{
    Bindings, Builder, DType, Dim, Expr, InsId, Memory, Module, Result, Shape, Symbol, Tensor, Unary,
};
use migraphx_runtime::{
    CompileOptions, Device, Executable, Kernel, ObservedModule, Observer, RunOptions, Stream,
};

use super::mock::Mock;
use super::programs::{Capture, driver_call};
use super::{backend, gpu, lower, mismatch, random, reference};
use crate::GpuBackend;
use crate::compile::kernels::Kernels;
use crate::compile::weights;
use crate::driver::{Gpu, Handle, Owned};
use crate::run::Program;
use crate::settings::Settings;
use crate::tuning::benchmark::{self, Benchmark};

const WIDTH: usize = 128;

fn input(seed: u64) -> Tensor {
    random(&Shape::of(DType::F16, &[70, WIDTH]), seed)
}

/// Three layers, with a running log-sum after the first if `with_fallback`.
fn network(with_fallback: bool) -> Result<Module> {
    let mut module = Module::new("main");
    let mut x = module.add_parameter("x", input(0).shape().clone())?;
    for layer in 0..3 {
        let weights = super::random_with(&Shape::of(DType::F16, &[WIDTH, WIDTH]), layer, |x| x / 8.0);
        let weights = module.literal(weights)?;
        let weights = if layer == 1 { module.transpose(weights, &[1, 0])? } else { weights };
        let epilogue = Expr::build(|e| {
            let sum = e.input(0, DType::F16);
            e.unary(Unary::Neg, sum)
        });
        x = module.add(FusedDot { epilogue }, &[x, weights])?;
        if with_fallback && layer == 0 {
            x = module.add(PrefixScan { kind: ScanKind::LogSumExp, ..PrefixScan::default() }, &[x])?;
        }
    }
    module.add_return(&[x])?;
    Ok(module)
}

struct Fixture {
    executable: Executable,
    program: std::sync::Arc<Program>,
    original: Module,
}

impl Fixture {
    fn new(offload_copy: bool, original: Result<Module>) -> Self {
        Self::on(gpu(), offload_copy, original)
    }

    fn on(gpu: Gpu, offload_copy: bool, original: Result<Module>) -> Self {
        let options = CompileOptions { offload_copy, ..CompileOptions::default() };
        let (backend, original) =
            (GpuBackend::on(gpu, &options, Settings::default()).unwrap(), original.unwrap());
        let program = backend.program.clone();
        Self {
            executable: Executable::new(Box::new(backend), &mut original.clone()).unwrap(),
            program,
            original,
        }
    }

    fn expect(&self, seed: u64, result: &Tensor) {
        let result = self.program.device.download(result).unwrap();
        assert_eq!(mismatch(&result, &reference(&self.original, &[input(seed)])[0]), None);
    }

    /// Device buffers for an input and a result, which start `skew` bytes into their allocations.
    fn buffers(&self, seed: u64, skew: usize) -> [Tensor; 2] {
        [input(seed), input(seed + 1000)].map(|tensor| {
            let bytes = [&vec![0; skew], tensor.bytes().unwrap()].concat();
            let whole =
                self.program.device.upload(&Tensor::from_slice(&[bytes.len()], &bytes).unwrap()).unwrap();
            whole.view(tensor.shape().clone(), skew).unwrap()
        })
    }

    fn queue(&self, buffers: &[Tensor; 2], stream: Option<Handle>) -> Result<Vec<Tensor>> {
        let stream = stream.map(|handle| Stream(handle as *mut _));
        let lookup = |name: &str| Some(&buffers[usize::from(name.starts_with("main:"))]);
        self.executable.run(&lookup, &mut RunOptions { stream, ..RunOptions::default() })
    }

    /// The one result for the host tensor `x`.
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.executable.run(&|_| Some(x), &mut RunOptions::default())?.remove(0))
    }
}

#[test]
fn opening_a_gpu_that_is_not_there_says_what_is_missing() {
    let why =
        GpuBackend::new(&CompileOptions { device: Some(9999), ..CompileOptions::default() }).err().unwrap();
    assert!(["driver", "no GPU"].iter().any(|cause| why.to_string().contains(cause)), "{why}");
}

#[test]
fn memory_that_the_program_cannot_use_is_refused() {
    let fixture = Fixture::on(Mock::new().gpu(), false, network(false));
    let [x, y] = fixture.buffers(1, 0);
    let refusal = |buffers| fixture.queue(&buffers, None).unwrap_err().to_string();
    assert!(refusal([input(1), y.clone()]).contains("parameter x is in host memory"));
    assert!(refusal([x.clone(), input(1)]).contains("parameter main:#output_0 is in host memory"));
    assert!(refusal([x.marked_as(Memory::Device(3)), y.clone()]).contains("memory of GPU 3"));
    // A wrapped pointer is found to be on the device, and the result says so.
    let results = fixture.queue(&[x, y].map(|tensor| tensor.marked_as(Memory::Host)), None).unwrap();
    assert_eq!(results[0].memory(), Memory::Device(0));
}

#[test]
fn a_repeat_run_allocates_nothing_and_updates_no_graph() {
    let device = Mock::new();
    let fixture = Fixture::on(device.gpu(), true, network(false));
    fixture.run(&input(1)).unwrap();
    let first = device.counts();
    fixture.run(&input(2)).unwrap();
    let second = device.counts();
    assert_eq!((second.allocations, second.graphs), (first.allocations, first.graphs));
    assert_eq!((second.graph_updates, second.launches, second.waits), (0, first.launches, first.waits + 1));
}

#[test]
fn timing_a_kernel_holds_back_no_other_program() {
    let gpu = Mock::new().gpu();
    let [tuned, other] = [(); 2].map(|()| Fixture::on(gpu, true, network(false)));
    let _timing = crate::tuning::timing::TimingLock::take(&tuned.program).unwrap();
    assert_eq!(other.run(&input(1)).unwrap().lens(), input(1).lens());
}

#[test]
#[ignore = "needs a GPU"]
fn offload_copy_takes_and_gives_host_memory() {
    let fixture = Fixture::new(true, network(false));
    let pinned = fixture.program.device.pin(&input(2)).unwrap();
    let results = [&input(1), &pinned].map(|x| fixture.run(x).unwrap());
    assert_eq!(results[0].memory(), Memory::Host);
    fixture.expect(1, &results[0]);
    fixture.expect(2, &results[1]);
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_of_many_chunks_cross_whole_in_both_directions() {
    // This is more than is staged at a time, and no multiple of a chunk.
    let values = Vec::from_iter((0..9_000_001u64).map(|at| at * 0x9e37_79b9));
    let (x, backend) = (Tensor::from_slice(&[values.len()], &values).unwrap(), backend(true));
    let mut context = migraphx_runtime::Backend::begin_run(&backend, None).unwrap();
    let on_device = [context.upload(&x).unwrap(), context.upload(&input(1)).unwrap()];
    let back = context.download(&on_device).unwrap();
    assert!(
        back[0].bytes().unwrap() == x.bytes().unwrap()
            && back[1].bytes().unwrap() == input(1).bytes().unwrap()
    );
}

#[test]
#[ignore = "needs a GPU"]
fn replay_follows_moved_and_misaligned_pointers_with_one_scratch() {
    let fixture = Fixture::new(false, network(false));
    let stream = Owned::stream(gpu()).unwrap();
    let runs: Vec<_> =
        (0..).zip([0, 0, 2, 16, 6, 0]).map(|(seed, skew)| (seed, fixture.buffers(seed, skew))).collect();
    for (_, buffers) in &runs {
        assert_eq!(fixture.queue(buffers, Some(stream.handle)).unwrap()[0].as_ptr(), buffers[1].as_ptr());
    }
    gpu().stream_synchronize(stream.handle).unwrap();
    runs.iter().for_each(|(seed, buffers)| fixture.expect(*seed, &buffers[1]));
    assert_eq!(fixture.program.scratch.idle_count(), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn threads_share_a_plan_on_their_own_streams() {
    let fixture = Fixture::new(false, network(false));
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let fixture = &fixture;
            scope.spawn(move || {
                let stream = Owned::stream(gpu()).unwrap();
                let runs: Vec<_> =
                    (thread * 50..thread * 50 + 20).map(|seed| (seed, fixture.buffers(seed, 0))).collect();
                runs.iter()
                    .for_each(|(_, buffers)| drop(fixture.queue(buffers, Some(stream.handle)).unwrap()));
                gpu().stream_synchronize(stream.handle).unwrap();
                runs.iter().for_each(|(seed, buffers)| fixture.expect(*seed, &buffers[1]));
                // The thread had no context, and must still have none.
                if gpu().architecture().dialect == Dialect::Cuda {
                    let mut context = 1usize;
                    driver_call(crate::driver::cuda::DRIVER, "cuCtxGetCurrent", &[&raw mut context as usize]);
                    assert_eq!(context, 0);
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_can_be_captured_by_the_caller() {
    let (fixture, falling_back) = (Fixture::new(false, network(false)), Fixture::new(false, network(true)));
    let (warm_up, captured) = (fixture.buffers(1, 0), fixture.buffers(2, 0));
    let mut capture = Capture::new(gpu());
    fixture.queue(&warm_up, Some(capture.stream)).unwrap();
    capture.record(|stream| {
        assert!(
            falling_back.queue(&captured, Some(stream)).unwrap_err().to_string().contains("run on the host")
        );
        fixture.queue(&captured, Some(stream)).unwrap();
    });
    let untouched = fixture.program.device.download(&captured[1]).unwrap();
    assert_eq!(mismatch(&untouched, &input(1002)), None, "capturing must run nothing");
    capture.launch();
    fixture.expect(1, &warm_up[1]);
    fixture.expect(2, &captured[1]);
}

/// Each result, and whether the reference evaluated it.
#[derive(Default)]
struct Log {
    fallbacks: Vec<InsId>,
    results: Vec<(bool, Tensor)>,
}

impl Observer for Log {
    fn enter(&mut self, observed: &ObservedModule) {
        let falls_back = |id: &InsId| observed.plan.unwrap().kernel(*id) == Some(Kernel::Fallback);
        self.fallbacks = observed.module.ids().filter(falls_back).collect();
    }

    fn wants_result(&self, _: InsId) -> bool {
        true
    }

    fn observe(&mut self, id: InsId, _: Duration, result: Option<&Tensor>) -> Result<()> {
        self.results.push((self.fallbacks.contains(&id), result.unwrap().clone()));
        Ok(())
    }
}

fn observed(fixture: &Fixture, x: &Tensor) -> Vec<(bool, Tensor)> {
    let mut log = Log::default();
    fixture
        .executable
        .run(&|_| Some(x), &mut RunOptions { observer: Some(&mut log), ..RunOptions::default() })
        .unwrap();
    log.results
}

#[test]
#[ignore = "needs a GPU"]
fn operators_without_a_kernel_fall_back_and_are_observed() {
    let fixture = Fixture::new(true, network(true));
    fixture.expect(3, &fixture.run(&input(3)).unwrap());
    let results = observed(&fixture, &input(4));
    assert_eq!(
        Vec::from_iter(results.iter().map(|(falls_back, _)| *falls_back)),
        [false, true, false, false]
    );
    fixture.expect(4, &results[3].1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_fallback_reads_weights_that_are_held_packed() {
    let build = || {
        let mut module = Module::new("main");
        let x = module.add_parameter("x", input(0).shape().clone())?;
        let weights = module.literal(random(&Shape::of(DType::F16, &[WIDTH, 40]), 9))?;

        // No kernel computes with packed 4-bit floats.
        let epilogue = Expr::build(|e| {
            let sum = e.input(0, DType::F16);
            let sign = e.unary(Unary::Sign, sum);
            e.cast(sign, DType::Fp4x2)
        });
        let y = module.add(FusedDot { epilogue }, &[x, weights])?;
        module.add_return(&[y]).map(|_| module)
    };
    let fixture = Fixture::new(true, build());
    let (falls_back, result) = observed(&fixture, &input(6)).remove(0);
    assert!(falls_back);
    fixture.expect(6, &result);
}

#[test]
#[ignore = "needs a GPU"]
fn symbolic_sizes_share_one_packed_weight() {
    let rows = Dim::from(Symbol { name: "rows".into(), min: 1, max: 500, optimals: [].into() });
    let (mut module, weights) = (Module::new("main"), random(&Shape::of(DType::F16, &[WIDTH, 72]), 9));
    let x = module
        .add_parameter("x", Shape::new(DType::F16, [rows.clone(), 3usize.into(), WIDTH.into()]))
        .unwrap();
    let literal = module.literal(weights).unwrap();
    let repeated = module.broadcast(literal, &[rows, WIDTH.into(), 72usize.into()]).unwrap();
    let y = module.add(Dot, &[x, repeated]).unwrap();
    module.add_return(&[y]).unwrap();
    let fixture = Fixture::new(true, Ok(module));
    let stored = weights::literals(fixture.executable.module()).into_iter();
    let plain = stored.map(|(_, literal)| literal.stored::<weights::Weight>().unwrap().plain);
    assert_eq!(Vec::from_iter(plain), [None]);
    for rows in [1, 97] {
        let x = random(&Shape::of(DType::F16, &[rows, 3, WIDTH]), 1);
        let sized = fixture.original.specialize(&Bindings::from([("rows".into(), rows as i64)])).unwrap();
        assert_eq!(mismatch(&fixture.run(&x).unwrap(), &reference(&sized, &[x])[0]), None);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn pinned_memory_is_read_and_written_in_place() {
    let fixture = Fixture::new(false, network(false));
    let buffers = [1, 2].map(|seed| fixture.program.device.pin(&input(seed)).unwrap());
    fixture.queue(&buffers, None).unwrap();
    fixture.expect(1, &buffers[1]);
}

#[test]
#[ignore = "needs a GPU"]
fn one_buffer_may_be_both_input_and_result() {
    // In place, this would read elements that it has overwritten.
    let build = || {
        let mut module = Module::new("main");
        let x = module.add_parameter("x", input(0).shape().clone())?;
        let y = module.add(migraphx_ir::op::Reverse { axes: vec![0, 1] }, &[x])?;
        module.add_return(&[y]).map(|_| module)
    };
    let fixture = Fixture::new(false, build());
    let [x, _] = fixture.buffers(1, 0);
    fixture.queue(&[x.clone(), x.clone()], None).unwrap();
    fixture.expect(1, &x);
}

#[test]
fn dropped_tensors_are_reused_but_not_at_once() {
    let device = crate::GpuDevice::on(Mock::new().gpu()).unwrap();
    let addresses: Vec<_> = (0..500).map(|_| device.allocate(input(0).shape()).unwrap().as_ptr()).collect();
    assert_ne!(addresses[0], addresses[1]);
    assert!(addresses.into_iter().collect::<std::collections::HashSet<_>>().len() < 100);
}

#[test]
fn packed_weights_come_back_unchanged() {
    let fixture = Fixture::on(Mock::new().gpu(), true, network(false));
    let mut stored = fixture.original.clone();
    weights::store_all(&fixture.program.device, &mut [&mut stored]).unwrap();
    for (id, original) in weights::literals(&fixture.original) {
        let stored = stored.as_literal(id).unwrap();
        assert_eq!(stored.stored::<weights::Weight>().unwrap().plain, None);
        assert_eq!(stored.fetch().unwrap().bytes().unwrap(), original.fetch().unwrap().bytes().unwrap());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn views_may_start_at_any_element() {
    let build = || {
        let mut module = Module::new("main");
        let x = module.add_parameter("x", input(0).shape().clone())?;
        let mut part = |start: usize| {
            module.add(
                Slice { axes: vec![1], starts: vec![start.into()], ends: vec![(start + 64).into()] },
                &[x],
            )
        };
        let (a, b) = (part(3)?, part(5)?);
        let (a, b) = (
            module.add(Pointwise { body: Expr::identity(DType::F16), order: vec![0, 1] }, &[a])?,
            module.transpose(b, &[1, 0])?,
        );
        let y = module.add(FusedDot { epilogue: Expr::identity(DType::F16) }, &[a, b])?;
        module.add_return(&[y]).map(|_| module)
    };
    let fixture = Fixture::new(true, build());
    fixture.expect(5, &fixture.run(&input(5)).unwrap());
}

fn lookup_table() -> Result<Module> {
    let mut module = Module::new("main");
    let indices = module.add_parameter("indices", Shape::of(DType::I64, &[3]))?;
    let table = module.literal(Tensor::from_slice(&[3], &[10.0f32, 20.0, 30.0])?)?;
    let y = module.add(Gather { axis: 0 }, &[table, indices])?;
    module.add_debug_symbol(y, "embedding".into());
    module.add_return(&[y]).map(|_| module)
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_that_waits_reports_a_bad_index() {
    let fixture = Fixture::new(true, lookup_table());
    let run = |indices: [i64; 3]| fixture.run(&Tensor::from_slice(&[3], &indices).unwrap());
    for bad in [i64::MIN, -4, 3, 1 << 32, i64::MAX] {
        let expected =
            format!("gather (from embedding): index {bad} is out of range for an axis of length 3");
        assert_eq!(run([0, bad, 1]).unwrap_err().to_string(), expected);
        assert_eq!(run([-3, 2, -2]).unwrap().to_f64().unwrap(), [10.0, 30.0, 20.0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_that_does_not_wait_gives_nans_for_a_bad_index_and_the_next_call_reports_it() {
    let fixture = Fixture::new(false, lookup_table());
    let (device, stream) = (&fixture.program.device, Owned::stream(gpu()).unwrap());
    let buffers = |indices: [i64; 3]| {
        let indices = device.upload(&Tensor::from_slice(&[3], &indices).unwrap()).unwrap();
        [indices, device.allocate(&Shape::of(DType::F32, &[3])).unwrap()]
    };
    let (bad, good) = (buffers([0, 7, 2]), buffers([0, 1, 2]));
    fixture.queue(&bad, Some(stream.handle)).unwrap();
    gpu().stream_synchronize(stream.handle).unwrap();
    assert_eq!(format!("{:?}", device.download(&bad[1]).unwrap().to_f64().unwrap()), "[10.0, NaN, 30.0]");
    let why = fixture.queue(&good, None).unwrap_err().to_string();
    assert!(why.starts_with("an earlier run") && why.contains("index 7 is out of range"), "{why}");
    fixture.queue(&good, None).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_benchmark_refuses_a_wrong_solution() {
    let backend = backend(true);
    let (program, (_lowering, lowered)) =
        (&backend.program, lower(&backend, network(false).unwrap()).unwrap());
    let (node, problem) = (&lowered.nodes[0], lowered.nodes[0].value.problem.as_ref().unwrap());
    let right = solutions(problem, program.gpu.architecture(), 2);
    let (mut wrong, idle) = (right[0].clone(), Solution { launches: Vec::new(), ..right[0].clone() });
    wrong.launches[0].source = wrong.launches[0].source.replace("op_neg(t0)", "op_abs(t0)");

    let mut kernels = Kernels::default();
    let launches = right.iter().chain([&wrong]).flat_map(|solution| &solution.launches);
    kernels.build(program, launches.chain(&benchmark::helpers(program.gpu, problem))).unwrap();
    let mut benchmark = Benchmark::new(program, &kernels, problem, &node.constants, &right[1], None).unwrap();
    benchmark.measure(&right[0]).unwrap();
    for solution in [wrong, idle] {
        assert!(benchmark.measure(&solution).unwrap_err().to_string().contains("is off by"));
    }
}
