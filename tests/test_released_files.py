"""What users stored with an earlier release opens, and gives the results that it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import migraphx
from building import arrays
from custom_operator import register_triple
from onnx_text import assert_matches, model, normal

STORED = Path(__file__).parent / "fixtures" / "versions" / "0.1.0"
FORMATS = {".mxr": "msgpack", ".json": "json"}
on_gpu = pytest.mark.parametrize("target", ["gpu"], indirect=True)


def stored(*states):
    paths = sorted(path for state in states for path in STORED.glob(f"*.{state}.v*"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def load(path):
    register_triple()
    return migraphx.load(path, FORMATS[path.suffix])


def check(program, path):
    data = np.load(STORED / f"{path.name.partition('.')[0]}.npz")
    inputs = [name for name in data if not name.startswith("result")]
    assert sorted(program.get_parameter_names()) == sorted(inputs)
    expected = [data[name] for name in data if name.startswith("result")]
    assert_matches(arrays(program.run({name: data[name] for name in inputs})), expected)


@stored("source", "optimized")
@pytest.mark.parametrize("target", ["ref", "cpu"], indirect=True)
def test_an_uncompiled_program_compiles(path, target):
    program = load(path)
    assert not program.is_compiled()
    program.compile(migraphx.get_target(target))
    check(program, path)


@stored("ref", "cpu")
def test_a_compiled_program_is_ready_to_run(path):
    program = load(path)
    assert program.is_compiled()
    check(program, path)


@stored("source", "ref", "cpu")
@pytest.mark.parametrize("format", FORMATS.values())
def test_a_program_can_be_saved_again(path, format, tmp_path):
    program = load(path)
    migraphx.save(program, tmp_path / "again", format)
    again = migraphx.load(tmp_path / "again", format)
    assert again.get_output_names() == program.get_output_names()
    check(again, path)


def test_names_ranges_and_debug_symbols_are_kept():
    program = load(STORED / "symbolic.source.v1001.mxr")
    batch, _, length = program.get_parameter_shapes()["x"].dyn_dims()
    assert (batch.min, batch.max, batch.optimals, length.min, length.max) == (1, 4, {2}, 2, 9)
    assert program.get_output_names()[:2] == ["y_0", "y_2"]
    assert "@output_0:y_0" in str(program)
    assert load(STORED / "portable.source.v8.mxr").get_parameter_names() == ["b", "a"]


def test_a_placeholder_for_an_unknown_operator():
    assert "unknown:Mystery" in str(migraphx.load(STORED / "unknown.mxr"))


@pytest.mark.parametrize(
    ("name", "kind", "values"),
    [
        ("transposed", "float_type", [0, 3, 1, 4, 2, 5]),
        ("scalar", "int64_type", [-5]),
        ("bf16", "bf16_type", [1.5, -2]),
        ("tuple", "tuple_type", [9, 4, 1, 2]),
    ],
)
def test_arguments(name, kind, values):
    loaded = migraphx.argument.load(STORED / f"{name}.argument")
    assert (loaded.get_shape().type_string(), loaded.tolist()) == (kind, values)


@on_gpu
@stored("gpu")
def test_a_compiled_program_brings_another_builds_kernels(path, target):
    check(load(path), path)


@on_gpu
def test_a_problem_cache_keeps_its_entries(driver, target, tmp_path):
    cache = Path(shutil.copy(STORED / "gpu.problem_cache.json", tmp_path))
    before = json.loads(cache.read_text())
    product = model("(float16[200,128] x) => (y) { y = MatMul(x, w) }", w=normal(128, 64, dtype=np.float16))
    driver("verify", product, "--gpu", PROBLEM_CACHE=cache.name, DISABLE_CACHE="1")
    after = json.loads(cache.read_text())
    assert before and len(after) > len(before) and all(entry in after for entry in before)


@pytest.mark.parametrize("name", ["network.cpu", "control.source", "symbolic.cpu"])
def test_version_1001_after_another_tool_has_rewritten_it(name, tmp_path):
    """Whole numbers become floats, keys are added, and attributes that have their defaults are left out."""

    def rewritten(entries):
        for key, default in [("group", 1), ("padding_mode", 0), ("ceil_mode", 0)]:
            if entries.get(key) == default:
                del entries[key]
        if "axis" in entries:
            entries["axis"] = float(entries["axis"])
        if "operator" in entries:
            entries |= {"note": "edited", "inputs": entries.get("inputs"), "equals": {}}
        return entries

    path = STORED / f"{name}.v1001.json"
    text = json.dumps(json.loads(path.read_text(), object_hook=rewritten), indent=2)
    (tmp_path / path.name).write_text(f"// a comment\n{text}", "utf-16")
    check(load(tmp_path / path.name), path)
