"""Seeded language models of Llama's shape, for PyTorch and in the ONNX form of onnxruntime-genai."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

CONTEXT = 8192
EPSILON = 1e-5
BLOCK = 32


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    inner: int
    heads: int = 32
    groups: int = 8
    vocabulary: int = 128256

    @property
    def depth(self) -> int:
        return self.width // self.heads


CONFIGS = {
    "tiny": Config(2, 256, 512, 4, 2, 1000),
    "1b": Config(16, 2048, 8192),
    "8b": Config(32, 4096, 14336),
}


def four_bit(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The values [N, blocks, BLOCK] from -7 to 7, and the scales [N, blocks, 1]."""
    blocks = matrix.unflatten(1, (-1, BLOCK))
    scales = blocks.abs().amax(-1, keepdim=True) / 7
    return (blocks / scales).round().clamp(-7, 7), scales


class Llama(nn.Module):  # type: ignore[misc]
    """The weights are half. Each product is done in the type of the cache."""

    def __init__(self, config: Config, device: str) -> None:
        super().__init__()
        self.config, random = config, torch.Generator(device).manual_seed(0)
        width, inner, shared = config.width, config.inner, config.groups * config.depth

        def normal(*sizes: int) -> Tensor:
            return torch.randn(sizes, generator=random, device=device)

        layer = {"qkv": (width + 2 * shared, width), "out": (width, width), "down": (width, inner)}
        layer |= {"gate": (inner, width), "up": (inner, width)}
        sizes = {f"{name}{at}": size for at in range(config.layers) for name, size in layer.items()}
        sizes["head"] = (config.vocabulary, width)
        self.matrices = {name: (normal(n, k) / k**0.5).half() for name, (n, k) in sizes.items()}
        self.norms = [(1 + normal(width) / 10).half() for _ in range(2 * config.layers + 1)]
        self.embedding = normal(config.vocabulary, width).half()
        angles = torch.arange(CONTEXT)[:, None] / 5e5 ** torch.arange(0, 1, 2 / config.depth)
        self.cos, self.sin = (table.half().to(device) for table in (angles.cos(), angles.sin()))

    def round_to_four_bits(self) -> None:
        for matrix in self.matrices.values():
            matrix.copy_(torch.mul(*four_bit(matrix)).flatten(1))

    def cache(self, batch: int, length: int, dtype: torch.dtype) -> list[Tensor]:
        sizes = (batch, self.config.groups, length, self.config.depth)
        return [self.cos.new_zeros(sizes, dtype=dtype) for _ in range(2 * self.config.layers)]

    def forward(self, tokens: Tensor, positions: Tensor, cache: list[Tensor]) -> Tensor:
        """The logits of the last of `tokens`."""
        config, dtype = self.config, cache[0].dtype
        cos, sin = (table[positions].repeat(1, 2).to(dtype) for table in (self.cos, self.sin))
        causal = positions[:, None] >= torch.arange(cache[0].shape[2], device=tokens.device)

        def linear(x: Tensor, name: str) -> Tensor:
            return functional.linear(x, self.matrices[name].to(dtype))

        def norm(x: Tensor, at: int) -> Tensor:
            return functional.rms_norm(x, x.shape[-1:], self.norms[at].to(dtype), EPSILON)

        def turn(x: Tensor) -> Tensor:
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        x = self.embedding[tokens].to(dtype)
        for at in range(config.layers):
            heads = linear(norm(x, 2 * at), f"qkv{at}").unflatten(2, (-1, config.depth)).transpose(1, 2)
            q, k, v = heads.split([config.heads, config.groups, config.groups], 1)
            held = [
                cache[2 * at + part].index_copy_(2, positions, new) for part, new in enumerate((turn(k), v))
            ]
            mixed = functional.scaled_dot_product_attention(turn(q), *held, causal, enable_gqa=True)
            x = x + linear(mixed.transpose(1, 2).flatten(2), f"out{at}")
            y = norm(x, 2 * at + 1)
            x = x + linear(functional.silu(linear(y, f"gate{at}")) * linear(y, f"up{at}"), f"down{at}")
        return linear(norm(x[:, -1], -1), "head")


