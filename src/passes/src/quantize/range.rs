//! Finds the instructions that half or bfloat16 cannot compute, because a constant is too large or too small for it.

use std::collections::{HashMap, HashSet};

use migraphx_ir::{Binary, Class, DType, InsId, Instruction, Module, Op};

use super::selection::normalises;
use crate::constants::Magnitudes;

/// The sums of a product of 8-bit values are about this large or more, so a tiny scale brings them to an ordinary size.
const QUANTIZED_SUM: f64 = 4096.0;

/// How a value may have left the narrow type's range, which decides how far its readers must stay in float.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excess {
    /// It may be as small as an epsilon that was added to it. That matters until it meets other data.
    Epsilon,
    /// It was scaled far down. That matters until other data is added to it.
    Small,
    /// It was scaled far up. That matters until a product or a normalisation.
    Large,
}

fn behind_views(module: &Module, mut id: InsId) -> InsId {
    while module[id].op.class() == Class::View || matches!(module[id].op, Op::Reshape(_)) {
        id = module[id].inputs[0];
    }
    id
}

/// The float constant that `id` is a view of.
fn constant_behind(module: &Module, id: InsId) -> Option<InsId> {
    let id = behind_views(module, id);
    (module.as_literal(id).is_some() && matches!(module[id].shape.dtype(), DType::F32 | DType::F64))
        .then_some(id)
}

fn adds(op: &Op) -> bool {
    matches!(op, Op::Binary(Binary::Add | Binary::Sub) | Op::Where(_) | Op::Concat(_) | Op::Pad(_))
}

/// Whether `id` is a product with weights, or a view of one.
fn is_weighted_sum(module: &Module, id: InsId) -> bool {
    let Instruction { op, inputs, .. } = &module[behind_views(module, id)];
    op.class() == Class::Contraction && inputs.iter().any(|&input| constant_behind(module, input).is_some())
}

/// Whether `id` is the unscaled sums of a product of 8-bit values.
fn is_quantized_sum(module: &Module, id: InsId) -> bool {
    let Instruction { op, inputs, .. } = &module[behind_views(module, id)];
    match op {
        Op::Cast(_) | Op::Binary(Binary::Add | Binary::Sub) => {
            module[inputs[0]].shape.dtype().is_integer() && is_quantized_sum(module, inputs[0])
        }
        _ => matches!(op, Op::QuantDot(_) | Op::QuantConvolution(_)),
    }
}

fn clamps(op: &Op) -> bool {
    matches!(op, Op::Binary(Binary::Max | Binary::Min) | Op::Clip(_))
}

/// What is known so far, as the instructions are visited in order.
struct Analysis<'m> {
    module: &'m Module,
    /// The range of magnitudes that the narrow type holds. Below it, half has fewer than nine significant bits.
    least: f64,
    greatest: f64,
    magnitudes: HashMap<InsId, Option<Magnitudes>>,
    excesses: HashMap<InsId, Excess>,
    kept: HashSet<InsId>,
}

impl Analysis<'_> {
    fn visit(&mut self, id: InsId, Instruction { op, inputs, .. }: &Instruction) {
        // Attention's bias holds mask values, which hide a key just as well once they are saturated.
        let operands = if op.class() == Class::Attention { &inputs[..3] } else { inputs };
        let mut ordinary_data = false;
        let (mut inherited, mut own) = (None, None);
        for (position, &input) in operands.iter().enumerate() {
            let is_divisor = *op == Binary::Div.into() && position == 1;
            if let Some(constant) = constant_behind(self.module, input) {
                let literal = self.module.as_literal(constant).and_then(|literal| literal.host());
                if let Some(sizes) =
                    *self.magnitudes.entry(constant).or_insert_with(|| Magnitudes::of(literal?))
                {
                    own = own.max(self.check_constant(id, sizes, is_divisor));
                }
            } else if let Some(&excess) = self.excesses.get(&input) {
                self.kept.insert(id);
                inherited = inherited.max(Some(if is_divisor && excess == Excess::Small {
                    Excess::Large
                } else {
                    excess
                }));
            } else {
                ordinary_data |= self.module[input].shape.dtype().is_float();
            }
        }
        // The largest float stands for the limit of whatever type is padded.
        if let Op::Pad(pad) = op
            && pad.value.abs() < f32::MAX
        {
            let size = f64::from(pad.value.abs());
            own =
                self.check_constant(id, Magnitudes { are_finite: true, greatest: size, least: size }, false);
        }

        let inherited = inherited.filter(|excess| match excess {
            _ if matches!(op.class(), Class::Contraction | Class::Attention) => false,
            Excess::Epsilon => !ordinary_data,
            Excess::Small => !(ordinary_data && adds(op)),
            Excess::Large => true,
        });
        if let Some(excess) = inherited.max(own)
            && self.module[id].shape.dtype().is_float()
            && !normalises(self.module, id)
        {
            self.excesses.insert(id, excess);
        }
    }

    /// Keeps `id` in float if a constant operand of these `sizes` needs that, and gives what it does to the result.
    fn check_constant(&mut self, id: InsId, sizes: Magnitudes, is_divisor: bool) -> Option<Excess> {
        let Instruction { op, inputs, .. } = &self.module[id];
        let is_large = sizes.greatest > self.greatest;
        // Unlike an epsilon, a layer's bias varies, and it loses no more to rounding than the sum that it is added to.
        let is_bias = matches!(op, Op::Binary(Binary::Add | Binary::Sub))
            && sizes.least < sizes.greatest
            && inputs.iter().any(|&input| is_weighted_sum(self.module, input));
        let scales_sums = inputs.iter().any(|&input| is_quantized_sum(self.module, input));
        let scaled = sizes.greatest * if scales_sums { QUANTIZED_SUM } else { 1.0 };
        let is_small = scaled > 0.0 && scaled < self.least && !is_bias;
        // Small weights vanish in a sum beside the large ones, but each factor of a pointwise product stands alone.
        let has_small_factor = sizes.least < self.least && op.class() == Class::Pointwise && !adds(op);
        if is_large || is_small || has_small_factor {
            self.kept.insert(id);
        }
        match (is_large, is_small) {
            (true, _) if clamps(op) => None,
            (true, _) => Some(if is_divisor { Excess::Small } else { Excess::Large }),
            (_, true) if adds(op) || clamps(op) => Some(Excess::Epsilon),
            (_, true) => Some(if is_divisor { Excess::Large } else { Excess::Small }),
            _ => None,
        }
    }
}

/// The instructions that read a constant which `narrow` cannot hold, and those that read their results for as long as
/// these may be out of its range too.
pub(super) fn out_of_range(module: &Module, narrow: DType) -> HashSet<InsId> {
    let least = if narrow == DType::F16 { 2f64.powi(-16) } else { f32::MIN_POSITIVE.into() };
    let mut analysis = Analysis {
        module,
        least,
        greatest: narrow.max_finite(),
        magnitudes: HashMap::new(),
        excesses: HashMap::new(),
        kept: HashSet::new(),
    };
    for (id, instruction) in module.iter() {
        if instruction.op.class() != Class::Builtin && constant_behind(module, id).is_none() {
            analysis.visit(id, instruction);
        }
    }
    analysis.kept
}
