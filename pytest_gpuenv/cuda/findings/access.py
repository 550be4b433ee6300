"""Explains why a GPU that is there cannot be reached: the kernel, a container or a variable."""

import os
import re
from pathlib import Path

from pytest_gpuenv.cuda import host
from pytest_gpuenv.cuda.driver import INVALID_DEVICE, NO_DEVICE
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult, Finding, Fix

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_OPERATING_SYSTEM, _UNKNOWN = 304, 999


def missing_driver(machine: Machine, root: Path) -> Finding | None:
    """Explain a machine that has a GPU and no libcuda."""
    module = host.kernel_module(root)
    if module is None:
        return _no_kernel_module(root)
    if not host.in_container(root, machine.environ):
        reason = f"the NVIDIA kernel module {module} is loaded, but libcuda is not installed"
        fix = Fix(f"Install the user-space libraries of driver {module}.")
        return Finding("driver", "no-driver", reason, fixes=(fix,))
    if not host.gpu_nodes(root):
        return _container_without_gpu(module)
    fix = Fix("Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility.")
    if (given := machine.environ.get("NVIDIA_DRIVER_CAPABILITIES")) is None:
        fix = Fix("Let the runtime mount the driver: docker run --gpus all, or apptainer --nv.")
    evidence = () if given is None else (f"NVIDIA_DRIVER_CAPABILITIES={given!r}",)
    reason = "this container has the GPU's device nodes, but not the driver's libraries"
    return Finding("driver", "container-gpu-access", reason, evidence, (fix,))


def unreachable_gpu(machine: Machine, result: CheckResult, root: Path) -> Finding | None:
    """Explain a cuInit that failed with one of the codes that say nothing about why."""
    code = result.facts.get("code")
    if code not in (0, NO_DEVICE, _OPERATING_SYSTEM, _UNKNOWN):
        return None
    module, nodes = host.kernel_module(root), host.gpu_nodes(root)
    container = host.in_container(root, machine.environ)
    cause = "container-gpu-access" if container else result.cause or "no-device"
    if not nodes and module is None:
        return _no_kernel_module(root)
    if not nodes and container:
        return _container_without_gpu(module)

    shared = [root / "dev/nvidiactl"]
    if code in (_OPERATING_SYSTEM, _UNKNOWN):  # It is made on demand, so may be missing harmlessly.
        shared.append(root / "dev/nvidia-uvm")
    denied = [node for node in shared if _is_denied(node)]
    if all(map(_is_denied, nodes)):  # A scheduler denies a job the GPUs of others.
        denied += nodes
    if denied:
        fix = Fix("Join the group that owns the node, or ask the scheduler for a GPU.")
        if container:
            fix = Fix("Restart the container, as a user in the group that owns the node.")
        reason = f"this process may not open {denied[0]}"
        return Finding("driver", cause, reason, tuple(map(_permissions, denied)), (fix,))

    missing = [node for node in shared if not node.exists()] + [root / "dev/nvidia0"] * (not nodes)
    if missing and host.gpus_on_bus(root):  # Jetson boards have other nodes.
        where = " on the host, and restart the container" if container else ""
        command = "sudo nvidia-smi && sudo nvidia-modprobe -u -c 0"
        fix = Fix(f"Create the device nodes{where}.", command)
        evidence = (result.reason,)
        return Finding("driver", cause, f"{missing[0]} does not exist", evidence, (fix,))
    return None


def wrong_selection(machine: Machine, root: Path) -> Finding | None:
    """Explain a CUDA_VISIBLE_DEVICES that selects nothing. No fix for it is ever tried."""
    value, code = machine.environ.get(_VARIABLE), machine.facts("driver").get("code")
    if value is None or code not in (0, NO_DEVICE, INVALID_DEVICE):
        return None
    uuids = [gpu.get("uuid", "") for gpu in machine.facts("nvml").get("gpus", ())]
    count = sum(not uuid.startswith("MIG-") for uuid in uuids) or len(host.gpus_on_bus(root))
    entries = [entry.strip() for entry in value.split(",")]
    # CUDA stops at the first entry that is wrong, so only the first can leave it with none.
    first = entries[0]
    if code == INVALID_DEVICE:
        problem = "lists a GPU twice" if len(set(entries)) < len(entries) else None
    elif index := re.match("[0-9]{1,9}", first):
        beyond = 0 < count <= int(index[0])
        problem = f"selects GPU {index[0]}, but the last is GPU {count - 1}" if beyond else None
    elif first.startswith(("GPU-", "MIG-")):
        # The older MIG-GPU-<uuid>/<gi>/<ci> form names the parent.
        prefix = first.partition("/")[0].replace("MIG-GPU-", "GPU-").lower()
        unknown = all(uuids) and not any(uuid.lower().startswith(prefix) for uuid in uuids)
        problem = "names no GPU of this machine" if uuids and unknown else None
    else:
        problem = "is not a list of GPU indices or UUIDs"
    if problem is None:
        return None
    evidence = (f"NVML lists {', '.join(uuids)}",) if uuids else ()
    fix = Fix(f"Set {_VARIABLE} to the GPUs that this job was given.")
    return Finding("driver", "no-device", f"{_VARIABLE}={value!r} {problem}", evidence, (fix,))


def _no_kernel_module(root: Path) -> Finding | None:
    gpus = host.gpus_on_bus(root)
    if not gpus or "nvidia" in gpus.values():
        return None
    evidence = tuple(
        f"The GPU at PCI {address} is bound to {driver or 'no kernel driver'}."
        for address, driver in gpus.items()
    )
    reason = "this machine has an NVIDIA GPU, but the NVIDIA kernel module is not loaded"
    fixes = (
        Fix("If the driver is installed, load its module.", "sudo modprobe nvidia"),
        Fix("If that fails, install the driver for the running kernel, and reboot."),
    )
    return Finding("driver", "no-driver", reason, evidence, fixes)


def _container_without_gpu(module: str | None) -> Finding:
    reason = f"the host runs NVIDIA driver {module}, but this container was given no GPU"
    fix = Fix("Start it with a GPU: docker run --gpus all, or a limit for nvidia.com/gpu.")
    evidence = ("There is no /dev/nvidia0, nor a node of any other GPU.",)
    return Finding("driver", "container-gpu-access", reason, evidence, (fix,))


def _is_denied(node: Path) -> bool:
    # access() also asks the device cgroup, and unlike open() it does not wake the GPU.
    return node.exists() and not os.access(node, os.R_OK | os.W_OK)


def _permissions(node: Path) -> str:
    status = node.stat()
    return f"{node}: mode {status.st_mode & 0o777:o}, owner {status.st_uid}, group {status.st_gid}"
