"""The short way to run a model, with the class and the methods that ONNX Runtime has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_size_t
from typing import Any, NamedTuple

from . import _library as c
from ._data.argument import DLPACK_HOST, argument
from ._data.binding import binding
from ._data.foreign import numpy_array
from ._program import named_shapes, program
from ._running import run
from ._shape import shape

_CPU_PROVIDER = "CPUExecutionProvider"
_ONNX_TYPES = {"half": "float16", "bf16": "bfloat16"}


class NodeArg(NamedTuple):
    """An input or an output."""

    name: str
    #: As ONNX spells it, such as "tensor(float)".
    type: str
    #: For each dimension its size; or, if it is open, its name or None.
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def c_options(target: str | None, device: int | None, precision: str, threads: int) -> c.Handle:
    options = c.create("ext_session_options")
    if target is not None:
        c.call("ext_session_options_set_target", options, c.text(target))
    if device is not None:
        c.call("ext_session_options_set_device", options, c_size_t(c.size(device)))
    c.call("ext_session_options_set_precision", options, c.text(precision))
    c.call("ext_session_options_set_threads", options, c_size_t(c.size(threads)))
    return options


class InferenceSession:
    """A model that is ready to run, at any size that it leaves open. Any number of threads may run it."""

    def __init__(
        self,
        path_or_bytes: c.FileName,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        target: str | None = None,
        device: int | None = None,
        precision: str = "fp32",
        threads: int | None = None,
    ) -> None:
        """Opens an ONNX model or a saved program, from a file or from `bytes`.

        It runs on the GPU if there is one, and else on "cpu". `precision` is "fp32", "fp16", "bf16", "int8"
        or "fp8". Of ONNX Runtime's arguments, the count of threads is taken, and the first provider if it is
        the CPU or has a device.
        """
        if providers:
            first = providers[0]
            name, settings = (first, (provider_options or [{}])[0]) if isinstance(first, str) else first
            if name == _CPU_PROVIDER:
                target = target or "cpu"
            elif device is None and int(settings.get("device_id", 0)):
                device = int(settings["device_id"])
        if threads is None:
            threads = min(max(getattr(sess_options, "intra_op_num_threads", 0), 0), 256)
        options = c_options(target, device, precision, threads)
        if isinstance(path_or_bytes, bytes):
            size = c_size_t(len(path_or_bytes))
            self._handle = c.Handle("ext_session", "ext_session_open_buffer", path_or_bytes, size, options)
        else:
            self._handle = c.Handle("ext_session", "ext_session_open", c.file_name(path_or_bytes), options)
        #: The compiled program, which can be saved and traced.
        self.program = program._made_by("ext_session_get_program", self._handle)
        self._inputs = named_shapes("ext_session_get_inputs", self._handle)
        self._outputs = named_shapes("ext_session_get_outputs", self._handle)
        self._on_gpu = self.get_target() == "gpu"

    def _described(self, name: str, layout: shape) -> NodeArg:
        kind = layout.type_string().removesuffix("_type")
        kind = _ONNX_TYPES.get(kind, kind.replace("fp8", "float8"))
        if layout.dynamic():
            names = dict(enumerate(self.program.get_dimension_names(name)))
            dims = enumerate(layout.dyn_dims())
            return NodeArg(
                name, f"tensor({kind})", [d.min if d.is_fixed() else names.get(i) or None for i, d in dims]
            )
        return NodeArg(name, f"tensor({kind})", [] if layout._has_rank_0() else [*layout.lens()])

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(*each) for each in self._inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [self._described(*each) for each in self._outputs.items()]

    def get_modelmeta(self) -> ModelMetadata:
        """Empty for a saved program."""
        with self.program._guard.reading() as handle:
            producer, graph, domain, notes, graph_notes, version, *custom = c.get_strings(
                "ext_program_get_metadata", handle
            )
        entries = dict(zip(custom[::2], custom[1::2], strict=True))
        return ModelMetadata(producer, graph, domain, notes, graph_notes, int(version), entries)

    def get_target(self) -> str:
        """Where the model runs: "gpu", "cpu" or "ref"."""
        with self.program._guard.reading() as handle:
            return c.get_strings("ext_program_get_target", handle)[0]

    def get_providers(self) -> list[str]:
        return ["MIGraphXExecutionProvider", _CPU_PROVIDER] if self._on_gpu else [_CPU_PROVIDER]

    def _result(self, found: c.Handle, name: str) -> argument:
        result = argument._made_by("ext_program_parameters_get", found, c.text(name))
        # Asking the library only for what the model leaves open saves much of a small run's time.
        if not (declared := self._outputs[name])._members:
            pointer = c.borrow("argument_shape", result._handle)
            vars(result)["_shape"] = shape._plain_from_c(declared._type.code, pointer)
        return result

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named results, or with None all, as NumPy arrays.

        An input is an array of its type with any strides, or a number or lists of numbers. `run_options` are
        ours or ONNX Runtime's. If the session runs on a GPU and an input is in its memory, the results stay
        there, as arguments that DLPack shares.
        """
        names = self._outputs if output_names is None else c.listed(output_names) or self._outputs
        feeds = dict(input_feed)
        for name, value in feeds.items():
            if type(value) in (list, tuple, int, float, bool):
                # The library reports a name that is unknown.
                feeds[name] = numpy_array(value, self._inputs.get(name, shape()))
        bound = binding(feeds, None if self._on_gpu else False)
        if bound._may_be_on_gpu:
            with self.program._guard.reading() as handle:
                bound._wait_for_writers(handle)
        found = run("program_parameters", "ext_session_run", run_options, self._handle, bound._handle)
        results = [self._result(found, name) for name in names]
        if bound._may_be_on_gpu and results[0]._library_device() != DLPACK_HOST:
            for result in results:
                result._on_gpu = True
            return results
        bound._keep_inputs_of(results)
        # A result that is an input as well is copied, so that writing to one does not change the other.
        return [each.to_numpy() if each._owner is None else each.to_numpy().copy() for each in results]
