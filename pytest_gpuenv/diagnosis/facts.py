"""Condenses results into the facts that a record's conditions can name."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.model import BROKEN
from pytest_gpuenv.probe.needs import root_of
from pytest_gpuenv.probe.registry import NVIDIA_ONLY

_SYSTEMS = {"win32": "windows", "darwin": "macos"}


def local_facts() -> dict[str, object]:
    """Return what is known without measuring."""
    python = ".".join(map(str, sys.version_info[:3]))
    return {"os": _SYSTEMS.get(sys.platform, "linux"), "python": python}


def driver_file_facts(environ: Mapping[str, str]) -> dict[str, object]:
    """Tell whether there is a driver, without loading it."""
    if sys.platform != "linux":
        return {}
    from pytest_gpuenv.diagnosis.install import loader
    from pytest_gpuenv.probe.cuda.driver import LIBRARY_NAME, Driver
    from pytest_gpuenv.probe.cuda.runpath import driver_of_frameworks

    nothing_measured = Case({}, {}, environ, (), sys.executable)
    found = Driver.loaded() or loader.resolve(LIBRARY_NAME, nothing_measured)
    return {"driver_found": bool(found or driver_of_frameworks())}


def facts_of(case: Case) -> dict[str, object]:
    """A fact that was not measured is left out."""
    facts = local_facts()
    for name, build in case.builds.items():
        facts[name] = build.version
    facts["cudnn"] = case.facts("cudnn-install").get("version")
    built_for = [build.cuda for build in case.builds.values() if build.cuda]
    facts["cuda"] = built_for[0] if built_for else None
    on_rocm = any(build.backend == "rocm" for build in case.builds.values())
    for result in case.results.values():
        # A framework that is absent says nothing of the one that the failing test uses.
        if result.id in NVIDIA_ONLY:
            decided = not on_rocm and result.status != "inconclusive"
        else:
            decided = result.status == "passed" or root_of(result, case.results).status in BROKEN
        if decided:
            facts[f"{result.id}_ok"] = result.status == "passed"
    if "driver" in case.results and not on_rocm:
        facts.update(_driver_facts(case, built_for))
    return {name: value for name, value in facts.items() if value not in (None, "")}


def _driver_facts(case: Case, built_for: list[str]) -> dict[str, object]:
    driver = case.results["driver"]
    devices = driver.facts.get("devices", [])
    facts: dict[str, object] = {
        "wsl": driver.facts.get("wsl"),
        "container": driver.facts.get("container"),
        "driver_found": None if driver.status == "inconclusive" else "library" in driver.facts,
        "driver_cuda": driver.facts.get("cuda"),
    }
    if driver.status in ("passed", "absent"):
        facts["device_count"] = len(devices)
    if driver.facts.get("cuda") and built_for:
        newest = max(int(version.partition(".")[0]) for version in built_for)
        facts["driver_too_old"] = int(driver.facts["cuda"].partition(".")[0]) < newest
    if devices:
        facts["capability"] = devices[0]["capability"]
        if arch_list := case.facts("torch-install").get("arch_list"):
            from pytest_gpuenv.diagnosis.machine import gpu_fit

            fit = gpu_fit(
                arch_list, devices[0]["capability"], case.facts("torch-install").get("cuda")
            )
            facts.update(gpu_too_new=fit == "too-new", gpu_too_old=fit == "too-old")
    return facts
