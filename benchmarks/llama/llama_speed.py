"""Compares llama-bench under `tftune run` with llama.cpp and with ik_llama.cpp, in interleaved rounds.

Filling a deep context takes longer than all the samples. So each llama-bench fills it once, and is stopped by a signal
while the others take their turns. The processes are all in memory together.
"""

import argparse
import contextlib
import functools
import json
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave
from speed_table import GENERATED, PROMPT, Speeds, print_heading, print_row

REPLICAS = 4


def next_result(process: subprocess.Popen[str], prompt: int, generated: int, in_turn: bool = True) -> float:
    assert process.stdout
    start_ns = time.monotonic_ns()
    line = process.stdout.readline()
    if not line:
        sys.exit(f"{process.args!r} failed")
    result = json.loads(line)
    if (result["n_prompt"], result["n_gen"]) != (prompt, generated):
        sys.exit(f"{process.args!r} runs other tests than those of the table")
    if in_turn and result["avg_ns"] > time.monotonic_ns() - start_ns:
        sys.exit(f"{process.args!r} began a sample before its turn: the machine is too busy")
    return float(result["avg_ts"])


def llama_bench_rounds(command: list[str], depth: int, rounds: int) -> Generator[Speeds, None, None]:
    """Each round is two tests, which llama-bench runs in new contexts with a copy of the filled cache."""
    tests = ["-p", str(PROMPT), "-n", str(GENERATED), "-d", ",".join([str(depth)] * rounds), "-r", "1", "-o", "jsonl"]
    # In a group of its own, a stopped process is hung up on if this one is killed.
    with subprocess.Popen([*command, *tests], stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            for _ in range(rounds):
                process.send_signal(signal.SIGCONT)
                speeds = Speeds(next_result(process, PROMPT, 0), next_result(process, 0, GENERATED))
                # It is setting up the next context, which is not timed.
                process.send_signal(signal.SIGSTOP)
                yield speeds
        finally:
            process.kill()


def sweep_bench_round(command: list[str], depth: int) -> Speeds:
    """ik_llama.cpp's llama-bench cannot time a prompt at a depth. Its sweep can, but fills the context each time."""
    sweep = ["-c", str(depth + PROMPT), "-ub", str(PROMPT), "-n", str(GENERATED), "--output-format", "jsonl"]
    sweep += ["--sweep-stride", str(max(depth // PROMPT, 1))]
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run([*command, *sweep, "--log-file", f"{folder}/ik"], capture_output=True, text=True)
    rows = [json.loads(line) for line in run.stderr.splitlines() if f'"n_kv": {depth},' in line]
    if run.returncode != 0 or not rows:
        sys.exit(f"{run.stderr}{shlex.join(command)} failed")
    return Speeds(rows[0]["speed_pp"], rows[0]["speed_tg"])


def compare_at_depth(options: argparse.Namespace, model: str, empty_profile: str, depth: int) -> None:
    bench = [options.llama_bench, "-m", model, *["--no-warmup"] * options.cold_prompts]
    flash = [*bench, "-fa", "on"]

    commands = {"llama.cpp": flash}
    # A setting may have its own -fa, and llama-bench would run both. Its default is flash attention too.
    commands |= {f"llama.cpp {flags}": [*bench, *shlex.split(flags)] for flags in options.setting}
    commands["tftune"] = [options.tftune, "run", "--profile", options.profile, "--", *flash]
    if options.profile != empty_profile:
        commands["tftune, untuned"] = [options.tftune, "run", "--profile", empty_profile, "--", *flash]
    pairs = []
    if options.other_tftune:
        commands["other tftune"] = [options.other_tftune, *commands["tftune"][1:]]
        pairs.append(("tftune", "other tftune"))
    for cache in options.cache:
        commands[f"tftune, {cache} cache"] = [*commands["tftune"], "-ctk", cache, "-ctv", cache]
        pairs.append((f"tftune, {cache} cache", "tftune"))
    if options.products_alone:
        commands["tftune, products alone"] = ["env", "TFTUNE_GGML_OPS=mul_mat,mul_mat_id", *commands["tftune"]]
        pairs.append(("tftune", "tftune, products alone"))

    with contextlib.ExitStack() as stack:
        sides: dict[str, Callable[[], Speeds]] = {}
        for side, command in commands.items():
            rounds = stack.enter_context(contextlib.closing(llama_bench_rounds(command, depth, options.rounds)))
            sides[side] = rounds.__next__
        # A prompt takes the place of its warm-up of one token, as the shortest context has no room for both.
        warm_up = [] if options.cold_prompts else ["--no-warmup", "--warmup-batch"]
        for flags in options.ik_setting:
            command = [options.ik_sweep_bench, "-m", model, *warm_up, *shlex.split(flags)]
            sides[f"ik_llama.cpp {flags}"] = functools.partial(sweep_bench_round, command, depth)
        samples = interleave(sides, options.rounds)
    for side, base in [*((side, "llama.cpp") for side in sides), *pairs]:
        print_row([Path(model).stem, str(depth)], samples, side, base)


def compare_speed(options: argparse.Namespace, model: str, empty_profile: str) -> None:
    for depth in options.depths:
        compare_at_depth(options, model, empty_profile, depth)


def generating(command: list[str], tokens: str) -> subprocess.Popen[str]:
    tests = ["-p", "0", "-n", tokens, "-r", "1", "--no-warmup", "-o", "jsonl"]
    return subprocess.Popen([*command, *tests], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def seconds_to_first_token(command: list[str]) -> float:
    start = time.perf_counter()
    with generating(command, "1") as process:
        next_result(process, 0, 1, in_turn=False)
        return time.perf_counter() - start


def bytes_of_replicas(command: list[str]) -> int:
    """The sum of their proportional set sizes, in which a shared page counts once. Each has generated a token."""
    with contextlib.ExitStack() as stack:
        processes = []
        for _ in range(REPLICAS):
            process = stack.enter_context(generating(command, "1" + ",100" * 100))
            stack.callback(process.kill)
            next_result(process, 0, 1, in_turn=False)
            time.sleep(0.3)  # It sets up its next context.
            process.send_signal(signal.SIGSTOP)
            processes.append(process)
        texts = [Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes]
    return sum(1024 * int(re.findall(r"^Pss: +(\d+)", text, re.MULTILINE)[0]) for text in texts)


def compare_loading(options: argparse.Namespace, model: str, _: str) -> None:
    bench = [options.llama_bench, "-m", model]
    sides = {"llama.cpp": bench, "tftune": [options.tftune, "run", "--profile", options.profile, "--", *bench]}
    calls = {side: functools.partial(seconds_to_first_token, command) for side, command in sides.items()}
    samples = interleave(calls, options.rounds)
    cells = [Path(model).stem, f"{statistics.median(samples['llama.cpp']):.2f}"]
    cells.append(f"{Ratio.paired(samples['tftune'], samples['llama.cpp']).estimate:.2f}")
    for flags in ([], ["-lm", "mmap+mlock"]):
        theirs, ours = (bytes_of_replicas([*command, *flags]) for command in sides.values())
        cells += [f"{theirs / 1e9:.2f}", f"{ours / theirs:.2f}"]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "loading"])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--llama-bench", required=True, help="of a llama.cpp that is built for this CPU")
    parser.add_argument("--profile", help="from `tftune tune --model MODEL`; without one, tftune has its defaults")
    parser.add_argument("--tftune", default="build/tftune")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--depths", type=int, nargs="+", default=[0], help="tokens that are already in the context")
    parser.add_argument("--cold-prompts", action="store_true", help="skip the warm-up, where a prompt takes seconds")
    sides = parser.add_argument_group("further sides", "A setting or a cache can be given more than once.")
    sides.add_argument("--setting", action="append", default=[], help="llama.cpp's flags, as in --setting='-fa off'")
    sides.add_argument("--cache", action="append", default=[], help="tftune with this type of cache, such as q8_0")
    sides.add_argument("--products-alone", action="store_true", help="tftune with its other ops left to ggml")
    sides.add_argument("--other-tftune", help="another build, such as an earlier one")
    sides.add_argument("--ik-sweep-bench", help="ik_llama.cpp's llama-sweep-bench")
    sides.add_argument("--ik-setting", action="append", default=[], help="its flags, as in --ik-setting=-rtr")
    options = parser.parse_args()
    if bool(options.ik_sweep_bench) != bool(options.ik_setting):
        parser.error("--ik-sweep-bench and --ik-setting need each other; --ik-setting= stands for the defaults")
    if options.ik_sweep_bench and any(depth % PROMPT for depth in options.depths):
        parser.error(f"ik_llama.cpp can be timed only at depths that are multiples of {PROMPT}")
    if options.what == "speed":
        print_heading(["Weights", "Depth"])
    else:
        columns = ["First token, s", f"{REPLICAS} replicas, GB", "With mlock, GB"]
        print("| Weights |", *(f"{column} | tftune over that |" for column in columns))
    with tempfile.NamedTemporaryFile("w") as empty_profile:
        print('{"format": 1, "devices": []}', file=empty_profile, flush=True)
        options.profile = options.profile or empty_profile.name
        for model in options.models:
            (compare_speed if options.what == "speed" else compare_loading)(options, model, empty_profile.name)


if __name__ == "__main__":
    main()
