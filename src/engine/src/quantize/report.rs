//! What the search for a precision tried, as a self-contained web page and as JSON.

use std::fmt::{self, Display};
use std::time::Duration;

use migraphx_ir::format_g;
use serde_json::json;

use crate::Precision;
use crate::page::{BOTTOM, LEFT, RIGHT, Text, error_axis, head, height_of, number};

/// One program that was compiled and measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The precisions that were applied, in order, each with the layers that were kept from it. Float has none.
    pub steps: Vec<(Precision, Vec<String>)>,
    /// The greatest error of any result, against the float program on the same target. For floats it is the norm of
    /// the difference over the norm of the result, and for other types the share of elements that differ.
    pub error: f64,
    /// The least time of a run.
    pub time: Duration,
}

impl Candidate {
    /// Such as `fp32`, or `fp16 + int8`.
    pub fn precision(&self) -> String {
        let names = Vec::from_iter(self.steps.iter().map(|(precision, _)| precision.name()));
        if names.is_empty() { Precision::Float.name().into() } else { names.join(" + ") }
    }

    /// The number of layers that were kept from a precision.
    pub fn kept(&self) -> usize {
        self.steps.iter().map(|(_, kept)| kept.len()).sum()
    }

    fn milliseconds(&self) -> f64 {
        if self.time == Duration::MAX { f64::INFINITY } else { self.time.as_secs_f64() * 1e3 }
    }
}

/// What [`Program::quantize_auto`](crate::Program::quantize_auto) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PrecisionReport {
    /// The first is the float program.
    pub candidates: Vec<Candidate>,
    /// The position of the one that the program has become.
    pub chosen: usize,
    /// The bound on the error.
    pub max_error: f64,
}

/// One line that says what was chosen.
impl Display for PrecisionReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chosen = &self.candidates[self.chosen];
        write!(
            f,
            "Chose {} with {} layers kept: error {:.2e} (bound {}), {:.3} ms a run beside {:.3} in float",
            chosen.precision(),
            chosen.kept(),
            chosen.error,
            format_g(self.max_error),
            chosen.milliseconds(),
            self.candidates[0].milliseconds()
        )
    }
}

struct Page<'a>(&'a PrecisionReport);

impl Page<'_> {
    fn class_of(&self, index: usize) -> &'static str {
        match self.0.candidates[index].error <= self.0.max_error {
            _ if index == self.0.chosen => "chosen",
            true => "pass",
            false => "fail",
        }
    }

    fn plot(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = self.0.candidates.iter().map(Candidate::milliseconds);
        let longest = 1.05 * times.filter(|time| time.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
        let across = |time: f64| LEFT + (RIGHT - LEFT) * (time / longest).min(1.0);
        writeln!(f, "<svg viewBox=\"0 0 1000 320\" role=\"img\" aria-label=\"Error against time\">")?;
        error_axis(f, self.0.max_error)?;
        for time in (0..5).map(|fifth| longest * f64::from(fifth) / 5.0) {
            writeln!(f, "<text x=\"{:.1}\" y=\"{}\">{time:.3} ms</text>", across(time), BOTTOM + 22.0)?;
        }
        for (index, candidate) in self.0.candidates.iter().enumerate() {
            writeln!(
                f,
                "<a href=\"#candidate{index}\"><circle class=\"{}\" cx=\"{:.1}\" cy=\"{:.1}\" r=\"{}\">\
                 <title>{}, {} kept</title></circle></a>",
                self.class_of(index),
                across(candidate.milliseconds()),
                height_of(candidate.error),
                if index == self.0.chosen { 7 } else { 4 },
                candidate.precision(),
                candidate.kept()
            )?;
        }
        writeln!(f, "</svg>")
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        head(f, "Error against time, by precision")?;
        writeln!(f, "<p>{}. The dashed line is the bound, and the large dot is the choice.</p>", self.0)?;
        self.plot(f)?;
        for (precision, kept) in
            self.0.candidates[self.0.chosen].steps.iter().filter(|(_, kept)| !kept.is_empty())
        {
            writeln!(f, "<h2>Layers kept from {}</h2><ol>", precision.name())?;
            kept.iter().try_for_each(|layer| writeln!(f, "<li>{}", Text(layer)))?;
            writeln!(f, "</ol>")?;
        }
        writeln!(
            f,
            "<h2>Candidates</h2><table><tr><th class=\"text\">Precision<th>Layers kept<th>Error<th>ms"
        )?;
        for (index, candidate) in self.0.candidates.iter().enumerate() {
            write!(f, "<tr id=\"candidate{index}\" class=\"{}\">", self.class_of(index))?;
            write!(f, "<td class=\"text\">{}<td>{}", candidate.precision(), candidate.kept())?;
            writeln!(f, "<td>{:.1e}<td>{:.3}", candidate.error, candidate.milliseconds())?;
        }
        writeln!(f, "</table></html>")
    }
}

impl PrecisionReport {
    /// One page that needs nothing else: error plotted against time, and the layers that were kept.
    pub fn to_html(&self) -> String {
        Page(self).to_string()
    }

    /// The report in the form that `docs/quantization.md` gives.
    pub fn to_json(&self) -> String {
        let candidates = self.candidates.iter().map(|candidate| {
            let kept =
                candidate.steps.iter().map(|(precision, kept)| (precision.name().to_owned(), json!(kept)));
            json!({
                "precision": candidate.precision(),
                "kept": serde_json::Map::from_iter(kept),
                "error": number(candidate.error),
                "milliseconds": number(candidate.milliseconds()),
            })
        });
        json!({"chosen": self.chosen, "candidates": Vec::from_iter(candidates)}).to_string()
    }
}
