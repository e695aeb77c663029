//! Walks a graph, node by node.

use std::sync::Arc;

use migraphx_ir::{Builder, InsId, Result, bail, ensure, error};

use super::functions::{Functions, instantiate};
use super::importer::{Importer, MAX_NODES, Scope};
use super::inputs::{Inputs, Zero};
use super::node::Node;
use super::order::{execution_order, label};
use super::proto::{FunctionProto, GraphProto, ModelProto, NodeProto};
use super::shared_dims::SharedDims;
use super::tensor::{Nibble, Storage};
use super::{Options, ops, ranks, schema, tensor, tracing};
use crate::Model;

pub(super) fn import(model: &ModelProto, storage: &Storage, options: &Options) -> Result<Model> {
    let Some(graph) = &model.graph else { bail!(Invalid, "the model has no graph") };
    ensure!(!graph.output.is_empty(), "the graph has no outputs");
    if !options.skip_unknown_operators {
        Functions::new(&model.functions).check_operators(&graph.node)?;
    }
    let (open, empty) = (Inputs::new(graph, options, Zero::Open)?, Inputs::new(graph, options, Zero::Empty)?);
    open.check_ranks()?;
    let has_zeros = open.parameters != empty.parameters;
    match import_with(model, graph, open, storage, options) {
        // The model may mean what it says.
        Err(error) if has_zeros => import_with(model, graph, empty, storage, options).or(Err(error)),
        outcome => outcome,
    }
}

fn import_with(
    model: &ModelProto,
    graph: &GraphProto,
    inputs: Inputs,
    storage: &Storage,
    options: &Options,
) -> Result<Model> {
    let mut shared = inputs.shared_dims();
    loop {
        let outcome = ranks::search(|choices| {
            let mut importer = Importer::new(&model.functions, &model.opset_import, storage, options);
            importer.ranks = choices.clone();
            let outputs = importer.add_main_graph(graph, &inputs, &shared);
            *choices = std::mem::take(&mut importer.ranks);
            match outputs {
                Ok(outputs) => Ok((importer, outputs)),
                Err(error) => Err((error, Box::new(importer.graph.into_module()))),
            }
        });
        // Each round that makes more dimensions one symbol imports the model again.
        match outcome {
            Ok((importer, _)) if !shared.is_complete() && shared.merge_compared(importer.graph.module()) => {}
            Ok((importer, outputs)) => return finish(importer, model, graph, &outputs, inputs.constants),
            Err(_) if !shared.is_complete() => shared.merge_all(),
            Err((error, module)) => {
                if options.log_program_on_error {
                    log::error!("{module}");
                }
                return Err(error);
            }
        }
    }
}

fn finish(
    importer: Importer,
    model: &ModelProto,
    graph: &GraphProto,
    outputs: &[InsId],
    constant_inputs: Vec<String>,
) -> Result<Model> {
    let output_names: Vec<String> = graph.output.iter().map(|output| output.name().to_owned()).collect();
    if let Some(position) = outputs.iter().position(|&output| importer.graph.aggregate(output).is_some()) {
        bail!(
            Unsupported,
            "output \"{}\" is a sequence or an optional; only tensors can be outputs",
            output_names[position]
        );
    }
    if let Some(name) = output_names.iter().find(|name| importer.nibble(name).is_some()) {
        bail!(
            Unsupported,
            "output \"{name}\" has a 4-bit element type, which is not supported outside a graph"
        );
    }
    let mut module = importer.graph.into_module();
    let returned = module.add_return(outputs)?;
    if importer.options.debug_symbols {
        for symbol in output_symbols(graph) {
            module.add_debug_symbol(returned, symbol);
        }
    }
    Ok(Model {
        module,
        output_names,
        constant_inputs,
        description: super::description::describe(model, graph),
    })
}

/// The debug symbols of the return of `graph`. Padding makes their sorted order that of the outputs.
fn output_symbols(graph: &GraphProto) -> Vec<Arc<str>> {
    let width = graph.output.len().saturating_sub(1).to_string().len();
    let outputs = graph.output.iter().enumerate();
    outputs.map(|(index, output)| format!("@output_{index:0width$}:{}", output.name()).into()).collect()
}

impl<'m> Importer<'m> {
    /// Adds the nodes of `graph` to the open module, with `inputs` for its inputs. Gives its outputs.
    pub fn add_subgraph(&mut self, graph: &GraphProto, inputs: &[InsId]) -> Result<Vec<InsId>> {
        self.in_scope(Scope::default(), |importer| {
            importer.add_initializers(graph)?;
            let (declared, given) = (graph.input.len(), inputs.len());
            let has_default = |name: &str| graph.initializer.iter().any(|tensor| tensor.name() == name);
            let fits =
                given <= declared && graph.input[given..].iter().all(|input| has_default(input.name()));
            ensure!(fits, "the subgraph has {declared} inputs, not {given}");
            for (input, &id) in graph.input.iter().zip(inputs) {
                importer.define(input.name(), id);
            }
            let outputs = importer.add_body(&graph.node, graph.output.iter().map(|output| output.name()))?;
            if importer.options.debug_symbols {
                importer.graph.label_results(output_symbols(graph));
            }
            Ok(outputs)
        })
    }

    fn add_initializers(&mut self, graph: &GraphProto) -> Result<()> {
        if let Some(scope) = self.scopes.last_mut() {
            // Reserving avoids hashing every name again as the map grows.
            scope.values.reserve(graph.initializer.len() + graph.input.len() + graph.node.len());
        }
        let storage = self.storage;
        let dense = graph.initializer.iter().map(|proto| (Some(proto), tensor::read(proto, storage)));
        let sparse = graph
            .sparse_initializer
            .iter()
            .map(|proto| (proto.values.as_ref(), tensor::read_sparse(proto, storage)));
        for (proto, tensor) in dense.chain(sparse) {
            let name = proto.map_or("", |proto| proto.name());
            tracing::initializer(name);
            let id = self
                .graph
                .literal(tensor.map_err(|error| error.context(format_args!("initializer \"{name}\"")))?)?;
            self.define(name, id);
            self.set_nibble(name, proto.and_then(|proto| Nibble::of(proto.data_type().into())));
        }
        Ok(())
    }

