"""ONNX Runtime's MIGraphX provider, unmodified, on our library and the stand-in, with no CPU fallback."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

from benches.models.catalog import MODELS
from onnx_text import assert_matches

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"


def on_our_library(path, **settings):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(path, options, [("MIGraphXExecutionProvider", settings)])
    session.disable_fallback()
    assert session.get_providers()[0] == "MIGraphXExecutionProvider"
    return session


def on_its_cpu(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def digit_images():
    rows = np.loadtxt(DIGITS / "test_digits.csv", delimiter=",", dtype=np.float32)[:20]
    value = on_its_cpu(DIGITS / "digits.onnx").get_inputs()[0]
    return {value.name: rows[:, 1:].reshape(-1, *value.shape[1:]) / 16}


def test_minilm_at_changing_shapes(monkeypatch):
    # Timing every candidate of a real model on the host would take minutes.
    monkeypatch.setenv("MIGRAPHX_SKIP_BENCHMARKING", "1")
    path = hf_hub_download(MODELS["minilm"].source, "onnx/model.onnx")
    ours, theirs = on_our_library(path), on_its_cpu(path)
    for batch, length in [(1, 9), (2, 14), (1, 9)]:
        feeds = {name: x[:, :length].copy() for name, x in MODELS["minilm"].inputs(batch).items()}
        feeds["attention_mask"][-1, -3:] = 0
        assert_matches(ours.run(None, feeds), theirs.run(None, feeds))


def test_digits_in_float():
    feeds, path = digit_images(), DIGITS / "digits.onnx"
    assert_matches(on_our_library(path).run(None, feeds), on_its_cpu(path).run(None, feeds))


def test_digits_in_half():
    feeds, path = digit_images(), DIGITS / "digits.onnx"
    (got,), (want,) = (
        on_our_library(path, migraphx_fp16_enable="1").run(None, feeds),
        on_its_cpu(path).run(None, feeds),
    )
    assert 1e-6 < np.linalg.norm(got - want) / np.linalg.norm(want) < 1e-2


@pytest.mark.parametrize("case", ["twelve_outputs", "nms_true_count"])
def test_a_case(case):
    folder = ROOT / "tests" / "cases" / case
    data = dict(np.load(folder / "data.npz"))
    feeds = {name: x for name, x in data.items() if not name.startswith("out")}
    expected = [data[f"out{index}"] for index in range(len(data) - len(feeds))]
    assert_matches(on_our_library(folder / "model.onnx").run(None, feeds), expected)


def run_with_cache(folder):
    feeds, path = digit_images(), DIGITS / "digits.onnx"
    session = on_our_library(path, migraphx_model_cache_dir=folder)
    assert_matches(session.run(None, feeds), on_its_cpu(path).run(None, feeds))


def test_a_later_process_loads_from_the_providers_cache(tmp_path, monkeypatch):
    def parses():
        call = f"import {__name__} as tests; tests.run_with_cache({str(tmp_path)!r})"
        program = f"import sys; sys.path[:0] = {sys.path!r}; {call}"
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return "operator: " in done.stdout

    monkeypatch.setenv("MIGRAPHX_TRACE_ONNX_PARSER", "1")
    assert parses()
    assert len(list(tmp_path.glob("*.mxr"))) == 1
    assert not parses()
