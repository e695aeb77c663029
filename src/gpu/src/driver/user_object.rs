//! What both vendors' user objects hold: a value that a graph keeps alive.

use std::ffi::c_void;
use std::sync::Arc;

/// The flags of `UserObjectCreate` and `GraphRetainUserObject`, which are the same for CUDA and HIP.
pub const NO_DESTRUCTOR_SYNC: u32 = 1;
pub const MOVE_REFERENCE: u32 = 1;

/// Its holders are counted, and it has no contents: the driver drops it on a thread that may not call the driver.
pub type Lease = Arc<()>;

/// The data of a user object whose destructor is [`drop_lease`].
pub fn into_data(lease: Lease) -> *mut c_void {
    Arc::into_raw(lease).cast_mut().cast()
}

/// # Safety
/// `data` came from [`into_data`], and is not used again.
pub unsafe extern "C" fn drop_lease(data: *mut c_void) {
    // SAFETY: the caller's promise.
    drop(unsafe { Lease::from_raw(data.cast()) });
}
