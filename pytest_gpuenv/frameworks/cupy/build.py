"""Tells how CuPy was built, from its files."""

import re
from pathlib import Path

from pytest_gpuenv.installs.builds import constants
from pytest_gpuenv.installs.segments import dynamic
from pytest_gpuenv.machine import Build


def read_build(folder: Path) -> Build:
    version = constants(folder / "_version.py").get("__version__", "")
    folders = (".", "lib", "cuda", "../cupy_backends/cuda/api")
    return Build(str(folder), version, *_backend(folder.parent), ".*cupy", folders)


def _backend(site: Path) -> tuple[str, str]:
    """Return the back end, and the CUDA major if a package's name gives it."""
    names = [info.name.lower() for info in site.glob("*cupy*.dist-info")]
    if any(re.match(r"cupy.rocm|amd.cupy", name) for name in names):
        return "rocm", ""
    majors = {found[1] for name in names if (found := re.match(r"cupy.cuda(\d\d)", name))}
    if len(majors) == 1:
        return "cuda", majors.pop()
    # A build from source, and conda's, is named plain "cupy" whatever it was built for.
    for module in site.glob("cupy_backends/cuda/api/runtime.*"):
        if module.suffix in (".so", ".pyd"):
            is_hip = any(name.startswith("libamdhip") for name in dynamic(module).needed)
            return "rocm" if is_hip else "cuda", ""
    return "unknown", ""
