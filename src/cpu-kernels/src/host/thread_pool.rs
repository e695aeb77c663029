//! The process's thread pool.
//!
//! A job is a numbered list of tasks. Each thread starts on its own contiguous share, so that it
//! meets the same data from one kernel to the next, and then takes tasks from the others' shares.
//! The caller works too and never waits for a worker that has not started, so a sleeping or
//! descheduled worker costs only its help.
//!
//! Callers that run at once each have a queue for their jobs, and an equal part of the workers.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;

use crate::host::cpus::{MAX_THREADS, usable_cores};
use crate::walk::share;

/// How long an idle worker polls before it sleeps: longer than the gaps inside a run.
const SPIN_TIME: Duration = Duration::from_micros(1000);
/// Polls between two offers of the processor to other threads.
const POLLS_PER_YIELD: u32 = 1024;
/// One for each bit of `Pool::callers`. Any further caller works alone.
const QUEUES: usize = u64::BITS as usize;

/// `Queue::state` holds a job number, whether that job may be joined, and how many workers are in it.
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
    /// The caller is thread 0, and this worker is thread 1.
    first_worker: usize,
    threads: usize,
}

/// Where one caller offers its jobs, one at a time.
#[repr(C, align(128))]
struct Queue {
    state: AtomicU64,
    /// Written by the queue's caller while no job is open.
    job: UnsafeCell<Job>,
    panicked: AtomicBool,
    /// The next task of each thread's share.
    cursors: [Padded<AtomicUsize>; MAX_THREADS],
}

// SAFETY: `job` is written only while no other thread may read it; the other fields synchronise themselves.
unsafe impl Sync for Queue {}

#[derive(Default)]
#[repr(align(128))]
struct Worker {
    /// The queue that it watches.
    queue: AtomicUsize,
    is_started: AtomicBool,
    is_asleep: AtomicBool,
    /// Set by the worker itself, before it first sleeps.
    thread: OnceLock<Thread>,
}

struct Pool {
    cores: usize,
    /// A bit for each queue that has a caller.
    callers: AtomicU64,
    queues: [OnceBox<Queue>; QUEUES],
    workers: Vec<Worker>,
}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

/// What a thread is to the pool.
#[derive(Clone, Copy)]
enum Role {
    None,
    /// It has the queue of this number.
    Caller(usize),
    /// It is running a task, so any job that it starts is its own to do.
    Working,
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::None) };
}

