//! Scalar expressions as statements.

use migraphx_ir::{Binary, DType, Expr, Node, NodeId, Scalar, Unary};

use crate::source::{is_narrow, stored_type};

/// Writes the nodes of one expression. Node `n` becomes the variable `tn`.
pub(crate) struct Statements<'a> {
    expr: &'a Expr,
    approximate: bool,
}

/// The name of the type in which `dtype` is computed.
pub(crate) fn computed_type(dtype: DType) -> Option<&'static str> {
    stored_type(dtype).and(stored_type(dtype.arithmetic()))
}

/// A literal with exactly the value's bits.
pub(crate) fn literal(value: Scalar, dtype: DType) -> Option<String> {
    Some(match dtype.arithmetic() {
        DType::F32 => format!("__uint_as_float({:#x}u)", value.to_bits(DType::F32)),
        DType::F64 => format!("__longlong_as_double({:#x}ull)", value.to_bits(DType::F64)),
        _ => format!("({}){:#x}ull", stored_type(dtype)?, value.to_bits(dtype)),
    })
}

/// Whether a last-place error in the operand of `node` can change its result by much more.
fn magnifies_errors(node: Node, dtype: DType) -> bool {
    match node {
        Node::Unary(op, _) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Nearbyint | Unary::Sign),
        Node::Binary(op, ..) => {
            matches!(op, Binary::Equal | Binary::Greater | Binary::Less | Binary::Mod | Binary::FMod)
        }
        Node::Cast(_) => !dtype.is_float(),
        _ => false,
    }
}

impl<'a> Statements<'a> {
    pub fn new(expr: &'a Expr, fast_math: bool) -> Self {
        let exact = Self { expr, approximate: false };
        let is_smooth = |id: NodeId| !magnifies_errors(expr.nodes()[id].0, expr.dtype_of(id));
        let rounded = exact.unquantized().or(is_narrow(expr.dtype()).then(|| exact.result()));
        Self { expr, approximate: fast_math && rounded.is_some_and(|last| (0..=last).all(is_smooth)) }
    }

    /// The nodes that `root` needs, in order, not looking behind reductions.
    pub fn cone(&self, root: NodeId) -> Vec<NodeId> {
        let mut needed = vec![false; root + 1];
        needed[root] = true;
        for (id, (node, _)) in self.expr.nodes()[..=root].iter().enumerate().rev() {
            if needed[id] && !matches!(node, Node::Reduce(..)) {
                node.operands().for_each(|operand| needed[operand] = true);
            }
        }
        (0..=root).filter(|&id| needed[id]).collect()
    }

    pub fn result(&self) -> NodeId {
        self.expr.nodes().len() - 1
    }

    /// Statements that compute `root`. `input` spells an input's element; reduction `n` is read from `rn[i % KEPT]`.
    pub fn compute(&self, root: NodeId, input: &dyn Fn(usize) -> String) -> Option<String> {
        let statement = |id: NodeId| {
            let (node, dtype) = self.expr.nodes()[id];
            let value = match node {
                Node::Input(index) => input(index),
                Node::Const(value) => literal(value, dtype)?,
                Node::Unary(op, a) => self.unary(op, a)?,
                Node::Binary(Binary::Div, a, b) if self.is_quick(a) => format!("quick_div(t{a}, t{b})"),
                Node::Binary(op, a, b) => format!("op_{}(t{a}, t{b})", op.name()),
                Node::Select(condition, a, b) => format!("t{condition} != 0 ? t{a} : t{b}"),
                Node::Cast(a) => {
                    self.unrounded(id).unwrap_or(format!("convert<{}>(t{a})", stored_type(dtype)?))
                }
                Node::Reduce(..) => format!("r{id}[i % KEPT]"),
            };
            Some(format!("    const {} t{id} = {value};\n", computed_type(dtype)?))
        };
        self.cone(root).into_iter().map(statement).collect()
    }

    /// The other operand, if `id` is `op` of something and the constant `value`.
    fn without(&self, id: NodeId, op: Binary, value: f64) -> Option<NodeId> {
        let (nodes, wanted) = (self.expr.nodes(), Node::Const(Scalar::Float(value)));
        match nodes[id].0 {
            Node::Binary(found, x, constant) if found == op && nodes[constant].0 == wanted => Some(x),
            _ => None,
        }
    }

