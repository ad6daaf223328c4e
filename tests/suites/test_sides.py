"""The two sides of `gate --base` are built alike, and each runs its own code. The programs print made-up times."""

import json
import os
import shlex
import shutil
import sys

from test_git import GitTest
from test_harnesses import PYTEST

MAIN = '#include <stdio.h>\nint cost(void);\nint main(void) { printf("tftune-time-ns: a %d\\n", cost()); }\n'
CMAKE = """cmake_minimum_required(VERSION 3.21)
project(p C)
option(SLOW "" OFF)
add_library(cost SHARED cost.c)
target_compile_definitions(cost PRIVATE FACTOR=$<IF:$<BOOL:${SLOW}>,5,1>)
add_executable(bench main.c)
target_link_libraries(bench cost)
install(TARGETS bench cost)
"""
SHOW = "sed 's/^/tftune-time-ns: /'"


def cost(value):
    return {"cost.c": f"int cost(void) {{ return {value}; }}\n"}


class SidesTest(GitTest):
    def begin(self, base, change):
        """The base is a commit, and the change is not."""
        self.commit("Base", {".gitignore": "build\ntarget\ndata\n.venv\n*.so\n*.egg-info\n__pycache__\n"} | base)
        self.write(change)

    def arguments(self, command, build="", *more):
        return ("gate", "--base=HEAD", "--budget=200s", "--cmd", command, *(("--build", build) if build else ()), *more)

    def ratio(self, *arguments, code=1):
        self.gating = self.arguments(*arguments)
        return round(next(iter(self.gate(code=code).values()))["ratio"], 6)

    def refusal(self, *arguments):
        return self.run_program(*self.arguments(*arguments), code=2)[1]

    def search_first(self, folder):
        self.environment["PATH"] = f"{folder}:{self.environment['PATH']}"

    def script(self, file, text):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)


class Builds(SidesTest):
    def test_cmake_ignores_the_users_build_and_keeps_objects_but_nothing_stale(self):
        header = self.outside / "include/unit.h"
        header.parent.mkdir()
        self.environment["CPATH"] = str(header.parent)
        self.environment["LD_LIBRARY_PATH"] = str(self.folder / "build")
        self.begin({"CMakeLists.txt": CMAKE, "main.c": MAIN} | cost("\n#include <unit.h>\n* FACTOR"), {})
        header.write_text("100")
        self.shell("sh", "-c", "cmake -B build -DSLOW=ON && cmake --build build")
        before = self.snapshot(self.folder / "build")
        log = self.outside / "builds"
        for generator in ("Ninja", "'Unix Makefiles'"):
            arguments = ("build/bench", f'cmake -B build -G {generator} && cmake --build build >> "$LOG"')
            self.write({"CMakeLists.txt": CMAKE})
            self.assertEqual(self.ratio(*arguments, code=0), 1)
            log.unlink()
            self.write({"CMakeLists.txt": CMAKE.replace("OFF", "ON")})
            self.assertEqual(self.ratio(*arguments), 5)
            self.assertEqual(log.read_text().count("Building C"), 1)
            # An installer may give a new header an old time.
            header.write_text(header.read_text() + "0")
            os.utime(header, (0, 0))
            self.write({"CMakeLists.txt": CMAKE.replace("5,1", "5,2")})
            self.assertEqual(self.ratio(*arguments), 2)
        self.write({"CMakeLists.txt": CMAKE.replace("bench", "renamed")})
        self.assertIn("build/bench", self.refusal(*arguments))
        self.assertEqual(self.snapshot(self.folder / "build"), before)

    def test_a_build_installs_into_its_own_side_and_may_make_its_folder_every_time(self):
        self.begin({"CMakeLists.txt": CMAKE, "main.c": MAIN} | cost(100), cost(200))
        self.environment["TFTUNE_CACHE_MIB"] = "0"
        # The check keeps a fault from installing into the system.
        build = 'mkdir build && cmake -B build && grep -q "PREFIX:PATH=$XDG_CACHE_HOME" build/CMakeCache.txt'
        for _ in range(2):
            self.assertEqual(self.ratio("bench", f"{build} && cmake --build build --target install"), 2)

    def test_make_starts_clean_and_gets_no_untracked_program(self):
        self.begin({"Makefile": "bench:\n\tcc main.c cost.c -o bench\n", "main.c": MAIN} | cost(100), {})
        self.shell("make")
        for value in (200, 300):
            self.write(cost(value))
            self.assertEqual(self.ratio("./bench", "make"), value / 100)

    def test_cargo_gets_a_target_folder_for_each_side(self):
        manifest = '[package]\nname = "p"\nversion = "0.1.0"\n'
        main = 'fn main() { println!("tftune-time-ns: 100"); }'
        self.begin({"Cargo.toml": manifest, "src/main.rs": main}, {"src/main.rs": main.replace("100", "900")})
        target = self.outside / "target"
        (self.outside / ".cargo").mkdir()
        (self.outside / ".cargo/config.toml").write_text(f'[build]\ntarget-dir = "{target}"\n')
        arguments = (f"{target}/debug/p", 'cargo build 2>> "$LOG"')
        self.assertEqual((self.ratio(*arguments), self.ratio(*arguments)), (9, 9))
        self.assertEqual((self.outside / "builds").read_text().count("Compiling"), 2)
        self.assertFalse(target.exists())


