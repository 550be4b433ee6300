"""Why a library that loads is not the one that its framework was built against."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.diagnosis.install import commands, elf, loader, packages, variables
from pytest_gpuenv.diagnosis.install.subject import Subject
from pytest_gpuenv.model import Fix


@dataclass(frozen=True)
class Culprit:
    """``clause`` follows a "but": "LD_PRELOAD loads /opt/old/libcudnn.so.9"."""

    clause: str
    fixes: tuple[Fix, ...]


def culprit(
    path: Path, chain: tuple[Path, ...], subject: Subject, version: str = ""
) -> Culprit | None:
    """Return what is out of place about a file, if anything. ``version`` was measured."""
    case = subject.case
    package = packages.owner(path)
    ours = package is not None and package in subject.wheels
    name = loader.linked_name(path) if ours else elf.dynamic(path).soname or path.name
    pin = subject.pins.get(packages.component(name))
    if version:
        what = f"{version} from {path}"
    else:
        what = f"{path} of {package}" if package and not ours else str(path)

    place = loader.explain(path, case, chain)
    drop = variables.drop_entry_fix(path, case)
    chosen_by = place.via if place and place.is_from_variable and not ours else None
    # The wheel's own copy lost to this one only because it is not there.
    for supplier, own in subject.claims(name):
        state = elf.damage(own) if os.path.lexists(own) else "is missing"
        if state and not (place and place.via == "LD_PRELOAD"):
            clause = f"it loads {what}, because {own} of {supplier} {state}"
            return Culprit(clause, (commands.reinstall([supplier], case),))
    restore = (commands.install([pin], subject.package, case),) if pin else ()
    if chosen_by and drop:
        behind = [p for p in subject.wheels if pin and p.name == pin.name]
        clause = f"{chosen_by} loads {what}"
        if pin and not behind:
            return Culprit(clause, (*restore, drop))
        if pin and not any(map(pin.allows, behind)):
            return Culprit(f"{clause}; and {behind[0]} is not the {pin} wanted", (drop, *restore))
        return Culprit(clause, (drop,))
    if package and ours and pin and not pin.allows(package):
        # With the pin met further down sys.path, the installer would do nothing.
        if hidden := [p for p in subject.wheels if pin.allows(p) and p.root != package.root]:
            clause = f"{package} in {package.root} comes before {hidden[0]} on sys.path"
            return Culprit(clause, (commands.remove_from_path(package, case),))
        # A second dist-info would make the installer think that the pin is met.
        if stale := [p for p in packages.owners(path) if pin.allows(p)]:
            restore = (commands.reinstall(stale, case),)
        elif package.name != pin.name:
            restore = (commands.replace([package], str(pin), case),)
        return Culprit(f"{package} is installed in place of {pin}", restore)
    if package and package.is_altered(packages.located(path)):
        clause = f"it loads {what}, which is not the file that {package} installed"
        return Culprit(clause, (commands.reinstall([package], case),))
    if pin and not ours and not any(p.name == pin.name for p in subject.wheels):
        return Culprit(f"it loads {what}, because {pin} is not installed", restore)
    return None
