//! The values that flags take.

use std::str::FromStr;

use log::LevelFilter;
use migraphx::Dimension;
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Result, usage};

/// A value, or what is wrong with its text.
pub type Parsed<T> = std::result::Result<T, String>;

pub fn size<T: FromStr>(word: &str) -> Parsed<T> {
    word.parse().map_err(|_| format!("expected a whole number, not '{word}'"))
}

pub fn count(word: &str) -> Parsed<usize> {
    match size(word)? {
        0 => Err("must be at least 1".into()),
        count => Ok(count),
    }
}

pub fn tolerance(word: &str) -> Parsed<f64> {
    match word.parse() {
        Ok(bound) if bound >= 0.0 => Ok(bound),
        _ => Err("expected a number from 0 up".into()),
    }
}

pub fn log_level(word: &str) -> Parsed<LevelFilter> {
    let named = ["none", "error", "warn", "info", "debug", "trace"].iter().position(|&name| name == word);
    let number = named.or(word.parse().ok());
    number.and_then(|number| LevelFilter::iter().nth(number)).ok_or_else(|| "unknown level".into())
}

/// The `@name value...` groups among the `words` of `flag`.
pub fn named<T>(
    flag: &str,
    words: &[String],
    parse: impl Fn(&[String]) -> Parsed<T>,
) -> Result<Vec<(String, T)>> {
    let parse_group = |group: &[String]| match group[0].strip_prefix('@') {
        Some(_) if group.len() == 1 => Err(format!("{} needs a value", group[0])),
        Some(name) => Ok((name.to_owned(), parse(&group[1..])?)),
        None => Err(format!("expected @name, not {}", group[0])),
    };
    let groups = words.chunk_by(|_, next| !next.starts_with('@'));
    groups.map(parse_group).collect::<Parsed<_>>().map_err(|problem| usage!("{flag}: {problem}"))
}

/// `{min:1, max:8, optimals:[2,4]}`. MIGraphX 2.16 puts the bounds inside a `range`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Range {
    min: Option<usize>,
    max: Option<usize>,
    #[serde(default)]
    optimals: Vec<usize>,
    range: Option<Box<Range>>,
}

fn size_or_range(value: Value) -> Parsed<Dimension> {
    if !value.is_object() {
        return size(&value.to_string()).map(Dimension::fixed);
    }
    let mut outer = Range::deserialize(value).map_err(|cause| cause.to_string())?;
    if let Some(inner) = outer.range.take() {
        outer.min = inner.min.or(outer.min);
        outer.max = inner.max.or(outer.max);
        outer.optimals.extend(inner.optimals);
    }
    let Range { min: Some(min), max: Some(max), mut optimals, .. } = outer else {
        return Err("a range needs min and max".into());
    };
    if min > max {
        return Err(format!("min {min} is above max {max}"));
    }
    optimals.sort_unstable();
    optimals.dedup();
    Ok(Dimension { min, max, optimals })
}

/// A list of sizes and ranges in square brackets, or one without them.
pub fn dimensions(text: &str) -> Parsed<Vec<Dimension>> {
    match serde_json::from_str(&migraphx::graph::strict_json(text)) {
        Ok(Value::Array(items)) => items.into_iter().map(size_or_range).collect(),
        Ok(only) => Ok(vec![size_or_range(only)?]),
        Err(cause) => Err(format!("{text} is not a size, a range or a list of them: {cause}")),
    }
}

pub fn dimension(text: &str) -> Parsed<Dimension> {
    let [range] = dimensions(text)?.try_into().map_err(|_| format!("expected one dimension, not {text}"))?;
    Ok(range)
}

pub fn compile_mode(word: &str) -> Parsed<i8> {
    match word.to_lowercase().as_str() {
        "eager" => Ok(0),
        "balanced" => Ok(50),
        "max" => Ok(100),
        number => {
            let mode = number.parse().ok().filter(|mode| (0..=100).contains(mode));
            mode.ok_or_else(|| "expected eager, balanced, max, or 0 to 100".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_range() {
        for text in [
            "{min:1, max:8, optimals:[4,2]}",
            "[{range:{min:01, max:+8}, optimals:[2, 4]}]",
            r#" { "max" : 8 , "min" : 1 , "optimals" : [2,4,4] } "#,
        ] {
            assert_eq!(dimension(text), Ok(Dimension { min: 1, max: 8, optimals: vec![2, 4] }), "{text}");
        }
        assert_eq!(dimensions("[3, {min:5,max:5}]"), Ok(vec![Dimension::fixed(3), Dimension::fixed(5)]));
    }

    #[test]
    fn malformed_text_names_its_fault() {
        for (text, fault) in [
            ("{min:1}", "needs min and max"),
            ("{min:2, max:1}", "above max"),
            ("{min:1, most:2}", "unknown field `most`"),
            ("{min:1, max:2", "EOF"),
            ("[1,]", "trailing comma"),
            ("-1", "whole number"),
            ("[1] 2", "trailing characters"),
            ("[1, 2]", "one dimension"),
        ] {
            assert!(dimension(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
