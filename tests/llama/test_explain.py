"""`tftune run --explain`, on small graphs in each host, and on llama-server."""

import re
import signal

import pytest
from explain_scenarios import NAP
from test_graphs import host, scenario  # noqa: F401
from test_programs import serving  # noqa: F401

# ruff: noqa: F811


class Table:
    def __init__(self, heading):
        self.title, self.seconds, self.graphs = heading[1].split(" (")[0], float(heading[2]), int(heading[3])
        self.shares = {}


def tables_in(lines):
    tables = []
    for line in lines:
        if heading := re.fullmatch(r"(.*): (\S+) s in (\d+) graphs?, \S+% of it in tftune", line):
            tables.append(Table(heading))
        elif row := re.fullmatch(r" *(\S+)% +\S+  (\w+) +(.*)", line):
            tables[-1].shares[row[3], row[2]] = float(row[1])
    return tables


@pytest.fixture
def explained(scenario):
    return lambda name, **variables: scenario(f"explain_scenarios.{name}", TFTUNE_EXPLAIN=1, **variables)


def test_it_names_each_op_and_who_ran_it_in_graphs_of_several_threads(explained, host):
    tables = tables_in(explained("layers"))
    assert [(table.title, table.graphs) for table in tables] == [
        ("prompts", 10),
        ("short prompts and parallel generation", 20),
        ("generation", 30),
    ]
    norms = ["RMS_NORM", "MUL"] if host == "whisper" else ["RMS_NORM and MUL"]
    left = ["MUL_MAT q3_K weights", "UNARY SILU", "GLU SWIGLU", *norms]
    for table in tables:
        assert set(table.shares) == {("MUL_MAT q8_0 weights", "tftune"), *((op, "ggml") for op in left)}
        assert sum(table.shares.values()) == pytest.approx(100, abs=0.5)


def test_the_last_node_counts_and_the_time_between_graphs_does_not(explained):
    said = explained("pauses")
    (table,) = tables_in(said)
    assert (table.graphs, table.shares) == (3, {("MAP_CUSTOM1", "ggml"): 100})
    assert 6 * NAP - 0.001 <= table.seconds <= float(said[1]) + 0.001


def test_the_host_can_still_abort_a_graph(explained):
    assert [table.graphs for table in tables_in(explained("aborts"))] == [2]


@pytest.mark.parametrize("host", ["newest"])
def test_a_forked_child_tells_only_of_its_own_graphs(explained):
    said = explained("forks")
    assert [table.graphs for table in tables_in(said)] == [1, 2]
    assert not any("nothing to explain" in line for line in said)


@pytest.mark.parametrize("host", ["llama"])
def test_it_says_when_there_is_nothing_to_explain(explained, scenario):
    assert explained("race_alone", formats="") == ["nothing to explain: no graph was timed"]
    for case in ("address_limit", "newer_api"):
        reason, last = scenario(case, TFTUNE_EXPLAIN=1)
        assert reason.startswith("stepping aside") and last.startswith("nothing to explain")
    assert len(scenario("one_product", TFTUNE_EXPLAIN=0)) == 1


def test_of_programs_without_ggml_only_the_command_speaks(run, build):
    said = run(build / "tftune", "run", "--explain", "--", "bash", "-c", "/bin/true; (/bin/true; :); :").said
    assert said == ["nothing to explain: the plug-in served no model in bash"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_server_explains_when_it_is_stopped(serving, build, model, stop):
    with serving((build / "tftune", "run", "--explain", "--"), "-m", model) as server:
        server.send_signal(stop)
        assert server.wait(120) == 0
    lines = [line.split("tftune: ")[-1] for line in server.log.read_text().splitlines()]
    (generation,) = (table for table in tables_in(lines) if table.title == "generation")
    assert {("MUL_MAT q4_K weights", "tftune"), ("RMS_NORM and MUL", "ggml")} <= set(generation.shares)
    assert [op for op, _ in generation.shares if " and " in op] == ["RMS_NORM and MUL"]
