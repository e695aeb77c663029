//! Holds half and bf16 values as floats where only kernels see them.
//!
//! Most kernels compute in float anyway, so this spares a conversion at both ends of each one. A value is
//! still rounded to its own type, so it overflows where it would on any target. Parameters, results and large
//! weights keep their types, and so do the values around products that take bf16 as it is.

use migraphx_cpu_kernels::Element;
use migraphx_ir::{Class, DType, Expr, InsId, Module, Node, Op};
use migraphx_runtime::{MemoryPlan, Place};

use crate::weights::is_low_precision;

/// Each plan holds its own float copy of literals up to this size: biases and scales.
const LITERAL_BYTES: usize = 64 << 10;

/// The instruction whose memory `id` is a view of, or `id` itself.
fn owner(module: &Module, mut id: InsId) -> InsId {
    while module[id].op.class() == Class::View && !module.is_updated_member(id) {
        id = module[id].inputs[0];
    }
    id
}

/// `expr` with its result rounded to its type, as storing it in that type would.
pub(crate) fn rounded(expr: &Expr) -> Expr {
    Expr::build(|whole| {
        let result = whole.inline(expr, |whole, index, dtype| whole.input(index, dtype));
        whole.push(Node::Cast(result), expr.dtype())
    })
}

/// Which values are held as floats, views included.
#[derive(Clone, PartialEq)]
pub(crate) struct Widening {
    values: Vec<bool>,
    is_empty: bool,
}

impl Widening {
    /// Nothing is widened.
    pub(crate) fn none(module: &Module) -> Self {
        Self { values: vec![false; module.id_limit()], is_empty: true }
    }

    /// Widens all that it can. `has_kernel` says which instructions do not go to the reference.
    pub(crate) fn choose(module: &Module, has_kernel: impl Fn(InsId) -> bool) -> Self {
        if !module
            .iter()
            .any(|(_, instruction)| matches!(instruction.shape.dtype(), DType::F16 | DType::BF16))
        {
            return Self::none(module);
        }
        let converts = |id: InsId| {
            let op = &module[id].op;
            let computes = matches!(
                op.class(),
                Class::Pointwise | Class::Reduce | Class::Contraction | Class::Attention | Class::Window
            );
            has_kernel(id) && op.updated_inputs().is_empty() && (computes || matches!(op, Op::Concat(_)))
        };
        // Programs convert a block at a time, so they take either form at little cost.
        let takes_either =
            |op: &Op| matches!(op.class(), Class::Pointwise | Class::Reduce) || matches!(op, Op::Concat(_));
        let [mut wanted_narrow, mut wanted_wide, mut widened] = [(); 3].map(|()| Self::none(module).values);
        for (id, instruction) in module.iter().filter(|&(id, ins)| converts(id) && !takes_either(&ins.op)) {
            let wanted = if is_low_precision(module, id) { &mut wanted_narrow } else { &mut wanted_wide };
            for &value in instruction.inputs.iter().chain([&id]) {
                wanted[owner(module, value).index()] = true;
            }
        }
        for (id, instruction) in module.iter() {
            let is_small = |tensor: &migraphx_ir::Tensor| {
                tensor.shape().bytes().is_ok_and(|bytes| bytes <= LITERAL_BYTES)
            };
            let is_small_literal =
                module.as_literal(id).and_then(|literal| literal.host()).is_some_and(is_small);
            widened[id.index()] = matches!(instruction.shape.dtype(), DType::F16 | DType::BF16)
                && (is_small_literal
                    || (converts(id) && (wanted_wide[id.index()] || !wanted_narrow[id.index()])));
        }
        for (_, instruction) in
            module.iter().filter(|&(id, ins)| ins.op.class() != Class::View && !converts(id))
        {
            for &input in &instruction.inputs {
                widened[owner(module, input).index()] = false;
            }
        }
        for (id, instruction) in
            module.iter().filter(|(_, instruction)| instruction.op.class() == Class::View)
        {
            widened[id.index()] = widened[instruction.inputs[0].index()];
        }
        Self { is_empty: !widened.contains(&true), values: widened }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub(crate) fn contains(&self, id: InsId) -> bool {
        self.values[id.index()]
    }

    /// How the elements of `id` are held.
    pub(crate) fn element(&self, module: &Module, id: InsId) -> Option<Element> {
        if self.contains(id) {
            Some(Element::F32)
        } else {
            crate::expression::stored_element(module[id].shape.dtype())
        }
    }

    /// Memory is planned for the declared types. Scaling the whole arena by this factor makes room for
    /// the widened values without letting any two overlap.
    pub(crate) fn scale(&self) -> usize {
        if self.is_empty() { 1 } else { 2 }
    }

    /// The place of `id`, and its offset there in bytes.
    pub(crate) fn locate(&self, module: &Module, memory: &MemoryPlan, id: InsId) -> (Place, usize) {
        let (location, start) = (memory.location(id), memory.location(owner(module, id)).offset);
        let within = (location.offset - start) * if self.contains(id) { 2 } else { 1 };
        (location.place, start * self.scale() + within)
    }
}
