//! Translates an [`Expr`] to a kernel [`Program`].

use migraphx_cpu_kernels::{BinaryOp, Element, Number, Program, ProgramBuilder, ReduceOp, UnaryOp, Value};
use migraphx_ir::{Binary, DType, Expr, Node, Reduction, Scalar, Unary};

use crate::normalization::Normalization;
use crate::scalar;
use crate::softmax::Softmax;

/// How kernels see the stored elements of `dtype`. An 8-bit float is a byte to them.
pub(crate) fn stored_element(dtype: DType) -> Option<Element> {
    Some(match dtype {
        DType::Bool => Element::Bool,
        DType::F16 => Element::F16,
        DType::BF16 => Element::BF16,
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        DType::I8 => Element::I8,
        DType::U16 => Element::U16,
        DType::I16 => Element::I16,
        DType::U32 => Element::U32,
        DType::I32 => Element::I32,
        DType::U64 => Element::U64,
        DType::I64 => Element::I64,
        DType::Tuple | DType::Fp4x2 => return None,
        DType::U8 | DType::F8E4M3Fn | DType::F8E4M3Fnuz | DType::F8E5M2 | DType::F8E5M2Fnuz => Element::U8,
    })
}

pub(crate) fn is_minifloat(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() == 1
}

/// The type that values of `dtype` have inside a program.
fn working_element(dtype: DType) -> Option<Element> {
    stored_element(if is_minifloat(dtype) { DType::F32 } else { dtype })
}

/// The program for `expr`, unless it has a type or a reduction that kernels lack.
pub(crate) fn translate(expr: &Expr) -> Option<Program> {
    if expr.is_identity() {
        return Some(Program::identity(stored_element(expr.dtype())?));
    }
    let mut translator = Translator(ProgramBuilder::default());
    let mut values: Vec<Value> = Vec::new();
    for (id, &(node, dtype)) in expr.nodes().iter().enumerate() {
        let t = &mut translator;
        let normalized = Normalization::ending_at(expr, id).and_then(|found| t.normalize(&found, &values));
        let softmax = Softmax::ending_at(expr, id)
            .and_then(|found| t.0.softmax(values[found.input], found.takes_logarithm));
        if let Some(value) = normalized.or(softmax) {
            values.push(value);
            continue;
        }
        let value = match node {
            Node::Input(index) => t.input(index, dtype)?,
            Node::Const(value) => t.0.constant(scalar::to_number(value, dtype), working_element(dtype)?),
            Node::Select(condition, yes, no) => t.0.select(values[condition], values[yes], values[no]),
            Node::Reduce(op, a) => t.0.reduce(reduce_op(op), values[a])?,
            Node::Cast(a) => {
                let direct =
                    if is_minifloat(dtype) { None } else { t.0.cast(values[a], working_element(dtype)?) };
                direct
                    .or_else(|| t.call([values[a]; 2], expr.dtype_of(a), dtype, move |x, _| x.cast(dtype)))?
            }
            Node::Unary(op, a) => (t.unary(op, values[a], expr.dtype_of(a))).or_else(|| {
                if dtype == DType::F64 {
                    let function = scalar::unary_on_doubles(op);
                    return Some(t.call_on_doubles([values[a]; 2], move |x, _| function(x)));
                }
                t.call([values[a]; 2], expr.dtype_of(a), dtype, move |x, _| scalar::unary(op, x))
            })?,
            Node::Binary(op, a, b) => {
                let vector = match (op, expr.nodes()[b].0) {
                    (Binary::Pow, Node::Const(Scalar::Float(exponent))) => {
                        t.power(values[a], exponent).or_else(|| t.binary(op, values[a], values[b], dtype))
                    }
                    _ => t.binary(op, values[a], values[b], dtype),
                };
                vector.or_else(|| {
                    if dtype == DType::F64 {
                        return Some(t.call_on_doubles([values[a], values[b]], move |x, y| {
                            scalar::binary_on_doubles(op, x, y)
                        }));
                    }
                    t.call([values[a], values[b]], dtype, dtype, move |x, y| scalar::binary(op, x, y))
                })?
            }
        };
        values.push(value);
    }
    let (mut result, dtype) = (*values.last()?, expr.dtype());
    if is_minifloat(dtype) {
        result = translator
            .call([result; 2], dtype, DType::U8, move |x, _| Scalar::Int(x.to_bits(dtype).into()))?;
    }
    Some(translator.0.finish(result))
}

