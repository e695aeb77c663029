//! Fused reductions. A row is the elements that reduce together; a few lanes share one, and keep it in registers
//! between reductions when it fits.
//!
//! A few long rows are split between blocks. Then each reduction is a kernel of its own, which leaves every block's
//! total in the workspace for the kernels after it.

mod division;
mod group_norm;

use migraphx_ir::op::FusedReduce;
use migraphx_ir::{DType, Layout, Node, NodeId, Reduction};

use self::division::Division;
pub(crate) use self::group_norm::GroupNorm;
use crate::pointwise::merged_together;
use crate::source::Size;
use crate::source::access::{Access, into_runs};
use crate::source::expression::{Statements, computed_type};
use crate::source::{Source, emit, numbered, offset, stored_type, template};
use crate::{ALIGNMENT, Architecture, Launch, Operand, Problem, Slot, Solution, Wanted};

/// How many registers of each thread may hold inputs.
const CACHE_WORDS: usize = 96;
const TYPICAL_ROWS: usize = 1024;
/// For short rows and for long ones.
const TYPICAL_STEPS: [usize; 2] = [128, 2048];

/// Where one operand's runs are.
struct Place {
    access: Access,
    row: String,
    step: String,
}

/// One reduction of the body.
struct Total {
    id: NodeId,
    kind: Reduction,
    operand: NodeId,
    dtype: DType,
}

impl Total {
    fn of((id, &(node, dtype)): (usize, &(Node, DType))) -> Option<Self> {
        if let Node::Reduce(kind, operand) = node { Some(Self { id, kind, operand, dtype }) } else { None }
    }

    fn sum_type(&self) -> DType {
        match self.kind == Reduction::Mean && !self.dtype.is_float() {
            true if self.dtype == DType::U64 => DType::U64,
            true => DType::I64,
            false => self.dtype.arithmetic(),
        }
    }

    /// The names of its sums' type and of the function that combines two, and the value to start from.
    fn words(&self) -> Option<(&'static str, &'static str, String)> {
        let sum = stored_type(self.sum_type())?;
        Some(match self.kind {
            Reduction::Sum | Reduction::Mean => (sum, "op_add", "0".into()),
            Reduction::Prod => (sum, "op_mul", "1".into()),
            Reduction::Max => (sum, "op_max", format!("lowest<{sum}>()")),
            Reduction::Min => (sum, "op_min", format!("highest<{sum}>()")),
        })
    }
}

/// A problem as rows.
struct Rows<'a> {
    problem: &'a Problem,
    op: &'a FusedReduce,
    architecture: &'a Architecture,
    places: Vec<Place>,
    length: usize,
    length_varies: bool,
}

struct Writer<'a> {
    source: Source,
    problem: &'a Problem,
    op: &'a FusedReduce,
    statements: Statements<'a>,
    division: Division,
    places: &'a [Place],
    cached: bool,
}

fn each(count: impl std::fmt::Display) -> String {
    format!("#pragma unroll\nfor (int i = 0; i < {count}; i++)")
}

