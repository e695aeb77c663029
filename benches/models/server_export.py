"""Export the models of the `server` benchmark as FOLDER/NAME_BATCH/model.onnx, with seeded weights."""

import argparse
from functools import partial
from pathlib import Path

import torch
import transformers

from benches.models import seeded
from benches.models.catalog import MODELS, SERVER_CASES
from benches.models.export import FirstOutput, write_atomically


def write(case: str, path: Path) -> None:
    name, batch = case.split("_")
    if name == "bert":
        torch.manual_seed(0)
        config = transformers.BertConfig(attn_implementation="eager")
        network = FirstOutput(
            transformers.BertModel(config, add_pooling_layer=False), MODELS[name].input_names
        )
        inputs = [torch.from_numpy(array) for array in MODELS[name].inputs(int(batch)).values()]
    else:
        model = seeded.detector(int(batch)) if name == "detector" else seeded.classifier(name, int(batch))
        network, inputs = model.make()
    seeded.export(network.eval(), inputs, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=SERVER_CASES, default=SERVER_CASES)
    options = parser.parse_args()
    for case in options.cases:
        write_atomically(options.folder / case / "model.onnx", partial(write, case))
