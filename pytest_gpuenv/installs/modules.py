"""Python modules that a framework's package promises, and that are not there."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from pytest_gpuenv.installs import commands, packages
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import Finding

_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


def lost_frameworks(machine: Machine) -> Iterator[Finding]:
    """Add the fix for a framework that is listed as installed, and whose files are gone."""
    for result in machine.results.values():
        if record := result.facts.get("abandoned_record"):
            fix = commands.reinstall([packages.Package.at(Path(record))], machine)
            evidence = (f"Its record is {record}",)
            yield Finding(result.id, "import-failed", result.reason, evidence, (fix,))


def dependency_faults(install: Install) -> Iterator[Fault]:
    """Find a requirement that was uninstalled, or left out by ``--no-deps``."""
    said, package = _NO_MODULE.search(install.result.reason), install.package
    if said is None or package is None:
        return
    name = canonicalize_name(said[1])
    for line in package.requires:
        if ";" not in line and canonicalize_name(re.split(r"[^\w.-]", line)[0]) == name:
            reason = f"{install.title} needs {line}, but there is no module {said[1]}"
            fix = commands.install([line], package, install.machine)
            yield Fault(frozenset({name}), "import-failed", reason, fixes=(fix,))
