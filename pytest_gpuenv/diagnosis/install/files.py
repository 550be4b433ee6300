"""Libraries that are missing, or that no loader could use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import commands, elf, loader, packages, variables
from pytest_gpuenv.diagnosis.install.culprits import culprit
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject
from pytest_gpuenv.diagnosis.install.supply import find_elsewhere, should_supply
from pytest_gpuenv.diagnosis.install.tree import Link
from pytest_gpuenv.model import Fix
from pytest_gpuenv.probe.checks.loaded import CUDA_LIBRARY
from pytest_gpuenv.text import listing


@dataclass(frozen=True)
class _Gap:
    """A library that cannot be had. ``path`` is where it is, or where it should be."""

    link: Link
    path: Path | None = None
    state: str = "is missing"
    package: packages.Package | None = None

    @property
    def root(self) -> object:
        """Gaps with equal roots are one fault: a lost folder, a package, or no package."""
        if self.path is None:
            return None
        return _lost_folder(self.path) or self.package or self.path


def file_faults(
    links: Iterable[Link], subject: Subject, cause: str = "library-not-found"
) -> list[Fault]:
    gaps = [gap for link in links if (gap := _gap(link, subject))]
    # A library that nothing vouches for may be optional, or found in a way that we missed.
    named = any(gap.path is None and gap.link.name in subject.complaint for gap in gaps)
    groups: dict[object, list[_Gap]] = {}
    faults = []
    for gap in gaps:
        pinned = packages.component(gap.link.name) in subject.pins
        if fault := _asker_at_fault(gap, subject):
            faults.append(fault)
        elif gap.path or gap.link.name in subject.complaint or pinned:
            groups.setdefault(gap.root, []).append(gap)
        elif named and subject.framework == "torch" and gap.link.name.startswith("libcu"):
            groups.setdefault(None, []).append(gap)
    return [*faults, *(_fault(group, subject, cause) for group in groups.values())]


def _gap(link: Link, subject: Subject) -> _Gap | None:
    if link.path:
        state = elf.damage(link.path)
        return _Gap(link, link.path, state, packages.owner(link.path)) if state else None
    claims = subject.claims(link.name)
    sought = [place.path for place in loader.places(link.name, subject.case, link.chain)]
    for path in (*(path for _, path in claims), *sought):
        if state := elf.damage(path):
            return _Gap(link, path, state, packages.owner(path))
    for package, path in claims:
        if not path.exists():
            return _Gap(link, path, package=package)
    return _Gap(link)


def _asker_at_fault(gap: _Gap, subject: Subject) -> Fault | None:
    """A library for another CUDA major asks for things that nothing here should have."""
    if gap.path or not gap.link.chain or gap.link.name not in subject.complaint:
        return None
    asker, *chain = gap.link.chain
    if not (CUDA_LIBRARY.fullmatch(asker.name) and CUDA_LIBRARY.fullmatch(gap.link.name)):
        return None
    if (blamed := culprit(asker, tuple(chain), subject)) is None:
        return None
    reason = (
        f"{subject.title} cannot find {gap.link.name}, which it needs only because {blamed.clause}"
    )
    components = frozenset({packages.component(asker.name)})
    evidence = tuple(_evidence([gap]))
    return Fault(components, "library-version-mismatch", reason, evidence, blamed.fixes)


def _lost_folder(path: Path) -> Path | None:
    return next((folder for folder in reversed(path.parents) if not folder.exists()), None)


def _fault(gaps: Sequence[_Gap], subject: Subject, cause: str) -> Fault:
    case, names = subject.case, [gap.link.name for gap in gaps]
    absent = [gap.link.name for gap in gaps if gap.state == "is missing"]
    strays = [path for name in absent if (path := find_elsewhere(name, case))]
    evidence = [*dict.fromkeys(_evidence(gaps))]
    evidence += [f"{path} is outside the search path" for path in strays]
    # With only some of them in reach, the check would fail as before.
    folders = [path.parent for path in strays] if len(strays) == len(gaps) else []
    fixes = [variables.add_entries_fix(folders, case)] if folders else []
    if folders and subject.framework == "cupy" and _torch_loads(strays, case):
        evidence.append("torch loads that file, so CuPy has it only after `import torch`")

    if path := gaps[0].path:
        reason, suppliers = _loss(path, gaps, subject)
        if folders:
            reason += f"; the loader does not look in {listing(folders)}"
        clause, fix = _repair(path, gaps[0], suppliers, subject)
        fixes.append(fix)
    else:
        reason = f"{subject.title} needs {listing(names)}, which the loader cannot find"
        if folders:
            clause = f": {listing(folders)} is not on its path"
        else:
            clause, fixes = should_supply(names, subject)
    components = frozenset(map(packages.component, names))
    return Fault(components, cause, reason + clause, tuple(evidence), tuple(fixes))


def _loss(path: Path, gaps: Sequence[_Gap], subject: Subject) -> tuple[str, list[packages.Package]]:
    """Say what has become of the first gap's file, and which packages have lost files with it."""
    first, names = gaps[0], [gap.link.name for gap in gaps]
    suppliers = [gap.package for gap in gaps if gap.package]
    if lost := _lost_folder(path):
        # The walk cannot see what only a lost library needs.
        suppliers += [
            package
            for package in subject.wheels
            if any(file.is_relative_to(lost) for file in package.libraries)
        ]
        return f"{lost} is missing, and with it {listing(names)} of {listing(suppliers)}", suppliers
    reason = f"{path}{f' of {first.package}' if first.package else ''} {first.state}"
    return reason + (f"; {listing(names[1:])} cannot load either" if names[1:] else ""), suppliers


def _repair(
    path: Path, gap: _Gap, suppliers: Sequence[packages.Package], subject: Subject
) -> tuple[str, Fix]:
    """Return the end of the reason, and the fix."""
    place = loader.explain(path, subject.case, gap.link.chain)
    drop = variables.drop_entry_fix(path, subject.case)
    if place and place.is_from_variable and drop and gap.package not in subject.wheels:
        return f", and {place.via} leads to it", drop
    if suppliers:
        return "", commands.reinstall(suppliers, subject.case)
    return "", Fix(f"Replace {path} with a sound copy, or delete it.")


def _torch_loads(paths: Sequence[Path], case: Case) -> bool:
    wanted = packages.pins("torch", case)
    return all(packages.component(path.name) in wanted and packages.owner(path) for path in paths)


def _evidence(gaps: Sequence[_Gap]) -> Iterator[str]:
    for gap in gaps:
        asker = f", needed by {gap.link.chain[0].name}," if gap.link.chain else ""
        yield f"{gap.link.name}{asker} {gap.state}"
