//! Modules under construction, which know their constant values and can read sizes from tensors.

pub(crate) mod aggregate;
pub mod control;
mod frontend;
mod growing;
mod shorthand;
mod size_folding;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use migraphx_ir::op::{BindSizes, Body, DimensionValues, Reshape};
use migraphx_ir::{
    Builder, Class, DType, Dim, InsId, Instruction, Module, Op, Result, Symbol, Tensor, bail, ensure,
};

use self::aggregate::Aggregate;
pub use self::frontend::Frontend;
pub use self::shorthand::Shorthand;

/// The most elements that a tensor of sizes, axes or the like may have.
const MAX_SIZES: usize = 1 << 16;
/// Sizes read from tensors are clamped to this, so that "to the end" markers cannot overflow.
pub const SIZE_LIMIT: i64 = 1 << 40;
/// How deep bodies may nest.
pub const MAX_DEPTH: usize = 32;
/// A longer expression gets a symbol. That costs a step on the host, and hides what is equal to it.
const MAX_EXPRESSION: usize = 200;
/// What the names of symbols that the data decides start with.
const DATA_SYMBOL: char = '#';

/// The most instructions that a model may expand to, in all its modules together.
const MAX_INSTRUCTIONS: usize = 1 << 22;
/// Past this many instructions, loops and sequences are no longer written out.
const MAX_UNROLLED_INSTRUCTIONS: usize = 1 << 19;
/// The scalar steps that folding may take in any model, and how many more for each element of its constants.
const FOLDING_WORK: u64 = 1 << 25;
const FOLDING_WORK_PER_ELEMENT: u64 = 16;

/// Whether the value of `size` comes from the elements of a tensor, rather than from the sizes of the inputs alone.
fn is_from_data(size: &Dim) -> bool {
    let mut symbols = BTreeSet::new();
    size.collect_symbols(&mut symbols);
    symbols.iter().any(|symbol| symbol.name.starts_with(DATA_SYMBOL))
}

fn is_too_long(size: &Dim) -> bool {
    !size.is_simple() && size.is_longer_than(MAX_EXPRESSION)
}

/// One module being built.
struct Frame {
    module: Module,
    /// By instruction index: whether the value is known without running the model.
    is_constant: Vec<bool>,
    evaluated: HashMap<InsId, Tensor>,
    /// Each value of the enclosing module that is used here, with the parameter or copy that takes its place.
    inner_values: HashMap<InsId, InsId>,
    /// The values of the enclosing module that the trailing parameters stand for.
    captured: Vec<InsId>,
    aggregates: HashMap<InsId, Aggregate>,
    /// The symbols that a tensor has been read into, by the tensor and the range that they are clamped to.
    read_sizes: HashMap<(InsId, i64, i64), Vec<Dim>>,
    named_sizes: HashMap<Dim, Dim>,
    /// The conditions that an instruction checks already.
    checked: HashSet<Dim>,
    /// The debug symbols of its return.
    result_symbols: Vec<Arc<str>>,
}

impl Frame {
    fn new(name: String) -> Self {
        Self {
            module: Module::new(name),
            is_constant: Vec::new(),
            evaluated: HashMap::new(),
            inner_values: HashMap::new(),
            checked: HashSet::new(),
            captured: Vec::new(),
            aggregates: HashMap::new(),
            read_sizes: HashMap::new(),
            named_sizes: HashMap::new(),
            result_symbols: Vec::new(),
        }
    }
}

/// A value of one of the modules that are open.
#[derive(Clone, Copy)]
pub struct Scoped {
    depth: usize,
    id: InsId,
}

/// Builds the main module and the bodies inside it. Ids are those of the innermost open module.
pub struct GraphBuilder {
    current: Frame,
    enclosing: Vec<Frame>,
    /// How many bodies and symbols have been named, which makes the next name unique.
    names: usize,
    /// How many instructions have been added, including those of bodies that were built again.
    instructions: usize,
    /// The scalar steps that [`constant`](Self::constant) may still take.
    folding_budget: u64,
    /// The node being imported, for errors that arise only when the model runs.
    pub place: Option<String>,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::resume(Module::new("main"))
    }
}

impl GraphBuilder {
    /// Goes on building `module`.
    pub fn resume(module: Module) -> Self {
        let symbols = module.with_bodies().into_iter().flat_map(Module::symbols);
        let numbers = symbols.filter_map(|symbol| symbol.name.strip_prefix(DATA_SYMBOL)?.parse().ok());
        let names = numbers.max().unwrap_or(0).max(module.id_limit());
        let current = Frame { module, ..Frame::new(String::new()) };
        Self {
            current,
            enclosing: Vec::new(),
            names,
            instructions: 0,
            folding_budget: FOLDING_WORK,
            place: None,
        }
    }

