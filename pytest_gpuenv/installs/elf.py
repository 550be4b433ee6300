"""Reads shared libraries as files, so that a damaged one cannot hurt the reader."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_gpuenv.installs.segments import MAGIC, architecture, dynamic, mapped_size

__all__ = ["damage", "dynamic", "imported_symbols", "is_passed_over", "lacking_symbols"]

_MACHINES = {"EM_X86_64": "x86-64", "EM_386": "x86"}


def damage(path: str | Path) -> str | None:
    """Say why no loader could use a file, in words that follow its name: "is empty".

    None means that nothing was found wrong, or that there is nothing at that path.
    """
    path = Path(path)
    try:
        if not path.exists():
            return f"is a dangling link to {path.readlink()}" if path.is_symlink() else None
        if not path.is_file():
            return "is not a regular file"
        size = path.stat().st_size
        with path.open("rb") as stream:
            magic = stream.read(len(MAGIC))
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if size == 0:
        return "is empty"
    if path.suffix.lower() in {".dll", ".dylib"}:
        return None
    if magic != MAGIC:
        return "is not an ELF library"
    if _is_foreign(path):
        return f"is built for another architecture ({_architecture_name(path)})"
    extent = mapped_size(path)  # Losing what follows it does no harm.
    if extent is None:
        return f"is cut short or corrupt ({size:,} bytes)"
    return f"is cut short ({size:,} of at least {extent:,} bytes)" if size < extent else None


def is_passed_over(path: Path) -> bool:
    """Tell whether a search goes on past this path. At other damage the loader gives up."""
    return not os.access(path, os.R_OK) or _is_foreign(path)


def imported_symbols(path: Path) -> list[str]:
    """Return the symbols without which a file does not load."""

    def read(elf: Any) -> list[str]:
        table = elf.get_section_by_name(".dynsym")
        hashes = elf.get_section_by_name(".gnu.hash")
        # Undefined symbols come before the hashed ones, of which there may be 50,000.
        count = hashes.params["symoffset"] if hashes else 0
        symbols = map(table.get_symbol, range(1, count if count > 1 else table.num_symbols()))
        return [
            symbol.name
            for symbol in symbols
            if symbol["st_shndx"] == "SHN_UNDEF" and symbol["st_info"]["bind"] == "STB_GLOBAL"
        ]

    return _read(path, read)


def lacking_symbols(path: Path, names: list[str]) -> list[str]:
    """Return those of ``names`` that a library does not define."""

    def read(elf: Any) -> list[str]:
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        defined = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
        return [name for name in names if name not in defined]

    return _read(path, read) if names else []


def _read(path: Path, reader: Callable[[Any], list[str]]) -> list[str]:
    from elftools.elf.elffile import ELFFile  # Slow to import, and not needed for a sound install.

    # pyelftools raises all kinds on a mangled file.
    with suppress(Exception):
        if path.is_file():  # Opening a pipe would block.
            with path.open("rb") as stream:
                return reader(ELFFile(stream))
    return []


def _is_foreign(path: Path) -> bool:
    found, own = architecture(path), architecture(Path(sys.executable))
    return bool(found and own and found != own)


def _architecture_name(path: Path) -> str:
    from elftools.elf.enums import ENUM_E_MACHINE  # As above.

    bits, number = architecture(path) or (0, 0)
    name = {value: key for key, value in ENUM_E_MACHINE.items()}.get(number, str(number))
    return f"{bits}-bit {_MACHINES.get(name, name.removeprefix('EM_').lower())}"