pub(crate) fn solve(
    problem: &Problem,
    op: &FusedReduce,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    // No other kernel could check it in tuning, whose made-up moments are not those of the image.
    if problem.inputs.first()?.moment_channels() > 0 {
        return Some(vec![GroupNorm::of(problem, op, architecture)?.solution()?]);
    }
    let largest = problem.inputs.iter().rev().max_by_key(|input| input.layout.span())?;
    let lens = &largest.layout.lens;
    let mut output =
        Operand { layout: Layout { lens: lens.clone(), ..problem.output.layout.clone() }, ..problem.output };
    op.axes.iter().filter(|_| op.collapse).for_each(|&axis| output.layout.strides[axis] = 0);
    let operands = || problem.inputs.iter().chain([&output]);

    let order = if op.collapse { largest.shape().order() } else { output.shape().order() };
    let along_row = order.iter().rfind(|&&axis| lens[axis] > 1).is_none_or(|axis| op.axes.contains(axis));
    let (reduced, kept): (Vec<usize>, Vec<usize>) = order.iter().partition(|axis| op.axes.contains(axis));
    let (reduced, kept) = (merged_together(operands(), &reduced), merged_together(operands(), &kept));
    let len = if along_row { &reduced[0] } else { &kept[0] }.lens.last().copied().unwrap_or(1);
    let width = problem.run_width(len, largest.dtype.size());
    let (row_width, kept_width) = if along_row { (width, 1) } else { (1, width) };
    let count = reduced[0].elements();
    i32::try_from(count).ok()?;
    let (rows, steps) = (kept[0].elements() / kept_width, count / row_width);
    let length_varies = problem.inputs.iter().any(|input| input.varies_along(op.axes.iter().copied()));
    // Sizes that vary are shared out as typical ones would be, so that few kernels serve them all.
    let typical_rows = if problem.varies() { TYPICAL_ROWS } else { rows };
    let typical_steps = if length_varies { TYPICAL_STEPS[usize::from(count > 4096)] } else { steps };
    let division = Division {
        rows,
        steps,
        ..Division::new(along_row, width, typical_rows, typical_steps, architecture)
    };

    let mut places = Vec::new();
    for (index, operand) in operands().enumerate() {
        let ((steps, along), (rows, across)) =
            (into_runs(&reduced[index], row_width), into_runs(&kept[index], kept_width));
        let width = if index == problem.inputs.len() && op.collapse { kept_width } else { width };
        let access = Access::new(operand, width, if along_row { along } else { across }, &[&steps, &rows]);
        places.push(Place { access, row: offset("row", &rows), step: offset("step", &steps) });
    }
    let neighbours = kept[0].lens.last().map_or(1, |len| len / kept_width);
    let split = division.split(largest.dtype.size(), neighbours, architecture).filter(|_| !problem.varies());
    let rows = Rows { problem, op, architecture, places, length: count, length_varies };
    // `None` stands for the kernels of group normalisation.
    let (mut ranked, group_norm) =
        (Vec::from_iter(split.map(Some)), GroupNorm::of(problem, op, architecture));
    match &group_norm {
        Some(norm) if norm.is_favourite() => ranked = vec![None],
        Some(_) => ranked.extend([Some(division), None]),
        None => {}
    }
    let label =
        |division: &Option<Division>| division.map_or(group_norm::LABEL.into(), |division| division.label());
    let solution = |division: Option<Division>| match division {
        Some(division) => rows.solution(division),
        None => group_norm.as_ref()?.solution(),
    };
    wanted.shortlist(ranked, Some(division), label).into_iter().map(solution).collect()
}

impl Rows<'_> {
    fn solution(&self, division: Division) -> Option<Solution> {
        let totals = Vec::from_iter(self.op.body.nodes().iter().enumerate().filter_map(Total::of));
        let (mut buffers, output) =
            (numbered(&self.problem.inputs), (self.problem.output.dtype, Slot::Output));
        if division.parts == 1 {
            let mut writer = self.open(division, &buffers, output)?;
            totals.iter().try_for_each(|total| writer.reduce(total).and_then(|()| writer.finish(total)))?;
            writer.result()?;
            return Some(Solution::single(division.label(), writer.launch(1)?));
        }
        let (mut launches, mut workspace) = (Vec::new(), 0);
        for (position, total) in totals.iter().enumerate() {
            let (dtype, slot) = (total.sum_type(), Slot::Workspace(workspace));
            let mut writer = self.open(division, &buffers, (dtype, slot))?;
            writer.collect(&totals[..position])?;
            writer.reduce(total)?;
            writer.leave(total);
            launches.push(writer.launch(division.parts)?);
            buffers.push((format!("parts{}", total.id), dtype, slot));
            let sums = division.parts * division.rows * division.kept();
            workspace += (sums * dtype.size()).next_multiple_of(ALIGNMENT);
        }
        let mut writer = self.open(division, &buffers, output)?;
        writer.collect(&totals)?;
        writer.result()?;
        launches.push(writer.launch(if self.op.collapse { 1 } else { division.parts })?);
        Some(Solution { label: division.label(), launches, workspace, ..Solution::default() })
    }

    /// Starts a kernel, up to where it may read its inputs.
    fn open(
        &self,
        division: Division,
        buffers: &[(String, DType, Slot)],
        out: (DType, Slot),
    ) -> Option<Writer<'_>> {
        let (Self { problem, op, places, .. }, threads) = (self, division.threads());
        let words =
            |(input, place): (&Operand, &Place)| (input.dtype.size() * place.access.loaded()).div_ceil(4);
        let held = problem.inputs.iter().zip(places).map(words).sum::<usize>() * division.items();
        let cached = !self.length_varies && division.parts == 1 && held <= CACHE_WORDS.min(32768 / threads);

        let mut source = Source::new("reduce", self.architecture, problem.operands());
        source.buffers(buffers, out)?;
        source.sizes(&[
            ("THREADS", threads),
            ("LANES", division.lanes),
            ("PARTS", division.parts),
            ("SPACING", if division.along_row { 1 } else { division.rows_per_block }),
            ("KEPT", division.kept()),
        ]);
        source.varying(&[("ROW_LENGTH", self.length)]);
        source.line(template!("across_lanes.cuh"));
        source.open_kernel(threads);
        let statements = Statements::new(&op.body, problem.fast_math);
        let mut writer = Writer { source, problem, op, statements, division, places, cached };
        writer.find_row();
        writer.cache(true)?;
        writer.source.line("await_inputs();");
        writer.cache(false).map(|()| writer)
    }
}

