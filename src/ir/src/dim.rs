//! Sizes that are constants or integer expressions over bounded symbols.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// A size that is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    /// Symbols of one name are one symbol.
    pub name: Arc<str>,
    /// The least value.
    pub min: i64,
    /// The greatest value.
    pub max: i64,
    /// Values worth optimising for, ascending.
    pub optimals: Arc<[usize]>,
}

/// The values of symbols, by name.
pub type Bindings = BTreeMap<Arc<str>, i64>;

/// An integer polynomial over symbols, quotients, minima and maxima, kept in one canonical form.
///
/// Equal `Dim`s have equal values; unequal ones may too. Arithmetic saturates, so that an absurd size
/// is refused when memory is sought for it. `Ord` is structural and not the order of values.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Const(i64),
    Poly(Arc<Terms>),
}

/// Each product of atoms (sorted; empty for the constant term) with its non-zero coefficient.
type Terms = BTreeMap<Vec<Atom>, i64>;

/// A product of sums is not multiplied out into more terms than this. Their number is exponential in the rank.
const MAX_PRODUCT_TERMS: usize = 256;

/// A factor of one of a [`Dim`]'s terms.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A symbol.
    Symbol(Symbol),
    /// The first over the second, rounded down.
    Quotient(Dim, Dim),
    /// The lesser of the two.
    Min(Dim, Dim),
    /// The greater of the two.
    Max(Dim, Dim),
}

/// The constants of `dims`, if they all are sizes known now.
pub fn fixed_dims(dims: &[Dim]) -> Option<Vec<usize>> {
    dims.iter().map(Dim::as_usize).collect()
}

impl Dim {
    /// The constant 0.
    pub const ZERO: Dim = Dim(Repr::Const(0));
    /// The constant 1.
    pub const ONE: Dim = Dim(Repr::Const(1));

    /// The value, if it is a constant.
    pub fn as_const(&self) -> Option<i64> {
        match self.0 {
            Repr::Const(value) => Some(value),
            Repr::Poly(_) => None,
        }
    }

    /// The value, if it is a constant that is not negative.
    pub fn as_usize(&self) -> Option<usize> {
        usize::try_from(self.as_const()?).ok()
    }

    /// Whether this is the constant `value`.
    pub fn is(&self, value: i64) -> bool {
        self.as_const() == Some(value)
    }

