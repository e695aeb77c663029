//! The caches and the dumps, on a mock device.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use migraphx_formats::{Encoding, Graph};
use migraphx_ir::{Binary, Builder, ErrorKind, Module, ProgressCallback, Result, Watcher};
use migraphx_runtime::{Backend, CompileOptions, Executable};
use tempfile::TempDir;

use super::lower;
use super::mock::{Clock, Mock};
use super::programs::{backend_on, block, branching, compile, function, layers, rows, run};
use super::{gpu, mismatch};
use crate::cache::DiskCache;
use crate::cache::forget_recent;
use crate::cache::problems;
use crate::driver::Gpu;
use crate::settings::Settings;
use crate::tuning::end_to_end;
use crate::{GpuBackend, Sampling};

const STOPPED: &str = "Run the MXR files to create a problem cache, then recompile with the cache.";

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

/// Compiles with dumps on, and gives the files too.
fn dump(device: Gpu, folder: &TempDir, module: Module) -> (Result<Executable>, Vec<PathBuf>) {
    let dumps = folder.path().join("new/dumps");
    (
        compile(device, Settings { dump_folder: Some(dumps.clone()), ..Settings::default() }, module),
        files(&dumps),
    )
}

fn tune(device: Gpu, files: &[PathBuf], cache: &Path) -> (Result<usize>, Vec<String>) {
    let (mut failures, sampling) = (Vec::new(), Sampling { bundle: 2, samples: 4, seed: 0 });
    let mut report = |_: &Path, time: Result<_>| failures.extend(time.err().map(|why| why.to_string()));
    (backend_on(device, Settings::default()).tune_dumps(files, sampling, cache, &mut report), failures)
}

#[test]
fn dumps_stop_the_compile_after_the_root_and_only_if_there_are_any() {
    // Layers are two problems, with five candidates each.
    for (in_root, in_branch, expected) in
        [(true, false, 10), (false, true, 10), (true, true, 20), (false, false, 0)]
    {
        let (device, folder) = (Mock::new(), tempfile::tempdir().unwrap());
        let (compiled, files) = dump(device.gpu(), &folder, branching(in_root, in_branch));
        assert_eq!((files.len(), device.counts().timings), (expected, 0));
        match compiled {
            Ok(program) => assert_eq!((expected, run(&program, 200).1.lens()), (0, &[200, 128][..])),
            Err(why) => assert!(expected > 0 && why.to_string().ends_with(STOPPED), "{why}"),
        }
    }
}

#[test]
fn a_compile_with_the_cache_from_dumps_tunes_and_dumps_nothing() {
    let (device, folder) = (Mock::new(), tempfile::tempdir().unwrap());
    let (mut files, cache) =
        (dump(device.gpu(), &folder, branching(true, true)).1, folder.path().join("cache.json"));
    fs::write(folder.path().join("notes.mxr"), "not a program").unwrap();
    files.push(folder.path().join("notes.mxr"));
    assert!(
        tune(device.gpu(), &files[20..], &cache).0.unwrap_err().to_string().contains("none of the 1 files")
    );
    let (count, failures) = tune(device.gpu(), &files, &cache);
    assert_eq!((count.unwrap(), failures.len()), (4, 1), "{failures:?}");
    // On the mock the last candidate wins, and that is the simplest.
    assert_eq!(Vec::from_iter(problems::load(&cache).unwrap().into_values()), ["mma 64x64"; 4]);

    let (timings, dump_folder) = (device.counts().timings, Some(folder.path().join("again")));
    let settings = Settings { problem_cache: Some(cache), dump_folder, ..Settings::default() };
    compile(device.gpu(), settings, branching(true, true)).unwrap();
    assert_eq!(device.counts().timings, timings);
}

