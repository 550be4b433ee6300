"""Makes a failure's entry in the report, and its note, from the records and the measurements."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from pytest_gpuenv.diagnosis.consequences import MACHINE_CAUSES, MEMORY_CAUSES, POISON_CAUSES
from pytest_gpuenv.diagnosis.facts import driver_file_facts
from pytest_gpuenv.hooks.failures import error_text
from pytest_gpuenv.hooks.failures.notes import compose
from pytest_gpuenv.hooks.standing import POISONING, STANDING, Poisoning
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Failure, Fix
from pytest_gpuenv.preflight.obstacles import Obstacle, obstacle_of

if TYPE_CHECKING:
    from pytest_gpuenv.knowledge import Advice, Match

Conclusion = tuple[Failure, str]
"""A failure and its note, which is empty for an ordinary one."""

_FORK_CAUSES = ("init-after-fork", "not-initialized")
_HANDLER_FAILED = "The test failed while handling a GPU error. Its fall-back may have a bug."
_NOT_LOADED = re.compile(r"([^\s:'\"]+\.so[.\d]*): cannot open shared object file")


class Inquiry:
    """It lives only while its report is made, since an exception pins a test's tensors.

    ``error`` is text where only a report is left of it, and then nothing is measured.
    """

    def __init__(
        self,
        state: RunState,
        error: BaseException | str,
        item: pytest.Item | None = None,
        stderr: str = "",
    ) -> None:
        self._state = state
        self._text = error if isinstance(error, str) else error_text.everything(error)
        self._raised = None if isinstance(error, str) else error
        measuring = state.settings.preflight and not state.faulty
        self._error = self._raised if measuring else None
        self._standing = item.stash.get(STANDING, None) if item else None
        self._path = item.path if item and not self._standing else None
        self._poisoning = item.stash.get(POISONING, None) if item else None
        self._stderr = error_text.without_warnings(stderr)
        self._here: list[str] = []
        self._facts: dict[str, object] = {}

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """The measured fault that accounts for all of the error, if one does."""
        if self._error is None:
            return None
        from pytest_gpuenv.hooks.failures.attribution import Attribution

        own = self._standing.obstacle if self._standing else None
        attribution = Attribution(self._state, self._error, self._path, own)
        self._here += attribution.lines
        return attribution.obstacle

    def conclude(self, nodeid: str, when: str) -> Conclusion:
        state = self._state
        failure = Failure(nodeid, when, host=state.host)
        if self._poisoning and self._poisoning.when == when:
            return self._culprit(failure, self._poisoning)
        if state.poisoner and (verdict := self._victim(failure, state.poisoner)):
            return verdict
        if self._error and self._text.rpartition("\n")[2].startswith("Failed: Timeout"):
            return self._timed_out(failure)
        if self.obstacle:
            return self._on_the_machine(failure, self.obstacle)
        match = self._match()
        if match:
            return self._recognised(failure, match)
        return self._ordinary(failure)

    def _ordinary(self, failure: Failure) -> Conclusion:
        """No record matches. That is the code's fault only if the test had what it needs."""
        if self._error and error_text.asserts_a_gpu(self._error):
            results = self._state.measure(["driver"]).results
            if self._state.facts().get("driver_ok") is False:  # It is not known on ROCm.
                here = (str(obstacle_of(results["driver"], results)),)
                hint = "" if self._standing else " A `cuda` mark would keep it from running here."
                note = compose(f"This test asserts that CUDA is there.{hint}", here)
                return replace(failure, blame="unknown"), note
        lacked_something = self._standing and self._standing.obstacle
        return replace(failure, blame="unknown") if lacked_something else failure, ""

    def _match(self) -> Match | None:
        """The exception's own words win, unless stderr shows the kernel fault behind them."""
        raised = self._state.match(self._text, self._facts)
        if self._stderr and not (raised and raised[0].id in POISON_CAUSES):
            both = self._state.match(f"{self._stderr}\n{self._text}", self._facts)
            if both and (not raised or both[0].id in POISON_CAUSES):
                return both[0]
        return raised[0] if raised else None

    def _culprit(self, failure: Failure, poisoning: Poisoning) -> Conclusion:
        self._here.append(f"This test poisoned the CUDA context: {poisoning.error}.")
        if poisoning.cause in MACHINE_CAUSES and self._state.settings.preflight:
            self._here += self._state.recheck.run()
        message = f"{poisoning.error} after {failure.nodeid}"
        return self._advised(replace(failure, message=message, poisoned=True), poisoning.cause)

    def _victim(self, failure: Failure, culprit: str) -> Conclusion | None:
        match, line = self._match(), f"{culprit} had already poisoned the CUDA context."
        if match is None:  # Its error is not CUDA's, so it may have a bug of its own.
            note = compose("This test ran with no working GPU.", (line,))
            return (failure, note) if self._standing else None
        if match.blame == "environment" and match.id not in ("hardware-fault", "unknown-error"):
            return None
        self._here.append(line)
        after = None if culprit == failure.nodeid else culprit
        return self._advised(replace(failure, after=after, message=match.line), "poisoned-context")

    def _timed_out(self, failure: Failure) -> Conclusion:
        state = self._state
        if not (self._standing or state.context.initialised()):
            return failure, ""
        state.measure(["device"])
        self._here += state.recheck.run()
        device = state.measure([]).results["device"]
        if device.cause == "gpu-hang":
            return self._advised(replace(failure, measured=True, message=device.reason), "gpu-hang")
        return failure, compose("A GPU test ran out of time.", tuple(self._here))

    def _on_the_machine(self, failure: Failure, obstacle: Obstacle) -> Conclusion:
        findings = self._state.measure([]).findings
        finding = next((each for each in findings if each.cause == obstacle.cause), None)
        fixes = finding.fixes[:1] if finding else ()
        if not any(obstacle.reason in line for line in self._here):
            self._here.insert(0, str(obstacle))
        failure = replace(failure, measured=True, fix=fixes[0].text if fixes else "")
        match = self._match()
        if match is None:
            return self._advised(replace(failure, message=obstacle.reason), obstacle.cause)
        self._observe(match)
        match = self._match() or match
        blame = finding.blame if finding else "environment"
        blame = "resources" if self._facts.get("memory_low") else blame
        failure = replace(failure, cause=match.id, blame=blame, message=match.line)
        return self._noted(failure, match.advice, *fixes)

    def _recognised(self, failure: Failure, match: Match) -> Conclusion:
        if self._error:
            self._observe(match)
            endings = [self._state.match(text) for text in error_text.decisive(self._error)]
            only_memory = all(found and found[0].id in MEMORY_CAUSES for found in endings)
            stranger = self._facts.get("memory_holder") == "stranger"
            failure = replace(failure, measured=stranger and only_memory)
        elif match.id == "driver-too-old" and "insufficient" in match.line.lower():
            # The runtime says this of a missing driver too, and a look at the files can tell.
            self._facts = driver_file_facts(self._state.initial_environ)
        match = self._match() or match
        advice, blame = match.advice, "resources" if failure.measured else match.blame
        if not self._state.match(self._text, self._facts):
            self._here.append(f"Not in the exception, but in captured stderr: {match.line}")
            blame = "unknown"
        elif not failure.measured and self._was_only_handled():
            self._here.append(f"The error that was being handled: {match.line}")
            advice, blame = replace(advice, title=_HANDLER_FAILED), "unknown"
        elif blame != "code" and self._has_another_fault():
            self._here.append("The test also failed with another error, which may be a bug.")
            blame = "unknown"
        failure = replace(failure, cause=match.id, blame=blame, message=match.line)
        return self._noted(failure, advice)

    def _was_only_handled(self) -> bool:
        """A fall-back to the CPU, say, may have a bug of its own."""
        if self._raised is None or self._raised.__context__ is None:
            return False
        return not self._state.match(error_text.everything(self._raised, handled=False))

    def _has_another_fault(self) -> bool:
        """An exception group has several, and so has a test whose ``finally`` failed too."""
        faults = error_text.each_fault(self._raised) if self._raised else []
        matches = (self._state.match(text, self._facts) for text in faults)
        return len(faults) > 1 and any(not found or found[0].blame == "code" for found in matches)

    def _observe(self, match: Match) -> None:
        """Gather what tells the match's causes apart."""
        state, seen = self._state, None
        if match.id in MEMORY_CAUSES and state.facts().get("driver_ok"):
            seen = state.memory.observe(self._text)
        elif match.id in _FORK_CAUSES and state.forks:
            seen = state.forks.observe()
        if seen:
            self._here[:0] = seen.lines
            self._facts = seen.facts
        self._here += self._cudnn_lines(match)
        if not self.obstacle and (library := _NOT_LOADED.search(match.line)):
            from pytest_gpuenv.diagnosis.install import describe_missing

            self._here += filter(None, [describe_missing(library[1], state.measure([]).case)])

    def _cudnn_lines(self, match: Match) -> list[str]:
        assessment = self._state.measure([])
        if not match.id.startswith("cudnn-") or "cudnn-install" not in assessment.results:
            return []
        from pytest_gpuenv.diagnosis.install import cudnn_remarks

        passed = f"cuDNN {assessment.facts.get('cudnn', '')} passed its check in this run."
        return [passed] * bool(assessment.facts.get("cudnn_ok")) + cudnn_remarks(assessment.case)

    def _advised(self, failure: Failure, cause: str) -> Conclusion:
        state = self._state
        advice = state.catalog.advise(cause, state.facts(), state.settings.locale, failure.message)
        if advice is None:
            return replace(failure, cause=cause), compose(cause, tuple(self._here))
        return self._noted(replace(failure, cause=cause, blame=advice.blame), advice)

    def _noted(self, failure: Failure, advice: Advice, *fixes: Fix) -> Conclusion:
        if not failure.fix and advice.workarounds:
            decided = next((step for step in advice.workarounds if not step.condition), None)
            failure = replace(failure, fix=(decided or advice.workarounds[0]).action)
        if not self._state.settings.notes:
            return failure, ""
        exact = tuple((fix.text, fix.command, fix.verified) for fix in fixes if fix.command)
        return failure, compose(advice.title, tuple(self._here), advice, exact)
