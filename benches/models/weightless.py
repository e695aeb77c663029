"""Write the GPU benchmark's graphs without their weights, small enough to copy to any machine.

A large float tensor keeps its shape and its place in the external data file, and records its
mean and standard deviation; `fill` writes seeded values with those statistics. The graph is
otherwise as exported.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from benches.models.catalog import MODELS

# Biases and normalisation parameters stay below this, and so keep their real values.
LARGEST_KEPT = 4096
DATA_FILE = "model.onnx.data"


def graph_path(folder: Path, name: str, batch: int) -> Path:
    return folder / f"{name}_{batch}.onnx"


def strip_weights(graph: onnx.GraphProto) -> None:
    offset = 0
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.size <= LARGEST_KEPT:
            continue
        tensor.doc_string = json.dumps({"mean": float(values.mean()), "deviation": float(values.std())})
        external_data_helper.set_external_data(tensor, DATA_FILE, offset, values.nbytes)
        tensor.ClearField("raw_data")
        offset += values.nbytes
    for node in graph.node:
        # The exporter's stack traces are most of a weightless file.
        node.ClearField("metadata_props")


def fill(graph: Path, folder: Path) -> Path:
    """Makes a complete model in `folder` from a weightless graph, and returns its path."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    with (folder / DATA_FILE).open("wb") as data:
        for tensor in onnx.load(graph, load_external_data=False).graph.initializer:
            if external_data_helper.uses_external_data(tensor):
                recorded = json.loads(tensor.doc_string)
                values = random.standard_normal(tuple(tensor.dims), dtype=np.float32)
                values *= recorded["deviation"]
                values += recorded["mean"]
                values.tofile(data)
    return shutil.copyfile(graph, folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="where the export wrote the models")
    parser.add_argument("destination", type=Path)
    parser.add_argument("--batch", type=int, required=True, help="the batch size they were exported with")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[])
    options = parser.parse_args()
    options.destination.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        model = onnx.load(MODELS[name].path(options.source))
        strip_weights(model.graph)
        graph_path(options.destination, name, options.batch).write_bytes(model.SerializeToString())
