"""The ``cudnn`` check: a convolution through torch, or else a handle from the library."""

from ctypes import CDLL, byref, c_char_p, c_size_t, c_void_p, create_string_buffer

from pytest_gpuenv.checks import CheckFailed, CheckInconclusive, Probe
from pytest_gpuenv.cuda import reference
from pytest_gpuenv.cuda.driver import Driver
from pytest_gpuenv.cuda.reference import FILTER_SHAPE, IMAGE_SHAPE, OUTPUT_SHAPE
from pytest_gpuenv.frameworks.torch.cudnn import library as cudnn_library
from pytest_gpuenv.frameworks.torch.cudnn.install_check import torchs_library
from pytest_gpuenv.frameworks.torch.operation_check import start_gpu, upload

_STRIDE, _PADDING = [reference.STRIDE] * 2, [reference.PADDING] * 2

# By a part of the status's name, since cuDNN 9 renumbered them. The first that fits counts.
_CAUSES = {
    "SUBLIBRARY": "cudnn-sublibrary",
    "VERSION_MISMATCH": "cudnn-sublibrary",
    "INCOMPATIBLE_CUDA_DRIVER": "driver-too-old",
    "ARCH_MISMATCH": "no-kernel-image",
    "ALLOC": "cudnn-alloc-failed",
    "INTERNAL_ERROR": "cudnn-internal-error",
}


def check(probe: Probe) -> str:
    build = probe.builds.get("torch")
    if build is None or build.backend == "cpu":
        return create_handle(probe)
    import torch

    rocm = getattr(torch.version, "hip", None)
    if not (rocm or torch.version.cuda):
        return create_handle(probe)
    # Not torch.backends.cudnn.version(): that raises if any other visible GPU is too old.
    probe.step("reading cuDNN's version")
    version = ".".join(map(str, torch._C._cudnn.getRuntimeVersion()))
    if not rocm:
        probe.facts(version=version)
    library = "MIOpen" if rocm else "cuDNN"
    device = start_gpu(probe)
    try:
        convolve(probe, device, backend="Miopen" if rocm else "Cudnn")
    except RuntimeError:
        _measure_failure(probe, torchs_library())
        raise
    return f"{library} {version}, convolution forward and backward"


def convolve(probe: Probe, device: str, backend: str) -> None:
    """Run a convolution and its two gradients, provided that torch gives them to ``backend``."""
    import torch

    probe.step("preparing a convolution")
    shapes = (IMAGE_SHAPE, FILTER_SHAPE, OUTPUT_SHAPE)
    inputs = [reference.sample(shape, seed) for seed, shape in enumerate(shapes)]
    image, filters, upstream = map(upload, inputs, shapes, [device] * 3)
    # torch falls back to its own kernels silently. This is the choice that it will make.
    chosen = torch._C._select_conv_backend(
        image, filters, None, _STRIDE, _PADDING, [1, 1], False, [0, 0], 1
    ).name
    if chosen != backend:
        raise CheckInconclusive(f"torch gives convolutions to its {chosen} back end, not {backend}")
    output, image_grad, filter_grad = reference.convolution(*inputs)

    probe.step(what := "a forward convolution")
    result = torch.nn.functional.conv2d(image, filters, None, _STRIDE, _PADDING)
    reference.compare(what, result.flatten().tolist(), output)

    # These reach the same kernels as backward(), without autograd's threads and imports.
    probe.step(what := "a convolution's input gradient")
    result = torch.nn.grad.conv2d_input(IMAGE_SHAPE, filters, upstream, _STRIDE, _PADDING)
    reference.compare(what, result.flatten().tolist(), image_grad)
    probe.step(what := "a convolution's weight gradient")
    result = torch.nn.grad.conv2d_weight(image, FILTER_SHAPE, upstream, _STRIDE, _PADDING)
    reference.compare(what, result.flatten().tolist(), filter_grad)


def create_handle(probe: Probe) -> str:
    probe.step("loading cuDNN")
    library = cudnn_library.load()
    version = ".".join(map(str, cudnn_library.version(library)))
    probe.facts(version=version)

    probe.step("cudnnCreate")
    handle = c_void_p()
    if status := library.cudnnCreate(byref(handle)):
        library.cudnnGetErrorString.restype = c_char_p
        name = library.cudnnGetErrorString(status).decode(errors="replace")
        reason = f"cudnnCreate returned {name} ({status})"
        if detail := _measure_failure(probe, library):
            reason += f": {detail}"
        cause = next((_CAUSES[part] for part in _CAUSES if part in name), "cudnn-not-initialized")
        raise CheckFailed(reason, cause)
    probe.step("cudnnDestroy")
    library.cudnnDestroy(handle)
    return f"cuDNN {version} made a handle"


def _measure_failure(probe: Probe, library: CDLL | None) -> str:
    """Record the free memory, and return what cuDNN says failed inside it. torch drops that."""
    detail = create_string_buffer(2048)
    if library and hasattr(library, "cudnnGetLastErrorString"):  # From cuDNN 9 on.
        library.cudnnGetLastErrorString(detail, c_size_t(len(detail)))
    last_error = " ".join(detail.value.decode(errors="replace").split())
    probe.facts(last_error=last_error)
    if driver := Driver.loaded():
        probe.facts(**driver.memory())
    return last_error
