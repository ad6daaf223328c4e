"""Each way to select problems, in each command that takes it."""

import json
import struct

from harness import CommandTest

GEMM = {"op": "gemm", "device": "cpu", "dtype": "f32", "shape": {"m": 2, "n": 16, "k": 8}, "threads": 1, "cache": "hot"}
NARROWED = ("--op=gemm", "--dtype=f32", "--device=cpu", "--threads=1", "--cache=hot")


class Selectors(CommandTest):
    def write_model(self):
        """One linear layer, of 16 outputs and 8 inputs."""
        header = json.dumps({"layers.0.up.weight": {"dtype": "F32", "shape": [16, 8], "data_offsets": [0, 512]}})
        (self.folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(512))
        return "--model", "model.safetensors"

    def test_options_may_be_lists_or_be_repeated(self):
        for ops in (["--op=adam,gemm"], ["--op=adam", "--op=gemm"]):
            self.assertEqual({problem["op"] for problem in self.planned(*ops)}, {"adam", "gemm"})
        sizes = {"2K": 2000, "2Ki": 2048, "1M": 10**6, "1Mi": 1 << 20}
        problems = self.planned("--op=adam", "--threads=1,1", *(f"--shape=n={size}" for size in sizes))
        self.assertEqual(sorted(problem["shape"]["n"] for problem in problems), [*sizes.values()])

    def test_a_budget_has_a_unit(self):
        for budget, seconds in (("500ms", 0.5), ("30s", 30), ("5m", 300), ("1h", 3600)):
            (problem,) = self.planned("--op=adam", "--shape=n=1Ki", "--budget", budget)
            self.assertTrue(seconds / 2 <= problem["budget_seconds"] <= seconds, problem)

    def test_each_op_takes_its_attributes(self):
        for op, shape, attributes in (
            ("adam", "n=64,tensors=2", {"state": "owned"}),
            ("gemm", "m=2,n=4,k=8,batch=2", {"a": "transposed", "b": "plain"}),
            ("attention", "queries=1,keys=8,heads=2,kv_heads=1,head=32", {"cache": "q8_0", "value_cache": "f16"}),
            ("binary", "dims=8x8", {"b": "transposed", "fn": "mul"}),
            ("gather", "rows=8,width=4,indices=2", {"distribution": "zipf"}),
            ("scatter", "rows=8,width=4,indices=2", {"combiner": "max"}),
            ("dynamic_slice", "rows=8,width=4", {"window": "strided"}),
            ("dynamic_update_slice", "rows=8,width=4", {"window": "strided"}),
        ):
            given = (f"--attr={name}={value}" for name, value in attributes.items())
            (problem,) = self.planned("--op", op, "--shape", shape, *given)
            self.assertLessEqual(attributes.items(), problem["attributes"].items())

    def test_a_model_is_planned_for_its_batches_and_its_use(self):
        model = self.write_model()
        self.assertIn("adam", {problem["op"] for problem in self.planned(*model)})
        problems = self.planned(*model, "--batch=1,2", "--for=inference", "--device=cpu")
        self.assertEqual(
            sorted((one["op"], one["shape"]["m"], one["attributes"]["b"], one["cache"]) for one in problems),
            [("gemm", rows, "packed", "cold") for rows in (1, 2)],
        )

    def test_a_models_attention_follows_the_context_and_the_caches_type(self):
        model = self.write_model()
        sizes = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2}
        (self.folder / "config.json").write_text(json.dumps(sizes))
        selectors = (*model, "--batch=1", "--for=inference", "--context=300", "--attr=cache=Q8_0")
        problems = self.planned(*selectors)
        self.assertEqual(
            [(one["op"], one["shape"].get("keys"), one["attributes"].get("cache"), one["count"]) for one in problems],
            [("gemm", None, None, 1), ("attention", 256, "q8_0", 1.7), ("attention", 512, "q8_0", 0.3)],
        )
        self.assertEqual(
            [result["shape"] for result in self.json_of("bench", *selectors)["results"]],
            [problem["shape"] for problem in problems],
        )

    def test_each_command_takes_a_shape_a_model_or_a_recording(self):
        def assert_selected(problems):
            self.assertIn(GEMM, [{key: problem[key] for key in GEMM} for problem in problems])

        self.write_profile([(self.planned("--op=adam", "--shape=n=16")[0], {"threads": 1})])
        recorded = {"count": 3, "problem": GEMM | {"attributes": {}}}
        (self.folder / "calls.jsonl").write_text(json.dumps(recorded) + "\n")
        for selectors in (
            (*NARROWED, "--shape=m=2,n=16,k=8"),
            (*NARROWED, *self.write_model(), "--batch=2", "--for=training"),
            ("--workload=calls.jsonl",),
        ):
            assert_selected(self.planned(*selectors))
            assert_selected(self.json_of("bench", *selectors)["results"])
            assert_selected(self.json_of("profile", "explain", self.profile, *selectors)["results"])
            checked = self.json_of("profile", "check", self.profile, *selectors, code=1)
            assert_selected(checked["profiles"][0]["coverage"])
            gated = self.json_of("gate", "--baseline-profile", self.profile, "--profile", self.profile, *selectors)
            self.assertEqual({result["verdict"] for result in gated["results"]}, {"pass"})
