"""Tells which CUDA libraries this process has really loaded."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_gpuenv.checks import Probe
from pytest_gpuenv.installs.nvidia import CUDA_LIBRARY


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
        import psutil  # Slow to import, and not needed on Linux.

        process = psutil.Process()
        # macOS has no memory_maps(), and no CUDA.
        return {item.path for item in getattr(process, "memory_maps", list)()}
    return {line.split(maxsplit=5)[-1] for line in maps.splitlines()}


@contextmanager
def loading(probe: Probe, step: str) -> Iterator[None]:
    """Run a step that loads libraries, and record what is loaded even if it fails."""
    probe.step(step)
    try:
        yield
    finally:
        with suppress(Exception):  # The step's own outcome must stand.
            probe.facts(libraries=loaded_libraries())
