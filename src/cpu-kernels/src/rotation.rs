//! Multiplies pairs of floats by 2 × 2 matrices, as a rotary embedding does.
//!
//! A pointwise program would read each pair twice, once for each of its results, and in lines of half a head.

use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::{Simd, SimdOp, dispatch};
use crate::tile::Tile;
use crate::walk::{Axis, Walk, share};
use crate::{Cpus, parallel_for};

/// Pairs in a block, which is what threads share out.
const BLOCK: usize = 2048;

/// `a * p + b * q`, where `a` and `b` repeat along an axis of two elements.
pub struct Rotation {
    cpus: Cpus,
    /// Over the pairs. Its operands are `a`, `p`, `b`, `q` and the output.
    walk: Walk,
    /// Each operand's stride along the axis of two elements.
    apart: [usize; 5],
    is_interleaved: bool,
    block_rows: usize,
    block_columns: usize,
}

impl Rotation {
    /// `inputs` are `a`, `p`, `b` and `q`. Gives `None` unless all hold floats, and either the pairs or their halves
    /// follow one another.
    pub fn new(cpus: Cpus, lens: &[usize], inputs: &[Operand; 4], output: &Operand) -> Option<Rotation> {
        let operands = [inputs, std::slice::from_ref(output)].concat();
        let mut axes = Axis::sorted(0..lens.len(), lens, &operands, inputs.len());
        let is_pair = |axis: &Axis| axis.len == 2 && axis.strides[0] == 0 && axis.strides[2] == 0;
        let apart: [usize; 5] = axes.remove(axes.iter().rposition(is_pair)?).strides.try_into().ok()?;
        let columns = axes.pop()?;
        let is_interleaved = apart == [0, 1, 0, 1, 1] && columns.strides == [2; 5];
        let are_floats = operands.iter().all(|operand| operand.element == Element::F32);
        if !are_floats || !(is_interleaved || columns.strides == [1; 5]) {
            return None;
        }
        let rows = axes.pop().unwrap_or_else(|| Axis::unit(operands.len()));
        let block_columns = columns.len.min(BLOCK);
        Some(Rotation {
            cpus: cpus.for_work(lens.iter().product::<usize>().saturating_mul(operands.len())),
            walk: Walk { elements: vec![Element::F32; operands.len()], outer: axes, rows, columns },
            apart,
            is_interleaved,
            block_rows: BLOCK / block_columns,
            block_columns,
        })
    }
}

impl Kernel for Rotation {
    fn name(&self) -> &'static str {
        "rotation"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let &Self { cpus, ref walk, apart, is_interleaved, block_rows, block_columns } = self;
        let (down, across) = (walk.rows.len.div_ceil(block_rows), walk.columns.len.div_ceil(block_columns));
        let blocks = walk.matrices() * down * across;
        let (tasks, shared) = (cpus.tasks_for(blocks), Shared((inputs, output)));
        parallel_for(cpus.threads, tasks, &|task, _| {
            let &(inputs, output) = shared.get();
            for block in share(blocks, tasks, task) {
                let origins = walk.origins(inputs, output, block / (down * across));
                let (row, column) = (block / across % down * block_rows, block % across * block_columns);
                let tiles = std::array::from_fn(|operand| walk.matrix(&origins, operand).at(row, column));
                let rows = block_rows.min(walk.rows.len - row);
                let columns = block_columns.min(walk.columns.len - column);
                // SAFETY: the block lies inside every operand, and no other task writes it.
                unsafe { dispatch(cpus.isa, Block { tiles, apart, is_interleaved, rows, columns }) };
            }
        });
        Ok(())
    }
}

/// `rows` rows of `columns` pairs, which are valid in each tile. The output overlaps no input.
struct Block {
    tiles: [Tile; 5],
    apart: [usize; 5],
    is_interleaved: bool,
    rows: usize,
    columns: usize,
}

impl SimdOp for Block {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Self { tiles, apart, is_interleaved, rows, columns } = self;
        for row in 0..rows {
            let [a, p, b, q, to] = tiles.map(|tile| tile.row::<f32>(row));
            // SAFETY: only the elements of the row's pairs are read and written.
            unsafe {
                if is_interleaved {
                    // The compiler finds the shuffles for each instruction set.
                    for at in (0..columns).map(|pair| 2 * pair) {
                        let (a, b) = (*a.add(at), *b.add(at));
                        let first = a * *p.add(at) + b * *q.add(at);
                        let second = a * *p.add(at + 1) + b * *q.add(at + 1);
                        (*to.add(at), *to.add(at + 1)) = (first, second);
                    }
                    continue;
                }
                for at in (0..columns).step_by(S::LANES) {
                    let count = columns - at;
                    let (a, b) = (s.load_first(a.add(at), count), s.load_first(b.add(at), count));
                    for half in 0..2 {
                        let p = s.load_first(p.add(half * apart[1] + at), count);
                        let q = s.load_first(q.add(half * apart[3] + at), count);
                        s.store_first(to.add(half * apart[4] + at), s.add(s.mul(a, p), s.mul(b, q)), count);
                    }
                }
            }
        }
    }
}
