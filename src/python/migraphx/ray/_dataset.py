"""Batch inference as a stage of Ray Data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import ray.data

from .. import _library as c
from .._data.foreign import numpy_array
from ._batching import Batcher, Tensors
from ._model import SharedModel

# Ray hands over at least this many rows at a time, so that its own cost for each is small.
_LEAST_ROWS = 64


def _nested_lists(cell: Any) -> Any:
    """Ray gives a cell of Arrow's nested lists as arrays inside arrays of objects."""
    if cell is None:
        raise TypeError("it has a missing value")
    return [*map(_nested_lists, cell)] if getattr(cell, "dtype", None) == np.object_ else cell


class Predictor:
    def __init__(self, model: SharedModel, outputs: list[str]) -> None:
        session = model.open()
        self._inputs, self._outputs = session._inputs, outputs
        self._batcher = Batcher(session, model.max_batch_size)

    def _request(self, columns: Tensors, row: int) -> Tensors:
        request = {}
        for name, layout in self._inputs.items():
            try:
                request[name] = numpy_array(_nested_lists(columns[name][row]), layout)[np.newaxis]
            except (TypeError, ValueError) as error:
                raise ValueError(f"column {name} is not an input of the model: {error}") from None
        return request

    def __call__(self, columns: Tensors) -> dict[str, Any]:
        if missing := self._inputs.keys() - columns.keys():
            raise ValueError(f"the dataset has no column {min(missing)}, only {', '.join(columns)}")
        if taken := columns.keys() & self._outputs:
            raise ValueError(
                f"the dataset has a column {min(taken)}, which a result would replace; rename it"
            )
        count = len(next(iter(columns.values())))
        results: dict[str, list[Any]] = {name: [] for name in self._outputs}
        for answer in self._batcher.run([self._request(columns, row) for row in range(count)]):
            if isinstance(answer, RuntimeError):
                raise answer
            for name, cells in results.items():
                if answer[name].shape[:1] != (1,):
                    raise ValueError(f"for one row, {name} has the shape {answer[name].shape}, not (1, ...)")
                cells.append(answer[name][0])
        return columns | results


def predict(dataset: Any, model: SharedModel, *, outputs: Iterable[str] | None = None) -> Any:
    """`dataset` with a column for each of the model's `outputs`, by default all.

    Each input is the column of its name, and a row holds it without its first axis. If a worker dies, its
    rows run again on another.
    """
    known = [output.name for output in model.outputs]
    chosen = known if outputs is None else c.listed(outputs)
    if unknown := set(chosen).difference(known):
        raise ValueError(f"the model has no output named {min(unknown)}, only {', '.join(known)}")
    # Replicas that reserved every core would leave none for the tasks that read and write the dataset.
    resources = model.resources | {"num_cpus": max(model.resources["num_cpus"] - 1, 0)}
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(model, chosen),
        batch_size=max(model.max_batch_size, _LEAST_ROWS),
        compute=ray.data.ActorPoolStrategy(size=model.replicas),
        udf_modifying_row_count=False,
        **resources,
    )
