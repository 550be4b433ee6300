"""The device checks' work, done by real libraries as far as that goes without a GPU."""

import re
import subprocess

import pytest

from pytest_gpuenv.cuda import kernel

PRELUDE = """
from pytest_gpuenv.checks import CheckFailed, Probe
from pytest_gpuenv.cuda import driver, kernel
from pytest_gpuenv.frameworks import installed_builds
from pytest_gpuenv.frameworks.cupy import operation_check as cupy_ops
from pytest_gpuenv.frameworks.torch import operation_check as torch_ops
from pytest_gpuenv.frameworks.torch.cudnn import operation_check as cudnn_ops
probe = Probe(lambda event: print(*event.values()), builds=installed_builds())

def attempt(function, *arguments):
    try:
        print("passed:", function(probe, *arguments))
    except CheckFailed as error:
        print(f"{error.status}: {error.reason} [{error.cause}]")
"""
# With these off, every CPU gives convolutions to the same back end.
PLAIN_CPU = """
import torch
torch.backends.mkldnn.enabled = False
torch.backends.nnpack.set_flags(False)
"""


def lines_of(install, program, **variables):
    done = install.run("-c", PRELUDE + program, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(params=["sound", "cuda12"])
def stack(request):
    return request.getfixturevalue(request.param)


def test_torch_agrees_with_the_answers(stack):
    program = """
attempt(torch_ops.run_operations, "cpu")
attempt(cudnn_ops.convolve, "cpu", "Slow2d")
print({"Cudnn", "Miopen"} <= set(torch._C._ConvBackend.__members__))
"""
    assert lines_of(stack, PLAIN_CPU + program) == [
        "an elementwise kernel",
        "a float32 matrix product",
        "a float16 matrix product",
        "passed: None",
        "preparing a convolution",
        "a forward convolution",
        "a convolution's input gradient",
        "a convolution's weight gradient",
        "passed: None",
        "True",
    ]


def test_settings_and_low_precision_do_not_fail_the_checks(sound):
    program = """
torch.set_grad_enabled(False)
torch.set_default_dtype(torch.float64)
torch.use_deterministic_algorithms(True)
torch.set_float32_matmul_precision("medium")
attempt(torch_ops.run_operations, "cpu")
# fp16 has TF32's ten bits of mantissa, and here the results are rounded to it as well.
cudnn_ops.upload = lambda *arguments: torch_ops.upload(*arguments, "float16")
attempt(cudnn_ops.convolve, "cpu", "Slow2d")
"""
    assert lines_of(sound, PLAIN_CPU + program).count("passed: None") == 2


def test_each_wrong_operation_is_caught(sound):
    program = """
from unittest.mock import patch

def spoil(owner, name, check, *arguments):
    right = getattr(owner, name)

    def wrong(*inputs):
        result = right(*inputs).contiguous()
        result.view(-1)[-1] += 1
        return result

    with patch.object(owner, name, wrong):
        attempt(check, "cpu", *arguments)

spoil(torch.Tensor, "__add__", torch_ops.run_operations)
spoil(torch.Tensor, "__matmul__", torch_ops.run_operations)
spoil(torch.nn.functional, "conv2d", cudnn_ops.convolve, "Slow2d")
spoil(torch.nn.grad, "conv2d_input", cudnn_ops.convolve, "Slow2d")
spoil(torch.nn.grad, "conv2d_weight", cudnn_ops.convolve, "Slow2d")
attempt(cudnn_ops.convolve, "cpu", "Cudnn")
"""
    output = "\n".join(lines_of(sound, PLAIN_CPU + program))
    assert re.findall(r"failed: (.+) gave .*\[wrong-result\]", output) == [
        "an elementwise kernel",
        "a float32 matrix product",
        "a forward convolution",
        "a convolution's input gradient",
        "a convolution's weight gradient",
    ]
    assert "inconclusive: torch gives convolutions to its Slow2d back end, not Cudnn" in output


def test_real_frameworks_take_the_checks_as_far_as_the_driver(stack):
    program = """
for module in (torch_ops, cudnn_ops, cupy_ops):
    try:
        module.check(probe)
    except RuntimeError as error:
        print("stopped:", str(error).splitlines()[0])
"""
    lines = lines_of(stack, program)
    torch, cudnn, cupy = (line for line in lines if line.startswith("stopped:"))
    assert "Found no NVIDIA driver" in torch
    assert "Found no NVIDIA driver" in cudnn
    assert "cudaErrorInsufficientDriver" in cupy
    assert any(re.fullmatch(r"\{'version': '9\.\d+\.\d+'\}", line) for line in lines)


def test_cudnn_create_on_the_real_library(sound):
    *_, version, step, _, outcome = lines_of(sound, "attempt(cudnn_ops.create_handle)")
    assert (version, step) == ("{'version': '9.24.0'}", "cudnnCreate")
    assert outcome.startswith("failed: cudnnCreate returned CUDNN_STATUS_NOT_INITIALIZED (1001): ")
    assert outcome.endswith("[cudnn-not-initialized]")


def test_cudnn_create_on_cudnn_8(sound, lab):
    folder = lab / "cudnn8-cu12" / "nvidia" / "cudnn"
    cublas = lab / "cuda12-stack" / "nvidia" / "cublas" / "lib"
    variables = {"CUDNN_PATH": folder, "LD_LIBRARY_PATH": f"{folder / 'lib'}:{cublas}"}
    *_, version, _, _, outcome = lines_of(sound, "attempt(cudnn_ops.create_handle)", **variables)
    assert version == "{'version': '8.9.2'}"
    assert outcome == (
        "failed: cudnnCreate returned CUDNN_STATUS_NOT_INITIALIZED (1) [cudnn-not-initialized]"
    )


def test_the_array_operation_agrees_with_numpy(sound):
    assert (
        lines_of(sound, "import numpy; attempt(cupy_ops.add_arrays, numpy)")[-1] == "passed: None"
    )


def test_nvrtc_compiles_the_kernel_for_every_gpu_that_it_knows(stack):
    program = """
import cupy
cupy.RawModule(code=kernel.SOURCE).get_function
nvrtc = cupy.cuda.nvrtc
for architecture in nvrtc.getSupportedArchs():
    program = nvrtc.createProgram(kernel.SOURCE, "kernel.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch=sm_{architecture}"])
    print(architecture, kernel.NAME.encode() in nvrtc.getCUBIN(program))
"""
    compiled = dict(map(str.split, lines_of(stack, program)))
    assert "90" in compiled
    assert set(compiled.values()) == {"True"}


def run_tool(install, name, *arguments):
    tool = install.site / "triton" / "backends" / "nvidia" / "bin" / name
    return subprocess.check_output([tool, *arguments], text=True)


@pytest.mark.parametrize("number", [50, 53, 61, 70, 75, 80, 87, 89, 90, 100, 120])
def test_ptx_assembles_from_maxwell_to_blackwell(sound, tmp_path, number):
    source, binary = tmp_path / "kernel.ptx", tmp_path / "kernel.cubin"
    source.write_text(kernel.PTX)
    run_tool(sound, "ptxas", "--warning-as-error", f"-arch=sm_{number}", source, "-o", binary)
    assert f".text.{kernel.NAME}".encode() in binary.read_bytes()


def machine_code(install, folder, ptx):
    source, binary = folder / "kernel.ptx", folder / "kernel.cubin"
    source.write_text(ptx)
    run_tool(install, "ptxas-blackwell", "-arch=sm_90", source, "-o", binary)
    listing = run_tool(install, "nvdisasm", "--print-code", binary)
    return re.findall(r"/\*[0-9a-f]{4}\*/\s+(.+?) ?;", listing)


def test_ptx_is_the_same_program_as_the_cuda_source(sound, tmp_path):
    program = """
import cupy
nvrtc = cupy.cuda.nvrtc
program = nvrtc.createProgram(kernel.SOURCE, "kernel.cu", [], [])
nvrtc.compileProgram(program, ["-arch=compute_90"])
print(nvrtc.getPTX(program).decode().rstrip("\\0"))
"""
    ours, nvrtcs = (
        machine_code(sound, tmp_path, ptx)
        for ptx in (kernel.PTX, "\n".join(lines_of(sound, program)))
    )
    assert len(ours) > 10
    assert ours == nvrtcs


@pytest.mark.parametrize("name", ["12.9.1", "13.2.0", "stub"])
def test_real_drivers_export_what_the_binding_declares(sound, drivers, name):
    program = """
print(driver.Driver.loaded())
library = driver.Driver.load({})
print([name for name in driver._SIGNATURES if not library.has(name)])
print(driver.Driver.loaded().is_initialised(), library.error_name(34), library.error_name(304))
"""
    unmapped = "an unnamed error" if name == "stub" else "CUDA_ERROR_OPERATING_SYSTEM"
    assert lines_of(sound, program, LD_LIBRARY_PATH=drivers[name]) == [
        "None",
        "[]",
        f"False CUDA_ERROR_STUB_LIBRARY {unmapped}",
    ]
