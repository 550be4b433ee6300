"""Why a library that loads is not the one that its framework was built against."""

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.installs import commands, elf, loader, packages, variables
from pytest_gpuenv.installs.install import Install
from pytest_gpuenv.installs.nvidia import component
from pytest_gpuenv.installs.paths import located
from pytest_gpuenv.model import Fix


@dataclass(frozen=True)
class Culprit:
    """``clause`` follows a "but": "LD_PRELOAD loads /opt/old/libcudnn.so.9"."""

    clause: str
    fixes: tuple[Fix, ...]


def culprit(
    path: Path, chain: tuple[Path, ...], install: Install, version: str = ""
) -> Culprit | None:
    """Return what is out of place about a file, if anything. ``version`` was measured."""
    machine = install.machine
    package = install.owner(path)
    ours = package is not None and package in install.wheels
    name = loader.linked_name(path) if ours else elf.dynamic(path).soname or path.name
    pin = install.pins.get(component(name))
    if version:
        what = f"{version} from {path}"
    else:
        what = f"{path} of {package}" if package and not ours else str(path)

    place = loader.explain(path, machine, chain)
    drop = variables.drop_entry_fix(path, machine)
    chosen_by = place.via if place and place.is_from_variable and not ours else None
    # The wheel's own copy lost to this one only because it is not there.
    for supplier, own in install.claims(name):
        state = elf.damage(own) if os.path.lexists(own) else "is missing"
        if state and not (place and place.via == "LD_PRELOAD"):
            clause = f"it loads {what}, because {own} of {supplier} {state}"
            return Culprit(clause, (commands.reinstall([supplier], machine),))
    restore = (commands.install([pin], install.package, machine),) if pin else ()
    if chosen_by and drop:
        behind = [p for p in install.wheels if pin and p.name == pin.name]
        clause = f"{chosen_by} loads {what}"
        if pin and not behind:
            return Culprit(clause, (*restore, drop))
        if pin and not any(map(pin.allows, behind)):
            return Culprit(f"{clause}; and {behind[0]} is not the {pin} wanted", (drop, *restore))
        return Culprit(clause, (drop,))
    if package and ours and pin and not pin.allows(package):
        # With the pin met further down sys.path, the installer would do nothing.
        if hidden := [p for p in install.wheels if pin.allows(p) and p.root != package.root]:
            clause = f"{package} in {package.root} comes before {hidden[0]} on sys.path"
            return Culprit(clause, (commands.remove_from_path(package, machine),))
        # A second dist-info would make the installer think that the pin is met.
        if stale := [p for p in packages.owners(path, machine) if pin.allows(p)]:
            restore = (commands.reinstall(stale, machine),)
        elif package.name != pin.name:
            restore = (commands.replace([package], str(pin), machine),)
        return Culprit(f"{package} is installed in place of {pin}", restore)
    if package and package.is_altered(located(path)):
        clause = f"it loads {what}, which is not the file that {package} installed"
        return Culprit(clause, (commands.reinstall([package], machine),))
    if pin and not ours and not any(p.name == pin.name for p in install.wheels):
        return Culprit(f"it loads {what}, because {pin} is not installed", restore)
    return None
