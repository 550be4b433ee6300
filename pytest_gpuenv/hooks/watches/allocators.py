"""Reads how much device memory this process is using, and how much it merely has cached."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from pytest_gpuenv.preflight.context import OwnContext


def allocated_by_frameworks(context: OwnContext) -> dict[str, int]:
    """Only a framework that is already imported and started is asked."""
    amounts = {}
    torch: Any = sys.modules.get("torch")
    cupy: Any = sys.modules.get("cupy")
    # Either may be a mock, or half imported.
    with suppress(Exception):
        if torch and torch.cuda.is_initialized() is True:
            devices = range(torch.cuda.device_count())
            amounts["torch"] = int(sum(map(torch.cuda.memory_allocated, devices)))
    with suppress(Exception):
        if cupy and context.holds_context():
            amounts["cupy"] = int(cupy.get_default_memory_pool().used_bytes())
    return amounts


def cached_by_frameworks(context: OwnContext) -> dict[str, dict[int, int]]:
    """Return what each allocator keeps for reuse, by device."""
    amounts = {}
    torch: Any = sys.modules.get("torch")
    cupy: Any = sys.modules.get("cupy")
    with suppress(Exception):
        if torch and torch.cuda.is_initialized() is True:
            amounts["torch"] = {
                device: int(
                    torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
                )
                for device in range(torch.cuda.device_count())
            }
    with suppress(Exception):
        if cupy and context.holds_context():
            pool = cupy.get_default_memory_pool()  # It speaks of the current device.
            spare = int(pool.total_bytes() - pool.used_bytes())
            amounts["cupy"] = {int(cupy.cuda.runtime.getDevice()): spare}
    return amounts


def allocated_by_process(context: OwnContext) -> int | None:
    """Return NVML's figure for this process, or None where it has no context or no figure."""
    if not context.holds_context():
        return None
    import pynvml

    from pytest_gpuenv.probe.cuda import nvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            amounts = [
                process["bytes"]
                for handle in nvml.handles()
                for process in nvml.processes(handle)
                if process["pid"] == os.getpid() and process["bytes"]
            ]
            return sum(amounts) if amounts else None
        finally:
            pynvml.nvmlShutdown()
    return None
