"""Tells whose code made the call or the import that failed."""

from pathlib import Path
from traceback import walk_tb

from pytest_gpuenv.frameworks import FRAMEWORKS

# Importing one of these is asking for a GPU stack, whatever it does on the way.
_GPU_PACKAGES = {"numba", "pycuda", "triton"} | {
    name for framework in FRAMEWORKS for name in (*framework.modules, *framework.support_modules)
}


def importing_module(error: BaseException, path: Path) -> str | None:
    """Return the module, imported by the file at ``path``, whose own top level failed."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "<module>" and not _is_suites(frame.f_code.co_filename, path):
            name = str(frame.f_globals.get("__name__"))
            return None if name.partition(".")[0] in _GPU_PACKAGES else name
    return None


def imported_by_the_suite(error: BaseException, path: Path) -> bool:
    """Tell whether the error is of an import in the file at ``path``, or in a conftest."""
    files = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
    return isinstance(error, ImportError) and any(_is_suites(file, path) for file in files[-1:])


def _is_suites(file: str, path: Path) -> bool:
    return Path(file) == path or Path(file).name == "conftest.py"
