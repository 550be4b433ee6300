"""The ``nvml`` check: the driver's version, and who holds each GPU's memory."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

import pynvml

from pytest_gpuenv.checks import CheckAbsent, CheckFailed, Probe
from pytest_gpuenv.cuda import nvml
from pytest_gpuenv.cuda.driver import Driver
from pytest_gpuenv.cuda.runpath import driver_of_frameworks
from pytest_gpuenv.text import count

_ABSENT = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "the NVML library does not load",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVML finds no running driver",
    pynvml.NVML_ERROR_NOT_SUPPORTED: "NVML does not support this machine",
}
_CAUSES = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "driver-mismatch",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "nvml-function-missing",
    pynvml.NVML_ERROR_GPU_IS_LOST: "hardware-fault",
}


def check(probe: Probe) -> str:
    version = "of unknown version"
    try:
        probe.step("nvmlInit")
        _initialise(probe)
        with suppress(pynvml.NVMLError):
            version = pynvml.nvmlSystemGetDriverVersion()
            probe.facts(driver_version=version)
        probe.step("listing GPUs")
        gpus = [nvml.describe(handle) for handle in nvml.handles()]
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            raise CheckAbsent(_ABSENT[error.value], "no-driver") from error
        reason = f"NVML returned error {error.value}: {error}"
        raise CheckFailed(reason, _CAUSES.get(error.value)) from error
    for gpu in gpus:
        # Drivers around 535.54 write longer entries than the binding reads. All but the first
        # are then nonsense, and the second has pid 0.
        if any(process["pid"] == 0 for process in gpu.get("processes", ())[1:]):
            del gpu["processes"]
    probe.facts(gpus=gpus)
    whole = sum(not gpu.get("uuid", "").startswith("MIG-") for gpu in gpus)
    return f"driver {version}, {count(whole, 'GPU')}"


def _initialise(probe: Probe) -> None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND or sys.platform != "linux":
            raise
        # It is installed beside the driver, which may be off the loader's path.
        chosen = Driver.loaded()
        if (driver := chosen.path() if chosen else driver_of_frameworks(probe.builds)) is None:
            raise
        with suppress(OSError):
            ctypes.CDLL(str(Path(driver).with_name("libnvidia-ml.so.1")))
        pynvml.nvmlInit()
