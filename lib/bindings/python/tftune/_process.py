"""What Linux says of this process."""

from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat


def _mappings() -> list[list[str]]:
    return [line.split() for line in Path("/proc/self/maps").read_text(errors="replace").splitlines()]


def inherited_openmp() -> bool:
    """Whether this is a forked child with libgomp loaded, which would wait for ever on its parent's threads."""
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    return bool(flags & _FORKED_WITHOUT_EXEC) and any("libgomp" in fields[-1] for fields in _mappings())


def private_file_mappings() -> list[range]:
    """The addresses at which files are mapped so that a write reaches neither the file nor another process."""
    return [
        range(*(int(edge, 16) for edge in addresses.split("-")))
        for addresses, access, _, _, inode, *_ in _mappings()
        if access.endswith("p") and inode != "0"
    ]
