"""Calls into libmigraphx_c. Functions are named without `migraphx_`, and each releases the GIL."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import sys
from collections.abc import Callable, Iterable
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
FileName = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_NAME = "migraphx_c.dll" if sys.platform == "win32" else "libmigraphx_c.so.3"


def _load() -> ctypes.CDLL:
    package = Path(__file__).resolve().parent
    # A wheel has the library inside the package, and an install beside it. Windows keeps it in bin.
    folders = [package / "lib", package / "bin", package.parent, package.parent.parent / "bin"]
    places = [folder / _NAME for folder in folders]
    try:
        return ctypes.CDLL(next((str(place) for place in places if place.exists()), _NAME))
    except OSError as error:
        raise ImportError(f"migraphx cannot load its library: {error}") from error


_dll = _load()


@functools.cache
def _function(name: str) -> Any:
    return _dll[f"migraphx_{name}"]


@functools.cache
def _destructor(kind: str) -> Any:
    return _function(f"{kind}_destroy")


def call(function: str, *arguments: Any) -> None:
    """Integers must be wrapped in their C type, and strings encoded."""
    if _function(function)(*arguments):
        raise _failure()


def _failure() -> RuntimeError:
    return RuntimeError(get(c_char_p, "ext_last_error").decode(errors="replace"))


def get(result_type: Any, function: str, *arguments: Any) -> Any:
    """Calls a function whose first parameter receives the result."""
    result = result_type()
    # A small run makes a dozen such calls, and going through `call` shows in its time.
    if _function(function)(byref(result), *arguments):
        raise _failure()
    return result.value


def borrow(function: str, *arguments: Any) -> c_void_p:
    return c_void_p(get(c_void_p, function, *arguments))


class Handle:
    """Owns the `kind` of C object that `function` gives."""

    __slots__ = ("_as_parameter_", "_destroy")

    def __init__(self, kind: str, function: str, *arguments: Any) -> None:
        pointer = self._as_parameter_ = c_void_p()
        self._destroy = functools.partial(_destructor(kind), pointer)
        if _function(function)(byref(pointer), *arguments):
            raise _failure()

    # This runs no Python code, in which a KeyboardInterrupt could be raised, and then be ignored.
    __del__ = property(operator.attrgetter("_destroy"))


def create(kind: str, *arguments: Any) -> Handle:
    return Handle(kind, f"{kind}_create", *arguments)


def elements(kind: str, container: Handle) -> list[c_void_p]:
    """Pointers that are valid while `container` lives."""
    count = get(c_size_t, f"{kind}_size", container)
    return [borrow(f"{kind}_get", container, c_size_t(index)) for index in range(count)]


def get_sizes(function: str, owner: Any) -> list[int]:
    values, count = ctypes.POINTER(c_size_t)(), c_size_t()
    if _function(function)(byref(values), byref(count), owner):
        raise _failure()
    return values[: count.value]


def get_bytes(function: str, *arguments: Any) -> list[bytes]:
    strings, found = Handle("ext_strings", function, *arguments), []
    for index in range(get(c_size_t, "ext_strings_size", strings)):
        length = c_size_t()
        start = get(c_void_p, "ext_strings_get", byref(length), strings, c_size_t(index))
        # ctypes.string_at stops at 2 GiB.
        found.append((ctypes.c_char * length.value).from_address(start).raw)
    return found


def get_strings(function: str, *arguments: Any) -> list[str]:
    return [string.decode() for string in get_bytes(function, *arguments)]


class lazy(Generic[T]):
    """As `functools.cached_property`, but with no lock that a forked child could find held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def listed(values: Iterable[T]) -> list[T]:
    """A string in place of a list would otherwise be taken letter by letter."""
    if isinstance(values, str | bytes):
        raise TypeError(f"expected a list, not the string {values!r}")
    return list(values)


def size(value: Any) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise TypeError(f"expected a size from 0 up, not {number}")
    return number


def sizes(values: Iterable[int]) -> tuple[Any, c_size_t]:
    return _array(c_size_t, [size(value) for value in listed(values)])


def pointers(handles: Iterable[Any]) -> tuple[Any, c_size_t]:
    return _array(c_void_p, [handle._as_parameter_ for handle in handles])


def texts(values: Iterable[str]) -> tuple[Any, c_size_t]:
    return _array(c_char_p, [text(value) for value in listed(values)])


def _array(element: Any, values: list[Any]) -> tuple[Any, c_size_t]:
    return (element * len(values))(*values), c_size_t(len(values))


def text(value: str) -> bytes:
    return _whole(expect(value, str).encode())


def file_name(value: FileName) -> bytes:
    return _whole(os.fsencode(value))


def _whole(string: bytes) -> bytes:
    if b"\0" in string:
        raise ValueError(f"{string!r} has a zero byte, at which C would cut it")
    return string


def add_package_folders() -> None:
    """Tells the library where pip may have put a GPU's compiler."""
    for entry in sys.path:
        # A relative entry stands for the current folder, from which no library should be loaded.
        if isinstance(entry, str) and Path(entry).is_absolute():
            call("ext_add_package_folder", file_name(entry))


def version() -> str:
    *level, build = get(c_char_p, "ext_version").decode().split(".", 3)
    return f"{'.'.join(level)}.dev+{build}"
