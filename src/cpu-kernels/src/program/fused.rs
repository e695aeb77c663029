//! Runs several steps on floats in one pass, as an accumulator machine.
//!
//! The accumulator is eight vectors that stay in registers. Each instruction combines it with a value from memory, so
//! a step costs a load at most, and decoding is spread over the eight. Only a value that is read again is stored.

use std::mem::MaybeUninit;

use super::accumulator::{Accumulator, Buffer, Groups, Operation, VECTORS};
use super::block::{Lanes, VARIES, joined};
use crate::element::Element;
use crate::simd::{MAX_LANES, Simd, SimdOp, prefetch_near};

/// The most steps of a program that one fused step stands for.
pub(super) const MOST_STEPS: usize = 14;
/// A step reads three values at most.
const MOST_SLOTS: usize = 3 * MOST_STEPS;

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub operation: Operation,
    /// Slots number the step's operands, and then its temporaries.
    pub slots: [u8; 2],
}

/// The code of a fused step. It starts with a load, and leaves the result in the accumulator.
#[derive(Clone)]
pub(crate) struct Fused {
    pub(super) instructions: Vec<Instruction>,
    pub(super) temporaries: usize,
    /// What the first load reads: floats, or booleans or bytes that no other instruction reads.
    pub(super) first_element: Element,
    /// That of the steps that it stands for.
    pub(super) cost: usize,
}

impl Fused {
    fn last_operation(&self) -> Operation {
        self.instructions[self.instructions.len() - 1].operation
    }

    fn is_comparison(&self) -> bool {
        use Operation::*;
        matches!(self.last_operation(), Equal | NotEqual | Less | Greater | GreaterOrEqual | CastToBool)
    }

    /// The instructions that neither the first load nor a store as `element` takes care of.
    fn between_load_and_store(&self, element: Element) -> &[Instruction] {
        let store_casts =
            element.is_byte() && matches!(self.last_operation(), Operation::CastToU8 | Operation::CastToI8);
        &self.instructions[1..self.instructions.len() - usize::from(store_casts)]
    }
}

/// A fused step on `lines` lines of `len` lanes. The operands and `to` are valid up to the next multiple of
/// [`MAX_LANES`].
pub(super) struct FusedStep<'a> {
    pub fused: &'a Fused,
    /// The values of the program's earlier steps, and which of them this one reads.
    pub table: &'a [Lanes],
    pub operands: &'a [usize],
    pub to: Lanes,
    /// What `to` holds: floats, booleans or bytes.
    pub element: Element,
    pub lines: usize,
    pub len: usize,
    /// Memory that is fetched meanwhile, and how many bytes of it for each lane.
    pub upcoming: (*const u8, usize),
}

