"""tftune.triton.take_over, on kernels that only know triton.autotune. Some need a GPU."""

import logging
import resource
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from test_triton import CONFIGS, DEVICE, Clock, axpy, entries, nothing, partial_sums, run_axpy, vectors

pytestmark = pytest.mark.usefixtures("profile")
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="it needs an NVIDIA GPU")
made_up_clock = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's own clock takes the place of do_bench")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def account(take_over):
    return take_over()


@pytest.fixture
def decorated(clock, account):
    return lambda kernel=axpy, configs=CONFIGS, **more: triton.autotune(configs, ["n"], do_bench=clock, **more)(kernel)


@made_up_clock
def test_it_tunes_and_looks_up_and_leaves_later_launches_to_triton(decorated, clock, account, profile):
    run = triton.runtime.Autotuner.run
    assert run_axpy(kernel := decorated(), clock) == 64 and list(kernel.cache.values()) == [CONFIGS[2]]
    timed = clock.timed
    assert run_axpy(kernel, clock) == run_axpy(decorated(), clock) == 64 and clock.timed == timed
    assert run.__module__ == "triton.runtime.autotuner"
    assert str(account).startswith("Triton kernels: 1 tuned, 1 looked up, 0 left to Triton, in ")
    assert [entry["problem"]["op"] for entry in entries(profile)] == ["user:test_triton.axpy"]


@made_up_clock
def test_a_subclass_keeps_its_pruning_and_what_it_puts_into_the_cache(clock, account):
    class Own(triton.runtime.Autotuner):
        def prune_configs(self, kwargs):
            return [config for config in super().prune_configs(kwargs) if config.kwargs["BLOCK"] != 64]

        def run(self, *args, **kwargs):
            self.cache[(300, *["torch.float32"] * 3)] = CONFIGS[0]
            return super().run(*args, **kwargs)

    kernel = Own(axpy, axpy.arg_names, CONFIGS, ["n"], None, None, do_bench=clock)
    assert (run_axpy(kernel, clock), run_axpy(kernel, clock, n=300), account.counts) == (128, 16, {"tuned": 1})
    assert 64 not in clock.blocks


def test_it_takes_a_profile_and_kernels_that_came_before_it(take_over, clock, profile):
    kernel = triton.autotune(CONFIGS, ["n"], do_bench=clock)(axpy)
    take_over(other := profile.with_name("other.json"))
    run_axpy(kernel, clock)
    assert len(entries(other)) == 1 and not profile.exists()


def test_a_kernel_with_one_config_costs_nothing(decorated, clock, account, profile):
    pruning = {"early_config_prune": lambda configs, named, **_: configs[1:2]}
    assert run_axpy(decorated(configs=CONFIGS[:1]), clock) == 16
    assert run_axpy(decorated(prune_configs_by=pruning), clock) == 32
    assert clock.blocks == [16, 32] and not account.counts and not profile.exists()


@made_up_clock
def test_a_wrong_config_loses_if_most_others_agree(decorated, clock, caplog):
    assert run_axpy(decorated(), clock, SKIPS=64) == 128
    assert "`out` differed" in caplog.text


@made_up_clock
def test_a_wrong_first_config_does_not_keep_the_others_out(decorated, clock):
    assert run_axpy(decorated(), clock, SKIPS=16) == 64


@made_up_clock
def test_partial_sums_get_the_fastest_config_in_production_too(decorated, clock, account, monkeypatch):
    for mode in ("new", "off"):
        monkeypatch.setenv("TFTUNE_AUTOTUNE", mode)
        decorated(partial_sums, reset_to_zero=["out"])[clock.grid](x := vectors()[0], out := torch.zeros(16), 200)
        assert clock.blocks[-1] == 64 and torch.allclose(out.sum(), x.sum())
    assert account.counts == {"tuned": 1, "looked up": 1}


def test_what_cannot_be_checked_goes_to_triton_whose_choice_is_stored(decorated, clock, account, profile, caplog):
    caplog.set_level(logging.INFO, "tftune")
    for _ in range(2):
        decorated(nothing)[clock.grid](vectors()[0], 200)
        assert clock.blocks[-1] == 64 and clock.timed == len(CONFIGS)
    assert account.counts == {"left to Triton": 1, "looked up": 1} and "would not show a wrong config" in caplog.text
    assert entries(profile)[0]["evidence"]["unchecked"]


@pytest.mark.filterwarnings("ignore::tftune.ProfileWarning")
@pytest.mark.parametrize("trouble", ["unwritable", "corrupt", "a fault of ours"])
def test_no_trouble_with_the_profile_or_the_search_stops_a_launch(decorated, clock, account, profile, caplog, trouble):
    if trouble == "corrupt":
        profile.write_text("my notes")
    target = {"unwritable": "os.access", "corrupt": "os.nice", "a fault of ours": "tftune.triton._choice.describe"}
    with mock.patch(target[trouble], return_value=False):
        assert run_axpy(decorated(), clock) == 64
    assert account.counts == {"left to Triton": 1}
    assert str(profile) in caplog.text or trouble == "a fault of ours"
    assert profile.read_text() == "my notes" if trouble == "corrupt" else not profile.exists()


