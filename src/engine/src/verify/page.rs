//! A layer report as a self-contained web page, and as JSON.

use std::fmt::{self, Display};
use std::path::Path;

use migraphx_ir::{Result, format_g, printable};
use serde_json::{Value, json};

use super::{Difference, Layer, LayerReport, Statistics};

const STYLE: &str = "body{font:14px system-ui,sans-serif;margin:2em auto;max-width:76em;padding:0 1em;color:#1c2026}\
h1{font-size:1.4em;overflow-wrap:anywhere}table{border-collapse:collapse;width:100%}\
th,td{padding:.25em .6em;border-bottom:1px solid #dde1e6;text-align:right;white-space:nowrap}\
th{position:sticky;top:0;background:#fff}.text{text-align:left;white-space:normal;min-width:16em;overflow-wrap:anywhere}\
small{color:#5a6370}summary{cursor:pointer}tr.fail{background:#fdf0ee}tr.source{background:#f9cfc8;font-weight:600}\
tr:target{outline:2px solid #1f5fbf}svg{width:100%;height:auto}svg text{font-size:12px;fill:#5a6370}\
line{stroke:#dde1e6}line.bound{stroke:#b3261e;stroke-dasharray:5 4}line.source{stroke:#b3261e;stroke-width:2}\
polyline{fill:none;stroke:#a9bddb}circle{fill:#1f5fbf}circle.fail,circle.source,svg text.source{fill:#b3261e}";

/// The plot's edges, in the units of its view box.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 980.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = 290.0;
/// The powers of ten that the plot spans. The last stands for what is not finite.
const POWERS: std::ops::RangeInclusive<i32> = -9..=1;

/// Prints as text in a page, whatever it holds.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&html_escape::encode_quoted_attribute(&printable(self.0)))
    }
}

fn height_of_power(power: f64) -> f64 {
    let (low, high) = (f64::from(*POWERS.start()), f64::from(*POWERS.end()));
    BOTTOM - (BOTTOM - TOP) * (power.clamp(low, high) - low) / (high - low)
}

fn height_of(error: f64) -> f64 {
    if error.is_finite() { height_of_power(error.log10()) } else { TOP }
}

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
        let rule = |f: &mut fmt::Formatter<'_>, class: &str, y: f64| {
            write!(f, "<line class=\"{class}\" x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>")
        };
        writeln!(f, "<svg viewBox=\"0 0 1000 320\" role=\"img\" aria-label=\"Error by layer\">")?;
        for power in POWERS {
            let y = height_of_power(power.into());
            let label = match power {
                _ if power == *POWERS.end() => "NaN, Inf".to_owned(),
                _ if power == *POWERS.start() => format!("≤ 1e{power}"),
                _ => format!("1e{power}"),
            };
            rule(f, "grid", y)?;
            writeln!(
                f,
                "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>",
                LEFT - 6.0,
                y + 4.0
            )?;
        }
        rule(f, "bound", height_of(self.report.tolerance.rms))?;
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
        let title = Text(self.title);
        writeln!(f, "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">")?;
        writeln!(
            f,
            "<meta name=\"viewport\" content=\"width=device-width\"><title>Verification of {title}</title>"
        )?;
        writeln!(f, "<style>{STYLE}</style>\n<h1>Verification of {title}</h1>")?;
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

/// JSON has no NaN or infinity, so those are strings.
fn number(value: f64) -> Value {
    if value.is_finite() { value.into() } else { format_g(value).into() }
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
