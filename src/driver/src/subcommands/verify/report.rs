//! What `verify` logs of its findings.

use log::Level;
use migraphx::{Comparison, Layer, LayerReport, Statistics, format_g, printable};

use crate::failure::Result;

/// Results with fewer elements are printed when they differ.
const PRINTED_ELEMENTS: usize = 32;

/// Logs each of the results of the program `name`. Gives the names of those that failed.
pub fn results<'a>(name: &str, outputs: &'a [Comparison]) -> Result<Vec<&'a str>> {
    outputs.iter().try_for_each(|output| result(name, output))?;
    Ok(outputs.iter().filter(|output| !output.difference.passed).map(|output| output.name.as_str()).collect())
}

fn result(name: &str, comparison: &Comparison) -> Result {
    let Comparison { expected, actual, difference, .. } = comparison;
    let sides = [("ref", "Ref", expected.to_f64()?), ("target", "Target", actual.to_f64()?)];
    let mut lines = Vec::new();
    if !comparison.same_shape {
        lines.push(format!(
            "FAILED: {name}\nShape mismatch {{{}}} != {{{}}}",
            expected.shape(),
            actual.shape()
        ));
    } else if !difference.passed {
        lines.push(format!("FAILED: {name}\nRMS Error: {}", format_g(difference.error)));
        let most = if migraphx::log::switch("VERIFY_DUMP_DIFF") { usize::MAX } else { PRINTED_ELEMENTS };
        for (side, _, values) in sides.iter().filter(|(.., values)| values.len() < most) {
            lines.push(format!(
                "{side}:{}",
                values.iter().map(|&x| format_g(x)).collect::<Vec<_>>().join(", ")
            ));
        }
        lines.push(format!("Max diff: {}", format_g(difference.max_difference)));
        if let Some((index, wanted, found)) = difference.first_mismatch {
            lines.push(format!("Mismatch at {index}: {} != {}", format_g(wanted), format_g(found)));
        }
    }
    for (side, capitalised, values) in &sides {
        if !values.is_empty() && values.iter().all(|&value| value == 0.0) {
            lines.push(format!("{capitalised} data is all zeros"));
        }
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            lines.push(format!("Non finite number found in {side} at {index}: {}", format_g(values[index])));
        }
    }
    let level = if difference.passed { Level::Warn } else { Level::Error };
    log::log!(level, "{}", lines.join("\n"));
    Ok(())
}

pub fn coverage(found: &LayerReport) {
    let (layers, kernels, skipped) = (found.layers.len(), found.kernels, found.skipped.len());
    log::info!(
        "Compared {layers} layers, from {} of {kernels} kernels; skipped {skipped}",
        kernels - skipped
    );
    if skipped > 0 {
        log::debug!("Not comparable: {}", found.skipped.join(", "));
    }
}

pub fn label(layer: &Layer) -> String {
    printable(&format!("{} ({})", layer.name, layer.operator)).into()
}

pub fn source(layer: &Layer) {
    let range = |Statistics { min, max, nans, infinities, .. }| {
        format!("{} to {}, {nans} NaN, {infinities} Inf", format_g(min), format_g(max))
    };
    let iteration =
        if layer.iteration > 0 { format!(", in iteration {}", layer.iteration) } else { String::new() };
    log::error!(
        "Verification diverges starting at {}\n\
         Its kernel {} holds: {}\n\
         Its error is {}{iteration}. On ref: {}. On the target: {}",
        label(layer),
        layer.instruction,
        printable(&layer.symbols.join(", ")),
        format_g(layer.difference.error),
        range(layer.expected),
        range(layer.actual)
    );
}
