//! The text of the `perf` report.

use std::collections::BTreeMap;
use std::time::Duration;

use migraphx::{InstructionTime, PerfReport, Shape, Work, format_g};

use crate::output::milliseconds;

/// How many kinds of kernel the overview shows.
const MOST_ROWS: usize = 14;

/// The slowest kinds of kernel with their shares and rates, in a screenful. `peak` is what the machine does in a second.
pub fn overview(report: &PerfReport, batch: usize, peak: Option<Work>) -> String {
    let mut kernels = BTreeMap::<&str, (Duration, usize, Work)>::new();
    for instruction in &report.instructions {
        let Some(kernel) = &instruction.kernel else { continue };
        let (time, count, work) = kernels.entry(kernel).or_default();
        *time += instruction.time;
        *count += 1;
        *work += instruction.work;
    }
    let mut kernels = Vec::from_iter(kernels);
    kernels.sort_by_key(|&(_, (time, ..))| std::cmp::Reverse(time));
    let busy = kernels.iter().map(|(_, (time, ..))| time.as_secs_f64()).sum::<f64>().max(f64::MIN_POSITIVE);

    let rate = batch as f64 / report.total.as_secs_f64();
    let mut lines = vec![format!(
        "A run takes {}: {} inferences a second at batch {batch}.",
        ms(report.total),
        format_g(rate)
    )];
    if let Some(Work { operations, bytes, .. }) = peak {
        lines.push(format!(
            "This machine's peaks are {:.0} GFLOP/s in float and {:.0} GB/s.",
            operations / 1e9,
            bytes / 1e9
        ));
    }
    let width = kernels.iter().take(MOST_ROWS).map(|(name, _)| name.len()).fold("Kernel".len(), usize::max);
    let last_column = if peak.is_some() { "  Of the peak" } else { "" };
    lines.push(format!("\n{:width$}  Count         ms  Share   GFLOP/s     GB/s{last_column}", "Kernel"));
    for (name, (time, count, work)) in kernels.iter().take(MOST_ROWS) {
        let seconds = time.as_secs_f64().max(1e-9);
        let (operations, bytes) = (work.operations / seconds, work.bytes / seconds);
        // A kernel is as near to its limit as it is to the nearer of the two peaks.
        let of_peak = match peak {
            Some(peak) if operations / peak.operations > bytes / peak.bytes => {
                format!("  {:3.0}% compute", 100.0 * operations / peak.operations)
            }
            Some(peak) => format!("  {:3.0}% memory", 100.0 * bytes / peak.bytes),
            None => String::new(),
        };
        lines.push(format!(
            "{name:width$}  {count:5}  {:9.4}  {:4.0}%  {:8.1}  {:7.1}{of_peak}",
            seconds * 1e3,
            100.0 * seconds / busy,
            operations / 1e9,
            bytes / 1e9
        ));
    }
    if let Some(rest @ [_, ..]) = kernels.get(MOST_ROWS..) {
        let seconds: f64 = rest.iter().map(|(_, (time, ..))| time.as_secs_f64()).sum();
        lines.push(format!("{} more kinds take {:.0}%.", rest.len(), 100.0 * seconds / busy));
    }
    lines.join("\n") + "\n"
}

/// MIGraphX's report: each instruction, the kernels by name, and the totals.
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
