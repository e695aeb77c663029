//! Small whole programs, compiling them, and capturing their runs as a caller would.

use migraphx_gpu_codegen::Dialect;
use migraphx_ir::op::{Body, Dot, GetTupleElem, If, Softmax};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Op, Result, Shape, Symbol, Tensor, Unary};
use migraphx_runtime::{CompileOptions, Device, Executable, RunOptions, Stream};
use migraphx_system::vendors::{CUDA_DRIVER, HIP_RUNTIMES};

use super::{random, random_with};
use crate::driver::{Gpu, Handle, loading};
use crate::settings::Settings;
use crate::{GpuBackend, GpuDevice};

pub const WIDTH: usize = 128;

pub fn rows(count: impl Into<Dim>) -> Shape {
    Shape::new(DType::F16, [count.into(), WIDTH.into()])
}

pub fn symbol(max: i64, optimals: &[usize]) -> Dim {
    Symbol { name: "rows".into(), min: 1, max, optimals: optimals.into() }.into()
}

fn weights(module: &mut Module, lens: [usize; 2]) -> Result<InsId> {
    module.literal(random_with(&Shape::of(DType::F16, &lens), lens[0] as u64, |x| x / 8.0))
}

/// Two products, through `inner` columns and back. Each has several solutions.
pub fn layers(module: &mut Module, x: InsId, inner: usize) -> Result<InsId> {
    let (up, down) = (weights(module, [WIDTH, inner])?, weights(module, [inner, WIDTH])?);
    let wide = module.add(Dot, &[x, up])?;
    module.add(Dot, &[wide, down])
}

/// What `body` makes of the parameter `x`.
pub fn function(name: &str, shape: Shape, body: impl FnOnce(&mut Module, InsId) -> Result<InsId>) -> Module {
    let mut module = Module::new(name);
    let x = module.add_parameter("x", shape).unwrap();
    let y = body(&mut module, x).unwrap();
    module.add_return(&[y]).unwrap();
    module
}

/// Layers, a softmax, and a sum with the input.
pub fn block(count: impl Into<Dim>) -> Module {
    function("main", rows(count), |module, x| {
        let y = layers(module, x, 256)?;
        let y = module.add(Softmax { axis: 1 }, &[y])?;
        module.add(Binary::Add, &[y, x])
    })
}

/// An `if` with layers after it, in its first branch, in both places or nowhere. A branch without them is empty.
pub fn branching(in_root: bool, in_branch: bool) -> Module {
    let branch = |name: &str, has_layers: bool| {
        Body(
            function(
                name,
                rows(200usize),
                |module, x| if has_layers { layers(module, x, 192) } else { Ok(x) },
            )
            .into(),
        )
    };
    function("main", rows(200usize), |module, x| {
        let condition = module.add_parameter("condition", Shape::scalar(DType::Bool))?;
        let branches = [branch("then", in_branch), branch("else", false)];
        let chosen = module
            .add(If { branches, results: vec![rows(200usize)], binds: Vec::new() }, &[condition, x, x])?;
        let y = module.add(GetTupleElem { index: 0 }, &[chosen])?;
        if in_root { layers(module, y, 256) } else { module.add(Op::from(Unary::Neg), &[y]) }
    })
}

pub fn backend_on(device: Gpu, settings: Settings) -> GpuBackend {
    GpuBackend::on(device, &CompileOptions { offload_copy: true, ..CompileOptions::default() }, settings)
        .unwrap()
}

pub fn compile(device: Gpu, settings: Settings, mut module: Module) -> Result<Executable> {
    Executable::new(Box::new(backend_on(device, settings)), &mut module)
}

/// The input `x` with `count` rows, and the program's result. Any condition is true.
pub fn run(program: &Executable, count: usize) -> (Tensor, Tensor) {
    let (x, yes) = (random(&rows(count), 5), Tensor::scalar(DType::Bool, 1).unwrap());
    let result = program.run(&|name| Some(if name == "x" { &x } else { &yes }), &mut RunOptions::default());
    (x.clone(), result.unwrap().remove(0))
}

/// A program that takes device memory, with an argument for each parameter, in order, and a buffer for each result at its
/// greatest sizes.
pub struct OnDevice {
    executable: Executable,
    device: GpuDevice,
    pub arguments: Vec<(String, Tensor)>,
}

