"""Says which libraries were really loaded, and clears suspects that play no part."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import loader, packages, tree
from pytest_gpuenv.diagnosis.install.conflicts import overlaps
from pytest_gpuenv.diagnosis.install.cudnn import loaded_main
from pytest_gpuenv.diagnosis.install.engines import foreign_engine
from pytest_gpuenv.diagnosis.install.subject import Subject, subjects
from pytest_gpuenv.text import listing

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_USUAL_TOOLKIT = "/usr/local/cuda"


def install_remarks(case: Case) -> dict[str, list[str]]:
    """Return lines to show under each install check. No library is described twice."""
    remarks: dict[str, list[str]] = {}
    shown: set[Path] = set()
    for subject in subjects(case):
        if subject.result.id == "cudnn-install":
            lines = cudnn_remarks(case)
        else:
            own = [p for p in subject.loaded if packages.component(p.name) != "cudnn"]
            lines = _by_folder([path for path in own if path not in shown], subject)
            if again := [path.name for path in own if path in shown]:
                lines.append(f"{listing(again)}: as for torch")
            shown.update(own)
            if absent := subject.result.facts.get("absent"):
                lines.append(
                    f"not found, and needed only by code that uses them: {listing(absent, 5)}"
                )
            if subject.result.status == "passed":
                cleared = [*_harmless_packages(subject), *_idle_toolkits(subject)]
                lines += [line for line in cleared if line not in remarks.get("torch-install", ())]
        if lines:
            remarks[subject.result.id] = lines
    return remarks


def cudnn_remarks(case: Case) -> list[str]:
    """Say which cuDNN was loaded, and whether the machine's other copies play any part."""
    subject = next((s for s in subjects(case) if s.result.id == "cudnn-install"), None)
    if subject is None:
        return []
    version = subject.result.facts.get("version")
    if main := loaded_main(subject):
        provenance = loader.provenance(main, case, tree.anchors(subject))
        lines = [f"cuDNN{f' {version}' if version else ''} is {provenance}"]
    elif version and subject.loaded:
        lines = [f"cuDNN {version} is linked into torch"]
    else:
        return []
    # After a failure, a copy that was not loaded may be one that the check never got to.
    if version and (idle := _idle_cudnns(subject)):
        line = f"not loaded: {listing(idle)}"
        if engine := foreign_engine(case):
            line += f"; but at first use cuDNN will try the engines in {engine.parent}, not its own"
        lines.append(line)
    return lines


def _by_folder(paths: list[Path], subject: Subject) -> list[str]:
    """Give each library a short line, under one that says where they are and why they won."""
    groups: dict[tuple[str, Path], list[Path]] = {}
    for path in paths:
        package = packages.owner(path)
        home = package.root if package else path.parent
        groups.setdefault((_why(path, subject), home), []).append(path)
    lines = []
    for (why, _), group in groups.items():
        base = os.path.commonpath([path.parent for path in group])
        heading = f"in {base}, {why}:"
        files = [f"{path.relative_to(base)} ({loader.supplier(path)})" for path in group]
        if len(files) > 1:
            lines += [heading, *(f"  {file}" for file in files)]
        else:
            lines.append(f"{heading} {files[0]}")
    return lines


def _why(path: Path, subject: Subject) -> str:
    if subject.prefers_wheels and packages.owner(path) in subject.wheels:
        return "found by CuPy's search of wheels"
    return loader.why(path, subject.case, tree.anchors(subject))


def _toolkits(case: Case) -> dict[str, str]:
    """Return the toolkit folders that a reader would suspect, with what points to each."""
    named = {
        case.environ[key]: key for key in reversed(_TOOLKIT_VARIABLES) if case.environ.get(key)
    }
    is_named = os.path.realpath(_USUAL_TOOLKIT) in map(os.path.realpath, named)
    return named if is_named or not Path(_USUAL_TOOLKIT).is_dir() else {**named, _USUAL_TOOLKIT: ""}


def _idle_toolkits(subject: Subject) -> Iterator[str]:
    headers = map(os.path.realpath, subject.result.facts.get("include_folders", ()))
    used = [*subject.loaded, *map(Path, headers)]
    for folder, variable in _toolkits(subject.case).items() if subject.loaded else ():
        if not Path(folder).exists():
            yield f"{variable} is {folder}, which does not exist; loading does not need it"
        elif not any(path.is_relative_to(os.path.realpath(folder)) for path in used):
            label = f" ({variable})" if variable else ""
            yield f"nothing is loaded from the CUDA toolkit in {folder}{label}"


def _idle_cudnns(subject: Subject) -> list[str]:
    case = subject.case
    folders = [(Path(e), "LD_LIBRARY_PATH") for e in loader.entries("LD_LIBRARY_PATH", case)]
    chosen = case.environ.get("CUDNN_PATH")
    roots = {**_toolkits(case), **({chosen: "CUDNN_PATH"} if chosen else {})}
    for root, variable in roots.items():
        folders += [(Path(root, name), variable or "system") for name in ("", "lib", "lib64")]
    copies = [(p, why) for folder, why in folders for p in sorted(folder.glob("libcudnn.so.*"))]
    copies += [(path, "system") for path in loader.cached("libcudnn.so.")]
    if chosen and not any(why == "CUDNN_PATH" for _, why in copies):
        copies.append((Path(chosen), "CUDNN_PATH"))
    used = {path.parent for path in subject.loaded if packages.component(path.name) == "cudnn"}
    idle: dict[Path, str] = {}
    for path, why in copies:
        real = Path(os.path.realpath(path))
        if real.parent not in used:
            idle.setdefault(real, f"{real} ({why})")
    return list(idle.values())


def _harmless_packages(subject: Subject) -> Iterator[str]:
    for overlap in overlaps(subject):
        pin = subject.pins.get(overlap.component)
        if pin and pin.name == overlap.rivals[0].name:
            yield f"{listing(overlap.rivals)} share files; {pin.name}'s are in place"
    for package in dict.fromkeys(filter(None, map(packages.owner, subject.loaded))):
        pin = subject.pins.get(packages.component(package.name))
        if pin and pin.name == package.name and not pin.allows(package):
            yield f"{package} is not the {pin} that {subject.title} asks for, but it loads"
