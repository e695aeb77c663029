"""Fetch or export the benchmark models as FOLDER/NAME/model.onnx. Models already there are kept."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

from benches.models.catalog import IMAGE, MODELS, Model

OPSET = 20


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """Gives a `transformers` model positional inputs and one tensor as its result."""

    def __init__(self, network: torch.nn.Module, keywords: tuple[str, ...]) -> None:
        super().__init__()
        self.network = network
        self.keywords = keywords

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.network(**dict(zip(self.keywords, inputs, strict=True)))[0]


def settled(network: torch.nn.Module, image: tuple[int, int, int]) -> torch.nn.Module:
    """Settles the batch-norm statistics of a network with random weights; without them the outputs vanish."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        network.train()(torch.randn(8, *image))
    return network


def load_network(model: Model) -> torch.nn.Module:
    match model.name:
        case "resnet50":
            return timm.create_model(f"hf_hub:{model.source}", pretrained=True)
        case "mobilenet_v2":
            torch.manual_seed(0)
            return settled(timm.create_model(model.source), IMAGE)
        case "bert":
            network = transformers.AutoModel.from_pretrained(model.source, add_pooling_layer=False)
            return FirstOutput(network, model.input_names)
        case "vit":
            network = transformers.AutoModelForImageClassification.from_pretrained(model.source)
            return FirstOutput(network, ("pixel_values",))
        case "gpt2":
            network = transformers.AutoModelForCausalLM.from_pretrained(model.source, use_cache=False)
            return FirstOutput(network, model.input_names)
    raise ValueError(f"{model.name} has no PyTorch definition")


def write_model(model: Model, batch: int, path: Path) -> None:
    if model.published:
        shutil.copyfile(hf_hub_download(model.source, "onnx/model.onnx"), path)
        return
    torch.onnx.export(
        load_network(model).eval(),
        tuple(torch.from_numpy(array) for array in model.inputs(batch).values()),
        path,
        input_names=list(model.input_names),
        output_names=["output"],
        opset_version=OPSET,
        external_data=True,
        verbose=False,
    )


def write_atomically(path: Path, write: Callable[[Path], None]) -> None:
    """Has `write` make a missing model. The graph moves into place last, so a part never looks complete."""
    if path.exists():
        return
    print(f"Writing {path}", flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent.parent) as staging:
        write(Path(staging) / path.name)
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == path.name):
            file.replace(path.parent / file.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    for model in (MODELS[name] for name in options.models):
        write_atomically(model.path(options.folder), partial(write_model, model, options.batch))
