use std::time::Duration;

use migraphx_cpu::Isa;
use migraphx_ir::op::{
    Attention, Concat, Convolution, Dot, Gather, Multibroadcast, Pooling, PoolingMode, Slice, Transpose,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Result, Tensor, Unary};
use migraphx_runtime::{Kernel, Observer};

use crate::support::{Case, run};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

fn broadcast(case: &mut Case, id: InsId, dims: Vec<Dim>) -> InsId {
    case.add(Multibroadcast { out_lens: dims, ..Default::default() }, &[id])
}

fn convolve(case: &mut Case, x: InsId, lens: [usize; 4], stride: usize, group: usize) -> InsId {
    let dtype = case.module.dtype_of(x);
    let (filters, bias) = (case.weights(dtype, &lens), case.weights(dtype, &[lens[0], 1, 1]));
    let convolution =
        Convolution { padding: vec![lens[2] / 2; 2], stride: vec![stride; 2], group, ..Default::default() };
    let sums = case.add(convolution, &[x, filters]);
    let bias = broadcast(case, bias, case.module.dims_of(sums));
    let biased = case.add(Binary::Add, &[sums, bias]);
    case.add(Unary::Relu, &[biased])
}

fn uses(kernels: &[Kernel], name: &str) -> bool {
    kernels.contains(&Kernel::Native(name.into()))
}

/// Expands `x`, filters each channel by itself, and projects the result.
fn inverted_residual(
    case: &mut Case,
    x: InsId,
    [outer, inner]: [usize; 2],
    side: usize,
    stride: usize,
) -> [InsId; 3] {
    let expanded = convolve(case, x, [inner, outer, 1, 1], 1, 1);
    let filtered = convolve(case, expanded, [inner, 1, side, side], stride, inner);
    let projected = convolve(case, filtered, [outer, inner, 1, 1], 1, 1);
    [expanded, filtered, if stride == 1 { case.add(Binary::Add, &[projected, x]) } else { projected }]
}

#[test]
fn depthwise_convolutions_of_large_images_run_with_their_neighbours() {
    for (batch, side, stride) in [(1, 3, 1), (1, 3, 2), (3, 5, 1), (2, 7, 3)] {
        let mut case = Case::new();
        let image = case.input(DType::F32, &[batch, 4, 1201 / batch, 23]);
        // Its input is scratch memory that dies in the chain, where the chain's result must not lie.
        let stem = convolve(&mut case, image, [4, 4, 3, 3], 1, 1);
        let [.., block] = inverted_residual(&mut case, stem, [4, 41], side, stride);
        let result = case.add(Pooling { lengths: vec![1, 2], ..Default::default() }, &[block]);
        let kernels = case.returning(&[result]).check();
        let chained =
            kernels.iter().filter(|&kernel| *kernel == Kernel::Native("cpu::convolution_chain".into()));
        assert_eq!(chained.count(), 3, "{kernels:?}");
    }
}

#[test]
fn a_result_that_is_read_elsewhere_ends_a_chain() {
    let mut case = Case::new();
    let image = case.input(DType::F32, &[1, 3, 2401, 45]);
    let stem = convolve(&mut case, image, [40, 3, 3, 3], 2, 1);
    let filtered = convolve(&mut case, stem, [40, 1, 3, 3], 1, 40);
    let projected = convolve(&mut case, filtered, [4, 40, 1, 1], 1, 1);
    let kernels = case.returning(&[projected, filtered]).check();
    assert!(uses(&kernels, "cpu::convolution_chain") && uses(&kernels, "cpu::convolution"), "{kernels:?}");
}

#[test]
fn an_observer_can_see_the_results_inside_a_chain() {
    #[derive(Default)]
    struct Totals {
        wants_results: bool,
        seen: Vec<(InsId, Option<f64>)>,
    }
    impl Observer for Totals {
        fn wants_result(&self, _: InsId) -> bool {
            self.wants_results
        }

        fn observe(&mut self, id: InsId, _: Duration, result: Option<&Tensor>) -> Result<()> {
            self.seen.push((id, result.map(|result| result.to_f64().unwrap().iter().sum())));
            Ok(())
        }
    }
    let mut case = Case::new();
    let image = case.input(DType::F32, &[1, 4, 1201, 23]);
    let layers = inverted_residual(&mut case, image, [4, 41], 3, 2);
    let expected =
        Case { module: case.module.clone(), arguments: case.arguments.clone() }.returning(&layers).expected();
    let case = case.returning(&layers[2..]);
    let (_, plan) = case.compile(Isa::select(None).unwrap());
    let [timed, traced] = [false, true].map(|wants_results| {
        let mut totals = Totals { wants_results, ..Default::default() };
        run(&*plan, &case.arguments, Some(&mut totals)).unwrap();
        totals
            .seen
            .retain(|&(id, _)| plan.kernel(id) == Some(Kernel::Native("cpu::convolution_chain".into())));
        totals.seen
    });
    assert_eq!((timed.len(), traced.len()), (3, 3));
    for ((timed, traced), expected) in timed.iter().zip(&traced).zip(expected) {
        let total: f64 = expected.to_f64().unwrap().iter().sum();
        assert_eq!(timed.0, traced.0);
        assert!((traced.1.unwrap() - total).abs() < 1e-5 * total, "{traced:?} for {total}");
    }
}

