//! What NVIDIA's and AMD's libraries are called, and where they are installed.

use std::path::{Path, PathBuf};

use crate::folders::{in_packages, named_by, versions_of};

/// NVIDIA's driver.
pub const CUDA_DRIVER: &str = "libcuda.so.1";
/// cuBLASLt 13 and 12.
pub const CUBLAS_LT: [&str; 2] = ["libcublasLt.so.13", "libcublasLt.so.12"];
/// cuDNN 9.
pub const CUDNN: &str = "libcudnn.so.9";
/// The HIP runtimes of ROCm 7 and 6.
pub const HIP_RUNTIMES: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];
/// The libraries that put ranges on a profiler's timeline, each with what the names of its functions start with.
pub const PROFILERS: &[(&str, &str)] = &[
    ("librocprofiler-sdk-roctx.so.1", "roctx"),
    ("libroctx64.so.4", "roctx"),
    ("libroctx64.so", "roctx"),
    ("libnvToolsExt.so.1", "nvtx"),
];

/// The NVRTC of CUDA `major`.
pub fn nvrtc(major: i32) -> String {
    format!("libnvrtc.so.{major}")
}

/// The library that an NVRTC of this version loads by name when it compiles.
pub fn nvrtc_builtins([major, minor]: [i32; 2]) -> String {
    format!("libnvrtc-builtins.so.{major}.{minor}")
}

/// Where pip puts NVRTC 13 and 12.
pub fn nvrtc_package_folders() -> Vec<PathBuf> {
    in_packages(&["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"])
}

/// The folders of the CUDA toolkits' libraries.
pub fn cuda_folders() -> Vec<PathBuf> {
    let mut roots = named_by(&["CUDA_HOME", "CUDA_PATH"]);
    roots.push("/usr/local/cuda".into());
    roots.extend(versions_of(Path::new("/usr/local"), "cuda-"));
    roots.iter().map(|root| root.join("lib64")).collect()
}

/// The names that hiprtc may have beside the HIP runtime of this version.
pub fn hiprtc([major, _]: [u32; 2]) -> Vec<String> {
    vec![format!("libhiprtc.so.{major}")]
}

/// The names that the compiler behind that hiprtc may have.
pub fn comgr(version: [u32; 2]) -> Vec<String> {
    vec![format!("libamd_comgr.so.{}", if version >= [6, 4] { 3 } else { 2 })]
}

/// The folders of ROCm's libraries: the one that `ROCM_PATH` names, or else those of pip and of AMD's packages.
pub fn rocm_folders() -> Vec<PathBuf> {
    let mut roots = named_by(&["ROCM_PATH"]);
    if roots.is_empty() {
        roots = in_packages(&["_rocm_sdk_core"]);
        roots.push("/opt/rocm".into());
        roots.extend(versions_of(Path::new("/opt"), "rocm-"));
    }
    // Later releases of ROCm 7 keep each version in a folder such as `core-7.10`.
    let with_cores = |root: PathBuf| [vec![root.clone()], versions_of(&root, "core")].concat();
    roots.into_iter().flat_map(with_cores).map(|root| root.join("lib")).collect()
}
