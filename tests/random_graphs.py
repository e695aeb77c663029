"""Seeded random graphs of views, broadcasts, reductions and contractions, with odd and zero sizes."""

import math
import os
import random

import numpy as np
from onnx import helper, numpy_helper

from onnx_text import normal

# MIGRAPHX_TEST_GRAPHS widens the search.
GRAPHS = int(os.environ.get("MIGRAPHX_TEST_GRAPHS", "400"))
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33]
MOST_ELEMENTS = 40_000


class Graph:
    """Each step adds a few nodes, and keeps values of moderate size so that rounding stays small."""

    def __init__(self, seed, has_sizes_as_data=False):
        self.random, self.has_sizes_as_data = random.Random(seed), has_sizes_as_data
        self.nodes, self.weights, self.feeds, self.shapes = [], [], {}, {}
        self.input([self.size() for _ in range(self.random.randint(0, 4))])

    def size(self):
        return 0 if self.random.random() < 0.02 else self.random.choice(SIZES)

    def input(self, shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name], self.shapes[name] = normal(*shape, seed=len(self.feeds)), list(shape)
        return name

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def sizes(self, values):
        """A constant of bounds, lengths or amounts, or an input that gives them."""
        values = np.array(values, np.int64)
        if not (self.has_sizes_as_data and values.size and self.random.random() < 0.6):
            return self.constant(values)
        self.feeds[name := f"x{len(self.feeds)}"] = values
        return name

    def operand(self, shape, scale=1.0):
        """An earlier value, an input or a constant of that shape."""
        earlier = [name for name, own in self.shapes.items() if own == shape]
        if scale == 1 and earlier and self.random.random() < 0.6:
            return self.random.choice(earlier)
        if scale == 1 and self.random.random() < 0.3:
            return self.input(shape)
        return self.constant(normal(*shape, seed=len(self.weights)) * np.float32(scale))

    def node(self, op, inputs, shape=None, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = list(shape)
        return name

    def unary(self, x, shape):
        self.node(
            self.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Gelu", "HardSwish"]),
            [x],
            shape,
        )

    def binary(self, x, shape):
        other = [
            1 if self.random.random() < 0.3 else n for n in shape[self.random.randint(0, len(shape)) // 2 :]
        ]
        operands = self.random.sample([x, self.operand(other)], 2)
        self.node(self.random.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]), operands, shape)

    def choose(self, x, shape):
        mask = self.node("Greater", [self.input(shape[-1:]), self.constant(np.float32(0))])
        self.node("Where", [mask, x, self.operand(shape)], shape)

    def transpose(self, x, shape):
        if shape:
            order = self.random.sample(range(len(shape)), len(shape))
            self.node("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def reshape(self, x, shape):
        new, axis = list(shape), self.random.randint(0, len(shape))
        if axis + 2 <= len(new):
            new[axis : axis + 2] = [new[axis] * new[axis + 1]]
        elif new and new[-1] % 2 == 0 and len(new) < 5:
            new[-1:] = [new[-1] // 2, 2]
        elif len(new) < 5:
            new.insert(axis, 1)
        self.node("Reshape", [x, self.sizes(new)], new, allowzero=1)

    def expand(self, x, shape):
        new = [self.size() if n == 1 else n for n in shape]
        self.node("Expand", [x, self.sizes(new)], new)

    def slice(self, x, shape):
        if shape:
            axis, step = self.random.randrange(len(shape)), self.random.choice([1, 1, 2, -1])
            start = self.random.randint(0, shape[axis] // 2)
            end = -1000 if step < 0 else self.random.randint(shape[axis] // 2 + 1, shape[axis] + 2)
            new = [*shape[:axis], len(range(shape[axis])[start:end:step]), *shape[axis + 1 :]]
            bounds = [self.sizes([start]), self.sizes([end]), self.constant([axis]), self.constant([step])]
            self.node("Slice", [x, *bounds], new)

    def pad(self, x, shape):
        if shape:
            pads = [self.random.choice([0, 0, 0, 1, 3, -1 if n > 2 else 0]) for n in shape * 2]
            new = [n + pads[axis] + pads[len(shape) + axis] for axis, n in enumerate(shape)]
            self.node(
                "Pad", [x, self.sizes(pads), self.constant(np.float32(self.random.choice([0, 0, 1])))], new
            )

    def tile(self, x, shape):
        if shape:
            repeats = [self.random.choice([1, 1, 1, 2]) for _ in shape]
            self.node("Tile", [x, self.sizes(repeats)], [n * r for n, r in zip(shape, repeats, strict=True)])

    def compress(self, x, shape):
        if shape:
            axis = self.random.randrange(len(shape))
            scores = self.input([shape[axis]])
            kept = [*shape[:axis], int((self.feeds[scores] > 0).sum()), *shape[axis + 1 :]]
            mask = self.node("Greater", [scores, self.constant(np.float32(0))])
            self.node("Compress", [x, mask], kept, axis=axis)

    def accumulate(self, x, shape):
        if shape and shape[axis := self.random.randrange(len(shape))] < 9:
            self.node("CumSum", [x, self.constant(axis)], shape)

    def concat(self, x, shape):
        if shape:
            axis, extra = self.random.randrange(len(shape)), self.size()
            other, new = ([*shape[:axis], n, *shape[axis + 1 :]] for n in (extra, shape[axis] + extra))
            self.node("Concat", self.random.sample([x, self.operand(other)], 2), new, axis=axis)

    def gather(self, x, shape):
        if shape and shape[axis := self.random.randrange(len(shape))]:
            indices = [
                self.random.randrange(-shape[axis], shape[axis]) for _ in range(self.random.randint(1, 3))
            ]
            self.node(
                "Gather",
                [x, self.constant(indices)],
                [*shape[:axis], len(indices), *shape[axis + 1 :]],
                axis=axis,
            )

    def reduce(self, x, shape):
        if shape:
            axes = self.random.sample(range(len(shape)), self.random.randint(1, len(shape)))
            op = self.random.choice(["ReduceMean", "ReduceMax"]) if all(shape) else "ReduceSum"
            new = [1 if axis in axes else n for axis, n in enumerate(shape)]
            reduced = self.node(op, [x, self.constant(axes)], new)
            if self.random.random() < 0.5:
                self.node("Sub", [x, reduced], shape)

    def normalize(self, x, shape):
        if shape and self.random.random() < 0.5:
            self.node(
                self.random.choice(["Softmax", "LogSoftmax"]),
                [x],
                shape,
                axis=self.random.randrange(len(shape)),
            )
        elif shape:
            self.node("LayerNormalization", [x, self.operand(shape[-1:])], shape, epsilon=0.5)

    def matmul(self, x, shape):
        for _ in range(self.random.choice([1, 1, 3]) if len(shape) >= 2 else 0):
            batch, n = shape[:-2] if self.random.random() < 0.3 else [], self.size()
            scale = self.random.choice([1, 0.9]) if shape[-1] < 6 else shape[-1] ** -0.5
            self.node("MatMul", [x, self.operand([*batch, shape[-1], n], scale)], [*shape[:-1], n])

    def attend(self, x, shape):
        if 2 <= len(shape) <= 4 and shape[-1]:
            keys, width = self.random.choice(SIZES), self.size()
            scores = self.node("MatMul", [x, self.operand([*shape[:-2], shape[-1], keys])])
            scaled = self.node("Div", [scores, self.constant(np.float32(shape[-1]))])
            biased = self.node("Add", [scaled, self.operand([self.random.choice([1, shape[-2]]), keys])])
            weights = self.node("Softmax", [biased])
            self.node("MatMul", [weights, self.operand([*shape[:-2], keys, width])], [*shape[:-1], width])

    def window(self, x, shape):
        if len(shape) < 3 or not all(shape[1:]):
            return
        kernel = [self.random.randint(1, min(3, n + 1)) for n in shape[2:]]
        strides, pads = [self.random.choice([1, 1, 2]) for _ in kernel], [k // 2 for k in kernel]
        spatial = [
            (n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape[2:], kernel, strides, pads, strict=True)
        ]
        window = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
        if self.random.random() < 0.25:
            self.node(self.random.choice(["MaxPool", "AveragePool"]), [x], [*shape[:2], *spatial], **window)
            return
        group = self.random.choice([1, 1, shape[1]])
        filters, terms = (
            group * self.random.choice(SIZES if group == 1 else [1, 1, 2]),
            [shape[1] // group, *kernel],
        )
        operands = [
            x,
            self.operand([filters, *terms], 0.9 / math.sqrt(math.prod(terms))),
            self.operand([filters]),
        ]
        self.node("Conv", operands, [shape[0], filters, *spatial], group=group, **window)

    def grow(self):
        steps = [
            self.unary,
            self.binary,
            self.binary,
            self.binary,
            self.choose,
            self.transpose,
            self.transpose,
        ]
        steps += [self.reshape, self.reshape, self.expand, self.slice, self.concat, self.gather, self.reduce]
        steps += [self.normalize, self.matmul, self.matmul, self.attend, self.window, self.window]
        steps += [self.pad, self.accumulate, self.tile]
        steps += [self.slice, self.slice, self.concat, self.compress] * self.has_sizes_as_data
        for _ in range(self.random.randint(2, 14)):
            modest = [name for name, shape in self.shapes.items() if math.prod(shape) <= MOST_ELEMENTS] or [
                "x0"
            ]
            x = modest[-1] if self.random.random() < 0.75 else self.random.choice(modest)
            self.random.choice(steps)(x, self.shapes[x])
        return self

    def serialized(self):
        names = list(self.shapes)
        outputs = [names[-1], *self.random.sample(names, self.random.randint(0, min(2, len(names))))]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        graph = helper.make_graph(
            self.nodes,
            "g",
            inputs,
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()
