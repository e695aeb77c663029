//! Dimensions whose size is known only at run time.

use std::collections::BTreeMap;
use std::ffi::c_char;

use migraphx::Dimension;
use migraphx::graph::DynamicDimension;

use crate::pointers::{array, assign, borrow, borrow_mut, destroy, element, give, put, text};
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
pub struct migraphx_dynamic_dimension(pub(crate) DynamicDimension);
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
        give(dynamic_dimension, migraphx_dynamic_dimension(Dimension::range(min, max).into()))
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
        give(dynamic_dimension, migraphx_dynamic_dimension(Dimension { min, max, optimals }.into()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_is_fixed(
    out: *mut bool,
    dynamic_dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_is_fixed", || unsafe {
        let dimension = &borrow(dynamic_dimension, "dynamic_dimension")?.0.range;
        put(out, dimension.min == dimension.max)
    })
}

/// The ranges of the variables of an expression, by name.
#[derive(Clone, Default)]
pub struct migraphx_symbol_bounds(BTreeMap<String, Dimension>);
pub type migraphx_symbol_bounds_t = *mut migraphx_symbol_bounds;
pub type const_migraphx_symbol_bounds_t = *const migraphx_symbol_bounds;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_symbol_bounds_destroy(
    symbol_bounds: migraphx_symbol_bounds_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_symbol_bounds_destroy", || unsafe { destroy(symbol_bounds) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_symbol_bounds_assign_to(
    output: migraphx_symbol_bounds_t,
    input: const_migraphx_symbol_bounds_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_symbol_bounds_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_symbol_bounds_create(
    symbol_bounds: *mut migraphx_symbol_bounds_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_symbol_bounds_create", || unsafe {
        give(symbol_bounds, migraphx_symbol_bounds::default())
    })
}

/// Copies the range, in place of any that `name` has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_symbol_bounds_add(
    symbol_bounds: migraphx_symbol_bounds_t,
    name: *const c_char,
    dd: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_symbol_bounds_add", || unsafe {
        let (name, range) = (text(name, "name")?, borrow(dd, "dd")?.0.range.clone());
        borrow_mut(symbol_bounds, "symbol_bounds")?.0.insert(name.into(), range);
        Ok(())
    })
}

/// `expression` has integers, names, brackets and + - * /, as in "3*n + 1". A name that `symbols` lacks is any
/// size from 1 up. Axes of parameters that are the same name must be equal in a run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_create_symbolic(
    dynamic_dimension: *mut migraphx_dynamic_dimension_t,
    expression: *const c_char,
    symbols: const_migraphx_symbol_bounds_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_create_symbolic", || unsafe {
        let (expression, symbols) = (text(expression, "expression")?, borrow(symbols, "symbols")?);
        give(
            dynamic_dimension,
            migraphx_dynamic_dimension(DynamicDimension::symbolic(expression, &symbols.0)?),
        )
    })
}

/// Whether it was made from an expression.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_dynamic_dimension_is_symbolic(
    out: *mut bool,
    dynamic_dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_dynamic_dimension_is_symbolic", || unsafe {
        put(out, borrow(dynamic_dimension, "dynamic_dimension")?.0.expression.is_some())
    })
}

/// Compares the ranges, the optimals and the expressions.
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
