//! AMD's run-time compiler. It needs neither a driver nor a device.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null;

use migraphx_ir::{Result, bail, error};
use migraphx_system::{libraries, vendors};
use once_cell::sync::OnceCell;

use super::runtime::open_first;
use crate::driver::loading::{self, function_table};

type Program = usize;

function_table! {
    struct Functions {
        hiprtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
        hiprtcDestroyProgram(*mut Program);
        hiprtcCompileProgram(Program, c_int, *const *const c_char);
        hiprtcGetProgramLogSize(Program, *mut usize);
        hiprtcGetProgramLog(Program, *mut u8);
        hiprtcGetCodeSize(Program, *mut usize);
        hiprtcGetCode(Program, *mut u8);
    }
}

function_table! {
    /// Of the compiler behind hiprtc.
    struct Comgr {
        amd_comgr_get_isa_count(*mut usize);
        amd_comgr_get_isa_name(usize, *mut *const c_char);
    }
}

pub struct Hiprtc {
    functions: Functions,
    /// The processors that it compiles for. Any other crashes it, and the process with it.
    processors: Vec<String>,
}

impl Comgr {
    /// The one that `hiprtc`, of HIP `version`, uses: one that it links, or that lies beside it or on the path.
    fn behind(hiprtc: &Functions, version: [u32; 2]) -> Option<Self> {
        let (path, names) = (libraries::file_of(hiprtc.hiprtcGetCode as *const ())?, vendors::comgr(version));
        let beside = names.iter().map(|name| path.with_file_name(name));
        let nearby = [path.clone()].into_iter().chain(beside).filter_map(|path| loading::open(path).ok());
        nearby
            .chain(std::iter::once_with(|| open_first(&names)).flatten())
            .find_map(|library| Self::load(library).ok())
    }

    fn processors(&self) -> Vec<String> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { (self.amd_comgr_get_isa_count)(&mut count) };
        let processor = |index: usize| {
            let mut name = null();
            // SAFETY: on success the name, such as `amdgcn-amd-amdhsa--gfx942`, is a static string.
            let name = unsafe {
                ((self.amd_comgr_get_isa_name)(index, &mut name) == 0).then(|| CStr::from_ptr(name))
            }?;
            Some(name.to_str().ok()?.split_once("--")?.1.to_owned())
        };
        (0..count).filter_map(processor).collect()
    }
}

impl Hiprtc {
    /// The compiler that goes with the runtime of this major and minor `version`.
    pub fn get(version: [u32; 2]) -> Result<&'static Self> {
        static LOADED: OnceCell<(Hiprtc, Comgr)> = OnceCell::new();
        let loaded = LOADED.get_or_try_init(|| {
            let names = vendors::hiprtc(version);
            let Some(library) = open_first(&names) else {
                bail!(
                    Device,
                    "hiprtc, AMD's run-time compiler, is missing: {} cannot be loaded. Put the folder of ROCm's \
                     libraries on {}, or set ROCM_PATH",
                    names[0],
                    libraries::SEARCH_VARIABLE
                );
            };
            let functions = Functions::load(library).map_err(|name| error!(Device, "hiprtc is too old: it lacks {name}"))?;
            let Some(comgr) = Comgr::behind(&functions, version) else {
                bail!(Device, "libamd_comgr, which hiprtc needs, is missing from this ROCm installation");
            };
            Ok((Self { functions, processors: comgr.processors() }, comgr))
        });
        loaded.map(|(hiprtc, _)| hiprtc)
    }

    pub fn check_knows(&self, processor: &str) -> Result<()> {
        // The compiler lists these, but aborts on them.
        if processor.starts_with("gfx6") || processor.starts_with("gfx7") {
            bail!(Unsupported, "{processor} is too old for hiprtc");
        }
        if !self.processors.iter().any(|known| known == processor) {
            bail!(
                Unsupported,
                "this ROCm's hiprtc cannot compile for {processor}; that GPU needs a newer ROCm"
            );
        }
        Ok(())
    }

    /// Compiles `source` into a code object for `processor`, such as `gfx942`.
    pub fn compile(&self, source: &str, processor: &str) -> Result<Vec<u8>> {
        self.check_knows(processor)?;
        let text =
            |text: &str| CString::new(text).map_err(|_| error!(Internal, "kernel source holds a zero byte"));
        let (source, target) = (text(source)?, text(&format!("--offload-arch={processor}"))?);
        // Templates are specialised by constants, which leaves unused names and constant conditions everywhere.
        let mut options = Vec::from([&target, c"-O3", c"-std=c++17", c"-w"].map(CStr::as_ptr));
        options.extend(migraphx_env::switch("GPU_DEBUG_SYM").then_some(c"-gline-tables-only".as_ptr()));
        let (api, mut program) = (&self.functions, 0);
        // SAFETY: the strings outlive the calls, each buffer has the size that hiprtc asked for and a byte for a
        // terminator, and the program is destroyed once, after its last use.
        let (status, [code, messages]) = unsafe {
            let status = (api.hiprtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                c"kernel.cpp".as_ptr(),
                0,
                null(),
                null(),
            );
            if status != 0 {
                bail!(Device, "hiprtc could not start (status {status})");
            }
            let status = (api.hiprtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let parts = [
                (api.hiprtcGetCodeSize, api.hiprtcGetCode),
                (api.hiprtcGetProgramLogSize, api.hiprtcGetProgramLog),
            ];
            let parts = parts.map(|(size_of, fetch)| {
                let mut size = 0;
                size_of(program, &mut size);
                let mut bytes = vec![0; size + 1];
                let is_read = size > 0 && fetch(program, bytes.as_mut_ptr()) == 0;
                bytes.truncate(if is_read { size } else { 0 });
                bytes
            });
            (api.hiprtcDestroyProgram)(&mut program);
            (status, parts)
        };
        let messages = String::from_utf8_lossy(&messages);
        let messages = messages.trim_end_matches(['\0', '\n']);
        if status != 0 || code.is_empty() {
            bail!(Device, "hiprtc could not compile a kernel for {processor} (status {status}):\n{messages}");
        }
        if !messages.is_empty() {
            log::debug!("{messages}");
        }
        Ok(code)
    }
}
