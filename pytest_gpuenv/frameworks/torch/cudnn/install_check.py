"""cuDNN loads with all its parts, and is a version that torch accepts."""

import ctypes
import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path

from pytest_gpuenv.checks import CheckAbsent, CheckFailed, Probe
from pytest_gpuenv.cuda.driver import Driver, version_text
from pytest_gpuenv.frameworks.torch.cudnn import library as cudnn_library
from pytest_gpuenv.installs.loaded import loaded_libraries, loading

MAIN_LIBRARY = re.compile(r"libcudnn(-\w+)?\.so[\d.]*|cudnn64_\d+\.dll")

# Each function compares one part with those before it.
VERSION_CHECKS = {
    8: {
        "ops_infer": "cudnnOpsInferVersionCheck",
        "ops_train": "cudnnOpsTrainVersionCheck",
        "cnn_infer": "cudnnCnnInferVersionCheck",
        "cnn_train": "cudnnCnnTrainVersionCheck",
        "adv_infer": "cudnnAdvInferVersionCheck",
        "adv_train": "cudnnAdvTrainVersionCheck",
    },
    9: {
        "graph": "cudnnGraphVersionCheck",
        "ops": "cudnnOpsVersionCheck",
        "cnn": "cudnnCnnVersionCheck",
        "adv": "cudnnAdvVersionCheck",
    },
}
# cuDNN 9 opens these when it first plans an operation. One of another minor release has
# undefined symbols, so loading them is their version check.
ENGINES = ("engines_runtime_compiled", "engines_precompiled", "heuristic")
NEWER_ENGINES = ("engines_tensor_ir",)
_JIT_ONLY_PARTS = ("graph", "engines_runtime_compiled")


def check(probe: Probe) -> str:
    build = probe.builds.get("torch")
    if build is None or build.backend == "cpu":
        return _check_alone(probe)
    with loading(probe, "import torch"):
        import torch

    probe.step("read torch's build")
    if getattr(torch.version, "hip", None):
        return "MIOpen, in a ROCm build of torch"
    if not torch.version.cuda:
        return _check_alone(probe)
    if not torch.backends.cudnn.is_available():
        raise CheckAbsent(f"torch {torch.__version__} was built without cuDNN", "not-installed")

    # torch.backends.cudnn.version() makes this comparison too, but starts the driver.
    wanted = tuple(torch._C._cudnn.getCompileVersion())
    probe.facts(built_against=_dotted(wanted))
    with loading(probe, "cudnnGetVersion"):
        found = tuple(torch._C._cudnn.getRuntimeVersion())
    probe.facts(version=_dotted(found))
    waived = os.environ.get("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1"
    if (found[0] != wanted[0] or found[1] < wanted[1]) and not waived:
        reason = f"torch was built against cuDNN {_dotted(wanted)}, but loads {_dotted(found)}"
        raise CheckFailed(reason, "cudnn-version-mismatch")
    if library := torchs_library():  # A static cuDNN has no file and no parts.
        _check_parts(probe, library, found[0])
    return f"cuDNN {_dotted(found)}"


def _check_alone(probe: Probe) -> str:
    with loading(probe, "load cuDNN"):
        library = cudnn_library.load()
    with loading(probe, "cudnnGetVersion"):
        found = cudnn_library.version(library)
    probe.facts(version=_dotted(found))
    _check_parts(probe, library, found[0])
    return f"cuDNN {_dotted(found)}"


def required_parts(major: int, environ: Mapping[str, str]) -> list[str]:
    """Return the parts that every cuDNN of a major version has."""
    if major == 9 and environ.get("CUDNN_LIB_CONFIG") == "GRAPH_JIT_ONLY":
        return list(_JIT_ONLY_PARTS)
    return [*VERSION_CHECKS.get(major, ()), *(ENGINES if major == 9 else ())]


def torchs_library() -> ctypes.CDLL | None:
    paths = [path for path in loaded_libraries() if MAIN_LIBRARY.fullmatch(Path(path).name)]
    # torch opens its wheel's copy even when a preloaded one takes every call.
    if len(paths) > 1 and os.name == "posix" and hasattr(ctypes.CDLL(None), "cudnnGetVersion"):
        return ctypes.CDLL(None)
    return ctypes.CDLL(paths[0]) if paths else None


def _check_parts(probe: Probe, library: ctypes.CDLL, major: int) -> None:
    if hasattr(library, "cudnnGetCudartVersion"):
        library.cudnnGetCudartVersion.restype = ctypes.c_size_t
        probe.facts(cuda=version_text(library.cudnnGetCudartVersion()))
    required = required_parts(major, os.environ)
    # The functions call cuInit if they can. Where they can, the cudnn check reaches them.
    functions = {} if Driver.loads(probe.builds) else VERSION_CHECKS.get(major, {})
    stamps: set[int] = set()
    for part in (*required, *(NEWER_ENGINES if major == 9 else ())):
        probe.facts(part=part)
        with loading(probe, f"load cuDNN's {part} part"):
            # Left to open a part itself, cuDNN aborts on any error, even a missing driver.
            stamps.update(_stamps(_open_part(part, major, required=part in required), part))
            if len(stamps) > 1 or (part in functions and getattr(library, functions[part])()):
                raise CheckFailed(f"cuDNN's {part} part is of another version", "cudnn-sublibrary")
    probe.facts(part=None)


def _open_part(part: str, major: int, required: bool) -> ctypes.CDLL | None:
    """Open the part that lies beside the first one, which reading the version has loaded."""
    first = next(iter(VERSION_CHECKS[major]))
    paths = (Path(path) for path in loaded_libraries() if f"cudnn_{first}" in Path(path).name)
    if (sibling := next(paths, None)) is None:
        return None
    beside = sibling.with_name(sibling.name.replace(first, part))
    # A part that this release has never heard of is left over from another one.
    if not (required or (beside.exists() and _mentions(sibling, f"cudnn_{part}"))):
        return None
    is_dll = beside.suffix == ".dll"
    soname = f"cudnn_{part}64_{major}.dll" if is_dll else f"libcudnn_{part}.so.{major}"
    try:  # On Windows, mode 0 searches PATH.
        return ctypes.CDLL(str(beside) if beside.exists() else soname, winmode=0)
    except OSError as error:
        reason = f"cuDNN's {part} part does not load: {error}"
        raise CheckFailed(reason, "cudnn-sublibrary") from error


def _stamps(opened: ctypes.CDLL | None, part: str) -> list[int]:
    """Read the constant that cuDNN's own version checks compare, if a part exports one."""
    names = (f"cudnn_{part}_version", f"cudnn_{part}_infer_version")
    return [ctypes.c_int.in_dll(opened, n).value for n in names if opened and hasattr(opened, n)]


def _mentions(path: Path, word: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(word.encode()) >= 0


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
