//! Generates text with ONNX language models.
//!
//! ```no_run
//! use migraphx::SessionOptions;
//! use migraphx_generate::{Generator, Request};
//!
//! # fn main() -> migraphx::Result<()> {
//! let mut generator = Generator::open("SmolLM2-135M-Instruct", &SessionOptions::default())?;
//! let chat = generator.add_sequence();
//! generator.say(chat, "Why is the sky blue?", &Request::default())?;
//! for token in generator.tokens() {
//!     print!("{}", token?.text);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A [`Generator`] owns a model and the cache of each of its sequences. Any of them may be started or stopped between
//! two steps, and all that are running share each step.
//!
//! This crate is public, and uses only the public interface of `migraphx`.

#![warn(missing_docs)]

mod encoder;
mod folder;
mod generator;
mod request;
mod runner;
mod sequence;
#[cfg(feature = "text")]
mod text;

pub use generator::Generator;
use migraphx::{Error, ErrorKind};
pub use request::Request;
pub use sequence::{Finish, SequenceId, Token};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
