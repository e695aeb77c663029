//! The driver's log: timestamped lines on standard error and in files.

use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, Write, stderr};
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use migraphx::log::{self, Level};

use crate::command_line::{CommandLine, Parsed};
use crate::failure::{Failure, Result};
use crate::{flags, progress};

struct Log {
    level: Level,
    files: Vec<File>,
}

static LOG: OnceLock<Log> = OnceLock::new();

fn parse_level(word: &str) -> Parsed<Level> {
    let named = ["none", "error", "warn", "info", "debug", "trace"].iter().position(|&name| name == word);
    named.or(word.parse().ok()).and_then(Level::from_number).ok_or_else(|| format!("unknown level '{word}'"))
}

/// Opens the log, and sends the library's messages to it too.
pub fn start(line: &CommandLine) -> Result {
    let from_environment = || parse_level(&log::variable("LOG_LEVEL")?).ok();
    let level = line.value(&flags::LOG_LEVEL, parse_level)?.or_else(from_environment).unwrap_or(Level::Info);
    let files = line.paths(&flags::LOG_FILE).map(|path| {
        let opened = File::options().append(true).create(true).open(path);
        opened.map_err(|cause| Failure::Failed(format!("cannot open {}: {cause}", path.display())))
    });
    let files = files.collect::<Result<_>>()?;
    LOG.get_or_init(|| Log { level, files });
    log::set_level(level.max(Level::Info));
    log::set_sink(Some(Arc::new(|level, message| emit(level, "library:0", message))));
    Ok(())
}

#[track_caller]
pub fn info(message: impl Display) {
    write(Level::Info, message);
}

#[track_caller]
pub fn warn(message: impl Display) {
    write(Level::Warn, message);
}

pub fn error(message: impl Display) {
    write(Level::Error, message);
}

pub fn write(level: Level, message: impl Display) {
    let caller = Location::caller();
    let file = caller.file().rsplit('/').next().unwrap_or_default();
    emit(level, &format!("{file}:{}", caller.line()), &message.to_string());
}

/// Lists the `MIGRAPHX` variables that were read, and warns of the others, which may be misspelt.
pub fn environment() {
    for (name, value) in std::env::vars_os() {
        match (name.to_string_lossy(), value.display()) {
            (name, value) if log::was_read(&name) => info(format_args!("{name}={value}\\")),
            (name, value) if name.starts_with("MIGRAPHX") => {
                warn(format_args!("Unused environment variable: {name}={value}"))
            }
            _ => {}
        }
    }
}

/// Reports why the driver stops. That reaches standard error at any level.
pub fn fatal(failure: &Failure) {
    let _ = stderr().write_all(format!("error: {failure}\n").as_bytes());
    append_to_files(&lines(Level::Error, "driver:0", &failure.to_string()));
}

// A log that cannot be written must not fail the work, so errors are dropped below.
fn emit(level: Level, place: &str, message: &str) {
    let text = lines(level, place, message);
    progress::clear();
    if level <= LOG.get().map_or(Level::Info, |log| log.level) {
        let _ = match level {
            Level::Error if stderr().is_terminal() => write!(stderr(), "\x1b[31m{text}\x1b[0m"),
            Level::Warn if stderr().is_terminal() => write!(stderr(), "\x1b[33m{text}\x1b[0m"),
            _ => stderr().write_all(text.as_bytes()),
        };
    }
    if level <= Level::Info {
        append_to_files(&text);
    }
}

fn append_to_files(text: &str) {
    for mut file in LOG.get().iter().flat_map(|log| &log.files) {
        let _ = file.write_all(text.as_bytes());
    }
}

fn lines(level: Level, place: &str, message: &str) -> String {
    let prefix = format!("{} [{}] [{place}]", local_time(), format!("{level:?}").to_uppercase());
    message.lines().map(|line| format!("{prefix} {line}\n")).collect()
}

fn local_time() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = now.as_secs() as libc::time_t;
    // SAFETY: all zeros is a valid `tm`, and both pointers are to live locals.
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = unsafe {
        let mut time = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut time);
        time
    };
    let (year, month, microseconds) = (tm_year + 1900, tm_mon + 1, now.subsec_micros());
    format!("{year}-{month:02}-{tm_mday:02} {tm_hour:02}:{tm_min:02}:{tm_sec:02}.{microseconds:06}")
}
