//! Operators that the application supplies as callbacks.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use migraphx::graph::{CustomOperator, Queue, register_custom_operator};
use migraphx::{Error, ErrorKind, Shape, Tensor};

use crate::pointers::{borrow, borrow_mut, destroy, enum_value, give, not_null, text};
use crate::program::context::{migraphx_context, migraphx_context_t};
use crate::status::{Failure, Result, bad_parameter, guard, migraphx_status};
use crate::values::argument::{
    migraphx_argument, migraphx_argument_t, migraphx_arguments, migraphx_arguments_t,
};
use crate::values::shape::{migraphx_shape, migraphx_shape_t, migraphx_shapes, migraphx_shapes_t};

const MESSAGE_BYTES: usize = 256;
const MOST_ALIASES: usize = 1024;

/// Fills the live handle `out` with `migraphx_argument_assign_to`, usually from the last input, which the graph
/// made with `migraphx_module_add_allocation`. It may be called from every thread that runs the program.
///
/// The handles passed to this and the next callbacks are borrowed for the call. To fail, a callback returns
/// any status but success, and may write a terminated message to `exception_msg`.
pub type migraphx_experimental_custom_op_compute = Option<
    unsafe extern "C" fn(
        out: migraphx_argument_t,
        obj: *mut c_void,
        exception_msg: *mut c_char,
        exception_msg_size: usize,
        ctx: migraphx_context_t,
        output: migraphx_shape_t,
        inputs: migraphx_arguments_t,
    ) -> MaybeUninit<migraphx_status>,
>;

/// Fills the live handle `out` with `migraphx_shape_assign_to`. It may be called any number of times.
pub type migraphx_experimental_custom_op_compute_shape = Option<
    unsafe extern "C" fn(
        out: migraphx_shape_t,
        obj: *mut c_void,
        exception_msg: *mut c_char,
        exception_msg_size: usize,
        inputs: migraphx_shapes_t,
    ) -> MaybeUninit<migraphx_status>,
>;

/// Writes the indices of the inputs that the result may alias, and their count. On entry `*out_size` is the
/// room in `out`.
pub type migraphx_experimental_custom_op_output_alias = Option<
    unsafe extern "C" fn(
        out: *mut usize,
        out_size: *mut usize,
        obj: *mut c_void,
        exception_msg: *mut c_char,
        exception_msg_size: usize,
        inputs: migraphx_shapes_t,
    ) -> MaybeUninit<migraphx_status>,
>;

/// True: on "gpu" the operator takes and gives device memory, and queues its work on the context's queue.
/// False: its inputs and its result are copied through the host. Host targets do not ask.
pub type migraphx_experimental_custom_op_runs_on_offload_target = Option<
    unsafe extern "C" fn(
        out: *mut bool,
        obj: *mut c_void,
        exception_msg: *mut c_char,
        exception_msg_size: usize,
    ) -> MaybeUninit<migraphx_status>,
>;

/// Makes a copy of the application's object.
pub type migraphx_experimental_custom_op_copy =
    Option<unsafe extern "C" fn(out: *mut *mut c_void, input: *mut c_void) -> MaybeUninit<migraphx_status>>;

/// Frees one copy of the application's object.
pub type migraphx_experimental_custom_op_delete =
    Option<unsafe extern "C" fn(input: *mut c_void) -> MaybeUninit<migraphx_status>>;

/// One copy of the application's object.
struct Object {
    pointer: *mut c_void,
    copy: migraphx_experimental_custom_op_copy,
    delete: migraphx_experimental_custom_op_delete,
}

// SAFETY: the header says that callbacks are called from any thread that uses the program.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// # Safety
    /// The callbacks are null, or fit their types and `original`.
    unsafe fn copy_of(
        original: *mut c_void,
        copy: migraphx_experimental_custom_op_copy,
        delete: migraphx_experimental_custom_op_delete,
    ) -> Result<Self> {
        let (callback, mut pointer) =
            (copy.ok_or_else(|| bad_parameter("c", "Null pointer"))?, std::ptr::null_mut());
        // SAFETY: the caller's promise.
        match unsafe { enum_value(callback(&raw mut pointer, original)) } {
            0 => Ok(Self { pointer, copy, delete }),
            status => Err(Failure::Refused(format!("the copy callback returned status {status}"))),
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Some(delete) = self.delete {
            // SAFETY: the pointer came from the copy callback, and is not used again.
            unsafe { delete(self.pointer) };
        }
    }
}

