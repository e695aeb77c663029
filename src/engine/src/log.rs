//! The library's own logger, which the C interface uses.
//!
//! The library logs through the `log` crate, under targets that start with `migraphx`, so a Rust program needs only to
//! install a logger of its choice. The functions here install this one, unless the process has one already. It writes
//! to standard error, or to a [`Sink`].

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;
use log::{LevelFilter, Log, Metadata, Record};
pub use migraphx_env::{switch, variable, was_read};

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

    /// The `log` crate numbers its levels in the same way.
    fn filter(self) -> LevelFilter {
        LevelFilter::iter().nth(self as usize).unwrap_or(LevelFilter::Trace)
    }
}

/// Receives each message that passes the level.
pub type Sink = Arc<dyn Fn(Level, &str) + Send + Sync>;

static SINK: ArcSwapOption<Sink> = ArcSwapOption::const_empty();

/// Until a level is chosen, standard error hears only of what is wrong. A sink also gets information.
static IS_LEVEL_CHOSEN: AtomicBool = AtomicBool::new(false);

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("migraphx")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = Level::from_number(record.level() as usize).unwrap_or(Level::Trace);
        let message = record.args();
        match SINK.load_full() {
            Some(sink) => sink(level, &message.to_string()),
            None if level > Level::Warn && !IS_LEVEL_CHOSEN.load(Ordering::Relaxed) => {}
            // An error names its own source.
            None if level == Level::Error => migraphx_env::write_line(std::io::stderr(), message),
            None => migraphx_env::write_line(
                std::io::stderr(),
                format_args!("migraphx [{}] {message}", record.level()),
            ),
        }
    }

    fn flush(&self) {}
}

/// Installs the logger at the level of `MIGRAPHX_LOG_LEVEL`, if that is set. Later calls do nothing.
pub fn install() {
    // A `Once` would leave a child waiting if it were forked while another thread is in here.
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.load(Ordering::Acquire) {
        return;
    }
    let chosen = variable("LOG_LEVEL").and_then(|text| Level::from_number(text.parse().ok()?));
    IS_LEVEL_CHOSEN.fetch_or(chosen.is_some(), Ordering::Relaxed);
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(chosen.unwrap_or(Level::Info).filter());
    }
    IS_DONE.store(true, Ordering::Release);
}

/// Sets the level, overriding `MIGRAPHX_LOG_LEVEL`.
pub fn set_level(level: Level) {
    install();
    IS_LEVEL_CHOSEN.store(true, Ordering::Relaxed);
    log::set_max_level(level.filter());
}

/// Sends messages to `sink`, or with `None` to standard error again.
pub fn set_sink(sink: Option<Sink>) {
    install();
    SINK.store(sink.map(Arc::new));
}

/// Logs `message` if `level` is enabled.
pub fn write(level: Level, message: impl Display) {
    install();
    if let Some(level) = level.filter().to_level() {
        log::log!(level, "{message}");
    }
}
