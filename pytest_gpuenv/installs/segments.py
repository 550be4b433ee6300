"""Reads the parts of an ELF file that the loader reads, in a few small reads whatever its size.

pyelftools reaches them only through the section table, which a cut file has lost, and is too
slow to import for a machine that merely has no driver.
"""

import struct
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAGIC = b"\x7fELF"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_USUAL_STRING, _LONGEST_READ = 256, 1 << 16
_MANGLED = (OSError, LookupError, OverflowError, ValueError, struct.error)


class _Layout(NamedTuple):
    """Formats for ``struct``, which skip the fields that are of no use here."""

    machine: str  # e_machine
    header: str  # e_phoff, e_phentsize, e_phnum
    segment: str  # p_type, p_offset, p_vaddr, p_filesz
    tag: str  # d_tag, d_val


_LAYOUTS = {  # By EI_CLASS and EI_DATA
    bytes([bits, order]): _Layout(*(sign + part for part in parts))
    for bits, parts in {
        1: ("18xH", "28xI10xHH", "III4xI", "iI"),
        2: ("18xH", "32xQ14xHH", "I4xQQ8xQ", "qQ"),
    }.items()
    for order, sign in {1: "<", 2: ">"}.items()
}


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


@dataclass(frozen=True)
class Dynamic:
    """What a file asks of the loader. ``$ORIGIN`` is expanded."""

    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()


def architecture(path: Path) -> tuple[int, int] | None:
    """Return a word's bits and ``e_machine``, or None if the header cannot be read."""
    try:
        with _open(path) as stream:
            start = stream.read(64)
        (machine,) = struct.unpack_from(_layout(start).machine, start)
    except _MANGLED:
        return None
    return 32 * start[4], machine


def mapped_size(path: Path) -> int | None:
    """Return where the mapped bytes end, or None if the headers cannot be read."""
    try:
        with _open(path) as stream:
            _, segments = _headers(stream)
        return max(each.offset + each.size for each in segments if each.kind == _PT_LOAD)
    except _MANGLED:
        return None


def dynamic(path: str | Path) -> Dynamic:
    """A file that is missing, mangled or no library asks for nothing."""
    try:
        status = Path(path).stat()
        return _dynamic(Path(path), (status.st_ino, status.st_mtime_ns))
    except _MANGLED:
        return Dynamic()


@lru_cache(maxsize=1024)
def _dynamic(path: Path, _identity: object) -> Dynamic:
    with _open(path) as stream:
        layout, segments = _headers(stream)
        [table] = [each for each in segments if each.kind == _PT_DYNAMIC]
        entries = struct.iter_unpack(layout.tag, _read(stream, table.offset, table.size))
        tags = list(takewhile(lambda entry: entry[0], entries))
        last = dict(tags)
        [strings] = [
            each.offset + inside
            for each in segments
            if each.kind == _PT_LOAD
            and 0 <= (inside := last[_DT_STRTAB] - each.address) < each.size
        ]

        def text(index: int) -> str:
            data = _read(stream, strings + index, _USUAL_STRING)
            if 0 not in data:
                data = _read(stream, strings + index, _LONGEST_READ)
            return data[: data.index(0)].decode(errors="surrogateescape")

        def folders(tag: int) -> tuple[str, ...]:
            if tag not in last:
                return ()
            value = text(last[tag]).replace("${ORIGIN}", "$ORIGIN")
            return tuple(value.replace("$ORIGIN", str(path.parent)).split(":"))

        return Dynamic(
            text(last[_DT_SONAME]) if _DT_SONAME in last else "",
            tuple(text(value) for tag, value in tags if tag == _DT_NEEDED),
            folders(_DT_RPATH),
            folders(_DT_RUNPATH),
        )


def _open(path: Path) -> BinaryIO:
    if not path.is_file():  # Opening a pipe would block.
        raise ValueError("not a regular file")
    return path.open("rb")


def _layout(start: bytes) -> _Layout:
    if not start.startswith(MAGIC):
        raise ValueError("not an ELF file")
    return _LAYOUTS[start[4:6]]


def _headers(stream: BinaryIO) -> tuple[_Layout, list[_Segment]]:
    start = stream.read(64)
    layout = _layout(start)
    offset, size, count = struct.unpack_from(layout.header, start)
    table = _read(stream, offset, size * count)
    rows = (struct.unpack_from(layout.segment, table, size * n) for n in range(count))
    return layout, [_Segment(*row) for row in rows]


def _read(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(min(size, _LONGEST_READ))
