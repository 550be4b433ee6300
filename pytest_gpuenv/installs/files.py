"""Libraries that are missing, or that no loader could use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.installs import commands, elf, loader, packages, variables
from pytest_gpuenv.installs.culprits import culprit
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.installs.nvidia import CUDA_LIBRARY, TOOLKIT, component
from pytest_gpuenv.installs.tree import Link
from pytest_gpuenv.model import Fix
from pytest_gpuenv.text import listing


@dataclass(frozen=True)
class _Gap:
    """A library that cannot be had. ``path`` is where it is, or where it should be."""

    link: Link
    path: Path | None = None
    state: str = "is missing"
    package: packages.Package | None = None

    def __str__(self) -> str:
        asker = f", needed by {self.link.chain[0].name}," if self.link.chain else ""
        return f"{self.link.name}{asker} {self.state}"

    @property
    def root(self) -> object:
        """Gaps with equal roots are one fault: a lost folder, a package, or no package."""
        if self.path is None:
            return None
        return _lost_folder(self.path) or self.package or self.path


def file_faults(
    links: Iterable[Link], install: Install, cause: str = "library-not-found"
) -> list[Fault]:
    gaps = [gap for link in links if (gap := _gap(link, install))]
    # A library that nothing vouches for may be optional, or found in a way that we missed.
    named = any(gap.path is None and gap.link.name in install.complaint for gap in gaps)
    groups: dict[object, list[_Gap]] = {}
    faults = []
    for gap in gaps:
        pinned = component(gap.link.name) in install.pins
        if fault := _asker_at_fault(gap, install):
            faults.append(fault)
        elif gap.path or gap.link.name in install.complaint or pinned:
            groups.setdefault(gap.root, []).append(gap)
        elif named and install.links_at_import and gap.link.name.startswith("libcu"):
            groups.setdefault(None, []).append(gap)
    return [*faults, *(_fault(group, install, cause) for group in groups.values())]


def _gap(link: Link, install: Install) -> _Gap | None:
    if link.path:
        state = elf.damage(link.path)
        return _Gap(link, link.path, state, install.owner(link.path)) if state else None
    claims = install.claims(link.name)
    sought = [place.path for place in loader.places(link.name, install.machine, link.chain)]
    for path in (*(path for _, path in claims), *sought):
        if state := elf.damage(path):
            return _Gap(link, path, state, install.owner(path))
    for package, path in claims:
        if not path.exists():
            return _Gap(link, path, package=package)
    return _Gap(link)


def _asker_at_fault(gap: _Gap, install: Install) -> Fault | None:
    """A library for another CUDA major asks for things that nothing here should have."""
    name = gap.link.name
    if gap.path or not gap.link.chain or name not in install.complaint:
        return None
    asker, *chain = gap.link.chain
    if not (CUDA_LIBRARY.fullmatch(asker.name) and CUDA_LIBRARY.fullmatch(name)):
        return None
    if (blamed := culprit(asker, tuple(chain), install)) is None:
        return None
    reason = f"{install.title} cannot find {name}, which it needs only because {blamed.clause}"
    components = {component(asker.name)}
    return Fault(components, "library-version-mismatch", reason, (str(gap),), blamed.fixes)


def _lost_folder(path: Path) -> Path | None:
    return next((folder for folder in reversed(path.parents) if not folder.exists()), None)


def _fault(gaps: Sequence[_Gap], install: Install, cause: str) -> Fault:
    machine, names = install.machine, [gap.link.name for gap in gaps]
    absent = [gap.link.name for gap in gaps if gap.state == "is missing"]
    strays = [path for name in absent if (path := loader.find_elsewhere(name, machine))]
    evidence = [*dict.fromkeys(map(str, gaps))]
    evidence += [f"{path} is outside the search path" for path in strays]
    # With only some of them in reach, the check would fail as before.
    folders = [path.parent for path in strays] if len(strays) == len(gaps) else []
    fixes = [variables.add_entries_fix(folders, machine)] if folders else []
    if folders and (lender := install.borrows_from):
        lent = packages.pins(lender, machine)
        if all(component(path.name) in lent and install.owner(path) for path in strays):
            result = f"{install.name} has it only after `import {lender}`"
            evidence.append(f"{lender} loads that file, so {result}")

    if path := gaps[0].path:
        reason, suppliers = _loss(path, gaps, install)
        if folders:
            reason += f"; the loader does not look in {listing(folders)}"
        clause, fix = _repair(path, gaps[0], suppliers, install)
        fixes.append(fix)
    else:
        reason = f"{install.title} needs {listing(names)}, which the loader cannot find"
        if folders:
            clause = f": {listing(folders)} is not on its path"
        else:
            clause, fixes = _not_installed(names, install)
    return Fault(set(map(component, names)), cause, reason + clause, tuple(evidence), tuple(fixes))


def _loss(path: Path, gaps: Sequence[_Gap], install: Install) -> tuple[str, list[packages.Package]]:
    """Say what has become of the first gap's file, and which packages have lost files with it."""
    first, names = gaps[0], [gap.link.name for gap in gaps]
    suppliers = [gap.package for gap in gaps if gap.package]
    if lost := _lost_folder(path):
        # The walk cannot see what only a lost library needs.
        suppliers += [p for p in install.wheels if any(lost in f.parents for f in p.libraries)]
        return f"{lost} is missing, and with it {listing(names)} of {listing(suppliers)}", suppliers
    reason = f"{path}{f' of {first.package}' if first.package else ''} {first.state}"
    return reason + (f"; {listing(names[1:])} cannot load either" if names[1:] else ""), suppliers


