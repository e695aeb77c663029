//! The text of the `perf` report.

use std::collections::BTreeMap;
use std::time::Duration;

use migraphx::{InstructionTime, PerfReport, Shape, format_g};

use crate::output::milliseconds;

pub fn format(report: &PerfReport, batch: usize, detailed: bool) -> String {
    let busy: Duration = report.instructions.iter().map(|instruction| instruction.time).sum();
    let share = |time: Duration| (100 * time.as_nanos()).div_ceil(busy.as_nanos().max(1));
    let (returns, timed): (Vec<_>, Vec<_>) =
        report.instructions.iter().partition(|each| each.operator == "@return");

    let mut lines = Vec::new();
    lines.extend(timed.iter().map(|each| format!("{}: {}, {}%", each.line, ms(each.time), share(each.time))));
    lines.push(returns.first().map_or(String::new(), |each| each.line.clone()));
    lines.push("Summary:".into());
    for (group, (time, count)) in groups(&timed, detailed) {
        lines.push(format!("{group}: {} / {count} = {}, {}%", ms(time), ms(time / count), share(time)));
    }
    lines.push(String::new());
    lines.extend(totals(report, busy, batch));
    lines.join("\n")
}

fn ms(time: Duration) -> String {
    milliseconds(time.as_secs_f64())
}

/// Each group's time and number of instructions, slowest first.
fn groups(instructions: &[&InstructionTime], detailed: bool) -> Vec<(String, (Duration, u32))> {
    let mut groups = BTreeMap::<String, (Duration, u32)>::new();
    for instruction in instructions {
        let mut name = instruction.kernel.as_deref().unwrap_or(instruction.operator).to_owned();
        if detailed {
            let inputs: Vec<String> = instruction.inputs.iter().map(sizes).collect();
            name += &format!("<{}({})>", instruction.output.dtype(), inputs.join(", "));
        }
        let (time, count) = groups.entry(name).or_default();
        *time += instruction.time;
        *count += 1;
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|&(_, (time, _))| std::cmp::Reverse(time));
    groups
}

/// `4x5`, followed by the strides if they are not the standard ones.
fn sizes(shape: &Shape) -> String {
    let joined = |values: &[usize]| values.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
    match shape.layout() {
        Ok(layout) if layout.lens.is_empty() => "1".into(),
        Ok(layout) if layout.is_standard() => joined(&layout.lens),
        Ok(layout) => format!("{}:{}", joined(&layout.lens), joined(&layout.strides)),
        Err(_) => format!("{{{shape}}}"),
    }
}

fn totals(report: &PerfReport, busy: Duration, batch: usize) -> [String; 7] {
    let runs = &report.runs;
    let last = runs.len() - 1;
    let mean = milliseconds(runs.iter().sum::<Duration>().as_secs_f64() / runs.len() as f64);
    let median = ms((runs[last / 2] + runs[runs.len() / 2]) / 2);
    let [min, p90, p95, p99, max] = [0, 90, 95, 99, 100].map(|percent| ms(runs[last * percent / 100]));
    let total = report.total.as_secs_f64();
    let (dry, unaccounted) = (report.overhead.as_secs_f64(), total - busy.as_secs_f64());
    let share = |seconds: f64| (100.0 * seconds / total).round() as i64;
    [
        format!("Batch size: {batch}"),
        format!("Rate: {} inferences/sec", format_g(batch as f64 / total)),
        format!("Total time: {} (Min: {min}, Max: {max}, Mean: {mean}, Median: {median})", ms(report.total)),
        format!("Percentiles (90%, 95%, 99%): ({p90}, {p95}, {p99})"),
        format!("Total instructions time: {}", ms(busy)),
        format!("Overhead time: {}, {}", milliseconds(dry), milliseconds(unaccounted)),
        format!("Overhead: {}%, {}%", share(dry), share(unaccounted)),
    ]
}
