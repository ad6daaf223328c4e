"""`tftune run` around Python programs that know nothing of tftune."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tftune

PROGRAM = Path(tftune.__file__).parents[2] / "tftune"
pytestmark = pytest.mark.skipif(not PROGRAM.is_file(), reason="the package is not in a build folder")

LIBRARY = """
import os
import triton
import triton.language as tl

blocks = []

def clock(call, quantiles):
    "Each rank would find another block the fastest."
    call()
    return [1 + abs(blocks[-1] - (32 << int(os.environ.get("RANK", 0))))] * 3

def grid(meta):
    blocks.append(meta["BLOCK"])
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)

tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32, 64)], ["n"], do_bench=clock)

@tuned
@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, 2 * tl.load(x + index, index < n), index < n)

@tuned
@triton.jit
def negate(x, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + index, -tl.load(x + index, index < n), index < n)
"""

TRAIN = """
import multiprocessing, os, sys
import torch
from somelib import double, grid, negate

def step():
    x = torch.arange(100.0)
    for kernel in (double, negate):
        kernel[grid](x, len(x))
    assert x.equal(-2 * torch.arange(100.0))
    os.write(1, f"{double.best_config.kwargs['BLOCK']},{negate.best_config.kwargs['BLOCK']}\\n".encode())

if __name__ == "__main__":
    if sys.argv[1:]:
        pool = multiprocessing.get_context(sys.argv[1]).Pool(1)
        pool.apply(step)
        pool.close()
        pool.join()
    else:
        step()
"""

# flash-linear-attention has Triton's decorator on the sum, and its own subclass of Autotuner on the norm.
REAL = """
import torch
from fla.modules.norm.l2norm import l2norm
from fla.ops.utils import chunk_global_cumsum

