"""The buffer protocol, in both directions, through CPython's stable C interface."""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_ssize_t, c_uint, c_void_p, py_object
from typing import TYPE_CHECKING, Any

from .._shape import TYPES, shape

_READ_ONLY_WITH_STRIDES = 0x11C
# A view points at its format, so these must last.
_FORMATS = {each.format: each.format.encode() for each in TYPES if each.format}
_NOWHERE = ctypes.create_string_buffer(1)


class _View(ctypes.Structure):
    """Py_buffer."""

    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("format", c_char_p),
        ("shape", POINTER(c_ssize_t)),
        ("strides", POINTER(c_ssize_t)),
        ("suboffsets", c_void_p),
        ("internal", c_void_p),
    )


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A prototype of our own, since those of ctypes.pythonapi are shared with other packages."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_get_buffer = python_function("PyObject_GetBuffer", c_int, py_object, POINTER(_View), c_int)
_release = python_function("PyBuffer_Release", None, POINTER(_View))
_view_from = python_function("PyMemoryView_FromBuffer", py_object, POINTER(_View))
_add_reference = python_function("Py_IncRef", None, py_object)


def address_of(memory: memoryview) -> int:
    view = _View()
    _get_buffer(memory, byref(view), _READ_ONLY_WITH_STRIDES)
    address = view.buf or 0
    _release(byref(view))
    return int(address)


def view_of(address: int, layout: shape) -> memoryview:
    """A writable view that does not own its memory."""
    if layout._type.format not in _FORMATS:
        raise BufferError(f"an argument of {layout.type_string()} cannot be a buffer")
    lens, strides, item = layout.lens() or [0], layout.strides() or [1], layout.type_size()
    if layout.elements() and not address:
        raise BufferError("the argument's buffer is NULL")
    axes = c_ssize_t * len(lens)
    view = _View(
        buf=address or ctypes.addressof(_NOWHERE),
        len=layout.elements() * item,
        itemsize=item,
        ndim=len(lens),
        format=_FORMATS[layout._type.format],
        shape=axes(*lens),
        strides=axes(*(stride * item for stride in strides)),
    )
    memory: memoryview = _view_from(byref(view))
    return memory


def _exporter_type() -> type:
    """A base class that exports what `__buffer__` gives, as every class can from Python 3.12 on."""

    class Slot(ctypes.Structure):
        _fields_ = (("slot", c_int), ("function", c_void_p))

    class Spec(ctypes.Structure):
        _fields_ = (
            ("name", c_char_p),
            ("basicsize", c_int),
            ("itemsize", c_int),
            ("flags", c_uint),
            ("slots", POINTER(Slot)),
        )

    def export(owner: Any, out: Any, flags: int) -> int:
        view = _View()
        try:
            _get_buffer(owner.__buffer__(flags), byref(view), flags)
        except BaseException:
            # ctypes cannot pass an exception on, so the consumer sees only the failure.
            return -1
        # The owner keeps its memoryview, into which the lengths and strides point.
        out[0] = view
        _release(byref(view))
        _add_reference(owner)
        out[0].obj = id(owner)
        return 0

    get_buffer_slot, can_be_a_base = 1, 1 << 10
    callback = ctypes.PYFUNCTYPE(c_int, py_object, POINTER(_View), c_int)(export)
    slots = (Slot * 2)(Slot(get_buffer_slot, ctypes.cast(callback, c_void_p)))
    spec = Spec(b"migraphx._Exporter", object.__basicsize__, 0, can_be_a_base, slots)
    _add_reference((callback, spec))
    made: type = python_function("PyType_FromSpec", py_object, POINTER(Spec))(byref(spec))
    return made


if TYPE_CHECKING or sys.version_info >= (3, 12):
    Exporter = object
else:
    Exporter = _exporter_type()
