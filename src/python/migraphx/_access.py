"""Keeps a program from changing while it is used. The C library leaves that to its callers.

There is no lock here, since a child that is forked while another thread holds one would wait for ever. Each
use first adds itself to a set, which is one atomic step, and then looks for a conflict; of two that race, one
at least sees it.
"""

from __future__ import annotations

import os
from ctypes import c_bool

from . import _library as c

_CONFLICT = "a program cannot change while another thread or a callback uses it"


class GuardedProgram:
    def __init__(self, handle: c.Handle) -> None:
        self.handle = handle
        self.readers: set[_Reading] = set()
        self.writers: set[_Changing] = set()

    @c.lazy
    def takes_device_memory(self) -> bool:
        """Kept until the program changes, since every run asks. Only a reader may ask."""
        return bool(c.get(c_bool, "ext_program_takes_device_memory", self.handle))

    def reading(self) -> _Reading:
        return _Reading(self)

    def changing(self) -> _Changing:
        return _Changing(self)


class _Reading:
    __slots__ = ("_program", "process")

    # Stands for this process. A child gets a new one, and so knows the uses by threads that it does not have.
    this_process = object()

    def __init__(self, program: GuardedProgram) -> None:
        self._program = program
        self.process = _Reading.this_process

    def __enter__(self) -> c.Handle:
        self._program.readers.add(self)
        if self._program.writers:
            self.__exit__()
            raise RuntimeError(_CONFLICT)
        return self._program.handle

    def __exit__(self, *_exception: object) -> None:
        self._program.readers.discard(self)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Reading, "this_process", object()))


class _Changing:
    """In a forked child, a change that another thread had begun never ends, so that program stays refused."""

    __slots__ = ("_program",)

    def __init__(self, program: GuardedProgram) -> None:
        self._program = program

    def __enter__(self) -> c.Handle:
        program = self._program
        program.writers.add(self)
        if len(program.writers) > 1 or any(
            use.process is _Reading.this_process for use in program.readers.copy()
        ):
            self.__exit__()
            raise RuntimeError(_CONFLICT)
        vars(program).pop("takes_device_memory", None)
        return program.handle

    def __exit__(self, *_exception: object) -> None:
        self._program.writers.discard(self)
