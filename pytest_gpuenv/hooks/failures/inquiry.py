"""Makes a failure's entry in the report, and its note, from the records and the measurements."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from pytest_gpuenv.frameworks import FRAMEWORKS
from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.failures.notes import compose
from pytest_gpuenv.hooks.standing import POISONING, STANDING, Poisoning
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Failure, Finding, Fix
from pytest_gpuenv.preflight.facts import driver_file_facts
from pytest_gpuenv.preflight.obstacles import Obstacle, obstacle_of
from pytest_gpuenv.triage import excuse, messages
from pytest_gpuenv.triage.consequences import MACHINE_CAUSES, MEMORY_CAUSES, POISON_CAUSES
from pytest_gpuenv.triage.errors import Error, describe

if TYPE_CHECKING:
    from pytest_gpuenv.hooks.failures.attribution import Attribution
    from pytest_gpuenv.knowledge import Advice, Match

Conclusion = tuple[Failure, str]
"""A failure and its note, which is empty for an ordinary one."""

_FORK_CAUSES = ("init-after-fork", "not-initialized")
_HANDLER_FAILED = "The test failed while handling a GPU error. Its fall-back may have a bug."
_ANOTHER_ERROR = "The test also failed with another error, which may be a bug."
_QUOTED = "The test's error only quotes a GPU error, and may be a bug."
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
        self._text = error if isinstance(error, str) else messages.everything(error)
        self._raised = None if isinstance(error, str) else error
        measuring = state.settings.preflight and not state.faulty
        self._error = self._raised if measuring else None
        self._standing = item.stash.get(STANDING, None) if item else None
        self._path = item.path if item else state.config.rootpath
        self._further = compat.further_errors(item) if item else []
        self._poisoning = item.stash.get(POISONING, None) if item else None
        self._stderr = messages.without_warnings(stderr)
        self._here: list[str] = []
        self._facts: dict[str, object] = {}

    @cached_property
    def _attribution(self) -> Attribution | None:
        if self._error is None:
            return None
        from pytest_gpuenv.hooks.failures.attribution import Attribution

        attribution = Attribution(
            self._state, self._errors, self._error, self._path, self._standing
        )
        self._here += attribution.lines
        return attribution

    @cached_property
    def _errors(self) -> list[Error]:
        return describe(self._raised, *self._further) if self._raised else []

    @property
    def obstacle(self) -> Obstacle | None:
        """The measured fault that accounts for all of the error, if one does."""
        return self._attribution.obstacle if self._attribution else None

    @property
    def refusal(self) -> str:
        """Why there is no ``obstacle``. It is empty where nobody would have expected one."""
        lacked_something = self._standing and self._standing.obstacle
        if self._attribution and (lacked_something or self._match()):
            return self._attribution.refusal
        return ""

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
        if state.variables and state.variables.harmful and self._wanted_a_gpu(match):
            return self._hidden_from(failure, match, state.variables.harmful)
        if match:
            return self._recognised(failure, match)
        return self._ordinary(failure)

    def _wanted_a_gpu(self, match: Match | None) -> bool:
        if match:
            return match.id in MACHINE_CAUSES | {"invalid-device-ordinal"}
        return bool(self._standing or (self._raised and messages.asserts_a_gpu(self._raised)))

    def _hidden_from(self, failure: Failure, match: Match | None, changes: list[str]) -> Conclusion:
        """The record's advice is for a machine that lacks a GPU, and this one does not."""
        title = "The suite changed what CUDA sees, and the checks do better without the change."
        fix = "Set the variable in a test's subprocess: an import sets it for every test."
        if match:
            failure = replace(failure, cause=match.id, message=changes[0], fix=fix)
        return failure, compose(title, (*changes, fix))

    def _ordinary(self, failure: Failure) -> Conclusion:
        """No record matches. That is the code's fault only if the test had what it needs."""
        if self._error and messages.asserts_a_gpu(self._error):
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
        if poisoning.other_suspect:
            self._here.append(f"Or {poisoning.other_suspect} did: it left work running on the GPU.")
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
        advice = match.advice
        if finding and finding.ruled_out and finding.cause == match.id:
            self._here.append(f"Ruled out: {'; '.join(finding.ruled_out)}.")
            advice = _narrowed(advice, finding)
        return self._noted(failure, advice, *fixes)

    def _recognised(self, failure: Failure, match: Match) -> Conclusion:
        if self._error:
            self._observe(match)
            if self._facts.get("memory_holder") == "stranger":
                only_memory = not excuse.unexcused(self._errors, self._is_about_memory)
                failure = replace(failure, measured=only_memory)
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
        elif blame != "code" and (other := excuse.unexplained(self._errors, self._is_a_gpu_error)):
            self._here.append(_QUOTED if other is self._errors[0] else _ANOTHER_ERROR)
            blame = "unknown"
        failure = replace(failure, cause=match.id, blame=blame, message=match.line)
        return self._noted(failure, advice)

    def _was_only_handled(self) -> bool:
        """A fall-back to the CPU, say, may have a bug of its own."""
        if self._raised is None or self._raised.__context__ is None:
            return False
        return not self._state.match(messages.everything(self._raised, handled=False))

    def _is_a_gpu_error(self, error: Error) -> bool:
        """For the blame, unlike an excuse, any line of a message will do."""
        if error.kind == "mistake" or (error.kind == "assertion" and error.parts):
            return False
        matches = self._state.match(error.text, self._facts)
        return bool(matches) and matches[0].blame != "code"

    def _is_about_memory(self, text: str) -> bool:
        return any(match.id in MEMORY_CAUSES for match in self._state.match(text)[:1])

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
        machine = state.measure([]).machine
        self._here += [line for each in FRAMEWORKS for line in each.remarks_on(match.id, machine)]
        if not self.obstacle and (library := _NOT_LOADED.search(match.line)):
            from pytest_gpuenv.installs.missing import describe_missing

            self._here += filter(None, [describe_missing(library[1], machine)])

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


def _narrowed(advice: Advice, finding: Finding) -> Advice:
    """The record's guesses, and its cures for them, give way to what was measured."""
    from pytest_gpuenv.knowledge.advice import Workaround

    steps = tuple(Workaround(fix.text, fix.command, "") for fix in finding.fixes)
    return replace(advice, likely=None, root_cause="", candidates=(), workarounds=steps, related=())
