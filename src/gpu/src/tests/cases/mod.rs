//! Single operators on odd, tiny and unaligned sizes, for each class of kernel.

pub mod attention;
pub mod chains;
pub mod decoder;
pub mod selection;

use migraphx_ir::DType::{self, *};
use migraphx_ir::op::*;
use migraphx_ir::{Dim, Expr, Layout, NodeId, Op, Scalar, Shape, Tensor};

use super::{random, random_with};

pub struct Case {
    pub op: Op,
    /// Each input, and whether it is a literal.
    pub inputs: Vec<(Tensor, bool)>,
}

impl Case {
    pub fn new(op: impl Into<Op>, shapes: &[Shape]) -> Self {
        Self {
            op: op.into(),
            inputs: (1..).zip(shapes).map(|(seed, shape)| (random(shape, seed), false)).collect(),
        }
    }

    pub fn literal(mut self, input: usize) -> Self {
        self.inputs[input].1 = true;
        self
    }

    pub fn values(mut self, input: usize, value: impl Fn(f64) -> f64) -> Self {
        self.inputs[input].0 = random_with(self.inputs[input].0.shape(), 77 + input as u64, value);
        self
    }

    /// Changes each element of an input, given its place in memory and its value.
    pub fn edited(mut self, input: usize, edit: impl Fn(usize, f64) -> f64) -> Self {
        let tensor = &mut self.inputs[input].0;
        let flat = Shape::of(tensor.dtype(), &[tensor.layout().span()]);
        let values = tensor.view(flat.clone(), 0).unwrap().to_f64().unwrap();
        let edited = values.into_iter().enumerate().map(|(at, x)| Scalar::Float(edit(at, x)));
        *tensor = Tensor::from_scalars(flat, edited).unwrap().view(tensor.shape().clone(), 0).unwrap();
        self
    }

    pub fn shapes(&self) -> Vec<Shape> {
        self.inputs.iter().map(|(tensor, _)| tensor.shape().clone()).collect()
    }
}

pub fn strided(dtype: DType, lens: &[usize], strides: &[usize]) -> Shape {
    Shape::with_layout(dtype, &Layout { lens: lens.to_vec(), strides: strides.to_vec() })
}

pub fn ordered(dtype: DType, lens: &[usize], order: &[usize]) -> Shape {
    Shape::packed(dtype, lens.iter().map(|&len| Dim::from(len)).collect(), order)
}

pub fn image(dtype: DType, lens: &[usize]) -> Shape {
    ordered(dtype, lens, &channels_last(lens.len()))
}

/// Varies along `axis` alone.
pub fn along(dtype: DType, lens: &[usize], axis: usize) -> Shape {
    strided(dtype, lens, &(0..lens.len()).map(|other| usize::from(other == axis)).collect::<Vec<_>>())
}

/// `activation(x0 + x1 + x2)`, as `result`.
fn sum_of_three(dtype: DType, activation: Unary, result: DType) -> Expr {
    Expr::build(|e| {
        let [a, b, c] = [0, 1, 2].map(|index| e.input(index, dtype));
        let sum = e.binary(Binary::Add, a, b);
        let sum = e.binary(Binary::Add, sum, c);
        let activated = e.unary(activation, sum);
        e.cast(activated, result)
    })
}

fn pointwise(body: Expr, shapes: &[Shape]) -> Case {
    Case::new(Pointwise { body, order: (0..shapes[0].rank()).collect() }, shapes)
}

fn applied(op: impl Into<Op>, dtype: DType, arity: usize) -> Case {
    let shapes = vec![Shape::of(dtype, &[3, 88]); arity];
    pointwise(op.into().expr(&shapes).unwrap(), &shapes)
}

/// Mostly between -4 and 4, with some of the values that need care.
fn awkward(x: f64) -> f64 {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, 1.0, -1.0, 0.5, 2.5];
    special.get((x.abs() * 1e6) as usize % 40).copied().unwrap_or(4.0 * x)
}

