"""What run-time compiling needs: an NVRTC of the right CUDA major, its builtins, headers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuenv.diagnosis.install import commands, loader, packages, variables
from pytest_gpuenv.diagnosis.install.files import file_faults
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject
from pytest_gpuenv.diagnosis.install.supply import find_elsewhere
from pytest_gpuenv.diagnosis.install.tree import Link
from pytest_gpuenv.model import Fix

_CUPY_WHEEL_MAJORS = ("13", "12")


def cupy_major_faults(subject: Subject, links: Sequence[Link]) -> Iterator[Fault]:
    """Find a CuPy that was built for another CUDA major than the libraries here."""
    case, wanted = subject.case, subject.cuda_major
    if subject.framework != "cupy" or not wanted:
        return
    found = str(subject.result.facts.get("nvrtc", "")).partition(".")[0]
    path, cause = _loaded_nvrtc(subject), "library-version-mismatch"
    for link in links:
        lacking = link.name.startswith("libnvrtc.") and link.path is None and not found
        if lacking and not (subject.claims(link.name) or find_elsewhere(link.name, case)):
            others = ((m, find_elsewhere(f"libnvrtc.so.{m}", case)) for m in _CUPY_WHEEL_MAJORS)
            found, path = next((other for other in others if other[1]), ("", None))
            cause = "library-not-found"
    if found in {"", wanted} or path is None:
        return
    package = subject.package
    reason = f"{package or subject.title} is built for CUDA {wanted}, but finds CUDA {found}'s"
    if package and package.name.startswith("cupy-cuda") and found in _CUPY_WHEEL_MAJORS:
        fix = commands.replace([package], f"cupy-cuda{found}x", case)
    else:
        fix = Fix(f"Install a CuPy built for CUDA {found}, or CUDA {wanted}'s libraries.")
    drop = variables.drop_entry_fix(path, case)
    foreign = cause != "library-not-found" and packages.owner(path) not in subject.wheels
    # It misses each of its libraries for this one reason.
    missed = {packages.component(link.name) for link in links if link.path is None}
    yield Fault(
        frozenset({"cupy"}),
        cause,
        f"{reason} libraries, such as {path}",
        (f"{path} ({loader.supplier(path)})",),
        (drop, fix) if drop and foreign else (fix,),
        explains=frozenset({"runtime", *missed}),
    )


def builtins_faults(subject: Subject) -> list[Fault]:
    """NVRTC opens its builtins at the first compile, which torch's check does not reach."""
    nvrtc = _loaded_nvrtc(subject)
    if nvrtc is None or any("nvrtc-builtins" in path.name for path in subject.loaded):
        return []
    package = packages.owner(nvrtc)
    listed = [f for f in package.libraries if "nvrtc-builtins.so" in f.name] if package else []
    lost = [f for f in listed if package and (not f.exists() or package.is_altered(f))]
    links = [Link(f.name, (nvrtc,), f if f.exists() else None) for f in lost]
    if not links and (said := re.search(r"libnvrtc-builtins\.so[\d.]*\d", subject.complaint)):
        links = [Link(said[0], (nvrtc,), None)]
    return file_faults(links, subject)


def header_faults(subject: Subject) -> Iterator[Fault]:
    result, case = subject.result, subject.case
    if result.cause not in {"cuda-headers-missing", "jit-compile-failed"}:
        return
    if "nvrtc-builtins" in subject.complaint:
        return
    folders = result.facts.get("include_folders", ())
    toolkit = [folder for folder in folders if "cupy" not in Path(folder).parts[-6:]]
    evidence = tuple(f"headers are sought in {folder}" for folder in toolkit)
    reason, fixes = result.reason, []
    for variable in ("CUDA_PATH", "CUDA_HOME"):
        value = case.environ.get(variable)
        if value and (not toolkit or any(Path(f).is_relative_to(value) for f in toolkit)):
            reason = f"{variable} is {value}, and {reason}"
            fixes.append(Fix(f"Unset {variable}.", environment={variable: None}))
    fixes.append(_headers_fix(subject))
    yield Fault(frozenset({"runtime"}), result.cause, reason, evidence, tuple(fixes))


def _headers_fix(subject: Subject) -> Fix:
    """CuPy takes the headers of the runtime package that has NVRTC's version."""
    version = subject.result.facts.get("nvrtc", subject.cuda_major)
    for package in subject.wheels:
        if packages.component(package.name) == "runtime" and package.version.startswith(version):
            return commands.reinstall([package], subject.case)
    if subject.package and subject.package.installer == "conda":
        command = commands.conda(subject.package, f"cuda-cudart-dev={version}")
        return Fix("Install the CUDA headers.", command)
    major = version.partition(".")[0]
    name = f"nvidia-cuda-runtime{f'-cu{major}' if major in {'11', '12'} else ''}"
    return commands.install([f"{name}=={version}.*"], subject.package, subject.case)


def _loaded_nvrtc(subject: Subject) -> Path | None:
    return next((p for p in subject.loaded if re.match(r"libnvrtc\.|nvrtc64_", p.name)), None)
