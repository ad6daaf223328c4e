"""Nodes of GATED_DELTA_NET, GET_ROWS and MUL. Those whose names start with "left" must stay with ggml."""

import sys

import numpy as np
from ggml_api import Graph


def delta_net(ggml, random, tokens, sequences=1, head=64, gate_width=1, kept=1):
    """As in Qwen3.5, V is a part of wider rows. Before 1.0, the input has a state for each one to keep."""
    graph, heads, key_heads = Graph(ggml), 6, 2

    def normal(*shape, scale=1):
        return scale * random.standard_normal(shape, np.float32)

    q, k = (graph.input(normal(sequences, tokens, key_heads, head, scale=head**-0.5)) for _ in "qk")
    wide = normal(sequences, tokens, heads + 3, head)
    v = ggml.view_4d(graph.arena, graph.input(wide), head, heads, tokens, sequences, *wide.strides[2::-1], 4 * head)
    gate = graph.input(-abs(normal(sequences, tokens, heads, gate_width, scale=0.1)))
    beta = graph.input(random.random((sequences, tokens, heads, 1), np.float32))
    is_new = ggml.version() >= b"1"
    state = normal(sequences, *((heads, head, head) if is_new else (kept, heads * head * head)))
    return graph, ggml.gated_delta_net(graph.arena, q, k, v, gate, beta, graph.input(state), kept)


def get_rows(ggml, random, width):
    graph = Graph(ggml)
    table = graph.input(random.standard_normal((5, width), np.float32))
    return graph, ggml.get_rows(graph.arena, table, graph.input(np.array([3, 0, 3], np.int32)))


def mul(ggml, random, factors):
    graph = Graph(ggml)
    a, b = (graph.input(random.standard_normal(shape, np.float32)) for shape in ((7, 4, 301), factors))
    return graph, ggml.mul(graph.arena, a, b)


def save_results(ggml):
    """A further argument names the file."""
    ggml.extra_buffer_types()
    random = np.random.default_rng(0)
    nodes = {
        "long rows": get_rows(ggml, random, 70001),
        "left short rows": get_rows(ggml, random, 1000),
        "a factor for each row": mul(ggml, random, (7, 4, 1)),
        "left repeated factors": mul(ggml, random, (4, 1)),
        "left a factor for each column": mul(ggml, random, (301,)),
    }
    if hasattr(ggml, "gated_delta_net"):
        nodes |= {
            "delta net, two tokens": delta_net(ggml, random, 2, sequences=3),
            "left delta net, one token": delta_net(ggml, random, 1),
            "delta net, a prompt": delta_net(ggml, random, 70, sequences=2, head=128),
            f"{'left ' * (ggml.version() < b'1')}delta net, kept states": delta_net(ggml, random, 5, 2, kept=3),
            "left delta net, a gate for each channel": delta_net(ggml, random, 5, gate_width=64),
            "left delta net, narrow": delta_net(ggml, random, 5, head=48),
        }
    np.savez(sys.argv[3], **{name: graph.compute(node, 3) for name, (graph, node) in nodes.items()})
