"""Compares llama-server with and without `tftune run` at a depth, in interleaved rounds, by the server's own timings.

The context is filled once, saved, and restored into each slot of both servers. Parallel requests share the prompt's
tokens between them, and their speeds are added. The model needs a vocabulary, since the server answers with text.
"""

import argparse
import contextlib
import functools
import random
import shlex
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import interleave
from servers import LOOPBACK, ask, free_port, serving
from speed_table import GENERATED, PROMPT, Speeds, print_heading, print_row

SLOTS = 4


def tokens(count: int) -> list[int]:
    """Any model has these ids."""
    return random.choices(range(256), k=count)


def one_round(port: int, context: list[int], requests: int) -> Speeds:
    for slot in range(requests):
        ask(port, f"/slots/{slot}?action=restore", {"filename": "context"})
    # Prompts that are sent together begin in one batch. The first token of an answer counts as the prompt's work.
    prompts = [context + tokens(PROMPT // requests) for _ in range(requests)]
    reply = ask(port, "/completion", {"prompt": prompts, "n_predict": GENERATED + 1, "ignore_eos": True})
    answers = reply if requests > 1 else [reply]
    timings = [answer["timings"] for answer in answers]
    if len({answer["id_slot"] for answer in answers}) < requests or any(t["cache_n"] != len(context) for t in timings):
        sys.exit(f"the requests did not each continue from a slot's {len(context)} tokens: {timings}")
    return Speeds(
        1000 * PROMPT / max(timing["prompt_ms"] for timing in timings),
        1000 * GENERATED * requests / max(timing["predicted_ms"] for timing in timings),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--llama-server", required=True, help="of a llama.cpp that is built for this CPU")
    parser.add_argument("--profile", required=True, help="from `tftune tune --model MODEL`")
    parser.add_argument("--tftune", default="build/tftune")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--depth", type=int, default=8192, help="tokens that are already in each slot")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for both servers, as in --flags='-t 8'")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        # The slots are the default ones. With a cache of prompts in memory, the server would empty the idle ones.
        server = [options.llama_server, "-m", options.model, "-fa", "on", "-np", str(SLOTS), "--kv-unified"]
        server += ["-c", str(SLOTS * (options.depth + 2 * PROMPT)), "--cache-ram", "0", "--slot-save-path", folder]
        server += ["--log-verbosity", "1", *options.flags]
        commands = {"llama.cpp": server, "tftune": [options.tftune, "run", "--profile", options.profile, "--", *server]}
        ports = {}
        for side, command in commands.items():
            port = ports[side] = free_port()
            stack.enter_context(serving([*command, "--host", LOOPBACK, "--port", str(port)], port, "/health"))
        context = tokens(options.depth)
        ask(ports["tftune"], "/completion", {"prompt": context, "n_predict": 1, "id_slot": 0})
        ask(ports["tftune"], "/slots/0?action=save", {"filename": "context"})
        # The other server has not yet had a prompt to warm it up.
        ask(ports["llama.cpp"], "/completion", {"prompt": tokens(PROMPT), "n_predict": 1, "id_slot": 0})
        print_heading(["Depth", "Requests"])
        for requests in (1, SLOTS):
            sides = {side: functools.partial(one_round, port, context, requests) for side, port in ports.items()}
            samples = interleave(sides, options.rounds)
            for side in sides:
                print_row([str(options.depth), str(requests)], samples, side, "llama.cpp")


if __name__ == "__main__":
    main()
