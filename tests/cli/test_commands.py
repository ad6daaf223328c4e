"""What each command prints when all is well."""

import json
import os

from harness import SMALL_GEMM, CommandTest


class Usage(CommandTest):
    def test_the_version_and_each_commands_help(self):
        self.assertRegex(self.run_program("--version")[0], r"^tftune \d+\.\d+\.\d+")
        commands = ["", "detect", "ops", "bench", "tune", "run", "gate", "layout", "report", "profile"]
        commands += [f"profile {name}" for name in ("show", "check", "explain", "diff", "merge", "extract")]
        for command in commands:
            self.assertIn("--help", self.run_program(*command.split(), "-h")[0])

    def test_what_is_unknown_is_named(self):
        for arguments in (["no-such"], ["detect", "--no-such"], ["ops", "no-such"]):
            self.assert_refused(arguments, "no-such")

    def test_ops_says_what_each_name_means(self):
        for op in self.json_of("ops")["ops"]:
            self.assertTrue(op["summary"] and op["revision"] and op["devices"] and op["dtypes"], op)
            self.assertTrue(all(one["meaning"] for key in ("dimensions", "attributes", "knobs") for one in op[key]), op)
        self.assertIn("gemm", self.run_program("ops")[0])


class Detect(CommandTest):
    def test_json_has_the_promised_fields(self):
        machine = self.json_of("detect")
        cpu = machine["cpu"]
        self.assertLessEqual({"packages", "numa_nodes", "physical_cores", "logical_cpus", "isa"}, set(cpu))
        self.assertLessEqual({"model", "microarchitecture", "memory_bytes", "quota_cpus", "core_kinds"}, set(cpu))
        self.assertLessEqual({"name", "driver", "memory_bytes", "compute_units", "float64"}, set(machine["gpus"][0]))
        self.assertTrue(all(default["config"] for default in machine["defaults"]))
        self.assertLessEqual(cpu["usable_threads"], len(os.sched_getaffinity(0)))
        self.assertLessEqual({"level", "size_bytes", "line_bytes", "count", "assumed"}, set(cpu["caches"][0]))
        self.assertEqual([(gpu["index"], gpu["software"]) for gpu in machine["gpus"]], [(0, True)])

    def test_the_environment_narrows_the_kernels(self):
        self.environment["TFTUNE_ISA"] = "portable"
        self.assertEqual(self.json_of("detect")["cpu"]["kernel_isa"], "portable")

    def test_threads_follow_the_affinity_mask_and_survive_openmp_binding(self):
        unbound = self.json_of("detect")["cpu"]["usable_threads"]
        one_cpu = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
        self.assertEqual(self.json_of("detect", prefix=one_cpu)["cpu"]["usable_threads"], 1)
        self.environment["OMP_PROC_BIND"] = "true"
        self.assertEqual(self.json_of("detect")["cpu"]["usable_threads"], unbound)
        self.assertEqual(self.json_of("detect", prefix=one_cpu)["cpu"]["usable_threads"], 1)

    def test_measure_adds_the_limits(self):
        readings = {reading["name"]: reading["value"] for reading in self.json_of("detect", "--measure")["measured"]}
        self.assertGreater(readings["FMA peak"], 0)
        self.assertGreater(readings["memory read"], 0)


class Bench(CommandTest):
    def test_ops_lists_every_knob_that_a_config_has(self):
        knobs = {knob["name"] for knob in self.json_of("ops", "gemm")["ops"][0]["knobs"]}
        self.assertEqual(knobs, set(self.json_of("bench", *SMALL_GEMM, "--attr=b=packed")["results"][0]["config"]))

    def test_json_has_the_promised_fields(self):
        (result,) = self.json_of("bench", "--op", "ADAM", "--shape", " N = 1ki ", "--threads", "1")["results"]
        expected = {
            "op": "adam",
            "device": "cpu",
            "dtype": "f32",
            "shape": {"n": 1024},
            "threads": 1,
            "source": "default",
        }
        self.assertEqual({key: result[key] for key in expected}, expected)
        self.assertEqual(result["median_ns"], result["default_median_ns"])
        self.assertTrue(result["lower_quartile_ns"] <= result["median_ns"] <= result["upper_quartile_ns"])
        self.assertLessEqual({"ns", "probe", "revision", "uncertainty"}, set(result["calibration"]))
        self.assertGreater(result["fraction_of_limit"], 0)
        self.assertIsInstance(result["attributes"], dict)

    def test_a_row_names_its_format_even_if_that_is_the_default(self):
        output, _ = self.run_program("bench", "--op", "matmul", "--shape", "m=1,n=16,k=256", "--threads", "1")
        self.assertIn("matmul m=1,n=16,k=256 weights=q4_k", output)

    def test_an_override_and_a_sweep(self):
        output, _ = self.run_program("bench", "--op", "adam", "--shape", "n=999", "--config", "unroll=4", "--sweep")
        self.assertRegex(output, r"override .*unroll=4")
        self.assertRegex(output, r"1\.00x +#+ .*\(chosen\)")
        self.assertRegex(output, r"#+ .*unroll=2 \(default\)")


