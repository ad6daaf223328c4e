"""The command line as scripts written against tftune 0.1.0 use it, and the files that 0.1.0 stored.

This must pass unchanged with every later release, on any machine, however busy. So it reads JSON and exit codes, allows
further fields, and asserts no measured time and no text that is meant for people.
"""

import copy
import csv
import html
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

TFTUNE = Path(os.environ["TFTUNE_BUILD"]).resolve() / "tftune"
FILES = Path(__file__).resolve().parent / "files"
PATIENCE_SECONDS = 300

ADAM = ("--op", "adam", "--shape", "n=1Ki", "--device", "cpu", "--threads", "1")
ADAM_PROBLEM = {
    "op": "adam",
    "device": "cpu",
    "dtype": "f32",
    "shape": {"n": 1024},
    "attributes": {"state": "caller"},
    "threads": 1,
    "cache": "hot",
}
# These two name every selector of a typed problem.
NARROWING = ("--op", "gemm", "--dtype", "f32", "--attr", "b=transposed", "--device", "cpu", "--threads", "1")
GEMM = (*NARROWING, "--cache", "hot", "--shape", "m=2,n=16,k=8")
GEMM_PROBLEM = ADAM_PROBLEM | {"op": "gemm", "shape": {"m": 2, "n": 16, "k": 8}, "attributes": {"b": "transposed"}}

# In a schema a dict names members that must be there, a list gives the schema of every item, and anything else is
# what isinstance takes.
NUMBER = int | float
MEASURED = NUMBER | None
PROBLEM = {"op": str, "device": str, "dtype": str, "shape": dict, "attributes": dict, "threads": int, "cache": str}
RATIO = dict.fromkeys(("ratio", "ratio_low", "ratio_high"), NUMBER)
EVIDENCE = RATIO | {"tuned_ns": NUMBER, "default_ns": NUMBER}
CPU = (
    dict.fromkeys(("architecture", "model", "microarchitecture", "kernel_isa"), str)
    | dict.fromkeys(("packages", "numa_nodes", "physical_cores", "logical_cpus", "usable_threads", "memory_bytes"), int)
    | {"isa": [str], "quota_cpus": NUMBER, "core_kinds": [{"physical_cores": int, "logical_cpus": int}]}
    | {
        "caches": [
            dict.fromkeys(("level", "size_bytes", "line_bytes", "count", "shared_by_cpus"), int) | {"assumed": bool}
        ]
    }
)
GPU = (
    dict.fromkeys(("name", "type", "driver", "api_version", "unusable"), str)
    | dict.fromkeys(("index", "vendor_id", "device_id", "memory_bytes", "max_allocation_bytes", "subgroup_size"), int)
    | dict.fromkeys(("max_workgroup_threads", "max_workgroups", "shared_memory_bytes", "compute_units"), int)
    | dict.fromkeys(("software", "float64", "int64", "matrix_units"), bool)
)
MACHINE = {"cpu": CPU, "gpus": [GPU]}
CPU_HARDWARE = dict.fromkeys(("kind", "name", "architecture", "microarchitecture", "isa"), str) | dict.fromkeys(
    ("l1_bytes", "l2_bytes", "l3_bytes", "physical_cores", "logical_cpus"), int
)
BENCH_RESULT = (
    PROBLEM
    | RATIO
    | dict.fromkeys(("median_ns", "lower_quartile_ns", "upper_quartile_ns", "default_median_ns"), NUMBER)
    | {
        "config": dict,
        "default_config": dict,
        "source": str,
        "samples": int,
        "software": bool,
        "hardware": CPU_HARDWARE,
    }
    | {"calibration": {"ns": NUMBER, "probe": int, "revision": int, "uncertainty": NUMBER}}
)
LIMITS = dict.fromkeys(("bytes", "flops", "fraction_of_limit", "bandwidth_limit_ns", "compute_limit_ns"), NUMBER)
TUNE = {
    "format": int,
    "machine": MACHINE,
    "profile": str,
    "seconds": NUMBER,
    "speedup": NUMBER,
    "interrupted": bool,
    "notes": [str],
    "gains": [{"group": str, "speedup": NUMBER, "measured": int, "problems": int}],
    "results": [PROBLEM | {"status": str, "count": NUMBER, "resumed": bool, "tried": int, "failures": list}],
}
GATE = {
    "format": int,
    "machine": MACHINE,
    "comparable": bool,
    **dict.fromkeys(("verdict", "mode", "baseline", "candidate"), str),
    **dict.fromkeys(("threshold", "confidence", "seconds"), NUMBER),
    "results": [
        {"name": str, "verdict": str, "note": str, "blocks": int}
        | dict.fromkeys(("baseline_ns", "median_ns", "ratio", "ratio_low", "ratio_high", "resolution"), MEASURED)
    ],
}
LOOKUP = PROBLEM | {"config": dict, "source": str, "reason": str, "stale": str}
AUDITED = {"problem": dict, "config": dict, "revision": int, "evidence": EVIDENCE, "fault": str, "stale": str}
DEVICE = {"hardware": dict, "match": str, "entry_count": int}
T4 = {
    "schema_version": str,
    "results": [{"configuration": dict, "invalidity": str, "correctness": NUMBER, "measurements": list}],
}

# For each op: its devices, types, dimensions and knobs, and the values of its attributes.
TYPES = "f32 f64 i32 i64 u32 u64"
PATTERNS = "contiguous row column scalar transposed strided"
SHADER = "strategy workgroup items tile_width"
COPYING = "block stores prefetch streams threads"
WINDOW = {"window": "contiguous strided"}
INDEXED = WINDOW | {"distribution": "uniform zipf"}
OPS = {
    "adam": (
        "cpu gpu",
        "f32",
        "n tensors",
        "block prefetch unroll threads layout workgroup items",
        {"state": "caller owned"},
    ),
    "gemm": (
        "cpu",
        "f32",
        "m n k batch",
        "microkernel mc nc kc threads split prefetch",
        {"a": "plain transposed", "b": "plain transposed packed"},
    ),
    "gemm_q1": ("cpu", "f32", "m n k", "microkernel mc nc kc threads split", {}),
    "binary": (
        "cpu gpu",
        TYPES,
        "dims",
        f"{SHADER} block tile_rows threads",
        {"fn": "add sub mul div pow prelu min max", "a": PATTERNS, "b": PATTERNS},
    ),
    "permute": (
        "cpu gpu",
        f"{TYPES} f16 bf16 i8 i16 u8 u16",
        "dims",
        f"{SHADER} block_bytes run_bytes stores prefetch threads",
        {"perm": ""},
    ),
    "gather": ("cpu", TYPES, "rows width indices", COPYING, INDEXED),
    "scatter": (
        "cpu",
        TYPES,
        "rows width indices",
        "prefetch streams threads split",
        INDEXED | {"combiner": "add mul min max replace"},
    ),
    "dynamic_slice": ("cpu", TYPES, "rows width", COPYING, WINDOW),
    "dynamic_update_slice": ("cpu", TYPES, "rows width", COPYING, WINDOW),
    "layout": (
        "cpu",
        "f32",
        "dims outputs kernel stride groups heads",
        "layout",
        {"op": "", "pad": "same none", "transpose": "none a b both", "function": ""},
    ),
}

