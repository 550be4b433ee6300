"""CuPy imports, NVRTC compiles, and the libraries that CuPy loads at first use load too."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_gpuenv.checks import CheckFailed, Probe
from pytest_gpuenv.cuda.driver import version_text
from pytest_gpuenv.installs.loaded import loaded_libraries, loading

# Array operations work without them, so they may be absent.
OPTIONAL_LIBRARIES = ("cublas", "curand", "cusparse", "cusolver", "cufft")
_NOT_FOUND = re.compile(r"No such file|No module named|Failure finding|DLL load failed")
_KERNEL = 'extern "C" __global__ void fill(int *out) { *out = 1; }'


def check(probe: Probe) -> str:
    with loading(probe, "import cupy"):
        import cupy

    probe.step("read CuPy's build")
    probe.facts(version=cupy.__version__)
    if cupy.cuda.runtime.is_hip:
        probe.facts(rocm=True)
        return f"CuPy {cupy.__version__}, ROCm"
    built_for = cupy.cuda.driver.get_build_version()
    # A build on cuda-python reports 0 or that package's version.
    cuda = version_text(built_for) if built_for >= 10_000 else None
    probe.facts(cuda=cuda)

    with loading(probe, "load nvrtc"):
        nvrtc = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    probe.facts(nvrtc=nvrtc)
    probe.facts(absent=[name for name in OPTIONAL_LIBRARIES if not _load(probe, cupy, name)])
    with loading(probe, "compile with NVRTC"):
        _compile(probe, cupy)
    return f"CuPy {cupy.__version__}, CUDA {built_for // 1000 if cuda else nvrtc}"


def _load(probe: Probe, cupy: Any, name: str) -> bool:
    """Load an optional library; return False if there is none."""
    with loading(probe, f"load {name}"):
        try:
            if not hasattr(cupy.cuda, name):  # Some are lazy attributes, others plain modules.
                import_module(f"cupy.cuda.{name}")
        except ImportError as error:
            # CuPy 14 can load a copy for another CUDA major, and then miss its own.
            files = (Path(path).name for path in loaded_libraries())
            other_copy = any(re.match(rf"lib{name}\.|{name}64_", file) for file in files)
            if other_copy or not _NOT_FOUND.search(str(error)):
                raise
            return False
    return True


def _compile(probe: Probe, cupy: Any) -> None:
    nvrtc = cupy.cuda.nvrtc
    options = _include_options(cupy)
    probe.facts(include_folders=[option.removeprefix("-I") for option in options])
    # Every kernel of CuPy's includes this header of the toolkit's.
    source = f"#include <cuda_fp16.h>\n{_KERNEL}" if options else _KERNEL
    # From 12.9 on, NVRTC calls cuInit to reach the driver's cache.
    uncached = ["--no-cache"] if tuple(nvrtc.getVersion()) >= (12, 9) else []
    program = nvrtc.createProgram(source, "check.cu", [], [])
    try:
        nvrtc.compileProgram(program, options + uncached)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program).strip().splitlines()
        first = next((line for line in log if "error" in line), str(error))
        cause = "cuda-headers-missing" if "open source file" in first else "jit-compile-failed"
        raise CheckFailed(f"NVRTC cannot compile for CuPy: {first}", cause) from error


def _include_options(cupy: Any) -> list[str]:
    """Return the folders that CuPy would give NVRTC, or none for a CuPy that we cannot ask.

    Its public ways to compile all need a device.
    """
    if not cupy.__version__.startswith(("13.", "14.")):
        return []
    try:
        options = cupy._core.core.assemble_cupy_compiler_options(())
    except AttributeError:
        return []
    except RuntimeError as error:
        raise CheckFailed("CuPy finds no CUDA headers", "cuda-headers-missing") from error
    options += getattr(cupy.cuda.compiler, "_get_extra_include_dir_opts", tuple)()
    return [option for option in options if option.startswith("-I")]
