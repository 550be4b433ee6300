"""The ``cupy`` check: an array operation, and a freshly compiled raw module."""

import os
from typing import Any

from pytest_gpuenv.checks import CheckAbsent, Probe
from pytest_gpuenv.cuda import kernel, reference
from pytest_gpuenv.cuda.driver import NO_DEVICE


def check(probe: Probe) -> str:
    import cupy

    if cupy.cuda.runtime.is_hip:
        _require_amd_gpu(probe, cupy.cuda.runtime)
    add_arrays(probe, cupy)

    probe.step("compiling and loading a raw module")
    # This keeps CuPy from its disk cache, where a hit would say nothing about NVRTC.
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    function = cupy.RawModule(code=kernel.SOURCE).get_function(kernel.NAME)
    probe.step(what := "a raw kernel")
    values = cupy.asarray(kernel.INPUT, dtype="uint32")
    function((kernel.BLOCKS,), (kernel.THREADS,), (values, cupy.uint32(len(kernel.INPUT))))
    reference.compare(what, values.tolist(), kernel.OUTPUT)
    return f"CuPy {cupy.__version__}, array operation and raw kernel"


def add_arrays(probe: Probe, arrays: Any) -> None:
    """Add two arrays of the module ``arrays``. Each further operation would cost a compile."""
    probe.step(what := "an array operation")
    left, right = (reference.sample([256], seed) for seed in (1, 2))
    result = arrays.asarray(left, dtype="float32") + arrays.asarray(right, dtype="float32")
    reference.compare(what, result.tolist(), [a + b for a, b in zip(left, right, strict=True)])


def _require_amd_gpu(probe: Probe, runtime: Any) -> None:
    """No driver check comes before a ROCm build, so its lack of a GPU shows only here."""
    probe.step("hipGetDeviceCount")
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE:  # HIP uses CUDA's number.
            raise CheckAbsent("this ROCm build of CuPy sees no AMD GPU", "no-device") from error
        raise