    fn add_main_graph(
        &mut self,
        graph: &GraphProto,
        inputs: &Inputs,
        shared: &SharedDims,
    ) -> Result<Vec<InsId>> {
        self.add_initializers(graph)?;
        for input in &inputs.parameters {
            let parameter = input.add_to(self.graph.module_mut(), shared)?;
            self.define(input.name, parameter);
        }
        let outputs = self.add_body(&graph.node, graph.output.iter().map(|output| output.name()))?;
        for (declared, &output) in graph.output.iter().zip(&outputs) {
            let shape =
                declared.r#type.as_ref().and_then(|r#type| r#type.tensor_type.as_ref()?.shape.as_ref());
            self.ranks.wrong_ranks +=
                usize::from(shape.is_some_and(|shape| shape.dim.len() != self.graph.rank_of(output)));
        }
        Ok(outputs)
    }

    fn add_body<'n>(
        &mut self,
        nodes: &[NodeProto],
        outputs: impl Iterator<Item = &'n str>,
    ) -> Result<Vec<InsId>> {
        let left = self.nodes_left.checked_sub(nodes.len());
        self.nodes_left = left.ok_or_else(|| error!(Invalid, "the graph has more than {MAX_NODES} nodes"))?;
        for (done, node) in execution_order(nodes)?.into_iter().map(|index| &nodes[index]).enumerate() {
            let place = format!("{} node {}", node.op_type(), label(node));
            let enclosing = self.graph.place.replace(place.clone());
            let outcome = self.add_node(node);
            self.graph.place = enclosing;
            if let Err(error) = outcome {
                self.ranks.nodes_lost += nodes.len() - done;
                return Err(error.context(place));
            }
        }
        outputs.map(|name| self.value(name).map_err(|error| error.context("graph output"))).collect()
    }

    fn expand(
        &mut self,
        function: &'m FunctionProto,
        call: &NodeProto,
        inputs: &[Option<InsId>],
    ) -> Result<Vec<InsId>> {
        ensure!(
            inputs.len() <= function.input.len(),
            "the function takes {} inputs, not {}",
            function.input.len(),
            inputs.len()
        );
        let mut nodes = instantiate(function, call)?;
        let omitted: Vec<&String> = function
            .input
            .iter()
            .enumerate()
            .filter(|&(at, _)| inputs.get(at).copied().flatten().is_none())
            .map(|(_, name)| name)
            .collect();
        nodes
            .iter_mut()
            .flat_map(|node| &mut node.input)
            .filter(|name| omitted.contains(&&**name))
            .for_each(String::clear);
        self.opsets.push(&function.opset_import);
        let outputs = self.in_scope(Scope { is_function: true, ..Scope::default() }, |importer| {
            for (name, id) in function.input.iter().zip(inputs).filter_map(|(name, &id)| Some((name, id?))) {
                importer.define(name, id);
            }
            importer.add_body(&nodes, function.output.iter().map(String::as_str))
        });
        self.opsets.pop();
        outputs
    }

    fn add_node(&mut self, proto: &NodeProto) -> Result<()> {
        let inputs = proto.input.iter().map(|name| (!name.is_empty()).then(|| self.value(name)).transpose());
        let inputs: Vec<Option<InsId>> = inputs.collect::<Result<_>>()?;
        let before = self.graph.module().id_limit();
        tracing::node(proto);
        let results = match (self.functions.called_by(proto), ops::find(proto.domain(), proto.op_type())) {
            (Some(function), _) => self.expand(function, proto, &inputs)?,
            (None, Some(import)) => {
                let takes_aggregates = ops::takes_aggregates(proto.op_type());
                let aggregate =
                    inputs.iter().flatten().position(|&input| self.graph.aggregate(input).is_some());
                ensure!(
                    takes_aggregates || aggregate.is_none(),
                    "it needs tensors, not a sequence or an optional"
                );
                let opset = self.opset(proto.domain())?;
                schema::check_node(proto)?;
                import(&mut Node::new(self, proto, inputs, opset))?
            }
            (None, None) if self.options.skip_unknown_operators => {
                let placeholder = migraphx_ir::op::Unknown { op: proto.op_type().to_owned() };
                vec![
                    self.graph.add(placeholder, &Vec::from_iter(inputs.into_iter().flatten()))?;
                    proto.output.len()
                ]
            }
            (None, None) => bail!(Unsupported, "Unknown operator: {}", proto.op_type()),
        };

        tracing::instructions(self.graph.module(), before);
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(&result) = results.get(position) else {
                bail!(Invalid, "there is no output {position}")
            };
            ensure!(self.define(name, result), "\"{name}\" is produced twice");
            if self.options.debug_symbols {
                let uses = self.name_uses.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
                let unique = if *uses == 1 { name.clone() } else { format!("{name} #{uses}") };
                self.graph.module_mut().add_source_value(result, unique.into());
            }
        }
        if self.options.debug_symbols {
            let symbol: Arc<str> = match proto.name() {
                [] => format!("migx_uid:{}_{before}", proto.op_type()).into(),
                name => String::from_utf8_lossy(name).into(),
            };
            let module = self.graph.module_mut();
            for id in module.added_since(before).collect::<Vec<_>>() {
                module.add_debug_symbol(id, symbol.clone());
            }
        }
        Ok(())
    }
}
