//! Pooling and depthwise convolution, and the geometry that they share with other convolutions.

use std::fmt;

use migraphx_ir::op::{FusedConvolution, Pooling, PoolingMode, WindowAxis, sum_type};
use migraphx_ir::{DType, Expr, Layout};

use crate::source::Size;
use crate::source::access::Access;
use crate::source::epilogue::{Epilogue, Matrices};
use crate::source::{NARROW_INDEX_LIMIT, Source, axes, emit, offset, template};
use crate::{Architecture, Operand, Problem, Slot, Solution, Wanted};

const THREADS: usize = 128;

/// Windows over an input, always on three axes (z, y, x).
#[derive(Clone, Debug)]
pub(crate) struct Geometry {
    pub axes: [WindowAxis; 3],
    /// Image, channel, z, y, x.
    pub strides: [usize; 5],
    pub images: usize,
}

impl Geometry {
    pub fn new(window: &[WindowAxis], input: &Layout) -> Option<Self> {
        let unit =
            WindowAxis { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad_begin: 0, pad_end: 0 };
        let (mut axes, mut strides) = ([unit; 3], [input.strides[0], input.strides[1], 0, 0, 0]);
        let missing = 3usize.checked_sub(window.len())?;
        axes[missing..].copy_from_slice(window);
        strides[2 + missing..].copy_from_slice(&input.strides[2..]);
        // Kernels form the offset of a window's corner, which may lie in the padding.
        let overhang = |(axis, stride): (&WindowAxis, &usize)| {
            (axis.pad_begin + axis.pad_end + axis.stride) * (*stride).max(1)
        };
        let modest = axes.iter().zip(&strides[2..]).map(overhang).sum::<usize>() < NARROW_INDEX_LIMIT / 8;
        modest.then_some(Self { axes, strides, images: input.lens[0] })
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    pub fn is_planar(&self) -> bool {
        matches!(self.axes[0], WindowAxis { input: 1, output: 1, kernel: 1, pad_begin: 0, .. })
    }

    pub fn write(&self, source: &mut Source) {
        source.strides(&[("IMAGE_STRIDE", self.strides[0]), ("CHANNEL_STRIDE", self.strides[1])]);
        for ((name, axis), &stride) in ["Z", "Y", "X"].iter().zip(&self.axes).zip(&self.strides[2..]) {
            let WindowAxis { input, output, kernel, stride: step, dilation, pad_begin, pad_end } = axis;
            let is_unit = *name == "Z" && self.is_planar();
            emit!(
                source,
                "constexpr int TAPS_{name} = {kernel}, STEP_{name} = {step}, DILATION_{name} = {dilation};"
            );
            for (size, value) in [("IN", input), ("OUT", output), ("PAD", pad_begin), ("PAD_END", pad_end)] {
                emit!(
                    source,
                    "#define {size}_{name} ((int){})",
                    if is_unit { value.to_string() } else { Size(value).to_string() }
                );
            }
            source.strides(&[(&format!("STRIDE_{name}"), stride)]);
        }
    }
}

/// The pixels under `count` outputs.
pub(crate) fn span(axis: &WindowAxis, count: usize) -> usize {
    (count - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
}

/// The outputs of one thread.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Patch {
    pub channels: usize,
    pub y: usize,
    pub x: usize,
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.y, self.x, self.channels)
    }
}

/// A pooling or a depthwise convolution.
pub(crate) struct Window<'a> {
    problem: &'a Problem,
    architecture: &'a Architecture,
    pub geometry: Geometry,
    pub epilogue: Epilogue<'a>,
    pooling: Option<&'a Pooling>,
}

impl<'a> Window<'a> {
    pub fn pooling(problem: &'a Problem, op: &'a Pooling, architecture: &'a Architecture) -> Option<Self> {
        let input =
            problem.inputs.first().filter(|input| input.dtype.is_float() || op.mode == PoolingMode::Max)?;
        let geometry = Geometry::new(&op.window(&input.shape()).ok()?, &input.layout)?;
        let epilogue =
            Epilogue::new(problem, &Expr::identity(input.dtype), |layout| Matrices::of_image(layout, 1));
        Some(Self { problem, architecture, geometry, epilogue, pooling: Some(op) })
    }

