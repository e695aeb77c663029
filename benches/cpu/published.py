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
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

from benches.models.catalog import Array
from benches.programs import compiled, outputs, parse

KOKORO, MINILM = "onnx-community/Kokoro-82M-v1.0-ONNX", "Xenova/all-MiniLM-L6-v2"


def speech(_: np.random.Generator) -> dict[str, Array]:
    """A short question in phonemes. The voices are separate files, so the style is neutral."""
    phonemes = np.array([[0, 50, 157, 43, 135, 16, 53, 135, 46, 16, 43, 102, 16, 56, 156, 57, 135, 6, 0]])
    return {"input_ids": phonemes, "style": np.zeros((1, 256), np.float32), "speed": np.ones(1, np.float32)}


def sentence(random: np.random.Generator) -> dict[str, Array]:
    tokens = random.integers(1000, 20000, (1, 128))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


# Each model's repository, file and inputs.
MODELS: dict[str, tuple[str, str, Callable[[np.random.Generator], dict[str, Array]]]] = {
    "kokoro": (KOKORO, "onnx/model.onnx", speech),
    "kokoro_quantized": (KOKORO, "onnx/model_quantized.onnx", speech),
    "minilm_quantized": (MINILM, "onnx/model_quantized.onnx", sentence),
}
LEAST_CORRELATION = 0.98


def correlation_with_peer(path: Path, feeds: dict[str, Array]) -> float:
    """Kokoro rounds its sounds' lengths, and takes the phases of almost empty frequencies. A last bit there
    changes every sample, so for this check those two nodes give the peer's values.
    """
    model = onnx.load(path)
    pinned = [node for node in model.graph.node if node.op_type in ("Round", "STFT")]
    names = [node.output[0] for node in pinned]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    expected, *values = session.run([model.graph.output[0].name, *names], feeds)
    for node, name, value in zip(pinned, names, values, strict=True):
        model.graph.node.remove(node)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    program = compiled(parse(model, map_input_dims={key: x.shape for key, x in feeds.items()}), "cpu")
    return float(np.corrcoef(outputs(program, feeds)[0].ravel(), expected.ravel())[0, 1])


def compare(name: str, threads: int, rounds: int) -> bool:
    repository, file, draw = MODELS[name]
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
    correlation = correlation_with_peer(path, feeds)
    runs = partial(program.run, program.bind(feeds)), partial(session.run, None, feeds)
    ours, theirs = np.min([[milliseconds(run) for run in runs] for _ in range(rounds)], 0)
    details = f"correlation {correlation:.4f}, compiled in {seconds:.1f} s"
    print(f"{name:17} ours {ours:.1f} ms, ONNX Runtime {theirs:.1f} ({theirs / ours:.2f}x); {details}")
    return correlation >= LEAST_CORRELATION


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    passed = [compare(name, options.threads, options.rounds) for name in options.models]
    return 0 if all(passed) else 1
