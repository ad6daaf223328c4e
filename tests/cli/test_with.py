"""Tuning and measuring for a deployment, around a stand-in for llama.cpp. tests/llama has the real one."""

import json

from harness import BUILD
from llama_harness import Q4_0, Q8_0, SHAPE, LlamaTest, write_gguf


class TuneWith(LlamaTest):
    def tune(self, *more):
        return ["tune", "--model", self.model, "--batch", 1, "--with", "./llama-bench", "-o", self.profile, *more]

    def test_it_tunes_kernels_and_settings_and_measures_both(self):
        report = self.json_of(*self.tune("--budget", "16s"))
        self.assertEqual([result["op"] for result in report["results"]][:2], ["matmul", "user:llama.cpp"])
        self.assertEqual(report["results"][1]["shape"], SHAPE)
        config, rates = report["results"][1]["config"], report["tokens_per_second"]
        self.assertEqual(rates["plugin"], "took 7 tensors")
        self.assertEqual(config["threads_batch"], 64)
        expected = {
            "prompt": 2.5 if config["ubatch_size"] == 256 else 2,
            "generation": 1 if config["threads"] == 64 else 4,
        }
        for test, speedup in expected.items():
            for bound in ("low", "estimate", "high"):
                self.assertAlmostEqual(rates[test]["without"][bound], rates[test]["tokens"])
                self.assertAlmostEqual(rates[test]["with"][bound], rates[test]["tokens"] * speedup)
                self.assertAlmostEqual(rates[test]["speedup"][bound], speedup)
        self.assertAlmostEqual(rates["prompt"]["defaults"]["estimate"], 1024)
        self.assertEqual(self.added("llama-server", "-m", self.model)[0]["-t"], str(config["threads"]))
        budget = report["results"][1]["threads"]
        kernels = {result["threads"] for result in report["results"] if result["op"] == "matmul"}
        self.assertEqual(kernels, {budget, min(config["threads"], budget)})

    def test_a_setting_that_fails_or_hangs_costs_only_itself(self):
        self.environment["FAKE_FAILS"] = "256"
        first = self.json_of(*self.tune("--budget", "16s"))["results"][1]
        self.assertEqual({failure["config"]["ubatch_size"] for failure in first["failures"]}, {256})
        self.assertIn("out of memory", first["failures"][0]["reason"])
        self.environment["FAKE_HANGS"] = "128"
        report = self.json_of(*self.tune("--budget", "8s", "--fresh"))
        self.assertEqual(report["results"][1]["config"]["ubatch_size"], 512)
        self.assertAlmostEqual(report["tokens_per_second"]["prompt"]["speedup"]["estimate"], 2)

    def test_the_text_ends_with_tokens_a_second(self):
        lines = self.run_program(*self.tune("--budget", "16s"))[0].splitlines()
        self.assertRegex(
            lines[-2], r"^prompt, 512 tokens +0 +512.0 +1024.0 +1\d\d\d.0 +2.\d0x \(2.\d0-2.\d0\) +1.\d\dx"
        )
        self.assertTrue(lines[-1].startswith("generation, 32 tokens"))

    def test_the_gain_is_measured_at_the_context_and_with_the_caches_type(self):
        numbers = [("llama.embedding_length", 64), ("llama.attention.head_count", 2)]
        write_gguf(self.model, [("blk.0.attn_output.weight", Q8_0)], numbers=numbers)
        report = self.json_of(*self.tune("--budget", "4s", "--context", 250, "--attr", "cache=q8_0"))
        self.assertEqual([result["op"] for result in report["results"]][:3], ["matmul", "attention", "user:llama.cpp"])
        rates = report["tokens_per_second"]
        self.assertEqual(rates["depth"], 250)
        self.assertAlmostEqual(rates["generation"]["without"]["estimate"], 32 / 1.25)
        self.assertAlmostEqual(rates["prompt"]["without"]["estimate"], 512 / 2)

    def test_the_next_step_for_a_gguf_is_a_command_that_a_shell_reads(self):
        output, _ = self.run_program("tune", "--model", self.model, "--batch", 1, "--budget", "6s", "-o", self.profile)
        command = output.splitlines()[-1].split("`")[1].replace("tftune", str(BUILD / "tftune"), 1)
        self.assertEqual(
            json.loads(self.shell("sh", "-c", command.replace("llama-", "./llama-"))), ["-m", str(self.model)]
        )

    def test_bad_input_is_refused_before_anything_is_tuned(self):
        self.assert_refused(["tune", "--with", "./llama-bench"], "--with needs a GGUF model")
        self.assert_refused(self.tune("--threads", 1), "--with cannot go with")
        for program, reason in (
            ("./absent", "cannot start"),
            ("false", "exit code 1"),
            ("./llama-server", "--with takes llama-bench"),
            ("echo", "what llama-bench printed"),
        ):
            self.assert_refused(["tune", "--model", self.model, "--with", program, "-o", self.profile], reason)
        for flags, reason in (
            (("-m", "x"), "name the model with --model"),
            (("-c", 9), "with --context"),
            (("-p", "16-64"), "-p takes whole numbers"),
            (("-n", "1,2"), "-n takes one number"),
            (("-p", 0, "-n", 0), "nothing to measure"),
            (("-t", "1,2"), "give each flag one value"),
        ):
            self.assert_refused(self.tune("--", *flags), reason)
        self.assert_refused(["tune", "--model", self.model, "--", "-t", 1], "name it with --with")
        self.assertFalse(self.profile.exists())

    def test_the_users_own_settings_are_not_tuned_and_are_part_of_the_set_up(self):
        self.run_program(*self.tune("--budget", "8s", "--", "-t", 64, "--poll", 0, "-ctv", "q8_0", "-ctk", "q8_0"))
        cache = ("-m", self.model, "--cache-type-k", "q8_0", "-ctv", "q8_0")
        self.assertEqual(self.added("llama-server", *cache, "--threads", 64, "--poll", 0)[0], {"-ub": "256"})
        flags, errors = self.added("llama-server", *cache, "-t", 8, "--poll", 0)
        self.assertEqual(flags, {})
        self.assertIn("--cache-type-v q8_0 --poll 0 -t 64, and this run", errors)