impl Writer<'_> {
    fn launch(self, parts: usize) -> Option<Launch> {
        self.source.launch(self.division.row_blocks() * parts, self.division.threads(), 0)
    }

    fn find_row(&mut self) {
        let Division { along_row, rows, lanes, rows_per_block, parts, .. } = self.division;
        let (lane, own_row) = match along_row {
            true => (format!("% {lanes}"), format!("/ {lanes}")),
            false => (format!("/ {rows_per_block}"), format!("% {rows_per_block}")),
        };
        let (block, part) = match (parts, self.division.row_blocks()) {
            (1, _) => (String::new(), "0".into()),
            (_, blocks) => (format!(" % {blocks}"), format!("buffers.hints.block() / {blocks}")),
        };
        emit!(self.source, "const int lane = threadIdx.x {lane}, part = {part};");
        emit!(
            self.source,
            "const Count wanted_row = (Count)buffers.hints.block(){block} * {rows_per_block} + threadIdx.x {own_row};"
        );
        // Threads past the last row repeat it, since all must reach the barriers.
        emit!(self.source, "const Count row = min(wanted_row, (Count){});", Size(rows - 1));
    }

    fn load(&self, input: usize) -> String {
        let Place { access, row, step } = &self.places[input];
        access.load(&format!("buffers.x{input} + ({row} + {step})"))
    }

    fn element(&self, input: usize) -> String {
        self.places[input].access.element(&format!("x{input}{}", if self.cached { "[item]" } else { "" }))
    }

    /// Opens a loop over the first `items` runs of this lane. Steps past the end repeat the last, and are not `live`.
    fn open_loop(&mut self, items: usize) {
        emit!(self.source, "#pragma unroll {}", if self.cached { items } else { 4 });
        // Registers can be indexed only in a loop of constant length.
        let [items, steps] = [items, self.division.steps]
            .map(|size| if self.cached { size.to_string() } else { Size(size).to_string() });
        emit!(self.source, "for (int item = 0; item < {items}; item++) {{");
        self.source.line("const int wanted_step = (item * PARTS + part) * LANES + lane;");
        emit!(self.source, "const bool live = {steps} % (PARTS * LANES) == 0 || wanted_step < {steps};");
        emit!(self.source, "const int step = live ? wanted_step : {steps} - 1;");
    }

    /// Loads the inputs that are `constant`, or the others, into registers if they fit.
    fn cache(&mut self, constant: bool) -> Option<()> {
        let items = self.division.items();
        for (i, input) in self.problem.inputs.iter().enumerate() {
            if self.cached && input.constant == constant {
                let (name, width, load) =
                    (stored_type(input.dtype)?, self.places[i].access.loaded(), self.load(i));
                emit!(self.source, "Vec<{name}, {width}> x{i}[{items}];");
                self.open_loop(items);
                emit!(self.source, "x{i}[item] = {load};\n}}");
            }
        }
        Some(())
    }

    /// Opens a loop in which the inputs of `root` can be read.
    fn open_pass(&mut self, root: NodeId, items: usize) {
        self.open_loop(items);
        for id in self.statements.cone(root) {
            if let (Node::Input(i), false) = (self.op.body.nodes()[id].0, self.cached) {
                let load = self.load(i);
                emit!(self.source, "const auto x{i} = {load};");
            }
        }
    }

    /// Makes `s{id}`: the total of this block's share of the row.
    fn reduce(&mut self, total: &Total) -> Option<()> {
        let (&Total { id, operand, .. }, (sum, combine, start)) = (total, total.words()?);
        let (body, width) = (self.statements.compute(operand, &|i| self.element(i))?, self.division.width);
        emit!(self.source, "{sum} a{id}[{width}];\n{} a{id}[i] = {start};", each(width));
        self.open_pass(operand, self.division.items());
        emit!(self.source, "{} {{\n{body}", each(width));
        emit!(
            self.source,
            "    a{id}[i] = live ? {combine}(a{id}[i], ({sum})t{operand}) : a{id}[i];\n}}\n}}"
        );
        emit!(self.source, "{sum} s{id}[KEPT];\n{}", each(width));
        emit!(
            self.source,
            "    s{id}[i % KEPT] = i < KEPT ? a{id}[i] : {combine}(s{id}[i % KEPT], a{id}[i]);"
        );
        self.across_lanes(total)
    }

    fn across_lanes(&mut self, total: &Total) -> Option<()> {
        let (id, (sum, combine, _)) = (total.id, total.words()?);
        emit!(self.source, "across_lanes(s{id}, []({sum} a, {sum} b) {{ return {combine}(a, b); }});");
        Some(())
    }

    /// Makes `r{id}`, the reduction's value, from the whole row's total.
    fn finish(&mut self, total: &Total) -> Option<()> {
        let (id, value, (sum, ..)) = (total.id, computed_type(total.dtype)?, total.words()?);
        let scale =
            if total.kind == Reduction::Mean { format!(" / ({sum})ROW_LENGTH") } else { String::new() };
        emit!(self.source, "{value} r{id}[KEPT];\n{} r{id}[i] = s{id}[i]{scale};", each("KEPT"));
        Some(())
    }

    /// Ends the kernel by storing this block's total.
    fn leave(&mut self, total: &Total) {
        let (id, rows) = (total.id, self.division.rows);
        emit!(self.source, "if (wanted_row >= {rows} || lane > 0) return;\n{}", each("KEPT"));
        emit!(self.source, "    buffers.out[(part * {rows} + row) * KEPT + i] = s{id}[i];\n}}");
    }

    /// Finishes `totals` from what earlier kernels left.
    fn collect(&mut self, totals: &[Total]) -> Option<()> {
        for total in totals {
            let (id, rows, (sum, combine, start)) = (total.id, self.division.rows, total.words()?);
            emit!(self.source, "{sum} s{id}[KEPT];\n{} s{id}[i] = {start};", each("KEPT"));
            emit!(self.source, "for (int other = lane; other < PARTS; other += LANES)\n{}", each("KEPT"));
            let left = format!("buffers.parts{id}[(other * {rows} + row) * KEPT + i]");
            emit!(self.source, "    s{id}[i] = {combine}(s{id}[i], {left});");
            self.across_lanes(total)?;
            self.finish(total)?;
        }
        Some(())
    }

    fn result(&mut self) -> Option<()> {
        let Division { along_row, width, rows, .. } = self.division;
        let collapse = self.op.collapse;
        emit!(self.source, "if (wanted_row >= (Count){} || {collapse} && lane > 0) return;", Size(rows));
        self.open_pass(self.statements.result(), if collapse { 1 } else { self.division.items() });
        let body = self
            .statements
            .compute_run(if collapse && along_row { 1 } else { width }, &|i| self.element(i))?;
        let Place { access, row, step } = self.places.last()?;
        let store = access.store(&format!("buffers.out + ({row} + {step})"), "results");
        emit!(self.source, "{body}if (live) {store}\n}}\n}}");
        Some(())
    }
}
