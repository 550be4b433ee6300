"""Small readers of files and search paths."""

import os
from collections.abc import Mapping
from pathlib import Path


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def located(path: str | Path) -> Path:
    """Return a path as a package lists it: its folder resolved, a link at its end kept."""
    return Path(os.path.realpath(Path(path).parent), Path(path).name)


def python_path(environ: Mapping[str, str]) -> dict[str, Path]:
    """Return each entry of PYTHONPATH, with the folder that it names."""
    entries = environ.get("PYTHONPATH", "").split(os.pathsep)
    return {entry: Path(entry).resolve() for entry in entries}
