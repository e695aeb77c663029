//! Arguments, which are tensors, and lists of them.

use std::ffi::{c_char, c_void};

use migraphx::{Shape, Tensor};

use crate::pointers::{assign, borrow, destroy, element, give, not_null, put};
use crate::status::{Result, guard, migraphx_status};
use crate::values::shape::{const_migraphx_shape_t, migraphx_shape};

/// A shape and a buffer. Copies share the buffer.
#[derive(Clone)]
pub struct migraphx_argument {
    /// The tensor's shape as a handle, so that it can be lent.
    shape: migraphx_shape,
    pub(crate) tensor: Tensor,
}
pub type migraphx_argument_t = *mut migraphx_argument;
pub type const_migraphx_argument_t = *const migraphx_argument;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_destroy(argument: migraphx_argument_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_destroy", || unsafe { destroy(argument) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_assign_to(
    output: migraphx_argument_t,
    input: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_argument {
    fn new(shape: &migraphx_shape, make: impl FnOnce(Shape) -> migraphx::Result<Tensor>) -> Result<Self> {
        Ok(Self { shape: shape.clone(), tensor: make(shape.for_tensor()?)? })
    }

    /// An argument with no axes and no elements.
    pub(crate) fn nothing() -> Result<Self> {
        Self::new(&migraphx_shape::NOTHING, Tensor::zeros)
    }

    /// The tensor, once it is known to have a buffer.
    pub(crate) fn readable(&self, name: &'static str) -> Result<&Tensor> {
        if !self.tensor.shape().is_tuple() && self.tensor.layout().span() > 0 {
            not_null(self.tensor.as_ptr(), name)?;
        }
        Ok(&self.tensor)
    }
}

impl From<Tensor> for migraphx_argument {
    fn from(tensor: Tensor) -> Self {
        Self { shape: tensor.shape().into(), tensor }
    }
}

/// Wraps host or device memory without copying it. The buffer must outlive every use of the argument.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_create(
    argument: *mut migraphx_argument_t,
    shape: const_migraphx_shape_t,
    buffer: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_create", || unsafe {
        let wrap = |shape| Tensor::from_raw(shape, buffer.cast());
        give(argument, migraphx_argument::new(borrow(shape, "shape")?, wrap)?)
    })
}

/// Allocates zeroed host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_create_empty(
    argument: *mut migraphx_argument_t,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_create_empty", || unsafe {
        give(argument, migraphx_argument::new(borrow(shape, "shape")?, Tensor::zeros)?)
    })
}

/// Allocates host memory and fills it with values that depend only on the shape and the seed.
/// The caller owns the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_generate(
    out: *mut migraphx_argument_t,
    s: const_migraphx_shape_t,
    seed: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_generate", || unsafe {
        let generate = |shape| Tensor::generate(&shape, seed as u64);
        give(out, migraphx_argument::new(borrow(s, "s")?, generate)?)
    })
}

/// The result is borrowed from the argument.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_shape(
    out: *mut const_migraphx_shape_t,
    argument: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_shape", || unsafe { put(out, &raw const borrow(argument, "argument")?.shape) })
}

/// The buffer is borrowed from the argument, and may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_buffer(
    out: *mut *mut c_char,
    argument: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_buffer", || unsafe {
        put(out, borrow(argument, "argument")?.tensor.as_ptr().cast())
    })
}

/// Compares the shapes, strides included, and the elements, which must be in host memory. float and double
/// match within one unit in the last place, and their NaNs and infinities match nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_equal(
    out: *mut bool,
    argument: const_migraphx_argument_t,
    x: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_equal", || unsafe {
        let (a, b) = (borrow(argument, "argument")?, borrow(x, "x")?);
        put(out, a.shape == b.shape && a.readable("argument")?.nearly_equals(b.readable("x")?)?)
    })
}

/// The results of a run.
#[derive(Clone)]
pub struct migraphx_arguments(pub(crate) Vec<migraphx_argument>);
pub type migraphx_arguments_t = *mut migraphx_arguments;
pub type const_migraphx_arguments_t = *const migraphx_arguments;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_arguments_destroy(arguments: migraphx_arguments_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_arguments_destroy", || unsafe { destroy(arguments) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_arguments_assign_to(
    output: migraphx_arguments_t,
    input: const_migraphx_arguments_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_arguments_assign_to", || unsafe { assign(output, input) })
}

impl From<Vec<Tensor>> for migraphx_arguments {
    fn from(tensors: Vec<Tensor>) -> Self {
        Self(tensors.into_iter().map(Into::into).collect())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_arguments_size(
    out: *mut usize,
    arguments: migraphx_arguments_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_arguments_size", || unsafe { put(out, borrow(arguments, "arguments")?.0.len()) })
}

/// The result is borrowed from the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_arguments_get(
    out: *mut const_migraphx_argument_t,
    arguments: migraphx_arguments_t,
    idx: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_arguments_get", || unsafe { put(out, element(&borrow(arguments, "arguments")?.0, idx)?) })
}
