"""Quantises an F16 model to each format, and gives the KL divergence from it, without and with the plug-in.

The reference is always the F16 model with an f16 cache, in llama.cpp alone.
"""

import argparse
import hashlib
import http.client
import json
import math
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

FORMATS = """F16 BF16 Q8_0 Q6_K Q5_K Q5_1 Q5_0 Q4_K Q4_1 Q4_0 IQ4_XS IQ4_NL MXFP4 NVFP4
    Q3_K IQ3_S IQ3_XXS Q2_K IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S"""
MIXES = ("Q4_K_M", "Q5_K_M", "Q3_K_M", "IQ3_M", "IQ2_M")
REQUESTS = 4
LIKELIEST_TOKENS = 200

Command = Sequence[str | Path]


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    return done.stdout + done.stderr


def found(pattern: str, output: str) -> str:
    return str(re.findall(pattern, output)[-1])


def quantised(options: argparse.Namespace, name: str) -> Path:
    if name == "F16":
        return Path(options.model)
    target = Path(options.keep, f"{options.model.stem}-{name}{'-layers' * options.layers_alone}.gguf")
    if not target.exists():
        # A file type of the same name may be a mix, or another format, or not exist.
        flags: list[str] = []
        if name not in MIXES:
            table = "f16" if options.layers_alone else name.lower()
            flags += ["--tensor-type", f"blk={name.lower()}"]
            flags += ["--token-embedding-type", table, "--output-tensor-type", table]
        flags += ["--imatrix", options.imatrix] if options.imatrix else []
        part = options.keep / "part.gguf"
        output_of(options.tools / "llama-quantize", *flags, options.model, part, name if name in MIXES else "Q8_0")
        part.rename(target)
    return target


def kept_file(options: argparse.Namespace, *settings: object) -> Path:
    settings += (options.tools, options.model, options.text, options.context, options.chunks)
    return Path(options.keep, hashlib.sha256(str(settings).encode()).hexdigest()[:16])


def kept(file: Path, compute: Callable[[], Any]) -> Any:
    if not file.exists():
        file.write_text(json.dumps(compute()))
    return json.loads(file.read_text())


def by_perplexity(options: argparse.Namespace, start: Command, flags: Command) -> tuple[float, float, str]:
    """The perplexity, the KL divergence and the log of a run with these flags, behind the command `start`."""
    logits = kept_file(options, "logits")
    command = [options.tools / "llama-perplexity", "-f", options.text, "-c", str(options.context), "-b", "512"]
    command += ["-fa", "on", "--no-warmup", "--chunks", str(options.chunks), "--kl-divergence-base", logits]
    kept(logits.with_suffix(".log"), lambda: output_of(*command, "-m", options.model))
    output = output_of(*start, *command, "--kl-divergence", *flags)
    return float(found(r"Mean PPL\(Q\) +: +(\S+)", output)), float(found(r"Mean +KLD: +(\S+)", output)), output


def post(address: Path, path: str, body: dict[str, Any]) -> Any:
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(address))
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())


def predictions(options: argparse.Namespace, start: Command, flags: Command) -> tuple[list[dict[str, float]], str]:
    """The likeliest next tokens at the last places of each request's part of the text, and the server's log."""
    length = options.context // REQUESTS - 2
    with tempfile.TemporaryDirectory() as folder:
        address, log = Path(folder, "s.sock"), Path(folder, "log")
        command = [*start, options.tools / "llama-server", "--host", address, "-c", str(options.context), *flags]
        command += ["-np", str(REQUESTS), "--kv-unified", "--cache-ram", "0", "-fa", "on", "--no-warmup"]
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
            try:
                text = {"content": options.text.read_text()}
                while not (address.exists() and (tokens := post(address, "/tokenize", text).get("tokens"))):
                    if server.poll() is not None:
                        raise SystemExit(log.read_text())
                    time.sleep(0.2)
                if len(tokens) < REQUESTS * length:
                    raise SystemExit(f"the text has only {len(tokens)} tokens")
                places = []
                # Prompts that come together share a batch. Each finds all but its last token in its slot's cache.
                for end in range(length - options.server, length):
                    prompts = [tokens[part * length :][:end] for part in range(REQUESTS)]
                    request = {"prompt": prompts, "n_predict": 1, "n_probs": LIKELIEST_TOKENS, "temperature": 0}
                    for answer in post(address, "/completion", request):
                        # The server gives none for a token that is only a part of a character.
                        (first,) = answer.get("completion_probabilities") or [{"top_logprobs": []}]
                        places.append({str(one["id"]): math.exp(one["logprob"]) for one in first["top_logprobs"]})
            finally:
                server.terminate()
        return places, log.read_text()


def divergence(reference: dict[str, float], other: dict[str, float]) -> float:
    """The tokens that are not among the likeliest of both count as one, which lowers the result a little."""
    pairs = [(p, other[token]) for token, p in reference.items() if token in other]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    # Each term is at least 0 in this form, even where the server's rounding keeps a sum from being 1.
    return sum(p * math.log(p / q) - p + q for p, q in pairs if p > 0 and q > 0)


def by_server(options: argparse.Namespace, start: Command, flags: Command) -> tuple[float, float, str]:
    """As by_perplexity(), but the server gives no perplexity."""
    file = kept_file(options, "predictions", options.server)
    reference = kept(file, lambda: predictions(options, [], ["-m", options.model])[0])
    places, log = predictions(options, start, flags)
    return (
        math.nan,
        statistics.mean(divergence(*pair) for pair in zip(reference, places, strict=True) if all(pair)),
        log,
    )


