//! The command line. The comments on subcommands and flags are their help text.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, Args, Command, CommandFactory, Parser};
use log::LevelFilter;
use migraphx::Dimension;

use crate::values::{compile_mode, count, dimension, log_level, size, tolerance};

/// Reads, compiles, runs, times and verifies models
#[derive(Parser)]
#[command(name = "migraphx-driver", args_conflicts_with_subcommands = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    /// Print the version
    #[arg(short, long)]
    pub version: bool,
    /// Print the commit of ONNX Runtime that the tests compare with
    #[arg(long)]
    pub ort_sha: bool,
    #[command(flatten)]
    pub log: Log,
}

/// The parser of a [`CommandLine`].
pub fn command() -> Command {
    let adjust = |flag: Arg| {
        let id = flag.get_id().clone();
        match flag.get_action() {
            // Scripts that assemble a command line may repeat a switch.
            ArgAction::SetTrue => flag.overrides_with(id),
            ArgAction::Set if flag.get_value_names().is_some_and(|names| names == ["FILE"]) => {
                flag.allow_hyphen_values(true).value_parser(OsStringValueParser::new().try_map(file_name))
            }
            _ => flag,
        }
    };
    CommandLine::command().mut_subcommands(|subcommand| subcommand.mut_args(adjust))
}

/// A file's name may start with a dash, but a word like `--cpu` or `-O` means that the name was forgotten.
fn file_name(word: std::ffi::OsString) -> Result<PathBuf, &'static str> {
    match word.as_encoded_bytes() {
        [b'-', b'-', ..] | [b'-', _] => Err("it needs a file, not a flag"),
        _ => Ok(word.into()),
    }
}

