"""The driver's file kinds, output forms, program changes and environment variables.

src/driver/tests has its command line, sizes, log and reports.
"""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import migraphx
from networks import cnn
from onnx_text import model, normal

ROOT = Path(__file__).parent.parent
MODELS, SAVED = ROOT / "capi-tests" / "models", ROOT / "tests" / "fixtures" / "mxr"
AFFINE, DIGITS = MODELS / "affine.onnx", ROOT / "examples" / "digits" / "digits.onnx"
LAYERS = model(
    """(float[2, 4] x) => (y) {
        twice = Add(w, w)
        [product] p = MatMul(x, twice)
        [squash] t = Tanh(p)
        [square] s = Mul(t, t)
        y = ReduceMean<keepdims=0>(s)
    }""",
    w=normal(4, 4),
)


def operators(printed):
    return re.findall(r"^\S+ = ([\w@:]+)", printed.stdout, re.MULTILINE)


def test_lists_and_versions(driver):
    assert driver("op", "softmax").stdout == 'softmax:\n{\n    "axis": 1\n}\n'
    assert "Operator not found: softmin" in driver("op", "softmin", status=1).stderr
    for subcommand, known in [("op", "dot"), ("tf", "Conv2D"), ("onnx", "Conv")]:
        names = driver(subcommand, "-l").stdout.split()
        assert known in names and names == sorted(names)
    assert f"git-commit-id={driver('--ort-sha').stdout.strip()}" in onnxruntime.get_build_info()


@pytest.mark.parametrize(
    ("source", "suffix", "flag", "first"),
    [
        (AFFINE, ".ONNX", "--onnx", "x: float_type, {1, 3}"),
        (MODELS / "images.pb", ".Pb", "--tf", "x: float_type, {1, 3, 1, 2}"),
        (SAVED / "dynamic_batch.json", ".JSON", "--migraphx-json", "x: dynamic"),
        (SAVED / "dynamic_batch.mxr", ".anything", "--migraphx", "x: dynamic"),
    ],
)
def test_the_kind_of_a_file_is_its_suffix_or_a_flag(driver, tmp_path, source, suffix, flag, first):
    for name, flags in [(f"a{suffix}", []), ("b.py", [flag])]:
        (tmp_path / name).write_bytes(source.read_bytes())
        assert driver("params", name, *flags).stdout.startswith(first)


@pytest.mark.parametrize("suffix", ["onnx", "pb", "mxr", "json"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html>\n<html><body>Not Found</body></html>\n", "web page"),
        ("\ufeff<html lang='en'></html>", "web page"),
        ("", "empty"),
    ],
)
def test_what_is_no_model_is_named(driver, tmp_path, suffix, text, cause):
    (tmp_path / f"model.{suffix}").write_text(text)
    assert cause in driver("read", f"model.{suffix}", status=1).stderr


def test_tensorflow_flags(driver):
    graph = MODELS / "images.pb"
    assert "{5, 1, 2, 3}" in driver("params", graph, "--nchw", "--batch", 5).stdout
    assert "{1, 3, 1, 2}" in driver("params", graph, "--nhwc").stdout
    assert "neg" not in operators(driver("read", graph, "--nchw", "--output-names", "rectified"))


def test_unknown_operators(driver):
    assert "Mystery" in driver("read", MODELS / "unknown.onnx", status=1).stderr
    assert "unknown:Mystery" in operators(driver("read", MODELS / "unknown.onnx", "--skip-unknown-operators"))


def test_changes_to_the_program(driver):
    assert operators(driver("read", LAYERS, "--trim", 3))[-2:] == ["tanh", "mul"]
    assert operators(driver("read", LAYERS, "-t", 3, "--trim-size", 1)) == ["@param:x0", "mul"]
    assert "cannot trim 99" in driver("read", LAYERS, "-t", 99, status=1).stderr
    assert "literal:0: float_type, {4, 4}" in driver("params", LAYERS, "--replace-literals").stdout
    assert "add" in operators(driver("read", LAYERS, "--apply-pass", "dead_code_elimination"))
    assert "add" not in operators(
        driver("read", LAYERS, "-p", "propagate_constant", "-p", "eliminate_dead_code")
    )


