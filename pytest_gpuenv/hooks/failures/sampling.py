"""Measures at the moment of a failure: outside this process, with a deadline, and not often."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import CheckResult

_FREE_SAMPLES = 5
# After the free ones, samples may take a tenth of the run's time.
_PAUSE_FACTOR = 10
_PAUSE_SECONDS = 2.0


@dataclass
class Observation:
    """``lines`` go under "Here" in the note."""

    lines: list[str] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)


class Sampler:
    """Runs some checks again, unless it did so a moment ago."""

    def __init__(self, state: RunState, ids: list[str]) -> None:
        self._state = state
        self._ids = ids
        self._taken = 0
        self._next = 0.0

    def take(self) -> dict[str, CheckResult] | None:
        start = time.monotonic()
        if self._taken >= _FREE_SAMPLES and start < self._next:
            return None
        results = self._state.preflight.sample(self._ids)
        end = time.monotonic()
        self._next = end + max(_PAUSE_SECONDS, (end - start) * _PAUSE_FACTOR)
        # One sample that ran out of time is enough to use up the free ones.
        slow = any(result.status == "timeout" for result in results.values())
        self._taken += _FREE_SAMPLES if slow else 1
        return results
