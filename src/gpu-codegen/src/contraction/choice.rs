//! Ranks the kernels that can carry a contraction out, and makes solutions of them.

use migraphx_ir::DType;
use migraphx_ir::op::NormalizedDot;

use super::{
    Contraction, FEW_ROWS_LABEL, FewRows, Left, few_channels, halo, matrix_cores, mma, plain, vector, wgmma,
};
use crate::amd::Family;
use crate::source::NARROW_INDEX_LIMIT;
use crate::{Architecture, Problem, Slot, Solution, Wanted};

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Plain(plain::Tiling),
    Mma(mma::Tiling),
    Wgmma(wgmma::Tiling),
    Halo(halo::Tiling),
    FewChannels(few_channels::Tiling),
    Vector(vector::Tiling),
    FewRows,
    MatrixCores(matrix_cores::Tiling),
}

/// A kernel, and whether the left factor is first written out as a plain matrix.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    kernel: Kernel,
    unfold: bool,
}

impl Choice {
    fn label(&self) -> String {
        let kernel: &dyn std::fmt::Display = match &self.kernel {
            Kernel::Plain(tiling) => tiling,
            Kernel::Mma(tiling) => tiling,
            Kernel::Wgmma(tiling) => tiling,
            Kernel::Halo(tiling) => tiling,
            Kernel::FewChannels(tiling) => tiling,
            Kernel::Vector(tiling) => tiling,
            Kernel::FewRows => &FEW_ROWS_LABEL,
            Kernel::MatrixCores(tiling) => tiling,
        };
        format!("{kernel}{}", if self.unfold { " unfolded" } else { "" })
    }
}

pub(crate) fn solve(problem: &Problem, architecture: &Architecture, wanted: Wanted) -> Option<Vec<Solution>> {
    let contraction = Contraction::new(problem, architecture)?;
    let in_tf32 = contraction.in_tf32();
    let is_packable = match contraction.is_four_bit() {
        true => architecture.has_cores_for(contraction.right_type()),
        false => architecture.packing(&problem.op, &problem.inputs[1].shape()).is_some(),
    };
    let uses_tensor_cores = is_packable && !contraction.right_varies();
    let (mut ranked, simplest) = match (uses_tensor_cores, architecture.amd_family()) {
        (true, Some(family)) => (
            contraction.matrix_core_choices(family),
            Kernel::MatrixCores(matrix_cores::Tiling::simplest(&contraction, family)),
        ),
        (true, None) => (contraction.tensor_core_choices(), Kernel::Mma(mma::Tiling::simplest(&contraction))),
        (false, _) => (contraction.plain_choices(in_tf32.as_ref()), Kernel::Plain(plain::Tiling::SIMPLEST)),
    };
    if let Some(tiling) = vector::Tiling::of(&contraction) {
        let place = usize::from(!tiling.is_favourite(&contraction)).min(ranked.len());
        ranked.insert(place, Choice { kernel: Kernel::Vector(tiling), unfold: false });
    }
    // With little to read, that kernel's queue gains nothing.
    if FewRows::of(problem, architecture).is_some() && contraction.n * contraction.k >= 1 << 20 {
        let place = usize::from(contraction.m > 16 && !problem.varies()).min(ranked.len());
        ranked.insert(place, Choice { kernel: Kernel::FewRows, unfold: false });
    }
    let choices = wanted.shortlist(ranked, Choice { kernel: simplest, unfold: false }, Choice::label);
    let solution = |choice: Choice| match (&in_tf32, choice.kernel) {
        (Some(in_tf32), Kernel::Wgmma(_)) => in_tf32.solution(choice),
        _ => contraction.solution(choice),
    };
    choices.into_iter().map(solution).collect()
}

/// The solutions of the product `problem` that also apply `norm` to the left factor, if Hopper's kernel can.
pub(crate) fn solve_normalizing(
    problem: &Problem,
    norm: &NormalizedDot,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    // The squares and products of halves cannot overflow a float.
    let suits = architecture.is_hopper()
        && problem.inputs[0].dtype == DType::F16
        && problem.inputs[1].packed
        && norm.epsilon.is_finite()
        && !problem.varies();
    let contraction =
        Contraction { norm: Some(norm), ..Contraction::new(problem, architecture).filter(|_| suits)? };
    contraction.left.tensor_map(64)?;
    let mut tilings = wgmma::Tiling::all(&contraction);
    tilings.sort_by(|a, b| a.cost(&contraction).total_cmp(&b.cost(&contraction)));
    let ranked = tilings.into_iter().map(|tiling| Choice { kernel: Kernel::Wgmma(tiling), unfold: false });
    wanted
        .among(ranked.collect(), Choice::label)
        .into_iter()
        .map(|choice| contraction.solution(choice))
        .collect()
}

