"""Holds ``--gpu-require`` against the checks."""

from __future__ import annotations

from pytest_gpuenv.hooks.checks import Checks
from pytest_gpuenv.hooks.shield import Shield
from pytest_gpuenv.preflight.obstacles import find_obstacles
from pytest_gpuenv.preflight.requirement import Requirement

UNCHECKED = ("--gpu-require could not be checked",)


def unmet_parts(required: Requirement, checks: Checks, shield: Shield) -> tuple[str, ...]:
    if not shield.faulty:
        with shield.around_checks():
            results = checks.measure(required.check_ids(), required.devices).results
            return tuple(map(str, find_obstacles(required, results)))
    return UNCHECKED
