"""Joins requests along their first axis, runs them at once, and splits the results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._running import run_options
from .._session import InferenceSession, NodeArg

Tensors = dict[str, np.ndarray[Any, Any]]


def check_batch_axis(inputs: Sequence[NodeArg], outputs: Sequence[NodeArg]) -> None:
    for tensor in (*inputs, *outputs):
        if not tensor.shape or isinstance(tensor.shape[0], int):
            raise ValueError(
                f"a max_batch_size above 1 needs an open first dimension in every input and output, but "
                f"{tensor.name} has the shape {tensor.shape}"
            )


def _rows(request: Tensors) -> int | None:
    """The first length that all its tensors share, if there is one."""
    lengths = {len(tensor) if tensor.ndim else None for tensor in request.values()}
    return lengths.pop() if len(lengths) == 1 else None


def _batches(requests: Sequence[Tensors], max_rows: int) -> Iterator[list[int]]:
    """The positions of requests that differ only in their first length. Nothing is padded."""
    filling: dict[object, tuple[list[int], int]] = {}
    for position, request in enumerate(requests):
        rows = _rows(request)
        if not rows or rows >= max_rows:
            yield [position]
            continue
        key = frozenset((name, tensor.dtype, tensor.shape[1:]) for name, tensor in request.items())
        members, total = filling.get(key, ([], 0))
        if total + rows > max_rows:
            yield members
            members, total = [], 0
        members.append(position)
        filling[key] = members, total + rows
    yield from (members for members, _ in filling.values())


class Batcher:
    """Runs requests on one session, up to `max_rows` rows at a time."""

    def __init__(self, session: InferenceSession, max_rows: int, timeout: float | None = None) -> None:
        self._session, self._max_rows = session, max_rows
        self._names = [output.name for output in session.get_outputs()]
        self._options = None if timeout is None else run_options(timeout=timeout)

    def run(self, requests: Sequence[Tensors]) -> list[Tensors | RuntimeError]:
        """For each request its results, or why it failed. One that fails does not fail the others."""
        answers: dict[int, Tensors | RuntimeError] = {}
        for positions in _batches(requests, self._max_rows):
            batch = [requests[position] for position in positions]
            together = self._run_together(batch) if len(batch) > 1 else None
            answers.update(zip(positions, together or map(self._run_alone, batch), strict=True))
        return [answers[position] for position in range(len(requests))]

    def _run_alone(self, request: Tensors) -> Tensors | RuntimeError:
        try:
            return dict(zip(self._names, self._session.run(None, request, self._options), strict=True))
        except RuntimeError as error:
            return error

    def _run_together(self, batch: list[Tensors]) -> list[Tensors] | None:
        """None if the run fails, or a result does not have a row for each row of the inputs."""
        joined = {name: np.concatenate([request[name] for request in batch]) for name in batch[0]}
        results = self._run_alone(joined)
        if isinstance(results, RuntimeError) or _rows(results) != _rows(joined):
            return None
        bounds = pairwise(accumulate((_rows(request) or 0 for request in batch), initial=0))
        return [{name: tensor[start:end] for name, tensor in results.items()} for start, end in bounds]
