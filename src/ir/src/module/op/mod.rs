//! Operators. Each one's name, attributes, class and shape rule sit together in the file for its kind.

#[macro_use]
mod declare;
mod chains;
mod contraction;
mod control;
mod custom;
mod decoder;
mod elementwise;
mod fused;
mod indexing;
mod quantized;
mod recurrent;
mod reduce;
mod rules;
mod sampling;
mod scatter;
mod search;
mod trees;
mod view;
mod window;

pub use chains::*;
pub use contraction::*;
pub use control::*;
pub use custom::*;
pub use decoder::*;
pub use elementwise::*;
pub use fused::*;
pub use indexing::*;
pub use quantized::*;
pub use recurrent::*;
pub use reduce::*;
pub use rules::{broadcast_dims, resolve_axes, resolve_axis};
pub use sampling::*;
pub use scatter::*;
pub use search::*;
pub use trees::*;
pub use view::*;
pub use window::*;

pub use crate::expr::{Binary, Reduction, Unary};
use crate::{Bindings, Dim, Expr, Literal, Node, Result, Shape, Value, bail};

/// The kind of kernel that an operator needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Parameters, literals and the return: no work.
    Builtin,
    /// The first input's memory under other strides, at [`Op::view_offset`]: no work.
    View,
    /// Each element depends on the same element of the inputs, as [`Op::expr`] says.
    Pointwise,
    /// Reductions along axes, and normalisations built on them.
    Reduce,
    /// Matrix products and convolutions.
    Contraction,
    /// Scaled dot-product attention.
    Attention,
    /// Each element depends on a window of the input.
    Window,
    /// Moves elements: gathers, scatters, concatenation, padding.
    Gather,
    /// Sorting, searching, running totals and Fourier transforms.
    Scan,
    /// Runs other modules, or gives symbols their values. The runtime does this; no back end sees it.
    Control,
}

/// The operand of `@param`.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The name that callers bind.
    pub name: String,
    /// The shape that the argument must have.
    pub shape: Shape,
}

/// What [`operator!`] derives from a declaration.
trait Declared: Sized {
    fn name(&self) -> &'static str;
    fn class(&self) -> Class;
    /// Every operator of this type that has its own name, with default attributes.
    fn named() -> Vec<Self>;

    fn attributes(&self) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    /// Sets an attribute; false if there is none of that name.
    fn set(&mut self, _key: &str, _value: &Value) -> Result<bool> {
        Ok(false)
    }

    fn visit_dims(&mut self, _visit: &mut dyn FnMut(&mut Dim)) {}
}

/// What each operator writes by hand.
trait Rule {
    /// Checks the inputs and gives the result's shape.
    fn infer(&self, inputs: &[Shape]) -> Result<Shape>;

    /// For a view, how many elements into its input it starts.
    fn offset(&self, _input: &Shape) -> Result<Dim> {
        Ok(Dim::ZERO)
    }

    /// The scalar form of a pointwise or reducing operator, for inputs that `infer` accepts.
    fn expr(&self, _inputs: &[Shape]) -> Option<Expr> {
        None
    }
}

macro_rules! all_operators {
    ($($variant:ident),+ $(,)?) => {
        /// Any operator.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            /// `@param`
            Parameter(Parameter),
            /// `@literal`
            Literal(Literal),
            /// `@return`
            Return,
            $(#[doc = concat!("See [`", stringify!($variant), "`].")] $variant($variant),)+
        }

        $(impl From<$variant> for Op {
            fn from(op: $variant) -> Op {
                Op::$variant(op)
            }
        })+

        impl Op {
            /// Every operator that can be made by name, with default attributes.
            pub fn all() -> Vec<Op> {
                let mut all = Vec::new();
                $(all.extend($variant::named().into_iter().map(Op::from));)+
                all
            }

            /// The name in printed programs and files.
            pub fn name(&self) -> &'static str {
                match self {
                    Op::Parameter(_) => "@param",
                    Op::Literal(_) => "@literal",
                    Op::Return => "@return",
                    $(Op::$variant(op) => Declared::name(op),)+
                }
            }

            /// The kind of kernel that it needs.
            pub fn class(&self) -> Class {
                match self {
                    $(Op::$variant(op) => op.class(),)+
                    _ => Class::Builtin,
                }
            }

            /// The attributes, in declared order.
            pub fn attributes(&self) -> Vec<(&'static str, Value)> {
                match self {
                    $(Op::$variant(op) => op.attributes(),)+
                    _ => Vec::new(),
                }
            }

            /// Shows each size among the attributes to `visit`, which may change it.
            pub fn visit_dims(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
                match self {
                    $(Op::$variant(op) => op.visit_dims(visit),)+
                    _ => {}
                }
            }

            fn set(&mut self, key: &str, value: &Value) -> Result<bool> {
                match self {
                    $(Op::$variant(op) => op.set(key, value),)+
                    _ => Ok(false),
                }
            }

            fn rule(&self) -> Option<&dyn Rule> {
                match self {
                    $(Op::$variant(op) => Some(op),)+
                    _ => None,
                }
            }
        }
    };
}

