"""Measure the accuracy of each precision on the `cpu` target, beside its speed and ONNX Runtime's.

Fails if an accuracy is below its floor. Calibration and measurement never share an input.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from benches.cpu.engines import MEGABYTE, Inputs, Job, Worker, take_turns
from benches.models.catalog import MODELS, Array
from benches.programs import compiled, outputs, parse, quantized

Runner = Callable[[Inputs], list[Array]]

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
CORRELATION_FLOORS = {"fp32": 0.999999, "fp16": 0.9999, "bf16": 0.998, "int8": 0.99}
IMPORTED_FLOOR = 0.99
# Correlation does not see a wrong scale or offset, so the norms must agree within this share too.
NORM_TOLERANCE = 0.05
AGREEMENT_FLOOR = 0.98
INT4_BLOCK = 32


@dataclass(frozen=True)
class Setup:
    models: Path
    open_models: Path
    threads: int
    rounds: int

    def job(self, name: str) -> Job:
        model = MODELS[name]
        calibration = tuple(model.inputs(seed=seed) for seed in range(100, 108))
        return Job("cpu", model.path(self.models), model.inputs(), self.threads, "fp32", calibration)

    def measure(self, jobs: dict[str, Job]) -> tuple[dict[str, float], dict[str, Worker]]:
        with ExitStack() as stack:
            workers = {name: stack.enter_context(closing(Worker(job))) for name, job in jobs.items()}
            return take_turns(workers, self.rounds), workers


def runner(job: Job) -> Runner:
    if job.engine == "onnxruntime":
        session = onnxruntime.InferenceSession(job.model)
        return lambda inputs: list(session.run(None, inputs))
    shapes = {} if job.ranges else {name: array.shape for name, array in job.inputs.items()}
    program = parse(job.model, map_input_dims=shapes, map_dyn_input_dims=job.ranges or {})
    return partial(
        outputs, compiled(quantized(program, job.precision, job.engine, job.calibration), job.engine)
    )


def first_outputs(job: Job, samples: Iterable[Inputs]) -> list[Array]:
    run = runner(job)
    return [run(sample)[0].ravel() for sample in samples]


def lowest_correlation(found: list[Array], expected: list[Array]) -> float:
    return float(np.min([np.corrcoef(a, b)[0, 1] for a, b in zip(found, expected, strict=True)]))


def is_accurate(found: list[Array], expected: list[Array], floor: float) -> bool:
    ratios = [np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]
    return lowest_correlation(found, expected) >= floor and all(
        abs(ratio - 1) <= NORM_TOLERANCE for ratio in ratios
    )


def samples_of(name: str) -> list[Inputs]:
    return [MODELS[name].inputs(seed=seed) for seed in range(8)]


def quantized_by_peer(job: Job, form: str, folder: Path) -> Job:
    """The job's model after ONNX Runtime's own tool. `form` is QDQ, QOperator or dynamic."""

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        samples = iter(job.calibration)

        def get_next(self) -> Inputs | None:
            return next(self.samples, None)

    path, model = folder / f"{form}.onnx", onnx.load(job.model)
    del model.graph.value_info[:]
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, per_channel=True)
    else:
        options = {
            "quant_format": quantization.QuantFormat[form],
            "activation_type": quantization.QuantType.QUInt8,
        }
        quantization.quantize_static(model, path, Reader(), per_channel=True, **options)
    return replace(job, model=path)


def own_precisions(setup: Setup, folder: Path) -> bool:
    print("Our precisions: median ms, and the lowest correlation with fp32 over 8 inputs")
    passed = True
    for name, form in (("resnet50", "QOperator"), ("bert", "dynamic")):
        base = setup.job(name)
        jobs = {precision: replace(base, precision=precision) for precision in CORRELATION_FLOORS}
        jobs["ONNX Runtime fp32"] = replace(base, engine="onnxruntime")
        jobs["ONNX Runtime int8"] = replace(quantized_by_peer(base, form, folder), engine="onnxruntime")
        results = {label: first_outputs(job, samples_of(name)) for label, job in jobs.items()}
        times, _ = setup.measure(jobs)
        for label, found in results.items():
            correlation = lowest_correlation(found, results["ONNX Runtime fp32"])
            if label in CORRELATION_FLOORS:
                passed &= is_accurate(found, results["ONNX Runtime fp32"], CORRELATION_FLOORS[label])
            speed_up = times["fp32"] / times[label]
            print(f"{name:10}{label:19}{times[label]:8.2f} ms{speed_up:7.2f}x{correlation:10.5f}", flush=True)
    return passed


def imported_models(setup: Setup, folder: Path) -> bool:
    print("Quantized by ONNX Runtime's tool: median ms, ours and theirs; lowest correlation between the two")
    passed = True
    for name, form in (("resnet50", "QDQ"), ("resnet50", "QOperator"), ("minilm", "dynamic")):
        job = quantized_by_peer(setup.job(name), form, folder)
        jobs = {"cpu": job, "peer": replace(job, engine="onnxruntime")}
        found, expected = (first_outputs(job, samples_of(name)) for job in jobs.values())
        correlation, (times, workers) = lowest_correlation(found, expected), setup.measure(jobs)
        passed &= is_accurate(found, expected, IMPORTED_FLOOR)
        resident = workers["cpu"].startup.resident / MEGABYTE
        print(
            f"{name:10}{form:11}{times['cpu']:8.2f}{times['peer']:8.2f}{correlation:9.4f}"
            f"{resident:6.0f} MB resident",
            flush=True,
        )
    return passed


def agrees(name: str, job: Job, samples: list[Inputs]) -> bool:
    def predictions(job: Job) -> Array:
        return np.array([logits.argmax() for logits in first_outputs(job, samples)])

    expected, passed = predictions(job), True
    for precision in ("int8", "fp8"):
        for how, calibration in (("calibrated", job.calibration), ("no samples", ())):
            same = int(
                np.sum(predictions(replace(job, precision=precision, calibration=calibration)) == expected)
            )
            passed &= same >= AGREEMENT_FLOOR * len(samples)
            print(f"{name:10}{precision:6}{how:12}{same:4} of {len(samples)}", flush=True)
    return passed


def classifiers(setup: Setup, _folder: Path) -> bool:
    print("Predictions that agree with fp32's")
    pixels = np.loadtxt(DIGITS / "test_digits.csv", np.float32, delimiter=",")[:, 1:] / 16
    name = onnx.load(DIGITS / "digits.onnx").graph.input[0].name
    images = [{name: image} for image in pixels.reshape(-1, 1, 1, 8, 8)]
    digits = Job("cpu", DIGITS / "digits.onnx", images[0], setup.threads, "fp32", tuple(images[:50]))

    def sentences(part: str) -> list[Inputs]:
        rows = np.load(setup.open_models / "sentiment" / f"{part}.npz").values()
        return [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in rows]

    ranges = {name: [(1, 1), (1, 128)] for name in ("input_ids", "attention_mask")}
    model = setup.open_models / "sentiment" / "model.onnx"
    sentiment = replace(digits, model=model, calibration=tuple(sentences("calibration")), ranges=ranges)
    return agrees("digits", digits, images[50:]) & agrees("sentiment", sentiment, sentences("measured"))


def four_bit_layers(path: Path, width: int, count: int) -> int:
    """Writes `count` MatMulNBits layers in a row, and gives the bytes of their weights as floats."""
    random, nodes, weights = np.random.default_rng(0), [], {}
    blocks = width // INT4_BLOCK
    sizes: dict[str, Any] = {"K": width, "N": width, "block_size": INT4_BLOCK}
    for layer in range(count):
        parts = {
            f"codes{layer}": random.integers(0, 256, (width, blocks, INT4_BLOCK // 2), np.uint8),
            f"scales{layer}": random.uniform(0.002, 0.005, (width, blocks)).astype(np.float32),
            f"zeros{layer}": random.integers(0, 256, (width, blocks // 2), np.uint8),
        }
        weights.update(parts)
        edges = [f"x{layer}", *parts], [f"x{layer + 1}"]
        nodes.append(onnx.helper.make_node("MatMulNBits", *edges, domain="com.microsoft", **sizes))
    ends = [[onnx.helper.make_tensor_value_info(f"x{at}", 1, ["rows", width])] for at in (0, count)]
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    imports = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph(nodes, "layers", ends[0], ends[1], initializers)
    onnx.save(onnx.helper.make_model(graph, opset_imports=imports, ir_version=10), path)
    return 4 * count * width * width


def four_bits(setup: Setup, folder: Path) -> bool:
    print("32 MatMulNBits layers of 2048 x 2048: median ms, ours and ONNX Runtime's; error; resident memory")
    float_bytes, passed = four_bit_layers(folder / "layers.onnx", 2048, 32), True
    for rows in (1, 64):
        inputs = {"x0": np.random.default_rng(1).standard_normal((rows, 2048), np.float32)}
        job = Job("cpu", folder / "layers.onnx", inputs, setup.threads)
        times, workers = setup.measure({"cpu": job, "peer": replace(job, engine="onnxruntime")})
        found, expected = (worker.startup.outputs[0] for worker in workers.values())
        error, share = (
            np.abs(found - expected).max() / np.abs(expected).max(),
            workers["cpu"].startup.resident / float_bytes,
        )
        passed &= error <= 1e-4 and share < 0.2
        print(
            f"{rows:3} rows{times['cpu']:8.2f}{times['peer']:8.2f}{error:9.1e}{share:7.1%} of fp32",
            flush=True,
        )
    return bool(passed)


PARTS = {"own": own_precisions, "imported": imported_models, "classifiers": classifiers, "int4": four_bits}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="holds batch1/ and open/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    setup = Setup(options.folder / "batch1", options.folder / "open", options.threads, options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        failed = [part for part in options.parts if not PARTS[part](setup, Path(folder))]
    print(f"Below a floor: {', '.join(failed)}" if failed else "Every accuracy is above its floor")
    return int(bool(failed))
