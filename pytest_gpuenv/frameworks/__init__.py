"""The frameworks, one in each folder. Importing this imports none of them."""

from pytest_gpuenv.checks import load_target
from pytest_gpuenv.frameworks.framework import Framework, Meter
from pytest_gpuenv.installs.builds import package_folder
from pytest_gpuenv.machine import Build

__all__ = [
    "FRAMEWORKS",
    "LIBRARIES",
    "OPERATIONS",
    "Framework",
    "Meter",
    "find_build",
    "framework_of",
    "installed_builds",
]

FRAMEWORKS: tuple[Framework, ...] = (
    load_target(f"{__name__}.torch:TORCH"),
    load_target(f"{__name__}.cupy:CUPY"),
)
"""Their checks run in this order."""

OPERATIONS = tuple(check_id for framework in FRAMEWORKS for check_id in framework.operations)
"""The checks that do a framework's work on the device. Each has its ``-install`` twin."""
LIBRARIES = tuple(library for framework in FRAMEWORKS for library in framework.libraries)

_BY_PACKAGE = {name: each for each in FRAMEWORKS for name in (*each.modules, *each.support_modules)}


def framework_of(module_name: str) -> Framework | None:
    """Return the framework that a module belongs to, its ``support_modules`` included."""
    return _BY_PACKAGE.get(module_name.partition(".")[0])


def find_build(module: str) -> Build | None:
    """Return what ``import <module>`` would load. Other packages' checks may name any module."""
    if (folder := package_folder(module)) is None:
        return None
    known = next((framework for framework in FRAMEWORKS if framework.name == module), None)
    return known.read_build(folder) if known else Build(str(folder))


def installed_builds() -> dict[str, Build]:
    return {each.name: build for each in FRAMEWORKS if (build := find_build(each.name))}
