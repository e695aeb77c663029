//! Why the driver stops, and with which exit code.

use migraphx::printable;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The command line is wrong.
    #[error("{}", printable(.0))]
    Usage(String),
    /// The command line cannot be parsed.
    #[error("{}", .0.to_string().trim_start_matches("error: ").trim_end())]
    Parse(#[from] clap::Error),
    /// The work was tried and did not succeed.
    #[error("{}", printable(.0))]
    Failed(String),
    #[error(transparent)]
    Engine(#[from] migraphx::Error),
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) | Self::Parse(_) => 2,
            Self::Failed(_) | Self::Engine(_) => 1,
        }
    }
}

/// Makes a [`Failure::Usage`] from a format string.
macro_rules! usage {
    ($($message:tt)+) => {
        $crate::failure::Failure::Usage(format!($($message)+))
    };
}
pub(crate) use usage;
