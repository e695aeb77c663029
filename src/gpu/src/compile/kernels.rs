//! Compiles and loads kernels, in parallel and each source once, and binds them to buffers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use migraphx_gpu_codegen::{Hints, Launch, Slot, Solution};
use migraphx_ir::{Result, Watcher, error};

use super::parallel;
use super::progress::Progress;
use crate::cache::Key;
use crate::driver::{Address, Call, Function, Gpu, Handle, LibraryOperation};
use crate::run::Program;

/// A kernel on the device, with its entry in the caches.
pub struct Loaded {
    function: Function,
    key: Key,
    binary: Arc<[u8]>,
}

impl Loaded {
    fn new(program: &Program, launch: &Launch) -> Result<Arc<Self>> {
        let Program { gpu, store, settings, .. } = program;
        let text = launch.text();
        let key = Key::of(&["binary", gpu.identity(), &gpu.architecture().name(), &text]);
        let load = |binary: Arc<[u8]>| {
            Function::load(gpu, &binary, launch).map(|function| Arc::new(Self { function, key, binary }))
        };
        if settings.print_source {
            migraphx_env::trace(&text);
        }
        // A binary that the driver refuses is compiled anew.
        if let Some(Ok(loaded)) = store.get(&key).filter(|_| !settings.always_compile).map(load) {
            return Ok(loaded);
        }
        let binary = gpu.compile(&text)?.into();
        if !settings.always_compile {
            store.put(key, &binary);
        }
        load(binary)
    }
}

/// Loaded kernels by source, or why they could not be had.
#[derive(Default)]
pub struct Kernels {
    by_source: HashMap<String, Result<Arc<Loaded>>>,
    watcher: Watcher,
}

impl Kernels {
    /// None yet. Building them is reported to `watcher`.
    pub fn watched(watcher: &Watcher) -> Self {
        Self { watcher: watcher.clone(), ..Self::default() }
    }

    /// Adds those of `launches` that are not here yet. Fails only if the compile is cancelled.
    pub fn build<'a>(
        &mut self,
        program: &Program,
        launches: impl IntoIterator<Item = &'a Launch>,
    ) -> Result<()> {
        let is_missing = |launch: &&Launch| !self.by_source.get(&launch.source).is_some_and(Result::is_ok);
        let mut missing: Vec<&Launch> = launches.into_iter().filter(is_missing).collect();
        if missing.is_empty() {
            return Ok(());
        }
        missing.sort_by_key(|launch| &launch.source);
        missing.dedup_by_key(|launch| &launch.source);
        // The longest sources tend to take longest, so they start first.
        missing.sort_by_cached_key(|launch| Reverse(launch.text().len()));
        let mut progress = Progress::new(&self.watcher, "kernels", missing.len());
        let load = |launch: &&Launch| Loaded::new(program, launch);
        let loaded = parallel::watched_map(&missing, program.settings.compile_threads, load, |done| {
            progress.reach(done)
        });
        program.store.trim();
        self.by_source.extend(missing.iter().map(|launch| launch.source.clone()).zip(loaded?));
        Ok(())
    }

    /// `launch`, which has been built.
    pub fn part(&self, launch: &Launch) -> Result<Arc<Part>> {
        let loaded = self
            .by_source
            .get(&launch.source)
            .ok_or_else(|| error!(Internal, "a kernel was not built"))?
            .clone()?;
        // Each set of sizes has parts of its own, and the source would be most of their memory.
        let launch = Launch { source: String::new(), ..launch.clone() };
        Ok(Arc::new(Part::Kernel(loaded, launch.into())))
    }

    /// `solution`, whose launches have been built.
    pub fn ready(&self, program: &Program, solution: &Solution) -> Result<Arc<Ready>> {
        let mut parts =
            solution.launches.iter().map(|launch| self.part(launch)).collect::<Result<Vec<_>>>()?;
        if let Some(call) = &solution.library {
            parts.insert(
                call.position,
                Arc::new(Part::Library(program.gpu.library_operation(call)?, call.buffers.clone())),
            );
        }
        let kind = solution.label.split(' ').take(1).collect();
        Ok(Arc::new(Ready { kind, workspace: solution.workspace, parts }))
    }
}

/// A solution that can run.
pub struct Ready {
    /// The first word of its label.
    pub kind: String,
    pub workspace: usize,
    pub parts: Vec<Arc<Part>>,
}

impl Ready {
    /// Puts its binaries into the saved form of the program.
    pub fn keep(&self, program: &Program) {
        for part in &self.parts {
            part.keep(program);
        }
    }

    pub fn bind<P>(&self, locate: impl Fn(Slot) -> P) -> impl Iterator<Item = Bound<P>> {
        self.parts.iter().map(move |part| part.bind(&locate))
    }
}

/// One step of a solution.
pub enum Part {
    Kernel(Arc<Loaded>, Box<Launch>),
    Library(Box<dyn LibraryOperation>, Vec<Slot>),
}

impl Part {
    /// Puts its binary into the saved form of the program.
    pub fn keep(&self, program: &Program) {
        if let Self::Kernel(loaded, _) = self {
            program.store.keep(loaded.key, loaded.binary.clone());
        }
    }

    pub fn bind<P>(self: &Arc<Self>, locate: impl Fn(Slot) -> P) -> Bound<P> {
        let (slots, maps) = match &**self {
            Self::Kernel(_, launch) => {
                (&launch.buffers, launch.maps.iter().map(|map| locate(map.slot)).collect())
            }
            Self::Library(_, slots) => (slots, Vec::new()),
        };
        let buffers = slots.iter().map(|&slot| locate(slot)).collect();
        Bound { part: self.clone(), buffers, maps, hints: Hints::default() }
    }
}

/// A kernel or a library's call whose buffers are at places of type `P`.
pub struct Bound<P> {
    part: Arc<Part>,
    pub buffers: Vec<P>,
    maps: Vec<P>,
    pub hints: Hints,
}

impl<P: Copy> Bound<P> {
    pub fn is_kernel(&self) -> bool {
        matches!(*self.part, Part::Kernel(..))
    }

    /// `None` for a library's call.
    pub fn call(&self, address: impl Fn(P) -> Address) -> Option<Call<'_>> {
        let Part::Kernel(loaded, launch) = &*self.part else { return None };
        let pointers = self.buffers.iter().map(|&place| address(place));
        Some(Call {
            function: loaded.function.handle,
            blocks: launch.blocks as u32,
            threads: launch.threads as u32,
            shared_bytes: launch.shared_bytes as u32,
            cooperative: launch.cooperative,
            words: pointers.chain(self.hints.words()).chain(launch.sizes.iter().copied()).collect(),
            maps: launch.maps.iter().zip(self.maps.iter().map(|&place| address(place))).collect(),
        })
    }
}

/// Queues `parts` in order, each kernel overlapping a kernel before it. `follows_kernel` says that the stream ends with
/// one of ours.
///
/// # Safety
/// `address` gives buffers that the parts were generated for. They, and the parts, stay until the work is done.
pub unsafe fn queue<P: Copy>(
    gpu: Gpu,
    parts: &[Bound<P>],
    address: impl Fn(P) -> Address,
    stream: Handle,
    mut follows_kernel: bool,
) -> Result<()> {
    for bound in parts {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(call) = bound.call(&address) {
                gpu.launch(&call, follows_kernel, stream)?;
            } else if let Part::Library(operation, _) = &*bound.part {
                operation
                    .queue(&Vec::from_iter(bound.buffers.iter().map(|&place| address(place))), stream)?;
            }
        }
        follows_kernel = bound.is_kernel();
    }
    Ok(())
}