pub fn functions() -> Vec<Case> {
    let mut cases = Vec::new();
    for &op in Unary::ALL {
        cases.extend([F32, F16].map(|dtype| applied(op, dtype, 1).values(0, awkward)));
    }
    for op in [Unary::Abs, Unary::Neg, Unary::Sign, Unary::Sqrt, Unary::Not, Unary::Floor, Unary::Exp] {
        cases.extend([I8, U32, F64].map(|dtype| applied(op, dtype, 1)));
    }
    for &op in Binary::ALL {
        cases.extend([I8, U32, I64].map(|dtype| applied(op, dtype, 2)));
        if Op::from(op).infer(&[Shape::scalar(F32), Shape::scalar(F32)]).is_ok() {
            cases.push(applied(op, F32, 2).values(0, awkward).values(1, awkward));
        }
    }
    cases.extend([Binary::LogicalXor, Binary::Add, Binary::Max].map(|op| applied(op, Bool, 2)));
    for (from, to) in [
        (F32, I8),
        (F32, U64),
        (F16, I32),
        (F64, F16),
        (F32, BF16),
        (I64, F16),
        (I32, U8),
        (F32, Bool),
        (Bool, F16),
        (U16, F64),
        (F32, F8E4M3Fn),
        (F32, F8E4M3Fnuz),
        (F64, F8E5M2),
        (F16, F8E5M2Fnuz),
        (U8, F32),
        (U8, F16),
    ] {
        let body = Expr::build(|e| {
            let x = e.input(0, from);
            e.cast(x, to)
        });
        cases.push(
            pointwise(body, &[Shape::of(from, &[264])])
                .values(0, |x| if from.is_float() { awkward(x) * 100.0 } else { x * 900.0 }),
        );
    }
    cases
}

/// `x` as the nearest value of `dtype`, as quantizing spells it.
fn quantize(e: &mut Expr, x: NodeId, dtype: DType) -> NodeId {
    let value = if dtype.is_integer() {
        e.unary(Unary::Nearbyint, x)
    } else {
        let raised = e.with_constant(Binary::Max, x, -dtype.max_finite());
        e.with_constant(Binary::Min, raised, dtype.max_finite())
    };
    e.cast(value, dtype)
}

/// `product` of factors with `types`, scaled by a power of two for each column, plus a residual, as `result`.
pub fn quantized(mut product: Case, types: [DType; 2], result: DType) -> Case {
    let sums = sum_type(types[0]).unwrap_or(F32);
    let epilogue = Expr::build(|e| {
        let [sum, scale, residual] = [(0, sums), (1, F32), (2, types[0])].map(|(at, dtype)| {
            let x = e.input(at, dtype);
            e.cast(x, F32)
        });
        let scaled = e.binary(Binary::Mul, sum, scale);
        let y = e.binary(Binary::Add, scaled, residual);
        if result.size() == 1 { quantize(e, y, result) } else { e.cast(y, result) }
    });
    match &mut product.op {
        Op::FusedDot(op) => op.epilogue = epilogue,
        Op::FusedConvolution(op) => op.epilogue = epilogue,
        _ => unreachable!(),
    }
    for (at, dtype) in [types[0], types[1], F32, types[0]].into_iter().enumerate() {
        product.inputs[at].0 =
            random_with(&product.inputs[at].0.shape().with_dtype(dtype), at as u64, |x| match dtype {
                F32 => 2f64.powi(if sums == I32 { -11 } else { 0 } + (x * 2.0) as i32),
                U8 => x.abs() * 255.0,
                I8 => x * 127.0,
                _ => x * 2.0,
            });
    }
    product
}

