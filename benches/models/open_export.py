"""Export the models whose sizes are left open, as FOLDER/NAME/model.onnx. Models already there are kept.

resnet50 takes any batch, height and width. sentiment is a classifier, with the test sentences as tokens
beside it. gpt2 and smollm2 are decoders with a key/value cache, under the input and output names that Hugging
Face's exporter gives, with their tokenizers.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from benches.models.catalog import IMAGE, MODELS
from benches.models.export import OPSET, FirstOutput, load_network, write_atomically

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DECODERS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPT = "The history of the printing press begins"


def write_resnet(path: Path) -> None:
    torch.onnx.export(
        load_network(MODELS["resnet50"]).eval(),
        (torch.zeros(2, *IMAGE),),
        path,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {0: "batch", 2: "height", 3: "width"}},
        opset_version=OPSET,
        dynamo=False,
    )


def write_sentiment(path: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    parts = (Path(__file__).parent / "sentences.txt").read_text().split("\n\n")
    for name, part in zip(("calibration", "measured"), parts, strict=True):
        sentences = [line for line in part.splitlines() if not line.startswith("#")]
        np.savez(path.parent / f"{name}.npz", *(np.array([tokenizer(s)["input_ids"]]) for s in sentences))
    names = ("input_ids", "attention_mask")
    network = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    torch.onnx.export(
        FirstOutput(network, names).eval(),
        tuple(torch.ones(2, 9, dtype=torch.int64) for _ in names),
        path,
        input_names=list(names),
        output_names=["logits"],
        dynamic_axes={name: {0: "batch_size", 1: "sequence_length"} for name in names},
        opset_version=OPSET,
        dynamo=False,
    )


class WithCache(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives a decoder's cache as a flat list: each layer's keys, then its values."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = self.network(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def write_decoder(source: str, path: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.backend_tokenizer.save(str(path.parent / "tokenizer.json"))
    np.save(path.parent / "prompt.npy", tokenizer(PROMPT)["input_ids"])
    network = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    config = network.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(2, heads, 5, config.hidden_size // config.num_attention_heads) for _ in parts]
    axes = {
        "input_ids": {0: "batch_size", 1: "sequence_length"},
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
        "position_ids": {0: "batch_size", 1: "sequence_length"},
        **{f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts},
    }
    tokens, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    torch.onnx.export(
        WithCache(network).eval(),
        (tokens, mask, torch.arange(5, 8).repeat(2, 1), *past),
        path,
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        opset_version=OPSET,
        dynamo=False,
    )


WRITERS: dict[str, Callable[[Path], None]] = {
    "resnet50": write_resnet,
    "sentiment": write_sentiment,
    **{name: partial(write_decoder, source) for name, source in DECODERS.items()},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()
    for name in options.models:
        write_atomically(options.folder / name / "model.onnx", WRITERS[name])
