"""Small networks with named nodes, for the tests that need more than one operator."""

import numpy as np

from onnx_text import model, normal


def named(proto):
    """Names each node, in subgraphs too, after its first output."""

    def name_nodes(graph):
        for node in graph.node:
            node.name = node.name or f"{node.output[0]}_node"
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    name_nodes(attribute.g)

    name_nodes(proto.graph)
    return proto


def cnn(blocks=5, width=16):
    """Residual blocks, with a shortcut that skips each pair of convolutions."""
    weights = {"stem_w": normal(width, 3, 3, 3) / 4, "head_w": normal(width, 10) / 4}
    lines = ["x0 = Conv<pads=[1,1,1,1]>(x, stem_w)"]
    for n in range(blocks):
        weights[f"a{n}_w"] = normal(width, width, 3, 3, seed=n) / 9
        weights[f"b{n}_w"] = normal(width, width, 1, 1, seed=n) / 4
        weights |= {f"{part}{n}": np.abs(normal(width, seed=n + k)) + 0.5 for k, part in enumerate("gomv")}
        lines.append(f"""
            a{n} = Conv<pads=[1,1,1,1]>(x{n}, a{n}_w)
            normed{n} = BatchNormalization(a{n}, g{n}, o{n}, m{n}, v{n})
            active{n} = Relu(normed{n})
            b{n} = Conv(active{n}, b{n}_w)
            sum{n} = Add(b{n}, x{n})
            x{n + 1} = Relu(sum{n})""")
    lines.append(f"pooled = GlobalAveragePool(x{blocks}) flat = Flatten(pooled) y = Gemm(flat, head_w)")
    return named(model(f"(float[1,3,12,12] x) => (y) {{ {' '.join(lines)} }}", **weights))


def transformer(layers=3, width=32):
    """Encoder layers whose Q, K and V products merge, with a mask of the least float."""
    weights = {
        "heads": np.array([1, 12, 4, width // 4]),
        "rows": np.array([1, 12, width]),
        "lowest": np.where(np.arange(12) < 9, 0, np.finfo(np.float32).min).astype(np.float32),
        "root": np.float32(np.sqrt(width // 4)),
        "ones": np.ones(width, np.float32),
    }
    lines = ["mask = Add(bias, lowest)"]
    for n in range(layers):
        for k, part in enumerate(["q", "k", "v", "out", "up", "down"]):
            weights[f"{part}{n}_w"] = normal(width, width, seed=10 * n + k) / np.float32(np.sqrt(width))
        for part, order in [("q", "0,2,1,3"), ("k", "0,2,3,1"), ("v", "0,2,1,3")]:
            lines.append(f"""
                {part}{n} = MatMul(x{n}, {part}{n}_w)
                {part}{n}_split = Reshape({part}{n}, heads)
                {part}{n}_heads = Transpose<perm=[{order}]>({part}{n}_split)""")
        lines.append(f"""
            scores{n} = MatMul(q{n}_heads, k{n}_heads)
            scaled{n} = Div(scores{n}, root)
            masked{n} = Add(scaled{n}, mask)
            shares{n} = Softmax(masked{n})
            mixed{n} = MatMul(shares{n}, v{n}_heads)
            back{n} = Transpose<perm=[0,2,1,3]>(mixed{n})
            joined{n} = Reshape(back{n}, rows)
            out{n} = MatMul(joined{n}, out{n}_w)
            first{n} = Add(out{n}, x{n})
            middle{n} = LayerNormalization(first{n}, ones)
            up{n} = MatMul(middle{n}, up{n}_w)
            active{n} = Gelu(up{n})
            down{n} = MatMul(active{n}, down{n}_w)
            second{n} = Add(down{n}, middle{n})
            x{n + 1} = LayerNormalization(second{n}, ones)""")
    graph = f"(float[1,12,{width}] x0, float[12] bias) => (x{layers}) {{ {' '.join(lines)} }}"
    return named(model(graph, **weights))


def decoder(width=32):
    """An embedding, and a layer with rotary positions, a cache and a gated feed-forward network."""
    weights = {
        name: normal(width, width, seed=k) / 6 for k, name in enumerate(["qw", "kw", "vw", "ow", "gw", "uw"])
    }
    angles = normal(1, 3, width // 8)
    weights |= {"words": normal(40, width), "head": normal(width, 40), "ones": np.ones(width, np.float32)}
    graph = f"""(int64[1,3] tokens, float[1,4,4,{width // 4}] keys, float[1,4,4,{width // 4}] values)
        => (logits, new_keys, new_values) <float[1,3,{width}] a> {{
        x = Gather(words, tokens) n = RMSNormalization(x, ones)
        q = MatMul(n, qw) k = MatMul(n, kw) v = MatMul(n, vw)
        rq = RotaryEmbedding<num_heads=4>(q, cos, sin) rk = RotaryEmbedding<num_heads=4>(k, cos, sin)
        a, new_keys, new_values = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(
            rq, rk, v, , , , keys, values)
        o = MatMul(a, ow) h = Add(x, o) m = RMSNormalization(h, ones)
        g = MatMul(m, gw) u = MatMul(m, uw) s = Sigmoid(g) silu = Mul(g, s) f = Mul(silu, u)
        z = Add(h, f) logits = MatMul(z, head)
    }}"""
    return named(model(graph, 23, cos=np.cos(angles), sin=np.sin(angles), **weights))


def recurrent():
    """An LSTM in both directions, a GRU and a linear layer."""
    weights = {
        "w": normal(2, 32, 6),
        "r": normal(2, 32, 8) / 3,
        "b": normal(2, 64),
        "rows": np.array([5, 2, 16]),
    }
    weights |= {"gw": normal(1, 48, 16) / 4, "gr": normal(1, 48, 16, seed=1) / 4, "head": normal(16, 3)}
    graph = """(float[5,2,6] x) => (y) {
        both = LSTM<hidden_size=8, direction="bidirectional">(x, w, r, b)
        paired = Transpose<perm=[0,2,1,3]>(both) steps = Reshape(paired, rows)
        states = GRU<hidden_size=16>(steps, gw, gr) y = MatMul(states, head)
    }"""
    return named(model(graph, **weights))


def looping(weight):
    """Five rounds of a product with `weight`, between two other layers, the last in a branch."""
    graph = """(float[2,4] x) => (y) {
        start = Tanh(x)
        end = Loop<body = b (int64 i, bool go, float[2,4] state) => (again, next) {
            again = Identity(go) product = MatMul(state, w) next = Sin(product)
        }>(trips, , start)
        least = ReduceMin<keepdims=0>(x)
        negative = Less(least, zero)
        y = If<then_branch = t () => (r) { r = Cos(end) },
               else_branch = e () => (r) { r = Exp(end) }>(negative)
    }"""
    return named(model(graph, w=weight, trips=np.int64(5), zero=np.float32(0)))
