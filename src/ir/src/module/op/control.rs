//! Operators that run other modules, or give symbols their values.
//!
//! A body reads nothing but its parameters: values from outside it are further inputs of the operator.

use std::ops::Deref;
use std::sync::Arc;

use super::rules::exactly;
use super::{Class, Declared, Rule};
use crate::{Bindings, DType, Dim, Module, Op, Result, Shape, Symbol, Value, bail, ensure};

/// A module that an operator runs. Two are equal only if they are the same one.
#[derive(Clone, Debug)]
pub struct Body(pub Arc<Module>);

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for Body {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.0
    }
}

impl Body {
    /// The shapes of its results, which are dense and row-major.
    pub fn result_shapes(&self) -> Vec<Shape> {
        self.outputs().iter().map(|&id| self[id].shape.standard()).collect()
    }

    fn accepts(&self, inputs: &[Shape]) -> Result<()> {
        let parameters: Vec<Shape> =
            self.parameters().map(|(_, parameter)| parameter.shape.clone()).collect();
        ensure!(may_agree(&parameters, inputs), "{} takes {parameters:?}, not {inputs:?}", self.name());
        Ok(())
    }
}

fn may_agree(a: &[Shape], b: &[Shape]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.dtype() == b.dtype() && a.may_have_dims(b.dims()))
}

macro_rules! control_operators {
    ($($type:ident = $name:literal),+) => {$(
        impl Declared for $type {
            fn name(&self) -> &'static str {
                $name
            }

            fn class(&self) -> Class {
                Class::Control
            }

            fn named() -> Vec<Self> {
                Vec::new()
            }

            fn attributes(&self) -> Vec<(&'static str, Value)> {
                let names = self.bound().iter().map(|symbol| Value::Text(symbol.name.to_string()));
                Vec::from_iter((names.len() > 0).then(|| ("binds", Value::List(names.collect()))))
            }
        }

        impl $type {
            fn bound(&self) -> &[Symbol] {
                &self.binds
            }
        }
    )+};
}

control_operators!(BindSizes = "bind_sizes", If = "if", While = "while");

/// Gives symbols their values: the elements of its one integer input, or without an input `values`.
///
/// Each is clamped to its symbol's range. The result is an empty tuple.
#[derive(Clone, Debug, PartialEq)]
pub struct BindSizes {
    /// The symbols.
    pub binds: Vec<Symbol>,
    /// Expressions over symbols that are bound already.
    pub values: Vec<Dim>,
}

impl Rule for BindSizes {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let count = match inputs {
            [] => Dim::from(self.values.len()),
            [x] if !x.dtype().is_float() => x.elements(),
            _ => bail!(Invalid, "takes one integer input at most, not {inputs:?}"),
        };
        ensure!(count == self.binds.len().into(), "{count} values do not match {} symbols", self.binds.len());
        Ok(Shape::tuple(Vec::new()))
    }
}

operator! {
    /// Fails the run unless a condition on sizes holds. It has no inputs, and its result is an empty tuple.
    struct Assert = "assert", Control {
        /// Positive where the run may go on.
        condition: Dim = Dim::ONE,
        /// What the error says.
        message: String = String::new(),
        /// The offending values, which the error shows after the message.
        shown: Vec<Dim> = Vec::new(),
    }
}

impl Assert {
    /// Fails unless the condition holds with these values for its symbols.
    pub fn check(&self, bindings: &Bindings) -> Result<()> {
        if self.condition.bind(bindings).bounds().0 > 0 {
            return Ok(());
        }
        let shown: Vec<Dim> = self.shown.iter().map(|value| value.bind(bindings)).collect();
        match shown.as_slice() {
            [] => bail!(Invalid, "{}", self.message),
            [value] => bail!(Invalid, "{}, not {value}", self.message),
            values => bail!(Invalid, "{}, not {values:?}", self.message),
        }
    }
}

impl Rule for Assert {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [] = exactly(inputs)?;
        Ok(Shape::tuple(Vec::new()))
    }
}

/// Runs a segment: instructions whose sizes are all known when it starts. Gives a tuple.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The segment.
    pub body: Body,
}

impl Declared for Call {
    fn name(&self) -> &'static str {
        "call"
    }

    fn class(&self) -> Class {
        Class::Control
    }

    fn named() -> Vec<Self> {
        Vec::new()
    }
}

