//! Wrappers of Hopper's `wgmma` instruction, whose list of operands depends on the product's width.

use migraphx_ir::DType;

use super::{Source, emit};

/// A warpgroup's product of 64 rows by `columns`, over 32 bytes of k.
pub(crate) struct Wgmma {
    pub factors: [DType; 2],
    pub columns: usize,
    /// Whether the left factor is in registers, and not in shared memory.
    pub left_in_registers: bool,
    /// Whether the rows of the right factor in memory are its rows, and not its columns. Only for 16-bit floats.
    pub right_is_transposed: bool,
}

/// The instruction's name for factors of `dtype`.
pub(crate) fn factor_name(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::F32 => "tf32",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::U8 => "u8",
        DType::I8 => "s8",
        DType::F8E4M3Fn => "e4m3",
        DType::F8E5M2 => "e5m2",
        _ => return None,
    })
}

impl Wgmma {
    /// Defines `name(d, a, b, keep)`, which starts d = a b + (keep ? d : 0).
    pub fn write(&self, source: &mut Source, name: &str) -> Option<()> {
        let (columns, count, dtype) = (self.columns, self.columns / 2, self.factors[1]);
        let (left, right, depth) = (factor_name(self.factors[0])?, factor_name(dtype)?, 32 / dtype.size());
        let (sum, sum_type, register) =
            if dtype.is_float() { ("f32", "float", 'f') } else { ("s32", "int", 'r') };
        let mut options = String::from(if dtype.is_float() { ", 1, 1" } else { "" });
        if dtype.size() == 2 {
            options += if self.left_in_registers { "" } else { ", 0" };
            options += if self.right_is_transposed { ", 1" } else { ", 0" };
        }
        let list =
            |count: usize, item: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(item)).join(", ");
        let (names, sums) =
            (list(count, &|i| format!("%{i}")), list(count, &|i| format!("\"+{register}\"(d[{i}])")));
        let (b, keep, a) = (count, count + 1, count + 2);
        let (a_type, a_names, a_values) = match self.left_in_registers {
            true => {
                let names = list(4, &|i| format!("%{}", a + i));
                ("const u32 (&a)[4]", format!("{{{names}}}"), list(4, &|i| format!("\"r\"(a[{i}])")))
            }
            false => ("u64 a", format!("%{a}"), "\"l\"(a)".into()),
        };
        emit!(source, "DEVICE void {name}({sum_type}* d, {a_type}, u64 b, int keep) {{");
        emit!(source, "    asm volatile(\"{{.reg .pred keep; setp.ne.b32 keep, %{keep}, 0;\"");
        emit!(source, "        \"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{sum}.{left}.{right}\"");
        emit!(source, "        \" {{{names}}}, {a_names}, %{b}, keep{options};}}\"");
        emit!(source, "        : {sums} : \"l\"(b), \"r\"(keep), {a_values});\n}}");
        Some(())
    }
}
