//! The values that an operator's fields hold in a file, each with its conversion to and from the IR.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::marker::PhantomData;

use migraphx_ir::op::{self, Registered};
use migraphx_ir::{self as ir, Atom, DType, Dim, Result, Scalar, Tensor, bail, ensure, error};
use serde::{Deserialize, Serialize};

use super::Module;

/// A structure of the file, which stands for a value of the IR.
pub(super) trait Field: Sized {
    type Ir;
    fn save(value: &Self::Ir, tables: &mut SavedTables) -> Result<Self>;
    fn load(self, tables: &LoadedTables) -> Result<Self::Ir>;
}

/// The symbols, weights and bodies that the fields saved so far refer to by index.
#[derive(Default)]
pub(super) struct SavedTables {
    pub symbols: Vec<Symbol>,
    pub buffers: Vec<ir::Literal>,
    pub bodies: Vec<Module>,
    symbol_indices: BTreeMap<ir::Symbol, usize>,
    /// The indices of the buffers, by a hash of some of their bytes.
    buffers_by_hash: HashMap<u64, Vec<usize>>,
}

/// A file's symbols, weights and bodies.
#[derive(Default)]
pub(super) struct LoadedTables {
    pub symbols: Vec<ir::Symbol>,
    pub buffers: Vec<Tensor>,
    /// Those built so far that no node has taken yet.
    pub bodies: Vec<Cell<Option<op::Body>>>,
}

/// The item of `table` at an `index` that the file gives.
pub(super) fn item<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| error!(Invalid, "expected an index below {}, not {index}", table.len()))
}

macro_rules! plain_fields {
    ($($type:ty),+) => {$(
        impl Field for $type {
            type Ir = Self;

            fn save(value: &Self, _: &mut SavedTables) -> Result<Self> {
                Ok(value.to_owned())
            }

            fn load(self, _: &LoadedTables) -> Result<Self> {
                Ok(self)
            }
        }
    )+};
}

plain_fields!(bool, i64, usize, String);

impl<T: Field> Field for Vec<T> {
    type Ir = Vec<T::Ir>;

    fn save(values: &Self::Ir, tables: &mut SavedTables) -> Result<Self> {
        values.iter().map(|value| T::save(value, tables)).collect()
    }

    fn load(self, tables: &LoadedTables) -> Result<Self::Ir> {
        self.into_iter().map(|value| value.load(tables)).collect()
    }
}

impl<T: Field> Field for Option<T> {
    type Ir = Option<T::Ir>;

    fn save(value: &Self::Ir, tables: &mut SavedTables) -> Result<Self> {
        value.as_ref().map(|value| T::save(value, tables)).transpose()
    }

    fn load(self, tables: &LoadedTables) -> Result<Self::Ir> {
        self.map(|value| value.load(tables)).transpose()
    }
}

impl<T: Field> Field for [T; 2] {
    type Ir = [T::Ir; 2];

    fn save([first, second]: &Self::Ir, tables: &mut SavedTables) -> Result<Self> {
        Ok([T::save(first, tables)?, T::save(second, tables)?])
    }

    fn load(self, tables: &LoadedTables) -> Result<Self::Ir> {
        let [first, second] = self;
        Ok([first.load(tables)?, second.load(tables)?])
    }
}

/// A float attribute. JSON has numbers only for finite ones.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, \"inf\", \"-inf\" or \"NaN\"")]
pub(super) enum Float {
    Finite(f64),
    Word(String),
}

impl Field for Float {
    type Ir = f32;

    fn save(&value: &f32, _: &mut SavedTables) -> Result<Self> {
        Ok(if value.is_finite() { Self::Finite(value.into()) } else { Self::Word(value.to_string()) })
    }

    fn load(self, _: &LoadedTables) -> Result<f32> {
        match self {
            Self::Finite(value) => Ok(value as f32),
            Self::Word(word) => word.parse().map_err(|_| error!(Invalid, "expected a number, not {word:?}")),
        }
    }
}

