"""What the plugin puts on a test, and the plain data that it puts on reports."""

from typing import Any

import pytest

from pytest_gpuenv.model import Failure
from pytest_gpuenv.preflight.obstacles import Obstacle
from pytest_gpuenv.text import printable
from pytest_gpuenv.triage.gate import Action, GateDecision
from pytest_gpuenv.triage.measurements import Poisoning

DECISION = pytest.StashKey[GateDecision]()
"""Only GPU tests have one."""
POISONING = pytest.StashKey[Poisoning]()

AnyReport = pytest.TestReport | pytest.CollectReport

# These attributes are apart from the rest, which few reports carry.
MARKED = "gpuenv_marked"
ON_GPU = "gpuenv_on_gpu"  # A marked test that runs with all that it needs.
USE = "gpuenv_use"


def attach(report: AnyReport, **data: Any) -> None:
    """Anything but plain data on a report crashes xdist."""
    vars(report).setdefault("gpuenv", {}).update(data)


def attach_gated(report: AnyReport, action: Action, obstacle: Obstacle, host: str) -> None:
    attach(report, gated=(action, obstacle.cause, reason_of(obstacle), host))


def attached(report: AnyReport) -> dict[str, Any]:
    data: dict[str, Any] = vars(report).get("gpuenv", {})
    return data


def reason_of(obstacle: Obstacle) -> str:
    """Return a skip's or an xfail's reason."""
    return printable(str(obstacle))


def died_in(nodeid: str, host: str, message: str = "") -> Failure:
    return Failure(nodeid, "call", "process-died", "unknown", message=message, host=host)
