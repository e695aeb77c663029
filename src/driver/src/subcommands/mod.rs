//! The subcommands. Those with long reports have modules of their own.

mod devices;
mod generate;
mod perf;
mod quantize;
mod roctx;
mod tune;
mod verify;

use std::io::IsTerminal;
use std::time::Instant;

use migraphx::graph::{Operation, operator_names};
use migraphx::{Arguments, Program, Target, printable};

use crate::failure::Result;
use crate::flags::{self, Subcommand};
use crate::output::{milliseconds, print_bytes, print_line};
use crate::{arrays, compiling, loading, writing};

pub fn run(subcommand: &mut Subcommand) -> Result {
    match subcommand {
        Subcommand::Read(flags) => writing::write(&flags.write, &loading::load(flags)?),
        Subcommand::Params(flags) => params(flags),
        Subcommand::Compile(flags) => compiled(flags).map(drop),
        Subcommand::Run(flags) => run_once(flags),
        Subcommand::Time(flags) => time(flags),
        Subcommand::Perf(flags) => profile(flags),
        Subcommand::Verify(flags) => verify::run(flags),
        Subcommand::Quantize(flags) => quantize::run(flags),
        Subcommand::Generate(flags) => generate::run(flags),
        Subcommand::Tune(flags) => tune::run(flags),
        Subcommand::Roctx(flags) => run_with_ranges(flags),
        Subcommand::Op { name: Some(name), list } if !list.list => attributes(name),
        Subcommand::Op { list: flags, .. } => list(flags, operator_names()),
        Subcommand::Onnx(flags) => list(flags, migraphx::onnx_operators()),
        Subcommand::Tf(flags) => list(flags, migraphx::tf_operators()),
        Subcommand::Devices => devices::run(),
        Subcommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut flags::command(), "migraphx-driver", &mut script);
            print_bytes(&script)
        }
    }
}

fn params(flags: &flags::Load) -> Result {
    let program = loading::load(flags)?;
    for (name, shape) in program.parameters() {
        print_line(printable(&format!("{name}: {shape}")))?;
        // Scripts read the lines above, whose form is MIGraphX's, so the names go to the log.
        let names = program.dimension_names(&name);
        if names.iter().any(|name| !name.is_empty()) {
            let shown = Vec::from_iter(names.iter().map(|name| if name.is_empty() { "_" } else { name }));
            log::info!("{}", printable(&format!("The dimensions of {name} are called {}", shown.join(", "))));
        }
    }
    Ok(())
}

/// Loads and compiles the program. Gives whether it was compiled here, and not saved that way.
fn load_and_compile(flags: &flags::Compile) -> Result<(Program, bool)> {
    let mut program = loading::load_to_compile(flags)?;
    if let Some(target) = program.target() {
        let flags::Quantize { fp16, bf16, int8, fp8, int4_weights, .. } = flags.quantize;
        let ignored = [
            (fp16, "--fp16"),
            (bf16, "--bf16"),
            (int8, "--int8"),
            (fp8, "--fp8"),
            (int4_weights, "--int4-weights"),
            (flags.load.write.output.is_some(), "--output"),
        ];
        for (_, flag) in ignored.into_iter().filter(|&(is_given, _)| is_given) {
            log::warn!("{flag} is ignored: the program is already compiled for {}", target.name());
        }
        return Ok((program, false));
    }
    compiling::quantize(flags, &mut program)?;
    compiling::compile(&flags.target, &mut program)?;
    Ok((program, true))
}

/// Loads, compiles and writes the program.
fn compiled(flags: &flags::Compile) -> Result<Program> {
    let (program, is_new) = load_and_compile(flags)?;
    if is_new {
        writing::write(&flags.load.write, &program)?;
    }
    Ok(program)
}

fn ready_to_run(flags: &flags::Compile) -> Result<(Program, Arguments)> {
    let program = compiled(flags)?;
    let arguments = program.place_arguments(&compiling::inputs(flags, &program)?)?;
    Ok((program, arguments))
}

fn run_once(flags: &flags::Run) -> Result {
    let (program, arguments) = ready_to_run(&flags.compile)?;
    let results = program.run(&arguments)?;
    if let Some(path) = &flags.save_outputs {
        let on_host = results.iter().map(|result| program.fetch_result(result));
        arrays::save_results(path, &program, on_host.collect::<migraphx::Result<_>>()?)?;
    }
    print_line(program)
}

fn time(flags: &flags::Time) -> Result {
    let (program, arguments) = ready_to_run(&flags.compile)?;
    log::info!("Running ...");
    program.run(&arguments)?;
    let stream = program.stream()?;
    let started = Instant::now();
    // SAFETY: the stream is the program's own, and `finish` waits for it while the arguments live.
    let queue = |_| unsafe { program.run_async(&arguments, stream) }.map(drop);
    let queued = (0..flags.iterations).try_for_each(queue);
    program.finish().and(queued)?;
    let mean = started.elapsed().as_secs_f64() / flags.iterations as f64;
    print_line(format_args!("Total time: {}", milliseconds(mean)))
}

fn profile(flags: &flags::Perf) -> Result {
    let flags::Time { iterations, compile } = &flags.time;
    let (program, is_new) = load_and_compile(compile)?;
    // On a terminal, the long parts would push the overview off the screen.
    let is_brief = std::io::stdout().is_terminal() && !flags.detailed;
    let write = &compile.load.write;
    let prints_text = writing::prints_text(write);
    if is_new && !prints_text {
        writing::write(write, &program)?;
    }
    let arguments = program.place_arguments(&compiling::inputs(compile, &program)?)?;
    log::info!("Running performance report ...");
    let report = program.perf(&arguments, *iterations)?;
    if let Some(path) = &flags.timeline {
        report.write_timeline(path)?;
    }
    let batch = compile.load.batch.unwrap_or(1);
    let peak = program.target().map_or(Ok(None), Target::peak)?;
    print_line(perf::overview(&report, batch, peak))?;
    if is_brief {
        return print_line("--detailed adds the program and the time of each instruction.");
    }
    if is_new && prints_text {
        writing::write(write, &program)?;
    }
    print_line(perf::format(&report, batch, flags.detailed))
}

fn run_with_ranges(flags: &flags::Compile) -> Result {
    let profiler = roctx::Profiler::load()?;
    let (program, arguments) = ready_to_run(flags)?;
    program.run(&arguments)?;
    profiler.run(&program, &arguments)
}

fn attributes(name: &str) -> Result {
    let operation = Operation::new(name, "")?;
    print_line(format_args!("{}:\n{}", operation.name(), operation.attributes(true)?))
}

fn list(flags: &flags::List, names: Vec<&str>) -> Result {
    if flags.list { print_line(names.join("\n")) } else { Ok(()) }
}
