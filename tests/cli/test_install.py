"""An installed copy, moved elsewhere and used from outside the checkout."""

import re
import shutil

from harness import BUILD, ROOT, SMALL_GEMM, CommandTest

CONSUMER = ROOT / "tests/consumer"


class Install(CommandTest):
    def install(self):
        self.shell("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        return prefix, next(prefix.glob("lib*/**/libtftune.so"))

    def test_programs_find_the_libraries_and_the_installed_profiles(self):
        prefix, library = self.install()
        self.write_profile([(*self.planned(*SMALL_GEMM, "--threads=1"), {"kc": 16})])
        shutil.copy(self.profile, prefix / "share/tftune/profiles")
        self.assertIn("exact", self.shell(prefix / "bin/tftune", "bench", *SMALL_GEMM, "--threads=1"))

        self.shell("cmake", "-GNinja", "-S", CONSUMER, "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.shell("cmake", "--build", "build")
        self.assertEqual(self.shell("build/with_runtime_shared"), "64 exact\n")
        self.assertEqual(self.shell("build/with_runtime"), "64 default\n")

        self.environment |= {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig"), "TFTUNE_PROFILE": str(self.profile)}
        library.unlink()
        flags = self.shell("pkg-config", "--static", "--cflags", "--libs", "tftune").split()
        self.shell("c++", "-std=c++20", CONSUMER / "main.cpp", *flags)
        self.assertEqual(self.shell("./a.out"), "64 exact\n")

    def test_without_apt_the_packages_are_named_and_the_caller_goes_on(self):
        for tool in ("bash", "grep"):
            (self.folder / tool).symlink_to(shutil.which(tool))
        self.environment["PATH"] = str(self.folder)
        _, said = self.run_program("build", program=ROOT / "scripts/install-packages")
        self.assertRegex(said, "has no apt.*\n.*cmake.*libhwloc-dev")

    def test_the_quickstart_builds_all_that_is_installed(self):
        target = re.search(r"TFTUNE_TARGET=(\S+)", (ROOT / "scripts/quickstart").read_text())[1]
        built = self.shell("ninja", "-C", BUILD, "-t", "commands", target)
        installed = re.findall(
            rf'"{re.escape(str(BUILD))}/((?:lib/)?(?:lib)?tftune[^"/]*)"', (BUILD / "cmake_install.cmake").read_text()
        )
        self.assertGreater(len(installed), 4)
        self.assertEqual([file for file in installed if file not in built], [])

    def test_the_build_folder_offers_no_package_that_would_not_work(self):
        self.assertEqual([file for pattern in ("*.pc", "tftune-config*") for file in BUILD.glob(pattern)], [])

    def test_the_shared_library_is_the_runtime_and_no_more(self):
        prefix, library = self.install()
        symbols = self.shell("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library)
        self.assertIn("tftune::GemmPlan::run(", symbols)
        headers = "".join(header.read_text() for header in (prefix / "include/tftune").iterdir())
        public = set(re.findall(r"\w+", headers)) - {"Impl", "State", "vulkan"} | {"typeinfo", "vtable", "abi", "cxx11"}
        names = [symbol.split("(")[0] for symbol in symbols.splitlines()]
        self.assertEqual([name for name in names if not set(re.findall(r"\w+", name)) <= public], [])
        self.assertEqual([name for name in re.findall(r"(tftune_\w+)\(", headers) if name not in names], [])
        self.assertNotRegex(self.shell("objdump", "-p", library), r"NEEDED.*(dnnl|vulkan)")

    def test_bash_completes_commands_options_and_values(self):
        prefix, _ = self.install()
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tftune "$1"; echo "${COMPREPLY[*]}"'
        bash = ("bash", "-c", script, prefix / "share/bash-completion/completions/tftune", prefix / "bin/tftune")
        for words, offered in (
            (["g"], "gate"),
            (["w"], ""),
            (["profile", "ch"], "check"),
            (["gate", "--json", "--baseline-c"], "--baseline-cmd"),
            (["bench", "--op", "dyn"], "dynamic_slice dynamic_update_slice"),
            (["ops", "ad"], "adam"),
            (["tune", "--cont"], "--context"),
            (["bench", "--cache", "="], "hot cold"),
            (["bench", "--profile", ""], ""),
        ):
            self.assertEqual(self.shell(*bash, *words).strip(), offered, words)
