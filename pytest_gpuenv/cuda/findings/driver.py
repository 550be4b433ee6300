"""Explains a driver library that is missing, damaged or the wrong one."""

import filecmp
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from pytest_gpuenv.cuda import host
from pytest_gpuenv.cuda.driver import LIBRARY_NAME, NO_DEVICE
from pytest_gpuenv.cuda.findings import access
from pytest_gpuenv.installs import elf, loader, variables
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import BROKEN, CheckResult, Finding, Fix

_MISMATCH, _COMPAT_UNSUPPORTED = 803, 804


def driver_finding(machine: Machine, root: Path) -> Finding | None:
    result = machine.results.get("driver")
    if result is None or result.status not in {"absent", *BROKEN} or result.cause is None:
        return None
    library = result.facts.get("found_as")
    if library is None:
        if result.status == "absent" or sys.platform != "linux":
            return None
        return _unusable_file(machine, result, root) or access.missing_driver(machine, root)

    finding = Finding("driver", result.cause, result.reason)
    if result.cause == "stub-driver":
        finding = _stub(machine, result, library, root)
    elif result.status == "failed":
        finding = (
            _shadowed_in_wsl(machine, library, root)
            or _mismatch(machine, result, library, root)
            or access.wrong_selection(machine, root)
            or access.unreachable_gpu(machine, result, root)
            or finding
        )
    elif result.status == "absent" and "CUDA_VISIBLE_DEVICES" not in machine.environ:
        # The record's advice starts with that variable.
        fix = Fix("Run where there is a GPU, or ask the scheduler or container runtime for one.")
        finding = replace(finding, fixes=(fix,))
    return replace(finding, evidence=(loaded_line(library, machine), *finding.evidence))


def loaded_line(library: str, machine: Machine) -> str:
    return f"Loaded {loader.provenance(library, machine) if sys.platform == 'linux' else library}"


def drop_fixes(library: str | Path, machine: Machine, module: str | None = None) -> tuple[Fix, ...]:
    """Return the fix that takes a file off the loader's path, if a variable put it there.

    The copies behind it go too, up to the first that may work with the kernel ``module``.
    """

    def is_no_better(copy: Path) -> bool:
        real = copy.resolve()
        return (
            elf.damage(copy) is not None
            or real.parent.name == "stubs"
            or (module is not None and _version(real) not in (None, module))
            or filecmp.cmp(real, library, shallow=False)
        )

    places = (place for place in loader.places(LIBRARY_NAME, machine) if place.is_from_variable)
    copies = (place.path for place in places if not elf.is_passed_over(place.path))
    also = list(takewhile(is_no_better, copies)) if Path(library).is_file() else []
    fix = variables.drop_entry_fix(library, machine, also)
    return (fix,) if fix else ()


def other_drivers(library: str | Path, machine: Machine, root: Path) -> list[Path]:
    """Return the copies of the driver that ``library`` keeps from being loaded."""
    files = host.driver_files(root, machine.environ)
    return [file for file in files if file.is_file() and file.resolve() != Path(library).resolve()]


def driver_crash_faults(install: Install) -> Iterator[Fault]:
    """A framework loads the driver too. Its import survives all damage but a cut file's SIGBUS."""
    place = loader.resolve(LIBRARY_NAME, install.machine)
    is_bus_error = install.result.facts.get("signal") == "SIGBUS"
    if is_bus_error and place and (fault := _damaged(place.path, install.machine)):
        yield fault


def _damaged(file: Path, machine: Machine) -> Fault | None:
    if (problem := elf.damage(file)) is None:
        return None
    reinstall = Fix(f"Reinstall the NVIDIA driver, or delete {file} if it is a leftover.")
    fixes = tuple(filter(None, (variables.drop_entry_fix(file, machine), reinstall)))
    evidence = (loader.provenance(file, machine),)
    return Fault({"cuda"}, "no-driver", f"{file} {problem}", evidence, fixes)


def _unusable_file(machine: Machine, result: CheckResult, root: Path) -> Finding | None:
    """Explain a libcuda that is there, and failed or crashed as it loaded."""
    opened = loader.resolve(LIBRARY_NAME, machine)
    files = [opened.path] if opened else host.driver_files(root, machine.environ)
    for file in files:
        if fault := _damaged(file, machine):
            return Finding("driver", fault.cause, fault.reason, fault.evidence, fault.fixes)
    if opened:
        evidence = (loader.provenance(opened.path, machine),)
        return Finding("driver", result.cause or "no-driver", result.reason, evidence)
    if files:
        reason = f"{files[0]} is not on the loader's search path"
        register = Fix("Or list that folder in /etc/ld.so.conf.d, and run ldconfig as root.")
        fixes = (variables.add_entries_fix([files[0].parent], machine), register)
        return Finding("driver", "no-driver", reason, fixes=fixes)
    return None


def _stub(machine: Machine, result: CheckResult, library: str, root: Path) -> Finding:
    evidence = [f"It hides {file}" for file in other_drivers(library, machine, root)]
    if not evidence and not host.has_hardware(root):
        evidence = ["No real driver and no NVIDIA GPU were found either."]
    delete = Fix(f"Delete {library}, and run ldconfig as root. A stub is for linking only.")
    fixes = drop_fixes(library, machine) or (delete,)
    return Finding("driver", "stub-driver", result.reason, tuple(evidence), fixes)


def _shadowed_in_wsl(machine: Machine, library: str, root: Path) -> Finding | None:
    right = root / host.WSL_DRIVER
    if machine.facts("driver").get("code") != NO_DEVICE or not right.exists():
        return None
    if Path(library).resolve().is_relative_to(right.parent.parent):
        return None
    path = ":".join(filter(None, [str(right.parent), machine.environ.get("LD_LIBRARY_PATH")]))
    fixes = (
        Fix(f"Put {right.parent} first in LD_LIBRARY_PATH.", environment={"LD_LIBRARY_PATH": path}),
        Fix("Remove the Linux NVIDIA driver from this WSL distribution."),
    )
    reason = f"{library} is loaded in place of WSL's driver, {right}"
    return Finding("driver", "driver-mismatch", reason, fixes=fixes)


def _mismatch(machine: Machine, result: CheckResult, library: str, root: Path) -> Finding | None:
    code = result.facts.get("code")
    module = host.kernel_module(root) or machine.facts("nvml").get("driver_version")
    version = _version(Path(result.facts["library"]))
    # A libcuda newer than the module is forward compatibility, unless the driver refuses it.
    older = version and module and _numbers(version) < _numbers(module)
    if code not in (_MISMATCH, _COMPAT_UNSUPPORTED) and not (code and older):
        return None

    fixes = drop_fixes(library, machine, module)
    if code == _COMPAT_UNSUPPORTED:
        reason = f"{library} is a forward-compatibility driver, which this GPU does not support"
        fixes += (Fix("Remove the cuda-compat package, so that the machine's driver is loaded."),)
    else:
        reason = result.reason
        if version and module and version != module:
            reason = f"libcuda is {version}, but the loaded kernel module is {module}"
        fixes += (Fix("If the driver was just updated, reboot to load its kernel module."),)
    evidence = (f"The kernel module is {module}.",) if module else ()
    return Finding("driver", "driver-mismatch", reason, evidence, fixes)


def _version(file: Path) -> str | None:
    named = re.search(r"\.so\.(\d{3,}(\.\d+)+)$", file.name)
    return named[1] if named else None


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
