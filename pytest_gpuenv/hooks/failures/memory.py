"""Says who holds the GPU's memory when a test or a check fails for want of it."""

from __future__ import annotations

import os

from pytest_gpuenv.frameworks import meters
from pytest_gpuenv.hooks.failures import processes
from pytest_gpuenv.hooks.failures.sampling import Observation, Sampler
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import CheckResult
from pytest_gpuenv.text import size
from pytest_gpuenv.triage.consequences import MEMORY_CAUSES
from pytest_gpuenv.triage.memory import (
    Baseline,
    Holding,
    Owners,
    Usage,
    releasable,
    requested_bytes,
    usages,
)

_HOLDERS = {
    "this-test": "this test holds",
    "earlier-tests": "earlier tests left",
    "cache": "{name}'s cache of freed memory holds",
    "sibling": "another worker of this run, {process}, holds",
    "stranger": "{process} holds",
    None: "{process}, which may be this run's, holds",
}


class MemoryWitness:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._sampler = Sampler(state, ["nvml"])
        self._last_usage: Usage | None = None
        self._between_tests = Baseline()

    def note_baseline(self) -> None:
        context = self._state.context
        if amounts := meters.allocated(context):
            self._between_tests = Baseline(sum(amounts.values()))
        else:
            self._between_tests = Baseline(context.used_memory() or 0, device_wide=True)

    def observe(self, error: str) -> Observation:
        sample = self._sampler.take()
        if sample:
            self._last_usage = min(self._usages(sample, error), key=_share_free, default=None)
        usage = self._last_usage
        holder = usage.holder(requested := requested_bytes(error)) if usage else None
        # Our own share changes with every test, so an old sample speaks only of strangers.
        if usage is None or (sample is None and holder != "stranger"):
            return Observation()
        clauses = [f"GPU {usage.index} has {size(usage.free)} of {size(usage.total)} free"]
        clauses += [_describe(holding) for holding in usage.holdings[:3] if holding.bytes]
        lines = ["; ".join(clauses) + ("." if sample else " (measured at an earlier failure).")]
        if requested is not None and requested > usage.total:
            lines.append(f"The test asked for {size(requested)}, more than this GPU has at all.")
        facts: dict[str, object] = {"memory_low": usage.low}
        if holder:
            facts["memory_holder"] = holder
        return Observation(lines, facts)

    def held_by_run(self, cause: str) -> bool:
        """Tell whether a check may have failed only because this run fills or locks the GPU."""
        holds_context = self._state.context.holds_context()
        if holds_context and cause == "device-busy":
            return True
        found = self._usages(self._state.preflight.sample(["nvml"]))
        if not found or not found[0].holdings:
            return holds_context and cause in MEMORY_CAUSES
        usage = found[0]
        if cause == "device-busy":
            return any(holding.kind != "stranger" for holding in usage.holdings)
        # Libraries report a full GPU in many words besides "out of memory".
        full = usage.low or cause == "out-of-memory"
        return full and usage.held_by("stranger") < (usage.total - usage.free) / 2

    def _usages(self, sample: dict[str, CheckResult], error: str = "") -> list[Usage]:
        state = self._state
        driver, shared = state.preflight.measured.get("driver"), state.preflight.shared
        gpus = sample["nvml"].facts.get("gpus", [])
        pid = os.getpid()
        members = shared.members() if shared else set()
        if state.is_restart:
            members.add(os.getppid())  # The poisoned process that a restart left waiting.
        own = processes.family(pid)
        siblings = {each for member in members for each in processes.family(member)} - own
        own |= processes.left_by_tests(state.initial_environ) - siblings
        users = set(filter(processes.may_use_cuda, (own | siblings) - {pid}))
        users |= {pid} if state.context.holds_context() else set()
        caches = releasable(meters.cached(state.context), error)
        owners = Owners(pid, own, siblings, users, self._between_tests, caches)
        devices = driver.facts.get("devices", []) if driver else []
        found = usages(devices, gpus, owners)
        # A neighbour on a GPU that this process never touched is beside the point.
        ours = [usage for usage in found if any(holding.pid in own for holding in usage.holdings)]
        return ours or found[:1]


def _share_free(usage: Usage) -> float:
    return usage.free / max(usage.total, 1)


def _describe(holding: Holding) -> str:
    process = f"pid {holding.pid}" if holding.pid else "something that NVML does not list"
    process += f" ({holding.name})" if holding.name else ""
    return (
        f"{_HOLDERS[holding.kind].format(process=process, name=holding.name)} {size(holding.bytes)}"
    )
