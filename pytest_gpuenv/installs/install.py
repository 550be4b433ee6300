"""One install check under diagnosis, and the faults found in it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pytest_gpuenv.installs import packages
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import BROKEN, CheckResult, Fix


@dataclass(frozen=True)
class Fault:
    """A finding that is not yet tied to a check.

    ``components`` (see :func:`nvidia.component`) says what is at fault, so that two checks
    which one fault breaks give one finding. ``explains`` are the components that fail in this
    check only as a consequence.
    """

    components: Set[str]
    cause: str
    reason: str
    evidence: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    explains: Set[str] = frozenset()


@dataclass(frozen=True)
class Install:
    """An ``-install`` check's result, and how the thing that it checks finds its libraries.

    A framework's folder fills in all but the first two.
    """

    result: CheckResult
    machine: Machine
    name: str = ""
    """What messages call it: "CuPy"."""
    framework: str = ""
    """Whose libraries the check loads. It is empty for a library that is checked by itself."""
    library: str = ""
    """The component that the check is about, where that is not the framework: "cudnn"."""
    find_faults: Callable[[Install], Iterable[Fault]] = lambda _: ()
    """Yields the deeper explanation of a component before the shallower."""
    library_remarks: Callable[[Install], list[str]] = lambda _: []
    wheel_search: Literal["first", "last", "never"] = "never"
    """When it looks into NVIDIA's wheels itself: before it asks the loader, or after."""
    anchor: str = ""
    """The file in its folder whose search path finds its CUDA libraries."""
    links_at_import: bool = False
    """It needs every CUDA library that its files name, though an error names only the first."""
    borrows_from: str = ""
    """A framework whose libraries it can use once that one has loaded them."""

    @property
    def title(self) -> str:
        """The name with its version."""
        build = self.machine.builds.get(self.framework)
        return f"{self.name} {build.version.partition('+')[0]}".strip() if build else self.name

    @property
    def anchors(self) -> tuple[Path, ...]:
        return (self.folder / self.anchor,) if self.folder and self.anchor else ()

    @property
    def folder(self) -> Path | None:
        build = self.machine.builds.get(self.framework)
        return Path(os.path.realpath(build.path)) if build else None

    @property
    def cuda_major(self) -> str:
        """The CUDA major that the framework was built for, or "" if that is unknown."""
        build = self.machine.builds.get(self.framework)
        measured = self.machine.facts(f"{self.framework}-install").get("cuda")
        return str(measured or (build.cuda if build else "")).partition(".")[0]

    @property
    def is_broken(self) -> bool:
        # A hang says nothing about libraries.
        return self.result.status in BROKEN - {"timeout"}

    @property
    def complaint(self) -> str:
        """All that the check said as it failed."""
        said = (self.result.facts.get(name) or "" for name in ("error", "stderr"))
        return "\n".join((self.result.reason, *said)) if self.is_broken else ""

    @property
    def loaded(self) -> list[Path]:
        return [Path(path) for path in self.result.facts.get("libraries", ())]

    @cached_property
    def package(self) -> packages.Package | None:
        return packages.framework_package(self.framework, self.machine)

    @cached_property
    def pins(self) -> dict[str, packages.Pin]:
        return packages.pins(self.framework, self.machine)

    @cached_property
    def wheels(self) -> list[packages.Package]:
        return packages.installed(self.machine)

    def owner(self, path: Path) -> packages.Package | None:
        return packages.owner(path, self.machine)

    def claims(self, name: str) -> list[tuple[packages.Package, Path]]:
        """Return the installed packages that should supply a library, and where."""
        conda = packages.conda_packages(self.folder or Path(self.machine.executable), self.machine)
        wheels = [package for package in self.wheels if package.installer != "conda"]
        return [
            (package, path)
            for package in (*wheels, *conda)
            for path in package.libraries
            if path.name == name and path.parent.name != "stubs"
        ]


def has_files(result: CheckResult) -> bool:
    """Tell whether an install check found anything to examine."""
    return result.status not in {"absent", "blocked"} and "abandoned_record" not in result.facts