/// Of switches that exclude each other, the choice of the first one that is given. Their order on the line has no say.
pub fn first_given<T>(choices: impl IntoIterator<Item = (bool, T)>) -> Option<T> {
    choices.into_iter().find(|(is_given, _)| *is_given).map(|(_, choice)| choice)
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Print the program
    Read(Load),
    /// Print each parameter's shape
    Params(Load),
    /// Print the compiled program
    Compile(Compile),
    /// Run once, on given or generated inputs
    Run(Run),
    /// Print the mean time of a run
    Time(Time),
    /// Time each instruction
    Perf(Perf),
    /// Compare a target with ref
    Verify(Verify),
    /// Find the quickest mix of precisions within a bound on the error, and compile it
    Quantize(QuantizeAuto),
    /// Stream a language model's answer, and print its rates
    Generate(Generate),
    /// Time a folder of GPU benchmark dumps, and write a problem cache
    Tune(Tune),
    /// Run once with ranges for a profiler
    Roctx(Compile),
    /// Print an operator's default attributes
    Op {
        /// The operator's name
        #[arg(required_unless_present = "list")]
        name: Option<String>,
        #[command(flatten)]
        list: List,
    },
    /// List the ONNX operators that can be read
    Onnx(List),
    /// List the TensorFlow operators that can be read
    Tf(List),
    /// List the GPUs, the kernels that each gets, and what is missing
    Devices,
    /// Print a script that completes this command's words in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Generate {
    /// The model's folder, or the ONNX decoder in it
    pub folder: PathBuf,
    /// What the user says
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: String,
    /// The system's message, before the prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// Continue the prompt itself, with no chat template
    #[arg(long, conflicts_with = "system")]
    pub raw: bool,
    /// Run on the GPU (default, if there is one)
    #[arg(long, group = "target")]
    pub gpu: bool,
    /// Run on the CPU
    #[arg(long, group = "target")]
    pub cpu: bool,
    /// Run on the reference evaluator
    #[arg(long = "ref", group = "target")]
    pub reference: bool,
    /// Compute a float model in half
    #[arg(long, group = "precision")]
    pub fp16: bool,
    /// Compute a float model in bfloat16
    #[arg(long, group = "precision")]
    pub bf16: bool,
    /// The most tokens to generate
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub max_new_tokens: usize,
    /// 0 takes the likeliest token; with any other, one is drawn
    #[arg(long, default_value_t = 0.0)]
    pub temperature: f32,
    /// Draw from this many of the likeliest tokens, or with 0 from all
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub top_k: usize,
    /// Draw from the likeliest tokens that together have this probability
    #[arg(long, value_name = "P", default_value_t = 1.0)]
    pub top_p: f32,
    /// Above 1, makes tokens that are in the text already less likely
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    pub repetition_penalty: f32,
    /// Makes the draws repeatable
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Log {
    /// none, error, warn, info (default), debug, trace, or 0 to 5
    #[arg(long, global = true, value_name = "LEVEL", value_parser = log_level)]
    pub log_level: Option<LevelFilter>,
    /// Also append the log to these files, at level info
    #[arg(long, global = true, value_name = "FILE", num_args = 1..)]
    pub log_file: Vec<PathBuf>,
    /// Log to standard output, in place of standard error
    #[arg(long, global = true)]
    pub log_stdout: bool,
}

#[derive(Args)]
pub struct List {
    /// Print the names, one a line
    #[arg(short, long)]
    pub list: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Loading")]
pub struct Load {
    /// The model or saved program. It must come before any flag that takes a list
    #[arg(value_name = "MODEL", help_heading = None)]
    pub file: Option<PathBuf>,
    /// Use a small matrix product in place of a file
    #[arg(long, conflicts_with = "file")]
    pub test: bool,
    /// Read the file as ONNX, whatever its suffix
    #[arg(long)]
    pub onnx: bool,
    /// Read the file as a frozen TensorFlow graph
    #[arg(long)]
    pub tf: bool,
    /// Read the file as a saved program
    #[arg(long)]
    pub migraphx: bool,
    /// Read the file as a program saved in JSON
    #[arg(long)]
    pub migraphx_json: bool,
    /// Size of the dimensions that the model leaves open (default 1)
    #[arg(long, value_name = "N", value_parser = count)]
    pub batch: Option<usize>,
    /// Fix the dimensions of inputs
    #[arg(long, value_name = "@NAME SIZE", num_args = 1..)]
    pub input_dim: Vec<String>,
    /// Give ONNX symbols a size, or a range: {min:1, max:8}
    #[arg(long, value_name = "@NAME DIM", num_args = 1..)]
    pub dim_param: Vec<String>,
    /// Give each dimension of inputs a size or a range
    #[arg(long, value_name = "@NAME [DIM,..]", num_args = 1..)]
    pub dyn_input_dim: Vec<String>,
    /// Range of the dimensions that the model leaves open
    #[arg(long, value_name = "RANGE", value_parser = dimension)]
    pub default_dyn_dim: Option<Dimension>,
    /// Label instructions with the ONNX nodes they come from
    #[arg(long)]
    pub debug_symbols: bool,
    /// TensorFlow images are NHWC; the program takes them as NCHW (default)
    #[arg(long)]
    pub nhwc: bool,
    /// Leave the axes of TensorFlow images as they are
    #[arg(long)]
    pub nchw: bool,
    /// The TensorFlow nodes to give as results
    #[arg(long, value_name = "NODE", num_args = 1..)]
    pub output_names: Vec<String>,
    /// Make placeholders of unknown ONNX operators
    #[arg(long)]
    pub skip_unknown_operators: bool,
    /// Drop the last N instructions
    #[arg(short, long, value_name = "N", value_parser = size::<usize>)]
    pub trim: Option<usize>,
    /// With --trim, keep only the last N of the rest
    #[arg(short = 's', long, value_name = "N", value_parser = size::<usize>, requires = "trim")]
    pub trim_size: Option<usize>,
    /// Forget the target of a saved program
    #[arg(long)]
    pub strip_context: bool,
    /// Make literals parameters
    #[arg(long)]
    pub replace_literals: bool,
    /// Simplify the program, for no target in particular
    #[arg(short = 'O', long)]
    pub optimize: bool,
    /// Run this pass
    #[arg(short = 'p', long, value_name = "PASS")]
    pub apply_pass: Vec<String>,
    /// Not supported: there is no MLIR back end
    #[arg(long)]
    pub mlir: bool,
    #[command(flatten)]
    pub write: Write,
}

#[derive(Args)]
#[command(next_help_heading = "Writing the program")]
pub struct Write {
    /// As a Graphviz graph
    #[arg(short, long)]
    pub graphviz: bool,
    /// With --graphviz, show only the names of operators
    #[arg(long)]
    pub brief: bool,
    /// As C++ that builds it
    #[arg(long)]
    pub cpp: bool,
    /// As Python that builds it
    #[arg(long, visible_alias = "py")]
    pub python: bool,
    /// As JSON
    #[arg(long)]
    pub json: bool,
    /// As text (default without --output)
    #[arg(long)]
    pub text: bool,
    /// As MessagePack (default with --output)
    #[arg(long)]
    pub binary: bool,
    /// As an ONNX file for Netron
    #[arg(long)]
    pub netron: bool,
    /// To FILE, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub quantize: Quantize,
    #[command(flatten)]
    pub inputs: Inputs,
    #[arg(skip)]
    pub needs_debug_symbols: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct TargetFlags {
    /// Compile for the GPU (default)
    #[arg(long)]
    pub gpu: bool,
    /// Compile for the CPU
    #[arg(long)]
    pub cpu: bool,
    /// Compile for the reference evaluator
    #[arg(long = "ref")]
    pub reference: bool,
    /// Copy inputs and results between host and device in each run
    #[arg(long)]
    pub enable_offload_copy: bool,
    /// Approximate functions as closely as possible
    #[arg(long)]
    pub disable_fast_math: bool,
    /// Let the target try more kernels
    #[arg(long)]
    pub exhaustive_tune: bool,
    /// eager (tune nothing), balanced (default), max (as --exhaustive-tune), or 0 to 100
    #[arg(long, value_name = "MODE", value_parser = compile_mode)]
    pub compile_mode: Option<i8>,
    /// Compile for this AMD architecture, such as gfx1100, with no device
    #[arg(long, value_name = "NAME")]
    pub gpu_arch: Option<String>,
    /// The compute units that --gpu-arch assumes
    #[arg(long, value_name = "N", value_parser = count, default_value_t = 120)]
    pub gpu_num_cus: usize,
    /// Has no effect: no kernel depends on it
    #[arg(long, value_name = "N", value_parser = count)]
    pub gpu_num_chiplets: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Quantizing")]
pub struct Quantize {
    /// Compute in half precision
    #[arg(long)]
    pub fp16: bool,
    /// Compute in bfloat16
    #[arg(long)]
    pub bf16: bool,
    /// Multiply in int8, calibrated on the inputs
    #[arg(long)]
    pub int8: bool,
    /// Multiply in fp8, calibrated on the inputs
    #[arg(long)]
    pub fp8: bool,
    /// Store the weights of matrix products in four bits
    #[arg(long)]
    pub int4_weights: bool,
    /// Do not quantize these layers, named by node, output tensor, operator, or a pattern with * and ?
    #[arg(long, value_name = "LAYER", num_args = 1.., allow_negative_numbers = true)]
    pub keep_float: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct Inputs {
    /// Take inputs from NumPy .npy or .npz files; they also set open dimensions
    #[arg(long = "inputs", value_name = "[@NAME] FILE", num_args = 1..)]
    pub arrays: Vec<PathBuf>,
    /// Take inputs from saved arguments
    #[arg(long, value_name = "@NAME FILE", num_args = 1..)]
    pub load_arg: Vec<String>,
    /// Fill these inputs with 0 rather than generated values
    #[arg(long, value_name = "NAME", num_args = 1.., allow_negative_numbers = true)]
    pub fill0: Vec<String>,
    /// Fill these inputs with 1 rather than generated values
    #[arg(long, value_name = "NAME", num_args = 1.., allow_negative_numbers = true)]
    pub fill1: Vec<String>,
}

#[derive(Args)]
pub struct QuantizeAuto {
    /// The bound on each result's relative error (default 0.03)
    #[arg(long, value_name = "BOUND", value_parser = tolerance)]
    pub max_error: Option<f64>,
    /// Write a web page that plots error against time
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub compile: Compile,
}

#[derive(Args)]
pub struct Run {
    /// Save the results to a NumPy .npy or .npz file
    #[arg(long, value_name = "FILE")]
    pub save_outputs: Option<PathBuf>,
    #[command(flatten)]
    pub compile: Compile,
}

#[derive(Args)]
pub struct Time {
    /// Number of runs
    #[arg(short = 'n', long, value_name = "N", value_parser = count, default_value_t = 100)]
    pub iterations: usize,
    #[command(flatten)]
    pub compile: Compile,
}

#[derive(Args)]
pub struct Perf {
    /// Group the summary by type and input sizes too, and print the whole report on a terminal
    #[arg(short, long)]
    pub detailed: bool,
    /// Write the kernels' times to FILE as JSON that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
    #[command(flatten)]
    pub time: Time,
}

#[derive(Args)]
pub struct Verify {
    /// Compile and verify each instruction alone
    #[arg(short = 'i', long)]
    pub per_instruction: bool,
    /// Verify every prefix of the program, and list all that fail
    #[arg(short, long)]
    pub reduce: bool,
    /// Search for the shortest prefix that fails
    #[arg(short, long)]
    pub bisect: bool,
    /// Compare every layer in one run, and name the one at fault; needs --debug-symbols
    #[arg(long)]
    pub no_rebuild: bool,
    /// As --no-rebuild with --debug-symbols
    #[arg(short, long)]
    pub layerwise: bool,
    /// Write each layer's figures to FILE as a web page; implies --no-rebuild
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Verify this saved program, in place of compiling one
    #[arg(short, long, value_name = "FILE")]
    pub compiled_model: Option<PathBuf>,
    /// Compute the reference in double, without quantize and dequantize pairs
    #[arg(long)]
    pub ref_use_double: bool,
    /// Largest RMS error, as a share of the largest value
    #[arg(long, value_name = "X", value_parser = tolerance)]
    pub rms_tol: Option<f64>,
    /// Absolute tolerance, with MIGRAPHX_VERIFY_ENABLE_ALLCLOSE
    #[arg(long, value_name = "X", value_parser = tolerance)]
    pub atol: Option<f64>,
    /// Relative tolerance, with MIGRAPHX_VERIFY_ENABLE_ALLCLOSE
    #[arg(long, value_name = "X", value_parser = tolerance)]
    pub rtol: Option<f64>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Tune {
    /// The folder of benchmark dumps
    #[arg(value_name = "folder")]
    pub folder: PathBuf,
    /// The problem cache to add to
    #[arg(short, long, value_name = "FILE", default_value = "problem_cache.json")]
    pub output: PathBuf,
    /// Runs in one sample (default 4)
    #[arg(long, value_name = "N", value_parser = count)]
    pub bundle: Option<usize>,
    /// Samples of each file (default 40)
    #[arg(long, value_name = "N", value_parser = count)]
    pub nruns: Option<usize>,
    /// Seed of the first input
    #[arg(long, value_name = "N", value_parser = size::<u64>, default_value_t = 0)]
    pub seed: u64,
    /// Time only the files with such names
    #[arg(long, value_name = "GLOB", default_value = "*.mxr")]
    pub pattern: String,
}