pub fn eight_bits() -> Vec<Case> {
    let product = |[m, k, n]: [usize; 3]| dot(Shape::of(F16, &[m, k]), Shape::of(F16, &[k, n]), F16);
    let mut cases = vec![
        quantized(product([197, 1104, 264]).literal(1), [U8, I8], U8),
        quantized(product([197, 1104, 264]).literal(1), [F8E4M3Fn; 2], F16),
        quantized(product([130, 272, 75]), [I8, I8], F16),
        quantized(product([1, 1024, 100]).literal(1), [U8, I8], F32),
        quantized(product([3, 200, 9]).literal(1), [F8E4M3Fn; 2], F32),
        quantized(product([67, 77, 35]).literal(1), [I8, U8], I8),
        quantized(product([67, 96, 40]), [F8E5M2, F8E4M3Fnuz], F32),
        quantized(product([70, 32, 40]).literal(1), [F8E4M3Fn; 2], F8E4M3Fn),
        quantized(dot(Shape::of(F16, &[9, 2, 3]), Shape::of(F16, &[9, 3, 2]), F16), [U8, I8], F32),
    ];
    for (x, filters, pads, steps) in [
        (image(F16, &[3, 64, 14, 17]), [72, 64, 3, 3], [1, 1], [1, 1]),
        (image(F16, &[2, 256, 15, 12]), [64, 256, 3, 1], [1, 0], [2, 1]),
        (image(F16, &[2, 48, 15, 12]), [40, 48, 1, 1], [0, 0], [2, 1]),
        (image(F16, &[1, 48, 8, 9]), [32, 24, 3, 3], [1, 1], [1, 1]),
        (Shape::of(F16, &[2, 3, 33, 29]), [64, 3, 7, 7], [3, 3], [2, 1]),
        (image(F16, &[2, 48, 9, 9]), [48, 1, 3, 3], [1, 1], [1, 1]),
    ] {
        cases.push(quantized(convolution(x, &filters, &pads, steps), [U8, I8], U8));
    }
    for (dtype, len) in [(I8, 264), (U8, 264), (U8, 263), (F8E4M3Fn, 264), (F8E4M3Fn, 263)] {
        let body = Expr::build(|e| {
            let x = e.input(0, F32);
            quantize(e, x, dtype)
        });
        cases.push(pointwise(body, &[Shape::of(F32, &[len])]).values(0, |x| awkward(x).powi(5)));
    }
    for dtype in [F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz] {
        let mut every_code = applied(Cast { target_type: F32 }, dtype, 1);
        every_code.inputs[0].0 =
            Tensor::from_bytes(Shape::of(dtype, &[3, 88]), &Vec::from_iter((0..264).map(|code| code as u8)))
                .unwrap();
        cases.push(every_code);
        cases.push(applied(Binary::Mul, dtype, 2).values(0, |x| x.powi(9) * 300.0));
    }
    for result in [F16, F8E4M3Fn] {
        let (x, convert) = (Shape::of(F32, &[264]), Op::from(Convert { target_type: F16 }));
        let body = Expr::build(|e| {
            let input = e.input(0, F32);
            let scaled = e.with_constant(Binary::Mul, input, 32768.0);
            let half = e.inline(&convert.expr(std::slice::from_ref(&x)).unwrap(), |_, _, _| scaled);
            let y = e.with_constant(Binary::Mul, half, 0.25);
            if result == F16 { y } else { quantize(e, y, result) }
        });
        cases.push(pointwise(body, &[x]).values(0, |x| (awkward(x) * 64.0).round() / 64.0));
    }
    cases
}

pub fn four_bits() -> Vec<Case> {
    let product = |dtype, [m, k, n]: [usize; 3], block: usize, order: &[usize]| {
        let blocks = [k.div_ceil(block), n];
        let shapes = [
            Shape::of(dtype, &[m, k]),
            ordered(U8, &[k / 2, n], order),
            ordered(dtype, &blocks, order),
            strided(U8, &blocks, &[order[0], 0]),
        ];
        Case::new(
            FusedBlockDot {
                product: BlockDot { block, rounds_left: false },
                epilogue: Expr::identity(dtype),
            },
            &shapes,
        )
        .values(1, |x| x.abs() * 255.0)
        .values(3, |x| x.abs() * 15.0)
    };
    vec![
        product(F16, [1, 9216, 43], 32, &[1, 0]).literal(1).literal(2).literal(3),
        product(F32, [6, 208, 16], 64, &[0, 1]).literal(1).literal(2).literal(3),
        product(F16, [70, 256, 72], 128, &[1, 0]).literal(1),
        product(BF16, [2, 70, 9], 6, &[0, 1]),
        product(F32, [40, 6, 1], 2, &[0, 1]),
    ]
}

