"""A damaged driver library, which the frameworks load too as they are imported."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import elf, loader, variables
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject
from pytest_gpuenv.model import Fix
from pytest_gpuenv.probe.cuda.driver import LIBRARY_NAME


def damaged_driver(file: Path, case: Case) -> Fault | None:
    if (problem := elf.damage(file)) is None:
        return None
    reinstall = Fix(f"Reinstall the NVIDIA driver, or delete {file} if it is a leftover.")
    fixes = tuple(filter(None, (variables.drop_entry_fix(file, case), reinstall)))
    evidence = (loader.provenance(file, case),)
    return Fault(frozenset({"cuda"}), "no-driver", f"{file} {problem}", evidence, fixes)


def driver_crash_faults(subject: Subject) -> Iterator[Fault]:
    """Reading past the end of a cut file is SIGBUS. An import survives any other damage."""
    place = loader.resolve(LIBRARY_NAME, subject.case)
    is_bus_error = subject.result.facts.get("signal") == "SIGBUS"
    if is_bus_error and place and (fault := damaged_driver(place.path, subject.case)):
        yield fault
