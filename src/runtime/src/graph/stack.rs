//! Collects the rows of a loop's scan value in the target's memory.

use migraphx_ir::{DType, Layout, Result, Shape, Tensor, ensure};

use crate::RunContext;

/// The rows of the first block, where the number of iterations is not known. Each later block is twice as long.
const FIRST_BLOCK_ROWS: usize = 16;

/// Rows of one shape, in blocks that never move, so that each iteration writes its row where it stays.
pub(crate) struct Stack {
    row: Shape,
    /// The bytes from one row to the next, which keep each as aligned as plans want.
    pitch: usize,
    /// Each block, with the number of rows that it has room for.
    blocks: Vec<(Tensor, usize)>,
    next_block_rows: usize,
    /// The rows of the last block that have been handed out.
    used: usize,
}

/// `rows` rows of `bytes` bytes in `storage`, `pitch` apart from byte `offset` on.
fn byte_matrix(storage: &Tensor, offset: usize, rows: usize, bytes: usize, pitch: usize) -> Result<Tensor> {
    let layout = Layout { lens: vec![rows, bytes], strides: vec![pitch, 1] };
    storage.view(Shape::with_layout(DType::U8, &layout), offset)
}

impl Stack {
    /// An empty stack of rows of `shape`, of which there will be `count` if that is known.
    pub fn new(context: &dyn RunContext, row: Shape, count: Option<usize>) -> Result<Self> {
        let pitch = row.bytes()?.next_multiple_of(context.alignment());
        Ok(Self {
            row,
            pitch,
            blocks: Vec::new(),
            next_block_rows: count.unwrap_or(FIRST_BLOCK_ROWS),
            used: 0,
        })
    }

    /// The place of one more row.
    pub fn next_row(&mut self, context: &mut dyn RunContext) -> Result<Tensor> {
        if self.blocks.last().is_none_or(|&(_, rows)| self.used == rows) {
            let rows = self.next_block_rows;
            self.blocks.push((context.allocate(&Shape::of(DType::U8, &[rows, self.pitch]))?, rows));
            self.next_block_rows = rows.saturating_mul(2);
            self.used = 0;
        }
        self.used += 1;
        self.blocks[self.blocks.len() - 1].0.view(self.row.clone(), (self.used - 1) * self.pitch)
    }

    /// Adds a copy of `row`, whose sizes were not known before it was made.
    pub fn push(&mut self, context: &mut dyn RunContext, row: &Tensor) -> Result<()> {
        let place = self.next_row(context)?;
        ensure!(
            row.lens() == place.lens(),
            "a loop's scan value changes its sizes from {:?} to {:?}",
            place.lens(),
            row.lens()
        );
        let bytes = self.row.bytes()?;
        let as_bytes = |tensor: &Tensor| byte_matrix(tensor, 0, 1, bytes, bytes);
        // SAFETY: both are this run's scratch memory, and nothing has been given the new row.
        unsafe { context.copy(&as_bytes(&place)?, &as_bytes(row)?) }
    }

    /// The rows along a new first axis.
    pub fn finish(mut self, context: &mut dyn RunContext) -> Result<Tensor> {
        if let Some((_, rows)) = self.blocks.last_mut() {
            *rows = self.used;
        }
        let count: usize = self.blocks.iter().map(|(_, rows)| rows).sum();
        let shape = Shape::of(self.row.dtype(), &[&[count], self.row.layout()?.lens.as_slice()].concat());
        let bytes = self.row.bytes()?;
        if let [(only, _)] = self.blocks.as_slice()
            && bytes == self.pitch
        {
            return only.view(shape, 0);
        }
        let stacked = context.allocate(&shape)?;
        let mut done = 0;
        for (block, rows) in &self.blocks {
            let target = byte_matrix(&stacked, done * bytes, *rows, bytes, bytes)?;
            // SAFETY: both are this run's scratch memory, and `stacked` is new.
            unsafe { context.copy(&target, &byte_matrix(block, 0, *rows, bytes, self.pitch)?)? };
            done += rows;
        }
        Ok(stacked)
    }
}
