"""The Python package's shapes, arguments and operators."""

import ctypes
import gc
import pickle
import re
import weakref

import ml_dtypes
import numpy as np
import pytest

import migraphx
from migraphx import argument, op, shape

Dimension = shape.dynamic_dimension


def test_version():
    assert re.fullmatch(r"2\.18\.0\.dev\+migraphx-rs-[\d.]+", migraphx.__version__)


def test_static_shapes():
    dense, permuted = (
        shape(type="int32_t", lens=(2, 3, 4), unheard_of=1),
        shape(lens=[2, 3, 4], permutation=[0, 2, 1]),
    )
    assert (dense.type(), dense.type_string(), dense.type_size()) == (
        shape.type_t.int32_type,
        "int32_type",
        4,
    )
    assert (dense.lens(), dense.strides(), dense.elements(), dense.ndim(), dense.bytes()) == (
        [2, 3, 4],
        [12, 4, 1],
        24,
        3,
        96,
    )
    assert permuted.strides() == [12, 1, 3] and repr(permuted) == "float_type, {2, 3, 4}, {12, 1, 3}"
    assert dense == pickle.loads(pickle.dumps(dense)) and dense != permuted
    with pytest.raises(RuntimeError, match="not dynamic"):
        dense.dyn_dims()


@pytest.mark.parametrize(
    ("lens", "strides", "holding", "size"),
    [
        ([1], [1], {"standard", "packed"}, 4),
        ([1], [0], {"standard", "packed", "broadcasted", "scalar"}, 4),
        ([2, 3], [1, 2], {"packed", "transposed"}, 24),
        ([2, 3], [0, 1], {"broadcasted"}, 12),
        ([2, 3], [0, 0], {"broadcasted", "scalar"}, 4),
        ([2, 3], [4, 1], set(), 28),
        ([1, 3], [1, 1], {"standard", "packed"}, 12),
    ],
)
def test_predicates(lens, strides, holding, size):
    made = shape(lens=lens, strides=strides)
    names = ["standard", "packed", "transposed", "broadcasted", "scalar", "dynamic"]
    assert ({name for name in names if getattr(made, name)()}, made.bytes()) == (holding, size)


def test_dynamic_shapes():
    rows = Dimension(1, 4, {2})
    made = shape(type="half", dyn_dims=[rows, Dimension(3, 3, {3})])
    rows.max = 9
    assert repr(made) == "dynamic, half_type, {[1..4], 3}" and (made.ndim(), made.bytes()) == (2, 24)
    assert [(d.min, d.max, d.optimals, d.is_fixed()) for d in made.dyn_dims()] == [
        (1, 4, {2}, False),
        (3, 3, set(), True),
    ]
    assert made.dynamic() and not any([made.standard(), made.packed(), made.scalar(), made.broadcasted()])
    assert (Dimension().min, Dimension().max) == (0, 0)
    for method in (made.lens, made.strides, made.elements):
        with pytest.raises(RuntimeError, match="dynamic"):
            method()


def test_type_names_and_enumerations():
    for name in ("uint8", "uint8_t", "uint8_type", shape.type_t.uint8_type):
        assert shape(type=name).type() == 4
    assert shape(type="migraphx::fp8::fp8e5m2").type_string() == "fp8e5m2_type"
    assert (len(shape.type_t), str(shape.type_t.float_type), int(shape.type_t.bf16_type)) == (
        17,
        "type_t.float_type",
        15,
    )
    assert [(each.name, each.value) for each in op.pooling_mode] == [
        ("average", 0),
        ("max", 1),
        ("lpnorm", 2),
    ]
    assert [each.name for each in op.rnn_direction] == ["forward", "reverse", "bidirectional"]
    with pytest.raises(IndexError, match="complex"):
        shape(type="complex")


@pytest.mark.parametrize("value", [shape(), argument(np.zeros(1)), migraphx.program()], ids=type)
def test_values_compare_only_with_their_kind_and_have_no_hash(value):
    for misuse in (lambda: value == 1, lambda: hash(value)):
        with pytest.raises(TypeError):
            misuse()


@pytest.mark.parametrize("letter", "?efdbhiqBHIQlL")
def test_buffers_are_shared_in_both_directions(letter):
    source = np.arange(6).reshape(2, 3).astype(letter).T
    wrapped = argument(source)
    seen = np.asarray(wrapped)
    assert (wrapped.data_ptr(), wrapped.get_shape().strides()) == (source.ctypes.data, [1, 3])
    assert memoryview(wrapped).format == letter.replace("l", "q").replace("L", "Q")
    np.testing.assert_array_equal(seen, source, strict=True)
    seen[0, 0] = 1
    assert source[0, 0] == 1 and wrapped.tolist() == source.ravel().tolist()


def test_views_and_arguments_keep_their_memory():
    source = np.arange(4.0)
    watch, view = weakref.ref(source), memoryview(argument(source))
    del source
    gc.collect()
    assert watch() is not None and view.tolist() == [0, 1, 2, 3]
    del view
    assert watch() is None