    pub fn depthwise(
        problem: &'a Problem,
        op: &FusedConvolution,
        architecture: &'a Architecture,
    ) -> Option<Self> {
        let (input, weights) = (&problem.inputs[0], &problem.inputs[1]);
        let geometry =
            Geometry::new(&op.convolution.window(&input.shape(), &weights.shape()).ok()?, &input.layout)?;
        let epilogue = Epilogue::new(problem, &op.epilogue, |layout| Matrices::of_image(layout, 1));
        Some(Self { problem, architecture, geometry, epilogue, pooling: None })
    }

    pub fn solve(&self, wanted: Wanted) -> Option<Vec<Solution>> {
        i32::try_from(self.epilogue.output.rows.elements()).ok()?;
        let mut patches = self.patches();
        patches.sort_by(|a, b| self.cost(*a).total_cmp(&self.cost(*b)));
        wanted
            .shortlist(patches, Patch { channels: self.widest(), y: 1, x: 1 }, |&patch| self.label(patch))
            .into_iter()
            .map(|patch| self.solution(patch))
            .collect()
    }

    /// The most channels that one access can move.
    fn widest(&self) -> usize {
        let (input, output) = (&self.problem.inputs[0], &self.problem.output);
        let whole =
            |operand: &Operand, width| Matrices::of_image(&operand.layout, 1).access(operand, width).whole;
        let most = self.problem.run_width(input.layout.lens[1], input.dtype.size());
        [8, 4, 2]
            .into_iter()
            .find(|&width| width <= most && whole(input, width) && whole(output, width))
            .unwrap_or(1)
    }

    /// Those that unroll.
    pub fn patches(&self) -> Vec<Patch> {
        let ([_, y, x], widest) = (&self.geometry.axes, self.widest());
        let shapes = [(1, 1), (1, 2), (2, 2), (1, 4), (2, 4), (4, 2), (4, 4), (1, 7), (7, 1), (2, 7)];
        [widest, widest / 2, widest / 4]
            .into_iter()
            .flat_map(|channels| shapes.map(|(y, x)| Patch { channels, y, x }))
            .filter(|patch| {
                !self.problem.varies()
                    && patch.channels > 0
                    && patch.y <= y.output
                    && patch.x <= x.output
                    && self.unrolls(*patch)
            })
            .collect()
    }

    /// The pixels under `patch`.
    pub fn span(&self, patch: Patch) -> usize {
        span(&self.geometry.axes[1], patch.y).saturating_mul(span(&self.geometry.axes[2], patch.x))
    }

    /// The registers that the weights and sums of `patch` take.
    pub fn held(&self, patch: Patch) -> usize {
        patch.channels * (patch.y * patch.x + if self.pooling.is_some() { 0 } else { self.geometry.taps() })
    }

    /// Whether `patch` fits in registers, and its code is of modest size.
    fn unrolls(&self, patch: Patch) -> bool {
        let is_modest =
            self.geometry.taps() <= 81 && self.span(patch).saturating_mul(patch.y * patch.x) <= 1600;
        self.geometry.is_planar() && is_modest && self.held(patch) <= 140
    }

    fn threads(&self, patch: Patch) -> usize {
        let [z, y, x] = &self.geometry.axes;
        let patches =
            self.geometry.images * z.output * y.output.div_ceil(patch.y) * x.output.div_ceil(patch.x);
        patches * self.epilogue.output.columns / patch.channels
    }

    /// A guess at the cycles taken: instructions over the issue rate, plus one thread's own time, and more
    /// where many registers leave room for few threads.
    fn cost(&self, patch: Patch) -> f64 {
        let (taps, outputs, span) = (self.geometry.taps(), patch.y * patch.x, self.span(patch));
        let instructions = (60
            + (span + taps + outputs) * (12 + patch.channels)
            + outputs * patch.channels * (taps + 3)) as f64;
        instructions
            * (self.threads(patch) as f64 / (self.architecture.multiprocessors * 128) as f64 + 2.0)
            * (1.0 + self.held(patch) as f64 / 60.0)
    }

