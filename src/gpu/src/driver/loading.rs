//! Function tables filled from shared libraries at run time.

use std::ffi::OsStr;

use libloading::Library;

/// Declares a table of C functions that each return a status, with `load` to fill it from a library.
macro_rules! function_table {
    ($(#[$doc:meta])* struct $table:ident { $($name:ident($($argument:ty),*);)+ }) => {
        $(#[$doc])*
        #[allow(non_snake_case, reason = "the fields are the C symbols")]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> i32,)+
            _library: libloading::Library,
        }

        impl $table {
            /// Fails with the name of a missing function.
            fn load(library: libloading::Library) -> std::result::Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the declared signature is the vendor's documented one, and the table keeps the library.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }.map_err(|_| stringify!($name))?,)+
                    _library: library,
                })
            }
        }
    };
}
pub(crate) use function_table;

/// Opens one of a vendor's libraries, or gives the loader's complaint.
pub fn open(name: impl AsRef<OsStr>) -> Result<Library, String> {
    // SAFETY: the vendors' libraries are made to be loaded at run time, and their initialisers ask nothing of us.
    unsafe { Library::new(name) }.map_err(|error| error.to_string())
}

/// Whether the process has loaded the library `name` already.
pub fn is_loaded(name: &str) -> bool {
    // SAFETY: this flag loads nothing, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
}
