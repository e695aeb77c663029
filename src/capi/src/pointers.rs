//! Checked passage of pointers between C and Rust.
//!
//! The unsafe functions here share one contract: each pointer is null, or valid for its type and for the
//! use that the header documents. `name` is the parameter's name, for the message.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::path::Path;

use crate::status::{Failure, Result, bad_parameter};

pub(crate) fn not_null<T>(pointer: *const T, name: &'static str) -> Result {
    if pointer.is_null() { Err(bad_parameter(name, "Null pointer")) } else { Ok(()) }
}

pub(crate) unsafe fn borrow<'a, T>(handle: *const T, name: &'static str) -> Result<&'a T> {
    not_null(handle, name)?;
    // SAFETY: not null, so valid by the contract.
    Ok(unsafe { &*handle })
}

pub(crate) unsafe fn borrow_mut<'a, T>(handle: *mut T, name: &'static str) -> Result<&'a mut T> {
    not_null(handle, name)?;
    // SAFETY: not null, so valid by the contract, which gives a call that changes a handle sole use of it.
    Ok(unsafe { &mut *handle })
}

/// An empty array may be null.
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize, name: &'static str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    not_null(start, name)?;
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(bad_parameter(name, format!("no array has {len} elements")));
    }
    // SAFETY: not null, so by the contract it points at `len` values.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

unsafe fn c_string<'a>(start: *const c_char, name: &'static str) -> Result<&'a CStr> {
    not_null(start, name)?;
    // SAFETY: not null, so by the contract a terminated string.
    Ok(unsafe { CStr::from_ptr(start) })
}

pub(crate) unsafe fn text<'a>(start: *const c_char, name: &'static str) -> Result<&'a str> {
    // SAFETY: the same contract.
    unsafe { c_string(start, name) }?.to_str().map_err(|_| bad_parameter(name, "Not UTF-8"))
}

/// File names need be UTF-8 only on Windows.
pub(crate) unsafe fn path<'a>(start: *const c_char, name: &'static str) -> Result<&'a Path> {
    // SAFETY: the same contract.
    let bytes = unsafe { c_string(start, name) }?.to_bytes();
    migraphx_system::files::path_from_bytes(bytes).ok_or_else(|| bad_parameter(name, "Not UTF-8"))
}

/// The integer in an enum that came from C, where it may have any value.
pub(crate) unsafe fn enum_value<T>(given: MaybeUninit<T>) -> c_int {
    const { assert!(size_of::<T>() == size_of::<c_int>()) };
    // SAFETY: the sizes agree, and C passed an initialised value.
    unsafe { std::mem::transmute_copy(&given) }
}

/// Writes a result.
pub(crate) unsafe fn put<T>(out: *mut T, value: T) -> Result {
    not_null(out, "out")?;
    // SAFETY: not null, so writable by the contract.
    unsafe { out.write(value) };
    Ok(())
}

/// Writes a result that the caller owns and frees with [`destroy`].
pub(crate) unsafe fn give<T>(out: *mut *mut T, value: T) -> Result {
    // Checked before boxing, so that a refusal leaks nothing.
    not_null(out, "out")?;
    // SAFETY: the same contract.
    unsafe { put(out, Box::into_raw(Box::new(value))) }
}

pub(crate) fn element<T>(elements: &[T], index: usize) -> Result<&T> {
    let missing =
        || Failure::Refused(format!("index {index} is out of range: the size is {}", elements.len()));
    elements.get(index).ok_or_else(missing)
}

pub(crate) unsafe fn destroy<T>(handle: *mut T) -> Result {
    if !handle.is_null() {
        // SAFETY: an owned handle came from `give`, and the caller uses it no more.
        drop(unsafe { Box::from_raw(handle) });
    }
    Ok(())
}

pub(crate) unsafe fn assign<T: Clone>(output: *mut T, input: *const T) -> Result {
    // SAFETY: the same contract. The two may be one handle, so the first borrow ends before the second.
    unsafe {
        let copy = borrow(input, "input")?.clone();
        *borrow_mut(output, "output")? = copy;
    }
    Ok(())
}

pub(crate) fn to_c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Failure::Refused(format!("the name {text:?} cannot be a C string")))
}

/// An array of strings.
pub(crate) unsafe fn texts(
    start: *const *const c_char,
    len: usize,
    name: &'static str,
) -> Result<Vec<String>> {
    // SAFETY: the same contract, for the array and for each string.
    unsafe { array(start, len, name)?.iter().map(|&each| text(each, name).map(str::to_owned)).collect() }
}

/// The application's pointer for one of its callbacks.
#[derive(Clone, Copy)]
pub(crate) struct UserData(pub *mut std::ffi::c_void);

// SAFETY: it is never followed here, and the header says on which threads each callback gets it.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    /// A closure that calls this captures the wrapper, and not the bare pointer.
    pub fn get(self) -> *mut std::ffi::c_void {
        self.0
    }
}
