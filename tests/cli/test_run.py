"""`tftune run`, around a stand-in for llama.cpp. tests/llama has the real one."""

import json
import shutil
import signal

from harness import BUILD, CommandTest
from llama_harness import DOWN, Q4_0, SHAPE, UP, LlamaTest, write_gguf, write_split_gguf

PLUGIN = BUILD.resolve() / "libtftune-ggml.so"
SETTINGS = {"threads": 3, "threads_batch": 5, "ubatch_size": 256, "poll": 100}
FLAGS = {"-t": "3", "-tb": "5", "-ub": "256", "--poll": "100"}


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

    def test_it_sets_five_variables_and_no_others(self):
        self.write_profile([])
        before = set(self.shell("env").splitlines())
        output, errors = self.run_program("run", "--profile", "profile.json", "--record", "calls", "--", "env")
        added = {f"LD_PRELOAD={PLUGIN}", f"TFTUNE_PROFILE={self.profile}", f"TFTUNE_RECORD={self.folder}/calls"}
        added |= {f"{name}={PLUGIN.with_name('tftune-startup')}" for name in ("PYTHONPATH", "TFTUNE_PYTHON_STARTUP")}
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

    def test_strict_mode_stops_for_a_bad_profile(self):
        self.run_program("run", "--strict", "--", "true")
        command = ("--profile", "absent.json", "--", "echo", "ran")
        self.assertEqual(self.run_program("run", "--strict", *command, code=4)[0], "")
        self.environment["TFTUNE_STRICT"] = "1"
        self.assertRegex(self.run_program("run", *command, code=4)[1], "^tftune: stopping.*absent.json[^;]*$")

    def test_it_says_why_a_static_build_is_not_served(self):
        source = '#include <stdlib.h>\nint main(void) { return getenv("GGML_NO_BACKTRACE") != NULL; }'
        for flags, reason in (([], "has ggml linked statically"), (["-static"], "host is linked statically")):
            self.shell("cc", "-xc", "-", "-o", "host", *flags, input=source)
            self.assertIn(reason, self.run_program("run", "--", "./host")[1])
            self.assertIn(reason, self.run_program("run", "--strict", "--", "./host", code=4)[1])

    def test_strict_mode_ends_an_ollama_whose_runner_cannot_be_served(self):
        source = """#include <unistd.h>
            #include <sys/resource.h>
            char* volatile marks[] = {"GGML_ASSERT(%s) failed", "GGML_BACKEND_PATH"};
            int main() {
              if (fork() != 0) return sleep(100);
              setrlimit(RLIMIT_AS, &(struct rlimit){1L << 40, 1L << 40});
              execl("./ollama", "ollama", "runner", NULL);
            }"""
        self.shell("cc", "-xc", "-", "-o", "ollama", input=source)
        self.assertIn("ulimit -v", self.run_program("run", "--strict", "--", "./ollama", code=4)[1])

    def test_it_says_which_ollama_can_be_served(self):
        self.shell("cc", "-xc", "-", "-o", "ollama", input='char* volatile a = "GGML_ASSERT(%s) failed"; int main() {}')
        self.assertRegex(self.run_program("run", "--", "./ollama")[1], "can be served from 0.30.*\n.*stepping aside")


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
        flags, errors = self.added("llama-server", "-m", self.model, "-ctk", "q8_0")
        self.assertEqual(flags, FLAGS)
        self.assertIn("left out flash_attn", errors)
        self.run_program("profile", "check", self.profile)
        self.assertIn("flash_attn=0", self.run_program("profile", "show", self.profile)[0])
        first = write_split_gguf(self.folder, "split", (UP, DOWN))
        self.store({"model_bytes": first.stat().st_size})
        self.assert_none_added("for another model", "llama-server", "-m", first)

    def test_it_says_so_when_it_cannot_know_the_model(self):
        for reason, *command in (
            ("has yet to download a/b", "llama-server", "-hf", "a/b"),
            ("finds the model of --model-url itself", "llama-server", "-m", self.model, "--model-url", "u"),
            ("names no model's file", "llama-bench"),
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
        self.assertIn("left out ubatch_size: you set -ub", self.added("llama-server", "-m", self.model)[1])

    def test_micro_batches_shrink_only_for_plain_text_generation(self):
        plain = ("-c", 4096, "-n", -1, "--no-mmap", "--top-k", 9, "-ctv", "f16", "--host", "a.sock", "--log-file", "a")
        self.assertEqual(self.withheld(*plain), set())
        for option in ("--embeddings", "--mmproj", "--mmproj-url", "-mmu", "--model-draft", "--attention", "--new"):
            flags, errors = self.added("llama-server", "-m", self.model, option, "x")
            self.assertEqual(set(FLAGS) - set(flags), {"-ub"})
            self.assertIn(f"left out ubatch_size: {option} may need other ones", errors)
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

    def test_another_set_up_gets_none(self):
        here = "measured on the CPU with the default flags, and this run is on"
        self.assert_none_added(
            f"{here} the CPU with --cache-type-k q8_0", "llama-server", "-m", self.model, "-ctk", "q8_0"
        )
        self.assert_none_added(f"{here} the CPU with --no-repack", "llama-bench", "-m", self.model, "--repack", 0)
        self.environment["FAKE_GPU"] = "7000"
        self.assert_none_added(f"{here} CUDA0 .A GPU .tm.. with", "llama-server", "-m", self.model)
        self.assertEqual(self.withheld("--device", "none", "-ngl", 5), set())

    def test_a_model_in_the_hubs_cache_is_found_as_llama_cpp_finds_it(self):
        self.environment["HF_HOME"] = str(self.folder)
        repository = self.folder / "hub/models--a--b"
        files = repository / "snapshots/0123"
        for folder in (files / "UD", repository / "refs"):
            folder.mkdir(parents=True)
        (repository / "refs/main").write_text("0123")
        for name in ("b-BF16", "b-Q8_0", "b-Q4_K_M-imatrix"):
            write_gguf(files / f"{name}.gguf", (UP,))
        write_split_gguf(files / "UD", "b-Q4_K_M", (UP, DOWN))
        write_gguf(files / "b.f16.gguf")
        for words in (("a/b",), ("a/b:q4_k_m",), ("a/b:F16",), ("a/b:Q8_0", "-hff", "b.f16.gguf")):
            self.assertEqual(self.added("llama-server", "-hf", *words)[0], FLAGS, words)
        self.assert_none_added("for another model", "llama-server", "-hf", "a/b:Q8_0")
        self.assert_none_added("has yet to download a/b:Q2_K", "llama-server", "-hf", "a/b:Q2_K")
        self.assertEqual(self.planned("--model", "a/b:F16"), self.planned("--model", self.model))
        write_gguf(files / "mmproj-F16.gguf", (UP,))
        self.assertEqual(set(FLAGS) - set(self.added("llama-server", "-hf", "a/b:F16")[0]), {"-ub"})

    def test_a_router_or_another_program_hands_them_to_the_servers_that_it_starts(self):
        self.assertEqual(self.added("other", "-m", self.model)[0], {})
        # The plug-in goes by the program's file, which for a script is its interpreter.
        source = r"""#include <stdio.h>
            #include <stdlib.h>
            int main(int count, char** words) {
              if (count == 1) return system("real/llama-server -m *.gguf -t 1");
              for (int at = 3; at < count; ++at) printf("%s ", words[at]);
            }"""
        (self.folder / "real").mkdir()
        self.shell("cc", "-xc", "-", "-o", "real/llama-server", input=source)
        self.environment["ASAN_OPTIONS"] = "verify_asan_link_order=0"
        for command in (("real/llama-server",), ("sh", "-c", "exec real/llama-server -m *.gguf -t 1")):
            output, errors = self.run_program("run", "--strict", "--profile", self.profile, "--", *command)
            self.assertEqual(output, "-t 1 -ub 256 --poll 100 ")
            self.assertIn("any llama-server that", errors)
        self.environment["OMP_PROC_BIND"] = "true"
        output, errors = self.run_program("run", "--profile", self.profile, "--", "real/llama-server")
        self.assertEqual(output, "-t 1 ")
        self.assertIn("added no settings, since OMP_PROC_BIND", errors)

    def test_strict_mode_stops_where_a_gain_is_lost(self):
        strict = ("run", "--strict", "--profile", self.profile, "--", "./llama-server", "-m")
        self.run_program(*strict, self.model, "-t", 1)
        self.run_program(*strict, write_gguf(self.folder / "other.gguf", (UP,)))
        output, errors = self.run_program(*strict, self.model, "--no-repack", code=4)
        self.assertEqual(output, "")
        self.assertRegex(errors, "^tftune: stopping, as strict mode asks: .* with --no-repack")
