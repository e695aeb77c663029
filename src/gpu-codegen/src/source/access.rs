//! How a thread reads or writes a short run of neighbouring elements.

use migraphx_ir::Layout;

use crate::source::stride;
use crate::{ALIGNMENT, Operand};

/// The way to `width` elements that lie `step` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    width: usize,
    step: usize,
    /// Whether one aligned access reaches them all.
    pub whole: bool,
}

impl Access {
    /// Runs of `operand` that start at multiples of `width` along their axis, and anywhere on the `others`.
    pub fn new(operand: &Operand, width: usize, step: usize, others: &[&Layout]) -> Self {
        let size = operand.dtype.size();
        let needed = ALIGNMENT.min(width * size);
        let mut strides = others.iter().flat_map(|layout| layout.lens.iter().zip(&layout.strides));
        let aligned = operand.alignment >= needed
            && strides.all(|(&len, &stride)| len == 1 || (stride * size).is_multiple_of(needed));
        Self { width, step, whole: width == 1 || (step == 1 && aligned) }
    }

    /// The same, where the last run of an axis of `len` may be short.
    pub fn within(self, len: usize) -> Self {
        Self { whole: self.whole && len.is_multiple_of(self.width), ..self }
    }

    /// How many elements are loaded: one, if they are all the same.
    pub fn loaded(&self) -> usize {
        if self.step == 0 { 1 } else { self.width }
    }

    /// An expression that loads the run at `pointer`, of which `count` elements exist.
    pub fn load_first(&self, pointer: &str, count: &str) -> String {
        match self.whole || self.step == 0 {
            true => format!("load<{}>({pointer})", self.loaded()),
            false => format!("load_each<{}>({pointer}, {}, {count})", self.width, stride(self.step)),
        }
    }

    pub fn load(&self, pointer: &str) -> String {
        self.load_first(pointer, &self.width.to_string())
    }

    /// Element `i` of the loaded run `name`.
    pub fn element(&self, name: &str) -> String {
        format!("{name}[{}]", if self.step == 0 { "0" } else { "i" })
    }

    pub fn store(&self, pointer: &str, run: &str) -> String {
        match self.whole {
            true => format!("store({pointer}, {run});"),
            false => format!("store_each({pointer}, {}, {run});", stride(self.step)),
        }
    }
}

/// Splits the last axis of `layout` into runs of `width`. Gives the layout of the runs, and the step within one.
pub(crate) fn into_runs(layout: &Layout, width: usize) -> (Layout, usize) {
    let mut runs = layout.clone();
    let (Some(len), Some(stride)) = (runs.lens.last_mut(), runs.strides.last_mut()) else { return (runs, 0) };
    let step = *stride;
    (*len, *stride) = (*len / width, step * width);
    (runs, step)
}
