"""Sorting and selecting among more values than the node tests have, with ties and awkward numbers."""

import numpy as np
import pytest

from onnx_text import check, integers, model, normal, run

TOP = "({}[3,700] x) => (values, places) {{ values, places = TopK<largest={}>(x, k) }}"


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 9, 349, 700])
def test_top_k_gives_the_first_of_equals(target, k, largest):
    whole = integers(-20, 20, 3, 700)
    check(target, model(TOP.format("float", largest), k=[k]), x=whole.astype(np.float32) / 8)
    # Doubles could not tell these apart.
    check(target, model(TOP.format("int64", largest), k=[k]), x=whole + np.sign(whole) * 2**62)


@pytest.mark.parametrize(("largest", "places"), [(1, [2, 4, 0, 1, 5, 3]), (0, [3, 5, 0, 1, 4, 2])])
def test_nan_ranks_highest_and_both_zeros_alike(target, largest, places):
    x = np.array([0, -0.0, -np.nan, -np.inf, np.inf, -1], np.float32)
    proto = model(
        f"(float[6] x) => (values, places) {{ values, places = TopK<largest={largest}>(x, k) }}", k=[6]
    )
    assert run(target, proto, {"x": x})[1].tolist() == places


@pytest.mark.parametrize("lengths", ["900", "5,1,7,1", "1,30,11"])
def test_non_zero_of_views_flags_and_numbers(target, lengths):
    nodes = "turned = Transpose(x)  flags = Greater(turned, zero)  kept = Relu(turned)"
    graph = f"(float[{lengths}] x) => (a, b) {{ {nodes}  a = NonZero(flags)  b = NonZero(kept) }}"
    check(target, model(graph, zero=np.float32(0)))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("limit", "overlap"), [(1000, 0.3), (11, 0.5), (1000, 0)])
def test_suppression_among_many_boxes(target, centred, limit, overlap):
    graph = f"""(float[2,300,4] boxes, float[2,3,300] scores) => (picks) {{
        picks = NonMaxSuppression<center_point_box={centred}>(boxes, scores, limit, overlap, least) }}"""
    proto = model(graph, limit=[limit], overlap=np.float32([overlap]), least=np.float32([-1]))
    check(target, proto, boxes=np.abs(normal(2, 300, 4)))
