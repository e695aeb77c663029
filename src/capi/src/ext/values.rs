//! The parts of dimensions, shapes and arguments that `migraphx.h` does not show.

use std::ffi::c_char;

use migraphx::Tensor;

use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::pointers::{array, borrow, element, give, not_null, put, text};
use crate::status::{bad_parameter, guard, migraphx_status};
use crate::values::argument::{const_migraphx_argument_t, migraphx_argument_t, migraphx_arguments_t};
use crate::values::dimension::const_migraphx_dynamic_dimension_t;
use crate::values::parameters::const_migraphx_program_parameters_t;
use crate::values::shape::{const_migraphx_shape_t, migraphx_shapes_t, put_array};

/// Both bounds are included. `SIZE_MAX` is no bound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_dynamic_dimension_get_range(
    out_min: *mut usize,
    out_max: *mut usize,
    dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_dynamic_dimension_get_range", || unsafe {
        not_null(out_max, "out_max")?;
        let range = &borrow(dimension, "dimension")?.0.range;
        put(out_min, range.min).and_then(|()| put(out_max, range.max))
    })
}

/// The array is borrowed from the dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_dynamic_dimension_get_optimals(
    out: *mut *const usize,
    out_size: *mut usize,
    dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_dynamic_dimension_get_optimals", || unsafe {
        put_array(out, out_size, &borrow(dimension, "dimension")?.0.range.optimals)
    })
}

/// The members of a tuple; none for any other shape. The caller owns the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_shape_get_members(
    out: *mut migraphx_shapes_t,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_shape_get_members", || unsafe {
        give(out, borrow(shape, "shape")?.for_engine()?.members().into())
    })
}

/// The members of a tuple, which share its memory; none for any other argument. The caller owns the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_argument_get_members(
    out: *mut migraphx_arguments_t,
    argument: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_argument_get_members", || unsafe {
        give(out, borrow(argument, "argument")?.tensor.members().into())
    })
}

/// The list's argument at `idx` with a lifetime of its own, and the address of the buffer that the two share. The
/// caller owns it. This one call serves bindings for other languages, in which each call is slow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_arguments_share(
    out: *mut migraphx_argument_t,
    out_buffer: *mut *mut c_char,
    arguments: migraphx_arguments_t,
    idx: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_arguments_share", || unsafe {
        not_null(out, "out")?;
        let argument = element(&borrow(arguments, "arguments")?.0, idx)?;
        put(out_buffer, argument.tensor.as_ptr().cast())?;
        give(out, argument.clone())
    })
}

/// A host argument of any type from its elements in row-major order, each cast to that type. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_argument_from_doubles(
    out: *mut migraphx_argument_t,
    shape: const_migraphx_shape_t,
    values: *const f64,
    size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_argument_from_doubles", || unsafe {
        give(
            out,
            Tensor::from_f64(borrow(shape, "shape")?.for_tensor()?, array(values, size, "values")?)?.into(),
        )
    })
}

/// Writes the elements of a host argument of any type in row-major order. `size` must be their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_argument_to_doubles(
    out: *mut f64,
    argument: const_migraphx_argument_t,
    size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_argument_to_doubles", || unsafe {
        let values = borrow(argument, "argument")?.readable("argument")?.to_f64()?;
        if values.len() != size {
            return Err(bad_parameter(
                "size",
                format!("The argument has {} elements, not {size}", values.len()),
            ));
        }
        values.into_iter().enumerate().try_for_each(|(index, value)| put(out.wrapping_add(index), value))
    })
}

/// The argument called `name`, which shares its buffer with the map's. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_parameters_get(
    out: *mut migraphx_argument_t,
    program_parameters: const_migraphx_program_parameters_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_parameters_get", || unsafe {
        let found = borrow(program_parameters, "program_parameters")?.0.tensor(text(name, "name")?)?;
        give(out, found.into())
    })
}

/// The expression with the ranges of its variables, as `migraphx_dynamic_dimension_create_symbolic` reads it; no
/// string for a plain range. The caller owns the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_dynamic_dimension_get_expression(
    out: *mut migraphx_ext_strings_t,
    dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_dynamic_dimension_get_expression", || unsafe {
        give(out, migraphx_ext_strings::of(borrow(dimension, "dimension")?.0.expression.clone()))
    })
}
