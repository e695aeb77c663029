"""The benchmarks' own checks and graph preparation. Nothing here is timed."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from benches.cpu.engines import EngineError
from benches.cpu.networks import checked_error
from benches.gpu.floors import Peaks, gaps
from benches.models import weightless

DIGITS = Path(__file__).parent.parent / "examples/digits/digits.onnx"


@pytest.mark.parametrize("wrong", [[10, 1.002], [10, np.nan], [10]])
def test_the_output_check_refuses_wrong_results(wrong):
    right = np.array([10.0, 1.0])
    assert checked_error("engine", [right + 0.0005], [right]) == pytest.approx(5e-5)
    with pytest.raises(EngineError):
        checked_error("engine", [right, np.array(wrong)], [right, right])


def test_only_kernels_far_above_their_floor_are_listed_and_the_largest_loss_first():
    def event(kernel, microseconds, operations=0, moved=0):
        about = {"kernel": kernel, "instruction": "@1", "operations": operations, "bytes": moved}
        return {"dur": microseconds, "args": about}

    events = [
        event("product", 29, operations=1e9, moved=1e6),
        event("slow product", 31, operations=1e9, moved=1e6),
        *[event("slow copy", 16, moved=5e6)] * 3,
        event("tiny", 5, moved=8),
    ]
    found = gaps(events, Peaks(teraflops=100, terabytes=1, empty_kernel_microseconds=2))
    assert [(gap.instruction, gap.count, gap.time, gap.floor) for gap in found] == [
        ("slow copy: @1", 3, 48, 15),
        ("slow product: @1", 1, 31, 10),
    ]


def test_a_weightless_graph_is_refilled_with_like_weights(tmp_path):
    model = onnx.load(DIGITS)
    weightless.strip_weights(model.graph)
    (tmp_path / "graph.onnx").write_bytes(model.SerializeToString())
    assert model.ByteSize() < DIGITS.stat().st_size / 10

    filled = weightless.fill(tmp_path / "graph.onnx", tmp_path / "filled")
    for pair in zip(onnx.load(DIGITS).graph.initializer, onnx.load(filled).graph.initializer, strict=True):
        original, seeded = map(numpy_helper.to_array, pair)
        assert np.array_equal(original, seeded) == (original.size <= weightless.LARGEST_KEPT)
        assert seeded.std() == pytest.approx(original.std(), rel=0.05)
    [output] = onnxruntime.InferenceSession(filled).run(None, {"image": np.ones((1, 1, 8, 8), np.float32)})
    assert output.sum() == pytest.approx(1, abs=1e-2)
