"""Models made on the spot."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benches.models.catalog import Array

X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)


def serialized(
    nodes: list[onnx.NodeProto], feeds: dict[str, Array], weights: dict[str, Array] | None = None
) -> bytes:
    """The model that takes `feeds`, and gives the last node's result."""
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in feeds.items()]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    initializers = [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()]
    graph = helper.make_graph(nodes, "bench", inputs, [output], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
