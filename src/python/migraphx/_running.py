"""Stopping a run: at a time limit, from another thread, or by what a signal's handler raises."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Generator
from ctypes import c_bool, c_double, c_void_p
from dataclasses import dataclass
from typing import Any

from . import _library as c


@dataclass
class run_options:
    """What ends a run early, with a RuntimeError. Any number of runs may use one at once."""

    #: In seconds, for each run.
    timeout: float | None = None
    #: ONNX Runtime's name for what `cancel` sets. Clear it to use the options again.
    terminate: bool = False

    def cancel(self) -> None:
        """Stops the runs that use these options within about a tenth of a second, and fails later ones."""
        self.terminate = True


class Callback:
    """A C callback that gives `failure` once `function` has raised, and raises that on leaving a `with`.

    Python runs a signal's handler as soon as a function starts, before any `try` in it, and ctypes would drop
    the KeyboardInterrupt. So the callback resumes a generator that waits inside a `try`. It is passed the
    first of its C arguments.
    """

    def __init__(self, result_type: Any, function: Callable[[int], object], failure: object) -> None:
        self.raised: list[BaseException] = []
        self._calls = self._serve(function, failure, self.raised)
        next(self._calls)
        self._as_parameter_ = ctypes.CFUNCTYPE(result_type, c_void_p)(self._calls.send)

    @staticmethod
    def _serve(
        function: Callable[[int], object], failure: object, raised: list[BaseException]
    ) -> Generator[object, int, None]:
        try:
            result = None
            while True:
                result = function((yield result))
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)
        while True:
            yield failure

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_error: object) -> None:
        if self.raised:
            raise self.raised[0] from None


def _c_options() -> c.Handle:
    options = c.create("ext_run_options")
    c.call("ext_run_options_set_any_strides", options, c_bool(True))
    return options


class Watch:
    """C run options that obey `given`, and let signal handlers run."""

    def __init__(self, given: Any = None) -> None:
        self.handle = _c_options()
        self.poll = Callback(c_bool, lambda _data: getattr(given, "terminate", False), True)
        c.call("ext_run_options_set_poll_callback", self.handle, self.poll, None)
        if getattr(given, "timeout", None) is not None:
            c.call("ext_run_options_set_timeout", self.handle, c_double(given.timeout))
        if getattr(given, "terminate", False):
            c.call("ext_run_options_cancel", self.handle)

    def call(self, kind: str, function: str, *arguments: Any) -> c.Handle:
        try:
            return c.Handle(kind, function, *arguments, self.handle)
        finally:
            # As `with self.poll`, whose two calls would show in a small run's time.
            if self.poll.raised:
                raise self.poll.raised[0] from None


# Making a watch takes longer than a small run, so they are used again. A run takes its own out of the list.
_idle: list[Watch] = []
_UNWATCHED = _c_options()


def run(kind: str, function: str, options: Any, *arguments: Any) -> c.Handle:
    """Calls a function whose last parameter is the run options."""
    if options is not None:
        return Watch(options).call(kind, function, *arguments)
    # Signal handlers run on the main thread alone.
    if threading.get_ident() != threading.main_thread().ident:
        return c.Handle(kind, function, *arguments, _UNWATCHED)
    watch = _idle.pop() if _idle else Watch()
    try:
        return watch.call(kind, function, *arguments)
    finally:
        if not watch.poll.raised:
            _idle.append(watch)
