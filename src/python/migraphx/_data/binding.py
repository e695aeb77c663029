"""The inputs of a run as the C interface takes them, and its results."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from ctypes import c_void_p
from itertools import accumulate
from operator import attrgetter
from typing import Any

from .. import _library as c
from .argument import argument
from .foreign import order_or_find_stream
from .gpu import from_gpu

_START = attrgetter("_address")


class binding:
    """Inputs by name, in the kind of memory that a program takes. `program.bind` makes one."""

    def __init__(self, params: Mapping[str, Any], on_gpu: bool | None = False) -> None:
        """With `on_gpu` None, each input stays where it is."""
        self._handle = c.create("program_parameters")
        self._on_gpu = on_gpu
        # The names of the inputs that are bound as copies, which later writes to their arrays do not reach.
        self._copied: list[str] = []
        # The inputs whose memory is not the library's own, and which a result that lies in one must keep
        # alive.
        self._borrowed: list[argument] = []
        self._may_be_on_gpu = False
        for name, given in c.expect(params, Mapping).items():  # type: ignore[type-abstract]
            value = argument(given)
            if on_gpu and value._on_gpu is False:
                raise RuntimeError(
                    f"{name} is in host memory; use migraphx.to_gpu, or compile with offload_copy"
                )
            placed = from_gpu(value) if value._on_gpu and on_gpu is False else value
            self._may_be_on_gpu |= placed._on_gpu is not False
            c.call("program_parameters_add", self._handle, c.text(name), placed._handle)
            if placed is not value or value._is_copy:
                self._copied.append(name)
            if value._owner is not None or value._on_gpu is None:
                self._borrowed.append(value)
        self._borrowed.sort(key=_START)
        self._starts = [*map(_START, self._borrowed)]
        # For each of them, the end and the index of the one that reaches furthest among those that start no
        # later. Inputs may overlap.
        ends = [(value._address + value._shape._bytes, index) for index, value in enumerate(self._borrowed)]
        self._furthest = [*accumulate(ends, max)]

    def _wait_for_writers(self, program: c.Handle) -> None:
        """Another library's array may still be written on that library's stream."""
        if self._on_gpu is not False and any(
            value._owner is not None and value._on_gpu is not False for value in self._borrowed
        ):
            c.call("ext_program_gpu_sync", program)

    def _follow_writers(self, program: c.Handle, stream: int) -> None:
        """As `_wait_for_writers`, but it is `stream` that waits."""
        for value in self._borrowed if self._on_gpu else ():
            producer = None if value._foreign is None else order_or_find_stream(value._foreign, stream)
            if producer is not None and producer != stream:
                c.call("ext_program_stream_wait", program, c_void_p(stream), c_void_p(producer))

    def _results(self, found: c.Handle) -> list[argument]:
        results = argument._all_of(found, self._on_gpu)
        self._keep_inputs_of(results)
        return results

    def _keep_inputs_of(self, results: list[argument]) -> None:
        """A result keeps only an input that it lies in, or feeding results back would keep them all."""
        for result in results if self._borrowed else ():
            place = bisect_right(self._starts, result._address) - 1
            if place >= 0 and result._address < self._furthest[place][0]:
                holder = self._borrowed[self._furthest[place][1]]
                result._owner, result._on_gpu = holder._owner, holder._on_gpu
