"""The messages of the Open Inference Protocol over HTTP, with its extension for binary tensors."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
import pydantic

from .._session import NodeArg
from ._batching import Tensors

#: Gives the length of the JSON at the start of a body. The tensors' bytes follow that.
JSON_LENGTH = "Inference-Header-Content-Length"

_DATATYPES: dict[str, tuple[str, Any]] = {
    "tensor(bool)": ("BOOL", np.bool_),
    "tensor(float16)": ("FP16", np.float16),
    "tensor(bfloat16)": ("BF16", ml_dtypes.bfloat16),
    "tensor(float)": ("FP32", np.float32),
    "tensor(double)": ("FP64", np.float64),
    **{
        f"tensor({name})": (name.upper(), np.dtype(name))
        for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}


class Refusal(Exception):
    """Why a request gets an error, with its HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Parameters:
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    # These extensions change what a request means, so they are refused and not ignored.
    classification: int = 0
    shared_memory_region: str | None = None


@dataclass
class Input:
    name: str
    shape: list[int]
    datatype: str
    data: list[Any] | None = None
    parameters: Parameters = field(default_factory=Parameters)


@dataclass
class Output:
    name: str
    parameters: Parameters = field(default_factory=Parameters)


@dataclass
class Request:
    inputs: list[Input]
    outputs: list[Output] = field(default_factory=list)
    id: str | None = None
    parameters: Parameters = field(default_factory=Parameters)


_REQUEST = pydantic.TypeAdapter(Request)


def _described(tensor: NodeArg) -> dict[str, Any]:
    if tensor.type not in _DATATYPES:
        raise ValueError(f"{tensor.name} is a {tensor.type}, which the Open Inference Protocol does not have")
    shape = [length if isinstance(length, int) else -1 for length in tensor.shape]
    return {"name": tensor.name, "datatype": _DATATYPES[tensor.type][0], "shape": shape}


def _from_json(given: Input, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if given.data is None:
        raise Refusal(f"input {given.name} has neither data nor a binary_data_size")
    try:
        # NumPy would read a number from a string, make a NaN of null, and cut a fraction off.
        values = np.array(given.data, object).ravel()
        if not set(map(type, values)) <= {int, float, bool}:
            raise ValueError("it is not an array of numbers")
        array = values.astype(dtype)
        if dtype.kind in "biu" and not np.array_equal(array.astype(object), values):
            raise ValueError("a value does not fit that type")
    except (ValueError, OverflowError) as error:
        raise Refusal(f"the data of input {given.name} is not {given.datatype}: {error}") from None
    return array


def _from_bytes(given: Input, dtype: np.dtype[Any], data: memoryview) -> np.ndarray[Any, Any]:
    if len(data) % dtype.itemsize:
        raise Refusal(f"the {len(data)} bytes of input {given.name} are not whole {given.datatype} values")
    return np.frombuffer(data, np.uint8).astype(bool) if dtype.kind == "b" else np.frombuffer(data, dtype)


class Protocol:
    """Reads one model's requests, and writes its responses."""

    def __init__(self, name: str, inputs: Sequence[NodeArg], outputs: Sequence[NodeArg]) -> None:
        self.name = name
        self._inputs = {each.name: _described(each) for each in inputs}
        self._outputs = {each.name: _described(each) for each in outputs}
        self._dtypes = {each.name: np.dtype(_DATATYPES[each.type][1]) for each in inputs}

    def metadata(self) -> dict[str, Any]:
        tensors = {"inputs": [*self._inputs.values()], "outputs": [*self._outputs.values()]}
        return {"name": self.name, "versions": ["1"], "platform": "migraphx", **tensors}

    def read(self, body: bytes, json_length: str | None) -> tuple[Request, Tensors]:
        try:
            length = len(body) if json_length is None else int(json_length)
        except ValueError:
            length = -1
        if not 0 <= length <= len(body):
            raise Refusal(f"{JSON_LENGTH} must be a number from 0 to the body's {len(body)} bytes")
        try:
            request: Request = _REQUEST.validate_json(body[:length], strict=True)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise Refusal(f"{'.'.join(map(str, first['loc'])) or 'the request'}: {first['msg']}") from None
        self._check_names(request)

        tensors, binary = {}, memoryview(body)[length:]
        for given in request.inputs:
            self._check_type_and_shape(given)
            size, dtype = given.parameters.binary_data_size, self._dtypes[given.name]
            if size is None:
                values = _from_json(given, dtype)
            elif 0 <= size <= len(binary):
                values, binary = _from_bytes(given, dtype, binary[:size]), binary[size:]
            else:
                raise Refusal(
                    f"input {given.name} has a binary_data_size of {size}, but {len(binary)} are left"
                )
            if values.size != math.prod(given.shape):
                raise Refusal(f"input {given.name} has {values.size} values, but the shape {given.shape}")
            try:
                tensors[given.name] = values.reshape(given.shape)
            except ValueError as error:
                raise Refusal(f"input {given.name} cannot have the shape {given.shape}: {error}") from None
        if binary:
            raise Refusal(f"the body has {len(binary)} bytes after the last input")
        return request, tensors

    def _check_names(self, request: Request) -> None:
        names = [given.name for given in request.inputs]
        if sorted(names) != sorted(self._inputs):
            raise Refusal(f"the model's inputs are {[*self._inputs]}, not {names}")
        asked = [output.name for output in request.outputs]
        if len(self._outputs.keys() & asked) != len(asked):
            raise Refusal(f"the model's outputs are {[*self._outputs]}, not {asked}")
        for parameters in [each.parameters for each in request.inputs] + [
            each.parameters for each in request.outputs
        ]:
            if parameters.classification or parameters.shared_memory_region:
                raise Refusal("the extensions for classification and shared memory are not supported")

    def _check_type_and_shape(self, given: Input) -> None:
        datatype, shape = (self._inputs[given.name][key] for key in ("datatype", "shape"))
        if given.datatype != datatype:
            raise Refusal(f"the type of input {given.name} must be {datatype}, not {given.datatype}")
        lengths = zip(given.shape, shape, strict=False)
        if len(given.shape) != len(shape) or any(
            got < 0 or wanted not in (-1, got) for got, wanted in lengths
        ):
            raise Refusal(f"the shape of input {given.name} must be {shape}, not {given.shape}")

    def write(self, request: Request, results: Tensors) -> tuple[bytes, int | None]:
        """The body, and the length of its JSON if tensors follow that."""
        outputs, binary = [], []
        for asked in request.outputs or map(Output, self._outputs):
            tensor, is_binary = results[asked.name], asked.parameters.binary_data
            output = self._outputs[asked.name] | {"shape": tensor.shape}
            if request.parameters.binary_data_output if is_binary is None else is_binary:
                binary.append(tensor.tobytes())
                output["parameters"] = {"binary_data_size": tensor.nbytes}
            else:
                output["data"] = tensor.ravel().tolist()
            outputs.append(output)
        identity = {} if request.id is None else {"id": request.id}
        text = json.dumps({"model_name": self.name, "model_version": "1", **identity, "outputs": outputs})
        return b"".join([text.encode(), *binary]), len(text) if binary else None
