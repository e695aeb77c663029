//! Puts a kernel's source together: prelude, constants, parameters and template.

pub(crate) mod access;
pub(crate) mod epilogue;
pub(crate) mod expression;
mod sequence;
mod sizes;
mod templates;
pub(crate) mod wgmma;

use std::fmt::{Display, Write};

use migraphx_ir::{DType, Layout};

pub(crate) use self::sequence::{Pointer, Sequence};
pub(crate) use self::sizes::{Size, stride};
pub(crate) use self::templates::template;
use crate::amd::Family;
pub(crate) use crate::packing::{axes, is_narrow, merged};
use crate::{Architecture, Dialect, Hints, Launch, Operand, Slot};

/// Appends one formatted line to a [`Source`].
macro_rules! emit {
    ($source:expr, $($text:tt)+) => {
        $source.line(format_args!($($text)+))
    };
}
pub(crate) use emit;

/// The name of `dtype` as it is stored, if kernels can compute with it.
pub(crate) fn stored_type(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::Bool => "bool",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::U8 => "u8",
        DType::I8 => "signed char",
        DType::U16 => "u16",
        DType::I16 => "short",
        DType::U32 => "u32",
        DType::I32 => "int",
        DType::U64 => "u64",
        DType::I64 => "i64",
        DType::F8E4M3Fn => "e4m3",
        DType::F8E4M3Fnuz => "e4m3_fnuz",
        DType::F8E5M2 => "e5m2",
        DType::F8E5M2Fnuz => "e5m2_fnuz",
        _ => return None,
    })
}

/// A type that moves elements of `dtype` without looking at them.
pub(crate) fn opaque_type(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    }
}

/// An expression for the offset of the element of `layout` whose row-major number is `index`.
pub(crate) fn offset(index: &str, layout: &Layout) -> String {
    let Layout { lens, strides } = merged(layout);
    let terms: Vec<String> = (0..lens.len())
        .filter(|&axis| strides[axis] != 0)
        .map(|axis| {
            let inner: usize = lens[axis + 1..].iter().product();
            let wrap = if axis == 0 { String::new() } else { format!(" % (Count){}", Size(lens[axis])) };
            format!("(Index)((Count)({index}) / (Count){}{wrap}) * {}", stride(inner), stride(strides[axis]))
        })
        .collect();
    if terms.is_empty() { "0".into() } else { terms.join(" + ") }
}

/// Below this many elements, 32 bits hold any offset with room for tiles and padding that overhang.
pub(crate) const NARROW_INDEX_LIMIT: usize = 1 << 30;

pub(crate) struct Source {
    name: &'static str,
    text: String,
    buffers: Vec<Slot>,
    /// Whether each [`Size`] is read from the kernel's parameters.
    passes_sizes: bool,
    /// Whether sizes need 64 bits, and so cannot be passed.
    is_large: bool,
    /// What closes the dialect's prelude.
    ending: &'static str,
}

