//! Chooses between the vendors.

use std::sync::OnceLock;

use migraphx_ir::{Result, bail, error};

use super::{Gpu, Installation, cuda, hip, loading};

pub struct Vendor {
    pub name: &'static str,
    /// The names of its driver's library.
    libraries: &'static [&'static str],
    /// Gives `None` if its driver is not installed.
    pub open: fn(Option<usize>) -> Option<Result<Gpu>>,
    pub installation: fn() -> Result<Installation>,
}

const NVIDIA: Vendor = Vendor {
    name: "nvidia",
    libraries: &[cuda::DRIVER],
    open: |number| cuda::is_installed().then(|| cuda::open(number)),
    installation: cuda::installation,
};

const AMD: Vendor = Vendor {
    name: "amd",
    libraries: &hip::RUNTIMES,
    open: |number| hip::is_installed().then(|| hip::open(number)),
    installation: hip::installation,
};

pub const VENDORS: &[Vendor] = &[NVIDIA, AMD];

static FIRST_OPENED: OnceLock<Gpu> = OnceLock::new();

/// A device that is in use already, if there is one. Opening another would take memory on it.
pub fn any() -> Result<Gpu> {
    FIRST_OPENED.get().copied().map_or_else(|| open(None), Ok)
}

/// The device `number`, or the one that is current on this thread, of the first vendor that has it.
pub fn open(number: Option<usize>) -> Result<Gpu> {
    let mut vendors = Vec::from_iter(VENDORS);
    if let Some(wanted) = migraphx_env::variable("GPU_VENDOR") {
        let known = Vec::from_iter(VENDORS.iter().map(|vendor| vendor.name)).join(" or ");
        vendors.retain(|vendor| vendor.name.eq_ignore_ascii_case(&wanted));
        migraphx_ir::ensure!(!vendors.is_empty(), "MIGRAPHX_GPU_VENDOR is {wanted}, not {known}");
    }
    // A client that has loaded a driver will pass that vendor's pointers and streams.
    vendors.sort_by_cached_key(|vendor| !vendor.libraries.iter().any(|name| loading::is_loaded(name)));
    let mut failure: Option<migraphx_ir::Error> = None;
    for outcome in vendors.iter().filter_map(|vendor| (vendor.open)(number)) {
        failure = Some(match (outcome, failure) {
            (Ok(device), _) => {
                FIRST_OPENED.get_or_init(|| device);
                return Ok(device);
            }
            (Err(only), None) => only,
            (Err(second), Some(first)) => error!(Device, "{first}; and {second}"),
        });
    }
    failure.map_or(Ok(()), Err)?;
    let libraries = Vec::from_iter(vendors.iter().flat_map(|vendor| vendor.libraries).copied()).join(", ");
    bail!(Device, "no GPU driver was found: none of {libraries} can be loaded. Use the cpu target instead")
}

/// The compiler for `processor`, such as `gfx942`. It needs no device.
pub fn amd_compiler(processor: String) -> Result<super::Compiler> {
    hip::compiler(processor)
}
