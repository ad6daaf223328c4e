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
