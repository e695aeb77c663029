//! Convolutions through cuDNN 9, where it is installed.

use std::sync::{Arc, Mutex};

use migraphx_gpu_codegen::{LIBRARY_WORKSPACE, LibraryConvolution};
use migraphx_ir::{DType, Layout, Result, bail};
use migraphx_system::vendors::CUDNN;

use super::library::{Object, coefficients, function_table, open_first};
use super::{Context, created};
use crate::driver::{Address, Handle, LibraryOperation};
use crate::lock;

/// Implicit products with and without a table of offsets, and the two of Winograd's.
const ALGORITHMS: [u32; 4] = [1, 6, 0, 7];
const CHANNELS_LAST: u32 = 1;
const CROSS_CORRELATION: u32 = 1;
const TENSOR_CORES: u32 = 1;
/// This rules TF32 out.
const PLAIN_ARITHMETIC: u32 = 3;

function_table! {
    struct Functions {
        cudnnCreate(*mut Handle);
        cudnnSetStream(Handle, Handle);
        cudnnCreateTensorDescriptor(*mut Handle);
        cudnnDestroyTensorDescriptor(Handle);
        cudnnSetTensorNdDescriptor(Handle, u32, i32, *const i32, *const i32);
        cudnnCreateFilterDescriptor(*mut Handle);
        cudnnDestroyFilterDescriptor(Handle);
        cudnnSetFilterNdDescriptor(Handle, u32, u32, i32, *const i32);
        cudnnCreateConvolutionDescriptor(*mut Handle);
        cudnnDestroyConvolutionDescriptor(Handle);
        cudnnSetConvolutionNdDescriptor(Handle, i32, *const i32, *const i32, *const i32, u32, u32);
        cudnnSetConvolutionMathType(Handle, u32);
        cudnnGetConvolutionForwardWorkspaceSize(Handle, Handle, Handle, Handle, Handle, u32, *mut usize);
        cudnnConvolutionForward(
            Handle, *const u64, Handle, Address, Handle, Address, Handle, u32, Address, usize, *const u64, Handle, Address
        );
    }
}

/// The library, with its handle for one device, which only one thread at a time may use.
pub struct Cudnn {
    functions: Functions,
    handle: Mutex<Handle>,
    context: Context,
}

/// The thousands of a status give its kind.
fn check(status: i32) -> Result<()> {
    match status / 1000 {
        _ if status == 0 => Ok(()),
        2 | 3 => bail!(Unsupported, "cuDNN does not support this convolution (status {status})"),
        _ => bail!(Device, "cuDNN failed (status {status})"),
    }
}

fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F64 => 1,
        DType::F16 => 2,
        DType::BF16 => 9,
        _ => 0,
    }
}

fn narrowed(sizes: impl IntoIterator<Item = usize>) -> Result<Vec<i32>> {
    let narrow = |size| i32::try_from(size).or_else(|_| bail!(Unsupported, "{size} is too large for cuDNN"));
    sizes.into_iter().map(narrow).collect()
}

fn object(
    create: unsafe extern "C" fn(*mut Handle) -> i32,
    destroy: unsafe extern "C" fn(Handle) -> i32,
) -> Result<Object> {
    // SAFETY: `created` gives a pointer to a live handle.
    Ok(Object { handle: created(|handle| check(unsafe { create(handle) }))?, destroy })
}

struct Convolution {
    /// Of the input, the filters, the operation and the result.
    descriptors: [Object; 4],
    algorithm: u32,
    coefficients: [u64; 2],
    library: Arc<Cudnn>,
}

impl Cudnn {
    pub fn open(context: Context) -> Option<Arc<Self>> {
        let functions = Functions::load(open_first(&[CUDNN])?).ok()?;
        let _entered = context.enter().ok()?;
        // SAFETY: `created` gives a pointer to a live handle.
        let handle = created(|handle| check(unsafe { (functions.cudnnCreate)(handle) })).ok()?;
        Some(Arc::new(Self { functions, handle: handle.into(), context }))
    }

