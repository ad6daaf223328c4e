"""Graphs for test_explain.py, which scenarios.py runs as `explain_scenarios.NAME`."""

import ctypes
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from ggml_api import Graph, Weight

Q8_0, Q3_K, K = 8, 11, 256
NAP = 0.05


def ones(*shape):
    return np.ones(shape, np.float32)


def weight(ggml, kind, buffer_type, **usage):
    return Weight(ggml, kind, (K, K)).load(buffer_type, ggml.quantised(kind, ones(K, K)), **usage).tensor


def layer_runner(ggml):
    """Its graph has two norms that ggml may fuse, one of them at the end."""
    ours = weight(ggml, Q8_0, ggml.extra_buffer_types()["CPU_TFTUNE"])
    theirs = weight(ggml, Q3_K, ggml.plain, usage=0)

    def run(tokens):
        graph = Graph(ggml)
        arena = graph.arena

        def norm(x):
            return ggml.mul(arena, ggml.rms_norm(arena, x, 1e-6), graph.input(ones(K)))

        x = norm(ggml.silu(arena, ggml.mul_mat(arena, ours, graph.input(ones(tokens, K)))))
        x = ggml.swiglu_split(arena, ggml.mul_mat(arena, theirs, x), x)
        np.testing.assert_allclose(graph.compute(norm(x), 2), 1, rtol=1e-3)

    return run


def layers(ggml):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(layer_runner(ggml), [1] * 30 + [4] * 20 + [32] * 10))


def napping_graph(ggml, naps):
    """Nodes of ggml's that each sleep. Returns the graph, its last node, and a list that counts the naps."""
    graph, taken = Graph(ggml), []
    graph.nap = ctypes.CFUNCTYPE(None)(lambda: taken.append(time.sleep(NAP)))
    x = graph.input(ones(K))
    for _ in range(naps):
        x = ggml.map_custom1(graph.arena, x, graph.nap, 1, None)
    return graph, x, taken


def pauses(ggml):
    ggml.extra_buffer_types()
    seconds = 0
    for _ in range(3):
        graph, x, _ = napping_graph(ggml, 2)
        seconds -= time.monotonic()
        graph.compute(x, 1)
        seconds += time.monotonic()
        time.sleep(NAP)
    print(f"tftune: {seconds}", file=sys.stderr)


def aborts(ggml):
    ggml.extra_buffer_types()
    graph, x, taken = napping_graph(ggml, 4)
    nodes, stream = ggml.new_graph(graph.arena), ggml.backend_cpu_init()
    ggml.build_forward_expand(nodes, x)
    ggml.backend_alloc_ctx_tensors_from_buft(graph.arena, ggml.plain)
    stop = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(lambda data: len(taken) == data)
    ggml.backend_cpu_set_n_threads(stream, 1)
    ggml.backend_cpu_set_abort_callback(stream, stop, 2)
    assert (ggml.backend_graph_compute(stream, nodes), len(taken)) == (1, 2)
    assert (ggml.backend_graph_compute(stream, nodes), len(taken)) == (0, 6)


def forks(ggml):
    """The parent runs two graphs, one child runs one, and another runs none. OpenMP's threads would not fork."""
    ggml.extra_buffer_types()

    def run():
        graph, x, _ = napping_graph(ggml, 1)
        graph.compute(x, 1)

    run()
    for graphs in (1, 0):
        if os.fork() == 0:
            return run() if graphs else None
        assert os.wait()[1] == 0
    return run()


def race_alone(ggml):
    Weight(ggml, Q8_0, (K, K)).is_accepted(
        ggml.extra_buffer_types()["CPU_TFTUNE"], lambda graph, w: ggml.mul_mat(graph.arena, w, graph.input(ones(1, K)))
    )