TOPOLOGY = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" {sets} allowed_cpuset="0x1" allowed_nodeset="0x1">
<info name="CPUModel" value="Imagined"/>
<object type="NUMANode" os_index="0" {sets} local_memory="8589934592"/>
<object type="Core" os_index="0" {sets}><object type="PU" os_index="0" {sets}/></object>
</object>
</topology>
""".format(sets='cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"')

# A build that knows protocol 1 and nothing more, and takes a second for every call.
OLD_WORKER = """
import json, socket
link = socket.socket(fileno=0).makefile("rw")
for line in link:
    request = json.loads(line)
    replies = {
        "hello": {"protocols": [1], "version": "0.1.0", "ops": ["adam"]},
        "suite": {"problems": [PROBLEM], "notes": []},
        "choose": {"config": {"threads": 1}},
        "open": {"shared": request.get("shared")},
        "check": {},
        "sample": {"ns": 1e9},
        "close": {},
    }
    known = [reply for name, reply in replies.items() if name in request]
    print(json.dumps(known[0] if known else {"error": "unknown request", "kind": 0}), file=link, flush=True)
"""


def stored(name):
    return json.loads((FILES / name).read_text())


def holds(whole, part):
    """Whether `whole` equals `part`, apart from further members of objects."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and holds(whole[key], part[key]) for key in part)
    return whole == part


def printing(**times):
    return "; ".join(f"echo tftune-time-ns: {name} {value}" for name, value in times.items())


