"""Measures at the moment of a failure: outside this process, with a deadline, and not often."""

import time
from dataclasses import dataclass, replace

from pytest_gpuenv.hooks.shared import Checks, Outbox
from pytest_gpuenv.model import CONTENTION, USABLE, CheckResult
from pytest_gpuenv.preflight.obstacles import obstacle_of
from pytest_gpuenv.probe.needs import has_mps
from pytest_gpuenv.triage.ledger import Update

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


class Recheck:
    """Asks, after a driver-level error, whether the GPU is still there."""

    def __init__(self, checks: Checks, outbox: Outbox, gpu_is_required: bool) -> None:
        self._checks = checks
        self._outbox = outbox
        self._gpu_is_required = gpu_is_required
        self._sampler = Sampler(checks, ["driver", "device"])

    def run(self, poisoned: bool) -> list[str]:
        """Return lines for the note. If the GPU has gone, the remaining tests are gated."""
        preflight = self._checks.preflight
        if poisoned and has_mps(preflight.measured):
            return []  # The server refuses new clients for as long as this one lives.
        device = preflight.measured.get("device")
        results = self._sampler.take() if device and device.status in USABLE else None
        if results is None:
            return []
        now = results["device"]
        if now.status in USABLE:
            return ["The driver still answers, and a kernel runs in a fresh process."]
        if now.cause in CONTENTION:
            return [f"The driver still answers, but: {now.reason}."]
        for result in list(results.values()):
            if result.cause == "check-timeout":
                results[result.id] = replace(result, cause="gpu-hang")
        diagnosed = self._checks.publish(preflight.overrule(results)).results
        lost = obstacle_of(diagnosed["device"], diagnosed)
        if self._gpu_is_required:
            self._outbox.send(Update(unmet=(str(lost),)))
        return [f"The GPU worked earlier in this run, and no longer does: {lost.reason}."]
