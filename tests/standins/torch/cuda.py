import os

import simcuda

from . import _standin
from ._standin import ROCM, VARIANT, pool

_initialised_by = None
default_generators = ()


def init():
    global _initialised_by, default_generators
    if is_initialized():
        return
    if _initialised_by:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    if VARIANT["build"] == "cpu":
        raise AssertionError("Torch not compiled with CUDA enabled")
    _standin.step("init")
    if not ROCM:
        _start_driver()
    _initialised_by, default_generators = os.getpid(), (None,)


def _start_driver():
    try:
        simcuda.init()
    except OSError:
        raise RuntimeError("Found no NVIDIA driver on your system.") from None
    except RuntimeError as error:
        if error.code == 100:
            raise RuntimeError("No CUDA GPUs are available") from None
        raise


def is_initialized():
    return _initialised_by == os.getpid()


def device_count():
    try:
        return simcuda.device_count() if VARIANT["build"] == "cuda" else int(ROCM)
    except (OSError, RuntimeError):
        return 0


def is_available():
    return device_count() > 0


def get_arch_list():
    return VARIANT["arch_list"].split() if is_available() else []


def get_device_name(device=None):
    return "Simulated GPU"


def synchronize(device=None):
    init()
    _standin.synchronize()


def memory_allocated(device=None):
    return 0 if device else pool.used


def memory_stats_as_nested_dict(device=None):
    return {"allocation": {"all": {"allocated": 0 if device else pool.allocations}}}


def memory_reserved(device=None):
    return 0 if device else pool.reserved
