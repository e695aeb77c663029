//! Layer-wise verification.

use std::ffi::c_char;

use migraphx::{LayerReport, Tolerance};

use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::pointers::{borrow, destroy, give, not_null, path, put};
use crate::program::const_migraphx_program_t;
use crate::status::{bad_parameter, guard, migraphx_status};
use crate::values::parameters::migraphx_program_parameters_t;

/// What `migraphx_ext_program_verify` found.
pub struct migraphx_ext_verification(LayerReport);
pub type migraphx_ext_verification_t = *mut migraphx_ext_verification;

/// Runs `source`, which is not compiled, as on "ref", and `candidate`, which was compiled from a copy of it, once
/// each on the host arguments `params`, and compares every layer. Both need debug symbols. A negative
/// `rms_tolerance` means the default for the candidate's types. A mismatch is no error: ask the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_verify(
    out: *mut migraphx_ext_verification_t,
    source: const_migraphx_program_t,
    candidate: const_migraphx_program_t,
    params: migraphx_program_parameters_t,
    rms_tolerance: f64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_verify", || unsafe {
        not_null(out, "out")?;
        let (source, candidate) =
            (&borrow(source, "source")?.program, &borrow(candidate, "candidate")?.program);
        let mut tolerance = Tolerance::for_program(candidate);
        match rms_tolerance {
            0.0.. => tolerance.rms = rms_tolerance,
            ..0.0 => {}
            _ => return Err(bad_parameter("rms_tolerance", "Not a number")),
        }
        let report = source.verify_layers(candidate, &borrow(params, "params")?.0, &tolerance)?;
        give(out, migraphx_ext_verification(report))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_verification_destroy(
    verification: migraphx_ext_verification_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_verification_destroy", || unsafe { destroy(verification) })
}

/// Whether some layer was compared, and every layer and result is within the tolerance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_verification_passed(
    out: *mut bool,
    verification: migraphx_ext_verification_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_verification_passed", || unsafe {
        put(out, borrow(verification, "verification")?.0.passed())
    })
}

/// Each layer's figures and the layer at fault, in the form that docs/debugging.md gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_verification_get_json(
    out: *mut migraphx_ext_strings_t,
    verification: migraphx_ext_verification_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_verification_get_json", || unsafe {
        give(out, migraphx_ext_strings::of([borrow(verification, "verification")?.0.to_json()]))
    })
}

/// Writes the same as one self-contained web page.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_verification_write_html(
    verification: migraphx_ext_verification_t,
    filename: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_verification_write_html", || unsafe {
        Ok(borrow(verification, "verification")?.0.write_html(path(filename, "filename")?, "the program")?)
    })
}
