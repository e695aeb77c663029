//! Numbers in kernel source that depend on the sizes of a problem.
//!
//! The generator marks each one. They then become constants, or, where sizes vary between runs, reads of the
//! kernel's parameters, so that problems which differ only in those numbers share one binary.

use std::fmt;

const MARK: char = '\u{1}';

/// Prints as a marked number.
#[derive(Clone, Copy)]
pub(crate) struct Size<T>(pub T);

impl<T: fmt::Display> fmt::Display for Size<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}{}{MARK}", self.0)
    }
}

/// A stride or a divisor. Zero and one stay constants, because they save so much.
pub(crate) fn stride(value: usize) -> String {
    if value <= 1 { value.to_string() } else { Size(value).to_string() }
}

/// `text` with its sizes as constants.
pub(crate) fn inlined(text: &str) -> String {
    text.replace(MARK, "")
}

/// `text` with its sizes read from the first parameter, `first_word` 64-bit words in; and the words to put there.
pub(crate) fn passed(text: &str, first_word: usize) -> Option<(String, Vec<u64>)> {
    let pieces: Vec<&str> = text.split(MARK).collect();
    let mut words = vec![0; (pieces.len() / 2).div_ceil(2).max(1)];
    let mut source = format!("#define SIZE_WORDS {}\n", words.len());
    for (number, pair) in pieces.chunks(2).enumerate() {
        source += pair[0];
        if let Some(size) = pair.get(1) {
            words[number / 2] |= u64::from(size.parse::<i32>().ok()? as u32) << (number % 2 * 32);
            source += &format!("(int)argument_word<{}>()", 8 * first_word + 4 * number);
        }
    }
    Some((source, words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_numbers_become_constants_or_parameters() {
        let text = format!("{} * {} + {} - {}", Size(7), stride(1), stride(9), Size(-2));
        assert_eq!(inlined(&text), "7 * 1 + 9 - -2");
        let (source, words) = passed(&text, 5).unwrap();
        let reads = "(int)argument_word<40>() * 1 + (int)argument_word<44>() - (int)argument_word<48>()";
        assert_eq!(source, format!("#define SIZE_WORDS 2\n{reads}"));
        assert_eq!(words, [9 << 32 | 7, 0xffff_fffe]);
        assert!(passed(&Size(1u64 << 31).to_string(), 0).is_none());
    }
}
