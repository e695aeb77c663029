//! Shared libraries that are loaded at run time.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use libloading::Library;

/// The environment variable that lists the folders which the loader searches.
pub const SEARCH_VARIABLE: &str = "LD_LIBRARY_PATH";

/// Opens one of a vendor's libraries by its name or its path, or gives the loader's complaint.
pub fn open(name: impl AsRef<Path>) -> Result<Library, String> {
    // SAFETY: the vendors' libraries are made to be loaded at run time, and their initialisers ask nothing of us.
    unsafe { Library::new(name.as_ref()) }.map_err(|error| error.to_string())
}

/// Whether the process has loaded the library `name` already.
pub fn is_loaded(name: &str) -> bool {
    // SAFETY: this flag loads nothing, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
}

/// The library or program that holds the code at `address`.
pub fn file_of(address: *const ()) -> Option<PathBuf> {
    let describe = |address: *const ()| {
        let mut found = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the address is only compared, and the structure is filled if the call gives other than 0.
        unsafe { (libc::dladdr(address.cast(), found.as_mut_ptr()) != 0).then(|| found.assume_init()) }
    };
    let found = describe(address)?;
    // For the program itself the loader knows only the name that it was started by.
    // SAFETY: the call takes no pointer.
    let entry_point = unsafe { libc::getauxval(libc::AT_ENTRY) };
    if describe(entry_point as *const ()).is_some_and(|program| program.dli_fbase == found.dli_fbase) {
        return std::env::current_exe().ok();
    }
    // SAFETY: the name is a string that lives as long as its library.
    let name = unsafe { CStr::from_ptr(found.dli_fname) };
    super::files::path_from_bytes(name.to_bytes()).map(Path::to_owned)
}

/// Keeps this code mapped for the threads that outlive an unloading. Here the linker's `-z nodelete` has done that.
pub fn keep_loaded() {}
