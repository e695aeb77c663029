"""Each type goes through the protocol exactly, and what is malformed is refused with its cause."""

import json

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

from migraphx._session import NodeArg
from migraphx.ray._protocol import Protocol, Refusal


def echo(kind):
    return Protocol("echo", *[[NodeArg("x", f"tensor({kind})", ["n", 2])]] * 2)


@pytest.mark.parametrize(
    ("kind", "values", "binary"),
    [
        *[
            (kind, values, binary)
            for binary in (False, True)
            for kind, values in {
                "bool": np.array([[True, False]]),
                "int8": np.int8([[-128, 127]]),
                "int64": np.int64([[-(2**63), 2**53 + 1]]),
                "uint64": np.uint64([[1, 2**64 - 1]]),
                "float": np.float32([[np.nan, -np.inf], [0.1, 1e-40]]),
                "double": np.zeros((0, 2)),
            }.items()
        ],
        ("float16", np.float16([[0.1, 65504]]), True),
        ("bfloat16", np.array([[0.1, 1e30]], ml_dtypes.bfloat16), True),
    ],
)
def test_values_come_back_exactly(kind, values, binary):
    given = triton.InferInput("x", values.shape, np_to_triton_dtype(values.dtype))
    given.set_data_from_numpy(values, binary_data=binary)
    asked = [triton.InferRequestedOutput("x", binary_data=binary)]
    body, length = triton.InferenceServerClient.generate_request_body([given], asked)
    request, tensors = echo(kind).read(body, length and str(length))
    body, length = echo(kind).write(request, tensors)
    found = triton.InferenceServerClient.parse_response_body(body, header_length=length).as_numpy("x")
    assert (found.dtype, found.shape, found.tobytes()) == (values.dtype, values.shape, values.tobytes())


def message(outputs=(), **changes):
    given = {"name": "x", "shape": [1, 2], "datatype": "INT32", "data": [[1, 2]]} | changes
    return json.dumps({"inputs": [given], "outputs": outputs}).encode()


@pytest.mark.parametrize(
    ("body", "tail", "cause"),
    [
        (b"{", b"", "Invalid JSON"),
        (b"[" * 100000, b"", "Invalid JSON"),
        (b"{}", b"", "inputs: Field required"),
        (message(shape="big"), b"", "inputs.0.shape"),
        (message(name="z"), b"", r"inputs are \['x'\], not \['z'\]"),
        (message([{"name": "z"}]), b"", "outputs are"),
        (message([{"name": "x"}] * 2), b"", "outputs are"),
        (message([{"name": "x", "parameters": {"classification": 2}}]), b"", "classification"),
        (message(datatype="FP32"), b"", "must be INT32, not FP32"),
        (message(shape=[2]), b"", r"must be \[-1, 2\]"),
        (message(shape=[-1, 2]), b"", r"not \[-1, 2\]"),
        (message(shape=[10**30, 2]), b"", "has 2 values"),
        (message(data=None), b"", "neither data nor"),
        (message(data=[1, None]), b"", "not an array of numbers"),
        (message(data=["1", "2"]), b"", "not an array of numbers"),
        (message(data=[[1], [2, 3]]), b"", "not an array of numbers"),
        (message(data=[1, 2.5]), b"", "does not fit"),
        (message(data=[1, 2**31]), b"", "is not INT32"),
        (message(), b"1234", "4 bytes after"),
        (message(parameters={"binary_data_size": 8}), b"1234", "but 4 are left"),
        (message(parameters={"binary_data_size": 7}), b"1234567", "not whole"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_malformed_is_refused(body, tail, cause):
    with pytest.raises(Refusal, match=cause):
        echo("int32").read(body + tail, str(len(body)))


@pytest.mark.parametrize("length", ["-1", "9999", "many"])
def test_a_wrong_length_of_the_json_is_refused(length):
    with pytest.raises(Refusal, match="Inference-Header-Content-Length"):
        echo("int32").read(message(), length)
