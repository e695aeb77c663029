"""Arrays go into a program and come out unchanged."""

import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper

import migraphx
from onnx_text import compiled, model, normal, outputs, parse

TYPES = [
    *["BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"],
    *["INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"],
    *["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"],
]


def identity_and_double(element_type, dims):
    nodes = [
        helper.make_node("Identity", ["x"], ["same"]),
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.DOUBLE),
    ]
    x, same = (helper.make_tensor_value_info(name, element_type, dims) for name in ("x", "same"))
    wide = helper.make_tensor_value_info("wide", TensorProto.DOUBLE, dims)
    graph = helper.make_graph(nodes, "identity", [x], [same, wide])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


@pytest.mark.parametrize("name", TYPES)
def test_each_type_means_the_same_on_both_sides(name):
    element_type = getattr(TensorProto, name)
    x = np.array([[0, 1, 6], [2, 3, 96]]).astype(helper.tensor_dtype_to_np_dtype(element_type))
    same, wide = outputs(compiled(parse(identity_and_double(element_type, x.shape)), "ref"), {"x": x})
    np.testing.assert_array_equal(same, x, strict=True)
    np.testing.assert_array_equal(wide, x.astype(np.float64), strict=True)


@pytest.mark.parametrize("dims", [(), (1,), (0, 3)])
def test_scalars_and_empty_arrays_keep_their_shape(dims):
    x = np.full(dims, 1.5, np.float32)
    program = parse(identity_and_double(TensorProto.FLOAT, dims), map_input_dims={"x": dims})
    same, _ = outputs(compiled(program, "ref"), {"x": x})
    np.testing.assert_array_equal(same, x, strict=True)


def test_sizes_may_be_numbers_pairs_or_ranges():
    proto = identity_and_double(TensorProto.FLOAT, ["rows", 3])
    for options in ({"default_dim_value": 2}, {"map_input_dims": {"x": (2, 3)}}, {"dim_params": {"rows": 2}}):
        assert parse(proto, **options).get_parameter_shapes() == {"x": migraphx.shape(lens=[2, 3])}
    for options in (
        {"default_dyn_dim_value": (1, 4)},
        {"map_dyn_input_dims": {"x": [migraphx.shape.dynamic_dimension(1, 4), 3]}},
        {"dim_params": {"rows": [1, 4]}},
    ):
        assert str(parse(proto, **options).get_output_shapes()[0]) == "dynamic, float_type, {[1..4], 3}"
    with pytest.raises(RuntimeError, match="both set"):
        parse(proto, default_dim_value=2, default_dyn_dim_value=(1, 4))


class Picture:
    """Makes its bytes anew for each interface, as Pillow's images do."""

    def __init__(self, pixels, **changes):
        self.pixels, self.changes = pixels, changes

    @property
    def __array_interface__(self):
        layout = {"version": 3, "shape": self.pixels.shape, "typestr": self.pixels.dtype.str}
        return layout | {"data": self.pixels.tobytes()} | self.changes


def test_an_array_interface_may_hold_its_bytes():
    pixels = np.arange(600 * 800 * 3).astype(np.uint8).reshape(600, 800, 3)
    program = parse(identity_and_double(TensorProto.UINT8, pixels.shape))
    same, wide = program.run({"x": Picture(pixels)})
    assert np.array_equal(same, pixels) and np.array_equal(wide, pixels)
    values = np.float32([1.5, -2])
    shifted = Picture(values, data=b"abc" + values.tobytes(), offset=3)
    assert migraphx.argument(shifted).tolist() == [1.5, -2]


def test_an_array_interface_with_too_little_data_is_refused():
    with pytest.raises(RuntimeError, match="needs 8 bytes, but its data has 5"):
        migraphx.argument(Picture(np.float32([1, 2]), data=bytes(5)))
    with pytest.raises(TypeError, match="does not say where its data is"):
        migraphx.argument(Picture(np.float32([1, 2]), data=None))


def test_a_binding_reads_what_its_arrays_hold_at_each_run():
    program, x = parse(model("(float[3] x) => (y) { y = Neg(x) }")), np.zeros(3, np.float32)
    program.compile("cpu")
    bound = program.bind({"x": x})
    for value in (1, 2):
        x[:] = value
        assert program.run(bound)[0].tolist() == [-value] * 3
    with pytest.raises(RuntimeError, match="x would have to be copied"):
        program.bind({"x": x[::-1]})


def test_a_result_keeps_only_the_input_that_it_lies_in():
    whole, other = np.arange(8, dtype=np.float32), np.ones(2, np.float32)
    params = {"whole": whole, "part": whole[2:4], "other": other}
    tail = migraphx.argument_from_pointer(migraphx.shape(lens=[2]), whole[6:].ctypes.data)
    fresh = migraphx.create_argument(migraphx.shape(lens=[2]), [0, 0])
    alive = {name: weakref.ref(array) for name, array in params.items()}
    migraphx.binding(params)._keep_inputs_of([tail, fresh])
    del whole, other, params
    assert [name for name, array in alive.items() if array() is not None] == ["whole"]
    assert tail.tolist() == [6, 7]


@pytest.mark.parametrize("x", [normal(2, 3).T, np.array(3), np.zeros((0, 2), np.int8), np.array([True])])
def test_dlpack_shares_a_result(x):
    result = migraphx.argument(x)
    shared = np.from_dlpack(result)
    assert (shared.dtype, shared.shape) == (x.dtype, x.shape) and np.array_equal(shared, x)
    assert np.shares_memory(shared, x) == bool(x.size)
