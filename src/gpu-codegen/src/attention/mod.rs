//! Attention. Many queries take a FlashAttention kernel, and few take one that splits the keys among blocks.

mod cache;
mod flash;
mod pipelined;
mod split_keys;

use migraphx_ir::op::{Attention, AttentionInputs, CachedAttention};

pub(crate) use self::cache::solve as solve_cached;
use crate::source::access::Access;
use crate::source::{NARROW_INDEX_LIMIT, Pointer, Source, axes, emit, offset, stored_type, template};
use crate::{Architecture, Operand, Problem, Slot, Solution, Wanted};

/// An operand as [batch, heads, rows, columns], under the name that the kernels know it by.
#[derive(Clone)]
struct Named {
    name: &'static str,
    operand: Operand,
    slot: Slot,
}

/// What every attention kernel is written from.
#[derive(Clone)]
struct Heads<'a> {
    problem: &'a Problem,
    architecture: &'a Architecture,
    scoring: Attention,
    cached: Option<&'a CachedAttention>,
    /// The first are q, k, v and the result.
    operands: Vec<Named>,
    /// The heads of queries in the whole batch.
    count: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    value_depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Pipelined(pipelined::Tiling),
    Tiled(flash::Kernel),
    SplitKeys,
}

impl Choice {
    fn label(&self) -> String {
        match self {
            Self::Pipelined(tiling) => tiling.to_string(),
            Self::Tiled(kernel) => kernel.label(),
            Self::SplitKeys => split_keys::LABEL.into(),
        }
    }
}

/// The access to runs of `width` along the last axis.
fn row_access(operand: &Operand, width: usize) -> Access {
    Access::new(operand, width, operand.layout.strides[3], &[&axes(&operand.layout, 0..3)])
        .within(operand.layout.lens[3])
}

pub(crate) fn solve(
    problem: &Problem,
    op: &Attention,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    let input = |name, at: usize| Named { name, operand: problem.inputs[at].clone(), slot: Slot::Input(at) };
    let mut operands = vec![input("q", 0), input("k", 1), input("v", 2)];
    operands.push(Named { name: "out", operand: problem.output.clone(), slot: Slot::Output });
    let AttentionInputs { bias, mask, lengths } =
        AttentionInputs::of(problem.inputs.iter().map(|input| input.dtype));
    let optional = [("bias", bias), ("mask", mask), ("lengths", lengths)];
    operands.extend(optional.into_iter().filter_map(|(name, at)| Some(input(name, at?))));
    let heads = Heads::new(problem, architecture, op.clone(), None, operands)?;

    let mut ranked = Vec::from_iter(heads.pipelined_tilings().into_iter().map(Choice::Pipelined));
    // Tuning makes up a mask that hides nothing, and so cannot see what skipping gains.
    if ranked.is_empty() || !heads.skips_hidden_blocks() {
        // A pipeline takes a few blocks of keys to fill.
        let place = ranked.len().min(if heads.keys > 256 { 3 } else { 2 });
        let mut tiled = heads.tiled_kernels().into_iter().map(Choice::Tiled);
        ranked.splice(place..place, tiled.by_ref().take(2));
        ranked.extend(tiled);
    }
    if heads.can_split_keys() {
        ranked.insert(0, Choice::SplitKeys);
    }
    let solution = |choice: Choice| match choice {
        Choice::Pipelined(tiling) => heads.pipelined(tiling),
        Choice::Tiled(kernel) => Some(Solution::single(kernel.label(), heads.tiled(kernel)?)),
        Choice::SplitKeys => heads.split_keys(),
    };
    wanted
        .shortlist(ranked, Choice::Tiled(flash::Kernel::Plain), Choice::label)
        .into_iter()
        .map(solution)
        .collect()
}

impl<'a> Heads<'a> {
    fn new(
        problem: &'a Problem,
        architecture: &'a Architecture,
        scoring: Attention,
        cached: Option<&'a CachedAttention>,
        operands: Vec<Named>,
    ) -> Option<Self> {
        let (q, v) = (&operands[0].operand.layout.lens, &operands[2].operand.layout.lens);
        let (count, queries, keys, depth, value_depth) = (q[0] * q[1], q[2], v[2], q[3], v[3]);
        let has_kernel = problem.output.dtype.size() >= 2
            && (scoring.scale * scoring.query_scale).is_finite()
            && count * queries < NARROW_INDEX_LIMIT
            && (1..=2048).contains(&value_depth)
            && depth > 0;
        has_kernel.then_some(Self {
            problem,
            architecture,
            scoring,
            cached,
            operands,
            count,
            queries,
            keys,
            depth,
            value_depth,
        })
    }

    fn operand(&self, name: &str) -> Option<&Operand> {
        self.operands.iter().find(|named| named.name == name).map(|named| &named.operand)
    }

    /// How many heads of queries share one of keys.
    fn group(&self) -> usize {
        self.operands[0].operand.layout.lens[1] / self.operands[1].operand.layout.lens[1].max(1)
    }