impl Source {
    /// Starts the kernel `name`, with index types wide enough for `operands`.
    pub fn new<'a>(
        name: &'static str,
        architecture: &Architecture,
        operands: impl IntoIterator<Item = &'a Operand>,
    ) -> Self {
        let operands: Vec<&Operand> = operands.into_iter().collect();
        let is_large = operands
            .iter()
            .any(|operand| operand.layout.span().max(operand.layout.elements()) >= NARROW_INDEX_LIMIT);
        let passes_sizes = !is_large && operands.iter().any(|operand| operand.varying.is_some());
        let mut source =
            Self { name, text: String::new(), buffers: Vec::new(), passes_sizes, is_large, ending: "" };
        emit!(source, "#define KERNEL {name}");
        match architecture.dialect {
            Dialect::Cuda => source.line(template!("cuda/dialect.cuh")),
            Dialect::Hip { .. } => {
                emit!(source, "#define WARP {}\n{}", architecture.wave(), template!("hip/dialect.cuh"));
                source.ending = template!("hip/ending.cuh");
            }
        }
        source.line(template!("prelude/minifloats.cuh"));
        source.line(template!("prelude/vectors.cuh"));
        source.line(template!("prelude/math.cuh"));
        source.line(template!("prelude/quantize.cuh"));
        source.line(template!("prelude/hints.cuh"));
        let (index, count) = if is_large { ("i64", "u64") } else { ("int", "u32") };
        emit!(source, "typedef {index} Index;\ntypedef {count} Count;");
        source
    }

    /// Makes the kernel take its sizes as arguments, even if no operand varies.
    #[must_use]
    pub fn with_size_arguments(self) -> Self {
        Self { passes_sizes: !self.is_large, ..self }
    }

    /// Defines a wave's products with the instructions of `family`. The type `Sum` must exist.
    pub fn wave_products(&mut self, family: Family) {
        let (cdna, rdna) = match family {
            Family::Cdna(generation) => (generation, 0),
            Family::Rdna(generation) => (0, generation),
        };
        emit!(self, "#define CDNA {cdna}\n#define RDNA {rdna}");
        self.line(template!("hip/matrix_instructions.cuh"));
        self.line(template!("hip/matrix_cores.cuh"));
    }

    pub fn line(&mut self, text: impl Display) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "{text}");
    }

    fn constants<T: Display>(&mut self, kind: &str, values: &[(&str, T)]) {
        values.iter().for_each(|(name, value)| emit!(self, "constexpr {kind} {name} = {value};"));
    }

    pub fn sizes(&mut self, values: &[(&str, usize)]) {
        self.constants("int", values);
    }

    /// Names for numbers that may differ between launches. Templates cannot use them in constant expressions.
    pub fn varying(&mut self, values: &[(&str, usize)]) {
        values.iter().for_each(|(name, value)| emit!(self, "#define {name} ((int){})", Size(*value)));
    }

    /// As [`varying`](Self::varying), for offsets.
    pub fn strides(&mut self, values: &[(&str, usize)]) {
        values.iter().for_each(|(name, value)| emit!(self, "#define {name} ((Index){})", stride(*value)));
    }

    /// As [`strides`](Self::strides), where one kernel should serve 0 and 1 too.
    pub fn extents(&mut self, values: &[(&str, usize)]) {
        values.iter().for_each(|(name, value)| emit!(self, "#define {name} ((Index){})", Size(*value)));
    }

    pub fn flags(&mut self, values: &[(&str, bool)]) {
        self.constants("bool", values);
    }

    pub fn alias(&mut self, name: &str, dtype: DType) -> Option<()> {
        emit!(self, "typedef {} {name};", stored_type(dtype)?);
        Some(())
    }

    /// Declares the structure of pointers, and the type `Out` of the one named `out`.
    pub fn buffers(&mut self, inputs: &[(String, DType, Slot)], out: (DType, Slot)) -> Option<()> {
        self.alias("Out", out.0)?;
        let mut pointers = Vec::new();
        for (name, dtype, slot) in inputs {
            let qualifier = if matches!(slot, Slot::FurtherOutput(_)) { "" } else { "const " };
            pointers.push(Pointer::new(name, &format!("{qualifier}{}", stored_type(*dtype)?), *slot));
        }
        pointers.push(Pointer::new("out", "Out", out.1));
        self.pointers(&pointers);
        Some(())
    }

    /// Declares the structure of pointers.
    pub fn pointers(&mut self, pointers: &[Pointer]) {
        self.line("struct Buffers {");
        for Pointer { name, target, slot } in pointers {
            emit!(self, "    {target}* {name};");
            self.buffers.push(*slot);
        }
        self.line("    Hints hints;");
        self.line(if self.passes_sizes { "    u64 sizes[SIZE_WORDS];\n};" } else { "};" });
    }

    pub fn launch(self, blocks: usize, threads: usize, shared_bytes: usize) -> Option<Launch> {
        let Self { name, text, buffers, passes_sizes, ending, .. } = self;
        let text = text + "\n" + ending;
        let first_word = buffers.len() + Hints::default().words().len();
        let (source, sizes) = if passes_sizes {
            sizes::passed(&text, first_word)?
        } else {
            (sizes::inlined(&text), Vec::new())
        };
        let fits = i32::try_from(blocks).is_ok() && first_word + sizes.len() <= MAX_WORDS;
        fits.then_some(Launch {
            name,
            source,
            blocks,
            threads,
            shared_bytes,
            buffers,
            sizes,
            maps: Vec::new(),
            cooperative: false,
        })
    }

    /// Ends with a kernel of `count` threads, each of which runs `body` with its own `index`.
    pub fn launch_each(mut self, count: usize, body: &str) -> Option<Launch> {
        const THREADS: usize = 128;
        self.open_kernel(THREADS);
        emit!(self, "const Count index = (Count)buffers.hints.block() * {THREADS} + threadIdx.x;");
        emit!(self, "await_inputs();\nif (index >= (Count){}) return;\n{body}}}", Size(count));
        self.launch(count.div_ceil(THREADS), THREADS, 0)
    }

    pub fn open_kernel(&mut self, threads: usize) {
        emit!(
            self,
            "extern \"C\" __global__ void __launch_bounds__({threads}) KERNEL(const Buffers buffers) {{"
        );
    }
}

impl Launch {
    /// The source as the compiler gets it, which includes nothing.
    pub fn text(&self) -> String {
        templates::expand(&self.source)
    }
}

/// A kernel's parameters may take 4 KiB.
const MAX_WORDS: usize = 480;

/// `inputs` as buffers named `x0`, `x1` and so on.
pub(crate) fn numbered(inputs: &[Operand]) -> Vec<(String, DType, Slot)> {
    inputs.iter().enumerate().map(|(i, input)| (format!("x{i}"), input.dtype, Slot::Input(i))).collect()
}
