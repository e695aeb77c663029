"""`migraphx-driver verify` in each mode, on models with a known fault."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

from benches.correctness.layers import Outcome, missed_faults
from networks import cnn, looping, named, transformer
from onnx_text import model, normal

BY_LAYER = ["--debug-symbols", "--no-rebuild"]
OVERFLOW = Path(__file__).parent.parent / "examples" / "first_nan" / "overflow.onnx"
PASSED = "MIGraphX verification passed successfully."


def outcome(done):
    return Outcome(done.returncode == 0, 0, done.stderr)


def against(driver, source, other, *flags, status=1, target="cpu"):
    """Verifies `source` against a compiled `other`."""
    driver("compile", other, f"--{target}", "--debug-symbols", "-o", "other.mxr")
    return driver("verify", source, "-c", "other.mxr", *flags, status=status)


@pytest.mark.parametrize("network", [cnn, transformer])
@pytest.mark.parametrize("precision", [[], ["--fp16"], ["--bf16"], ["--ref-use-double"]])
def test_a_sound_model_passes_with_nearly_every_kernel_compared(driver, target, network, precision):
    done = driver("verify", network(), f"--{target}", *BY_LAYER, *precision)
    assert PASSED in done.stderr
    # `ref` fuses nothing, so much of its work lies inside one node.
    assert outcome(done).coverage >= (0.3 if target == "ref" else 0.9)


@pytest.mark.parametrize("network", [cnn, transformer])
def test_the_kernel_of_a_spoilt_layer_is_named(prefix, target, network, tmp_path, monkeypatch):
    onnx.save(network(), tmp_path / "sound.onnx")
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=":")
    seeds = range(20 if target == "cpu" else 3)
    assert missed_faults(tmp_path / "sound.onnx", [f"--{target}"], seeds, tmp_path) == []


def test_an_overflow_is_blamed_on_the_layer_where_it_happens(driver, target):
    assert PASSED in driver("verify", OVERFLOW, f"--{target}", *BY_LAYER).stderr
    done = driver("verify", OVERFLOW, f"--{target}", "--fp16", *BY_LAYER, status=1)
    assert "Verification diverges starting at energy (" in done.stderr
    assert "FAILED: " in done.stderr and PASSED not in done.stderr


def test_a_small_fault_is_blamed_though_only_a_later_layer_fails(driver):
    def amplifier(weight):
        steps = " ".join(f"s{n} = Mul(a{n}, three) a{n + 1} = Sin(s{n})" for n in range(5))
        return named(
            model(f"(float[4,8] x) => (a5) {{ a0 = MatMul(x, w) {steps} }}", w=weight, three=np.float32(3))
        )

    done = against(
        driver, amplifier(normal(8, 8)), amplifier(normal(8, 8) + 5e-4), *BY_LAYER, "-r", target="ref"
    )
    assert outcome(done).blamed == ["a0_node"]
    assert "FAILED at a5_node" in done.stderr and "FAILED at a0_node" not in done.stderr


def test_reduce_lists_the_failing_layers_in_order_and_bisect_names_the_first(driver):
    sound, spoilt = cnn(), cnn()
    next(tensor for tensor in spoilt.graph.initializer if tensor.name == "a3_w").raw_data = bytes(
        16 * 16 * 36
    )
    listed = re.findall(r"FAILED at (\w+) ", against(driver, sound, spoilt, *BY_LAYER, "--reduce").stderr)
    assert listed[:4] == ["active3_node", "x4_node", "active4_node", "x5_node"]
    printed = against(driver, sound, spoilt, *BY_LAYER, "--bisect").stdout
    assert "Failure introduced at: active3_node (fused_convolution)\n" in printed


def test_a_fault_inside_a_loop_is_found(driver, target):
    sound = looping(normal(4, 4))
    assert outcome(driver("verify", sound, f"--{target}", *BY_LAYER)).coverage > 0.5
    done = against(driver, sound, looping(normal(4, 4, seed=1)), *BY_LAYER, target=target)
    assert "product_node" in outcome(done).blamed


def test_repeated_names_and_several_outputs_raise_no_alarm(driver):
    graph = """(float[3,8] x) => (best, where, left) {
        [same] a = Exp(x) [same] b = Softmax(a) [same] left, right = Split<axis=1, num_outputs=2>(b)
        [same] best, where = TopK(right, two)
    }"""
    done = driver("verify", model(graph, two=np.array([2])), "--cpu", *BY_LAYER)
    assert outcome(done).coverage == 1


def test_a_nan_that_both_sides_mask_out_is_no_fault(driver):
    graph = "(float[16] x) => (y) { l = Log(x) c = CumSum(l, zero) bad = IsNaN(c) y = Where(bad, x, c) }"
    assert PASSED in driver("verify", named(model(graph, zero=np.int64(0))), "--cpu", *BY_LAYER).stderr


def test_results_are_compared_even_if_no_layer_is(driver):
    sound = named(model("(float[8] x) => (y) { y = Exp(x) }"))
    unrelated = named(model("(float[8] x) => (z) { z = Sin(x) }"))
    assert "RMS Error" in against(driver, sound, unrelated, *BY_LAYER).stderr
    equal = named(model("(float[8] x) => (z) { z = Exp(x) }"))
    assert "no layer could be compared" in against(driver, sound, equal, *BY_LAYER).stderr
    assert PASSED in against(driver, sound, equal, status=0).stderr


def test_results_of_other_sizes_fail(driver):
    def total(keep):
        return model(
            f"(float[2,3] x) => (y) {{ y = ReduceMax<keepdims={keep}>(x, axes) }}", axes=np.array([1])
        )

    assert "Shape mismatch {" in against(driver, total(0), total(1)).stderr


def test_what_cannot_be_verified_by_layer_is_refused(driver):
    assert "add --debug-symbols" in driver("verify", cnn(1), "--cpu", "--no-rebuild", status=1).stderr
    assert "--per-instruction" in driver("verify", cnn(1), "--cpu", *BY_LAYER, "-i", status=2).stderr
    driver("compile", cnn(1), "--cpu", "-o", "bare.mxr")
    bare = driver("verify", cnn(1), *BY_LAYER, "-c", "bare.mxr", status=1)
    assert "the compiled program has no debug symbols" in bare.stderr
    assert "add --no-rebuild" in driver("verify", cnn(1), "-c", "bare.mxr", "--bisect", status=2).stderr
    assert "--compiled-model" in driver("verify", "bare.mxr", "--cpu", status=2).stderr


def test_a_saved_source_verifies_by_layer(driver):
    driver("read", transformer(1), "--debug-symbols", "-o", "source.mxr")
    assert outcome(driver("verify", "source.mxr", "--cpu", "--fp16", "--no-rebuild")).coverage >= 0.9


def test_each_instruction_is_verified_with_its_real_operands(driver):
    graph = "(float[5,4] x) => (y) { i = ArgMax<axis=1>(x) g = Gather(table, i) t = Transpose(g) y = Exp(t) }"
    sound = model(graph, table=normal(4, 3))
    done = driver("verify", sound, "--cpu", "--per-instruction")
    assert re.findall(r"Verify: (\w+)", done.stderr) == ["argmax", "gather", "exp"]
    failed = driver("verify", sound, "--cpu", "-i", "--fp16", "--rms-tol", "1e-7", status=1)
    assert "FAILED: exp" in failed.stderr


def test_bisect_gives_the_trim_that_first_fails_and_reduce_agrees(driver):
    printed = driver("verify", OVERFLOW, "--ref", "--fp16", "--bisect", status=1).stdout
    count = int(re.search(r"Failure starts at: (\d+)", printed)[1])
    last = driver("read", OVERFLOW, "--debug-symbols", "--trim", count).stdout.split()[-1]
    assert last == "energy"
    log = driver("verify", OVERFLOW, "--ref", "--fp16", "--reduce", status=1).stderr
    assert max(int(step) for step in re.findall(r"FAILED: (\d+)", log)) == count
    assert "Verify steps: " in log and "Skip: " in log


@pytest.mark.parametrize("mode", ["--bisect", "--reduce", "--per-instruction"])
def test_the_rebuilding_modes_pass_a_sound_model(driver, mode):
    for sound in (transformer(1), looping(normal(4, 4))):
        done = driver("verify", sound, "--cpu", mode)
        assert PASSED in done.stderr and "Verify: " in done.stderr and "Failure" not in done.stdout


def test_a_double_reference_shows_rounding_and_quantization(driver):
    cancelling = model("(float[8] x) => (y) { s = Add(x, big) y = Sub(s, big) }", big=np.float32(1e7))
    driver("verify", cancelling, "--ref")
    driver("verify", cancelling, "--ref", "--ref-use-double", status=1)
    graph = "(float[8] x) => (y) { q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero) }"
    coarse = model(graph, step=np.float32(0.5), zero=np.int8(3))
    driver("verify", coarse, "--cpu")
    driver("verify", coarse, "--cpu", "--ref-use-double", status=1)


def test_large_tensors_are_dumped_on_request(driver):
    words = ["verify", model("(float[40] x) => (y) { y = Exp(x) }"), "--cpu", "--fp16", "--rms-tol", "0"]
    assert "target:" not in driver(*words, status=1).stderr
    dumped = re.search(r"target:(.*)", driver(*words, status=1, VERIFY_DUMP_DIFF="1").stderr)
    assert len(dumped[1].split(", ")) == 40


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_marks_the_blamed_layer_and_keeps_names_as_text(driver, tmp_path):
    name = '</svg><script>alert("é&amp;")</script>'
    proto = onnx.load(OVERFLOW)
    next(node for node in proto.graph.node if node.name == "energy").name = name
    driver("verify", proto, "--cpu", "--fp16", "--debug-symbols", "--report", "report.html", status=1)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"The error starts at {name} (" in page.text
    assert [tag for tag, given in page.elements if given.get("class") == "source"] == [
        "line",
        "text",
        "circle",
        "tr",
    ]
    assert not {"script", "link", "img"} & {tag for tag, _ in page.elements}
    assert all(given["href"].startswith("#") for _, given in page.elements if "href" in given)
    rows = [given for tag, given in page.elements if tag == "tr" and "id" in given]
    assert len(rows) == sum(tag == "circle" for tag, _ in page.elements) > 2


def test_a_report_that_cannot_be_written_is_an_error(driver):
    done = driver("verify", cnn(1), "--cpu", *BY_LAYER, "--report", "missing/report.html", status=1)
    assert "cannot write missing/report.html" in done.stderr
