"""Reads every report into the ledger, and shows the notes that came with it."""

from __future__ import annotations

import re
import warnings

import pytest

from pytest_gpuenv.hooks.failures.notes import add_note, not_xfailed
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.standing import ON_GPU, AnyReport, attach, attached, died_in
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Failure, Fallback, Gated
from pytest_gpuenv.text import printable

# In the words of pytest-xdist and of pytest-forked.
_CRASH = re.compile(r"(?m)^worker \S+ crashed while running|running the test CRASHED.*")
_FALLBACK = re.compile(
    r"(?i)CUDA initialization:|\b(CUDA|GPU)\w*\b.{0,200}"
    r"(fall(ing|s)? ?back to|defaulting to|using|running on) (the )?CPU"
    r"|CUDA is not available.{0,40}Disabling|'CUDAExecutionProvider' is not in available"
)
_MOST_FALLBACKS = 20
_UNMARKED = (
    "some tests need a GPU, and have no mark that gpuenv knows: "
    "use gpu_markers, gpu_paths or --gpu-policy=try"
)


class Recorder:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.outbox = state.outbox
        self._first_with: dict[object, str] = {}
        self._last_counted: dict[object, pytest.TestReport] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Every test pays for each line here three times.
        if self._state.is_worker:
            self._send_news(report)
            return
        data = report.__dict__
        if "gpuenv" in data or report.outcome == "failed":
            self._record(report)
        if report.when == "call" and report.outcome in ("passed", "failed"):
            # Subtests and reruns make several call reports for one test. Node ids are slow to get.
            worker = data.get("worker_id")
            last = self._last_counted.get(worker)
            if last is None or last.location != report.location or last.nodeid != report.nodeid:
                self._last_counted[worker] = report
                self._state.ledger.tests_run += 1
                if ON_GPU in data:
                    self._state.ledger.gpu_tests_run += 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and not self._state.is_worker:
            self._record(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        output = getattr(self._state.config, "workeroutput", None)
        if output is not None:
            output["gpuenv"] = self.outbox

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        state, message = self._state, str(warning_message.message)[:2000]
        fallbacks = state.ledger.fallbacks
        wanted = state.settings.preflight or state.settings.report or state.settings.summary
        if wanted and len(fallbacks) < _MOST_FALLBACKS and _FALLBACK.search(message):
            with state.shielded(disabling=False):
                line = " ".join(message.partition("(Triggered internally")[0].split())
                if line not in fallbacks:
                    causes = [match.id for match in state.catalog.match(line)]
                    fallbacks[line] = Fallback(line, causes[0] if causes else None)

    def _send_news(self, report: pytest.TestReport) -> None:
        if self.outbox:
            attach(report, news=[*attached(report).get("news", ()), *self.outbox])
            self.outbox.clear()

    def _record(self, report: AnyReport) -> None:
        state, data = self._state, attached(report)
        with state.shielded(disabling=False):
            for news in data.pop("news", ()):
                state.ledger.absorb(News.from_data(news))
            if "gated" in data:
                state.ledger.add_gated(Gated(report.nodeid, *data["gated"]))
            if report.failed:
                self._record_failure(report)

    def _record_failure(self, report: AnyReport) -> None:
        state, data = self._state, attached(report)
        # Should the examination break, the failure still counts, as an ordinary one.
        failure, note = Failure(report.nodeid, report.when or "call"), ""
        if "failure" in data:
            failure, note = Failure(**data["failure"]), data["note"]
        else:
            with state.shielded(disabling=False):
                failure, note = self._examine_text(report)
        state.ledger.add_failure(failure)
        if failure.measured and failure.blame == "environment" and _is_unmarked(report):
            state.tell(News(notices=(_UNMARKED,)))
        if (note or "refusal" in data) and state.settings.notes:
            parts = [note and self._brief(failure, note), not_xfailed(data.get("refusal"))]
            add_note(report, f"gpuenv: {failure.cause or 'note'}", "\n".join(filter(None, parts)))

    def _examine_text(self, report: AnyReport) -> tuple[Failure, str]:
        """A crash bypasses makereport, and a collection error has none."""
        from pytest_gpuenv.hooks.failures.inquiry import Inquiry

        text = report.longreprtext
        if crash := _CRASH.search(text):
            worker = getattr(report, "node", None)
            host = getattr(worker, "gpuenv_host", self._state.host)
            message = crash[0].removesuffix(" while running")
            return died_in(report.nodeid, host, message), ""
        return Inquiry(self._state, text).conclude(report.nodeid, report.when or "call")

    def _brief(self, failure: Failure, note: str) -> str:
        """Later failures of one cause get one line, unless the blame for them differs."""
        if failure.cause is None:
            return note

        key = (failure.cause, failure.blame, failure.fix, failure.host)
        if key not in self._first_with:
            self._first_with[key] = failure.nodeid
            return note
        if failure.after:
            return printable(f"Failed because {failure.after} had poisoned the CUDA context.")
        return printable(f"See the note of {self._first_with[key].rpartition('/')[2]}.")


def _is_unmarked(report: AnyReport) -> bool:
    return report.when in ("setup", "call") and not hasattr(report, ON_GPU)