/// An operator that is being described, before it is registered.
pub struct migraphx_experimental_custom_op {
    object: Object,
    type_name: String,
    name: String,
    compute: migraphx_experimental_custom_op_compute,
    compute_shape: migraphx_experimental_custom_op_compute_shape,
    output_alias: migraphx_experimental_custom_op_output_alias,
    runs_on_offload_target: migraphx_experimental_custom_op_runs_on_offload_target,
}
pub type migraphx_experimental_custom_op_t = *mut migraphx_experimental_custom_op;
pub type const_migraphx_experimental_custom_op_t = *const migraphx_experimental_custom_op;

impl migraphx_experimental_custom_op {
    fn duplicate(&self) -> Result<Self> {
        // SAFETY: these are the callbacks that the object was made with.
        let object = unsafe { Object::copy_of(self.object.pointer, self.object.copy, self.object.delete) }?;
        Ok(Self { object, type_name: self.type_name.clone(), name: self.name.clone(), ..*self })
    }

    /// Lets `invoke` call `callback`, which is called `role`, with the object and room for a message.
    fn call<F>(
        &self,
        role: &str,
        callback: Option<F>,
        invoke: impl FnOnce(F, *mut c_void, *mut c_char) -> MaybeUninit<migraphx_status>,
    ) -> migraphx::Result<()> {
        let callback = callback.ok_or_else(|| invalid(format!("{role} function is missing.")))?;
        let mut message = [0u8; MESSAGE_BYTES];
        // SAFETY: a callback returns an integer.
        if unsafe { enum_value(invoke(callback, self.object.pointer, message.as_mut_ptr().cast())) } == 0 {
            return Ok(());
        }
        let written = message.split(|&byte| byte == 0).next().unwrap_or_default();
        Err(invalid(format!("Error in {role} of: {}: {}", self.type_name, String::from_utf8_lossy(written))))
    }
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Invalid, cause.to_string())
}

impl CustomOperator for migraphx_experimental_custom_op {
    fn shape(&self, inputs: Vec<Shape>) -> migraphx::Result<Shape> {
        let (mut out, mut inputs) = (migraphx_shape::NOTHING, migraphx_shapes::from(inputs));
        // SAFETY: the handles are live for the call, and the message has the size given.
        self.call("compute_shape", self.compute_shape, |callback, object, message| unsafe {
            callback(&raw mut out, object, message, MESSAGE_BYTES, &raw mut inputs)
        })?;
        out.for_engine().map_err(invalid)
    }

    fn compute(&self, queue: &dyn Queue, output: Shape, inputs: Vec<Tensor>) -> migraphx::Result<Tensor> {
        let mut out = migraphx_argument::nothing().map_err(invalid)?;
        let (mut output, mut inputs) = (migraphx_shape::from(output), migraphx_arguments::from(inputs));
        // SAFETY: the context ends with this call, so before the queue does.
        let mut context = unsafe { migraphx_context::of_queue(queue) };
        // SAFETY: the handles are live for the call, and the message has the size given.
        self.call("compute", self.compute, |callback, object, message| unsafe {
            callback(
                &raw mut out,
                object,
                message,
                MESSAGE_BYTES,
                &raw mut context,
                &raw mut output,
                &raw mut inputs,
            )
        })?;
        Ok(out.tensor)
    }