    fn name(&self) -> &'static str {
        if self.pooling.is_some() { "pooling" } else { "depthwise" }
    }

    fn label(&self, patch: Patch) -> String {
        format!("{} {patch}", self.name())
    }

    fn solution(&self, patch: Patch) -> Option<Solution> {
        let mut source = Source::new(self.name(), self.architecture, self.problem.operands());
        let factors = (0..)
            .zip(["a", "b"])
            .zip(&self.problem.inputs)
            .map(|((at, name), input)| (name.into(), input.dtype, Slot::Input(at)));
        self.write(&mut source, &Vec::from_iter(factors), patch)?;
        source.varying(&[("IMAGES", self.geometry.images)]);
        source.sizes(&[("THREADS", THREADS)]);
        source.flags(&[
            ("CHANNELS_INNERMOST", self.epilogue.output.column_stride == 1),
            ("EARLY_WEIGHTS", self.problem.inputs.get(1).is_none_or(|weights| weights.constant)),
        ]);
        source.line(template!("window.cu"));
        let launch = source.launch(self.threads(patch).div_ceil(THREADS), THREADS, 0)?;
        Some(Solution::single(self.label(patch), launch))
    }

    /// Declares the buffers, whose first are `factors` with any weights as `b`, and defines `compute_patch`.
    pub fn write(&self, source: &mut Source, factors: &[(String, DType, Slot)], patch: Patch) -> Option<()> {
        source.alias("In", self.problem.inputs[0].dtype)?;
        if let Some(weights) = self.problem.inputs.get(1) {
            source.alias("Right", weights.dtype)?;
        }
        let dtype = self.problem.inputs[0].dtype;
        source
            .alias("Sum", sum_type(dtype).filter(|_| self.pooling.is_none()).unwrap_or(dtype.arithmetic()))?;
        self.epilogue.write(source, factors, patch.channels)?;
        self.geometry.write(source);
        source.sizes(&[
            ("CHANNELS", self.epilogue.output.columns),
            ("WIDTH", patch.channels),
            ("PATCH_Y", patch.y),
            ("PATCH_X", patch.x),
            ("ORDER", self.pooling.map_or(1, |op| op.lp_order.clamp(1, i32::MAX.into()) as usize)),
        ]);
        source.flags(&[
            ("UNROLLED", self.unrolls(patch)),
            ("COUNT_PADDING", self.pooling.is_some_and(|op| op.count_include_pad)),
        ]);
        let mode = match self.pooling.map(|op| op.mode) {
            None => "CONVOLVE",
            Some(PoolingMode::Max) => "MAXIMUM",
            Some(PoolingMode::Average) => "AVERAGE",
            Some(PoolingMode::LpNorm) => "NORM",
        };
        emit!(source, "#define MODE {mode}");
        self.write_weights(source, patch.channels);
        source.line(template!("window_patch.cuh"));
        Some(())
    }

    fn write_weights(&self, source: &mut Source, width: usize) {
        let Some(weights) = self.problem.inputs.get(1) else {
            source.line("struct Ones { DEVICE Value<In> operator[](int) const { return 1; } };");
            return source.line("DEVICE Ones weights_at(const Buffers&, int, int) { return {}; }");
        };
        let (taps, step) = (axes(&weights.layout, 2..weights.layout.lens.len()), weights.layout.strides[0]);
        let pointer = format!("buffers.b + ({} + (Index)channel * {step})", offset("tap", &taps));
        let load = match Access::new(weights, width, step, &[&taps]).whole {
            true => format!("load<WIDTH>({pointer})"),
            false => format!("load_each<WIDTH>({pointer}, {step})"),
        };
        emit!(
            source,
            "DEVICE Vec<Right, WIDTH> weights_at(const Buffers& buffers, int tap, int channel) {{ return {load}; }}"
        );
    }
}