all_operators! {
    Unary, Binary, Elu, LeakyRelu, Clip, Where, Convert, Cast, Contiguous, ToLayout,
    Transpose, Slice, Step, Broadcast, Multibroadcast, Squeeze, Unsqueeze, ReshapeLazy, Identity, GetTupleElem,
    Reshape, Concat, Pad, Reverse, Gather, GatherElements, GatherNd, DimensionValues, Iota,
    Reduce, Softmax, LogSoftmax, LayerNorm, ArgMax, ArgMin, PrefixScanSum, Dft,
    Dot, Convolution, Attention, Pooling, PoolingIndices, RoiAlign, WeightedGather, TreeEnsemble,
    QuantDot, QuantConvolution, BlockDot, Recurrent, CachedAttention, Sample,
    Pointwise, FusedReduce, FusedDot, FusedBlockDot, FusedConvolution,
    Projection, NormalizedDot, PointwiseDepthwise, UpsampledConvolution,
    ScatterElements, ScatterNd, UpdateSlice, BitCast, RandomUniform, PrefixScan, TopK, NonZero, Unique, NonMaxSuppression, Determinant,
    Assert, BindSizes, Call, If, While, Custom, Unknown,
}

impl Op {
    /// The operator `name`, with `attributes` in place of its defaults.
    pub fn by_name(name: &str, attributes: &[(String, Value)]) -> Result<Op> {
        let Some(mut op) = Self::all().into_iter().find(|op| op.name() == name) else {
            bail!(Invalid, "Operator not found: {name}");
        };
        for (key, value) in attributes {
            if !op.set(key, value).map_err(|error| error.context(format_args!("{name}: attribute {key}")))? {
                bail!(Invalid, "No key '{key}' in {name}");
            }
        }
        Ok(op)
    }

    /// Whether its attributes name element types, so that it cannot simply be given inputs of others.
    pub fn has_fixed_types(&self) -> bool {
        matches!(
            self,
            Op::Cast(_)
                | Op::Convert(_)
                | Op::BitCast(_)
                | Op::NonMaxSuppression(_)
                | Op::Recurrent(_)
                | Op::TreeEnsemble(_)
        ) || self.class() == Class::Control
            || self.attributes().iter().any(|(_, value)| matches!(value, Value::Expr(_)))
    }

    /// Whether it gives the elements of its one input in the same row-major order, rounding aside.
    pub fn copies_elements(&self) -> bool {
        let only_rounds = |body: &Expr| {
            let (Some(&(Node::Input(0), from)), target_type) = (body.nodes().first(), body.dtype()) else {
                return false;
            };
            let conversions = [Op::from(Cast { target_type }), Convert { target_type }.into()];
            let is_conversion = |op: &Op| op.expr(&[Shape::scalar(from)]).as_ref() == Some(body);
            // Every edit asks this, and most bodies are told apart without building those of the conversions.
            let may_convert =
                target_type.is_float() && body.nodes().iter().any(|(node, _)| matches!(node, Node::Cast(_)));
            body.is_identity() || (may_convert && conversions.iter().any(is_conversion))
        };
        match self {
            Op::Contiguous(_) | Op::ToLayout(_) | Op::Identity(_) => true,
            Op::Reshape(_) | Op::ReshapeLazy(_) | Op::Squeeze(_) | Op::Unsqueeze(_) => true,
            Op::Cast(Cast { target_type }) | Op::Convert(Convert { target_type }) => target_type.is_float(),
            Op::Pointwise(op) => only_rounds(&op.body),
            _ => false,
        }
    }