def test_every_pass_keeps_the_results(driver):
    names = (
        driver("read", "--test", "-p", "?", status=2).stderr.split("the passes are ")[1].strip().split(", ")
    )
    assert len(names) == 29
    for name in names:
        driver("verify", LAYERS, "--cpu", "-p", name)


def test_saved_forms(driver, tmp_path):
    text = driver("read", AFFINE).stdout
    driver("read", AFFINE, "--output", "default.mxr")
    driver("read", AFFINE, "--text", "--binary", "-o", "binary.mxr")
    (tmp_path / "printed.json").write_text(driver("read", AFFINE, "--json").stdout)
    assert json.loads((tmp_path / "printed.json").read_text())["version"] == 8
    assert [driver("read", name).stdout for name in ("default.mxr", "binary.mxr", "printed.json")] == [
        text
    ] * 3


def test_a_compiled_program_is_used_as_it_is(driver, tmp_path):
    switches = ["--enable-offload-copy", "--disable-fast-math", "--exhaustive-tune"]
    driver("compile", AFFINE, "--cpu", "--optimize", *switches, "--json", "-o", "cpu.json")
    assert json.loads((tmp_path / "cpu.json").read_text())["options"] == ["offload_copy", "exhaustive_tune"]
    again = driver("run", "cpu.json", "--fp16", "-o", "again.mxr")
    assert (
        "--fp16 is ignored" in again.stderr
        and "half" not in again.stdout
        and not (tmp_path / "again.mxr").exists()
    )
    assert "ref::" in driver("read", SAVED / "ref_views.mxr").stdout
    assert "ref::" not in driver("read", SAVED / "ref_views.mxr", "--strip-context").stdout


@pytest.mark.parametrize(
    ("flag", "marker"),
    [
        ("--bf16", "bf16_type"),
        ("--int8", "int8_type"),
        ("--fp8", "fp8e4m3fn_type"),
        ("--int4-weights", "uint8_type"),
    ],
)
def test_precisions(driver, flag, marker):
    dense = model("(float[2, 64] x) => (y) { [product] y = MatMul(x, w) }", w=normal(64, 32))
    assert marker in driver("compile", dense, "--ref", flag).stdout
    assert marker not in driver("compile", dense, "--ref", flag, "--keep-float", "product").stdout


def test_a_saved_argument_wins_over_a_fill(driver, tmp_path):
    migraphx.argument.save(np.float32([[1, 2, 3]]), tmp_path / "x.arg")
    driver(
        "run",
        AFFINE,
        "--cpu",
        "--fill0",
        "x",
        "offset",
        "--load-arg",
        "@x",
        "x.arg",
        "--save-outputs",
        "out.npz",
    )
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [[1, 4, -9]]


def test_graphviz(driver):
    named = model("(float[1] x) => (y) { y = Neg(x) }")
    named.graph.node[0].name = '<b>"&'
    brief, full = (
        driver("read", named, "--debug-symbols", *flags).stdout
        for flags in (["-g", "--brief"], ["--graphviz"])
    )
    assert brief.startswith("digraph {\n") and '"@1"[label="neg"];\n\t"x" -> "@1";' in brief
    assert "# &lt;b&gt;&quot;&amp;" in full and '[label="float_type, {1}, {1}"]' in full


def test_netron(driver, tmp_path):
    digits = onnx.load(DIGITS)
    for index, node in enumerate(digits.graph.node):
        node.name = f"layer{index}"
    driver("compile", digits, "--cpu", "--debug-symbols", "--netron", "-o", "view.onnx")
    nodes = onnx.load(tmp_path / "view.onnx").graph.node
    symbols = {
        name
        for node in nodes
        for each in node.attribute
        if each.name == "debug symbols"
        for name in each.s.decode().split(", ")
    }
    assert symbols == {node.name for node in digits.graph.node}


@pytest.mark.parametrize("flag", ["--py", "--python"])
def test_python_is_read_back(driver, tmp_path, flag):
    driver("read", SAVED / "if_then.mxr", flag, "-o", "built.py")
    assert sorted(operators(driver("read", "built.py"))) == sorted(
        operators(driver("read", SAVED / "if_then.mxr"))
    )
    (tmp_path / "idle.py").write_text("print(migraphx.__version__)")
    assert "no global variable" in driver("read", "idle.py", status=1).stderr


