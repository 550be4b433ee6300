"""The ``driver`` check: libcuda loads and cuInit succeeds. It makes no context."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_gpuenv.checks import CheckAbsent, CheckFailed, Probe
from pytest_gpuenv.cuda import host
from pytest_gpuenv.cuda.devices import describe
from pytest_gpuenv.cuda.driver import (
    LIBRARY_NAME,
    NO_DEVICE,
    Driver,
    DriverError,
    is_not_found,
    version_text,
)
from pytest_gpuenv.text import count


def check(probe: Probe) -> str:
    probe.facts(container=host.in_container(host.ROOT, os.environ), wsl=host.in_wsl(host.ROOT))
    probe.step(f"loading {LIBRARY_NAME}")
    try:
        driver = Driver.load(probe.builds)
    except OSError as error:
        probe.facts(load_error=str(error))
        raise load_failure(error, host.ROOT, os.environ) from None
    found_as = driver.path()
    library = os.path.realpath(found_as)
    probe.facts(library=library, found_as=found_as, by_runpath=driver.by_runpath)
    if not (driver.has("cuInit") and driver.has("cuDriverGetVersion")):
        raise CheckFailed(f"{library} loads, but is not a CUDA driver", "no-driver")

    probe.step("cuDriverGetVersion")
    cuda = "of unknown version"
    with suppress(DriverError):
        cuda = version_text(driver.integer("cuDriverGetVersion"))
        probe.facts(cuda=cuda)

    try:
        devices = _list_devices(probe, driver)
    except DriverError as error:
        # Stubs older than error 34 return other codes.
        if error.cause == "stub-driver" or Path(library).parent.name == "stubs":
            reason = f"{library} is the toolkit's link stub, not a driver"
            raise CheckFailed(reason, "stub-driver") from error
        raise CheckFailed(str(error), error.cause) from error
    probe.facts(devices=devices)
    if not devices:
        raise no_device_failure(host.ROOT, os.environ)
    return f"CUDA {cuda}, {count(len(devices), 'device')}"


def _list_devices(probe: Probe, driver: Driver) -> list[dict[str, Any]]:
    """Describe devices until one does not answer, which need not cost tests the first."""
    probe.step("cuInit")
    code = driver.status("cuInit", 0)
    probe.facts(code=code)
    if code == NO_DEVICE:
        return []
    if code:
        raise DriverError("cuInit", code, driver.error_name(code))
    probe.step("listing devices")
    visible = driver.integer("cuDeviceGetCount")
    devices = [describe(driver, 0)] if visible else []
    with suppress(DriverError):
        for index in range(1, visible):
            devices.append(describe(driver, index))
    return devices


def load_failure(error: OSError, root: Path, environ: Mapping[str, str]) -> CheckFailed:
    """Tell a machine without a driver from one whose driver does not load."""
    if not is_not_found(error):
        return CheckFailed(f"the NVIDIA driver does not load: {error}", "no-driver")
    missing = f"{LIBRARY_NAME} was not found"
    if setting := host.hidden_by(root, environ):
        return CheckAbsent(f"{missing}, and {setting} hides every GPU", "no-driver")
    # The loader passes over dangling links and other architectures without a word.
    if files := host.driver_files(root, environ):
        return CheckFailed(f"{files[0]} exists, but the loader does not take it", "no-driver")
    if host.has_hardware(root):
        return CheckFailed(f"this machine has an NVIDIA GPU, but {missing}", "no-driver")
    return CheckAbsent(f"no NVIDIA driver: {missing}", "no-driver")


def no_device_failure(root: Path, environ: Mapping[str, str]) -> CheckFailed:
    """Tell why a working libcuda sees no device."""
    if setting := host.hidden_by(root, environ):
        return CheckAbsent(f"{setting} hides every GPU", "no-device")
    from pytest_gpuenv.cuda.nvml import count_gpus  # pynvml is slow to import.

    if host.has_hardware(root) or count_gpus():
        reason = "this machine has an NVIDIA GPU, but the driver sees none"
        if (selection := environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            reason = f"the driver sees no device with CUDA_VISIBLE_DEVICES={selection!r}"
        return CheckFailed(reason, "no-device")
    return CheckAbsent("the driver library loads, but there is no NVIDIA GPU", "no-device")
