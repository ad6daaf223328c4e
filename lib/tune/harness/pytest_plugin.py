"""The pytest plug-in of `tftune gate`. It is built into the executable, and runs in the user's Python, from 3.7 on.

It runs the benchmarks that request.json names, or lists them all, and adds a line for each to report.jsonl.
"""

from __future__ import annotations

import collections
import json
import resource
import sys
import time
from pathlib import Path
from typing import Any, Iterator  # noqa: UP035

import pytest

FOLDER = Path(__file__).parent
REQUEST = json.loads((FOLDER / "request.json").read_text())
names: dict[str, str] = {}  # By pytest's id.
usage: dict[str, Any] = {}  # Of the latest test.


def report(**line: Any) -> None:
    with (FOLDER / "report.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


def counters() -> list[float]:
    io = Path("/proc/self/io")
    written = int(io.read_text().split()[3]) if io.exists() else 0
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return [time.perf_counter(), time.process_time(), time.thread_time(), waits, written]


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Iterator[None]:
    """pytest-benchmark times nothing under pytest-xdist, and would make a folder in the user's tree."""
    config.option.benchmark_storage = str(FOLDER / "storage")
    if hasattr(config.option, "numprocesses"):
        config.option.numprocesses, config.option.dist = 0, "no"
    yield


def pytest_sessionstart() -> None:
    """pytest-benchmark would spin for a second to find its timer's precision. A round takes 500 times this one."""
    fixture: Any = sys.modules.get("pytest_benchmark.fixture")
    if fixture is not None:
        fixture.compute_timer_precision = lambda timer: 1e-6


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_generate_machine_info() -> dict[str, Any]:
    """The usual description takes a second."""
    return {}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[Any]) -> None:
    """A name leaves out the folder unless it needs it, so that two copies of a suite can lie anywhere."""
    short = {
        item.nodeid: item.nodeid.partition("::")[0].rpartition("/")[2] + "::" + item.nodeid.partition("::")[2]
        for item in items
        if "benchmark" in getattr(item, "fixturenames", ())
    }
    counts = collections.Counter(short.values())
    names.update({nodeid: name if counts[name] == 1 else nodeid for nodeid, name in short.items()})
    wanted = set(names.values() if REQUEST["names"] is None else REQUEST["names"])
    items[:] = [item for item in items if names.get(item.nodeid) in wanted]
    for item in items if REQUEST["names"] is None else ():
        report(name=names[item.nodeid])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    before = counters()
    yield
    after = counters()
    wall, cpu, own, waits, written = (after[index] - before[index] for index in range(len(after)))
    usage.update(wall_ns=1e9 * wall, cpu_ns=1e9 * cpu, parallel=cpu > 1.02 * own, waits=waits, written=written)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    outcome: Any = yield
    result, name = outcome.get_result(), names[item.nodeid]
    if not result.passed:
        reason = call.excinfo.exconly(tryshort=True) if call.excinfo else str(result.longrepr)
        report(name=name, **{result.outcome: reason.partition("\n")[0][:200]})
    elif call.when == "call":
        statistics = item.funcargs["benchmark"].stats
        if not statistics:
            report(name=name, skipped="it does not call its benchmark fixture")
            return
        own_timer = any("timer" in marker.kwargs for marker in item.iter_markers("benchmark"))
        report(name=name, ns=1e9 * statistics.stats.mean, **({} if own_timer else usage))