class Paths(SidesTest):
    def setUp(self):
        super().setUp()
        self.script(self.folder / "bin/show", f'{SHOW} "$(dirname "$0")/../times"')
        self.begin({}, {"times": "a 200\n"})
        self.write(a=200, b=100)

    def test_a_relative_path_out_of_the_tree_leads_where_it_does_for_the_user(self):
        self.script(self.outside / "tools/show", f'{SHOW} "$1"')
        self.assertEqual(self.ratio("cd bin && ../../tools/show ../times"), 2)

    def test_paths_into_the_tree_lead_to_each_side_however_they_are_spelled(self):
        (self.outside / "link").symlink_to(self.folder)
        (self.outside / "my repo 2").write_text("")
        self.environment |= {"HOME": str(self.outside), "TIMES": f"{self.outside}/link/times"}
        self.environment["XDG_CACHE_HOME"] = str(self.outside / "it's a cache")
        self.search_first(self.folder / "bin")
        spellings = (f"'{self.folder}/times'", f'"{self.folder}"/times', "~/my\\ repo/times", '"${HOME}/link/times"')
        for path in (*spellings, '"$TIMES"'):
            with self.subTest(path):
                self.assertEqual(self.ratio(f"{SHOW} {path} '{self.folder} 2' ~/link/../'my repo 2'"), 2)
        self.assertEqual(self.ratio("show"), 2)

    def test_ignored_files_are_lent_only_on_request_but_tools_are_found(self):
        self.write({"data/more": "c 5\n"})
        self.script(self.folder / "build/tool", "true")
        self.search_first(self.folder / "build")
        command = f"{SHOW} times data/more"
        self.assertIn("add --share data/more", self.refusal(command))
        self.assertIn("give --build a command that makes it", self.refusal("build/tool"))
        self.assertEqual(self.ratio(command, "tool", "--share=data/"), 2)
        for path, message in (("nowhere", "no file or folder"), ("times", "git tracks"), ("..", "untracked file")):
            self.assertIn(message, self.refusal(command, "", "--share", path))
        self.assertEqual((self.folder / "data/more").read_text(), "c 5\n")

    def test_code_that_is_not_a_sides_own_is_refused_by_name(self):
        self.write({"main.c": MAIN} | cost(100))
        self.commit("A program", {"run": f"'{self.folder}/build/static'\n"})
        (self.folder / "build").mkdir()
        self.shell("cc", "-static", "main.c", "cost.c", "-o", "build/static")
        self.assertIn(f"loaded {self.folder}/build/static from your tree", self.refusal("sh run"))
        self.assertIn("which is another side's", self.refusal("../../head/tree/bin/show"))
        build = "cc main.c cost.c -o"
        outside = self.outside / "bench"
        self.assertIn(f"{outside}, which the other side's build", self.refusal(str(outside), f"{build} {outside}"))
        self.assertIn("read no file of its checkout", self.refusal(str(outside)))
        self.assertIn(f"{outside}, an installed copy", self.refusal(f"{outside} < times", f"{build} bench"))


