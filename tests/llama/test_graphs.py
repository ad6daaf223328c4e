"""The plug-in against ggml's own kernels, in each supported ABI."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from attention_cases import Node, left_cases, served_cases

VERSIONS = {"whisper": "0.9.5", "llama": "0.12.0", "newest": "1.0.0"}


@pytest.fixture(params=VERSIONS)
def host(request):
    return request.param


@pytest.fixture
def scenario(run, hosts, build, host):
    """Runs a function of scenarios.py, and returns what tftune said."""
    linked = [line.split() for line in run("ldd", build / "libtftune-ggml-kernels.so").stdout.splitlines()]
    # A sanitizer's runtime must be the first library, and needs the C++ library to be there as it starts.
    first = [words[2] for words in linked if words[0].startswith("libasan")]
    first += [hosts / "llama/lib/libstdc++.so.6"]

    def scenario(name, *flags, preload=True, formats="all", **variables):
        return run(
            *(sys.executable, "-B", Path(__file__).with_name("scenarios.py"), hosts / host / "lib", name, *flags),
            LD_PRELOAD=":".join(map(str, first + [build / "libtftune-ggml.so"] * preload)),
            ASAN_OPTIONS="detect_leaks=0:quarantine_size_mb=0",
            TFTUNE_GGML_FORMATS=formats,
            **variables,
        ).said

    return scenario


def test_products_of_every_format(scenario, host):
    said = scenario("products")
    assert len(said) == 2 * {"whisper": 25, "llama": 27, "newest": 28}[host]
    start = f"took 1 tensor (0 MiB of bf16) from ggml {VERSIONS[host]}: 100% of the matrices' bytes"
    assert said[:2] == [
        f"{start}, 0 in place and 1 packed, with default configs",
        f"{start}, 1 in place and 0 packed, with default configs",
    ]


def test_the_race_finds_ggmls_results_in_every_format(scenario):
    assert not any("results" in line or "cannot" in line for line in scenario("products", formats=""))


def test_weights_in_place_may_be_views_and_may_change(scenario):
    assert [line.split()[1] for line in scenario("views_and_changes")] == ["1"]


@pytest.fixture
def placements(scenario, tmp_path):
    def placements(**options):
        scenario("placements", tmp_path / "places.json", **options)
        places = json.loads((tmp_path / "places.json").read_text())
        return {name: place for name, place in places.items() if place != "plain"}

    return placements


@pytest.mark.parametrize("host", ["newest"])
def test_it_copies_only_what_ggml_would_and_what_is_slow_in_place(placements):
    repacked = placements(preload=False)
    if "q4_0" not in repacked:
        pytest.skip("this ggml repacks nothing on this CPU")
    ours, locked = placements(), placements(LLAMA_ARG_MLOCK=1)
    assert set(ours.values()) == {"CPU_TFTUNE"}
    assert {"q4_0", "q4_k"} <= set(locked) <= set(repacked)
    assert {"q1_0", "q2_0"} <= set(ours) - set(locked) <= {"q1_0", "q2_0", "q5_0", "q5_k", "iq4_xs", "tq2_0"}
    assert placements(formats="q8_0") == {name: place for name, place in repacked.items() if name != "q8_0"}


def test_experts_of_every_format(scenario):
    said = scenario("experts")
    assert "is NaN" in said.pop()
    assert all(line.startswith("took 1 ") for line in said)


def test_ggml_can_read_and_write_packed_weights(scenario):
    assert sum("ggml runs GET_ROWS" in line for line in scenario("other_uses")) == 1


def test_a_product_of_no_rows_unpacks_nothing(scenario):
    assert [line.split()[0] for line in scenario("no_rows")] == ["took"]


def test_it_says_what_it_leaves(scenario):
    unknown, account = scenario("refusals", formats="Q8_0, q9")
    assert "'q9'" in unknown
    assert ": 44.5% of the matrices' bytes" in account  # 45,152 of 101,408.
    assert account.split("; ")[1:] == [
        "left q4_0: not in TFTUNE_GGML_FORMATS",
        "left q8_0: small or batched tensors",
        "left i8: tftune has no kernel",
    ]


@pytest.mark.parametrize("host", ["llama"])
@pytest.mark.parametrize("ops", ["-mul_mat, -softmax", "MUL_MAT_ID,softmax"])
def test_the_user_can_leave_products_to_ggml(scenario, ops):
    unknown, left, account = scenario("no_products", TFTUNE_GGML_OPS=ops)
    assert "softmax', which is not one of mul_mat, " in unknown
    assert left.startswith("left mul_mat") and "mul_mat_id" not in left
    assert account == "took no weights from ggml 0.12.0; left q8_0: not in TFTUNE_GGML_OPS"


def test_contexts_run_side_by_side(scenario):
    assert all(line.startswith("took ") for line in scenario("contexts"))


def test_weights_take_their_size_and_give_it_back(scenario):
    assert scenario("unloading") == []


@pytest.mark.parametrize("host", ["newest"])  # conda-forge's builds have LLVM's OpenMP, with one pool for all.
def test_loading_leaves_no_threads_behind(scenario):
    assert scenario("threads_after_loading") == []


@pytest.mark.parametrize("host", ["newest"])
def test_weights_stay_in_place_if_a_copy_would_leave_little_memory(scenario, placements):
    if "q4_0" not in placements(preload=False):
        pytest.skip("this ggml repacks nothing on this CPU")
    assert scenario("little_memory") == []


@pytest.mark.parametrize("host", ["llama"])
@pytest.mark.parametrize(
    ("case", "reason"), [("address_limit", "ulimit -v"), ("data_limit", "ulimit -d"), ("all_locked", "locks all")]
)
def test_it_steps_aside_where_addresses_are_not_free(scenario, case, reason):
    (line,) = scenario(case)
    assert line.startswith("stepping aside") and reason in line


@pytest.mark.parametrize("change", ["newer_api", "moved_table"])
def test_an_unknown_abi_is_left_alone(scenario, host, change):
    (line,) = scenario(change)
    assert line.startswith(f"stepping aside, since ggml {VERSIONS[host]} has an ABI")


def test_ggml_backend_path_loads_it_too(scenario, build):
    (line,) = scenario("one_product", "--load-backends", preload=False, GGML_BACKEND_PATH=build / "libtftune-ggml.so")
    assert line.startswith("took 1 ")


def test_a_bad_profile_means_defaults(scenario, tmp_path):
    profile = tmp_path / "profile.json"
    profile.write_text("{")
    warning, account = scenario("one_product", TFTUNE_PROFILE=profile)
    assert str(profile) in warning
    assert account.endswith("with default configs")


@pytest.mark.parametrize("host", ["llama"])
def test_a_recording_is_tuned_and_its_profile_is_used(scenario, run, build, tmp_path):
    recording, profile = tmp_path / "calls.jsonl", tmp_path / "profile.json"
    scenario("one_product", formats="", TFTUNE_RECORD=recording)
    tune = (
        build / "tftune",
        "tune",
        "--workload",
        recording,
        "--budget",
        "5s",
        "--under-load",
        "-o",
        profile,
        "--json",
    )
    (result,) = json.loads(run(*tune).stdout)["results"]
    assert (result["op"], result["shape"]["m"], result["shape"]["n"], result["count"]) == ("matmul", 3, 83, 1)
    assert scenario("one_product", TFTUNE_PROFILE=profile)[0].endswith("exact entries for 1 and neighbours' for 0")
    assert "default configs; 1 were tuned for the other storage" in scenario("no_products", TFTUNE_PROFILE=profile)[0]


def recorded_calls(recording, key=lambda problem: problem["shape"]["keys"]):
    """How many nodes the plug-in ran, by a key of their problems."""
    counts = Counter()
    for record in map(json.loads, recording.read_text().strip().splitlines() if recording.exists() else []):
        counts[key(record["problem"])] += record["count"]
    return counts


@pytest.fixture
def attention(scenario, tmp_path):
    """The cases' results with and without the plug-in, how many it ran, and its lines but that on the weights."""

    def attention(cases, **variables):
        ours, theirs, recording = tmp_path / "ours.npz", tmp_path / "theirs.npz", tmp_path / "calls.jsonl"
        scenario("attention", cases, theirs, preload=False)
        lines = scenario("attention", cases, ours, TFTUNE_RECORD=recording, **variables)
        said = [line for line in lines if not line.startswith("took no weights")]
        return dict(np.load(ours)), dict(np.load(theirs)), recorded_calls(recording).total(), said

    return attention


