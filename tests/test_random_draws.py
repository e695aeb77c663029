"""The distributions of the random operators. Each bound is over five standard errors wide."""

import numpy as np

import migraphx
from onnx_text import compiled, model, outputs, parse, run

N = 40_000


def test_bernoulli_follows_its_probabilities(target):
    chances = np.tile(np.array([[0.0], [0.2], [0.9], [1.0]], np.float32), N)
    (y,) = run(target, model("(float[4,N] p) => (y) { y = Bernoulli(p) }"), {"p": chances})
    assert set(np.unique(y)) == {0, 1}
    np.testing.assert_allclose(y.mean(1), [0, 0.2, 0.9, 1], atol=0.012)


def test_training_dropout_drops_its_ratio_and_rescales(target):
    proto = model("(float[N] x, float r, bool t) => (y, m) { y, m = Dropout<seed=3>(x, r, t) }")
    feeds = {"x": np.ones(N, np.float32), "r": np.array(0.75, np.float32), "t": np.array(True)}
    y, mask = run(target, proto, feeds)
    assert abs(mask.mean() - 0.25) < 0.012
    np.testing.assert_array_equal(y, 4 * mask)


def test_uniform_and_normal_have_their_moments(target):
    nodes = (
        f"u = RandomUniform<shape=[{N}], low=2.0, high=4.0>() n = RandomNormalLike<mean=1.0, scale=3.0>(u)"
    )
    uniform, normal = run(target, model(f"() => (u, n) {{ {nodes} }}"), {})
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() <= 4
    assert abs(uniform.mean() - 3) < 0.016 and abs(normal.mean() - 1) < 0.08 and abs(normal.std() - 3) < 0.06
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 0.027


def test_multinomial_follows_its_logits(target):
    proto = model(f"(float[1,3] x) => (y) {{ y = Multinomial<sample_size={N}>(x) }}")
    (y,) = run(target, proto, {"x": np.log(np.array([[1, 3, 6]], np.float32))})
    np.testing.assert_allclose(np.bincount(y[0]) / N, [0.1, 0.3, 0.6], atol=0.014)


def test_only_a_seed_repeats_the_draws(target):
    proto = model(
        "() => (a, b, c) { a = RandomNormal<shape=[9]>() b = RandomNormal<shape=[9]>() "
        "c = RandomNormal<shape=[9], seed=1.0>() }"
    )
    program = compiled(parse(proto), target)
    first, second = outputs(program, {}), outputs(program, {})
    assert not np.array_equal(first[0], first[1]) and not np.array_equal(first[0], second[0])
    np.testing.assert_array_equal(first[2], second[2])


def test_verify_gives_both_programs_the_same_draws(driver, tmp_path):
    proto = model(
        """(float[9] x, bool c) => (y, z) { a = RandomNormalLike(x) b = RandomUniformLike(x) y = Sub(a, b)
        z = If(c) <then_branch = t () => (float[9] u) { u = RandomUniformLike(x) },
                   else_branch = e () => (float[9] v) { v = RandomNormalLike(x) }> }"""
    )
    driver("verify", proto, "--cpu", "--layerwise")
    driver("verify", proto, "--cpu", "--binary", "-o", "saved.mxr")
    saved, feeds = migraphx.load(tmp_path / "saved.mxr"), {"x": np.ones(9, np.float32), "c": True}
    assert not np.array_equal(outputs(saved, feeds)[0], outputs(saved, feeds)[0])
