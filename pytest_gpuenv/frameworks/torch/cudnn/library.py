"""Finds and loads cuDNN where no CUDA build of torch has chosen one."""

import ctypes
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_gpuenv.checks import CheckAbsent, CheckFailed

_NAME = "cudnn64_{}.dll" if sys.platform == "win32" else "libcudnn.so.{}"
NAMES = tuple(map(_NAME.format, (9, 8, 7)))
_SUBFOLDERS = ("", "lib", "lib64", "bin", "bin/x64", "Library/bin")


def load() -> ctypes.CDLL:
    """Load cuDNN from ``CUDNN_PATH``, a wheel, conda or the system, in that order."""
    chosen = os.environ.get("CUDNN_PATH")
    if chosen and not os.path.lexists(chosen):
        raise CheckFailed(f"CUDNN_PATH is {chosen}, which does not exist", "library-not-found")
    if path := find(os.environ, sys.path):
        return _open(str(path))
    for name in NAMES:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            # Any other complaint is about a cuDNN that is there.
            if sys.platform == "linux" and not str(error).startswith(f"{name}: "):
                raise CheckFailed(f"cuDNN does not load: {error}", "library-not-found") from error
    raise CheckAbsent("cuDNN is not installed", "not-installed")


def find(environ: Mapping[str, str], sys_path: Sequence[str]) -> Path | None:
    """Return the file that :func:`load` prefers to the system's, sound or not."""
    roots = [Path(entry, "nvidia", "cudnn") for entry in sys_path]
    if Path(sys.prefix, "conda-meta").is_dir():
        roots.append(Path(sys.prefix))
    if chosen := environ.get("CUDNN_PATH"):
        # Some bindings take the variable for a file, others for a folder.
        if not Path(chosen).is_dir():
            return Path(chosen).absolute()
        roots.insert(0, Path(chosen))
    if sys.platform == "win32":  # ctypes does not search PATH there.
        roots += map(Path, os.get_exec_path(environ))
    paths = (root / folder / name for root in roots for name in NAMES for folder in _SUBFOLDERS)
    return next((path.absolute() for path in paths if os.path.lexists(path)), None)


def _open(path: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise CheckFailed(f"cuDNN does not load: {error}", "library-not-found") from error
    if not hasattr(library, "cudnnGetVersion"):
        raise CheckFailed(f"{path} is not cuDNN: it has no cudnnGetVersion", "library-not-found")
    return library


def version(library: ctypes.CDLL) -> tuple[int, int, int]:
    library.cudnnGetVersion.restype = ctypes.c_size_t
    number = library.cudnnGetVersion()
    # cuDNN 9 gave the minor version a second digit.
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return major, rest // 100, rest % 100
