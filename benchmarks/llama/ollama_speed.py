"""Compares Ollama with and without `tftune run`, in interleaved rounds, by the server's own timings.

Both servers listen on loopback, and share a temporary store. Variables such as OLLAMA_FLASH_ATTENTION reach both.
"""

import argparse
import contextlib
import functools
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import interleave
from servers import LOOPBACK, ask, free_port, serving
from speed_table import GENERATED, PROMPT, Speeds, print_heading, print_row


def one_round(port: int, threads: int) -> Speeds:
    """In a model from random_model.py, each letter is a token."""
    request = {"model": "model", "prompt": "".join(random.choices(string.ascii_letters, k=PROMPT)), "raw": True}
    # Random weights repeat a token, and Ollama then ends the answer. A high temperature prevents that.
    sampling = {"num_predict": GENERATED, "temperature": 1000, "num_thread": threads}
    reply = ask(port, "/api/generate", request | {"stream": False, "options": sampling})
    if reply.get("eval_count", 0) < GENERATED // 2:
        sys.exit(f"the answer ended early: {reply}")
    return Speeds(*(1e9 * reply[f"{test}_count"] / reply[f"{test}_duration"] for test in ("prompt_eval", "eval")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--ollama", default="ollama")
    parser.add_argument("--tftune", default="build/tftune")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=0, help="by default, Ollama's own choice")
    options = parser.parse_args()
    print_heading(["Weights"])
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            log = stack.enter_context(Path(folder, "log").open("a+", errors="replace"))
            sides = {}
            for side, start in {"Ollama": [], "tftune": [options.tftune, "run", "--"]}.items():
                port = free_port()
                env = ["env", f"HOME={folder}", f"OLLAMA_MODELS={folder}/models", f"OLLAMA_HOST={LOOPBACK}:{port}"]
                command = [*env, "OLLAMA_NO_CLOUD=1", *start, options.ollama, "serve"]
                stack.enter_context(serving(command, port, "/api/version", log))
                sides[side] = functools.partial(one_round, port, options.threads)
            Path(folder, "Modelfile").write_text(f"FROM {model.resolve()}\n")
            subprocess.run(
                [*env, options.ollama, "create", "model", "-f", f"{folder}/Modelfile"],
                check=True,
                stderr=log,
                stdout=log,
            )
            interleave(sides, 1)  # Loads the model.
            samples = interleave(sides, options.rounds)
            log.seek(0)
            sys.stderr.writelines(line for line in log if line.startswith("tftune: "))
        for side in sides:
            print_row([model.stem], samples, side, "Ollama")


if __name__ == "__main__":
    main()
