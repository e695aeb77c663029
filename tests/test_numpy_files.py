"""The driver's inputs from, and results into, NumPy's files."""

import io
import zipfile

import numpy as np
import pytest

import migraphx
from onnx_text import integers, model, normal

SUM = model("(float[rows,3] x, int64[rows,3] n) => (y, m) { c = Cast<to=1>(n) y = Add(x, c) m = Neg(n) }")
X, N = normal(4, 3), integers(-9, 9, 4, 3)


def results(driver, tmp_path, proto, *words, target="cpu"):
    driver("run", proto, f"--{target}", *words, "--save-outputs", "out.npz")
    return dict(np.load(tmp_path / "out.npz"))


def assert_summed(found):
    assert list(found) == ["y", "m"]
    np.testing.assert_array_equal(found["y"], X + N.astype(np.float32), strict=True)
    np.testing.assert_array_equal(found["m"], -N, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_inputs_and_their_sizes(driver, target, tmp_path, save):
    save(tmp_path / "in.npz", n=N, x=X)
    assert_summed(results(driver, tmp_path, SUM, "--inputs", "in.npz", target=target))


def test_arrays_give_sizes_to_a_model_that_cannot_be_read_with_ones(driver, tmp_path):
    """The weights are listed as an input too, as older exporters do, and take no position."""
    pairs = model(
        "(float[6,2] w, float[rows,3] x) => (y) { r = Reshape(x, s) y = MatMul(r, w) }",
        w=normal(6, 2),
        s=[2, 6],
    )
    assert "cannot be reshaped" in driver("run", pairs, "--cpu", status=1).stderr
    (
        np.savez(tmp_path / "named.npz", x=X),
        np.savez(tmp_path / "numbered.npz", X),
        np.save(tmp_path / "one.npy", X),
    )
    for file in ("named.npz", "numbered.npz", "one.npy"):
        found = results(driver, tmp_path, pairs, "--inputs", file)["y"]
        np.testing.assert_allclose(found, X.reshape(2, 6) @ normal(6, 2), atol=1e-5)


def test_unnamed_arrays_go_by_position_and_single_files_by_name(driver, tmp_path):
    np.savez(tmp_path / "in.npz", X, N)
    assert_summed(results(driver, tmp_path, SUM, "--inputs", "in.npz"))
    np.save(tmp_path / "a.npy", X), np.save(tmp_path / "b.npy", N)
    assert_summed(results(driver, tmp_path, SUM, "--inputs", "@n", "b.npy", "@x", "a.npy"))
    ranged = ["--default-dyn-dim", "{min:1, max:8}", "--load-arg", "@n", "b.npy", "--inputs", "@x", "a.npy"]
    assert_summed(results(driver, tmp_path, SUM, *ranged))


@pytest.mark.parametrize(
    "stored",
    [np.asfortranarray, lambda x: x.astype(x.dtype.newbyteorder(">")), lambda x: x.astype(np.float64)],
)
def test_order_byte_order_and_type_do_not_matter(driver, tmp_path, stored):
    np.savez(tmp_path / "in.npz", x=stored(X), n=stored(N))
    assert_summed(results(driver, tmp_path, SUM, "--inputs", "in.npz"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("bool[2]", np.array([True, False])),
        ("float16", np.array(1.5, np.float16)),
        ("uint8[0,2]", np.zeros((0, 2), "u1")),
    ],
)
def test_one_array_goes_in_and_out(driver, tmp_path, version, kind, array):
    with (tmp_path / "in.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    same = model(f"({kind} x) => (y) {{ y = Identity(x) }}")
    driver("verify", same, "--cpu", "--inputs", "in.npy", "--save-outputs", "OUT.NPY")
    np.testing.assert_array_equal(np.load(tmp_path / "OUT.NPY"), array, strict=True)


def test_bfloat16_results_are_saved_as_float(driver, tmp_path):
    np.save(tmp_path / "in.npy", np.array([1.0, 1 / 3]))
    found = results(
        driver, tmp_path, model("(float[2] x) => (y) { y = Cast<to=16>(x) }"), "--inputs", "in.npy"
    )
    np.testing.assert_array_equal(found["y"], np.float32([1, 0.333984375]), strict=True)


def saved(save, *arrays, **named):
    contents = io.BytesIO()
    save(contents, *arrays, **named)
    return contents.getvalue()


def zipped(name, contents):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(name, contents)
    return archive.getvalue()


@pytest.mark.parametrize(
    ("contents", "status", "cause"),
    [
        (b"0.5, 1.5\n", 1, "not a NumPy"),
        (b"", 1, "not a NumPy"),
        (zipped("x.npy", saved(np.save, X)[:-5]), 1, "x.npy: the array is cut short"),
        (saved(np.savez, x=X)[:-30], 1, "cut short"),
        (saved(np.savez, x=X).replace(X.tobytes(), bytes(X.nbytes)), 1, "checksum"),
        (saved(np.savez, x=np.array([{}])), 1, "Python objects"),
        (saved(np.savez, x=X.astype(complex)), 1, "'<c16'"),
        (saved(np.savez, x=X, n=X), 1, "input n: the float_type value"),
        (saved(np.savez, x=X.astype(float) * 1e300, n=N), 1, "does not fit float_type"),
        (saved(np.save, X), 2, "the inputs are x, n"),
        (saved(np.savez, picture=X), 2, "none of the inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(driver, tmp_path, contents, status, cause):
    (tmp_path / "in.npz").write_bytes(contents)
    assert cause in driver("run", SUM, "--cpu", "--inputs", "in.npz", status=status).stderr


def test_several_results_do_not_fit_one_array(driver, tmp_path):
    (tmp_path / "out.npy").write_text("kept")
    assert "name a .npz file" in driver("run", SUM, "--cpu", "--save-outputs", "out.npy", status=1).stderr
    assert (tmp_path / "out.npy").read_text() == "kept"


def test_members_that_no_input_needs_may_hold_anything(driver, tmp_path):
    np.savez(tmp_path / "in.npz", label="cat", x=X, notes=np.array([{}]), n=N)
    with zipfile.ZipFile(tmp_path / "in.npz", "a") as archive:
        archive.writestr("README.txt", "Taken on Monday")
        archive.mkdir("folder")
    assert_summed(results(driver, tmp_path, SUM, "--inputs", "in.npz"))
    np.savez(tmp_path / "one.npz", label="cat", picture=X)
    assert np.array_equal(migraphx.argument.load(tmp_path / "one.npz"), X)


def test_an_array_does_not_override_sizes_that_the_model_fixes(driver, tmp_path):
    pool = model("(float[n,3,4,4] x) => (y) { y = GlobalAveragePool(x) }")
    np.save(tmp_path / "last.npy", normal(2, 4, 4, 3))
    assert "fixes axis 1 at 3" in driver("run", pool, "--cpu", "--inputs", "last.npy", status=1).stderr
    found = results(driver, tmp_path, pool, "--input-dim", "@x", 2, 4, 4, 3, "--inputs", "last.npy")
    assert found["y"].shape == (2, 4, 1, 1)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (4L, 3L), }",
        '{"shape":(4,3),"fortran_order":False,"descr":"=f4"}',
        "{'descr': '|f4', 'fortran_order': False, 'shape': (4, 3)}",
        "{'descr': 'f4', 'fortran_order': False, 'shape': (4, 3)}",
    ],
)
def test_headers_of_other_writers(tmp_path, header):
    line = f"{header}\n".encode()
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\1\0" + len(line).to_bytes(2, "little") + line + X.tobytes())
    np.testing.assert_array_equal(migraphx.argument.load(tmp_path / "x.npy"), X, strict=True)
