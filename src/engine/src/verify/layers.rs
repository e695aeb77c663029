//! Layer-wise verification: one run on each side, and the layer that introduces an error.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{self as ir, InsId, Module, ensure};
use migraphx_runtime::{ObservedModule, Observer};

use super::checkpoints::{Checkpoint, Reads, Recorder, Site, names_of, scaled_back};
use super::{Comparison, Difference, Statistics, Tolerance};
use crate::{Arguments, Program, Result};

/// Errors below this share of the tolerance are rounding noise, however much they grow.
const NOISE: f64 = 0.01;
/// Values below this only mask others out, and any type's least value does that as well.
const MASK: f64 = -1e8;

/// One value of the source program that the target computes too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layer {
    /// The debug symbol of the source node that gives the value.
    pub name: String,
    /// The model's name for the value.
    pub tensor: String,
    /// How many times it had been computed before, in a loop.
    pub iteration: usize,
    /// The target's instruction that computes it, as the printed program labels it.
    pub instruction: String,
    /// That instruction's operator.
    pub operator: String,
    /// That instruction's debug symbols: all the layers that its kernel holds.
    pub symbols: Vec<String>,
    /// The reference's value.
    pub expected: Statistics,
    /// The target's value.
    pub actual: Statistics,
    /// How far apart they are. NaNs that both have agree.
    pub difference: Difference,
    /// Its error over the largest error of its inputs, or over the noise floor.
    pub growth: f64,
}

/// What [`Program::verify_layers`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerReport {
    /// The layers that were compared, in the order that the target ran them.
    pub layers: Vec<Layer>,
    /// The index of the layer that introduces the error, if any layer fails.
    pub source: Option<usize>,
    /// The number of kernels that the target ran.
    pub kernels: usize,
    /// Those of them whose result is no value of the source program: each one's label and operator.
    pub skipped: Vec<String>,
    /// The program's results.
    pub outputs: Vec<Comparison>,
    /// The bounds that were applied.
    pub tolerance: Tolerance,
}

impl LayerReport {
    /// Whether some layer was compared, and every layer and result is within the tolerance.
    pub fn passed(&self) -> bool {
        !self.layers.is_empty()
            && self.source.is_none()
            && self.outputs.iter().all(|output| output.difference.passed)
    }
}

/// Follows the reference's run, and compares each recorded value when its counterpart appears.
struct Comparer<'a> {
    checkpoints: Vec<Checkpoint>,
    /// The checkpoints that equal each value.
    waiting: HashMap<Arc<str>, Vec<usize>>,
    /// The instruction that first gave each value, and how often it has. Views are repeated in each partition.
    producers: HashMap<Arc<str>, (*const Module, InsId, usize)>,
    main: Option<*const Module>,
    module: Option<Arc<Module>>,
    tolerance: &'a Tolerance,
    prefix: &'a str,
    /// By step of the target's run.
    layers: BTreeMap<usize, Layer>,
    compared: HashSet<*const Site>,
}

impl Comparer<'_> {
    fn awaited_names(&self, module: &Arc<Module>, id: InsId) -> Vec<Arc<str>> {
        let mut names = names_of(module, id, self.main == Some(Arc::as_ptr(module)));
        names.retain(|name| self.waiting.contains_key(name));
        names
    }
}

fn label(site: &Site) -> String {
    match site.module.name() {
        "main" => format!("@{}", site.position),
        name => format!("{name}:@{}", site.position),
    }
}

/// The ranges of a layer's two values, and their difference.
fn measure(
    expected: &ir::Tensor,
    actual: &ir::Tensor,
    tolerance: &Tolerance,
) -> Result<(Statistics, Statistics, Difference)> {
    let (mut wanted, mut got) = (expected.to_f64()?, actual.to_f64()?);
    let (expected, found) = (Statistics::of(&wanted), Statistics::of(&got));
    if wanted.len() != got.len() {
        return Ok((expected, found, Difference::OF_SHAPES));
    }
    if expected.nans + expected.infinities > 0 || expected.min <= MASK {
        // Half's least value is the highest that stands in for a mask, even where it is held as a float.
        let least = -0.9 * ir::DType::F16.max_finite();
        for (wanted, got) in wanted.iter_mut().zip(&mut got) {
            if (wanted.is_nan() && got.is_nan()) || (*wanted <= MASK && *got <= least) {
                (*wanted, *got) = (0.0, 0.0);
            }
        }
    }
    Ok((expected, found, Difference::between(&wanted, &got, tolerance)))
}

impl Observer for Comparer<'_> {
    fn follows_all(&self) -> bool {
        true
    }

    fn enter(&mut self, observed: &ObservedModule) {
        self.main.get_or_insert(Arc::as_ptr(observed.module));
        self.module = Some(observed.module.clone());
    }

    fn wants_result(&self, id: InsId) -> bool {
        self.module.as_ref().is_some_and(|module| !self.awaited_names(module, id).is_empty())
    }

    fn observe(&mut self, id: InsId, _elapsed: Duration, result: Option<&ir::Tensor>) -> Result<()> {
        let Some((result, module)) = result.zip(self.module.clone()) else { return Ok(()) };
        for name in self.awaited_names(&module, id) {
            let producer = self.producers.entry(name.clone()).or_insert((Arc::as_ptr(&module), id, 0));
            if (producer.0, producer.1) != (Arc::as_ptr(&module), id) {
                continue;
            }
            let iteration = producer.2;
            producer.2 += 1;
            for &index in &self.waiting[&name] {
                let Checkpoint { site, values, scaled, .. } = &mut self.checkpoints[index];
                let Some((step, kept)) = values.get_mut(iteration) else { continue };
                let Some(value) = kept.take() else { continue };
                let [expected, actual] = match scaled {
                    Some(scaled) => scaled_back(scaled, result, &value)?,
                    None => [result.clone(), value],
                };
                let (expected, actual, difference) = measure(&expected, &actual, self.tolerance)?;
                let (kernel, tensor) =
                    (&site.module[site.kernel], name.strip_prefix("@param:").unwrap_or(&name));
                let nodes = Vec::from_iter(module[id].provenance.symbols.iter().map(|symbol| &**symbol));
                let layer = Layer {
                    name: if nodes.is_empty() { tensor.to_owned() } else { nodes.join(", ") },
                    tensor: tensor.to_owned(),
                    iteration,
                    instruction: label(site),
                    operator: format!("{}{}", self.prefix, kernel.op.name()),
                    symbols: kernel.provenance.symbols.iter().map(|symbol| symbol.to_string()).collect(),
                    expected,
                    actual,
                    difference,
                    growth: 0.0,
                };
                self.layers.insert(*step, layer);
                self.compared.insert(Arc::as_ptr(site));
            }
        }
        Ok(())
    }
}

