use migraphx_cpu_kernels::Attention;

use crate::support::{Random, Tensor, all_cpus, indices};

#[test]
fn attention_with_masks_and_any_strides() {
    let (mut random, mut masked_rows) = (Random(8), 0);
    for _ in 0..120 {
        let (element, batch, heads) = (random.float_type(), random.pick(&[1, 2]), random.pick(&[1, 3]));
        let (queries, keys) = (random.pick(&[1, 5, 25, 61]), random.pick(&[1, 7, 16, 67, 130]));
        let [depth, value_depth] = [(); 2].map(|()| random.pick(&[1, 8, 19, 72]));
        let mut inputs: Vec<Tensor> = [[queries, depth], [keys, depth], [keys, value_depth], [queries, keys]]
            .iter()
            .map(|&[a, b]| random.strided(element, &[batch, heads, a, b]))
            .collect();
        // The first query is wholly masked, the last may meet a NaN, and the others see a causal mask.
        let poison = random.pick(&[f32::NAN, 0.0, 0.0]);
        for index in indices(&inputs[3].lens).filter(|index| index[2] == 0 || index[3] > 2 * index[2]) {
            inputs[3].write(inputs[3].offset(&index), f32::NEG_INFINITY);
        }
        inputs[3].write(inputs[3].offset(&[0, 0, queries - 1, keys - 1]), poison);
        inputs.truncate(random.pick(&[3, 4, 4]));
        let (lens, zero_masked_rows) = ([batch, heads, queries, value_depth], random.below(2) == 0);

        let mut expected = Vec::new();
        for index in indices(&lens[..3]) {
            let at = |input: usize, row: usize, column: usize| {
                inputs.get(input).map_or(0.0, |x| x.at(&[index[0], index[1], row, column]))
            };
            let score = |key| {
                0.75 * (0..depth).map(|d| at(0, index[2], d) * at(1, key, d)).sum::<f64>()
                    + at(3, index[2], key)
            };
            let weights: Vec<f64> = (0..keys).map(|key| score(key).exp()).collect();
            let total: f64 = weights.iter().sum();
            masked_rows += usize::from(total == 0.0);
            let divisor = if total == 0.0 && zero_masked_rows { 1.0 } else { total };
            expected.extend(
                (0..value_depth)
                    .map(|d| (0..keys).map(|key| weights[key] * at(2, key, d)).sum::<f64>() / divisor),
            );
        }

        let (operands, pointers): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| (input.operand.clone(), input.ptr())).unzip();
        let output = random.layout(element, &lens, false);
        let attention = Attention {
            positional: None,
            batch,
            heads,
            queries,
            keys,
            depth,
            value_depth,
            group: 1,
            query_scale: 0.5,
            scale: 1.5,
            fill: 0.0,
            zero_masked_rows,
            zero_nan_rows: false,
            is_bf16: false,
            bias: (operands.len() > 3).then_some(3),
            mask: None,
            lengths: None,
            inputs: operands,
            output,
        };
        for cpus in all_cpus() {
            let result = Tensor::new(&lens, attention.output.clone())
                .compute(&attention.clone().plan(cpus), &pointers);
            result.assert_matches(&expected, &(cpus, &attention));
        }
    }
    assert!(masked_rows > 0);
}
