//! `devices`: each GPU, its runtime and compiler, the kernels that it gets, and what is missing.

use migraphx::{DType, GpuReport, printable, survey_gpus};

use crate::failure::Result;
use crate::output::print_line;

pub fn run() -> Result {
    for (vendor, report) in survey_gpus() {
        print_line(vendor)?;
        let report = match report {
            Ok(report) => report,
            Err(why) => {
                print_line(format_args!("  missing: {why}"))?;
                continue;
            }
        };
        print_line(format_args!("  runtime: {}", report.runtime))?;
        match &report.compiler {
            Ok(compiler) => print_line(format_args!("  compiler: {compiler}"))?,
            Err(why) => print_line(format_args!("  missing: {why}"))?,
        }
        for (number, (model, gpu)) in report.gpus.iter().enumerate() {
            print_line(format_args!("  GPU {number}: {}", printable(model)))?;
            match gpu {
                Ok(gpu) => print_gpu(gpu)?,
                // The line above has said why.
                Err(_) if report.compiler.is_err() => {}
                Err(why) => print_line(format_args!("    unusable: {why}"))?,
            }
        }
    }
    Ok(())
}

fn print_gpu(gpu: &GpuReport) -> Result {
    print_line(format_args!(
        "    architecture: {}, {} multiprocessors",
        gpu.architecture, gpu.multiprocessors
    ))?;
    print_line(format_args!("    products: {}", by_kernel(&gpu.products)))?;
    print_line(format_args!("    attention: {}", by_kernel(&gpu.attention)))?;
    for (library, is_installed) in &gpu.libraries {
        let state = if *is_installed { "installed" } else { "missing (optional)" };
        print_line(format_args!("    {library}: {state}"))?;
    }
    Ok(())
}

/// As in `plain for float; mma for half, bf16`.
fn by_kernel(kernels: &[(DType, String)]) -> String {
    let groups = kernels.chunk_by(|a, b| a.1 == b.1).map(|group| {
        let types = Vec::from_iter(group.iter().map(|(dtype, _)| dtype.to_string().replace("_type", "")));
        format!("{} for {}", group[0].1, types.join(", "))
    });
    Vec::from_iter(groups).join("; ")
}
