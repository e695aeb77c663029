//! The kernel that pads a run's inputs and crops its results. All its sizes are arguments, so new ones need no source.

use crate::source::{Source, template};
use crate::{Architecture, Launch};

const THREADS: usize = 256;

/// A copy of a dense matrix of bytes into one whose rows are longer or shorter. Both have under 2³¹ bytes.
#[derive(Clone, Copy)]
pub struct RowCopy {
    /// The source's address. With 0, there is one row, whose source is `pattern` over and over.
    pub from: u64,
    /// The target's address.
    pub to: u64,
    /// How many rows each has.
    pub rows: u32,
    /// Four bytes, the lowest first.
    pub pattern: u32,
    /// The size of a row of the source.
    pub from_bytes: u32,
    /// The size of a row of the target. Beyond the source's, it gets zeros.
    pub to_bytes: u32,
}

impl RowCopy {
    /// How many one launch makes.
    pub const MOST: usize = 8;

    /// The copy in the other direction.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, from_bytes: self.to_bytes, to_bytes: self.from_bytes, ..self }
    }

    /// The kernel, without its [`arguments`](Self::arguments).
    pub fn launch(architecture: &Architecture) -> Option<Launch> {
        let mut source = Source::new("copy_rows", architecture, []);
        source.sizes(&[("THREADS", THREADS), ("MOST_COPIES", Self::MOST)]);
        source.line(template!("indexing/copy_rows.cu"));
        source.launch(0, THREADS, 0)
    }

    /// The number of blocks and the parameter with which it makes `copies`.
    pub fn arguments(copies: &[Self], architecture: &Architecture) -> (u32, Vec<u64>) {
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let mut words = Vec::with_capacity(4 * Self::MOST + 1);
        for &Self { from, to, rows, pattern, from_bytes, to_bytes } in copies {
            words.extend([from, to, pair(rows, pattern), pair(from_bytes, to_bytes)]);
        }
        words.resize(4 * Self::MOST, 0);
        words.push(copies.len() as u64);
        let most_bytes = copies.iter().map(|copy| copy.rows * copy.to_bytes).max().unwrap_or(0) as usize;
        let blocks_each = most_bytes.div_ceil(16 * THREADS).clamp(1, 8 * architecture.multiprocessors);
        ((blocks_each * copies.len()) as u32, words)
    }
}