    /// A cheaper value for the cast `id`, if it is a saturating `convert` in mid-expression of a float that has no
    /// other use. Rounding it again at the end is enough, and quantized values saturate by themselves.
    fn unrounded(&self, id: NodeId) -> Option<String> {
        let (nodes, limit) = (self.expr.nodes(), self.expr.dtype_of(id).max_finite());
        let Node::Cast(choice) = nodes[id].0 else { return None };
        let Node::Select(is_infinite, x, clamped) = nodes[choice].0 else { return None };
        let uses = nodes.iter().flat_map(|(node, _)| node.operands()).filter(|&operand| operand == x).count();
        let applies = self.is_quick(x)
            && id < self.result()
            && is_narrow(nodes[id].1)
            && uses == 3
            && !matches!(nodes[x].0, Node::Input(_))
            && nodes[is_infinite].0 == Node::Unary(Unary::IsInf, x)
            && self.without(self.without(clamped, Binary::Min, limit)?, Binary::Max, -limit)? == x;
        applies.then(|| {
            if self.unquantized().is_some() {
                format!("t{x}")
            } else {
                format!("saturated(t{x}, {limit:e}f)")
            }
        })
    }

    /// The float of which the result is the nearest 8-bit level, saturating, if it is one.
    fn unquantized(&self) -> Option<NodeId> {
        let (nodes, dtype) = (self.expr.nodes(), self.expr.dtype());
        let Node::Cast(operand) = nodes[self.result()].0 else { return None };
        let without = |id, op, value| self.without(id, op, value);
        match dtype {
            _ if nodes[operand].1.arithmetic() != DType::F32 => None,
            DType::F8E4M3Fn => {
                without(without(operand, Binary::Min, dtype.max_finite())?, Binary::Max, -dtype.max_finite())
            }
            DType::I8 | DType::U8 => match nodes[without(operand, Binary::Add, 0.0).unwrap_or(operand)].0 {
                Node::Unary(Unary::Nearbyint, x) => Some(x),
                _ => None,
            },
            _ => None,
        }
    }

    /// Statements that leave the result for `width` elements in the run `results`.
    pub fn compute_run(&self, width: usize, input: &dyn Fn(usize) -> String) -> Option<String> {
        let (root, kind, pack) = match self.unquantized() {
            Some(float) => (float, "float", "quantized"),
            None => (self.result(), "Value<Out>", "pack"),
        };
        let body = self.compute(root, input)?;
        let each = format!(
            "#pragma unroll\nfor (int i = 0; i < {width}; i++) {{\n{body}    values[i] = t{root};\n}}"
        );
        Some(format!("{kind} values[{width}];\n{each}\nconst auto results = {pack}<Out>(values);\n"))
    }

    /// Each inlined copy of these brings a long argument reduction, and dozens take many seconds to compile.
    fn has_many_trigonometric(&self) -> bool {
        let is_one =
            |(node, _): &&(Node, DType)| matches!(node, Node::Unary(Unary::Sin | Unary::Cos | Unary::Tan, _));
        self.expr.nodes().iter().filter(is_one).count() > 2
    }

    fn is_quick(&self, operand: NodeId) -> bool {
        self.approximate && self.expr.dtype_of(operand).arithmetic() == DType::F32
    }

    fn unary(&self, op: Unary, a: NodeId) -> Option<String> {
        use Unary::*;
        let (name, dtype) = (op.name(), self.expr.dtype_of(a));
        Some(match op {
            Abs | IsInf | IsNan | Neg | Not | Relu | Sign => format!("op_{name}(t{a})"),
            Ceil | Floor | Nearbyint if !dtype.is_float() => format!("t{a}"),
            _ if !dtype.is_float() => format!("convert<{}>({name}((double)t{a}))", stored_type(dtype)?),
            Sin | Cos | Tan if self.has_many_trigonometric() => format!("called_{name}(t{a})"),
            Exp | Gelu | GeluTanh | Sigmoid if self.is_quick(a) => format!("quick_{name}(t{a})"),
            _ => format!("{name}(t{a})"),
        })
    }
}
