//! Memory plans share scratch memory, but never between values that are alive together.

use migraphx_ir::op::{Concat, ScatterNd};
use migraphx_ir::{Binary, Builder, Class, DType, InsId, Module, Shape, Unary};
use migraphx_runtime::{Footprint, MemoryPlan, MemoryPlanner, Place};

fn plan(module: &Module, workspace: impl Fn(InsId) -> usize) -> MemoryPlan {
    MemoryPlanner::new(module).unwrap().plan(|id| Footprint::of(module, id, workspace(id))).unwrap()
}

fn random_module(mut state: u64) -> Module {
    let mut module = Module::new("main");
    let mut values = vec![module.add_parameter("x", Shape::of(DType::F32, &[3, 50])).unwrap()];
    let mut draw = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    for _ in 0..30 {
        let [a, b] = [values[draw(values.len())], values[draw(values.len())]];
        let value = match draw(3) {
            0 => module.add(Concat { axis: 0 }, &[a, b]),
            1 => module.transpose(a, &[1, 0]).and_then(|view| module.transpose(view, &[1, 0])),
            _ => module.add(Unary::Exp, &[a]),
        };
        values.push(value.unwrap());
    }
    let result = module.add(Concat { axis: 0 }, &[values[0], values[30], values[15]]).unwrap();
    module.add_return(&[result]).unwrap();
    module
}

#[test]
fn no_value_is_overwritten_before_its_last_read() {
    for module in (0..200).map(random_module) {
        let workspace = |id: InsId| id.index() % 3 * 300;
        let plan = plan(&module, workspace);
        let span = |id: InsId| {
            let location = plan.location(id);
            let len = if location.place == Place::Arena { module[id].shape.bytes().unwrap() } else { 0 };
            location.offset..location.offset + len
        };
        let owner = |mut id: InsId| {
            while module[id].op.class() == Class::View {
                id = module[id].inputs[0];
            }
            id
        };
        // Each byte holds the instruction that last wrote it.
        let mut arena = vec![None; plan.arena_bytes()];
        for (id, instruction) in
            module.iter().filter(|(_, ins)| !matches!(ins.op.class(), Class::View | Class::Builtin))
        {
            arena[span(id)].fill(Some(id));
            arena[plan.workspace(id)..][..workspace(id)].fill(None);
            for &value in instruction.inputs.iter().chain([&id]) {
                assert!(arena[span(value)].iter().all(|&byte| byte == Some(owner(value))), "{module:?}");
            }
        }
    }
}

#[test]
fn a_chain_needs_two_buffers_and_writes_its_result_in_place() {
    let mut module = Module::new("main");
    let x = module.add_parameter("x", Shape::of(DType::F32, &[1024])).unwrap();
    let result = (0..20).fold(x, |value, _| module.add(Unary::Exp, &[value]).unwrap());
    module.add_return(&[result]).unwrap();
    let plan = plan(&module, |_| 0);
    assert_eq!((plan.arena_bytes(), plan.location(result).place), (2 * 4096, Place::Output(0)));
}

/// Two scatters into `x`, the second into the result of the first. With `rereads`, each old value is read again.
fn updates(rereads: bool) -> (Module, [InsId; 2]) {
    let mut module = Module::new("main");
    let x = module.add_parameter("x", Shape::of(DType::F32, &[64])).unwrap();
    let indices = module.add_parameter("indices", Shape::of(DType::I64, &[1, 1])).unwrap();
    let values = module.add_parameter("values", Shape::of(DType::F32, &[1])).unwrap();
    let first = module.add(ScatterNd { combine: None }, &[x, indices, values]).unwrap();
    let second = module.add(ScatterNd { combine: None }, &[first, indices, values]).unwrap();
    let mut results = vec![second];
    if rereads {
        results.push(module.add(Binary::Add, &[x, first]).unwrap());
    }
    module.add_return(&results).unwrap();
    (module, [first, second])
}

#[test]
fn an_update_takes_the_place_of_an_input_that_nothing_else_reads() {
    let (module, [first, second]) = updates(false);
    assert_eq!(MemoryPlanner::new(&module).unwrap().updated_inputs(), [Some(0)]);
    let shared = plan(&module, |_| 0);
    assert_eq!((shared.location(first), shared.arena_bytes()), (shared.location(second), 0));

    let (module, [first, second]) = updates(true);
    assert_eq!(MemoryPlanner::new(&module).unwrap().updated_inputs(), [None, None]);
    assert_ne!(plan(&module, |_| 0).location(first), plan(&module, |_| 0).location(second));
}

#[test]
fn one_layout_serves_all_sizes_within_its_bounds() {
    let module = random_module(1);
    let mut planner = MemoryPlanner::new(&module).unwrap();
    let mut offsets = |bytes: usize| {
        let plan = planner.plan(|_| Ok(Footprint { bytes, ..Footprint::default() })).unwrap();
        (plan.arena_bytes(), Vec::from_iter(module.ids().map(|id| plan.location(id))))
    };
    let (small, grown) = (offsets(1000), offsets(5000));
    assert!(grown.0 > small.0 && [1, 4000, 8192].into_iter().all(|bytes| offsets(bytes) == grown));
    assert!(offsets(8193).0 > grown.0);
}
