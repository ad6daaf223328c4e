"""The HTML report, as a parser sees it."""

# ruff: noqa: RUF001
import json
import re
from html.parser import HTMLParser

from harness import ROOT, SMALL_GEMM, CommandTest

FIXTURE = ROOT / "tests/fixtures/format-1.json"
HOSTILE = "</title></svg><script>x</script><img src=//x onerror='x'>\"&amp;{0}"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.open, self.text = [], [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag != "meta":
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1:] != ["style"]:
            self.text += data + " "

    def having(self, tag, style):
        return [one for name, one in self.elements if name == tag and style in one.get("class", "").split()]


def gate_row(name, verdict, ratio=None):
    times = (ratio, ratio - 0.01, ratio + 0.01, 1000, 1000 * ratio) if ratio else (None,) * 5
    keys = ("ratio", "ratio_low", "ratio_high", "baseline_ns", "median_ns")
    return {"name": name, "verdict": verdict, "note": "", **dict(zip(keys, times, strict=True))}


def percent(element, attribute):
    return float(element[attribute].removesuffix("%"))


class Report(CommandTest):
    def page_of(self, *documents, options=()):
        names = [f"{number}.json" for number in range(len(documents))]
        for name, document in zip(names, documents, strict=True):
            (self.folder / name).write_text(json.dumps(document))
        self.run_program("report", *names, *options)
        markup = (self.folder / "report.html").read_text()
        page = Page(markup)
        self.assertEqual(page.open, [])
        self.assertNotRegex(markup, r"url\(|@import|\b(nan|inf)\b")
        for tag, attributes in page.elements:
            self.assertNotIn(tag, ("script", "img", "link", "iframe", "object"))
            self.assertTrue(attributes.get("href", "#").startswith("#"))
            self.assertFalse([name for name in attributes if re.match("on|src", name)])
        return page

    def bench(self):
        """A real result, with round figures in place of the measured ones."""
        document = self.json_of("bench", *SMALL_GEMM, "--config=kc=24", "--threads=1")
        (result,) = document["results"]
        result.update(flops=8000, bytes=1000, median_ns=100, default_median_ns=200, ratio=0.5, ratio_low=0.4)
        result.update(ratio_high=0.625, compute_limit_ns=80, bandwidth_limit_ns=20, fraction_of_limit=0.8)
        result["sweep"] = [{"config": result["config"] | {"kc": kc}, "ratio": kc / 24} for kc in (16, 24, 48)]
        result["failures"] = [{"config": result["config"] | {"kc": 8}, "reason": "wrong"}]
        return document

    def test_a_benchmark_is_drawn_where_its_figures_say(self):
        page = self.page_of(self.bench())
        for text in (
            "FMA peak, 100 GFLOP/s",
            "caches, 50 GB/s",
            "2.00× 1.60 to 2.50",
            "80% of compute",
            " L1 ",
            " L2 ",
        ):
            self.assertIn(text, page.text)
        self.assertIn("8 failed 16 1.50× 24 chosen 48 0.50×", page.text)
        # From the default to the tuned point is a factor of 2, and from there to the roof one of 1.25.
        roof = percent(page.having("line", "roof")[0], "y1")
        tuned, default = (percent(page.having("circle", style)[0], "cy") for style in ("dot", "ring"))
        self.assertAlmostEqual((tuned - roof) / (default - tuned), 0.322, delta=0.02)

    def test_real_output_of_every_command_is_read(self):
        adam = ("--op=adam", "--shape=n=100", "--threads=1")
        tuned = self.json_of("tune", *adam, "--budget=2s", "-o", self.profile)
        commands = ("--baseline-cmd=echo tftune-time-ns: own 100", "--cmd=echo tftune-time-ns: own 120")
        gate = self.json_of("gate", *commands, code=1)
        swept = self.json_of("bench", *adam, "--sweep")
        page = self.page_of(tuned, json.loads(self.profile.read_text()), gate, swept, self.json_of("detect"))
        for text in (tuned["machine"]["cpu"]["model"], "Tuning run", "Benchmarks", "Sweeps", "+20%", "adam n=100"):
            self.assertIn(text, page.text)
        self.assertEqual([tag for tag, _ in page.elements].count("h2"), 2)
        self.assertNotIn("Profile", page.text)

    def test_a_gate_lists_the_worst_first(self):
        rows = [gate_row("fine", "pass", 0.98), gate_row("gone", "missing"), gate_row("slow", "regression", 1.2)]
        page = self.page_of({"verdict": "regression", "threshold": 0.05, "results": rows})
        self.assertRegex(page.text, r"(?s)slow \+20% \+19% to \+21% .*gone .*fine −2.0%")
        threshold = percent(page.having("line", "threshold")[0], "x1")
        slow, fine = page.having("line", "interval")
        self.assertLess(percent(fine, "x2"), threshold)
        self.assertLess(threshold, percent(slow, "x1"))

    def test_a_regression_has_its_functions_under_it(self):
        functions = [{"name": "parse", "baseline_ns": 100, "median_ns": 250}]
        functions.append({"name": "copy", "baseline_ns": 0, "median_ns": 40})
        slow = gate_row("slow", "regression", 1.2) | {"functions": functions, "functions_note": "mostly in memcpy"}
        gate = {"verdict": "regression", "results": [gate_row("fine", "pass", 0.98), slow]}
        page = self.page_of(gate)
        self.assertRegex(page.text, r"(?s)slow .*parse \+150 ns 100 ns → 250 ns .*copy \+40.* 0 → 40.*memcpy .*fine ")
        self.assertEqual([one["style"] for tag, one in page.elements if tag == "i"], ["width:75%", "width:20%"])
        functions[0].update(baseline_ns=1e308, median_ns=-1)
        self.assertIn("parse", self.page_of(gate).text)
        for bad, message in (([{"name": "f"}], "'functions', item 1"), ([7], "'functions', item 1"), (7, "functions")):
            (self.folder / "bad.json").write_text(json.dumps(gate | {"results": [slow | {"functions": bad}]}))
            self.assert_refused(("report", "bad.json"), message)

    def test_names_stay_text(self):
        bench = self.bench()
        bench["machine"]["cpu"].update(model=HOSTILE, microarchitecture=HOSTILE)
        (result,) = bench["results"]
        result.update(op=HOSTILE, dtype=HOSTILE, attributes={HOSTILE: HOSTILE})
        result["failures"] = [{"config": result["config"] | {HOSTILE: HOSTILE}, "reason": HOSTILE}]
        row = gate_row(HOSTILE, HOSTILE, 1.1) | {"note": HOSTILE, "functions_note": HOSTILE}
        row["functions"] = [{"name": HOSTILE, "baseline_ns": 1, "median_ns": 2}]
        gate = {"verdict": HOSTILE, "baseline": HOSTILE, "candidate": HOSTILE, "results": [row]}
        page = self.page_of(bench, gate, options=("--title", HOSTILE))
        self.assertGreater(page.text.count(HOSTILE), 14)
        self.assertEqual(page.having("li", "failed")[0]["title"], HOSTILE)

    def test_absurd_figures_leave_the_page_whole(self):
        bench = self.bench()
        (result,) = bench["results"]
        keys = [key for key, value in result.items() if isinstance(value, (int, float)) and key != "threads"]
        values = (0, -1, 1e-29, 1e29, 1e308)
        bench["results"] = [
            result | {key: value, "attributes": {"case": f"{key}{value}"}} for key in keys for value in values
        ]
        self.assertIn(f"{len(bench['results'])} problems", self.page_of(bench).text)

    def test_a_fleet_is_folded_and_cut_to_size(self):
        section = json.loads(FIXTURE.read_text())["devices"][0]
        entry = section["entries"][0]
        many = [entry | {"problem": entry["problem"] | {"threads": 1, "dtype": f"t{number}"}} for number in range(310)]
        others = [section | {"hardware": section["hardware"] | {"name": f"CPU {number}"}} for number in range(9)]
        page = self.page_of({"format": 1, "devices": [section | {"entries": many}, *others]})
        self.assertIn("10 devices", page.text)
        self.assertIn("the 300 largest gains of 310 problems", page.text)
        self.assertEqual([tag for tag, _ in page.elements].count("details"), 10)

    def test_bad_files_are_named_and_nothing_is_written(self):
        for content, message in (
            ("[1]", "neither a profile"),
            ('{"verdict": "pass", "results": [7]}', "'results', item 1: 'name' is missing"),
            ('{"format": 3, "results": []}', "the file has format 3"),
            ("[" * 100, "JSON is nested deeper"),
        ):
            (self.folder / "bad.json").write_text(content)
            self.assert_refused(("report", FIXTURE, "bad.json"), f"bad.json: {message}")
        self.assert_refused(("report", "-o", "bad.json", FIXTURE), "-o names the page")
        self.assertEqual([file.name for file in self.folder.iterdir()], ["bad.json"])
