//! Products of a few rows with weights, at the speed of memory. They take a [`Projection`] whole.

use migraphx_ir::op::{Projection, sum_type};
use migraphx_ir::{DType, Node, Op, Reduction};

use crate::source::access::Access;
use crate::source::epilogue::{Epilogue, Matrices};
use crate::source::expression::Statements;
use crate::source::{Source, axes, emit, is_narrow, stored_type, stride, template};
use crate::{ALIGNMENT, Architecture, Dialect, Launch, Operand, Packing, Problem, Slot};

/// The label of this kernel's solutions.
pub const FEW_ROWS_LABEL: &str = "few_rows";
/// The most of k that a single row keeps in shared memory.
const MOST_STAGED: usize = 1 << 14;
/// The most rows that a thread has registers for without tensor cores.
const MOST_PLAIN_ROWS: usize = 4;
const MOST_WARPS: usize = 8;

/// The numbers of rows that the kernel is built for, rising. Each also serves fewer.
pub fn few_rows_sizes(architecture: &Architecture) -> &'static [usize] {
    if architecture.dialect == Dialect::Cuda { &[1, 8, 16, 32] } else { &[1, MOST_PLAIN_ROWS] }
}

/// One such product.
pub(crate) struct FewRows<'a> {
    problem: &'a Problem,
    architecture: &'a Architecture,
    op: Projection,
    /// The type of the left factor, after any prologue.
    dtype: DType,
    /// The most rows that the kernel takes. A few such sizes serve all.
    rows: usize,
    n: usize,
    k: usize,
}

fn has_mma(architecture: &Architecture, dtype: DType) -> bool {
    architecture.dialect == Dialect::Cuda && architecture.has_cores_for(dtype)
}

impl<'a> FewRows<'a> {
    /// `problem` as such a product, if it is one.
    pub fn of(problem: &'a Problem, architecture: &'a Architecture) -> Option<Self> {
        let epilogue = problem.op.epilogue()?.0.clone();
        let op = match &problem.op {
            Op::Projection(op) => op.clone(),
            Op::FusedDot(_) => Projection { epilogue, ..Projection::default() },
            Op::FusedBlockDot(op) => {
                Projection { epilogue, block: op.product.block, ..Projection::default() }
            }
            _ => return None,
        };
        let (a, &[m, n]) = (&problem.inputs[0], problem.output.layout.lens.as_slice()) else { return None };
        let (dtype, k) =
            (if op.prologue_inputs > 0 { op.prologue.dtype() } else { a.dtype }, a.layout.lens[1]);
        let rows = few_rows_sizes(architecture).iter().copied().find(|&rows| rows >= m)?;
        if rows > MOST_PLAIN_ROWS && !has_mma(architecture, dtype) {
            return None;
        }
        let product = Self { problem, architecture, op, dtype, rows, n, k };

        let is_readable = |weights: &Operand| match product.op.block {
            0 => weights.packed,
            block => {
                let strides = &weights.layout.strides;
                let is_aligned =
                    weights.alignment >= ALIGNMENT && strides[0] == 1 && strides[1].is_multiple_of(ALIGNMENT);
                is_aligned && block.is_multiple_of(32) && k.is_multiple_of(32)
            }
        };
        let weights = &problem.inputs[1..product.op.further_inputs().start];
        let has_types = is_narrow(dtype) || (matches!(dtype, DType::I8 | DType::U8) && product.op.block == 0);
        let reads_left = if product.is_staged() {
            product.has_plain_sums() && k.is_multiple_of(8)
        } else {
            product.op.prologue_inputs == 0 && product.row_access(a, ALIGNMENT / dtype.size()).whole
        };
        let is_possible = has_types
            && reads_left
            && weights.iter().all(|part| part.constant)
            && (0..product.op.products())
                .all(|number| is_readable(&problem.inputs[product.op.weights(number).start]));
        is_possible.then_some(product)
    }

    /// Whether the one row goes through shared memory, where any prologue is applied.
    fn is_staged(&self) -> bool {
        self.rows == 1 && self.k <= MOST_STAGED && is_narrow(self.dtype)
    }

    fn has_plain_sums(&self) -> bool {
        self.op.prologue.nodes().iter().all(|(node, dtype)| match node {
            Node::Reduce(kind, _) => {
                matches!(kind, Reduction::Sum | Reduction::Mean) && dtype.arithmetic() == DType::F32
            }
            _ => true,
        })
    }

    fn row_access(&self, operand: &Operand, width: usize) -> Access {
        Access::new(operand, width, operand.layout.strides[1], &[&axes(&operand.layout, [0])]).within(self.k)
    }

