"""Times shapes and models that a profile was not tuned for, with that profile and without."""

import json
import math
import random
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from arena import Arena
from sides import Json
from suites import QWEN3_06B, QWEN3_8B, QWEN3_17B

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave

SHAPES = 200
ALLOCATIONS = 6  # The fewest that give a 95% interval.

# The sizes of Llama-3.2-1B, one of whose layers Qwen3-1.7B has too.
OTHER_MODEL = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
MODELS = {"Qwen3-0.6B": QWEN3_06B, "Qwen3-1.7B": QWEN3_17B, "Qwen3-8B": QWEN3_8B}
BATCHES = (1, 3, 8, 23, 64, 200, 512)


def product_base(arena: Arena) -> Json:
    """A product as llama.cpp runs it, without its shape."""
    return {
        "op": "matmul",
        "dtype": "f32",
        "attributes": {"weights": "q4_k"},
        "threads": arena.threads,
        "cache": "cold",
    }


def compare(arena: Arena, problem: Json, config: Json, default: Json) -> tuple[Ratio, float]:
    """The config's time over the default's, and the default's nanoseconds."""
    ratios, default_ns = [], []
    sides = {"with": partial(arena.worker.sample, config), "without": partial(arena.worker.sample, default)}
    for _ in range(1 if config == default else ALLOCATIONS):
        arena.worker.ask({"open": problem, "parts": []})
        times = interleave(sides, 1 if config == default else 3)
        ratios.append(Ratio.paired(times["with"], times["without"]).estimate)
        default_ns += times["without"]
    return Ratio() if config == default else Ratio.of(ratios), statistics.median(default_ns)


def configs_of(arena: Arena, problems: Sequence[Json], profile: Path) -> list[tuple[Json, Json]]:
    """For each distinct problem, its choice with the profile, and its default config."""
    recording, empty = profile.with_suffix(".jsonl"), profile.with_suffix(".empty")
    recording.write_text("".join(json.dumps({"count": 1, "problem": problem}) + "\n" for problem in problems))
    empty.write_text('{"format": 1, "devices": []}')
    chosen, defaults = (arena.choices([f"--workload={recording}"], file) for file in (profile, empty))
    return [(choice, default["config"]) for choice, default in zip(chosen, defaults, strict=True)]


def random_problem(draw: random.Random, bases: Sequence[Json]) -> Json:
    """Up to four times from a base: mostly in the one extent along which an entry may reach, else in all of them."""
    base = draw.choice(bases)
    problem = {name: base[name] for name in ("op", "dtype", "attributes", "threads", "cache")}
    shape = {name: list(value) if isinstance(value, list) else [value] for name, value in base["shape"].items()}
    extents = [(name, 0) for name in ("m", "indices", "n", "dims", "rows", "width") if name in shape]
    extents += [("dims", place) for place in range(1, len(shape.get("dims", ())))]
    for name, place in extents if draw.random() < 0.25 and base["op"] != "layout" else extents[:1]:
        spread = 4 if (name, place) == extents[0] else 2
        shape[name][place] = max(round(shape[name][place] * spread ** draw.uniform(-1, 1)), 1)
    return problem | {"shape": shape}


def time_shapes(arena: Arena, draw: random.Random, bases: Sequence[Json], profile: Path) -> str:
    problems: dict[str, Json] = {}
    while len(problems) < SHAPES:
        problem = random_problem(draw, bases)
        problems[json.dumps(problem)] = problem
    # Where both sides get the same config, they run the same plan.
    pairs = [pair for pair in configs_of(arena, list(problems.values()), profile) if pair[0]["config"] != pair[1]]
    ratios = [(compare(arena, choice, choice["config"], default)[0], choice) for choice, default in pairs]
    if not ratios:
        return "every shape gets its default"
    slower = [pair for pair, (ratio, _) in zip(pairs, ratios, strict=True) if ratio.low > 1.03]
    again = [str(compare(arena, choice, choice["config"], default)[0]) for choice, default in slower]
    worst, choice = max(ratios, key=lambda pair: pair[0].estimate)
    mean = statistics.geometric_mean(ratio.estimate for ratio, _ in ratios)
    return (
        f"{len(ratios)} get a tuned config, and take {mean:.3f} of the time; {len(slower)} over 3% slower,"
        f" which timed again take {again:.3f}; the worst {worst:.3f},"
        f" {choice['op']} {choice['shape']} {choice['config']}"
    )


def total_of(parts: Sequence[tuple[Ratio, float]]) -> Ratio:
    """Of independent ratios, each with its weight."""
    whole = sum(weight for _, weight in parts)
    estimate = sum(ratio.estimate * weight for ratio, weight in parts) / whole
    below = math.hypot(*((ratio.estimate - ratio.low) * weight for ratio, weight in parts)) / whole
    above = math.hypot(*((ratio.high - ratio.estimate) * weight for ratio, weight in parts)) / whole
    return Ratio(estimate, estimate - below, estimate + above)


def time_models(arena: Arena, profile: Path, known_ns: dict[str, float]) -> str:
    """`known_ns` keeps the times of products that get their default, which only weigh the others."""
    totals: dict[str, Ratio] = {}
    base = product_base(arena)
    for model, layers in MODELS.items():
        for m in BATCHES:
            products = [base | {"shape": {"m": m, "n": n, "k": k}} for n, k in layers if n < 50000 or m <= 16]
            pairs = configs_of(arena, products, profile)
            if all(choice["config"] == default for choice, default in pairs):
                continue
            parts = []
            for choice, default in pairs:
                shape, ratio = choice["shape"], Ratio()
                if choice["config"] != default or str(shape) not in known_ns:
                    ratio, known_ns[str(shape)] = compare(arena, choice, choice["config"], default)
                parts.append((ratio, layers[shape["n"], shape["k"]] * known_ns[str(shape)]))
            totals[f"{model} at {m}"] = total_of(parts)
    if not totals:
        return "every product gets its default"
    slower = sum(total.low > 1.01 for total in totals.values())
    name, worst = max(totals.items(), key=lambda named: named[1].estimate)
    return f"{len(totals)} totals change; {slower} over 1% slower; the worst {worst:.3f}, {name}"


def safety(arena: Arena, runs: int) -> None:
    """After a bare `tune`, and after one for another model."""
    model = arena.profile.with_name("config.json")
    model.write_text(json.dumps(OTHER_MODEL))
    tunes = {"bare": ["--device=cpu"], "model": [f"--model={model}", "--for=inference", "--attr=weights=q4_k"]}
    standard = arena.run("tune", "--dry-run", "--device=cpu")["problems"]
    draw, known_ns = random.Random(), dict[str, float]()
    for run in range(runs):
        for name, selectors in tunes.items():
            profile = arena.profile.with_name(f"{name}{run}.json")
            tuned = arena.run("tune", *selectors, f"-o{profile}")
            results = tuned["results"]
            winners, reached = (
                sum(one["status"] == "tuned" for one in results),
                sum("config" in one for one in results),
            )
            print(f"{name}: {winners} winners among {reached} of {len(results)} problems, gain {tuned['speedup']:.3f}")
            bases = standard if name == "bare" else standard + results * 3
            print(f"  shapes: {time_shapes(arena, draw, bases, profile)}")
            print(f"  models: {time_models(arena, profile, known_ns)}", flush=True)
