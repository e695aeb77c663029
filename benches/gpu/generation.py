"""Time greedy generation on the `gpu` target, through the example in examples/generate.

The float tokens must be ONNX Runtime's. The prompts differ in length, so every step's sizes are new.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

from benches.gpu.timing import CORES, DEVICE, in_child, median_milliseconds, reference_session, start_device
from benches.models import weightless
from benches.models.catalog import VOCABULARY

NAME = "gpt2_cached"
NEW_TOKENS = 64
PROMPT_LENGTHS = (8, 80, 152)


def expected_tokens(model: Path, prompt: list[int]) -> list[int]:
    session, text, past = reference_session(model, CORES // 2), list(prompt), 0
    caches = [each for each in session.get_inputs() if each.name.startswith("past_key_values")]
    cache = [np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in caches]
    for _ in range(NEW_TOKENS):
        inputs = {
            "input_ids": np.array([text[past:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(past, len(text))[None],
        }
        logits, *cache = session.run(
            None, inputs | {each.name: x for each, x in zip(caches, cache, strict=True)}
        )
        past = len(text)
        text.append(int(logits[0, -1].argmax()))
    return text[len(prompt) :]


def weights_read(model: Path) -> int:
    """How many weights a step reads: those of the products, and not the embedding tables."""
    graph = onnx.load(model, load_external_data=False).graph
    factors = {node.input[1] for node in graph.node if node.op_type in ("MatMul", "Gemm")}
    return sum(math.prod(tensor.dims) for tensor in graph.initializer if tensor.name in factors)


def copy_bandwidth() -> float:
    """Bytes read and written in a second by a large copy on the device."""
    source = torch.ones(1 << 30, dtype=torch.uint8, device=DEVICE)
    return 2e3 * len(source) / median_milliseconds(partial(torch.empty_like(source).copy_, source))


def measure(model: Path) -> bool:
    os.environ["MIGRAPHX_CACHE_DIR"] = str(model.with_name("cache"))
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples/generate"))
    from generate import Decoder

    prompts = [np.random.default_rng(n).integers(0, VOCABULARY, n).tolist() for n in PROMPT_LENGTHS]
    expected = [expected_tokens(model, prompt) for prompt in prompts]
    start_device()
    bandwidth = copy_bandwidth()
    print(f"A copy moves {bandwidth / 1e12:.2f} TB/s. Distinct tokens: {[len(set(x)) for x in expected]}")
    for name, size in (("fp32", 4), ("fp16", 2)):
        decoder, rates, same = Decoder(model, "gpu", 1024, fp16=size == 2), [], 0
        for prompt, wanted in zip(prompts, expected, strict=True):
            steps = decoder.generate(prompt, NEW_TOKENS)
            first, began = next(steps), time.perf_counter()
            tokens = [first, *steps]
            rates.append((NEW_TOKENS - 1) / (time.perf_counter() - began))
            same += tokens == wanted
        rate = statistics.median(rates)
        share = rate * weights_read(model) * size / bandwidth
        print(
            f"{name}: {rate:.0f} tokens/s, {share:.1%} of that; {same} of {len(prompts)} texts as expected",
            flush=True,
        )
        # In half, a near tie may go the other way.
        if size == 4 and same < len(prompts):
            raise ValueError("the tokens differ from ONNX Runtime's")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=Path, required=True, help="where the export wrote the graphs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = weightless.fill(weightless.graph_path(options.graphs, NAME, 1), Path(scratch) / NAME)
        return 0 if in_child(NAME, partial(measure, model)) else 1
