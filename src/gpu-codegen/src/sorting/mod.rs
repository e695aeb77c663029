//! Sorting and compaction, and the operators that are made of them.

pub(crate) mod sample;
pub(crate) mod selection;
pub(crate) mod suppression;

use migraphx_ir::DType;

use crate::source::{NARROW_INDEX_LIMIT, Pointer, Sequence, emit, template};

/// The threads of a block that sorts a whole tile, each with two items.
const SORTING_THREADS: usize = 1024;
/// How many runs one pass merges.
const WAYS: usize = 8;

/// Sorts lines of items by key, and equal keys by position. Blocks sort tiles, and passes then merge the runs.
pub(crate) struct Sort<'a> {
    pub lines: usize,
    pub len: usize,
    /// Only so many of each line's first items are wanted.
    pub kept: usize,
    /// Whether keys have 64 bits, and not 32.
    pub is_wide: bool,
    /// The body of `Key key_of(buffers, line, at)`.
    pub key: &'a str,
    /// Statements that may order the items `a` and `b`, whose keys are equal, by returning whether `a` is first.
    pub tie_break: &'a str,
    /// What those two need: types, pointers of those types, and functions.
    pub declarations: &'a str,
    pub pointers: &'a [&'a Pointer],
    pub functions: &'a str,
}

/// The result of a [`Sort`], in the workspace.
pub(crate) struct Sorted {
    /// Is called `sorted`.
    pub items: Pointer,
    /// The items from one line to the next.
    pub pitch: usize,
    /// `Key`, `Item` and `order_key`.
    pub declarations: String,
}

/// Whether `order_key` of a `dtype` needs 64 bits.
fn has_wide_keys(dtype: DType) -> bool {
    dtype.size() > 4
}

impl<'a> Sort<'a> {
    /// Of whole lines, with 32-bit keys.
    pub fn new(lines: usize, len: usize, key: &'a str) -> Self {
        Self {
            lines,
            len,
            kept: len,
            is_wide: false,
            key,
            tie_break: "",
            declarations: "",
            pointers: &[],
            functions: "",
        }
    }

    pub fn add_to(&self, sequence: &mut Sequence) -> Option<Sorted> {
        let tile = self.len.next_power_of_two().clamp(2, 2 * SORTING_THREADS);
        // After each kernel: how many runs a line has, and the items of each.
        let mut passes = vec![(self.len.div_ceil(tile), tile.min(self.kept))];
        while let Some(&(runs @ 2.., items)) = passes.last() {
            passes.push((runs.div_ceil(WAYS), (items * WAYS.min(runs)).min(self.kept)));
        }
        let most_items = passes.iter().map(|(runs, items)| runs * items).max()?.checked_mul(self.lines)?;
        if most_items.max(self.len) >= NARROW_INDEX_LIMIT {
            return None;
        }
        let (key, item_bytes) = if self.is_wide { ("u64", 16) } else { ("u32", 8) };
        let items = format!("typedef {key} Key;\n{}", template!("sorting/item.cuh"));
        let declarations = format!("{items}\n{}", self.declarations);
        let functions = format!(
            "{}\nDEVICE bool precedes(const Buffers& buffers, Item a, Item b) {{\n\
             if (a.key != b.key) return a.key < b.key;\n{}\nreturn a.position < b.position;\n}}",
            self.functions, self.tie_break
        );

        let mut runs = sequence.reserve("runs", "Item", most_items, item_bytes)?;
        let mut source = sequence.kernel("sort_tiles", &declarations, &[self.pointers, &[&runs]].concat())?;
        source.sizes(&[("MOST_THREADS", SORTING_THREADS)]);
        source.varying(&[
            ("LENGTH", self.len),
            ("TILE", tile),
            ("TILES", passes[0].0),
            ("KEPT", passes[0].1),
        ]);
        source.line(&functions);
        emit!(source, "DEVICE Key key_of(const Buffers& buffers, Count line, Index at) {{\n{}\n}}", self.key);
        source.line(template!("sorting/sort_tiles.cu"));
        let threads = (tile / 2).max(sequence.architecture.wave());
        sequence.launches.push(source.launch(self.lines * passes[0].0, threads, 0)?);

        let spare_items = if passes.len() > 1 { most_items } else { 0 };
        let mut merged = sequence.reserve("merged", "Item", spare_items, item_bytes)?;
        let kernel = |count: usize, kept: usize, next: usize, runs: &Pointer, merged: &Pointer| {
            let mut source =
                sequence.kernel("merge", &declarations, &[self.pointers, &[runs, merged]].concat())?;
            source.sizes(&[("WAYS", WAYS)]);
            source.varying(&[
                ("RUNS", count),
                ("KEPT", kept),
                ("MERGED", next),
                ("FIRST_STEP", 1 << kept.ilog2()),
            ]);
            source.line(&functions);
            source.line(template!("sorting/merge.cuh"));
            source.launch_each(self.lines * count * kept, "merge_item(buffers, index);")
        };
        let mut launches = Vec::new();
        for pair in passes.windows(2) {
            launches.push(kernel(pair[0].0, pair[0].1, pair[1].1, &runs, &merged)?);
            std::mem::swap(&mut runs.slot, &mut merged.slot);
        }
        // Sample sizes are small, so a longer line of a later run must find this kernel built.
        if launches.is_empty() && sequence.problem.varies() {
            let spare = kernel(1, 1, 1, &runs, &merged)?;
            sequence.spare_launches.push(spare);
        }
        sequence.launches.extend(launches);
        Some(Sorted {
            items: Pointer::new("sorted", "const Item", runs.slot),
            pitch: passes.last()?.1,
            declarations: items,
        })
    }
}

/// Numbers the selected ones of `count` elements. `functions` has `bool is_selected(buffers, at)`, and
/// `place(buffers, at, before, is_selected)`, which is called for every element with the number selected before it.
fn compact(
    sequence: &mut Sequence,
    count: usize,
    declarations: &str,
    pointers: &[&Pointer],
    functions: &str,
) -> Option<()> {
    const THREADS: usize = 256;
    const EACH: usize = 4;
    /// Each block adds up the counts of all before it.
    const MOST_BLOCKS: usize = 2048;
    if count >= NARROW_INDEX_LIMIT {
        return None;
    }
    // A second kernel takes longer than a few more rounds of one block.
    let share = count.div_ceil(MOST_BLOCKS).max(4 * THREADS * EACH).next_multiple_of(THREADS * EACH);
    let blocks = count.div_ceil(share);
    let counts = sequence.reserve("block_counts", "u32", blocks, size_of::<u32>())?;
    for counting in [1, 0].into_iter().skip(usize::from(blocks == 1)) {
        let mut source = sequence.kernel("compact", declarations, &[pointers, &[&counts]].concat())?;
        source.sizes(&[("THREADS", THREADS), ("EACH", EACH)]);
        source.extents(&[("COUNT", count), ("SHARE", share), ("COUNTING", counting)]);
        source.line(functions);
        source.line(template!("sorting/block_sum.cuh"));
        source.line(template!("sorting/compact.cu"));
        sequence.launches.push(source.launch(blocks, THREADS, 0)?);
    }
    Some(())
}

/// Sets the last result, which counts what was found, to 0. It is all that there is to do for an empty input.
fn found_nothing(mut sequence: Sequence) -> Option<crate::Solution> {
    let body = format!("*buffers.out{} = 0;", sequence.problem.further_outputs.len());
    sequence.launches.push(sequence.kernel("found_nothing", "", &[])?.launch_each(1, &body)?);
    Some(sequence.finish())
}