def test_cpp_builds_the_same_program(driver, prefix, tmp_path):
    source = driver("read", SAVED / "if_then.mxr", "--cpp").stdout
    (tmp_path / "built.cpp").write_text(source + "int main() { make_program().sort().print(); }")
    linking = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmigraphx_c"]
    subprocess.run(
        ["c++", "-std=c++14", f"-I{prefix}/include", "built.cpp", *linking], cwd=tmp_path, check=True
    )
    assert (
        subprocess.check_output([tmp_path / "a.out"], text=True)
        == f"{migraphx.load(SAVED / 'if_then.mxr').sort()}\n"
    )


def test_roctx_marks_the_program_and_each_instruction(driver, tmp_path, monkeypatch):
    (tmp_path / "marks.c").write_text(
        "#include <stdio.h>\n"
        'int roctxRangePushA(const char *name) { return fprintf(stderr, "<%s ", name); }\n'
        'int roctxRangePop(void) { return fprintf(stderr, ">"); }'
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "marks.c", "-o", "librocprofiler-sdk-roctx.so.1"], cwd=tmp_path, check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "<program <@param ><@param ><dot >>" in driver("roctx", "--test", "--ref").stderr


def test_a_long_compile_shows_progress_on_a_terminal(prefix, tmp_path):
    """The trace fills a pipe that nobody reads yet, which holds the compile up."""
    reader, terminal = pty.openpty()
    command = [prefix / "bin" / "migraphx-driver", "compile", DIGITS, "--cpu"]
    with subprocess.Popen(
        command,
        env={"MIGRAPHX_TRACE_MATCHES": "2", "TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        pipesize=4096,
    ) as process:
        process.stdout.peek()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.communicate()
    shown = os.read(reader, 1 << 16)
    for descriptor in (reader, terminal):
        os.close(descriptor)
    assert re.search(rb"Compiling \(\d+s\): \w+", shown)


@pytest.mark.parametrize(
    ("variables", "words", "expected"),
    [
        ({"TRACE_COMPILE": "1"}, ["compile", "--cpu"], r'(?s)^module: "main".*= tanh.*\nPass: fuse\n'),
        ({"TRACE_PASSES": "yes"}, ["read", "-O"], r"Pass: simplify\n"),
        ({"TRACE_QUANTIZATION": "true"}, ["compile", "--ref", "--fp16"], r"^Pass: quantize\n"),
        ({"TIME_PASSES": "enable"}, ["read", "-O"], r"\nsimplify: [\d.e-]+ms\n"),
        (
            {"TRACE_ONNX_PARSER": "1"},
            ["read"],
            r"(?s)^initializer: w\n.*operator: Tanh\tsquash\n    tanh ->.*keepdims = 0",
        ),
        ({"TRACE_FINALIZE": "enabled"}, ["compile", "--ref"], r"Finalize: @\d+ = ref::tanh"),
        ({"TRACE_PROPAGATE_CONSTANT": "1"}, ["read", "-O"], r"Constant replace: add"),
        ({"TRACE_MATCHES": "1", "VALIDATE_MATCHES": "1"}, ["read", "-O"], r"^Matched by fold_constant"),
        ({"TRACE_MATCHES": "2"}, ["read", "-O"], r"Trying skip_repeats: tanh"),
        (
            {"TRACE_MATCHES_FOR": "fold_con"},
            ["read", "-O"],
            r"^(Trying fold_constant.*\n|Matched by fold_constant.*\n)+module",
        ),
        ({"TIME_MATCHERS": "1"}, ["read", "-O"], r"\nfold_constant: [\d.e-]+ms\n"),
        ({"DISABLE_PASSES": "propagate_constant,lower"}, ["read", "-O"], r"= add\("),
    ],
)
def test_variables_that_trace(driver, variables, words, expected):
    assert not re.search(expected, driver(words[0], LAYERS, *words[1:]).stdout)
    traced = driver(words[0], LAYERS, *words[1:], **variables)
    assert re.search(expected, traced.stdout)
    assert all(f"] MIGRAPHX_{name}={value}\\\n" in traced.stderr for name, value in variables.items())


@pytest.mark.parametrize(
    "variable",
    [
        {"DISABLE_POINTWISE_FUSION": "1"},
        {"DISABLE_REDUCE_FUSION": "1"},
        {"DISABLE_MULTI_OUTPUT_FUSION": "1"},
        {"DISABLE_PASSES": "fuse"},
    ],
    ids=str,
)
def test_variables_that_stop_fusion(driver, variable):
    nodes = "a = MatMul(x, v)\n b = MatMul(x, w)\n e = Exp(x)\n s = ReduceSum(e)\n n = Neg(x)\n t = Tanh(n)"
    graph = model(
        f"(float[64, 64] x) => (a, b, s, t) {{ {nodes} }}", v=normal(64, 64), w=normal(64, 64, seed=1)
    )

    def kernels(**variables):
        printed = driver("compile", graph, "--cpu", **variables)
        return sum(
            name.startswith(("fused_", "pointwise")) for name in operators(printed)
        ), printed.stdout.count("fused_dot")

    (all_kernels, products), (fused_kernels, fused_products) = kernels(**variable), kernels()
    assert all_kernels > fused_kernels or products > fused_products
    driver("verify", graph, "--cpu", **variable)


def test_other_variables_are_harmless_and_reported(driver):
    done = driver("run", AFFINE, "--cpu", MLIR_USE_SPECIFIC_OPS="dot", TRACE_PASSES="on")
    assert (
        "Unused environment variable: MIGRAPHX_MLIR_USE_SPECIFIC_OPS=dot" in done.stderr
        and "Pass:" not in done.stdout
    )


def test_every_subcommand_and_flag_has_a_test(driver):
    sources = "".join(
        path.read_text() for path in [*ROOT.glob("tests/*.py"), *ROOT.glob("src/driver/tests/*.rs")]
    )
    subcommands = set(re.findall(r"^  (\w+) ", driver().stdout, re.MULTILINE)) - {"help"}
    helps = "".join(driver(name, "--help").stdout for name in subcommands)
    spellings = [[name] for name in subcommands] + [
        line.split(", ") for line in re.findall(r"^ +(-[\w-]+(?:, -[\w-]+)?)", helps, re.MULTILINE)
    ]
    assert len(subcommands) >= 11 and not [
        names for names in spellings if all(f'"{name}"' not in sources for name in names)
    ]


FORGING_NAME = "a\nforged\x1b[2J"


@pytest.mark.parametrize(
    "words",
    [
        ["read", "--debug-symbols"],
        ["params"],
        ["perf", "--cpu", "-n", "1", "--debug-symbols"],
        ["verify", "--cpu", "--fp16", "--rms-tol", "0", "--no-rebuild", "--debug-symbols"],
        ["run", "--cpu", "--dyn-input-dim", "@" + FORGING_NAME, "{min:2,max:3}", "--batch", "9"],
    ],
    ids=lambda words: words[0],
)
def test_names_cannot_start_a_line_or_steer_the_terminal(driver, words):
    proto = model("(float[3] x) => (y) { y = Exp(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[0].name = FORGING_NAME
    done = driver(words[0], proto, *words[1:], status=None, TRACE_ONNX_PARSER="1", TRACE_EVAL="1")
    printed = done.stdout + done.stderr
    assert r"a\nforged\u{1b}[2J" in printed
    assert "\x1b" not in printed and not re.search(r"(^|\] )forged", printed, re.MULTILINE)


def test_the_flags_of_2_18(driver):
    done = driver("verify", cnn(1), "--cpu", "--layerwise", "--log-stdout", "--compile-mode", "30")
    assert "no compile mode 30; using 50" in done.stdout and not done.stderr
    assert "eager, balanced, max" in driver("compile", "--test", "--compile-mode", "101", status=2).stderr
    named = ["compile", "--test", "--gpu-num-chiplets", 8, "--gpu-arch"]
    assert "one of AMD's" in driver(*named, "other", status=1).stderr
    assert "from 1 to 4096" in driver(*named, "gfx942", "--gpu-num-cus", 5000, status=1).stderr


def test_devices_says_for_each_vendor_what_it_finds_or_lacks(driver):
    report = driver("devices").stdout
    assert re.fullmatch(r"nvidia\n(  .+\n)+amd\n(  .+\n)+", report), report
