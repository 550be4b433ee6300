"""Notices that pytest's process reaches a driver which the probes did not."""

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from pytest_gpuenv.cuda.driver import Driver
from pytest_gpuenv.cuda.runpath import driver_of
from pytest_gpuenv.installs.loaded import mapped_files
from pytest_gpuenv.model import BROKEN, CheckResult


def overlooked_driver(results: Mapping[str, CheckResult], search: bool) -> str | None:
    """Return the file with which the checks must be made again, if there is one.

    To ``search`` the paths of all loaded libraries takes some milliseconds.
    """
    result = results.get("driver")
    if result is None or sys.platform != "linux":
        return None
    if result.status == "passed":
        # One framework's RUNPATH is no help to another, but a driver that is loaded already is.
        broken = any(other.status in BROKEN for other in results.values() if other.id != "nvml")
        driver = Driver.loaded() if broken and result.facts.get("by_runpath") else None
        return driver.path() if driver else None
    if driver := Driver.loaded():
        is_same = os.path.realpath(driver.path()) == result.facts.get("library")
        return None if is_same else driver.path()
    if "library" in result.facts or not search:
        return None
    # The CUDA runtime opens the driver only at its first call.
    return _driver_of(frozenset(file for file in mapped_files() if ".so" in file))


@lru_cache(maxsize=1)
def _driver_of(libraries: frozenset[str]) -> str | None:
    return driver_of(map(Path, sorted(libraries)))
