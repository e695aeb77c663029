//! Attention over a cache, rotary embeddings, and sampling.

use migraphx_cpu_kernels::{
    Attention, CachedAttention, Element, Operand, Positional, Rotary, Rotation, Sample,
};
use migraphx_ir::{Binary, DType, Expr, Shape, op};

use super::{Lowered, Site};

impl Site<'_> {
    pub(super) fn cached_attention(&self, op: &op::CachedAttention) -> Option<Lowered> {
        let (&[batch, heads, queries, depth], &[_, shared, past, value_depth]) =
            (&self.layout(0)?.lens[..], &self.layout(op::CachedAttention::PAST + 1)?.lens[..])
        else {
            return None;
        };
        let element = self.inputs[0].element;
        if !element.widens_to_f32() || [shared, depth, value_depth].contains(&0) {
            return None;
        }
        let op::CachedAttentionInputs { angles, sinks, bias, mask } =
            op.optional_inputs(self.shapes.iter().map(Shape::dtype));
        // The kernel walks all its inputs as [batch, heads, rows, columns].
        let (mut inputs, positions) = (self.inputs.clone(), op::CachedAttention::POSITIONS);
        inputs[positions].strides.splice(1..1, [0, 0]);
        if let Some(sinks) = sinks {
            inputs[sinks].strides = vec![0, inputs[sinks].strides[0], 0, 0];
        }
        let mut output = Operand::dense(element, &[batch, queries, heads, value_depth]);
        output.strides.swap(1, 2);
        let attention = Attention {
            batch,
            heads,
            group: heads / shared,
            queries,
            keys: op.capacity.as_usize()?,
            depth,
            value_depth,
            query_scale: op.query_scale,
            scale: op.scale,
            fill: op.fill,
            zero_masked_rows: op.zero_masked_rows,
            zero_nan_rows: op.zero_nan_rows,
            is_bf16: element == Element::BF16,
            inputs,
            bias,
            mask,
            lengths: None,
            positional: Some(Positional {
                positions,
                causal: op.causal,
                window: op.window,
                softcap: op.softcap,
                sinks,
            }),
            output,
        };
        let rotary = angles
            .and_then(|at| Some(Rotary { pairs: self.layout(at)?.lens[3], interleaved: op.interleaved }));
        Some(CachedAttention { attention, past, rotary }.plan(self.cpus).into())
    }

    /// The kernel for `expr`, if it is the sum of products that a rotary embedding is imported as.
    pub(super) fn rotation(&self, expr: &Expr) -> Option<Lowered> {
        let inputs = self.inputs.as_slice().try_into().ok()?;
        let sum_of_products = Expr::build(|e| {
            let [first, second] = [0, 2].map(|at| {
                let (feature, column) = (e.input(at, DType::F32), e.input(at + 1, DType::F32));
                e.binary(Binary::Mul, feature, column)
            });
            e.binary(Binary::Add, first, second)
        });
        if *expr != sum_of_products {
            return None;
        }
        Rotation::new(self.cpus, self.lens, inputs, &self.output).map(Lowered::from)
    }

    pub(super) fn sample(&self) -> Option<Lowered> {
        let &[rows, vocabulary] = self.layout(0)?.lens.as_slice() else { return None };
        let sample = Sample {
            cpus: self.cpus,
            rows,
            vocabulary,
            inputs: self.inputs.clone(),
            uniform: op::Sample::uniform,
        };
        (self.takes_floats(1) && u32::try_from(vocabulary).is_ok()).then(|| sample.into())
    }
}