SETUP = """from setuptools import Extension, setup
setup(name="mine", version="1", packages=["mine"], ext_modules=[Extension("mine.native", ["native.c"])])
"""
NATIVE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
PyObject* PyInit_native(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "COST", 100);
  return module;
}
"""


class Python(SidesTest):
    def setUp(self):
        super().setUp()
        self.venv = self.folder / ".venv"
        self.shell(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", self.venv)
        (self.site,) = self.venv.glob("lib/*/site-packages")
        self.environment |= {"PIP_NO_INDEX": "1", "PYTHONDONTWRITEBYTECODE": "1"}

    def package(self, more=None):
        files = {"src/mine/__init__.py": "COST = 100", "run.py": "import mine; print('tftune-time-ns:', mine.COST)"}
        self.begin(files | (more or {}), {"src/mine/__init__.py": "COST = 300"})

    def test_each_side_builds_the_c_extension_of_an_editable_install(self):
        files = {"setup.py": SETUP, "pyproject.toml": "", "native.c": NATIVE, "mine/__init__.py": ""}
        files["bench/run.py"] = "from mine import native; print('tftune-time-ns:', native.COST)"
        self.begin(files, {})
        self.shell(self.venv / "bin/python", "-m", "pip", "install", "--no-build-isolation", "--use-pep517", "-e", ".")
        self.write({"native.c": NATIVE.replace("100", "400")})
        before = self.snapshot()
        self.assertEqual(self.ratio(".venv/bin/python bench/run.py"), 4)
        self.assertEqual(self.snapshot(), before)

    def test_path_files_and_scripts_lead_to_each_side_however_the_environment_is_named(self):
        self.package()
        (self.site / "mine.pth").write_text(f"{self.folder}/src\n")
        runner = self.venv / "bin/runner"
        self.script(runner, f"'''exec' \"{self.venv}/bin/python\" \"$0\" \"$@\"\n' '''\nexec(open('run.py').read())")
        for command in (shlex.quote(str(runner)), ". .venv/bin/activate && python run.py"):
            self.assertEqual(self.ratio(command), 3)
        self.search_first(self.venv / "bin")
        self.environment["SITE"] = str(self.site)
        self.assertEqual(self.ratio("runner", 'echo "$PWD/src" > "$SITE/mine.pth"'), 3)
        self.assertEqual((self.site / "mine.pth").read_text(), f"{self.folder}/src\n")

    def test_pytest_gets_each_sides_search_path(self):
        suite = "import itertools, pytest, mine\n@pytest.mark.benchmark(timer=itertools.count(0, mine.COST).__next__)\n"
        self.package({"test_it.py": suite + "def test(benchmark): benchmark(str)"})
        shutil.rmtree(self.venv)
        self.environment["PYTHONPATH"] = str(self.folder / "src")
        self.assertEqual(self.ratio(f"{sys.executable} -m pytest"), 3)

    def test_a_copy_of_the_package_from_elsewhere_is_refused(self):
        self.package()
        shutil.copytree(self.folder / "src/mine", self.site / "mine")
        self.shell(sys.executable, "-m", "compileall", "-q", self.site)
        self.search_first(self.venv / "bin")
        self.assertIn(f"imported {self.site}/mine/__init__.py, an installed copy", self.refusal("python run.py"))
        self.assertEqual(self.ratio("PYTHONPATH=src python run.py"), 3)

    def test_an_extension_that_only_the_users_tree_has_is_not_left_out(self):
        self.package()
        self.write({"src/mine/native.so": ""})
        self.assertIn("lacks the extension src/mine/native.so", self.refusal("PYTHONPATH=src python3 run.py"))

    def test_pure_python_that_cannot_be_installed_runs_from_each_sides_sources(self):
        self.package({"pyproject.toml": '[build-system]\nrequires = ["absent"]\nbuild-backend = "absent"\n'})
        origin = {"url": self.folder.as_uri(), "dir_info": {}}
        self.write({self.site / "mine-1.dist-info/direct_url.json": json.dumps(origin)})
        shutil.copytree(self.folder / "src/mine", self.site / "mine")
        self.assertEqual(self.ratio(".venv/bin/python run.py"), 3)
        self.commit("An extension", {"native.c": NATIVE})
        self.assertIn("your environment has a package from your tree", self.refusal(".venv/bin/python run.py"))


class Data(SidesTest):
    def test_a_benchmark_that_skips_for_lack_of_ignored_data_holds_up_a_pass(self):
        suite = "import itertools, os, pytest\n"
        suite += "pytestmark = pytest.mark.benchmark(timer=itertools.count(0, 0.01).__next__)\n"
        suite += "def test_plain(benchmark): benchmark(str)\n"
        suite += "@pytest.mark.skipif(not os.path.exists('data/big'), reason='no data')\n"
        self.begin({"test_it.py": suite + "def test_big(benchmark): benchmark(str)\n"}, {})
        self.gating = self.arguments(PYTEST)
        self.assertEqual(self.gate(code=0)["test_it.py::test_big"]["verdict"], "skipped")
        self.write({"data/big": ""})
        self.assertIn("--share data/big", self.gate(code=3)["test_it.py::test_big"]["note"])
        self.assertEqual(self.gate("--share=data", code=0)["test_it.py::test_big"]["verdict"], "pass")