class BesideAGpu(LlamaTest):
    """The stand-in's GPU overtakes the plug-in at 100 rows with pinned weights, and at 1,000 with mapped ones."""

    def setUp(self):
        super().setUp()
        write_gguf(self.model, numbers=[("llama.block_count", 4), ("llama.context_length", 32768)])
        self.environment["FAKE_GPU"] = "8000"

    def tune(self, *flags, context=("--context", 8192)):
        command = ("tune", "--model", self.model, "--batch", 1, "--with", "./llama-bench", "-o", self.profile)
        report = json.loads(self.run_program(*command, *context, "--budget", "5s", "--json", "--", *flags)[0])
        (settings,) = (result for result in report["results"] if result["op"] == "user:llama.cpp")
        return report, settings["config"]

    def gpu_flags(self, *arguments):
        flags, errors = self.added("llama-server", "-m", self.model, *arguments)
        return {flag: flags[flag] for flag in ("-ub", "-b", "-lm", "offload") if flag in flags}, errors

    def test_it_finds_the_crossover_and_applies_it_to_that_set_up_alone(self):
        report, config = self.tune("-ngl", 99, "-ncmoe", 99)
        self.assertEqual(report["results"][0]["attributes"]["storage"], "in_place")
        expected = {"load_mode": "none", "offload_batch": 104, "ubatch_size": 4096}
        expected |= {"context": 8192, "pinned_mib": 100, "cuda0_mib": 1000 + 1024 + 4096}
        self.assertEqual({knob: config[knob] for knob in expected}, expected)
        rates = report["tokens_per_second"]
        self.assertAlmostEqual(rates["prompt"]["speedup"]["estimate"], (900 + 51.2) / (90 + 51.2))
        self.assertEqual({test["tokens"] for test in rates["tests"]}, {16, 32, 64, 512, 2048})
        self.assertEqual(rates["gpu_bytes"]["with"] - rates["gpu_bytes"]["without"], (4096 - 512) << 20)
        self.assertRegex(rates["settings"], "pins 100 MiB .* 8192 tokens takes 5.98 GiB on CUDA0")

        all_of_them = {"-ub": "4096", "-b": "4096", "-lm": "none", "offload": "104"}
        same = ("--cpu-moe", "-c", 8192)
        self.environment["LLAMA_SERVER_ROUTER_PORT"] = "1"
        for flags in (same, ("-ncmoe", 4, "-ngl", "all", "-c", 100, "--fit", "off", "-fa", "auto", "--port", 1)):
            self.assertEqual(self.gpu_flags(*flags)[0], all_of_them)
        for flags in ((), ("-ncmoe", 3), (*same, "-ngl", 4), (*same, "-nkvo"), (*same, "-dev", "none")):
            flags, errors = self.gpu_flags(*flags)
            self.assertEqual(flags, {})
            self.assertIn("measured on CUDA0 (A GPU (tm)) with --cpu-moe, and this run is on", errors)
        self.assertEqual(set(self.gpu_flags(*same, "--no-mmap")[0]), {"-ub", "-b", "offload"})
        self.assertEqual(set(self.gpu_flags(*same, "--mlock")[0]), {"-ub", "-b"})
        flags, errors = self.gpu_flags("--cpu-moe")
        self.assertEqual(set(flags), {"-lm", "offload"})
        self.assertIn("known to fit a context of 8192 tokens, and this run has 32768", errors)

        command = ("--profile", self.profile, "--", "./llama-server", "-m", self.model, *same)
        self.environment |= {"FAKE_GPU": "6500", "FAKE_OLD": "1"}
        output, errors = self.run_program("run", *command)
        self.assertEqual((json.loads(output)[-3], "-ub" in output), ("--no-mmap", False))
        self.assertIn("left out ubatch_size: it needs 6.48 GiB on CUDA0, and 6.35 GiB is free", errors)
        self.run_program("run", "--strict", *command, code=4)

    def test_micro_batches_leave_room_for_the_whole_context(self):
        report, config = self.tune("-ncmoe", 99, context=())
        self.assertEqual((config["ubatch_size"], config["context"]), (1024, 32768))
        self.assertIn("under 2048 tokens, since at a context of 32768 CUDA0 would have under", report["notes"][-1])

    def test_weights_that_cannot_be_pinned_stay_mapped_and_on_the_cpu(self):
        self.environment |= {"FAKE_EXPERTS_MIB": str(1 << 30), "FAKE_GPU": "3600"}
        report, config = self.tune("-ncmoe", 99)
        self.assertEqual((config["load_mode"], config["ubatch_size"], config["offload_batch"]), ("auto", 512, 1 << 20))
        self.assertIn("the weights are not pinned: that would take", report["notes"][-1])

    def test_a_model_on_the_gpu_has_no_kernels_to_tune_and_keeps_its_settings(self):
        report, config = self.tune()
        self.assertEqual(len(report["results"]), 1)
        self.assertEqual((config["load_mode"], config["ubatch_size"], config["offload_batch"]), ("auto", 512, 32))


