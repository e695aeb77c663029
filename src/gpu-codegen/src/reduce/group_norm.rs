//! Group and instance normalisation with the channels innermost, in two passes over the image.

use migraphx_ir::op::FusedReduce;
use migraphx_ir::{Binary, DType, Layout, Node, NodeId, Reduction};

use super::{Total, each};
use crate::source::access::Access;
use crate::source::expression::Statements;
use crate::source::{
    NARROW_INDEX_LIMIT, Pointer, Source, axes, emit, merged, offset, stored_type, stride, template,
};
use crate::{Architecture, Launch, Operand, Problem, Slot, Solution};

pub(super) const LABEL: &str = "group_norm";
/// The size of the kernel's `Moments`.
const MOMENTS_BYTES: usize = 12;
const MOST_THREADS: usize = 512;
/// A smaller image stays in a cache, where one kernel that reads it group by group is as quick as three.
const LEAST_ELEMENTS: usize = 1 << 19;
/// Of an image that comes with its moments, four lanes merge those of this many pixels.
const MERGED_PIXELS: usize = 1024;

/// A fused reduction whose two reductions are a mean and the variance around it, and whose result's axes nest as images,
/// pixels, groups, and the channels of a group.
pub(crate) struct GroupNorm<'a> {
    problem: &'a Problem,
    op: &'a FusedReduce,
    architecture: &'a Architecture,
    /// The node that is normalised, its mean, and its variance.
    nodes: [NodeId; 3],
    /// The axes of images, of pixels, and of all channels.
    axes: [Vec<usize>; 3],
    groups: usize,
    /// The channels that a thread takes.
    width: usize,
}

fn mean_and_variance(op: &FusedReduce) -> Option<[NodeId; 3]> {
    let nodes = op.body.nodes();
    let [mean, variance] = &Vec::from_iter(nodes.iter().enumerate().filter_map(Total::of))[..] else {
        return None;
    };
    let Node::Binary(Binary::Mul, centred, other) = nodes[variance.operand].0 else { return None };
    let are_means =
        [mean, variance].iter().all(|total| total.kind == Reduction::Mean && total.sum_type() == DType::F32);
    let is_variance =
        centred == other && nodes[centred].0 == Node::Binary(Binary::Sub, mean.operand, mean.id);
    (are_means && is_variance && !op.collapse).then_some([mean.operand, mean.id, variance.id])
}

impl<'a> GroupNorm<'a> {
    pub fn of(problem: &'a Problem, op: &'a FusedReduce, architecture: &'a Architecture) -> Option<Self> {
        let (output, nodes) = (&problem.output, mean_and_variance(op)?);
        let mut order = output.shape().order();
        order.retain(|&axis| output.layout.lens[axis] > 1);
        let mut innermost = |is_reduced: bool| {
            let count = order.iter().rev().take_while(|axis| op.axes.contains(axis) == is_reduced).count();
            order.split_off(order.len() - count)
        };
        let [of_group, groups, pixels, images] = [true, false, true, false].map(&mut innermost);
        let channels = [&groups[..], &of_group].concat();
        let count = |picked: &[usize]| axes(&output.layout, picked.iter().copied()).elements();
        let width = problem.run_width(count(&channels), problem.inputs[0].dtype.size());
        let fits = order.is_empty()
            && !pixels.is_empty()
            && count(&channels) / width <= MOST_THREADS
            && output.layout.elements() < NARROW_INDEX_LIMIT
            && !output.varies_along(channels.iter().copied())
            && problem
                .operands()
                .all(|operand| merged(&axes(&operand.layout, channels.iter().copied())).lens.len() == 1);
        let groups = count(&groups);
        fits.then_some(Self {
            problem,
            op,
            architecture,
            nodes,
            axes: [images, pixels, channels],
            groups,
            width,
        })
    }

    /// Whether it is likely to beat the general kernels.
    pub fn is_favourite(&self) -> bool {
        self.problem.varies() || self.problem.output.layout.elements() >= LEAST_ELEMENTS
    }

    /// The channels of a group, if what is normalised is the first input as it stands: a dense image whose images, pixels
    /// and channels have these `counts`.
    pub fn channels_in_group(&self, counts: [usize; 3]) -> Option<usize> {
        let (nodes, input) = (self.op.body.nodes(), &self.problem.inputs[0]);
        let is_input = matches!(nodes[self.nodes[0]].0, Node::Cast(x) if nodes[x].0 == Node::Input(0));
        let is_dense = axes(&input.layout, self.axes.concat()).is_standard();
        (is_input && is_dense && self.counts() == counts).then_some(counts[2] / self.groups)
    }

    /// Its images, its pixels and its channels.
    fn layouts(&self, operand: &Operand) -> [Layout; 3] {
        self.axes.each_ref().map(|picked| merged(&axes(&operand.layout, picked.iter().copied())))
    }

    fn counts(&self) -> [usize; 3] {
        self.layouts(&self.problem.output).map(|layout| layout.elements())
    }

    fn threads(&self) -> usize {
        if self.counts()[2] / self.width > MOST_THREADS / 4 { MOST_THREADS } else { MOST_THREADS / 2 }
    }

