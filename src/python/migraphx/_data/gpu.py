"""Memory on the GPU that is current on this thread. Without a GPU, each function raises RuntimeError."""

from __future__ import annotations

from ctypes import c_bool
from typing import Any

from .. import _library as c
from .._shape import shape
from .argument import argument, zeros


def to_gpu(arg: Any, host: bool = False) -> argument:
    """A copy in device memory, or with `host` in pinned host memory that the device can reach."""
    source = argument(arg)
    return argument._made_by(
        "ext_argument_to_gpu", source._on_host(), c_bool(host), on_gpu=None if host else True
    )


def allocate_gpu(s: shape, host: bool = False) -> argument:
    """Zeroed memory, placed as by `to_gpu`."""
    return to_gpu(zeros(s), host)


def from_gpu(arg: Any, /) -> argument:
    """Waits for the device, and gives a host copy. An argument that is on the host is returned as it is."""
    source = argument(arg)
    return source if source._on_gpu is False else argument._made_by("ext_argument_from_gpu", source._handle)


def gpu_sync() -> None:
    """Waits for all the work on the device."""
    c.call("ext_gpu_sync")
