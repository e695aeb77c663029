//! Sizes that users write as expressions, such as `3*n + 1`.
//!
//! A variable's symbol is named by its full text, `n(constraints={[1..8]}, optimals={2, 4})`. So a printed size can be
//! read back, and variables of one name with different ranges stay apart.

use std::collections::BTreeSet;

use migraphx_ir::{Dim, Result, Symbol, bail, ensure, error};

const CONSTRAINTS: &str = "(constraints={[";
/// Products multiply out, and brackets nest on the stack.
const MAX_TEXT_BYTES: usize = 1 << 10;
const MAX_ATOMS: usize = 1 << 10;

/// The variable `name`, which lies in `min..=max`.
pub fn variable(name: &str, [min, max]: [i64; 2], optimals: &[usize]) -> Result<Dim> {
    ensure!(min <= max, "{name} has the empty range {min}..{max}");
    let preferred = match Vec::from_iter(optimals.iter().map(usize::to_string)).join(", ") {
        list if list.is_empty() => list,
        list => format!(", optimals={{{list}}}"),
    };
    let name = format!("{name}{CONSTRAINTS}{min}..{max}]}}{preferred})").into();
    Ok(Symbol { name, min, max, optimals: optimals.into() }.into())
}

/// Whether `size` has symbols, and all are users' variables.
pub fn is_symbolic(size: &Dim) -> bool {
    let mut symbols = BTreeSet::new();
    size.collect_symbols(&mut symbols);
    !symbols.is_empty() && symbols.iter().all(|symbol| symbol.name.contains(CONSTRAINTS))
}

/// The size that `text` gives. `known` has the variables that it may name alone; any other is at least 1.
pub fn parse(text: &str, known: &dyn Fn(&str) -> Option<Result<Dim>>) -> Result<Dim> {
    ensure!(text.len() <= MAX_TEXT_BYTES, "an expression is longer than {MAX_TEXT_BYTES} bytes");
    let mut parser = Parser { rest: text, known };
    let size = parser.sum().and_then(|size| match parser.rest.trim() {
        "" => Ok(size),
        rest => bail!(Invalid, "expected an operator at {rest:?}"),
    });
    size.map_err(|error| error.context(format_args!("the expression {text:?}")))
}

struct Parser<'a> {
    rest: &'a str,
    known: &'a dyn Fn(&str) -> Option<Result<Dim>>,
}

impl<'a> Parser<'a> {
    fn accept(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.accept(token), "expected {token} at {:?}", self.rest);
        Ok(())
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let end = rest.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let word;
        (word, self.rest) = rest.split_at(end.unwrap_or(rest.len()));
        word
    }

    fn number(&mut self) -> Result<i64> {
        let at = self.rest;
        self.word().parse().map_err(|_| error!(Invalid, "expected a number at {at:?}"))
    }

    fn sum(&mut self) -> Result<Dim> {
        let mut sum = self.product()?;
        loop {
            if self.accept("+") {
                sum = sum + self.product()?;
            } else if self.accept("-") {
                sum = sum - self.product()?;
            } else {
                return Ok(sum);
            }
        }
    }

    fn product(&mut self) -> Result<Dim> {
        let mut product = self.factor()?;
        loop {
            if self.accept("*") {
                product = product * self.factor()?;
            } else if self.accept("/") {
                product = quotient(&product, &self.factor()?)?;
            } else {
                return Ok(product);
            }
            ensure!(!product.is_longer_than(MAX_ATOMS), "it has too many terms");
        }
    }

    fn factor(&mut self) -> Result<Dim> {
        if self.accept("-") {
            return Ok(Dim::ZERO - self.factor()?);
        }
        if self.accept("(") {
            return self.sum().and_then(|size| self.expect(")").map(|()| size));
        }
        if !self.rest.trim_start().starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_') {
            return self.number().map(Dim::from);
        }
        let name = self.word();
        if self.accept(CONSTRAINTS) {
            return self.constrained(name);
        }
        if !self.accept("(") {
            return (self.known)(name).unwrap_or_else(|| variable(name, [1, i64::MAX], &[]));
        }
        let (a, (), b, ()) = (self.sum()?, self.expect(",")?, self.sum()?, self.expect(")")?);
        match name {
            "div" => quotient(&a, &b),
            "min" => Ok(a.lesser(&b)),
            "max" => Ok(a.greater(&b)),
            _ => bail!(Invalid, "there is no function {name}"),
        }
    }

    /// What follows the start of a variable's constraints.
    fn constrained(&mut self, name: &str) -> Result<Dim> {
        let (min, (), max, ()) = (self.number()?, self.expect("..")?, self.number()?, self.expect("]}")?);
        let mut optimals = BTreeSet::new();
        if self.accept(",") {
            self.expect("optimals={")?;
            while !self.accept("}") {
                optimals.insert(self.number()? as usize);
                self.accept(",");
            }
        }
        self.expect(")")?;
        variable(name, [min, max], &Vec::from_iter(optimals))
    }
}

fn quotient(dividend: &Dim, divisor: &Dim) -> Result<Dim> {
    ensure!(divisor.bounds().0 > 0, "the divisor {divisor} may not be positive");
    Ok(dividend.div_floor(divisor))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Dim> {
        parse(text, &|name| (name == "n").then(|| variable(name, [1, 8], &[2, 4])))
    }

    #[test]
    fn bounds_follow_from_the_variables() {
        for (text, bounds) in
            [("n * 3 + 1", (4, 25)), ("2*(n+1)", (4, 18)), ("(n + 1)/2", (1, 4)), ("-1 + 4", (3, 3))]
        {
            assert_eq!(read(text).unwrap().bounds(), bounds, "{text}");
        }
    }

    #[test]
    fn a_printed_size_reads_back_without_its_variables() {
        let size = read("max(n/2, 3) * m - n").unwrap();
        assert!(is_symbolic(&size));
        assert_eq!(parse(&size.to_string(), &|_| None).unwrap(), size);
    }

    #[test]
    fn what_is_no_expression_is_refused() {
        for text in ["", "n +", "batch.size", "(n", "n / 0", "f(n, 1)", "n(constraints={[8..1]})"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
