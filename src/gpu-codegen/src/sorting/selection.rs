//! TopK, NonZero and Unique.

use migraphx_ir::Layout;
use migraphx_ir::op::{TopK, Unique, resolve_axis};

use super::{Sort, compact, found_nothing, has_wide_keys};
use crate::source::{Sequence, Size, axes, offset, stride, template};
use crate::{Architecture, Problem, Solution};

pub(crate) fn top_k(problem: &Problem, op: &TopK, architecture: &Architecture) -> Option<Solution> {
    let (input, output) = (problem.inputs.first()?, &problem.output.layout);
    let axis = resolve_axis(op.axis, output.lens.len()).ok()?;
    let (len, k) = (input.layout.lens[axis], output.lens[axis]);
    let lines = output.elements() / k;
    let place = |layout: &Layout, at: &str| {
        let others = axes(layout, (0..output.lens.len()).filter(|&other| other != axis));
        format!("({}) + (Index)({at}) * {}", offset("line", &others), stride(layout.strides[axis]))
    };
    let sign = if op.largest { "~" } else { "" };
    let key = format!("return {sign}order_key(load<1>(buffers.x0 + {})[0]);", place(&input.layout, "at"));
    let mut sequence = Sequence::new(problem, architecture);
    let sort = Sort { kept: k, is_wide: has_wide_keys(input.dtype), ..Sort::new(lines, len, &key) };
    let sorted = sort.add_to(&mut sequence)?;

    let body = format!(
        "const Count line = index / {k}, rank = index % {k}, at = buffers.sorted[(i64)line * {} + rank].position;
const Index out = {};
store(buffers.out + out, load<1>(buffers.x0 + {}));
buffers.out1[out] = at;
",
        Size(sorted.pitch),
        place(output, "rank"),
        place(&input.layout, "at"),
        k = Size(k),
    );
    let source = sequence.kernel("top_k", &sorted.declarations, &[&sorted.items])?;
    sequence.launches.push(source.launch_each(lines * k, &body)?);
    Some(sequence.finish())
}

pub(crate) fn non_zero(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    let layout = &problem.inputs.first()?.layout;
    let (count, numbering) = (layout.elements(), Layout::row_major(&layout.lens));
    // Each element that is zero puts a column of zeros at the end.
    let mut functions = format!(
        "DEVICE bool is_selected(const Buffers& buffers, Count at) {{ return load<1>(buffers.x0 + ({}))[0] != 0; }}
DEVICE void place(const Buffers& buffers, Count at, u32 before, bool is_selected) {{
    i64* const out = buffers.out + (is_selected ? before : COUNT - 1 - (at - before));
    if (!is_selected) at = 0;
",
        offset("at", layout)
    );
    for (axis, (&len, &step)) in layout.lens.iter().zip(&numbering.strides).enumerate() {
        let wrap = if axis == 0 { String::new() } else { format!(" % (Count){}", Size(len)) };
        functions += &format!("    out[(i64){axis} * COUNT] = at / (Count){}{wrap};\n", stride(step));
    }
    let mut sequence = Sequence::new(problem, architecture);
    compact(&mut sequence, count, "", &[], &(functions + "}"))?;
    Some(sequence.finish())
}

pub(crate) fn unique(problem: &Problem, op: &Unique, architecture: &Architecture) -> Option<Solution> {
    let input = problem.inputs.first()?;
    let (&[rows, width], steps) = (input.layout.lens.as_slice(), &input.layout.strides) else { return None };
    let mut sequence = Sequence::new(problem, architecture);
    if rows == 0 {
        return found_nothing(sequence);
    }
    // A row's key is that of its first column, so comparing goes on from the second.
    let functions = format!(
        "DEVICE Key column_key(const Buffers& buffers, u32 row, Index column) {{
    return column < {width} ? order_key(load<1>(buffers.x0 + (Index)row * {} + column * {})[0]) : 0;
}}
DEVICE int compare_later_columns(const Buffers& buffers, Item a, Item b) {{
    for (Index column = 1; column < {width} && a.position != PADDING && b.position != PADDING; column++) {{
        const Key x = column_key(buffers, a.position, column), y = column_key(buffers, b.position, column);
        if (x != y) return x < y ? -1 : 1;
    }}
    return 0;
}}",
        stride(steps[0]),
        stride(steps[1]),
        width = Size(width),
    );
    let sort = Sort {
        is_wide: has_wide_keys(input.dtype),
        tie_break: "if (const int order = compare_later_columns(buffers, a, b)) return order < 0;",
        functions: &functions,
        ..Sort::new(1, rows, "return column_key(buffers, at, 0);")
    };
    let sorted = sort.add_to(&mut sequence)?;

    // By sorted position, the group; by group, where it starts; by row, whether it starts one, and then its number.
    let [groups, starts, is_first, numbers] = ["groups", "starts", "is_first", "numbers"]
        .map(|name| sequence.reserve(name, "u32", rows, size_of::<u32>()));
    let pointers = [&sorted.items, &groups?, &starts?, &is_first?, &numbers?];
    let grouping = functions
        + "
DEVICE bool is_selected(const Buffers& buffers, Count at) {
    if (at == 0) return true;
    const Item a = buffers.sorted[at - 1], b = buffers.sorted[at];
    return a.key != b.key || compare_later_columns(buffers, a, b) != 0;
}
DEVICE void place(const Buffers& buffers, Count at, u32 before, bool is_selected) {
    buffers.groups[at] = before + is_selected - 1, buffers.is_first[buffers.sorted[at].position] = is_selected;
    if (is_selected) buffers.starts[before] = at;
}";
    compact(&mut sequence, rows, &sorted.declarations, &pointers, &grouping)?;
    if !op.sorted {
        let numbering =
            "DEVICE bool is_selected(const Buffers& buffers, Count at) { return buffers.is_first[at]; }
DEVICE void place(const Buffers& buffers, Count at, u32 before, bool) { buffers.numbers[at] = before; }";
        compact(&mut sequence, rows, &sorted.declarations, &pointers, numbering)?;
    }
    let mut source = sequence.kernel("unique", &sorted.declarations, &pointers)?;
    source.flags(&[("SORTED", op.sorted)]);
    source.varying(&[("ROWS", rows)]);
    source.line(template!("sorting/unique.cuh"));
    sequence.launches.push(source.launch_each(rows, "write_results(buffers, index);")?);
    Some(sequence.finish())
}