class BenchWith(LlamaTest):
    def bench(self, *more):
        return ["bench", "--model", self.model, "--with", "./llama-bench", *more]

    def test_it_compares_three_sides_at_each_depth_and_writes_nothing(self):
        problem = self.planned("--model", self.model)[0]
        problem |= {"op": "user:llama.cpp", "dtype": "any", "attributes": {}, "cache": "hot", "shape": SHAPE}
        self.write_profile([(problem, {"ubatch_size": 256})])
        before = self.profile.read_text()
        self.environment["TFTUNE_STRICT"] = "1"
        command = self.bench(
            "--profile", self.profile, "--context", 4000, "--budget", "1s", "--json", "--", "-p", "64,8", "-n", 4
        )
        output = self.run_program(*command)[0]
        self.assertEqual(self.profile.read_text(), before)
        rates = json.loads(output)["tokens_per_second"]
        speeds = [rates["prompt"][side]["estimate"] for side in ("without", "defaults", "with")]
        self.assertEqual((rates["prompt"]["tokens"], [round(speed) for speed in speeds]), (64, [512, 1024, 1280]))
        self.assertAlmostEqual(rates["prompt"]["speedup_over_defaults"]["low"], 1.25)
        generation = {
            test["depth"]: test["with"]["estimate"] for test in rates["tests"] if test["test"] == "generation"
        }
        self.assertEqual({depth: round(rate, 3) for depth, rate in generation.items()}, {0: 32, 1000: 16, 4000: 6.4})
        self.assertGreater(min(rates["peak_bytes"].values()), 1 << 20)

        (self.folder / "proof.json").write_text(output)
        self.run_program("report", "proof.json")
        page = (self.folder / "report.html").read_text()
        self.assertIn("Speed against depth", page)
        self.assertIn("the profile at a depth of 1000: 16", page)
        self.assertEqual(page.count(" at a depth of "), 3 * 3 * 3)

    def test_it_says_when_the_profile_has_no_part(self):
        output = self.run_program(*self.bench("--budget", "1s"))[0]
        self.assertRegex(output, "There is no profile(.|\n)*Peak memory: ")
        self.assert_refused(self.bench("--profile", "absent.json"), "absent.json")
        self.assert_refused(self.bench("--batch", 1), "give llama-bench's own -p")


