"""Tells how a framework was built from its files, since importing it takes seconds."""

import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from pytest_gpuenv.installs.paths import text_of


def package_folder(module: str) -> Path | None:
    """Return the folder that ``import <module>`` would load, or None if it is not installed."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return None
    # A bare folder of that name has no origin.
    return Path(spec.origin).parent if spec and spec.origin else None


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


def constants(path: Path) -> dict[str, str]:
    """Read a version module's constants; None reads as the empty string."""
    constant = r"""(?m)^(\w+)(?:\s*:[^=\n]+)?\s*=\s*(?:None|["']([^"'\n]*)["'])"""
    return dict(re.findall(constant, text_of(path)))
