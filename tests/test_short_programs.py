"""On cpu, the commonest short pointwise programs have loops of their own. Each gives what ref does."""

import numpy as np
import pytest

from onnx_text import model, normal, run

NORM = "d = Sub(x, mean) p = Mul(d, scale) n = Add(p, shift)"
PROGRAMS = [
    *(f"y = {name}(x, z)" for name in ["Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "GreaterOrEqual"]),
    *(f"y = {name}(x)" for name in ["Relu", "LeakyRelu<alpha=0.5>", "ThresholdedRelu", "IsNaN"]),
    "y = Clip(x, low, high)",
    "y = Where(c, x, z)",
    "s = Add(x, z) y = Relu(s)",
    "p = Mul(x, scale) y = Add(p, z)",
    "d = Sub(x, z) y = Mul(d, scale)",
    "p = Mul(x, scale) s = Add(p, shift) y = Clip(s, low, high)",
    f"{NORM} y = Identity(n)",
    f"{NORM} y = Relu(n)",
    "p = Mul(x, scale) q = Mul(z, row) y = Add(p, q)",
    "p = Mul(x, scale) q = Mul(p, row) y = Add(p, q)",
    "p = Mul(x, scale) q = Mul(z, row) s = Add(p, q) y = Mul(s, q)",
]


# Long rows, rows of a few vectors, and rows that end in part of one.
@pytest.mark.parametrize("lengths", [[3, 5, 4240], [70, 2, 32], [2, 3, 301]])
@pytest.mark.parametrize("nodes", PROGRAMS)
def test_a_short_program_is_exact(nodes, lengths):
    # Eighths have exact sums and products, and are often equal.
    def eighths(*lengths, seed):
        return np.round(normal(*lengths, seed=seed) * 8) / 8

    x, z = eighths(*lengths, seed=0), eighths(*lengths, seed=1)
    x.flat[::97], x.flat[5::101], z.flat[7::89] = np.nan, np.inf, -np.inf
    names = enumerate(["mean", "scale", "shift"], 2)
    constants = {name: eighths(lengths[1], 1, seed=seed) for seed, name in names}
    constants |= {"row": eighths(lengths[2], seed=5), "low": np.float32(-1), "high": np.float32(0.5)}
    proto = model(f"(float{lengths} x, float{lengths} z, bool{lengths} c) => (y) {{ {nodes} }}", **constants)
    feeds = {"x": x, "z": z, "c": normal(*lengths, seed=6) > 0}
    np.testing.assert_array_equal(run("cpu", proto, feeds)[0], run("ref", proto, feeds)[0])