/// Counts this thread among those that divide the cores, until it is dropped.
///
/// A run holds one from start to end. Its workers then stay the same between kernels, and other callers leave its
/// core alone during the kernels that it runs without help.
pub struct Caller {
    queue: Option<(&'static Pool, usize)>,
    same_thread: PhantomData<*const ()>,
}

impl Caller {
    /// It changes nothing on a thread that has one already.
    pub fn register() -> Caller {
        let pool = Pool::global();
        let queue = if matches!(ROLE.get(), Role::None) { pool.take_queue() } else { None };
        if let Some(queue) = queue {
            ROLE.set(Role::Caller(queue));
        }
        Caller { queue: queue.map(|queue| (pool, queue)), same_thread: PhantomData }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some((pool, queue)) = self.queue {
            ROLE.set(Role::None);
            pool.callers.fetch_and(!(1 << queue), Release);
        }
    }
}

/// Calls `body(task, thread)` for every task below `tasks`. `thread` is below `threads`, and no two
/// calls that overlap in time have the same one.
pub fn parallel_for(threads: usize, tasks: usize, body: &Body<'_>) {
    let threads = threads.min(tasks).min(MAX_THREADS);
    let _caller = (threads > 1).then(Caller::register);
    match ROLE.get() {
        Role::Caller(queue) if threads > 1 => Pool::global().run(queue, threads, tasks, body),
        _ => (0..tasks).for_each(|task| body(task, 0)),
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
            ROLE.set(Role::None);
        }

        if POOL.load(Acquire).is_null() {
            let fresh = Box::into_raw(Box::new(Pool {
                cores: usable_cores().min(MAX_THREADS),
                callers: AtomicU64::new(0),
                queues: [const { OnceBox::new() }; QUEUES],
                workers: (1..MAX_THREADS).map(|_| Worker::default()).collect(),
            }));
            migraphx_system::libraries::keep_loaded();
            // SAFETY: the handler only stores two plain values, and a pool that lost the race was never shared.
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

    /// The number of the first free queue, which is then this thread's.
    fn take_queue(&self) -> Option<usize> {
        let with_lowest_zero_set = |callers: u64| Some(callers | callers.checked_add(1)?);
        let before = self.callers.fetch_update(Acquire, Relaxed, with_lowest_zero_set).ok()?;
        Some(before.trailing_ones() as usize)
    }

    fn queue(&self, number: usize) -> &Queue {
        self.queues[number].get_or_init(|| {
            Box::new(Queue {
                state: AtomicU64::new(0),
                job: UnsafeCell::new(Job { body: &|_, _| (), tasks: 0, first_worker: 0, threads: 0 }),
                panicked: AtomicBool::new(false),
                cursors: std::array::from_fn(|_| Padded::default()),
            })
        })
    }

    /// The workers for a job in this queue. Each caller takes a core itself, and they divide the rest.
    fn workers_for(&self, queue: usize, threads: usize) -> Range<usize> {
        let callers = self.callers.load(Relaxed);
        let count = callers.count_ones() as usize;
        let earlier = (callers & ((1 << queue) - 1)).count_ones() as usize;
        let own = share(self.cores.max(threads).saturating_sub(count), count, earlier);
        own.start..own.end.min(own.start + threads - 1)
    }

    fn run(&'static self, number: usize, threads: usize, tasks: usize, body: &Body<'_>) {
        let (queue, workers) = (self.queue(number), self.workers_for(number, threads));
        // SAFETY: the job is closed and every worker has left it before this function returns.
        let body = unsafe { std::mem::transmute::<&Body<'_>, &'static Body<'static>>(body) };
        let job = Job { body, tasks, first_worker: workers.start, threads: workers.len() + 1 };
        for (thread, cursor) in queue.cursors[..job.threads].iter().enumerate() {
            cursor.0.store(share(tasks, job.threads, thread).start, Relaxed);
        }
        // SAFETY: no job is open, so no worker reads the cell, and the queue is this thread's.
        unsafe { *queue.job.get() = job };
        queue.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        for worker in workers {
            self.summon(worker, number);
        }

        ROLE.set(Role::Working);
        queue.work(job, 0);
        ROLE.set(Role::Caller(number));
        let mut polls = 0;
        let mut state = queue.state.fetch_and(!OPEN, SeqCst);
        while state & JOINED != 0 {
            relax(&mut polls);
            state = queue.state.load(Acquire);
        }
        if queue.panicked.load(Relaxed) {
            queue.panicked.store(false, Relaxed);
            panic!("a CPU kernel task panicked");
        }
    }

    /// Makes a worker watch `queue`. It is read before each write, since the worker polls the same cache line.
    fn summon(&'static self, index: usize, queue: usize) {
        let worker = &self.workers[index];
        if worker.queue.load(SeqCst) != queue {
            worker.queue.store(queue, SeqCst);
        }
        if !worker.is_started.load(Relaxed) && !worker.is_started.swap(true, Relaxed) {
            let builder = thread::Builder::new().name(format!("migraphx-cpu-{}", index + 1));
            // Where no thread can be started, the others take its share.
            worker.is_started.store(builder.spawn(move || self.serve(index)).is_ok(), Relaxed);
        }
        if worker.is_asleep.load(SeqCst) && worker.is_asleep.swap(false, SeqCst) {
            worker.thread.wait().unpark();
        }
    }

    fn serve(&self, index: usize) {
        let worker = &self.workers[index];
        worker.thread.get_or_init(thread::current);
        ROLE.set(Role::Working);
        // The number of the job that this worker last joined, in each queue.
        let mut joined = [u64::MAX; QUEUES];
        let mut last_worked = Instant::now();
        let mut polls = 0;
        loop {
            let queue = worker.queue.load(Relaxed);
            if self.queue(queue).help(index, &mut joined[queue]) {
                last_worked = Instant::now();
                continue;
            }
            relax(&mut polls);
            if polls.is_multiple_of(POLLS_PER_YIELD) && last_worked.elapsed() > SPIN_TIME {
                worker.is_asleep.store(true, SeqCst);
                let queue = worker.queue.load(SeqCst);
                if !has_new_job(self.queue(queue).state.load(SeqCst), joined[queue]) {
                    thread::park();
                    last_worked = Instant::now();
                }
                worker.is_asleep.store(false, SeqCst);
            }
        }
    }
}

fn has_new_job(state: u64, last_joined: u64) -> bool {
    state & OPEN != 0 && state / NEXT_JOB != last_joined
}

impl Queue {
    /// Joins the open job if it is new, and gives whether that had a place for `worker`.
    fn help(&self, worker: usize, last_joined: &mut u64) -> bool {
        if !has_new_job(self.state.load(Relaxed), *last_joined) {
            return false;
        }
        let state = self.state.fetch_add(1, Acquire);
        let mut has_worked = false;
        if has_new_job(state, *last_joined) {
            *last_joined = state / NEXT_JOB;
            // SAFETY: the job was open when this worker joined, so the cell stays as it is until it leaves.
            let job = unsafe { *self.job.get() };
            let thread = (worker + 1).saturating_sub(job.first_worker);
            has_worked = (1..job.threads).contains(&thread);
            if has_worked {
                self.work(job, thread);
            }
        }
        self.state.fetch_sub(1, Release);
        has_worked
    }

    fn work(&self, job: Job, thread: usize) {
        let drain_shares = || {
            for owner in (thread..job.threads).chain(0..thread) {
                let (cursor, end) = (&self.cursors[owner].0, share(job.tasks, job.threads, owner).end);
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
}