    pub fn launch(&self) -> Option<Launch> {
        let (Self { problem, architecture, op, .. }, products) = (self, self.op.products());
        let (has_tensor_cores, run) = (has_mma(architecture, self.dtype), ALIGNMENT / self.dtype.size());
        let is_queued = has_tensor_cores && architecture.copies_asynchronously();
        let piece = if op.block > 0 { 32 } else { run };
        let steps = self.k.div_ceil(8 * piece);
        let warps = steps.div_ceil(steps.div_ceil(MOST_WARPS)).next_multiple_of(2);
        let (own_steps, threads, tiles) = (steps.div_ceil(warps), 32 * warps, self.n.div_ceil(16));
        // Blocks start wherever the kernel before leaves room, so equal shares for each multiprocessor would load them
        // unevenly. One row is cheap to read again, so it gets a block for each tile, which the hardware balances.
        let most_blocks = match (has_tensor_cores, self.rows) {
            (true, 1) => tiles,
            (true, _) => 2 * architecture.multiprocessors,
            (false, _) => 8 * architecture.multiprocessors,
        };
        let blocks = tiles.div_ceil(tiles.div_ceil(most_blocks));
        // Few blocks need deeper queues to keep the memory busy.
        let resident = if tiles <= 2 * architecture.multiprocessors { 2 } else { 3 };
        let fixed_bytes = usize::from(self.is_staged()) * self.k * self.dtype.size()
            + warps * products * self.rows * 64
            + 1024;
        let stage_bytes = threads * products * 64;
        let room = architecture.shared_bytes_each(resident).saturating_sub(fixed_bytes) / stage_bytes;
        let stages = room.max(2).min(own_steps * tiles.div_ceil(blocks));
        let left_words = own_steps * self.rows.div_ceil(8) * 2 * (piece / run) * 4;
        let holds_left = has_tensor_cores && !self.is_staged() && tiles > blocks && left_words <= 64;

        let mut source = Source::new("few_rows", architecture, problem.operands());
        source.varying(&[("M", problem.output.layout.lens[0])]);
        source.sizes(&[("N", self.n), ("K", self.k), ("ROWS", self.rows), ("PRODUCTS", products)]);
        source.sizes(&[("WARPS", warps), ("THREADS", threads), ("STAGES", stages)]);
        source.sizes(&[("RESIDENT", if self.rows == 1 { resident } else { 2 })]);
        source.flags(&[("HOLDS_LEFT", holds_left)]);
        source.extents(&[("A_ROW_STRIDE", problem.inputs[0].layout.strides[0])]);
        for (name, is_set) in [
            ("FOUR_BIT", op.block > 0),
            ("TENSOR_CORES", has_tensor_cores),
            ("QUEUED", is_queued),
            ("STAGED", self.is_staged()),
        ] {
            emit!(source, "#define {name} {}", u8::from(is_set));
        }
        source.alias("In", self.dtype)?;
        source.alias("Right", if op.block > 0 { self.dtype } else { problem.inputs[1].dtype })?;
        source.alias("Sum", sum_type(self.dtype).unwrap_or(DType::F32))?;

        let name = |at: usize| if at == 0 { "a".into() } else { format!("in{at}") };
        let factors =
            (0..op.further_inputs().end).map(|at| (name(at), problem.inputs[at].dtype, Slot::Input(at)));
        let epilogue = Epilogue::new(problem, &op.epilogue, |layout| Matrices::of_product(layout, 0));
        epilogue.write(&mut source, &Vec::from_iter(factors), 8)?;
        source.line(template!("contraction/epilogue.cuh"));
        self.write_weight_readers(&mut source)?;
        if self.is_staged() {
            self.write_prologue(&mut source, threads, &name)?;
        }
        if has_tensor_cores {
            super::mma::write_instructions(&mut source, problem, architecture);
        }
        source.line(template!("contraction/few_rows.cu"));
        source.launch(blocks, threads, if is_queued { stages * stage_bytes } else { 0 })
    }

