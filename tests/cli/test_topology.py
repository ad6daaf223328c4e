"""What `tftune detect` reads from a topology file and from the operating system."""

import ctypes
from pathlib import Path

from harness import CommandTest


def kernel_offers_tiles():
    arch_prctl, get_supported_state, tile_data = 158, 0x1021, 1 << 18
    state = ctypes.c_uint64()
    ctypes.CDLL(None).syscall(ctypes.c_long(arch_prctl), ctypes.c_long(get_supported_state), ctypes.byref(state))
    return bool(state.value & tile_data)


class TopologyTest(CommandTest):
    def refused(self, text, message):
        (self.folder / "node.xml").write_text('<?xml version="1.0" encoding="UTF-8"?>\n' + text)
        self.assert_refused(["detect", "--topology", "node.xml"], message)

    def test_another_machine_is_described_with_the_kernels_that_are_named(self):
        sets = 'cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"'
        (self.folder / "node.xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" os_index="0" {sets} allowed_cpuset="0x1" allowed_nodeset="0x1">
<info name="CPUModel" value="Imagined"/>
<object type="NUMANode" os_index="0" {sets} local_memory="8589934592"/>
<object type="Core" os_index="0" {sets}><object type="PU" os_index="0" {sets}/></object>
</object>
</topology>
""")
        for isa in ("", "neon", "avx2", "avx512"):
            cpu = self.json_of("detect", "--topology=node.xml", *(["--isa", isa] if isa else []))["cpu"]
            self.assertEqual((cpu["model"], cpu["kernel_isa"]), ("Imagined", isa or "portable"))
            self.assertEqual(cpu["caches"][0]["shared_by_cpus"], 1)

    def test_a_later_format_is_named_with_its_remedy(self):
        for message in ("written by hwloc 3", "lstopo -i node.xml --export-xml-flags v2"):
            self.refused('<topology version="3.0">\n</topology>\n', message)

    def test_a_broken_file_is_not_blamed_on_its_version(self):
        for text in ('<topology version="2.0">\n', "<topology version=", '<topology version="'):
            self.refused(text, "not a whole hwloc topology")

    def test_amx_needs_the_kernel_as_well_as_the_cpu(self):
        self.environment.pop("TFTUNE_ISA", None)
        usable = "amx_tile" in Path("/proc/cpuinfo").read_text().split() and kernel_offers_tiles()
        self.assertEqual("amx_tile" in self.json_of("detect")["cpu"]["isa"], usable)
