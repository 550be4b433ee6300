"""Tells which CUDA libraries this process has really loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_gpuenv.probe.api import Probe
from pytest_gpuenv.probe.cuda.driver import Driver

CUDA_LIBRARY = re.compile(
    r"(?:lib)?(?:cublas|cudart|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor"
    r"|nccl|nvjitlink|nvrtc|nvshmem|nvtoolsext)[\w.-]*\.(?:so[\d.]*|dll)",
    re.IGNORECASE,
)


def loaded_libraries() -> list[str]:
    """Return the real paths of the CUDA libraries that are mapped now."""
    # Extension modules such as CuPy's cublas.cpython-311-x86_64-linux-gnu.so only wrap one.
    return sorted(
        path
        for path in mapped_files()
        if CUDA_LIBRARY.fullmatch(name := Path(path).name)
        and (name.startswith("lib") or name.lower().endswith(".dll"))
    )


def mapped_files() -> set[str]:
    try:
        maps = Path("/proc/self/maps").read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        import psutil

        process = psutil.Process()
        # macOS has no memory_maps(), and no CUDA.
        return {item.path for item in getattr(process, "memory_maps", list)()}
    return {line.split(maxsplit=5)[-1] for line in maps.splitlines()}


def driver_loads() -> bool:
    """Tell whether a library that calls cuInit would reach a driver. This starts nothing."""
    try:
        Driver.load()
    except OSError:
        return False
    return True


@contextmanager
def loading(probe: Probe, step: str) -> Iterator[None]:
    """Run a step that loads libraries, and record what is loaded even if it fails."""
    probe.step(step)
    try:
        yield
    finally:
        with suppress(Exception):  # The step's own outcome must stand.
            probe.facts(libraries=loaded_libraries())
