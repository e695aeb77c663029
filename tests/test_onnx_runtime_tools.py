"""What ONNX Runtime's quantizers and optimisers make of four kinds of network gives its results here."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

from networks import cnn, decoder, recurrent, transformer
from onnx_text import feeds_for, integers, peer_outputs, run


def encoder():
    """ONNX Runtime's fusions expect every normalisation to have a bias."""
    proto = transformer(1)
    for node in proto.graph.node:
        if node.op_type == "LayerNormalization":
            node.input.append("ones")
    return proto


NETWORKS = {"cnn": lambda: cnn(2), "encoder": encoder, "decoder": decoder, "recurrent": recurrent}


def feeds_of(proto):
    has_tokens = proto.graph.input[0].name == "tokens"
    return feeds_for(proto, {"tokens": integers(0, 40, 1, 3)} if has_tokens else {})


class Samples(quantization.CalibrationDataReader):
    def __init__(self, path):
        self.left = [feeds_of(onnx.load(path))]

    def get_next(self):
        return self.left.pop() if self.left else None


def dynamic(**options):
    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    return lambda source, result: quantization.quantize_dynamic(source, result, **options)


def static(**options):
    return lambda source, result: quantization.quantize_static(source, result, Samples(source), **options)


def weights_only(**options):
    def quantize(source, result):
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, **options)
        quantizer.process()
        onnx.save(quantizer.model.model, result)

    return quantize


def optimized(level):
    def optimize(source, result):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath, options.log_severity_level = str(result), 4
        # By default it asks for activations rounded to 8 bits, which is a hint that no formula describes.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        # Its blocked layout has the width of this processor's vectors, so such a file is not portable.
        onnxruntime.InferenceSession(source, options, disabled_optimizers=["NchwcTransformer"])

    return optimize


def fused(model_type, half=False):
    def fuse(source, result):
        optimizer = optimize_model(str(source), model_type, num_heads=4, hidden_size=32, opt_level=0)
        if half:
            optimizer.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        optimizer.save_model_to_file(str(result))

    return fuse


def in_turn(*tools):
    def apply(source, result):
        for tool in tools:
            tool(source, result)
            source = result

    return apply


UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}

CONTRIB = {"extra_options": {"UseQDQContribOps": True}}
# The share of the largest output that results may differ by. Where activations are rounded, one that lies at
# a tie may go either way, which moves a result by a step.
EXACT, HALF, ROUNDED = 1e-4, 1e-2, 2 / 255
TOOLS = {
    # With all 8 bits of the weights, ONNX Runtime's own sums saturate on some processors.
    "dynamic": (dynamic(weight_type=QuantType.QUInt8, reduce_range=True), ROUNDED),
    "dynamic_per_channel": (dynamic(per_channel=True, reduce_range=True), ROUNDED),
    "dynamic_optimized": (in_turn(dynamic(reduce_range=True), optimized("ALL")), ROUNDED),
    "operators": (static(quant_format=QuantFormat.QOperator, **UNSIGNED), ROUNDED),
    "qdq": (static(), ROUNDED),
    "qdq_per_channel": (static(per_channel=True), ROUNDED),
    "qdq_optimized": (in_turn(static(**UNSIGNED), optimized("ALL")), ROUNDED),
    "qdq_16_bits": (
        static(activation_type=QuantType.QUInt16, weight_type=QuantType.QInt16, **CONTRIB),
        ROUNDED,
    ),
    "qdq_4_bits": (static(activation_type=QuantType.QUInt8, weight_type=QuantType.QInt4, **CONTRIB), ROUNDED),
    "weights_2_bits": (weights_only(bits=2), EXACT),
    "weights_4_bits": (weights_only(is_symmetric=True, op_types_to_quantize=("MatMul", "Gather")), EXACT),
    "weights_4_bits_qdq": (weights_only(quant_format=QuantFormat.QDQ), EXACT),
    "weights_8_bits": (weights_only(bits=8), EXACT),
    "basic": (optimized("BASIC"), EXACT),
    "extended": (optimized("EXTENDED"), EXACT),
    "all": (optimized("ALL"), EXACT),
    "bert": (fused("bert"), EXACT),
    "gpt2": (fused("gpt2"), EXACT),
    "bert_dynamic": (in_turn(fused("bert"), dynamic(reduce_range=True)), ROUNDED),
    "bert_half": (fused("bert", half=True), HALF),
}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("name", TOOLS)
def test_result_matches(target, tmp_path, name, network):
    (tool, bound), source, result = TOOLS[name], tmp_path / "source.onnx", tmp_path / "result.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(NETWORKS[network]()), source)
    tool(source, result)
    proto = onnx.load(result)
    feeds = feeds_of(proto)
    for got, want in zip(run(target, proto, feeds), peer_outputs(proto, feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=0, atol=bound * np.abs(want).max())
