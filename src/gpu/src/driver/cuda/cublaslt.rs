//! Matrix products through cuBLASLt, where it is installed.
//!
//! Its matrices are column-major, so it is asked for the transposed result: our right factor comes first.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use migraphx_gpu_codegen::{ALIGNMENT, LIBRARY_WORKSPACE, LibraryMatrix, LibraryProduct};
use migraphx_ir::{DType, Result, bail};
use migraphx_system::vendors::CUBLAS_LT;

use super::library::{Object, coefficients, function_table, open_first};
use super::{Context, created};
use crate::driver::{Address, Handle, LibraryOperation};
use crate::lock;

const NOT_SUPPORTED: i32 = 15;
const COMPUTE_FLOAT: u32 = 68;
const COMPUTE_DOUBLE: u32 = 70;
// Attributes of an operation, of a layout, and of a preference.
const TRANSPOSE: [u32; 2] = [3, 4];
const EPILOGUE: u32 = 7;
const BIAS_POINTER: u32 = 8;
const BATCH_COUNT: u32 = 5;
const BATCH_STRIDE: u32 = 6;
const MOST_WORKSPACE: u32 = 1;
const REDUCTION_SCHEMES: u32 = 3;
const LEAST_ALIGNMENTS: [u32; 4] = [5, 6, 7, 8];

const ADD_BIAS: u32 = 4;
/// Partial sums keep the type of the sums, and are added in a fixed order.
const REDUCE_IN_COMPUTE_TYPE: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Suggestion {
    algorithm: [u64; 8],
    workspace: usize,
    status: i32,
    waves: f32,
    reserved: [i32; 4],
}

type Setter = unsafe extern "C" fn(Handle, u32, *const c_void, usize) -> i32;

function_table! {
    struct Functions {
        cublasLtCreate(*mut Handle);
        cublasLtMatmulDescCreate(*mut Handle, u32, u32);
        cublasLtMatmulDescDestroy(Handle);
        cublasLtMatmulDescSetAttribute(Handle, u32, *const c_void, usize);
        cublasLtMatrixLayoutCreate(*mut Handle, u32, u64, u64, i64);
        cublasLtMatrixLayoutDestroy(Handle);
        cublasLtMatrixLayoutSetAttribute(Handle, u32, *const c_void, usize);
        cublasLtMatmulPreferenceCreate(*mut Handle);
        cublasLtMatmulPreferenceDestroy(Handle);
        cublasLtMatmulPreferenceSetAttribute(Handle, u32, *const c_void, usize);
        cublasLtMatmulAlgoGetHeuristic(Handle, Handle, Handle, Handle, Handle, Handle, Handle, i32, *mut c_void, *mut i32);
        cublasLtMatmul(
            Handle, Handle, *const u64, Address, Handle, Address, Handle, *const u64, Address, Handle, Address, Handle,
            *const [u64; 8], Address, usize, Handle
        );
    }
}

/// The library, with its handle for one device.
pub struct CublasLt {
    functions: Functions,
    handle: Handle,
    context: Context,
}

fn check(status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        NOT_SUPPORTED => bail!(Unsupported, "cuBLASLt does not support this product"),
        _ => bail!(Device, "cuBLASLt failed (status {status})"),
    }
}

fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F64 => 1,
        DType::F16 => 2,
        DType::BF16 => 14,
        _ => 0,
    }
}

fn set<T>(setter: Setter, object: &Object, attribute: u32, value: T) -> Result<()> {
    // SAFETY: the object is live, and the library copies as many bytes as the value has.
    check(unsafe { setter(object.handle, attribute, (&raw const value).cast(), size_of::<T>()) })
}

struct Product {
    /// Each call writes the address of its bias into it.
    operation: Mutex<Object>,
    /// Our right factor, our left one, and the result.
    layouts: [Object; 3],
    algorithm: [u64; 8],
    coefficients: [u64; 2],
    library: Arc<CublasLt>,
}

impl CublasLt {
    pub fn open(context: Context) -> Option<Arc<Self>> {
        let functions = Functions::load(open_first(&CUBLAS_LT)?).ok()?;
        let _entered = context.enter().ok()?;
        // SAFETY: `created` gives a pointer to a live handle.
        let handle = created(|handle| check(unsafe { (functions.cublasLtCreate)(handle) })).ok()?;
        Some(Arc::new(Self { functions, handle, context }))
    }

    fn layout(
        &self,
        dtype: DType,
        [batches, rows, columns]: [usize; 3],
        matrix: LibraryMatrix,
    ) -> Result<Object> {
        let (lt, [inner, outer]) =
            (&self.functions, if matrix.transposed { [rows, columns] } else { [columns, rows] });
        // SAFETY: `created` gives a pointer to a live handle.
        let handle = created(|layout| unsafe {
            check((lt.cublasLtMatrixLayoutCreate)(
                layout,
                type_code(dtype),
                inner as u64,
                outer as u64,
                matrix.pitch as i64,
            ))
        })?;
        let layout = Object { handle, destroy: lt.cublasLtMatrixLayoutDestroy };
        set(lt.cublasLtMatrixLayoutSetAttribute, &layout, BATCH_COUNT, batches as i32)?;
        set(lt.cublasLtMatrixLayoutSetAttribute, &layout, BATCH_STRIDE, matrix.batch_stride as i64)?;
        Ok(layout)
    }

