"""Tells whether a framework's build fits the driver and the GPU."""

import re
from collections.abc import Sequence
from typing import Literal

from pytest_gpuenv.cuda.driver import NO_DEVICE
from pytest_gpuenv.cuda.findings.driver import drop_fixes, loaded_line, other_drivers
from pytest_gpuenv.cuda.host import ROOT
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import BROKEN, Finding, Fix

# Within a major version of CUDA, any driver from its first on runs any build.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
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


def driver_too_old(machine: Machine, check: str, name: str, cuda: str | None) -> Finding | None:
    """``name`` and ``cuda`` are the build's, and ``check`` is the one that did not pass."""
    driver = machine.facts("driver")
    # After any other code, the library that gave the version may not be the machine's driver.
    if not cuda or "cuda" not in driver or driver.get("code") not in (0, NO_DEVICE):
        return None
    needed, offered = (int(version.partition(".")[0]) for version in (cuda, driver["cuda"]))
    if offered >= needed:
        return None
    wanted = f"{_FIRST_DRIVER[needed]} or later" if needed in _FIRST_DRIVER else "a newer one"
    library = driver["found_as"]
    fixes = (
        *(drop_fixes(library, machine) if other_drivers(library, machine, ROOT) else ()),
        Fix(f"Update the NVIDIA driver to {wanted}."),
        Fix(f"Or replace {name} with a build for CUDA {offered}."),
    )
    reason = f"{name} is built for CUDA {cuda}, but the driver supports only CUDA {driver['cuda']}"
    return Finding(check, "driver-too-old", reason, (loaded_line(library, machine),), fixes)


def no_kernel_image(
    machine: Machine, check: str, title: str, version: str, cuda: str | None, variable: str
) -> Finding | None:
    """``variable`` chooses the architectures of a build from source, if there is such a one."""
    result, devices = machine.results[check], machine.facts("driver").get("devices")
    if result.status not in BROKEN or not devices:
        return None
    arch_list, gpu = result.facts.get("arch_list", ()), devices[0]
    fit = gpu_fit(arch_list, gpu["capability"], cuda)
    if fit == "fits":
        return None
    architecture = "sm_" + gpu["capability"].replace(".", "")
    hint = _WHERE_TO_LOOK.get(fit, "")
    fixes = [Fix(f"Install a build of {title} that has {architecture}{hint}.")]
    if variable:
        fixes.append(Fix(f"Or build {title} from source with {variable}={gpu['capability']}."))
    reason = f"{title} {version}".strip() + f" has no code for {gpu['name']} ({architecture})"
    evidence = (f"It was built for {', '.join(arch_list)}.",)
    return Finding(check, "no-kernel-image", reason, evidence, tuple(fixes))
