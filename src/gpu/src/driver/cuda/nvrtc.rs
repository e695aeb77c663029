//! NVIDIA's run-time compiler. It needs neither a driver nor a device.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use libloading::Library;
use migraphx_gpu_codegen::Architecture;
use migraphx_ir::{Result, bail, error};
use migraphx_system::{libraries, vendors};
use once_cell::sync::OnceCell;

use crate::driver::loading::{function_table, open_first};

type Program = usize;

function_table! {
    /// The functions of NVRTC 12 and 13 that we call.
    struct Nvrtc {
        nvrtcVersion(*mut c_int, *mut c_int);
        nvrtcGetNumSupportedArchs(*mut c_int);
        nvrtcGetSupportedArchs(*mut u32);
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
    /// Machine code, or for a virtual architecture PTX with a zero at its end.
    pub binary: Vec<u8>,
    #[cfg(test)]
    pub assembly: String,
    pub log: String,
}

impl Nvrtc {
    /// The compiler whose binaries a driver for CUDA `newest` (a major version) can load.
    pub fn get(newest: i32) -> Result<&'static Self> {
        static LOADED: OnceCell<(Nvrtc, Option<Library>)> = OnceCell::new();
        let loaded = LOADED.get_or_try_init(|| {
            let names = Vec::from_iter((12..=newest.clamp(12, 13)).rev().map(vendors::nvrtc));
            let folders = [vendors::nvrtc_package_folders(), vendors::cuda_folders()].concat();
            let Some(library) = open_first(&names, &folders) else {
                let package = if newest <= 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
                bail!(
                    Device,
                    "NVRTC, NVIDIA's run-time compiler, is missing: {} cannot be loaded. For this driver, of CUDA \
                     {newest}, run `pip install {package}`, or put a CUDA toolkit's libraries on {}",
                    names.join(" or "),
                    libraries::SEARCH_VARIABLE
                );
            };
            let nvrtc = Self::load(library).map_err(|name| error!(Device, "NVRTC is too old: it lacks {name}"))?;
            let builtins = nvrtc.open_builtins();
            Ok((nvrtc, builtins))
        });
        loaded.map(|(nvrtc, _)| nvrtc)
    }

    /// NVRTC asks for this library by name alone, which finds it outside the loader's path only once it is loaded.
    fn open_builtins(&self) -> Option<Library> {
        let own = libraries::file_of(self.nvrtcVersion as *const ())?;
        libraries::open(own.with_file_name(vendors::nvrtc_builtins(self.version_numbers()))).ok()
    }

    fn version_numbers(&self) -> [c_int; 2] {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { (self.nvrtcVersion)(&mut major, &mut minor) };
        [major, minor]
    }

    pub fn version(&self) -> String {
        let [major, minor] = self.version_numbers();
        format!("{major}.{minor}")
    }

    /// What to compile for: the card itself, or if this NVRTC does not know it, the newest virtual architecture below
    /// it, whose PTX the driver translates.
    pub fn target_for(&self, architecture: &Architecture) -> Result<String> {
        let mut count = 0;
        // SAFETY: the list has the length that NVRTC asked for.
        let known = unsafe {
            (self.nvrtcGetNumSupportedArchs)(&mut count);
            let mut known = vec![0; count as usize];
            (self.nvrtcGetSupportedArchs)(known.as_mut_ptr());
            known
        };
        match known.into_iter().filter(|&known| known <= architecture.capability).max() {
            Some(nearest) if nearest == architecture.capability => Ok(architecture.name()),
            Some(nearest) => Ok(format!("compute_{nearest}")),
            None => {
                bail!(Unsupported, "NVRTC {} no longer compiles for {}", self.version(), architecture.name())
            }
        }
    }

    /// Compiles `source` for `architecture`, such as `sm_80` or the virtual `compute_80`.
    pub fn compile(&self, source: &str, architecture: &str) -> Result<Compiled> {
        let text =
            |text: &str| CString::new(text).map_err(|_| error!(Internal, "kernel source holds a zero byte"));
        let (source, target) = (text(source)?, text(&format!("--gpu-architecture={architecture}"))?);
        // Templates are specialised by constants, which leaves unused names and constant conditions everywhere.
        let quiet = c"--diag-suppress=177,550,186,128,111,514,68,39,179,62,63";
        let mut options = vec![target.as_ptr(), c"--std=c++17".as_ptr(), quiet.as_ptr()];
        // NVRTC parses one source at a time, whatever the number of threads. This leaves most of its own headers out.
        options.extend((self.version_numbers() >= [12, 4]).then_some(c"--minimal".as_ptr()));
        options.extend(migraphx_env::switch("GPU_DEBUG_SYM").then_some(c"--generate-line-info".as_ptr()));
        let mut program = 0;
        // SAFETY: the strings outlive the calls, each buffer has the size that NVRTC asked for, and the program is
        // destroyed once, after its last use.
        let (status, assembly, binary, log) = unsafe {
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
            (status, assembly, binary, log)
        };
        let binary = if architecture.starts_with("compute_") { assembly.clone() } else { binary };
        let [assembly, log] = [assembly, log]
            .map(|bytes| String::from_utf8_lossy(&bytes).trim_end_matches(['\0', '\n']).to_owned());
        if migraphx_env::switch("GPU_DUMP_ASM") {
            migraphx_env::trace(&assembly);
        }
        if status != 0 || binary.is_empty() {
            bail!(
                Device,
                "NVRTC {} could not compile a kernel for {architecture} (status {status}):\n{log}",
                self.version()
            );
        }
        Ok(Compiled {
            binary,
            #[cfg(test)]
            assembly,
            log,
        })
    }
}
