"""One small seeded language model, written in each of the forms that exporters give, and evaluated by NumPy.

As a program, it writes the copy that the C tests read.
"""

import functools
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_text import normal

LAYERS, WIDTH, HEADS, GROUPS, DEPTH, INNER, VOCABULARY, CONTEXT = 2, 64, 4, 2, 16, 96, 80, 200
FORMS = ["grouped", "concat", "attention", "scatter"]
BLOCK = 32


def four_bit(matrix):
    """The codes [N, blocks, BLOCK] and scales [N, blocks] of `matrix` [K, N], around the zero point 8."""
    blocks = matrix.T.reshape(matrix.shape[1], -1, BLOCK)
    scales = (np.abs(blocks).max(-1) / 7).astype(np.float16).astype(np.float32)
    return (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8), scales


def seeded():
    """Every matrix is exact in 4 bits, so that all forms compute the same."""
    sizes = {"q": (WIDTH, HEADS * DEPTH), "k": (WIDTH, GROUPS * DEPTH), "v": (WIDTH, GROUPS * DEPTH)}
    sizes |= {
        "out": (HEADS * DEPTH, WIDTH),
        "gate": (WIDTH, INNER),
        "up": (WIDTH, INNER),
        "down": (INNER, WIDTH),
    }
    sizes = {f"{name}{layer}": size for layer in range(LAYERS) for name, size in sizes.items()}
    weights, packed = {"embedding": normal(VOCABULARY, WIDTH)}, {}
    for seed, (name, size) in enumerate((sizes | {"head": (WIDTH, VOCABULARY)}).items()):
        codes, scales = packed[name] = four_bit(normal(*size, seed=seed) * (2 / size[0]) ** 0.5)
        weights[name] = ((codes - np.float32(8)) * scales[..., None]).reshape(size[::-1]).T
    weights |= {f"norm{at}": 1 + normal(WIDTH, seed=at) / 8 for at in range(2 * LAYERS + 1)}
    angles = np.outer(np.arange(CONTEXT), 100.0 ** -(np.arange(0, DEPTH, 2) / DEPTH)).astype(np.float32)
    return weights | {"cos": np.cos(angles), "sin": np.sin(angles)}, packed


WEIGHTS, PACKED = seeded()


def logits_of(tokens, window=0):
    """Those of each position, from one pass in double."""
    w, count = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}, len(tokens)
    behind = np.subtract.outer(np.arange(count), np.arange(count))
    visible = (behind >= 0) & (behind < (window or count))

    def normed(x, at):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"norm{at}"]

    def rotated(x):
        (a, b), cos, sin = np.split(x, 2, -1), w["cos"][:count], w["sin"][:count]
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = w["embedding"][tokens]
    for i in range(LAYERS):
        q, k, v = ((normed(x, 2 * i) @ w[f"{n}{i}"]).reshape(count, -1, DEPTH).swapaxes(0, 1) for n in "qkv")
        k, v = (np.repeat(each, HEADS // GROUPS, 0) for each in (rotated(k), v))
        shares = np.exp(rotated(q) @ k.swapaxes(1, 2) / DEPTH**0.5) * visible
        x = x + (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1) @ w[f"out{i}"]
        gate, up = (normed(x, 2 * i + 1) @ w[f"{name}{i}"] for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"down{i}"]
    return normed(x, 2 * LAYERS) @ w["head"]


def greedy(prompt, count, window=0):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(tokens, window)[-1].argmax()))
    return tokens[len(prompt) :]