x = torch.randn(1, 40, 2, 32, requires_grad=True)
torch.testing.assert_close(chunk_global_cumsum(x.detach()[..., 0].contiguous()), x[..., 0].cumsum(1))
ours, right = l2norm(x), torch.nn.functional.normalize(x, dim=-1)
torch.testing.assert_close(ours, right)
gradient = torch.randn_like(x)
torch.testing.assert_close(*(torch.autograd.grad(y, x, gradient)[0] for y in (ours, right)))
"""


@pytest.fixture
def tftune_command(tmp_path):
    """Gives what the command printed, and tftune's own lines without their times."""
    (tmp_path / "somelib.py").write_text(LIBRARY)
    (tmp_path / "train.py").write_text(TRAIN)

    def run(*words, code=0, **variables):
        usual = {"TRITON_INTERPRET": "1", "TFTUNE_PROFILE": str(tmp_path / "profile.json"), "CUDA_VISIBLE_DEVICES": ""}
        environment = os.environ | usual | variables
        done = subprocess.run(
            [PROGRAM, *words], env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == code, done.stderr
        said = [re.sub(r", in [\d.]+ s", "", line) for line in re.findall("(?m)^tftune: (.*)", done.stderr)]
        return done.stdout, [line for line in said if not line.endswith(".json yet")]

    return run


@pytest.fixture
def run(tftune_command):
    return lambda *words, flags=(), **more: tftune_command("run", *flags, "--", sys.executable, *words, **more)


def closing(tuned, looked_up):
    idle = "" if tuned or looked_up else "; this process launched none that has a choice of configs"
    return f"Triton kernels: {tuned} tuned, {looked_up} looked up, 0 left to Triton{idle}"


def test_an_upgrade_retunes_only_what_changed_and_the_commands_name_it(run, tftune_command, tmp_path):
    assert run("train.py") == ("32,32\n", [closing(2, 0)])
    (tmp_path / "old.json").write_text((tmp_path / "profile.json").read_text())
    (tmp_path / "somelib.py").write_text("# Release 2\n" + LIBRARY.replace("-tl.load", "-1 * tl.load"))
    assert re.match("somelib.negate.*code differs", run("train.py", TFTUNE_AUTOTUNE="off")[1][0])
    _, (double, negate, last) = tftune_command(
        "run", "--explain", "--", "bash", "-c", f"{sys.executable} train.py; true"
    )
    assert re.match("somelib.double n=100.*: looked up", double) and re.match("somelib.negate.*: tuned.* takes", negate)
    assert last == closing(1, 1)
    difference, _ = tftune_command("profile", "diff", "old.json", "profile.json")
    assert "user:somelib.negate" in difference and "double" not in difference
    assert "somelib's Triton kernel negate" in tftune_command("profile", "check", "profile.json")[0]
    (tmp_path / "other.json").write_text((tmp_path / "old.json").read_text().replace('"BLOCK": 32', '"BLOCK": 64'))
    assert "user:somelib.double" in tftune_command("profile", "merge", "old.json", "other.json")[1][0]
    tftune_command("report", "profile.json", "-o", "report.html")
    assert "somelib.negate" in (tmp_path / "report.html").read_text()


def test_children_are_served_and_say_so(run):
    assert run("train.py", "fork") == ("32,32\n", [closing(2, 0), closing(0, 0)])
    assert run("train.py", "spawn", TFTUNE_AUTOTUNE="off") == ("32,32\n", [closing(0, 2), closing(0, 0)])


def test_the_ranks_of_torchrun_share_the_work_and_the_configs(run):
    printed, said = run("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "train.py")
    counts = [
        re.fullmatch(r"rank \d: Triton kernels: (\d) tuned, (\d) looked up, 0 left to Triton", one) for one in said
    ]
    assert len(printed.split()) == 2 and len(set(printed.split())) == 1
    assert [sum(int(one[group]) for one in counts) for group in (1, 2)] == [2, 2]


def test_one_thread_for_openmp_does_not_limit_the_compilers(python):
    script = "import tftune.triton._search as search; print(search._usual_jobs())"
    cpus = tftune.Context(use_profile=False).threads
    if cpus < 3:
        pytest.skip("it needs three CPUs, since there are always two compilers")
    assert int(python("-c", script, OMP_NUM_THREADS="1")) == min(cpus, 16)


def test_until_triton_is_imported_it_adds_nothing_and_the_users_sitecustomize_runs(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('mine')")
    script = "import sys, sitecustomize; print(sitecustomize.__file__, sorted(sys.modules), sys.path)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    plain = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert run("-c", script, PYTHONPATH=str(tmp_path / "site")) == (plain, []) and plain.startswith("mine")


def test_a_script_may_set_pythonpath_anew(tftune_command):
    script = f'PYTHONPATH="{Path(tftune.__file__).parents[1]}" "{sys.executable}" train.py'
    assert tftune_command("run", "--", "sh", "-c", script)[1] == [closing(2, 0)]


def test_a_python_without_the_package_says_so_once(run):
    script = "import triton, os, sys; os.system(sys.executable + ' -c \"import triton\"'); print('ran')"
    printed, (said,) = run("-c", script, PYTHONPATH="")
    assert printed == "ran\n" and f"{sys.executable} lacks the tftune package" in said
    assert run("-c", script, PYTHONPATH="", flags=["--strict"], code=4)[0] == ""


def test_strict_mode_stops_at_a_kernel_without_an_entry(run):
    printed, said = run("train.py", flags=["--strict"], code=4, TFTUNE_AUTOTUNE="off", TFTUNE_PROFILE="")
    assert printed == "" and re.match("stopping.*somelib.double", said[-1])
    assert run("train.py", "fork", flags=["--strict"], code=1, TFTUNE_AUTOTUNE="off", TFTUNE_PROFILE="")[0] == ""


def test_it_says_if_pythons_flags_keep_it_out(run):
    assert "with -uI loads no" in run("-uI", "-c", "pass", flags=["--strict"], code=4, TFTUNE_PROFILE="")[1][0]
    assert run("-Wignore::ImportWarning", "-c", "pass", "-E") == ("", [])


def test_real_kernels_of_flash_linear_attention(run, tmp_path):
    if importlib.util.find_spec("fla") is None:
        pytest.skip("it needs fla-core")
    assert run("-c", REAL)[1] == [closing(3, 0)]
    assert run("-c", REAL, TFTUNE_AUTOTUNE="off")[1] == [closing(0, 3)]
    entries = json.loads((tmp_path / "profile.json").read_text())["devices"][0]["entries"]
    assert "user:fla.l2norm_bwd_kernel" in [entry["problem"]["op"] for entry in entries]
