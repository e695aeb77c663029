//! Finds softmax and its logarithm in an [`Expr`], for the kernel that does either in one step.

use migraphx_ir::{Expr, Node, NodeId, Op, Reduction, Shape, op};

pub(crate) struct Softmax {
    pub input: NodeId,
    pub takes_logarithm: bool,
}

impl Softmax {
    /// The softmax whose result is node `id`.
    pub(crate) fn ending_at(expr: &Expr, id: NodeId) -> Option<Self> {
        // Planning asks about every node, so the patterns are built only after a maximum has been taken.
        if !expr.nodes()[..id].iter().any(|(node, _)| matches!(node, Node::Reduce(Reduction::Max, _))) {
            return None;
        }
        let forms: [(Op, bool); 2] =
            [(op::Softmax { axis: 0 }.into(), false), (op::LogSoftmax { axis: 0 }.into(), true)];
        forms.into_iter().find_map(|(op, takes_logarithm)| {
            let pattern = op.expr(&[Shape::of(expr.dtype_of(id), &[2])])?;
            let mut input = None;
            let is_found = matches((expr, id), (&pattern, pattern.nodes().len() - 1), &mut input);
            input.filter(|_| is_found).map(|input| Self { input, takes_logarithm })
        })
    }
}

/// Whether a node of `expr` is computed as one of `pattern` is. The pattern's one input may stand for any node.
fn matches((expr, id): (&Expr, NodeId), (pattern, at): (&Expr, NodeId), input: &mut Option<NodeId>) -> bool {
    let (found, wanted) = (expr.nodes()[id].0, pattern.nodes()[at].0);
    let is_same_function = match (found, wanted) {
        (_, Node::Input(_)) => return *input.get_or_insert(id) == id,
        (Node::Unary(a, _), Node::Unary(b, _)) => a == b,
        (Node::Binary(a, ..), Node::Binary(b, ..)) => a == b,
        (Node::Reduce(a, _), Node::Reduce(b, _)) => a == b,
        (Node::Const(a), Node::Const(b)) => a == b,
        _ => false,
    };
    is_same_function
        && found.operands().zip(wanted.operands()).all(|(a, b)| matches((expr, a), (pattern, b), input))
}
