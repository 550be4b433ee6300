"""Asks, after a driver-level error, whether the GPU is still there."""

from __future__ import annotations

from dataclasses import replace

from pytest_gpuenv.hooks.failures.sampling import Sampler
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import CONTENTION, USABLE
from pytest_gpuenv.preflight.obstacles import obstacle_of
from pytest_gpuenv.probe.needs import has_mps


class Recheck:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._sampler = Sampler(state, ["driver", "device"])

    def run(self) -> list[str]:
        """Return lines for the note. If the GPU has gone, the remaining tests are gated."""
        state = self._state
        if state.poisoner and has_mps(state.preflight.measured):
            return []  # The server refuses new clients for as long as this one lives.
        device = state.preflight.measured.get("device")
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
        assessment = state.publish(state.preflight.overrule(results))
        reason = assessment.results["device"].reason
        if state.settings.require:
            lost = obstacle_of(assessment.results["device"], assessment.results)
            state.tell(News(unmet=(str(lost),)))
        return [f"The GPU worked earlier in this run, and no longer does: {reason}."]
