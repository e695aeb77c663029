//! Runs the solutions of one problem on made-up inputs, to check and time them.

use std::time::Duration;

use migraphx_gpu_codegen::{Launch, Moments, Operand, Problem, Slot, Solution, checks};
use migraphx_ir::{DType, Result, Shape, bail, error};

use super::timing::{TimingLock, times};
use crate::compile::kernels::{self, Bound, Kernels};
use crate::driver::{Address, Gpu, Graph, Owned, Stopwatch, chain};
use crate::run::{Program, STATUS_BYTES};
use crate::settings::Sampling;

/// A timing repeats a solution for about this long, so that starting the graph counts for little.
const TIMED_SPAN: Duration = Duration::from_micros(300);

/// The kernels that a benchmark of `problem` needs besides its solutions.
pub fn helpers(gpu: Gpu, problem: &Problem) -> Vec<Launch> {
    let noise = problem.inputs.iter().map(|input| checks::noise(input.dtype, gpu.architecture()));
    let moments = problem
        .inputs
        .iter()
        .filter_map(|input| input.moments)
        .map(|_| checks::row_moments(gpu.architecture()));
    noise
        .chain(moments)
        .chain([checks::difference(problem.output.dtype, gpu.architecture())])
        .flatten()
        .collect()
}

/// How far two right results may differ, relative to the largest value: a few roundings of the narrowest type.
fn tolerance(problem: &Problem) -> f32 {
    let of = |operand: &Operand| match operand.dtype {
        DType::BF16 => 3e-2,
        DType::F16 => 4e-3,
        dtype if dtype.is_float() && dtype.size() == 1 => 1e-2,
        _ => 1e-4,
    };
    // A sum near the middle between two quantized values may round to either.
    let step = match problem.output.dtype {
        DType::I8 | DType::U8 if problem.inputs[0].dtype.is_float() => 0.1,
        dtype if dtype.is_float() && dtype.size() == 1 => 0.26,
        _ => 0.0,
    };
    problem.operands().map(of).fold(step, f32::max)
}

/// The buffers on which the solutions of one problem are checked and timed.
pub struct Benchmark<'a> {
    program: &'a Program,
    kernels: &'a Kernels,
    problem: &'a Problem,
    sampling: Option<Sampling>,
    inputs: Vec<Address>,
    expected: Address,
    actual: Address,
    /// The other members of a tuple, which are not compared.
    further_outputs: Vec<Address>,
    /// The address and size of the largest so far.
    workspace: (Address, usize),
    /// A helper kernel's count of elements, and then its settings or its two results.
    mailbox: Address,
    status: Address,
    memory: Vec<Owned>,
}

impl Drop for Benchmark<'_> {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and nothing uses the memory any more.
        let _ = self.program.gpu.stream_synchronize(self.program.benchmark_stream.handle);
    }
}

impl<'a> Benchmark<'a> {
    /// Makes inputs where `constants` has none, and takes the result of `simplest` as right.
    pub fn new(
        program: &'a Program,
        kernels: &'a Kernels,
        problem: &'a Problem,
        constants: &[Option<Address>],
        simplest: &Solution,
        sampling: Option<Sampling>,
    ) -> Result<Self> {
        let (inputs, memory) = (Vec::new(), Vec::new());
        let mut benchmark = Self {
            program,
            kernels,
            problem,
            sampling,
            inputs,
            expected: 0,
            actual: 0,
            further_outputs: Vec::new(),
            workspace: (0, 0),
            mailbox: 0,
            status: 0,
            memory,
        };
        benchmark.mailbox = benchmark.zeros(24)?;
        benchmark.status = benchmark.zeros(STATUS_BYTES)?;
        for (position, input) in problem.inputs.iter().enumerate() {
            let address =
                constants.get(position).copied().flatten().map_or_else(|| benchmark.noise(input), Ok)?;
            benchmark.inputs.push(address);
        }
        (benchmark.expected, benchmark.actual) =
            (benchmark.zeros(benchmark.output_bytes())?, benchmark.zeros(benchmark.output_bytes())?);
        for output in &problem.further_outputs {
            let address = benchmark.zeros(output.bytes_in(&problem.op))?;
            benchmark.further_outputs.push(address);
        }
        // The gaps in a result are to stay as `measure` fills them.
        benchmark.fill(benchmark.expected, 0xff, benchmark.output_bytes())?;
        let reference = benchmark.bind(simplest, benchmark.expected)?;
        benchmark.launch(&reference)?;
        Ok(benchmark)
    }

    fn output_bytes(&self) -> usize {
        self.problem.output.bytes_in(&self.problem.op)
    }

    fn fill(&self, address: Address, byte: u8, bytes: usize) -> Result<()> {
        // SAFETY: only this benchmark's own buffers are filled, and they are freed after a wait.
        unsafe { self.program.gpu.memset(address, byte, bytes.max(1), self.program.benchmark_stream.handle) }
    }

    fn zeros(&mut self, bytes: usize) -> Result<Address> {
        let memory = Owned::memory(self.program.gpu, bytes)?;
        let address = memory.address();
        self.memory.push(memory);
        self.fill(address, 0, bytes).map(|()| address)
    }

