"""A damaged driver library, which the frameworks load too as they are imported."""

from collections.abc import Iterator
from pathlib import Path

from pytest_gpuenv.cuda.driver import LIBRARY_NAME
from pytest_gpuenv.installs import elf, loader, variables
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import Fix


def damaged_driver(file: Path, machine: Machine) -> Fault | None:
    if (problem := elf.damage(file)) is None:
        return None
    reinstall = Fix(f"Reinstall the NVIDIA driver, or delete {file} if it is a leftover.")
    fixes = tuple(filter(None, (variables.drop_entry_fix(file, machine), reinstall)))
    evidence = (loader.provenance(file, machine),)
    return Fault(frozenset({"cuda"}), "no-driver", f"{file} {problem}", evidence, fixes)


def driver_crash_faults(install: Install) -> Iterator[Fault]:
    """Reading past the end of a cut file is SIGBUS. An import survives any other damage."""
    place = loader.resolve(LIBRARY_NAME, install.machine)
    is_bus_error = install.result.facts.get("signal") == "SIGBUS"
    if is_bus_error and place and (fault := damaged_driver(place.path, install.machine)):
        yield fault