pub fn layouts() -> Vec<Case> {
    let mut cases = Vec::new();
    for dtype in [F16, F32, U8, I64, F8E4M3Fn] {
        let inputs = [
            ordered(dtype, &[3, 40, 48], &[0, 2, 1]),
            ordered(dtype, &[5, 7, 3], &[2, 0, 1]),
            strided(dtype, &[6, 16], &[19, 1]),
        ];
        cases.extend(inputs.map(|input| pointwise(Expr::identity(dtype), &[input])));
    }
    for lens in [&[1usize][..], &[7, 1], &[2, 3, 40], &[129, 6]] {
        let shapes = [Shape::of(BF16, lens), along(BF16, lens, 0), along(BF16, lens, lens.len() - 1)];
        cases.push(pointwise(sum_of_three(BF16, Unary::Tanh, F32), &shapes));
    }
    cases.push(pointwise(Expr::identity(F32), &[Shape::scalar(F32)]));
    let waves = Expr::build(|e| {
        let x = e.input(0, F32);
        [Unary::Sin, Unary::Tan, Unary::Cos].repeat(3).into_iter().fold(x, |x, op| e.unary(op, x))
    });
    cases.push(pointwise(waves, &[Shape::of(F32, &[3, 8])]));
    cases.push(pointwise(Expr::identity(F32), &[Shape::of(F32, &[0, 3])]));
    cases
}

fn layer_norm(dtype: DType) -> Expr {
    Expr::build(|e| {
        let [x, scale] = [0, 1].map(|index| e.input(index, dtype));
        let mean = e.reduce(Reduction::Mean, x);
        let centred = e.binary(Binary::Sub, x, mean);
        let square = e.binary(Binary::Mul, centred, centred);
        let variance = e.reduce(Reduction::Mean, square);
        let variance = e.with_constant(Binary::Add, variance, 1e-3);
        let factor = e.unary(Unary::Rsqrt, variance);
        let normal = e.binary(Binary::Mul, centred, factor);
        e.binary(Binary::Mul, normal, scale)
    })
}

pub fn reductions() -> Vec<Case> {
    let reduce = |body, axes: &[usize], collapse, shapes: &[Shape]| {
        Case::new(FusedReduce { axes: axes.to_vec(), body, collapse, order: shapes[0].order() }, shapes)
    };
    let mut cases = Vec::new();
    for (dtype, lens) in [
        (F16, [5, 768]),
        (F32, [301, 7]),
        (BF16, [3, 4104]),
        (F32, [2, 50257]),
        (F16, [9, 1]),
        (F64, [600, 40]),
    ] {
        let x = Shape::of(dtype, &lens);
        cases.push(reduce(layer_norm(dtype), &[1], false, &[x.clone(), along(dtype, &lens, 1)]).literal(1));
        for axis in [0, 1] {
            let body = Op::from(Softmax { axis }).expr(std::slice::from_ref(&x)).unwrap();
            cases.push(reduce(body, &[axis as usize], false, std::slice::from_ref(&x)));
        }
    }
    for &kind in Reduction::ALL {
        let problems = [
            (image(F16, &[3, 40, 7, 7]), &[2, 3][..]),
            (Shape::of(F32, &[4, 5, 6]), &[0, 2]),
            (Shape::of(I32, &[33, 12]), &[0]),
            (Shape::of(I8, &[3, 100]), &[0, 1]),
        ];
        for (x, axes) in problems {
            let body = Op::from(Reduce { kind, axes: Vec::new() }).expr(std::slice::from_ref(&x)).unwrap();
            cases.push(reduce(body, axes, true, &[x]));
        }
    }
    // Groups of channels that are innermost, whose mean is far from 0.
    for (dtype, lens) in [(F16, [2, 8, 10, 19, 23]), (F32, [3, 3, 2, 9, 1]), (BF16, [1, 32, 80, 5, 7])] {
        let scale = strided(dtype, &lens, &[0, lens[2], 1, 0, 0]);
        let shapes = [ordered(dtype, &lens, &[0, 3, 4, 1, 2]), scale];
        cases.push(reduce(layer_norm(dtype), &[2, 3, 4], false, &shapes).values(0, |x| x + 3.0));
    }
    // Rows so few and long that blocks share them.
    for lens in [[2, 24, 67, 65], [1, 5, 130, 131]] {
        let shapes = [image(F16, &lens), along(F16, &lens, 1)];
        cases.push(reduce(layer_norm(F16), &[2, 3], false, &shapes).literal(1));
    }
    for (kind, x, axes) in [
        (Reduction::Mean, image(F16, &[3, 8, 90, 91]), &[2, 3][..]),
        (Reduction::Mean, Shape::of(I32, &[70001]), &[0]),
        (Reduction::Sum, Shape::of(F64, &[4, 3, 5002]), &[0, 2]),
        (Reduction::Min, Shape::of(F32, &[20003, 3]), &[0]),
        (Reduction::Max, Shape::of(BF16, &[2, 80008]), &[1]),
    ] {
        let body = Op::from(Reduce { kind, axes: Vec::new() }).expr(std::slice::from_ref(&x)).unwrap();
        cases.push(reduce(body, axes, true, &[x]).values(0, |x| x * 40.0 + 9.0));
    }
    cases
}

