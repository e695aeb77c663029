"""The gpu target's caches and dumps, as a user meets them through the driver."""

import json

import numpy as np
import pytest

from onnx_text import model, normal

on_gpu = pytest.mark.parametrize("target", ["gpu"], indirect=True)
STOPPED = "Run the MXR files to create a problem cache, then recompile with the cache."


def branching():
    """A product in one branch of an If, and another after it."""
    text = """(float16[200,128] x, bool c) => (y) {
        t = If(c) <then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Neg(x) }>
        y = MatMul(t, v)
    }"""
    return model(text, w=normal(128, 128).astype(np.float16), v=normal(128, 192).astype(np.float16))


def tuned_problems(driver, *words, **variables):
    return driver(*words, TRACE_BENCHMARKING="1", **variables).stdout.count("Fastest solution")


@on_gpu
def test_dumps_become_a_cache_with_which_nothing_is_tuned(driver, target, tmp_path):
    stopped = driver("compile", branching(), status=1, GPU_DUMP_BENCHMARK_MXR="dumps")
    assert STOPPED in stopped.stderr
    dumps = sorted((tmp_path / "dumps").iterdir())
    assert len({dump.stem.rpartition("_")[2] for dump in dumps}) == 2 < len(dumps)
    assert " solution=" in driver("run", dumps[0], "--migraphx").stdout

    (tmp_path / "dumps/notes.mxr").write_text("not a program")
    tuning = driver("tune", "dumps", "-o", "cache.json", "--bundle", 2, "--nruns", 4, "--seed", 7)
    assert tuning.stderr.count("Skipping") == 1
    assert [key["name"] for key, _ in json.loads((tmp_path / "cache.json").read_text())] == ["fused_dot"] * 2
    verify = ["verify", branching(), "--fill1", "c"]
    assert tuned_problems(driver, *verify, PROBLEM_CACHE="cache.json", DISABLE_CACHE="1") == 0
    assert tuned_problems(driver, *verify, DISABLE_CACHE="1") == 2


@on_gpu
def test_paths_in_use_are_not_reported_as_unused(driver, target):
    paths = {"CACHE_DIR": "kept", "PROBLEM_CACHE": "cache.json", "GPU_DUMP_BENCHMARK_MXR": "dumps"}
    log = driver("compile", model("(float[4] x) => (y) { y = Neg(x) }"), **paths).stderr
    for name, value in paths.items():
        assert (
            f"MIGRAPHX_{name}={value}" in log and f"Unused environment variable: MIGRAPHX_{name}" not in log
        )


def test_tune_names_what_it_lacks(driver, tmp_path):
    assert "folder" in driver("tune", status=2).stderr
    assert "missing" in driver("tune", "missing", status=2).stderr
    (tmp_path / "a.mxr").touch()
    assert "fits *.dump" in driver("tune", ".", "--pattern", "*.dump", status=1).stderr
    assert not (tmp_path / "problem_cache.json").exists()


@on_gpu
def test_the_compile_cache_is_on_by_default_and_needs_no_home(driver, target, tmp_path, monkeypatch):
    for name in ["MIGRAPHX_CACHE_DIR", "XDG_CACHE_HOME"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [tuned_problems(driver, "compile", branching()) for _ in range(2)] == [2, 0]
    (tmp_path / ".cache/migraphx-rs").rename(tmp_path / "moved")
    assert tuned_problems(driver, "compile", branching(), CACHE_DIR="moved") == 0
    # With no HOME at all the account's own folder would be used, and a test must leave that alone.
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    (tmp_path / "file").touch()
    assert [tuned_problems(driver, "compile", branching()) for _ in range(2)] == [2, 2]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert [tuned_problems(driver, "compile", branching()) for _ in range(2)] == [2, 0]
    assert any((tmp_path / "elsewhere/migraphx-rs").iterdir())


@on_gpu
def test_a_saved_program_brings_its_kernels_and_choices(driver, target):
    assert tuned_problems(driver, "compile", branching(), "-o", "saved.mxr", DISABLE_CACHE="1") == 2
    assert tuned_problems(driver, "run", "saved.mxr", DISABLE_CACHE="1") == 0
