//! Runs the driver as a user does, always with an empty environment.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// y = x * {1, 2, -3} + offset and z = relu(y); x is [batch, 3] and offset is a scalar.
const AFFINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../capi-tests/models/affine.onnx");
const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/digits.onnx");

struct Printed {
    out: String,
    log: String,
}

#[track_caller]
fn driver_with(variables: &[(&str, &str)], code: i32, words: &[&str]) -> Printed {
    let mut command = Command::new(env!("CARGO_BIN_EXE_migraphx-driver"));
    let output = command.env_clear().envs(variables.iter().copied()).args(words).output().unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{words:?}\n{out}{log}");
    Printed { out, log }
}

#[track_caller]
fn driver(code: i32, words: &[&str]) -> Printed {
    driver_with(&[], code, words)
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// The number that follows `label`.
fn figure(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}")).1;
    rest.split([' ', 'm', '\n']).next().unwrap().parse().unwrap()
}

fn empty_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

#[test]
fn help_and_version_go_to_standard_output() {
    assert_has(&driver(0, &[]).out, "verify");
    assert_has(&driver(0, &["perf", "--help"]).out, "--iterations");
    assert!(!driver(0, &["read", "-h"]).out.contains("--iterations"));
    assert!(driver(0, &["--version"]).out.starts_with("MIGraphX Version: 2.18.0."));
}

#[test]
fn completions_name_the_flags() {
    let printed = driver(0, &["completions", "bash"]);
    assert_has(&printed.out, "--dyn-input-dim");
    assert_eq!(printed.log, "");
}

#[test]
fn a_wrong_command_line_exits_with_2_and_says_why() {
    let cases: &[(&[&str], &str)] = &[
        (&["reed"], "a similar subcommand exists: 'read'"),
        (&["read"], "no input file"),
        (&["read", "absent.onnx"], "absent.onnx"),
        (&["read", AFFINE, DIGITS], "digits.onnx"),
        (&["run", AFFINE, "--fill0", "x", "--fp61"], "unexpected argument '--fp61'"),
        (&["read", AFFINE, "--optimise"], "a similar argument exists: '--optimize'"),
        (&["read", AFFINE, "-o", "--json"], "needs a file"),
        (&["read", AFFINE, "--cpu"], "unexpected argument '--cpu'"),
        (&["read", AFFINE, "--batch"], "a value is required for '--batch"),
        (&["read", AFFINE, "--batch", "two"], "'two'"),
        (&["read", AFFINE, "--batch", "1", "--batch", "2"], "multiple times"),
        (&["read", AFFINE, "--input-dim", "x", "2"], "expected @name"),
        (&["read", AFFINE, "--log-level", "loud"], "'loud'"),
        (&["read", AFFINE, "--mlir"], "--mlir is not supported"),
        (&["read", AFFINE, "-p", "polish"], "Unknown pass: polish"),
        (&["read", AFFINE, "-s", "1"], "--trim <N>"),
        (&["op"], "<NAME>"),
        (&["time", AFFINE, "-n", "0"], "at least 1"),
        (&["verify", AFFINE, "--rms-tol", "nan"], "'nan'"),
    ];
    for (words, reason) in cases {
        let printed = driver(2, words);
        assert_has(&printed.log, reason);
        assert_eq!(printed.out, "");
    }
}

#[test]
fn a_file_that_is_no_model_exits_with_1() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    assert_has(&driver(1, &["read", manifest, "--onnx", "--log-level", "none"]).log, "Cargo.toml");
    assert_has(&driver(1, &["read", manifest]).log, "not a saved program");
}

#[test]
fn read_prints_the_program() {
    let expected = "module: \"main\"\n\
        b = @param:b -> float_type, {5, 3}, {3, 1}\n\
        a = @param:a -> float_type, {4, 5}, {5, 1}\n\
        @2 = dot(a,b) -> float_type, {4, 3}, {3, 1}\n\n\n";
    assert_eq!(driver(0, &["read", "--test"]).out, expected);
    assert_has(&driver(0, &["read", AFFINE, "--debug-symbols"]).out, " # rectify\n");
}

#[test]
fn optimize_rewrites_the_program() {
    let plain = driver(0, &["read", DIGITS]).out;
    let optimized = driver(0, &["read", DIGITS, "-O"]).out;
    assert_has(&optimized, "image = @param:image -> float_type, {1, 1, 8, 8}");
    assert_ne!(optimized, plain);
}

#[test]
fn params_follow_the_dimension_flags() {
    let (fixed, ranged) = ("float_type, {4, 3}, {3, 1}", "dynamic, float_type, {[1..8], 3}");
    let cases: &[(&[&str], &str)] = &[
        (&[], "float_type, {1, 3}, {3, 1}"),
        (&["--batch", "4"], fixed),
        (&["--batch=4", "--onnx", "--onnx"], fixed),
        (&["--input-dim", "@x", "4", "3", "--batch", "2"], fixed),
        (&["--dim-param", "@batch", "4"], fixed),
        (&["--dim-param", "@batch", "{min:1,", "max:8}"], ranged),
        (&["--dyn-input-dim", "@x", "[{min:1, max:8}, 3]"], ranged),
        (&["--default-dyn-dim", "{range:{min:1, max:8}}"], ranged),
    ];
    for (flags, shape) in cases {
        let printed = driver(0, &[&["params", AFFINE], *flags].concat());
        assert_eq!(printed.out, format!("x: {shape}\noffset: float_type, {{1}}, {{0}}\n"));
        assert!(printed.log.contains("The dimensions of x are called batch, _"));
    }
}