    /// Queues a helper kernel that finds `words` in the mailbox. Its further inputs are `inputs`.
    fn help(&self, launch: &Launch, words: [u64; 3], inputs: &[Address], out: Address) -> Result<()> {
        self.program.gpu.stream_synchronize(self.program.benchmark_stream.handle)?;
        // SAFETY: the mailbox has room for three words, and no kernel is using it any more.
        unsafe { self.program.device.write(self.mailbox, words.map(u64::to_ne_bytes).as_flattened())? };
        let inputs = [&[self.mailbox], inputs].concat();
        let locate = |slot| if let Slot::Input(at) = slot { inputs[at] } else { out };
        self.launch(&[self.kernels.part(launch)?.bind(locate)])
    }

    fn noise(&mut self, input: &Operand) -> Result<Address> {
        let bytes = input.bytes_in(&self.problem.op);
        let address = self.zeros(bytes)?;
        if let Some(launch) = checks::noise(input.dtype, self.program.gpu.architecture()) {
            let seed =
                self.sampling.map_or(0, |sampling| sampling.seed).wrapping_add(self.inputs.len() as u64);
            self.help(
                &launch,
                [(bytes / input.dtype.size()) as u64, seed, input.packed.into()],
                &[],
                address,
            )?;
        }
        if input.moments == Some(Moments::OfRows)
            && let Some(launch) = checks::row_moments(self.program.gpu.architecture())
        {
            self.help(&launch, [input.layout.elements() as u64, 0, 0], &[], address)?;
        }
        Ok(address)
    }

    fn bind(&mut self, solution: &Solution, output: Address) -> Result<Vec<Bound<Address>>> {
        let ready = self.kernels.ready(self.program, solution)?;
        if ready.workspace > self.workspace.1 {
            self.workspace = (self.zeros(ready.workspace)?, ready.workspace);
        }
        let locate = |slot: Slot| match slot {
            Slot::Input(position) => self.inputs[position],
            Slot::Output => output,
            Slot::FurtherOutput(position) => self.further_outputs[position],
            Slot::Status => self.status,
            Slot::Workspace(offset) => self.workspace.0 + offset as Address,
        };
        Ok(ready.bind(locate).collect())
    }

    fn launch(&self, kernels: &[Bound<Address>]) -> Result<()> {
        let Program { gpu, benchmark_stream, .. } = self.program;
        // SAFETY: the kernels are bound to buffers of their problem's sizes, which are freed only after a wait.
        unsafe { kernels::queue(gpu, kernels, |address| address, benchmark_stream.handle, false) }
    }

    fn check(&self) -> Result<()> {
        let (gpu, output, found) = (self.program.gpu, &self.problem.output, self.mailbox + 8);
        let launch = checks::difference(output.dtype, gpu.architecture());
        let launch = launch.ok_or_else(|| error!(Internal, "{} cannot be compared", output.dtype))?;
        self.help(&launch, [output.layout.span() as u64, 0, 0], &[self.expected, self.actual], found)?;
        gpu.stream_synchronize(self.program.benchmark_stream.handle)?;
        // SAFETY: the kernel has left two floats there.
        let found = unsafe { self.program.device.read(&Shape::of(DType::F32, &[2]), found)? };
        if let &[difference, magnitude] = found.as_slice::<f32>()?
            && difference > tolerance(self.problem) * magnitude
        {
            bail!(Internal, "its result is off by {difference}, among values up to {magnitude}");
        }
        Ok(())
    }

    /// The time that `solution` takes among other kernels. Fails if it cannot run or its result is wrong.
    pub fn measure(&mut self, solution: &Solution) -> Result<Duration> {
        let sampling = self.sampling;
        let (program, kernels) = (self.program, self.bind(solution, self.actual)?);
        // All ones is NaN, which shows any element that is left unwritten.
        self.fill(self.actual, 0xff, self.output_bytes())?;
        self.launch(&kernels)?;
        self.check()?;
        let _lock = TimingLock::take(program)?;
        let repeats = match sampling {
            Some(sampling) => sampling.bundle.clamp(1, 1000) as u32,
            None => {
                let once = Stopwatch::new(program.gpu)?
                    .time(program.benchmark_stream.handle, || self.launch(&kernels))?;
                (TIMED_SPAN.div_duration_f32(once) as u32).clamp(2, 24)
            }
        };
        let calls: Vec<_> =
            (0..repeats).flat_map(|_| &kernels).filter_map(|kernel| kernel.call(|address| address)).collect();
        let graph = solution
            .library
            .is_none()
            .then(|| Graph::new(program.gpu, &calls, &chain(calls.len())))
            .transpose()?;
        let queue = || match &graph {
            // SAFETY: as for `launch`.
            Some(graph) => unsafe { graph.launch(program.benchmark_stream.handle) },
            None => (0..repeats).try_for_each(|_| self.launch(&kernels)),
        };
        let Some(sampling) = sampling else { return Ok(times(program, &queue, 3)?[0] / repeats) };
        let times = times(program, &queue, sampling.samples)?;
        let middle = &times[times.len() / 4..times.len() - times.len() / 4];
        Ok(middle.iter().sum::<Duration>() / middle.len() as u32 / repeats)
    }
}