def test_attention_agrees_with_ggml_and_with_float64(attention, host):
    cases = served_cases(VERSIONS[host])
    ours, theirs, served, said = attention("served")
    assert (served, said) == (len(cases), ["serving attention"])
    for name, case in cases.items():
        exact = Node(case).reference()
        sizes = np.linalg.norm(exact, axis=-1)
        assert (sizes == 0).any() == case.holes, name
        # Some CPUs' kernels round to bf16. ggml rounds Q to 8 bits for a quantised cache, and may sum in f16.
        assert (np.linalg.norm(ours[name] - exact, axis=-1) <= 0.02 * sizes).all(), name
        assert (np.linalg.norm(ours[name] - theirs[name], axis=-1) <= 0.05 * sizes).all(), name


def test_other_attention_stays_with_ggml_and_each_reason_is_given_once(attention, host):
    ours, theirs, served, said = attention("left")
    assert served == 0
    assert [name for name in left_cases(VERSIONS[host]) if not np.array_equal(ours[name], theirs[name])] == []
    assert [line.removeprefix("left attention with ") for line in said] == [
        "keys of 64 f16 and values of 64 f16 to ggml: it has an input or a setting that tftune does not know",
        "keys of 64 q5_1 and values of 64 q5_1 to ggml: tftune has no kernel",
        "keys of 64 f16 and values of 64 f16 to ggml: tftune does not read this layout",
        "keys of 40 f16 and values of 40 f16 to ggml: ggml is faster for few queries",
    ]