fn reduce_op(op: Reduction) -> ReduceOp {
    match op {
        Reduction::Sum => ReduceOp::Sum,
        Reduction::Mean => ReduceOp::Mean,
        Reduction::Prod => ReduceOp::Product,
        Reduction::Max => ReduceOp::Max,
        Reduction::Min => ReduceOp::Min,
    }
}

/// Its `unary`, `binary` and `power` give `None` where there is no vector form; steps that they leave
/// behind are dropped when the program is finished.
struct Translator(ProgramBuilder);

impl Translator {
    fn input(&mut self, index: usize, dtype: DType) -> Option<Value> {
        let stored = self.0.input(index, stored_element(dtype)?);
        if !is_minifloat(dtype) {
            return Some(stored);
        }
        self.call([stored; 2], DType::U8, dtype, move |byte, _| {
            Scalar::from_bits(dtype, byte.to_i128() as u64)
        })
    }

    fn call(
        &mut self,
        operands: [Value; 2],
        from: DType,
        to: DType,
        function: impl Fn(Scalar, Scalar) -> Scalar + Send + Sync + 'static,
    ) -> Option<Value> {
        Some(self.0.call(operands, working_element(to)?, move |a, b| {
            let result = function(scalar::from_number(a, from), scalar::from_number(b, from));
            scalar::to_number(result.cast(to.arithmetic()), to)
        }))
    }

    /// As [`call`](Self::call), whose conversions would take longer than most functions of doubles.
    fn call_on_doubles(
        &mut self,
        operands: [Value; 2],
        function: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
    ) -> Value {
        self.0.call(operands, Element::F64, move |a, b| Number::Float(function(a.float(), b.float())))
    }

    fn constant_like(&mut self, value: f64, like: Value) -> Value {
        self.0.constant(Number::Float(value), self.0.element(like))
    }

    fn with_constant(&mut self, op: BinaryOp, a: Value, b: f64) -> Option<Value> {
        let b = self.constant_like(b, a);
        self.0.binary(op, a, b)
    }

    fn normalize(&mut self, found: &Normalization, values: &[Value]) -> Option<Value> {
        let x = values[found.input];
        let [scale, bias] = [(found.scale, 1.0), (found.bias, -0.0)]
            .map(|(node, neutral)| node.map_or_else(|| self.constant_like(neutral, x), |node| values[node]));
        self.0.normalize([x, scale, bias], found.epsilon, found.centers)
    }

    fn reciprocal(&mut self, x: Value) -> Option<Value> {
        let one = self.constant_like(1.0, x);
        self.0.binary(BinaryOp::Div, one, x)
    }

    fn unary(&mut self, op: Unary, x: Value, dtype: DType) -> Option<Value> {
        let direct = match op {
            Unary::Abs => UnaryOp::Abs,
            Unary::Neg => UnaryOp::Neg,
            Unary::Floor => UnaryOp::Floor,
            Unary::Nearbyint => UnaryOp::Round,
            Unary::Sqrt => UnaryOp::Sqrt,
            Unary::Exp => UnaryOp::Exp,
            Unary::Expm1 => UnaryOp::Expm1,
            Unary::Log => UnaryOp::Log,
            Unary::Log1p => UnaryOp::Log1p,
            Unary::Log2 => UnaryOp::Log2,
            Unary::Sin => UnaryOp::Sin,
            Unary::Cos => UnaryOp::Cos,
            Unary::Tan => UnaryOp::Tan,
            Unary::Asin => UnaryOp::Asin,
            Unary::Acos => UnaryOp::Acos,
            Unary::Atan => UnaryOp::Atan,
            Unary::Sinh => UnaryOp::Sinh,
            Unary::Cosh => UnaryOp::Cosh,
            Unary::Asinh => UnaryOp::Asinh,
            Unary::Acosh => UnaryOp::Acosh,
            Unary::Atanh => UnaryOp::Atanh,
            Unary::Erf => UnaryOp::Erf,
            Unary::Tanh => UnaryOp::Tanh,
            Unary::Sigmoid => UnaryOp::Sigmoid,
            Unary::Gelu => UnaryOp::Gelu,
            Unary::GeluTanh => UnaryOp::GeluTanh,
            _ => return self.composite(op, x, dtype),
        };
        self.0.unary(direct, x)
    }

