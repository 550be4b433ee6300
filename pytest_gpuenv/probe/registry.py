"""The built-in checks, in the order in which they run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pytest_gpuenv.probe.api import Check

_CHECKS = "pytest_gpuenv.probe.checks"

NVIDIA_ONLY = ("driver", "device")
"""The checks that a ROCm build does without."""
OPERATIONS = ("torch", "cudnn", "cupy")
"""The checks that do a framework's work on the device. Each has its ``-install`` check."""
IMPORTS = "imports"
"""The id of the check that ``gpu_imports`` adds."""

BUILT_IN: Mapping[str, Check] = {
    check.id: check
    for check in (
        Check("driver", f"{_CHECKS}.driver:check", uses_device=False),
        Check("nvml", f"{_CHECKS}.nvml:check", uses_device=False),
        Check("device", f"{_CHECKS}.device:check", ("driver",)),
        Check("torch-install", f"{_CHECKS}.torch_install:check", (), "torch", uses_device=False),
        Check("torch", f"{_CHECKS}.torch_ops:check", ("device", "torch-install"), "torch"),
        Check("cudnn-install", f"{_CHECKS}.cudnn_install:check", (), "torch", uses_device=False),
        Check("cudnn", f"{_CHECKS}.cudnn_ops:check", ("device", "cudnn-install"), "torch"),
        Check("cupy-install", f"{_CHECKS}.cupy_install:check", (), "cupy", uses_device=False),
        Check("cupy", f"{_CHECKS}.cupy_ops:check", ("device", "cupy-install"), "cupy"),
    )
}


def with_extra(extra: Iterable[object]) -> dict[str, Check]:
    """Return the built-in checks and then other packages'. Raise ValueError on a bad one."""
    checks = dict(BUILT_IN)
    for check in extra:
        if not isinstance(check, Check):
            raise ValueError(f"expected a pytest_gpuenv.Check, got {check!r}")
        if check.id in checks or check.id == IMPORTS:
            raise ValueError(f"the check id {check.id!r} is already taken")
        if not re.fullmatch(r"[\w-]+", str(check.id)):
            raise ValueError(f"the check id {check.id!r} may hold only letters, digits, - and _")
        if not isinstance(check.target, str) or ":" not in check.target:
            raise ValueError(f"check {check.id!r}: target must be a string, 'module:function'")
        if isinstance(check.needs, str) or not set(check.needs) <= set(checks):
            raise ValueError(
                f"check {check.id!r}: needs must be a tuple of ids from {', '.join(checks)}; "
                f"got {check.needs!r}"
            )
        checks[check.id] = check
    return checks


def with_needs(ids: Iterable[str], checks: Mapping[str, Check]) -> list[str]:
    """Return ``ids`` and all that they need, in running order."""
    wanted = set(ids)
    for check in reversed(list(checks.values())):
        if check.id in wanted:
            wanted.update(check.needs)
    return [check_id for check_id in checks if check_id in wanted]


def imports_check(*steps: str) -> Check:
    """Return a check that takes the steps in order; see ``checks.imports``."""
    return Check(IMPORTS, f"{_CHECKS}.imports:check", ("device",), arguments=steps)


def after_import(check: Check, module: str) -> Check:
    """Return the same check, made in a process that has imported ``module``."""
    return replace(check, target=f"{_CHECKS}.imports:after", arguments=(module, check.target))
