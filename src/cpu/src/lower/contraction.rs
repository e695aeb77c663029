//! Matrix products, convolutions, recurrent layers and attention.

use std::sync::Arc;

use migraphx_cpu_kernels::{
    Attention, Convolution, Direction, Element, Filters, FourBitProduct, Kernel, MAX_INPUTS, MatrixProduct,
    Operand, Program, Recurrent, Right,
};
use migraphx_ir::{DType, Expr, Shape, op};
use migraphx_runtime::{Gemm, Matrices};

use super::{Lowered, Site, channels_last, kernel_window};
use crate::expression::translate;
use crate::weights::{Packed, PackedLiteral, Role, filter_shape};

impl Site<'_> {
    /// The second input, if it was packed for the way that this instruction reads it.
    fn packed_factor(&self) -> Option<Arc<PackedLiteral>> {
        let role = Role::of(&self.module[self.id].op, &self.shapes[1])?;
        self.packed_literal(1).filter(|literal| literal.role == role)
    }

    fn epilogue(&self, epilogue: &Expr) -> Option<Program> {
        let has_bytes = self.takes_bytes(2) && self.shapes[1].dtype() == DType::I8;
        self.translate(epilogue)
            .filter(|_| (self.takes_floats(2) || has_bytes) && self.inputs.len() <= MAX_INPUTS)
    }

    fn with_factor(&self, kernel: impl Kernel + 'static) -> Lowered {
        Lowered { packed: self.packed_factor().map(|literal| (1, literal)), ..kernel.into() }
    }

    pub(super) fn product(&self, epilogue: &Expr) -> Option<Lowered> {
        let gemm = Gemm::new(&self.shapes, &self.module[self.id].shape).ok()?;
        let is_wide = self.inputs[0].element.size() >= 4 && self.inputs[0].element != Element::F32;
        let epilogue = if is_wide && gemm.k > 0 && self.inputs.len() <= MAX_INPUTS {
            self.translate(epilogue)?
        } else {
            self.epilogue(epilogue)?
        };
        let operand = |matrices: &Matrices, whole: &Operand| Operand {
            element: whole.element,
            strides: [&matrices.batch[..], &[matrices.row, matrices.column]].concat(),
        };
        let b = match self.packed_factor().map(|literal| literal.packed.clone()) {
            Some(Packed::Matrix(matrix)) => Right::Packed(matrix.packing().clone()),
            Some(Packed::LowPrecision(weights)) => Right::LowPrecision(weights),
            _ => Right::Strided(operand(&gemm.b, &self.inputs[1])),
        };
        let product = MatrixProduct {
            lens: [&gemm.batch[..], &[gemm.m, gemm.n]].concat(),
            k: gemm.k,
            a: operand(&gemm.a, &self.inputs[0]),
            b,
            epilogue,
            extras: gemm
                .extras
                .iter()
                .zip(&self.inputs[2..])
                .map(|(matrices, whole)| operand(matrices, whole))
                .collect(),
            output: operand(&gemm.output, &self.output),
        };
        Some(self.with_factor(product.plan(self.cpus)))
    }

    pub(super) fn four_bit_product(&self, op: &op::FusedBlockDot) -> Option<Lowered> {
        let [a, codes, scales, zeros] = <[Operand; 4]>::try_from(self.inputs[..4].to_vec()).ok()?;
        let codes = match self.packed_factor().map(|literal| literal.packed.clone()) {
            Some(Packed::Matrix(matrix)) => Right::Packed(matrix.packing().clone()),
            _ => Right::Strided(codes),
        };
        let (m, n, k, output) = (self.lens[0], self.lens[1], self.layout(0)?.lens[1], self.output.clone());
        let epilogue = self
            .translate(&op.epilogue)
            .filter(|_| self.takes_floats(1) && self.inputs.len() <= MAX_INPUTS)?;
        let (block, extras) = (op.product.block, self.inputs[4..].to_vec());
        let product = FourBitProduct { m, n, k, block, a, codes, scales, zeros, epilogue, extras, output };
        Some(self.with_factor(product.plan(self.cpus)))
    }

    pub(super) fn convolution(&self, fused: &op::FusedConvolution) -> Option<Lowered> {
        let shape = filter_shape(self.layout(1)?, fused.convolution.group);
        let filters = match self.packed_factor().map(|literal| literal.packed.clone()) {
            Some(Packed::Filters(filters)) => Filters::Packed(filters),
            Some(Packed::LowPrecision(weights)) => Filters::LowPrecision(shape, weights),
            _ => Filters::Strided(shape, self.inputs[1].clone()),
        };
        let convolution = Convolution {
            batch: self.lens[0],
            window: kernel_window(fused.convolution.window(&self.shapes[0], &self.shapes[1]).ok()?)?,
            input: channels_last(&self.inputs[0]),
            filters,
            epilogue: self.epilogue(&fused.epilogue)?,
            extras: self.inputs[2..].iter().map(channels_last).collect(),
            output: channels_last(&self.output),
        };
        let lowered = self.with_factor(convolution.plan(self.cpus));
        Some(Lowered { convolution: Some(Arc::new(convolution)), ..lowered })
    }

    pub(super) fn recurrent(&self, layer: &op::Recurrent) -> Option<Lowered> {
        let &[steps, batch, _, gates, units] = self.layout(0)?.lens.as_slice() else { return None };
        let [projected, weights, further, initial, lengths] =
            <[Operand; 5]>::try_from(self.inputs.clone()).ok()?;
        if !projected.element.widens_to_f32() || !matches!(lengths.element, Element::I32 | Element::I64) {
            return None;
        }
        let mut directions = Vec::new();
        for (index, &reverse) in layer.reverse.iter().enumerate() {
            let optional =
                |exprs: &[Expr]| exprs.get(index).map_or(Some(None), |expr| translate(expr).map(Some));
            let (reset, cell) = (optional(&layer.reset)?, optional(&layer.cell)?);
            directions.push(Direction { reverse, reset, cell, hidden: translate(&layer.hidden[index])? });
        }
        let weights = match self.packed_factor().map(|literal| literal.packed.clone()) {
            Some(Packed::Matrix(matrices)) => Right::Packed(matrices.packing().clone()),
            _ => Right::Strided(weights),
        };
        let last_offset = self.member_offset(1)?;
        let layer = Recurrent {
            steps,
            batch,
            gates,
            units,
            directions,
            projected,
            weights,
            further,
            initial,
            lengths,
            last_offset,
        };
        Some(self.with_factor(layer.plan(self.cpus)))
    }

    pub(super) fn attention(&self, attention: &op::Attention) -> Option<Lowered> {
        let (&[batch, heads, queries, value_depth], &[_, key_heads, keys, depth]) =
            (self.lens, &self.layout(1)?.lens[..])
        else {
            return None;
        };
        let &op::Attention { query_scale, scale, fill, zero_masked_rows, zero_nan_rows, .. } = attention;
        let op::AttentionInputs { bias, mask, lengths } =
            op::AttentionInputs::of(self.shapes.iter().map(Shape::dtype));
        let attention = Attention {
            batch,
            heads,
            group: heads / key_heads,
            queries,
            keys,
            depth,
            value_depth,
            query_scale,
            scale,
            fill,
            zero_masked_rows,
            zero_nan_rows,
            is_bf16: self.shapes[1].dtype() == DType::BF16,
            inputs: self.inputs.clone(),
            bias,
            mask,
            lengths,
            positional: None,
            output: self.output.clone(),
        };
        self.takes_floats(3).then(|| self.rounding(attention.plan(self.cpus)))?.map(Lowered::from)
    }
}