impl OnDevice {
    pub fn new(gpu: Gpu, mut module: Module, inputs: &[Tensor]) -> Self {
        let backend = GpuBackend::on(gpu, &CompileOptions::default(), Settings::default()).unwrap();
        let device = backend.program.device.clone();
        let executable = Executable::new(Box::new(backend), &mut module).unwrap();
        let given = module.parameters().zip(inputs);
        let given =
            given.map(|((_, parameter), input)| (parameter.name.clone(), device.upload(input).unwrap()));
        let buffers = executable.output_parameters();
        let buffers = buffers.map(|(name, shape)| {
            (name.to_owned(), device.allocate(&shape.map_sizes(&|size| size.bounds().1.into())).unwrap())
        });
        Self { arguments: given.chain(buffers).collect(), executable, device }
    }

    pub fn queue(&self, stream: Option<Handle>) -> Result<Vec<Tensor>> {
        let lookup =
            |name: &str| self.arguments.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor);
        let stream = stream.map(|handle| Stream(handle as *mut _));
        self.executable.run(&lookup, &mut RunOptions { stream, ..RunOptions::default() })
    }

    pub fn download(&self, tensor: &Tensor) -> Tensor {
        self.device.download(tensor).unwrap()
    }

    pub fn values(&self, tensor: &Tensor) -> Vec<f64> {
        self.download(tensor).to_f64().unwrap()
    }
}

/// Calls a driver function that only callers of the library need. It takes up to five integers or pointers.
pub fn driver_call(library: &str, name: &str, arguments: &[usize]) {
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the C calling convention ignores surplus integer arguments, and the tests pass live pointers.
    let status = unsafe {
        let driver = libloading::Library::new(library).unwrap();
        driver.get::<unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32>(name.as_bytes()).unwrap()(
            a, b, c, d, e,
        )
    };
    assert_eq!(status, 0, "{name}");
}

/// A caller's stream, and the graph that it records.
pub struct Capture {
    gpu: Gpu,
    pub stream: Handle,
    executable: Handle,
}

impl Capture {
    pub fn new(gpu: Gpu) -> Self {
        let (mut capture, mut context, mut stream) = (Self { gpu, stream: 0, executable: 0 }, 0usize, 0usize);
        if gpu.architecture().dialect == Dialect::Cuda {
            capture.call(["cuDevicePrimaryCtxRetain", ""], &[&raw mut context as usize]);
            capture.call(["cuCtxSetCurrent", ""], &[context]);
        }
        capture.call(["cuStreamCreate", "hipStreamCreateWithFlags"], &[&raw mut stream as usize, 1]);
        capture.stream = stream;
        capture
    }

    /// Calls the function that has these `names` in CUDA and in HIP.
    fn call(&self, names: [&str; 2], arguments: &[usize]) {
        let is_hip = self.gpu.architecture().dialect != Dialect::Cuda;
        let drivers = if is_hip { &HIP_RUNTIMES[..] } else { &[CUDA_DRIVER] };
        let library = drivers.iter().find(|name| loading::is_loaded(name)).unwrap();
        driver_call(library, names[usize::from(is_hip)], arguments);
    }

    /// Records what `queue` puts on the stream.
    pub fn record(&mut self, queue: impl FnOnce(Handle)) {
        let (mut graph, mut executable) = (0usize, 0usize);
        // Thread-local mode is as strict as the default on this thread, and leaves the other tests alone.
        self.call(["cuStreamBeginCapture_v2", "hipStreamBeginCapture"], &[self.stream, 1]);
        queue(self.stream);
        self.call(["cuStreamEndCapture", "hipStreamEndCapture"], &[self.stream, &raw mut graph as usize]);
        self.call(
            ["cuGraphInstantiateWithFlags", "hipGraphInstantiate"],
            &[&raw mut executable as usize, graph],
        );
        self.executable = executable;
    }

    /// Runs what was recorded, and waits.
    pub fn launch(&self) {
        self.call(["cuGraphLaunch", "hipGraphLaunch"], &[self.executable, self.stream]);
        self.gpu.stream_synchronize(self.stream).unwrap();
    }
}
