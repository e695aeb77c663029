//! Non-maximum suppression.

use migraphx_ir::op::NonMaxSuppression;

use super::{Sort, found_nothing, has_wide_keys};
use crate::source::{Sequence, axes, emit, offset, stride, template};
use crate::{Architecture, Problem, Solution};

/// How many candidates of a row one block resolves at a time, each with a thread.
const CHUNK: usize = 1024;
const THREADS: usize = 256;

const STEPS: &str = "#define GATHER 1\n#define COMPARE 2\n#define RESOLVE 3\n#define WRITE 4";
const BOX: &str = "struct alignas(16) Box {\n    float top, bottom, left, right;\n};";
const BOX_BYTES: usize = 16;

pub(crate) fn solve(
    problem: &Problem,
    op: &NonMaxSuppression,
    architecture: &Architecture,
) -> Option<Solution> {
    let (boxes, scores) = (&problem.inputs[0].layout, &problem.inputs[1]);
    let &[batches, classes, count] = scores.layout.lens.as_slice() else { return None };
    let mut sequence = Sequence::new(problem, architecture);
    let (rows, picks) = (batches * classes, problem.output.layout.lens[0]);
    if picks == 0 {
        return found_nothing(sequence);
    }
    if !scores.dtype.is_float() {
        return None;
    }
    let passes =
        if problem.inputs.len() > 3 { "(double)score > (double)load<1>(buffers.x3)[0]" } else { "true" };
    let key = format!(
        "const auto score = load<1>(buffers.x1 + ({}) + at * {})[0];\nreturn {passes} ? ~order_key(score) : ~(Key)0;",
        offset("line", &axes(&scores.layout, [0, 1])),
        stride(scores.layout.strides[2]),
    );
    let sorted = Sort { is_wide: has_wide_keys(scores.dtype), ..Sort::new(rows, count, &key) }
        .add_to(&mut sequence)?;

    let (limit, slots) = (picks / rows, count.min(CHUNK));
    let word = size_of::<u32>();
    let pointers = [
        &sorted.items,
        &sequence.reserve("boxes", "Box", rows * count, BOX_BYTES)?,
        &sequence.reserve("kept", "Box", picks, BOX_BYTES)?,
        &sequence.reserve("picks", "u32", picks, word)?,
        &sequence.reserve("kept_counts", "u32", rows, word)?,
        &sequence.reserve("overlapped", "u32", rows * slots * CHUNK / 32, word)?,
    ];
    let declarations = format!("{}\n{BOX}\n{STEPS}", sorted.declarations);
    let mut add = |name: &'static str, step: &str, first: usize, blocks: usize, threads: usize| {
        let mut source = sequence.kernel(name, &declarations, &pointers)?;
        emit!(source, "#define STEP {step}");
        source.flags(&[("CENTERED", op.center_point_box)]);
        source.sizes(&[("CHUNK", CHUNK), ("THREADS", threads)]);
        source.extents(&[
            ("ROWS", rows),
            ("CLASSES", classes),
            ("BOXES", count),
            ("LIMIT", limit),
            ("FIRST", first),
        ]);
        source.extents(&[("SLOTS", slots), ("SORTED_PITCH", sorted.pitch)]);
        source.extents(&[
            ("BATCH_STEP", boxes.strides[0]),
            ("BOX_STEP", boxes.strides[1]),
            ("EDGE_STEP", boxes.strides[2]),
        ]);
        source.line(template!("sorting/block_sum.cuh"));
        source.line(template!("sorting/suppression.cu"));
        sequence.launches.push(source.launch(blocks, threads, 0)?);
        Some(())
    };
    add("gather_boxes", "GATHER", 0, (rows * count).div_ceil(THREADS), THREADS)?;
    for first in (0..count).step_by(CHUNK) {
        add("compare_boxes", "COMPARE", first, (rows * slots).div_ceil(THREADS / 32), THREADS)?;
        add("resolve_boxes", "RESOLVE", first, rows, CHUNK)?;
    }
    add("write_picks", "WRITE", 0, rows * limit.div_ceil(THREADS), THREADS)?;
    Some(sequence.finish())
}
