"""`tftune run` and `tune --with`, around a stand-in for llama.cpp. tests/llama has the real one."""

import json
import shutil
import signal
import struct

from harness import BUILD, ROOT, CommandTest

PLUGIN = BUILD.resolve() / "libtftune-ggml.so"
SETTINGS = {"threads": 3, "threads_batch": 5, "ubatch_size": 256, "poll": 100}
FLAGS = {"-t": "3", "-tb": "5", "-ub": "256", "--poll": "100"}
Q4_0, Q8_0 = 2, 8
UP, DOWN = ("blk.0.ffn_up.weight", Q8_0), ("blk.0.ffn_down.weight", Q8_0)
# What a profile calls the model of those two tensors. Stored profiles rely on it.
SHAPE = {"tensors": 2, "tensor_hash": 141261371}


def write_gguf(path, tensors=(UP, DOWN), files=0, causal=True, numbers=()):
    """Matrices of 64 x 256 zeros, from their names and types. Files with as many tensors have one size."""

    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 2 + len(numbers))
    header += text("split.count") + struct.pack("<IH", 2, files)
    header += text("llama.attention.causal") + struct.pack("<I?", 7, causal)
    header += b"".join(text(key) + struct.pack("<II", 4, number) for key, number in numbers)
    header += b"".join(text(name) + struct.pack("<IQQIQ", 2, 256, 64, kind, 0) for name, kind in tensors)
    path.write_bytes(header.ljust(512, b"\0") + bytes(len(tensors) * 64 * 8 * 34))
    return path


def write_split_gguf(folder, name, tensors):
    """Returns the first file, which has no tensor."""
    write_gguf(folder / f"{name}-00002-of-00002.gguf", tensors, files=2)
    return write_gguf(folder / f"{name}-00001-of-00002.gguf", (), files=2)


class Run(CommandTest):
    def test_it_becomes_the_command(self):
        script = 'echo $$; printf "%s|" "$@"; echo complaint >&2; exit 7'
        process = self.start("run", "--", "sh", "-c", script, "sh", "[a,b]", "", "--help", "--", "a b")
        self.assertEqual(process.communicate(), (f"{process.pid}\n[a,b]||--help|--|a b|", "complaint\n"))
        self.assertEqual(process.returncode, 7)
        self.run_program("run", "--", "sh", "-c", "kill -TERM $$", code=-signal.SIGTERM)
        self.assertEqual(self.shell(BUILD / "tftune", "run", "--", "cat", input="typed"), "typed")

    def test_signals_and_cpus_are_as_without_it(self):
        self.environment["OMP_PROC_BIND"] = "true"
        show = ("grep", "-E", "^(Sig[BI]|Cpus_allowed)", "/proc/self/status")
        ignoring = ("sh", "-c", 'trap "" XFSZ HUP; exec "$@"', "sh")
        self.assertEqual(self.shell(*ignoring, BUILD / "tftune", "run", "--", *show), self.shell(*ignoring, *show))

    def test_it_sets_three_variables_and_no_others(self):
        self.write_profile([])
        before = set(self.shell("env").splitlines())
        output, errors = self.run_program("run", "--profile", "profile.json", "--record", "calls", "--", "env")
        added = {f"LD_PRELOAD={PLUGIN}", f"TFTUNE_PROFILE={self.profile}", f"TFTUNE_RECORD={self.folder}/calls"}
        self.assertEqual((set(output.splitlines()) ^ before, errors), (added, ""))

    def test_what_the_user_preloads_stays_first(self):
        self.environment |= {"LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": "verify_asan_link_order=0"}
        output, _ = self.run_program("run", "--", BUILD / "tftune", "run", "--", "printenv", "LD_PRELOAD")
        self.assertEqual(output, f"libm.so.6:{PLUGIN}\n")

    def test_it_finds_the_plugin_beside_itself_or_says_that_it_is_missing(self):
        moved = self.folder / "a b"
        moved.mkdir()
        shutil.copy(BUILD / "tftune", moved)
        self.assertIn(
            "libtftune-ggml.so is missing", self.run_program("run", "--", "true", program=moved / "tftune", code=4)[1]
        )
        shutil.copy(PLUGIN, moved)
        maps, errors = self.run_program("run", "--", "cat", "/proc/self/maps", program=moved / "tftune")
        self.assertIn(str(moved / PLUGIN.name), maps)
        self.assertNotIn("libstdc++", maps)
        self.assertEqual(errors, "")

    def test_bad_usage_is_refused(self):
        self.assert_refused(["run"], "run needs a command")
        self.assert_refused(["run", "llama-server", "-m", "x"], "go after --")
        self.assert_refused(["run", "--", "./absent"], "cannot start ./absent: No such file")
        self.assert_refused(["run", "--record", "absent/calls", "--", "true"], "absent/calls")
        self.profile.write_text("my notes\n")
        self.assert_refused(["run", "--record", self.profile, "--", "true"], "no recording")
        self.assertEqual(self.profile.read_text(), "my notes\n")

    def test_a_bad_profile_does_not_stop_the_command(self):
        output, errors = self.run_program("run", "--profile", "absent.json", "--", "echo", "ran")
        self.assertEqual(output, "ran\n")
        self.assertIn("absent.json", errors)

    def test_it_says_why_a_static_build_is_not_served(self):
        source = '#include <stdlib.h>\nint main(void) { return getenv("GGML_NO_BACKTRACE") != NULL; }'
        for flags, reason in (([], "has ggml linked statically"), (["-static"], "host is linked statically")):
            self.shell("cc", "-xc", "-", "-o", "host", *flags, input=source)
            self.assertIn(reason, self.run_program("run", "--", "./host")[1])


class LlamaTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.model = self.folder / "it's {threads}.gguf"
        write_gguf(self.model)
        for name in ("llama-server", "llama-bench", "other"):
            (self.folder / name).symlink_to(ROOT / "tests/cli/fake_llama.py")

    def added(self, program, *arguments):
        """The flags that the program gets besides its own, and what tftune says."""
        output, errors = self.run_program("run", "--profile", self.profile, "--", f"./{program}", *arguments)
        words = json.loads(output)
        self.assertEqual(words[: len(arguments)], list(map(str, arguments)))
        return dict(zip(words[len(arguments) :: 2], words[len(arguments) + 1 :: 2], strict=True)), errors


class Settings(LlamaTest):
    def setUp(self):
        super().setUp()
        self.problem = self.planned("--model", self.model)[0]
        self.problem |= {"op": "user:llama.cpp", "device": "cpu", "dtype": "any", "attributes": {}, "cache": "hot"}
        self.store(SHAPE)

    def store(self, shape, **more):
        self.write_profile([(self.problem | {"shape": shape}, SETTINGS | more)])

    def withheld(self, *arguments):
        return set(FLAGS) - set(self.added("llama-server", "-m", self.model, *arguments)[0])

    def assert_none_added(self, reason, *command):
        flags, errors = self.added(*command)
        self.assertEqual(flags, {})
        self.assertRegex(errors, f"^tftune: the profile's settings for llama.cpp are not used: .*{reason}.*\n$")

    def test_they_are_added_for_the_same_tensors_in_any_file(self):
        said = "tftune: added -t 3 -tb 5 -ub 256 --poll 100 from the profile\n"
        blob = write_gguf(self.folder / "sha256-00", (DOWN, UP))
        for model in (self.model, blob, write_split_gguf(self.folder, "same", (UP, DOWN))):
            self.assertEqual(self.added("llama-server", "--model", model), (FLAGS, said))
        self.environment["LLAMA_ARG_MODEL"] = str(self.model)
        self.assertEqual(self.added("llama-server")[0], FLAGS)

    def test_other_tensors_in_a_file_of_the_same_size_get_none(self):
        other = write_gguf(self.folder / "other.gguf", (UP, (DOWN[0], Q4_0)))
        self.assertEqual(other.stat().st_size, self.model.stat().st_size)
        for model in (other, write_split_gguf(self.folder, "other", (UP,))):
            self.assert_none_added("for another model", "llama-server", "-m", model)

    def test_an_entry_by_size_serves_a_whole_file_and_never_sets_flash_attention(self):
        self.store({"model_bytes": self.model.stat().st_size}, flash_attn=0)
        flags, errors = self.added("llama-server", "-m", self.model)
        self.assertEqual(flags, FLAGS)
        self.assertIn("left out flash_attn", errors)
        self.run_program("profile", "check", self.profile)
        self.assertIn("flash_attn=0", self.run_program("profile", "show", self.profile)[0])
        first = write_split_gguf(self.folder, "split", (UP, DOWN))
        self.store({"model_bytes": first.stat().st_size})
        self.assert_none_added("for another model", "llama-server", "-m", first)

    def test_it_says_so_when_it_cannot_know_the_model(self):
        for reason, *command in (
            ("finds the model of -hf itself", "llama-server", "-hf", "a/b"),
            ("finds the model of --model-url itself", "llama-server", "-m", self.model, "--model-url", "u"),
            ("names no model's file", "llama-server", "--models-dir", "."),
            ("does not name one file", "llama-bench", "-m", "other.gguf", "-m", self.model),
            ("does not name one file", "llama-bench", "-m", f"{self.model},{self.model}"),
            ("not a GGUF", "llama-server", "-m", self.profile),
        ):
            self.assert_none_added(reason, *command)
        self.write_profile([])
        self.assertEqual(self.added("llama-server", "-hf", "a/b"), ({}, ""))

    def test_the_users_own_win(self):
        self.assertEqual(self.withheld("-t", 1), {"-t", "-tb"})
        self.assertEqual(self.withheld("--threads_batch", 1, "--poll", 0), {"-tb", "--poll"})
        self.environment["LLAMA_ARG_UBATCH"] = "64"
        (self.folder / "config/llama.cpp").mkdir(parents=True)
        (self.folder / "config/llama.cpp/config.ini").write_bytes(b"[*]\r\n; poll = 1\r\nthreads-batch = 1\r\n")
        self.assertEqual(self.withheld(), {"-ub", "-tb"})
        self.assertIn("left out ubatch_size: you set LLAMA_ARG_UBATCH", self.added("llama-server", "-m", self.model)[1])

    def test_micro_batches_shrink_only_for_plain_text_generation(self):
        plain = ("-c", 4096, "-n", -1, "--no-mmap", "--top-k", 9, "-ctv", "q8_0", "--host", "a.sock", "--log-file", "a")
        self.assertEqual(self.withheld(*plain), set())
        for option in ("--embeddings", "--mmproj", "--mmproj-url", "-mmu", "--model-draft", "--attention", "--new"):
            flags, errors = self.added("llama-server", "-m", self.model, option, "x")
            self.assertEqual(set(FLAGS) - set(flags), {"-ub"})
            self.assertIn(f"left out ubatch_size: {option} may need larger ones", errors)
        write_gguf(self.model, causal=False)
        self.assertEqual(self.withheld(), {"-ub"})

    def test_llama_bench_gets_the_thread_count_of_its_test(self):
        for test, threads in ((("-p", 0), "3"), (("-n", 0), "5"), ((), None)):
            flags, _ = self.added("llama-bench", "-m", self.model, *test)
            self.assertEqual((flags.get("-t"), flags.get("-tb"), flags["-ub"]), (threads, None, "256"))

    def test_a_limit_on_memory_means_none(self):
        command = ("run", "--profile", self.profile, "--", "./llama-server", "-m", self.model)
        for limit in ("--as", "--data"):
            # Large enough for a sanitizer's shadow memory.
            output, errors = self.run_program(*command, prefix=("prlimit", f"{limit}={1 << 50}"))
            self.assertEqual(json.loads(output), ["-m", str(self.model)])
            self.assertIn("more memory than ulimit allows", errors)

    def test_the_program_starts_even_if_they_cannot_be_looked_up(self):
        self.environment["TFTUNE_ISA"] = "unheard-of"
        flags, errors = self.added("llama-server", "-m", self.model)
        self.assertEqual(flags, {})
        self.assertIn("added no settings", errors)

    def test_another_program_or_a_gpu_gets_none(self):
        self.assert_none_added("other is not one of the programs", "other", "-m", self.model)
        self.environment["FAKE_GPU"] = "  CUDA0: A GPU (8000 MiB, 7000 MiB free)"
        self.assert_none_added("may offload to a GPU", "llama-server", "-m", self.model)


