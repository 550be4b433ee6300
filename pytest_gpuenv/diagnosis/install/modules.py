"""Python modules that a framework's package promises, and that are not there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.metadata import PathDistribution

from packaging.utils import canonicalize_name

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import commands, packages
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject
from pytest_gpuenv.model import Finding
from pytest_gpuenv.probe.builds import FRAMEWORKS

_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


def lost_frameworks(case: Case) -> Iterator[Finding]:
    """Uninstalling one of two CuPy packages takes the other's files, and leaves its record."""
    for framework in FRAMEWORKS:
        result = case.results.get(f"{framework}-install")
        if result is None or result.cause != "not-installed":
            continue
        for package in packages.installed(case):
            is_empty = package.libraries and not any(path.exists() for path in package.libraries)
            if packages.component(package.name) == framework and is_empty:
                reason = f"{package} is listed as installed, but its files are gone"
                evidence = (f"Its record is {package.record}",)
                fix = commands.reinstall([package], case)
                yield Finding(result.id, "import-failed", reason, evidence, (fix,))


def dependency_faults(subject: Subject) -> Iterator[Fault]:
    """Find a requirement that was uninstalled, or left out by ``--no-deps``."""
    said, package = _NO_MODULE.search(subject.result.reason), subject.package
    if said is None or package is None:
        return
    name = canonicalize_name(said[1])
    for line in PathDistribution(package.record).requires or ():
        if ";" not in line and canonicalize_name(re.split(r"[^\w.-]", line)[0]) == name:
            reason = f"{subject.title} needs {line}, but there is no module {said[1]}"
            fix = commands.install([line], package, subject.case)
            yield Fault(frozenset({name}), "import-failed", reason, fixes=(fix,))
