"""If, Loop, Scan, sequences, optionals, functions and recurrent layers, against ONNX Runtime."""

import numpy as np
import pytest

from onnx_text import assert_matches, check, compiled, integers, model, normal, outputs, parse, peer_outputs


@pytest.mark.parametrize("trips", [0, 1, 5, 50])
def test_loop_stops_on_its_count_or_its_condition(target, trips):
    graph = """(int64 n, float[3] x, float[3] step) => (last, rows) {
        last, rows = Loop(n, yes, x) <body = b (int64 i, bool go, float[3] a)
            => (bool more, float[3] next, float[3] row) {
            more = Less(i, seven)  next = Add(a, step)  row = Tanh(next) }> }"""
    check(target, model(graph, yes=True, seven=np.int64(7)), n=np.int64(trips))


@pytest.mark.parametrize("count", [0, 1, 6])
def test_a_loop_that_only_appends_to_a_value(target, count):
    graph = """(int64 n, float[2,4] x) => (grown) {
        grown = Loop(n, "", x) <body = b (int64 i, bool go, float[?,4] a) => (bool more, float[?,4] next) {
            more = Identity(go)  step = Cast<to=1>(i)  rows = Mul(x, step)
            next = Concat<axis=0>(a, rows) }> }"""
    check(target, model(graph), n=np.int64(count))


def test_loop_value_grows_and_nested_bodies_capture(target):
    graph = """(int64 n, float[1,4] x) => (grown) {
        grown = Loop(n, "", x) <body = b (int64 i, bool go, float[?,4] a) => (bool more, float[?,4] next) {
            more = Identity(go)  odd = Mod(i, two)  is_odd = Cast<to=9>(odd)
            extra = If(is_odd) <
                then_branch = t () => (float[?,4] p) { p = MatMul(a, w) },
                else_branch = e () => (float[?,4] q) {
                    q = Loop(i, "", x) <body = c (int64 j, bool g, float[1,4] v) => (bool h, float[1,4] u) {
                        h = Identity(g)  u = Sigmoid(v) }> }>
            next = Concat<axis=0>(a, extra) }> }"""
    check(target, model(graph, two=np.int64(2), w=normal(4, 4)), n=np.int64(5))


def test_one_program_takes_either_branch(target):
    graph = """(bool c, float[2,6] x) => (y, size) {
        z = If(c) <then_branch = t () => (float[2,6] a) { a = Relu(x) },
                   else_branch = e () => (float[2,?] b) { b, rest = Split<axis=1, num_outputs=2>(x) }>
        y = Softmax(z)  size = Shape(z) }"""
    proto = model(graph)
    program = compiled(parse(proto), target)
    for taken in [True, False, True]:
        feeds = {"c": np.array(taken), "x": normal(2, 6)}
        assert_matches(outputs(program, feeds), peer_outputs(proto, feeds))