/// A member of the IR's enumeration `T`, by the name that printed programs give it.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub(super) struct Name<T>(String, PhantomData<T>);

impl<T> Name<T> {
    pub fn new(name: &str) -> Self {
        Self(name.to_owned(), PhantomData)
    }
}

impl<T> Default for Name<T> {
    fn default() -> Self {
        Self::new("")
    }
}

macro_rules! enumerations {
    ($($type:ty),+) => {$(
        impl Field for Name<$type> {
            type Ir = $type;

            fn save(member: &$type, _: &mut SavedTables) -> Result<Self> {
                Ok(Self::new(member.name()))
            }

            fn load(self, _: &LoadedTables) -> Result<$type> {
                let member = <$type>::ALL.iter().find(|member| member.name() == self.0);
                member.copied().ok_or_else(|| error!(Invalid, "{:?} is not a name that is known here", self.0))
            }
        }
    )+};
}

enumerations!(
    DType,
    op::Unary,
    op::Binary,
    op::Reduction,
    op::PadMode,
    op::PaddingMode,
    op::PoolingMode,
    op::ScanKind
);

impl Field for Name<Registered> {
    type Ir = Registered;

    fn save(registered: &Registered, _: &mut SavedTables) -> Result<Self> {
        Ok(Self::new(registered.name))
    }

    fn load(self, _: &LoadedTables) -> Result<Registered> {
        let Self(name, _) = self;
        op::custom_operator(&name)
            .ok_or_else(|| error!(Invalid, "Operator not found: {name}; register it before loading"))
    }
}

fn element_type(name: Name<DType>, tables: &LoadedTables) -> Result<DType> {
    let dtype = name.load(tables)?;
    ensure!(dtype != DType::Tuple, "an element cannot have the type of a tuple");
    Ok(dtype)
}

/// A size that is known only when the program runs, with its bounds.
#[derive(Serialize, Deserialize)]
pub(super) struct Symbol {
    name: String,
    min: i64,
    max: i64,
    #[serde(default)]
    optimals: Vec<usize>,
}

impl Symbol {
    pub fn load(self) -> Result<ir::Symbol> {
        let Self { name, min, max, optimals } = self;
        ensure!(min <= max, "a symbol's min {min} is above its max {max}");
        Ok(ir::Symbol { name: name.into(), min, max, optimals: optimals.into() })
    }
}

/// A position in the file's symbols.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SymbolIndex(usize);

impl Field for SymbolIndex {
    type Ir = ir::Symbol;

    fn save(symbol: &ir::Symbol, tables: &mut SavedTables) -> Result<Self> {
        let index = tables.symbol_indices.entry(symbol.clone()).or_insert_with(|| {
            let ir::Symbol { name, min, max, optimals } = symbol;
            tables.symbols.push(Symbol {
                name: name.to_string(),
                min: *min,
                max: *max,
                optimals: optimals.to_vec(),
            });
            tables.symbols.len() - 1
        });
        Ok(Self(*index))
    }

    fn load(self, tables: &LoadedTables) -> Result<ir::Symbol> {
        item(&tables.symbols, self.0).cloned()
    }
}

