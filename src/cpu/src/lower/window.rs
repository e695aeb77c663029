//! Pooling and interpolation.

use migraphx_cpu_kernels::{self as kernels, Element, ScalarPoolingMode};
use migraphx_ir::op;

use super::{Lowered, Site, channels_last, kernel_window};

impl Site<'_> {
    pub(super) fn roi_align(&self, op: &op::RoiAlign) -> Option<Lowered> {
        let &[images, channels, height, width] = self.layout(0)?.lens.as_slice() else { return None };
        if !self.takes_floats(2) || self.inputs[2].element != Element::I64 {
            return None;
        }
        let pooling = kernels::RoiAlign {
            lens: [images, height, width, channels],
            images: channels_last(&self.inputs[0]),
            regions: self.lens[0],
            corners: self.inputs[1].clone(),
            index_stride: self.inputs[2].strides[0],
            bins: [op.height, op.width],
            sampling_ratio: op.sampling_ratio,
            spatial_scale: op.spatial_scale,
            half_pixel: op.half_pixel,
            takes_max: op.takes_max,
        };
        Some(pooling.plan(self.cpus).into())
    }

    pub(super) fn weighted_gather(&self, op: &op::WeightedGather) -> Option<Lowered> {
        let lens = self.layout(0)?.lens.clone();
        let gather = kernels::WeightedGather {
            axis: op::resolve_axis(op.axis, lens.len()).ok()?,
            table: self.layout(1)?.lens.as_slice().try_into().ok()?,
            inputs: self.inputs.clone().try_into().ok()?,
            output: self.output.clone(),
            lens,
        };
        let has_terms = !gather.lens.contains(&0) && !gather.table.contains(&0);
        let literal = self.module.as_literal(self.module[self.id].inputs[1]).and_then(|places| places.host());
        let places = literal
            .filter(|places| places.shape().is_standard())
            .and_then(|places| places.as_slice().ok()?.get(..gather.table[0] * gather.table[1]));
        has_terms.then(|| self.rounding(gather.plan(self.cpus, places)))?.map(Lowered::from)
    }

    pub(super) fn scalar_pooling(&self, pooling: &op::Pooling, mode: ScalarPoolingMode) -> Option<Lowered> {
        let pooling = kernels::ScalarPooling {
            mode,
            planes: *self.comparable_lens().filter(|lens| !lens.contains(&0))?.first_chunk()?,
            window: kernel_window(pooling.window(&self.shapes[0]).ok()?)?,
            input: self.inputs[0].clone(),
            output: self.output.clone(),
        };
        self.rounding(pooling.plan(self.cpus)).map(Lowered::from)
    }

    pub(super) fn pooling(&self, pooling: &op::Pooling) -> Option<Lowered> {
        let mode = match pooling.mode {
            op::PoolingMode::Max => kernels::PoolingMode::Max,
            op::PoolingMode::Average => {
                kernels::PoolingMode::Average { counts_padding: pooling.count_include_pad }
            }
            op::PoolingMode::LpNorm => {
                let order = i32::try_from(pooling.lp_order).ok().filter(|_| self.takes_floats(1))?;
                return self.scalar_pooling(pooling, ScalarPoolingMode::Norm(order));
            }
        };
        let window = kernel_window(pooling.window(&self.shapes[0]).ok()?)?;
        let has_bytes = self.takes_bytes(1) && mode == kernels::PoolingMode::Max;
        if !self.takes_floats(1) && !has_bytes {
            return None;
        }
        let (input, output) = (channels_last(&self.inputs[0]), channels_last(&self.output));
        let pooling =
            kernels::Pooling { mode, batch: self.lens[0], channels: self.lens[1], window, input, output };
        self.rounding(pooling.plan(self.cpus)).map(Lowered::from)
    }
}
