//! Scatters. Updates that meet in one place take effect in row-major order, so a run repeats bit for bit.
//!
//! Each *entry* of the indices names a *slot* of the data, and carries a slice of the updates there. Where updates
//! replace, the entries first find out which is the last for each slot. Where they combine, the entries are sorted by
//! slot, and the first of each slot applies them all.

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{Binary, Expr, Layout, Op};

use super::{invalid_bits, status_pointer};
use crate::sorting::Sort;
use crate::source::{
    NARROW_INDEX_LIMIT, Pointer, Sequence, Size, Source, axes, emit, offset, stride, template,
};
use crate::{Architecture, Launch, Operand, Problem, Slot, Solution, pointwise};

/// The kernel that copies the updated input to the result, unless the two are the same memory.
pub(crate) fn copy_of_input(problem: &Problem, architecture: &Architecture) -> Option<Launch> {
    const THREADS: usize = 256;
    let (input, output) = (&problem.inputs[0], &problem.output);
    let is_alike = |axis: usize| {
        input.layout.lens[axis] == 1 || input.layout.strides[axis] == output.layout.strides[axis]
    };
    if !(0..input.layout.lens.len()).all(is_alike) {
        let copy = Problem { inputs: vec![input.clone()], ..problem.clone() };
        return pointwise::solve(&copy, &Expr::identity(input.dtype), architecture)?.launches.pop();
    }
    let bytes = output.layout.elements() * output.dtype.size();
    let mut source = Source::new("copy_unless_same", architecture, []).with_size_arguments();
    source.pointers(&[
        Pointer::new("from", "const u8", Slot::Input(0)),
        Pointer::new("to", "u8", Slot::Output),
    ]);
    source.sizes(&[("THREADS", THREADS)]);
    emit!(source, "#define BYTES ((u64){} << 30 | {})", Size(bytes >> 30), Size(bytes % (1 << 30)));
    source.line(template!("indexing/copy_unless_same.cu"));
    source.launch(bytes.div_ceil(16 * THREADS).min(8 * architecture.multiprocessors), THREADS, 0)
}

/// One component of an entry: an index into an axis of the data.
struct Component {
    /// Elements from the entry's first component.
    offset: usize,
    len: usize,
    stride: usize,
}

/// Both scatters in one form. The layouts over entries, and those over a slice, each have the same lengths.
struct Geometry {
    components: Vec<Component>,
    /// Over entries: the indices, the updates, and the part of the result's offset that is not indexed.
    indices: Layout,
    updates: Layout,
    target: Layout,
    /// Over entries, the number of the slots' group that the components select in; and how many groups there are.
    slot_groups: (Layout, usize),
    slice_in_updates: Layout,
    slice_in_target: Layout,
}

impl Geometry {
    fn of(problem: &Problem) -> Option<Self> {
        let [_, Operand { layout: indices, .. }, Operand { layout: updates, .. }] = problem.inputs.as_slice()
        else {
            return None;
        };
        let (data, rank) = (&problem.output.layout, problem.output.layout.lens.len());
        let component =
            |axis: usize, offset| Component { offset, len: data.lens[axis], stride: data.strides[axis] };
        if let Op::ScatterElements(op) = &problem.op {
            let axis = resolve_axis(op.axis, rank).ok()?;
            // Along an axis where the indices are broadcast, one entry serves all the updates.
            let (outer, inner): (Vec<usize>, Vec<usize>) =
                (0..rank).partition(|&other| other == axis || indices.strides[other] != 0);
            let mut target = Layout { lens: updates.lens.clone(), strides: data.strides.clone() };
            target.strides[axis] = 0;
            let mut group_lens = updates.lens.clone();
            for &single in inner.iter().chain([&axis]) {
                group_lens[single] = 1;
            }
            let mut groups = Layout { lens: updates.lens.clone(), ..Layout::row_major(&group_lens) };
            groups.strides[axis] = 0;
            return Some(Self {
                components: vec![component(axis, 0)],
                indices: indices.permuted(&outer),
                updates: updates.permuted(&outer),
                target: target.permuted(&outer),
                slot_groups: (groups.permuted(&outer), group_lens.iter().product()),
                slice_in_updates: updates.permuted(&inner),
                slice_in_target: target.permuted(&inner),
            });
        }
        let outer = indices.lens.len() - 1;
        let depth = indices.lens[outer];
        let nowhere = Layout { lens: indices.lens[..outer].to_vec(), strides: vec![0; outer] };
        Some(Self {
            components: (0..depth).map(|axis| component(axis, axis * indices.strides[outer])).collect(),
            indices: axes(indices, 0..outer),
            updates: axes(updates, 0..outer),
            target: nowhere.clone(),
            slot_groups: (nowhere, 1),
            slice_in_updates: axes(updates, outer..updates.lens.len()),
            slice_in_target: axes(data, depth..rank),
        })
    }

    fn slots(&self) -> usize {
        self.components.iter().fold(self.slot_groups.1, |slots, component| slots * component.len)
    }

    /// `locate`, which gives an entry's slot and the offset of its slice. If the entry is bad, it gives false, and the
    /// offset is that of a slice which exists.
    fn functions(&self, reports: bool) -> String {
        let mut text = format!(
            "DEVICE bool locate(const Buffers& buffers, Count entry, u32& slot, Index& target) {{\n\
             const In1* const index = buffers.x1 + ({});\nslot = {}, target = {};\nbool is_valid = true;\nIndex at;\n",
            offset("entry", &self.indices),
            offset("entry", &self.slot_groups.0),
            offset("entry", &self.target),
        );
        for Component { offset, len, stride: step } in &self.components {
            let (index, len) = (format!("index[{}]", stride(*offset)), Size(len));
            text += &match reports {
                true => format!("at = checked(buffers.status, buffers.hints, {index}, {len}, is_valid);\n"),
                false => format!("at = position_of({index}, {len}), is_valid &= at >= 0;\n"),
            };
            text += &format!("slot = slot * {len} + at, target += at * {};\n", stride(*step));
        }
        text + "return is_valid;\n}"
    }

