//! Shapes, and lists of them.

use std::mem::MaybeUninit;

use migraphx::{DType, Layout, Shape};
use once_cell::sync::Lazy;

use crate::pointers::{array, assign, borrow, destroy, element, give, not_null, put};
use crate::status::{Failure, Result, bad_parameter, guard, migraphx_status};
use crate::values::datatype::{element_type, migraphx_shape_datatype_t};
use crate::values::dimension::{
    migraphx_dynamic_dimension, migraphx_dynamic_dimensions, migraphx_dynamic_dimensions_t,
};

/// An element type with lengths and strides, or with dynamic dimensions.
#[derive(Clone, PartialEq)]
pub struct migraphx_shape(Form);
pub type migraphx_shape_t = *mut migraphx_shape;
pub type const_migraphx_shape_t = *const migraphx_shape;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_destroy(shape: migraphx_shape_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_destroy", || unsafe { destroy(shape) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_assign_to(
    output: migraphx_shape_t,
    input: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_assign_to", || unsafe { assign(output, input) })
}

#[derive(Clone, PartialEq)]
enum Form {
    Fixed(Shape),
    /// C compares dimensions by range, and has no names for those that are not users' expressions. See
    /// [`migraphx_shape::with_largest_lengths`] for the layout.
    Dynamic(DType, migraphx_dynamic_dimensions, Option<Layout>),
    /// Made from no lengths. In C that is not a scalar: it has no elements.
    NoAxes(DType),
}

impl From<Shape> for migraphx_shape {
    fn from(shape: Shape) -> Self {
        if shape.is_fixed() || shape.is_tuple() {
            return Self(Form::Fixed(shape));
        }
        let dims = shape.dynamic_dimensions().into_iter().map(migraphx_dynamic_dimension).collect();
        Self(Form::Dynamic(shape.dtype(), migraphx_dynamic_dimensions(dims), None))
    }
}

impl migraphx_shape {
    /// The shape with no axes and no elements.
    pub(crate) const NOTHING: Self = Self(Form::NoAxes(DType::F32));

    /// Lets a dynamic shape give the lengths of its largest size, or where there is no bound of its least.
    ///
    /// With fixed inputs MIGraphX pads a result whose size the data decides, so clients ask for its lengths.
    pub(crate) fn with_largest_lengths(mut self) -> Self {
        if let Form::Dynamic(dtype, dims, largest) = &mut self.0 {
            let lens =
                Vec::from_iter(dims.0.iter().map(|dim| {
                    if dim.0.range.max == usize::MAX { dim.0.range.min } else { dim.0.range.max }
                }));
            *largest = Shape::of(*dtype, &lens).layout().ok().cloned();
        }
        self
    }

    /// The shape of a parameter or an instruction.
    pub(crate) fn for_engine(&self) -> Result<Shape> {
        let Form::Dynamic(dtype, dims, _) = &self.0 else { return self.for_tensor() };
        Ok(Shape::dynamic(*dtype, &Vec::from_iter(dims.0.iter().map(|dim| dim.0.clone())))?)
    }

    pub(crate) fn with_layout(dtype: DType, layout: &Layout) -> Result<Self> {
        let shape = match (&layout.lens[..], &layout.strides[..]) {
            ([], _) => return Ok(Self(Form::NoAxes(dtype))),
            ([1], [0]) => Shape::scalar(dtype),
            _ => Shape::with_layout(dtype, layout)?,
        };
        Ok(Self(Form::Fixed(shape)))
    }

    /// The shape of a tensor that holds an argument of this shape.
    pub(crate) fn for_tensor(&self) -> Result<Shape> {
        match &self.0 {
            Form::Fixed(shape) => Ok(shape.clone()),
            Form::NoAxes(dtype) => Ok(Shape::of(*dtype, &[0])),
            Form::Dynamic(..) => Err(Failure::Refused("an argument cannot have a dynamic shape".into())),
        }
    }

