"""The driver runs a model with no flag but the target, on inputs that it generates."""

import re

import numpy as np
import pytest

from onnx_text import model, normal

TABLE = normal(7, 4)


def generated(driver, tmp_path, declarations, nodes, name="x", **weights):
    """The values that the input `name` gets, on which `run` and `verify` succeed."""
    proto = model(f"({declarations}) => (given, y) {{ given = Identity({name}) {nodes} }}", **weights)
    for subcommand in ("run", "verify"):
        driver(subcommand, proto, "--cpu", "--save-outputs", f"{subcommand}.npz")
    return np.load(tmp_path / "run.npz")["given"]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather(table, x)",
        "t = Transpose(x) i = Cast<to=6>(t) y = Gather(table, i)",
        "a = Gather(longer, x) b = Gather(table, x) y = Add(a, b)",
        """y = If<then_branch = t () => (a) { a = Gather(table, x) },
                  else_branch = e () => (b) { b = Gather(longer, x) }>(c)""",
    ],
)
def test_indices_cover_their_table(driver, tmp_path, nodes):
    x = generated(driver, tmp_path, "int64[10,20] x, bool c", nodes, table=TABLE, longer=normal(99, 4))
    assert set(x.ravel()) == set(range(7))


@pytest.mark.parametrize(
    ("name", "declaration", "nodes"),
    [
        ("attention_mask", "int64[2,9]", "y = Cast<to=1>(attention_mask)"),
        ("x", "int64[2,9]", "i = Add(x, two) y = Gather(table, i)"),
        ("x", "int64[2]", "y = ConstantOfShape(x)"),
        ("x", "float[2]", "y = Resize(table, , x)"),
    ],
)
def test_masks_and_what_sizes_come_from_are_ones(driver, tmp_path, name, declaration, nodes):
    assert (generated(driver, tmp_path, f"{declaration} {name}", nodes, name, table=TABLE, two=2) == 1).all()


def test_other_integers_span_their_type(driver, tmp_path):
    assert np.ptp(generated(driver, tmp_path, "uint8[200] x", "y = Cast<to=1>(x)")) > 100


def test_open_sizes_are_ones_that_the_model_accepts(driver):
    proto = model("(float[n,3,h,w] x) => (y) { y = Conv(x, k) }", k=normal(2, 3, 5, 5))
    assert "float_type, {1, 2, 220, 220}" in driver("run", proto, "--cpu").stdout
    assert "float_type, {8, 2, 4, 4}" in driver("run", proto, "--cpu", "--batch", "8").stdout


def test_perf_opens_with_each_kernels_share_and_rate(driver):
    proto = model("(float[64,128] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", w=normal(128, 256))
    overview = driver("perf", proto, "--cpu", "-n", "3").stdout.partition('module: "main"')[0]
    rows = re.findall(
        r"^(\S+) +1 +([\d.]+) +(\d+)% +([\d.]+) +([\d.]+) +\d+% (?:compute|memory)$", overview, re.M
    )
    assert len(rows) == 2 and abs(sum(int(row[2]) for row in rows) - 100) <= 1
    [(milliseconds, _, operations, moved)] = [map(float, row[1:]) for row in rows if "gemm" in row[0]]
    # The rates are printed to a tenth.
    assert operations == pytest.approx(2 * 64 * 128 * 256 / milliseconds / 1e6, rel=0.02, abs=0.06)
    assert moved == pytest.approx(
        4 * (64 * 128 + 128 * 256 + 64 * 256) / milliseconds / 1e6, rel=0.02, abs=0.06
    )
