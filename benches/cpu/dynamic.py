"""Measure programs that are compiled once for a range of sizes, on the `cpu` target beside ONNX Runtime.

Fails if an output differs from ONNX Runtime's.
"""

import argparse
import itertools
import statistics
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from benches.cpu.engines import (
    MEGABYTE,
    PAUSE_SECONDS,
    EngineError,
    Inputs,
    Job,
    Session,
    Worker,
    memory,
    take_turns,
)
from benches.cpu.networks import checked_error
from benches.models.catalog import MODELS, VOCABULARY, Array

NEW_TOKENS = 64
LONGEST_TEXT = 1024


def text(batch: int, length: int) -> Inputs:
    random = np.random.default_rng([batch, length])
    return {
        "input_ids": random.integers(1000, VOCABULARY, (batch, length)),
        "attention_mask": (np.arange(length) <= random.integers(length // 2, length, (batch, 1))).astype(
            np.int64
        ),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def images(batch: int, height: int, width: int) -> Inputs:
    return {
        "input": np.random.default_rng([height, width]).standard_normal((batch, 3, height, width), np.float32)
    }


def encoders(base: Job) -> dict[str, Job]:
    minilm, folder = MODELS["minilm"], base.model
    return {
        "minilm": replace(
            base,
            model=minilm.path(folder / "batch1"),
            inputs=minilm.inputs(),
            ranges={name: [(1, 8), (1, 512)] for name in minilm.input_names},
        ),
        "resnet50": replace(
            base,
            model=MODELS["resnet50"].path(folder / "open"),
            inputs=MODELS["resnet50"].inputs(),
            ranges={"input": [(1, 8), (3, 3), (32, 1024), (32, 1024)]},
        ),
    }


def timed_outputs(session: Session, inputs: Inputs) -> tuple[float, list[Array]]:
    began = time.perf_counter()
    outputs = session.outputs(inputs)
    return time.perf_counter() - began, outputs


def new_shapes(base: Job, _rounds: int) -> None:
    print("Shapes that are each new, run once: total seconds, ours and ONNX Runtime's; largest error")
    random = np.random.default_rng(0)
    lengths = [1, 512, *random.choice(np.setdiff1d(np.arange(2, 512), [128]), 38, replace=False)]
    samples = {
        "minilm": [text(1 + index % 8, length) for index, length in enumerate(lengths)],
        "resnet50": [images(1 + index % 3, *random.integers(32, 400, 2)) for index in range(12)],
    }
    for name, job in encoders(base).items():
        with closing(Worker(job)) as ours, closing(Worker(replace(job, engine="onnxruntime"))) as peer:
            totals, error = np.zeros(2), 0.0
            for inputs in samples[name]:
                our_time, found = ours.call(timed_outputs, inputs)
                peer_time, expected = peer.call(timed_outputs, inputs)
                totals, error = (
                    np.add(totals, [our_time, peer_time]),
                    max(error, checked_error("cpu", found, expected)),
                )
                time.sleep(PAUSE_SECONDS)
        print(
            f"{name:10}{len(samples[name]):3} shapes{totals[0]:8.2f}{totals[1]:8.2f}{error:10.1e}", flush=True
        )


def beside_static(base: Job, rounds: int) -> None:
    print("At the benchmark's shape: median ms, dynamic and static; their ratio")
    for name, job in encoders(base).items():
        with closing(Worker(job)) as dynamic, closing(Worker(replace(job, ranges=None))) as static:
            checked_error("the dynamic program", dynamic.startup.outputs, static.startup.outputs)
            times = take_turns({"dynamic": dynamic, "static": static}, rounds)
        print(
            f"{name:10}{times['dynamic']:8.2f}{times['static']:8.2f}{times['dynamic'] / times['static']:7.2f}"
        )


def resident_after(session: Session, shapes: list[tuple[int, int]]) -> int:
    for shape in shapes:
        session.outputs(text(*shape))
    return memory("VmRSS")


def memory_growth(base: Job, _rounds: int) -> None:
    print("minilm's resident MB after so many different shapes")
    shapes = list(itertools.product(range(1, 9), range(1, 126)))
    np.random.default_rng(0).shuffle(shapes)
    with closing(Worker(encoders(base)["minilm"])) as worker:
        for start in range(0, len(shapes), 200):
            print(
                f"{start + 200:6}{worker.call(resident_after, shapes[start : start + 200]) / MEGABYTE:8.1f}",
                flush=True,
            )


def decoder_inputs(tokens: list[int], past: int) -> Inputs:
    total = past + len(tokens)
    positions, mask = np.arange(past, total)[None], np.ones((1, total), np.int64)
    return {"input_ids": np.array([tokens]), "attention_mask": mask, "position_ids": positions}


def generate(session: Session, prompt: list[int]) -> tuple[float, list[int]]:
    """Greedy tokens, and how many came in a second, the prompt's pass included."""
    assert session.step is not None
    tokens, past, began = list(prompt), 0, time.perf_counter()
    for _ in range(NEW_TOKENS):
        logits, past = session.step(decoder_inputs(tokens[past:], past), past == 0), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return NEW_TOKENS / (time.perf_counter() - began), tokens


def generation(base: Job, rounds: int) -> None:
    print(f"{NEW_TOKENS} greedy tokens, the same from both: median tokens a second, ours and ONNX Runtime's")
    for name in ("gpt2", "smollm2"):
        path = base.model / "open" / name / "model.onnx"
        prompt = np.load(path.parent / "prompt.npy").tolist()
        inputs = decoder_inputs(prompt, 0)
        ranges = {name: [(1, 1), (1, LONGEST_TEXT)] for name in inputs}
        for cache in onnx.load(path).graph.input[len(inputs) :]:
            _, heads, _, depth = (dim.dim_value for dim in cache.type.tensor_type.shape.dim)
            inputs[cache.name] = np.zeros((1, heads, 0, depth), np.float32)
            ranges[cache.name] = [(1, 1), (heads, heads), (0, LONGEST_TEXT), (depth, depth)]
        job = replace(base, model=path, inputs=inputs, ranges=ranges)
        with closing(Worker(job)) as ours, closing(Worker(replace(job, engine="onnxruntime"))) as peer:
            turns = []
            for _ in range(rounds):
                turns.append([worker.call(generate, prompt) for worker in (ours, peer)])
                time.sleep(PAUSE_SECONDS)
        if any(found[1] != expected[1] for found, expected in turns):
            raise EngineError(f"{name} gave other tokens than ONNX Runtime")
        rates = [statistics.median(turn[engine][0] for turn in turns) for engine in range(2)]
        print(f"{name:10}{rates[0]:8.1f}{rates[1]:8.1f}", flush=True)


PARTS = {"new": new_shapes, "static": beside_static, "memory": memory_growth, "generation": generation}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="holds batch1/ and open/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    options = parser.parse_args()
    try:
        for part in options.parts:
            PARTS[part](Job("cpu", options.folder, {}, options.threads), options.rounds)
    except EngineError as error:
        print(f"FAILED: {error}")
        return 1
    return 0
