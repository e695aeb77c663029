"""Shares memory with other libraries' arrays: buffers, DLPack, and the NumPy and CUDA array interfaces."""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from types import SimpleNamespace
from typing import Any, NamedTuple

from .. import _library as c
from .._shape import element_type, shape
from .buffers import address_of, python_function

_NATIVE_ORDERS = "@=|" + ("<" if sys.byteorder == "little" else ">!")
# ml_dtypes's names, and DLPack's codes, of the floats that have no buffer format.
_NARROW_FLOATS = [
    ("bf16", "bfloat16", 4),
    ("fp8e4m3fn", "float8_e4m3fn", 10),
    ("fp8e4m3fnuz", "float8_e4m3fnuz", 11),
    ("fp8e5m2", "float8_e5m2", 12),
    ("fp8e5m2fnuz", "float8_e5m2fnuz", 13),
]
# Whether the memory of each of DLPack's kinds of device is on a GPU; None if both sides can reach it.
_DLPACK_DEVICES = {1: False, 2: True, 3: None, 10: True, 11: None, 13: None}
_DLPACK_CUDA = 2
# Both protocols forbid 0 for it.
_CUDA_DEFAULT_STREAM = 1


class Memory(NamedTuple):
    layout: shape
    address: int
    # What keeps it alive.
    owner: object
    on_gpu: bool | None = False
    is_copy: bool = False


def _type_of(kind: str, size: int) -> str:
    """By NumPy's letter for the kind of number."""
    floats = {2: "half", 4: "float", 8: "double"}
    name = {"b": "bool", "i": f"int{8 * size}", "u": f"uint{8 * size}", "f": floats.get(size)}.get(kind)
    if name is None:
        raise RuntimeError(f"the array's element type, {kind}{size}, is not supported")
    return name


