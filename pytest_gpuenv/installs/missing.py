"""Looks at a library which, an error says, "cannot open shared object file"."""

import glob
import re
from dataclasses import replace
from pathlib import Path

from pytest_gpuenv.installs import elf, loader, tree
from pytest_gpuenv.installs.install import Install
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult
from pytest_gpuenv.text import listing


def describe_missing(name_or_path: str, machine: Machine) -> str | None:
    """Say in one line what is there instead, without loading anything.

    None means that the library and all that it needs look sound from here.
    """
    if not name_or_path or "\0" in name_or_path:
        return None
    try:
        return _describe(name_or_path, machine)
    except OSError as error:  # The name comes from a test's output, and may be anything.
        return f"{name_or_path} cannot be examined ({error.strerror})"


def _describe(wanted: str, machine: Machine) -> str | None:
    place = loader.resolve(wanted, machine)
    if place is None or elf.damage(place.path):
        return _absence(wanted, (), machine)
    # No framework helps this search along: the loader is on its own.
    bare = Install(CheckResult("", "failed"), replace(machine, sys_path=()))
    for link in tree.walk([tree.by_path(place.path)], bare):
        if link.path is None or elf.damage(link.path):
            lack = _absence(link.name, link.chain, machine)
            return f"{place.path} is there, but needs {link.name}: {lack}"
    return None


def _absence(wanted: str, chain: tuple[Path, ...], machine: Machine) -> str:
    sought = [place.path for place in loader.places(wanted, machine, chain)]
    for path in sought:
        if state := elf.damage(path):
            return f"{path} {state}"
    name = Path(wanted).name
    line = f"{wanted} {'does not exist' if '/' in wanted else 'is not on the search path'}"
    if stray := loader.find_elsewhere(name, machine):
        return f"{line}; there is one in {stray.parent}"
    stem = re.sub(r"(?<=\.so)[\d.]*$", "", name)
    folders = [folder for folder in dict.fromkeys(p.parent for p in sought) if folder.is_dir()]
    others = [path for f in folders for path in sorted(f.glob(f"{glob.escape(stem)}.*"))]
    others += [] if "/" in wanted else loader.cached(f"{stem}.")
    return f"{line}; there is only {listing(others, 1)}" if others else line
