"""Tells whether a GPU test failed because of the code or the machine.

Every pytest run imports this package, so the public names load on first use.

PYTEST_DONT_REWRITE, or pytest warns wherever the package is imported before pytest starts.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_gpuenv.checks import Check, CheckAbsent, CheckFailed, CheckInconclusive, Probe
    from pytest_gpuenv.knowledge import Match, RecordError, explain
    from pytest_gpuenv.model import CheckResult, Finding, Fix

__all__ = [
    "Check",
    "CheckAbsent",
    "CheckFailed",
    "CheckInconclusive",
    "CheckResult",
    "Finding",
    "Fix",
    "Match",
    "Probe",
    "RecordError",
    "explain",
]

_HOMES = {
    "knowledge": ("Match", "RecordError", "explain"),
    "model": ("CheckResult", "Finding", "Fix"),
    "checks": ("Check", "CheckAbsent", "CheckFailed", "CheckInconclusive", "Probe"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