impl Rule for Call {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        self.body.accepts(inputs)?;
        Ok(Shape::tuple(self.body.result_shapes()))
    }
}

/// (condition, the first branch's inputs…, the second's…): runs the first if the condition is not zero, else
/// the second. Gives a tuple.
#[derive(Clone, Debug, PartialEq)]
pub struct If {
    /// The two branches.
    pub branches: [Body; 2],
    /// The results' shapes.
    pub results: Vec<Shape>,
    /// The sizes in `results` that only the run decides.
    pub binds: Vec<Symbol>,
}

impl Rule for If {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let Some((condition, rest)) = inputs.split_first() else { bail!(Invalid, "needs a condition") };
        ensure!(
            condition.elements().may_equal(&Dim::ONE),
            "the condition must have one element, not {:?}",
            condition.dims()
        );
        let (first, second) = rest.split_at(self.branches[0].parameters().count().min(rest.len()));
        for (branch, inputs) in self.branches.iter().zip([first, second]) {
            branch.accepts(inputs)?;
            let given = branch.result_shapes();
            ensure!(
                may_agree(&given, &self.results),
                "{} gives {given:?}, not {:?}",
                branch.name(),
                self.results
            );
        }
        Ok(Shape::tuple(self.results.clone()))
    }
}

/// (trip count, condition, carried values…, further inputs…): ONNX's Loop. Gives a tuple.
///
/// The body takes the iteration's number, the condition, the carried values and the further inputs. It gives the
/// condition, the carried values and its scan values. The results are the last carried values, then each scan
/// value stacked along a new first axis that has one row for each iteration that ran.
///
/// The body of a *counted* loop gives no condition, so the inputs alone decide how often it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct While {
    /// One iteration.
    pub body: Body,
    /// How many values are carried from one iteration to the next.
    pub carried: usize,
    /// The results' shapes.
    pub results: Vec<Shape>,
    /// The sizes in `results` and in the body's parameters that only the run decides.
    pub binds: Vec<Symbol>,
}

impl While {
    /// Whether the body's first result is a condition, which a counted loop lacks.
    pub fn has_condition(&self) -> bool {
        self.body.outputs().len() > self.results.len()
    }
}

impl Rule for While {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let scalars = [Shape::scalar(DType::I64), Shape::scalar(DType::Bool)];
        ensure!(
            inputs.len() >= 2 + self.carried && inputs[..2] == scalars,
            "needs a trip count, a condition and the carried values"
        );
        self.body.accepts(inputs)?;
        let given = self.body.result_shapes();
        let conditions = usize::from(self.has_condition());
        let fed_back: Vec<Shape> = self
            .body
            .parameters()
            .map(|(_, input)| input.shape.clone())
            .take(2 + self.carried)
            .skip(2 - conditions)
            .collect();
        // The sizes of a carried value may change from one iteration to the next.
        let alike = |(a, b): (&Shape, &Shape)| a.dtype() == b.dtype() && a.rank() == b.rank();
        let fits = given.len() == conditions + self.results.len()
            && given.len() >= fed_back.len()
            && given.iter().zip(&fed_back).all(alike);
        ensure!(fits, "{} gives {given:?}, which does not start with {fed_back:?}", self.body.name());
        Ok(Shape::tuple(self.results.clone()))
    }
}

impl Op {
    /// The modules that it runs.
    pub fn bodies(&self) -> &[Body] {
        match self {
            Op::Call(Call { body }) | Op::While(While { body, .. }) => std::slice::from_ref(body),
            Op::If(If { branches, .. }) => branches,
            _ => &[],
        }
    }

    /// [`bodies`](Self::bodies), to be replaced by others with the same parameters and results.
    pub fn bodies_mut(&mut self) -> &mut [Body] {
        match self {
            Op::Call(Call { body }) | Op::While(While { body, .. }) => std::slice::from_mut(body),
            Op::If(If { branches, .. }) => branches,
            _ => &mut [],
        }
    }

    /// Whether it must run even if nothing reads its result.
    pub fn has_side_effect(&self) -> bool {
        matches!(self, Op::Assert(_)) || !self.bound_symbols().is_empty()
    }

    /// The symbols that it gives values to.
    pub fn bound_symbols(&self) -> &[Symbol] {
        match self {
            Op::BindSizes(op) => op.bound(),
            Op::If(op) => op.bound(),
            Op::While(op) => op.bound(),
            _ => &[],
        }
    }
}
