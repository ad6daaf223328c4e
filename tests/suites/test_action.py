"""Runs the steps of action.yml as a runner would for a pull request from a fork: a shallow clone, and no secrets."""

import re
import shutil
import subprocess

import yaml
from harness import BUILD, ROOT
from test_git import GitTest

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class Action(GitTest):
    def setUp(self):
        super().setUp()
        self.commit("Slower", a=150, b=100)
        self.git("checkout", "-q", "--detach", "main")
        self.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
        self.git("update-ref", "refs/pull/1/merge", "HEAD")
        origin, self.folder = self.folder, self.outside / "workspace"
        self.folder.mkdir()
        self.git("init", "-q")
        self.git("remote", "add", "origin", origin.as_uri())
        self.git("fetch", "-q", "--depth=1", "origin", "refs/pull/1/merge")
        self.git("checkout", "-q", "FETCH_HEAD")
        # A copy of the action whose scripts/package wraps the executable under test, in place of a build of minutes.
        self.action = self.outside / "action"
        shutil.copytree(ROOT / "scripts", self.action / "scripts")
        (self.action / "scripts/install-packages").write_text("#!/bin/sh\n")
        self.package(self.outside / "made.deb")
        package = f'mkdir -p build/packages; cp "{self.outside}/made.deb" build/packages/tftune_0.2.0_any.deb'
        (self.action / "scripts/package").write_text(f'#!/bin/sh\ncd "{self.action}"; echo >> built; {package}\n')

    def package(self, file):
        root = self.outside / "package"
        for name, text in {
            "DEBIAN/control": "Package: tftune\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: test\n",
            "usr/bin/tftune": f'#!/bin/sh\nexec "{BUILD}/tftune" "$@"\n',
        }.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        file.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["dpkg-deb", "--build", root, file], check=True, capture_output=True)

    def run_action(self, ref="main", **inputs):
        """The exit code of the first step that failed, the summary and the outputs. RUNNER_TEMP serves as the cache."""
        values = {f"inputs.{name}": str(one.get("default", "")) for name, one in ACTION["inputs"].items()}
        values |= {"inputs.build": self.gating[3], "inputs.cmd": "sh program", "github.action_ref": ref}
        values |= {f"inputs.{name}": value for name, value in inputs.items()}
        values |= {"github.action_repository": "owner/tftune", "github.base_ref": "main"}
        files = {name: self.outside / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
        environment = self.environment | {name: str(file) for name, file in files.items()}
        environment |= {"GITHUB_ACTION_PATH": str(self.action), "RUNNER_TEMP": str(self.outside / "temp")}
        environment["GITHUB_SERVER_URL"] = (self.outside / "server").as_uri()
        for file in files.values():
            file.write_text("")

        def expand(text):
            def value(match):
                return next(filter(None, (values.get(name.strip()) for name in match[1].split("||"))), "")

            return re.sub(r"\$\{\{(.*?)\}\}", value, text)

        code = 0
        for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
            self.assertNotIn("${{", step["run"], "an input would be read as shell code")
            variables = environment | {name: expand(text) for name, text in step.get("env", {}).items()}
            variables["PATH"] = ":".join([*files["GITHUB_PATH"].read_text().splitlines(), environment["PATH"]])
            folder = self.folder / expand(step.get("working-directory", "."))
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
            outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
            values |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()}
            self.log = done.stdout + done.stderr
            if code := done.returncode:
                break
        return code, files["GITHUB_STEP_SUMMARY"].read_text(), outputs

    def test_it_builds_once_fetches_the_base_gates_and_writes_the_summary(self):
        code, summary, outputs = self.run_action(args="--bisect --allow-missing 'a b'")
        self.assertEqual((code, outputs.get("verdict")), (1, "regression"), self.log)
        self.assertRegex(summary, r"\+50.0%.*regression.*first bad commit.*Slower")
        self.assertEqual(self.run_action(threshold="60%")[0], 0, self.log)
        self.assertEqual((self.action / "built").read_text(), "\n")

    def test_by_default_a_gate_that_decides_nothing_fails_the_job(self):
        self.assertNotIn("warn", ACTION["inputs"]["args"]["default"])
        code, _, outputs = self.run_action(cmd="sh program; sleep 600", budget="1s")
        self.assertEqual((code, outputs.get("verdict")), (3, "inconclusive"), self.log)

    def test_it_takes_a_releases_package_if_there_is_one_for_the_runner(self):
        name = self.shell(self.action / "scripts/action", "package-name").strip()
        self.package(self.outside / "server/owner/tftune/releases/download/v1" / name)
        self.assertEqual(self.run_action("v1", threshold="60%")[0], 0, self.log)
        self.assertFalse((self.action / "built").exists())

    def test_it_fetches_the_bases_commit_of_a_shallow_submodule(self):
        library, self.folder = self.outside / "my repo", self.outside / "user"
        self.environment |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "protocol.file.allow"}
        self.environment["GIT_CONFIG_VALUE_0"] = "always"
        self.folder.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("submodule", "-q", "add", "-b", "main", library.as_uri(), "a library")
        self.commit("First")
        self.git("checkout", "-q", "-b", "bump")
        self.git("-C", "a library", "checkout", "-q", "origin/topic")
        self.commit("Bump")
        self.git("clone", "-q", "--depth=1", "--recursive", "--shallow-submodules", self.folder.as_uri(), "../runner")
        self.folder = self.outside / "runner"
        code, summary, _ = self.run_action(build="", cmd="sed 's/^/tftune-time-ns: /' 'a library/times'")
        self.assertEqual(code, 1, self.log)
        self.assertIn("+50.0%", summary)
