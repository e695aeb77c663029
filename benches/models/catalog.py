"""The benchmark models: where each comes from, what it takes, and where its file lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SEQUENCE = 128
IMAGE = (3, 224, 224)
# Every model's vocabulary holds at least this many tokens.
VOCABULARY = 30000
SERVER_CASES = [f"{name}_{batch}" for batch in (1, 16) for name in ("resnet50", "bert", "detector")]


@dataclass(frozen=True)
class Model:
    name: str
    source: str
    input_names: tuple[str, ...]
    # True where the publisher ships an ONNX file, which is then used as it is.
    published: bool = False

    def path(self, folder: Path) -> Path:
        return folder / self.name / "model.onnx"

    def inputs(self, batch: int = 1, seed: int = 0) -> dict[str, Array]:
        """Seeded inputs. Each mask ends in padding, so that an engine that ignores it fails the check."""
        random = np.random.default_rng(seed)
        if self.input_names == ("input",):
            # A network answers all plain noise alike; a tint of its own sets each image apart.
            tint = random.standard_normal((batch, IMAGE[0], 1, 1), dtype=np.float32)
            return {"input": tint + random.standard_normal((batch, *IMAGE), dtype=np.float32)}
        lengths = random.integers(SEQUENCE // 2, SEQUENCE - 8, (batch, 1))
        positions = np.arange(SEQUENCE)
        tokens = {
            "input_ids": random.integers(1000, VOCABULARY, (batch, SEQUENCE)),
            "attention_mask": positions < lengths,
            "token_type_ids": positions >= lengths // 2,
        }
        return {name: tokens[name].astype(np.int64) for name in self.input_names}


_TEXT = ("input_ids", "attention_mask")
MODELS = {
    model.name: model
    for model in (
        Model("resnet50", "timm/resnet50.a1_in1k", ("input",)),
        Model("mobilenet_v2", "mobilenetv2_100", ("input",)),
        Model("bert", "google-bert/bert-base-uncased", _TEXT),
        Model("vit", "google/vit-base-patch16-224", ("input",)),
        Model("gpt2", "openai-community/gpt2", _TEXT),
        Model("minilm", "Xenova/all-MiniLM-L6-v2", (*_TEXT, "token_type_ids"), published=True),
    )
}
