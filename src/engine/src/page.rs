//! What the reports' web pages and their JSON share.

use std::fmt::{self, Display};

use migraphx_ir::{format_g, printable};
use serde_json::Value;

const STYLE: &str = "body{font:14px system-ui,sans-serif;margin:2em auto;max-width:76em;padding:0 1em;color:#1c2026}\
h1{font-size:1.4em;overflow-wrap:anywhere}table{border-collapse:collapse;width:100%}\
th,td{padding:.25em .6em;border-bottom:1px solid #dde1e6;text-align:right;white-space:nowrap}\
th{position:sticky;top:0;background:#fff}.text{text-align:left;white-space:normal;min-width:16em;overflow-wrap:anywhere}\
small{color:#5a6370}summary{cursor:pointer}tr.fail{background:#fdf0ee}tr.source{background:#f9cfc8;font-weight:600}\
tr:target{outline:2px solid #1f5fbf}svg{width:100%;height:auto}svg text{font-size:12px;fill:#5a6370}\
line{stroke:#dde1e6}line.bound{stroke:#b3261e;stroke-dasharray:5 4}line.source{stroke:#b3261e;stroke-width:2}\
polyline{fill:none;stroke:#a9bddb}circle{fill:#1f5fbf}circle.fail,circle.source,svg text.source{fill:#b3261e}\
tr.chosen{background:#dcefdc;font-weight:600}circle.chosen{fill:#1b7a2f}";

/// The plot's edges, in the units of its view box.
pub(crate) const LEFT: f64 = 70.0;
pub(crate) const RIGHT: f64 = 980.0;
const TOP: f64 = 30.0;
pub(crate) const BOTTOM: f64 = 290.0;
/// The powers of ten that the plot spans. The last stands for what is not finite.
const POWERS: std::ops::RangeInclusive<i32> = -9..=1;

/// Prints as text in a page, whatever it holds.
pub(crate) struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&html_escape::encode_quoted_attribute(&printable(self.0)))
    }
}

fn height_of_power(power: f64) -> f64 {
    let (low, high) = (f64::from(*POWERS.start()), f64::from(*POWERS.end()));
    BOTTOM - (BOTTOM - TOP) * (power.clamp(low, high) - low) / (high - low)
}

pub(crate) fn height_of(error: f64) -> f64 {
    if error.is_finite() { height_of_power(error.log10()) } else { TOP }
}

/// The start of a page, up to its heading.
pub(crate) fn head(f: &mut fmt::Formatter<'_>, title: &str) -> fmt::Result {
    let title = Text(title);
    writeln!(f, "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">")?;
    writeln!(f, "<meta name=\"viewport\" content=\"width=device-width\"><title>{title}</title>")?;
    writeln!(f, "<style>{STYLE}</style>\n<h1>{title}</h1>")
}

/// A plot's logarithmic scale of errors, with a dashed line at `bound`.
pub(crate) fn error_axis(f: &mut fmt::Formatter<'_>, bound: f64) -> fmt::Result {
    let rule = |f: &mut fmt::Formatter<'_>, class: &str, y: f64| {
        write!(f, "<line class=\"{class}\" x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>")
    };
    for power in POWERS {
        let y = height_of_power(power.into());
        let label = match power {
            _ if power == *POWERS.end() => "NaN, Inf".to_owned(),
            _ if power == *POWERS.start() => format!("≤ 1e{power}"),
            _ => format!("1e{power}"),
        };
        rule(f, "grid", y)?;
        writeln!(f, "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>", LEFT - 6.0, y + 4.0)?;
    }
    rule(f, "bound", height_of(bound))
}

/// JSON has no NaN or infinity, so those are strings.
pub(crate) fn number(value: f64) -> Value {
    if value.is_finite() { value.into() } else { format_g(value).into() }
}
