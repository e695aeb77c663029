//! The process's thread pool.
//!
//! A job is a numbered list of tasks. Each thread starts on its own contiguous share, so that it
//! meets the same data from one kernel to the next, and then takes tasks from the others' shares.
//! The caller works too and never waits for a worker that has not started, so a sleeping or
//! descheduled worker costs only its help. A caller that finds the pool taken runs its job alone.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::host::cpus::MAX_THREADS;

/// How long an idle worker polls before it sleeps: longer than the gaps inside a run.
const SPIN_TIME: Duration = Duration::from_micros(1000);
/// Polls between two offers of the processor to other threads.
const POLLS_PER_YIELD: u32 = 1024;

/// `Pool::state` holds a job number, whether that job may be joined, and how many workers are in it.
const NEXT_JOB: u64 = 1 << 32;
const OPEN: u64 = 1 << 31;
const JOINED: u64 = OPEN - 1;

type Body<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Keeps a value on cache lines of its own.
#[repr(align(128))]
#[derive(Default)]
struct Padded<T>(T);

#[derive(Clone, Copy)]
struct Job {
    body: &'static Body<'static>,
    tasks: usize,
    threads: usize,
}

#[repr(C, align(128))]
struct Pool {
    state: AtomicU64,
    /// Written by the holder of `workers` while no job is open or joined.
    job: UnsafeCell<Job>,
    panicked: AtomicBool,
    /// The next task of each thread's share.
    cursors: [Padded<AtomicUsize>; MAX_THREADS],
    asleep: [AtomicBool; MAX_THREADS],
    /// Held for the length of a job. Worker `i` is thread `i + 1`.
    workers: Padded<Mutex<Vec<Thread>>>,
}

// SAFETY: `job` is written only while no other thread may read it; the other fields synchronise themselves.
unsafe impl Sync for Pool {}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

/// Calls `body(task, thread)` for every task below `tasks`. `thread` is below `threads`, and no two
/// calls that overlap in time have the same one.
pub fn parallel_for(threads: usize, tasks: usize, body: &Body<'_>) {
    let threads = threads.min(tasks).min(MAX_THREADS);
    if threads <= 1 || !Pool::global().try_run(threads, tasks, body) {
        for task in 0..tasks {
            body(task, 0);
        }
    }
}

fn relax(polls: &mut u32) {
    *polls = polls.wrapping_add(1);
    if polls.is_multiple_of(POLLS_PER_YIELD) { thread::yield_now() } else { std::hint::spin_loop() }
}

impl Pool {
    fn global() -> &'static Pool {
        /// A forked child has none of the workers, so it starts a pool of its own.
        extern "C" fn forget_pool() {
            POOL.store(std::ptr::null_mut(), Relaxed);
        }

        if POOL.load(Acquire).is_null() {
            let fresh = Box::into_raw(Box::new(Pool {
                state: AtomicU64::new(0),
                job: UnsafeCell::new(Job { body: &|_, _| (), tasks: 0, threads: 0 }),
                panicked: AtomicBool::new(false),
                cursors: std::array::from_fn(|_| Padded::default()),
                asleep: std::array::from_fn(|_| AtomicBool::new(false)),
                workers: Padded::default(),
            }));
            migraphx_system::libraries::keep_loaded();
            // SAFETY: the handler only stores to an atomic, and a pool that lost the race was never shared.
            unsafe {
                migraphx_system::process::after_fork(forget_pool);
                if POOL.compare_exchange(std::ptr::null_mut(), fresh, SeqCst, SeqCst).is_err() {
                    drop(Box::from_raw(fresh));
                }
            }
        }
        // SAFETY: a published pool is never freed.
        unsafe { &*POOL.load(Acquire) }
    }

    /// Returns false, having done nothing, if another job is running.
    fn try_run(&'static self, threads: usize, tasks: usize, body: &Body<'_>) -> bool {
        let mut workers = match self.workers.0.try_lock() {
            Ok(workers) => workers,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        while workers.len() + 1 < threads {
            let index = workers.len() + 1;
            let builder = thread::Builder::new().name(format!("migraphx-cpu-{index}"));
            // Where no thread can be started, the others take its share.
            let Ok(handle) = builder.spawn(move || self.serve(index)) else { break };
            workers.push(handle.thread().clone());
        }

        // SAFETY: the job is closed and every worker has left it before this function returns.
        let body = unsafe { std::mem::transmute::<&Body<'_>, &'static Body<'static>>(body) };
        let job = Job { body, tasks, threads };
        for (share, cursor) in self.cursors[..threads].iter().enumerate() {
            cursor.0.store(share * tasks / threads, Relaxed);
        }
        // SAFETY: no job is open, so no worker reads the cell, and the lock excludes other callers.
        unsafe { *self.job.get() = job };
        self.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        for (worker, asleep) in workers.iter().zip(&self.asleep[1..threads]) {
            if asleep.load(SeqCst) && asleep.swap(false, SeqCst) {
                worker.unpark();
            }
        }

        self.work(job, 0);
        let mut polls = 0;
        let mut state = self.state.fetch_and(!OPEN, SeqCst);
        while state & JOINED != 0 {
            relax(&mut polls);
            state = self.state.load(Acquire);
        }
        if self.panicked.load(Relaxed) {
            self.panicked.store(false, Relaxed);
            panic!("a CPU kernel task panicked");
        }
        true
    }

    fn work(&self, job: Job, thread: usize) {
        let drain_shares = || {
            for share in (thread..job.threads).chain(0..thread) {
                let (cursor, end) = (&self.cursors[share].0, (share + 1) * job.tasks / job.threads);
                while cursor.load(Relaxed) < end {
                    let task = cursor.fetch_add(1, Relaxed);
                    if task < end {
                        (job.body)(task, thread);
                    }
                }
            }
        };
        if catch_unwind(AssertUnwindSafe(drain_shares)).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }

    fn serve(&self, thread: usize) {
        let mut last_job = u64::MAX;
        let mut last_worked = Instant::now();
        let mut polls = 0;
        let is_new = |state: u64, last_job: u64| state & OPEN != 0 && state / NEXT_JOB != last_job;
        loop {
            if is_new(self.state.load(Relaxed), last_job) {
                let state = self.state.fetch_add(1, Acquire);
                let mut has_worked = false;
                if is_new(state, last_job) {
                    last_job = state / NEXT_JOB;
                    // SAFETY: the job was open when this worker joined, so the cell stays as it is until it leaves.
                    let job = unsafe { *self.job.get() };
                    if thread < job.threads {
                        self.work(job, thread);
                        has_worked = true;
                    }
                }
                self.state.fetch_sub(1, Release);
                if has_worked {
                    last_worked = Instant::now();
                    continue;
                }
            }
            relax(&mut polls);
            if polls.is_multiple_of(POLLS_PER_YIELD) && last_worked.elapsed() > SPIN_TIME {
                self.asleep[thread].store(true, SeqCst);
                if !is_new(self.state.load(SeqCst), last_job) {
                    thread::park();
                    last_worked = Instant::now();
                }
                self.asleep[thread].store(false, SeqCst);
            }
        }
    }
}