    /// The algorithm that the library suggests in place `method`.
    fn suggestion(&self, operation: &Object, layouts: &[Object; 3], method: usize) -> Result<[u64; 8]> {
        let (lt, [b, a, c]) = (&self.functions, layouts.each_ref().map(|layout| layout.handle));
        // SAFETY: `created` gives a pointer to a live handle.
        let handle = created(|preference| check(unsafe { (lt.cublasLtMatmulPreferenceCreate)(preference) }))?;
        let preference = Object { handle, destroy: lt.cublasLtMatmulPreferenceDestroy };
        let setter = lt.cublasLtMatmulPreferenceSetAttribute;
        set(setter, &preference, MOST_WORKSPACE, LIBRARY_WORKSPACE as u64)?;
        set(setter, &preference, REDUCTION_SCHEMES, REDUCE_IN_COMPUTE_TYPE)?;
        LEAST_ALIGNMENTS
            .into_iter()
            .try_for_each(|attribute| set(setter, &preference, attribute, ALIGNMENT as u32))?;
        let (mut found, mut count) = ([Suggestion::default(); 8], 0);
        // SAFETY: the objects are live, and there is room for as many suggestions as are asked for.
        check(unsafe {
            let (most, list) = (found.len() as i32, found.as_mut_ptr().cast());
            (lt.cublasLtMatmulAlgoGetHeuristic)(
                self.handle,
                operation.handle,
                b,
                a,
                c,
                c,
                handle,
                most,
                list,
                &mut count,
            )
        })?;
        match found.iter().take(count as usize).filter(|suggestion| suggestion.status == 0).nth(method) {
            Some(suggestion) => Ok(suggestion.algorithm),
            None => bail!(Unsupported, "cuBLASLt has only {count} methods for this product"),
        }
    }

    pub fn operation(
        self: &Arc<Self>,
        product: &LibraryProduct,
        method: usize,
    ) -> Result<Box<dyn LibraryOperation>> {
        let (lt, _entered) = (&self.functions, self.context.enter()?);
        let &LibraryProduct { dtype, result, sizes: [batches, m, n, k], factors: [a, b], bias } = product;
        let compute = if dtype == DType::F64 { COMPUTE_DOUBLE } else { COMPUTE_FLOAT };
        // SAFETY: `created` gives a pointer to a live handle.
        let handle = created(|made| unsafe {
            check((lt.cublasLtMatmulDescCreate)(made, compute, type_code(dtype.arithmetic())))
        })?;
        let (operation, setter) =
            (Object { handle, destroy: lt.cublasLtMatmulDescDestroy }, lt.cublasLtMatmulDescSetAttribute);
        for (attribute, factor) in TRANSPOSE.into_iter().zip([b, a]) {
            set(setter, &operation, attribute, u32::from(factor.transposed))?;
        }
        if bias {
            set(setter, &operation, EPILOGUE, ADD_BIAS)?;
            // The suggestions depend on the alignment of the bias, and the address is not read.
            set(setter, &operation, BIAS_POINTER, ALIGNMENT as Address)?;
        }
        let dense = LibraryMatrix { transposed: false, pitch: n, batch_stride: m * n };
        let layouts = [
            self.layout(dtype, [batches, k, n], b)?,
            self.layout(dtype, [batches, m, k], a)?,
            self.layout(result, [batches, m, n], dense)?,
        ];
        let algorithm = self.suggestion(&operation, &layouts, method)?;
        Ok(Box::new(Product {
            operation: operation.into(),
            layouts,
            algorithm,
            coefficients: coefficients(dtype),
            library: self.clone(),
        }))
    }
}

impl LibraryOperation for Product {
    unsafe fn queue(&self, buffers: &[Address], stream: Handle) -> Result<()> {
        let &[left, right, result, workspace, ref bias @ ..] = buffers else {
            bail!(Internal, "a product lacks a buffer")
        };
        let (CublasLt { functions: lt, handle, context }, operation) =
            (&*self.library, lock(&self.operation));
        bias.iter()
            .try_for_each(|&bias| set(lt.cublasLtMatmulDescSetAttribute, &operation, BIAS_POINTER, bias))?;
        let ([b, a, c], [one, zero]) =
            (self.layouts.each_ref().map(|layout| layout.handle), &self.coefficients);
        let _entered = context.enter()?;
        // SAFETY: the objects are live, and the plan gave each buffer the size that its layout says.
        #[rustfmt::skip]
        let status = unsafe {
            (lt.cublasLtMatmul)(
                *handle, operation.handle, one, right, b, left, a, zero, result, c, result, c,
                &self.algorithm, workspace, LIBRARY_WORKSPACE, stream,
            )
        };
        check(status)
    }
}
