"""Measures at the moment of a failure: outside this process, with a deadline, and not often."""

import time
from dataclasses import dataclass

from pytest_gpuenv.hooks.shared import Checks
from pytest_gpuenv.model import CheckResult

_FREE_SAMPLES = 5
# After the free ones, samples may take a tenth of the run's time.
_PAUSE_FACTOR = 10
_PAUSE_SECONDS = 2.0


@dataclass
class Sampler:
    """Runs some checks again, unless it did so a moment ago."""

    checks: Checks
    ids: list[str]
    _taken: int = 0
    _next: float = 0.0

    def take(self) -> dict[str, CheckResult] | None:
        start = time.monotonic()
        if self._taken >= _FREE_SAMPLES and start < self._next:
            return None
        results = self.checks.preflight.sample(self.ids)
        end = time.monotonic()
        self._next = end + max(_PAUSE_SECONDS, (end - start) * _PAUSE_FACTOR)
        # One sample that ran out of time is enough to use up the free ones.
        slow = any(result.status == "timeout" for result in results.values())
        self._taken += _FREE_SAMPLES if slow else 1
        return results
