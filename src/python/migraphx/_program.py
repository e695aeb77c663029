"""Targets, and compiling and running programs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from ctypes import c_bool, c_char_p, c_int, c_int8, c_size_t, c_void_p
from typing import Any, NamedTuple

from . import _library as c
from ._access import GuardedProgram
from ._data.argument import argument
from ._data.binding import binding
from ._module import module
from ._operators import as_json
from ._running import Callback, Watch, run, run_options
from ._shape import Code, shape

_UNKNOWN_ERROR = 4

Inputs = Mapping[str, Any] | binding


class target:
    """What a program is compiled for; see `get_target`."""

    def __init__(self, name: str, /, **options: Any) -> None:
        self._handle = c.Handle("target", "target_create_with_options", c.text(name), b"%s", as_json(options))


def get_target(name: str, /, **options: Any) -> target:
    """The name is "ref", "cpu" or "gpu". No device is touched until a program is compiled, and with
    `gpu_arch="gfx1100"` not even then."""
    return target(name, **options)


class compile_modes(Code):
    """How much time a compile may spend for a quicker program."""

    eager = 0
    balanced = 50
    max = 100


def target_handle(t: target | str) -> c.Handle:
    return (target(t) if isinstance(t, str) else c.expect(t, target))._handle


class trace_info(NamedTuple):
    """One instruction that a traced run has carried out."""

    module: str
    position: int
    name: str
    debug_symbols: set[str]
    result: argument

    @classmethod
    def _from_c(cls, info: c_void_p) -> trace_info:
        return cls(
            c.get_strings("ext_trace_info_get_module", info)[0],
            c.get(c_size_t, "trace_info_get_index", info),
            c.get(c_char_p, "trace_info_get_name", info).decode(),
            set(c.get_strings("ext_trace_info_get_symbols", info)),
            argument._sharing(c.borrow("trace_info_get_result", info)),
        )


def named_shapes(function: str, owner: c.Handle) -> dict[str, shape]:
    table = c.Handle("program_parameter_shapes", function, owner)
    names = (c_char_p * c.get(c_size_t, "program_parameter_shapes_size", table))()
    c.call("program_parameter_shapes_names", names, table)
    return {
        name.decode(): shape._from_c(c.borrow("program_parameter_shapes_get", table, name)) for name in names
    }


class program:
    """A model, compiled or not. Any number of threads may run one at once. It can be copied and pickled."""

    def __init__(self) -> None:
        self._guard = GuardedProgram(c.create("program"))

    @classmethod
    def _made_by(cls, function: str, *arguments: Any) -> program:
        made = cls.__new__(cls)
        made._guard = GuardedProgram(c.Handle("program", function, *arguments))
        return made

    def _named_shapes(self, function: str) -> dict[str, shape]:
        with self._guard.reading() as handle:
            return named_shapes(function, handle)

    def get_parameter_shapes(self) -> dict[str, shape]:
        return self._named_shapes("program_get_parameter_shapes")

    def get_parameter_names(self) -> list[str]:
        return list(self.get_parameter_shapes())

    def get_output_shapes(self) -> list[shape]:
        with self._guard.reading() as handle:
            shapes = c.Handle("shapes", "program_get_output_shapes", handle)
        return [shape._from_c(each) for each in c.elements("shapes", shapes)]

    def get_output_names(self) -> list[str]:
        """The names that the model gives its results; none if it gives none."""
        return list(self._named_shapes("ext_program_get_named_output_shapes"))

    def get_dimension_names(self, name: str) -> list[str]:
        """What the model calls each dimension of an input or an output; "" for one that it fixes or does
        not name.
        """
        with self._guard.reading() as handle:
            return c.get_strings("ext_program_get_dimension_names", handle, c.text(name))

    def is_compiled(self) -> bool:
        with self._guard.reading() as handle:
            return bool(c.get_strings("ext_program_get_target", handle))

    def compile(
        self,
        t: target | str,
        offload_copy: bool = True,
        fast_math: bool = True,
        exhaustive_tune: bool = False,
        compile_mode: compile_modes = compile_modes.balanced,
        advance_backend_options: Mapping[str, Any] | None = None,
        *,
        threads: int = 0,
        device: int | None = None,
    ) -> None:
        """Without `offload_copy`, a "gpu" program takes device memory, and a buffer for each result."""
        options = c.create("compile_options")
        c.call("compile_options_set_offload_copy", options, c_bool(offload_copy))
        c.call("compile_options_set_fast_math", options, c_bool(fast_math))
        c.call("compile_options_set_exhaustive_tune_flag", options, c_bool(exhaustive_tune))
        c.call("compile_options_set_compile_mode", options, c_int8(compile_modes(compile_mode)))
        keys = as_json(advance_backend_options or {})
        c.call("compile_options_set_advance_backend_options", options, b"%s", keys)
        c.call("ext_compile_options_set_threads", options, c_size_t(c.size(threads)))
        if device is not None:
            c.call("ext_compile_options_set_device", options, c_size_t(c.size(device)))
        # The callback lets signal handlers run, so that Ctrl-C works.
        progress = Callback(c_bool, lambda _stage: True, False)
        c.call("ext_compile_options_set_progress_callback", options, progress, None)
        with self._guard.changing() as handle, progress:
            c.call("program_compile", handle, target_handle(t), options)

    def finalize(self, t: target | str) -> None:
        """Makes a loaded program, such as a benchmark dump, ready to run on `t`, unless it is."""
        if not self.is_compiled():
            self.compile(t, offload_copy=False)

    def get_main_module(self) -> module:
        with self._guard.reading() as handle:
            return module(self._guard, "main", c.borrow("program_get_main_module", handle))

    def create_module(self, name: str) -> module:
        with self._guard.changing() as handle:
            return module(self._guard, name, c.borrow("program_create_module", handle, c.text(name)))

    def bind(self, params: Mapping[str, Any], /) -> binding:
        """`params` ready for any number of runs, each of which reads what the arrays hold by then."""
        with self._guard.reading():
            bound = binding(params, self._guard.takes_device_memory)
        if bound._copied:
            raise RuntimeError(
                f"{bound._copied[0]} would have to be copied, so it can only be passed to each run"
            )
        return bound

    def _bound(self, params: Inputs) -> binding:
        on_gpu = self._guard.takes_device_memory
        bound = params if isinstance(params, binding) else binding(params, on_gpu)
        if bound._on_gpu != on_gpu:
            raise RuntimeError("the inputs were bound for a program that takes another kind of memory")
        return bound

    def run(self, params: Inputs, /, *, options: run_options | None = None) -> list[argument]:
        """The values are arguments or arrays, of any strides. An uncompiled program runs as on "ref"."""
        with self._guard.reading() as handle:
            bound = self._bound(params)
            bound._wait_for_writers(handle)
            return bound._results(run("arguments", "ext_program_run", options, handle, bound._handle))

    def run_async(self, params: Inputs, stream: int, stream_name: str, /) -> list[argument]:
        """Queues the run on an "ihipStream_t" or a "CUstream_st". Keep `params` until it is done."""
        with self._guard.reading() as handle:
            bound, queue = self._bound(params), (c_void_p(c.size(stream)), c.text(stream_name))
            # A capture runs nothing, and cannot wait for work outside it.
            is_queued = bound._on_gpu and not c.get(c_bool, "ext_program_is_capturing", handle, queue[0])
            if is_queued:
                bound._follow_writers(handle, stream)
            found = c.Handle("arguments", "program_run_async", handle, bound._handle, *queue)
            results = bound._results(found)
        for result in results if is_queued else ():
            result._wait_for_run = functools.partial(_wait_for_device, weakref.ref(self))
        return results

    def run_trace(
        self,
        params: Inputs,
        callback: Callable[[trace_info], object],
        *,
        operators: Iterable[str] = (),
        debug_symbols: Iterable[str] = (),
        options: run_options | None = None,
    ) -> list[argument]:
        """Calls `callback` after each instruction, or only those with one of these operators or symbols.

        What it raises stops the run, and is raised here.
        """

        def report(info: int) -> int:
            callback(trace_info._from_c(c_void_p(info)))
            return 0

        watch, reporter = Watch(options), Callback(c_int, report, _UNKNOWN_ERROR)
        c.call("ext_run_options_set_trace_callback", watch.handle, reporter, None)
        for kind, names in (("operator", operators), ("symbol", debug_symbols)):
            for name in c.listed(names):
                c.call(f"ext_run_options_add_{kind}", watch.handle, c.text(name))
        with self._guard.reading() as handle, reporter:
            bound = self._bound(params)
            bound._wait_for_writers(handle)
            return bound._results(watch.call("arguments", "ext_program_run", handle, bound._handle))

    def sort(self) -> program:
        with self._guard.changing() as handle:
            c.call("program_sort", handle)
        return self

    def _render(self, form: bytes) -> str:
        with self._guard.reading() as handle:
            return c.get_strings("ext_program_render", handle, form)[0]

    def to_py(self) -> str:
        """A script that builds the program. Literals of 1024 elements or more become generated values."""
        return self._render(b"python")

    def __repr__(self) -> str:
        return self._render(b"text").removesuffix("\n")

    def print(self) -> None:
        """Writes to file descriptor 1."""
        with self._guard.reading() as handle:
            c.call("program_print", handle)

    def write_netron_output(self, filename: c.FileName) -> None:
        with self._guard.reading() as handle:
            c.call("program_write_netron_output", handle, c.file_name(filename))

    def __eq__(self, other: object) -> bool:
        with self._guard.reading() as own, c.expect(other, program)._guard.reading() as others:
            return bool(c.get(c_bool, "program_equal", own, others))

    def __copy__(self) -> program:
        copy = program()
        with self._guard.reading() as handle:
            c.call("program_assign_to", copy._guard.handle, handle)
        return copy

    def __deepcopy__(self, _memo: object) -> program:
        return self.__copy__()

    def __getstate__(self) -> bytes:
        with self._guard.reading() as handle:
            return c.get_bytes("ext_save_buffer", handle, c.create("file_options"))[0]

    def __setstate__(self, saved: bytes) -> None:
        arguments = saved, c_size_t(len(saved)), c.create("file_options")
        self._guard = GuardedProgram(c.Handle("program", "ext_load_buffer", *arguments))


def _wait_for_device(reference: weakref.ref[program]) -> None:
    """A program that is gone has waited for its runs."""
    if (model := reference()) is not None:
        with model._guard.reading() as handle:
            c.call("ext_program_gpu_sync", handle)
