//! The functions that scalar expressions, and the operators of the same names, apply.

use crate::DType;

name_table! {
    /// Ways to reduce many elements to one. Narrow floats accumulate in `F32` at least.
    enum Reduction {
        Sum = "reduce_sum",
        /// Integers: the fraction is cut off.
        Mean = "reduce_mean",
        Prod = "reduce_prod",
        /// NaN if any element is. With no elements, the type's lowest value (-inf for floats).
        Max = "reduce_max",
        /// NaN if any element is. With no elements, the type's highest value (inf for floats).
        Min = "reduce_min",
    }
}

name_table! {
    /// Functions of one element. On integers, float functions are computed in double and then cast.
    enum Unary {
        Abs = "abs",
        Acos = "acos",
        Acosh = "acosh",
        Asin = "asin",
        Asinh = "asinh",
        Atan = "atan",
        Atanh = "atanh",
        Ceil = "ceil",
        Cos = "cos",
        Cosh = "cosh",
        Erf = "erf",
        Exp = "exp",
        Expm1 = "expm1",
        Floor = "floor",
        /// x·(1 + erf(x/√2))/2.
        Gelu = "gelu",
        /// x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2.
        GeluTanh = "gelu_tanh",
        /// Gives `Bool`.
        IsInf = "isinf",
        /// Gives `Bool`.
        IsNan = "isnan",
        Log = "log",
        Log1p = "log1p",
        Log2 = "log2",
        /// Ties go to even.
        Nearbyint = "nearbyint",
        Neg = "neg",
        /// 1 where the element is 0, else 0.
        Not = "not",
        Recip = "recip",
        /// NaN stays NaN.
        Relu = "relu",
        Rsqrt = "rsqrt",
        Sigmoid = "sigmoid",
        /// NaN stays NaN.
        Sign = "sign",
        Sin = "sin",
        Sinh = "sinh",
        Sqrt = "sqrt",
        Tan = "tan",
        Tanh = "tanh",
    }
}

name_table! {
    /// Functions of two elements of one type, with a result of that type.
    enum Binary {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers: cuts the fraction; dividing by zero gives 0.
        Div = "div",
        /// Integers: exact and wrapping; a negative exponent gives 0 unless the base is 1 or -1.
        Pow = "pow",
        /// NaN if either is.
        Max = "max",
        /// NaN if either is.
        Min = "min",
        /// (a - b)².
        SqDiff = "sqdiff",
        /// a if a ≥ 0, else a·b.
        PRelu = "prelu",
        /// The remainder with the divisor's sign. Integers: 0 for a divisor of zero.
        Mod = "mod",
        /// The remainder with the dividend's sign. Integers: 0 for a divisor of zero.
        FMod = "fmod",
        Equal = "equal",
        Greater = "greater",
        Less = "less",
        /// Anything but 0 is true.
        LogicalAnd = "logical_and",
        LogicalOr = "logical_or",
        LogicalXor = "logical_xor",
        BitwiseAnd = "bitwise_and",
        BitwiseOr = "bitwise_or",
        BitwiseXor = "bitwise_xor",
        /// A count outside 0..bits shifts everything out.
        ShiftLeft = "shift_left",
        /// Keeps the sign. A count outside 0..bits shifts everything out.
        ShiftRight = "shift_right",
    }
}

impl Unary {
    /// The result's type for an operand of `dtype`.
    pub fn result_type(self, dtype: DType) -> DType {
        if matches!(self, Self::IsInf | Self::IsNan) { DType::Bool } else { dtype }
    }
}

impl Binary {
    /// Whether the operands may be swapped.
    pub fn commutes(self) -> bool {
        use Binary::*;
        !matches!(self, Sub | Div | Pow | PRelu | Mod | FMod | Greater | Less | ShiftLeft | ShiftRight)
    }

    pub(crate) fn needs_integers(self) -> bool {
        use Binary::*;
        matches!(self, BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight)
    }
}
