"""Holds ``--gpu-require`` against the checks."""

from pytest_gpuenv.hooks.shared import Checks, Shield
from pytest_gpuenv.preflight.obstacles import find_obstacles
from pytest_gpuenv.preflight.requirement import Requirement

UNCHECKED = ("--gpu-require could not be checked",)


def unmet_parts(required: Requirement, checks: Checks, shield: Shield) -> tuple[str, ...]:
    if not shield.faulty:
        with shield.around_checks():
            results = checks.measure(required.check_ids(), required.devices).results
            return tuple(map(str, find_obstacles(required, results)))
    return UNCHECKED