    /// Defines `weights_at` and `prefetch_scales`, and for codes `scale_at` and `zero_at`.
    fn write_weight_readers(&self, source: &mut Source) -> Option<()> {
        let (op, inputs) = (&self.op, &self.problem.inputs);
        // The element at (row, column) in input `part` of a product's weights.
        let element = |part: usize, row: &str| {
            let of = |product: usize| {
                let at = op.weights(product).start + part;
                let strides = &inputs[at].layout.strides;
                match op.block {
                    0 => format!("buffers.in{at} + packed_offset(0, k, column)"),
                    _ => format!(
                        "buffers.in{at} + ((Index)({row}) * {} + (Index)column * {})",
                        strides[0], strides[1]
                    ),
                }
            };
            format!("product == 0 ? {} : {}", of(0), of(op.products() - 1))
        };
        let mut prefetches = String::new();
        if op.block == 0 {
            let packing = Packing::of(&self.problem.op, &inputs[1].shape())?;
            source.sizes(&[("K_BLOCKS", packing.blocks()), ("PACKED_N", packing.padded_columns())]);
            source.line("#define HAS_BLOCKS");
        } else {
            source.sizes(&[("CODE_BLOCK", op.block.min(self.k))]);
            for (name, kind, part) in [("scale", "In", 1), ("zero", "u8", 2)] {
                emit!(
                    source,
                    "DEVICE const {kind}* {name}_at(const Buffers& buffers, int product, int block, int column) {{"
                );
                emit!(source, "    return {};\n}}", element(part, "block"));
                for at in (0..op.products()).map(|product| op.weights(product).start + part) {
                    let Operand { layout, dtype, alignment, .. } = &inputs[at];
                    // The columns of a tile lie together only if each column's blocks do.
                    if layout.strides == [1, layout.lens[0]] && *alignment >= ALIGNMENT {
                        let elements = 16 * layout.lens[0];
                        prefetches += &format!(
                            "    prefetch(buffers.in{at} + (Index)tile * {elements}, {});\n",
                            elements * dtype.size()
                        );
                    }
                }
            }
        }
        source.line(template!("contraction/packed.cuh"));
        source.line("DEVICE const u8* weights_at(const Buffers& buffers, int product, int k, int column) {");
        emit!(source, "    return (const u8*)({});\n}}", element(0, "k / 2"));
        source.line("DEVICE void prefetch_scales(const Buffers& buffers, int tile) {");
        emit!(source, "    if (threadIdx.x != 0 || tile >= N / 16) return;\n{prefetches}}}");
        Some(())
    }

    /// Defines `stage_left`, which waits for the inputs, and leaves the one row in shared memory after any prologue.
    fn write_prologue(
        &self,
        source: &mut Source,
        threads: usize,
        name: &dyn Fn(usize) -> String,
    ) -> Option<()> {
        let identity = migraphx_ir::Expr::identity(self.dtype);
        let body = if self.op.prologue_inputs > 0 { &self.op.prologue } else { &identity };
        let inputs: Vec<usize> = [0].into_iter().chain(self.op.further_inputs()).collect();
        let accesses: Vec<Access> =
            inputs.iter().map(|&at| self.row_access(&self.problem.inputs[at], 8)).collect();
        let statements = Statements::new(body, self.problem.fast_math);
        let compute =
            |root| statements.compute(root, &|input| accesses[input].element(&format!("x{input}[item]")));
        let items = self.k.div_ceil(8 * threads);
        let each_run = format!(
            "#pragma unroll\nfor (int item = 0, k = threadIdx.x * 8; item < {items}; item++, k += THREADS * 8) if (k < K)"
        );
        let each_element = "#pragma unroll\nfor (int i = 0; i < 8; i++)";

        source.sizes(&[("LANES", threads), ("SPACING", 1), ("KEPT", 1)]);
        source.line(template!("across_lanes.cuh"));
        source.line("DEVICE void stage_left(const Buffers& buffers, In* staged) {");
        for are_constant in [true, false] {
            if !are_constant {
                source.line("await_predecessor();");
            }
            for (input, (&at, access)) in inputs.iter().zip(&accesses).enumerate() {
                let operand = &self.problem.inputs[at];
                if operand.constant == are_constant {
                    let run = access.load(&format!(
                        "buffers.{} + k * {}",
                        name(at),
                        stride(operand.layout.strides[1])
                    ));
                    emit!(
                        source,
                        "Vec<{}, {}> x{input}[{items}];",
                        stored_type(operand.dtype)?,
                        access.loaded()
                    );
                    emit!(source, "{each_run} x{input}[item] = {run};");
                }
            }
        }
        for (id, (node, _)) in body.nodes().iter().enumerate() {
            let &Node::Reduce(kind, operand) = node else { continue };
            emit!(source, "float r{id}[1] = {{}};\n{each_run} {{\n{each_element} {{");
            emit!(source, "{}r{id}[0] += t{operand};\n}}\n}}", compute(operand)?);
            emit!(source, "across_lanes(r{id}, [](float a, float b) {{ return a + b; }});");
            if kind == Reduction::Mean {
                emit!(source, "r{id}[0] /= K;");
            }
        }
        let result = statements.result();
        emit!(
            source,
            "{each_run} {{\nfloat values[8];\n{each_element} {{\n{}values[i] = t{result};\n}}",
            compute(result)?
        );
        source.line("store(staged + k, pack<In>(values));\n}\n}");
        Some(())
    }
}
