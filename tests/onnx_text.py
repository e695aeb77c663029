"""Small models written in ONNX's text form, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from benches.programs import compiled, outputs, parse
from benches.programs import quantized as quantized


def model(graph, opset=21, functions="", **weights):
    """`graph` is `(inputs) => (outputs) { nodes }`; `weights` become initializers."""
    imports = f'"" : {opset}, "ai.onnx.ml" : 3, "com.microsoft" : 1, "local" : 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph} {functions}")
    parsed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return parsed


def normal(*lengths, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *lengths]).standard_normal(lengths).astype(dtype)


def integers(low, high, *lengths, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *lengths]).integers(low, high, lengths).astype(dtype)


def feeds_for(proto, given):
    """`given`, and seeded values for each other input."""
    feeds = {name: np.asarray(value) for name, value in given.items()}
    for seed, value in enumerate(proto.graph.input):
        if value.name not in feeds:
            kind = value.type.tensor_type
            lengths, dtype = (
                [dim.dim_value for dim in kind.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type),
            )
            if np.issubdtype(dtype, np.integer):
                limits = np.iinfo(dtype)
                feeds[value.name] = integers(
                    max(limits.min, -100), min(limits.max, 255), *lengths, dtype=dtype, seed=seed
                )
            else:
                feeds[value.name] = normal(*lengths, dtype=dtype, seed=seed)
    return feeds


def peer_outputs(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_matches(results, expected):
    """Types, shapes and integers exactly; floats within 1e-4 of the largest value, halves within 1e-2."""
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if np.issubdtype(want.dtype, np.floating):
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            bound = (1e-2 if want.dtype == np.float16 else 1e-4) * largest
            np.testing.assert_allclose(got, want, rtol=0, atol=bound)
        else:
            np.testing.assert_array_equal(got, want)


def run(target, proto, feeds):
    shapes = {name: x.shape for name, x in feeds.items()}
    return outputs(compiled(parse(proto, map_input_dims=shapes), target), feeds)


def check(target, proto, **given):
    """Runs `proto` on `target` and on ONNX Runtime, and compares."""
    feeds = feeds_for(proto, given)
    assert_matches(run(target, proto, feeds), peer_outputs(proto, feeds))
