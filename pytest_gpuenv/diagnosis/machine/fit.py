"""Tells whether a framework's build fits the driver and the GPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.machine.driver import drop_fixes, loaded_line, other_drivers
from pytest_gpuenv.model import BROKEN, USABLE, Finding, Fix
from pytest_gpuenv.probe.cuda.driver import NO_DEVICE

# Within a major version of CUDA, any driver from its first on runs any build.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
_CHECKS = {"torch": ("torch", "cudnn"), "cupy": ("cupy",)}
_RENAMED = {101: 110}  # CUDA 13 gave Thor a new number.
# Jetson's GPUs. Machine code for one of them runs on no other GPU.
_INTEGRATED = frozenset({53, 62, 72, 87, 110})
_JETSON_RUNS_OTHERS_CODE_FROM = (13, 2)

Fit = Literal["fits", "too-new", "too-old", "left-out"]
_WHERE_TO_LOOK = {
    "too-new": ", usually one for a newer CUDA",
    "too-old": ", usually one for an older CUDA",
}


def gpu_fit(arch_list: Sequence[str], capability: str, cuda: str | None = None) -> Fit:
    """Tell whether a GPU such as "8.6" can run a build's code, such as sm_80 or compute_90.

    ``cuda`` is the build's. A list with no NVIDIA architecture in it is no evidence, and so it
    fits. A GPU is left out where its age is not the reason.
    """
    gpu = int(capability.replace(".", ""))
    gpu = _RENAMED.get(gpu, gpu)
    release = tuple(map(int, re.findall(r"\d+", cuda or "")))
    needs_own_code = gpu in _INTEGRATED and () < release < _JETSON_RUNS_OTHERS_CODE_FROM
    built = []
    for name in arch_list:
        if found := re.fullmatch(r"(sm|compute)_(\d+)([af]?)", name):
            kind, code, suffix = found[1], _RENAMED.get(int(found[2]), int(found[2])), found[3]
            # The suffix "a" is for the features of one chip.
            if suffix == "a" or (kind == "sm" and (needs_own_code or code in _INTEGRATED)):
                runs = gpu == code
            elif kind == "sm" or suffix == "f":  # Machine code, or PTX for one family.
                runs = gpu >= code and gpu // 10 == code // 10
            else:  # The driver compiles plain PTX for any later GPU.
                runs = gpu >= code
            if runs:
                return "fits"
            built.append(code)
    if not built:
        return "fits"
    if set(built) <= _INTEGRATED and gpu not in _INTEGRATED:
        return "left-out"
    return "too-new" if gpu > max(built) else "too-old" if gpu < min(built) else "left-out"


def fit_finding(case: Case, framework: str, root: Path) -> Finding | None:
    """Return a misfit under the first of the framework's checks that ran, unless that passed."""
    build = case.builds.get(framework)
    check = next((check for check in _CHECKS[framework] if check in case.results), None)
    if build is None or build.backend in ("cpu", "rocm"):
        return None
    if check is None or case.results[check].status in USABLE:
        return None
    name = f"{'CuPy' if framework == 'cupy' else framework} {build.version}".strip()
    cuda = build.cuda or case.facts(f"{framework}-install").get("cuda")
    return _driver_too_old(case, check, name, cuda, root) or _no_kernel_image(
        case, check, name, cuda
    )


def _driver_too_old(
    case: Case, check: str, name: str, cuda: str | None, root: Path
) -> Finding | None:
    driver = case.facts("driver")
    # After any other code, the library that gave the version may not be the machine's driver.
    if not cuda or "cuda" not in driver or driver.get("code") not in (0, NO_DEVICE):
        return None
    needed, offered = (int(version.partition(".")[0]) for version in (cuda, driver["cuda"]))
    if offered >= needed:
        return None
    wanted = f"{_FIRST_DRIVER[needed]} or later" if needed in _FIRST_DRIVER else "a newer one"
    library = driver["found_as"]
    fixes = (
        *(drop_fixes(library, case) if other_drivers(library, case, root) else ()),
        Fix(f"Update the NVIDIA driver to {wanted}."),
        Fix(f"Or replace {name} with a build for CUDA {offered}."),
    )
    reason = f"{name} is built for CUDA {cuda}, but the driver supports only CUDA {driver['cuda']}"
    return Finding(check, "driver-too-old", reason, (loaded_line(library, case),), fixes)


def _no_kernel_image(case: Case, check: str, name: str, cuda: str | None) -> Finding | None:
    result, devices = case.results[check], case.facts("driver").get("devices")
    if result.status not in BROKEN or not devices:
        return None
    arch_list, gpu = result.facts.get("arch_list", ()), devices[0]
    fit = gpu_fit(arch_list, gpu["capability"], cuda)
    if fit == "fits":
        return None
    architecture = "sm_" + gpu["capability"].replace(".", "")
    fixes = (
        Fix(f"Install a build of torch that has {architecture}{_WHERE_TO_LOOK.get(fit, '')}."),
        Fix(f"Or build torch from source with TORCH_CUDA_ARCH_LIST={gpu['capability']}."),
    )
    reason = f"{name} has no code for {gpu['name']} ({architecture})"
    evidence = (f"It was built for {', '.join(arch_list)}.",)
    return Finding(check, "no-kernel-image", reason, evidence, fixes)
