"""Machines that the simulator cannot be: laid out as files under a root of their own."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from pytest_gpuenv.checks import CheckFailed
from pytest_gpuenv.cuda import host
from pytest_gpuenv.cuda.checks.driver import load_failure, no_device_failure
from pytest_gpuenv.cuda.findings.driver import driver_finding
from pytest_gpuenv.cuda.nvml import is_our_pid
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult

pytestmark = pytest.mark.skipif(host.has_hardware(host.ROOT), reason="a real driver would be found")

NOT_FOUND = OSError("libcuda.so.1: cannot open shared object file: No such file or directory")
SLOT = "sys/bus/pci/devices/0000:3b:00.0"
GPU = {f"{SLOT}/vendor": "0x10de\n", f"{SLOT}/class": "0x030200\n"}
AUDIO = {**GPU, f"{SLOT}/class": "0x040300\n"}
AMD = {**GPU, f"{SLOT}/vendor": "0x1002\n"}
NOUVEAU = {**GPU, f"{SLOT}/driver": Path("../../drivers/nouveau")}
BANNER = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build\n"
MODULE = {**GPU, "proc/driver/nvidia/version": BANNER + "GCC version:  gcc version 13.3.0\n"}
NO_UVM = {**MODULE, "dev/nvidia0": "", "dev/nvidiactl": ""}
NODES = {**NO_UVM, "dev/nvidia-uvm": ""}
JETSON = {"dev/nvgpu": "", "proc/driver/nvidia/version": BANNER}
DOCKER = {".dockerenv": ""}


@pytest.fixture
def root():
    # Not tmp_path, which only its owner may enter.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (root / name).symlink_to(content)
        else:
            (root / name).write_text(content)


def diagnosed(root, failure, facts, environ):
    """Return the status, and the finding or else the check's own failure."""
    result = CheckResult("driver", failure.status, failure.reason, failure.cause, facts=facts)
    machine = Machine({"driver": result}, {}, environ, (), sys.executable)
    return failure.status, driver_finding(machine, root) or failure


@pytest.fixture(autouse=True)
def _no_nvml(monkeypatch):
    """The made-up hosts must not see this machine's GPUs."""
    monkeypatch.setattr("pytest_gpuenv.cuda.nvml.count_gpus", lambda: 0)


def without_libcuda(root, **environ):
    return diagnosed(root, load_failure(NOT_FOUND, root, environ), {}, environ)


def after_cuinit(root, code, **environ):
    failure = CheckFailed(f"cuInit returned {code}", "unknown-error")
    if code == 100:
        failure = no_device_failure(root, environ)
    library = str(root / "lib" / "libcuda.so.1")
    return diagnosed(
        root, failure, {"code": code, "library": library, "found_as": library}, environ
    )


@pytest.mark.parametrize(
    ("files", "status", "cause", "reason"),
    [
        ({}, "absent", "no-driver", "no NVIDIA driver"),
        (DOCKER, "absent", "no-driver", "no NVIDIA driver"),
        (AUDIO, "absent", "no-driver", "no NVIDIA driver"),
        (AMD, "absent", "no-driver", "no NVIDIA driver"),
        (GPU, "failed", "no-driver", "kernel module is not loaded"),
        (GPU | DOCKER, "failed", "no-driver", "kernel module is not loaded"),
        (NODES, "failed", "no-driver", "580.95.05 is loaded, but libcuda is not installed"),
        (MODULE | DOCKER, "failed", "container-gpu-access", "this container was given no GPU"),
        (NODES | DOCKER, "failed", "container-gpu-access", "but not the driver's libraries"),
    ],
)
def test_libcuda_is_not_found(root, files, status, cause, reason):
    lay_out(root, files)
    found, finding = without_libcuda(root)
    assert (found, finding.cause) == (status, cause)
    assert reason in finding.reason


def test_the_driver_that_has_the_gpu_is_named(root):
    lay_out(root, NOUVEAU)
    assert without_libcuda(root)[1].evidence == (
        "The GPU at PCI 0000:3b:00.0 is bound to nouveau.",
    )


