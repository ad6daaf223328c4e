"""Run as `scenarios.py LIBRARY_FOLDER SCENARIO` in a process with the plug-in. The reference is ggml itself.

A scenario named MODULE.FUNCTION is in another file, and is given the Ggml.
"""

import ctypes
import importlib
import itertools
import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ggml_api import Ggml, Graph, Weight

# GGUF's numbers. A version of ggml has those below its count of types.
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures/matmul").glob("*.json"))
FORMATS = {file.stem: json.loads(file.read_text())["gguf_type"] for file in FIXTURES}
TYPE_COUNTS = {"0.9.5": 40, "0.12.0": 42}
I8 = 24
N, K = 83, 512
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def product(x):
    return lambda graph, w: ggml.mul_mat(graph.arena, w, graph.input(x))


def routed(x, routes, used):
    """As in llama.cpp, the routes are the first columns of a wider array."""

    def make_op(graph, w):
        ids = ggml.view_2d(graph.arena, graph.input(routes), used, len(routes), routes.strides[0], 0)
        return ggml.mul_mat_id(graph.arena, w, graph.input(x), ids)

    return make_op


def compute(weight, make_op, threads=2):
    graph = Graph(ggml)
    return graph.compute(make_op(graph, weight.tensor), threads)


def blocks_of(kind, shape):
    """ggml's quantisers for codebooks take seconds to start, so those formats get the fixture's blocks in any order."""
    (file,) = (file for file in FIXTURES if FORMATS[file.stem] == kind)
    if not file.stem.startswith(("iq1", "iq2", "iq3")):
        return ggml.quantised(kind, normal(*shape))
    pool = np.frombuffer(bytes.fromhex(json.loads(file.read_text())["blocks"]), np.uint8).reshape(4, -1)
    return random.choice(pool, np.prod(shape) // 256).ravel()


class Twins:
    """The same weights for the plug-in, packed or in place, and for ggml, in a buffer that is not marked as weights."""

    def __init__(self, kind, shape=(N, K), in_place=False):
        self.blocks = blocks_of(kind, shape)
        own = ggml.extra_buffer_types()["CPU_TFTUNE"]
        self.ours = Weight(ggml, kind, shape).load(ggml.plain if in_place else own, self.blocks)
        self.theirs = Weight(ggml, kind, shape).load(ggml.plain, self.blocks, usage=0)

    def check(self, make_op, threads=2):
        ours, theirs = compute(self.ours, make_op, threads), compute(self.theirs, make_op)
        assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)
        return ours


def formats():
    count = TYPE_COUNTS.get(ggml.version().decode(), 43)
    return [kind for kind in FORMATS.values() if kind < count]


def no_rows():
    twins, x = Twins(FORMATS["q8_0"]), normal(2, K)
    graph = Graph(ggml)
    empty = ggml.mul_mat(graph.arena, twins.ours.tensor, ggml.view_2d(graph.arena, graph.input(x), K, 0, 4 * K, 0))
    assert graph.compute(empty, 2).size == 0
    twins.check(product(x))


def products():
    for kind, in_place in itertools.product(formats(), (False, True)):
        twins = Twins(kind, in_place=in_place)
        for rows in (1, 3, 37):
            make_op = product(normal(rows, K))
            results = [twins.check(make_op, threads) for threads in (1, 3)]
            assert np.array_equal(*results)
        twins.check(product(normal(2, 3, 5, K)))
        x = normal(4, 3, K + 7)
        twins.check(lambda g, w, x=x: ggml.mul_mat(g.arena, w, ggml.view_2d(g.arena, g.input(x), K, 12, 4 * K + 28, 4)))
        x = normal(4, 3, K)
        twins.check(lambda g, w, x=x: ggml.mul_mat(g.arena, w, ggml.permute(g.arena, g.input(x), 0, 2, 1, 3)))


