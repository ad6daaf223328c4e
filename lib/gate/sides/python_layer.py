"""Gives one side of `tftune gate` a virtual environment of its own: a layer over the user's interpreter and packages.

It is built into the executable, and runs in the user's Python, from 3.7 on. `lay` makes the layer that standard input
describes. `install` runs in the layer, and installs from the side's tree what the user has installed from theirs.
The layer sees the user's packages through a .pth file, so an installer finds them there, but will not remove them.
"""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

PROJECTS = "tftune-projects.json"
PATH_FILE = "zzz-tftune.pth"  # It is read last, so that what the side installs comes first.
COMPILED_SOURCES = {".c", ".cc", ".cpp", ".cxx", ".cu", ".f", ".f90", ".pyx", ".rs", ".zig"}


def lines_of(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []


def origins(folder: Path) -> list[tuple[Path, Path, bool]]:
    """For each distribution here that came from a folder: its record, that folder, and whether it is editable."""
    found = []
    for file in folder.glob("*.dist-info/direct_url.json"):
        origin = json.loads(file.read_bytes())
        if "dir_info" in origin:
            source = Path(unquote(urlparse(origin["url"]).path), origin.get("subdirectory", ""))
            found.append((file.parent, source.resolve(), origin["dir_info"].get("editable", False)))
    return found + [(link, folder.joinpath(*lines_of(link)).resolve(), True) for link in folder.glob("*.egg-link")]


def write_launcher(file: Path, *command: str | Path) -> None:
    """Unlike a link, it cannot lead a later write to the user's file. Python can run it too, as a profiler would."""
    start = f"#!/bin/sh\n'''exec' {' '.join(shlex.quote(str(word)) for word in command)} \"$@\"\n' '''\n"
    file.write_bytes(os.fsencode(f"{start}import runpy\nrunpy.run_path({str(command[-1])!a}, run_name='__main__')\n"))
    file.chmod(0o755)


class Layer:
    def __init__(self, request: dict[str, Any]) -> None:
        self.folder, self.top, self.tree = Path(request["layer"]), Path(request["top"]), Path(request["tree"])
        self.lent = [Path(path) for path in request["lent"]]
        self.programs = [Path(path) for path in request["programs"]]
        self.commands, self.on_path = Path(request["commands"]), request["on_path"]

    def counterpart(self, path: Path) -> Path | None:
        """Where the side has a path of the user's tree."""
        real = path.resolve()
        folders = {real, *real.parents}
        return self.tree / real.relative_to(self.top) if self.top in folders and folders.isdisjoint(self.lent) else None

    def lay(self) -> None:
        venv.EnvBuilder(symlinks=True).create(self.folder)
        (self.folder / ".gitignore").write_text("*\n")
        self.add_packages()
        self.add_programs()

    def add_packages(self) -> None:
        projects, hooks = {}, set()
        for folder in (Path(entry) for entry in sys.path if not self.counterpart(Path(entry))):
            for record, source, editable in origins(folder):
                own = self.counterpart(source)
                if own:
                    hooks |= {folder / line.partition(",")[0] for line in lines_of(record / "RECORD")}
                if own and any((own / name).exists() for name in ("pyproject.toml", "setup.py")):
                    projects[str(own)] = editable
        if projects:
            (self.folder / PROJECTS).write_text(json.dumps(projects))

        sites = {*site.getsitepackages(), site.getusersitepackages()}
        lines = []
        for folder in (Path(entry) for entry in sys.path if entry in sites):
            lines.append(str(folder))
            for file in sorted(folder.glob("[!.]*.pth")):
                lines += self.path_lines(file, file in hooks)
        (own_site,) = self.folder.glob("lib/*/site-packages")
        (own_site / PATH_FILE).write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))

    def path_lines(self, file: Path, hooks_tree: bool) -> list[str]:
        """What stands for one of the user's .pth files. The code of an editable install would lead to their tree."""
        lines = []
        for line in filter(None, map(str.rstrip, lines_of(file))):
            if not line.startswith(("#", "import ", "import\t")):
                lines.append(str(self.counterpart(file.parent / line) or file.parent / line))
            elif not line.startswith("#") and not hooks_tree:
                code = line.replace(str(self.top), str(self.tree))
                # The lines of namespace packages look for `sitedir` in the frame that runs them.
                lines.append(f"import sys; (lambda sitedir: exec({code!a}, {{'sys': sys}}))({str(file.parent)!a})")
        return lines

    def add_programs(self) -> None:
        own, home = self.folder / "bin", Path(sys.executable).parent
        folders = [Path(site.getuserbase(), "bin")] if site.ENABLE_USER_SITE else []
        folders += [Path(sysconfig.get_path("scripts")), home]
        for program in [*self.programs, *(file for folder in folders for file in folder.glob("*"))]:
            if (own / program.name).exists() or not program.is_file() or not os.access(program, os.R_OK | os.X_OK):
                continue
            named = program in self.programs
            if named and program.parent.name == "shims":
                continue  # pyenv's stand-in, which leads to one of the folders.
            if self.on_path and not named and is_hidden(program):
                continue
            interpreter = interpreter_of(program)
            if re.fullmatch(r"(python|pypy)[\d.]*t?", program.name):
                if program.samefile(sys.executable):
                    (own / program.name).symlink_to("python")
            elif interpreter and (sys.prefix != sys.base_prefix or is_this_python(interpreter)):
                write_launcher(own / program.name, own / "python", program)
            elif named or sys.prefix != sys.base_prefix:
                write_launcher(own / program.name, program)
        # Only one layer can be first in PATH. The programs of the others are found in a folder that follows it.
        self.commands.mkdir(exist_ok=True)
        for program in self.programs:
            if not self.on_path and (own / program.name).exists() and shutil.which(program.name) == str(program):
                write_launcher(self.commands / program.name, own / program.name)


