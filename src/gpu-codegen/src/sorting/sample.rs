//! The choice of a language model's next tokens.

use migraphx_ir::DType;

use crate::source::{Sequence, template};
use crate::{Architecture, Problem, Solution};

pub(crate) fn solve(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    let &[rows, vocabulary] = problem.inputs[0].layout.lens.as_slice() else { return None };
    if problem.inputs[0].dtype == DType::F64 {
        return None;
    }
    let threads = if vocabulary >= 1 << 14 { 1024 } else { 128 };
    let mut sequence = Sequence::new(problem, architecture);
    let mut source = sequence.kernel("sample", "", &[])?;
    source.sizes(&[("THREADS", threads), ("LANES", threads), ("SPACING", 1)]);
    source.varying(&[("VOCABULARY", vocabulary)]);
    let names = [
        ["LOGITS_ROW_STRIDE", "LOGIT_STRIDE"],
        ["SEEN_ROW_STRIDE", "SEEN_STRIDE"],
        ["SETTINGS_ROW_STRIDE", "SETTING_STRIDE"],
        ["KEYS_ROW_STRIDE", "KEY_STRIDE"],
    ];
    for ([row, column], input) in names.into_iter().zip(&problem.inputs) {
        source.extents(&[(row, input.layout.strides[0])]);
        source.strides(&[(column, input.layout.strides[1])]);
    }
    source.line(template!("across_lanes.cuh"));
    source.line(template!("sorting/sample.cu"));
    sequence.launches.push(source.launch(rows, threads, 0)?);
    Some(sequence.finish())
}
