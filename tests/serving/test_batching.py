"""Which requests run together, and that each still gets its own results."""

import numpy as np
import pytest

import migraphx
from migraphx.ray._batching import Batcher, check_batch_axis
from onnx_text import assert_matches, model
from served_model import ENCODER, expected, feeds


class CountingSession(migraphx.InferenceSession):
    def __init__(self, proto):
        super().__init__(proto.SerializeToString())
        self.batches = []

    def run(self, names, inputs, options):
        self.batches.append(len(next(iter(inputs.values()))))
        return super().run(names, inputs, options)


@pytest.mark.parametrize(("max_rows", "batches"), [(1, [0, 1, 1, 1, 2, 3, 9]), (4, [0, 1, 3, 4, 9])])
def test_requests_of_one_length_are_joined_up_to_the_limit(max_rows, batches):
    requests = [feeds(*each) for each in [(0, 1), (1, 1), (3, 2), (6, 9), (9, 1), (12, 3), (15, 0)]]
    session = CountingSession(ENCODER)
    for request, answer in zip(requests, Batcher(session, max_rows).run(requests), strict=True):
        assert_matches(answer.values(), expected(request))
    assert sorted(session.batches) == batches


def test_a_bad_request_fails_alone():
    bad = feeds(3) | {"ids": np.array([[1, 2, 50]])}
    first, failure, last = Batcher(CountingSession(ENCODER), 8).run([feeds(0), bad, feeds(6)])
    assert "index 50" in str(failure)
    assert_matches([*first.values(), *last.values()], expected(feeds(0)) + expected(feeds(6)))


def test_a_result_without_a_row_for_each_is_not_split():
    session = CountingSession(model("(float[n] x) => (y) { y = Concat<axis=0>(x, x) }"))
    answers = Batcher(session, 8).run([{"x": np.float32([value])} for value in (1, 2)])
    assert [answer["y"].tolist() for answer in answers] == [[1, 1], [2, 2]]


def test_a_model_without_a_batch_axis_is_refused():
    session = CountingSession(model("(float[n,2] x) => (y) { y = ReduceSum(x) }"))
    with pytest.raises(ValueError, match=r"y has the shape \[1, 1\]"):
        check_batch_axis(session.get_inputs(), session.get_outputs())
