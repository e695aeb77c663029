//! The left factor of a contraction: a matrix, or the windows of an image.

use migraphx_ir::op::WindowAxis;
use migraphx_ir::{DType, Layout};

use crate::source::epilogue::Matrices;
use crate::source::{Source, emit, merged, template};
use crate::window::Geometry;
use crate::{Operand, Slot, TensorMap, TensorMapMode};

pub(super) struct Left {
    pub slot: Slot,
    /// For windows: the image's pixels and channels.
    matrices: Matrices,
    /// The windows, and the k that each tap takes.
    windows: Option<(Geometry, usize)>,
    /// Whether its batches are the phases of an upsampled convolution, and not groups.
    has_phases: bool,
    aligned: bool,
    element_bytes: usize,
}

impl Left {
    pub fn matrix(operand: &Operand, matrices: Matrices) -> Self {
        let element_bytes = operand.dtype.size();
        Self {
            slot: Slot::Input(0),
            element_bytes,
            aligned: matrices.access(operand, 16 / element_bytes).whole,
            matrices,
            windows: None,
            has_phases: false,
        }
    }

    pub fn windows(operand: &Operand, geometry: Geometry, groups: usize, tap_depth: usize) -> Self {
        let is_pixel =
            |axis: &WindowAxis| (axis.kernel, axis.stride, axis.pad_begin, axis.pad_end) == (1, 1, 0, 0);
        let windows = (!geometry.axes.iter().all(is_pixel)).then_some((geometry, tap_depth));
        Self { windows, ..Self::matrix(operand, Matrices::of_image(&operand.layout, groups)) }
    }

    /// `geometry` is that of the first phase.
    pub fn phases(operand: &Operand, geometry: Geometry, tap_depth: usize) -> Self {
        Self { has_phases: true, ..Self::windows(operand, geometry, 1, tap_depth) }
    }

    pub fn has_phases(&self) -> bool {
        self.has_phases
    }

    /// Dense matrices of `lens` at the start of the workspace.
    pub fn unfolded(dtype: DType, lens: [usize; 3]) -> Self {
        let operand = Operand::new(dtype, Layout::row_major(&lens));
        Self { slot: Slot::Workspace(0), ..Self::matrix(&operand, Matrices::of_product(&operand.layout, 1)) }
    }

    /// Whether k lies in aligned runs of 16 bytes.
    pub fn is_aligned(&self) -> bool {
        self.aligned
    }

    pub fn is_contiguous_along_k(&self) -> bool {
        self.matrices.column_stride == 1
    }

    /// The windows, unless it is a matrix.
    pub fn geometry(&self) -> Option<&Geometry> {
        self.windows.as_ref().map(|(geometry, _)| geometry)
    }

    /// Defines `Row`, which finds the elements of one row.
    pub fn write(&self, source: &mut Source) {
        source.flags(&[("A_ALIGNED", self.aligned)]);
        emit!(source, "#define WINDOWS {}", u8::from(self.windows.is_some()));
        if let Some((geometry, tap_depth)) = &self.windows {
            geometry.write(source);
            source.sizes(&[("CHANNELS", self.matrices.columns), ("TAP_DEPTH", *tap_depth)]);
            source.flags(&[("PLANAR", geometry.is_planar()), ("PHASES", self.has_phases)]);
            source.line(template!("contraction/window_rows.cuh"));
        } else {
            source.strides(&[("A_DEPTH_STRIDE", self.matrices.column_stride)]);
            emit!(
                source,
                "DEVICE Index a_offset(int batch, int row) {{ return {}; }}",
                self.matrices.row_offset()
            );
            source.line(template!("contraction/matrix_rows.cuh"));
        }
    }

    /// The description for TMA, fetching `rows` at a time, if it can read this factor.
    pub fn tensor_map(&self, rows: usize) -> Option<TensorMap> {
        let (outer, mode) = match &self.windows {
            _ if !self.aligned => return None,
            None => {
                let single = |layout: &Layout| match merged(layout) {
                    Layout { lens, .. } if lens.is_empty() => Some((1, 0)),
                    Layout { lens, strides } => (lens.len() == 1).then(|| (lens[0], strides[0])),
                };
                (
                    vec![single(&self.matrices.rows)?, single(&self.matrices.batch)?],
                    TensorMapMode::Tiles { height: 1 },
                )
            }
            Some((geometry, tap_depth)) => self.window_axes(geometry, *tap_depth)?,
        };
        // Windows have no axis for groups, so all channels lie along the innermost.
        let groups = if self.windows.is_some() { self.matrices.batch.elements() } else { 1 };
        TensorMap::new(self.slot, self.element_bytes, groups * self.matrices.columns, &outer, rows, mode)
    }

    /// The description for TMA of the image as (channel, x, y, z, image), fetching `height` by `width` pixels at a time.
    pub fn patch_map(&self, [height, width]: [usize; 2]) -> Option<TensorMap> {
        let Geometry { axes, strides, images } = self.geometry()?;
        let spatial = axes.iter().map(|axis| axis.input).zip(strides[2..].iter().copied()).rev();
        let outer = Vec::from_iter(spatial.chain([(*images, strides[0])]));
        let mode = TensorMapMode::Tiles { height: height as u32 };
        TensorMap::new(self.slot, self.element_bytes, self.matrices.columns, &outer, width, mode)
    }

    /// The (length, stride) of each spatial axis from x on, and of images, if the windows are within TMA's limits.
    fn window_axes(
        &self,
        geometry: &Geometry,
        tap_depth: usize,
    ) -> Option<(Vec<(usize, usize)>, TensorMapMode)> {
        let (count, limit) = if geometry.is_planar() { (2, 128) } else { (3, 16) };
        let axes = || geometry.axes.iter().rev().take(count);
        let reach = |axis: &WindowAxis| (axis.kernel - 1) * axis.dilation;
        let within_limits =
            |axis: &WindowAxis| reach(axis).max(axis.pad_begin).max(axis.pad_end) < limit && axis.stride <= 8;
        let whole_blocks = geometry.taps() == 1 || (tap_depth * self.element_bytes).is_multiple_of(128);
        // Past a group's channels the engine fetches the next group's, so products of 32 bytes must end with them.
        let bytes = self.matrices.columns * self.element_bytes;
        let keeps_groups_apart =
            self.matrices.batch.elements() == 1 || bytes.is_multiple_of(if bytes < 128 { 32 } else { 128 });
        if !(keeps_groups_apart && whole_blocks && axes().all(within_limits)) {
            return None;
        }
        let mode = TensorMapMode::Windows {
            lower: axes().map(|axis| -(axis.pad_begin as i32)).collect(),
            upper: axes().map(|axis| axis.pad_end as i32 - reach(axis) as i32).collect(),
            steps: axes().map(|axis| axis.stride as u32).collect(),
        };
        let spatial = axes().map(|axis| axis.input).zip(geometry.strides.into_iter().rev());
        Some((spatial.chain([(geometry.images, geometry.strides[0])]).collect(), mode))
    }
}
