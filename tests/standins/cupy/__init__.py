"""A stand-in for the part of CuPy that the checks and the plugin use."""

from ctypes import byref, c_int
from types import SimpleNamespace

import simcuda

from . import _version
from ._standin import ROCM, VARIANT, Array, finish_import, pool, step

__version__ = _version.__version__
_MAJOR, _MINOR = map(int, VARIANT["cuda"].split("."))

uint32 = int


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


def _device_count():
    try:
        return 1 if ROCM else simcuda.device_count()
    except OSError:  # CuPy's false message for a missing driver.
        raise CUDARuntimeError(
            "cudaErrorInsufficientDriver: "
            "CUDA driver version is insufficient for CUDA runtime version"
        ) from None


def _context_device():
    if simcuda.driver().cuCtxGetDevice(byref(device := c_int())) == 3:
        raise CUDADriverError("CUDA_ERROR_NOT_INITIALIZED: initialization error")
    return device.value


def asarray(values, dtype="float32"):
    _device_count()
    return Array(list(values), len(values), dtype)


def empty(shape, dtype="float32"):
    """Take memory and hold no values, so that any size is cheap."""
    _device_count()
    return Array(None, shape, dtype)


def _affine(grid, block, arguments):
    array, _count = arguments
    array.values = array.computed("raw", [v * 3 + i for i, v in enumerate(array.values)]).values


def RawModule(code):
    step("compile")
    return SimpleNamespace(get_function={"gpuenv_affine": _affine}.__getitem__)


def get_default_memory_pool():
    return SimpleNamespace(used_bytes=lambda: pool.used, total_bytes=lambda: pool.reserved)


class MemoryHook:
    def __enter__(self):
        pool.hooks.append(self)


cuda = SimpleNamespace(
    MemoryHook=MemoryHook,
    runtime=SimpleNamespace(
        is_hip=ROCM,
        getDeviceCount=_device_count,
        getDevice=_context_device,
        CUDARuntimeError=CUDARuntimeError,
    ),
    driver=SimpleNamespace(
        ctxGetDevice=_context_device, get_build_version=lambda: _MAJOR * 1000 + _MINOR * 10
    ),
    nvrtc=SimpleNamespace(
        getVersion=lambda: tuple(map(int, (VARIANT["nvrtc"] or VARIANT["cuda"]).split("."))),
        createProgram=lambda *arguments: None,
        compileProgram=lambda program, options: None,
    ),
)

finish_import()