class Writer:
    def __init__(self, network: Llama, data: BinaryIO, has_four_bits: bool) -> None:
        self.network, self.data, self.has_four_bits = network, data, has_four_bits
        self.nodes: list[onnx.NodeProto] = []
        self.tensors = [numpy_helper.from_array(np.array(x), name) for name, x in (("one", 1), ("axis", [1]))]

    def weight(self, value: Tensor) -> str:
        array = value.contiguous().cpu().numpy()
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=f"w{len(self.tensors)}", dims=array.shape, data_type=kind)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": Path(self.data.name).name, "offset": self.data.tell(), "length": array.nbytes}
        tensor.external_data.extend(
            onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items()
        )
        self.data.write(array.data)
        self.tensors.append(tensor)
        return str(tensor.name)

    def node(self, op: str, *inputs: str, further: tuple[str, ...] = (), **attributes: Any) -> str:
        domain, _, op = op.rpartition(":")
        name = "logits" if attributes.pop("is_last", False) else f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name, *further], domain=domain, **attributes))
        return name

    def linear(self, x: str, name: str) -> str:
        matrix, is_last = self.network.matrices[name], name == "head"
        if not self.has_four_bits:
            return self.node("MatMul", x, self.weight(matrix.T), is_last=is_last)
        values, scales = four_bit(matrix)
        codes = (values + 8).to(torch.uint8)
        inputs = x, self.weight(codes[..., ::2] + 16 * codes[..., 1::2]), self.weight(scales[..., 0])
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": 4, "block_size": BLOCK}
        return self.node("com.microsoft:MatMulNBits", *inputs, is_last=is_last, **sizes)

    def add_and_norm(self, x: str, y: str, at: int) -> tuple[str, str]:
        op, scale = "com.microsoft:SkipSimplifiedLayerNormalization", self.weight(self.network.norms[at])
        return f"sum{at}", self.node(op, x, y, scale, further=("", "", f"sum{at}"), epsilon=EPSILON)

    def graph(self) -> onnx.GraphProto:
        network, config, node = self.network, self.network.config, self.node
        last = node("Sub", node("ReduceSum", "attention_mask", "axis"), "axis")
        total = node("Gather", node("Shape", "attention_mask"), "one")
        shared = [node("Cast", length, to=TensorProto.INT32) for length in (last, total)]
        shared += [self.weight(network.cos), self.weight(network.sin)]
        heads = {"num_heads": config.heads, "kv_num_heads": config.groups, "do_rotary": 1}
        caches = [f"{at}.{part}" for at in range(config.layers) for part in ("key", "value")]
        pasts, presents = ([f"{side}.{name}" for name in caches] for side in ("past_key_values", "present"))
        x = node("Gather", self.weight(network.embedding), "input_ids")
        y = node("SimplifiedLayerNormalization", x, self.weight(network.norms[0]), epsilon=EPSILON)
        for at in range(config.layers):
            own = slice(2 * at, 2 * at + 2)
            inputs = self.linear(y, f"qkv{at}"), "", "", *pasts[own], *shared
            mixed = node("com.microsoft:GroupQueryAttention", *inputs, further=tuple(presents[own]), **heads)
            x, y = self.add_and_norm(x, self.linear(mixed, f"out{at}"), 2 * at + 1)
            gate = self.linear(y, f"gate{at}")
            gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), self.linear(y, f"up{at}"))
            x, y = self.add_and_norm(x, self.linear(gated, f"down{at}"), 2 * at + 2)
        self.linear(y, "head")

        def halves(names: list[str], *sizes: int | str) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(name, TensorProto.FLOAT16, ["batch_size", *sizes])
                for name in names
            ]

        lengths = {"input_ids": "sequence_length", "attention_mask": "total_sequence_length"}
        taken = [
            helper.make_tensor_value_info(n, TensorProto.INT64, ["batch_size", x]) for n, x in lengths.items()
        ]
        taken += halves(pasts, config.groups, "past_sequence_length", config.depth)
        given = halves(["logits"], "sequence_length", config.vocabulary)
        given += halves(presents, config.groups, "total_sequence_length", config.depth)
        return helper.make_graph(self.nodes, "llama", taken, given, self.tensors)


def write(network: Llama, folder: Path, has_four_bits: bool = False) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.onnx.data").open("wb") as data:
        graph = Writer(network, data, has_four_bits).graph()
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))
    return folder
