"""Generate text a token at a time from one compiled program. The key/value cache stays on the device.

FOLDER holds model.onnx, a decoder with a cache under Hugging Face's names, and tokenizer.json.
`python -m benches export-open models --models gpt2 smollm2` writes two such folders.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import migraphx

CACHE = "past_key_values"


class Decoder:
    """Results are the logits, and then the cache in the order of its inputs."""

    def __init__(self, model: Path, target: str, longest: int, fp16: bool = False) -> None:
        size = migraphx.shape.dynamic_dimension
        ranges = {
            "batch_size": size(1, 1),
            "sequence_length": size(1, longest),
            "past_sequence_length": size(0, longest),
            "total_sequence_length": size(1, longest),
        }
        self.program = migraphx.parse_onnx(model, dim_params=ranges)
        self.inputs = self.program.get_parameter_shapes()
        if fp16:
            migraphx.quantize_fp16(self.program)
        self.program.compile(migraphx.get_target(target), offload_copy=False)
        self.on_gpu = target == "gpu"

    def place(self, value: Any) -> Any:
        return migraphx.to_gpu(value) if self.on_gpu else value

    def result_buffers(self, prompt: int, total: int) -> dict[str, migraphx.argument]:
        """A gpu program writes into the caller's buffers, which may be larger than its results."""
        buffers = {}
        for index, shape in enumerate(self.program.get_output_shapes() if self.on_gpu else []):
            open_size = total if index else prompt
            lens = [dim.max if dim.is_fixed() else open_size for dim in shape.dyn_dims()]
            buffer = migraphx.allocate_gpu(migraphx.shape(type=shape.type_string(), lens=lens))
            buffers[f"main:#output_{index}"] = buffer
        return buffers

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest token, `count` times."""
        cache = {}
        for name, shape in self.inputs.items():
            if name.startswith(CACHE):
                empty = migraphx.shape(type=shape.type_string(), lens=[dim.min for dim in shape.dyn_dims()])
                cache[name] = self.place(migraphx.fill_argument(empty, 0))
        # Each step reads the cache from one set of buffers and writes it to the other.
        buffers = [self.result_buffers(len(prompt), len(prompt) + count) for _ in range(2)]
        tokens, past = list(prompt), 0
        for step in range(count):
            total = past + len(tokens)
            inputs = {
                "input_ids": np.array([tokens]),
                "attention_mask": np.ones((1, total), np.int64),
                "position_ids": np.arange(past, total)[None],
            }
            placed = {name: self.place(value) for name, value in inputs.items()}
            logits, *present = self.program.run({**placed, **cache, **buffers[step % 2]})
            cache = dict(zip(cache, present, strict=True))
            tokens, past = [int(np.asarray(migraphx.from_gpu(logits))[0, -1].argmax())], total
            yield tokens[0]


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--fp16", action="store_true")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or options.tokens < 1:
        parser.error("needs a prompt, and at least one token to generate")
    decoder = Decoder(
        options.folder / "model.onnx", options.target, len(prompt) + options.tokens, options.fp16
    )
    print(tokenizer.decode([*prompt, *decoder.generate(prompt, options.tokens)]))


if __name__ == "__main__":
    main()
