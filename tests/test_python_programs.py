"""The Python package's programs, modules and functions."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import migraphx
from building import TYPES, add, arrays, build, shape_of
from onnx_text import assert_matches, model, normal, parse, peer_outputs

MODELS = Path(__file__).parent.parent / "capi-tests" / "models"
AFFINE, Dimension = MODELS / "affine.onnx", migraphx.shape.dynamic_dimension
FEEDS, RESULTS = {"x": np.ones((1, 3), np.float32), "offset": np.float32(1)}, [[2, 3, -2], [2, 3, 0]]
X, W = normal(8, 64), normal(64, 32)


def lists(results):
    return [result.tolist() for result in results]


def compiled(program, target="cpu"):
    program.compile(migraphx.get_target(target))
    return program


def dense():
    proto = model("(float[8, 64] x) => (y) { [product] p = MatMul(x, w)\n [squash] y = Tanh(p) }", w=W / 8)
    return migraphx.parse_onnx_buffer(proto.SerializeToString(), use_debug_symbols=True)


def test_a_model_is_described_compiled_and_run(target):
    program = migraphx.parse_onnx(str(AFFINE))
    assert (program.get_parameter_names(), program.get_output_names()) == (["x", "offset"], ["y", "z"])
    assert program.get_parameter_shapes() == {name: shape_of(x) for name, x in FEEDS.items()}
    assert program.get_output_shapes() == [shape_of(FEEDS["x"])] * 2 and not program.is_compiled()
    program.compile(
        t=migraphx.get_target(target), offload_copy=True, fast_math=False, exhaustive_tune=False, threads=1
    )
    assert program.is_compiled() and lists(program.run(FEEDS)) == RESULTS
    queued = program.run_async(FEEDS, 0, "ihipStream_t")
    if target == "gpu":
        migraphx.gpu_sync()
    assert lists(queued) == RESULTS


def test_device_buffers(target):
    program = migraphx.parse_onnx(AFFINE)
    program.compile(migraphx.get_target(target), offload_copy=False)
    if target != "gpu":
        assert lists(program.run(FEEDS)) == RESULTS
        return
    with pytest.raises(RuntimeError, match="host memory"):
        program.run(FEEDS)
    buffers = {name: migraphx.allocate_gpu(shape) for name, shape in program.get_parameter_shapes().items()}
    results = program.run(buffers | {name: migraphx.to_gpu(x) for name, x in FEEDS.items()})
    assert lists(map(migraphx.from_gpu, results)) == RESULTS


def test_failures_have_their_type_and_cause():
    program = compiled(migraphx.parse_onnx(AFFINE))
    for kind, cause, mistake in [
        (RuntimeError, "Parameter not found: offset", lambda: program.run({"x": FEEDS["x"]})),
        (RuntimeError, "Incorrect shape", lambda: program.run(FEEDS | {"x": np.ones((1, 3))})),
        (RuntimeError, "abacus", lambda: migraphx.get_target("abacus")),
        (RuntimeError, "absent.onnx", lambda: migraphx.parse_onnx("absent.onnx")),
        (TypeError, "not int", lambda: program.compile(3)),
        (TypeError, "not list", lambda: program.run([])),
        (TypeError, "not the string", lambda: migraphx.quantize_fp16(migraphx.program(), "dot")),
        (ValueError, "zero byte", lambda: migraphx.load("a\0b")),
    ]:
        with pytest.raises(kind, match=cause):
            mistake()


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ({"default_dim_value": 2}, "{2, 3}"),
        ({"map_input_dims": {"x": (4, 3)}}, "{4, 3}"),
        ({"default_dyn_dim_value": Dimension(1, 5)}, "{[1..5], 3}"),
        ({"dim_params": {"batch": Dimension(2, 6)}}, "{[2..6], 3}"),
        ({"map_dyn_input_dims": {"x": [Dimension(1, 7), Dimension(3, 3)]}}, "{[1..7], 3}"),
    ],
)
def test_sizes(options, printed):
    program = migraphx.parse_onnx(filename=AFFINE, **options)
    assert printed in repr(program.get_parameter_shapes()["x"])
    assert program == migraphx.parse_onnx_buffer(filename=AFFINE.read_bytes(), **options)


def test_one_compile_takes_any_size_and_names_a_wrong_one(target, driver):
    proto = model("(float[batch, length] a, float[batch, 1] b) => (y) { s = Add(a, b)\n y = Softmax(s) }")
    ranges = {"batch": Dimension(1, 8, {2}), "length": Dimension(1, 99)}
    program = compiled(migraphx.parse_onnx_buffer(proto.SerializeToString(), dim_params=ranges), target)
    assert program.get_output_shapes() == [migraphx.shape(dyn_dims=ranges.values())]
    for batch, length in [(1, 1), (8, 99), (2, 17), (8, 99)]:
        feeds = {"a": normal(batch, length), "b": normal(batch, 1, seed=1)}
        assert_matches(arrays(program.run(feeds)), peer_outputs(proto, feeds))
    with pytest.raises(RuntimeError, match=r"dimension 1 of parameter a is 100, outside its range 1\.\.99"):
        program.run({"a": normal(1, 100), "b": normal(1, 1)})
    with pytest.raises(RuntimeError, match="dimension 0 of parameter b is 3, but batch is 2"):
        program.run({"a": normal(2, 5), "b": normal(3, 1)})
    flags = [
        "--dim-param",
        "@batch",
        "{min:1, max:8}",
        "@length",
        "{min:1, max:99, optimals:[5]}",
        "--batch",
        3,
    ]
    driver("verify", proto, f"--{target}", *flags, "--input-dim", "@b", 3, 1)


def test_other_onnx_options(capfd):
    external = (MODELS / "external.onnx").read_bytes()
    assert lists(migraphx.parse_onnx_buffer(external, external_data_path=MODELS).run(FEEDS)) == RESULTS
    assert "unknown:Mystery" in repr(
        migraphx.parse_onnx(MODELS / "unknown.onnx", skip_unknown_operators=True)
    )
    for options, expected in [({}, 1024), ({"max_loop_iterations": 4}, 16), ({"limit_max_iterations": 2}, 4)]:
        assert lists(
            migraphx.parse_onnx(MODELS / "doubling.onnx", **options).run({"x": np.float32([1])})
        ) == [[expected]]
    with pytest.raises(RuntimeError, match="Mul node"):
        migraphx.parse_onnx(AFFINE, map_input_dims={"x": [4]}, print_program_on_error=True)
    assert "@param:x" in capfd.readouterr().err
    operators = migraphx.get_onnx_operators()
    assert "Conv" in operators and operators == sorted(operators)


def test_tensorflow():
    graph = MODELS / "images.pb"
    assert migraphx.parse_tf(graph, batch_size=5).get_parameter_shapes()["x"].lens() == [5, 3, 1, 2]
    assert migraphx.parse_tf(graph, is_nhwc=False).get_parameter_shapes()["x"].lens() == [1, 1, 2, 3]
    program = migraphx.parse_tf(graph, map_input_dims={"x": [2]}, output_names=["rectified"])
    assert lists(program.run({"x": np.float32([-1, 2])})) == [[0, 2]]


def test_saving_copying_and_pickling(tmp_path):
    program = migraphx.parse_onnx(AFFINE)
    twin = copy.deepcopy(program)
    compiled(program)
    assert not twin.is_compiled() and twin != program
    migraphx.save(p=program, filename=tmp_path / "a.json", format="json")
    migraphx.save(twin, tmp_path / "a.mxr")
    twin = migraphx.load(tmp_path / "a.mxr")
    twin.finalize(migraphx.get_target("ref"))
    restored = [pickle.loads(pickle.dumps(program)), migraphx.load(tmp_path / "a.json", format="json"), twin]
    for each in [*restored, migraphx.load_buffer(b=migraphx.save_buffer(p=program))]:
        assert each.is_compiled() and lists(each.run(FEEDS)) == RESULTS


def test_every_adding_method_takes_debug_symbols(capfd):
    program, neg = migraphx.program(), migraphx.op("neg")
    main = program.get_main_module()
    x = main.add_parameter(name="x", shape=migraphx.shape(), debug_symbols=["parameter"])
    w = main.add_literal(data=np.float32([2]), debug_symbols=["literal"])
    last = main.add_instruction(op=neg, args=[x], mod_args=[], debug_symbols=["b", "a"])
    returned = main.add_return(args=[last], debug_symbols=["return"])
    inserted = main.insert_instruction(last, neg, [w], debug_symbols=["inserted"])
    [early] = main.insert_macro(
        ins=last, macro=migraphx.macro("mul"), args=[x, inserted], debug_symbols=["early"]
    )
    [late] = main.add_macro(macro=migraphx.macro("add"), args=[early, last], debug_symbols=["late"])
    assert main.replace_return([late], debug_symbols=["replaced"]) == returned
    assert list(main) == [w, x, inserted, early, last, late, returned] and len({*main, *main}) == 7
    symbols = [
        {"literal"},
        {"parameter"},
        {"inserted"},
        {"early"},
        {"a", "b"},
        {"late"},
        {"return", "replaced"},
    ]
    assert [each.get_debug_symbols() for each in main] == symbols
    assert not any(hasattr(main, f"{verb}_debug_symbols") for verb in ("add", "remove", "has"))

    assert (w.name(), late.op().name(), late.shape()) == ("@literal", "add", migraphx.shape())
    assert (late.inputs(), x.outputs(), w.get_literal().tolist()) == ([early, last], [early, last], [2])
    main.print()
    program.print()
    assert (
        capfd.readouterr().out == f"{main}\n{program}\n"
        and "neg(x) -> float_type, {1}, {1} # a, b\n" in repr(main)
    )
    assert program.sort() is program and list(main)[:3] == [x, w, inserted]
    assert lists(compiled(program).run({"x": np.float32([3])})) == [[-9]]
    with pytest.raises(RuntimeError, match="no longer"):
        late.shape()


def test_parts_keep_their_program_and_results_their_memory():
    main = migraphx.program().get_main_module()
    x = main.add_parameter("x", migraphx.shape())
    del main
    gc.collect()
    assert x.name() == "@param"

    program, feeds = build(lambda main, x: [add(main, "neg", x), x], X.copy())
    watch, (negated, same) = weakref.ref(feeds["x0"]), compiled(program).run(feeds)
    del program, feeds
    assert_matches(arrays([negated, same]), [-X, X])
    del same
    assert watch() is None


def test_the_script_builds_the_same_program():
    for name in ("if_then", "lstm", "debug_symbols", "dynamic_batch", "int8_quant", "gather_scatter_pad"):
        path = Path(__file__).parent / "fixtures" / "mxr" / f"{name}.mxr"
        program, scope, data = migraphx.load(path), {}, np.load(path.with_suffix(".npz"))
        exec(program.to_py(), scope)
        assert repr(scope["p"].sort()) == repr(program.sort())
        assert_matches(arrays(scope["p"].run(data)), arrays(program.run(data)))


def test_the_script_spells_out_what_migraphx_lacks():
    proto = model(
        """(float[2, 4] x, int64[2, 4] mask) => (y) {
            normed = LayerNormalization(x, gain)
            exact = Gelu(normed)
            rough = Gelu<approximate="tanh">(x)
            keep = Cast<to=9>(mask)
            counts = Cast<to=1>(mask)
            scaled = Mul(rough, counts)
            y = Where(keep, scaled, exact)
        }""",
        gain=normal(4),
    )
    feeds, scope = {"x": normal(2, 4), "mask": np.arange(-4, 4).reshape(2, 4) // 3 * 256}, {}
    exec(migraphx.parse_onnx_buffer(proto.SerializeToString()).to_py(), scope)
    assert_matches(arrays(scope["p"].run(feeds)), peer_outputs(proto, feeds))


def test_names_stay_text_in_the_script():
    name = 'x")\nraise SystemExit # \\ é'
    program, scope = migraphx.program(), {}
    program.get_main_module().add_parameter(name, migraphx.shape(), [name])
    exec(program.to_py(), scope)
    assert scope["p"] == program


@pytest.mark.parametrize(
    ("quantize", "marker"),
    [
        (lambda p, **keep: migraphx.quantize_fp16(prog=p, ins_names=["dot"], **keep), "half_type"),
        (migraphx.quantize_bf16, "bf16_type"),
        (
            lambda p, **keep: migraphx.quantize_int8(
                p, migraphx.get_target("ref"), [{"x": X}], {"dot"}, **keep
            ),
            "int8_type",
        ),
        (
            lambda p, **keep: migraphx.quantize_fp8(
                p, t=migraphx.get_target("ref"), calibration=[{"x": X}], **keep
            ),
            "fp8e4m3fn_type",
        ),
        (migraphx.quantize_int4_weights, "uint8_type"),
    ],
)
def test_quantizing(quantize, marker):
    program, kept, expected = dense(), dense(), np.tanh(X @ W / 8)
    quantize(program)
    quantize(kept, keep_float=["product", "squash"])
    assert marker in repr(program) and marker not in repr(kept)
    error = np.array(compiled(program).run({"x": X})[0]) - expected
    assert 0 < np.sqrt(np.mean(error**2)) < 0.1


def test_autocast_fp8():
    program = migraphx.program()
    main = program.get_main_module()
    add(main, "neg", main.add_parameter("x", migraphx.shape(type="fp8e4m3fn_type")))
    migraphx.autocast_fp8(program)
    [result] = program.run({"x": np.float32([1.1])})
    assert (result.get_shape().type(), result.tolist()) == (TYPES.float_type, [-1.125])


def test_netron(target, tmp_path):
    program = compiled(
        migraphx.parse_onnx(AFFINE, default_dyn_dim_value=Dimension(1, 4), use_debug_symbols=True), target
    )
    program.write_netron_output(tmp_path / "view.onnx")
    view = onnx.load(tmp_path / "view.onnx")
    symbols = [
        each.s.decode() for node in view.graph.node for each in node.attribute if each.name == "debug symbols"
    ]
    assert {name for names in symbols for name in names.split(", ")} == {"scale", "shift", "rectify"}
    assert 3 <= view.ir_version <= onnx.IR_VERSION and view.opset_import[0].version > 0
    [x] = [value for value in view.graph.input if ":@param:x:" in value.name]
    assert x.type.tensor_type.shape.dim[0].dim_param == "batch"
    produced = {name for node in view.graph.node for name in node.output}
    produced |= {each.name for each in [*view.graph.input, *view.graph.initializer]}
    assert {name for node in view.graph.node for name in node.input} | {view.graph.output[0].name} <= produced
    for name in ("", tmp_path / "absent" / "view.onnx"):
        with pytest.raises(RuntimeError, match="Bad parameter filename"):
            program.write_netron_output(name)


def test_netron_has_fp4_in_an_ir_version_that_knows_it(tmp_path):
    program, _ = build(lambda main, x: add(main, "unpack_fp4", add(main, "pack_fp4", x)), X)
    program.write_netron_output(tmp_path / "view.onnx")
    view = onnx.load(tmp_path / "view.onnx")
    assert (
        view.graph.value_info[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT4E2M1
        and view.ir_version >= 11
    )


def test_tracing(target):
    program, seen = compiled(dense(), target), []
    results = program.run_trace({"x": X}, seen.append, debug_symbols=["squash"])
    assert all("squash" in info.debug_symbols and info.module == "main" for info in seen)
    assert f"@{seen[-1].position} = {seen[-1].name}" in repr(program)
    assert_matches(arrays([seen[-1].result, *results]), [np.tanh(X @ W / 8)] * 2)
    with pytest.raises(ZeroDivisionError):
        program.run_trace({"x": X}, lambda _: 1 / 0, operators=["dot"])
    with pytest.raises(RuntimeError, match="cannot change"):
        program.run_trace({"x": X}, lambda _: program.sort())


def test_verifying(target, tmp_path):
    candidate = dense()
    migraphx.quantize_fp16(candidate)
    found = migraphx.verify(dense(), compiled(candidate, target), {"x": X})
    assert (
        found
        and found.source is None
        and 0 < found.outputs[0]["error"] < 1e-2
        and found.layers[-1]["name"] == "squash"
    )
    strict = migraphx.verify(dense(), candidate, {"x": X}, rms_tol=0)
    assert not strict and strict.source in strict.layers
    strict.write_html(tmp_path / "report.html")
    assert "squash" in (tmp_path / "report.html").read_text()


def test_threads_share_a_program():
    program = compiled(dense())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda scale: np.array(program.run({"x": X * scale})[0]), range(40))
    assert_matches(list(results), [np.tanh(X * scale @ W / 8) for scale in range(40)])


@pytest.mark.parametrize("rows", [3, (1, 4)])
def test_arrays_of_any_strides(target, rows):
    weights = np.arange(8, dtype=np.float32).reshape(4, 2)
    proto = model("(float[n, 4] x) => (y) { y = MatMul(x, w) }", w=weights)
    source, candidate = (parse(proto, dim_params={"n": rows}, use_debug_symbols=True) for _ in range(2))
    candidate.compile(target)
    values = np.arange(24, dtype=np.float32)
    for x in (values[:12].reshape(4, 3).T, values[::2].reshape(3, 4), np.broadcast_to(values[:4], (3, 4))):
        np.testing.assert_array_equal(candidate.run({"x": x})[0], x @ weights)
        assert migraphx.verify(source, candidate, {"x": x})
    transposed = values[:12].reshape(4, 3).T
    bound = candidate.bind({"x": transposed})
    transposed += 1
    np.testing.assert_array_equal(candidate.run(bound)[0], transposed @ weights)
    migraphx.quantize_int8(source, target, [{"x": transposed}])
    np.testing.assert_allclose(source.run({"x": transposed})[0], transposed @ weights, rtol=0.03)
