"""torch's install: the libraries that its import opens, and the one that it opens later."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuenv.frameworks.faults import builtins_faults, library_faults, loading_faults
from pytest_gpuenv.frameworks.torch.install_check import LINALG
from pytest_gpuenv.installs.conflicts import overwritten_faults
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.installs.tree import Link, by_path, walk
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult


def describe(result: CheckResult, machine: Machine) -> Install:
    return Install(
        result,
        machine,
        "torch",
        "torch",
        find_faults=_faults,
        wheel_search="last",
        anchor="lib/libtorch_cuda.so",
        links_at_import=True,
    )


def _faults(install: Install) -> Iterator[Fault]:
    links = all_links(install) if install.is_broken else _deferred_links(install)
    yield from overwritten_faults(install)
    yield from library_faults(install, links)
    yield from builtins_faults(install)
    yield from loading_faults(install, links)


def all_links(install: Install) -> list[Link]:
    if install.folder is None:
        return []
    modules = map(by_path, install.folder.glob("_C.*so"))
    # What the import needs comes first, so that it is not put down to a later library.
    imported = walk([*modules, *map(by_path, _own(install, "libtorch_global_deps.so"))], install)
    return walk([*imported, *map(by_path, _own(install, LINALG))], install)


def _deferred_links(install: Install) -> list[Link]:
    """Return what a passed check left unloaded, where there is a sign that it would not load."""
    if install.package is None:
        return []
    files = _own(install, LINALG)
    lost = any(not path.exists() or install.package.is_altered(path) for path in files)
    has_solver = any(path.name.startswith("libcusolver") for path in install.loaded)
    return walk(map(by_path, files), install) if lost or not has_solver else []


def _own(install: Install, name: str) -> list[Path]:
    """Return one of torch's own libraries, if this build has it or should have."""
    listed = install.package.libraries if install.package else {}
    path = install.folder and install.folder / "lib" / name
    return [path] if path and (os.path.lexists(path) or path in listed) else []
