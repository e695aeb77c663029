//! `tune`: times a folder of benchmark dumps and writes a problem cache.

use std::path::{Path, PathBuf};

use migraphx::{TuneOptions, tune_dumps};
use wildmatch::WildMatch;

use crate::failure::{Failure, Result, usage};
use crate::flags;
use crate::output::{milliseconds, print_line};

fn dumps(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().map_err(|why| usage!("cannot read the folder {}: {why}", folder.display()))?;
    let pattern = WildMatch::new(pattern);
    let matching = entries.flatten().filter(|entry| pattern.matches(&entry.file_name().to_string_lossy()));
    let mut files: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

pub fn run(flags: &flags::Tune) -> Result {
    let flags::Tune { folder, pattern, output, .. } = flags;
    let mut options = TuneOptions::default();
    options.bundle = flags.bundle.unwrap_or(options.bundle);
    options.samples = flags.nruns.unwrap_or(options.samples);
    options.seed = flags.seed;
    let files = dumps(folder, pattern)?;
    if files.is_empty() {
        return Err(Failure::Failed(format!("no file in {} fits {pattern}", folder.display())));
    }
    let problems = tune_dumps(&files, output, &options, |file, time| match time {
        Ok(time) => log::info!("{}: {}", file.display(), milliseconds(time.as_secs_f64())),
        Err(why) => log::warn!("Skipping {}: {why}", file.display()),
    })?;
    print_line(format_args!("Wrote the fastest solutions of {problems} problems to {}", output.display()))
}