    /// The symbol, if this is one symbol and nothing more.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(symbol) = self.as_atom()? { Some(symbol) } else { None }
    }

    fn as_atom(&self) -> Option<&Atom> {
        let Repr::Poly(terms) = &self.0 else { return None };
        match terms.first_key_value() {
            Some((atoms, 1)) if terms.len() == 1 && atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    /// Whether this is a short sum of products of plain symbols, which stays cheap to compute with.
    pub fn is_simple(&self) -> bool {
        let Repr::Poly(terms) = &self.0 else { return true };
        terms.len() <= 2 && terms.keys().flatten().all(|atom| matches!(atom, Atom::Symbol(_)))
    }

    /// Whether writing this out takes more than `limit` terms and factors. The answer takes no longer than that.
    pub fn is_longer_than(&self, mut limit: usize) -> bool {
        self.spend_length(&mut limit).is_none()
    }

    fn spend_length(&self, budget: &mut usize) -> Option<()> {
        let Repr::Poly(terms) = &self.0 else { return Some(()) };
        for atoms in terms.keys() {
            *budget = budget.checked_sub(1 + atoms.len())?;
            for atom in atoms {
                if let Atom::Quotient(a, b) | Atom::Min(a, b) | Atom::Max(a, b) = atom {
                    a.spend_length(budget).and_then(|()| b.spend_length(budget))?;
                }
            }
        }
        Some(())
    }

    /// The sum of `dims`. Adding them one by one would copy the terms so far each time.
    pub fn sum<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        Dim::from_terms(dims.into_iter().flat_map(Dim::terms))
    }

    /// The product of `dims`; 1 if there are none.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Dim::ONE, |product, dim| product * dim)
    }

    /// A least and a greatest value that this cannot go beyond.
    pub fn bounds(&self) -> (i64, i64) {
        let Repr::Poly(terms) = &self.0 else {
            let value = self.as_const().unwrap_or_default();
            return (value, value);
        };
        // Summing in 128 bits keeps a saturated term from hiding behind one of the other sign.
        const HUGE: i128 = 1 << 100;
        let (low, high) = terms.iter().fold((0i128, 0i128), |sum, (atoms, &coefficient)| {
            let term = atoms.iter().fold((coefficient.into(), coefficient.into()), |product, atom| {
                let (low, high) = atom.bounds();
                corners(product, (low.into(), high.into()), |a, b| a.saturating_mul(b).clamp(-HUGE, HUGE))
            });
            (sum.0 + term.0, sum.1 + term.1)
        });
        (saturate(low), saturate(high))
    }

    /// Whether some values of the symbols could make the two equal.
    pub fn may_equal(&self, other: &Dim) -> bool {
        if self == other {
            return true;
        }
        let (low, high) = (self - other).bounds();
        low <= 0 && 0 <= high
    }

    /// Whether this is at most `other` for all values of the symbols.
    pub fn never_exceeds(&self, other: &Dim) -> bool {
        let within_maximum = || matches!(other.as_atom(), Some(Atom::Max(a, b)) if self.never_exceeds(a) || self.never_exceeds(b));
        let over_minimum = || matches!(self.as_atom(), Some(Atom::Min(a, b)) if a.never_exceeds(other) || b.never_exceeds(other));
        self.bounds().1 <= other.bounds().0
            || (other - self).bounds().0 >= 0
            || within_maximum()
            || over_minimum()
    }

    /// The lesser of the two.
    #[must_use]
    pub fn lesser(&self, other: &Dim) -> Dim {
        match () {
            () if self.never_exceeds(other) => self.clone(),
            () if other.never_exceeds(self) => other.clone(),
            () => Atom::Min(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    /// The greater of the two.
    #[must_use]
    pub fn greater(&self, other: &Dim) -> Dim {
        match () {
            () if other.never_exceeds(self) => self.clone(),
            () if self.never_exceeds(other) => other.clone(),
            () => Atom::Max(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    /// The size that two sizes broadcast to: the greater, except that 0 and 1 give 0.
    #[must_use]
    pub fn broadcast_with(&self, other: &Dim) -> Dim {
        if !(self.may_be_zero_while_one(other) || other.may_be_zero_while_one(self)) {
            return self.greater(other);
        }
        // Broadcasting again with the same size changes nothing, and must not lengthen the expression.
        if self.is_broadcast_of(other) {
            return self.clone();
        }
        if other.is_broadcast_of(self) {
            return other.clone();
        }
        self.broadcast_formula(other)
    }

    fn broadcast_formula(&self, other: &Dim) -> Dim {
        let (first, second) = (self.min(other).clone(), self.max(other).clone());
        let neither_is_zero = Atom::Min(Atom::Min(first.clone(), second.clone()).into(), Dim::ONE);
        Dim::from(Atom::Max(first, second)) * Dim::from(neither_is_zero)
    }

    /// Whether this is `size`, or came from it by [`broadcast_with`](Self::broadcast_with).
    fn is_broadcast_of(&self, size: &Dim) -> bool {
        let comes_from_size = |atom: &Atom| match atom {
            Atom::Max(a, b) => {
                *self == a.broadcast_formula(b) && (a.is_broadcast_of(size) || b.is_broadcast_of(size))
            }
            _ => false,
        };
        self == size || self.terms().keys().flatten().any(comes_from_size)
    }

    /// Whether this may be 0 in a run in which `other` is 1.
    fn may_be_zero_while_one(&self, other: &Dim) -> bool {
        // Bounds cannot see that `n` and `min(n, 512)` are 0 together, but putting in the symbol's value can.
        let allows = |symbol: &Dim, value: i64, dependent: &Dim, wanted: i64| {
            let Some(symbol) = symbol.as_symbol() else { return true };
            dependent.bind(&Bindings::from([(symbol.name.clone(), value)])).may_equal(&wanted.into())
        };
        self.may_equal(&Dim::ZERO)
            && other.may_equal(&Dim::ONE)
            && (other - self).may_equal(&Dim::ONE)
            && allows(self, 0, other, 1)
            && allows(other, 1, self, 0)
    }

    /// 1 where this is positive, else 0.
    #[must_use]
    pub fn is_positive(&self) -> Dim {
        self.greater(&Dim::ZERO).lesser(&Dim::ONE)
    }

    /// 1 where the two are equal, else 0.
    #[must_use]
    pub fn is_equal(&self, other: &Dim) -> Dim {
        Dim::ONE - (self - other).greater(&(other - self)).is_positive()
    }

    /// `then` where this is 1, `otherwise` where it is 0.
    #[must_use]
    pub fn choose(&self, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        self * then + (Dim::ONE - self) * otherwise
    }

    /// The quotient rounded down. Dividing by zero gives zero.
    #[must_use]
    pub fn div_floor(&self, divisor: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return saturate(floor_quotient(a.into(), b.into())).into();
        }
        if divisor.is(0) {
            return Dim::ZERO;
        }
        let (mut whole, mut rest) = (Terms::new(), self.terms());
        if let [(factors, scale)] = Vec::from_iter(divisor.terms()).as_slice() {
            // Terms that a one-term divisor divides exactly move out of the quotient.
            rest.retain(|atoms, coefficient| {
                let exact = coefficient.checked_rem(*scale) == Some(0);
                let quotient = without_factors(atoms, factors).filter(|_| exact);
                quotient.map(|atoms| whole.insert(atoms, *coefficient / scale)).is_none()
            });
        } else if let Some(quotient) = self.multiple_of(divisor) {
            return quotient;
        }
        let rest = Dim::from_terms(rest);
        let quotient = Atom::Quotient(rest.clone(), divisor.clone());
        let remainder = match quotient.bounds() {
            _ if rest.is(0) => Dim::ZERO,
            (low, high) if low == high => low.into(),
            _ => quotient.into(),
        };
        Dim::from_terms(whole) + remainder
    }

    /// What `divisor` must be multiplied by to give this, if long division leaves no remainder.
    fn multiple_of(&self, divisor: &Dim) -> Option<Dim> {
        // By degree first, so that the leading term of a product is the product of the leading terms.
        let leading = |dim: &Dim| dim.terms().into_iter().max_by_key(|(atoms, _)| atoms.len());
        let (factors, scale) = leading(divisor)?;
        let (mut quotient, mut rest) = (Dim::ZERO, self.clone());
        for _ in 0..self.terms().len() {
            let Some((atoms, coefficient)) = leading(&rest) else { break };
            let times = coefficient.checked_div(scale).filter(|times| times * scale == coefficient)?;
            let term = Dim::from_terms([(without_factors(&atoms, &factors)?, times)]);
            (quotient, rest) = (quotient + &term, rest - term * divisor);
        }
        rest.is(0).then_some(quotient)
    }

    /// The quotient by a positive `divisor`, rounded up.
    #[must_use]
    pub fn div_ceil(&self, divisor: &Dim) -> Dim {
        (self + divisor - 1).div_floor(divisor)
    }

    /// Replaces the symbols that `bindings` names by their values.
    #[must_use]
    pub fn bind(&self, bindings: &Bindings) -> Dim {
        self.replace(&|symbol| bindings.get(&symbol.name).map(|&value| value.into()))
    }

    /// The value when every symbol has a modest size above 1. It orders symbolic strides.
    pub fn typical(&self) -> i64 {
        let value = self.replace(&|symbol| Some(symbol.max.min(1024).max(symbol.min).into()));
        value.as_const().unwrap_or_default()
    }

    /// Adds the symbols that this depends on to `symbols`.
    pub fn collect_symbols(&self, symbols: &mut BTreeSet<Symbol>) {
        let Repr::Poly(terms) = &self.0 else { return };
        for atom in terms.keys().flatten() {
            match atom {
                Atom::Symbol(symbol) => {
                    symbols.insert(symbol.clone());
                }
                Atom::Quotient(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.collect_symbols(symbols);
                    b.collect_symbols(symbols);
                }
            }
        }
    }

    /// This size with each symbol replaced by what `value_of` gives for it, if anything.
    pub fn replace(&self, value_of: &dyn Fn(&Symbol) -> Option<Dim>) -> Dim {
        let Repr::Poly(terms) = &self.0 else { return self.clone() };
        let replace = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => value_of(symbol).unwrap_or_else(|| atom.clone().into()),
            Atom::Quotient(a, b) => a.replace(value_of).div_floor(&b.replace(value_of)),
            Atom::Min(a, b) => a.replace(value_of).lesser(&b.replace(value_of)),
            Atom::Max(a, b) => a.replace(value_of).greater(&b.replace(value_of)),
        };
        // Constants are added at once, which needs no allocation. They are all that is left once a run has begun.
        let (mut constant, mut symbolic) = (Dim::ZERO, Vec::new());
        for (atoms, &coefficient) in terms.iter() {
            match atoms.iter().fold(Dim::from(coefficient), |product, atom| product * replace(atom)) {
                term @ Dim(Repr::Const(_)) => constant = constant + term,
                term => symbolic.push(term),
            }
        }
        if symbolic.is_empty() { constant } else { Dim::sum(symbolic.iter().chain([&constant])) }
    }

    /// Each product of atoms in this sum, with its coefficient.
    pub fn terms(&self) -> Terms {
        match &self.0 {
            Repr::Const(0) => Terms::new(),
            Repr::Const(value) => Terms::from([(Vec::new(), *value)]),
            Repr::Poly(terms) => (**terms).clone(),
        }
    }

    fn from_terms(terms: impl IntoIterator<Item = (Vec<Atom>, i64)>) -> Dim {
        let mut sum = Terms::new();
        for (atoms, coefficient) in terms {
            let total = sum.entry(atoms).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        match sum.last_key_value() {
            None => Dim::ZERO,
            Some((atoms, &value)) if atoms.is_empty() => value.into(),
            Some(_) => Dim(Repr::Poly(Arc::new(sum))),
        }
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (self.as_const(), other.as_const()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            _ => Dim::from_terms(self.terms().into_iter().chain(other.terms())),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        self.plus(&-other)
    }

    fn times(&self, other: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            return a.saturating_mul(b).into();
        }
        let (left, right) = (self.terms(), other.terms());
        if left.len().min(right.len()) > 1 && left.len() * right.len() > MAX_PRODUCT_TERMS {
            // A quotient by 1 has the same value, but counts as a single factor.
            let unexpanded = |sum: &Dim| Dim::from(Atom::Quotient(sum.clone(), Dim::ONE));
            return unexpanded(self).times(&unexpanded(other));
        }
        Dim::from_terms(left.iter().flat_map(|(a, scale)| {
            right.iter().map(move |(b, coefficient)| {
                let mut atoms = [a.as_slice(), b].concat();
                atoms.sort();
                (atoms, scale.saturating_mul(*coefficient))
            })
        }))
    }
}

impl Atom {
    fn bounds(&self) -> (i64, i64) {
        let pair = |a: &Dim, b: &Dim, bound: fn(i64, i64) -> i64| {
            let (a, b) = (a.bounds(), b.bounds());
            (bound(a.0, b.0), bound(a.1, b.1))
        };
        match self {
            Self::Symbol(symbol) => (symbol.min, symbol.max),
            Self::Min(a, b) => pair(a, b, i64::min),
            Self::Max(a, b) => pair(a, b, i64::max),
            Self::Quotient(a, b) => {
                let widen = |(low, high): (i64, i64)| (i128::from(low), i128::from(high));
                let (a, b) = (widen(a.bounds()), widen(b.bounds()));
                let largest = a.0.abs().max(a.1.abs());
                let (low, high) = match () {
                    () if b.0 > 0 || b.1 < 0 => corners(a, b, floor_quotient),
                    () if a.0 >= 0 && b.0 >= 0 => (0, largest),
                    () => (-largest, largest),
                };
                (saturate(low), saturate(high))
            }
        }
    }
}

fn saturate(value: i128) -> i64 {
    value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn floor_quotient(a: i128, b: i128) -> i128 {
    match b {
        0 => 0,
        1.. => a.div_euclid(b),
        _ => (-a).div_euclid(-b),
    }
}

/// The range of a function that is monotonic in each of two ranged arguments.
fn corners(a: (i128, i128), b: (i128, i128), f: impl Fn(i128, i128) -> i128) -> (i128, i128) {
    let values = [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)];
    values.iter().fold((i128::MAX, i128::MIN), |(low, high), &value| (low.min(value), high.max(value)))
}

fn without_factors(atoms: &[Atom], factors: &[Atom]) -> Option<Vec<Atom>> {
    let mut rest = atoms.to_vec();
    for factor in factors {
        rest.remove(rest.iter().position(|atom| atom == factor)?);
    }
    Some(rest)
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Dim::from_terms([(vec![atom], 1)])
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Atom::Symbol(symbol).into()
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Dim(Repr::Const(value))
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident $body:ident),+) => {$(
        impl<T: Into<Dim>> $operator<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$body(&other.into())
            }
        }

        impl<T: Into<Dim>> $operator<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$body(&other.into())
            }
        }
    )+};
}

arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times(&Dim::from(-1))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Repr::Poly(terms) = &self.0 else {
            return write!(f, "{}", self.as_const().unwrap_or_default());
        };
        for (index, (atoms, &coefficient)) in terms.iter().rev().enumerate() {
            match (coefficient < 0, index) {
                (true, _) => f.write_str("-")?,
                (false, 1..) => f.write_str("+")?,
                (false, 0) => {}
            }
            let scale = Some(coefficient.unsigned_abs()).filter(|&scale| scale != 1 || atoms.is_empty());
            let factors = scale.map(|scale| scale.to_string()).into_iter();
            let factors = factors.chain(atoms.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => symbol.name.to_string(),
                Atom::Quotient(a, b) => format!("div({a}, {b})"),
                Atom::Min(a, b) => format!("min({a}, {b})"),
                Atom::Max(a, b) => format!("max({a}, {b})"),
            }));
            f.write_str(&factors.collect::<Vec<_>>().join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
