"""Checks that do work before or after a suite's imports, to see whether the order matters."""

from collections.abc import Sequence
from ctypes import byref, c_void_p
from dataclasses import replace
from importlib import import_module

from pytest_gpuenv.checks import Check, CheckInconclusive, Probe, load_target
from pytest_gpuenv.cuda.driver import Driver
from pytest_gpuenv.frameworks import FRAMEWORKS, find_build, installed_builds
from pytest_gpuenv.probe.registry import IMPORTS

_START_DRIVER = "<driver>"
_STARTERS = {f"<{each.name}>": each.start_cuda for each in FRAMEWORKS if each.start_cuda}


def way_to_start(modules: Sequence[str]) -> str:
    """Start CUDA as the suite would: through a framework if it imports a CUDA build of one."""
    for name in (module.partition(".")[0] for module in modules):
        if f"<{name}>" in _STARTERS and (build := find_build(name)) and build.backend == "cuda":
            return f"<{name}>"
    return _START_DRIVER


def start_cuda(way: str) -> None:
    if way in _STARTERS:
        _STARTERS[way]()
        return
    driver = Driver.load(installed_builds())
    driver.call("cuInit", 0)
    driver.call("cuDevicePrimaryCtxRetain", byref(c_void_p()), driver.integer("cuDeviceGet", 0))


def imports_check(*steps: str) -> Check:
    """Each step is a module to import, or a way to start CUDA."""
    return Check(IMPORTS, f"{__name__}:_take_steps", ("device",), arguments=steps)


def after_import(check: Check, module: str) -> Check:
    """Return the same check, made in a process that has imported ``module``."""
    return replace(check, target=f"{__name__}:_run_after", arguments=(module, check.target))


def _take_steps(probe: Probe, *steps: str) -> str:
    for step in steps:
        if step in (_START_DRIVER, *_STARTERS):
            probe.step("the start of CUDA")
            start_cuda(step)
            continue
        probe.step(f"import {step}")
        try:
            import_module(step)
        except Exception as error:
            raise CheckInconclusive(f"gpu_imports: import {step} raised {error!r}") from None
    return "CUDA starts with gpu_imports loaded"


def _run_after(probe: Probe, module: str, target: str) -> object:
    import_module(module)
    return load_target(target)(probe)
