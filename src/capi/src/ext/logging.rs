//! Where the library's messages go.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;

use migraphx::log::{self, Level};

use crate::pointers::UserData;
use crate::status::{bad_parameter, guard, migraphx_status};

/// `level` is 1 for an error, 2 a warning, 3 information, 4 debugging and 5 tracing. `message` is borrowed for
/// the call, which may come from any thread.
pub type migraphx_ext_log_callback_t =
    Option<unsafe extern "C" fn(level: c_int, message: *const c_char, data: *mut c_void)>;

/// Sends the log, and the message of every failed call, to `callback` in place of standard error. NULL
/// restores that. A call that another thread has begun may still reach the former callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_set_log_callback(
    callback: migraphx_ext_log_callback_t,
    data: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_set_log_callback", || unsafe {
        let data = UserData(data);
        log::set_sink(callback.map(|callback| {
            Arc::new(move |level: Level, message: &str| {
                let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
                callback(level as c_int, message.as_ptr(), data.get());
            }) as log::Sink
        }));
        Ok(())
    })
}

/// Logs only levels up to `level`, from 0 to 5; 0 also silences failed calls. This overrides
/// `MIGRAPHX_LOG_LEVEL`. By default a callback gets levels up to 3, and standard error up to 2.
#[unsafe(no_mangle)]
pub extern "C" fn migraphx_ext_set_log_level(level: c_int) -> migraphx_status {
    guard("migraphx_ext_set_log_level", || {
        let known = usize::try_from(level).ok().and_then(Level::from_number);
        known.map(log::set_level).ok_or_else(|| bad_parameter("level", format!("{level} is not from 0 to 5")))
    })
}
