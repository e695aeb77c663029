//! The generated end of a contraction or a window: fetch further operands, apply the expression, find the output.

use migraphx_ir::{DType, Expr, Layout, Op};

use crate::source::access::Access;
use crate::source::expression::Statements;
use crate::source::{Size, stride};
use crate::source::{Source, axes, emit, offset, stored_type};
use crate::{Operand, Problem, Slot};

/// A tensor seen as a batch of matrices, whose batches and rows may each span several axes.
#[derive(Clone, Debug)]
pub(crate) struct Matrices {
    pub batch: Layout,
    pub rows: Layout,
    pub columns: usize,
    pub column_stride: usize,
}

impl Matrices {
    /// The last axis as columns, and the first `batch_axes` as batches.
    pub fn of_product(layout: &Layout, batch_axes: usize) -> Self {
        let last = layout.lens.len() - 1;
        let (batch, rows) = (axes(layout, 0..batch_axes), axes(layout, batch_axes..last));
        Self { batch, rows, columns: layout.lens[last], column_stride: layout.strides[last] }
    }

    /// [N, C, spatial…] with pixels as rows, and the channels of each of `groups` as one batch's columns.
    pub fn of_image(layout: &Layout, groups: usize) -> Self {
        let (columns, column_stride) = (layout.lens[1] / groups, layout.strides[1]);
        let batch = Layout { lens: vec![groups], strides: vec![columns * column_stride] };
        Self {
            batch,
            rows: axes(layout, [0].into_iter().chain(2..layout.lens.len())),
            columns,
            column_stride,
        }
    }

    pub fn access(&self, operand: &Operand, width: usize) -> Access {
        Access::new(operand, width, self.column_stride, &[&self.batch, &self.rows]).within(self.columns)
    }

    /// An expression for the offset of `batch` and `row`.
    pub fn row_offset(&self) -> String {
        format!("{} + {}", offset("batch", &self.batch), offset("row", &self.rows))
    }

    fn offset(&self) -> String {
        format!("{} + (Index)column * {}", self.row_offset(), stride(self.column_stride))
    }
}

pub(crate) struct Epilogue<'a> {
    problem: &'a Problem,
    pub expr: Expr,
    extras: Vec<(&'a Operand, Matrices)>,
    /// The slot of the first extra.
    first_extra: usize,
    /// How many of the expression's inputs are sums.
    products: usize,
    pub output: Matrices,
}

impl<'a> Epilogue<'a> {
    /// The inputs of `expr` are the sums of each product, and then the problem's extras.
    pub fn new(problem: &'a Problem, expr: &Expr, view: impl Fn(&Layout) -> Matrices) -> Self {
        let first_extra = problem.op.epilogue().map_or(problem.inputs.len(), |(_, factors)| factors);
        let products = if let Op::Projection(op) = &problem.op { op.products() } else { 1 };
        let extras = problem.inputs[first_extra..].iter().map(|extra| (extra, view(&extra.layout))).collect();
        Self {
            problem,
            expr: expr.clone(),
            extras,
            first_extra,
            products,
            output: view(&problem.output.layout),
        }
    }

    /// Takes the extras from `count` slots further on, for a kernel that has other inputs before them.
    pub fn shift_slots(&mut self, count: usize) {
        self.first_extra += count;
    }

    /// The registers that the operands of `rows` runs of eight, one above the other, take.
    pub fn words(&self, rows: usize) -> usize {
        let words = |(extra, matrices): &(&Operand, Matrices)| {
            let copies = if matrices.rows.span() == 1 { 1 } else { rows };
            copies * (matrices.access(extra, 8).loaded() * extra.dtype.size()).div_ceil(4)
        };
        self.extras.iter().map(words).sum()
    }

    /// A rough count of instructions for each element.
    pub fn effort(&self) -> usize {
        use migraphx_ir::{Node, Unary};
        let effort = |(node, _): &(Node, DType)| match node {
            Node::Const(_) => 0,
            Node::Unary(Unary::Relu | Unary::Abs | Unary::Neg | Unary::Nearbyint, _) => 1,
            Node::Unary(..) => 10,
            _ => 1,
        };
        self.expr.nodes().iter().map(effort).sum()
    }

    /// The buffers of the extras.
    pub fn buffers(&self) -> impl Iterator<Item = (String, DType, Slot)> {
        let numbered = (self.first_extra..).zip(&self.extras);
        numbered.map(|(slot, (extra, _))| (format!("x{slot}"), extra.dtype, Slot::Input(slot)))
    }

    /// Declares the buffers (`factors`, the extras, the result) and the functions for runs of `width`.
    pub fn write(&self, source: &mut Source, factors: &[(String, DType, Slot)], width: usize) -> Option<()> {
        let buffers = Vec::from_iter(factors.iter().cloned().chain(self.buffers()));
        source.buffers(&buffers, (self.problem.output.dtype, Slot::Output))?;
        self.write_functions(source, width)
    }

    /// Defines `out_offset`, `fetch` and `finish`. The buffers and the type `Out` must exist.
    pub fn write_functions(&self, source: &mut Source, width: usize) -> Option<()> {
        let output = &self.problem.output;
        source.flags(&[("OUT_ALIGNED", self.output.access(output, width).whole)]);
        source.strides(&[("OUT_COLUMN_STRIDE", self.output.column_stride)]);
        emit!(
            source,
            "DEVICE Index out_offset(int batch, int row, int column) {{ return {}; }}",
            self.output.offset()
        );

        let accesses: Vec<Access> =
            self.extras.iter().map(|(extra, matrices)| matrices.access(extra, width)).collect();
        source.line("struct Operands {");
        for (i, ((extra, _), access)) in (1..).zip(self.extras.iter().zip(&accesses)) {
            emit!(source, "    Vec<{}, {}> x{i};", stored_type(extra.dtype)?, access.loaded());
        }
        source.line("};\nDEVICE Operands fetch(const Buffers& buffers, int batch, int row, int column) {\n    return {");
        for (slot, ((_, matrices), access)) in (self.first_extra..).zip(self.extras.iter().zip(&accesses)) {
            let pointer = format!("buffers.x{slot} + ({})", matrices.offset());
            emit!(
                source,
                "        {},",
                access.load_first(&pointer, &format!("{} - column", Size(matrices.columns)))
            );
        }
        emit!(source, "    }};\n}}\ntemplate <class Sum>");
        emit!(
            source,
            "DEVICE Vec<Out, {width}> finish(const Operands& operands, const Sum (&sums)[{}]) {{",
            self.products * width
        );
        let input = |input: usize| match input.checked_sub(self.products) {
            Some(extra) => accesses[extra].element(&format!("operands.x{}", extra + 1)),
            None if input == 0 => "sums[i]".into(),
            None => format!("sums[{} + i]", input * width),
        };
        let body = Statements::new(&self.expr, self.problem.fast_math).compute_run(width, &input)?;
        emit!(source, "{body}return results;\n}}");
        Some(())
    }
}