@pytest.mark.parametrize(
    ("files", "environ", "status"),
    [
        (GPU, {"CUDA_VISIBLE_DEVICES": ""}, "absent"),
        (GPU, {"CUDA_VISIBLE_DEVICES": "-1"}, "absent"),
        (GPU, {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "absent"),
        (GPU, {"CUDA_VISIBLE_DEVICES": "0,-1"}, "failed"),
        (MODULE | DOCKER, {"NVIDIA_VISIBLE_DEVICES": "void"}, "absent"),
        (MODULE | DOCKER, {"NVIDIA_VISIBLE_DEVICES": "all"}, "failed"),
        (NODES | DOCKER, {"NVIDIA_VISIBLE_DEVICES": "void"}, "failed"),
        (MODULE, {"NVIDIA_VISIBLE_DEVICES": "none"}, "failed"),
    ],
)
def test_hidden_on_purpose(root, files, environ, status):
    lay_out(root, files)
    assert without_libcuda(root, **environ)[0] == after_cuinit(root, 100, **environ)[0] == status


def test_a_driver_off_the_search_path(root, simulator):
    lay_out(root, {"usr/local/nvidia/lib64/libcuda.so.1": simulator.libraries / "libcuda.so.1"})
    status, finding = without_libcuda(root)
    assert (status, finding.cause) == ("failed", "no-driver")
    assert finding.fixes[0].environment == {"LD_LIBRARY_PATH": f"{root}/usr/local/nvidia/lib64"}


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("Error loading shared library libcuda.so.1: No such file or directory", "absent"),
        ("libdxcore.so: cannot open shared object file: No such file or directory", "failed"),
        ("libcuda.so.1: cannot open shared object file: Permission denied", "failed"),
        ("libcuda.so.1: wrong ELF class: ELFCLASS32", "failed"),
    ],
)
def test_only_libcudas_own_absence_is_absent(root, message, status):
    assert load_failure(OSError(message), root, {}).status == status


@pytest.mark.parametrize(
    ("files", "code", "cause", "reason"),
    [
        (NOUVEAU, 100, "no-driver", "kernel module is not loaded"),
        (MODULE | DOCKER, 100, "container-gpu-access", "this container was given no GPU"),
        (MODULE, 100, "no-device", "dev/nvidiactl does not exist"),
        (NO_UVM, 999, "unknown-error", "dev/nvidia-uvm does not exist"),
        (NO_UVM | DOCKER, 999, "container-gpu-access", "dev/nvidia-uvm does not exist"),
        (NO_UVM, 100, "no-device", "has an NVIDIA GPU, but the driver sees none"),
        (NODES | DOCKER, 999, "unknown-error", "cuInit returned 999"),
        (JETSON, 999, "unknown-error", "cuInit returned 999"),
    ],
)
def test_cuinit_cannot_reach_the_gpu(root, files, code, cause, reason):
    lay_out(root, files)
    status, finding = after_cuinit(root, code)
    assert (status, finding.cause) == ("failed", cause)
    assert reason in finding.reason


@pytest.mark.parametrize(
    ("denied", "blamed"),
    [(["nvidiactl"], "nvidiactl"), (["nvidia0", "nvidia1"], "nvidia0"), (["nvidia0"], None)],
)
def test_nodes_that_may_not_be_opened(root, denied, blamed):
    lay_out(root, NODES | {"dev/nvidia1": ""})
    for node in root.glob("dev/*"):
        node.chmod(0o444 if node.name in denied else 0o666)
    user = os.getuid()
    if user == 0:  # Root may open anything, but access() goes by the real user.
        os.setresuid(65534, -1, -1)
    try:
        _, finding = after_cuinit(root, 100)
    finally:
        os.setresuid(user, -1, -1)
    vague = "this machine has an NVIDIA GPU, but the driver sees none"
    assert finding.reason == (f"this process may not open {root}/dev/{blamed}" if blamed else vague)


@pytest.mark.parametrize(
    ("value", "code", "reason"),
    [
        ("1", 100, "selects GPU 1, but the last is GPU 0"),
        ("0,0", 101, "lists a GPU twice"),
        ("all", 100, "is not a list of GPU indices or UUIDs"),
        ('"0"', 100, "is not a list of GPU indices or UUIDs"),
        ("0", 100, "nvidiactl does not exist"),
        ("0,7", 100, "nvidiactl does not exist"),
        ("GPU-1234", 100, "nvidiactl does not exist"),
    ],
)
def test_the_selection_is_blamed_only_when_known_to_be_wrong(root, value, code, reason):
    lay_out(root, MODULE)
    assert after_cuinit(root, code, CUDA_VISIBLE_DEVICES=value)[1].reason.endswith(reason)


def test_a_linux_driver_inside_wsl(root):
    lay_out(root, {host.WSL_DRIVER: "", "proc/sys/kernel/osrelease": "5.15.1-microsoft-standard"})
    status, finding = after_cuinit(root, 100, LD_LIBRARY_PATH="/opt/lib")
    assert host.in_wsl(root)
    assert (status, finding.cause) == ("failed", "driver-mismatch")
    assert finding.fixes[0].environment == {"LD_LIBRARY_PATH": f"{root}/usr/lib/wsl/lib:/opt/lib"}


@pytest.mark.parametrize(
    ("namespace", "mapped", "ours"),
    [
        (4026531836, "libc.so.6", True),
        (4026532999, "libc.so.6", False),
        (4026532999, "libcuda.so.580.95.05", True),
    ],
)
def test_a_hosts_pid_is_not_pinned_on_a_bystander(root, namespace, mapped, ours):
    files = {"proc/self/ns/pid": Path(f"pid:[{namespace}]"), "proc/42/maps": f"/usr/lib/{mapped}"}
    lay_out(root, files)
    assert is_our_pid(42, root) is ours