#[test]
fn a_convolutional_network() {
    for dtype in FLOATS {
        let mut case = Case::new();
        let image = case.input(dtype, &[2, 3, 45, 41]);
        let stem = convolve(&mut case, image, [40, 3, 5, 5], 2, 1);
        let square = convolve(&mut case, stem, [40, 40, 3, 3], 1, 1);
        let sum = case.add(Binary::Add, &[square, stem]);
        let pooled = case.add(
            Pooling {
                mode: PoolingMode::Max,
                lengths: vec![2, 2],
                ceil_mode: true,
                stride: vec![2, 2],
                ..Default::default()
            },
            &[sum],
        );
        let depthwise = convolve(&mut case, pooled, [40, 1, 3, 3], 1, 40);
        let grouped = convolve(&mut case, depthwise, [6, 20, 1, 1], 1, 2);
        let averaged = case.add(
            Pooling {
                lengths: vec![3, 3],
                padding: vec![1, 0],
                stride: vec![2, 2],
                ceil_mode: true,
                count_include_pad: true,
                ..Default::default()
            },
            &[grouped],
        );
        let kernels = case.returning(&[averaged, stem]).check();
        let floats = ["cpu::convolution", "cpu::winograd_convolution"];
        let direct = floats.into_iter().filter(|_| !uses(&kernels, "cpu::bf16_convolution"));
        for name in direct.chain(["cpu::depthwise_convolution", "cpu::pooling"]) {
            assert!(uses(&kernels, name), "{name} is not among {kernels:?}");
        }
    }
}

#[test]
fn attention_and_batched_products() {
    for dtype in FLOATS {
        let mut case = Case::new();
        let [q, k, v, mask] = [&[2, 3, 9, 8][..], &[2, 3, 21, 8], &[2, 3, 21, 5], &[2, 1, 1, 21]]
            .map(|lens| case.input(dtype, lens));
        let mask = broadcast(&mut case, mask, [2, 3, 9, 21].map(Dim::from).to_vec());
        let mixed = case.add(Attention { scale: 0.3, ..Default::default() }, &[q, k, v, mask]);
        let weights = case.weights(dtype, &[5, 70]);
        let weights = broadcast(&mut case, weights, [2, 3, 5, 70].map(Dim::from).to_vec());
        let projected = case.add(Dot, &[mixed, weights]);
        let keys = case.add(Transpose { permutation: vec![0, 1, 3, 2] }, &[k]);
        let results = [case.add(Unary::Gelu, &[projected]), case.add(Dot, &[q, keys])];
        assert!(uses(&case.returning(&results).check(), "cpu::attention"));
    }
}

/// An embedding that is also the output projection and, if `reads_plainly`, is sliced too.
fn tied_embedding(dtype: DType, reads_plainly: bool) -> Case {
    let mut case = Case::new();
    let table = case.weights(dtype, &[150, 48]);
    let tokens = case.argument(migraphx_ir::Tensor::from_slice(&[4], &[149i64, 0, -70, 64]).unwrap());
    let embedded = case.add(Gather { axis: 0 }, &[table, tokens]);
    let projection = case.add(Transpose { permutation: vec![1, 0] }, &[table]);
    let mut results = vec![case.add(Dot, &[embedded, projection])];
    if reads_plainly {
        let rows =
            case.add(Slice { axes: vec![0], starts: vec![Dim::from(0)], ends: vec![Dim::from(4)] }, &[table]);
        results.extend([case.add(Binary::Mul, &[embedded, rows]), table]);
    }
    case.returning(&results)
}

#[test]
fn tied_weights_are_held_once_and_can_be_fetched() {
    for dtype in FLOATS {
        tied_embedding(dtype, true).check();
        let case = tied_embedding(dtype, false);
        case.check();
        for isa in Isa::available() {
            let (mut module, _) = case.compile(isa);
            let literals: Vec<_> = module
                .iter()
                .filter_map(|(_, ins)| if let Op::Literal(literal) = &ins.op { Some(literal) } else { None })
                .collect();
            assert!(!literals.is_empty() && literals.iter().all(|literal| literal.host().is_none()));
            module.restore_literals().unwrap();
            let restored = Case { module, arguments: case.arguments.clone() };
            assert_eq!(restored.expected()[0].to_f64().unwrap(), case.expected()[0].to_f64().unwrap());
        }
    }
}

#[test]
fn half_values_pass_between_every_kind_of_kernel() {
    for dtype in FLOATS {
        let mut case = Case::new();
        let (x, weights) = (case.input(dtype, &[20, 30]), case.weights(dtype, &[30, 30]));
        let positions = case.argument(migraphx_ir::Tensor::from_slice(&[3], &[4i64, 0, 19]).unwrap());
        let first = case.add(Dot, &[x, weights]);
        let bounds = |at: usize| vec![Dim::from(at)];
        let tail = case.add(Slice { axes: vec![0], starts: bounds(7), ends: bounds(20) }, &[first]);
        let joined = case.add(Concat { axis: 0 }, &[tail, x, weights]);
        let second = case.add(Dot, &[joined, weights]);
        let picked = case.add(Gather { axis: 0 }, &[second, positions]);
        let third = case.add(Dot, &[picked, weights]);
        case.returning(&[third]).check();
    }
}
