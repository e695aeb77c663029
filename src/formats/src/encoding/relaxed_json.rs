//! Turns the relaxed JSON that MIGraphX reads into text that a JSON parser takes.

use std::borrow::Cow;

/// The key of the map that stands for an infinity, whose value is its sign. JSON parsers refuse `1e999`.
pub(crate) const INFINITY_KEY: &str = "$infinity";

/// `text` with its bare words quoted, its `#` and `//` comments blanked, and numbers such as `+1` or `.5` respelt.
///
/// Whatever is wrong is left for the parser to report.
pub fn strict_json(text: &str) -> Cow<'_, str> {
    let mut strict = String::new();
    let mut copied = 0;
    let mut at = 0;
    while at < text.len() {
        let (len, replacement) = token(&text[at..]);
        if let Some(replacement) = replacement {
            strict.push_str(&text[copied..at]);
            strict.push_str(&replacement);
            copied = at + len;
        }
        at += len;
    }
    if copied == 0 { text.into() } else { (strict + &text[copied..]).into() }
}

/// The message of `error` in parsing the [`strict_json`] of `text`, with the line and column that `text` has there.
pub(super) fn describe_json_error(text: &str, error: &serde_json::Error) -> String {
    let message = error.to_string();
    let Some(cause) = message.strip_suffix(&format!(" at line {} column {}", error.line(), error.column()))
    else {
        return message;
    };
    let earlier_lines: usize =
        strict_json(text).split_inclusive('\n').take(error.line() - 1).map(str::len).sum();
    let (mut at, mut remaining) = (0, earlier_lines + error.column());
    while at < text.len() && remaining > 0 {
        let (len, replacement) = token(&text[at..]);
        let strict_len = replacement.map_or(len, |replacement| replacement.len());
        at += if remaining < strict_len { remaining.min(len) } else { len };
        remaining = remaining.saturating_sub(strict_len);
    }
    let lines = text.as_bytes()[..at].split(|&byte| byte == b'\n');
    let (line, column) = lines.fold((0, 0), |(count, _), line| (count + 1, line.len()));
    format!("{cause} at line {line} column {column}")
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-')
}

/// The length of the token that starts `rest`, and what must replace it, if anything.
fn token(rest: &str) -> (usize, Option<String>) {
    match rest.as_bytes() {
        [b',' | b':' | b' ' | b'\t' | b'\r' | b'\n', ..] => (1, None),
        [b'#', ..] | [b'/', b'/', ..] => (rest.find('\n').unwrap_or(rest.len()), Some(" ".into())),
        [b'"', ..] => string(rest),
        [first, ..] if is_in_word(*first) => {
            let len = rest.bytes().position(|byte| !is_in_word(byte)).unwrap_or(rest.len());
            (len, word(&rest[..len]))
        }
        _ => {
            let letter = rest.chars().next().unwrap_or(' ');
            (letter.len_utf8(), letter.is_whitespace().then(|| " ".into()))
        }
    }
}

/// A quoted string, in which tabs and line ends may stand unescaped.
fn string(rest: &str) -> (usize, Option<String>) {
    let mut is_escaped = false;
    let closing = rest.bytes().skip(1).position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    });
    let string = closing.map_or(rest, |inside| &rest[..inside + 2]);
    let escape =
        |letter: char| if letter < ' ' { format!("\\u{:04x}", letter as u32) } else { letter.into() };
    let has_controls = string.bytes().any(|byte| byte < b' ');
    (string.len(), has_controls.then(|| string.chars().map(escape).collect()))
}

fn word(word: &str) -> Option<String> {
    let is_plain_integer =
        word.bytes().all(|byte| byte.is_ascii_digit()) && (word == "0" || !word.starts_with('0'));
    // `nan` and `inf` stay errors, so that a number that was printed into the text does not pass for a name.
    if is_plain_integer || ["null", "true", "false", "nan", "inf"].contains(&word) {
        return None;
    }
    if word.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        return Some(format!("\"{word}\""));
    }
    let respelt = match (word.parse::<i128>(), word.parse::<f64>()) {
        (Ok(integer), _) => integer.to_string(),
        (_, Ok(float)) if float.is_finite() => format!("{float:?}"),
        (_, Ok(float)) if word.contains(|letter: char| letter.is_ascii_digit()) => {
            format!("{{\"{INFINITY_KEY}\":{}}}", float.signum())
        }
        _ => return None,
    };
    (respelt != word).then_some(respelt)
}
