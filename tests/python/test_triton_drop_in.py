"""Each case runs under triton.autotune and under ours, and must leave the same in the caller's tensors.

A case gets a decorator, and returns a step and the tensors that it takes. All sums are exact, in any order.
"""

import os
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tftune

pytestmark = pytest.mark.usefixtures("profile")

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
N = 100
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs an NVIDIA GPU")


@triton.jit
def places(n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return index, index < n


@triton.jit
def bump(row, n, BLOCK: tl.constexpr):
    index, inside = places(n, BLOCK)
    tl.store(row + index, 2 * tl.load(row + index, inside) + 1, inside)


@triton.jit
def update(x, n, BLOCK: tl.constexpr):
    bump(x, n, BLOCK)


@triton.jit
def seeded_update(x, n, BLOCK: tl.constexpr, SEED: tl.constexpr):
    bump(x, n, BLOCK)


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    index, inside = places(n, BLOCK)
    total = tl.load(x + index, inside)
    if y is not None:
        total += tl.load(y + index, inside)
    tl.store(out + index, total, inside)


@triton.jit
def copy_column(x, out, n, BLOCK: tl.constexpr):
    index, inside = places(n, BLOCK)
    tl.store(out + 3 * index, tl.load(x + 3 * index, inside), inside)


@triton.jit
def accumulate(x, out, n, BLOCK: tl.constexpr):
    index, inside = places(n, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + index, inside, 0)))


@triton.jit
def pick(x, rows, out, n, BLOCK: tl.constexpr):
    index, inside = places(n, BLOCK)
    row = tl.load(rows + index, inside, -1)
    tl.store(out + index, tl.load(x + row, row >= 0, 0), inside)


@triton.jit
def update_by_table(table, first, n, BLOCK: tl.constexpr):
    for entry in tl.static_range(2):
        bump(tl.load(table + entry).to(tl.pointer_type(tl.float32)), n, BLOCK)


@triton.jit
def add_tuple(inputs, out, n, BLOCK: tl.constexpr):
    index, inside = places(n, BLOCK)
    tl.store(out + index, tl.load(inputs[0] + index, inside) + tl.load(inputs[1] + index, inside), inside)


@triton.jit
def copy_blocks(source, target, n, BLOCK: tl.constexpr):
    target.store([tl.program_id(0) * BLOCK], source.load([tl.program_id(0) * BLOCK]) + 1)


def grid(meta):
    return (triton.cdiv(N, meta["BLOCK"]),)


def numbers(count=N, dtype=torch.float32):
    return (torch.arange(count) * 7 % 23 - 9).to(DEVICE, dtype)


def in_place(tuned):
    kernel = tuned(update, restore_value=["x"])
    return lambda x: kernel[grid](x, N), [numbers()]


def in_place_on_integers(tuned):
    kernel = tuned(update, restore_value=["x"])
    return lambda x: kernel[grid](n=N, x=x), [numbers(dtype=torch.int32)]


def in_place_on_zeros(tuned):
    return in_place(tuned)[0], [numbers() * 0]


def in_place_with_heuristics(tuned):
    kernel = tuned(triton.heuristics({"SEED": lambda meta: 3})(seeded_update), restore_value=["x"])
    return lambda x: kernel[grid](x, N), [numbers()]


def in_place_with_pruning(tuned):
    pruning = {"early_config_prune": lambda configs, named, **_: configs[1:]}
    kernel = tuned(update, restore_value=["x"], prune_configs_by=pruning)
    return lambda x: kernel[grid](x, N), [numbers(dtype=torch.float16)]


def aliased(tuned):
    kernel = tuned(add, restore_value=["out"])
    return lambda x, y: kernel[grid](x, y, x, N), [numbers(), numbers() + 1]


def without_an_optional_input(tuned):
    kernel = tuned(add)
    return lambda x, out: kernel[grid](x, None, out, N), [numbers(), numbers() * float("nan")]


def answer_left_over(tuned):
    kernel = tuned(add)
    return lambda x, out: kernel[grid](x, x, out, N), [numbers(), 2 * numbers()]


def views_of_a_pool(tuned):
    kernel = tuned(add, restore_value=["out"])
    return lambda pool: kernel[grid](pool[3 : 3 + N], pool[-N:], pool[-N:], N), [numbers(1 << 17)]