    /// For a fused contraction: its epilogue, and how many inputs come before that one's extras.
    pub fn epilogue(&self) -> Option<(&Expr, usize)> {
        match self {
            Op::FusedDot(FusedDot { epilogue }) | Op::FusedConvolution(FusedConvolution { epilogue, .. }) => {
                Some((epilogue, 2))
            }
            Op::FusedBlockDot(op) => Some((&op.epilogue, 4)),
            Op::UpsampledConvolution(op) => Some((&op.epilogue, 3)),
            Op::Projection(op) => Some((&op.epilogue, op.further_inputs().end)),
            _ => None,
        }
    }

    /// The inputs that it gives copies of, with some elements changed. Where nothing else needs such an input, the
    /// two may share their memory.
    ///
    /// With one result, that is the copy. In a tuple, the copies are all members but the first.
    pub fn updated_inputs(&self) -> &'static [usize] {
        match self {
            Op::ScatterElements(_) | Op::ScatterNd(_) | Op::UpdateSlice(_) => &[0],
            Op::CachedAttention(_) => &[CachedAttention::PAST, CachedAttention::PAST + 1],
            Op::Sample(_) => &[1],
            _ => &[],
        }
    }

    /// Replaces the symbols in the attributes by their values.
    #[must_use]
    pub fn bind(&self, bindings: &Bindings) -> Op {
        self.map_sizes(&|dim| dim.bind(bindings))
    }

    /// With `change` applied to each size among the attributes.
    #[must_use]
    pub fn map_sizes(&self, change: &dyn Fn(&Dim) -> Dim) -> Op {
        let mut changed = self.clone();
        match &mut changed {
            Op::Parameter(parameter) => parameter.shape = parameter.shape.map_sizes(change),
            op => op.visit_dims(&mut |dim| *dim = change(dim)),
        }
        changed
    }

    /// Whether an attribute depends on a symbol.
    pub fn has_symbols(&self) -> bool {
        let mut found = false;
        self.clone().visit_dims(&mut |dim| found |= dim.as_const().is_none());
        found
    }

    /// Whether its result follows from its inputs and attributes alone, and it does nothing else.
    pub fn is_pure(&self) -> bool {
        self.class() != Class::Control
            && !matches!(self, Op::Parameter(_) | Op::Return | Op::RandomUniform(_))
    }

    /// Checks the inputs and gives the result's shape.
    pub fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        self.infer_unnamed(inputs).map_err(|error| error.context(self.name()))
    }

    pub(crate) fn infer_unnamed(&self, inputs: &[Shape]) -> Result<Shape> {
        let takes_tuples = matches!(self, Op::Return | Op::GetTupleElem(_) | Op::Identity(_));
        if let Some(tuple) = inputs.iter().find(|input| input.is_tuple() && !takes_tuples) {
            bail!(Invalid, "needs tensors, not the tuple {tuple}");
        }
        let shape = match (self, self.rule(), inputs) {
            (_, Some(rule), _) => rule.infer(inputs)?,
            (Op::Parameter(parameter), ..) => parameter.shape.clone(),
            (Op::Literal(literal), ..) => literal.shape().clone(),
            (_, None, [only]) => only.clone(),
            (_, None, _) => Shape::tuple(inputs.to_vec()),
        };
        shape.check()?;
        Ok(shape)
    }

    /// How many bytes into `input`, whose sizes are known, a [view](Class::View) starts.
    pub fn view_offset(&self, input: &Shape) -> Result<usize> {
        if let Op::GetTupleElem(element) = self {
            return input.member_offset(element.index);
        }
        let offset = self.rule().map_or(Ok(Dim::ZERO), |rule| rule.offset(input))?;
        match offset.as_usize() {
            Some(elements) => Ok(elements * input.dtype().size()),
            None => bail!(Internal, "the offset {offset} of {} is not known", self.name()),
        }
    }

    /// The scalar form of a [pointwise](Class::Pointwise) or [reducing](Class::Reduce) operator.
    pub fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        self.rule()?.expr(inputs)
    }
}
