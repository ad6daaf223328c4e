"""The build's rules: which headers each layer can include."""

import graphlib
import json
import re
import shlex

from harness import BUILD, ROOT, CommandTest

# One header of each layer, from the bottom up.
HEADERS = {
    "base": "base/fail.hpp",
    "machine": "machine/isa.hpp",
    "problem": "problem/op.hpp",
    "profile": "profile/lookup.hpp",
    "vulkan": "vulkan/device.hpp",
    "runtime": "runtime/plan_cache.hpp",
    "ops": "ops/list.hpp",
    "tune": "tune/measure/sampler.hpp",
    "tunables": "ops/product/tune/space.hpp",
    "gate": "gate/gate.hpp",
}
ORDER = list(HEADERS)
ALLOWED = {layer: ORDER[: ORDER.index(layer) + 1] for layer in ORDER}
ALLOWED |= {"vulkan": ["base", "machine", "problem", "vulkan"], "c": [], "ggml": []}


class Layers(CommandTest):
    def test_a_layer_sees_the_headers_below_it_and_no_others(self):
        commands = json.loads((BUILD / "compile_commands.json").read_text())
        probe = "".join(f'#if __has_include("{header}")\n{layer}\n#endif\n' for layer, header in HEADERS.items())
        for layer, allowed in ALLOWED.items():
            words = shlex.split(next(unit["command"] for unit in commands if f"_{layer}_layer.dir/" in unit["command"]))
            folders = [word for word in words if word.startswith("-I")]
            seen = self.shell(words[0], "-E", "-P", "-xc++", *folders, "-", input=probe)
            self.assertEqual(seen.split(), allowed, layer)

    def test_no_include_climbs_out_of_its_folder(self):
        sources = list((ROOT / "lib").rglob("*.[ch]pp"))
        self.assertGreater(len(sources), 100)
        self.assertEqual([source for source in sources if re.search(r"#include .*\.\./", source.read_text())], [])

    def test_the_folders_of_the_tuner_form_no_cycle(self):
        uses = {}
        for source in (ROOT / "lib/tune").glob("*/*.[ch]pp"):
            included = set(re.findall(r'#include "tune/(\w+)/', source.read_text())) - {source.parent.name}
            uses.setdefault(source.parent.name, set()).update(included)
        order = list(graphlib.TopologicalSorter(uses).static_order())
        self.assertLess(order.index("cache"), order.index("search"))