#[test]
fn a_dump_loads_as_a_program_with_its_own_solution() {
    let (device, folder) = (Mock::new(), tempfile::tempdir().unwrap());
    let kind = |path: &PathBuf| {
        let saved = migraphx_formats::load(path, Encoding::MessagePack).unwrap();
        let (Graph::Module(mut module, _), backend) =
            (saved.graph, backend_on(device.gpu(), Settings::default()))
        else {
            panic!()
        };
        backend.import_state(&saved.compilation.unwrap().state);
        backend.optimize(&mut module).unwrap();
        let plan = backend.planner(&module.clone().into()).unwrap().plan(&Default::default()).unwrap();
        format!("{:?}", Vec::from_iter(module.ids().filter_map(|id| plan.kernel(id))))
    };
    let files = dump(device.gpu(), &folder, branching(true, false)).1;
    assert!(files[0].file_name().unwrap().to_str().unwrap().starts_with("fused_dot_0_"));
    assert_eq!([kind(&files[0]), kind(&files[9])], [r#"[Native("gpu::wgmma")]"#, r#"[Native("gpu::mma")]"#]);
    assert_eq!(device.counts().timings, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn the_round_trip_gives_a_right_program_on_a_gpu() {
    let (device, folder) = (gpu(), tempfile::tempdir().unwrap());
    let ((stopped, files), cache) =
        (dump(device, &folder, branching(true, true)), folder.path().join("cache.json"));
    assert!(stopped.err().unwrap().to_string().ends_with(STOPPED));
    let (count, failures) = tune(device, &files, &cache);
    assert_eq!((count.unwrap(), failures), (4, Vec::new()));
    let settings = Settings {
        problem_cache: Some(cache),
        dump_folder: Some(folder.path().join("again")),
        ..Settings::default()
    };
    let (x, y) = run(&compile(device, settings, branching(true, true)).unwrap(), 200);
    let straight = function("main", x.shape().clone(), |module, x| {
        layers(module, x, 192).and_then(|y| layers(module, y, 256))
    });
    assert_eq!(mismatch(&y, &migraphx_reference::run(&straight, &[x], &mut |_, _| Ok(())).unwrap()[0]), None);
}

/// How many kernels a compile of the block compiles, and whether it times any, as in a new process.
fn cost(device: &'static Mock, settings: &Settings) -> (usize, bool) {
    let before = device.counts();
    forget_recent(|| compile(device.gpu(), settings.clone(), block(200usize)).unwrap());
    (device.counts().compiles - before.compiles, device.counts().timings > before.timings)
}

#[test]
fn the_disk_cache_spares_compiling_and_tuning_until_it_is_damaged() {
    let (device, folder) = (Mock::new(), tempfile::tempdir().unwrap());
    let settings =
        Settings { cache: Some(DiskCache::new(folder.path().to_owned(), 1 << 20)), ..Settings::default() };
    let cold = cost(device, &settings);
    assert!(cold.0 > 10 && cold.1);
    assert_eq!(cost(device, &settings), (0, false));
    assert_eq!(cost(Mock::new(), &settings), cold, "another model of device shares nothing");
    assert_eq!(cost(device, &Settings::default()), cold);

    files(&folder.path().join("gpu-1")).iter().for_each(|file| fs::write(file, [0; 40]).unwrap());
    assert_eq!(cost(device, &settings), cold);
    assert_eq!(cost(device, &settings), (0, false));
}

#[test]
fn the_problem_cache_holds_what_was_timed_and_no_guess() {
    let (device, folder) = (Mock::new(), tempfile::tempdir().unwrap());
    let file = folder.path().join("cache.json");
    let settings = Settings { problem_cache: Some(file.clone()), ..Settings::default() };
    assert_eq!(cost(device, &Settings { skip_benchmarking: true, ..settings.clone() }), (3, false));
    assert_eq!(fs::read_to_string(&file).unwrap(), "[]");
    assert!(cost(device, &settings).1);
    assert_eq!((problems::load(&file).unwrap().len(), cost(device, &settings)), (2, (3, false)));
}

#[test]
fn problems_that_differ_only_in_constants_are_tuned_as_one_and_a_guess_stays_one() {
    let scaled_layers = || {
        function("main", rows(200usize), |module, x| {
            [2.0, 3.0, 5.0].into_iter().try_fold(x, |x, limit| {
                layers(module, x, 256).and_then(|y| module.with_constant(Binary::Min, y, limit))
            })
        })
    };
    let (device, folder) = (Mock::new(), tempfile::tempdir().unwrap());
    assert_eq!(dump(device.gpu(), &folder, scaled_layers()).1.len(), 10);

    let guessing = Settings { skip_benchmarking: true, ..Settings::default() };
    let state = compile(device.gpu(), guessing, scaled_layers()).unwrap().backend().export_state().unwrap();
    let file = folder.path().join("cache.json");
    let backend =
        backend_on(device.gpu(), Settings { problem_cache: Some(file.clone()), ..Settings::default() });
    backend.import_state(&state);
    Executable::new(Box::new(backend), &mut scaled_layers()).unwrap();
    assert_eq!((device.counts().timings, problems::load(&file).unwrap().len()), (0, 0));
}

#[test]
fn a_saved_state_spares_compiling_and_tuning_and_damage_only_costs_time() {
    let device = Mock::new();
    let state = compile(device.gpu(), Settings::default(), block(200usize))
        .unwrap()
        .backend()
        .export_state()
        .unwrap();
    let cost = |state: &[u8]| {
        let (backend, before) = (backend_on(device.gpu(), Settings::default()), device.counts());
        backend.import_state(state);
        forget_recent(|| Executable::new(Box::new(backend), &mut block(200usize)).unwrap());
        device.counts().compiles - before.compiles + device.counts().timings - before.timings
    };
    assert_eq!(cost(&state), 0);
    let flipped = |at: usize| [&state[..at], &[!state[at]], &state[at + 1..]].concat();
    assert!((0..state.len()).step_by(61).filter(|&at| cost(&flipped(at)) > 0).count() > 3);
    assert!(cost(&state[..state.len() / 2]) > 0);
}

#[test]
fn tuning_reports_progress_and_can_be_cancelled() {
    for last in ["kernels", "tuning"] {
        let device = Mock::new();
        let callback: Arc<ProgressCallback> = Arc::new(move |stage, _, _| stage != last);
        let passes = migraphx_passes::Context::default().for_compiling(Watcher::new(&callback));
        let backend = backend_on(device.gpu(), Settings::default()).with_passes(passes);
        let cancelled = Executable::new(Box::new(backend), &mut block(200usize));
        assert_eq!((cancelled.err().unwrap().kind(), device.counts().live), (ErrorKind::Cancelled, 0));
    }
}

/// Microseconds for each wgmma kernel: alone, and in the block's plan. Any other kernel takes 10.
fn clock<const ALONE: u64, const IN_PLAN: u64>(kernels: &[&str]) -> Duration {
    let wgmma = if kernels.contains(&"reduce") { IN_PLAN } else { ALONE };
    Duration::from_micros(
        kernels.iter().map(|&name| if name == "contraction_wgmma" { wgmma } else { 10 }).sum(),
    )
}

#[test]
fn tuning_prefers_what_is_quickest_in_the_plan() {
    let chosen = |clock: Clock, exhaustive_tune: bool| {
        let (device, folder) = (Mock::timed_by(Some(clock)), tempfile::tempdir().unwrap());
        let file = folder.path().join("cache.json");
        let settings = Settings { problem_cache: Some(file.clone()), ..Settings::default() };
        let options = CompileOptions { exhaustive_tune, ..CompileOptions::default() };
        let backend = GpuBackend::on(device.gpu(), &options, settings).unwrap();
        Executable::new(Box::new(backend), &mut block(200usize)).unwrap();
        assert_eq!(device.counts().live_bytes, 0);
        let labels = problems::load(&file).unwrap().into_values();
        Vec::from_iter(labels.map(|label| label.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(chosen(clock::<9, 11>, true), ["mma"; 2]);
    assert_eq!(chosen(clock::<9, 11>, false), ["mma"; 2]);
    assert_eq!(chosen(clock::<9, 10>, true), ["wgmma"; 2], "a tie changes nothing");
    assert_eq!(chosen(clock::<5, 11>, true), ["wgmma"; 2], "what is far slower alone is not tried");
}

#[test]
fn a_long_plan_is_tuned_end_to_end_only_on_request() {
    let is_wanted = |exhaustive_tune: bool, rows: usize| {
        let options = CompileOptions { exhaustive_tune, ..CompileOptions::default() };
        let backend = GpuBackend::on(Mock::new().gpu(), &options, Settings::default()).unwrap();
        let mut module = block(rows);
        backend.optimize(&mut module).unwrap();
        end_to_end::is_wanted(&backend.program, &lower(&backend, module).unwrap().1.nodes)
    };
    assert!(is_wanted(false, 200) && !is_wanted(false, 1_000_000) && is_wanted(true, 1_000_000));
}
