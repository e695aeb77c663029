"""The search for a precision keeps the layers that need it, and no others."""

import numpy as np
import pytest

import migraphx
from onnx_text import compiled, model, normal, outputs, parse, peer_outputs

WIDTH = 16
IDENTITY = np.eye(WIDTH, dtype=np.float32)


def chain(**weights):
    """Eight products. Those that `weights` leave out are near the identity."""
    nodes = " ".join(f'["layer{i}"] v{i + 1} = MatMul(v{i}, w{i})' for i in range(8))
    plain = {f"w{i}": IDENTITY + 0.02 * normal(WIDTH, WIDTH, seed=i) for i in range(8)}
    return model(f"(float[8, {WIDTH}] v0) => (float[8, {WIDTH}] v8) {{ {nodes} }}", **plain | weights)


# Layer 4 adds a large multiple of the sum to every element, and layer 5 takes it away. Eight bits lose what
# is left.
ONES = np.ones((WIDTH, WIDTH), np.float32)
CANCELLING = chain(w4=IDENTITY + 100 * ONES, w5=np.linalg.inv(IDENTITY + 100 * ONES))
OVERFLOWING = chain(w2=IDENTITY * 500, w3=IDENTITY * 500, w4=IDENTITY / 500, w5=IDENTITY / 500)
SAMPLES = [{"v0": normal(8, WIDTH, seed=seed)} for seed in range(16)]
HELD_OUT = {"v0": normal(8, WIDTH, seed=99)}


def search(proto, target, precision):
    program = parse(proto, use_debug_symbols=True)
    return program, migraphx.quantize_auto(program, target, SAMPLES, 0.05, precisions=[precision])


def held_out_error(proto, program):
    actual, expected = outputs(program, HELD_OUT)[0], peer_outputs(proto, HELD_OUT)[0]
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_int8_keeps_the_sensitive_layers(target):
    program, report = search(CANCELLING, target, "int8")
    assert report.candidates[1]["error"] > 0.3 and report.chosen["error"] <= 0.05
    assert sorted(report.chosen["kept"]["int8"]) == ["layer4", "layer5"]
    assert str(program).count("quant_dot") == 6
    assert 1e-3 < held_out_error(CANCELLING, compiled(program, target)) < 0.06


def test_fp16_keeps_what_would_overflow(target):
    program, report = search(OVERFLOWING, target, "fp16")
    assert report.candidates[1]["error"] == np.inf and report.chosen["kept"] == {"fp16": ["layer3"]}
    assert 1e-5 < held_out_error(OVERFLOWING, compiled(program, target)) < 0.01


def test_with_float_allowed_a_bound_of_zero_leaves_the_program():
    program = parse(chain(), use_debug_symbols=True)
    assert migraphx.quantize_auto(program, "cpu", SAMPLES, 0).chosen["error"] == 0
    assert held_out_error(chain(), program) < 1e-5


@pytest.mark.parametrize(
    ("symbols", "samples", "options", "message"),
    [
        (False, SAMPLES, {}, "no debug symbols"),
        (True, SAMPLES[:1], {}, "two samples or more"),
        (True, [SAMPLES[0], {}], {}, "sample 1.*v0"),
        (True, SAMPLES, {"max_error": float("nan")}, "from 0 up"),
        (True, SAMPLES, {"precisions": ["int3"]}, "Unknown precision"),
        (True, SAMPLES, {"progress": lambda name: 1 / 0}, "division by zero"),
    ],
)
def test_a_failure_leaves_the_program(symbols, samples, options, message):
    program = parse(chain(), use_debug_symbols=symbols)
    before = str(program)
    with pytest.raises((RuntimeError, ZeroDivisionError), match=message):
        migraphx.quantize_auto(program, "cpu", samples, **options)
    assert str(program) == before


@pytest.mark.parametrize(("layer", "left"), [("layer?", 0), ("*5", 7), ("dot", 0)])
def test_layers_are_kept_by_pattern_or_operator(layer, left):
    program = parse(chain(), use_debug_symbols=True)
    migraphx.quantize_int8(program, "cpu", SAMPLES, keep_float=[layer])
    assert str(program).count("quant_dot") == left


def test_a_misspelt_layer_gets_a_suggestion():
    with pytest.raises(RuntimeError, match="did you mean layer3"):
        migraphx.quantize_fp16(parse(chain(), use_debug_symbols=True), keep_float=["Layer3"])


def test_the_driver_saves_its_choice_and_a_page(driver, tmp_path):
    files = [tmp_path / f"sample{index}.npy" for index in range(len(SAMPLES))]
    for file, sample in zip(files, SAMPLES, strict=True):
        np.save(file, sample["v0"])
    proto = type(CANCELLING).FromString(CANCELLING.SerializeToString())
    proto.graph.node[5].name = "<b>five"
    words = ("quantize", proto, "--cpu", "--int8", "--max-error", 0.05)
    assert "two samples or more" in driver(*words, status=2).stderr
    printed = driver(*words, "--report", "page.html", "-o", "chosen.mxr", "--inputs", *files).stdout
    assert "Chose int8 with 2 layers kept" in printed and "Kept from int8: <b>five" in printed
    assert "<li>&lt;b&gt;five" in (tmp_path / "page.html").read_text()
    assert 1e-3 < held_out_error(proto, migraphx.load(tmp_path / "chosen.mxr")) < 0.06