    fn composite(&mut self, op: Unary, x: Value, dtype: DType) -> Option<Value> {
        match op {
            Unary::Relu => self.with_constant(BinaryOp::Max, x, 0.0),
            Unary::Not => self.with_constant(BinaryOp::Equal, x, 0.0),
            Unary::Sign if dtype.is_integer() => {
                let at_most_one = self.with_constant(BinaryOp::Min, x, 1.0)?;
                let is_signed = dtype.integer_range().0 < 0;
                if is_signed {
                    self.with_constant(BinaryOp::Max, at_most_one, -1.0)
                } else {
                    Some(at_most_one)
                }
            }
            _ if !dtype.is_float() => None,
            Unary::Recip => self.reciprocal(x),
            Unary::Rsqrt => self.0.unary(UnaryOp::Sqrt, x).and_then(|root| self.reciprocal(root)),
            Unary::Ceil => [UnaryOp::Neg, UnaryOp::Floor, UnaryOp::Neg]
                .into_iter()
                .try_fold(x, |x, op| self.0.unary(op, x)),
            Unary::IsNan => {
                let is_nan = self.0.binary(BinaryOp::NotEqual, x, x).or_else(|| {
                    let is_number = self.0.binary(BinaryOp::Equal, x, x)?;
                    self.with_constant(BinaryOp::Equal, is_number, 0.0)
                })?;
                self.0.cast(is_nan, Element::Bool)
            }
            Unary::IsInf => {
                let size = self.0.unary(UnaryOp::Abs, x)?;
                self.with_constant(BinaryOp::Equal, size, f64::INFINITY)
                    .and_then(|is| self.0.cast(is, Element::Bool))
            }
            Unary::Sign => {
                let zero = self.constant_like(0.0, x);
                let (above, below) =
                    (self.0.binary(BinaryOp::Less, zero, x)?, self.0.binary(BinaryOp::Less, x, zero)?);
                let (sign, is_number) =
                    (self.0.binary(BinaryOp::Sub, above, below)?, self.0.binary(BinaryOp::Equal, x, x)?);
                Some(self.0.select(is_number, sign, x))
            }
            _ => None,
        }
    }

    /// Small whole powers, as products.
    fn power(&mut self, x: Value, exponent: f64) -> Option<Value> {
        let factors = (1..=4u8).find(|&count| f64::from(count) == exponent)?;
        (1..factors).try_fold(x, |product, _| self.0.binary(BinaryOp::Mul, product, x))
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value, dtype: DType) -> Option<Value> {
        let is_bool = dtype == DType::Bool;
        let direct = match op {
            Binary::LogicalAnd => return self.logical(BinaryOp::Min, a, b),
            Binary::LogicalOr => return self.logical(BinaryOp::Max, a, b),
            Binary::LogicalXor => return self.logical(BinaryOp::NotEqual, a, b),
            Binary::BitwiseXor if is_bool => return self.logical(BinaryOp::NotEqual, a, b),
            Binary::BitwiseAnd if is_bool => BinaryOp::Min,
            Binary::BitwiseOr | Binary::Add if is_bool => BinaryOp::Max,
            Binary::Greater => return self.0.binary(BinaryOp::Less, b, a),
            Binary::SqDiff => {
                let difference = self.0.binary(BinaryOp::Sub, a, b)?;
                return self.0.binary(BinaryOp::Mul, difference, difference);
            }
            Binary::PRelu => {
                let (negative, scaled) =
                    (self.with_constant(BinaryOp::Less, a, 0.0)?, self.0.binary(BinaryOp::Mul, a, b)?);
                return Some(self.0.select(negative, scaled, a));
            }
            Binary::Add => BinaryOp::Add,
            Binary::Sub => BinaryOp::Sub,
            Binary::Mul => BinaryOp::Mul,
            Binary::Div => BinaryOp::Div,
            Binary::Max => BinaryOp::Max,
            Binary::Min => BinaryOp::Min,
            Binary::Equal => BinaryOp::Equal,
            Binary::Less => BinaryOp::Less,
            Binary::BitwiseAnd => BinaryOp::BitAnd,
            Binary::BitwiseOr => BinaryOp::BitOr,
            Binary::BitwiseXor => BinaryOp::BitXor,
            Binary::Pow => BinaryOp::Pow,
            Binary::Mod => BinaryOp::Mod,
            Binary::FMod => BinaryOp::Rem,
            Binary::ShiftLeft => BinaryOp::ShiftLeft,
            Binary::ShiftRight => BinaryOp::ShiftRight,
        };
        self.0.binary(direct, a, b)
    }

    /// `op` on the operands as booleans, with the result in the operands' type.
    fn logical(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let element = self.0.element(a);
        let (a, b) = (self.0.cast(a, Element::Bool)?, self.0.cast(b, Element::Bool)?);
        let result = self.0.binary(op, a, b)?;
        self.0.cast(result, element)
    }
}
