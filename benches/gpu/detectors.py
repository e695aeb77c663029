"""Time torchvision's detectors with their post-processing, beside PyTorch eager or, on `cpu`, ONNX Runtime.

The weights are seeded, and scaled so that some tens of objects are found and no scores tie. Each run gets
another image, so the sizes that the data decides keep changing. Results in float and in half are checked
against ONNX Runtime's float results.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection

import migraphx
from benches.gpu.timing import CORES, DEVICE, FORK, in_child, reference_session, start_device
from benches.models.catalog import Array
from benches.programs import compiled, outputs, parse, quantized

# Each model, the side of its images, and the layer that gives its classes' logits.
MODELS: dict[str, tuple[Callable[..., nn.Module], int, str]] = {
    "faster_rcnn": (detection.fasterrcnn_resnet50_fpn, 800, "roi_heads.box_predictor.cls_score"),
    "mask_rcnn": (detection.maskrcnn_resnet50_fpn, 800, "roi_heads.box_predictor.cls_score"),
    "retinanet": (detection.retinanet_resnet50_fpn, 800, "head.classification_head.cls_logits"),
    "ssdlite": (detection.ssdlite320_mobilenet_v3_large, 320, "head.classification_head"),
}
CHECKED_IMAGES = 2
# A last bit can carry a box across a threshold, so this share of the detections must agree.
AGREEING = {"fp32": 0.95, "fp16": 0.85}
# Relative to the largest value of each result.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2}


def image(side: int, seed: int) -> Tensor:
    """Noise at several scales, so that regions differ from each other."""
    generator = torch.Generator().manual_seed(seed)
    layers = (torch.rand(1, 3, cells, cells, generator=generator) for cells in (5, 20, 80))
    return torch.cat([functional.interpolate(layer, side, mode="bilinear") for layer in layers]).mean(0)


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    return MODELS[name][0](weights_backbone=None).eval()


def calibrate(name: str, network: nn.Module) -> None:
    """Gives every layer outputs of a sensible size, as training would, and makes most boxes background."""
    _, side, classifier = MODELS[name]
    seen: set[nn.Module] = set()

    def normalise(layer: Any, inputs: Any, y: Tensor, spread: float, background: float | None) -> Tensor:
        if layer in seen or y.numel() <= y.shape[1]:
            return y
        seen.add(layer)
        axes = [axis for axis in range(y.dim()) if axis != 1]
        scale, mean = spread / y.std(axes, correction=0).mean(), y.mean(axes)
        layer.weight.mul_(scale)
        if layer.bias is not None:
            layer.bias.sub_(mean).mul_(scale)
            if background is not None and name == "retinanet":
                layer.bias.sub_(background)
            elif background is not None:
                layer.bias[::91] += background
        return layer.forward(*inputs)

    hooks = []
    for path, layer in network.named_modules():
        if isinstance(layer, nn.BatchNorm2d) and path.endswith("bn3"):
            layer.weight.fill_(0.3)
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.ConvTranspose2d):
            is_last = layer.bias is not None
            classifies = is_last and path.startswith(classifier)
            regresses = is_last and any(word in path for word in ("bbox", "regression_head.module_list"))
            spread = 1.5 if classifies else 0.2 if regresses else 1.0
            background = {"retinanet": 9.0, "ssdlite": 10.0}.get(name, 6.0) if classifies else None
            hooks.append(
                layer.register_forward_hook(partial(normalise, spread=spread, background=background))
            )
    network([image(side, 0)])
    for hook in hooks:
        hook.remove()


def export(folder: Path) -> None:
    """Writes the model that `folder` is named after, and ONNX Runtime's results for the first images."""
    torch.set_grad_enabled(False)
    torch.set_num_threads(max(1, CORES // 4))
    network, side = build(folder.name), MODELS[folder.name][1]
    calibrate(folder.name, network)
    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, ([image(side, 0)],), folder / "model.onnx", dynamo=False, input_names=["x"]
        )
    torch.save(network.state_dict(), folder / "weights.pt")
    session = reference_session(folder / "model.onnx", max(1, CORES // 4))
    for seed in range(CHECKED_IMAGES):
        np.savez(folder / f"expected{seed}.npz", *session.run(None, {"x": image(side, seed).numpy()}))


def check(folder: Path, run: Callable[[Array], Sequence[Array]], precision: str = "fp32") -> int:
    """Pairs each expected detection with the nearest box that `run` finds. Gives how many there were."""
    total = 0
    for seed in range(CHECKED_IMAGES):
        expected = list(np.load(folder / f"expected{seed}.npz").values())
        found = run(image(MODELS[folder.name][1], seed).numpy())
        nearest = np.abs(expected[0][:, None] - found[0]).max(2)
        [labels] = [at for at, values in enumerate(expected) if values.dtype == np.int64]
        nearest = (nearest + 1e6 * (expected[labels][:, None] != found[labels])).argmin(1)
        agrees = np.ones(len(nearest), bool)
        for wanted, ours in zip(expected, found, strict=True):
            # A mask is pasted at whole pixels, so in half its edge may move by one.
            if precision == "fp16" and wanted.ndim > 2:
                continue
            close = np.abs(ours[nearest] - wanted) <= TOLERANCES[precision] * np.abs(wanted).max()
            agrees &= close.reshape(len(nearest), -1).all(1)
        if abs(len(found[0]) - len(nearest)) > 2 or agrees.mean() < AGREEING[precision]:
            raise ValueError(f"{agrees.sum()} of {len(nearest)} detections agree, among {len(found[0])}")
        total += len(nearest)
    return total // CHECKED_IMAGES


def median_milliseconds(run: Callable[[Any], object], images: Sequence[Any]) -> float:
    """Each image is new. The first third only warm up."""
    times = []
    for each in images:
        began = time.perf_counter()
        run(each)
        times.append((time.perf_counter() - began) * 1e3)
    return statistics.median(times[len(times) // 3 :])


def images_on_gpu(name: str, count: int) -> list[Tensor]:
    start_device()
    images = [image(MODELS[name][1], 100 + seed).to(DEVICE) for seed in range(count)]
    torch.cuda.synchronize()
    return images


def time_pytorch(folder: Path, count: int) -> list[float]:
    """In float with PyTorch's defaults, in float without TF32, and under autocast."""
    torch.set_grad_enabled(False)
    network, images = build(folder.name), images_on_gpu(folder.name, count)
    network.load_state_dict(torch.load(folder / "weights.pt"))
    network.to(DEVICE)
    times = []
    for tf32, half in ((True, False), (False, False), (True, True)):
        torch.backends.cudnn.allow_tf32 = tf32
        with torch.autocast(DEVICE, torch.float16, enabled=half):
            times.append(median_milliseconds(lambda x: (network([x]), torch.cuda.synchronize()), images))
    return times


def time_gpu(folder: Path, precision: str, count: int) -> tuple[float, float, int]:
    """Milliseconds, the seconds to compile, and the number of detections."""
    os.environ["MIGRAPHX_CACHE_DIR"] = str(folder.with_name("cache"))
    images, began = images_on_gpu(folder.name, count), time.perf_counter()
    program = compiled(quantized(parse(folder / "model.onnx"), precision, "gpu"), "gpu", offload_copy=False)
    seconds = time.perf_counter() - began

    def run(x: Array) -> list[Array]:
        return [migraphx.from_gpu(y).to_numpy() for y in program.run({"x": torch.from_numpy(x).to(DEVICE)})]

    found = check(folder, run, precision)
    return median_milliseconds(program.run, [program.bind({"x": x}) for x in images]), seconds, found


def compare_on_gpu(folder: Path, count: int) -> bool:
    peer = in_child(f"{folder.name}, PyTorch", partial(time_pytorch, folder, count))
    rows = [
        in_child(f"{folder.name}, {kind}", partial(time_gpu, folder, kind, count))
        for kind in ("fp32", "fp16")
    ]
    for kind, ours in zip(("fp32", "fp16"), rows, strict=True):
        if peer and ours:
            theirs = f"{peer[0]:.1f} ({peer[1]:.1f} without TF32)" if kind == "fp32" else f"{peer[2]:.1f}"
            found = f"{ours[2]} detections, compiled in {ours[1]:.0f} s"
            print(f"{folder.name:12} {kind}: ours {ours[0]:.1f} ms, PyTorch {theirs}; {found}", flush=True)
    return all([peer, *rows])


def compare_on_cpu(folder: Path, count: int) -> bool:
    import onnxruntime

    images = [{"x": image(MODELS[folder.name][1], 100 + seed).numpy()} for seed in range(count)]
    began, program = time.perf_counter(), compiled(parse(folder / "model.onnx"), "cpu")
    seconds, found = time.perf_counter() - began, check(folder, lambda x: outputs(program, {"x": x}))
    ours = median_milliseconds(program.run, images)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    theirs = median_milliseconds(partial(session.run, None), images)
    details = f"{found} detections, compiled in {seconds:.1f} s"
    print(f"{folder.name:12} ours {ours:.1f} ms, ONNX Runtime {theirs:.1f}; {details}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="*", choices=["cpu", "gpu"], default=["gpu"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--images", type=int, default=45, help="on gpu; cpu takes a fifth as many")
    parser.add_argument("--scratch", type=Path, help="keep the models here, and use those that are there")
    options = parser.parse_args()
    passed: list[bool | None] = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        folders = [scratch / name for name in options.models]
        with ProcessPoolExecutor(min(CORES, len(folders)), FORK) as pool:
            list(pool.map(export, [folder for folder in folders if not folder.exists()]))
        for folder in folders if "gpu" in options.targets else ():
            passed.append(compare_on_gpu(folder, options.images))
        for folder in folders if "cpu" in options.targets else ():
            passed.append(in_child(folder.name, partial(compare_on_cpu, folder, options.images // 5)))
    return 0 if all(passed) else 1
