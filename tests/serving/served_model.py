"""A model with an open batch and length, and its results by NumPy."""

import numpy as np

from onnx_text import integers, model, normal

TABLE = normal(50, 8)
ENCODER = model(
    """(int64[batch,tokens] ids, float[batch,1] gain) => (float[batch,8] pooled, float[batch,tokens,8] each) {
    each = Gather(table, ids) mean = ReduceMean<keepdims=0>(each, one) pooled = Mul(mean, gain) }""",
    table=TABLE,
    one=[1],
)


def feeds(seed, rows=1):
    return {"ids": integers(0, 50, rows, 3 + seed % 3, seed=seed), "gain": normal(rows, 1, seed=seed)}


def expected(inputs):
    each = TABLE[np.asarray(inputs["ids"])]
    return [each.mean(1) * inputs["gain"], each]
