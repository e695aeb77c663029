//! Function tables filled from shared libraries at run time.

use std::path::PathBuf;

use libloading::Library;
pub use migraphx_system::libraries::{is_loaded, open};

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

/// The first of `names` that the process has loaded, or else that is on the loader's path, or else in `folders`.
pub fn open_first(names: &[impl AsRef<str>], folders: &[PathBuf]) -> Option<Library> {
    let names = || names.iter().map(AsRef::as_ref);
    let on_path = names().filter(|name| is_loaded(name)).chain(names()).map(PathBuf::from);
    let in_folders = folders.iter().flat_map(|folder| names().map(|name| folder.join(name)));
    on_path.chain(in_folders).find_map(|path| open(path).ok())
}