def experts():
    count, used = 5, 2
    for kind, in_place in itertools.product(formats(), (False, True)):
        twins = Twins(kind, (count, N, K), in_place)
        for tokens, inputs in ((1, 1), (19, 1), (19, used)):
            routes = np.array([random.permutation(count) for _ in range(tokens)], np.int32)
            make_op = routed(normal(tokens, inputs, K), routes, used)
            result = twins.check(make_op, 3).reshape(tokens, used, N)
    routes[4, 1], result[4, 1] = -1, 0
    np.testing.assert_allclose(compute(twins.ours, make_op).reshape(result.shape), result, atol=1e-3)
    routes[4, 1] = count
    assert np.isnan(compute(twins.ours, make_op)).all()


def other_uses():
    for kind in formats():
        twins = Twins(kind)
        x, row_bytes = normal(3, K), ggml.row_size(kind, K)
        twins.check(product(x))
        twins.check(lambda g, w: ggml.get_rows(g.arena, w, g.input(np.array([82, 0, 17], np.int32))))
        twins.check(lambda g, w, x=x, r=row_bytes: product(x)(g, ggml.view_2d(g.arena, w, K, 9, r, 5 * r)))
        assert np.array_equal(ggml.read(twins.ours.tensor, np.uint8), twins.blocks)
        for rows, offset in ((40, 7 * row_bytes), (N, 0)):
            blocks = blocks_of(kind, (rows, K))
            for weight in (twins.ours, twins.theirs):
                ggml.write(weight.tensor, blocks, offset)
            twins.check(product(x))


def views_and_changes():
    """In place, a part of a tensor is served too, and the plug-in sees what the host writes."""
    kind, x = FORMATS["q3_k"], normal(3, K)
    twins, row_bytes = Twins(kind, in_place=True), ggml.row_size(kind, K)
    twins.check(lambda g, w: product(x)(g, ggml.view_2d(g.arena, w, K, 40, row_bytes, 5 * row_bytes)))
    before, blocks = twins.check(product(x)), blocks_of(kind, (N, K))
    for weight in (twins.ours, twins.theirs):
        ggml.write(weight.tensor, blocks)
    assert not np.allclose(twins.check(product(x)), before)


def refusals():
    """As ggml's scheduler does, this asks about each product before the first one runs."""
    ggml.extra_buffer_types()
    graph = Graph(ggml)
    for kind, rows in ((FORMATS["q8_0"], 8), (FORMATS["q4_0"], 2 * N), (I8, 8)):
        weight = Weight(ggml, kind, (rows, K)).load(ggml.plain, np.zeros(1, np.uint8))
        ggml.backend_dev_supports_op(ggml.device, product(normal(512, K))(graph, weight.tensor))
    one_product()


def placements():
    """Prints the buffer type that llama.cpp would choose for each format, or for a table of tokens."""
    types = ggml.extra_buffer_types()

    def placed(kind, make_op):
        weight = Weight(ggml, kind, (128, K))
        return next((name for name, one in types.items() if weight.is_accepted(one, make_op)), "plain")

    places = {name: placed(kind, product(normal(512, K))) for name, kind in FORMATS.items() if kind in formats()}
    places["table"] = placed(FORMATS["q1_0"], lambda g, w: ggml.get_rows(g.arena, w, g.input(np.zeros(2, np.int32))))
    Path(sys.argv[3]).write_text(json.dumps(places))


def no_products():
    Twins(FORMATS["q8_0"], in_place=True).check(product(normal(3, K)))


def one_product():
    Twins(FORMATS["q8_0"]).check(product(normal(3, K)))


def attention():
    """Further arguments are `served` or `left`, and the file for the results. No weights are offered."""
    import attention_cases  # gguf is slow to load.

    ggml.backend_reg_get_proc_address(ggml.cpu, b"ggml_backend_set_n_threads")
    cases = getattr(attention_cases, f"{sys.argv[3]}_cases")(ggml.version().decode())
    np.savez(sys.argv[4], **{name: attention_cases.Node(case).compute(ggml) for name, case in cases.items()})