    fn dtype(&self) -> DType {
        match &self.0 {
            Form::Fixed(shape) => shape.dtype(),
            Form::Dynamic(dtype, ..) | Form::NoAxes(dtype) => *dtype,
        }
    }

    /// The lengths and strides as C sees them, where a scalar has one axis.
    fn layout(&self) -> Result<&Layout> {
        static NO_AXES: Layout = Layout { lens: Vec::new(), strides: Vec::new() };
        static SCALAR: Lazy<Layout> = Lazy::new(|| Layout { lens: vec![1], strides: vec![0] });
        match &self.0 {
            Form::Dynamic(.., Some(largest)) => Ok(largest),
            Form::Dynamic(..) => Err(Failure::Refused("a dynamic shape has no lengths or strides".into())),
            Form::NoAxes(_) => Ok(&NO_AXES),
            Form::Fixed(shape) if shape.is_tuple() => Ok(&NO_AXES),
            Form::Fixed(shape) if shape.rank() == 0 => Ok(&SCALAR),
            Form::Fixed(shape) => Ok(shape.layout()?),
        }
    }

    fn bytes(&self) -> Result<usize> {
        let (dtype, dims) = match &self.0 {
            Form::Dynamic(dtype, dims, _) => (dtype, dims),
            Form::Fixed(shape) if shape.is_tuple() => {
                return shape.members().into_iter().map(|member| Self::from(member).bytes()).sum();
            }
            _ => return Ok(self.for_tensor()?.bytes()?),
        };
        let mut maxima = dims.0.iter().map(|dim| dim.0.range.max);
        maxima
            .try_fold(dtype.size(), usize::checked_mul)
            .ok_or_else(|| Failure::Refused("the shape's largest size is more than any memory".into()))
    }
}

pub(crate) unsafe fn put_array(out: *mut *const usize, out_size: *mut usize, values: &[usize]) -> Result {
    not_null(out_size, "out_size")?;
    // SAFETY: the caller passes null or valid pointers.
    unsafe { put(out, values.as_ptr()).and_then(|()| put(out_size, values.len())) }
}

/// A dense row-major shape. With no lengths it has no elements; see `migraphx_shape_create_scalar`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_create(
    shape: *mut migraphx_shape_t,
    r#type: MaybeUninit<migraphx_shape_datatype_t>,
    lengths: *mut usize,
    lengths_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_create", || unsafe {
        let layout = Layout::row_major(array(lengths, lengths_size, "lengths")?);
        give(shape, migraphx_shape::with_layout(element_type(r#type)?, &layout)?)
    })
}

/// Strides count elements, and there is one for each length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_create_with_strides(
    shape: *mut migraphx_shape_t,
    r#type: MaybeUninit<migraphx_shape_datatype_t>,
    lengths: *mut usize,
    lengths_size: usize,
    strides: *mut usize,
    strides_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_create_with_strides", || unsafe {
        if strides_size != lengths_size {
            return Err(bad_parameter(
                "strides",
                format!("{strides_size} strides for {lengths_size} lengths"),
            ));
        }
        let lens = array(lengths, lengths_size, "lengths")?.to_vec();
        let strides = array(strides, strides_size, "strides")?.to_vec();
        give(shape, migraphx_shape::with_layout(element_type(r#type)?, &Layout { lens, strides })?)
    })
}

/// A scalar has lengths {1} and strides {0}.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_create_scalar(
    shape: *mut migraphx_shape_t,
    r#type: MaybeUninit<migraphx_shape_datatype_t>,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_create_scalar", || unsafe {
        give(shape, migraphx_shape(Form::Fixed(Shape::scalar(element_type(r#type)?))))
    })
}

/// The shape is dynamic even if every dimension is fixed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_create_dynamic(
    shape: *mut migraphx_shape_t,
    r#type: MaybeUninit<migraphx_shape_datatype_t>,
    dims: migraphx_dynamic_dimensions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_create_dynamic", || unsafe {
        give(shape, migraphx_shape(Form::Dynamic(element_type(r#type)?, borrow(dims, "dims")?.clone(), None)))
    })
}

/// The array is borrowed from the shape. Fails for a dynamic shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_lengths(
    out: *mut *const usize,
    out_size: *mut usize,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_lengths", || unsafe {
        put_array(out, out_size, &borrow(shape, "shape")?.layout()?.lens)
    })
}

