"""Measure how the `cpu` target's time changes with its threads, and with the batch.

Fails if an output differs from ONNX Runtime's.
"""

import argparse
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from benches.cpu.engines import EngineError, Job, Worker, take_turns
from benches.cpu.networks import checked_error
from benches.models.catalog import MODELS

BATCH = 10


def compare(title: str, first: Job, second: Job, rounds: int) -> None:
    with ExitStack() as stack:
        workers = {}
        for name, job in (("first", first), ("second", second)):
            workers[name] = stack.enter_context(closing(Worker(job)))
            with closing(Worker(replace(job, engine="onnxruntime"))) as peer:
                checked_error("cpu", workers[name].startup.outputs, peer.startup.outputs)
        before, after = take_turns(workers, rounds).values()
    print(f"{title:28}{before:9.2f}{after:9.2f}{max(before, after) / min(before, after):7.2f}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="holds batch1/ and open/")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each side takes")
    options = parser.parse_args()

    def job(name: str, folder: str) -> Job:
        model = MODELS[name]
        return Job("cpu", model.path(options.folder / folder), model.inputs(), options.threads)

    print("Median ms of each, and the longer over the shorter")
    try:
        bert = job("bert", "batch1")
        compare(f"bert, 1 and {options.threads} threads", replace(bert, threads=1), bert, options.rounds)
        for name, folder in (("resnet50", "open"), ("minilm", "batch1")):
            single = job(name, folder)
            several = replace(single, inputs=MODELS[name].inputs(BATCH))
            compare(f"{name}, batch 1 and {BATCH}", single, several, options.rounds)
    except EngineError as error:
        print(f"FAILED: {error}")
        return 1
    return 0
