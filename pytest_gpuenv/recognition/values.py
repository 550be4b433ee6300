"""Reads a test module's globals and a test's parameters, without running any of their code."""

import re
from types import FunctionType, ModuleType

from pytest_gpuenv.frameworks import FRAMEWORKS, Framework

_CUDA_DEVICE = re.compile(r"cuda(?::(\d+))?")


def frameworks_of(module: ModuleType | None) -> tuple[Framework, ...]:
    """Return the frameworks whose modules, classes or functions are among its globals."""
    packages = set(map(_package_of, list(vars(module).values()) if module else ()))
    return tuple(each for each in FRAMEWORKS if not packages.isdisjoint(each.modules))


def devices_needed(value: object) -> int:
    """``"cuda:1"`` needs two, as text or as a framework's device object."""
    kind = type(value)
    is_device = kind.__name__ == "device" and any(
        _package_of(value) in framework.modules for framework in FRAMEWORKS
    )
    found = _CUDA_DEVICE.fullmatch(str(value)) if kind is str or is_device else None
    return int(found[1] or 0) + 1 if found else 0


def _package_of(value: object) -> str:
    # isinstance would wake lazy proxies, by asking for their __class__.
    kind = type(value)
    if issubclass(kind, ModuleType):
        home = object.__getattribute__(value, "__dict__").get("__name__")
    else:
        home = (value if issubclass(kind, type | FunctionType) else kind).__module__
    return str(home).partition(".")[0]
