//! Operators that sort, select, or go through a tensor in order.

use migraphx_cpu_kernels::{
    Accumulation, Aggregate, FourierTransform, NonMaxSuppression, NonZero, Scan, ScanOp, TopK, TreeEnsemble,
    UniqueRows,
};
use migraphx_ir::op::{self, resolve_axis};

use super::{Lowered, Site};
use crate::expression::is_minifloat;

impl Site<'_> {
    /// The lengths of the first input, unless it holds 8-bit floats, which kernels see as bytes and cannot compare.
    pub(super) fn comparable_lens(&self) -> Option<&[usize]> {
        if is_minifloat(self.shapes[0].dtype()) {
            return None;
        }
        Some(&self.layout(0)?.lens)
    }

    /// How many bytes into the result, which is a tuple, a member starts.
    pub(super) fn member_offset(&self, member: usize) -> Option<usize> {
        self.module[self.id].shape.member_offset(member).ok()
    }

    pub(super) fn tree_ensemble(&self, op: &op::TreeEnsemble) -> Option<Lowered> {
        let len = |input: usize, axis: usize| Some(self.layout(input)?.lens[axis]).filter(|&len| len > 0);
        let ensemble = TreeEnsemble {
            rows: len(0, 0)?,
            features: len(0, 1)?,
            splits: len(1, 0)?,
            trees: len(3, 0)?,
            leaves: len(4, 0)?,
            columns: len(4, 1)?,
            aggregate: match op.combine {
                op::Binary::Min => Aggregate::Min,
                op::Binary::Max => Aggregate::Max,
                _ => Aggregate::Sum,
            },
        };
        Some(ensemble.plan(self.cpus, &self.inputs).into())
    }

    pub(super) fn scan(&self, op: ScanOp, axis: i64) -> Option<Lowered> {
        let lens = self.comparable_lens().filter(|lens| !lens.contains(&0))?;
        let axis = resolve_axis(axis, lens.len()).ok()?;
        Some(Scan::new(self.cpus, op, lens, axis, &self.inputs[0], &self.output)?.into())
    }

    pub(super) fn running_total(
        &self,
        accumulation: Accumulation,
        scan: &op::PrefixScanSum,
    ) -> Option<Lowered> {
        self.scan(ScanOp::Total { accumulation, exclusive: scan.exclusive, reverse: scan.reverse }, scan.axis)
    }

    pub(super) fn fourier_transform(&self, op: &op::Dft) -> Option<Lowered> {
        // The library ends the process if it cannot allocate its tables. The reference gives an error.
        const LONGEST: usize = 1 << 26;
        let transform = FourierTransform {
            lens: self.layout(0).filter(|layout| layout.elements() > 0)?.lens.as_slice().try_into().ok()?,
            input: self.inputs[0].clone(),
            length: op.length.as_usize().filter(|&length| length <= LONGEST)?,
            inverse: op.inverse,
            written: self.lens[1],
            results: self.lens[2],
        };
        Some(transform.plan(self.cpus).into())
    }

    pub(super) fn top_k(&self, op: &op::TopK) -> Option<Lowered> {
        let lens = self.comparable_lens()?;
        let axis = resolve_axis(op.axis, lens.len()).ok()?;
        let k = op.k.as_usize()?;
        Some(TopK::new(self.cpus, lens, &self.inputs[0], axis, k, op.largest, self.member_offset(1)?).into())
    }

    pub(super) fn non_zero(&self) -> Option<Lowered> {
        Some(NonZero::plan(self.cpus, self.comparable_lens()?, &self.inputs[0]).into())
    }

    pub(super) fn unique(&self, op: &op::Unique) -> Option<Lowered> {
        let &[rows, columns] = self.comparable_lens()? else { return None };
        let offsets = [0, self.member_offset(1)?, self.member_offset(2)?, self.member_offset(3)?];
        let unique = UniqueRows { rows, columns, input: self.inputs[0].clone(), sorted: op.sorted, offsets };
        Some(unique.plan(self.cpus).into())
    }

    pub(super) fn non_max_suppression(&self, op: &op::NonMaxSuppression) -> Option<Lowered> {
        let &[batches, classes, boxes] = self.layout(1)?.lens.as_slice() else { return None };
        if !self.inputs.iter().all(|input| input.element.widens_to_f32()) || u32::try_from(boxes).is_err() {
            return None;
        }
        let suppression = NonMaxSuppression {
            batches,
            classes,
            boxes,
            limit: op.limit.as_const()?.clamp(0, boxes as i64) as usize,
            center_point_box: op.center_point_box,
            inputs: self.inputs.clone(),
            count_offset: self.member_offset(1)?,
        };
        Some(suppression.plan(self.cpus).into())
    }
}