    pub fn module_mut(&mut self) -> &mut Module {
        &mut self.current.module
    }

    pub fn into_module(self) -> Module {
        self.current.module
    }

    /// Whether the program is still small enough to write a loop out, iteration by iteration.
    pub fn may_unroll(&self) -> bool {
        self.instructions < MAX_UNROLLED_INSTRUCTIONS
    }

    /// Opens a body, whose name will end in `role`.
    pub fn begin_body(&mut self, role: &str) -> Result<()> {
        ensure!(self.enclosing.len() < MAX_DEPTH, "subgraphs nest more than {MAX_DEPTH} deep");
        self.names += 1;
        let frame = Frame::new(format!("{role}_{}", self.names));
        self.enclosing.push(std::mem::replace(&mut self.current, frame));
        Ok(())
    }

    /// Adds a parameter to the open body.
    pub fn parameter(&mut self, shape: migraphx_ir::Shape) -> Result<InsId> {
        let name = format!("x{}", self.module().parameters().count());
        self.module_mut().add_parameter(name, shape)
    }

    /// Sets the debug symbols that the open body's return will have.
    pub fn label_results(&mut self, symbols: Vec<Arc<str>>) {
        self.current.result_symbols = symbols;
    }

    /// Closes the open body. Gives it, with the values that its trailing parameters stand for.
    pub fn end_body(&mut self, results: &[InsId]) -> Result<(Body, Vec<InsId>)> {
        let returned = self.module_mut().add_return(results)?;
        for symbol in std::mem::take(&mut self.current.result_symbols) {
            self.module_mut().add_debug_symbol(returned, symbol);
        }
        let Some(outer) = self.enclosing.pop() else { bail!(Internal, "no body is open") };
        let frame = std::mem::replace(&mut self.current, outer);
        Ok((Body(Arc::new(frame.module)), frame.captured))
    }

    /// How many bodies are open.
    pub fn depth(&self) -> usize {
        self.enclosing.len()
    }

    /// Drops the bodies that were opened since [`depth`](Self::depth) was `depth`.
    pub fn abandon_bodies(&mut self, depth: usize) {
        if let Some(outer) = self.enclosing.drain(depth..).next() {
            self.current = outer;
        }
    }

    /// `id`, in a form that bodies opened later can [`reach`](Self::reach).
    pub fn scoped(&self, id: InsId) -> Scoped {
        Scoped { depth: self.enclosing.len(), id }
    }

    /// `value` in the innermost module. Constants are copied in; anything else becomes a parameter.
    pub fn reach(&mut self, value: Scoped) -> Result<InsId> {
        if value.depth == self.enclosing.len() {
            return Ok(value.id);
        }
        let outer = self.in_enclosing(|graph| graph.reach(value))?;
        if let Some(&inner) = self.current.inner_values.get(&outer) {
            return Ok(inner);
        }
        let (aggregate, constant, instruction) = self.in_enclosing(|graph| {
            Ok((graph.aggregate(outer).cloned(), graph.constant(outer)?, graph.module()[outer].clone()))
        })?;
        let inner = match (aggregate, constant, instruction.op) {
            (Some(aggregate), ..) => {
                let depth = self.enclosing.len() - 1;
                let inner = aggregate.try_map(|id| self.reach(Scoped { depth, id }))?;
                self.add_aggregate(inner)?
            }
            (None, Some(tensor), _) => self.literal(tensor)?,
            (None, None, op @ Op::DimensionValues(_)) => self.add_op(op, &[])?,
            (None, None, _) => {
                self.current.captured.push(outer);
                self.parameter(instruction.shape.standard())?
            }
        };
        self.current.inner_values.insert(outer, inner);
        Ok(inner)
    }

