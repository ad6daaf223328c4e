"""Small GGUF files, and a folder with the stand-ins for llama.cpp's programs."""

import json
import struct

from harness import ROOT, CommandTest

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
