"""Time models in the form that their publishers offer, quantized ones above all, beside ONNX Runtime.

The engines take turns in one process. With one thread the figures are processor time, which other work on the
machine changes little.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from benches.models.catalog import Array
from benches.programs import compiled, outputs, parse

KOKORO, MINILM = "onnx-community/Kokoro-82M-v1.0-ONNX", "Xenova/all-MiniLM-L6-v2"


def speech(random: np.random.Generator) -> dict[str, Array]:
    style = random.normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": random.integers(43, 69, (1, 24)), "style": style, "speed": np.ones(1, np.float32)}


def sentence(random: np.random.Generator) -> dict[str, Array]:
    tokens = random.integers(1000, 20000, (1, 128))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def spectrogram(waveform: Array) -> Array:
    """Kokoro takes the phases of almost empty frequencies, so a last bit changes its samples everywhere."""
    frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 1024)[::256]
    return np.log1p(np.abs(np.fft.rfft(frames * np.hanning(1024))))


# Each model's repository, file and inputs, and what of its result is compared.
MODELS: dict[
    str, tuple[str, str, Callable[[np.random.Generator], dict[str, Array]], Callable[[Array], Array]]
] = {
    "kokoro": (KOKORO, "onnx/model.onnx", speech, spectrogram),
    "kokoro_quantized": (KOKORO, "onnx/model_quantized.onnx", speech, spectrogram),
    "minilm_quantized": (MINILM, "onnx/model_quantized.onnx", sentence, np.asarray),
}
LEAST_CORRELATION = 0.95


def compare(name: str, threads: int, rounds: int) -> bool:
    repository, file, draw, features = MODELS[name]
    path, feeds = Path(hf_hub_download(repository, file)), draw(np.random.default_rng(0))
    clock = time.process_time if threads == 1 else time.perf_counter

    def milliseconds(run: Callable[[], object]) -> float:
        began = clock()
        run()
        return (clock() - began) * 1e3

    began, shapes = clock(), {key: x.shape for key, x in feeds.items()}
    program = compiled(parse(path, map_input_dims=shapes), "cpu", threads=threads)
    seconds, options = clock() - began, onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    found, expected = features(outputs(program, feeds)[0]), features(session.run(None, feeds)[0])
    if found.shape != expected.shape:
        print(f"{name}: the result has sizes {found.shape}, not {expected.shape}")
        return False
    correlation = np.corrcoef(found.ravel(), expected.ravel())[0, 1]
    runs = partial(program.run, program.bind(feeds)), partial(session.run, None, feeds)
    ours, theirs = np.min([[milliseconds(run) for run in runs] for _ in range(rounds)], 0)
    details = f"correlation {correlation:.4f}, compiled in {seconds:.1f} s"
    print(f"{name:17} ours {ours:.1f} ms, ONNX Runtime {theirs:.1f} ({theirs / ours:.2f}x); {details}")
    return bool(correlation >= LEAST_CORRELATION)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    passed = [compare(name, options.threads, options.rounds) for name in options.models]
    return 0 if all(passed) else 1