/// Sets each layer's growth. Gives the step whose error grew most, of those that a failing layer depends on.
///
/// That layer may itself pass: a small fault can be amplified until a later layer fails.
fn blame(layers: &mut BTreeMap<usize, Layer>, steps: &[Reads], tolerance: &Tolerance) -> Option<usize> {
    let floor = (tolerance.rms * NOISE).max(f64::EPSILON);
    let (mut errors, mut worst) = (Vec::with_capacity(steps.len()), 0.0f64);
    for (step, reads) in steps.iter().enumerate() {
        let inherited = match reads {
            Reads::Steps(inputs) => inputs.iter().map(|&input| errors[input]).fold(0.0, f64::max),
            Reads::Anything => worst,
        };
        errors.push(layers.get_mut(&step).map_or(inherited, |layer| {
            let own = if layer.difference.error.is_nan() { f64::INFINITY } else { layer.difference.error };
            // Wrong inputs explain an overflow; only the first one is news.
            let is_explained = own.is_infinite() && inherited > tolerance.rms;
            layer.growth = if is_explained { 1.0 } else { own / inherited.max(floor) };
            own
        }));
        worst = worst.max(errors[step]);
    }
    let (mut is_suspect, mut all_earlier) = (vec![false; steps.len()], false);
    for (step, reads) in steps.iter().enumerate().rev() {
        is_suspect[step] |= all_earlier || layers.get(&step).is_some_and(|layer| !layer.difference.passed);
        match (reads, is_suspect[step]) {
            (Reads::Steps(inputs), true) => inputs.iter().for_each(|&input| is_suspect[input] = true),
            (Reads::Anything, true) => all_earlier = true,
            (_, false) => {}
        }
    }
    let suspects = layers.iter().filter(|(step, _)| is_suspect[**step]);
    suspects.min_by(|(_, a), (_, b)| b.growth.total_cmp(&a.growth)).map(|(&step, _)| step)
}

impl Program {
    /// Whether any instruction has a debug symbol.
    pub fn has_debug_symbols(&self) -> bool {
        self.shown().instructions.iter().any(|each| !each.provenance.symbols.is_empty())
    }

    /// As [`verify`](Self::verify), and also compares every value that `candidate` computes with the one of this
    /// program that it stands for. Each runs once. Both need debug symbols.
    pub fn verify_layers(
        &self,
        candidate: &Program,
        inputs: &Arguments,
        tolerance: &Tolerance,
    ) -> Result<LayerReport> {
        self.check_is_reference()?;
        for (program, role) in [(self, "program"), (candidate, "compiled program")] {
            ensure!(
                program.has_debug_symbols(),
                "the {role} has no debug symbols, which verifying by layer needs: \
                 parse the model with use_debug_symbols, which is the driver's --debug-symbols"
            );
        }
        let mut ranks = HashMap::new();
        for (depth, module) in self.lowered()?.with_bodies().into_iter().enumerate() {
            for name in module.ids().flat_map(|id| names_of(module, id, depth == 0)) {
                let rank = ranks.len();
                ranks.entry(name).or_insert(rank);
            }
        }
        // The target runs first because it has fewer values to keep.
        let mut recorder = Recorder::new(&ranks);
        let actual = candidate.host_results(inputs, Some(&mut recorder))?;
        let Recorder { checkpoints, steps, kernels, .. } = recorder;

        let mut waiting = HashMap::<_, Vec<_>>::new();
        for (index, checkpoint) in checkpoints.iter().enumerate() {
            waiting.entry(checkpoint.name.clone()).or_default().push(index);
        }
        let (prefix, (producers, layers, compared)) = (candidate.operator_prefix(), Default::default());
        let mut comparer = Comparer {
            checkpoints,
            waiting,
            producers,
            main: None,
            module: None,
            tolerance,
            prefix,
            layers,
            compared,
        };
        let expected = self.host_results(inputs, Some(&mut comparer))?;

        let Comparer { mut layers, compared, .. } = comparer;
        let source = blame(&mut layers, &steps, tolerance).map(|step| layers.range(..step).count());
        let skipped = kernels.iter().filter(|site| !compared.contains(&Arc::as_ptr(site)));
        Ok(LayerReport {
            layers: layers.into_values().collect(),
            source,
            kernels: kernels.len(),
            skipped: skipped
                .map(|site| format!("{} ({})", label(site), site.module[site.kernel].op.name()))
                .collect(),
            outputs: self.compare_results(expected, actual, tolerance)?,
            tolerance: *tolerance,
        })
    }
}