def row_outside_the_cache():
    from attention_cases import Case, Node

    ggml.extra_buffer_types()
    node = Node(Case(rows=200))
    node.rows[0, 3] = 200
    assert np.isnan(node.compute(ggml)).all()


def growing_cache():
    """Contexts with different numbers of threads generate side by side."""
    from attention_cases import Case, Node

    def work(threads):
        for keys in (256, 257, 384, 385, 512, 2048, 256):
            node = Node(Case(keys=keys))
            np.testing.assert_allclose(node.compute(ggml, threads), node.reference(), atol=1e-3)

    ggml.extra_buffer_types()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (1, 2, 5)))


def contexts():
    """Threads share one model, while each loads, uses and frees others."""
    shared, make_op = Twins(FORMATS["q4_k"]), product(normal(9, K))
    expected = shared.check(make_op)

    def work(index):
        own = Twins(FORMATS["q4_0"])
        own.check(make_op)
        assert np.array_equal(compute(shared.ours, make_op, 1 + index % 3), expected)
        own.ours.free()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))


def unloading():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    kind, shape = FORMATS["q8_0"], (32768, K)
    blocks, own = ggml.quantised(kind, normal(*shape)), ggml.extra_buffer_types()["CPU_TFTUNE"]
    Weight(ggml, kind, shape).load(own, blocks).free()
    before = resident_bytes()
    weight = Weight(ggml, kind, shape).load(own, blocks)
    assert 0.9 < (resident_bytes() - before) / blocks.size < 1.4
    weight.free()
    assert resident_bytes() - before < 0.2 * blocks.size


def threads_after_loading():
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    kind, shape = FORMATS["q8_0"], (32768, K)
    blocks, own = ggml.quantised(kind, normal(*shape)), ggml.extra_buffer_types()["CPU_TFTUNE"]
    before, deadline = threads(), time.monotonic() + 60
    Weight(ggml, kind, shape).load(own, blocks)
    while threads() > before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def little_memory():
    """Trials allocate nothing. These weights would fit, but would leave too little for the host's caches."""
    (free,) = (line for line in Path("/proc/meminfo").read_text().splitlines() if line.startswith("MemAvailable"))
    rows = int(0.7 * 1024 * int(free.split()[1])) // ggml.row_size(FORMATS["q4_0"], K) // 64 * 64
    types, trial = ggml.extra_buffer_types(), product(normal(512, K))
    assert Weight(ggml, FORMATS["q4_0"], (64, K)).is_accepted(types["CPU_TFTUNE"], trial)
    # ggml must not repack them either.
    assert not any(Weight(ggml, FORMATS["q4_0"], (rows, K)).is_accepted(one, trial) for one in types.values())


def limited(kind):
    resource.setrlimit(kind, (1 << 50, resource.RLIM_INFINITY))
    assert "CPU_TFTUNE" not in ggml.extra_buffer_types()


def address_limit():
    limited(resource.RLIMIT_AS)


def data_limit():
    limited(resource.RLIMIT_DATA)


def all_locked():
    libc, future = ctypes.CDLL("libc.so.6"), 2
    assert libc.mlockall(future) == 0
    types = ggml.extra_buffer_types()
    libc.munlockall()
    assert "CPU_TFTUNE" not in types


def newer_api():
    ctypes.c_int.from_address(ggml.cpu).value += 50
    assert "CPU_TFTUNE" not in ggml.extra_buffer_types()


def moved_table():
    table = (ctypes.c_void_p * 4).from_address(ggml.plain)
    table[3] = table[2]
    assert "CPU_TFTUNE" not in ggml.extra_buffer_types()


if __name__ == "__main__":
    ggml = Ggml(sys.argv[1], load_backends="--load-backends" in sys.argv)
    module, _, name = sys.argv[2].rpartition(".")
    getattr(importlib.import_module(module), name)(ggml) if module else globals()[name]()
