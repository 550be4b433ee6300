"""Which environment variables matter to a probe, and which may be shown."""

import hashlib
import json
from collections.abc import Mapping

from pytest_gpuenv.frameworks import FRAMEWORKS

# The loader reads these once, when a process starts.
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")

# Names, not prefixes: NVIDIA_API_KEY must never reach a report.
_REPORTED = (
    *LOADER_VARIABLES,
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_DEVICE_ORDER",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_HOME",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_TF32_OVERRIDE",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    *(name for framework in FRAMEWORKS for name in framework.variables),
)
_STEERING_PREFIXES = (
    "CUBLAS",
    "CUDA_",
    "HIP_",
    "HSA_",
    "NVIDIA_",
    "ROCM_",
    *(prefix for framework in FRAMEWORKS for prefix in framework.variable_prefixes),
)
# Frameworks set this when they start, and it changes no result.
_SET_BY_FRAMEWORKS = frozenset({"CUDA_MODULE_LOADING"})


def reported_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in sorted(_REPORTED) if name in environ}


def probe_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that can change a check's result."""
    return {
        name: value
        for name, value in environ.items()
        if (name in _REPORTED or name.startswith(_STEERING_PREFIXES))
        and name not in _SET_BY_FRAMEWORKS
    }


def changed(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """Return ``environ`` with the changes made; None unsets a variable."""
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:24]
