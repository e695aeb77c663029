//! Quantizing beyond what `migraphx.h` offers.

use std::ffi::{c_char, c_void};

use migraphx::{Precision, PrecisionOptions};

use super::options::migraphx_ext_progress_callback_t;
use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::compile::const_migraphx_target_t;
use crate::pointers::{array, borrow, borrow_mut, give, not_null, text, texts, to_c_string};
use crate::program::migraphx_program_t;
use crate::status::{guard, migraphx_status};
use crate::values::parameters::const_migraphx_program_parameters_t;

/// Makes later quantizing leave a layer in float. It is named by its node, its output tensor, its operator or a pattern
/// of nodes with `*` and `?`, so the model must have been parsed with debug symbols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_keep_in_float(
    prog: migraphx_program_t,
    layer: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_keep_in_float", || unsafe {
        Ok(borrow_mut(prog, "prog")?.program.keep_in_float(text(layer, "layer")?)?)
    })
}

/// Stores the constant right factor of each matrix product in four bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_quantize_int4_weights(prog: migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_quantize_int4_weights", || unsafe {
        Ok(borrow_mut(prog, "prog")?.program.quantize_int4_weights()?)
    })
}

/// Makes the fp8 parameters and results floats, which the program converts itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_autocast_fp8(prog: migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_autocast_fp8", || unsafe { Ok(borrow_mut(prog, "prog")?.program.autocast_fp8()?) })
}

/// Lowers a program with debug symbols to the quickest mix of precisions on `target` whose error on the host `samples` is
/// at most `max_error`. With no `precisions` it tries all: "fp32", "fp16", "bf16", "int8" and "fp8". `progress` may be
/// NULL. The caller owns the result: the report as JSON, in the form that docs/quantization.md gives, and as a web page.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_quantize_auto(
    out: *mut migraphx_ext_strings_t,
    prog: migraphx_program_t,
    target: const_migraphx_target_t,
    samples: *const const_migraphx_program_parameters_t,
    samples_size: usize,
    max_error: f64,
    precisions: *const *const c_char,
    precisions_size: usize,
    progress: migraphx_ext_progress_callback_t,
    data: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers, and the callback gets its own data.
    guard("migraphx_ext_quantize_auto", || unsafe {
        not_null(out, "out")?;
        let mut arguments = Vec::new();
        for &sample in array(samples, samples_size, "samples")? {
            arguments.push(borrow(sample, "samples")?.0.clone());
        }
        let mut options = PrecisionOptions::default();
        options.max_error = max_error;
        if precisions_size > 0 {
            let names = texts(precisions, precisions_size, "precisions")?;
            options.precisions =
                names.iter().map(|name| Precision::from_name(name)).collect::<Result<_, _>>()?;
        }
        let relay = |stage: &str, done, total| {
            progress
                .zip(to_c_string(stage).ok())
                .is_none_or(|(call, stage)| call(stage.as_ptr(), done, total, data))
        };
        let target = borrow(target, "target")?.target;
        let report = borrow_mut(prog, "prog")?.program.quantize_auto(target, &arguments, &options, relay)?;
        give(out, migraphx_ext_strings::of([report.to_json(), report.to_html()]))
    })
}
