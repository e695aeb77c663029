//! The driver's logger: lines in MIGraphX's form, on standard error and in files.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::OnceLock;

use log::{Level, LevelFilter, Log, Metadata, Record};
use migraphx::log::{variable, was_read};
use migraphx::printable;

use crate::failure::{Failure, Result};
use crate::{flags, progress, values};

/// Errors in writing are dropped here, since a log that cannot be written must not fail the work.
struct Logger {
    /// The level of standard error. Files always get [`Level::Info`].
    level: LevelFilter,
    /// Whether standard output takes the place of standard error.
    to_stdout: bool,
    files: Vec<File>,
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

impl Logger {
    fn append_to_files(&self, text: &str) {
        for mut file in &self.files {
            let _ = file.write_all(text.as_bytes());
        }
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("migraphx")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = lines(record);
        if record.level() <= self.level && self.to_stdout {
            let _ = progress::suspend(|| stdout().write_all(text.as_bytes()));
        } else if record.level() <= self.level {
            let coloured = match record.level() {
                Level::Error if stderr().is_terminal() => &format!("\x1b[31m{text}\x1b[0m"),
                Level::Warn if stderr().is_terminal() => &format!("\x1b[33m{text}\x1b[0m"),
                _ => &text,
            };
            let _ = progress::suspend(|| stderr().write_all(coloured.as_bytes()));
        }
        if record.level() <= Level::Info {
            self.append_to_files(&text);
        }
    }

    fn flush(&self) {}
}

fn lines(record: &Record) -> String {
    let time = chrono::Local::now().format("%Y-%m-%d %H:%M:%S%.6f");
    let file = record.file().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let prefix = format!("{time} [{}] [{file}:{}]", record.level(), record.line().unwrap_or(0));
    record.args().to_string().lines().map(|line| format!("{prefix} {}\n", printable(line))).collect()
}

pub fn start(flags: &flags::Log) -> Result {
    let from_environment = || values::log_level(&variable("LOG_LEVEL")?).ok();
    let level = flags.log_level.or_else(from_environment).unwrap_or(LevelFilter::Info);
    let files = flags.log_file.iter().map(|path| {
        let opened = File::options().append(true).create(true).open(path);
        opened.map_err(|cause| Failure::Failed(format!("cannot open {}: {cause}", path.display())))
    });
    let files = files.collect::<Result<_>>()?;
    log::set_max_level(level.max(LevelFilter::Info));
    log::set_logger(LOGGER.get_or_init(|| Logger { level, to_stdout: flags.log_stdout, files }))
        .map_err(|cause| Failure::Failed(cause.to_string()))
}

/// Lists the `MIGRAPHX` variables that were read, and warns of the others, which may be misspelt.
pub fn environment() {
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.display());
        if was_read(&name) {
            log::info!("{name}={value}\\");
        } else if name.starts_with("MIGRAPHX") {
            log::warn!("Unused environment variable: {name}={value}");
        }
    }
}

/// Reports why the driver stops. That reaches standard error at any level.
pub fn fatal(failure: &Failure) {
    let _ = stderr().write_all(format!("error: {failure}\n").as_bytes());
    if let Some(logger) = LOGGER.get() {
        let mut record = Record::builder();
        record.level(Level::Error).file(Some(file!())).line(Some(line!()));
        logger.append_to_files(&lines(&record.args(format_args!("{failure}")).build()));
    }
}
