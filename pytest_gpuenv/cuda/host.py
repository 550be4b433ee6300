"""What /sys, /proc and /dev say about NVIDIA hardware. Elsewhere than Linux, nothing."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from pytest_gpuenv.installs.paths import text_of

ROOT = Path("/")
WSL_DRIVER = "usr/lib/wsl/lib/libcuda.so.1"  # Windows puts it there if it has an NVIDIA driver.

_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
# Where drivers are installed: Debian, Red Hat, Arch, WSL, Kubernetes device plugins, NixOS.
_DRIVER_FOLDERS = (
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
    "usr/lib/wsl/lib",
    "usr/local/nvidia/lib64",
    "usr/lib64-nvidia",
    "run/opengl-driver/lib",
)


def gpus_on_bus(root: Path) -> dict[str, str]:
    """Map each NVIDIA GPU's PCI address to the kernel driver that has it, or to ""."""
    return {
        device.name: link.readlink().name if (link := device / "driver").is_symlink() else ""
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if text_of(device / "vendor").strip() == _NVIDIA_VENDOR
        and text_of(device / "class").startswith(_DISPLAY_CLASS)
    }


def kernel_module(root: Path) -> str | None:
    """Return the version of the loaded NVIDIA kernel module."""
    banner = text_of(root / "proc/driver/nvidia/version").partition("\n")[0]
    found = re.search(r"\b\d{3,}\.\d+(\.\d+)?\b", banner)
    return found[0] if found else text_of(root / "sys/module/nvidia/version").strip() or None


def gpu_nodes(root: Path) -> list[Path]:
    """Return the device nodes of single GPUs; the last two names are Jetson's."""
    names = ("nvidia[0-9]*", "nvhost-gpu", "nvgpu")
    return sorted(node for name in names for node in root.glob(f"dev/{name}"))


def has_hardware(root: Path) -> bool:
    """Sandboxes, Jetson boards and WSL show no NVIDIA device on the bus, but other signs."""
    return bool(gpus_on_bus(root) or gpu_nodes(root)) or os.path.lexists(root / WSL_DRIVER)


def in_container(root: Path, environ: Mapping[str, str]) -> bool:
    marks = (".dockerenv", "run/.containerenv", ".singularity.d")
    return (
        any(os.path.lexists(root / mark) for mark in marks)
        or "KUBERNETES_SERVICE_HOST" in environ
        or bool(re.search("/docker[/-]|kubepods|/lxc|libpod", text_of(root / "proc/1/cgroup")))
    )


def in_wsl(root: Path) -> bool:
    return "microsoft" in text_of(root / "proc/sys/kernel/osrelease").lower()


def driver_files(root: Path, environ: Mapping[str, str]) -> list[Path]:
    """Return each libcuda.so.1 on the search path or in a usual place, loadable or not."""
    folders = [Path(entry) for entry in environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    folders += [root / folder for folder in _DRIVER_FOLDERS]
    files = dict.fromkeys(folder / "libcuda.so.1" for folder in folders)
    return [file for file in files if os.path.lexists(file)]


def hidden_by(root: Path, environ: Mapping[str, str]) -> str | None:
    """Return the setting that hides every GPU on purpose, as ``NAME='value'``."""
    # Slurm writes NoDevFiles for a job that asked for no GPU.
    hiding = {"CUDA_VISIBLE_DEVICES": r"|-\d+(,.*)?|none|void|nodevfiles"}
    # A container runtime that has supplied GPUs by other means may leave "void" behind.
    if in_container(root, environ) and not gpu_nodes(root):
        hiding["NVIDIA_VISIBLE_DEVICES"] = "|none|void"
    for name, pattern in hiding.items():
        if name in environ and re.fullmatch(pattern, environ[name].strip().lower()):
            return f"{name}={environ[name]!r}"
    return None