pub fn dot(a: Shape, b: Shape, result: DType) -> Case {
    let (dtype, product) = (a.dtype(), Op::from(Dot).infer(&[a.clone(), b.clone()]).unwrap());
    let bias = along(dtype, &product.layout().unwrap().lens, product.rank() - 1);
    let activation = if dtype.is_float() { Unary::Gelu } else { Unary::Relu };
    Case::new(FusedDot { epilogue: sum_of_three(dtype, activation, result) }, &[a, b, bias, product])
        .literal(2)
}

/// Now and then a value that cannot be split for the tensor cores.
pub fn outlier(at: usize, x: f64) -> f64 {
    [f64::INFINITY, f64::NAN, f64::NEG_INFINITY].get((at + 1500) % 1901).copied().unwrap_or(x)
}

pub fn products() -> Vec<Case> {
    let plain =
        |dtype, [m, k, n]: [usize; 3]| dot(Shape::of(dtype, &[m, k]), Shape::of(dtype, &[k, n]), dtype);
    let mut cases = Vec::new();
    for sizes in
        [[1, 1, 1], [1, 1024, 1000], [197, 1096, 264], [700, 328, 523], [1300, 24, 144], [67, 77, 35]]
    {
        cases.push(plain(F16, sizes).literal(1));
    }
    cases.extend([F16, BF16, F32].map(|dtype| plain(dtype, [130, 264, 72])));
    cases.extend([F32, F64, I32, I16].map(|dtype| plain(dtype, [37, 19, 5]).literal(1)));
    cases.extend([[1, 4500, 16], [7, 99, 13]].map(|sizes| plain(F32, sizes).literal(1)));
    cases
        .extend([[700, 328, 523], [49, 1096, 64], [1300, 12, 144]].map(|sizes| plain(F32, sizes).literal(1)));
    cases.extend([0, 1].map(|factor| plain(F32, [70, 136, 40]).edited(factor, outlier)));
    // Subnormal factors that count, and sums that are huge or tiny.
    for [left, right] in [[1e-40, 1e38], [1e30, 1e-38], [1e15, 1e15], [1e-19, 1e-19]] {
        let shapes = [Shape::of(F32, &[70, 136]), Shape::of(F32, &[136, 40])];
        let product = Case::new(FusedDot { epilogue: Expr::identity(F32) }, &shapes);
        cases.push(product.values(0, |x| x * left).values(1, |x| x * right));
    }
    cases.push(plain(F16, [3, 77, 40]));
    cases.push(dot(Shape::of(F16, &[203, 72]), Shape::of(F16, &[72, 523]), F32).literal(1));
    cases.push(dot(Shape::of(F32, &[2, 2, 128]), ordered(F32, &[2, 128, 11], &[0, 2, 1]), F32));
    for dtype in [F16, F32] {
        cases.push(dot(
            Shape::of(dtype, &[2, 3, 70, 40]),
            ordered(dtype, &[2, 3, 40, 50], &[0, 1, 3, 2]),
            F32,
        ));
        cases.push(
            dot(ordered(dtype, &[3, 33, 48], &[0, 2, 1]), strided(dtype, &[3, 48, 64], &[0, 1, 48]), F16)
                .literal(1),
        );
        cases.push(
            dot(Shape::of(dtype, &[2, 3, 9, 64]), strided(dtype, &[2, 3, 64, 32], &[2048, 0, 32, 1]), dtype)
                .literal(1),
        );
        cases.push(dot(strided(dtype, &[5, 20, 32], &[0, 40, 1]), Shape::of(dtype, &[5, 32, 3]), dtype));
    }
    cases
}

