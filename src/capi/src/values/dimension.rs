//! Dimensions whose size is known only at run time.

use migraphx::Dimension;

use crate::pointers::{array, assign, borrow, destroy, element, give, put};
use crate::status::{guard, migraphx_status};

/// A set of sizes worth optimising for.
#[derive(Clone)]
pub struct migraphx_optimals(Vec<usize>);
pub type migraphx_optimals_t = *mut migraphx_optimals;
pub type const_migraphx_optimals_t = *const migraphx_optimals;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_optimals_destroy(optimals: migraphx_optimals_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_optimals_destroy", || unsafe { destroy(optimals) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_optimals_assign_to(
    output: migraphx_optimals_t,
    input: const_migraphx_optimals_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_optimals_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_optimals_create(
    optimals: *mut migraphx_optimals_t,
    ptr: *const usize,
    size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_optimals_create", || unsafe {
        let mut sizes = array(ptr, size, "ptr")?.to_vec();
        sizes.sort_unstable();
        sizes.dedup();
        give(optimals, migraphx_optimals(sizes))
    })
}

/// An inclusive range of sizes, with those worth optimising for.
#[derive(Clone, PartialEq)]
pub struct migraphx_dynamic_dimension(pub(crate) Dimension);
pub type migraphx_dynamic_dimension_t = *mut migraphx_dynamic_dimension;
pub type const_migraphx_dynamic_dimension_t = *const migraphx_dynamic_dimension;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_destroy(
    dynamic_dimension: migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_destroy", || unsafe { destroy(dynamic_dimension) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_assign_to(
    output: migraphx_dynamic_dimension_t,
    input: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_create_min_max(
    dynamic_dimension: *mut migraphx_dynamic_dimension_t,
    min: usize,
    max: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_create_min_max", || unsafe {
        give(dynamic_dimension, migraphx_dynamic_dimension(Dimension::range(min, max)))
    })
}

/// The optimals are dropped when `min` equals `max`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_create_min_max_optimals(
    dynamic_dimension: *mut migraphx_dynamic_dimension_t,
    min: usize,
    max: usize,
    optimals: migraphx_optimals_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_create_min_max_optimals", || unsafe {
        let optimals = &borrow(optimals, "optimals")?.0;
        let optimals = if min == max { Vec::new() } else { optimals.clone() };
        give(dynamic_dimension, migraphx_dynamic_dimension(Dimension { min, max, optimals }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_is_fixed(
    out: *mut bool,
    dynamic_dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_is_fixed", || unsafe {
        let dimension = &borrow(dynamic_dimension, "dynamic_dimension")?.0;
        put(out, dimension.min == dimension.max)
    })
}

/// Compares the ranges and the optimals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_equal(
    out: *mut bool,
    dynamic_dimension: const_migraphx_dynamic_dimension_t,
    x: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_equal", || unsafe {
        put(out, borrow(dynamic_dimension, "dynamic_dimension")? == borrow(x, "x")?)
    })
}

/// A list of dynamic dimensions.
#[derive(Clone, PartialEq)]
pub struct migraphx_dynamic_dimensions(pub(crate) Vec<migraphx_dynamic_dimension>);
pub type migraphx_dynamic_dimensions_t = *mut migraphx_dynamic_dimensions;
pub type const_migraphx_dynamic_dimensions_t = *const migraphx_dynamic_dimensions;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimensions_destroy(
    dynamic_dimensions: migraphx_dynamic_dimensions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimensions_destroy", || unsafe { destroy(dynamic_dimensions) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimensions_assign_to(
    output: migraphx_dynamic_dimensions_t,
    input: const_migraphx_dynamic_dimensions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimensions_assign_to", || unsafe { assign(output, input) })
}

/// Copies the dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimensions_create(
    dynamic_dimensions: *mut migraphx_dynamic_dimensions_t,
    ptr: *const const_migraphx_dynamic_dimension_t,
    size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimensions_create", || unsafe {
        let copies = array(ptr, size, "ptr")?.iter().map(|&handle| borrow(handle, "ptr").cloned());
        give(dynamic_dimensions, migraphx_dynamic_dimensions(copies.collect::<Result<_, _>>()?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimensions_size(
    out: *mut usize,
    dynamic_dimensions: migraphx_dynamic_dimensions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimensions_size", || unsafe {
        put(out, borrow(dynamic_dimensions, "dynamic_dimensions")?.0.len())
    })
}

/// The result is borrowed from the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimensions_get(
    out: *mut const_migraphx_dynamic_dimension_t,
    dynamic_dimensions: migraphx_dynamic_dimensions_t,
    idx: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimensions_get", || unsafe {
        put(out, element(&borrow(dynamic_dimensions, "dynamic_dimensions")?.0, idx)?)
    })
}
