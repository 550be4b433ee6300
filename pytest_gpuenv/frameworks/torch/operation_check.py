"""The ``torch`` check: an elementwise kernel and matrix products give the right values."""

from collections.abc import Sequence
from typing import Any

from pytest_gpuenv.checks import CheckAbsent, Probe
from pytest_gpuenv.cuda import reference


def check(probe: Probe) -> str:
    import torch

    run_operations(probe, start_gpu(probe))
    return f"torch {torch.__version__} on {torch.cuda.get_device_name(0)}"


def start_gpu(probe: Probe) -> str:
    """Initialise torch's GPU back end, and return the device to use."""
    import torch

    probe.step("torch.cuda.init")
    probe.facts(arch_list=list(torch.cuda.get_arch_list()))
    # No driver check comes before a ROCm build, so its lack of a GPU shows only here.
    if getattr(torch.version, "hip", None) and not torch.cuda.device_count():
        raise CheckAbsent("this ROCm build of torch sees no AMD GPU", "no-device")
    torch.cuda.init()
    return "cuda:0"


def upload(values: Sequence[int], shape: Sequence[int], device: str, dtype: str = "float32") -> Any:
    import torch

    return torch.tensor(values, dtype=getattr(torch, dtype), device=device).reshape(shape)


def run_operations(probe: Probe, device: str) -> None:
    shape = (reference.SIDE, reference.SIDE)
    left, right = reference.sample(shape, seed=1), reference.sample(shape, seed=2)

    probe.step(what := "an elementwise kernel")
    result = upload(left, shape, device) * 3 + upload(right, shape, device)
    answers = [a * 3 + b for a, b in zip(left, right, strict=True)]
    reference.compare(what, result.flatten().tolist(), answers)

    answers = reference.matrix_product(left, right)
    for dtype in ("float32", "float16"):
        probe.step(what := f"a {dtype} matrix product")
        result = upload(left, shape, device, dtype) @ upload(right, shape, device, dtype)
        reference.compare(what, result.flatten().tolist(), answers)


def start_cuda() -> None:
    import torch

    torch.ones(1, device="cuda").cpu()
