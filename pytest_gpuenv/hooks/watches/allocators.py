"""Reads how much device memory this process is using, without counting allocators' caches."""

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
                process.usedGpuMemory
                for handle in nvml.handles()
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
                if process.pid == os.getpid() and process.usedGpuMemory is not None
            ]
            return sum(amounts) if amounts else None
        finally:
            pynvml.nvmlShutdown()
    return None
