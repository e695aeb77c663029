//! Reading ONNX models.

use std::ffi::{CString, c_char, c_void};

use migraphx::{Dimension, OnnxOptions, Program};
use once_cell::sync::OnceCell;

use crate::pointers::{
    array, assign, borrow, borrow_mut, destroy, element, give, path, put, text, to_c_string,
};
use crate::program::migraphx_program_t;
use crate::status::{Failure, Result, guard, migraphx_status};
use crate::values::dimension::{const_migraphx_dynamic_dimension_t, migraphx_dynamic_dimensions_t};

/// How to read an ONNX model.
#[derive(Clone, Default)]
pub struct migraphx_onnx_options {
    pub(crate) options: OnnxOptions,
    /// C has two setters for the default dimension, and using both is an error. 0 is unset.
    default_size: usize,
}
pub type migraphx_onnx_options_t = *mut migraphx_onnx_options;
pub type const_migraphx_onnx_options_t = *const migraphx_onnx_options;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_destroy(
    onnx_options: migraphx_onnx_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_destroy", || unsafe { destroy(onnx_options) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_assign_to(
    output: migraphx_onnx_options_t,
    input: const_migraphx_onnx_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_onnx_options {
    fn resolved(&self) -> Result<OnnxOptions> {
        let mut options = self.options.clone();
        if self.default_size > 0 {
            let range = options.default_dim.replace(Dimension::fixed(self.default_size));
            if range.is_some_and(|range| range != Dimension::fixed(1)) {
                return Err(Failure::Refused(
                    "default_dim_value and default_dyn_dim_value are both set".into(),
                ));
            }
        }
        Ok(options)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_create(
    onnx_options: *mut migraphx_onnx_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_create", || unsafe { give(onnx_options, migraphx_onnx_options::default()) })
}

/// Fixes an input's dimensions. A name that is not an input is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_input_parameter_shape(
    onnx_options: migraphx_onnx_options_t,
    name: *const c_char,
    dims: *mut usize,
    dims_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_input_parameter_shape", || unsafe {
        let dims = array(dims, dims_size, "dims")?.iter().copied().map(Dimension::fixed).collect();
        borrow_mut(onnx_options, "onnx_options")?.options.input_dims.insert(text(name, "name")?.into(), dims);
        Ok(())
    })
}

/// Gives each of an input's dimensions a range. A name that is not an input is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_dyn_input_parameter_shape(
    onnx_options: migraphx_onnx_options_t,
    name: *const c_char,
    dims: migraphx_dynamic_dimensions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_dyn_input_parameter_shape", || unsafe {
        let dims = borrow(dims, "dims")?.0.iter().map(|dim| dim.0.range.clone()).collect();
        borrow_mut(onnx_options, "onnx_options")?.options.input_dims.insert(text(name, "name")?.into(), dims);
        Ok(())
    })
}

/// The size of the dimensions that the model leaves open. Unset, or set to 0, it is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_default_dim_value(
    onnx_options: migraphx_onnx_options_t,
    value: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_default_dim_value", || unsafe {
        borrow_mut(onnx_options, "onnx_options").map(|handle| handle.default_size = value)
    })
}

/// The range of the dimensions that the model leaves open. Parsing fails if a default size is set too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_default_dyn_dim_value(
    onnx_options: migraphx_onnx_options_t,
    dd: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_default_dyn_dim_value", || unsafe {
        borrow_mut(onnx_options, "onnx_options")?.options.default_dim =
            Some(borrow(dd, "dd")?.0.range.clone());
        Ok(())
    })
}

/// The range of every dimension that the model calls `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_dim_param(
    onnx_options: migraphx_onnx_options_t,
    name: *const c_char,
    dd: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_dim_param", || unsafe {
        let (name, range) = (text(name, "name")?, borrow(dd, "dd")?.0.range.clone());
        borrow_mut(onnx_options, "onnx_options")?.options.named_dims.insert(name.into(), range);
        Ok(())
    })
}

/// The folder of external weights. Unset or empty, it is the model's, and a model in a buffer has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_external_data_path(
    onnx_options: migraphx_onnx_options_t,
    external_data_path: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_external_data_path", || unsafe {
        let folder = path(external_data_path, "external_data_path")?;
        let folder = (!folder.as_os_str().is_empty()).then(|| folder.to_owned());
        borrow_mut(onnx_options, "onnx_options").map(|handle| handle.options.external_data_path = folder)
    })
}

/// On, instructions carry the names of the nodes that they come from. Off by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_use_debug_symbols(
    onnx_options: migraphx_onnx_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_use_debug_symbols", || unsafe {
        borrow_mut(onnx_options, "onnx_options").map(|handle| handle.options.debug_symbols = value)
    })
}

/// The caller owns the program, which has its own copy of the weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_parse_onnx(
    out: *mut migraphx_program_t,
    name: *const c_char,
    options: migraphx_onnx_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_parse_onnx", || unsafe {
        give(out, Program::parse_onnx(path(name, "name")?, &borrow(options, "options")?.resolved()?)?.into())
    })
}

/// The caller owns the program, which has its own copy of the weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_parse_onnx_buffer(
    out: *mut migraphx_program_t,
    data: *const c_void,
    size: usize,
    options: migraphx_onnx_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_parse_onnx_buffer", || unsafe {
        let bytes = array(data.cast(), size, "data")?;
        give(out, Program::parse_onnx_buffer(bytes, &borrow(options, "options")?.resolved()?)?.into())
    })
}

fn operator_names() -> Result<&'static Vec<CString>> {
    static NAMES: OnceCell<Vec<CString>> = OnceCell::new();
    NAMES.get_or_try_init(|| migraphx::onnx_operators().into_iter().map(to_c_string).collect())
}

/// The number of ONNX operators that can be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_get_onnx_operators_size(out: *mut usize) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_get_onnx_operators_size", || unsafe { put(out, operator_names()?.len()) })
}

/// The names are sorted. The string is static, and must not be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_get_onnx_operator_name_at_index(
    out: *mut *mut c_char,
    index: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_get_onnx_operator_name_at_index", || unsafe {
        put(out, element(operator_names()?, index)?.as_ptr().cast_mut())
    })
}

/// The trip count of a Loop that has none. Unset, only its condition ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_default_loop_iterations(
    onnx_options: migraphx_onnx_options_t,
    value: i64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_default_loop_iterations", || unsafe {
        borrow_mut(onnx_options, "onnx_options")
            .map(|handle| handle.options.default_loop_iterations = Some(value))
    })
}

/// The most iterations of a Loop whose trip count is not a constant. Unset, there is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_onnx_options_set_limit_loop_iterations(
    onnx_options: migraphx_onnx_options_t,
    value: i64,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_onnx_options_set_limit_loop_iterations", || unsafe {
        borrow_mut(onnx_options, "onnx_options")
            .map(|handle| handle.options.loop_iteration_limit = Some(value))
    })
}
