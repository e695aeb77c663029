use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use migraphx_cpu::Isa;
use migraphx_ir::op::{Determinant, Dot, Softmax};
use migraphx_ir::{DType, InsId, Result, Tensor};
use migraphx_runtime::{Kernel, Observer};

use crate::support::{Case, assert_matches, noise, run};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn layers(dtype: DType, count: usize) -> Case {
    let mut case = Case::new();
    let mut x = case.input(dtype, &[70, 90]);
    for _ in 0..count {
        let weights = case.weights(dtype, &[90, 90]);
        x = case.add(Dot, &[x, weights]);
        x = case.add(Softmax { axis: 1 }, &[x]);
    }
    case.returning(&[x])
}

struct Recorder(Vec<(InsId, Tensor)>);
impl Observer for Recorder {
    fn wants_result(&self, _: InsId) -> bool {
        true
    }

    fn observe(&mut self, id: InsId, _: Duration, result: Option<&Tensor>) -> Result<()> {
        self.0.push((id, result.unwrap().copy_as(result.unwrap().shape())?));
        Ok(())
    }
}

fn best_isa() -> Isa {
    Isa::select(None).unwrap()
}

#[test]
fn many_threads_run_one_plan() {
    let case = layers(DType::F32, 2);
    let (_, plan) = case.compile(best_isa());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (case, plan) = (&case, &plan);
            scope.spawn(move || {
                let own = Case {
                    module: case.module.clone(),
                    arguments: vec![noise(case.arguments[0].shape().clone(), 100 + seed)],
                };
                let expected = own.expected();
                for _ in 0..30 {
                    assert_matches(&run(&**plan, &own.arguments, None).unwrap()[0], &expected[0], "");
                }
            });
        }
    });
}

#[test]
fn a_repeat_run_allocates_only_its_results() {
    let allocations = [1, 12].map(|count| {
        let case = layers(DType::F16, count);
        let (_, plan) = case.compile(best_isa());
        let count = || {
            let before = ALLOCATIONS.get();
            run(&*plan, &case.arguments, None).unwrap();
            ALLOCATIONS.get() - before
        };
        (0..10).map(|_| count()).min().unwrap()
    });
    assert!(allocations[0] == allocations[1] && allocations[0] <= 5, "{allocations:?}");
}

#[test]
fn an_observer_sees_every_kernel_and_fallbacks_are_reported() {
    let mut case = Case::new();
    let matrices = case.input(DType::F64, &[5, 3, 3]);
    let determinants = case.add(Determinant, &[matrices]);
    let shares = case.add(Softmax { axis: 0 }, &[determinants]);
    let (case, mut recorder) = (case.returning(&[shares]), Recorder(Vec::new()));
    let (_, plan) = case.compile(best_isa());
    let results = run(&*plan, &case.arguments, Some(&mut recorder)).unwrap();
    assert_matches(&results[0], &case.expected()[0], "");
    let kernels: Vec<_> = recorder.0.iter().map(|&(id, _)| plan.kernel(id).unwrap()).collect();
    assert_eq!(kernels, [Kernel::Fallback, Kernel::Native("cpu::reduce".into())]);
    assert_eq!(recorder.0[1].1.to_f64().unwrap(), results[0].to_f64().unwrap());
}

#[test]
fn an_observer_sees_half_values_in_their_own_type() {
    let (case, mut recorder) = (layers(DType::F16, 2), Recorder(Vec::new()));
    let (module, plan) = case.compile(best_isa());
    run(&*plan, &case.arguments, Some(&mut recorder)).unwrap();
    let mut seen = recorder.0.iter().peekable();
    let mut compare = |id, expected: &Tensor| {
        if let Some((_, got)) = seen.next_if(|(at, _)| *at == id) {
            assert_eq!(got.dtype(), DType::F16);
            assert_matches(got, expected, "");
        }
        Ok(())
    };
    migraphx_reference::run(&module, &case.arguments, &mut compare).unwrap();
    assert!(recorder.0.len() > 1 && seen.len() == 0);
}
