use half::{bf16, f16};
use migraphx_cpu_kernels::{
    BinaryOp, Cpus, Element, Isa, Kernel, Number, Operand, Program, ProgramBuilder, UnaryOp,
};

/// Every level, alone and with an odd number of threads.
pub fn all_cpus() -> Vec<Cpus> {
    Isa::available().into_iter().flat_map(|isa| [1, 3].map(|threads| Cpus { isa, threads })).collect()
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn float_type(&mut self) -> Element {
        self.pick(&[Element::F32, Element::F32, Element::F32, Element::F16, Element::BF16])
    }

    /// Dense half of the time; otherwise with shuffled axes, gaps and, if allowed, repeats.
    pub fn layout(&mut self, element: Element, lens: &[usize], may_repeat: bool) -> Operand {
        let mut operand = Operand::dense(element, lens);
        if self.below(2) == 0 {
            return operand;
        }
        let (mut axes, mut stride) = ((0..lens.len()).collect::<Vec<_>>(), 1);
        while !axes.is_empty() {
            let axis = axes.remove(if self.below(2) == 0 { axes.len() - 1 } else { self.below(axes.len()) });
            let repeats = may_repeat && self.below(5) == 0;
            operand.strides[axis] = if repeats { 0 } else { stride };
            stride *= if repeats { 1 } else { lens[axis] + self.pick(&[0, 0, 1]) };
        }
        operand
    }

    pub fn tensor(&mut self, lens: &[usize], operand: Operand) -> Tensor {
        let tensor = Tensor::new(lens, operand);
        for offset in 0..tensor.span {
            tensor.write(offset, self.below(2001) as f32 / 1000.0 - 1.0);
        }
        tensor
    }

    pub fn strided(&mut self, element: Element, lens: &[usize]) -> Tensor {
        let layout = self.layout(element, lens, true);
        self.tensor(lens, layout)
    }
}

/// Bytes that end at a page which faults when touched. They start as NaN in every float type.
pub struct Guarded {
    mapping: *mut libc::c_void,
    mapped: usize,
    pub start: *mut u8,
}

