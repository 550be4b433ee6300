"""Works out, from files alone, which libraries loading a framework would open.

A check that the loader killed has reported nothing, and one that failed has named only
the first of its faults.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.installs import elf, loader
from pytest_gpuenv.installs.install import Install

# The driver's faults are the driver check's to report.
_DRIVER = ("libcuda.so", "libnvidia-")


@dataclass(frozen=True)
class Link:
    """A library that ``chain[0]`` asks for, and the file that it would get, if any."""

    name: str
    chain: tuple[Path, ...]
    path: Path | None


def by_path(path: Path) -> Link:
    return Link(path.name, (), path if os.path.lexists(path) else None)


def follow(name: str, chain: tuple[Path, ...], install: Install) -> Link:
    """Find a library as the framework would. What it did load settles the matter."""
    loaded = [path for path in install.loaded if name in {path.name, elf.dynamic(path).soname}]
    place = loader.resolve(name, install.machine, chain)
    searched = [place.path] if place else []
    copies = (Path(entry).glob(f"nvidia/*/lib/{name}") for entry in install.machine.sys_path)
    wheels = [path for paths in copies for path in paths if not elf.is_passed_over(path)]
    if place and place.via == "LD_PRELOAD":
        choices = searched
    elif install.wheel_search == "first":
        choices = [*loaded, *wheels, *searched]
    else:
        choices = [*loaded, *searched, *(wheels if install.wheel_search == "last" else ())]
    return Link(name, chain, next(iter(choices), None))


def walk(roots: Iterable[Link], install: Install) -> list[Link]:
    """Return ``roots`` and all that they need, in the loader's breadth-first order."""
    links = list(roots)
    seen = {link.name for link in links}
    for link in links:
        for name in elf.dynamic(link.path).needed if link.path else ():
            if link.path and name not in seen and not name.startswith(_DRIVER):
                seen.add(name)
                links.append(follow(name, (link.path, *link.chain), install))
    return links