class NetEffect(LlamaTest):
    def test_a_gate_of_two_profiles_first_weighs_each_change_by_the_models_calls(self):
        tensors = [(f"blk.{layer}.ffn_up.weight", Q8_0) for layer in range(9)]
        write_gguf(self.model, [*tensors, ("blk.0.ffn_down.weight", Q4_0)])
        selectors = ("--model", self.model, "--batch", "1,64")
        self.write_profile([])
        old = self.profile.rename(self.folder / "old.json")
        (changed,) = (one for one in self.planned(*selectors) if (one["shape"]["m"], one["count"]) == (64, 1))
        self.write_profile([(changed, {"mc": 1, "nc": 1})])
        command = ("gate", "--baseline-profile", old, "--profile", self.profile, *selectors, "--threshold", "900%")
        report = self.json_of(*command, "--under-load", "--out", "markdown=gate.md")
        (net,), (measured,) = report["net_effects"], [one for one in report["results"] if one["median_ns"]]
        self.assertEqual(net["name"], "batch 64")
        self.assertGreater(net["baseline_ns"], 2 * measured["baseline_ns"])
        self.assertAlmostEqual(*(one["median_ns"] - one["baseline_ns"] for one in (net, measured)), places=3)
        self.assertIn("Net effect on batch 64: ", (self.folder / "gate.md").read_text())
        self.assertRegex(self.run_program(*command, "--under-load")[0], r"^Net effect on batch 64: .*% in time \(")

    def test_a_change_to_the_models_settings_does_not_pass_unmeasured(self):
        problem = self.planned("--model", self.model)[0]
        problem |= {"op": "user:llama.cpp", "dtype": "any", "attributes": {}, "cache": "hot", "shape": SHAPE}
        self.write_profile([(problem, {"threads": 2})])
        old = self.profile.rename(self.folder / "old.json")
        self.write_profile([(problem, {"threads": 1})])
        command = ("gate", "--baseline-profile", old, "--profile", self.profile, "--model")
        self.assertIn("llama.cpp's settings changed", self.run_program(*command, self.model, code=3)[1])
        self.run_program(*command, self.model, "--allow-missing", "user:llama.cpp")
        self.run_program(*command, write_gguf(self.folder / "other.gguf", [("blk.0.ffn_up.weight", Q8_0)]))


class OllamasStore(LlamaTest):
    def setUp(self):
        super().setUp()
        self.store = self.folder / "store"
        self.environment["OLLAMA_MODELS"] = str(self.store)
        (self.store / "blobs").mkdir(parents=True)
        write_gguf(self.store / "blobs/sha256-01", [("blk.0.ffn_up.weight", Q4_0)])

    def add(self, path, digest="sha256:01", kind="model"):
        layers = [{"mediaType": f"application/vnd.ollama.image.{one}", "digest": digest} for one in ("template", kind)]
        manifest = self.store / "manifests" / path
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"layers": layers}))

    def test_a_model_is_found_by_any_form_of_its_name(self):
        for path in ("home.test/library/qwen/latest", "home.test/library/big/4b", "hub.test/Me/Own-GGUF/Q4_0"):
            self.add(path)
        by_file = self.planned("--model", self.store / "blobs/sha256-01", "--attr", "storage=in_place")
        for name in ("qwen", "Qwen:Latest", "library/qwen", "big:4b", "me/own-gguf:q4_0", "hub.test/Me/Own-GGUF:Q4_0"):
            in_place = [one for one in self.planned("--model", name) if "storage" in one["attributes"]]
            self.assertEqual([one["shape"] for one in in_place], [one["shape"] for one in by_file], name)
        output, _ = self.run_program("tune", "--model", "qwen", "--batch", 1, "--budget", "4s", "-o", self.profile)
        self.assertIn("-- ollama serve`", output)

    def test_what_is_missing_is_named(self):
        self.add("home.test/library/big/4b", digest="sha256:02")
        self.add("home.test/library/far/cloud", kind="license")
        self.assert_refused(["tune", "--model", "big"], f"{self.store}, which has big:4b, far:cloud")
        self.assert_refused(["tune", "--model", "big:4b"], "but not its file")
        self.assert_refused(["tune", "--model", "far:cloud"], "lists no GGUF")
