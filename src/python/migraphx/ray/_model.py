"""A model that is compiled once for a cluster, and the replicas that fit there."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import ray

from .. import _library as c
from .._files import save_buffer
from .._program import program
from .._session import InferenceSession
from ._batching import check_batch_axis

# More threads make a run quicker, but serve fewer requests than more replicas do.
_DEFAULT_THREADS = 4


def _compile(saved: bytes, target: str, precision: str, threads: int) -> tuple[bytes, tuple[Any, ...]]:
    session = InferenceSession(saved, target=target, precision=precision, threads=threads)
    return save_buffer(session.program), (session.get_inputs(), session.get_outputs())


def _read(path: Path) -> bytes:
    """With its weights inside, since the other nodes may not have the model's folder."""
    # Loading a compiled program would need its device on this machine.
    if path.suffix.lower() == ".mxr":
        return path.read_bytes()
    return save_buffer(program._made_by("ext_session_read", c.file_name(path)))


class SharedModel:
    """A compiled program in Ray's object store, which keeps it while the process that made it lives."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        target: str | None = None,
        precision: str = "fp32",
        threads: int | None = None,
        replicas: int | None = None,
        max_batch_size: int = 1,
    ) -> None:
        """Reads what a session reads, and compiles it on a node that has the target's device.

        By default the target is "gpu" if the cluster has one, with a replica for each; and else "cpu", with a
        replica for each set of `threads` cores. A `max_batch_size` above 1 says that the model treats each
        row of its first axis by itself, so that up to that many rows may run together.
        """
        if not ray.is_initialized():
            raise RuntimeError("connect to Ray first, with migraphx.ray.cluster() or ray.init()")
        for name, count in (("threads", threads), ("replicas", replicas), ("max_batch_size", max_batch_size)):
            if count is not None and count < 1:
                raise ValueError(f"{name} must be 1 or more, not {count}")
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = sum(int(node.get("GPU", 0)) for node in nodes)
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        self.target = target or ("gpu" if gpus else "cpu")
        if self.target == "gpu":
            self.threads, room = threads or 1, gpus
            self.resources = {"num_gpus": 1, "num_cpus": 0}
        else:
            self.threads = threads or min([_DEFAULT_THREADS, *cores])
            room = sum(count // self.threads for count in cores)
            self.resources = {"num_cpus": self.threads}
        # Ray would wait for ever.
        if not room or (replicas or 0) > room:
            each = "a GPU" if self.target == "gpu" else f"{self.threads} cores"
            raise ValueError(
                f"the cluster has room for {room} replicas with {each} each, not {replicas or 1}"
            )
        self.name, self.replicas, self.max_batch_size = Path(path).stem, replicas or room, max_batch_size

        # The worker exits afterwards, and so frees its memory on the GPU.
        task = ray.remote(num_returns=2, max_calls=1, **self.resources)(_compile)
        self._compiled, described = task.remote(_read(Path(path)), self.target, precision, self.threads)
        try:
            self.inputs, self.outputs = ray.get(described)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        if max_batch_size > 1:
            check_batch_axis(self.inputs, self.outputs)

    def open(self) -> InferenceSession:
        """A session of the compiled program, in this process."""
        return InferenceSession(ray.get(self._compiled), threads=self.threads)
