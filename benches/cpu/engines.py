"""The CPU engines under comparison, and the worker process that hosts one of them.

Each engine gets a process of its own, because thread pools that spin disturb each other.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from benches.models.catalog import Array

Inputs = dict[str, Array]
T = TypeVar("T")

TURN_SECONDS = 0.3
# Long enough for the last engine's threads to stop spinning.
PAUSE_SECONDS = 0.1
MEGABYTE = 1e6


@dataclass(frozen=True)
class Job:
    engine: str
    model: Path
    inputs: dict[str, Array]
    threads: int
    # What our engines lower the model to, and the inputs that calibrate it. OpenVINO follows "bf16".
    precision: str = "fp32"
    calibration: tuple[dict[str, Array], ...] = ()
    # The range of every input's dimensions, for a model that is compiled without knowing its sizes.
    ranges: dict[str, list[tuple[int, int]]] | None = None
    # Filled in by `Worker`, so that the engine's process need not read the model twice.
    named_sizes: dict[str, int] = field(default_factory=dict)

    @property
    def cache_names(self) -> list[str]:
        return [name for name in self.inputs if name.startswith("past_key_values")]


@dataclass(frozen=True)
class Session:
    outputs: Callable[[Inputs], list[Array]]
    # One inference on the job's inputs, without copying its results.
    run: Callable[[], object]
    # Runs with each of a decoder's `present` results from the call before as its `past_key_values` input, or
    # with the job's if the flag says to start again. Gives the first result.
    step: Callable[[Inputs, bool], Array] | None = None


@dataclass(frozen=True)
class Startup:
    """Memory is in bytes above the process's resident size just before the model was opened."""

    seconds: float
    resident: int
    peak: int
    # The peak once the model has also run, above the size before the engine's library was loaded.
    running_peak: int
    outputs: list[Array]


# An engine's function imports its library and returns the step that opens the model,
# so that the import counts neither as compile time nor as the model's memory.
Opener = Callable[[], Session]


def migraphx_engine(job: Job) -> Opener:
    from benches.programs import compiled, outputs, parse, quantized

    shapes = {} if job.ranges else {name: array.shape for name, array in job.inputs.items()}

    def open_model() -> Session:
        program = parse(job.model, map_input_dims=shapes, map_dyn_input_dims=job.ranges or {})
        compiled(
            quantized(program, job.precision, job.engine, job.calibration), job.engine, threads=job.threads
        )
        bound = program.bind(job.inputs)
        cache: dict[str, Any] = {}

        def step(inputs: Inputs, starts: bool) -> Array:
            first, *present = program.run({**(job.inputs if starts else cache), **inputs})
            cache.update(zip(job.cache_names, present, strict=True))
            logits: Array = first.to_numpy()
            return logits

        return Session(lambda inputs: outputs(program, inputs), lambda: program.run(bound), step)

    return open_model


def onnxruntime_engine(job: Job) -> Opener:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    # The other engines are told the input sizes too.
    for name, size in job.named_sizes.items():
        options.add_free_dimension_override_by_name(name, size)

    def open_model() -> Session:
        session = onnxruntime.InferenceSession(str(job.model), options, ["CPUExecutionProvider"])
        cache: Inputs = {}

        def step(inputs: Inputs, starts: bool) -> Array:
            results: list[Array] = session.run(None, {**(job.inputs if starts else cache), **inputs})
            cache.update(zip(job.cache_names, results[1:], strict=True))
            return results[0]

        return Session(
            lambda inputs: list(session.run(None, inputs)), lambda: session.run(None, job.inputs), step
        )

    return open_model


def named_sizes(job: Job) -> dict[str, int]:
    """What the job's inputs make of the model's named dimensions."""
    import onnx

    declared = onnx.load(job.model, load_external_data=False).graph.input
    pairs = (zip(x.type.tensor_type.shape.dim, job.inputs[x.name].shape, strict=True) for x in declared)
    return {dim.dim_param: size for pair in pairs for dim, size in pair if dim.dim_param}


def openvino_engine(job: Job) -> Opener:
    import openvino

    core = openvino.Core()
    # Left alone, OpenVINO computes in bf16 where the processor has it.
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if job.precision == "bf16" else "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job.threads,
        "ENABLE_HYPER_THREADING": True,
    }

    def open_model() -> Session:
        model = core.read_model(job.model)
        model.reshape({name: list(array.shape) for name, array in job.inputs.items()})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return Session(
            lambda inputs: list(request.infer(inputs).values()),
            lambda: request.infer(job.inputs, share_inputs=True, share_outputs=True),
        )

    return open_model


ENGINES = {
    "cpu": migraphx_engine,
    "ref": migraphx_engine,
    "onnxruntime": onnxruntime_engine,
    "openvino": openvino_engine,
}


def memory(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])


def _time_runs(session: Session, seconds: float) -> list[float]:
    session.run()  # Wakes the thread pool and refills the caches after another engine's turn.
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        began = time.perf_counter()
        session.run()
        times.append(time.perf_counter() - began)
    return times


def _serve(job: Job, connection: Connection) -> None:
    bare = memory("VmRSS")
    open_model = ENGINES[job.engine](job)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    baseline, began = memory("VmRSS"), time.perf_counter()
    session = open_model()
    seconds, resident, peak = time.perf_counter() - began, memory("VmRSS"), memory("VmHWM")
    for _ in range(2):
        session.run()
    running_peak = memory("VmHWM") - bare
    connection.send(
        Startup(seconds, resident - baseline, peak - baseline, running_peak, session.outputs(job.inputs))
    )
    while (request := connection.recv()) is not None:
        function, arguments = request
        connection.send(function(session, *arguments))


class EngineError(Exception):
    """An engine died or gave a wrong result."""


class Worker:
    def __init__(self, job: Job) -> None:
        if job.engine == "onnxruntime" and job.ranges is None:
            job = replace(job, named_sizes=named_sizes(job))
        context = multiprocessing.get_context("spawn")
        self._engine = job.engine
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(job, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self.startup: Startup = self._receive()

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except EOFError:
            self._process.join()
            raise EngineError(f"{self._engine} ended with status {self._process.exitcode}") from None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs `function(session, *arguments)` in the engine's process."""
        self._connection.send((function, arguments))
        result: T = self._receive()
        return result

    def close(self) -> None:
        if self._process.is_alive():
            self._connection.send(None)
        self._process.join()


def take_turns(workers: dict[str, Worker], rounds: int) -> dict[str, float]:
    """Each worker's median milliseconds. Times drift on shared machines, so the turns are short."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(PAUSE_SECONDS)
            times[name] += worker.call(_time_runs, TURN_SECONDS)
    return {name: 1e3 * statistics.median(samples) for name, samples in times.items()}
