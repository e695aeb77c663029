//! Compares a compiled program with `ref`: whole, layer by layer, or in pieces.

mod checkpoints;
mod comparison;
mod layers;
mod page;
mod pieces;

use migraphx_ir::op::RandomUniform;
use migraphx_ir::{self as ir, Builder, Op, ensure};
use migraphx_runtime::{Observer, RunOptions};

pub use self::comparison::{Comparison, Difference, Statistics, Tolerance};
pub use self::layers::{Layer, LayerReport};
use crate::{Arguments, Program, Result, Tensor};

fn flatten(tensor: ir::Tensor, plain: &mut Vec<Tensor>) {
    match tensor.shape().is_tuple() {
        true => tensor.members().iter().for_each(|member| flatten(member.clone(), plain)),
        false => plain.push(Tensor(tensor)),
    }
}

fn unseeded(op: &Op) -> Option<&RandomUniform> {
    if let Op::RandomUniform(draw @ RandomUniform { seed: None, .. }) = op { Some(draw) } else { None }
}

fn seed_draws(module: &mut ir::Module, last_seed: &mut i64) -> Result<()> {
    for id in Vec::from_iter(module.ids()) {
        if let Some(draw) = unseeded(&module[id].op) {
            *last_seed += 1;
            let seeded = RandomUniform { seed: Some(*last_seed), ..draw.clone() };
            module.rewrite(id, |rw| rw.add(seeded, &[]).map(Some))?;
        }
    }
    module.edit_bodies(|body| seed_draws(body, last_seed))
}

impl Program {
    /// Runs this program, which is not compiled, as on `ref`, and `candidate` as it is compiled, on the same
    /// host `inputs`. Compares each result.
    pub fn verify(
        &self,
        candidate: &Program,
        inputs: &Arguments,
        tolerance: &Tolerance,
    ) -> Result<Vec<Comparison>> {
        self.check_is_reference()?;
        let actual = candidate.host_results(inputs, None)?;
        self.compare_results(self.host_results(inputs, None)?, actual, tolerance)
    }

    /// Makes the program compute in double, without quantization that it undoes at once: a more exact reference.
    #[doc(hidden)]
    pub fn widen_to_double(&mut self) -> Result<()> {
        migraphx_passes::widen_to_double(self.module_mut("widen")?, &crate::target::pass_context(None))
    }

    /// Gives each random operator that has no seed one of its own, so that every run and every target draws the same.
    #[doc(hidden)]
    pub fn seed_random_draws(&mut self) -> Result<()> {
        let modules = self.lowered()?.with_bodies();
        if !modules.iter().flat_map(|module| module.iter()).any(|(_, each)| unseeded(&each.op).is_some()) {
            return Ok(());
        }
        seed_draws(self.module_mut("seed")?, &mut 0)
    }

    fn check_is_reference(&self) -> Result<()> {
        let other = self.target().filter(|&target| target != crate::Target::Ref);
        other.map_or(Ok(()), |target| {
            ir::bail!(Invalid, "a program that is compiled for {} cannot be the reference", target.name())
        })
    }

    /// The results for the host `inputs`, on the host and with tuples taken apart.
    pub(crate) fn host_results(
        &self,
        inputs: &Arguments,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Vec<Tensor>> {
        let observer = observer.map(|observer| observer as &mut dyn Observer);
        let mut plain = Vec::new();
        for result in self
            .run_with(&self.place_arguments(inputs)?, &mut RunOptions { observer, ..RunOptions::default() })?
        {
            flatten(result.0, &mut plain);
        }
        plain.iter().map(|result| self.fetch_result(result)).collect()
    }

    fn compare_results(
        &self,
        expected: Vec<Tensor>,
        actual: Vec<Tensor>,
        tolerance: &Tolerance,
    ) -> Result<Vec<Comparison>> {
        let count = expected.len();
        ensure!(count == actual.len(), "the programs give {count} and {} results", actual.len());
        let names = Some(self.output_names()).filter(|names| names.len() == count);
        let compare = |(index, (expected, actual)): (usize, (Tensor, Tensor))| {
            let name = names.map_or_else(|| index.to_string(), |names| names[index].clone());
            Comparison::new(name, expected, actual, tolerance)
        };
        expected.into_iter().zip(actual).enumerate().map(compare).collect()
    }
}
