//! Ranges for a profiler's timeline, through ROCTX or NVTX.

use std::ffi::{CString, c_char, c_int};

use migraphx::{Arguments, Program};
use migraphx_system::libraries;
use migraphx_system::vendors::PROFILERS;

use crate::failure::{Failure, Result};

pub struct Profiler {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: unsafe extern "C" fn() -> c_int,
}

impl Profiler {
    pub fn load() -> Result<Self> {
        // SAFETY: these libraries are meant to be loaded, and declare the functions with these types. The one that
        // loads is leaked, so its functions stay valid, and its tool can write the trace when the process exits.
        let found = PROFILERS.iter().find_map(|(file, prefix)| unsafe {
            let library = Box::leak(Box::new(libraries::open(file).ok()?));
            Some(Self {
                push: *library.get(format!("{prefix}RangePushA").as_bytes()).ok()?,
                pop: *library.get(format!("{prefix}RangePop").as_bytes()).ok()?,
            })
        });
        let files = Vec::from_iter(PROFILERS.iter().map(|(file, _)| *file)).join(", ");
        found
            .ok_or_else(|| Failure::Failed(format!("roctx needs one of {files}; perf --timeline needs none")))
    }

    /// Opens a range with a name, or closes the last one.
    fn mark(&self, name: Option<&str>) {
        // SAFETY: the string is terminated, and lives through the call.
        unsafe {
            match name {
                Some(name) => (self.push)(CString::new(name).unwrap_or_default().as_ptr()),
                None => (self.pop)(),
            }
        };
    }

    /// Runs once, with a range around the program and one around each instruction.
    pub fn run(&self, program: &Program, arguments: &Arguments) -> Result {
        self.mark(Some("program"));
        let outcome = program.run_marked(arguments, &mut |name| self.mark(name));
        self.mark(None);
        Ok(outcome?)
    }
}
