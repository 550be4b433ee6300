"""CuPy's install: one package, libraries of the CUDA major that it was built for, and headers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuenv.frameworks import faults
from pytest_gpuenv.frameworks.cupy import CUPY
from pytest_gpuenv.frameworks.cupy.install_check import OPTIONAL_LIBRARIES
from pytest_gpuenv.installs import commands, loader, variables
from pytest_gpuenv.installs.conflicts import overlaps, overwritten_faults
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.installs.loader import find_elsewhere
from pytest_gpuenv.installs.nvidia import component
from pytest_gpuenv.installs.tree import Link, by_path, follow, walk
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult, Fix
from pytest_gpuenv.text import listing

_CUPY_WHEEL_MAJORS = ("13", "12")


def describe(result: CheckResult, machine: Machine) -> Install:
    build = machine.builds.get("cupy")
    major = build.version.partition(".")[0] if build else ""
    # CuPy 14 has cuda-pathfinder look into wheels before it asks the loader.
    has_pathfinder = major.isdecimal() and int(major) >= 14
    return Install(
        result,
        machine,
        CUPY.title,
        "cupy",
        find_faults=_faults,
        wheel_search="first" if has_pathfinder else "never",
        borrows_from=CUPY.borrows_from,
    )


def _faults(install: Install) -> Iterator[Fault]:
    # A check that passed without some libraries may have missed them through a fault.
    links = _links(install) if install.is_broken or install.result.facts.get("absent") else []
    yield from _rival_faults(install)
    yield from overwritten_faults(install)
    yield from _major_faults(install, links)
    yield from faults.library_faults(install, links)
    yield from faults.builtins_faults(install)
    yield from _header_faults(install)
    yield from faults.loading_faults(install, links)


def _links(install: Install) -> list[Link]:
    if install.folder is None:
        return []
    site = install.folder.parent
    libraries = (f"cupy_backends/cuda/libs/{name}" for name in OPTIONAL_LIBRARIES)
    modules = ("cupy/_core/core", "cupy/cuda/cufft", *libraries)
    roots = [by_path(path) for name in modules for path in site.glob(f"{name}.*so")]
    if roots and (major := install.cuda_major):
        name = f"libnvrtc.so.{'11.2' if major == '11' else major}"
        roots.append(follow(name, (site / "cupy_backends",), install))
    return walk(roots, install)


def _rival_faults(install: Install) -> Iterator[Fault]:
    """Whichever came last, CuPy warns at every import, and removing one breaks the other."""
    torch = install.machine.builds.get("torch")
    cuda = (torch.cuda if torch else "") or install.result.facts.get("nvrtc", "")
    fitting = f"cupy-cuda{cuda.partition('.')[0]}x"  # For the CUDA libraries that are here.
    for overlap in overlaps(install):
        if overlap.component == "cupy":
            keep = min(overlap.rivals, key=lambda rival: rival.name != fitting)
            reason = f"{listing(sorted(map(str, overlap.rivals)))} own the same files"
            yield overlap.fault(reason, f"{keep.name}=={keep.version}", install.machine)


def _major_faults(install: Install, links: Sequence[Link]) -> Iterator[Fault]:
    """Find a CuPy that was built for another CUDA major than the libraries here."""
    machine, wanted = install.machine, install.cuda_major
    if not wanted:
        return
    found = str(install.result.facts.get("nvrtc", "")).partition(".")[0]
    path, cause = faults.loaded_nvrtc(install), "library-version-mismatch"
    for link in links:
        lacking = link.name.startswith("libnvrtc.") and link.path is None and not found
        if lacking and not (install.claims(link.name) or find_elsewhere(link.name, machine)):
            others = ((m, find_elsewhere(f"libnvrtc.so.{m}", machine)) for m in _CUPY_WHEEL_MAJORS)
            found, path = next((other for other in others if other[1]), ("", None))
            cause = "library-not-found"
    if found in {"", wanted} or path is None:
        return
    package = install.package
    reason = f"{package or install.title} is built for CUDA {wanted}, but finds CUDA {found}'s"
    if package and package.name.startswith("cupy-cuda") and found in _CUPY_WHEEL_MAJORS:
        fix = commands.replace([package], f"cupy-cuda{found}x", machine)
    else:
        fix = Fix(f"Install a CuPy built for CUDA {found}, or CUDA {wanted}'s libraries.")
    drop = variables.drop_entry_fix(path, machine)
    foreign = cause != "library-not-found" and install.owner(path) not in install.wheels
    fixes = (drop, fix) if drop and foreign else (fix,)
    # It misses each of its libraries for this one reason.
    missed = {component(link.name) for link in links if link.path is None}
    reason += f" libraries, such as {path}"
    evidence = (f"{path} ({loader.supplier(path, machine)})",)
    yield Fault({"cupy"}, cause, reason, evidence, fixes, explains={"runtime", *missed})


def _header_faults(install: Install) -> Iterator[Fault]:
    result, machine = install.result, install.machine
    if result.cause not in {"cuda-headers-missing", "jit-compile-failed"}:
        return
    if "nvrtc-builtins" in install.complaint:
        return
    folders = result.facts.get("include_folders", ())
    toolkit = [folder for folder in folders if "cupy" not in Path(folder).parts[-6:]]
    evidence = tuple(f"headers are sought in {folder}" for folder in toolkit)
    reason, fixes = result.reason, []
    for variable in ("CUDA_PATH", "CUDA_HOME"):
        value = machine.environ.get(variable)
        if value and (not toolkit or any(Path(f).is_relative_to(value) for f in toolkit)):
            reason = f"{variable} is {value}, and {reason}"
            fixes.append(Fix(f"Unset {variable}.", environment={variable: None}))
    fixes.append(_headers_fix(install))
    yield Fault({"runtime"}, result.cause, reason, evidence, tuple(fixes))


def _headers_fix(install: Install) -> Fix:
    """CuPy takes the headers of the runtime package that has NVRTC's version."""
    version = install.result.facts.get("nvrtc", install.cuda_major)
    for package in install.wheels:
        if component(package.name) == "runtime" and package.version.startswith(version):
            return commands.reinstall([package], install.machine)
    if install.package and install.package.installer == "conda":
        command = commands.conda(install.package, f"cuda-cudart-dev={version}")
        return Fix("Install the CUDA headers.", command)
    major = version.partition(".")[0]
    name = f"nvidia-cuda-runtime{f'-cu{major}' if major in {'11', '12'} else ''}"
    return commands.install([f"{name}=={version}.*"], install.package, install.machine)
