"""The GPU benchmark's networks in PyTorch, written the way PyTorch runs them fastest.

Transformers get one packed QKV product and fused attention with no mask tensor. Convolutional
networks get folded batch norm and channels-last tensors. Weights are seeded.
"""

from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

import torch
import torchvision
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

from benches.gpu.cases import Case
from benches.gpu.timing import DEVICE, FORK, checked_error, median_milliseconds, start_device
from benches.models.catalog import IMAGE, SEQUENCE

WIDTH = 768
HEADS = 12
LAYERS = 12
PATCH = 16
CLASSES = 1000

Key = TypeVar("Key")
T = TypeVar("T")
# Measures one model. It calls its argument once it has compiled, which returns when the machine is free.
Timer = Callable[[Callable[[], object]], T]


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, *, norm_first: bool, causal: bool, gelu: str) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.causal = causal
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(gelu), nn.Linear(4 * WIDTH, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))

    def attention(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        query, key, value = self.qkv(x).view(batch, length, 3, HEADS, -1).transpose(1, 3).unbind(2)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return self.projection(mixed.transpose(1, 2).reshape(batch, length, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip((self.attention, self.mlp), self.norms, strict=True):
            x = x + branch(norm(x)) if self.norm_first else norm(x + branch(x))
        return x


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, *, norm_first: bool, causal: bool = False, gelu: str = "none") -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(length, WIDTH))
        layers = [Layer(norm_first=norm_first, causal=causal, gelu=gelu) for _ in range(LAYERS)]
        norm = nn.LayerNorm(WIDTH)
        self.stack = nn.Sequential(*layers, norm) if norm_first else nn.Sequential(norm, *layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.stack(x + self.positions)


class VisionTransformer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(IMAGE[0], WIDTH, PATCH, stride=PATCH)
        self.encoder = Encoder(1 + (IMAGE[1] // PATCH) * (IMAGE[2] // PATCH), norm_first=True)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, image: Tensor) -> Tensor:
        # The class token is a row of zeros plus its position.
        tokens = functional.pad(self.patches(image).flatten(2).mT, (0, 0, 1, 0))
        return self.head(self.encoder(tokens)[:, 0])


def network(name: str) -> nn.Module:
    """An fp32 network in evaluation mode, on the default device."""
    torch.manual_seed(0)
    match name:
        case "bert":
            return nn.Sequential(nn.Embedding(30522, WIDTH), Encoder(SEQUENCE, norm_first=False)).eval()
        case "gpt2":
            encoder = Encoder(SEQUENCE, norm_first=True, causal=True, gelu="tanh")
            return nn.Sequential(
                nn.Embedding(50257, WIDTH), encoder, nn.Linear(WIDTH, 50257, bias=False)
            ).eval()
        case "vit":
            return VisionTransformer().eval()
    folded = fuse(torchvision.models.get_model(name).eval())
    for layer in folded.modules():
        # torchvision scales by fan-out, which without trained statistics makes activations vanish.
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            nn.init.normal_(layer.bias, std=0.1)
    return folded


def recorded(model: Callable[..., Tensor], *inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """The model as one CUDA graph, and the result of a replay."""
    for _ in range(3):
        model(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = model(*inputs)
    graph.replay()
    return graph, output


def compiled_by_inductor(model: nn.Module, await_turn: Callable[[], object]) -> nn.Module:
    """With frozen weights. Its first call compiles, and calls `await_turn` before it runs any kernel."""
    from torch._inductor import compile_fx, config

    def inductor(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> object:
        runnable = compile_fx.compile_fx(graph, inputs)
        await_turn()
        return runnable

    # The processes already fill the cores.
    config.freezing, config.compile_threads = True, 1
    return torch.compile(model, backend=inductor, dynamic=False, fullgraph=True)


def time_one(case: Case, compiled: bool, dtype: torch.dtype, await_turn: Callable[[], object]) -> float:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    start_device()
    with torch.device(DEVICE):
        model = network(case.name)
    x = torch.from_numpy(next(iter(case.inputs().values()))).to(DEVICE)
    expected = model(x.float() if x.is_floating_point() else x)
    torch.backends.cudnn.benchmark = True
    model = model.to(dtype, memory_format=torch.channels_last)
    if x.is_floating_point():
        x = x.to(dtype, memory_format=torch.channels_last)
    if compiled:
        model = compiled_by_inductor(model, await_turn)
    else:
        await_turn()
    graph, output = recorded(model, x)
    checked_error(output, expected)
    return median_milliseconds(graph.replay)


def _serve(timer: Timer[object], parent: Connection) -> None:
    def await_turn() -> None:
        torch.cuda.synchronize()
        parent.send(None)
        parent.recv()

    parent.send(timer(await_turn))


def time_in_turns(timers: Mapping[Key, Timer[T]]) -> dict[Key, T]:
    """The models compile side by side. Once all have, each in turn has the machine to itself."""
    children = {}
    for key, timer in timers.items():
        ours, theirs = FORK.Pipe()
        children[key] = (ours, FORK.Process(target=_serve, args=(timer, theirs)))
        children[key][1].start()
        theirs.close()
    for pipe, _ in children.values():
        pipe.poll(None)
    results = {}
    for key, (pipe, process) in children.items():
        try:
            pipe.send(pipe.recv())
            results[key] = pipe.recv()
            print(f"PyTorch, {key}: {results[key]}", flush=True)
        except (EOFError, OSError):
            print(f"FAILED {key}, PyTorch", flush=True)
        process.join()
    return results


def time_all(cases: list[Case], *, compiled: bool, dtype: torch.dtype = torch.half) -> dict[Case, float]:
    return time_in_turns({case: partial(time_one, case, compiled, dtype) for case in cases})
