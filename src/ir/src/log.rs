//! The library's log, and the `MIGRAPHX_*` environment variables.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use once_cell::sync::Lazy;

/// How much is logged. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing.
    None,
    /// Failures.
    Error,
    /// Things that work, but probably not as intended.
    Warn,
    /// Progress, and slow paths taken.
    Info,
    /// Choices made while compiling.
    Debug,
    /// Everything.
    Trace,
}

impl Level {
    /// The level numbered as in `MIGRAPHX_LOG_LEVEL`.
    pub fn from_number(number: usize) -> Option<Self> {
        [Self::None, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace].get(number).copied()
    }
}

/// Receives each message that passes the level.
pub type Sink = Arc<dyn Fn(Level, &str) + Send + Sync>;

static LEVEL: Lazy<RwLock<Level>> = Lazy::new(|| {
    let chosen = variable("LOG_LEVEL").and_then(|text| Level::from_number(text.parse().ok()?));
    RwLock::new(chosen.unwrap_or(Level::Info))
});
static READ: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());
static SINK: RwLock<Option<Sink>> = RwLock::new(None);

/// Sets the level, overriding `MIGRAPHX_LOG_LEVEL`.
pub fn set_level(level: Level) {
    *LEVEL.write().unwrap_or_else(PoisonError::into_inner) = level;
}

/// Sends messages to `sink`, or with `None` to standard error again.
pub fn set_sink(sink: Option<Sink>) {
    *SINK.write().unwrap_or_else(PoisonError::into_inner) = sink;
}

/// Logs `message` if `level` is enabled.
pub fn write(level: Level, message: impl Display) {
    if level > *LEVEL.read().unwrap_or_else(PoisonError::into_inner) {
        return;
    }
    // The sink is cloned so that no lock is held while user code runs.
    let sink = SINK.read().unwrap_or_else(PoisonError::into_inner).clone();
    let line = match sink {
        Some(sink) => return sink(level, &message.to_string()),
        // An error names its own source.
        None if level == Level::Error => format!("{message}\n"),
        None => format!("migraphx [{}] {message}\n", format!("{level:?}").to_uppercase()),
    };
    // One write keeps the line whole in a log that processes share. A closed one must not fail the caller's work.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Prints a line of a `MIGRAPHX_TRACE_*` trace to standard output, which may be closed.
pub fn trace(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// The value of `MIGRAPHX_<name>`, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    path_variable(name)?.into_os_string().into_string().ok()
}

/// As [`variable`], for a value that need not be UTF-8.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let name = format!("MIGRAPHX_{name}");
    let value = std::env::var_os(&name)?;
    READ.write().unwrap_or_else(PoisonError::into_inner).insert(name);
    (!value.is_empty()).then(|| value.into())
}

/// Whether the variable of this whole name is set and has been read.
pub fn was_read(name: &str) -> bool {
    READ.read().unwrap_or_else(PoisonError::into_inner).contains(name)
}

/// Whether the switch `MIGRAPHX_<name>` is on.
pub fn switch(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "enable", "enabled", "yes", "true"].contains(&value.as_str()))
}
