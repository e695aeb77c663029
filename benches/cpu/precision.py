"""Automatic precision on trained models: its choice, its accuracy on held-out inputs, its speed and its cost.

The images are seeded crops of the photographs that scikit-image ships. ONNX Runtime in float gives the
expected results.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from PIL import Image
from skimage import data

import migraphx
from benches.models.catalog import Array
from benches.programs import compiled, outputs, parse

CLASSIFIERS = {"mobilenet_v3": "mobilenetv3_large_100.ra_in1k", "efficientnet_b0": "efficientnet_b0.ra_in1k"}
ENCODER = "google/flan-t5-small"
TOKENS = 16
SAMPLES = 32


def crops(count: int) -> list[Array]:
    photographs = [
        data.astronaut(),
        data.chelsea(),
        data.coffee(),
        data.rocket(),
        data.stereo_motorcycle()[0],
    ]
    random, images = np.random.default_rng(0), []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = int(min(photograph.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(length - side + 1) for length in photograph.shape[:2])
        pixels = np.asarray(
            Image.fromarray(photograph[top : top + side, left : left + side]).resize((224, 224))
        )
        normalised = (pixels / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
        images.append(normalised.transpose(2, 0, 1)[None].astype(np.float32, order="C"))
    return images


def sentences() -> list[Array]:
    text = (Path(__file__).parents[1] / "models" / "sentences.txt").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(ENCODER)(text).input_ids
    return [np.array([ids[start : start + TOKENS]]) for start in range(0, len(ids) - TOKENS, TOKENS)][:96]


def export(name: str, example: Array, path: Path) -> None:
    if name in CLASSIFIERS:
        network = timm.create_model(CLASSIFIERS[name], pretrained=True)
    else:
        network = transformers.T5EncoderModel.from_pretrained(ENCODER)
    torch.onnx.export(network.eval(), (torch.from_numpy(example),), path, input_names=["x"], dynamo=False)


def measure(name: str, path: Path, options: argparse.Namespace) -> bool:
    inputs = crops(SAMPLES + 200) if name in CLASSIFIERS else sentences()
    export(name, inputs[0], path)
    program = parse(path, use_debug_symbols=True)
    started, used = time.perf_counter(), time.process_time()
    precisions = ["int8"] if name in CLASSIFIERS else ["fp16"]
    samples = [{"x": x} for x in inputs[:SAMPLES]]
    report = migraphx.quantize_auto(
        program, options.target, samples, options.max_error, precisions=precisions
    )
    seconds, used = time.perf_counter() - started, time.process_time() - used
    chosen, in_float, plain = report.chosen, *report.candidates[:2]
    compiled(program, options.target)
    peer = onnxruntime.InferenceSession(path)
    expected = np.concatenate([peer.run(None, {"x": x})[0] for x in inputs[SAMPLES:]])
    actual = np.concatenate([outputs(program, {"x": x})[0] for x in inputs[SAMPLES:]])
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    agreement = np.mean(actual.argmax(-1) == expected.argmax(-1))
    print(
        f"| {name} | {chosen['precision']} | {plain['error']:.3f} | {sum(map(len, chosen['kept'].values()))} "
        f"| {error:.3f} | {agreement:.1%} | {in_float['milliseconds']:.2f} "
        f"| {chosen['milliseconds']:.2f} | {seconds:.0f} | {used:.0f} |",
        flush=True,
    )
    if name in CLASSIFIERS:
        return bool(agreement >= 0.97 and chosen["milliseconds"] < in_float["milliseconds"])
    return bool(np.isfinite(actual).all())


def main() -> int:
    names = [*CLASSIFIERS, "flan_t5_small"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--target", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--max-error", type=float, default=0.03)
    options = parser.parse_args()
    print(
        "| Model | Precision | Error with none kept | Layers kept | Held-out error | Same top class "
        "| Float, ms | Chosen, ms | Search, s | Processor, s |"
    )
    with tempfile.TemporaryDirectory() as folder:
        passed = [measure(name, Path(folder, f"{name}.onnx"), options) for name in options.models]
    return 0 if all(passed) else 1