class CommandTest(unittest.TestCase):
    detected = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = {
            key: value for key, value in os.environ.items() if key not in ("TFTUNE_PROFILE", "TFTUNE_RECORD")
        }
        self.environment |= {
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [TFTUNE, *map(str, arguments)], env=self.environment, cwd=self.folder, text=True, **pipes
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def tftune(self, *arguments, codes=(0,)):
        """Returns the standard output, and leaves the exit code in `self.code`."""
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
        self.code = process.returncode
        self.assertIn(self.code, codes, f"{arguments}\n{output[-2000:]}\n{errors}")
        return output

    def json_of(self, *arguments, schema, codes=(0,)):
        document = json.loads(self.tftune(*arguments, "--json", codes=codes))
        self.assert_fits(document, schema)
        return document

    def assert_fits(self, value, schema, where="the document"):
        self.assertIsInstance(value, type(schema) if isinstance(schema, dict | list) else schema, where)
        if isinstance(schema, dict):
            for key, inner in schema.items():
                self.assertIn(key, value, where)
                self.assert_fits(value[key], inner, f"{where}.{key}")
        elif isinstance(schema, list):
            for item in value:
                self.assert_fits(item, schema[0], f"{where}[]")

    def the_one(self, items, part):
        found = [item for item in items if holds(item, part)]
        self.assertEqual(len(found), 1, f"{part} in {items}")
        return found[0]

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (self.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def planned(self, *selectors):
        schema = {"notes": [str], "problems": [PROBLEM | {"count": NUMBER, "budget_seconds": NUMBER}]}
        return self.json_of("tune", "--dry-run", *selectors, schema=schema)["problems"]

    def explained(self, *arguments):
        return self.json_of("profile", "explain", *arguments, schema={"results": [LOOKUP]})["results"]

    def checked(self, *arguments, code):
        report = {"file": str, "ok": bool, "errors": [str], "devices": [DEVICE], "coverage": [LOOKUP]}
        (found,) = self.json_of("profile", "check", *arguments, schema={"profiles": [report]}, codes=(code,))[
            "profiles"
        ]
        self.assertEqual((found["ok"], not found["errors"]), (code == 0, code == 0))
        return found

    def shown(self, *files):
        report = {"file": str, "errors": [str], "devices": [DEVICE | {"entries": [AUDITED | {"unknown_op": bool}]}]}
        return self.json_of("profile", "show", *files, schema={"profiles": [report]})["profiles"]

    def gate(self, *arguments):
        """Also checks that the exit code follows from the verdict."""
        document = self.json_of("gate", *arguments, schema=GATE, codes=(0, 1, 3))
        undecided = 0 if "warn" in arguments and document["comparable"] else 3
        self.assertEqual(self.code, {"pass": 0, "regression": 1, "inconclusive": undecided}[document["verdict"]])
        return document

    def assert_was_paired(self, document, name, *also_allowed):
        """Any verdict on the speed will do."""
        (result,) = document["results"]
        self.assertEqual(result["name"], name)
        self.assertIn(result["verdict"], ("pass", "regression", "inconclusive", *also_allowed), result)

    def cpu(self):
        CommandTest.detected = self.detected or self.json_of("detect", schema=MACHINE)["cpu"]
        return self.detected

    def hardware(self):
        """This machine's CPU as a profile names it."""
        cpu = self.cpu()
        # Where a level has caches of several sizes, the one that serves the most CPUs stands for it.
        caches = sorted(cpu["caches"], key=lambda one: (one["count"] * one["shared_by_cpus"], one["size_bytes"]))
        sizes = {cache["level"]: cache["size_bytes"] for cache in caches}
        return (
            {"kind": "cpu", "name": cpu["model"], "isa": cpu["kernel_isa"]}
            | {key: cpu[key] for key in ("architecture", "microarchitecture", "physical_cores", "logical_cpus")}
            | {f"l{level}_bytes": sizes.get(level, 0) for level in (1, 2, 3)}
        )

    def write_profile(self, name, config, **problem):
        """A profile for this machine with one entry, by default for ADAM_PROBLEM."""
        evidence = {"tuned_ns": 8, "default_ns": 10, "ratio": 0.8, "ratio_low": 0.7, "ratio_high": 0.9}
        key = {field: value for field, value in (ADAM_PROBLEM | problem).items() if field != "device"}
        entry = {"problem": key, "config": config, "revision": 1, "evidence": evidence}
        return self.write(name, {"format": 1, "devices": [{"hardware": self.hardware(), "entries": [entry]}]})

    def write_spec(self, **changes):
        """A program that reports its own times, of which tile=4 has the least among the legal and right ones."""
        self.write("run.sh", '[ "$1" = 5 ] && exit 9\n[ -e "$2/built" ] && echo tftune-time-ns: $((1200 / $1))\n')
        spec = {
            "name": "toy",
            "description": "A program of the user's own",
            "knobs": {"tile": [1, 4, 5, 6, 100]},
            "default": {"tile": 1},
            "constraints": ["tile <= n and tile != 0"],
            "shapes": [{"n": 8}],
            "sources": ["run.sh"],
            "build": ["touch", "{dir}/built"],
            "run": ["sh", "run.sh", "{tile}", "{dir}", "{n}", "{threads}"],
            "check": ["test", "{tile}", "!=", "6"],
            "illegal_exit_code": 9,
            "timeout_seconds": PATIENCE_SECONDS,
        }
        return ("--spec", self.write("spec.json", spec | changes), "--threads", "1")

    def write_model(self):
        """A model of one linear layer, with 16 outputs and 8 inputs."""
        tensors = {"layers.0.up.weight": {"dtype": "F32", "shape": [16, 8], "data_offsets": [0, 512]}}
        header = json.dumps(tensors).encode()
        self.write("model/model.safetensors", struct.pack("<Q", len(header)) + header + bytes(512))
        return (
            "--model",
            "model",
            "--batch",
            "2",
            "--for",
            "training",
            "--op",
            "gemm",
            "--threads",
            "1",
            "--cache",
            "hot",
        )

    def write_recording(self):
        return ("--workload", self.write("calls.jsonl", json.dumps({"count": 3, "problem": GEMM_PROBLEM}) + "\n"))

    def page_of(self, document):
        self.tftune("report", self.write("input.json", document))
        return html.unescape((self.folder / "report.html").read_text())


class Basics(CommandTest):
    def test_version_and_help(self):
        self.assertRegex(self.tftune("--version"), r"\d+\.\d+\.\d+")
        commands = ["", "detect", "ops", "bench", "tune", "gate", "layout", "report", "worker", "profile"]
        commands += [f"profile {name}" for name in ("show", "check", "explain", "diff", "merge", "extract")]
        for command in commands:
            for flag in ("-h", "--help"):
                self.assertTrue(self.tftune(*command.split(), flag))

    def test_installed_shell_completion_gets_its_words(self):
        self.assertIn("detect", self.tftune("complete", "det").split())
        self.assertIn("adam", self.tftune("complete", "bench", "--op", "").split())

    def test_bad_usage_and_input_exit_with_2(self):
        other = self.write("other.json", "no profile")
        for arguments in (
            ("no-such-command",),
            ("detect", "--no-such-flag"),
            ("ops", "no_such_op"),
            ("bench", *ADAM, "--profile", other),
            ("bench", *ADAM, "--config", "no_such_knob=1"),
            ("tune", *ADAM, "-o", other),
            ("tune", "--op", "adam", "--shape", "n=many"),
            ("gate", *ADAM),
            ("profile", "check", other),
            ("layout", other),
            ("report", other),
            ("report", FILES / "gate.json", "-o", f"{other}/report.html"),
        ):
            self.tftune(*arguments, codes=(2,))
        self.assertEqual((self.folder / other).read_text(), "no profile")

    def test_a_missing_gpu_exits_with_4(self):
        self.tftune("bench", "--op", "binary", "--shape", "n=16", "--device", "gpu:63", codes=(4,))

    def test_detect(self):
        self.assertTrue(self.tftune("detect"))
        reading = {"name": str, "device": str, "threads": int, "unit": str, "value": NUMBER}
        schema = MACHINE | {"defaults": [PROBLEM | {"config": dict}], "measured": [reading]}
        machine = self.json_of("detect", "--measure", schema=schema)
        self.assertTrue(machine["defaults"] and machine["measured"] and machine["cpu"]["caches"])
        self.environment["TFTUNE_ISA"] = "portable"
        self.assertEqual(self.json_of("detect", schema=MACHINE)["cpu"]["kernel_isa"], "portable")

    def test_detect_describes_another_machine(self):
        topology = ("detect", "--topology", self.write("topology.xml", TOPOLOGY))
        cpu = self.json_of(*topology, schema=MACHINE)["cpu"]
        self.assertEqual((cpu["model"], cpu["logical_cpus"], cpu["kernel_isa"]), ("Imagined", 1, "portable"))
        for isa in ("portable", "neon", "avx2", "avx512"):
            self.assertEqual(self.json_of(*topology, "--isa", isa, schema=MACHINE)["cpu"]["kernel_isa"], isa)

    def test_ops_keep_their_devices_types_dimensions_attributes_and_knobs(self):
        named = {"name": str, "meaning": str}
        lists = {"devices": [str], "dtypes": [str], "dimensions": [named], "knobs": [named], "attributes": [named]}
        schema = {"ops": [{"name": str, "summary": str, "revision": int} | lists]}
        listed = self.json_of("ops", schema=schema)["ops"]
        for name, (devices, dtypes, dimensions, knobs, attributes) in OPS.items():
            op = self.the_one(listed, {"name": name})
            self.assertEqual(self.json_of("ops", name, schema=schema)["ops"], [op])
            self.assertLessEqual(set(devices.split()), set(op["devices"]))
            self.assertLessEqual(set(dtypes.split()), set(op["dtypes"]))
            self.assertLessEqual(set(dimensions.split()), {one["name"] for one in op["dimensions"]})
            self.assertLessEqual(set(knobs.split()), {one["name"] for one in op["knobs"]})
            for attribute, values in attributes.items():
                found = self.the_one(op["attributes"], {"name": attribute})
                self.assertLessEqual(set(values.split()), set(found.get("values", [])))
        self.assertTrue(self.tftune("ops"))


class Selectors(CommandTest):
    def test_typed_problems(self):
        self.the_one(self.planned(*GEMM), GEMM_PROBLEM)
        self.the_one(self.planned(*NARROWING, "--shape=m=2,n=16,k=8", "--cache=cold"), GEMM_PROBLEM | {"cache": "cold"})
        sizes = {"n=2Ki": 2048, "n=2K": 2000, "n=1Mi": 1 << 20, "n=1M": 10**6}
        problems = self.planned("--op=adam", "--device=cpu", "--threads=1,1", *(f"--shape={size}" for size in sizes))
        self.assertEqual({problem["shape"]["n"] for problem in problems}, set(sizes.values()))
        for ops in (("--op", "adam,gemm"), ("--op", "adam", "--op", "gemm")):
            self.assertEqual({problem["op"] for problem in self.planned(*ops)}, {"adam", "gemm"})

    def test_every_op_takes_its_documented_spelling(self):
        for op, shape, *attributes in (
            ("adam", "n=64,tensors=2", "state=owned"),
            ("gemm", "m=2,n=4,k=8,batch=2", "a=transposed", "b=plain"),
            ("gemm_q1", "m=1,n=4,k=128"),
            ("binary", "dims=8x8", "b=transposed", "fn=mul"),
            ("binary", "n=64"),
            ("permute", "dims=2x3x4x5", "perm=NCHW:NHWC"),
            ("permute", "dims=2x3x4x5", "perm=0231"),
            ("gather", "rows=8,width=4,indices=2", "distribution=zipf"),
            ("scatter", "rows=8,width=4,indices=2", "combiner=max"),
            ("dynamic_slice", "rows=8,width=4", "window=strided"),
            ("dynamic_update_slice", "rows=8,width=4"),
            ("layout", "dims=1x8x4x4", "op=elementwise", "function=bias"),
        ):
            given = (f"--attr={attribute}" for attribute in attributes)
            (problem,) = self.planned("--op", op, "--shape", shape, "--device", "cpu", *given)
            self.assertEqual(problem["op"], op)

    def test_budgets_and_shards(self):
        for budget, seconds in (("500ms", 0.5), ("30s", 30), ("5m", 300), ("1h", 3600)):
            (problem,) = self.planned(*ADAM, "--budget", budget)
            self.assertTrue(seconds / 2 <= problem["budget_seconds"] <= seconds, problem)
        selectors = (*ADAM, "--shape", "n=16", "--shape", "n=64")
        shards = [self.planned(*selectors, "--shard", f"{part}/2") for part in (1, 2)]
        self.assertTrue(all(shards))
        self.assertEqual(sorted(problem["shape"]["n"] for shard in shards for problem in shard), [16, 64, 1024])

    def test_each_kind_of_model_file(self):
        self.the_one(self.planned(*self.write_model()), GEMM_PROBLEM)
        index = {"weight_map": {"layers.0.up.weight": "model.safetensors"}}
        name = b"blk.0.ffn_up.weight"
        gguf = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, len(name)) + name + struct.pack("<IQQIQ", 2, 8, 16, 0, 0)
        config = {"model_type": "llama", "hidden_size": 8, "intermediate_size": 16, "vocab_size": 32}
        for model in (
            "model/model.safetensors",
            self.write("model/model.safetensors.index.json", index),
            self.write("model.gguf", gguf.ljust(96, b"\0") + bytes(512)),
            self.write("config.json", config | {"num_hidden_layers": 1, "num_attention_heads": 2}),
        ):
            problems = self.planned("--model", model, "--batch", "1,2", "--for", "inference", "--device", "cpu")
            for rows in (1, 2):
                layer = {"op": "gemm", "shape": {"m": rows, "n": 16, "k": 8}, "attributes": {"b": "packed"}}
                self.the_one(problems, layer | {"cache": "cold"})
            self.assertNotIn("adam", {problem["op"] for problem in problems})
            self.assertIn("adam", {problem["op"] for problem in self.planned("--model", model)})

    def test_profile_commands_and_the_gate_take_every_selector(self):
        profile = self.write_profile("profile.json", {"threads": 1})
        toy = {"op": "user:toy", "shape": {"n": 8}}
        for selectors, problem in (
            (GEMM, GEMM_PROBLEM),
            (self.write_model(), GEMM_PROBLEM),
            (self.write_recording(), GEMM_PROBLEM),
            (self.write_spec(), toy),
        ):
            self.the_one(self.explained(profile, *selectors), problem | {"source": "default"})
            self.the_one(self.checked(profile, *selectors, code=1)["coverage"], problem | {"source": "default"})
            (result,) = self.gate("--baseline-profile", profile, "--profile", profile, *selectors)["results"]
            self.assertEqual(result["verdict"], "pass")


class Bench(CommandTest):
    def bench(self, *arguments, fields):
        schema = {"format": int, "machine": MACHINE, "results": [BENCH_RESULT | fields]}
        return self.json_of("bench", *arguments, schema=schema)

    def test_a_sweep_with_a_profile_and_a_config(self):
        profile = self.write_profile("profile.json", {"block": 528})
        sweep = {"advice": [str], "sweep": [{"config": dict, "median_ns": NUMBER, "ratio": NUMBER}]}
        options = ("--profile", profile, "--config", "unroll=4,threads=1", "--sweep", "--t4", "t4.json")
        document = self.bench(*ADAM, "--dtype", "f32", "--attr", "state=caller", *options, fields=LIMITS | sweep)
        chosen = {"config": {"block": 528, "unroll": 4, "threads": 1}}
        result = self.the_one(document["results"], ADAM_PROBLEM | chosen | {"source": "override"})
        self.the_one(result["sweep"], {"config": result["config"]})
        self.assert_fits(self.read("t4.json"), T4)
        tried = self.the_one(self.read("t4.json")["results"], {"configuration": result["config"], "correctness": 1})
        self.the_one(tried["measurements"], {"name": "time", "unit": "ms"})

    def test_a_model_whose_results_then_serve_as_a_baseline(self):
        document = self.bench(*self.write_model(), fields=LIMITS)
        self.the_one(document["results"], GEMM_PROBLEM)
        gated = self.gate("--baseline", self.write("saved.json", document), *NARROWING, "--budget", "500ms")
        self.assertEqual(gated["mode"], "results")
        self.assert_was_paired(gated, "gemm m=2,n=16,k=8 b=transposed cpu x1")
        self.assertIn("gemm", self.page_of(document))

    def test_a_recording(self):
        self.the_one(self.bench(*self.write_recording(), fields=LIMITS)["results"], GEMM_PROBLEM)

    def test_a_spec(self):
        results = self.bench(*self.write_spec(), "--config", "tile=4", fields={})["results"]
        self.the_one(results, {"op": "user:toy", "config": {"tile": 4}, "median_ns": 300, "default_median_ns": 1200})

    def test_a_wrong_config_exits_with_1(self):
        self.tftune("bench", *self.write_spec(), "--config", "tile=6", codes=(1,))


class Tune(CommandTest):
    def tune(self, *arguments):
        """A slow or busy machine may finish nothing, which is exit code 3."""
        document = self.json_of("tune", *arguments, schema=TUNE, codes=(0, 3))
        for result in document["results"]:
            self.assertNotEqual(result["status"], "failed", result)
            if result["status"] in ("tuned", "default"):
                self.assert_fits(result, EVIDENCE | {"config": dict})
        return document

    def skip_unless_stored(self, name):
        if not (self.folder / name).exists() or not any(device["entries"] for device in self.read(name)["devices"]):
            self.skipTest("nothing was stored, which is allowed on a busy machine")

    def test_a_built_in_op(self):
        document = self.tune(*GEMM, "--budget", "500ms", "-o", "profile.json")
        result = self.the_one(document["results"], GEMM_PROBLEM)
        self.assertIn("gemm", self.page_of(document))
        self.skip_unless_stored("profile.json")
        self.the_one(self.explained("profile.json", *GEMM), {"source": "exact", "config": result["config"]})

    def test_a_model_and_a_recording(self):
        for selectors in (self.write_model(), self.write_recording()):
            document = self.tune(*selectors, "--budget", "300ms", "--output", "profile.json")
            self.the_one(document["results"], GEMM_PROBLEM)
            self.assertTrue(document["gains"] or document["results"][0]["status"] not in ("tuned", "default"))

    def test_a_spec(self):
        spec = self.write_spec()
        document = self.tune(*spec, "--budget", "8s", "-o", "profile.json", "--t4", "t4.json")
        self.the_one(document["results"], {"op": "user:toy", "shape": {"n": 8}})
        self.skip_unless_stored("profile.json")
        self.the_one(
            document["results"], {"status": "tuned", "config": {"tile": 4}, "tuned_ns": 300, "default_ns": 1200}
        )
        self.the_one(self.explained("profile.json", *spec), {"source": "exact", "config": {"tile": 4}})
        self.assert_fits(self.read("t4.json"), T4)
        tried = {one["configuration"]["tile"]: one["invalidity"] for one in self.read("t4.json")["results"]}
        self.assertEqual(tried, {1: "correct", 4: "correct", 5: "constraints", 6: "correctness"})

    def test_a_spec_of_which_no_config_works_exits_with_2(self):
        self.tftune("tune", *self.write_spec(run=["false"]), "-o", "profile.json", codes=(2,))

    def test_a_shard_without_problems_writes_a_profile_without_entries(self):
        outputs = {"a.json": ("-o", "a.json"), "b.json": ("--output", "b.json"), "config/tftune/profile.json": ()}
        for name, option in outputs.items():
            self.tftune("tune", *ADAM, "--shard", "2/2", *option)
            self.assertFalse([entry for device in self.read(name)["devices"] for entry in device["entries"]])

    def test_a_budget_that_ends_first_exits_with_3(self):
        arguments = ("--op", "gemm", "--shape", "m=512,n=512,k=512", "--budget", "1ms", "-o", "profile.json")
        self.the_one(self.json_of("tune", *arguments, schema=TUNE, codes=(3,))["results"], {"status": "unreached"})

    def test_an_interruption_exits_with_130(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            spec = self.write_spec(run=["sh", "-c", f"touch started{number}; sleep 0.1"])
            process = self.start("tune", *spec, "-o", f"profile{number}.json", "--json")
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (self.folder / f"started{number}").exists():
                self.assertIsNone(process.poll())
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.01)
            process.send_signal(number)
            output, errors = process.communicate(timeout=PATIENCE_SECONDS)
            self.assertEqual(process.returncode, 130, errors)
            self.assertTrue(json.loads(output)["interrupted"])


class Gate(CommandTest):
    def verdicts(self, baseline, candidate, *options):
        document = self.gate("--baseline-cmd", baseline, "--cmd", candidate, *options)
        self.assertEqual((document["mode"], document["baseline"], document["candidate"]), ("cmd", baseline, candidate))
        return document["verdict"], {result["name"]: result["verdict"] for result in document["results"]}

    def test_verdicts_on_commands(self):
        old = printing(a=100, b=100, c=100)
        found = self.verdicts(
            old, printing(a=120, d=1), "--threshold", "25%", "--allow-missing", "b", "--allow-missing=c"
        )
        self.assertEqual(found, ("pass", {"a": "pass", "b": "removed", "c": "removed", "d": "new"}))
        found = self.verdicts(old, printing(a=120, b=100), "--threshold", "0.1")
        self.assertEqual(found, ("regression", {"a": "regression", "b": "pass", "c": "missing"}))
        verdict, results = self.verdicts("true", "false")
        self.assertEqual((verdict, list(results.values())), ("regression", ["wrong"]))
        verdict, results = self.verdicts("false", "true", "--on-inconclusive", "warn")
        self.assertEqual((self.code, list(results.values())), (3, ["unmeasured"]))

    def test_a_budget_that_ends_first_is_inconclusive(self):
        slow = f"sleep 0.05; {printing(a=100)}"
        for choice in ("fail", "warn"):
            verdict, _ = self.verdicts(slow, slow, "--budget", "400ms", "--on-inconclusive", choice)
            self.assertEqual(verdict, "inconclusive")

    def test_every_output_format(self):
        formats = ("json", "markdown", "junit", "csv", "gbench", "gbench-baseline", "customSmallerIsBetter")
        outputs = [word for name in formats for word in ("--out", f"{name}={name}.out")]
        self.tftune("gate", "--baseline-cmd", printing(parse=100), "--cmd", printing(parse=120), *outputs, codes=(1,))
        self.assert_fits(self.read("json.out"), GATE)
        self.assertEqual(self.read("json.out")["threshold"], 0.05)
        result = self.the_one(self.read("json.out")["results"], {"name": "parse", "verdict": "regression"})
        for field, expected in (("baseline_ns", 100), ("median_ns", 120), ("ratio", 1.2)):
            self.assertAlmostEqual(result[field], expected)
        self.assertIn("parse", (self.folder / "markdown.out").read_text())
        self.assertIsNotNone(ElementTree.parse(self.folder / "junit.out").find(".//testcase[@name='parse']/failure"))
        header, row = csv.reader((self.folder / "csv.out").read_text().splitlines())
        columns = ["name", "verdict", "ratio", "ratio_low", "ratio_high", "baseline_ns", "median_ns", "blocks", "note"]
        self.assertEqual((header[: len(columns)], row[:2]), (columns, ["parse", "regression"]))
        for name, nanoseconds in (("gbench", 120), ("gbench-baseline", 100)):
            first = self.read(f"{name}.out")["benchmarks"][0]
            self.assertEqual((first["name"], first["time_unit"]), ("parse", "ns"))
            self.assertAlmostEqual(first["real_time"], nanoseconds)
            self.assertAlmostEqual(first["cpu_time"], nanoseconds)
        entry = self.the_one(self.read("customSmallerIsBetter.out"), {"name": "parse", "unit": "ns"})
        self.assertAlmostEqual(entry["value"], 120)

    def test_two_profiles(self):
        old, new = (self.write_profile(f"{block}.json", {"block": block}) for block in (512, 1024))
        document = self.gate("--baseline-profile", old, "--profile", new, "--budget", "500ms")
        self.assertEqual(document["mode"], "profile")
        self.assert_was_paired(document, "adam n=1024 cpu x1")

    def test_two_builds(self):
        profile = self.write_profile("profile.json", {"block": 512})
        document = self.gate("--baseline-exe", TFTUNE, "--exe", TFTUNE, "--profile", profile, *ADAM, "--budget", "1s")
        self.assertEqual(document["mode"], "exe")
        self.assert_was_paired(document, "adam n=1024 cpu x1")

    def test_a_build_that_speaks_only_the_first_protocol_serves_as_a_baseline(self):
        self.write("worker.py", f"PROBLEM = {ADAM_PROBLEM!r}\n{OLD_WORKER}")
        old = self.folder / self.write("old", f"#!/bin/sh\nexec '{sys.executable}' '{self.folder}/worker.py'\n")
        old.chmod(0o755)
        (result,) = self.gate("--baseline-exe", old, *ADAM)["results"]
        self.assertEqual(result["verdict"], "pass", result)
        self.assertAlmostEqual(result["baseline_ns"] / 1e9, 1)


class Profiles(CommandTest):
    def test_check_and_explain(self):
        profile = self.write_profile("profile.json", {"block": 528})
        near = ("--op", "adam", "--shape", "n=2000", "--device", "cpu", "--threads", "1")
        self.the_one(self.explained(profile, *ADAM), {"source": "exact", "config": {"block": 528}})
        self.the_one(self.explained(profile, *near), {"source": "default"})
        self.checked(profile, code=0)
        self.checked(profile, *ADAM, "--exact", code=0)
        self.checked(profile, *near, code=0)
        self.checked(profile, *near, "--exact", code=1)
        self.assertTrue(self.checked(profile, "--covers", code=1)["coverage"])
        self.checked(self.write_profile("illegal.json", {"block": -1}), code=1)
        self.checked(self.write("empty.json", {"format": 1, "devices": []}), code=1)
        for command in ("show", "check", "explain"):
            self.assertTrue(self.tftune("profile", command, profile))

    def test_the_environment_names_the_profile(self):
        self.write_profile("config/tftune/profile.json", {"block": 528})
        self.the_one(self.explained(*ADAM), {"config": {"block": 528}})
        self.environment["TFTUNE_PROFILE"] = self.write_profile("named.json", {"block": 544})
        self.the_one(self.explained(*ADAM), {"config": {"block": 544}})
        self.checked(code=0)
        for devices in (self.shown()[0]["devices"], json.loads(self.tftune("profile", "extract"))["devices"]):
            self.the_one(devices[0]["entries"], {"config": {"block": 544}})

    def test_diff(self):
        old = self.write_profile("old.json", {"block": 528})
        updated = self.read(old)
        updated["devices"][0]["entries"][0]["evidence"]["tuned_ns"] = 7
        entry = {"change": str, "old": dict | None, "new": dict | None}
        device = {"change": str, "hardware": dict, "fields": list, "same_entries": int, "entries": [entry]}
        schema = {"same": bool, "fields": list, "devices": [device]}
        for new, changes in (
            (self.write_profile("changed.json", {"block": 544}), ["changed"]),
            (self.write_profile("moved.json", {"block": 528}, shape={"n": 16}), ["added", "removed"]),
            (self.write("updated.json", updated), ["updated"]),
        ):
            found = self.json_of("profile", "diff", old, new, schema=schema)
            self.assertFalse(found["same"])
            self.assertEqual(sorted(one["change"] for one in found["devices"][0]["entries"]), changes)
            self.tftune("profile", "diff", old, new, "--exit-code", codes=(1,))
        self.assertTrue(self.json_of("profile", "diff", old, old, "--exit-code", schema=schema)["same"])

    def test_merge(self):
        first, second = (self.write_profile(f"{size}.json", {"block": 528}, shape={"n": size}) for size in (16, 64))
        merged = self.tftune("profile", "merge", first, second)
        self.assertEqual(merged, self.tftune("profile", "merge", second, first, second))
        self.assertEqual(len(json.loads(merged)["devices"][0]["entries"]), 2)
        self.tftune("profile", "merge", first, "-o", "fleet.json")
        self.tftune("profile", "merge", second, "--output", "fleet.json")
        self.assertEqual(self.read("fleet.json"), json.loads(merged))
        self.assertEqual([profile["file"] for profile in self.shown(first, second)], [first, second])

    def test_extract(self):
        profile, machine = FILES / "profile.json", FILES / "machine.json"
        for options, kinds in (
            (("--name", "llvmpipe", "-o"), ["gpu"]),
            (("--name", "GenuineIntel", "--name", "llvmpipe", "--output"), ["cpu", "gpu"]),
            (("--machine", FILES / "bench.json", "--machine", FILES / "gate.json", "-o"), ["cpu"]),
            (("--machine", machine, "-o"), ["cpu", "gpu"]),
        ):
            self.tftune("profile", "extract", profile, *options, "part.json")
            self.assertEqual(sorted(device["hardware"]["kind"] for device in self.read("part.json")["devices"]), kinds)
        self.tftune("profile", "extract", profile, "--name", "no such device", codes=(2,))


class LayoutAndReport(CommandTest):
    def test_layout(self):
        # These ops run on tftune's own kernels, which every build has.
        ops = [
            {"op": "matmul", "outputs": 4, "transpose": "b", "name": "up"},
            {"op": "elementwise", "function": "bias"},
        ]
        network = {"description": "", "dims": [2, 3, 8], "input_layout": "BSF", "output_layout": "SBF", "ops": ops}
        conversion = {"before": int, "from": str, "to": str, "predicted_ns": NUMBER}
        plan = {
            "name": str,
            "layouts": [str],
            "conversions": [conversion],
            "predicted_ns": NUMBER,
            "measured_ns": NUMBER,
        }
        op = {"name": str, "attributes": dict, "shape": dict, "layout": str, "times_ns": {"BSF": NUMBER, "SBF": NUMBER}}
        schema = {"threads": int, "kernels": [str], "ops": [op], "plans": [plan | RATIO]}
        options = ("--threads", "1", "--profile", self.write_profile("profile.json", {}), "--budget", "200ms")
        document = self.json_of("layout", self.write("network.json", network), *options, schema=schema)
        self.assertEqual((document["threads"], len(document["ops"]), document["ops"][0]["name"]), (1, 2, "up"))
        planned = self.the_one(document["plans"], {"name": "planned"})
        self.assertEqual(planned["layouts"], [one["layout"] for one in document["ops"]])
        self.assertTrue(planned["conversions"])

    def test_report(self):
        files = [FILES / f"{name}.json" for name in ("profile", "bench", "gate", "machine")]
        for flag in ("-o", "--output"):
            self.tftune("report", *files, flag, f"page{flag}.html", "--title", "A title of my own")
            self.assertIn("A title of my own", (self.folder / f"page{flag}.html").read_text())


class Worker(CommandTest):
    def setUp(self):
        super().setUp()
        self.memory = os.memfd_create("shared")
        self.addCleanup(os.close, self.memory)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, self.memory, 3)]
            self.process = os.posix_spawn(TFTUNE, [TFTUNE, "worker"], self.environment, file_actions=actions)
            ours.settimeout(PATIENCE_SECONDS)
            self.link = ours.makefile("rw")

    def tearDown(self):
        self.link.close()
        self.assertEqual(os.waitpid(self.process, 0)[1], 0)

    def ask(self, request, schema):
        print(json.dumps(request | {"an_unknown_member": 1}), file=self.link, flush=True)
        reply = json.loads(self.link.readline())
        self.assertEqual("error" in reply, "error" in schema, reply)
        self.assert_fits(reply, schema)
        return reply

    def hello(self, profile=""):
        return self.ask({"hello": True, "profile": profile}, {"protocols": [int], "version": str, "ops": [str]})

    def test_hello_and_the_suite(self):
        reply = self.hello()
        self.assertIn(1, reply["protocols"])
        self.assertLessEqual(set(OPS), set(reply["ops"]))
        schema = {"problems": [PROBLEM], "notes": [str]}
        empty = {"ops": [], "dtype": "", "attributes": {}, "device": "", "threads": [], "cache": ""}
        self.assertLessEqual({"adam", "gemm"}, {one["op"] for one in self.ask({"suite": empty}, schema)["problems"]})
        wanted = {"dtype": "f32", "attributes": {"b": "packed"}, "device": "cpu", "cache": "cold"}
        problems = self.ask({"suite": wanted | {"ops": ["gemm"], "threads": [1]}}, schema)["problems"]
        self.assertTrue(problems)
        for problem in problems:
            self.assertTrue(holds(problem, wanted | {"op": "gemm", "threads": 1}), problem)

    def test_a_problem_is_chosen_for_opened_checked_sampled_and_closed(self):
        self.hello(str(self.folder / self.write_profile("profile.json", {"block": 528})))
        self.assertEqual(self.ask({"choose": ADAM_PROBLEM}, {"config": dict})["config"]["block"], 528)
        table = {"another_builds": {"offset": 0, "bytes": 64}}
        for problem in (ADAM_PROBLEM, GEMM_PROBLEM | {"attributes": {"a": "plain", "b": "transposed"}}):
            config = self.ask({"choose": problem}, {"config": dict})["config"]
            shared = self.ask({"open": problem, "parts": [], "shared": table}, {"shared": dict})["shared"]
            self.assertTrue(holds(shared, table) and len(shared) > len(table), shared)
            end = 0
            for array in sorted(shared.values(), key=lambda array: array["offset"]):
                self.assertGreaterEqual(array["offset"], end)
                end = array["offset"] + array["bytes"]
            self.assertGreaterEqual(os.fstat(self.memory).st_size, end)
            self.assertNotIn("fault", self.ask({"check": config}, {}))
            request = {"sample": config, "seconds": 0.001, "cpu": min(os.sched_getaffinity(0))}
            self.assertGreater(self.ask(request, {"ns": NUMBER})["ns"], 0)
            self.ask({"close": True}, {})
            self.assertEqual(
                self.ask({"open": problem, "parts": [], "shared": shared}, {"shared": dict})["shared"], shared
            )
            self.ask({"close": True}, {})

    def test_failures_have_their_kinds_and_the_worker_goes_on(self):
        self.hello()
        for request, kind in (
            ({"choose": ADAM_PROBLEM | {"op": "no_such_op"}}, 0),
            ({"check": {}}, 0),
            ({"choose": ADAM_PROBLEM | {"device": "gpu:63"}}, 2),
        ):
            self.assertEqual(self.ask(request, {"error": str, "kind": int})["kind"], kind)
        self.assertTrue(self.ask({"choose": ADAM_PROBLEM}, {"config": dict})["config"])