def test_with_tuning_off_nothing_is_timed(decorated, clock, account, monkeypatch, caplog, profile):
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "off")
    assert run_axpy(decorated(), clock) == 16 and clock.timed == 0
    assert account.counts == {"untuned": 1} and f"there is no profile at {profile}" in caplog.text
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "of")
    with pytest.raises(ValueError, match="must be off, new or all"):
        run_axpy(decorated(), clock)


@triton.jit
def decay(pool, slots, x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.program_id(1)
    state = pool + tl.load(slots + row).to(tl.int64) * n + index
    new = 0.5 * tl.load(state) + tl.load(x + row * n + index)
    tl.store(state, new)
    tl.store(out + row * n + index, new)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("restore", [None, ["pool"]])
def test_a_few_rows_of_a_pool_are_tuned_without_a_copy_of_it(account, flat, restore):
    on_gpu = DEVICE == "cuda"
    n, gibibytes = (1 << 18, 40) if on_gpu else (256, 6)
    pool = torch.empty((gibibytes << 28) // n, n, device=DEVICE)
    count = 64 if on_gpu and not flat else 3
    slots = torch.randperm(len(pool), generator=torch.Generator().manual_seed(1))[:count].to(DEVICE)
    first, x, out = (one.clone() for one in torch.randn(3, count, n, device=DEVICE))
    pool[slots], pool[0] = first, 7
    if on_gpu:
        filler = torch.empty(torch.cuda.mem_get_info()[0] - (4 << 30), dtype=torch.uint8, device=DEVICE)
        free = torch.cuda.mem_get_info()[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    kernel = triton.autotune(CONFIGS[2:], ["n"], restore_value=restore)(decay)
    kernel[lambda meta: (n // meta["BLOCK"], count)](pool.flatten() if flat else pool, slots, x, out, n)
    assert account.counts == {"tuned": 1} and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 1 << 20
    assert torch.equal(pool[slots], out) and torch.allclose(out, 0.5 * first + x) and pool[0].eq(7).all()
    if on_gpu:
        assert torch.cuda.mem_get_info()[0] > free - (512 << 20)  # PyTorch loads some kernels for the check.
        del pool, filler
        torch.cuda.empty_cache()


def test_a_large_tensor_that_is_written_all_over_is_copied_after_all(account, monkeypatch):
    @triton.jit
    def scale(x, n, BLOCK: tl.constexpr):
        place = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(place, 2 * tl.load(place))

    monkeypatch.setattr("tftune.triton._workspace._LARGE_BYTES", 1 << 20)
    monkeypatch.setattr("tftune.triton._pools._SPARE_PAGES", 1)
    blocks = [1 << 10, 1 << 11] if DEVICE == "cuda" else [1 << 19, 1 << 20]
    first = torch.randn(1 << 20, device=DEVICE)
    kernel = triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], ["n"])(scale)
    with mock.patch.object(scale, "run", wraps=scale.run) as run:
        kernel[lambda meta: (len(x) // meta["BLOCK"],)](x := first.clone(), len(x))
    assert account.counts == {"tuned": 1} and torch.equal(x, 2 * first)
    last_trial = run.call_args_list[-2].args[0]
    assert not torch.equal(*last_trial.chunk(2))


@needs_gpu
def test_inductor_gets_the_profiles_config_and_times_nothing(account):
    kernel = triton.autotune(CONFIGS, ["n"])(axpy)

    def step(x, y):
        kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, out := torch.empty_like(x), len(x), SKIPS=0)
        return out

    x, y, _ = (one.clone() for one in vectors(1 << 20))
    step(x, y)
    for dynamic in (False, True):
        torch.compiler.reset()
        timing = mock.patch("torch._inductor.runtime.triton_heuristics.CachingAutotuner.benchmark_all_configs")
        with torch.compiler.config.patch(force_disable_caches=True), timing as timed:
            torch.testing.assert_close(torch.compile(step, fullgraph=True, dynamic=dynamic)(x, y), 2 * x + y)
        assert not timed.called
    assert account.counts == {"tuned": 1, "looked up": 1}


@needs_gpu
def test_tritons_cache_on_disk_gets_only_tritons_own_results(take_over, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    clock = Clock()

    def launch(n):
        return run_axpy(triton.autotune(CONFIGS, ["n"], do_bench=clock, cache_results=True)(axpy), clock, n)

    assert launch(200) == 64
    account = take_over()
    monkeypatch.setenv("TFTUNE_AUTOTUNE", "off")
    assert (launch(200), launch(100_000), clock.timed) == (64, 16, len(CONFIGS))
    monkeypatch.delenv("TFTUNE_AUTOTUNE")
    launch(100_000)
    assert account.counts == {"left to Triton": 1, "untuned": 1, "tuned": 1}
    assert len(list(tmp_path.glob("*/axpy.autotune.json"))) == 1
