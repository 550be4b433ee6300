"""Reads CuPy's memory pool, which would make a context if there were none."""

import sys

from pytest_gpuenv.cuda.own_context import OwnContext
from pytest_gpuenv.frameworks.framework import Meter


def _allocated(context: OwnContext) -> int | None:
    cupy = sys.modules.get("cupy")
    if not (cupy and context.holds_context()):
        return None
    return int(cupy.get_default_memory_pool().used_bytes())


def _cached(context: OwnContext) -> dict[int, int] | None:
    cupy = sys.modules.get("cupy")
    if not (cupy and context.holds_context()):
        return None
    pool = cupy.get_default_memory_pool()  # It speaks of the current device.
    return {int(cupy.cuda.runtime.getDevice()): int(pool.total_bytes() - pool.used_bytes())}


METER = Meter(_allocated, _cached, own_failure="Out of memory allocating")
