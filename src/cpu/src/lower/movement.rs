//! Operators that only move elements.

use migraphx_cpu_kernels::{
    Combine, Element, Gather, IndexedAxis, Indices, Operand, Place, Pointwise, Remap, Scatter, Sequence,
};
use migraphx_ir::op::{self, PadMode, resolve_axis};
use migraphx_ir::{Binary, DType, Dim, Layout, Scalar};

use super::{Lowered, Site};
use crate::expression::is_minifloat;
use crate::weights::{Packed, Role};

/// Which element of the data a gather reads, or a scatter updates, for each element that it moves.
struct Addressing {
    /// The data's strides along the axes of the elements that are moved.
    strides: Vec<usize>,
    indices: Indices,
}

/// `value` clamped to `dtype`. The largest float stands for the type's own limit.
fn fill_bits(value: f32, dtype: DType) -> u64 {
    let limit = if dtype.is_float() { dtype.max_finite() } else { f64::INFINITY };
    let clamps = value.abs() == f32::MAX || (value.is_finite() && f64::from(value.abs()) > limit);
    Scalar::Float(if clamps { limit.copysign(value.into()) } else { value.into() }).to_bits(dtype)
}

impl Site<'_> {
    /// The second input as indices, with `strides` along the axes of the elements that are moved.
    fn indices(&self, strides: Vec<usize>, axes: Vec<IndexedAxis>, component_stride: usize) -> Indices {
        Indices { operand: Operand { element: self.inputs[1].element, strides }, axes, component_stride }
    }

    /// As for GatherElements and ScatterElements: each index replaces one coordinate.
    fn element_addressing(&self, data: &Layout, axis: i64) -> Option<Addressing> {
        let axis = resolve_axis(axis, data.lens.len()).ok()?;
        let mut strides = data.strides.clone();
        let indexed = IndexedAxis::strided(data.lens[axis], std::mem::take(&mut strides[axis]));
        Some(Addressing { strides, indices: self.indices(self.inputs[1].strides.clone(), vec![indexed], 0) })
    }

    /// As for GatherND and ScatterND: each row of indices selects a slice, after `batch` shared axes.
    fn slice_addressing(&self, Layout { lens, strides }: &Layout, batch: usize) -> Option<Addressing> {
        let depth = *self.layout(1)?.lens.last()?;
        let (&component_stride, outer) = self.inputs[1].strides.split_last()?;
        let index_strides = [outer, &vec![0; lens.len() - batch - depth]].concat();
        let axes =
            (batch..batch + depth).map(|axis| IndexedAxis::strided(lens[axis], strides[axis])).collect();
        Some(Addressing {
            strides: [&strides[..batch], &vec![0; outer.len() - batch], &strides[batch + depth..]].concat(),
            indices: self.indices(index_strides, axes, component_stride),
        })
    }

    fn gather_with(&self, Addressing { strides, indices }: Addressing) -> Lowered {
        Gather::new(self.cpus, self.lens, Operand { element: self.inputs[0].element, strides }, indices)
            .into()
    }

    fn scatter_with(
        &self,
        addressing: Addressing,
        combine: Option<Binary>,
        skips_out_of_range: bool,
    ) -> Option<Lowered> {
        let combine = match combine {
            None => Combine::Replace,
            _ if is_minifloat(self.shapes[0].dtype()) => return None,
            Some(Binary::Add) => Combine::Add,
            Some(Binary::Mul) => Combine::Mul,
            Some(Binary::Min) => Combine::Min,
            Some(Binary::Max) => Combine::Max,
            Some(_) => return None,
        };
        let scatter = Scatter {
            lens: self.lens.to_vec(),
            data: self.inputs[0].clone(),
            output: self.output.clone(),
            update_lens: self.layout(2)?.lens.clone(),
            updates: self.inputs[2].clone(),
            indices: addressing.indices,
            target_strides: addressing.strides,
            combine,
            skips_out_of_range,
        };
        Some(scatter.plan(self.cpus).into())
    }

    pub(super) fn scatter_elements(&self, scatter: &op::ScatterElements) -> Option<Lowered> {
        let addressing = self.element_addressing(self.module[self.id].shape.layout().ok()?, scatter.axis)?;
        self.scatter_with(addressing, scatter.combine, scatter.skip_out_of_bounds)
    }

    pub(super) fn scatter_nd(&self, scatter: &op::ScatterNd) -> Option<Lowered> {
        let addressing = self.slice_addressing(self.module[self.id].shape.layout().ok()?, 0)?;
        self.scatter_with(addressing, scatter.combine, false)
    }

    pub(super) fn gather(&self, gather: &op::Gather) -> Option<Lowered> {
        let (Layout { lens, strides }, indices) = (self.layout(0)?, &self.inputs[1].strides);
        let axis = resolve_axis(gather.axis, lens.len()).ok()?;
        let plan = |element: Element, output: &[usize], strides: &[usize], indexed: IndexedAxis| {
            let index_strides = [&vec![0; axis][..], indices, &vec![0; lens.len() - axis - 1]].concat();
            let strides = [&strides[..axis], &vec![0; indices.len()], &strides[axis + 1..]].concat();
            let indices = self.indices(index_strides, vec![indexed], 0);
            Lowered::from(Gather::new(self.cpus, output, Operand { element, strides }, indices))
        };
        // An embedding that is also an output projection is read from that product's packed columns.
        if let Some(literal) = self.packed_literal(0).filter(|_| lens.len() == 2)
            && let Packed::Matrix(matrix) = &literal.packed
            && *literal.role.layout() == self.layout(0)?.permuted(&[1 - axis, axis])
            && (axis == 0 || matches!(literal.role, Role::Matrix(_)))
        {
            let (packing, mut output) = (matrix.packing(), self.lens.to_vec());
            // Bytes that are packed as words are copied as words.
            let element =
                if matches!(literal.role, Role::Words(_)) { Element::U32 } else { self.inputs[0].element };
            *output.last_mut()? /= element.size() / self.inputs[0].element.size();
            let (indexed, row_stride) = IndexedAxis::packed_columns(packing);
            let kernel = plan(element, &output, &[row_stride; 2], indexed);
            return Some(Lowered { packed: Some((0, literal)), ..kernel });
        }
        Some(plan(
            self.inputs[0].element,
            self.lens,
            strides,
            IndexedAxis::strided(lens[axis], strides[axis]),
        ))
    }

    pub(super) fn gather_elements(&self, gather: &op::GatherElements) -> Option<Lowered> {
        Some(self.gather_with(self.element_addressing(self.layout(0)?, gather.axis)?))
    }

    pub(super) fn gather_nd(&self, gather: &op::GatherNd) -> Option<Lowered> {
        Some(self.gather_with(self.slice_addressing(self.layout(0)?, gather.batch_dims)?))
    }

    pub(super) fn concat(&self, concat: &op::Concat) -> Option<Lowered> {
        let axis = resolve_axis(concat.axis, self.lens.len()).ok()?;
        let (mut sequence, mut offset) = (Sequence::new("concat", self.cpus), 0);
        for (index, input) in self.inputs.iter().enumerate() {
            let lens = &self.layout(index)?.lens;
            sequence.push_copy(lens, (Place::Input(index, 0), input), (Place::Output(offset), &self.output));
            offset += lens[axis] * self.output.strides[axis] * self.output.element.size();
        }
        Some(sequence.into())
    }

    /// A remap has a table as long as each axis. The reference needs none, so it takes the longer ones.
    fn can_remap(&self) -> bool {
        const LONGEST_AXIS: usize = 1 << 24;
        self.lens.iter().all(|&len| len <= LONGEST_AXIS)
    }

    pub(super) fn pad(&self, pad: &op::Pad) -> Option<Lowered> {
        if !self.can_remap() {
            return None;
        }
        let amounts: Vec<i64> = pad.pads.iter().map(Dim::as_const).collect::<Option<_>>()?;
        let (lens, rank) = (&self.layout(0)?.lens, self.lens.len());
        let sources = |axis: usize| {
            // Cropping comes first, and the padding is made from what it leaves.
            let (before, cropped) = (amounts[axis].max(0), (-amounts[axis]).max(0));
            let kept = lens[axis] as i64 - cropped + amounts[rank + axis].min(0);
            let source = move |at: i64| match pad.mode {
                _ if (0..kept).contains(&at) => Some(at),
                _ if kept <= 0 => None,
                PadMode::Constant => None,
                PadMode::Edge => Some(if at < 0 { 0 } else { kept - 1 }),
                PadMode::Wrap => Some(at.rem_euclid(kept)),
                PadMode::Reflect => {
                    let period = 1.max(2 * (kept - 1));
                    Some(at.rem_euclid(period).min((-at).rem_euclid(period)))
                }
            };
            (0..self.lens[axis] as i64).map(|at| Some((cropped + source(at - before)?) as usize)).collect()
        };
        let fill = fill_bits(pad.value, self.shapes[0].dtype());
        Some(
            Remap::new(self.cpus, (0..rank).map(sources).collect(), fill, &self.inputs[0], &self.output)
                .into(),
        )
    }

    pub(super) fn reverse(&self, reverse: &op::Reverse) -> Option<Lowered> {
        if !self.can_remap() {
            return None;
        }
        let mut sources: Vec<Vec<Option<usize>>> =
            self.lens.iter().map(|&len| (0..len).map(Some).collect()).collect();
        for axis in op::resolve_axes(&reverse.axes, self.lens.len()).ok()? {
            sources[axis].reverse();
        }
        Some(Remap::new(self.cpus, sources, 0, &self.inputs[0], &self.output).into())
    }

    /// The input's bits in row-major order, whatever the result's sizes and type.
    pub(super) fn row_major_copy(&self) -> Option<Lowered> {
        let (lens, input) = (&self.layout(0)?.lens, &self.inputs[0]);
        Some(Pointwise::copy(self.cpus, lens, input, &Operand::dense(input.element, lens)).into())
    }
}
