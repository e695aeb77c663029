"""Fetch or export the model zoo as FOLDER/NAME/model.onnx, with inputs.npz. Models already there are kept."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

from benches.models.catalog import Array
from benches.models.export import FirstOutput, settled, write_atomically


def image(height: int = 224, width: int = 224) -> dict[str, Array]:
    """Noise over coarse patches, so that places in the picture differ."""
    random = np.random.default_rng(0)
    patches = random.standard_normal((1, 3, height // 32, width // 32)).repeat(32, 2).repeat(32, 3)
    return {"pixel_values": (patches + random.standard_normal((1, 3, height, width)) / 2).astype(np.float32)}


def tokens(length: int) -> Array:
    return np.random.default_rng(length).integers(1000, 30000, (1, length))


def sentence(length: int) -> dict[str, Array]:
    return {
        "input_ids": tokens(length),
        "attention_mask": (np.arange(length)[None] < length - 9).astype(np.int64),
    }


def noise(*lengths: int) -> Array:
    return np.random.default_rng(0).standard_normal(lengths, dtype=np.float32)


@dataclass(frozen=True)
class Export:
    """`dynamo` chooses between PyTorch's two exporters."""

    network: Callable[[], torch.nn.Module]
    inputs: dict[str, Array]
    dynamo: bool

    def write(self, path: Path) -> None:
        torch.manual_seed(0)
        torch.onnx.export(
            self.network().eval(),
            tuple(map(torch.from_numpy, self.inputs.values())),
            path,
            input_names=list(self.inputs),
            opset_version=20 if self.dynamo else 17,
            dynamo=self.dynamo,
            verbose=False,
        )


@dataclass(frozen=True)
class Published:
    repository: str
    file: str
    inputs: dict[str, Array]

    def write(self, path: Path) -> None:
        path.write_bytes(Path(hf_hub_download(self.repository, self.file)).read_bytes())


def seeded(create: Callable[[], torch.nn.Module], *, dynamo: bool, size: int = 224) -> Export:
    return Export(lambda: settled(create(), (3, size, size)), image(size, size), dynamo)


def pretrained(
    kind: str, source: str, inputs: dict[str, Array], *, dynamo: bool, **options: object
) -> Export:
    # The older exporter cannot trace the fused attention's mask helpers.
    attention = "sdpa" if dynamo and "t5" not in source else "eager"
    load = partial(
        getattr(transformers, kind).from_pretrained, source, attn_implementation=attention, **options
    )
    return Export(lambda: FirstOutput(load(), tuple(inputs)), inputs, dynamo)


def segformer() -> torch.nn.Module:
    return FirstOutput(
        transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig()), ("pixel_values",)
    )


def ssdlite() -> torch.nn.Module:
    """A detector with its box decoding and non-maximum suppression in the graph."""
    network = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, topk_candidates=100, detections_per_img=20
    )
    settled(torch.nn.Sequential(network.backbone, Listed(network.head)), (3, 320, 320))
    return network


class Listed(torch.nn.Module):  # type: ignore[misc]
    """Hands a backbone's named feature maps to a head that takes a list."""

    def __init__(self, head: torch.nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: dict[str, torch.Tensor]) -> object:
        return self.head(list(features.values()))


PHONEMES = np.random.default_rng(0).integers(3, 120, (1, 60))
vision = torchvision.models
ZOO: dict[str, Export | Published] = {
    "efficientnet_b0": seeded(partial(timm.create_model, "efficientnet_b0"), dynamo=True),
    "convnext_tiny": seeded(partial(timm.create_model, "convnext_tiny", ls_init_value=0.5), dynamo=False),
    "densenet121": seeded(vision.densenet121, dynamo=False),
    "shufflenet_v2": seeded(vision.shufflenet_v2_x1_0, dynamo=False),
    "swin_tiny": seeded(partial(timm.create_model, "swin_tiny_patch4_window7_224"), dynamo=True),
    "dinov2_small": pretrained("AutoModel", "facebook/dinov2-small", image(), dynamo=True),
    "detr": pretrained(
        "AutoModelForObjectDetection", "facebook/detr-resnet-50", image(320, 416), dynamo=True
    ),
    "ssdlite": Export(ssdlite, image(320, 320), dynamo=False),
    "deeplab_v3": seeded(
        partial(vision.segmentation.deeplabv3_mobilenet_v3_large, weights_backbone=None),
        dynamo=False,
        size=320,
    ),
    "segformer_b0": seeded(segformer, dynamo=True, size=256),
    "distilbert": pretrained(
        "AutoModelForQuestionAnswering",
        "distilbert/distilbert-base-cased-distilled-squad",
        {**sentence(96), "input_ids": tokens(96) % 28000},
        dynamo=False,
    ),
    "t5_small": pretrained(
        "AutoModelForSeq2SeqLM",
        "google-t5/t5-small",
        {**sentence(64), "decoder_input_ids": tokens(24)},
        dynamo=True,
        use_cache=False,
    ),
    "whisper_tiny": pretrained(
        "AutoModelForSpeechSeq2Seq",
        "openai/whisper-tiny",
        {"input_features": noise(1, 80, 3000), "decoder_input_ids": tokens(16)},
        dynamo=True,
        use_cache=False,
    ),
    "wav2vec2": pretrained(
        "AutoModelForCTC", "facebook/wav2vec2-base-960h", {"input_values": noise(1, 32000)}, dynamo=False
    ),
    # The scales are noise, length and the noise of durations; without noise the voice is deterministic.
    "piper": Published(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        {"input": PHONEMES, "input_lengths": np.array([60]), "scales": np.array([0, 1, 0], np.float32)},
    ),
}


def write_entry(name: str, path: Path) -> None:
    ZOO[name].write(path)
    np.savez(path.with_name("inputs.npz"), allow_pickle=False, **ZOO[name].inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=ZOO, default=list(ZOO))
    options = parser.parse_args()
    for name in options.models:
        write_atomically(options.folder / name / "model.onnx", partial(write_entry, name))
