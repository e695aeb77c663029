//! The error type of the whole workspace.

use std::fmt::Display;

use crate::printable;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A model, shape, attribute or argument is wrong.
    Invalid,
    /// The request is valid, but this build cannot serve it.
    Unsupported,
    /// A file could not be read or written.
    Io,
    /// Host or device memory ran out.
    OutOfMemory,
    /// A device, its driver or its compiler is missing or failed.
    Device,
    /// The caller's progress callback asked to stop.
    Cancelled,
    /// An invariant of the library does not hold.
    Internal,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of `kind`. Its message is one line, unless it is a device's and may quote a compiler.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message: if kind == ErrorKind::Device { message } else { printable(&message).into() } }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts where it happened in front of the message.
    #[must_use]
    pub fn context(self, place: impl Display) -> Self {
        Self { kind: self.kind, message: format!("{}: {}", printable(&place.to_string()), self.message) }
    }
}

/// Makes an [`Error`] of a kind from a format string: `error!(Device, "no driver: {why}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error!($kind, $($message)+))
    };
}

/// Returns an `Invalid` error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!(Invalid, $($message)+),
        }
    };
}