def write_profile(options: argparse.Namespace, recording: Path, knobs: str, profile: Path) -> None:
    """Gives every recorded problem of attention an entry with these knobs."""
    cpu = json.loads(subprocess.check_output([options.tftune, "detect", "--json"]))["cpu"]
    hardware = {name: cpu[name] for name in ("architecture", "microarchitecture", "physical_cores", "logical_cpus")}
    hardware |= {f"l{level}_bytes": 0 for level in (1, 2, 3)}
    hardware |= {f"l{cache['level']}_bytes": cache["size_bytes"] for cache in cpu["caches"]}
    hardware |= {"kind": "cpu", "name": cpu["model"], "isa": cpu["kernel_isa"]}
    config = {name: int(value) if value.isdigit() else value for name, value in re.findall(r"(\w+)=(\w+)", knobs)}
    evidence = dict.fromkeys(("tuned_ns", "default_ns", "ratio", "ratio_low", "ratio_high"), 1)
    problems = {json.dumps(json.loads(line)["problem"]) for line in recording.read_text().splitlines() if line}
    entries = [
        {"problem": problem, "config": config, "revision": 1, "evidence": evidence}
        for problem in map(json.loads, problems)
        if problem["op"] == "attention"
    ]
    profile.write_text(json.dumps({"format": 2, "devices": [{"hardware": hardware, "entries": entries}]}))
    # It fails if the knobs are illegal, or if there is no entry.
    subprocess.run([options.tftune, "profile", "check", profile], stdout=2, check=True)


def compare(options: argparse.Namespace, name: str, model: Path) -> None:
    measure = by_server if options.server else by_perplexity
    flags: Command = ["-m", model, "-ub", options.micro_batch, "-ctk", options.cache[0], "-ctv", options.cache[-1]]
    is_reference = {name.lower(), *options.cache} == {"f16"} and options.micro_batch == "512"
    if not is_reference:
        plain, theirs = kept(kept_file(options, flags, options.server), lambda: measure(options, [], flags)[:2])
        print(f"| {name} | llama.cpp | {plain:.5g} | {theirs:.3g} | |", flush=True)
    if name in options.yardsticks:
        return
    with tempfile.TemporaryDirectory() as folder:
        recording, profile = Path(folder, "calls.jsonl"), Path(folder, "profile.json")
        for knobs in ["", *options.force]:
            if knobs:
                write_profile(options, recording, knobs, profile)
            run_flags: Command = ["--profile", profile] if knobs else ["--record", recording]
            start = [options.tftune, "run", *run_flags, "--"]
            served, ours, log = measure(options, start, flags)
            if "tftune: serving attention" not in log:
                raise SystemExit(f"attention was not served: {re.findall('tftune: (.*)', log)}")
            taken = "".join(re.findall(r"tftune: took .* MiB of (.*)\) from", log)[-1:])
            if name not in MIXES and not options.attention_alone and name.lower() not in taken.split(", "):
                raise SystemExit(f"{model} has no {name}, perhaps since 256 does not divide its rows; it has {taken}")
            print(f"| {name} | {f'tftune {knobs}'.strip()} | {served:.5g} | {ours:.3g} | {taken} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--tools", type=Path, required=True, help="the folder with llama.cpp's programs")
    add("--text", type=Path, required=True)
    add("--context", type=int, default=512, help="the tokens of a chunk, or of the server's requests together")
    add("--chunks", type=int, default=8)
    add("--micro-batch", default="512", help="1 takes the kernels of generation")
    add("--formats", nargs="*", default=FORMATS.split(), help=f"also these mixes: {', '.join(MIXES)}")
    add("--layers-alone", action="store_true", help="keep the table of tokens and the output layer in f16")
    add("--imatrix", help="from llama-imatrix; the formats of 1 to 3 bits need one")
    add("--yardsticks", nargs="+", default=[], metavar="FORMAT", help="further formats, for llama.cpp alone")
    add("--cache", nargs="+", default=["f16"], metavar="TYPE", help="of K and V, or one for each")
    add("--attention-alone", action="store_true", help="leave every other op to ggml")
    add("--force", nargs="+", default=[], metavar="KNOBS", help="also run attention with these, as in method=bf16")
    add("--server", type=int, default=0, metavar="STEPS", help=f"use llama-server, for {REQUESTS} requests at once")
    add("--keep", type=Path, help="a folder that keeps the quantised models and llama.cpp's results for later runs")
    add("--tftune", default="build/tftune")
    options = parser.parse_args()
    os.environ["TFTUNE_GGML_FORMATS"] = "all"
    os.environ["TFTUNE_GGML_OPS"] = "flash_attn_ext" if options.attention_alone else "all"
    print("| Weights | Kernels | Perplexity | KL divergence | Formats taken |\n|---|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        keeps = options.keep is not None
        options.keep = options.keep or Path(folder)
        options.keep.mkdir(parents=True, exist_ok=True)
        for name in options.yardsticks + options.formats:
            try:
                model = quantised(options, name)
            except subprocess.CalledProcessError as error:
                print(f"| {name} | skipped:", *error.stderr.splitlines()[-2:], "|", flush=True)
                continue
            compare(options, name, model)
            if not keeps and model != options.model:
                model.unlink()


if __name__ == "__main__":
    main()
