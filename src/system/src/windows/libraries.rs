//! Shared libraries that are loaded at run time.

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use libloading::Library;
use libloading::os::windows::{self, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR};
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN,
    GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW, GetModuleHandleExW,
};

/// The environment variable that lists the folders which the loader searches.
pub const SEARCH_VARIABLE: &str = "PATH";
const LONGEST_PATH: usize = 1 << 15;

/// Opens one of a vendor's libraries by its name or its path, or gives the loader's complaint.
///
/// Windows would also search the current folder, where a downloaded model could bring a library of its own.
pub fn open(name: impl AsRef<Path>) -> Result<Library, String> {
    let load = |path: &Path, flags: u32| {
        // SAFETY: the vendors' libraries are made to be loaded at run time, and their initialisers ask nothing of us.
        let loaded =
            unsafe { windows::Library::load_with_flags(path, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | flags) };
        loaded.map(Library::from).map_err(|error| format!("{}: {error}", path.display()))
    };
    let load_from = |path: &Path| {
        // The loader wants an absolute path with backslashes.
        let path = std::path::absolute(path).map_err(|error| error.to_string())?;
        load(&path, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR)
    };
    let name = name.as_ref();
    if name.components().count() > 1 {
        return load_from(name);
    }
    load(name, 0).or_else(|complaint| {
        let listed = std::env::var_os(SEARCH_VARIABLE).unwrap_or_default();
        let mut folders = std::env::split_paths(&listed).filter(|folder| folder.is_absolute());
        folders.find_map(|folder| load_from(&folder.join(name)).ok()).ok_or(complaint)
    })
}

/// Whether the process has loaded the library `name` already.
pub fn is_loaded(name: &str) -> bool {
    windows::Library::open_already_loaded(name).is_ok()
}

fn module_at(address: *const (), flag: u32) -> Option<HMODULE> {
    let mut module = null_mut();
    // SAFETY: with this flag the address is only compared, and the other pointer is to a live handle.
    let found = unsafe {
        GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flag, address.cast(), &mut module)
    };
    (found != 0).then_some(module)
}

/// The library or program that holds the code at `address`.
pub fn file_of(address: *const ()) -> Option<PathBuf> {
    let module = module_at(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT)?;
    let mut name = vec![0; LONGEST_PATH];
    // SAFETY: the buffer has the length given.
    let len = unsafe { GetModuleFileNameW(module, name.as_mut_ptr(), LONGEST_PATH as u32) } as usize;
    (len > 0).then(|| OsString::from_wide(&name[..len]).into())
}

/// Keeps this code mapped for the threads that outlive an unloading.
pub fn keep_loaded() {
    module_at(keep_loaded as *const (), GET_MODULE_HANDLE_EX_FLAG_PIN);
}
