"""Finds the processes that belong to this run. psutil is slow to import, and seldom needed."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def family(pid: int) -> set[int]:
    import psutil

    try:
        return {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    except psutil.Error:
        return {pid}


def left_by_tests(initial_environ: Mapping[str, str]) -> set[int]:
    """A server that the suite put in the background is no longer our descendant."""
    import psutil

    found, began = set(), psutil.Process().create_time()
    not_ours = (None, initial_environ.get("PYTEST_CURRENT_TEST"))
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.create_time() >= began and (
                _is_orphan_of_our_group(process.pid, process.ppid())
                or process.environ().get("PYTEST_CURRENT_TEST") not in not_ours
            ):
                found |= family(process.pid)
    return found


def _is_orphan_of_our_group(pid: int, parent: int) -> bool:
    return sys.platform != "win32" and os.getpgid(pid) == os.getpgrp() != os.getpgid(parent)


def may_use_cuda(pid: int) -> bool:
    """Nothing shows from outside whether a process that has loaded the driver has a context."""
    try:
        return sys.platform != "linux" or b"/libcuda.so" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError as error:
        return isinstance(error, PermissionError)
