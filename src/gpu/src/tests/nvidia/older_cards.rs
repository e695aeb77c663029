//! The kernels of cards with fewer instructions and less shared memory than Hopper.

use std::process::{Command, Stdio};

use migraphx_gpu_codegen::{Solution, solutions};
use migraphx_ir::op::Attention;
use migraphx_ir::{DType, Shape};
use migraphx_runtime::CompileOptions;

use crate::GpuBackend;
use crate::driver::cuda;
use crate::settings::Settings;
use crate::tests::cases::Case;
use crate::tests::kernels::{CLASSES, card, failures_of, generic, is_on_tensor_cores, problem_of, selection};

const CAPABILITIES: [u32; 3] = [75, 86, 80];
/// Set for a copy of the test that runs a share of the cases: its number, and how many copies there are.
const WORKER: &str = "OLDER_CARDS_WORKER";

/// Runs the cases that fall to `worker`, prints a line for each card and class, and gives the failures.
fn run_share(worker: usize, workers: usize) -> Vec<String> {
    let backends = CAPABILITIES.map(|capability| {
        let gpu = cuda::open_as(&card(capability)).unwrap();
        GpuBackend::on(gpu, &CompileOptions::default(), Settings::default()).unwrap()
    });
    let (mut failures, mut counter) = (Vec::new(), 0);
    for (class, cases) in CLASSES {
        let cases = cases();
        for (turn, backend) in backends.iter().enumerate() {
            let architecture = backend.program.gpu.architecture();
            let takes_turn = |number: usize| number % (2 * backends.len()) == turn;
            // The cards take half of the cases in turn. Beyond those, Turing gets all that runs on its tensor cores,
            // whose instructions are its own, and each card gets attention, which depends on its shared memory.
            let is_due = |number: usize, solution: &Solution| {
                takes_turn(number)
                    || (architecture.capability == 75 && is_on_tensor_cores(solution))
                    || solution.label.starts_with("attention_mma")
            };
            let takes_first =
                |number: usize, first: &Solution| is_on_tensor_cores(first) || takes_turn(number);
            let selected = selection(&cases, architecture, takes_first);
            let (ran, earlier_failures) = (std::cell::Cell::new(0), failures.len());
            for (number, (case, mut chosen)) in cases.iter().zip(selected).enumerate() {
                chosen.retain(|solution| solution.library.is_none() && is_due(number, solution));
                counter += usize::from(!chosen.is_empty());
                if chosen.is_empty() || counter % workers != worker {
                    continue;
                }
                // The size of a head decides how attention's stages fit, which its label does not show.
                let all_generic = generic(&problem_of(case), architecture).into_iter();
                chosen.extend(all_generic.filter(|solution| solution.label.starts_with("attention_mma")));
                let is_wanted = |solution: &Solution| {
                    let is_chosen = chosen.iter().any(|one| one.label == solution.label);
                    ran.set(ran.get() + usize::from(is_chosen));
                    is_chosen
                };
                let found = failures_of(backend, case, is_wanted).unwrap_or_else(|why| vec![why.to_string()]);
                failures.extend(found.iter().map(|why| format!("{} {why}", architecture.name())));
            }
            failures[earlier_failures..].iter().for_each(|failure| eprintln!("wrong: {failure}"));
            println!("ran: {} {class} {}", architecture.name(), ran.get());
        }
    }
    eprintln!("worker {worker} is done, with {} failures", failures.len());
    failures
}

/// The driver translates each kernel's PTX for the card that is present. It does one at a time, so the work is shared
/// among processes.
#[test]
#[ignore = "needs a GPU"]
fn kernels_of_older_cards_agree_with_the_reference() {
    if let Some((worker, workers)) = std::env::var(WORKER).unwrap_or_default().split_once('/') {
        return assert!(run_share(worker.parse().unwrap(), workers.parse().unwrap()).is_empty());
    }
    let workers = std::thread::available_parallelism().unwrap().get().min(16);
    let start = |worker: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["kernels_of_older_cards", "--ignored", "--nocapture"]).stdout(Stdio::piped());
        command.env(WORKER, format!("{worker}/{workers}")).spawn().unwrap()
    };
    let (mut printed, mut has_passed) = (String::new(), true);
    for copy in Vec::from_iter((0..workers).map(start)) {
        let output = copy.wait_with_output().unwrap();
        printed += &String::from_utf8_lossy(&output.stdout);
        has_passed &= output.status.success();
    }
    for capability in CAPABILITIES {
        let counts = Vec::from_iter(CLASSES.iter().map(|(class, _)| {
            let start = format!("ran: sm_{capability} {class} ");
            let counts = printed.lines().filter_map(|line| line.split_once(&start)?.1.parse::<usize>().ok());
            (class, counts.sum::<usize>())
        }));
        println!("solutions run for sm_{capability}: {counts:?}");
        has_passed &= counts.iter().all(|&(_, count)| count > 0);
    }
    assert!(
        has_passed,
        "{}",
        Vec::from_iter(printed.lines().filter(|line| !line.starts_with("ran: "))).join("\n")
    );
}

#[test]
fn attention_stays_on_tensor_cores_within_each_cards_shared_memory() {
    for (capability, widest) in [(75, 192), (80, 256), (86, 256), (89, 256), (120, 256)] {
        for depth in [64, 80, 96, 128, 160, 192, 256].into_iter().filter(|&depth| depth <= widest) {
            let heads = vec![Shape::of(DType::F16, &[1, 2, 300, depth]); 3];
            let (problem, card) = (problem_of(&Case::new(Attention::default(), &heads)), card(capability));
            for first in [&solutions(&problem, &card, 2)[0], &generic(&problem, &card)[0]] {
                assert!(is_on_tensor_cores(first), "sm_{capability}, heads of {depth}: {}", first.label);
                assert!(first.launches[0].shared_bytes <= card.shared_bytes);
            }
        }
    }
}