#[test]
fn onnx_lists_its_operators() {
    assert_has(&driver(0, &["onnx", "-l"]).out, "\nConv\n");
    assert_eq!(driver(0, &["onnx"]).out, "");
}

#[test]
fn compile_writes_the_compiled_program() {
    // The reference wins over the other targets, in any order.
    let printed = driver(0, &["compile", AFFINE, "--ref", "--gpu", "--cpu"]);
    assert_has(&printed.out, "ref::relu");
    assert_has(&printed.log, "Compilation time: ");
    assert_has(&driver(0, &["compile", AFFINE, "--ref", "--fp16"]).out, "half_type");

    let folder = empty_folder("compile");
    let (file, unreachable) = (folder.join("program.txt"), folder.join("absent/program.txt"));
    let write =
        |code, to: &Path| driver(code, &["compile", AFFINE, "--ref", "--text", "-o", to.to_str().unwrap()]);
    assert_eq!(write(0, &file).out, "");
    assert_eq!(fs::read_to_string(&file).unwrap(), printed.out);
    assert_has(&write(1, &unreachable).log, "cannot write");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn run_prints_the_program_before_and_after() {
    let run = |code, flags: &[&str]| {
        driver(
            code,
            &[&["run", AFFINE, "--cpu", "--dyn-input-dim", "@x", "[{min:2,max:4},3]"], flags].concat(),
        )
    };
    assert_eq!(run(0, &[]).out.matches("module: \"main\"").count(), 2);
    assert_has(&run(1, &["--batch", "5"]).log, "is 5, outside its range");
    assert_has(&run(1, &["--batch", "3", "--input-dim", "@x", "7", "3"]).log, "is 7, outside its range");
    assert_has(&run(0, &["--fill1", "ofset"]).log, "no input named ofset");
}

#[test]
fn time_prints_the_mean() {
    assert!(figure(&driver(0, &["time", DIGITS, "--cpu", "-n", "3"]).out, "\nTotal time: ") > 0.0);
}

#[test]
fn perf_reports_instructions_groups_and_totals() {
    let report = driver(0, &["perf", DIGITS, "--ref", "-n", "4", "--batch", "2"]).out;
    let summary = report.split_once("\nSummary:\n").unwrap().1;
    let convolutions = summary.lines().find(|line| line.contains("convolution: ")).unwrap();
    assert_has(convolutions, "ms / 2 = ");
    assert_has(summary, "\n\nBatch size: 2\n");
    assert_has(summary, "\nPercentiles (90%, 95%, 99%): (");
    let batches_a_second = 1000.0 / figure(summary, "Total time: ");
    assert!((figure(summary, "Rate: ") / batches_a_second - 2.0).abs() < 1e-3);

    let detailed = driver(0, &["perf", "--test", "--ref", "-n", "1", "-d"]).out;
    assert_has(&detailed, "dot<float_type(4x5, 5x3)>: ");
}

#[test]
fn verify_passes_or_fails_by_its_tolerance() {
    let passed = driver(0, &["verify", DIGITS, "--cpu"]);
    assert_has(&passed.log, "rms_tol: 0.001\n");
    assert_has(&passed.log, "MIGraphX verification passed successfully.");
    assert_has(&driver(0, &["verify", AFFINE, "--cpu", "--fp16"]).log, "rms_tol: 0.08\n");

    let exact_half = ["verify", AFFINE, "--cpu", "--fp16", "--rms-tol", "0"];
    let failed = driver(1, &exact_half);
    assert!(figure(&failed.log, "RMS Error: ") > 0.0 && figure(&failed.log, "Max diff: ") > 0.0);
    assert_has(&failed.log, "FAILED: ");
    assert!(!failed.log.contains("passed successfully"));
    // Small whole numbers are exact in half.
    let filled = driver(0, &[&exact_half[..], &["--fill0", "x", "--fill1", "offset"]].concat());
    assert!(!filled.log.contains("all zeros"));
    assert_has(
        &driver(0, &[&exact_half[..], &["--fill0", "x", "offset"]].concat()).log,
        "Ref data is all zeros",
    );
}

#[test]
fn elementwise_tolerances_count_only_on_request() {
    let words = ["verify", AFFINE, "--cpu", "--fp16", "--atol", "1e-9", "--rtol", "0"];
    driver(0, &words);
    assert_has(&driver_with(&[("MIGRAPHX_VERIFY_ENABLE_ALLCLOSE", "1")], 1, &words).log, "Mismatch at 0: ");
}

#[test]
fn the_log_has_a_level_and_a_file() {
    let file = empty_folder("log").join("driver.log");
    let quiet = driver(0, &["read", AFFINE, "--log-level", "warn", "--log-file", file.to_str().unwrap()]);
    assert_eq!(quiet.log, "");
    let log = fs::read_to_string(file).unwrap();
    let form = log[..35].replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!(form, "0000-00-00 00:00:00.000000 [INFO] [");
    let reading = log.lines().find(|line| line.contains("] Reading: ")).unwrap();
    assert_has(reading, " [loading.rs:");

    let silent = [("MIGRAPHX_LOG_LEVEL", "0")];
    assert_eq!(driver_with(&silent, 0, &["read", AFFINE]).log, "");
    assert_has(&driver_with(&silent, 0, &["read", AFFINE, "--log-level", "3"]).log, "Complete(");
}