@pytest.mark.parametrize("host", ["llama"])
@pytest.mark.parametrize(
    ("variables", "line"),
    [
        ({"TFTUNE_GGML_OPS": "-flash_attn_ext"}, "left flash_attn_ext to ggml, as TFTUNE_GGML_OPS asks"),
        ({"TFTUNE_ISA": "portable"}, "left all but the matrix products to ggml, which is faster without AVX2 or NEON"),
    ],
)
def test_attention_can_be_left_to_ggml(attention, variables, line):
    ours, theirs, served, said = attention("served", **variables)
    assert (served, said) == (0, [line])
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.parametrize("host", ["newest"])
def test_a_row_outside_the_cache_gives_nan_and_a_reason(scenario):
    assert "is NaN: attention: rows must be below" in scenario("row_outside_the_cache")[-1]


@pytest.mark.parametrize("host", ["newest"])
def test_a_growing_cache_is_recorded_by_its_rungs(scenario, tmp_path):
    scenario("growing_cache", TFTUNE_RECORD=tmp_path / "calls.jsonl")
    assert recorded_calls(tmp_path / "calls.jsonl") == {256: 12, 512: 6, 2048: 3}


def test_the_delta_net_and_long_rows_agree_with_ggml(scenario, host, tmp_path):
    recording = tmp_path / "calls.jsonl"
    scenario("other_op_scenarios.save_results", tmp_path / "theirs.npz", preload=False)
    scenario("other_op_scenarios.save_results", tmp_path / "ours.npz", TFTUNE_RECORD=recording)
    ours, theirs = (dict(np.load(tmp_path / f"{side}.npz")) for side in ("ours", "theirs"))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5 * name.startswith("delta"), rtol=0, err_msg=name)
    served = Counter(gather=1, binary=1, delta_net={"whisper": 0, "llama": 2, "newest": 3}[host])
    assert recorded_calls(recording, lambda problem: problem["op"]) == served
