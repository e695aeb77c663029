//! The encoder of a model such as Whisper or T5, whose output the decoder attends to.

use migraphx::{Arguments, Result, RunOptions, Session, Shape, Tensor};

use crate::invalid;

const MASK: &str = "attention_mask";

/// The decoder's inputs, from the `inputs` of `encoder`. A mask that is not given has only ones.
pub(crate) fn encode(encoder: &Session, inputs: &Arguments, options: &RunOptions) -> Result<Arguments> {
    let (mut inputs, mut results) = (inputs.clone(), Arguments::new());
    if let Some((_, declared)) = encoder.inputs().into_iter().find(|(name, _)| name == MASK) {
        if let (Err(_), Ok(tokens)) = (inputs.tensor(MASK), inputs.tensor("input_ids")) {
            let (shape, ones) =
                (Shape::of(declared.dtype(), &tokens.layout().lens), vec![1.0; tokens.layout().elements()]);
            inputs.insert(MASK, Tensor::from_f64(shape, &ones)?);
        }
        results.insert("encoder_attention_mask", inputs.tensor(MASK)?);
    }
    let (first, _) =
        encoder.outputs().into_iter().next().ok_or_else(|| invalid("the encoder has no result"))?;
    results.insert("encoder_hidden_states", encoder.run_with_options(&inputs, options)?.tensor(&first)?);
    Ok(results)
}