def _repair(
    path: Path, gap: _Gap, suppliers: Sequence[packages.Package], install: Install
) -> tuple[str, Fix]:
    """Return the end of the reason, and the fix."""
    place = loader.explain(path, install.machine, gap.link.chain)
    drop = variables.drop_entry_fix(path, install.machine)
    if place and place.is_from_variable and drop and gap.package not in install.wheels:
        return f", and {place.via} leads to it", drop
    if suppliers:
        return "", commands.reinstall(suppliers, install.machine)
    return "", Fix(f"Replace {path} with a sound copy, or delete it.")


def _not_installed(libraries: Sequence[str], install: Install) -> tuple[str, list[Fix]]:
    """For libraries that no installed package lists, return the end of a reason, and the fixes."""
    machine, major = install.machine, install.cuda_major
    components = list(dict.fromkeys(map(component, libraries)))
    pins = [install.pins[name] for name in components if name in install.pins]
    toolkit = [name for name in components if name in TOOLKIT and name not in install.pins]
    if toolkit and (meta := install.pins.get("cuda-toolkit")):
        pins.append(meta)
    if pins:
        present = [p for pin in pins for p in install.wheels if p.name == pin.name]
        if present:
            clause = f": it asks for {listing(pins)}, and has {listing(present)}"
        else:
            clause = f": {listing(pins)} {'is' if len(pins) == 1 else 'are'} not installed"
        # Some are loaded only at first use, so no walk has missed them yet.
        names_here = {package.name for package in install.wheels}
        others = [pin for pin in install.pins.values() if pin.name not in names_here]
        return clause, [commands.install([*pins, *others], install.package, machine)]
    if install.wheel_search == "first" and toolkit and install.package and major:
        if install.package.installer == "conda":
            command = commands.conda(install.package, install.framework)
            return "", [Fix(f"Install {install.name}'s libraries.", command)]
        requirement = f"cuda-toolkit[{','.join(toolkit)}]=={major}.*".replace("runtime", "cudart")
        return "", [commands.install([requirement], install.package, machine)]
    names = listing(libraries)
    return "", [Fix(f"Install the package that has {names}, or add its folder to LD_LIBRARY_PATH.")]