/// `steps` is the stride and the dilation.
pub fn convolution(x: Shape, weights: &[usize], padding: &[usize], steps: [usize; 2]) -> Case {
    let (dtype, group) = (x.dtype(), x.layout().unwrap().lens[1] / weights[1]);
    let [stride, dilation] = steps.map(|step| vec![step; x.rank() - 2]);
    let convolution =
        Convolution { padding: padding.to_vec(), stride, dilation, group, ..Convolution::default() };
    let factors = [x, Shape::of(dtype, weights)];
    let lens = Op::from(convolution.clone()).infer(&factors).unwrap().layout().unwrap().lens.clone();
    let op = FusedConvolution { convolution, epilogue: sum_of_three(dtype, Unary::Relu, dtype) };
    Case::new(op, &[&factors[..], &[along(dtype, &lens, 1), image(dtype, &lens)]].concat())
        .literal(1)
        .literal(2)
}

pub fn convolutions() -> Vec<Case> {
    let mut cases = vec![
        convolution(image(F16, &[3, 128, 14, 17]), &[72, 128, 3, 3], &[1, 1], [1, 1]),
        convolution(image(BF16, &[2, 64, 15, 12]), &[64, 64, 1, 1], &[0, 0], [2, 1]),
        convolution(image(F16, &[2, 24, 9, 9]), &[40, 24, 1, 1], &[0, 0], [1, 1]),
        convolution(image(F16, &[2, 24, 9, 9]), &[40, 24, 1, 1], &[1, 0], [3, 1]),
        convolution(image(F16, &[2, 64, 31]), &[33, 64, 5], &[4, 0], [1, 1]),
        convolution(image(F16, &[2, 192, 9, 11]), &[120, 64, 3, 3], &[1, 1], [1, 1]),
        convolution(image(BF16, &[2, 96, 37]), &[66, 48, 4], &[2, 1], [1, 1]),
        convolution(image(F16, &[3, 64, 9, 8]), &[64, 32, 1, 1], &[0, 0], [2, 1]),
        convolution(image(F16, &[2, 64, 5, 7, 6]), &[40, 64, 3, 2, 3], &[1, 0, 2, 0, 1, 1], [1, 1]),
        convolution(image(F16, &[3, 64, 9, 6, 7]), &[48, 32, 2, 3, 1], &[2, 1, 0], [2, 2]),
        convolution(image(F16, &[2, 24, 4, 5, 3]), &[32, 24, 1, 1, 1], &[0, 0, 0], [2, 1]),
        convolution(image(F16, &[2, 96, 35, 41]), &[32, 96, 3, 3], &[1, 1], [1, 1]),
        convolution(image(F16, &[1, 32, 20, 19]), &[3, 32, 3, 2], &[2, 0], [1, 2]),
        convolution(image(F16, &[2, 64, 150]), &[48, 64, 7], &[9], [1, 3]),
        convolution(image(F16, &[2, 64, 19, 21]), &[64, 4, 3, 3], &[1, 1], [1, 1]).edited(0, outlier),
        convolution(image(BF16, &[2, 72, 11, 9]), &[72, 24, 3, 3], &[1, 1], [2, 1]),
        convolution(image(F16, &[1, 15, 7, 9]), &[9, 5, 3, 3], &[1, 1], [1, 2]).edited(0, outlier),
        convolution(Shape::of(F16, &[1, 3, 4, 13, 19]), &[72, 3, 3, 5, 5], &[1, 2, 2], [2, 1]),
        convolution(Shape::of(F16, &[2, 3, 32, 48]), &[136, 3, 16, 16], &[0, 0], [16, 1]),
    ];
    for dtype in [F16, F32] {
        cases.extend([
            convolution(image(dtype, &[2, 40, 19, 13]), &[35, 40, 3, 2], &[0, 2, 3, 1], [2, 2]),
            convolution(Shape::of(dtype, &[2, 3, 33, 29]), &[64, 3, 7, 7], &[3, 3], [2, 1]),
            convolution(image(dtype, &[1, 64, 8, 9]), &[32, 16, 3, 3], &[1, 1], [1, 1]),
            convolution(image(dtype, &[1, 6, 8, 9]), &[12, 1, 3, 3], &[1, 1], [1, 1]),
            convolution(image(dtype, &[2, 8, 5, 6, 7]), &[9, 8, 2, 3, 3], &[1, 0, 1], [1, 1]),
        ]);
    }
    cases
        .push(convolution(image(F32, &[3, 64, 14, 17]), &[72, 64, 3, 3], &[1, 1], [1, 1]).edited(0, outlier));
    let mut computed_weights = convolution(image(F16, &[1, 40, 6, 6]), &[24, 40, 3, 3], &[1, 1], [1, 1]);
    computed_weights.inputs[1].1 = false;
    cases.push(computed_weights);
    cases
}