    fn in_enclosing<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let Some(outer) = self.enclosing.pop() else {
            bail!(Internal, "a value is used after its module was closed")
        };
        let inner = std::mem::replace(&mut self.current, outer);
        let outcome = action(self);
        self.enclosing.push(std::mem::replace(&mut self.current, inner));
        outcome
    }

    /// The sequence or optional that `id` stands for, if it is not a tensor.
    pub(crate) fn aggregate(&self, id: InsId) -> Option<&Aggregate> {
        self.current.aggregates.get(&id)
    }

    /// An id that stands for `aggregate`. No operator accepts it.
    pub(crate) fn add_aggregate(&mut self, aggregate: Aggregate) -> Result<InsId> {
        if let Aggregate::List(_, items) = &aggregate {
            // Each edit of a list makes a copy, so lists count towards the limit too: a hundred ids as one instruction.
            self.instructions += items.len() / 100;
        }
        let id = self.scalar(DType::Bool, 0)?;
        self.current.aggregates.insert(id, aggregate);
        Ok(id)
    }

    pub fn is_constant(&self, id: InsId) -> bool {
        self.current.is_constant.get(id.index()) == Some(&true)
    }

    /// The value of `id`, if it depends on literals alone and is cheap enough to compute now.
    ///
    /// A few bytes of a model can describe a huge constant. Such a one is treated as known only at run time.
    pub fn constant(&mut self, id: InsId) -> Result<Option<Tensor>> {
        if !self.is_constant(id) {
            return Ok(None);
        }
        let Frame { module, evaluated, .. } = &mut self.current;
        let (mut needed, mut pending) = (BTreeSet::new(), vec![id]);
        while let Some(next) = pending.pop() {
            if !evaluated.contains_key(&next) && needed.insert(next) {
                pending.extend(&module[next].inputs);
            }
        }
        let work_of = |&next: &InsId| {
            migraphx_reference::work(&module[next].op, &module.input_shapes(next), &module[next].shape)
        };
        let work = needed.iter().map(work_of).fold(0, u64::saturating_add);
        // Spending at most half of the budget keeps room for the many small constants that decide ranks and axes.
        if work > self.folding_budget / 2 {
            self.current.is_constant[id.index()] = false;
            return Ok(None);
        }
        self.folding_budget -= work;
        // Ids rise as instructions are added, so each input is evaluated before its users.
        for next in needed {
            let inputs: Vec<Tensor> =
                module[next].inputs.iter().map(|input| evaluated[input].clone()).collect();
            evaluated.insert(next, migraphx_reference::evaluate(&module[next].op, &inputs)?);
        }
        Ok(evaluated.get(&id).cloned())
    }

    /// The elements of `id` as sizes, if they are constants or follow from sizes.
    pub fn known_sizes(&mut self, id: InsId) -> Result<Option<Vec<Dim>>> {
        if let Op::DimensionValues(sizes) =
            &self.module()[size_folding::sizes_behind(self, id).unwrap_or(id)].op
        {
            return Ok(Some(sizes.values.clone()));
        }
        let Some(tensor) = self.constant(id)? else { return Ok(None) };
        let values = tensor.scalars()?;
        ensure!(values.len() <= MAX_SIZES, "a list of sizes or axes has {} elements", values.len());
        Ok(Some(
            values
                .map(|value| Dim::from(value.to_i128().clamp(i64::MIN.into(), i64::MAX.into()) as i64))
                .collect(),
        ))
    }

    /// An int64 tensor of `values`: a literal if they are all constants.
    pub fn sizes_tensor(&mut self, values: Vec<Dim>, lens: &[usize]) -> Result<InsId> {
        let sizes = DimensionValues { values, lens: lens.to_vec() };
        match sizes.to_tensor() {
            Ok(tensor) => self.literal(tensor),
            Err(_) => self.add(sizes, &[]),
        }
    }

    /// A new symbol that the data will decide.
    pub fn fresh_symbol(&mut self, min: i64, max: i64) -> Symbol {
        self.names += 1;
        Symbol { name: format!("{DATA_SYMBOL}{}", self.names).into(), min, max, optimals: [].into() }
    }

    /// The elements of `id`, which lie between `min` and `max`, as sizes. Unknown ones are read as the model runs.
    pub fn read_sizes(&mut self, id: InsId, min: i64, max: i64) -> Result<Vec<Dim>> {
        let key = (id, min, max);
        if let Some(sizes) = self.known_sizes(id)?.or_else(|| self.current.read_sizes.get(&key).cloned()) {
            let clamp = |size: &Dim| {
                size.as_const().map_or(size.clone(), |size| size.clamp(-SIZE_LIMIT, SIZE_LIMIT).into())
            };
            return Ok(sizes.iter().map(clamp).collect());
        }
        let elements = self.shape_of(id).elements();
        if is_from_data(&elements) {
            let fixed = self.with_count(id, self.likely_count(id))?;
            return self.read_sizes(fixed, min, max);
        }
        // Each part of a list is read alone, so that those that are known stay known.
        let is_list = self.rank_of(id) == 1 && elements.as_usize().is_some_and(|count| count <= MAX_SIZES);
        if is_list && matches!(self.module()[id].op, Op::Concat(_)) {
            let parts = self.module()[id].inputs.clone().into_iter();
            let sizes = parts.map(|part| self.read_sizes(part, min, max));
            return Ok(sizes.collect::<Result<Vec<_>>>()?.concat());
        }
        let Some(count) = elements.as_usize().filter(|&count| count <= MAX_SIZES) else {
            bail!(
                Unsupported,
                "the number of sizes or axes in a tensor of {:?} must be fixed",
                self.dims_of(id)
            );
        };
        let binds: Vec<Symbol> = (0..count).map(|_| self.fresh_symbol(min, max)).collect();
        let sizes: Vec<Dim> = binds.iter().cloned().map(Dim::from).collect();
        if count > 0 {
            let integers = self.cast(id, DType::I64)?;
            self.add(BindSizes { binds, values: Vec::new() }, &[integers])?;
        }
        self.current.read_sizes.insert(key, sizes.clone());
        Ok(sizes)
    }

    /// How many sizes `id` holds, if each piece of it whose length the data decides is one size. Exporters take a
    /// size out of a tensor with a slice from `i` to `i + 1`.
    fn likely_count(&self, id: InsId) -> usize {
        let count = |id: InsId| self.shape_of(id).elements().as_usize().unwrap_or(1);
        match &self.module()[id] {
            Instruction { op: Op::Concat(_), inputs, .. } => inputs.iter().map(|&piece| count(piece)).sum(),
            _ => 1,
        }
    }

    /// The list `id`, of a length that only the run decides, as one of `count` elements. The run checks that.
    pub fn with_count(&mut self, id: InsId, count: usize) -> Result<InsId> {
        let elements = self.shape_of(id).elements();
        let message = format!("the number of sizes in a list must be {count}");
        self.assume(elements.is_equal(&count.into()), &message, std::slice::from_ref(&elements))?;
        self.add(Reshape { dims: vec![count.into()] }, &[id])
    }

    /// `size`, or a symbol for it if it is long or the data decides it in an involved way. Otherwise expressions
    /// could double with each layer.
    pub fn named(&mut self, size: &Dim) -> Result<Dim> {
        if size.is_simple() || !(is_too_long(size) || is_from_data(size)) {
            return Ok(size.clone());
        }
        if let Some(name) = self.current.named_sizes.get(size) {
            return Ok(name.clone());
        }
        let (min, max) = size.bounds();
        let symbol = self.fresh_symbol(min, max);
        self.add(BindSizes { binds: vec![symbol.clone()], values: vec![size.clone()] }, &[])?;
        self.current.named_sizes.insert(size.clone(), symbol.clone().into());
        Ok(symbol.into())
    }
}

