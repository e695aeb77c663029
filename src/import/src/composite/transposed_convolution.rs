//! Transposed convolution, as ordinary convolutions.
//!
//! Outputs that lie a stride apart form a phase, and use the same taps. So each phase is an ordinary convolution,
//! and phases whose taps read the same inputs are one convolution with more channels. No filter is padded with
//! zeros: that would waste work, and carry a NaN or an infinity to outputs that do not read it.

use migraphx_ir::op::{Convolution, PaddingMode};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, bail, ensure};

use crate::builder::{GraphBuilder, Shorthand};

/// Limits on how far one node is expanded. Real models stay far below them.
const MAX_TAPS: usize = 1 << 16;
const MAX_CONVOLUTIONS: usize = 1 << 12;

/// Neighbouring phases of one axis that read the same inputs.
struct PhaseGroup {
    phases: usize,
    /// The kernel's taps for each phase in turn, from last to first. Empty if no tap reaches these phases.
    taps: Vec<usize>,
    /// The padding of the input, before and after it.
    padding: [usize; 2],
}

/// How one spatial axis is divided.
struct Axis {
    groups: Vec<PhaseGroup>,
    /// The step between the inputs that a phase reads.
    dilation: usize,
    /// The outputs in each phase.
    places: Dim,
}

impl Axis {
    /// Tap `k` takes input `i` to output `i · stride + k · dilation`.
    fn new(input: &Dim, kernel: usize, stride: usize, dilation: usize) -> Self {
        let phase = |tap: usize| tap * dilation % stride;
        let shift = |tap: usize| tap * dilation / stride;
        let mut taps = Vec::from_iter((0..kernel).rev());
        taps.sort_by_key(|&tap| phase(tap));
        let empty = |phases: usize| PhaseGroup { phases, taps: Vec::new(), padding: [0; 2] };
        let mut axis = Self { groups: Vec::new(), dilation: 1, places: input + shift(kernel - 1) };
        let mut next_phase = 0;
        for taps in taps.chunk_by(|&a, &b| phase(a) == phase(b)) {
            if phase(taps[0]) > next_phase {
                axis.groups.push(empty(phase(taps[0]) - next_phase));
            }
            next_phase = phase(taps[0]) + 1;
            if let [later, earlier, ..] = *taps {
                axis.dilation = shift(later) - shift(earlier);
            }
            let padding = [shift(taps[0]), shift(kernel - 1) - shift(taps[taps.len() - 1])];
            match axis.groups.last_mut() {
                Some(group) if !group.taps.is_empty() && group.padding == padding => {
                    group.phases += 1;
                    group.taps.extend(taps);
                }
                _ => axis.groups.push(PhaseGroup { phases: 1, taps: taps.to_vec(), padding }),
            }
        }
        if next_phase < stride {
            axis.groups.push(empty(stride - next_phase));
        }
        axis
    }
}

struct Expansion {
    x: InsId,
    w: InsId,
    group: usize,
    axes: Vec<Axis>,
}

impl Expansion {
    /// The outputs [image, (place, phase)…, group, filter] for the `chosen` phases of the leading axes, and for all
    /// phases of the others.
    fn outputs(&self, graph: &mut GraphBuilder, chosen: &[&PhaseGroup]) -> Result<InsId> {
        let Some(axis) = self.axes.get(chosen.len()) else { return self.convolve(graph, chosen) };
        let pieces = axis.groups.iter().map(|group| self.outputs(graph, &[chosen, &[group]].concat()));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        graph.concat(&pieces, 2 + 2 * chosen.len())
    }

    fn convolve(&self, graph: &mut GraphBuilder, chosen: &[&PhaseGroup]) -> Result<InsId> {
        let (rank, dims) = (chosen.len(), graph.dims_of(self.w));
        let batch = graph.dims_of(self.x)[0].clone();
        let groups = Dim::from(self.group);
        let (channels, filters) = (dims[0].div_floor(&groups), dims[1].clone());
        let phases = Vec::from_iter(chosen.iter().map(|group| Dim::from(group.phases)));
        let places = Vec::from_iter(self.axes.iter().map(|axis| axis.places.clone()));
        if chosen.iter().any(|group| group.taps.is_empty()) {
            let dims = [vec![batch], interleaved(&places, &phases), vec![groups, filters]].concat();
            return graph.full(graph.dtype_of(self.x), &dims, 0.0);
        }

        let mut w = self.w;
        for (axis, group) in chosen.iter().enumerate() {
            let taps = graph.vector(DType::I64, group.taps.iter().map(|&tap| tap as f64))?;
            w = graph.gather(w, 2 + axis, taps)?;
        }
        // [group, channel, filter, (phase, tap)…] becomes [(group, phase…, filter), channel, tap…].
        let taps = Vec::from_iter(chosen.iter().map(|group| Dim::from(group.taps.len() / group.phases)));
        let leading = vec![groups.clone(), channels.clone(), filters.clone()];
        let w = graph.reshape(w, &[leading, interleaved(&phases, &taps)].concat())?;
        let every_other = |first: usize| Vec::from_iter((first..).step_by(2).take(rank));
        let w = graph.transpose(w, &[vec![0], every_other(3), vec![2, 1], every_other(4)].concat())?;
        let w =
            graph.reshape(w, &[vec![&groups * Dim::product(&phases) * &filters, channels], taps].concat())?;

        let convolution = Convolution {
            stride: vec![1; rank],
            dilation: self.axes.iter().map(|axis| axis.dilation).collect(),
            padding: (0..2).flat_map(|end| chosen.iter().map(move |group| group.padding[end])).collect(),
            padding_mode: PaddingMode::Explicit,
            group: self.group,
        };
        let y = graph.add(convolution, &[self.x, w])?;
        let y = graph.reshape(y, &[vec![batch, groups], phases, vec![filters], places].concat())?;
        let spatial = (0..rank).flat_map(|axis| [3 + rank + axis, 2 + axis]).collect();
        graph.transpose(y, &[vec![0], spatial, vec![1, 2 + rank]].concat())
    }
}

