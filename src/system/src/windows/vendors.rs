//! What NVIDIA's and AMD's libraries are called, and where they are installed.

use std::path::PathBuf;

use crate::folders::{in_packages, named_by, versions_of};

/// NVIDIA's driver.
pub const CUDA_DRIVER: &str = "nvcuda.dll";
/// cuBLASLt 13 and 12.
pub const CUBLAS_LT: [&str; 2] = ["cublasLt64_13.dll", "cublasLt64_12.dll"];
/// cuDNN 9.
pub const CUDNN: &str = "cudnn64_9.dll";
/// The HIP runtimes of ROCm 7 and 6.
pub const HIP_RUNTIMES: [&str; 2] = ["amdhip64_7.dll", "amdhip64_6.dll"];
/// The libraries that put ranges on a profiler's timeline, each with what the names of its functions start with.
pub const PROFILERS: &[(&str, &str)] = &[("nvToolsExt64_1.dll", "nvtx")];

const HIGHEST_MINOR: u32 = 20;

/// The NVRTC of CUDA `major`.
pub fn nvrtc(major: i32) -> String {
    format!("nvrtc64_{major}0_0.dll")
}

/// The library that an NVRTC of this version loads by name when it compiles.
pub fn nvrtc_builtins([major, minor]: [i32; 2]) -> String {
    format!("nvrtc-builtins64_{major}{minor}.dll")
}

/// Where pip puts NVRTC 13 and 12, and where PyTorch keeps its own.
pub fn nvrtc_package_folders() -> Vec<PathBuf> {
    in_packages(&["nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin", "torch/lib"])
}

/// The folders of the CUDA toolkit's libraries: CUDA 13's, and CUDA 12's.
pub fn cuda_folders() -> Vec<PathBuf> {
    let roots = named_by(&["CUDA_HOME", "CUDA_PATH"]);
    roots.iter().flat_map(|root| [root.join("bin/x64"), root.join("bin")]).collect()
}

/// `stem` with the major version and each minor one, the runtime's own first. The runtime comes with the display
/// driver and the compiler with the HIP SDK, so their minor versions may differ.
fn numbered(stem: &str, [major, minor]: [u32; 2]) -> Vec<String> {
    let others = (0..=HIGHEST_MINOR).rev().filter(|&other| other != minor);
    [minor].into_iter().chain(others).map(|minor| format!("{stem}{major:02}{minor:02}.dll")).collect()
}

/// The names that hiprtc may have beside the HIP runtime of this version.
pub fn hiprtc(version: [u32; 2]) -> Vec<String> {
    numbered("hiprtc", version)
}

/// The names that the compiler behind that hiprtc may have.
pub fn comgr(version: [u32; 2]) -> Vec<String> {
    [numbered("amd_comgr", version), vec!["amd_comgr_3.dll".into(), "amd_comgr_2.dll".into()]].concat()
}

/// The folders of ROCm's libraries: those that `HIP_PATH` and `ROCM_PATH` name, pip's, and the HIP SDK's.
pub fn rocm_folders() -> Vec<PathBuf> {
    let mut roots = [named_by(&["HIP_PATH", "ROCM_PATH"]), in_packages(&["_rocm_sdk_core"])].concat();
    for programs in named_by(&["ProgramFiles"]) {
        roots.extend(versions_of(&programs.join("AMD/ROCm"), ""));
    }
    roots.iter().map(|root| root.join("bin")).collect()
}
