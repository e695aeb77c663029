"""Runs a model on a Ray cluster: over a dataset, or behind the Open Inference Protocol.

with migraphx.ray.cluster():
    model = migraphx.ray.SharedModel("model.onnx", max_batch_size=32)
    migraphx.ray.predict(ray.data.read_parquet("inputs"), model).write_parquet("results")
"""

try:
    import ray.serve  # noqa: F401
except ImportError as error:
    raise ImportError(f'migraphx.ray needs Ray: pip install "migraphx-rs[ray]" ({error})') from error

from ._cluster import cluster
from ._dataset import predict
from ._model import SharedModel
from ._server import application, serving

__all__ = ["SharedModel", "application", "cluster", "predict", "serving"]
