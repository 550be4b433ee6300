"""Tells how torch was built, from its files."""

from pathlib import Path

from pytest_gpuenv.installs.builds import constants
from pytest_gpuenv.machine import Build


def read_build(folder: Path) -> Build:
    values = constants(folder / "version.py")
    if values.get("hip"):
        backend = "rocm"
    elif "cuda" in values:
        backend = "cuda" if values["cuda"] else "cpu"
    else:
        backend = "unknown"
    version, cuda = values.get("__version__", ""), values.get("cuda", "")
    return Build(str(folder), version, backend, cuda, packages="(lib|py)?torch-")