def _layout(name: str, lens: Sequence[int], byte_strides: Sequence[int] | None) -> shape | None:
    """None if the strides are negative, or do not count whole elements."""
    if not lens:
        return shape(type=name, lens=[1], strides=[0])
    dense, size = shape(type=name, lens=lens), element_type(name).size
    if byte_strides is None or 0 in lens:
        return dense
    # The stride of an axis of length 1 is arbitrary, and would set equal layouts apart.
    axes = zip(lens, byte_strides, dense.strides(), strict=True)
    strides = [stride if length > 1 else usual * size for length, stride, usual in axes]
    if any(stride < 0 or stride % size for stride in strides):
        return None
    return shape(type=name, lens=lens, strides=[stride // size for stride in strides])


def _required(layout: shape | None) -> shape:
    if layout is None:
        raise RuntimeError("the array has negative or misaligned strides; pass a contiguous copy")
    return layout


@functools.lru_cache(maxsize=256)
def _buffer_layout(
    format: str, size: int, lens: tuple[int, ...], strides: tuple[int, ...] | None
) -> shape | None:
    """Cached, because most runs repeat the layouts of the run before."""
    kinds = {"b": ["?"], "i": [*"bhilqn"], "u": [*"BHILQN"], "f": [*"efd"]}
    kind = next((kind for kind, letters in kinds.items() if format.lstrip(_NATIVE_ORDERS) in letters), None)
    if kind is None:
        raise RuntimeError(f"the buffer's format {format!r} is not a number in native byte order")
    return _layout(_type_of(kind, size), lens, strides)


def _from_buffer(view: memoryview) -> Memory:
    elements, address = (view.format, view.itemsize, view.shape or ()), address_of(view)
    layout = _buffer_layout(*elements, view.strides)
    if layout is not None and address % view.itemsize == 0:
        return Memory(layout, address, view)
    copy = memoryview(bytearray(view))
    return Memory(_required(_buffer_layout(*elements, None)), address_of(copy), copy, is_copy=True)


def _from_interface(source: Any, interface: dict[str, Any], on_gpu: bool) -> Memory:
    (order, kind), size = interface["typestr"][:2], int(interface["typestr"][2:])
    if order not in _NATIVE_ORDERS:
        raise RuntimeError("the array is not in native byte order")
    narrow = [name for name, spelling, _ in _NARROW_FLOATS if spelling == str(getattr(source, "dtype", ""))]
    layout = _layout(
        narrow[0] if narrow else _type_of(kind, size), interface["shape"], interface.get("strides")
    )
    layout, data = _required(layout), interface.get("data")
    if isinstance(data, tuple):
        # Some arrays make their memory anew with each interface, which then owns it.
        return Memory(layout, data[0], (source, interface), on_gpu)
    # Otherwise it is a buffer, as the bytes of a Pillow image are.
    if data is None or on_gpu:
        raise TypeError(f"the array interface of {type(source).__name__} does not say where its data is")
    view = memoryview(data).cast("B")[c.size(interface.get("offset", 0)) :]
    if len(view) < layout.bytes():
        raise RuntimeError(f"the array needs {layout.bytes()} bytes, but its data has {len(view)}")
    if address_of(view) % size:
        view = memoryview(bytearray(view))
    # The buffer may be a snapshot, so it counts as a copy.
    return Memory(layout, address_of(view), view, is_copy=True)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_open_capsule = python_function("PyCapsule_GetPointer", POINTER(_DLTensor), py_object, c_char_p)


def _from_dlpack(capsule: object) -> Memory:
    """The capsule is left unconsumed, so it frees the tensor when it is dropped."""
    tensor = _open_capsule(capsule, b"dltensor").contents
    if tensor.device_type not in _DLPACK_DEVICES or tensor.lanes != 1:
        raise RuntimeError(
            f"DLPack device type {tensor.device_type} with {tensor.lanes} lanes is not supported"
        )
    size, kind = tensor.bits // 8, {0: "i", 1: "u", 2: "f", 6: "b"}.get(tensor.code, "?")
    narrow = [name for name, _, code in _NARROW_FLOATS if code == tensor.code]
    strides = [stride * size for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None
    layout = _layout(narrow[0] if narrow else _type_of(kind, size), tensor.shape[: tensor.ndim], strides)
    address = (tensor.data or 0) + tensor.byte_offset
    return Memory(_required(layout), address, capsule, _DLPACK_DEVICES[tensor.device_type])


def locate(source: Any) -> Memory:
    """Copies only a buffer whose strides or alignment a shape cannot describe."""
    try:
        view = memoryview(source)
    except (TypeError, ValueError, BufferError):
        if hasattr(source, "__array_interface__"):
            return _from_interface(source, source.__array_interface__, on_gpu=False)
        if hasattr(source, "__dlpack__"):
            return _from_dlpack(source.__dlpack__())
        if hasattr(source, "__cuda_array_interface__"):
            return _from_interface(source, source.__cuda_array_interface__, on_gpu=True)
        raise TypeError(f"expected an argument or an array, not {type(source).__name__}") from None
    return _from_buffer(view)


def order_or_find_stream(source: Any, stream: int) -> int | None:
    """With DLPack, the producer of `source` makes `stream` wait. Otherwise it gives the stream to follow."""
    if hasattr(source, "__dlpack__"):
        is_cuda = not stream and source.__dlpack_device__()[0] == _DLPACK_CUDA
        source.__dlpack__(stream=_CUDA_DEFAULT_STREAM if is_cuda else stream)
        return None
    producer: int | None = source.__cuda_array_interface__.get("stream")
    return 0 if producer == _CUDA_DEFAULT_STREAM else producer


def array_interface(layout: shape, address: int) -> dict[str, Any]:
    """Describes memory to NumPy or to a CUDA library."""
    return {**layout._array_interface, "data": (address, False)}


@functools.cache
def _numpy() -> Any:
    """The package works without NumPy until an array is asked for."""
    return importlib.import_module("numpy")


def _plain_view(layout: shape, address: int, owner: object) -> Any:
    """Floats that NumPy lacks appear as unsigned integers."""
    if layout._type.name == "tuple_type":
        raise TypeError("a tuple is not an array; get_sub_objects() gives its members")
    interface = array_interface(layout, address)
    if not layout.bytes():
        return _numpy().empty(layout.lens() or [0], interface["typestr"])
    if not address:
        raise BufferError("the argument's buffer is NULL")
    return _numpy().asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def numpy_view(layout: shape, address: int, owner: object) -> Any:
    """A NumPy array over host memory, which keeps `owner` alive."""
    array = _plain_view(layout, address, owner)
    if layout._has_rank_0():
        array = array.reshape(())
    return array.view(_numpy_type(layout)) if layout._type.format == "z" else array


def dlpack_capsule(layout: shape, address: int, device: tuple[int, int], owner: object) -> object:
    """A capsule over host or device memory, which keeps `owner` alive.

    NumPy makes it without reading the memory, and it is then relabelled. A deleter written with ctypes could
    not be called while an exception is being raised, or while Python exits.
    """
    if layout.type_string() == "fp4x2_type":
        raise BufferError("an argument of fp4x2_type cannot be given by DLPack")
    array = _plain_view(layout, address, owner)
    capsule = (array.reshape(()) if layout._has_rank_0() else array).__dlpack__()
    tensor = _open_capsule(capsule, b"dltensor").contents
    tensor.device_type, tensor.device_id = device
    if not array.size:
        tensor.data = None
    for name, _, code in _NARROW_FLOATS:
        if layout.type_string() == f"{name}_type":
            tensor.code = code
    return capsule


def _numpy_type(layout: shape) -> Any:
    for name, spelling, _ in _NARROW_FLOATS:
        if layout.type_string() == f"{name}_type":
            return getattr(importlib.import_module("ml_dtypes"), spelling)
    return layout._type.format


def numpy_array(values: object, layout: shape) -> Any:
    """A number, or lists of numbers, as an array of the type of `layout`. Only floats are rounded."""
    numpy = _numpy()
    array = numpy.array(values, _numpy_type(layout))
    if not layout._type.is_float and not numpy.array_equal(array, values):
        raise TypeError(f"the values do not fit the type {layout.type_string()}")
    return array