class TuneWith(LlamaTest):
    def tune(self, *more):
        return ["tune", "--model", self.model, "--batch", 1, "--with", "./llama-bench", "-o", self.profile, *more]

    def test_it_tunes_kernels_and_settings_and_measures_both(self):
        report = self.json_of(*self.tune("--budget", "16s"))
        self.assertEqual([result["op"] for result in report["results"]], ["matmul", "user:llama.cpp"])
        self.assertEqual((report["results"][1]["shape"], set(report["results"][1]["config"])), (SHAPE, set(SETTINGS)))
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
        self.assertEqual(self.added("llama-server", "-m", self.model)[0]["-t"], str(config["threads"]))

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
        self.assertRegex(lines[-2], r"^prompt, 512 tokens +512.0 \(512.0-512.0\) +1\d\d\d.0 .* 2.\d0x")
        self.assertTrue(lines[-1].startswith("generation, 32 tokens"))

    def test_the_gain_is_measured_at_the_context_and_with_the_caches_type(self):
        numbers = [("llama.embedding_length", 64), ("llama.attention.head_count", 2)]
        write_gguf(self.model, [("blk.0.attn_output.weight", Q8_0)], numbers=numbers)
        report = self.json_of(*self.tune("--budget", "4s", "--context", 250, "--attr", "cache=q8_0"))
        self.assertEqual([result["op"] for result in report["results"]], ["matmul", "attention", "user:llama.cpp"])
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
            ("echo", "what llama-bench printed"),
        ):
            self.assert_refused(["tune", "--model", self.model, "--with", program, "-o", self.profile], reason)
        self.environment["FAKE_GPU"] = "  CUDA0: A GPU (8000 MiB, 7000 MiB free)"
        self.assert_refused(self.tune(), "would offload to CUDA0")
        self.assertFalse(self.profile.exists())