class SoftwareGpu(CommandTest):
    def test_a_default_run_skips_it_and_says_why(self):
        output, errors = self.run_program("tune", "--dry-run")
        self.assertIn("software device", errors)
        self.assertNotIn("gpu:", output)
        self.assert_refused(("bench", "--op", "binary", "--device", "gpu"), "gpu:0", code=4)

    def test_it_runs_when_named_and_is_labelled(self):
        output, _ = self.run_program("bench", "--op", "binary", "--device", "gpu:0", "--shape", "n=1000")
        self.assertIn("a software device", output)

    def test_without_a_vulkan_loader_the_cpu_still_works(self):
        (self.folder / "libvulkan.so.1").touch()
        (self.folder / "libvulkan.so").touch()
        self.environment["LD_LIBRARY_PATH"] = str(self.folder)
        self.assertEqual(self.json_of("detect")["gpus"], [])
        self.assertTrue(self.planned())
        self.assert_refused(("tune", "--device", "gpu", "-o", self.profile), "Vulkan loader", code=4)


class Profile(CommandTest):
    def test_a_slice_is_shown_at_the_time_of_its_problem(self):
        document = self.write_profile([(self.planned(*SMALL_GEMM)[0], {"kc": 24})])
        document["devices"][0]["entries"][0]["evidence"]["slice"] = {"m": 24, "n": 24, "k": 64}
        self.profile.write_text(json.dumps(document))
        self.assertRegex(self.run_program("profile", "show", self.profile)[0], r"~40\S* ns +~32\S* ns")

    def test_a_shape_is_covered_by_an_entry_that_differs_in_one_extent(self):
        self.write_profile([(self.planned(*SMALL_GEMM)[0], {"kc": 24})])
        for shape, code in (("m=90,n=96,k=64", 0), ("m=100,n=96,k=64", 1), ("m=25,n=97,k=64", 1)):
            self.run_program("profile", "check", self.profile, "--op=gemm", f"--shape={shape}", code=code)

    def test_without_a_file_the_named_profile_is_read_and_else_the_users(self):
        problem = self.planned(*SMALL_GEMM)[0]
        self.write_profile([(problem, {"kc": 24})])
        (self.folder / "config/tftune").mkdir(parents=True)
        self.profile.rename(self.folder / "config/tftune/profile.json")
        self.write_profile([(problem, {"kc": 32})])
        for kc in (24, 32):
            (device,) = self.json_of("profile", "show")["profiles"][0]["devices"]
            (entry,) = device["entries"]
            self.assertEqual((device["entry_count"], entry["config"], entry["unknown_op"]), (1, {"kc": kc}, False))
            self.assertEqual(self.json_of("profile", "explain", *SMALL_GEMM)["results"][0]["config"]["kc"], kc)
            self.environment["TFTUNE_PROFILE"] = str(self.profile)

    def test_show_check_explain_and_bench_agree(self):
        document = self.write_profile([(self.planned(*SMALL_GEMM)[0], {"kc": 24})])
        document["devices"][0]["entries"][0]["evidence"]["reach"] = {"least": {"m": 24}, "most": {"m": 30}}
        self.profile.write_text(json.dumps(document))
        shown, _ = self.run_program("profile", "show", self.profile)
        self.assertIn("gemm m=24,n=96,k=64", shown)
        self.assertIn("serves m=24 to m=30", shown)
        self.assertIn("GEMV: threads pay from", shown)
        self.assertIn(": ok", self.run_program("profile", "check", self.profile)[0])
        shapes = ("--shape", "m=24,n=96,k=64", "--shape", "m=30,n=96,k=64", "--shape", "m=2048,n=96,k=64")
        explained = self.json_of("profile", "explain", self.profile, "--op", "gemm", *shapes)["results"]
        self.assertEqual([result["source"] for result in explained], ["exact", "nearest", "default"])
        (result,) = self.json_of("bench", *SMALL_GEMM, "--profile", self.profile)["results"]
        self.assertEqual((result["source"], result["config"]["kc"]), ("exact", 24))

    def test_check_fails_for_an_illegal_entry_and_for_other_hardware(self):
        document = self.write_profile([(self.planned(*SMALL_GEMM)[0], {"kc": 0})])
        self.assertIn("kc must be from 8", self.run_program("profile", "check", self.profile, code=1)[0])
        document["devices"][0]["entries"][0]["config"] = {}
        document["devices"][0]["hardware"].update(microarchitecture="Other-1", name="\x1b[2Jother")
        self.profile.write_text(json.dumps(document))
        output, _ = self.run_program("profile", "check", self.profile, code=1)
        self.assertIn("no entry is for this machine", output)
        self.assertNotIn("\x1b", output)
        _, errors = self.run_program("bench", *SMALL_GEMM, "--profile", self.profile)
        self.assertEqual(errors.count("other hardware"), 1)