impl SimdOp for &FusedStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &FusedStep { fused, table, operands, to, element, .. } = self;
        let (lines, len) = joined(operands.iter().map(|&step| &table[step]), &to, self.lines, self.len);
        let in_line = len / MAX_LANES;
        // Short lines would not fill the accumulator, so it then takes one group from each of several lines.
        let goes_down = lines > in_line;
        let (sequences, count) = if goes_down { (in_line, lines) } else { (lines, in_line) };
        let groups_of = |lanes: &Lanes, size: usize, sequence: usize| {
            let (along, down) = (MAX_LANES & lanes.mask, lanes.line_stride);
            let (stride, spacing) = if goes_down { (down, along) } else { (along, down) };
            Groups {
                start: lanes.start.wrapping_add(sequence * spacing * size),
                stride,
                advance: stride,
                repeats: stride == 0,
            }
        };

        let mut buffers = [const { MaybeUninit::<Buffer>::uninit() }; MOST_SLOTS];
        let mut slots = [MaybeUninit::<Groups>::uninit(); MOST_SLOTS];
        for slot in operands.len()..operands.len() + fused.temporaries {
            slots[slot].write(Groups::of_buffer(&mut buffers[slot]));
        }
        let (mut upcoming, group_bytes) = (self.upcoming.0, self.upcoming.1 * MAX_LANES);
        let at_once = VECTORS * S::LANES / MAX_LANES;
        let is_dense = !goes_down && count >= at_once;
        let (slots, first_slot) =
            (slots.as_mut_ptr().cast::<Groups>(), fused.instructions[0].slots[0].into());
        let (instructions, is_comparison) = (fused.between_load_and_store(element), fused.is_comparison());
        for sequence in 0..sequences {
            // SAFETY: every slot that the instructions name is set before they run, and all have `count` groups.
            unsafe {
                for (slot, &step) in operands.iter().enumerate() {
                    let holds_bytes = slot == first_slot && fused.first_element != Element::F32;
                    let mut groups =
                        groups_of(&table[step], if holds_bytes { 1 } else { size_of::<f32>() }, sequence);
                    // A value that repeats is spread over a buffer, so that all slots have one stride.
                    if is_dense && table[step].mask != VARIES && !holds_bytes {
                        let spread = Groups::of_buffer(&mut buffers[slot]);
                        for v in 0..VECTORS {
                            s.store(spread.at::<S, true>(0, v), s.load(groups.at::<S, false>(0, v)));
                        }
                        groups = Groups { repeats: true, ..spread };
                    }
                    *slots.add(slot) = groups;
                }
                let (to, mut first) = (groups_of(&to, element.size(), sequence), 0);
                let source = *slots.add(first_slot);
                let operands =
                    |Instruction { slots: [b, c], .. }| [*slots.add(b.into()), *slots.add(c.into())];
                macro_rules! each_accumulator {
                    ($is_full:literal, $is_dense:literal, |$accumulator:ident| $operations:expr) => {{
                        let step = if $is_full { at_once } else { 1 };
                        while first + step <= count {
                            for _ in 0..step {
                                prefetch_near(upcoming);
                                upcoming = upcoming.wrapping_add(group_bytes);
                            }
                            let mut $accumulator = Accumulator::<S, $is_full, $is_dense>::load(
                                s,
                                source,
                                fused.first_element,
                                first,
                            );
                            $operations;
                            $accumulator.store(to, element, is_comparison);
                            first += step;
                        }
                    }};
                }
                macro_rules! interpret {
                    ($is_full:literal, $is_dense:literal) => {
                        each_accumulator!($is_full, $is_dense, |accumulator| for &instruction in instructions
                        {
                            accumulator.apply(instruction.operation, operands(instruction));
                        })
                    };
                }
                // With its operations known, the compiler leaves a loop that decodes nothing.
                macro_rules! specialise {
                    ($([$($name:ident: $operation:ident),+]),+) => {
                        match *instructions {
                            $([$($name @ Instruction { operation: Operation::$operation, .. }),+] => {
                                $(let $name = operands($name);)+
                                each_accumulator!(true, true, |accumulator| {
                                    $(accumulator.apply(Operation::$operation, $name);)+
                                })
                            })+
                            _ => interpret!(true, true),
                        }
                    };
                }
                if is_dense {
                    // Single operators, activations, batch norm and quantizing are so short that decoding would take much of their time.
                    specialise!(
                        [a: Add], [a: Sub], [a: Mul], [a: Max], [a: Min], [a: AtLeast], [a: Clamp], [a: MulAdd], [a: SubMul],
                        [a: LeakyRelu], [a: Select], [a: Equal], [a: NotEqual], [a: Less], [a: GreaterOrEqual],
                        [a: Add, b: AtLeast], [a: MulAdd, b: Clamp], [a: Less, b: Select],
                        [a: SubMul, b: Add], [a: SubMul, b: Add, c: AtLeast], [a: Div, b: Round, c: Add]
                    )
                } else {
                    interpret!(true, false)
                }
                interpret!(false, false)
            }
        }
    }
}