class Writer:
    """`grouped` is onnxruntime-genai's form and `concat` is Optimum's. The others use ONNX's Attention."""

    def __init__(self, form, dtype, window, accuracy_level):
        self.form, self.dtype, self.window, self.accuracy_level = form, dtype, window, accuracy_level
        self.nodes, self.tensors = [], {}

    def constant(self, value, name=None):
        name, value = name or f"c{len(self.tensors)}", np.asarray(value)
        self.tensors[name] = value.astype(self.dtype) if value.dtype.kind == "f" else value
        return name

    def __call__(self, op, *inputs, outputs=None, domain="", **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def weight(self, name):
        return self.constant(WEIGHTS[name], name)

    def product(self, x, name):
        if self.accuracy_level is None:
            return self("MatMul", x, self.weight(name))
        (codes, scales), (k, n) = PACKED[name], WEIGHTS[name].shape
        sizes = {"K": k, "N": n, "bits": 4, "block_size": BLOCK, "accuracy_level": self.accuracy_level}
        pairs = codes[..., ::2] | codes[..., 1::2] << 4
        return self("MatMulNBits", x, pairs, scales, domain="com.microsoft", **sizes)

    def normed(self, x, at):
        return self("RMSNormalization", x, self.weight(f"norm{at}"), epsilon=1e-5)

    def heads(self, x):
        return self("Transpose", self("Reshape", x, [0, 0, -1, DEPTH]), perm=[0, 2, 1, 3])

    @functools.cached_property
    def angles(self):
        """Looked up once for all layers, as exporters do."""
        rows = (self("Gather", np.tile(WEIGHTS[name], 2), "position_ids") for name in ("cos", "sin"))
        return [self("Unsqueeze", each, [1]) for each in rows]

    def rotated(self, x):
        if self.form != "concat":
            return self("RotaryEmbedding", x, self.weight("cos"), self.weight("sin"), "position_ids")
        cos, sin = self.angles
        first, second = (self("Slice", x, [at], [at + DEPTH // 2], [3]) for at in (0, DEPTH // 2))
        turned = self("Concat", self("Neg", second), first, axis=-1)
        return self("Add", self("Mul", x, cos), self("Mul", turned, sin))

    def visible(self, cache):
        """[batch, 1, new tokens, keys of `cache`]"""
        keys = self("Range", 0, self("Gather", self("Shape", cache), 2), 1)
        behind = self("Sub", self("Unsqueeze", "position_ids", [1, 3]), keys)
        visible = self("GreaterOrEqual", behind, 0)
        if self.form != "scatter":
            unpadded = self("Cast", self("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
            visible = self("And", visible, unpadded)
        return self("And", visible, self("Less", behind, self.window)) if self.window else visible

    def repeated(self, x):
        copies = self("Expand", self("Unsqueeze", x, [2]), [1, 1, HEADS // GROUPS, 1, 1])
        return self("Reshape", copies, [0, HEADS, -1, DEPTH])

    def attention(self, q, k, v, pasts, presents):
        if self.form == "grouped":
            last = self("Sub", self("ReduceSum", "attention_mask", [1]), [1])
            total = self("Gather", self("Shape", "attention_mask"), 1)
            lengths = [self("Cast", each, to=TensorProto.INT32) for each in (last, total)]
            inputs = q, k, v, *pasts, *lengths, self.weight("cos"), self.weight("sin")
            options = {"num_heads": HEADS, "kv_num_heads": GROUPS, "local_window_size": self.window or -1}
            outputs = [f"{q}.mixed", *presents]
            return self(
                "GroupQueryAttention",
                *inputs,
                outputs=outputs,
                domain="com.microsoft",
                do_rotary=1,
                **options,
            )
        q, new = self.rotated(self.heads(q)), [self.rotated(self.heads(k)), self.heads(v)]
        if self.form == "attention":
            mask = self.visible(self("Concat", pasts[0], new[0], axis=2))
            mixed = self("Attention", q, *new, mask, *pasts, outputs=[f"{q}.mixed", *presents])
        elif self.form == "scatter":
            for past, each, present in zip(pasts, new, presents, strict=True):
                self("TensorScatter", past, each, "write_indices", outputs=[present])
            mixed = self("Attention", q, *presents, self.visible(presents[0]))
        else:
            for past, each, present in zip(pasts, new, presents, strict=True):
                self("Concat", past, each, axis=-2, outputs=[present])
            keys, values = map(self.repeated, presents)
            scores = self("Mul", self("MatMul", q, self("Transpose", keys, perm=[0, 1, 3, 2])), DEPTH**-0.5)
            bias = self("Where", self.visible(presents[0]), 0.0, np.finfo(self.dtype).min)
            mixed = self("MatMul", self("Softmax", self("Add", scores, bias)), values)
        return self("Reshape", self("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, HEADS * DEPTH])


def decoder(form="grouped", dtype=np.float32, window=0, accuracy_level=None, more_inputs=()):
    """With an `accuracy_level` the weights have 4 bits. `more_inputs` are added to the logits."""
    node, kind = Writer(form, dtype, window, accuracy_level), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, caches = node("Gather", node.weight("embedding"), "input_ids"), []
    for i in range(LAYERS):
        names = [
            [f"{side}.{i}.{part}" for part in ("key", "value")] for side in ("past_key_values", "present")
        ]
        caches += zip(*names, strict=True)
        y = node.normed(x, 2 * i)
        mixed = node.attention(*(node.product(y, f"{name}{i}") for name in "qkv"), *names)
        x = node("Add", x, node.product(mixed, f"out{i}"))
        y = node.normed(x, 2 * i + 1)
        gate, up = (node.product(y, f"{name}{i}") for name in ("gate", "up"))
        x = node(
            "Add", x, node.product(node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), f"down{i}")
        )
    node("Sum", node.product(node.normed(x, 2 * LAYERS), "head"), *more_inputs, outputs=["logits"])

    counters = {"input_ids": ["batch", "new"], "position_ids": ["batch", "new"]}
    counters |= {"write_indices": ["batch"]} if form == "scatter" else {"attention_mask": ["batch", "total"]}
    if form == "grouped":
        del counters["position_ids"]
    past, total = (CONTEXT, CONTEXT) if form == "scatter" else ("past", "total")
    declare = helper.make_tensor_value_info
    inputs = [declare(name, TensorProto.INT64, dims) for name, dims in counters.items()]
    inputs += [declare(name, kind, ["batch", GROUPS, past, DEPTH]) for name, _ in caches]
    inputs += [declare(name, kind, [1]) for name in more_inputs]
    outputs = [declare("logits", kind, ["batch", "new", VOCABULARY])]
    outputs += [declare(name, kind, ["batch", GROUPS, total, DEPTH]) for _, name in caches]
    tensors = [numpy_helper.from_array(value, name) for name, value in node.tensors.items()]
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(node.nodes, "decoder", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


SPECIAL = ["<turn>", "<end>"]
#: A token is one byte, so that "é" takes two.
LETTERS = [*"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.,:;!?'-()<>", "Ġ", "Ċ", "Ã", "©"]
TEMPLATE = """\
{% for message in messages %}
<turn>{{ message.role }}:{{ message.content.strip() }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<turn>assistant:{% endif %}"""


def save(folder, **options):
    """Writes the model into `folder`, with a tokenizer and a chat template."""
    folder.mkdir(exist_ok=True)
    onnx.save(decoder(**options), folder / "model.onnx")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    vocabulary = {text: at for at, text in enumerate(SPECIAL + LETTERS)}
    files = {
        "config.json": {"max_position_embeddings": CONTEXT},
        "tokenizer_config.json": {"chat_template": TEMPLATE, "eos_token": "<end>"},
        "tokenizer.json": {
            "added_tokens": [{"id": at, "content": text} | flags for at, text in enumerate(SPECIAL)],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    return folder


if __name__ == "__main__":
    save(Path(__file__).parents[1] / "capi-tests/models/decoder", accuracy_level=0)