    /// The access to a run of `operand`, and its offset for `image`, `pixel` and `channel`.
    fn place(&self, operand: &Operand) -> (Access, String) {
        let [images, pixels, channels] = self.layouts(operand);
        let step = channels.strides[0];
        let at = format!(
            "{} + {} + channel * {}",
            offset("image", &images),
            offset("pixel", &pixels),
            stride(step)
        );
        (Access::new(operand, self.width, step, &[&images, &pixels]), at)
    }

    /// Defines the structures of inputs that do and do not vary from pixel to pixel, and what the kernel does with them.
    fn write_functions(&self, source: &mut Source) -> Option<()> {
        let Self { problem, nodes: [value, mean, variance], width, .. } = *self;
        let is_of_pixel = |input: &Operand| self.layouts(input)[1].span() > 1;
        for (name, function, parameter, of_pixel) in
            [("OfPixel", "of_pixel", "int pixel, ", true), ("OfChannel", "of_channel", "", false)]
        {
            let (mut members, mut loads) = (String::new(), String::new());
            for (i, input) in
                problem.inputs.iter().enumerate().filter(|(_, input)| is_of_pixel(input) == of_pixel)
            {
                let (access, at) = self.place(input);
                members += &format!("    Vec<{}, {}> x{i};\n", stored_type(input.dtype)?, access.loaded());
                loads += &format!("        {},\n", access.load(&format!("buffers.x{i} + ({at})")));
            }
            emit!(source, "struct {name} {{\n{members}}};");
            emit!(
                source,
                "DEVICE {name} {function}(const Buffers& buffers, int image, {parameter}int channel) {{"
            );
            emit!(source, "    return {{\n{loads}    }};\n}}");
        }
        let element = |i: usize| {
            let holder = if is_of_pixel(&problem.inputs[i]) { "inputs" } else { "fixed" };
            self.place(&problem.inputs[i]).0.element(&format!("{holder}.x{i}"))
        };
        let (statements, inputs) = (
            Statements::new(&self.op.body, problem.fast_math),
            "const OfChannel& fixed, const OfPixel& inputs",
        );
        emit!(source, "DEVICE void normalised_values(float (&values)[KEPT], {inputs}) {{");
        emit!(
            source,
            "{} {{\n{}    values[i] = t{value};\n}}\n}}",
            each("KEPT"),
            statements.compute(value, &element)?
        );
        let (access, at) = self.place(&problem.output);
        emit!(
            source,
            "DEVICE void store_result(const Buffers& buffers, int image, int pixel, int channel, {inputs},"
        );
        emit!(source, "                         const float* r{mean}, const float* r{variance}) {{");
        source.line(statements.compute_run(width, &element)?);
        emit!(source, "{}\n}}", access.store(&format!("buffers.out + ({at})"), "results"));
        Some(())
    }

    /// The kernel of `stage`, for parts of `part_pixels`.
    fn launch(&self, stage: usize, part_pixels: usize) -> Option<Launch> {
        let (problem, [images, pixels, channels]) = (self.problem, self.counts());
        let mut source = Source::new(LABEL, self.architecture, problem.operands());
        let mut pointers = vec![
            Pointer::new("out", "Out", Slot::Output),
            Pointer::new("moments", "float", Slot::Workspace(0)),
        ];
        for (i, input) in problem.inputs.iter().enumerate() {
            pointers.push(Pointer::new(
                &format!("x{i}"),
                &format!("const {}", stored_type(input.dtype)?),
                Slot::Input(i),
            ));
        }
        source.alias("Out", problem.output.dtype)?;
        source.pointers(&pointers);
        let (threads, parts) = (self.threads(), pixels.div_ceil(part_pixels));
        source.sizes(&[
            ("THREADS", threads),
            ("CHANNELS", channels),
            ("GROUPS", self.groups),
            ("KEPT", self.width),
        ]);
        source.varying(&[
            ("IMAGES", images),
            ("PIXELS", pixels),
            ("PARTS", parts),
            ("PART_PIXELS", part_pixels),
        ]);
        emit!(
            source,
            "#define STAGE {stage}\n#define MOMENT_CHANNELS {}",
            problem.inputs[0].moment_channels()
        );
        self.write_functions(&mut source)?;
        source.line(template!("group_norm.cu"));
        let blocks = match stage {
            0 if problem.inputs[0].moments.is_some() => (4 * images * parts * self.groups).div_ceil(threads),
            1 => (images * self.groups).div_ceil(threads / self.architecture.wave()),
            _ => images * parts,
        };
        source.launch(blocks, threads, 0)
    }

    pub fn solution(&self) -> Option<Solution> {
        let [images, pixels, channels] = self.counts();
        // A block takes this many pixels in each turn of its loop.
        let turn = 4 * (self.threads() / (channels / self.width));
        let most_parts = (1024 / self.threads() * self.architecture.multiprocessors / images).max(1);
        let part_pixels = pixels.div_ceil(most_parts).next_multiple_of(turn);
        let merged_pixels = self.problem.inputs[0].moments.map_or(part_pixels, |_| MERGED_PIXELS);
        let stages = [(0, merged_pixels), (1, merged_pixels), (2, part_pixels.min(4 * turn))];
        Some(Solution {
            label: LABEL.into(),
            launches: stages
                .into_iter()
                .map(|(stage, pixels)| self.launch(stage, pixels))
                .collect::<Option<_>>()?,
            workspace: images * self.groups * (1 + pixels.div_ceil(merged_pixels)) * MOMENTS_BYTES,
            ..Solution::default()
        })
    }
}
