// Only cbindgen reads this file. The functions are defined in src/variadic.rs.

/// `attributes` is NULL for the defaults, or a printf format for the arguments after it. It expands to a JSON
/// object in which words need no quotes: `("reduce_mean", "{axes: [%i, %i]}", 1, 2)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_operation_create(
    operation: *mut migraphx_operation_t,
    name: *const c_char,
    attributes: *const c_char,
    _: ...
) -> migraphx_status {
}

/// `options_json` is as the attributes of `migraphx_operation_create`. With `{gpu_arch: gfx1100}`, programs compile
/// with no device; they run once they are saved, and loaded where there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_target_create_with_options(
    target: *mut migraphx_target_t,
    name: *const c_char,
    options_json: *const c_char,
    _: ...
) -> migraphx_status {
}

/// `options_json` is as the attributes of `migraphx_operation_create`. Its keys join those of earlier calls, and
/// replace their values. Keys that mean nothing to the target are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_set_advance_backend_options(
    compile_options: migraphx_compile_options_t,
    options_json: *const c_char,
    _: ...
) -> migraphx_status {
}
