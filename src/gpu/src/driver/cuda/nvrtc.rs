//! NVIDIA's run-time compiler. It needs neither a driver nor a device.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use migraphx_ir::{Result, bail, error};
use once_cell::sync::OnceCell;

use super::library::{function_table, open_first};

type Program = usize;

function_table! {
    /// The functions of NVRTC 12 and 13 that we call.
    struct Nvrtc {
        nvrtcVersion(*mut c_int, *mut c_int);
        nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
        nvrtcDestroyProgram(*mut Program);
        nvrtcCompileProgram(Program, c_int, *const *const c_char);
        nvrtcGetProgramLogSize(Program, *mut usize);
        nvrtcGetProgramLog(Program, *mut u8);
        nvrtcGetPTXSize(Program, *mut usize);
        nvrtcGetPTX(Program, *mut u8);
        nvrtcGetCUBINSize(Program, *mut usize);
        nvrtcGetCUBIN(Program, *mut u8);
    }
}

/// A binary, and the warnings that came with it.
pub struct Compiled {
    pub binary: Vec<u8>,
    pub log: String,
}

impl Nvrtc {
    /// The compiler whose binaries a driver for CUDA `newest` (a major version) can load.
    pub fn get(newest: i32) -> Result<&'static Self> {
        static LOADED: OnceCell<Nvrtc> = OnceCell::new();
        LOADED.get_or_try_init(|| {
            let names: Vec<String> = (12..=newest.clamp(12, 13)).rev().map(|major| format!("libnvrtc.so.{major}")).collect();
            let Some(library) = open_first(&Vec::from_iter(names.iter().map(String::as_str))) else {
                bail!(
                    Device,
                    "NVRTC, NVIDIA's run-time compiler, is missing: {} cannot be loaded. Install the CUDA toolkit or the \
                     pip package nvidia-cuda-nvrtc, and put its lib folder on LD_LIBRARY_PATH",
                    names.join(" or ")
                );
            };
            Self::load(library).map_err(|name| error!(Device, "NVRTC is too old: it lacks {name}"))
        })
    }

    pub fn version(&self) -> String {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { (self.nvrtcVersion)(&mut major, &mut minor) };
        format!("{major}.{minor}")
    }

    /// Compiles `source` for `architecture`, such as `sm_80`.
    pub fn compile(&self, source: &str, architecture: &str) -> Result<Compiled> {
        let text =
            |text: &str| CString::new(text).map_err(|_| error!(Internal, "kernel source holds a zero byte"));
        let (source, target) = (text(source)?, text(&format!("--gpu-architecture={architecture}"))?);
        // Templates are specialised by constants, which leaves unused names and constant conditions everywhere.
        let quiet = c"--diag-suppress=177,550,186,128,111,514,68,39,179,62,63";
        let mut options = vec![target.as_ptr(), c"--std=c++17".as_ptr(), quiet.as_ptr()];
        options.extend(migraphx_env::switch("GPU_DEBUG_SYM").then_some(c"--generate-line-info".as_ptr()));
        let mut program = 0;
        // SAFETY: the strings outlive the calls, each buffer has the size that NVRTC asked for, and the program is
        // destroyed once, after its last use.
        let (status, binary, log) = unsafe {
            let status = (self.nvrtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                c"kernel.cu".as_ptr(),
                0,
                null(),
                null(),
            );
            if status != 0 {
                bail!(Device, "NVRTC could not start (status {status})");
            }
            let status = (self.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let [assembly, binary, log] = [
                (self.nvrtcGetPTXSize, self.nvrtcGetPTX),
                (self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN),
                (self.nvrtcGetProgramLogSize, self.nvrtcGetProgramLog),
            ]
            .map(|(size_of, fetch)| {
                let mut size = 0;
                size_of(program, &mut size);
                let mut bytes = vec![0; size];
                if size > 0 && fetch(program, bytes.as_mut_ptr()) != 0 {
                    bytes.clear();
                }
                bytes
            });
            (self.nvrtcDestroyProgram)(&mut program);
            if migraphx_env::switch("GPU_DUMP_ASM") {
                migraphx_env::trace(String::from_utf8_lossy(&assembly).trim_end_matches('\0'));
            }
            (status, binary, String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned())
        };
        if status != 0 || binary.is_empty() {
            bail!(
                Device,
                "NVRTC {} could not compile a kernel for {architecture} (status {status}):\n{log}",
                self.version()
            );
        }
        Ok(Compiled { binary, log })
    }
}
