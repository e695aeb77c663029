use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use migraphx_cpu_kernels::{Caller, Cpus, Isa, MAX_THREADS, parallel_for};

fn each_task_runs_once(threads: usize, tasks: usize) {
    let runs: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let busy: Vec<AtomicBool> = (0..threads).map(|_| AtomicBool::new(false)).collect();
    parallel_for(threads, tasks, &|task, thread| {
        assert!(!busy[thread].swap(true, SeqCst));
        runs[task].fetch_add(1, SeqCst);
        busy[thread].store(false, SeqCst);
    });
    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
}

/// Whether a worker joins some job. Other tests may have the cores, so it keeps trying.
fn a_worker_helps() -> bool {
    let (helped, deadline) = (AtomicBool::new(false), Instant::now() + Duration::from_secs(60));
    while !helped.load(SeqCst) && Instant::now() < deadline {
        parallel_for(2, 4, &|_, thread| {
            helped.fetch_or(thread != 0, SeqCst);
            std::thread::sleep(Duration::from_millis(1));
        });
    }
    helped.into_inner()
}

#[test]
fn concurrent_callers_each_get_all_their_tasks() {
    std::thread::scope(|scope| {
        for caller in 0..4 {
            scope.spawn(move || {
                (0..3000).for_each(|round| each_task_runs_once(1 + (caller + round) % 5, round % 41))
            });
        }
    });
}

#[test]
fn two_callers_both_get_help_and_neither_gets_over_half() {
    let (registered, helped) = (Barrier::new(2), [const { AtomicBool::new(false) }; 2]);
    let deadline = Instant::now() + Duration::from_secs(60);
    let call = |caller: usize| {
        let _caller = Caller::register();
        registered.wait();
        let highest = AtomicUsize::new(0);
        // Neither job can end until each has had a worker, so both are open at once.
        parallel_for(MAX_THREADS, MAX_THREADS, &|_, thread| {
            highest.fetch_max(thread, SeqCst);
            helped[caller].fetch_or(thread != 0, SeqCst);
            while !helped.iter().all(|helped| helped.load(SeqCst)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        highest.into_inner()
    };
    let highest = std::thread::scope(|scope| {
        let other = scope.spawn(|| call(1));
        [call(0), other.join().unwrap()]
    });
    assert!(highest.iter().all(|thread| (1..MAX_THREADS / 2).contains(thread)), "{highest:?}");
}

#[test]
fn a_task_may_start_a_job() {
    parallel_for(3, 6, &|_, _| each_task_runs_once(3, 10));
}

#[test]
fn workers_wake_from_sleep() {
    assert!(a_worker_helps());
    std::thread::sleep(Duration::from_millis(50));
    assert!(a_worker_helps());
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
    assert!(std::panic::catch_unwind(|| parallel_for(3, 9, &|task, _| assert_ne!(task, 7))).is_err());
    each_task_runs_once(3, 50);
    assert!(a_worker_helps());
}

#[test]
fn a_forked_child_gets_workers_of_its_own() {
    assert!(a_worker_helps());
    let mut status = -1;
    // SAFETY: the child uses only the pool and then exits at once.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!a_worker_helps())),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    assert_eq!(status, 0);
}

#[test]
fn settings_are_checked() {
    for isa in Isa::available() {
        assert_eq!(Cpus::from_settings(Some(isa.name()), Some("5")), Ok(Cpus { isa, threads: 5 }));
    }
    assert!(Cpus::from_settings(Some("mmx"), None).unwrap_err().contains("MIGRAPHX_CPU_ISA"));
    for threads in ["0", "many", "100000"] {
        assert!(Cpus::from_settings(None, Some(threads)).unwrap_err().contains("MIGRAPHX_CPU_THREADS"));
    }
}
