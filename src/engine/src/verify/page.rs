//! A layer report as a self-contained web page, and as JSON.

use std::fmt::{self, Display};
use std::path::Path;

use migraphx_ir::{Result, format_g};
use serde_json::{Value, json};

use super::{Difference, Layer, LayerReport, Statistics};
use crate::page::{BOTTOM, LEFT, RIGHT, Text, error_axis, head, height_of, number};

struct Page<'a> {
    report: &'a LayerReport,
    title: &'a str,
}

impl Page<'_> {
    fn class_of(&self, index: usize) -> &'static str {
        match self.report.layers[index].difference.passed {
            _ if self.report.source == Some(index) => "source",
            true => "pass",
            false => "fail",
        }
    }

    fn summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.report;
        match report.source.map(|index| (index, &report.layers[index])) {
            Some((index, layer)) => write!(
                f,
                "<p><strong>Failed.</strong> The error starts at <a href=\"#layer{index}\">{}</a> ({}).",
                Text(&layer.name),
                Text(&layer.operator)
            ),
            None if report.passed() => write!(f, "<p><strong>Passed.</strong>"),
            None if report.layers.is_empty() => {
                write!(f, "<p><strong>Failed.</strong> No layer could be compared.")
            }
            None => write!(f, "<p><strong>Failed.</strong> A result differs, though no compared layer does."),
        }?;
        writeln!(
            f,
            " {} of {} kernels were compared. An error is the RMS difference over the largest value; \
             the tolerance is {}.</p>",
            report.kernels - report.skipped.len(),
            report.kernels,
            format_g(report.tolerance.rms)
        )
    }

    fn plot(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layers = &self.report.layers;
        let across = |index: usize| LEFT + (RIGHT - LEFT) * (index as f64 + 0.5) / layers.len() as f64;
        writeln!(f, "<svg viewBox=\"0 0 1000 320\" role=\"img\" aria-label=\"Error by layer\">")?;
        error_axis(f, self.report.tolerance.rms)?;
        let caption = "Layers in the order run. The dashed line is the tolerance.";
        writeln!(f, "<text x=\"{LEFT}\" y=\"{}\">{caption}</text>", BOTTOM + 22.0)?;
        if let Some(index) = self.report.source {
            let (x, name) = (across(index), Text(&layers[index].name));
            let anchor = if x < (LEFT + RIGHT) / 2.0 { "start" } else { "end" };
            write!(f, "<line class=\"source\" x1=\"{x:.1}\" x2=\"{x:.1}\" y1=\"20\" y2=\"{BOTTOM}\"/>")?;
            writeln!(
                f,
                "<text class=\"source\" x=\"{x:.1}\" y=\"14\" text-anchor=\"{anchor}\">{name}</text>"
            )?;
        }
        let points =
            || layers.iter().enumerate().map(|(at, layer)| (across(at), height_of(layer.difference.error)));
        write!(f, "<polyline points=\"")?;
        points().try_for_each(|(x, y)| write!(f, "{x:.1},{y:.1} "))?;
        writeln!(f, "\"/>")?;
        for (index, (x, y)) in points().enumerate() {
            let (class, layer) = (self.class_of(index), &layers[index]);
            writeln!(
                f,
                "<a href=\"#layer{index}\"><circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3.5\">\
                 <title>{}: {}</title></circle></a>",
                Text(&layer.name),
                format_g(layer.difference.error)
            )?;
        }
        writeln!(f, "</svg>")
    }

    fn layer_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "<h2>Layers</h2><table><tr><th class=\"text\">Layer<th class=\"text\">Kernel<th>Error<th>Growth\
             <th>Range on ref<th>NaN<th>Inf<th>Range on target<th>NaN<th>Inf"
        )?;
        for (index, layer) in self.report.layers.iter().enumerate() {
            write!(f, "<tr id=\"layer{index}\" class=\"{}\"><td class=\"text\">", self.class_of(index))?;
            write!(f, "{}", Text(&layer.name))?;
            if layer.iteration > 0 {
                write!(f, " <small>iteration {}</small>", layer.iteration)?;
            }
            let (kernel, symbols) =
                (format!("{} {}", layer.instruction, layer.operator), layer.symbols.join(", "));
            let (kernel, symbols) = (Text(&kernel), Text(&symbols));
            write!(
                f,
                "<td class=\"text\"><details><summary>{kernel}</summary><small>{symbols}</small></details>"
            )?;
            write!(f, "<td>{:.1e}<td>{:.1}", layer.difference.error, layer.growth)?;
            for Statistics { min, max, nans, infinities } in [layer.expected, layer.actual] {
                write!(f, "<td>{} … {}<td>{nans}<td>{infinities}", format_g(min), format_g(max))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "</table>")
    }

    fn result_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "<h2>Results</h2><table><tr><th class=\"text\">Result<th>Error<th>Largest difference")?;
        for output in &self.report.outputs {
            let Difference { error, max_difference, passed, .. } = output.difference;
            let (class, name) = (if passed { "pass" } else { "fail" }, Text(&output.name));
            let largest = format_g(max_difference);
            writeln!(f, "<tr class=\"{class}\"><td class=\"text\">{name}<td>{error:.1e}<td>{largest}")?;
        }
        writeln!(f, "</table>")
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        head(f, &format!("Verification of {}", self.title))?;
        self.summary(f)?;
        self.plot(f)?;
        self.result_table(f)?;
        self.layer_table(f)?;
        if !self.report.skipped.is_empty() {
            let skipped = self.report.skipped.join(", ");
            writeln!(f, "<h2>Kernels that were not compared</h2><p>{}</p>", Text(&skipped))?;
        }
        writeln!(f, "</html>")
    }
}

fn layer_json(layer: &Layer) -> Value {
    let range = |Statistics { min, max, nans, infinities }| json!({"min": number(min), "max": number(max), "nans": nans, "infinities": infinities});
    json!({
        "name": layer.name,
        "tensor": layer.tensor,
        "iteration": layer.iteration,
        "instruction": layer.instruction,
        "operator": layer.operator,
        "symbols": layer.symbols,
        "expected": range(layer.expected),
        "actual": range(layer.actual),
        "error": number(layer.difference.error),
        "max_difference": number(layer.difference.max_difference),
        "growth": number(layer.growth),
        "passed": layer.difference.passed,
    })
}

impl LayerReport {
    /// Writes one page that needs nothing else: the error plotted by layer, and each layer's figures.
    pub fn write_html(&self, path: impl AsRef<Path>, title: &str) -> Result<()> {
        migraphx_formats::write_file(path.as_ref(), |out| write!(out, "{}", Page { report: self, title }))
    }

    /// The report in the form that `docs/debugging.md` gives.
    pub fn to_json(&self) -> String {
        let outputs = self.outputs.iter().map(|output| {
            let Difference { error, max_difference, passed, .. } = output.difference;
            json!({"name": output.name, "error": number(error), "max_difference": number(max_difference), "passed": passed})
        });
        let report = json!({
            "passed": self.passed(),
            "source": self.source,
            "tolerance": number(self.tolerance.rms),
            "kernels": self.kernels,
            "skipped": self.skipped,
            "layers": Vec::from_iter(self.layers.iter().map(layer_json)),
            "outputs": Vec::from_iter(outputs),
        });
        report.to_string()
    }
}
