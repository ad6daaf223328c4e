"""`tftune layout`, and the layout op through bench, tune and profile."""

import json

from harness import BUILD, ROOT, CommandTest

EXAMPLES = ROOT / "examples/networks"
CONVOLUTION = ("--op", "layout", "--shape", "dims=2x16x10x10,kernel=3", "--threads", "1")


class LayoutTest(CommandTest):
    def write_network(self, network, encoding="utf-8", newline=None):
        file = self.folder / "network.json"
        file.write_text(json.dumps(network, indent=1), encoding=encoding, newline=newline)
        return file

    def test_a_bad_network_is_refused_with_its_cause(self):
        relu = {"op": "elementwise"}
        self.assert_refused(["layout", self.folder / "absent.json"], "absent.json")
        for network, message, code in (
            ([relu], "network.json: must be an object", 2),
            ({"ops": [relu]}, "'dims' is missing", 2),
            ({"dims": [1, 2, 3], "ops": [relu, {"op": "lstm"}]}, "op 2: layout: op must be one of", 2),
            ({"dims": [1, 2, 3], "ops": [relu] * 1001}, "from 1 to 1000 ops", 2),
            ({"dims": [1, 2, 3], "ops": [relu], "description": "x" * 2**20}, "limit", 2),
            ({"dims": [4096, 4096, 1024, 1024], "ops": [relu]}, "of memory", 4),
        ):
            self.assert_refused(["layout", self.write_network(network)], message, code)

    def test_a_file_saved_on_windows_is_read_and_names_stay_text(self):
        network = {"dims": [2, 3, 8], "input_layout": "sbf", "ops": [{"op": "MatMul", "name": "{0}\x1b[2J"}]}
        file = self.write_network(network, encoding="utf-8-sig", newline="\r\n")
        self.write_profile([])
        output, _ = self.run_program("layout", file, "--budget", "50ms", "--threads", "1", "--profile", self.profile)
        self.assertIn("{0}?[2J: matmul", output)
        self.assertIn("The input is SBF", output)


class OnednnTest(CommandTest):
    def setUp(self):
        super().setUp()
        if "TFTUNE_ONEDNN:BOOL=ON" not in (BUILD / "CMakeCache.txt").read_text():
            self.skipTest("built without oneDNN")

    def test_the_examples_are_planned_beside_uniform_layouts(self):
        for name, uniform in (("cnn", {"all-NCHW", "all-NHWC"}), ("transformer", {"all-BSF", "all-SBF"})):
            report = self.json_of("layout", EXAMPLES / f"{name}.json", "--budget", "100ms")
            plans = {plan["name"]: plan for plan in report["plans"]}
            self.assertLessEqual(uniform, set(plans))
            self.assertEqual(plans["planned"]["layouts"], [op["layout"] for op in report["ops"]])
            for plan in plans.values():
                ops = sum(op["times_ns"][layout] for op, layout in zip(report["ops"], plan["layouts"], strict=True))
                conversions = sum(conversion["predicted_ns"] for conversion in plan["conversions"])
                self.assertAlmostEqual(plan["predicted_ns"], ops + conversions, delta=1)
                self.assertLessEqual(plans["planned"]["predicted_ns"], plan["predicted_ns"] + 1)
                self.assertGreater(plan["measured_ns"], 0)

    def test_an_entry_records_the_kernels_and_each_layouts_speed(self):
        self.run_program("tune", *CONVOLUTION, "--budget", "3s", "-o", self.profile)
        (entry,) = json.loads(self.profile.read_text())["devices"][0]["entries"]
        self.assertRegex(entry["evidence"]["kernels"], r"^oneDNN \d")
        self.assertLessEqual({"NCHW", "NHWC", entry["config"]["layout"]}, set(entry["evidence"]["speeds"]))
        self.assertEqual(entry["evidence"]["speeds"]["NHWC"], 1)
        self.assertNotIn("CHWN", entry["evidence"]["speeds"])
        (result,) = self.json_of("profile", "explain", self.profile, *CONVOLUTION)["results"]
        self.assertEqual((result["source"], result["config"]), ("exact", entry["config"]))

    def test_bench_says_what_is_a_default_and_refuses_a_reference_kernel(self):
        self.assertIn("the default for CPUs", self.run_program("bench", *CONVOLUTION)[0])
        _, errors = self.run_program("bench", *CONVOLUTION, "--config", "layout=CHWN", code=1)
        self.assertIn("only a reference kernel", errors)

    def test_an_attribute_selects_the_standard_problems_that_have_it(self):
        (problem,) = self.planned("--op", "layout", "--attr", "function=gelu")
        self.assertEqual(problem["attributes"], {"op": "elementwise", "function": "gelu"})
        self.assertEqual(len({problem["attributes"]["op"] for problem in self.planned("--op", "layout")}), 7)
        self.assert_refused(["bench", "--op", "layout", "--attr", "op=lstm"], "op must be one of")
