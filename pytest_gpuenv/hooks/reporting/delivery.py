"""Makes the report, and writes it where the options and the CI service ask."""

import errno
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from pytest_gpuenv.hooks.shared import Checks, Settings
from pytest_gpuenv.model import Report, Run
from pytest_gpuenv.output import files
from pytest_gpuenv.output.github import annotations as github_annotations
from pytest_gpuenv.output.junit import write_junit
from pytest_gpuenv.output.terminal import closing_summary, page_width
from pytest_gpuenv.probe.environment import reported_variables
from pytest_gpuenv.triage.ledger import Ledger, Update

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass
class Delivery:
    config: pytest.Config
    settings: Settings
    ledger: Ledger
    checks: Checks
    step_summary: str | None

    def prepare_files(self) -> None:
        """An unwritable path is an error now, and not after an hour of tests."""
        report, summary = self.settings.report, self.settings.summary
        for option, path in (("--gpu-report", report), ("--gpu-summary", summary)):
            try:
                if path:
                    files.prepare(path)
            except OSError as error:
                if path and error.errno in _NO_ROOM:
                    files.discard(path)
                message = f"{option}: cannot write {error.filename}: {error.strerror}"
                raise pytest.UsageError(message) from None
        if report and report == summary and not report.is_char_device():
            raise pytest.UsageError(f"--gpu-report and --gpu-summary both name {report}")

    def report(self, run: Run) -> Report:
        ini_file = self.config.inipath.name if self.config.inipath else ""
        run = replace(run, counted=self.settings.counts, ini_file=ini_file)
        return self.ledger.report(run, reported_variables(self.checks.environ))

    def write_files(self, run: Run) -> Report:
        """Return the report, with a notice of any file that could not be written."""
        settings, report, revision = self.settings, self.report(run), self.ledger.revision
        step_path = Path(self.step_summary) if self.step_summary and settings.preflight else None
        for path, write in (
            (settings.report, files.write_json),
            (settings.summary, files.write_markdown),
            (step_path, files.append_step_summary),
        ):
            try:
                if path:
                    write(path, report)
            except OSError as error:
                self.ledger.absorb(Update(notices=(f"cannot write {path}: {error.strerror}",)))
                if path and path != step_path:
                    files.discard(path)
        return report if revision == self.ledger.revision else self.report(run)

    def annotate(self, report: Report) -> None:
        if self.settings.preflight and os.environ.get("GITHUB_ACTIONS") == "true":
            for command in github_annotations(report):
                print(command)

    def without_session(self, run: Run) -> None:
        """Deliver everything at once, when pytest will call none of the hooks that do."""
        report = self.write_files(run)
        if self.settings.measures:
            for line in closing_summary(report, page_width()):
                print(line.text)
            self.annotate(report)
            if path := getattr(self.config.known_args_namespace, "xmlpath", None):
                write_junit(self.config.invocation_params.dir / path, report)
            sys.stdout.flush()
