"""What Linux says of this process."""

from pathlib import Path


def private_file_mappings() -> list[range]:
    """The addresses at which files are mapped so that a write reaches neither the file nor another process."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return [
        range(*(int(edge, 16) for edge in addresses.split("-")))
        for addresses, access, _, _, inode, *_ in map(str.split, lines)
        if access.endswith("p") and inode != "0"
    ]