    fn aliases(&self, inputs: Vec<Shape>) -> migraphx::Result<Vec<usize>> {
        if self.output_alias.is_none() {
            return Ok(Vec::new());
        }
        let (mut indices, mut count, mut inputs) =
            (vec![0; MOST_ALIASES], MOST_ALIASES, migraphx_shapes::from(inputs));
        // SAFETY: the handle is live for the call, and both arrays have the sizes given.
        self.call("output_alias", self.output_alias, |callback, object, message| unsafe {
            callback(indices.as_mut_ptr(), &raw mut count, object, message, MESSAGE_BYTES, &raw mut inputs)
        })?;
        indices.truncate(count);
        Ok(indices)
    }

    fn runs_on_device(&self) -> migraphx::Result<bool> {
        let mut answer = 0u8;
        self.call("runs_on_offload_target", self.runs_on_offload_target, |callback, object, message| {
            // SAFETY: a C bool is one byte, and the message has the size given.
            unsafe { callback((&raw mut answer).cast(), object, message, MESSAGE_BYTES) }
        })?;
        Ok(answer != 0)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_destroy(
    experimental_custom_op: migraphx_experimental_custom_op_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_destroy", || unsafe { destroy(experimental_custom_op) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_assign_to(
    output: migraphx_experimental_custom_op_t,
    input: const_migraphx_experimental_custom_op_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_assign_to", || unsafe {
        not_null(output, "output")?;
        let copy = borrow(input, "input")?.duplicate()?;
        // The old object's delete callback runs after the borrow has ended.
        drop(std::mem::replace(borrow_mut(output, "output")?, copy));
        Ok(())
    })
}

/// Keeps a copy of `obj`, made with `c`. Every copy is freed with `d`, unless that is NULL. Messages name the
/// operator by `obj_typename`, or if that is NULL by `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_create(
    experimental_custom_op: *mut migraphx_experimental_custom_op_t,
    obj: *mut c_void,
    c: migraphx_experimental_custom_op_copy,
    d: migraphx_experimental_custom_op_delete,
    obj_typename: *const c_char,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_create", || unsafe {
        let name = text(name, "name")?;
        let type_name = if obj_typename.is_null() { name } else { text(obj_typename, "obj_typename")? };
        let op = migraphx_experimental_custom_op {
            object: Object::copy_of(obj, c, d)?,
            type_name: type_name.into(),
            name: name.into(),
            compute: None,
            compute_shape: None,
            output_alias: None,
            runs_on_offload_target: None,
        };
        give(experimental_custom_op, op)
    })
}

fn required<F>(callback: Option<F>) -> Result<Option<F>> {
    callback.map(Some).ok_or_else(|| bad_parameter("input", "Null pointer"))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_set_compute(
    obj: migraphx_experimental_custom_op_t,
    input: migraphx_experimental_custom_op_compute,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_set_compute", || unsafe {
        borrow_mut(obj, "obj")?.compute = required(input)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_set_compute_shape(
    obj: migraphx_experimental_custom_op_t,
    input: migraphx_experimental_custom_op_compute_shape,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_set_compute_shape", || unsafe {
        borrow_mut(obj, "obj")?.compute_shape = required(input)?;
        Ok(())
    })
}

/// Without it, the operator may write to no input but an allocation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_set_output_alias(
    obj: migraphx_experimental_custom_op_t,
    input: migraphx_experimental_custom_op_output_alias,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_set_output_alias", || unsafe {
        borrow_mut(obj, "obj")?.output_alias = required(input)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_set_runs_on_offload_target(
    obj: migraphx_experimental_custom_op_t,
    input: migraphx_experimental_custom_op_runs_on_offload_target,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_set_runs_on_offload_target", || unsafe {
        borrow_mut(obj, "obj")?.runs_on_offload_target = required(input)?;
        Ok(())
    })
}

/// Makes the name mean a copy of this operator for the rest of the process, even if it is that of a built-in
/// one. The handle may then be destroyed. A saved program holds only the name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_experimental_custom_op_register(
    experimental_custom_op: migraphx_experimental_custom_op_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_experimental_custom_op_register", || unsafe {
        let op = borrow(experimental_custom_op, "experimental_custom_op")?;
        register_custom_operator(&op.name, Box::new(op.duplicate()?));
        Ok(())
    })
}
