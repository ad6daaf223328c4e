#!/usr/bin/env python3
"""Writes made-up search spaces for tftune-replay. The search's constants were chosen on these and on tftune-sweep's.

Six families are models of GPU kernels on a random device, and two are random landscapes.
"""

import argparse
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

FAILS = math.inf
Knobs = dict[str, Sequence[int]]
# None for a config that breaks a constraint.
Cost = Callable[..., float | None]
# A factor for each of a problem's dimensions. A family with fewer than three ignores the last.
Scales = Sequence[float]


def powers(low: int, high: int) -> list[int]:
    return [1 << bit for bit in range(low.bit_length() - 1, high.bit_length())]


class Gpu:
    def __init__(self, rng: random.Random) -> None:
        self.warp = rng.choice([32, 32, 64])
        self.units = rng.randint(24, 130)
        self.threads = rng.choice([1024, 1536, 2048])
        self.shared = rng.choice([48, 64, 96, 160]) * 1024
        self.flops_per_byte = rng.uniform(6, 30)
        self.warps_to_hide = rng.uniform(3, 12)
        self.shared_load = rng.uniform(1, 4)  # In the time of arithmetic operations, like the next.
        self.cached_load = self.shared_load * rng.uniform(0.9, 3)
        self.hoisting = rng.uniform(0.1, 0.6)  # The share of reused values that the compiler keeps in registers.

    def time(self, groups: int, threads: int, registers: float, shared: int, flops: float, bytes_: float) -> float:
        """Operations and traffic are one group's."""
        warps = -(-threads // self.warp)
        spill = max(registers / 255, 1) ** 3
        resident = min(16, self.threads // (warps * self.warp), self.shared // max(shared, 1))
        resident = min(resident, int(65536 / (min(registers, 255) * warps * self.warp)))
        if resident < 1:
            return FAILS
        latency = 1 + (self.warps_to_hide / (resident * warps * 32 / self.warp) / math.sqrt(registers / 32)) ** 1.5
        waves = math.ceil(groups / (resident * self.units)) * resident
        group = math.hypot(flops * warps * self.warp / threads, bytes_ * self.flops_per_byte)
        return float(waves * group * latency * spill)


def stencil(rng: random.Random, gpu: Gpu, scales: Scales) -> tuple[Knobs, Cost]:
    radius, size = rng.randint(1, 3), rng.choice([2048, 3000, 4096])
    cached = rng.uniform(0.1, 0.6)

    def cost(x: int, y: int, each_x: int, each_y: int, steps: int, stage: int) -> float | None:
        width, height = x * each_x, y * each_y
        if not 32 <= x * y <= 1024 or (steps > 1 and not stage):
            return None
        area = (width + 2 * radius * steps) * (height + 2 * radius * steps)
        loads = (2 * radius + each_x) * (2 * radius + each_y) / (each_x * each_y)
        conflicts = math.gcd(each_x, 32) ** 0.5 * (1 if x % 32 == 0 else 1.5)
        flops = (area + width * height) / 2 * steps * (4 * radius + 2 + (loads * conflicts if stage else loads))
        traffic = 4 * (width * height + (area if stage else area * (1 + cached * loads))) * (1 + 8 / x)
        groups = math.ceil(size * scales[0] / width) * math.ceil(size * scales[1] / height)
        return gpu.time(groups, x * y, 24 + 3 * each_x * each_y * radius, 8 * area * stage, flops, traffic) / steps

    widths = [4, 8, 16, *range(32, 289, 32)]
    knobs: Knobs = {"x": widths, "y": powers(1, 32), "each_x": range(1, 7), "each_y": range(1, 7)}
    return {**knobs, "steps": range(1, 6), "stage": [0, 1]}, cost


def window(rng: random.Random, gpu: Gpu, scales: Scales) -> tuple[Knobs, Cost]:
    """A wide filter, fully unrolled. A thread's outputs share loads where their windows overlap."""
    side, size, step = rng.choice([7, 9, 13, 17]), rng.choice([2048, 3000, 4096]), rng.choice([8, 16, 16])
    adjacent_x, adjacent_y = rng.random() < 0.3, rng.random() < 0.5
    texture_gain = rng.uniform(0.7, 1.2)

    def cost(x: int, y: int, each_x: int, each_y: int, stage: int, pad: int, texture: int) -> float | None:
        width, height = x * each_x, y * each_y
        area = (width + side - 1 + pad * (1 - side) % 32) * (height + side - 1)
        if not 16 <= x * y <= 1024 or (pad and not stage) or 4 * area * stage > 48 * 1024:
            return None
        across = side + (each_x - 1) * (1 if adjacent_x else min(x, side))
        loads = across * (side + (each_y - 1) * (1 if adjacent_y else min(y, side)))
        conflicts = (math.gcd(each_x, 32) ** 0.7 if adjacent_x else 1) * (1 if x % 32 == 0 or pad else 1.7)
        cached = gpu.cached_load * (texture_gain if texture else 1) * (1 + 8 / math.gcd(x, 32))
        loading = loads * (gpu.shared_load * conflicts if stage else cached)
        fills = stage * math.ceil((width + side - 1) / x) * math.ceil((height + side - 1) / y)
        flops = x * y * (math.hypot(each_x * each_y * side**2, loading) + fills * (6 + cached) + 30)
        registers = 22 + each_x * each_y * (2 + gpu.hoisting * side * (1 if stage else 2))
        groups = math.ceil(size * scales[0] / width) * math.ceil(size * scales[1] / height)
        return gpu.time(groups, x * y, registers, 4 * area * stage, flops, 2 * (area + width * height))

    each = range(1, rng.choice([5, 5, 6]))
    knobs: Knobs = {"x": range(step, 16 * step + 1, step), "y": powers(1, 32), "each_x": each, "each_y": each}
    return {**knobs, "stage": [0, 1], "pad": [0, 1], "texture": [0, 1]}, cost


def blocked(rng: random.Random, gpu: Gpu, scales: Scales) -> tuple[Knobs, Cost]:
    """A product whose two sides each have a tile, threads, a vector width and staging, tied by divisibility."""
    m, n, k = (rng.choice([1024, 2048, 4096]) * scale for scale in scales)

    def cost(*point: int) -> float | None:
        depth, tiles, lanes, vectors, staged = point[0], point[1:3], point[3:5], point[5:7], point[7:9]
        threads, each = math.prod(lanes), [tiles[side] // lanes[side] for side in (0, 1)]
        if threads < 32 or any(tiles[s] % (lanes[s] * vectors[s]) or tiles[s] * depth < threads for s in (0, 1)):
            return None
        step = math.prod(each) + (1 + 24 * any(staged)) / depth
        for side in (0, 1):
            direct = gpu.cached_load * (1 + (8 / lanes[0] if side == 0 else 0.3))
            width = 0.3 + 0.7 / min(vectors[side], 4) + 0.2 * (vectors[side] > 4)
            step += each[side] * width * (gpu.shared_load if staged[side] else direct) / 2
            step += staged[side] * tiles[side] / threads * width * (3 + gpu.cached_load)
        registers = 24 + math.prod(each) + (1 + 4 * gpu.hoisting) * sum(each)
        shared = 4 * depth * (tiles[0] * staged[0] + tiles[1] * staged[1])
        groups = math.ceil(m / tiles[0]) * math.ceil(n / tiles[1])
        return gpu.time(groups, threads, registers, shared, threads * k * step, k * sum(tiles) + 4 * math.prod(tiles))

    tiles, lanes, vectors = powers(16, rng.choice([128, 256])), powers(rng.choice([4, 8]), 32), powers(1, 8)
    knobs: Knobs = {"depth": powers(8, 32), "rows": tiles, "columns": tiles, "x": lanes, "y": lanes}
    return {**knobs, "vector_a": vectors, "vector_b": vectors, "stage_a": [0, 1], "stage_b": [0, 1]}, cost


def row_sums(rng: random.Random, gpu: Gpu, scales: Scales) -> tuple[Knobs, Cost]:
    """A reduction along rows, which memory bounds."""
    rows, length = rng.choice([512, 4096, 11008]) * scales[0], rng.choice([1024, 4096, 14336]) * scales[1]
    work, methods = rng.uniform(2, 30), [rng.uniform(4, 30) for _ in range(3)]

    def cost(x: int, y: int, each: int, vector: int, unroll: int, split: int, method: int) -> float | None:
        if not 32 <= x * y <= 1024:
            return None
        trips = math.ceil(length / (split * x * vector * unroll))
        trip = unroll * (vector * each * work + (each + 1) * gpu.cached_load) + 6
        flops = x * y * (trips * trip + each * methods[method] * (math.log2(x) + 4 * (x > gpu.warp)) + 40)
        traffic = y * each * (length / split * (1 + 4 / (x * vector) + 0.3 / (vector * unroll * each)) + 32 * split)
        registers = 18 + 2 * each + (0.5 + gpu.hoisting) * vector * unroll * (each + 1)
        groups = math.ceil(rows / (y * each)) * split
        return gpu.time(groups, x * y, registers, 4 * x * y * each * (method == 0), flops, traffic)

    knobs: Knobs = {"x": powers(4, 512), "y": powers(1, 16), "each": [1, 2, 3, 4, 6, 8], "vector": powers(1, 8)}
    return {**knobs, "unroll": range(1, 5), "split": powers(1, 4), "method": range(3)}, cost


def product(rng: random.Random, gpu: Gpu, scales: Scales) -> tuple[Knobs, Cost]:
    m, n, k = (rng.choice([384, 1024, 1500, 4096]) * scale for scale in scales)

    def cost(rows: int, columns: int, depth: int, warps: int, stages: int, split: int, vector: int) -> float | None:
        threads = warps * 32
        each = rows * columns / threads
        if not 4 <= each <= 512 or min(rows, columns) * depth < threads * vector:
            return None
        loads = (rows + columns) * k / split
        flops = rows * columns * k / split * (1 + 4 / math.sqrt(each * vector) + 3 / depth) + 8 * loads / vector
        flops *= 1 + 0.5 / stages**2
        traffic = loads * (1 + 8 / depth) + rows * columns * (4 if split == 1 else 12)
        groups = math.ceil(m / rows) * math.ceil(n / columns) * split
        registers = 30 + each + 2 * math.sqrt(each) + 4 * vector
        return gpu.time(groups, threads, registers, 2 * (rows + columns) * depth * stages, flops, traffic)

    knobs: Knobs = {"rows": powers(16, 256), "columns": powers(16, 256), "depth": powers(8, 128)}
    return {**knobs, "warps": powers(1, 16), "stages": range(1, 5), "split": powers(1, 8), "vector": [1, 2, 4]}, cost


def pairs(rng: random.Random, gpu: Gpu, scales: Scales) -> tuple[Knobs, Cost]:
    bodies = rng.choice([20000, 65536, 300000]) * scales[0]
    methods = [rng.uniform(1, 1.5) for _ in range(3)]

    def cost(threads: int, each: int, unroll: int, stage: int, method: int, columns: int) -> float | None:
        flops = threads * (each * 20 * methods[method] + 10 / unroll + (4 if stage else 14) * (2 - columns))
        registers = 20 + (7 + method) * each + 3 * unroll * math.sqrt(each)
        traffic = 16 if stage else threads / 2
        return gpu.time(math.ceil(bodies / (threads * each)), threads, registers, 16 * threads * stage, flops, traffic)

    knobs: Knobs = {"threads": range(32, 769, 32), "each": range(1, 9), "unroll": powers(1, 16)}
    return {**knobs, "stage": [0, 1], "method": range(3), "columns": [0, 1]}, cost


def random_knobs(rng: random.Random) -> list[int]:
    sizes: list[int] = []
    while math.prod(sizes) < 5000:
        sizes.append(rng.choice([2, 2, 3, 4, 4, 5, 6, 8]))
    return sizes


def interactions(rng: random.Random) -> tuple[Knobs, Cost]:
    """Valleys that run across knobs, and tables of effects that have no order at all."""
    sizes = random_knobs(rng)
    indices = range(len(sizes))
    valleys = [
        ({knob: rng.choice([-1, 1]) for knob in rng.sample(indices, rng.randint(1, 3))}, rng.gauss(0, 0.3))
        for _ in sizes
    ]
    depths = [rng.lognormvariate(-0.7, 1) for _ in valleys]
    tables: list[tuple[list[int], float, dict[tuple[int, ...], float]]] = [
        (rng.sample(indices, rng.randint(1, 3)), rng.lognormvariate(-2.8, 0.7), defaultdict(lambda: rng.gauss(0, 1)))
        for _ in sizes
    ]

    def cost(*point: int) -> float | None:
        places = [value / (size - 1) - 0.5 for value, size in zip(point, sizes, strict=True)]
        if places[0] + places[1] + places[2] > 0.8:
            return None
        if places[-1] + places[-2] - places[0] > 0.9:
            return FAILS
        total = sum(
            depth * abs(sum(sign * places[knob] for knob, sign in signs.items()) - centre) ** 1.5
            for (signs, centre), depth in zip(valleys, depths, strict=True)
        )
        return math.exp(total + sum(scale * table[tuple(point[k] for k in knobs)] for knobs, scale, table in tables))

    return {f"k{index}": range(size) for index, size in enumerate(sizes)}, cost


def regimes(rng: random.Random) -> tuple[Knobs, Cost]:
    """Some knobs switch between code paths, and each path likes other values of the remaining knobs."""
    sizes = random_knobs(rng)
    switches = sorted(range(len(sizes)), key=sizes.__getitem__)[:2]
    weights = [rng.lognormvariate(-0.5, 1) for _ in sizes]
    common = [rng.random() for _ in sizes]
    paths: dict[tuple[int, ...], tuple[float, list[float]]] = defaultdict(
        lambda: (rng.uniform(0, 0.6), [centre + rng.gauss(0, 0.35) for centre in common])
    )
    quirks = [[rng.gauss(0, 0.08) * weight for _ in range(size)] for size, weight in zip(sizes, weights, strict=True)]

    def cost(*point: int) -> float | None:
        level, centres = paths[tuple(point[knob] for knob in switches)]
        rest = (knob for knob in range(len(sizes)) if knob not in switches)
        return math.exp(
            level + sum(weights[k] * abs(point[k] / (sizes[k] - 1) - centres[k]) + quirks[k][point[k]] for k in rest)
        )

    return {f"k{index}": range(size) for index, size in enumerate(sizes)}, cost


def write(file: Path, knobs: Knobs, cost: Cost, device: str, variant: str = "") -> None:
    """Adds what a compiler does: each combination of a few knobs has its own luck, and now and then a bad one."""
    rng, noise = random.Random(f"compiler of {device}"), random.Random(f"noise of {device} {variant}")
    roughness, tables = rng.choice([0.7, 1, 2, 3]), []
    for count, spread, bad in ((2, 0.04, 0), (3, 0.04, 0.1), (4, 0.02, 0.03)):
        lucky = rng.sample(range(len(knobs)), count)
        keys = itertools.product(*(list(knobs.values())[knob] for knob in lucky))
        luck = {
            key: rng.lognormvariate(0, roughness * spread) * (rng.uniform(1.2, 3) if rng.random() < bad else 1)
            for key in keys
        }
        tables.append((lucky, luck))
    lines = [",".join([*knobs, "time_ms", "stddev_ms", "status"])]
    for point in itertools.product(*knobs.values()):
        time = cost(*point)
        if time is not None:
            time *= math.prod(luck[tuple(point[knob] for knob in lucky)] for lucky, luck in tables)
            time *= noise.lognormvariate(0, 0.01)
            lines.append(",".join([*map(str, point), ",,runtime_failed" if time == FAILS else f"{time:.6g},0,ok"]))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n")


def other_shape(rng: random.Random) -> Scales:
    """One or two dimensions are twice or half as large. The first always is, since every family has it."""
    scales = [rng.choice([0.5, 2]), 1, 1]
    scales[rng.randint(1, 2)] = rng.choice([0.5, 1, 1, 2])
    return scales


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=5, help="spaces of each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--neighbours",
        action="store_true",
        help="also write each GPU kernel at another shape to FOLDER/shape, and on another device to FOLDER/device",
    )
    arguments = parser.parse_args()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        for landscape in (interactions, regimes):
            name = f"{landscape.__name__}-{seed}"
            write(arguments.folder / f"{name}.csv", *landscape(random.Random(name)), f"{name} device")
        for kernel in (stencil, window, blocked, row_sums, product, pairs):
            name = f"{kernel.__name__}-{seed}"
            variants: list[tuple[str, str, Scales]] = [
                ("", f"{name} device", (1, 1, 1)),
                ("shape", f"{name} device", other_shape(random.Random(f"{name} shape"))),
                ("device", f"{name} other device", (1, 1, 1)),
            ]
            for folder, device, scales in variants if arguments.neighbours else variants[:1]:
                knobs, cost = kernel(random.Random(name), Gpu(random.Random(device)), scales)
                write(arguments.folder / folder / f"{name}.csv", knobs, cost, device, folder)


if __name__ == "__main__":
    main()
