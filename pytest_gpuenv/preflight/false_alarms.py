"""Catches the failures of a probe that would not happen in pytest's own process."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pytest_gpuenv.cuda.driver import Driver
from pytest_gpuenv.cuda.runpath import driver_of
from pytest_gpuenv.frameworks import FRAMEWORKS
from pytest_gpuenv.installs.loaded import mapped_files
from pytest_gpuenv.model import BROKEN, CheckResult
from pytest_gpuenv.preflight.prober import Prober
from pytest_gpuenv.probe.imports import after_import
from pytest_gpuenv.probe.needs import Results


def why_false_alarm(
    result: CheckResult, prober: Prober, imports: Sequence[str], held_by_run: Callable[[str], bool]
) -> str:
    """Say why the failure must gate nothing, or return the empty string if it stands."""
    check = prober.checks.get(result.id)
    if check is None or result.status not in BROKEN:
        return ""
    framework = check.framework
    # A conftest may have prepared the way, by loading a library first.
    if result.facts.get("step") == f"import {framework}" and framework in sys.modules:
        return f"{framework} imports in pytest's process, but not in a fresh one"
    if result.status != "failed":
        return ""
    for each in FRAMEWORKS:
        lender = each.borrows_from
        if check.id == f"{each.name}-install" and lender and lender in (*sys.modules, *imports):
            checks = {check.id: after_import(check, lender)}
            retrial = replace(prober, checks=checks, cache_folder=None).run([check.id])
            if retrial[check.id].status == "passed":
                return f"{each.title} finds its libraries only after `import {lender}`"
    if check.uses_device and held_by_run(result.cause or ""):
        return "this run itself is using the GPU"
    return ""


def overlooked_driver(results: Results, search: bool) -> str | None:
    """Return the driver that this process reaches and the probes did not, if there is one.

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
