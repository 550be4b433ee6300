"""Says which libraries were really loaded, and clears suspects that play no part."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuenv.installs import loader
from pytest_gpuenv.installs.conflicts import overlaps
from pytest_gpuenv.installs.install import Install
from pytest_gpuenv.installs.nvidia import component
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.text import listing

_TOOLKIT_VARIABLES = ("CUDA_PATH", "CUDA_HOME")  # Where they agree, the later is named.
_USUAL_TOOLKIT = "/usr/local/cuda"


def install_remarks(installs: Sequence[Install]) -> dict[str, list[str]]:
    """Return lines to show under each install check. No library is described twice."""
    remarks = {each.result.id: each.library_remarks(each) for each in installs if each.library}
    checked_apart = {each.library for each in installs}
    shown: dict[Path, str] = {}
    cleared: list[str] = []
    for install in (each for each in installs if not each.library):
        own = [path for path in install.loaded if component(path.name) not in checked_apart]
        lines = _by_folder([path for path in own if path not in shown], install)
        for other in dict.fromkeys(shown[path] for path in own if path in shown):
            lines.append(f"{listing(p.name for p in own if shown.get(p) == other)}: as for {other}")
        shown = dict.fromkeys(own, install.name) | shown
        if absent := install.result.facts.get("absent"):
            lines.append(f"not found, and needed only by code that uses them: {listing(absent, 5)}")
        if install.result.status == "passed":
            harmless = (*_harmless_packages(install), *_idle_toolkits(install))
            lines += [line for line in harmless if line not in cleared]
            cleared += harmless
        remarks[install.result.id] = lines
    return remarks


def _by_folder(paths: list[Path], install: Install) -> list[str]:
    """Give each library a short line, under one that says where they are and why they won."""
    groups: dict[tuple[str, Path], list[Path]] = {}
    for path in paths:
        package = install.owner(path)
        home = package.root if package else path.parent
        if install.wheel_search == "first" and package in install.wheels:
            why = f"found by {install.name}'s search of wheels"
        else:
            why = loader.why(path, install.machine, install.anchors)
        groups.setdefault((why, home), []).append(path)
    lines = []
    for (why, _), group in groups.items():
        base = os.path.commonpath([path.parent for path in group])
        heading = f"in {base}, {why}:"
        files = [f"{p.relative_to(base)} ({loader.supplier(p, install.machine)})" for p in group]
        if len(files) > 1:
            lines += [heading, *(f"  {file}" for file in files)]
        else:
            lines.append(f"{heading} {files[0]}")
    return lines


def toolkits(machine: Machine) -> dict[str, str]:
    """Return the toolkit folders that a reader would suspect, with what points to each."""
    named = {root: key for key in _TOOLKIT_VARIABLES if (root := machine.environ.get(key))}
    is_named = os.path.realpath(_USUAL_TOOLKIT) in map(os.path.realpath, named)
    return named if is_named or not Path(_USUAL_TOOLKIT).is_dir() else {**named, _USUAL_TOOLKIT: ""}


def _idle_toolkits(install: Install) -> Iterator[str]:
    headers = map(os.path.realpath, install.result.facts.get("include_folders", ()))
    used = [*install.loaded, *map(Path, headers)]
    for folder, variable in toolkits(install.machine).items() if install.loaded else ():
        if not Path(folder).exists():
            yield f"{variable} is {folder}, which does not exist; loading does not need it"
        elif not any(path.is_relative_to(os.path.realpath(folder)) for path in used):
            label = f" ({variable})" if variable else ""
            yield f"nothing is loaded from the CUDA toolkit in {folder}{label}"


def _harmless_packages(install: Install) -> Iterator[str]:
    for overlap in overlaps(install):
        pin = install.pins.get(overlap.component)
        if pin and pin.name == overlap.rivals[0].name:
            yield f"{listing(overlap.rivals)} share files; {pin.name}'s are in place"
    for package in dict.fromkeys(filter(None, map(install.owner, install.loaded))):
        pin = install.pins.get(component(package.name))
        if pin and pin.name == package.name and not pin.allows(package):
            yield f"{package} is not the {pin} that {install.title} asks for, but it loads"
