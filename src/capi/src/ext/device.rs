//! Memory on the GPU that is current on this thread, for callers that do not link its vendor's runtime.

use std::ffi::c_void;

use migraphx::graph::Device;

use crate::pointers::{borrow, give, not_null, put};
use crate::program::const_migraphx_program_t;
use crate::status::{guard, migraphx_status};
use crate::values::argument::{const_migraphx_argument_t, migraphx_argument_t};

/// A copy of a host argument in device memory, or with `pinned` in host memory that the device can reach.
/// The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_argument_to_gpu(
    out: *mut migraphx_argument_t,
    argument: const_migraphx_argument_t,
    pinned: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_argument_to_gpu", || unsafe {
        not_null(out, "out")?;
        let tensor = borrow(argument, "argument")?.readable("argument")?;
        let device = Device::current()?;
        give(out, if pinned { device.pin(tensor) } else { device.upload(tensor) }?.into())
    })
}

/// Waits for the device, and gives a host copy of an argument in its memory. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_argument_from_gpu(
    out: *mut migraphx_argument_t,
    argument: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_argument_from_gpu", || unsafe {
        not_null(out, "out")?;
        let tensor = borrow(argument, "argument")?.readable("argument")?;
        give(out, Device::holding(tensor)?.download(tensor)?.into())
    })
}

/// Where the library put an argument: DLPack's device type (1 for the host, 2 for CUDA, 10 for ROCm), and the number of
/// the device. Memory that the caller has wrapped counts as the host's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_argument_get_device(
    out_type: *mut i32,
    out_number: *mut usize,
    argument: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_argument_get_device", || unsafe {
        not_null(out_number, "out_number")?;
        let (kind, number) = borrow(argument, "argument")?.tensor.dlpack_device()?;
        put(out_type, kind).and_then(|()| put(out_number, number))
    })
}

/// Waits for all the work on the device, on any stream.
#[unsafe(no_mangle)]
pub extern "C" fn migraphx_ext_gpu_sync() -> migraphx_status {
    guard("migraphx_ext_gpu_sync", || Ok(Device::current()?.synchronize()?))
}

/// As `migraphx_ext_gpu_sync`, on the device that the program is compiled for. On a host target it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_gpu_sync(program: const_migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_gpu_sync", || unsafe {
        Ok(borrow(program, "program")?.program.synchronize_device()?)
    })
}

/// Whether `stream`, of the program's device, is being captured. On a host target it is not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_is_capturing(
    out: *mut bool,
    program: const_migraphx_program_t,
    stream: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers, and null or a live stream.
    guard("migraphx_ext_program_is_capturing", || unsafe {
        put(out, borrow(program, "program")?.program.is_capturing(stream)?)
    })
}

/// Makes later work on `stream` wait for the work that is on `producer` now. Both are of the program's device, and
/// NULL is its default stream. On a host target it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_stream_wait(
    program: const_migraphx_program_t,
    stream: *mut c_void,
    producer: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers, and null or live streams.
    guard("migraphx_ext_program_stream_wait", || unsafe {
        Ok(borrow(program, "program")?.program.stream_wait(stream, producer)?)
    })
}
