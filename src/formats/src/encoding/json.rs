//! JSON, with the relaxations that MIGraphX allows in attributes: bare words, and `#` or `//` comments.
//!
//! `{"bytes": [..]}` is read straight into bytes: a general JSON tree would take 32 times a weight's size.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use migraphx_ir::{Result, error};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, Serialize, Serializer};
use serde_json::ser::PrettyFormatter;
use serde_json::value::RawValue;

use super::relaxed_json::{INFINITY_KEY, describe_json_error, strict_json};
use super::tree::{MAX_DEPTH, Tree, push};

pub fn decode(text: &str) -> Result<Tree> {
    let strict = strict_json(text);
    let mut parser = serde_json::Deserializer::from_str(&strict);
    // Its own limit is too low for subgraphs 32 deep. The visitor has ours.
    parser.disable_recursion_limit();
    let tree = TreeVisitor::default().deserialize(&mut parser).and_then(|tree| parser.end().map(|()| tree));
    tree.map_err(|cause| match cause.is_eof() {
        true => error!(Invalid, "the JSON is truncated: {}", describe_json_error(text, &cause)),
        false => error!(Invalid, "bad JSON: {}", describe_json_error(text, &cause)),
    })
}

#[derive(Clone, Copy, Default)]
struct TreeVisitor {
    depth: usize,
    /// Whether the value stands under the key "bytes".
    holds_bytes: bool,
}

impl<'de> DeserializeSeed<'de> for TreeVisitor {
    type Value = Tree;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Tree, D::Error> {
        if self.depth >= MAX_DEPTH {
            return Err(de::Error::custom(format_args!("it nests more than {MAX_DEPTH} deep")));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Tree::Float(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Tree, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        let mut bytes = Vec::new();
        while let Some(item) = list.next_element_seed(Self { depth: self.depth + 1, holds_bytes: false })? {
            let added = match self.holds_bytes {
                true => item.integer().and_then(|byte| push(&mut bytes, byte)),
                false => push(&mut items, item),
            };
            added.map_err(de::Error::custom)?;
        }
        if self.holds_bytes {
            Tree::from_bytes(&bytes).map_err(de::Error::custom)
        } else {
            Ok(Tree::List(items))
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = map.next_value_seed(Self { depth: self.depth + 1, holds_bytes: key == "bytes" })?;
            push(&mut entries, (key, value)).map_err(de::Error::custom)?;
        }
        Ok(match entries.as_slice() {
            [(key, Tree::Bytes(_))] if key == "bytes" => entries.remove(0).1,
            [(key, Tree::Int(sign))] if key == INFINITY_KEY => {
                Tree::Float(f64::INFINITY.copysign(*sign as f64))
            }
            _ => Tree::Map(entries),
        })
    }
}

/// A tree in its JSON spelling, with sorted keys.
struct Json<'t>(&'t Tree);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Tree::Null => out.serialize_unit(),
            Tree::Bool(value) => out.serialize_bool(*value),
            Tree::Int(value) => out.serialize_i128(*value),
            Tree::Float(value) if value.is_finite() => out.serialize_f64(*value),
            Tree::Float(value) if value.is_nan() => {
                Err(ser::Error::custom("JSON cannot hold the number NaN"))
            }
            // Infinity has no word, and is spelt as a number that is too large.
            Tree::Float(value) => RawValue::from_string(format!("{}e999", value.signum()))
                .map_err(ser::Error::custom)?
                .serialize(out),
            Tree::Text(text) => out.serialize_str(text),
            Tree::Bytes(literal) => {
                let tensor = literal.fetch().map_err(ser::Error::custom)?;
                out.collect_map([("bytes", tensor.bytes().map_err(ser::Error::custom)?)])
            }
            Tree::List(items) => out.collect_seq(items.iter().map(Json)),
            Tree::Map(entries) => {
                BTreeMap::from_iter(entries.iter().map(|(key, value)| (key, Json(value)))).serialize(out)
            }
        }
    }
}

/// Writes `tree` on one line, or `indented` with one item to a line.
pub fn encode(tree: &Tree, indented: bool, out: &mut dyn Write) -> io::Result<()> {
    if indented {
        let formatter = PrettyFormatter::with_indent(b"    ");
        Ok(Json(tree).serialize(&mut serde_json::Serializer::with_formatter(out, formatter))?)
    } else {
        Ok(serde_json::to_writer(out, &Json(tree))?)
    }
}

/// `text` in quotes. Python reads this form too.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::map;

    #[test]
    fn bare_words_and_comments_are_read() {
        let text = "{axes : [1, -2], # why\n mode: half_pixel, // so\n \"a#b\": \"\\u00e9\\ud83d\\ude00\\n\", x: 1e-2}";
        let expected = map! {"axes": Tree::list([1i64, -2]), "mode": "half_pixel", "a#b": "é😀\n", "x": Tree::Float(0.01)};
        assert_eq!(decode(text).unwrap(), expected);
    }

    #[test]
    fn numbers_may_be_spelt_loosely() {
        let expected =
            [Tree::Int(1), Tree::Int(7), Tree::Float(0.5), Tree::Float(2.0), Tree::Float(-f64::INFINITY)];
        assert_eq!(decode("[+1,\u{a0}007, .5, 2., -1e999]").unwrap(), Tree::list(expected));
        assert_eq!(decode("{bytes: [1, 2.0, true]}").unwrap().bytes().unwrap(), [1, 2, 1]);
    }

    #[test]
    fn infinity_is_written_as_it_is_read() {
        let mut text = Vec::new();
        encode(&map! {"b": Tree::Float(f64::INFINITY), "a": "x"}, false, &mut text).unwrap();
        assert_eq!(text, br#"{"a":"x","b":1e999}"#);
    }

    #[test]
    fn malformed_text_names_its_place() {
        for text in ["{a: 'b'}", "{a: [1,]}", "{_a: 1}", "{a: inf}", "{a: -inf}", "{a: 1} x", "{a 1}"] {
            assert!(decode(text).unwrap_err().to_string().contains("line 1 column"), "{text}");
        }
        for text in ["{\"a\": [1, 2", "{\"a", "{\"a\": -"] {
            assert!(decode(text).unwrap_err().to_string().contains("truncated"), "{text}");
        }
        let misplaced = decode("{first: .5, # note\n second: [word,]}").unwrap_err().to_string();
        assert!(misplaced.ends_with("line 2 column 16"), "{misplaced}");
        assert!(decode(&"[".repeat(100_000)).unwrap_err().to_string().contains("nests"));
    }
}