impl Contraction<'_> {
    /// Those without tensor cores, and those of `in_tf32`. The other kind's best is the third, so that tuning tries it.
    fn plain_choices(&self, in_tf32: Option<&Self>) -> Vec<Choice> {
        let tilings = plain::Tiling::ranked(self);
        let mut kinds = [
            Vec::from_iter(
                tilings.iter().map(|&tiling| Choice { kernel: Kernel::Plain(tiling), unfold: false }),
            ),
            in_tf32.map(Self::tensor_core_choices).unwrap_or_default(),
        ];
        // With fewer rows or less work, splitting the right factor takes longer than the tensor cores save.
        if self.m >= 32 && self.n > 8 && self.batches * self.m * self.n * self.k >= 1 << 26 {
            kinds.reverse();
        }
        let [mut favoured, mut others] = kinds;
        if !others.is_empty() {
            favoured.insert(favoured.len().min(2), others.remove(0));
        }
        [favoured, others].concat()
    }

    fn tensor_core_choices(&self) -> Vec<Choice> {
        let mut costs: Vec<(f64, Choice)> = Vec::new();
        let mut consider = |left: &Left, unfold: bool, extra: f64| {
            let mut add = |cost: f64, kernel: Kernel| costs.push((cost + extra, Choice { kernel, unfold }));
            let has_wgmma =
                self.architecture.is_hopper() && left.tensor_map(64).is_some() && wgmma::takes_factors(self);
            if has_wgmma {
                wgmma::Tiling::all(self)
                    .into_iter()
                    .for_each(|tiling| add(tiling.cost(self), Kernel::Wgmma(tiling)));
            }
            if has_wgmma && !unfold {
                halo::Tiling::all(self)
                    .into_iter()
                    .for_each(|tiling| add(tiling.cost(self), Kernel::Halo(tiling)));
            }
            if !unfold {
                for tiling in few_channels::Tiling::all(self) {
                    add(tiling.cost(self), Kernel::FewChannels(tiling));
                }
            }
            if !(self.in_tf32 || has_wgmma && self.problem.varies()) {
                mma::Tiling::all(self, left)
                    .for_each(|tiling| add(tiling.cost(self, left), Kernel::Mma(tiling)));
            }
        };
        consider(&self.left, false, 0.0);
        let elements = self.batches * self.m * self.k;
        if !self.left.is_aligned() && !self.problem.varies() && elements < NARROW_INDEX_LIMIT / 8 {
            consider(
                &self.unfolded(),
                true,
                2500.0 + elements as f64 / self.architecture.multiprocessors as f64 / 3.0,
            );
        }
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut choices = Vec::from_iter(costs.into_iter().map(|(_, choice)| choice));
        // Costs compare the tilings of one kernel better than they do kernels, so tuning should see two kinds.
        let Some(first) = choices.first().map(|choice| choice.kernel) else { return choices };
        let is_general = |kernel: Kernel| matches!(kernel, Kernel::Wgmma(_) | Kernel::Mma(_));
        let is_other = |choice: &Choice| match first {
            Kernel::Mma(_) => !matches!(choice.kernel, Kernel::Mma(_)),
            _ => is_general(choice.kernel) != is_general(first),
        };
        if let Some(other) = choices.iter().position(is_other) {
            let place = if matches!(first, Kernel::Mma(_)) { 1 } else { 2 };
            choices[other.min(place)..=other].rotate_right(1);
        }
        choices
    }

    fn matrix_core_choices(&self, family: Family) -> Vec<Choice> {
        let mut tilings = matrix_cores::Tiling::all(self, family);
        tilings.sort_by_key(|tiling| tiling.cost(self));
        tilings
            .into_iter()
            .map(|tiling| Choice { kernel: Kernel::MatrixCores(tiling), unfold: false })
            .collect()
    }

    fn solution(&self, choice @ Choice { kernel, unfold }: Choice) -> Option<Solution> {
        let (mut launches, mut workspace, mut right) = (Vec::new(), 0, Slot::Input(1));
        let left = if unfold { &self.unfolded() } else { &self.left };
        if unfold {
            launches.push(self.unfold()?);
            workspace =
                (self.batches * self.m * self.k.next_multiple_of(self.run()) * self.right_type().size())
                    .next_multiple_of(256);
        }
        if !matches!(kernel, Kernel::Plain(_) | Kernel::Vector(_) | Kernel::FewRows)
            && !self.problem.inputs[1].packed
        {
            launches.push(self.pack(workspace)?);
            right = Slot::Workspace(workspace);
            workspace += self.parts() * self.right.len() * self.right_type().size();
        }
        launches.push(match kernel {
            Kernel::Plain(tiling) => tiling.launch(self)?,
            Kernel::Vector(tiling) => tiling.launch(self)?,
            Kernel::FewRows => FewRows::of(self.problem, self.architecture)?.launch()?,
            Kernel::Mma(tiling) => tiling.launch(self, left, right)?,
            Kernel::Wgmma(tiling) => tiling.launch(self, left, right)?,
            Kernel::Halo(tiling) => tiling.launch(self, right)?,
            Kernel::FewChannels(tiling) => tiling.launch(self, right)?,
            Kernel::MatrixCores(tiling) => tiling.launch(self, left, right)?,
        });
        if self.left.has_phases() {
            launches.push(self.repair_upsampled()?);
        }
        Some(Solution { label: choice.label(), launches, workspace, ..Solution::default() })
    }
}
