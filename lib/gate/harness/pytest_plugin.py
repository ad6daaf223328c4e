"""The pytest plug-in of `tftune gate`. It is built into the executable, and runs in the user's Python, from 3.7 on.

It runs the benchmarks that request.json names, or lists them all, and adds a line for each to report.jsonl.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import json
import random
import resource
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator  # noqa: UP035

import pytest

FOLDER = Path(__file__).parent
REQUEST = json.loads((FOLDER / "request.json").read_text())
SECONDS = REQUEST.get("seconds", 0)
CLOCK = time.process_time if REQUEST.get("cpu") else time.perf_counter
FIXTURES = {"benchmark", "codspeed_benchmark"}
names: dict[str, str] = {}  # By pytest's id.
latest: dict[str, Any] = {}  # What is known of the latest test.


def report(**line: Any) -> None:
    with (FOLDER / "report.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


def counters() -> list[float]:
    io = Path("/proc/self/io")
    written = int(io.read_text().split()[3]) if io.exists() else 0
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return [time.perf_counter(), time.process_time(), time.thread_time(), waits, written]


@contextlib.contextmanager
def as_in_codspeed() -> Iterator[None]:
    """With the same random numbers, no garbage collection, and no tracing for coverage."""
    collecting, tracer = gc.isenabled(), sys.gettrace()
    random.seed(0)
    gc.disable()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
        if collecting:
            gc.enable()


def time_call(*call: Any, **keywords: Any) -> Any:
    """Stands in for calling pytest-codspeed's fixture, which has no CPU clock and spends seconds on each test."""
    _, target, *arguments = call
    with as_in_codspeed():
        start = CLOCK()
        result = target(*arguments, **keywords)
        latest["ns"] = 1e9 * (CLOCK() - start)
        calls, spent, batch = 0, 0.0, 1
        while spent < SECONDS:
            start = CLOCK()
            for _ in range(batch):
                target(*arguments, **keywords)
            calls, spent = calls + batch, spent + CLOCK() - start
            batch *= 2 if spent < SECONDS / 16 else 1
            latest["ns"] = 1e9 * spent / calls
    return result


def time_pedantic(
    _: Any,
    target: Callable[..., Any],
    args: Any = (),
    kwargs: Any = None,
    setup: Any = None,
    teardown: Any = None,
    rounds: int = 1,
    warmup_rounds: int = 0,
    iterations: int = 1,
) -> Any:
    """As in pytest-codspeed, one last call that is not timed gives the result."""
    times = []
    with as_in_codspeed():
        for calls in [iterations] * (warmup_rounds + rounds) + [1]:
            arguments, keywords = (setup and setup()) or (args, kwargs or {})
            start = CLOCK()
            for _ in range(calls):
                result = target(*arguments, **keywords)
            times.append(CLOCK() - start)
            if teardown:
                teardown(*arguments, **keywords)
    latest["ns"] = 1e9 * sum(times[warmup_rounds:-1]) / (rounds * iterations)
    return result


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Iterator[None]:
    """Overrides the options that would keep a benchmark from being timed, or store or judge its results."""
    options: dict[str, Any] = {"collectonly": REQUEST["names"] is None, "maxfail": 0}
    if hasattr(config.option, "numprocesses"):
        options.update(numprocesses=0, dist="no")
    if hasattr(config.option, "benchmark_storage"):
        own = {"storage": str(FOLDER / "storage"), "enable": True, "skip": False, "compare": [], "compare_fail": None}
        own.update(max_time=str(SECONDS), min_time="0.0005", min_rounds=2 if SECONDS else 1)
        if REQUEST.get("cpu"):
            own["timer"] = sys.modules["pytest_benchmark.utils"].parse_timer("time.process_time")
        options.update({"benchmark_" + name: value for name, value in own.items()})
    vars(config.option).update(options)
    yield


def pytest_sessionstart() -> None:
    fixture: Any = sys.modules.get("pytest_benchmark.fixture")
    if fixture is not None:
        # It would spin for a second to find its timer's precision. A round takes 500 times this one.
        fixture.compute_timer_precision = lambda timer: 1e-6
    codspeed: Any = sys.modules.get("pytest_codspeed.plugin")
    if codspeed is not None:
        codspeed.BenchmarkFixture.__call__, codspeed.BenchmarkFixture.pedantic = time_call, time_pedantic


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_generate_machine_info() -> dict[str, Any]:
    """The usual description takes a second."""
    return {}


def has_fixture(item: Any) -> bool:
    return not FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))


def is_benchmark(item: Any) -> bool:
    """pytest-codspeed also times a whole test that has its mark. To pytest-benchmark that mark only holds options."""
    option = item.config.option
    marks_count = hasattr(option, "codspeed") and (option.codspeed or not hasattr(option, "benchmark_storage"))
    return has_fixture(item) or (marks_count and any(item.get_closest_marker(name) for name in FIXTURES))


def pytest_deselected(items: list[Any]) -> None:
    """A filter that leaves no benchmark is a mistake, and no wish to time the other tests."""
    if REQUEST["names"] is None and any(map(is_benchmark, items)):
        report(unselected=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[Any]) -> None:
    """A name leaves out the folder unless it needs it, so that two copies of a suite can lie anywhere."""
    short = {
        item.nodeid: item.nodeid.partition("::")[0].rpartition("/")[2] + "::" + item.nodeid.partition("::")[2]
        for item in items
        if is_benchmark(item)
    }
    if REQUEST["names"] is None and not items:
        report(unselected=True)
    counts = collections.Counter(short.values())
    names.update({nodeid: name if counts[name] == 1 else nodeid for nodeid, name in short.items()})
    wanted = set(names.values() if REQUEST["names"] is None else REQUEST["names"])
    items[:] = [item for item in items if names.get(item.nodeid) in wanted]
    for item in items if REQUEST["names"] is None else ():
        report(name=names[item.nodeid])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Iterator[None]:
    if not has_fixture(item):
        item.runtest = lambda: time_call(None, type(item).runtest, item)
    latest.clear()
    before = counters()
    yield
    after = counters()
    wall, cpu, own, waits, written = (after[index] - before[index] for index in range(len(after)))
    if not any("timer" in marker.kwargs for marker in item.iter_markers("benchmark")):
        latest.update(wall_ns=1e9 * wall, cpu_ns=1e9 * cpu, parallel=cpu > 1.02 * own, waits=waits, written=written)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    outcome: Any = yield
    result, name = outcome.get_result(), names[item.nodeid]
    if not result.passed:
        reason = call.excinfo.exconly(tryshort=True) if call.excinfo else str(result.longrepr)
        report(name=name, **{result.outcome: reason.partition("\n")[0][:200]})
    elif call.when == "call":
        fixture = item.funcargs.get("benchmark")
        if type(fixture).__module__.startswith("pytest_benchmark."):
            latest.update({"ns": 1e9 * fixture.stats.stats.mean} if fixture.stats else {})
        elif "ns" not in latest and fixture is not None and not type(fixture).__module__.startswith("pytest_codspeed."):
            latest["foreign"] = type(fixture).__name__
        report(name=name, **latest)


def pytest_sessionfinish(session: Any, exitstatus: int) -> None:
    """A command may run pytest several times, and must go on where none of the tests was asked for."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
