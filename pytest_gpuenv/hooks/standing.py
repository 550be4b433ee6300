"""What the plugin knows of one test, and the plain data that it puts on reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pytest

from pytest_gpuenv.model import Failure
from pytest_gpuenv.preflight.requirement import Requirement

if TYPE_CHECKING:
    from pytest_gpuenv.preflight.obstacles import Obstacle

Action = Literal["skip", "xfail"]


@dataclass(frozen=True)
class Standing:
    """Only GPU tests have one, and those with the same needs share it.

    ``action`` is what the gate does about the obstacle, with ``reason`` for the user.
    """

    requirement: Requirement
    obstacle: Obstacle | None = None
    action: Action | None = None
    reason: str = ""


@dataclass(frozen=True)
class Poisoning:
    """The driver's answer after the phase in which a test ruined the context.

    ``other_suspect`` is an earlier test whose work on the GPU had not finished.
    """

    when: str
    cause: str
    error: str
    other_suspect: str | None


STANDING = pytest.StashKey[Standing]()
POISONING = pytest.StashKey[Poisoning]()

AnyReport = pytest.TestReport | pytest.CollectReport

# Set on the reports of a GPU test that runs. It is apart from the rest, which few reports carry.
ON_GPU = "gpuenv_on_gpu"


def attach(report: AnyReport, **data: Any) -> None:
    """Anything but plain data on a report crashes xdist."""
    vars(report).setdefault("gpuenv", {}).update(data)


def attach_gated(report: AnyReport, action: Action, cause: str, reason: str, host: str) -> None:
    attach(report, gated=(action, cause, reason, host))


def attached(report: AnyReport) -> dict[str, Any]:
    data: dict[str, Any] = vars(report).get("gpuenv", {})
    return data


def died_in(nodeid: str, host: str, message: str = "") -> Failure:
    return Failure(nodeid, "call", "process-died", "unknown", message=message, host=host)