/// A dimension, a stride, or any other integer that may depend on symbols.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a size")]
pub(super) enum Size {
    Fixed(i64),
    Symbolic(Box<Formula>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Formula {
    Symbol(SymbolIndex),
    /// A sum of products, each given by its factors.
    Sum(Vec<Vec<Size>>),
    /// Rounds down.
    Quotient(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
}

impl Field for Size {
    type Ir = Dim;

    fn save(dim: &Dim, tables: &mut SavedTables) -> Result<Self> {
        if let Some(size) = dim.as_const() {
            return Ok(Self::Fixed(size));
        }
        let mut terms = Vec::new();
        for (atoms, coefficient) in dim.terms() {
            let mut factors = vec![Self::Fixed(coefficient)];
            for atom in &atoms {
                factors.push(Self::Symbolic(Box::new(match atom {
                    Atom::Symbol(symbol) => Formula::Symbol(SymbolIndex::save(symbol, tables)?),
                    Atom::Quotient(a, b) => Formula::Quotient(Self::save(a, tables)?, Self::save(b, tables)?),
                    Atom::Min(a, b) => Formula::Min(Self::save(a, tables)?, Self::save(b, tables)?),
                    Atom::Max(a, b) => Formula::Max(Self::save(a, tables)?, Self::save(b, tables)?),
                })));
            }
            terms.push(factors);
        }
        Ok(Self::Symbolic(Box::new(Formula::Sum(terms))))
    }

    fn load(self, tables: &LoadedTables) -> Result<Dim> {
        let formula = match self {
            Self::Fixed(size) => return Ok(size.into()),
            Self::Symbolic(formula) => *formula,
        };
        Ok(match formula {
            Formula::Symbol(index) => index.load(tables)?.into(),
            Formula::Sum(terms) => {
                terms.load(tables)?.iter().fold(Dim::ZERO, |sum, factors| sum + Dim::product(factors))
            }
            Formula::Quotient(a, b) => a.load(tables)?.div_floor(&b.load(tables)?),
            Formula::Min(a, b) => a.load(tables)?.lesser(&b.load(tables)?),
            Formula::Max(a, b) => a.load(tables)?.greater(&b.load(tables)?),
        })
    }
}

/// The shape of a tensor. It has no strides if it is row-major.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Shape {
    r#type: Name<DType>,
    #[serde(default)]
    dims: Vec<Size>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    strides: Vec<Size>,
}

impl Field for Shape {
    type Ir = ir::Shape;

    fn save(shape: &ir::Shape, tables: &mut SavedTables) -> Result<Self> {
        let strides = if *shape == shape.standard() { &[] } else { shape.strides() };
        Ok(Self {
            r#type: Name::new(shape.dtype().name()),
            dims: Field::save(&shape.dims().to_vec(), tables)?,
            strides: Field::save(&strides.to_vec(), tables)?,
        })
    }

    fn load(self, tables: &LoadedTables) -> Result<ir::Shape> {
        let dtype = element_type(self.r#type, tables)?;
        let dims = self.dims.load(tables)?;
        let strides = self.strides.load(tables)?;
        if strides.is_empty() {
            return Ok(ir::Shape::new(dtype, dims));
        }
        let fits = strides.len() == dims.len() && strides.iter().all(|stride| stride.bounds().1 >= 0);
        ensure!(fits, "strides {strides:?} do not fit sizes {dims:?}");
        Ok(ir::Shape::strided(dtype, dims, strides))
    }
}

/// A constant, as a view of one of the file's buffers.
#[derive(Serialize, Deserialize)]
pub(super) struct Literal {
    shape: Shape,
    buffer: usize,
}

impl SavedTables {
    /// The index of the buffer that holds the bytes of `literal`. Tied weights are found by content, since a target
    /// may have stored them apart.
    fn buffer(&mut self, literal: &ir::Literal) -> Result<usize> {
        let tensor = literal.fetch()?;
        let bytes = tensor.bytes()?;
        let mut hasher = DefaultHasher::new();
        hasher.write_usize(bytes.len());
        bytes.chunks(1 << 16).for_each(|chunk| hasher.write(&chunk[..chunk.len().min(1 << 10)]));
        let candidates = self.buffers_by_hash.entry(hasher.finish()).or_default();
        for &index in candidates.iter() {
            if self.buffers[index].fetch()?.bytes()? == bytes {
                return Ok(index);
            }
        }
        candidates.push(self.buffers.len());
        self.buffers.push(literal.clone());
        Ok(self.buffers.len() - 1)
    }
}

impl Field for Literal {
    type Ir = ir::Literal;

    fn save(literal: &ir::Literal, tables: &mut SavedTables) -> Result<Self> {
        let shape = literal.shape();
        // A slice spans the gaps between its rows too, which need not be saved.
        if shape.layout()?.span() > shape.layout()?.elements() {
            let dense = literal.fetch()?.copy_as(&shape.like(shape.dims().to_vec()))?;
            return Self::save(&dense.into(), tables);
        }
        Ok(Self { shape: Shape::save(shape, tables)?, buffer: tables.buffer(literal)? })
    }

    fn load(self, tables: &LoadedTables) -> Result<ir::Literal> {
        Ok(item(&tables.buffers, self.buffer)?.view(self.shape.load(tables)?, 0)?.into())
    }
}

/// The scalar expression of a fused operator: its nodes, each with its type. The last is the result.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Expression(Vec<(ExpressionNode, Name<DType>)>);

/// Operands are the positions of earlier nodes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ExpressionNode {
    Input(usize),
    /// The value's bits.
    Constant(u64),
    Unary(Name<op::Unary>, usize),
    Binary(Name<op::Binary>, usize, usize),
    Where(usize, usize, usize),
    Cast(usize),
    Reduce(Name<op::Reduction>, usize),
}

impl ExpressionNode {
    /// Adds the node to `expr`, where the file's earlier nodes have the ids `known`.
    fn add_to(
        self,
        expr: &mut ir::Expr,
        dtype: DType,
        known: &[usize],
        tables: &LoadedTables,
    ) -> Result<usize> {
        let id = |position: usize| item(known, position).copied();
        let agree = |a: usize, b: usize| Ok::<_, ir::Error>(expr.dtype_of(id(a)?) == expr.dtype_of(id(b)?));
        Ok(match self {
            Self::Input(index) => expr.input(index, dtype),
            Self::Constant(bits) => expr.constant(Scalar::from_bits(dtype, bits), dtype),
            Self::Unary(name, a) => expr.unary(name.load(tables)?, id(a)?),
            Self::Binary(name, a, b) if agree(a, b)? => expr.binary(name.load(tables)?, id(a)?, id(b)?),
            Self::Where(condition, a, b) if agree(a, b)? => expr.select(id(condition)?, id(a)?, id(b)?),
            Self::Binary(..) | Self::Where(..) => bail!(Invalid, "an expression has operands of two types"),
            Self::Cast(a) => expr.push(ir::Node::Cast(id(a)?), dtype),
            Self::Reduce(name, a) => expr.reduce(name.load(tables)?, id(a)?),
        })
    }
}

impl Field for Expression {
    type Ir = ir::Expr;

    fn save(expr: &ir::Expr, _: &mut SavedTables) -> Result<Self> {
        let saved = expr.nodes().iter().map(|&(node, dtype)| {
            let node = match node {
                ir::Node::Input(index) => ExpressionNode::Input(index),
                ir::Node::Const(value) => ExpressionNode::Constant(value.to_bits(dtype)),
                ir::Node::Unary(op, a) => ExpressionNode::Unary(Name::new(op.name()), a),
                ir::Node::Binary(op, a, b) => ExpressionNode::Binary(Name::new(op.name()), a, b),
                ir::Node::Select(condition, a, b) => ExpressionNode::Where(condition, a, b),
                ir::Node::Cast(a) => ExpressionNode::Cast(a),
                ir::Node::Reduce(op, a) => ExpressionNode::Reduce(Name::new(op.name()), a),
            };
            (node, Name::new(dtype.name()))
        });
        Ok(Self(saved.collect()))
    }

    fn load(self, tables: &LoadedTables) -> Result<ir::Expr> {
        let mut draft = ir::Expr::default();
        let mut known = Vec::new();
        for (node, dtype) in self.0 {
            let dtype = element_type(dtype, tables)?;
            let id = node.add_to(&mut draft, dtype, &known, tables)?;
            ensure!(
                draft.dtype_of(id) == dtype,
                "node {} of an expression does not give {dtype}",
                known.len()
            );
            known.push(id);
        }
        let result = known.pop().ok_or_else(|| error!(Invalid, "an expression is empty"))?;
        Ok(ir::Expr::build(|expr| {
            *expr = draft;
            result
        }))
    }
}
