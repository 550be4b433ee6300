"""Packages that have written over each other's files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.diagnosis.install import commands, packages
from pytest_gpuenv.diagnosis.install.packages import Package
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject
from pytest_gpuenv.text import listing


@dataclass(frozen=True)
class Overlap:
    """``rivals`` all list ``file``. The copy that is there is the first one's."""

    component: str
    file: Path
    rivals: tuple[Package, ...]


def overlaps(subject: Subject) -> Iterator[Overlap]:
    """Yield those among the packages that the check's framework uses."""
    families: dict[tuple[str, Path], list[Package]] = {}
    for package in subject.wheels:
        families.setdefault((packages.component(package.name), package.root), []).append(package)
    for (component, _), family in families.items():
        has_rivals = len({package.name for package in family}) > 1
        if has_rivals and (component == subject.framework or component in subject.pins):
            shared = [f for f in family[0].libraries if any(f in p.libraries for p in family[1:])]
            if shared:
                # The largest is the least likely to have one size in two builds.
                file = max(shared, key=lambda path: family[0].libraries[path] or 0)
                yield Overlap(component, file, tuple(packages.owners(file) or family))


def conflict_faults(subject: Subject) -> Iterator[Fault]:
    for overlap in overlaps(subject):
        winner, *losers = overlap.rivals
        evidence = (f"{listing(overlap.rivals)} each list {overlap.file}",)
        if overlap.component == "cupy":
            # Whichever came last, CuPy warns at every import, and removing one breaks the other.
            reason = f"{listing(sorted(map(str, overlap.rivals)))} own the same files"
            keep = _cupy_to_keep(overlap, subject)
            wanted = f"{keep.name}=={keep.version}"
        elif (pin := subject.pins.get(overlap.component)) and pin.name != winner.name:
            reason = f"{winner} has written over {listing(losers)}, which {subject.title} needs"
            wanted = str(pin)
        else:
            continue
        fix = commands.replace(overlap.rivals, wanted, subject.case)
        yield Fault(
            frozenset({overlap.component}), "conflicting-packages", reason, evidence, (fix,)
        )


def _cupy_to_keep(overlap: Overlap, subject: Subject) -> Package:
    """Prefer the build for the CUDA libraries that are here."""
    torch = subject.case.builds.get("torch")
    cuda = (torch.cuda if torch else "") or subject.result.facts.get("nvrtc", "")
    name = f"cupy-cuda{cuda.partition('.')[0]}x"
    return next((rival for rival in overlap.rivals if rival.name == name), overlap.rivals[0])