    /// An expression for the element of the updates that `entry` carries at `within` its slice.
    fn update(&self, entry: &str) -> String {
        let (slice, element) = (offset(entry, &self.updates), offset("within", &self.slice_in_updates));
        format!("load<1>(buffers.x2 + ({slice}) + ({element}))")
    }
}

pub(crate) fn solve(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    let (combine, skips_bad) = match &problem.op {
        Op::ScatterElements(op) => (op.combine, op.skip_out_of_bounds),
        Op::ScatterNd(op) => (op.combine, false),
        _ => return None,
    };
    let mut sequence = Sequence::new(problem, architecture);
    sequence.launches.push(copy_of_input(problem, architecture)?);
    let updates = problem.inputs[2].layout.elements();
    if updates == 0 {
        return Some(sequence.finish());
    }
    let geometry = Geometry::of(problem)?;
    let (entries, slice) = (geometry.indices.elements(), geometry.slice_in_updates.elements());
    if entries.max(geometry.slots()) >= NARROW_INDEX_LIMIT {
        return None;
    }
    let (status, functions) = (status_pointer(), geometry.functions(!skips_bad));
    let each_update = format!(
        "const Count entry = index / (Count){slice}, within = index % (Count){slice};\nu32 slot;\nIndex target;\n\
         Out* const out = buffers.out + ({});\n",
        offset("within", &geometry.slice_in_target),
        slice = stride(slice),
    );
    match combine {
        None => replace(&mut sequence, &geometry, &functions, &each_update, &status)?,
        Some(op) => accumulate(&mut sequence, &geometry, op, &functions, &each_update, &status)?,
    }
    if !skips_bad && problem.output.dtype.is_float() {
        // The update has nowhere to go, so the NaNs go to the first slice. They come last, so that nothing covers them.
        let mut source = sequence.kernel("scatter_faults", template!("status.cuh"), &[&status])?;
        source.line(&functions);
        let body = format!(
            "u32 slot;\nIndex target;\nif (locate(buffers, index, slot, target)) return;\n\
             for (Count within = 0; within < {}; within++)\n\
             store(buffers.out + target + ({}), repeated<Out, 1>({}ull));\n",
            Size(slice),
            offset("within", &geometry.slice_in_target),
            invalid_bits(problem.output.dtype),
        );
        sequence.launches.push(source.launch_each(entries, &body)?);
    }
    Some(sequence.finish())
}

fn replace(
    sequence: &mut Sequence,
    geometry: &Geometry,
    functions: &str,
    each_update: &str,
    status: &Pointer,
) -> Option<()> {
    let entries = geometry.indices.elements();
    let last = sequence.reserve("last", "u32", geometry.slots(), size_of::<u32>())?;
    let for_entry = |action: &str| {
        format!("u32 slot;\nIndex target;\nif (locate(buffers, index, slot, target)) {action};\n")
    };
    let write = format!(
        "{each_update}if (locate(buffers, entry, slot, target) && buffers.last[slot] == entry) store(out + target, {});\n",
        geometry.update("entry")
    );
    let steps = [
        ("scatter_clear", entries, for_entry("buffers.last[slot] = 0")),
        ("scatter_claim", entries, for_entry("atomicMax(buffers.last + slot, (u32)index)")),
        ("scatter", entries * geometry.slice_in_updates.elements(), write),
    ];
    for (name, count, body) in steps {
        let mut source = sequence.kernel(name, template!("status.cuh"), &[&last, status])?;
        source.line(functions);
        sequence.launches.push(source.launch_each(count, &body)?);
    }
    Some(())
}

fn accumulate(
    sequence: &mut Sequence,
    geometry: &Geometry,
    op: Binary,
    functions: &str,
    each_update: &str,
    status: &Pointer,
) -> Option<()> {
    let entries = geometry.indices.elements();
    let key = "u32 slot;\nIndex target;\nreturn locate(buffers, at, slot, target) ? slot : ~0u;";
    let sort = Sort {
        declarations: template!("status.cuh"),
        pointers: &[status],
        functions,
        ..Sort::new(1, entries, key)
    };
    let sorted = sort.add_to(sequence)?;
    let declarations = format!("{}\n{}", sorted.declarations, template!("status.cuh"));
    let mut source = sequence.kernel("scatter", &declarations, &[&sorted.items, status])?;
    source.line(functions);
    // Here `entry` counts in sorted order.
    let body = format!(
        "{each_update}if (entry > 0 && buffers.sorted[entry - 1].key == buffers.sorted[entry].key) return;
if (!locate(buffers, buffers.sorted[entry].position, slot, target)) return;
Vec<Out, 1> value = load<1>(out + target);
for (Count next = entry; next < {} && buffers.sorted[next].key == slot; next++) {{
    const Count source = buffers.sorted[next].position;
    value = pack<Out, 1>({{op_{}(value[0], {}[0])}});
}}
store(out + target, value);
",
        Size(entries),
        op.name(),
        geometry.update("source"),
    );
    sequence.launches.push(source.launch_each(entries * geometry.slice_in_updates.elements(), &body)?);
    Some(())
}
