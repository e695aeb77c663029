"""Dimensions that are written as expressions, and the operator dyn_slice."""

import pickle

import numpy as np
import pytest

import migraphx
from onnx_text import assert_matches, compiled, normal, outputs

Dimension = migraphx.shape.dynamic_dimension
N = {"n": Dimension(1, 8, {2, 4})}


def test_an_expression_survives_a_shape_and_a_pickle():
    size = Dimension("n * 3 + 1", N)
    assert (size.min, size.max, size.is_symbolic()) == (4, 25, True)
    assert size.expression == "3*n(constraints={[1..8]}, optimals={2, 4})+1"
    shape = pickle.loads(pickle.dumps(migraphx.shape(dyn_dims=[size, Dimension(2, 2)])))
    assert [each.expression for each in shape.dyn_dims()] == [size.expression, None]


def test_parameters_share_a_variable(target):
    program = migraphx.program()
    main = program.get_main_module()
    rows = migraphx.shape(dyn_dims=[Dimension("n", N), Dimension("3")])
    twice = migraphx.shape(dyn_dims=[Dimension("2*n", N), Dimension("3")])
    a, b, c = main.add_parameter("a", rows), main.add_parameter("b", rows), main.add_parameter("c", twice)
    both = main.add_instruction(migraphx.op("concat", axis=0), [a, b])
    main.add_return([main.add_instruction(migraphx.op("add"), [both, c])])
    assert program.get_parameter_shapes()["a"].dyn_dims()[0].is_symbolic()
    program, feeds = (
        compiled(program, target),
        {"a": normal(2, 3), "b": normal(2, 3, seed=1), "c": normal(4, 3)},
    )
    assert_matches(outputs(program, feeds), [np.vstack([feeds["a"], feeds["b"]]) + feeds["c"]])
    with pytest.raises(RuntimeError, match="parameter b is 3"):
        outputs(program, feeds | {"a": normal(1, 3), "b": normal(3, 3)})


def slicing(target, **declared):
    program = migraphx.program()
    main, bounds = program.get_main_module(), migraphx.shape(type="int64", lens=[1])
    inputs = [main.add_parameter("x", migraphx.shape(lens=[2, 6]))]
    inputs += [main.add_parameter(name, bounds) for name in "se"]
    result = main.add_instruction(migraphx.op("dyn_slice", axes=[1], **declared), inputs)
    main.add_return([result])
    shape, program = result.shape(), compiled(program, target)
    return shape, lambda s, e: outputs(program, {"x": normal(2, 6), "s": np.array([s]), "e": np.array([e])})


def test_the_inputs_of_dyn_slice_decide(target):
    shape, cut = slicing(target, starts=[0], ends=["k"])
    assert shape.dynamic()
    for start, end in [(1, 4), (-2, 100), (3, 3)]:
        assert_matches(cut(start, end), [normal(2, 6)[:, start:end]])
    with pytest.raises(RuntimeError, match="before its start"):
        cut(4, 2)


def test_dyn_slice_with_fixed_bounds_has_a_fixed_shape(target):
    shape, cut = slicing(target, starts=[1], ends=[3])
    assert shape.lens() == [2, 2]
    assert_matches(cut(3, 5), [normal(2, 6)[:, 3:5]])
    with pytest.raises(RuntimeError, match="length that the attributes declare"):
        cut(0, 5)
