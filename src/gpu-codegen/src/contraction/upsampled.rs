//! The convolution of an upsampled image, as a batch of four that read the image itself.

use migraphx_ir::Layout;
use migraphx_ir::op::{Convolution, UpsampledConvolution};

use super::{Contraction, HELPER_THREADS, Left};
use crate::source::epilogue::{Epilogue, Matrices};
use crate::source::template;
use crate::window::Geometry;
use crate::{Launch, Packing, Problem, Slot};

/// The repair's blocks each look through about this many runs of the image.
const SCANNED_RUNS: usize = 1024;

/// An image of the result's sizes, with its phases as batches.
fn by_phase(layout: &Layout) -> Matrices {
    let (lens, strides) = (&layout.lens, &layout.strides);
    Matrices {
        batch: Layout { lens: vec![2, 2], strides: strides[2..].to_vec() },
        rows: Layout {
            lens: vec![lens[0], lens[2] / 2, lens[3] / 2],
            strides: vec![strides[0], 2 * strides[2], 2 * strides[3]],
        },
        columns: lens[1],
        column_stride: strides[1],
    }
}

pub(super) fn left_and_epilogue<'a>(
    problem: &'a Problem,
    op: &UpsampledConvolution,
    right: &Packing,
) -> Option<(Left, Epilogue<'a>)> {
    let (image, merged) = (&problem.inputs[0], &problem.inputs[1]);
    let first_phase = Convolution { padding: vec![1, 1, 0, 0], ..Convolution::default() };
    let geometry = Geometry::new(&first_phase.window(&image.shape(), &merged.shape()).ok()?, &image.layout)?;
    Some((Left::phases(image, geometry, right.tap_depth), Epilogue::new(problem, &op.epilogue, by_phase)))
}

impl Contraction<'_> {
    /// The kernel that computes again, with the original weights, what an infinity or a huge value has reached.
    pub(super) fn repair_upsampled(&self) -> Option<Launch> {
        let mut source = self.product_source("repair_upsampled", &self.left, Slot::Input(2))?;
        let pixels = (SCANNED_RUNS / self.right.channels().div_ceil(self.run())).clamp(1, HELPER_THREADS - 1);
        source.sizes(&[("THREADS", HELPER_THREADS), ("PIXELS", pixels)]);
        let names = ["B_FILTER_STRIDE", "B_CHANNEL_STRIDE", "B_STRIDE_Y", "B_STRIDE_X"];
        source.strides(&Vec::from_iter(
            names.into_iter().zip(self.problem.inputs[2].layout.strides.iter().copied()),
        ));
        source.line(template!("contraction/gather_run.cuh"));
        source.line(template!("contraction/repair_upsampled.cu"));
        source.launch(self.m.div_ceil(pixels), HELPER_THREADS, 0)
    }
}