pub fn windows() -> Vec<Case> {
    let mut cases = vec![
        convolution(image(F16, &[2, 48, 15, 9]), &[48, 1, 3, 3], &[1, 1], [1, 1]),
        convolution(image(BF16, &[1, 20, 15, 16]), &[20, 1, 5, 5], &[1, 2, 2, 1], [2, 1]),
        convolution(Shape::of(F32, &[2, 5, 11, 9]), &[5, 1, 3, 3], &[2, 2], [1, 2]),
        convolution(image(F16, &[1, 16, 14, 14]), &[16, 1, 13, 13], &[6, 6], [1, 1]),
        convolution(image(F32, &[1, 8, 4, 5, 6]), &[8, 1, 3, 3, 3], &[1, 1, 1], [1, 1]),
    ];
    let base = Pooling {
        lengths: vec![3, 3],
        stride: vec![2, 2],
        padding: vec![1, 0, 1, 1],
        ceil_mode: true,
        ..Pooling::default()
    };
    for (mode, count_include_pad) in [
        (PoolingMode::Max, false),
        (PoolingMode::Average, false),
        (PoolingMode::Average, true),
        (PoolingMode::LpNorm, false),
    ] {
        let op = Pooling { mode, count_include_pad, ..base.clone() };
        cases.extend(
            [image(F16, &[2, 24, 12, 11]), Shape::of(F32, &[2, 3, 8, 9])]
                .map(|x| Case::new(op.clone(), &[x])),
        );
    }
    cases.push(Case::new(Pooling { mode: PoolingMode::Max, ..base.clone() }, &[image(I8, &[1, 16, 7, 7])]));
    cases.push(
        Case::new(Pooling { mode: PoolingMode::Max, ..base }, &[image(F32, &[1, 4, 7, 7])])
            .values(0, awkward),
    );
    cases.push(Case::new(Pooling { dyn_global: true, ..Pooling::default() }, &[image(F16, &[2, 8, 13, 13])]));
    cases
}

