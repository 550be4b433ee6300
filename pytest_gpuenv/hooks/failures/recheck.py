"""Asks, after a driver-level error, whether the GPU is still there."""

from dataclasses import replace

from pytest_gpuenv.hooks.failures.sampling import Sampler
from pytest_gpuenv.hooks.shared import Checks, Outbox
from pytest_gpuenv.model import CONTENTION, USABLE
from pytest_gpuenv.preflight.obstacles import obstacle_of
from pytest_gpuenv.probe.needs import has_mps
from pytest_gpuenv.triage.ledger import Update


class Recheck:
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
