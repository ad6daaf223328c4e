"""`gate --base` on repositories whose program prints the times in its file `times`."""

import os

from harness import CommandTest, wait_for


class GitTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.outside = self.folder
        self.environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "LOG": str(self.outside / "builds")}
        for role in ("AUTHOR", "COMMITTER"):
            self.environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
        self.folder = self.outside / "my repo"
        self.folder.mkdir()
        self.git("init", "-q", "-b", "main")
        self.first = self.commit("First", a=100, b=100, files={".gitignore": "program\n"})
        self.git("checkout", "-q", "-b", "topic")
        build = 'echo >> "$LOG"; test ! -e broken && sed "s/^/echo tftune-time-ns: /" times > program'
        self.gating = ("gate", "--base=main", "--build", build, "--cmd=sh program")

    def git(self, *arguments):
        return self.shell("git", "-c", "protocol.file.allow=always", *arguments).strip()

    def write(self, files=None, **times):
        lines = {"times": "".join(f"{name} {ns}\n" for name, ns in times.items())} if times else {}
        for name, text in (lines | (files or {})).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, subject, files=None, **times):
        self.write(files, **times)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def gate(self, *more, code):
        return {result["name"]: result for result in self.json_of(*self.gating, *more, code=code)["results"]}

    def snapshot(self, folder=None):
        files = (file for file in (folder or self.folder).rglob("*") if file.is_file())
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


class Base(GitTest):
    def builds(self):
        return len((self.outside / "builds").read_text())

    def test_it_compares_with_the_merge_base_builds_both_sides_and_changes_nothing(self):
        self.git("checkout", "-q", "main")
        self.commit("Faster on main", a=10, b=10)
        self.git("checkout", "-q", "topic")
        self.write(a=100, b=110)
        self.git("add", "times")
        self.write({"untracked": "mine"}, a=100, b=150)
        before = self.snapshot()
        self.environment |= {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/index"}
        for more, builds in (((), 2), ((), 4), (("--fresh",), 6)):
            results = self.gate(*more, code=1)
            self.assertEqual((results["a"]["ratio"], results["b"]["ratio"], self.builds()), (1, 1.5, builds))
        self.assertEqual(self.snapshot(), before)
        self.assertEqual((self.outside / "cache/tftune").stat().st_mode & 0o777, 0o700)

    def test_a_kill_during_the_bases_build_leaves_the_repository_alone_and_no_half_build(self):
        self.commit("Slower", a=200, b=100)
        stalling = f'test -e "$LOG.stall" && grep -q "a 100" times && touch "$LOG.hung" && sleep 600; {self.gating[3]}'
        self.gating = (*self.gating[:3], stalling, self.gating[4])
        (self.outside / "builds.stall").touch()
        before = self.snapshot()
        with self.start(*self.gating) as process:
            wait_for((self.outside / "builds.hung").exists)
            (self.outside / "builds.stall").unlink()
            self.assertEqual(self.gate(code=1)["a"]["ratio"], 2, "a second gate takes checkouts of its own")
            process.kill()
        self.assertEqual(self.snapshot(), before)
        self.assertEqual(self.gate(code=1)["a"]["ratio"], 2)

    def test_from_a_subfolder_with_a_submodule_and_tags_at_their_old_commits(self):
        library, self.folder = self.folder, self.outside / "user"
        self.folder.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("submodule", "-q", "add", "-b", "main", str(library), "deep/library")
        self.commit("First")
        self.git("tag", "-a", "v1", "-m", "v1")
        self.folder /= "deep/library"
        self.commit("Slower", a=200, b=100)
        self.write({"untracked": "a 300\na 300\n"})
        self.folder = self.folder.parent
        self.environment["GIT_DEFAULT_REF_FORMAT"] = "reftable"
        command = "git describe && cat library/times library/untracked | sed 's/^/tftune-time-ns: /'"
        self.gating = ("gate", "--base=v1", "--cmd", command)
        self.assertAlmostEqual(self.gate(code=1)["a"]["ratio"], 3)

    def test_a_trailer_accepts_a_regression_until_its_commit_is_in_the_base(self):
        self.commit("Check more\n\nTftune-Accept: a\nTftune-Accept: typo", a=200, b=100)
        self.commit("Harmless")
        self.assertEqual([result["verdict"] for result in self.gate(code=0).values()], ["accepted", "pass"])
        self.assertIn("no benchmark matches 'Tftune-Accept: typo'", self.run_program(*self.gating)[1])
        self.write(a=200, b=200)
        self.assertEqual(self.gate(code=1)["b"]["verdict"], "regression")
        self.git("branch", "-f", "main")
        self.write(a=300, b=100)
        self.assertEqual(self.gate(code=1)["a"]["verdict"], "regression")

    def test_bisect_names_each_benchmarks_first_bad_commit_past_merges_and_broken_builds(self):
        self.commit("Harmless")
        first_a = self.commit("Slow a", a=200, b=100)
        self.commit("Harmless too")
        self.commit("Break", {"broken": ""})
        self.git("rm", "-q", "broken")
        self.commit("Mend")
        self.git("checkout", "-q", "-b", "side")
        self.commit("Begin a side branch")
        first_b = self.commit("Slow b", a=200, b=150)
        self.git("checkout", "-q", "topic")
        self.commit("Meanwhile")
        self.git("merge", "-q", "-m", "Merge", "side")
        results = self.gate("--bisect", code=1)
        self.assertEqual([result["first_bad_commit"] for result in results.values()], [first_a, first_b])
        self.assertRegex(results["b"]["note"], "first bad commit: .* Slow b")

    def test_bisect_says_when_it_cannot_name_one_commit(self):
        self.commit("Break", {"broken": ""})
        self.git("rm", "-q", "broken")
        self.commit("Mend", a=200, b=100)
        self.write(a=200, b=200)
        results = self.gate("--bisect", code=1)
        self.assertRegex(results["a"]["note"], "one of 2, .*(Break.*Mend|Mend.*Break)")
        self.assertIn("the uncommitted changes did", results["b"]["note"])

    def test_what_cannot_be_compared_is_refused_with_its_cause(self):
        self.assert_refused((*self.gating[:1], "--base=--all", *self.gating[2:]), "no commit or branch '--all'")
        self.assertIn("the same code", self.run_program(*self.gating)[1])
        self.commit("Break", {"broken": ""})
        self.assert_refused(self.gating, "the build of your tree failed")
        self.git("clone", "-q", "--depth=1", "--no-single-branch", self.folder.as_uri(), "../shallow")
        self.folder = self.outside / "shallow"
        self.assert_refused(self.gating, "git fetch --unshallow")
        self.folder = self.outside
        self.environment["GIT_CEILING_DIRECTORIES"] = str(self.outside.parent)
        self.assert_refused(self.gating, "--base needs a git repository")