fn interleaved(first: &[Dim], second: &[Dim]) -> Vec<Dim> {
    first.iter().zip(second).flat_map(|(a, b)| [a.clone(), b.clone()]).collect()
}

/// The transposed convolution with nothing cropped, and perhaps zeros after its end. Channels are last in memory.
fn uncropped(graph: &mut GraphBuilder, x: InsId, w: InsId, op: &Convolution) -> Result<InsId> {
    let (input, kernel) = (graph.dims_of(x), graph.dims_of(w));
    let mut axes = Vec::new();
    for (axis, (&stride, &dilation)) in op.stride.iter().zip(&op.dilation).enumerate() {
        let Some(taps @ 1..=MAX_TAPS) = kernel[2 + axis].as_usize() else {
            bail!(Unsupported, "the kernel must have a fixed size of 1 to {MAX_TAPS} on each axis")
        };
        axes.push(Axis::new(&input[2 + axis], taps, stride, dilation));
    }
    let convolutions = axes.iter().fold(1usize, |count, axis| count.saturating_mul(axis.groups.len()));
    ensure!(
        convolutions <= MAX_CONVOLUTIONS,
        "the strides and dilations give {convolutions} kinds of output"
    );
    let mut dims = vec![input[0].clone()];
    dims.extend(axes.iter().zip(&op.stride).map(|(axis, &stride)| &axis.places * stride));
    dims.push(&kernel[1] * op.group);
    let y = Expansion { x, w, group: op.group, axes }.outputs(graph, &[])?;
    let y = graph.reshape(y, &dims)?;
    graph.move_axis(y, dims.len() - 1, 1)
}

/// The options of a transposed convolution.
pub struct ConvTranspose {
    /// The convolution that this is the transpose of. Its padding has all beginnings, then all ends.
    pub convolution: Convolution,
    /// What is added after the end of each spatial axis. Empty for nothing.
    pub output_padding: Vec<usize>,
    /// The result's spatial sizes, which then decide the padding. Empty if the padding decides them.
    pub output_shape: Vec<usize>,
}

impl ConvTranspose {
    /// The result for `x` [N, C, spatial…] and `w` [C, filters of a group, kernel…].
    pub fn apply(&self, graph: &mut GraphBuilder, x: InsId, w: InsId) -> Result<InsId> {
        let (op, dims, kernel) = (&self.convolution, graph.dims_of(x), graph.dims_of(w));
        let axes = op.stride.len();
        ensure!(kernel.len() == dims.len(), "input {dims:?} and weights {kernel:?} need one rank");
        ensure!(
            op.stride.iter().chain(&op.dilation).all(|step| (1..=1 << 30).contains(step)),
            "strides and dilations must be from 1 to 2³⁰"
        );
        let extra = if self.output_padding.is_empty() { vec![0; axes] } else { self.output_padding.clone() };
        let wanted = Some(&self.output_shape).filter(|wanted| !wanted.is_empty());
        let covers_axes = [dims.len(), op.dilation.len() + 2, extra.len() + 2] == [axes + 2; 3]
            && op.padding.len() == 2 * axes
            && wanted.is_none_or(|wanted| wanted.len() >= axes);
        ensure!(covers_axes && op.group > 0, "the attributes do not cover the spatial axes of {dims:?}");
        let mut y = uncropped(graph, x, w, op)?;
        for axis in 0..axes {
            let full = (&dims[2 + axis] - 1) * op.stride[axis]
                + (&kernel[2 + axis] - 1) * op.dilation[axis]
                + 1
                + extra[axis];
            let same = (op.padding_mode != PaddingMode::Explicit).then(|| &dims[2 + axis] * op.stride[axis]);
            let (begin, len) =
                match wanted.map(|wanted| Dim::from(wanted[wanted.len() - axes + axis])).or(same) {
                    Some(len) => {
                        let odd_first = i64::from(op.padding_mode != PaddingMode::SameUpper);
                        (((full - &len).greater(&Dim::ZERO) + odd_first).div_floor(&2.into()), len)
                    }
                    None => (op.padding[axis].into(), full - op.padding[axis] - op.padding[axes + axis]),
                };
            let end = &begin + len - &graph.dims_of(y)[2 + axis];
            y = graph.pad_axis(y, 2 + axis, [-&begin, end], 0.0)?;
        }
        Ok(y)
    }
}
