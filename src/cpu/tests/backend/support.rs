use migraphx_cpu::{CpuBackend, Cpus, Isa};
use migraphx_ir::{Builder, DType, InsId, Module, Op, Result, Scalar, Shape, Tensor};
use migraphx_runtime::{Backend, HostContext, HostMemory, Interrupt, Kernel, Observer, Plan, Run};

/// Values from -1 to 1 for floats, and small numbers for other types.
pub fn noise(shape: Shape, seed: usize) -> Tensor {
    let (count, is_float) = (shape.layout().unwrap().elements(), shape.dtype().is_float());
    let value = |i: usize| {
        let hash = ((i + 1_000_003 * seed) as u64)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xd134_2543_de82_ef95)
            >> 40;
        if is_float {
            Scalar::Float((hash % 2001) as f64 / 1000.0 - 1.0)
        } else {
            Scalar::Int((hash % 5).into())
        }
    };
    Tensor::from_scalars(shape, (0..count).map(value)).unwrap()
}

/// The results of `plan` on `arguments`, which have its shapes.
pub fn run(
    plan: &dyn Plan,
    arguments: &[Tensor],
    observer: Option<&mut dyn Observer>,
) -> Result<Vec<Tensor>> {
    thread_local!(static MEMORY: HostMemory = HostMemory::default());
    let outputs = plan.shapes().outputs.iter().cloned().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
    let mut run =
        Run { context: &mut MEMORY.with(HostContext::new), observer, interrupt: &Interrupt::default() };
    // SAFETY: the outputs are new.
    unsafe { plan.run(&mut run, arguments, &outputs) }.map(|()| outputs)
}

/// A module under construction, with the arguments to run it on.
pub struct Case {
    pub module: Module,
    pub arguments: Vec<Tensor>,
}

impl Case {
    pub fn new() -> Case {
        Case { module: Module::new("main"), arguments: Vec::new() }
    }

    pub fn argument(&mut self, tensor: Tensor) -> InsId {
        let id =
            self.module.add_parameter(format!("x{}", self.arguments.len()), tensor.shape().clone()).unwrap();
        self.arguments.push(tensor);
        id
    }

    pub fn input(&mut self, dtype: DType, lens: &[usize]) -> InsId {
        self.argument(noise(Shape::of(dtype, lens), self.module.id_limit()))
    }

    pub fn weights(&mut self, dtype: DType, lens: &[usize]) -> InsId {
        self.add(Op::Literal(noise(Shape::of(dtype, lens), self.module.id_limit()).into()), &[])
    }

    pub fn add(&mut self, op: impl Into<Op>, inputs: &[InsId]) -> InsId {
        self.module.add(op, inputs).unwrap()
    }

    pub fn returning(mut self, outputs: &[InsId]) -> Case {
        self.module.add_return(outputs).unwrap();
        self
    }

    pub fn expected(&self) -> Vec<Tensor> {
        migraphx_reference::run(&self.module, &self.arguments, &mut |_, _| Ok(())).unwrap()
    }

    pub fn compile(&self, isa: Isa) -> (Module, Box<dyn Plan>) {
        let (backend, mut module) = (CpuBackend::for_cpus(Cpus { isa, threads: 3 }), self.module.clone());
        backend.optimize(&mut module).unwrap();
        backend.store_weights(&mut [&mut module]).unwrap();
        let plan = backend.planner(&module.clone().into()).unwrap().plan(&Default::default()).unwrap();
        (module, plan)
    }

    /// Runs at every level, compares each result with the reference's, and gives the kernels used.
    pub fn compare(&self, assert_same: impl Fn(&Tensor, &Tensor, &str)) -> Vec<Kernel> {
        let (expected, mut kernels) = (self.expected(), Vec::new());
        for isa in Isa::available() {
            let (module, plan) = self.compile(isa);
            let results = run(&*plan, &self.arguments, None).unwrap();
            assert_eq!(results.len(), expected.len());
            for (got, want) in results.iter().zip(&expected) {
                assert_eq!((got.dtype(), got.lens()), (want.dtype(), want.lens()));
                assert_same(got, want, &format!("on {isa}:\n{module:?}"));
            }
            kernels = module.ids().filter_map(|id| plan.kernel(id)).collect();
        }
        kernels
    }

    /// As `compare`, with the project's tolerances and no fallback allowed.
    pub fn check(&self) -> Vec<Kernel> {
        let kernels = self.compare(assert_matches);
        assert!(!kernels.contains(&Kernel::Fallback), "{:?}", self.module);
        kernels
    }
}

pub fn assert_matches(got: &Tensor, want: &Tensor, context: &str) {
    let (a, b) = (got.to_f64().unwrap(), want.to_f64().unwrap());
    let errors = || a.iter().zip(&b).map(|(a, b)| (a - b).abs());
    let matches = match want.dtype() {
        DType::F32 | DType::F64 => {
            let largest = b.iter().fold(0.0, |largest: f64, x| largest.max(x.abs()));
            errors().all(|error| error <= 1e-4 * largest)
        }
        DType::F16 | DType::BF16 => {
            errors().map(|e| e * e).sum::<f64>() <= 1e-4 * b.iter().map(|x| x * x).sum::<f64>()
        }
        _ => got.scalars().unwrap().eq(want.scalars().unwrap()),
    };
    assert!(matches, "largest error {} {context}", errors().fold(0.0, f64::max));
}

/// `tensor`, which is row-major, with each element changed by `edit`. That is given its position and value.
pub fn edited(tensor: &Tensor, edit: impl Fn(usize, f64) -> f64) -> Tensor {
    let values = tensor.to_f64().unwrap().into_iter().enumerate();
    Tensor::from_scalars(tensor.shape().clone(), values.map(|(at, x)| Scalar::Float(edit(at, x)))).unwrap()
}

/// NaNs and infinities are in the same places, and each other element is within `tolerance` of its own size or of 1.
pub fn assert_each_within(tolerance: f64) -> impl Fn(&Tensor, &Tensor, &str) {
    move |got, want, context| {
        for (at, (got, want)) in got.to_f64().unwrap().into_iter().zip(want.to_f64().unwrap()).enumerate() {
            let is_near = want.is_finite() && (got - want).abs() <= tolerance * want.abs().max(1.0);
            assert!(
                is_near || got == want || (got.is_nan() && want.is_nan()),
                "{got} for {want} at {at} {context}"
            );
        }
    }
}