    fn descriptors(&self, work: &LibraryConvolution) -> Result<[Object; 4]> {
        let (dnn, kind, rank) = (&self.functions, type_code(work.dtype), work.filters.len() as i32);
        let tensor = |layout: &Layout| -> Result<Object> {
            let tensor = object(dnn.cudnnCreateTensorDescriptor, dnn.cudnnDestroyTensorDescriptor)?;
            let (lens, strides) = (narrowed(layout.lens.clone())?, narrowed(layout.strides.clone())?);
            // SAFETY: the descriptor is live, and both lists have `rank` entries.
            check(unsafe {
                (dnn.cudnnSetTensorNdDescriptor)(tensor.handle, kind, rank, lens.as_ptr(), strides.as_ptr())
            })?;
            Ok(tensor)
        };
        let filters = object(dnn.cudnnCreateFilterDescriptor, dnn.cudnnDestroyFilterDescriptor)?;
        let operation = object(dnn.cudnnCreateConvolutionDescriptor, dnn.cudnnDestroyConvolutionDescriptor)?;
        let column = |at: usize| narrowed(work.window.iter().map(|axis| axis[at]));
        let (lens, window) = (narrowed(work.filters.clone())?, [column(0)?, column(1)?, column(2)?]);
        let ([pads, steps, dilations], sums) =
            (window.each_ref().map(|list| list.as_ptr()), type_code(work.dtype.arithmetic()));
        let arithmetic = if work.dtype.size() == 2 { TENSOR_CORES } else { PLAIN_ARITHMETIC };
        // SAFETY: the descriptors are live; the filters have `rank` lengths, and the window two axes fewer.
        unsafe {
            let handle = operation.handle;
            check((dnn.cudnnSetFilterNdDescriptor)(
                filters.handle,
                kind,
                CHANNELS_LAST,
                rank,
                lens.as_ptr(),
            ))?;
            check((dnn.cudnnSetConvolutionNdDescriptor)(
                handle,
                rank - 2,
                pads,
                steps,
                dilations,
                CROSS_CORRELATION,
                sums,
            ))?;
            check((dnn.cudnnSetConvolutionMathType)(handle, arithmetic))?;
        }
        Ok([tensor(&work.input)?, filters, operation, tensor(&work.output)?])
    }

    pub fn operation(
        self: &Arc<Self>,
        work: &LibraryConvolution,
        method: usize,
    ) -> Result<Box<dyn LibraryOperation>> {
        let Some(&algorithm) = ALGORITHMS.get(method) else {
            bail!(Unsupported, "cuDNN has no method {method}")
        };
        let (descriptors, _entered) = (self.descriptors(work)?, self.context.enter()?);
        let ([x, w, operation, y], mut needed) =
            (descriptors.each_ref().map(|descriptor| descriptor.handle), 0);
        let ask = self.functions.cudnnGetConvolutionForwardWorkspaceSize;
        // SAFETY: the descriptors are live, and the pointer is to a live integer.
        check(unsafe { ask(*lock(&self.handle), x, w, operation, y, algorithm, &mut needed) })?;
        if needed > LIBRARY_WORKSPACE {
            bail!(Unsupported, "cuDNN's method needs {needed} bytes of scratch memory");
        }
        Ok(Box::new(Convolution {
            descriptors,
            algorithm,
            coefficients: coefficients(work.dtype),
            library: self.clone(),
        }))
    }
}

impl LibraryOperation for Convolution {
    unsafe fn queue(&self, buffers: &[Address], stream: Handle) -> Result<()> {
        let &[input, filters, result, workspace] = buffers else {
            bail!(Internal, "a convolution lacks a buffer")
        };
        let Cudnn { functions: dnn, handle, context } = &*self.library;
        let ([x, w, operation, y], [one, zero]) =
            (self.descriptors.each_ref().map(|descriptor| descriptor.handle), &self.coefficients);
        let (handle, _entered) = (lock(handle), context.enter()?);
        // SAFETY: the stream and the descriptors are live, and the plan gave each buffer the size that they say.
        #[rustfmt::skip]
        unsafe {
            check((dnn.cudnnSetStream)(*handle, stream))?;
            check((dnn.cudnnConvolutionForward)(
                *handle, one, x, input, w, filters, operation, self.algorithm, workspace, LIBRARY_WORKSPACE, zero, y, result,
            ))?
        };
        Ok(())
    }
}