@pytest.mark.parametrize("steps", [3, 40])
def test_scan_with_axes_and_directions(target, steps):
    graph = f"""(float[2] s, float[2,{steps}] x, float[{steps},2] z) => (last, rows) {{
        last, rows = Scan(s, x, z) <num_scan_inputs=2, scan_input_axes=[1,0], scan_input_directions=[1,0],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[2] a, float[2] p, float[2] q) => (float[2] n, float[2] r) {{
                m = Mul(a, q)  t = Add(m, p)  n = Tanh(t)  r = Identity(t) }}> }}"""
    check(target, model(graph))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sequence_filled_by_a_loop(target, axis):
    graph = f"""(int64 n, float[4,4,4] x) => (joined, count, second, shorter) {{
        empty = SequenceEmpty<dtype=1>()
        all = Loop(n, "", empty) <body = b (int64 i, bool go, seq(float[?,?,?]) s)
            => (bool more, seq(float[?,?,?]) t) {{
            more = Identity(go)  end = Add(i, one)  piece = Slice(x, zero, end, axes)
            t = SequenceInsert(s, piece) }}>
        joined = ConcatFromSequence<axis={axis}>(all)  count = SequenceLength(all)
        second = SequenceAt(all, index)
        erased = SequenceErase(all, index)  again = SequenceInsert(erased, x, index)
        shorter = ConcatFromSequence<axis={axis}>(again) }}"""
    constants = {"one": [1], "zero": [0], "axes": [axis], "index": np.int64(-2)}
    check(target, model(graph, **constants), n=np.int64(4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_split_map_and_stack(target, dynamic):
    graph = """(float[n,3] x, float[3] b) => (y) {
        rows = SplitToSequence<keepdims=0>(x)
        moved = SequenceMap(rows, b) <body = m (float[3] r, float[3] c) => (float[3] s) { s = Add(r, c) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(moved) }"""
    proto, feeds = model(graph), {"x": normal(5, 3), "b": normal(3)}
    program = parse(proto, default_dyn_dim_value=(1, 9) if dynamic else (5, 5))
    assert_matches(outputs(compiled(program, target), feeds), peer_outputs(proto, feeds))


@pytest.mark.parametrize("present", [False, True])
def test_optional_from_a_branch(target, present):
    graph = """(bool c, float[3] x) => (y) {
        maybe = If(c) <then_branch = t () => (optional(float[3]) a) { a = Optional(x) },
                       else_branch = e () => (optional(float[3]) b) { b = Optional<type=float[3]>() }>
        has = OptionalHasElement(maybe)
        y = If(has) <then_branch = t () => (float[3] p) { p = OptionalGetElement(maybe) },
                     else_branch = e () => (float[3] q) { q = Neg(x) }> }"""
    check(target, model(graph), c=present)


def test_functions_take_attributes_and_call_each_other(target):
    functions = """<domain: "local", opset_import: ["" : 21, "local" : 1]>
        Outer <slope> (a) => (b) { t = local.Inner<gain=@slope>(a)  b = local.Inner(t) }
        <domain: "local", opset_import: ["" : 21]>
        Inner <gain: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @gain>(a) }"""
    check(target, model("(float[7] x) => (t) { t = local.Outer<slope=0.3>(x) }", functions=functions))


@pytest.mark.parametrize("steps", [4, 40, 257])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, 'activations=["Relu", "HardSigmoid"], activation_alpha=[0.3], activation_beta=[0.4]'),
        ("RNN", 1, "clip=0.8"),
        ("GRU", 3, "linear_before_reset=0"),
        ("GRU", 3, "linear_before_reset=1, clip=0.7"),
        ("LSTM", 4, "clip=0.9"),
        ("LSTM", 4, "input_forget=1"),
    ],
)
def test_bidirectional_layer_with_sequence_lengths(target, steps, op, gates, attributes):
    extra = (", c", ", c0, p") if op == "LSTM" else ("", "")
    graph = f"""(float[{steps},3,5] x, int32[3] lengths, float[2,3,4] h0, float[2,3,4] c0)
        => (y, h{extra[0]}) {{
        y, h{extra[0]} = {op}<hidden_size=4, direction="bidirectional", {attributes}>
            (x, w, r, b, lengths, h0{extra[1]}) }}"""
    weights = {
        "w": normal(2, 4 * gates, 5),
        "r": normal(2, 4 * gates, 4) / 4,
        "b": normal(2, 8 * gates),
        "p": normal(2, 12),
    }
    check(target, model(graph, **weights), lengths=np.array([steps, 1, 3], np.int32))


def test_data_dependent_sizes_feed_later_layers(target):
    graph = """(float[9,4] x, int64[9] ids) => (y, found, counts) {
        keep = Greater(ids, zero)  found = NonZero(keep)  rows = Compress<axis=0>(x, keep)
        distinct, first, inverse, counts = Unique<sorted=0>(ids)
        picked = Gather(x, first)  scores = Gemm<transB=1>(rows, picked)  y = Relu(scores) }"""
    proto = model(graph, zero=np.int64(0))
    program = compiled(parse(proto), target)
    for low, high in [(-2, 3), (1, 9), (-3, 0)]:
        feeds = {"x": normal(9, 4), "ids": integers(low, high, 9)}
        assert_matches(outputs(program, feeds), peer_outputs(proto, feeds))