pub fn lines() -> Vec<Case> {
    let mut cases = Vec::new();
    for (dtype, lens, axis) in [(F16, [3, 1000], 1), (F32, [70, 9], 0), (I8, [300, 5], -1), (I64, [2, 33], 1)]
    {
        for flag in [false, true] {
            let x = [Shape::of(dtype, &lens)];
            let with_ties = |x: f64| if x > 0.995 { f64::NAN } else { (x * 4.0).round() };
            cases.push(Case::new(ArgMax { axis, select_last_index: flag }, &x).values(0, with_ties));
            cases.push(
                Case::new(ArgMin { axis, select_last_index: flag }, &x).values(0, |x| (x * 4.0).round()),
            );
            cases.push(Case::new(PrefixScanSum { axis, exclusive: flag, reverse: flag == (axis == 1) }, &x));
            let scan = PrefixScanSum { axis, exclusive: flag, reverse: flag != (axis == 1) };
            cases.push(
                Case::new(PrefixScan { scan, kind: ScanKind::Product }, &x)
                    .values(0, |x| 1.0 + x / 1.9 * x.abs()),
            );
        }
    }
    for (lens, axis, select_last_index) in [([2, 20_011], 1, false), ([9000, 3], 0, true)] {
        let long = Case::new(ArgMax { axis, select_last_index }, &[Shape::of(F32, &lens)]);
        cases.push(long.values(0, |x| (x * 400.0).round()));
    }
    cases
}

pub fn movements() -> Vec<Case> {
    let indexed =
        |op: Op, data: Shape, indices: Shape| Case::new(op, &[data, indices]).values(1, |x| x * 4.4);
    let mut cases = vec![
        indexed(Gather { axis: 0 }.into(), Shape::of(F16, &[5, 48]), Shape::of(I64, &[2, 7])).literal(0),
        indexed(Gather { axis: 1 }.into(), ordered(F32, &[3, 5, 6], &[2, 1, 0]), Shape::scalar(I32)),
        indexed(Gather { axis: -1 }.into(), Shape::of(Bool, &[3, 5]), Shape::of(I8, &[9])),
        indexed(Gather { axis: 0 }.into(), strided(F32, &[5, 8], &[1, 0]), Shape::of(I32, &[3])),
        indexed(Gather { axis: -3 }.into(), Shape::of(F16, &[2, 5, 8, 21]), Shape::of(I64, &[11])),
        indexed(
            Gather { axis: 0 }.into(),
            strided(F16, &[5, 2, 4, 6], &[64, 32, 6, 1]),
            Shape::of(I64, &[2, 3]),
        ),
        indexed(Gather { axis: 1 }.into(), Shape::of(F32, &[3, 5, 1, 1]), Shape::of(I64, &[4])),
        indexed(GatherElements { axis: 1 }.into(), Shape::of(F64, &[3, 5, 2]), Shape::of(I64, &[2, 9, 2])),
        indexed(GatherNd { batch_dims: 1 }.into(), Shape::of(F16, &[2, 5, 6, 3]), Shape::of(I64, &[2, 4, 2])),
        Case::new(Reverse { axes: vec![0, 2] }, &[Shape::of(I16, &[3, 4, 5])]),
        Case::new(
            Concat { axis: 1 },
            &[strided(F16, &[4, 1, 64], &[0, 0, 1]), ordered(F16, &[4, 9, 64], &[0, 2, 1])],
        )
        .literal(0),
        Case::new(Concat { axis: 1 }, &[16, 0, 24, 8].map(|channels| image(F16, &[2, channels, 3, 5]))),
        Case::new(
            Concat { axis: 0 },
            &Vec::from_iter((0..40).map(|at| Shape::of(F32, &[at / 16 * (at % 3), 4]))),
        ),
        Case::new(Concat { axis: 1 }, &(1..20).map(|len| Shape::of(F32, &[3, len])).collect::<Vec<_>>()),
    ];
    for mode in [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap] {
        let pads = [0, 2, 5, 1, 0, 3].map(|pad: usize| Dim::from(pad)).to_vec();
        cases.push(Case::new(Pad { mode, pads, value: 1.5 }, &[Shape::of(F16, &[1, 3, 4])]));
        let pads = [0, 0, 2, 1, 0, 0, 1, 3].map(|amount: i64| Dim::from(amount)).to_vec();
        cases.push(Case::new(Pad { mode, pads, value: 1.5 }, &[image(F16, &[2, 24, 3, 5])]));
        let cropping = [-1, 4, 3, -2].map(|pad: i64| Dim::from(pad)).to_vec();
        cases.push(Case::new(Pad { mode, pads: cropping, value: 2.0 }, &[Shape::of(I32, &[4, 5])]));
    }
    cases
}