def columns_of_one_matrix(tuned):
    kernel = tuned(copy_column)
    return lambda matrix: kernel[grid](matrix[:, 0], matrix[:, 2], N), [numbers(3 * N).view(N, 3)]


def views_that_are_only_addresses(tuned):
    kernel = tuned(add)
    return lambda x, pool, out: kernel[grid](x[:1], pool[8:9], out[:1], N), [numbers(), numbers(1 << 17), numbers()]


def floats_and_indices_in_one_storage(tuned):
    kernel, storage = tuned(pick), torch.zeros(3, N, dtype=torch.int32, device=DEVICE)
    x, rows, out = storage[0].view(torch.float32), storage[1], storage[2].view(torch.float32)
    x.copy_(numbers()), rows.copy_(numbers())
    return lambda *views: kernel[grid](*views, N), [x, rows, out]


def accumulator_that_is_reset(tuned):
    kernel = tuned(accumulate, reset_to_zero=["out"])
    return lambda x, out: kernel[grid](x, out, N), [numbers(), numbers(1)]


def hooks_that_save_and_restore(tuned):
    saved = []

    def before(named, reset_only=False):
        assert not saved
        if reset_only:
            named["x"][0] = 50
        else:
            saved.append(named["x"] + 0)

    kernel = tuned(update, pre_hook=before, post_hook=lambda named, exception: named["x"].copy_(saved.pop()))
    return lambda x: kernel[grid](x, N), [numbers()]


def config_hook_that_clears_the_output(tuned):
    kernel = tuned(accumulate, config_hook=lambda named: named["out"].zero_())
    return lambda x, out: kernel[grid](x, out, N), [numbers(), numbers(1)]


def address_table(tuned):
    kernel, rows = tuned(update_by_table, restore_value=["first"]), numbers(2 * N).view(2, N)
    table = torch.tensor([row.data_ptr() for row in rows], device=DEVICE)
    return lambda rows: kernel[grid](table, rows, N), [rows]


def tuple_of_tensors(tuned):
    kernel = tuned(add_tuple)
    return lambda x, y, out: kernel[grid]((x, y), out, N), [numbers(), numbers() + 1, numbers()]


def any_number_of_tensors(tuned):
    if DEVICE == "cpu" or triton.__version__.startswith("3.6."):
        pytest.skip("neither the interpreter nor Triton 3.6 takes *args")

    @triton.jit
    def add_all(n, *rows, BLOCK: tl.constexpr):
        index, inside = places(n, BLOCK)
        tl.store(rows[2] + index, tl.load(rows[0] + index, inside) + tl.load(rows[1] + index, inside), inside)

    kernel = tuned(add_all)
    return lambda *rows: kernel[grid](N, *rows), [numbers(), numbers() + 1, numbers()]


def descriptors(tuned):
    def set_blocks(named):
        named["source"].block_shape = named["target"].block_shape = [named["BLOCK"]]

    kernel = tuned(copy_blocks, config_hook=set_blocks)
    return lambda *rows: kernel[grid](*(TensorDescriptor.from_tensor(x, [32]) for x in rows), N), [numbers(), numbers()]


def reinterpreted(tuned):
    kernel = tuned(update, restore_value=["x"])
    return lambda x: kernel[grid](triton.reinterpret(x, tl.int32), N), [numbers(dtype=torch.int32).view(torch.float32)]


def seed_in_the_key(tuned):
    kernel = tuned(seeded_update, key=["n", "SEED"], restore_value=["x"])
    return lambda x: kernel[grid](x, N, SEED=2**60), [numbers()]


# PyTorch compiles these in one graph.
COMPILED = [
    in_place,
    in_place_on_integers,
    in_place_on_zeros,
    in_place_with_heuristics,
    in_place_with_pruning,
    aliased,
    without_an_optional_input,
    answer_left_over,
    accumulator_that_is_reset,
    seed_in_the_key,
]
GRAPH_BREAKS = [hooks_that_save_and_restore, config_hook_that_clears_the_output]
CASES = [
    *COMPILED,
    *GRAPH_BREAKS,
    views_of_a_pool,
    columns_of_one_matrix,
    views_that_are_only_addresses,
    floats_and_indices_in_one_storage,
    address_table,
    tuple_of_tensors,
    any_number_of_tensors,
    descriptors,
    reinterpreted,
]