impl Guarded {
    pub fn new(bytes: usize) -> Guarded {
        const PAGE: usize = 1 << 16;
        // QEMU refuses to protect an empty range.
        let usable = bytes.max(1).next_multiple_of(PAGE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: only the fresh mapping is touched.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), usable + 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
            assert_eq!(libc::mprotect(mapping.add(PAGE), usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            mapping.add(PAGE).write_bytes(0xff, usable);
            Guarded { mapping, mapped: usable + 2 * PAGE, start: mapping.add(PAGE + usable - bytes).cast() }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}

pub struct Tensor {
    pub lens: Vec<usize>,
    pub operand: Operand,
    pub memory: Guarded,
    span: usize,
}

impl Tensor {
    pub fn new(lens: &[usize], operand: Operand) -> Tensor {
        let span =
            1 + lens.iter().zip(&operand.strides).map(|(len, stride)| (len - 1) * stride).sum::<usize>();
        Tensor { lens: lens.to_vec(), memory: Guarded::new(span * operand.element.size()), operand, span }
    }

    pub fn ptr(&self) -> *const u8 {
        self.memory.start
    }

    pub fn write(&self, offset: usize, value: f32) {
        assert!(offset < self.span);
        // SAFETY: the offset was checked.
        unsafe {
            match self.operand.element {
                Element::F16 => *self.memory.start.cast::<f16>().add(offset) = f16::from_f32(value),
                Element::BF16 => *self.memory.start.cast::<bf16>().add(offset) = bf16::from_f32(value),
                _ => *self.memory.start.cast::<f32>().add(offset) = value,
            }
        }
    }

    pub fn offset(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.operand.strides).map(|(i, stride)| i * stride).sum()
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.read(self.offset(index))
    }

    pub fn read(&self, offset: usize) -> f64 {
        assert!(offset < self.span);
        // SAFETY: the offset was checked.
        unsafe {
            match self.operand.element {
                Element::F16 => (*self.ptr().cast::<f16>().add(offset)).to_f64(),
                Element::BF16 => (*self.ptr().cast::<bf16>().add(offset)).to_f64(),
                Element::Bool | Element::U8 => f64::from(*self.ptr().add(offset)),
                Element::I8 => f64::from(*self.ptr().cast::<i8>().add(offset)),
                _ => f64::from(*self.ptr().cast::<f32>().add(offset)),
            }
        }
    }

    pub fn compute(self, kernel: &dyn Kernel, inputs: &[*const u8]) -> Tensor {
        let scratch = Guarded::new(kernel.scratch_bytes().next_multiple_of(64));
        // SAFETY: tests pass the tensors that they planned the kernel for.
        unsafe { kernel.run(inputs, self.memory.start, scratch.start) }.unwrap();
        self
    }

    /// Compares with `expected`, in row-major order: within `1e-5` of the largest value, plus one rounding
    /// to the element type.
    #[track_caller]
    pub fn assert_matches(&self, expected: &[f64], case: &dyn std::fmt::Debug) {
        let largest = expected.iter().filter(|x| x.is_finite()).fold(1.0, |a: f64, b| a.max(b.abs()));
        let rounding = match self.operand.element {
            Element::F16 => 0.5f64.powi(11),
            Element::BF16 => 0.5f64.powi(8),
            _ => 0.0,
        };
        assert_eq!(expected.len(), self.lens.iter().product());
        for (index, &want) in indices(&self.lens).zip(expected) {
            let got = self.at(&index);
            let close = want.is_finite() && (got - want).abs() <= 1e-5 * largest + rounding * want.abs();
            assert!(
                close || got == want || (got.is_nan() && want.is_nan()),
                "{got}, not {want}, at {index:?} in {case:?}"
            );
        }
    }
}

pub fn indices(lens: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<'_> {
    let strides = Operand::dense(Element::F32, lens).strides;
    (0..lens.iter().product())
        .map(move |flat: usize| lens.iter().zip(&strides).map(|(len, stride)| flat / stride % len).collect())
}

/// A random epilogue: a bias, a residual, a clamp and tanh, each present or not.
pub struct Epilogue {
    pub program: Program,
    pub extras: Vec<Tensor>,
    clamps: bool,
    squashes: bool,
}

impl Epilogue {
    pub fn new(random: &mut Random, element: Element, lens: &[usize]) -> Epilogue {
        let mut bias = Operand { element, strides: vec![0; lens.len()] };
        bias.strides[lens.len() - 1] = 1;
        let mut extras = vec![random.tensor(lens, bias), random.strided(element, lens)];
        extras.retain(|_| random.below(3) > 0);
        let (clamps, squashes) = (random.below(3) == 0, random.below(4) == 0);
        let mut builder = ProgramBuilder::default();
        let mut value = builder.input(0, element);
        for index in 0..extras.len() {
            let extra = builder.input(index + 1, element);
            value = builder.binary(BinaryOp::Add, value, extra).unwrap();
        }
        for (op, bound) in [(BinaryOp::Max, -3.0), (BinaryOp::Min, 25.0)].into_iter().filter(|_| clamps) {
            let bound = builder.constant(Number::Float(bound), element);
            value = builder.binary(op, value, bound).unwrap();
        }
        if squashes {
            let squashed = builder.unary(UnaryOp::Tanh, value).unwrap();
            value = builder.binary(BinaryOp::Add, squashed, value).unwrap();
        }
        Epilogue { program: builder.finish(value), extras, clamps, squashes }
    }

    pub fn apply(&self, sum: f64, index: &[usize]) -> f64 {
        let value = sum + self.extras.iter().map(|extra| extra.at(index)).sum::<f64>();
        let value = if self.clamps { value.clamp(-3.0, 25.0) } else { value };
        if self.squashes { value + value.tanh() } else { value }
    }

    pub fn operands(&self) -> Vec<Operand> {
        self.extras.iter().map(|extra| extra.operand.clone()).collect()
    }

    pub fn inputs(&self, factors: [*const u8; 2]) -> Vec<*const u8> {
        factors.into_iter().chain(self.extras.iter().map(Tensor::ptr)).collect()
    }
}
