//! What the bindings of NVIDIA's libraries share.

use libloading::Library;
use migraphx_ir::DType;
use migraphx_system::vendors;

pub(super) use crate::driver::loading::{function_table, open};
use crate::driver::{Handle, loading};

/// The first of `names` that is on the loader's path, or else in a CUDA toolkit.
pub fn open_first(names: &[&str]) -> Option<Library> {
    loading::open_first(names, &vendors::cuda_folders())
}

/// One of a library's descriptors. Whoever holds it keeps the library loaded.
pub struct Object {
    pub handle: Handle,
    pub destroy: unsafe extern "C" fn(Handle) -> i32,
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// One and zero, as libraries read the factors of a result of `dtype` and of what its buffer held.
pub fn coefficients(dtype: DType) -> [u64; 2] {
    [if dtype == DType::F64 { 1f64.to_bits() } else { 1f32.to_bits().into() }, 0]
}