/// The array is borrowed from the shape. Fails for a dynamic shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_strides(
    out: *mut *const usize,
    out_size: *mut usize,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_strides", || unsafe {
        put_array(out, out_size, &borrow(shape, "shape")?.layout()?.strides)
    })
}

/// The caller owns the result. Fails unless the shape is dynamic.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_dyn_dims(
    out: *mut migraphx_dynamic_dimensions_t,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_dyn_dims", || unsafe {
        match &borrow(shape, "shape")?.0 {
            Form::Dynamic(_, dims, _) => give(out, dims.clone()),
            _ => Err(Failure::Refused("the shape is not dynamic".into())),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_type(
    out: *mut migraphx_shape_datatype_t,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_type", || unsafe { put(out, borrow(shape, "shape")?.dtype().into()) })
}

/// Fails for a dynamic shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_elements(
    out: *mut usize,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_elements", || unsafe {
        let layout = borrow(shape, "shape")?.layout()?;
        put(out, if layout.lens.is_empty() { 0 } else { layout.elements() })
    })
}

/// The storage from the first element to the last; for a dynamic shape, at its largest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_bytes(
    out: *mut usize,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_bytes", || unsafe { put(out, borrow(shape, "shape")?.bytes()?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_ndim(
    out: *mut usize,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_ndim", || unsafe {
        match borrow(shape, "shape")? {
            migraphx_shape(Form::Dynamic(_, dims, _)) => put(out, dims.0.len()),
            fixed => put(out, fixed.layout()?.lens.len()),
        }
    })
}

/// Compares the types, and the lengths and strides or the dynamic dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_equal(
    out: *mut bool,
    shape: const_migraphx_shape_t,
    x: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_equal", || unsafe { put(out, borrow(shape, "shape")? == borrow(x, "x")?) })
}

/// Whether the elements lie densely in row-major order. False for a dynamic shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_standard(
    out: *mut bool,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_standard", || unsafe {
        put(out, matches!(&borrow(shape, "shape")?.0, Form::Fixed(shape) if shape.is_standard()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_dynamic(
    out: *mut bool,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_dynamic", || unsafe {
        put(out, matches!(borrow(shape, "shape")?.0, Form::Dynamic(..)))
    })
}

/// The storage offset, in elements, of element `i` in row-major order. Fails for a dynamic shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shape_index(
    out: *mut usize,
    shape: const_migraphx_shape_t,
    i: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shape_index", || unsafe { put(out, borrow(shape, "shape")?.layout()?.offset_of(i)) })
}

/// A list of shapes.
#[derive(Clone)]
pub struct migraphx_shapes(pub(crate) Vec<migraphx_shape>);
pub type migraphx_shapes_t = *mut migraphx_shapes;
pub type const_migraphx_shapes_t = *const migraphx_shapes;

impl From<Vec<Shape>> for migraphx_shapes {
    fn from(shapes: Vec<Shape>) -> Self {
        Self(shapes.into_iter().map(Into::into).collect())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shapes_destroy(shapes: migraphx_shapes_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shapes_destroy", || unsafe { destroy(shapes) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shapes_assign_to(
    output: migraphx_shapes_t,
    input: const_migraphx_shapes_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shapes_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shapes_size(out: *mut usize, shapes: migraphx_shapes_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shapes_size", || unsafe { put(out, borrow(shapes, "shapes")?.0.len()) })
}

/// The result is borrowed from the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_shapes_get(
    out: *mut const_migraphx_shape_t,
    shapes: migraphx_shapes_t,
    idx: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_shapes_get", || unsafe { put(out, element(&borrow(shapes, "shapes")?.0, idx)?) })
}
