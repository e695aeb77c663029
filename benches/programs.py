"""The steps from a model to its results, each as one expression. The tests use them too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import migraphx
from benches.models.catalog import Array

_WITHOUT_SAMPLES = {
    "fp16": migraphx.quantize_fp16,
    "bf16": migraphx.quantize_bf16,
    "int4": migraphx.quantize_int4_weights,
}
_WITH_SAMPLES = {"int8": migraphx.quantize_int8, "fp8": migraphx.quantize_fp8}


def parse(model: onnx.ModelProto | bytes | Path, **options: Any) -> migraphx.program:
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    if isinstance(model, bytes):
        return migraphx.parse_onnx_buffer(model, **options)
    return migraphx.parse_onnx(model, **options)


def quantized(
    program: migraphx.program, precision: str, target: str, samples: Sequence[Mapping[str, Array]] = ()
) -> migraphx.program:
    """`precision` is fp32, fp16, bf16, int8, fp8 or int4, or several of those joined by "+"."""
    for kind in precision.split("+"):
        if kind in _WITH_SAMPLES:
            _WITH_SAMPLES[kind](program, migraphx.get_target(target), samples)
        elif kind != "fp32":
            _WITHOUT_SAMPLES[kind](program)
    return program


def compiled(program: migraphx.program, target: str, **options: Any) -> migraphx.program:
    program.compile(migraphx.get_target(target), **options)
    return program


def outputs(program: migraphx.program, feeds: Mapping[str, Any]) -> list[Array]:
    dense = {name: np.asarray(value, order="C") for name, value in feeds.items()}
    return [result.to_numpy() for result in program.run(dense)]