def is_hidden(program: Path) -> bool:
    """Whether its name leads to another program in PATH."""
    found = shutil.which(program.name)
    return found is not None and Path(found).parent.name != "shims" and not program.samefile(found)


def interpreter_of(program: Path) -> Path | None:
    """A script names it in its first line, or in its second if the path is too long for that."""
    with program.open("rb") as file:
        start = os.fsdecode(file.read(1000))
    match = re.match(r"#!(?:/bin/sh\n'''exec')? *[\"']?(.*(?:python|pypy)[\d.]*t?)(?:[\"' \n]|$)", start)
    return Path(match.group(1)) if match else None


def is_this_python(interpreter: Path) -> bool:
    here = Path(sys.executable)
    return interpreter.exists() and interpreter.samefile(here) and interpreter.parent.samefile(here.parent)


def installers() -> list[list[str]]:
    """The commands to try. Neither pip nor uv needs a network if it has what the project's build requires."""
    pip, uv = [sys.executable, "-m", "pip"], shutil.which("uv")
    if not importlib.util.find_spec("pip"):
        if uv:
            return [[uv, "pip", "install", "--python", sys.executable, "--reinstall"]]
        folders = (Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels"))
        wheels = [wheel for folder in folders for wheel in folder.glob("pip-*.whl")]
        pip = [sys.executable, str(wheels[0] / "pip")] if wheels else pip
    pip += ["install", "--disable-pip-version-check", "--ignore-installed", "--retries=1"]
    return [[*pip, "--no-build-isolation", "--check-build-dependencies"], pip]


def install() -> None:
    own_site = Path(sysconfig.get_path("purelib"))
    present = {source for _, source, _ in origins(own_site)}
    for project, editable in json.loads(Path(sys.prefix, PROJECTS).read_text()).items():
        if Path(project) in present:
            continue
        for installer in installers():
            command = [*installer, "--no-deps", *["--editable"] * editable, project]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            if done.returncode == 0:
                break
        else:
            if any(file.suffix in COMPILED_SOURCES for file in Path(project).rglob("*")):
                sys.stdout.buffer.write(done.stdout)
                sys.exit(f"your environment has a package from your tree, and `{' '.join(command)}` failed")
            # Without a network, pure Python still runs from its sources.
            with (own_site / "tftune-sources.pth").open("a") as file:
                file.write(f"{project}/src\n" if Path(project, "src").is_dir() else f"{project}\n")
    Path(sys.prefix, PROJECTS).unlink()


if __name__ == "__main__":
    if sys.argv[1] == "lay":
        Layer(json.loads(sys.stdin.buffer.read())).lay()
    else:
        install()