    /// Whether all that holds queries, keys, values or results lies in aligned runs of `width`.
    fn is_aligned(&self, width: usize) -> bool {
        let features = ["q", "k", "v", "out", "new_k", "new_v", "past_k", "past_v"];
        let mut operands = features.into_iter().filter_map(|name| self.operand(name));
        operands.all(|operand| operand.layout.elements() == 0 || row_access(operand, width).whole)
    }

    /// Whether only a run knows how many keys there are.
    fn has_open_lengths(&self) -> bool {
        self.problem.varies() || self.cached.is_some()
    }

    /// The source that the kernel `name` starts with. It has the operands, and the `further` pointers.
    fn source(&self, name: &'static str, declarations: &str, further: &[Pointer]) -> Option<Source> {
        let mut source = Source::new(name, self.architecture, self.problem.operands());
        source.alias("In", self.problem.output.dtype)?;
        source.line(declarations);
        let mut pointers = further.to_vec();
        for Named { name, operand, slot } in &self.operands {
            let qualifier = if matches!(slot, Slot::Input(_)) { "const " } else { "" };
            pointers.push(Pointer::new(name, &format!("{qualifier}{}", stored_type(operand.dtype)?), *slot));
        }
        source.pointers(&pointers);
        for Named { name, operand, .. } in &self.operands {
            let (prefix, strides) = (name.to_uppercase(), &operand.layout.strides);
            let across = if matches!(*name, "bias" | "mask") { "KEY" } else { "DEPTH" };
            source.strides(&[
                (&format!("{prefix}_ROW_STRIDE"), strides[2]),
                (&format!("{prefix}_{across}_STRIDE"), strides[3]),
            ]);
            // Heads of queries that share an operand step through it by 0.
            let mut heads = axes(&operand.layout, 0..2);
            heads.lens.push(self.operands[0].operand.layout.lens[1] / heads.lens[1].max(1));
            heads.strides.push(0);
            emit!(source, "DEVICE Index {name}_offset(int head) {{ return {}; }}", offset("head", &heads));
        }
        source.varying(&[("HEADS", self.count), ("QUERIES", self.queries), ("KEYS", self.keys)]);
        source.sizes(&[("DEPTH", self.depth), ("VALUE_DEPTH", self.value_depth), ("GROUP", self.group())]);

        let Attention { query_scale, scale, fill, zero_masked_rows, zero_nan_rows, .. } = self.scoring;
        let CachedAttention { causal, window, softcap, .. } = self.cached.cloned().unwrap_or_default();
        source.flags(&[
            ("MASKED_ROWS_ARE_ZERO", zero_masked_rows || zero_nan_rows),
            ("NAN_ROWS_ARE_ZERO", zero_nan_rows),
            ("CAUSAL", causal),
        ]);
        source.sizes(&[("WINDOW", window.min(NARROW_INDEX_LIMIT))]);
        let present = [
            ("BIASED", "bias"),
            ("MASKED", "mask"),
            ("LIMITED", "lengths"),
            ("CACHED", "positions"),
            ("SINKS", "sinks"),
        ];
        for (flag, name) in present {
            emit!(source, "#define {flag} {}", u8::from(self.operand(name).is_some()));
        }
        let softcap = if softcap.is_finite() { softcap } else { return None };
        emit!(
            source,
            "constexpr float QUERY_SCALE = {query_scale:e}f, SCALE = {scale:e}f, SOFTCAP = {softcap:e}f;"
        );
        emit!(source, "#define FILL __uint_as_float({:#x}u)", fill.to_bits());
        if let Some(past) = self.operand("past_k") {
            source.varying(&[("PAST", past.layout.lens[2])]);
        }
        source.line(template!("attention/common.cuh"));
        Some(source)
    }

    /// The features that a thread moves at a time.
    fn run_width(&self) -> usize {
        if self.is_aligned(8) { 8 } else { 1 }
    }

    /// The start of a kernel of `threads` that has `workspace`, and that writes the caches if there are any.
    fn writing_source(&self, name: &'static str, threads: usize, workspace: Pointer) -> Option<Source> {
        let Some(op) = self.cached else {
            let mut source = self.source(name, "", &[workspace])?;
            source.sizes(&[("THREADS", threads)]);
            return Some(source);
        };
        let status = Pointer::new("status", "Status", Slot::Status);
        let mut source = self.source(name, template!("status.cuh"), &[workspace, status])?;
        source.sizes(&[("THREADS", threads), ("WIDTH", self.run_width())]);
        source.line(if op.rotary { "#define ROTARY 1" } else { "#define ROTARY 0" });
        if let Some(at) = op.optional_inputs(self.problem.inputs.iter().map(|input| input.dtype)).angles {
            let [cosines, sines] = [at, at + 1].map(|at| &self.problem.inputs[at]);
            let is_aligned =
                !op.interleaved && [cosines, sines].iter().all(|angles| row_access(angles, 8).whole);
            source.sizes(&[("PAIRS", cosines.layout.lens[3])]);
            source.flags(&[("INTERLEAVED", op.interleaved), ("ANGLES_ALIGNED", is_aligned)]);
            source.strides(&[
                ("COSINES_HALF_STRIDE", cosines.layout.strides[2]),
                ("SINES_HALF_STRIDE", sines.layout.strides[2]),
            ]);
        }
        source.line(template!("attention/cache.cuh"));
        Some(source)
    }
}
