//! Scalar expressions: the one form that feeds GPU source, CPU loops and epilogues.

mod functions;

use std::fmt;

pub use self::functions::{Binary, Reduction, Unary};
use crate::{DType, Result, Scalar, ensure};

/// The position of a node in its [`Expr`].
pub type NodeId = usize;

/// One step of an [`Expr`]. Operands are earlier nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// The element of the operator's input with this index.
    Input(usize),
    /// A constant, already rounded to the node's type.
    Const(Scalar),
    /// Has the operand's type, except that `IsNan` and `IsInf` give `Bool`.
    Unary(Unary, NodeId),
    /// Both operands and the result have one type; comparisons give 1 or 0 in it.
    Binary(Binary, NodeId, NodeId),
    /// `Select(c, a, b)` is `a` where `c`, of any type, is not zero, else `b`.
    Select(NodeId, NodeId, NodeId),
    /// Converts to the node's type. To a float: rounds to nearest even and overflows to infinity. Integer to
    /// integer: wraps. Float to integer: cuts the fraction and saturates, NaN giving 0. To `Bool`: not zero.
    Cast(NodeId),
    /// Only in `fused_reduce`: reduces over the operator's axes, and repeats the result along them.
    Reduce(Reduction, NodeId),
}

impl Node {
    /// The nodes that this one reads.
    pub fn operands(&self) -> impl Iterator<Item = NodeId> + use<> {
        let (operands, count) = match *self {
            Self::Input(_) | Self::Const(_) => ([0; 3], 0),
            Self::Unary(_, a) | Self::Cast(a) | Self::Reduce(_, a) => ([a, 0, 0], 1),
            Self::Binary(_, a, b) => ([a, b, 0], 2),
            Self::Select(c, a, b) => ([c, a, b], 3),
        };
        operands.into_iter().take(count)
    }

    /// With each operand replaced by the entry at its position in `new`.
    #[must_use]
    pub fn map_operands(self, new: &[NodeId]) -> Self {
        match self {
            Self::Input(_) | Self::Const(_) => self,
            Self::Unary(op, a) => Self::Unary(op, new[a]),
            Self::Binary(op, a, b) => Self::Binary(op, new[a], new[b]),
            Self::Select(c, a, b) => Self::Select(new[c], new[a], new[b]),
            Self::Cast(a) => Self::Cast(new[a]),
            Self::Reduce(op, a) => Self::Reduce(op, new[a]),
        }
    }
}

/// A straight list of typed nodes whose last one is the result.
///
/// Nodes of a float type narrower than `F32` compute in `F32`. They are rounded to their own type only by a
/// [`Node::Cast`] and when the result is stored. Integer arithmetic wraps at the node's own width.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expr {
    nodes: Vec<(Node, DType)>,
}

impl Expr {
    /// The expression that gives its only input.
    pub fn identity(dtype: DType) -> Self {
        Self { nodes: vec![(Node::Input(0), dtype)] }
    }

    /// Builds the expression whose result `body` returns, keeping only the nodes that it needs.
    pub fn build(body: impl FnOnce(&mut Expr) -> NodeId) -> Self {
        let mut draft = Self::default();
        let result = body(&mut draft);
        let mut needed = vec![false; result + 1];
        needed[result] = true;
        for id in (0..=result).rev() {
            if needed[id] {
                for operand in draft.nodes[id].0.operands() {
                    needed[operand] = true;
                }
            }
        }
        let mut nodes = Vec::with_capacity(needed.iter().filter(|&&needed| needed).count());
        let mut new = Vec::with_capacity(needed.len());
        for (&(node, dtype), needed) in draft.nodes.iter().zip(needed) {
            new.push(nodes.len());
            if needed {
                nodes.push((node.map_operands(&new), dtype));
            }
        }
        Self { nodes }
    }

    /// The nodes with their types, each after its operands.
    pub fn nodes(&self) -> &[(Node, DType)] {
        &self.nodes
    }

    /// The type of node `id`.
    pub fn dtype_of(&self, id: NodeId) -> DType {
        self.nodes[id].1
    }

    /// The type of the result.
    pub fn dtype(&self) -> DType {
        self.nodes.last().map_or(DType::F32, |&(_, dtype)| dtype)
    }

    /// Whether the result is input 0, unchanged.
    pub fn is_identity(&self) -> bool {
        matches!(self.nodes.as_slice(), [(Node::Input(0), _)])
    }

    /// Whether any node is a [`Node::Reduce`].
    pub fn has_reduction(&self) -> bool {
        self.nodes.iter().any(|(node, _)| matches!(node, Node::Reduce(..)))
    }

