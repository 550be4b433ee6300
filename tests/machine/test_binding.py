"""The ctypes binding, held against NVIDIA's own cuda.h."""

import ctypes
import os
import re
import subprocess
from importlib.metadata import files
from types import SimpleNamespace

import pytest

from pytest_gpuenv.cuda import devices, driver

C_TYPES = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "CUdevice": ctypes.c_int,
    "CUdeviceptr": ctypes.c_uint64,
    **dict.fromkeys(["CUcontext", "CUmodule", "CUfunction", "CUstream"], ctypes.c_void_p),
    **dict.fromkeys(["CUresult", "CUdevice_attribute"], ctypes.c_int),
    **dict.fromkeys(["CUstreamCaptureStatus", "CUstreamCaptureMode"], ctypes.c_int),
}
UNTYPED_POINTERS = (ctypes.c_void_p, ctypes.c_char_p)


@pytest.fixture(scope="module")
def header_path():
    return next(file.locate() for file in files("nvidia-cuda-runtime") if file.name == "cuda.h")


@pytest.fixture(scope="module")
def header(header_path):
    """The header with its macros expanded, so that functions bear their exported names."""
    return subprocess.check_output([os.environ.get("CC", "cc"), "-E", header_path], text=True)


def enumeration(header_path):
    text = header_path.read_text(encoding="utf-8")
    return text.partition("enum cudaError_enum")[2].partition("} CUresult")[0]


def agrees(parameter, declared):
    base, stars = re.fullmatch(r"(?:const )?(.+?) ?(\**) ?\w+", parameter).groups()
    if not stars:
        return declared is C_TYPES[base]
    if base in C_TYPES:
        return declared is ctypes.POINTER(C_TYPES[base])
    return (declared._type_ if stars == "**" else declared) in UNTYPED_POINTERS


# The header has kept only the _v2 form of cuDeviceGetUuid.
@pytest.mark.parametrize("name", sorted(driver._SIGNATURES.keys() - {"cuDeviceGetUuid"}))
def test_signature(header, name):
    listed = re.search(rf"CUresult\s+{name}\s*\(([^)]*)\)", header)[1]
    parameters = [" ".join(part.split()) for part in listed.split(",") if part != "void"]
    pairs = zip(parameters, driver._SIGNATURES[name], strict=True)
    assert [parameter for parameter, declared in pairs if not agrees(parameter, declared)] == []


def test_constants(header):
    values = {name: int(value) for name, value in re.findall(r"(CU\w+)\s*=\s*(\d+)\b", header)}
    ours = {
        **{f"CUDA_ERROR_{name}": code for code, (name, _) in driver._ERRORS.items()},
        "CU_DEVICE_ATTRIBUTE_COMPUTE_MODE": devices._COMPUTE_MODE,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": devices._CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": devices._CAPABILITY_MINOR,
        "CU_DEVICE_ATTRIBUTE_MPS_ENABLED": devices._MPS_ENABLED,
        "CU_COMPUTEMODE_PROHIBITED": devices.PROHIBITED,
        "CU_COMPUTEMODE_EXCLUSIVE_PROCESS": devices.EXCLUSIVE_PROCESS,
    }
    assert ours == {name: values[name] for name in ours}


def test_errors_that_demand_a_new_process_are_sticky_and_have_a_cause(header_path):
    entries = re.findall(r"(?s)(.*?)CUDA_ERROR_\w+\s*=\s*(\d+)", enumeration(header_path))
    fatal = {int(code) for comment, code in entries if "relaunched" in comment}
    assert 700 in fatal
    assert fatal <= driver.STICKY_CODES
    assert all(map(driver.cause_of, driver.STICKY_CODES))


@pytest.mark.parametrize("has_pipe", [False, True])
def test_with_a_driver_too_old_to_say_the_daemons_pipe_shows_mps(tmp_path, monkeypatch, has_pipe):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    if has_pipe:
        (tmp_path / "control").touch()

    def refuse(*_arguments):
        return 1  # CUDA_ERROR_INVALID_VALUE

    refuse.argtypes = None
    old = driver.Driver(SimpleNamespace(cuDeviceGetAttribute=refuse))
    assert devices._is_shared_by_mps(old, 0) is has_pipe
