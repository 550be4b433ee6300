"""Libraries that are missing, or that no loader could use."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import commands, elf, loader, packages
from pytest_gpuenv.diagnosis.install.culprits import culprit
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject
from pytest_gpuenv.diagnosis.install.tree import Link
from pytest_gpuenv.model import Fix
from pytest_gpuenv.probe.checks.loaded import CUDA_LIBRARY
from pytest_gpuenv.text import listing

_ROOT_VARIABLES = ("CUDNN_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_MAX_FOLDERS_SEARCHED = 20_000
_TOOLKIT = frozenset(
    {"cublas", "cufft", "curand", "cusolver", "cusparse", "nvjitlink", "nvrtc", "runtime"}
)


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


def find_elsewhere(name: str, case: Case) -> Path | None:
    """Look for a sound library of that name where the loader does not."""
    roots = [Path(case.environ[key]) for key in _ROOT_VARIABLES if case.environ.get(key)]
    roots += [Path(entry, "nvidia") for entry in case.sys_path]
    roots += [*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("cud*")]
    if Path(prefix := Path(case.executable).parent.parent, "pyvenv.cfg").exists():
        roots.append(prefix)
    folders = (step for root in roots for step in os.walk(root))
    for folder, _, names in islice(folders, _MAX_FOLDERS_SEARCHED):
        path = Path(folder, name)
        if name in names and path.parent.name != "stubs" and not elf.damage(path):
            return path
    return None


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
    case = subject.case
    absent = [gap.link.name for gap in gaps if gap.state == "is missing"]
    strays = [path for name in absent if (path := find_elsewhere(name, case))]
    evidence = [
        *dict.fromkeys(_evidence(gaps)),
        *(f"{path} is outside the search path" for path in strays),
    ]
    fixes = []
    # With only some of them in reach, the check would fail as before.
    if strays and len(strays) == len(gaps):
        fixes.append(loader.add_entries_fix([path.parent for path in strays], case))

        if subject.framework == "cupy" and _torch_loads(strays, case):
            evidence.append("torch loads that file, so CuPy has it only after `import torch`")

    first = gaps[0]
    names = listing(gap.link.name for gap in gaps)
    if first.path is None:
        reason = f"{subject.title} needs {names}, which the loader cannot find"
        if fixes:
            reason += f": {listing(path.parent for path in strays)} is not on its path"
        else:
            clause, fixes = _not_supplied(gaps, subject)
            reason += clause
    else:
        suppliers = [gap.package for gap in gaps if gap.package]
        if lost := _lost_folder(first.path):
            # The walk cannot see what only a lost library needs.
            suppliers += [
                package
                for package in subject.wheels
                if any(path.is_relative_to(lost) for path in package.libraries)
            ]
            reason = f"{lost} is missing, and with it {names} of {listing(suppliers)}"
        else:
            reason = f"{first.path}{f' of {first.package}' if first.package else ''} {first.state}"
            if len(gaps) > 1:
                reason += f"; {listing(gap.link.name for gap in gaps[1:])} cannot load either"
        if fixes:
            reason += f"; the loader does not look in {listing(path.parent for path in strays)}"
        place = loader.explain(first.path, case, first.link.chain)
        drop = loader.drop_entry_fix(first.path, case)
        ours = first.package in subject.wheels
        if place and place.is_from_variable and drop and not ours:
            reason += f", and {place.via} leads to it"
            fixes.append(drop)
        elif suppliers:
            fixes.append(commands.reinstall(suppliers, case))
        else:
            fixes.append(Fix(f"Replace {first.path} with a sound copy, or delete it."))
    components = frozenset(packages.component(gap.link.name) for gap in gaps)
    return Fault(components, cause, reason, tuple(evidence), tuple(fixes))


def _torch_loads(paths: Sequence[Path], case: Case) -> bool:
    wanted = packages.pins("torch", case)
    return all(packages.component(path.name) in wanted and packages.owner(path) for path in paths)


def _evidence(gaps: Sequence[_Gap]) -> Iterator[str]:
    for gap in gaps:
        asker = f", needed by {gap.link.chain[0].name}," if gap.link.chain else ""
        yield f"{gap.link.name}{asker} {gap.state}"


def _not_supplied(gaps: Sequence[_Gap], subject: Subject) -> tuple[str, list[Fix]]:
    """Name the packages that should supply libraries which no installed package lists."""
    case, major = subject.case, subject.cuda_major
    components = list(dict.fromkeys(packages.component(gap.link.name) for gap in gaps))
    pins = [subject.pins[name] for name in components if name in subject.pins]
    toolkit = [name for name in components if name in _TOOLKIT and name not in subject.pins]
    if toolkit and (meta := subject.pins.get("cuda-toolkit")):
        pins.append(meta)
    if pins:
        present = [p for pin in pins for p in subject.wheels if p.name == pin.name]
        if present:
            clause = f": it asks for {listing(pins)}, and has {listing(present)}"
        else:
            clause = f": {listing(pins)} {'is' if len(pins) == 1 else 'are'} not installed"
        # Some are loaded only at first use, so no walk has missed them yet.
        names_here = {package.name for package in subject.wheels}
        others = [pin for pin in subject.pins.values() if pin.name not in names_here]
        return clause, [commands.install([*pins, *others], subject.package, case)]
    if subject.prefers_wheels and toolkit and subject.package and major:
        if subject.package.installer == "conda":
            return "", [Fix("Install CuPy's libraries.", commands.conda(subject.package, "cupy"))]
        requirement = f"cuda-toolkit[{','.join(toolkit)}]=={major}.*".replace("runtime", "cudart")
        return "", [commands.install([requirement], subject.package, case)]
    names = listing(gap.link.name for gap in gaps)
    return "", [Fix(f"Install the package that has {names}, or add its folder to LD_LIBRARY_PATH.")]