def run(case, autotune, wrap=lambda step: step, without=(), **more):
    """Takes two steps. Gives the tensors' bytes after each, and the tuner."""
    tuners, blocks = [], []

    def clock(call, quantiles):
        call()
        return [1 / blocks[-1]] * 3

    def tuned(kernel, config_hook=None, **options):
        configs = [triton.Config({"BLOCK": block}, pre_hook=config_hook) for block in (32, 64, 128)]
        options = {name: value for name, value in options.items() if name not in without}
        usual = {"key": ["n"]} | ({"do_bench": clock} if DEVICE == "cpu" else {})
        tuners.append(autotune(configs, **usual | options | more)(kernel))
        return tuners[-1]

    step, tensors = case(tuned)
    step, states = wrap(step), []
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE == "cpu":
            launch = tuners[0].fn.run
            patch.setattr(tuners[0].fn, "run", lambda *a, **k: blocks.append(k["BLOCK"]) or launch(*a, **k))
        for _ in range(2):
            step(*tensors)
            states += [tensor.cpu().numpy().tobytes() for tensor in tensors]
    return states, tuners[0]


def ours(case, **options):
    return run(case, tftune.triton.autotune, jobs=2, **options)


def tritons(case):
    return run(case, triton.autotune)[0]


@pytest.mark.filterwarnings("error:autotune")
@pytest.mark.parametrize("case", CASES)
def test_tuned_and_then_looked_up(case):
    expected = tritons(case)
    states, tuner = ours(case)
    assert states == expected and tuner.result.exhaustive
    assert not [one for one in tuner.result.history if one.failure]
    states, later = ours(case)
    assert states == expected and later.result is None and str(later.best_config) == str(tuner.best_config)


@pytest.mark.parametrize("case", CASES)
def test_taken_over_and_then_looked_up(case, take_over):
    expected, account = tritons(case), take_over()
    states, tuner = run(case, triton.autotune)
    assert states == expected and set(account.counts) == {"tuned"}
    states, later = run(case, triton.autotune)
    assert states == expected and account.counts["looked up"] == account.counts["tuned"]
    assert str(later.best_config) == str(tuner.best_config)


@pytest.mark.parametrize("case", [in_place, aliased, views_of_a_pool, address_table, reinterpreted])
def test_without_restore_value(case):
    states, tuner = ours(case, without=["restore_value"])
    assert states == tritons(case) and tuner.result.exhaustive


def no_room(*_):
    raise torch.OutOfMemoryError("out of memory")


@pytest.mark.filterwarnings("error:autotune")
@pytest.mark.parametrize("case", CASES)
def test_with_no_room_for_a_copy(case, monkeypatch):
    expected = tritons(case)
    monkeypatch.setattr(torch.Tensor, "clone", no_room)
    assert ours(case)[0] == expected


@pytest.mark.parametrize("case", [in_place, accumulator_that_is_reset, hooks_that_save_and_restore])
def test_on_another_makers_gpu(case, monkeypatch, tmp_path):
    def autotune(*args, **options):
        def decorate(kernel):
            tuner = tftune.triton.autotune(*args, **options)(kernel)
            tuner._interpreted = False
            return tuner

        return decorate

    other = SimpleNamespace(get_current_device=lambda: 0, get_current_target=lambda: SimpleNamespace(backend="hip"))
    monkeypatch.setattr("tftune.triton._autotuner.driver", SimpleNamespace(active=other))
    with pytest.warns(tftune.ProfileWarning, match="only NVIDIA"):
        states, tuner = run(case, autotune, without=["restore_value"], constraint=lambda meta: meta["BLOCK"] < 128)
    assert states == tritons(case) and {one.config["BLOCK"] for one in tuner.result.history} == {32, 64}
    assert not (tmp_path / "profile.json").exists()


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_captured_in_a_graph_after_a_warm_up(case):
    def replayed(step):
        def warm_up_and_replay(*tensors):
            step(*tensors)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step(*tensors)
            graph.replay()

        return warm_up_and_replay

    assert ours(case, wrap=replayed)[0] == run(case, triton.autotune, replayed)[0]


@needs_gpu
@pytest.mark.parametrize("backend", ["inductor", "eager"])
@pytest.mark.parametrize("case", COMPILED + GRAPH_BREAKS)
def test_compiled_without_restore_value(case, backend):
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        compiled = torch.compile(backend=backend, fullgraph=case in COMPILED)
        assert ours(case, wrap=compiled, without=["restore_value"])[0] == tritons(case)
