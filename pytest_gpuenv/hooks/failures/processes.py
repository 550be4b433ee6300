"""Finds the processes that belong to this run."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil


def family(pid: int) -> set[int]:
    try:
        return {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    except psutil.Error:
        return {pid}


def left_by_tests(initial_environ: Mapping[str, str]) -> set[int]:
    """A server that a test put in the background is no longer our descendant."""
    found, began = set(), psutil.Process().create_time()
    not_ours = (None, initial_environ.get("PYTEST_CURRENT_TEST"))
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_younger = process.create_time() >= began
            if is_younger and process.environ().get("PYTEST_CURRENT_TEST") not in not_ours:
                found.add(process.pid)
    return found


def may_use_cuda(pid: int) -> bool:
    """Nothing shows from outside whether a process that has loaded the driver has a context."""
    try:
        return sys.platform != "linux" or b"/libcuda.so" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError as error:
        return isinstance(error, PermissionError)
