"""Packages that have written over each other's files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.installs import commands, nvidia, packages
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.installs.packages import Package
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.text import listing


@dataclass(frozen=True)
class Overlap:
    """``rivals`` all list ``file``. The copy that is there is the first one's."""

    component: str
    file: Path
    rivals: Sequence[Package]

    def fault(self, reason: str, wanted: str, machine: Machine) -> Fault:
        evidence = (f"{listing(self.rivals)} each list {self.file}",)
        fix = commands.replace(self.rivals, wanted, machine)
        return Fault({self.component}, "conflicting-packages", reason, evidence, (fix,))


def overlaps(install: Install) -> Iterator[Overlap]:
    """Yield those among the packages that the check's framework uses."""
    families: dict[tuple[str, Path], list[Package]] = {}
    for package in install.wheels:
        families.setdefault((nvidia.component(package.name), package.root), []).append(package)
    for (component, _), family in families.items():
        has_rivals = len({package.name for package in family}) > 1
        if has_rivals and (component == install.framework or component in install.pins):
            shared = [f for f in family[0].libraries if any(f in p.libraries for p in family[1:])]
            if shared:
                # The largest is the least likely to have one size in two builds.
                file = max(shared, key=lambda path: family[0].libraries[path] or 0)
                yield Overlap(component, file, packages.owners(file, install.machine) or family)


def overwritten_faults(install: Install) -> Iterator[Fault]:
    """Find the libraries that the framework asks for, and that another package has replaced."""
    for overlap in overlaps(install):
        winner, *losers = overlap.rivals
        if (pin := install.pins.get(overlap.component)) and pin.name != winner.name:
            reason = f"{winner} has written over {listing(losers)}, which {install.title} needs"
            yield overlap.fault(reason, str(pin), install.machine)