    /// Adds a node, or finds an equal one. Operands that commute are put in order, a constant last.
    pub fn push(&mut self, mut node: Node, dtype: DType) -> NodeId {
        let rank = |id: NodeId| (matches!(self.nodes[id].0, Node::Const(_)), id);
        if let Node::Binary(op, a, b) = node
            && op.commutes()
            && rank(b) < rank(a)
        {
            node = Node::Binary(op, b, a);
        }
        self.nodes.iter().position(|existing| *existing == (node, dtype)).unwrap_or_else(|| {
            self.nodes.push((node, dtype));
            self.nodes.len() - 1
        })
    }

    /// Adds [`Node::Input`].
    pub fn input(&mut self, index: usize, dtype: DType) -> NodeId {
        self.push(Node::Input(index), dtype)
    }

    /// Adds [`Node::Const`].
    pub fn constant(&mut self, value: impl Into<Scalar>, dtype: DType) -> NodeId {
        self.push(Node::Const(value.into().cast(dtype)), dtype)
    }

    /// Adds [`Node::Unary`].
    pub fn unary(&mut self, op: Unary, a: NodeId) -> NodeId {
        self.push(Node::Unary(op, a), op.result_type(self.dtype_of(a)))
    }

    /// Adds [`Node::Binary`].
    pub fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.push(Node::Binary(op, a, b), self.dtype_of(a))
    }

    /// Adds [`Node::Binary`] with a constant as second operand.
    pub fn with_constant(&mut self, op: Binary, a: NodeId, b: impl Into<Scalar>) -> NodeId {
        let b = self.constant(b, self.dtype_of(a));
        self.binary(op, a, b)
    }

    /// Adds [`Node::Select`].
    pub fn select(&mut self, condition: NodeId, a: NodeId, b: NodeId) -> NodeId {
        self.push(Node::Select(condition, a, b), self.dtype_of(a))
    }

    /// Adds [`Node::Cast`], unless `a` has that type.
    pub fn cast(&mut self, a: NodeId, dtype: DType) -> NodeId {
        if self.dtype_of(a) == dtype { a } else { self.push(Node::Cast(a), dtype) }
    }

    /// Adds [`Node::Reduce`].
    pub fn reduce(&mut self, op: Reduction, a: NodeId) -> NodeId {
        self.push(Node::Reduce(op, a), self.dtype_of(a))
    }

    /// Adds the nodes of `other`, with `input(self, index, dtype)` for each of its inputs. Gives its result.
    pub fn inline(
        &mut self,
        other: &Expr,
        mut input: impl FnMut(&mut Expr, usize, DType) -> NodeId,
    ) -> NodeId {
        let mut new = Vec::with_capacity(other.nodes.len());
        for &(node, dtype) in &other.nodes {
            new.push(match node {
                Node::Input(index) => input(self, index, dtype),
                _ => self.push(node.map_operands(&new), dtype),
            });
        }
        new.last().copied().unwrap_or_default()
    }

    /// Checks that the inputs which the expression reads exist and have the types that it expects.
    pub(crate) fn check_inputs(&self, dtypes: &[DType]) -> Result<()> {
        ensure!(!self.nodes.is_empty(), "the body is empty");
        for &(node, dtype) in &self.nodes {
            if let Node::Input(index) = node {
                ensure!(dtypes.get(index) == Some(&dtype), "the body needs input {index} to be {dtype}");
            }
        }
        Ok(())
    }

    fn operand_name(&self, id: NodeId) -> String {
        match self.nodes[id].0 {
            Node::Input(index) => format!("x{index}"),
            Node::Const(value) => value.to_string(),
            _ => format!("t{id}"),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, &(node, dtype)) in self.nodes.iter().enumerate() {
            let is_result = id + 1 == self.nodes.len();
            let name = match node {
                Node::Input(_) | Node::Const(_) if is_result => return f.write_str(&self.operand_name(id)),
                Node::Input(_) | Node::Const(_) => continue,
                Node::Unary(op, _) => op.name(),
                Node::Binary(op, ..) => op.name(),
                Node::Select(..) => "where",
                Node::Cast(_) => dtype.name(),
                Node::Reduce(op, _) => op.name(),
            };
            let operands = crate::text::joined(node.operands().map(|id| self.operand_name(id)), ",");
            match is_result {
                true => write!(f, "{name}({operands})")?,
                false => write!(f, "t{id}={name}({operands}); ")?,
            }
        }
        Ok(())
    }
}
