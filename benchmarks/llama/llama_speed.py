"""Compares llama-bench under `tftune run` with llama.cpp at its best and with ik_llama.cpp, in interleaved rounds."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave

TESTS = {"prompt": ["-p", "512", "-n", "0"], "generation": ["-p", "0", "-n", "32"]}


def tokens_a_second(command: list[str]) -> float:
    output = subprocess.run([*command, "-o", "json"], capture_output=True, text=True, check=True).stdout
    return float(json.loads(output[output.index("[") :])[0]["avg_ts"])


def seconds_and_peak_bytes(command: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def fastest(command: list[str], repack_flag: str) -> list[str]:
    """A peer's best setting. Repacking and flash attention concern different ops, so each is chosen alone."""

    @functools.cache
    def speed(repack: str, attention: str) -> float:
        return tokens_a_second([*command, repack_flag, repack, "-fa", attention])

    repack = max("10", key=lambda value: speed(value, "1"))
    return [*command, repack_flag, repack, "-fa", max("10", key=lambda value: speed(repack, value))]


def compare_speed(options: argparse.Namespace, model: str, empty_profile: str) -> None:
    for name, test in TESTS.items():
        arguments = ["-m", model, "-r", "1" if name == "prompt" else "2", *test]
        cold = options.cold_prompts and name == "prompt"
        bench = [options.llama_bench, *arguments, *["--no-warmup"] * cold]
        sides = {
            "llama.cpp": fastest(bench, "--repack"),
            "tuned": [options.tftune, "run", "--profile", options.profile, "--", *bench],
            "untuned": [options.tftune, "run", "--profile", empty_profile, "--", *bench],
        }
        if options.ik_llama_bench:
            sides["ik"] = fastest([options.ik_llama_bench, *arguments, *["-w", "0"] * cold], "-rtr")
        calls = {side: functools.partial(tokens_a_second, command) for side, command in sides.items()}
        speeds = interleave(calls, options.rounds)
        theirs = speeds.pop("llama.cpp")
        cells = [Path(model).stem, name, f"{statistics.median(theirs):.1f}"]
        cells += [f"{Ratio.paired(speed, theirs):.2f}" for speed in speeds.values()]
        print("|", " | ".join([*cells, " ".join(sides["llama.cpp"][-4:])]), "|", flush=True)


def compare_loading(options: argparse.Namespace, model: str, _: str) -> None:
    """A whole process that loads the model and generates one token."""
    bench = [options.llama_bench, "-m", model, "-p", "0", "-n", "1", "-r", "1", "--no-warmup"]
    sides = {"llama.cpp": bench, "tftune": [options.tftune, "run", "--profile", options.profile, "--", *bench]}
    calls = {side: functools.partial(seconds_and_peak_bytes, command) for side, command in sides.items()}
    samples = interleave(calls, options.rounds)
    cells = [Path(model).stem]
    for index, unit in enumerate((1, 1e9)):
        theirs, ours = ([one[index] for one in samples[side]] for side in ("llama.cpp", "tftune"))
        cells += [f"{statistics.median(theirs) / unit:.2f}", f"{Ratio.paired(ours, theirs).estimate:.2f}"]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "loading"])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--llama-bench", required=True, help="of a llama.cpp that is built for this CPU")
    parser.add_argument("--ik-llama-bench")
    parser.add_argument("--profile", required=True, help="from `tftune tune --model MODEL`")
    parser.add_argument("--tftune", default="build/tftune")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold-prompts", action="store_true", help="skip the warm-up, where a prompt takes seconds")
    options = parser.parse_args()
    if options.what == "speed":
        print("| Weights | Test | llama.cpp, tokens/s | Tuned | Untuned | ik_llama.cpp | llama.cpp's setting |")
    else:
        print("| Weights | llama.cpp, s | tftune over that | llama.cpp, GB | tftune over that |")
    with tempfile.NamedTemporaryFile("w") as empty_profile:
        print('{"format": 1, "devices": []}', file=empty_profile, flush=True)
        for model in options.models:
            (compare_speed if options.what == "speed" else compare_loading)(options, model, empty_profile.name)


if __name__ == "__main__":
    main()
