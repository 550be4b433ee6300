"""Tells how a framework was built from its files, since importing it takes seconds."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pytest_gpuenv.probe.segments import dynamic

FRAMEWORKS = ("torch", "cupy")


@dataclass(frozen=True)
class Build:
    """An installed framework. ``backend`` is cuda, rocm, cpu, or unknown where files don't say.

    ``cuda`` is the CUDA version that it was built for: "13.0" for torch, "13" for CuPy.
    """

    path: str
    version: str = ""
    backend: str = "unknown"
    cuda: str = ""


def installed_builds() -> dict[str, Build]:
    return {name: build for name in FRAMEWORKS if (build := find_build(name))}


def find_build(framework: str) -> Build | None:
    """Return what ``import <framework>`` would load, or None if it is not installed."""
    try:
        spec = find_spec(framework)
    except (ImportError, ValueError):
        return None
    if spec is None or spec.origin is None:  # A bare folder of that name has no origin.
        return None
    folder = Path(spec.origin).parent
    if framework == "torch":
        return _torch_build(folder)
    if framework == "cupy":
        return _cupy_build(folder)
    return Build(str(folder))


def abandoned_record(framework: str) -> Path | None:
    """Return the dist-info folder of a framework whose own folder has been emptied.

    Uninstalling one of two CuPy packages takes the other's files, and leaves its record.
    """
    own_name = re.compile(rf"(amd_)?{framework}([_-](cuda|rocm)\w*)?-\d.*\.dist-info")
    for folder in (Path(entry).absolute() for entry in sys.path):
        with suppress(OSError):
            for record in sorted(path for path in folder.iterdir() if own_name.match(path.name)):
                if _libraries_are_gone(record):
                    return record
    return None


def _libraries_are_gone(record: Path) -> bool:
    libraries = re.findall(r"(?m)^([^,\n]+\.(?:so[.\d]*|pyd|dll)),", text_of(record / "RECORD"))
    return bool(libraries) and not any((record.parent / name).exists() for name in libraries)


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _assignments(path: Path) -> dict[str, str]:
    """Read a version module's constants; None reads as the empty string."""
    constant = r"""(?m)^(\w+)(?:\s*:[^=\n]+)?\s*=\s*(?:None|["']([^"'\n]*)["'])"""
    return dict(re.findall(constant, text_of(path)))


def _torch_build(folder: Path) -> Build:
    values = _assignments(folder / "version.py")
    if values.get("hip"):
        backend = "rocm"
    elif "cuda" in values:
        backend = "cuda" if values["cuda"] else "cpu"
    else:
        backend = "unknown"
    return Build(str(folder), values.get("__version__", ""), backend, values.get("cuda", ""))


def _cupy_build(folder: Path) -> Build:
    version = _assignments(folder / "_version.py").get("__version__", "")
    names = [info.name.lower() for info in folder.parent.glob("*cupy*.dist-info")]
    if any(re.match(r"cupy.rocm|amd.cupy", name) for name in names):
        return Build(str(folder), version, "rocm")
    majors = {found[1] for name in names if (found := re.match(r"cupy.cuda(\d\d)", name))}
    if len(majors) == 1:
        return Build(str(folder), version, "cuda", majors.pop())
    # A build from source, and conda's, is named plain "cupy" whatever it was built for.
    for module in folder.parent.glob("cupy_backends/cuda/api/runtime.*"):
        if module.suffix in (".so", ".pyd"):
            is_hip = any(name.startswith("libamdhip") for name in dynamic(module).needed)
            return Build(str(folder), version, "rocm" if is_hip else "cuda")
    return Build(str(folder), version)