impl Builder for GraphBuilder {
    fn module(&self) -> &Module {
        &self.current.module
    }

    fn add_op(&mut self, mut op: Op, inputs: &[InsId]) -> Result<InsId> {
        ensure!(
            inputs.iter().all(|&input| self.aggregate(input).is_none()),
            "needs a tensor, not a sequence or an optional"
        );
        self.instructions += 1;
        ensure!(
            self.instructions <= MAX_INSTRUCTIONS,
            "the model expands to more than {MAX_INSTRUCTIONS} instructions"
        );
        if let Op::Literal(literal) = &op {
            let stored = literal.shape().layout()?.span() as u64;
            self.folding_budget = self.folding_budget.saturating_add(stored * FOLDING_WORK_PER_ELEMENT);
        }
        let mut failure = None;
        op.visit_dims(&mut |size| match self.named(size) {
            Ok(name) => *size = name,
            Err(error) => failure = Some(error),
        });
        failure.map_or(Ok(()), Err)?;
        if op.class() != Class::Control
            && let Some(folded) = size_folding::fold(self, &op, inputs)?
        {
            return Ok(folded);
        }
        let constant =
            op.is_pure() && !op.has_symbols() && inputs.iter().all(|&input| self.is_constant(input));
        let id = self.current.module.add_op(op, inputs)?;
        self.current.is_constant.resize(self.current.module.id_limit(), false);
        self.current.is_constant[id.index()] = constant;
        let dims = self.module()[id].shape.dims();
        if dims.iter().any(is_too_long) {
            // Adding a reshape replaces its long sizes by symbols, which inferring a shape cannot do.
            return self.add(Reshape { dims: dims.to_vec() }, &[id]);
        }
        Ok(id)
    }
}
