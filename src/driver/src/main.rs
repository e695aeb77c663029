//! `migraphx-driver`: reads, compiles, runs, times and verifies models.
//!
//! It parses flags and formats results; the work is the `migraphx` crate's. Of the workspace it uses only that
//! and `system`. It needs no environment variable and no file but its input.

mod arrays;
mod compiling;
mod failure;
mod flags;
mod loading;
mod logging;
mod output;
mod progress;
mod script;
mod subcommands;
mod values;
mod writing;

use std::process::ExitCode;
use std::time::Instant;

use clap::FromArgMatches;
use migraphx::{INTERFACE_VERSION, format_g, printable};

use crate::failure::Result;
use crate::flags::{CommandLine, Subcommand};
use crate::output::{print_bytes, print_line};

/// The commit of ONNX Runtime 1.32.0, the release that the tests compare with.
const TESTED_ONNX_RUNTIME: &str = "fab30a4";

fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            logging::fatal(&failure);
            failure.exit_code().into()
        }
    }
}

fn dispatch() -> Result {
    let parsed = flags::command().try_get_matches().and_then(|found| CommandLine::from_arg_matches(&found));
    let mut line = match parsed {
        Ok(line) => line,
        Err(help) if !help.use_stderr() => return print_bytes(help.to_string().as_bytes()),
        Err(mistake) => return Err(mistake.into()),
    };
    let version = format!("MIGraphX Version: {INTERFACE_VERSION}");
    let subcommand = match &mut line.subcommand {
        // A shell reads this whenever it starts, and should show no log.
        Some(subcommand @ Subcommand::Completions { .. }) => return subcommands::run(subcommand),
        Some(subcommand) => subcommand,
        None if line.version => return print_line(version),
        None if line.ort_sha => return print_line(TESTED_ONNX_RUNTIME),
        None => return print_bytes(flags::command().render_help().to_string().as_bytes()),
    };
    logging::start(&line.log)?;
    let words = Vec::from_iter(std::env::args_os().skip(1));
    let command = format!("migraphx-driver {}", printable(&words.join(" ".as_ref()).to_string_lossy()));
    log::info!("Running [ {version} ]: {command}");
    let started = Instant::now();
    subcommands::run(subcommand)?;
    logging::environment();
    log::info!("[ {version} ] Complete({}s): {command}", format_g(started.elapsed().as_secs_f64()));
    Ok(())
}
