"""Where a library that the loader cannot find is, or should come from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import commands, elf, packages
from pytest_gpuenv.diagnosis.install.subject import Subject
from pytest_gpuenv.model import Fix
from pytest_gpuenv.text import listing

_ROOT_VARIABLES = ("CUDNN_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_MAX_FOLDERS_SEARCHED = 20_000
_TOOLKIT = frozenset(
    {"cublas", "cufft", "curand", "cusolver", "cusparse", "nvjitlink", "nvrtc", "runtime"}
)


def find_elsewhere(name: str, case: Case) -> Path | None:
    """Look for a sound library of that name where the loader does not."""
    roots = [Path(case.environ[key]) for key in _ROOT_VARIABLES if case.environ.get(key)]
    roots += [Path(entry, "nvidia") for entry in case.sys_path]
    roots += [*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("cud*")]
    if Path(prefix := Path(case.executable).parent.parent, "pyvenv.cfg").exists():
        roots.append(prefix)
    folders = (step for root in roots for step in os.walk(root))
    for folder, _, names in islice(folders, _MAX_FOLDERS_SEARCHED):
        path = Path(folder, name)
        if name in names and path.parent.name != "stubs" and not elf.damage(path):
            return path
    return None


def should_supply(libraries: Sequence[str], subject: Subject) -> tuple[str, list[Fix]]:
    """For libraries that no installed package lists, return the end of a reason, and the fixes."""
    case, major = subject.case, subject.cuda_major
    components = list(dict.fromkeys(map(packages.component, libraries)))
    pins = [subject.pins[name] for name in components if name in subject.pins]
    toolkit = [name for name in components if name in _TOOLKIT and name not in subject.pins]
    if toolkit and (meta := subject.pins.get("cuda-toolkit")):
        pins.append(meta)
    if pins:
        present = [p for pin in pins for p in subject.wheels if p.name == pin.name]
        if present:
            clause = f": it asks for {listing(pins)}, and has {listing(present)}"
        else:
            clause = f": {listing(pins)} {'is' if len(pins) == 1 else 'are'} not installed"
        # Some are loaded only at first use, so no walk has missed them yet.
        names_here = {package.name for package in subject.wheels}
        others = [pin for pin in subject.pins.values() if pin.name not in names_here]
        return clause, [commands.install([*pins, *others], subject.package, case)]
    if subject.prefers_wheels and toolkit and subject.package and major:
        if subject.package.installer == "conda":
            return "", [Fix("Install CuPy's libraries.", commands.conda(subject.package, "cupy"))]
        requirement = f"cuda-toolkit[{','.join(toolkit)}]=={major}.*".replace("runtime", "cudart")
        return "", [commands.install([requirement], subject.package, case)]
    names = listing(libraries)
    return "", [Fix(f"Install the package that has {names}, or add its folder to LD_LIBRARY_PATH.")]