def test_unusual_buffers():
    assert argument(np.float32(2)).get_shape() == shape(lens=[1], strides=[0])
    assert argument(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert argument((ctypes.c_float * 2)(1, 2)).tolist() == [1, 2]
    assert argument(b"\x01\x02").tolist() == [1, 2]
    assert argument(np.frombuffer(bytes(9), np.float32, 2, 1)).data_ptr() % 4 == 0
    assert np.array(argument(np.zeros((0, 3)))).shape == (0, 3)
    assert np.asarray(argument(np.broadcast_to(np.arange(2), (3, 2)))).strides == (0, 8)
    for unfit in (np.zeros(1, ">f4"), np.zeros(1, complex), np.array(["a"])):
        with pytest.raises(RuntimeError, match="format"):
            argument(unfit)
    with pytest.raises(TypeError, match="not list"):
        argument([1.0])


@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("fp8e4m3fn", ml_dtypes.float8_e4m3fn)]
)
def test_narrow_floats(name, dtype):
    made = migraphx.create_argument(shape(type=name, lens=[2]), [1.5, -2])
    assert made.tolist() == [1.5, -2] and memoryview(made).format == "z"
    assert argument(np.array([1.5, -2], dtype)) == made


def test_dlpack():
    class Exporter:
        def __dlpack__(self):
            return source.__dlpack__()

    source = np.arange(12, dtype=np.int16).reshape(3, 4)[:, 1::2]
    wrapped = argument(Exporter())
    assert (wrapped.data_ptr(), wrapped.tolist()) == (source.ctypes.data, [1, 3, 5, 7, 9, 11])


def test_device_memory_is_described_but_never_read():
    class Exporter:
        __cuda_array_interface__ = property(
            lambda _: {"shape": (2, 3), "typestr": "<f2", "data": (64, False)}
        )

    wrapped = argument(Exporter())
    assert (wrapped.get_shape(), wrapped.data_ptr()) == (shape(type="half", lens=[2, 3]), 64)
    assert wrapped.__cuda_array_interface__["strides"] == (6, 2) and "device memory" in repr(wrapped)
    for read in (wrapped.tolist, lambda: np.array(wrapped)):
        with pytest.raises(RuntimeError, match="from_gpu"):
            read()


def test_making_arguments():
    assert migraphx.create_argument(shape(type="int8", lens=[2]), [1.9, -1.9]).tolist() == [1, -1]
    assert migraphx.create_argument(shape(type="int64"), [2**62 + 1]).tolist() == [2**62 + 1]
    assert repr(migraphx.generate_argument(shape(lens=[3]))) == "0.4375, 0.75, 0.1875"
    assert migraphx.generate_argument(s=shape(lens=[3]), seed=42).tolist() == [0.8125, 0.75, -0.75]
    assert migraphx.fill_argument(shape(type="bool", lens=[2, 2]), 1).tolist() == [1] * 4
    source = np.float32([1, 2])
    assert migraphx.argument_from_pointer(shape(lens=[2]), source.ctypes.data) == argument(source)
    with pytest.raises(RuntimeError, match="too few values"):
        migraphx.create_argument(shape(lens=[2]), [1])


@pytest.mark.parametrize("target", ["gpu"], indirect=True)
def test_gpu_memory(target):
    x = np.float32([1, 2])
    assert migraphx.from_gpu(migraphx.to_gpu(x)).tolist() == migraphx.to_gpu(x, host=True).tolist() == [1, 2]
    assert migraphx.from_gpu(migraphx.allocate_gpu(shape(lens=[3]))).tolist() == [0, 0, 0]
    migraphx.gpu_sync()


def test_keyword_values():
    pool = op("pooling", mode=op.pooling_mode.max, lengths=(np.int64(2), 3), ceil_mode=True)
    assert pool.name() == "pooling"
    assert {"mode": 1, "lengths": [2, 3], "ceil_mode": 1, "stride": [1, 1]}.items() <= pool.values().items()
    assert (
        op("elu", alpha=0.1).values()
        == op("elu", alpha=np.float32(0.1)).values()
        == {"alpha": 0.10000000149011612}
    )
    assert op("slice", ends=[2**40]).values()["ends"] == [2**40]
    assert op("pad", value=-np.inf).values()["value"] == -np.inf
    assert op("group", tag='100% "text"\n').values() == {"tag": '100% "text"\n'}
    assert op("allocate", shape=shape(lens=[2]), buf_type=None).values()["shape"]["lens"] == [2]
    assert op("multibroadcast", out_dyn_dims=[Dimension(1, 4)]).values()["out_dyn_dims"][0]["range"] == {
        "min": 1,
        "max": 4,
    }
    for attributes, cause in [({"axes": 1}, "No key 'axes'"), ({"axis": object()}, "cannot be a object")]:
        with pytest.raises(RuntimeError, match=cause):
            op("softmax", **attributes)