class StoredFiles(CommandTest):
    def assert_has_every_entry(self, devices):
        self.assertEqual(len(devices), len(stored("profile.json")["devices"]))
        for device in stored("profile.json")["devices"]:
            entries = self.the_one(devices, {"hardware": device["hardware"]})["entries"]
            self.assertEqual(len(entries), len(device["entries"]))
            for entry in device["entries"]:
                self.assertFalse(self.the_one(entries, entry).get("fault"))

    def assert_each_is_drawn(self, document, items_of):
        """Whatever the page's wording, an item is on it if leaving that item out changes it."""
        page = self.page_of(document)
        self.assertTrue(items_of(document))
        for index, item in enumerate(items_of(document)):
            smaller = copy.deepcopy(document)
            del items_of(smaller)[index]
            self.assertTrue(self.page_of(smaller) != page, f"the report leaves out {item}")

    def test_the_profile_is_shown_whole(self):
        (profile,) = self.shown(FILES / "profile.json")
        self.assert_has_every_entry(profile["devices"])

    def test_the_profile_survives_merging_and_extracting(self):
        file = FILES / "profile.json"
        for command in (("merge", file), ("merge", file, file), ("extract", file, "--machine", FILES / "machine.json")):
            result = self.write("result.json", self.tftune("profile", *command))
            self.assert_has_every_entry(self.read(result)["devices"])
            self.tftune("profile", "diff", file, result, "--exit-code")

    def test_the_profile_survives_being_tuned_into(self):
        profile = self.write("profile.json", (FILES / "profile.json").read_bytes())
        self.tftune("tune", *ADAM, "--budget", "300ms", "-o", profile, codes=(0, 3))
        for device in stored("profile.json")["devices"]:
            entries = self.the_one(self.read(profile)["devices"], {"hardware": device["hardware"]})["entries"]
            for entry in device["entries"]:
                self.the_one(entries, entry)

    def test_every_entry_serves_the_stored_machine(self):
        arguments = (FILES / "profile.json", "--machine", FILES / "machine.json")
        devices = self.checked(*arguments, code=0)["devices"]
        self.assert_has_every_entry(devices)
        self.assertEqual({device["match"] for device in devices}, {"exact"})
        listed = self.explained(*arguments)
        for device in stored("profile.json")["devices"]:
            name = {"cpu": "cpu", "gpu": "gpu:0"}[device["hardware"]["kind"]]
            for entry in device["entries"]:
                problem = entry["problem"] | {"device": name}
                served = problem | {"source": "exact", "config": entry["config"], "evidence": entry["evidence"]}
                self.the_one(listed, served)
                if not problem["op"].startswith("user:"):
                    selectors = [f"--{key}={problem[key]}" for key in ("op", "device", "dtype", "threads", "cache")]
                    selectors += [f"--attr={key}={value}" for key, value in problem["attributes"].items()]
                    shape = ",".join(f"{key}={value}" for key, value in problem["shape"].items())
                    self.the_one(self.explained(*arguments, *selectors, "--shape", shape), served)

    def test_every_entry_is_in_the_report(self):
        profile = stored("profile.json")
        page = self.page_of(profile)
        for index, device in enumerate(profile["devices"]):
            self.assertIn(device["hardware"]["name"], page)
            self.assert_each_is_drawn(profile, lambda document, index=index: document["devices"][index]["entries"])

    def test_every_recorded_problem_and_count_is_planned(self):
        text = (FILES / "calls.jsonl").read_text()
        counts = Counter()
        for line in map(json.loads, text.splitlines()):
            counts[json.dumps(line["problem"])] += line["count"]
        usable = self.cpu()["usable_threads"]
        judged = self.explained(
            FILES / "profile.json", "--machine", FILES / "machine.json", "--workload", FILES / "calls.jsonl"
        )
        for file, times in ((FILES / "calls.jsonl", 1), (self.write("thrice.jsonl", text * 3), 3)):
            problems = self.planned("--workload", file)
            self.assertEqual(len(problems), len(counts))
            for key, count in counts.items():
                problem = json.loads(key)
                self.the_one(judged, problem)
                self.the_one(problems, problem | {"threads": min(problem["threads"], usable), "count": times * count})

    def test_every_saved_result_is_gated(self):
        self.assertEqual(len(stored("bench.json")["results"]), 1)
        # It is listed as unmeasured on other hardware, and by a release with other calibration kernels.
        document = self.gate("--baseline", FILES / "bench.json", "--budget", "500ms")
        self.assert_was_paired(document, "adam n=64Ki cpu x2", "unmeasured")

        # These are the same results as if they had been saved here, so that their calibration is read on any machine.
        saved = stored("bench.json")
        saved["machine"]["cpu"] = self.cpu()
        saved["results"][0] |= {"hardware": self.hardware(), "threads": 1}
        document = self.gate("--baseline", self.write("here.json", saved), "--budget", "500ms")
        self.assert_was_paired(document, "adam n=64Ki cpu x1", "unmeasured")

    def test_every_saved_result_and_its_sweep_is_in_the_report(self):
        bench = stored("bench.json")
        self.assertIn(bench["machine"]["cpu"]["model"], self.page_of(bench))
        self.assert_each_is_drawn(bench, lambda document: document["results"])
        self.assert_each_is_drawn(bench, lambda document: document["results"][0]["sweep"])

    def test_the_gates_result_is_in_the_report(self):
        gate = stored("gate.json")
        page = self.page_of(gate)
        for text in (gate["verdict"], gate["baseline"], gate["candidate"], gate["machine"]["cpu"]["model"]):
            self.assertIn(text, page)
        self.assert_each_is_drawn(gate, lambda document: document["results"])

    def test_the_machine_is_in_the_report(self):
        machine = stored("machine.json")
        self.assertIn(machine["cpu"]["model"], self.page_of(machine))
        self.assert_each_is_drawn(machine, lambda document: document["cpu"]["caches"])

    def test_results_name_their_machine(self):
        cpu = stored("profile.json")["devices"][0]["hardware"]
        for name in ("bench.json", "gate.json"):
            devices = self.checked(FILES / "profile.json", "--machine", FILES / name, code=0)["devices"]
            self.the_one(devices, {"hardware": cpu, "match": "exact"})


if __name__ == "__main__":
    unittest.main()
