"""Arguments, which are tensors, and the functions that make them."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Callable, Iterable
from ctypes import byref, c_bool, c_double, c_int32, c_size_t, c_void_p
from typing import Any

from .. import _library as c
from .._shape import shape
from .buffers import Exporter, view_of
from .foreign import array_interface, dlpack_capsule, locate, numpy_view

_NO_AXES = shape(lens=[])
DLPACK_HOST = (1, 0)


class argument(Exporter):
    """A shape over host or device memory. `numpy.asarray` and `memoryview` see that memory, not a copy."""

    _handle: c.Handle
    # What keeps memory alive that is not the library's own.
    _owner: object
    # None if it is not known, or if both sides can reach the memory.
    _on_gpu: bool | None
    # Whether it holds a copy of the array that it was made from.
    _is_copy = False
    # The other library's array in device memory that it was made from.
    _foreign: Any = None
    # Waits for the queued run that gives it, if there is one.
    _wait_for_run: Callable[[], None] | None = None

    def __init__(self, buffer: Any, /) -> None:
        """Views any buffer, or an array with `__dlpack__` or `__cuda_array_interface__`."""
        if isinstance(buffer, argument):
            vars(self).update(vars(buffer))
            return
        memory = locate(buffer)
        vars(self).update(_shape=memory.layout, _address=memory.address)
        self._owner, self._on_gpu, self._is_copy = memory.owner, memory.on_gpu, memory.is_copy
        self._foreign = buffer if memory.on_gpu else None
        self._handle = c.create("argument", self._shape._handle, c_void_p(self._address))

    @classmethod
    def _made_by(cls, function: str, *arguments: Any, on_gpu: bool | None = False) -> argument:
        made = cls.__new__(cls)
        made._handle, made._owner, made._on_gpu = c.Handle("argument", function, *arguments), None, on_gpu
        return made

    @classmethod
    def _sharing(cls, pointer: Any, on_gpu: bool | None = False) -> argument:
        """Outlives the borrowed `pointer`, whose memory it shares."""
        made = cls._made_by("argument_create", _NO_AXES._handle, None, on_gpu=on_gpu)
        c.call("argument_assign_to", made._handle, pointer)
        return made

    @classmethod
    def _all_of(cls, found: c.Handle, on_gpu: bool | None) -> list[argument]:
        """The elements of a C list, each of which outlives it."""
        elements, address = [], c_void_p()
        for index in range(c.get(c_size_t, "arguments_size", found)):
            made = cls.__new__(cls)
            made._handle = c.Handle("argument", "ext_arguments_share", byref(address), found, c_size_t(index))
            made._owner, made._on_gpu, made._address = None, on_gpu, address.value or 0
            elements.append(made)
        return elements

    @c.lazy
    def _shape(self) -> shape:
        return shape._from_c(c.borrow("argument_shape", self._handle))

    def _on_host(self) -> c.Handle:
        if self._on_gpu:
            raise RuntimeError("the argument is in device memory; copy it with migraphx.from_gpu")
        return self._handle

    def _complete(self) -> None:
        """Another library cannot be told the run's stream, which its owner may have destroyed by now."""
        if self._wait_for_run is not None:
            self._wait_for_run()
            self._wait_for_run = None

    def get_shape(self) -> shape:
        return self._shape

    def data_ptr(self) -> int:
        return self._address

    @c.lazy
    def _address(self) -> int:
        return int(c.get(c_void_p, "argument_buffer", self._handle) or 0)

    def get_sub_objects(self) -> list[argument]:
        """The members of a tuple."""
        members = c.Handle("arguments", "ext_argument_get_members", self._handle)
        found = self._all_of(members, self._on_gpu)
        for member in found:
            member._wait_for_run = self._wait_for_run
        return found

    def tolist(self) -> list[Any]:
        """The elements as a flat list, in row-major order."""
        kind, count = self._shape._type, self._shape.elements()
        if kind.name == "tuple_type":
            return [value for member in self.get_sub_objects() for value in member.tolist()]
        if kind.format and not kind.is_float:
            return array.array(kind.format.replace("?", "B"), self._view.tobytes()).tolist()
        values = (c_double * count)()
        c.call("ext_argument_to_doubles", values, self._on_host(), c_size_t(count))
        return values[:]

    def to_numpy(self) -> Any:
        """A NumPy array over the same memory. A scalar has rank 0; bf16 and fp8 have ml_dtypes's types."""
        self._on_host()
        return numpy_view(self._shape, self.data_ptr(), self)

    @staticmethod
    def save(arg: argument, filename: c.FileName) -> None:
        values = argument(arg)
        c.call("argument_save", values._on_host(), c.file_name(filename))

    @staticmethod
    def load(filename: c.FileName) -> argument:
        return argument._made_by("argument_load", c.file_name(filename))

    @c.lazy
    def _view(self) -> memoryview:
        self._on_host()
        return view_of(self.data_ptr(), self._shape)

    def __buffer__(self, _flags: int, /) -> memoryview:
        return self._view

    def __array__(self, *_arguments: object, **_options: object) -> Any:
        """NumPy asks for this when the buffer is refused, and would otherwise make an array of objects."""
        raise BufferError(f"NumPy cannot read format {self._view.format!r}; use to_numpy()")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._on_gpu is False or self._shape._type.format in ("", "z"):
            raise AttributeError("only device memory of a NumPy type has a CUDA array interface")
        self._complete()
        return array_interface(self._shape, self.data_ptr())

    def _library_device(self) -> tuple[int, int]:
        """As DLPack names it. The library takes memory that is not its own for the host's."""
        number = c_size_t()
        return c.get(c_int32, "ext_argument_get_device", byref(number), self._handle), number.value

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._library_device()
        if device == DLPACK_HOST and self._on_gpu is not False:
            raise BufferError("the device of this memory is not known; export the array that it came from")
        return device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Shares the memory. It is complete by then, so `stream` has nothing to wait for."""
        device = self.__dlpack_device__()
        if copy or dl_device not in (None, device):
            raise BufferError("an argument only shares its memory; copy it with migraphx.from_gpu or to_gpu")
        self._complete()
        return dlpack_capsule(self._shape, self.data_ptr(), device, self)

    def __eq__(self, other: object) -> bool:
        return bool(c.get(c_bool, "argument_equal", self._on_host(), c.expect(other, argument)._on_host()))

    def __repr__(self) -> str:
        if self._on_gpu:
            return f"<argument of {self._shape} in device memory>"
        return ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in self.tolist())


def _to_c(layout: shape) -> c.Handle:
    return c.expect(layout, shape)._handle


def argument_from_pointer(shape: shape, address: int) -> argument:
    """Borrows host or device memory, which must outlive every use of the argument."""
    return argument._made_by("argument_create", _to_c(shape), c_void_p(c.size(address)), on_gpu=None)


def zeros(layout: shape) -> argument:
    return argument._made_by("argument_create_empty", _to_c(layout))


def create_argument(shape: shape, values: Iterable[float], /) -> argument:
    """`values` are the elements in row-major order."""
    numbers, kind = c.listed(values), shape._type
    # A double cannot hold every 64-bit integer.
    if kind.format in ("q", "Q") and shape.standard() and all(isinstance(each, int) for each in numbers):
        exact = array.array(kind.format, numbers)
        if len(exact) == shape.elements():
            made = zeros(shape)
            ctypes.memmove(made.data_ptr(), exact.buffer_info()[0], shape.bytes())
            return made
    doubles = array.array("d", numbers)
    address, count = doubles.buffer_info()
    return argument._made_by("ext_argument_from_doubles", _to_c(shape), c_void_p(address), c_size_t(count))


def generate_argument(s: shape, seed: int = 0) -> argument:
    return argument._made_by("argument_generate", _to_c(s), c_size_t(c.size(seed)))


def fill_argument(s: shape, value: float) -> argument:
    made, one = zeros(s), create_argument(shape(type=s.type_string()), [value])
    size = s.type_size()
    ctypes.memmove(made.data_ptr(), ctypes.string_at(one.data_ptr(), size) * (s.bytes() // size), s.bytes())
    return made
