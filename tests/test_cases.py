"""Models that each hold one feature that has broken an importer: see cases/README.md."""

from pathlib import Path

import numpy as np
import pytest

from onnx_text import compiled, outputs, parse

CASES = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/model.onnx"))


def check_case(folder, run):
    """`run` takes the model's path and its inputs, and gives its results."""
    data = dict(np.load(folder / "data.npz"))
    feeds = {name: x for name, x in data.items() if not name.startswith("out")}
    results = run(folder / "model.onnx", feeds)
    assert len(results) == len(data) - len(feeds)
    for index, got in enumerate(results):
        want = data[f"out{index}"]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if np.issubdtype(want.dtype, np.floating):
            rtol, atol = (1e-2, 1e-2) if want.dtype == np.float16 else (1e-4, 1e-5)
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(target, folder):
    def run(path, feeds):
        program = parse(path, map_input_dims={name: x.shape for name, x in feeds.items()})
        return outputs(compiled(program, target), feeds)

    check_case(folder, run)
