"""CuPy."""

from pytest_gpuenv.frameworks.cupy.build import read_build
from pytest_gpuenv.frameworks.cupy.meter import METER
from pytest_gpuenv.frameworks.framework import Framework, check_pair, deferred

CUPY = Framework(
    name="cupy",
    title="CuPy",
    modules=("cupy", "cupyx"),
    checks=check_pair("cupy", "cupy", __name__),
    support_modules=("cupy_backends",),
    marks=("cupy",),
    gpu_only=True,
    variable_prefixes=("CUPY_",),
    cuda_calls=r"cupy\.(?!testing\.|dtype|Raw|Elementwise|Reduction|fuse|memoize)",
    gpu_queries=r"cuda\.is_available|getDeviceCount",
    read_build=read_build,
    # Its wheel runs on any minor version, and compiles kernels with the NVRTC that it finds.
    cuda_in_use=("compiles with NVRTC", "nvrtc"),
    # CuPy 13 cannot find the libraries of NVIDIA's wheels until torch has loaded them.
    borrows_from="torch",
    meter=METER,
    installs={"cupy-install": deferred(f"{__name__}.faults:describe")},
)
