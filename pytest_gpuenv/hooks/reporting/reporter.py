"""Shows the checks and the summary, writes the files, and sets the exit code."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.reporting.exit_code import exit_code
from pytest_gpuenv.hooks.settings import Settings
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Report, Run

if TYPE_CHECKING:
    from pytest_gpuenv.output.terminal import Line

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INTERRUPTED = pytest.ExitCode.INTERRUPTED
_COLOURS = {"plain": {}, "good": {"green": True}, "warn": {"yellow": True}, "bad": {"red": True}}


def prepare_files(settings: Settings) -> None:
    """An unwritable path is an error now, and not after an hour of tests."""
    for option, path in (("--gpu-report", settings.report), ("--gpu-summary", settings.summary)):
        if path:
            from pytest_gpuenv.output.files import discard, prepare

            try:
                prepare(path)
            except OSError as error:
                if error.errno in _NO_ROOM:
                    discard(path)
                message = f"{option}: cannot write {error.filename}: {error.strerror}"
                raise pytest.UsageError(message) from None
    if (
        settings.report
        and settings.report == settings.summary
        and not settings.report.is_char_device()
    ):
        raise pytest.UsageError(f"--gpu-report and --gpu-summary both name {settings.report}")


class Reporter:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._checks_shown: object = ()
        self._final: Report | None = None
        self._interrupted = False
        self.has_set_exit_code = False

    def report(self, run: Run) -> Report:
        from pytest_gpuenv.probe.environment import reported_variables

        preflight = vars(self._state).get("preflight")
        environ = preflight.prober.environ if preflight else self._state.initial_environ
        return self._state.ledger.report(run, reported_variables(environ))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest also comes here to stop after collection errors, with a subclass.
        self._interrupted = excinfo.type in (KeyboardInterrupt, pytest.exit.Exception)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        state, settings, ledger = self._state, self._state.settings, self._state.ledger
        stopped_early = bool(ledger.unmet and not ledger.tests_run) or ledger.stopped_by_poison
        interrupted = self._interrupted and not stopped_early
        option, was_cut_short = session.config.option, session.exitstatus == _INTERRUPTED
        if not (option.collectonly or stopped_early or was_cut_short):
            self.require_min_tests()
        selective = bool(option.keyword or option.markexpr or option.deselect)
        required = settings.require is not None
        session.exitstatus = exit_code(session.exitstatus, ledger, required, selective)
        self.has_set_exit_code = True
        with state.shielded():
            run = Run("interrupted" if interrupted else "finished", int(session.exitstatus))
            self.write_files(run)
            self._final = self.report(run)

    def require_min_tests(self) -> None:
        wanted, ran = self._state.settings.min_tests, self._state.ledger.gpu_tests_run
        if ran < wanted:
            unmet = f"--gpu-min-tests={wanted}, but {ran} of the tests that need a GPU ran"
            self._state.tell(News(unmet=(unmet,)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self) -> Generator[None, None, None]:
        """Goes after pytest's list of failures, which can be thousands of lines long."""
        yield
        report = self._final
        if report and (self._state.settings.notes or report.checks):
            from pytest_gpuenv.output.terminal import closing_summary

            self.show_checks()
            self._section("gpuenv", lambda width: closing_summary(report, width))

    def pytest_unconfigure(self) -> None:
        if self._final:
            self._annotate(self._final)

    def show_checks(self) -> None:
        """Show the table, unless this very one has been shown."""
        from pytest_gpuenv.output.terminal import check_table

        report = self.report(Run())
        if report.checks != self._checks_shown and self._state.config.getoption("verbose", 0) >= 0:
            self._checks_shown = report.checks
            self._section("gpuenv checks", lambda width: check_table(report, width))

    def _section(self, title: str, render: Callable[[int], Iterable[Line]]) -> None:
        from pytest_gpuenv.output.terminal import page_width

        config = self._state.config
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None:
            return
        if lines := list(render(page_width(config.get_terminal_writer().fullwidth))):
            terminal.write_sep("=", title)
            for line in lines:
                terminal.write_line(line.text, **_COLOURS[line.tone])

    def deliver_without_session(self, run: Run) -> None:
        """Do at once all that the hooks above would, when pytest will call none of them."""
        from pytest_gpuenv.output.terminal import closing_summary, page_width

        self.write_files(run)
        report = self.report(run)
        if self._state.settings.measures:
            for line in closing_summary(report, page_width()):
                print(line.text)
            self._annotate(report)
            self._write_junit_stub(report)
            sys.stdout.flush()

    def write_files(self, run: Run) -> None:
        settings = self._state.settings
        step_summary = self._state.initial_environ.get("GITHUB_STEP_SUMMARY")
        step_path = Path(step_summary) if step_summary and settings.preflight else None
        if not (settings.report or settings.summary or step_path):
            return
        from pytest_gpuenv.output import files

        report = self.report(run)
        for path, write in (
            (settings.report, files.write_json),
            (settings.summary, files.write_markdown),
            (step_path, files.append_step_summary),
        ):
            try:
                if path:
                    write(path, report)
            except OSError as error:
                self._state.tell(News(notices=(f"cannot write {path}: {error.strerror}",)))
                if path and path != step_path:
                    files.discard(path)

    def _annotate(self, report: Report) -> None:
        if self._state.settings.preflight and os.environ.get("GITHUB_ACTIONS") == "true":
            from pytest_gpuenv.output.github import annotations

            for command in annotations(report):
                print(command)

    def _write_junit_stub(self, report: Report) -> None:
        if path := getattr(self._state.config.known_args_namespace, "xmlpath", None):
            from pytest_gpuenv.output.junit import write_junit

            write_junit(self._state.config.invocation_params.dir / path, report)
