"""torch imports, and the libraries that it loads only at first use load too."""

import ctypes
from pathlib import Path

from pytest_gpuenv.checks import CheckAbsent, Probe
from pytest_gpuenv.cuda.driver import Driver
from pytest_gpuenv.installs.loaded import loading

# torch opens this at the first linear algebra call on a GPU. It brings in cuSOLVER.
LINALG = "libtorch_cuda_linalg.so"


def check(probe: Probe) -> str:
    with loading(probe, "import torch"):
        import torch

    probe.step("read torch's build")
    version = str(torch.__version__)
    name = f"torch {version.partition('+')[0]}"
    probe.facts(version=version, cuda=torch.version.cuda)
    if hip := getattr(torch.version, "hip", None):
        probe.facts(rocm=hip)
        return f"{name}, ROCm {hip}"
    if not torch.version.cuda:
        raise CheckAbsent(f"torch {version} was built without CUDA", "cpu-only-build")

    # torch.cuda.get_arch_list() starts the driver, and is empty where there is no device.
    arch_flags = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", str)()
    probe.facts(arch_list=(arch_flags or "").split())

    linalg = Path(torch.__file__).parent / "lib" / LINALG
    # Loading it starts MAGMA, which calls cuInit if it can. The diagnosis then reads it instead.
    if (linalg.exists() or linalg.is_symlink()) and not Driver.loads(probe.builds):
        with loading(probe, f"load {LINALG}"):
            ctypes.CDLL(str(linalg))
    return f"{name}, CUDA {torch.version.cuda}"
